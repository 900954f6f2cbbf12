"""Tests of causality in quantiles, with their table and figure."""

from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from qqjax.inference.hypotheses import SurfaceTest
from qqjax.inputs.messages import listing
from qqjax.inputs.options import check_kind, choice, suggest_keywords
from qqjax.inputs.sample import Sample
from qqjax.output.axes import Axes
from qqjax.output.key_estimates import KeyEstimates, stack_key_columns
from qqjax.output.plots.curves import theta_axis
from qqjax.output.plots.page import drawn
from qqjax.output.plots.style import PALETTE, WIDE_PANEL, Canvas, Spec, dashed, line, quantile_title
from qqjax.output.relabel import Labels
from qqjax.output.result import Exhibit, Result
from qqjax.output.settings import Settings, format_draw_method, rows_words, using_words
from qqjax.output.summary import Section, Summary, p_text, p_words, statistic_text
from qqjax.output.tables import PaperTable, level_labels

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

TESTS = {"rank": "Rank scores", "kernel": "Kernel", "wald": "Wald"}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Causality(Result):
    """What `quantile_causality` returns. Its three tests are "rank", "kernel" and "wald".

    Attributes:
        quantiles: The levels θ, (Θ,).
        statistics: Each test's at each quantile, and last for all together; (3, Θ + 1).
        p_values: Theirs, (3, Θ + 1).
        adjusted: Family-wise p-values, (3, Θ).
        critical: The 5% points for one quantile, and for the largest of all; (2, 3, Θ).
        sample: The rows. Its x is the first lag.
        lags: Of each series.
        moment: The power of y.
        n_boot: The most draws that were asked for.
        seed: Of the draws.
        settings: Those of the Wald test's fits and draws.
    """

    quantiles: np.ndarray
    statistics: np.ndarray
    p_values: np.ndarray
    adjusted: np.ndarray
    critical: np.ndarray
    sample: Sample
    lags: int
    moment: int
    n_boot: int
    seed: int
    settings: Settings = field(default_factory=Settings)

    @property
    def statistic(self) -> np.ndarray:
        """The rank-score statistic at each quantile, (Θ,)."""
        return self.statistics[0, :-1]

    @property
    def p_value(self) -> np.ndarray:
        """Its p-value, for one quantile at a time."""
        return self.p_values[0, :-1]

    @property
    def p_value_adjusted(self) -> np.ndarray:
        """Its p-value, allowing for all quantiles. It is never below that of `test()`."""
        return self.adjusted[0]

    @property
    def results(self) -> pd.DataFrame:
        """A new table with one row for each quantile: the rank-score test, then the other two."""
        columns: dict[str, Any] = {"quantile": self.quantiles}
        for row, prefix in enumerate(("", "kernel_", "wald_")):
            columns[f"{prefix}statistic"] = self.statistics[row, :-1]
            columns[f"{prefix}critical_value"] = self.critical[0, row]
            columns[f"{prefix}p_value"] = self.p_values[row, :-1]
            columns[f"{prefix}p_value_adjusted"] = self.adjusted[row]
        return pd.DataFrame(columns)

    @property
    def axes(self) -> Axes:
        return {"quantile": self.quantiles}

    def extract_key_estimates(self, significance: str | None) -> KeyEstimates:
        """Return the statistics of the three tests over all quantiles."""
        p_values = {"p_value": self.p_values[:, -1]} if significance else {}
        return KeyEstimates(
            "Causality in quantiles: test statistics over all quantiles",
            list(TESTS.values()),
            stack_key_columns({"estimate": self.statistics[:, -1]} | p_values),
            significance,
            {"Observations": f"{len(self.sample.y):,}"},
        )

    def test(self, name: str = "rank") -> SurfaceTest:
        """Test that x's past helps at no quantile. "kernel" and "wald" take their largest value."""
        row = [*TESTS].index(choice(name, "test", tuple(TESTS)))
        words = f"the past of {self.sample.x_name} predicts no quantile of {self._outcome}"
        return SurfaceTest(
            name, words, self.statistics[row, -1].item(), self.p_values[row, -1].item()
        )

    def summary(self) -> Summary:
        overview = [("Observations", rows_words(self.sample)), ("Lags", str(self.lags))]
        if self.settings.linearized_count:
            overview.append(("Wald draws", format_draw_method(self.settings)))
        rows = [
            (
                label,
                *(
                    text
                    for s, p in zip(*pair, strict=True)
                    for text in (statistic_text(s), p_text(p))
                ),
            )
            for label, *pair in zip(self._labels, self.statistics.T, self.p_values.T, strict=True)
        ]
        columns = "quantile", *(text for name in TESTS.values() for text in (name, "p-value"))
        sections = Section("", list(overview)), Section("", rows, columns)
        return Summary(self._title, sections, self.notes, self._finding())

    def tables(self, significance: str | None) -> list[PaperTable]:
        stars = self.p_values.copy()
        if significance == "familywise":
            stars[:, :-1] = self.adjusted
        note = (
            "The null hypothesis is no causality. Kernel is the statistic of Jeong, Härdle and "
            "Song (2012), and Wald that of Chuang, Kuan and Lin (2009); for all quantiles, the "
            "largest."
        )
        if significance:
            kind = "allowing for all quantiles" if significance == "familywise" else "pointwise"
            note += (
                f" * p < 0.1, ** p < 0.05, *** p < 0.01, from simulated null distributions, {kind}."
            )
        figures = self.statistics.T, None, stars.T if significance else None
        return [PaperTable(self._title, self._labels, [*TESTS.values()], *figures, "θ", note=note)]

    def exhibits(self) -> list[Exhibit]:
        words = "{}: the statistic at each quantile, with its critical values."
        return [Exhibit(name, words.format(own), _spec(self, name)) for name, own in TESTS.items()]

    def methods(self) -> str:
        y, x, lags = (
            self.sample.y_name,
            self.sample.x_name,
            f"{self.lags} lag" + "s" * (self.lags > 1),
        )
        draws = f"{self.n_boot} draws of the pairs bootstrap"
        if self.settings.linearized_count:
            draws += f", {format_draw_method(self.settings)}"
        return (
            f"We test whether {lags} of {x} help to predict the quantiles of {self._outcome}, "
            f"given the past of {y}{using_words(self.sample, len(self.sample.y))}. The main test "
            f"correlates the rank scores of quantile regressions on the lags of {y}, their "
            "distances from the median and a moving average of those, with the normal scores of "
            f"the lags of {x} and their squares. Its p-value is the larger of those from circular "
            f"shifts of {x} and from shuffles. We also give the kernel statistic of Jeong, Härdle "
            "and Song (2012), as used by Balcilar, Gupta and Pierdzioch (2016), with Gaussian "
            "kernels and Silverman's bandwidths; unlike them, we refer it to circular shifts and "
            "not to the normal distribution. The Wald statistic of Chuang, Kuan and Lin (2009) is "
            "that of smoothed linear quantile regressions; its covariance and p-values come from "
            f"{draws}."
        )

    def options(self) -> dict[str, object]:
        names = {"y": self.sample.y_name, "x": self.sample.x_name}
        own = {name: getattr(self, name) for name in ("lags", "moment", "n_boot", "seed")}
        return names | {"quantiles": ", ".join(level_labels(self.quantiles))} | own

    @property
    def _outcome(self) -> str:
        return self.sample.y_name + f"^{self.moment}" * (self.moment > 1)

    @property
    def _title(self) -> str:
        return f"Causality in quantiles from {self.sample.x_name} to {self._outcome}"

    @property
    def _labels(self) -> list[str]:
        return [*level_labels(self.quantiles), "All"]

    def _finding(self) -> str:
        subject, p_value = f"The past of {self.sample.x_name}", self.test().p_value
        if p_value >= 0.05:
            return f"{subject} is not found to help predict {self._outcome} ({p_words(p_value)})."
        found = listing(
            level_labels(np.sort(self.quantiles[self.p_value_adjusted < 0.05])), limit=20
        )
        where = f"It does so at the quantiles {found}" if found else "No single quantile shows it"
        return (
            f"{subject} helps to predict {self._outcome} ({p_words(p_value)}). {where}, once all "
            "are allowed for."
        )


