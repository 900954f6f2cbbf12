"""A paper's first table: moments, and tests of normality, unit roots and independence."""

from dataclasses import dataclass
from typing import Any

import numpy as np
import pandas as pd
from scipy import special

from qqjax.inference.series_tests import run_adf_test, run_bds_test, run_jarque_bera_test
from qqjax.inputs.messages import listing
from qqjax.inputs.options import suggest_keywords
from qqjax.inputs.series import series_of
from qqjax.output.axes import Axes
from qqjax.output.key_estimates import KeyEstimates, stack_key_columns
from qqjax.output.plots.style import WIDE_PANEL, Canvas, Spec, dashed, line
from qqjax.output.result import Exhibit, Result
from qqjax.output.summary import Section, Summary, figure_text, p_text, statistic_text
from qqjax.output.tables import PaperTable

_LEVELS = {"q05": 0.05, "q25": 0.25, "median": 0.5, "q75": 0.75, "q95": 0.95}
_MOMENTS = {"mean": "Mean", "sd": "SD", "skewness": "Skewness", "kurtosis": "Kurtosis"}
_MOMENTS |= {"min": "Minimum", "q05": "5%", "q25": "25%", "median": "Median", "q75": "75%"}
_MOMENTS |= {"q95": "95%", "max": "Maximum"}
_TESTS = {"jarque_bera": "Jarque-Bera", "adf": "ADF", "bds": "BDS"}
_COLUMNS = ("n", "missing", *_MOMENTS, *(name + end for name in _TESTS for end in ("", "_p_value")))
_SHAPE = np.arange(2, 99) / 100  # the quantiles that the figure draws
_LEAST_ROWS, _MOST_BDS_ROWS = 20, 5000  # BDS holds a bit for each pair of rows
_NULLS = (
    "The null hypotheses are normality (Jarque and Bera, 1980); a unit root, against stationarity "
    "about a constant, with lags chosen by AIC (ADF; Dickey and Fuller, 1979); and independence, "
    "in two dimensions at 1.5 standard deviations (BDS; Brock, Scheinkman, Dechert and LeBaron, "
    "1996). The kurtosis of a normal variable is 3."
)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Description(Result):
    """What `describe` returns.

    Attributes:
        names: The k variables.
        statistics: Shape (k, the columns of `results` after `variable`).
        shapes: Each variable's quantiles 0.02, 0.03, ..., 0.98, standardised; (k, 97).
    """

    names: tuple[str, ...]
    statistics: np.ndarray
    shapes: np.ndarray

    @property
    def results(self) -> pd.DataFrame:
        """A new table with one row for each variable."""
        table = pd.DataFrame(self.statistics, pd.Index(self.names, name="variable"), _COLUMNS)
        return table.astype({"n": int, "missing": int}).reset_index()

    @property
    def axes(self) -> Axes:
        return {"variable": self.names}

    def extract_key_estimates(self, significance: str | None) -> KeyEstimates:
        means = stack_key_columns({"estimate": self.results["mean"]})
        return KeyEstimates("Means", self.names, means, None)

    def summary(self) -> Summary:
        table = self.results
        rows = [("Observations", *map("{:,}".format, table.n))]
        rows += [
            (words, *map(figure_text, table[name], np.fmax(table[name].abs(), table.sd)))
            for name, words in _MOMENTS.items()
        ]
        for name, words in _TESTS.items():
            rows.append((words, *map(statistic_text, table[name])))
            rows.append(("  p-value", *map(p_text, table[f"{name}_p_value"])))
        section = Section("", rows, ("", *self.names))
        return Summary("Descriptive statistics", (section,), self.notes)

    def tables(self, significance: str | None) -> list[PaperTable]:
        table, rows = self.results, _MOMENTS | _TESTS
        stars = table.reindex(columns=[f"{name}_p_value" for name in rows]).to_numpy().T
        key = "* p < 0.1, ** p < 0.05, *** p < 0.01." * bool(significance)
        return [
            PaperTable(
                "Descriptive statistics",
                [*rows.values()],
                self.names,
                table[[*rows]].to_numpy().T,
                p_values=stars if significance else None,
                footer=[("Observations", *map("{:,}".format, table.n))],
                note=" ".join(filter(None, [_NULLS, key, *self.notes])),
            )
        ]

    def exhibits(self) -> list[Exhibit]:
        words = "Each variable's quantiles against those of a normal one, which is the dashed line."
        return [Exhibit("quantiles", words, self._spec())]

    def methods(self) -> str:
        return f"We describe {listing(self.names)}, each on all of its own values. {_NULLS}"

    def _spec(self) -> Spec:
        panel = (230, 200) if len(self.names) > 1 else WIDE_PANEL
        canvas = Canvas("Quantiles against the normal's", panel, headings=self.names)
        scores = special.ndtri(_SHAPE)
        for number, shape in enumerate(self.shapes):
            normal = dashed(scores[[0, -1]], scores[[0, -1]], "Normal")
            canvas.add_traces(number, [normal, line(scores, shape, self.names[number])])
            up = canvas.shared_axis(number, "Standardised quantile")
            canvas.add_panel(number, {"title": {"text": "Normal quantile"}}, up)
        return canvas.spec


@suggest_keywords
def describe(data: Any, *, unit: Any = None, time: Any = None) -> Description:
    """Give each numeric column's moments and quantiles, and its Jarque–Bera, ADF and BDS tests.

    The tests are defined as in statsmodels. ADF and BDS need one series in time order, so they are
    NaN for a panel. They close up any gaps, and BDS takes the last 5,000 values of a longer series.

    Args:
        data: A pandas or polars frame, or a Series.
        unit: As in `qq_regression`.
        time: As in `qq_regression`.
    """
    aligned = series_of(data, unit=unit, time=time, lagged=False)
    timeline = aligned.timeline
    serial = timeline.unit is None and not timeline.ordering_error
    present = [column.values[~np.isnan(column.values)] for column in aligned.columns]
    notes = ["The rows are not one series in time, so there is no ADF or BDS test."] * (not serial)
    if serial and max(map(len, present)) > _MOST_BDS_ROWS:
        notes.append(f"BDS is of the last {_MOST_BDS_ROWS:,} values.")
    figures, shapes = zip(
        *(_figures(own, len(aligned.index) + aligned.n_missing, serial) for own in present),
        strict=True,
    )
    return Description(
        names=tuple(column.name for column in aligned.columns),
        statistics=np.array([[own.get(name, np.nan) for name in _COLUMNS] for own in figures]),
        shapes=np.array(shapes),
        notes=tuple(notes),
    )


def _figures(values: np.ndarray, n_rows: int, serial: bool) -> tuple[dict[str, Any], np.ndarray]:
    own = pd.Series(values)
    figures = {"n": len(own), "missing": n_rows - len(own), "mean": own.mean(), "sd": own.std()}
    figures |= {"min": own.min(), "max": own.max()}
    figures |= {name: own.quantile(level) for name, level in _LEVELS.items()}
    if not own.max() > own.min():
        return figures, np.full(len(_SHAPE), np.nan)
    standard = (values - figures["mean"]) / figures["sd"]
    squares = standard**2
    skewness = (squares * standard).mean() / squares.mean() ** 1.5
    kurtosis = (squares**2).mean() / squares.mean() ** 2
    figures |= {"skewness": skewness, "kurtosis": kurtosis}
    tests = {}
    if len(own) >= _LEAST_ROWS:
        tests["jarque_bera"] = run_jarque_bera_test(skewness, kurtosis, len(own))
        if serial:
            tests["adf"] = run_adf_test(standard)
            tests["bds"] = run_bds_test(standard[-_MOST_BDS_ROWS:])
    for name, (statistic, p_value) in tests.items():
        figures |= {name: float(statistic), f"{name}_p_value": float(p_value)}
    return figures, np.quantile(standard, _SHAPE)