@suggest_keywords
def plot_quantile_causality(
    result: Causality, test: str = "rank", *, labels: Labels = None, width: int | None = None
) -> "Figure":
    """Draw a statistic over the quantiles, with its 5% critical lines.

    Args:
        result: The result of `quantile_causality`.
        test: "rank", "kernel" or "wald".
        labels: As in `plot_qq_heatmap`.
        width: As in `plot_qq_heatmap`.
    """
    check_kind(result, Causality, "quantile_causality")
    return drawn(_spec, result, choice(test, "test", tuple(TESTS)), labels=labels, width=width)


def _spec(result: Causality, test: str) -> Spec:
    row, order = [*TESTS].index(test), np.argsort(result.quantiles)
    levels, y_name = result.quantiles[order], result._outcome
    canvas = Canvas(result._title, WIDE_PANEL, across=[quantile_title(y_name, "θ")])
    traces = [line(levels, result.statistics[row, order], "Statistic")]
    for points, name, dash in zip(
        result.critical, ("one quantile", "all"), ("dash", "dot"), strict=True
    ):
        traces.insert(0, dashed(levels, points[row, order], f"5% point, {name}", PALETTE[1], dash))
    canvas.add_traces(0, traces)
    up = {"title": {"text": f"{TESTS[test]} statistic".replace("scores", "score")}}
    canvas.add_panel(0, theta_axis(canvas, levels, y_name), up | {"rangemode": "tozero"})
    canvas.add_legend()
    return canvas.spec
