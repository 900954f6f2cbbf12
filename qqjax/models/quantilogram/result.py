"""A cross-quantilogram, with its tables and figures."""

from dataclasses import dataclass
from itertools import product
from typing import TYPE_CHECKING, Any, ClassVar

import numpy as np

from qqjax.inference.estimates import part, read_only, require_draws
from qqjax.inference.hypotheses import Span, SurfaceTest, joint_test, select
from qqjax.inputs.messages import listing
from qqjax.inputs.options import check_kind, suggest_keywords
from qqjax.output.axes import Axes, format_element_labels
from qqjax.output.key_estimates import KeyEstimates, stack_key_columns
from qqjax.output.plots.colours import Colorscale, Limits
from qqjax.output.plots.grid import (
    Grid,
    correlation_hover,
    heatmaps,
    places,
    rising,
    tails_and_middle,
)
from qqjax.output.plots.page import drawn
from qqjax.output.plots.style import (
    MUTED,
    PALETTE,
    Canvas,
    Spec,
    band,
)
from qqjax.output.relabel import Labels
from qqjax.output.result import Exhibit, Inferred
from qqjax.output.settings import draws_words
from qqjax.output.summary import Section, Summary, figure_text, p_text, withheld_rows
from qqjax.output.tables import PaperTable, inference_columns, level_labels

if TYPE_CHECKING:
    from plotly.graph_objects import Figure


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class CrossQuantilogram(Inferred):
    """What `cross_quantilogram` returns. `correlation` and its errors are (lags, Θ, T).

    Attributes:
        lags: By how many rows x leads y, (L,).
        y_quantiles: The levels θ, (Θ,).
        x_quantiles: The levels τ, (T,).
        n_pairs: The complete pairs at each lag, (L,).
        y_name: The name of the series that follows.
        x_name: The name of the series that leads.
    """

    lags: np.ndarray
    y_quantiles: np.ndarray
    x_quantiles: np.ndarray
    n_pairs: np.ndarray
    y_name: str
    x_name: str
    stars: ClassVar[str] = "familywise"

    @property
    def correlation(self) -> np.ndarray:
        """The correlation of y_t falling below its quantile with x_{t−lag} falling below its."""
        return read_only(self.estimates.value)

    @property
    def status(self) -> np.ndarray:
        """Each cell's outcome: "ok", "singular" (no row is below a quantile) or "degenerate"."""
        untested = np.isnan(self.std_error) & bool(self.n_draws)
        return np.select([np.isnan(self.correlation), untested], ["singular", "degenerate"], "ok")

    @property
    def axes(self) -> Axes:
        return {"lag": self.lags, "y_quantile": self.y_quantiles, "x_quantile": self.x_quantiles}

    def build_value_columns(self) -> dict[str, np.ndarray]:
        diagnostics = {"n_pairs": self.n_pairs[:, None, None], "status": self.status}
        return inference_columns(self.estimates, "correlation") | diagnostics

    def extract_key_estimates(self, significance: str | None) -> KeyEstimates:
        """Return the correlations at the first positive lag, in the tails and the middle."""
        lag_index = int(np.argmax(self.lags > 0))
        rows, columns = (_places(grid, None, "") for grid in (self.y_quantiles, self.x_quantiles))
        values = inference_columns(self.estimates, "estimate")
        values["p_value"] = self.p_values(significance)
        axes = {"y_quantile": self.y_quantiles[rows], "x_quantile": self.x_quantiles[columns]}
        return KeyEstimates(
            f"Cross-quantilogram at lag {self.lags[lag_index]}",
            format_element_labels(axes),
            stack_key_columns({k: v[lag_index][np.ix_(rows, columns)] for k, v in values.items()}),
            significance,
            {"Observations": f"{self.n_pairs[lag_index]:,}"},
        )

    def test(self, y_quantiles: Span = None, x_quantiles: Span = None) -> SurfaceTest:
        """Test that x does not predict y: that the correlation is zero at every positive lag.

        Args:
            y_quantiles: One fitted quantile, an inclusive `(low, high)` range, or None for all.
            x_quantiles: The same.
        """
        require_draws(self.n_draws, "A test")
        if not self.lags.any():
            raise ValueError("A test of predictability needs a lag of 1 or more.")
        rows = select(self.y_quantiles, y_quantiles, "y_quantiles")
        columns = select(self.x_quantiles, x_quantiles, "x_quantiles")
        chosen = part(self.estimates, *np.ix_(self.lags > 0, rows, columns))
        words = f"{self.x_name} does not predict {self.y_name} at these quantiles and lags"
        return SurfaceTest("no_predictability", words, *joint_test(chosen), chosen.reason)

    def summary(self) -> Summary:
        """Show the largest correlation at each lag: text when printed, HTML in a notebook."""
        overview: list[tuple[str, ...]] = [
            ("Lags", listing([*map(str, self.lags)])),
            ("Quantiles", f"{len(self.y_quantiles)} of y by {len(self.x_quantiles)} of x"),
            ("Errors", draws_words(self.settings, self.n_draws)),
            *withheld_rows(self.withheld),
        ]
        if self.n_draws and self.lags.any():
            overview.append(("No predictability", f"p-value {p_text(self.test().p_value)}"))
        columns = ("lag", "pairs", "y quantile", "x quantile", "correlation", "p-value of the lag")
        rows = [self._row(place) for place in range(len(self.lags))]
        sections = Section("", overview), Section("Largest correlation at each lag", rows, columns)
        title = f"Cross-quantilogram from {self.x_name} (x) to {self.y_name} (y)"
        return Summary(title, sections, self.notes)

    def tables(self, significance: str | None) -> list[PaperTable]:
        rows, columns = (_places(grid, None, "") for grid in (self.y_quantiles, self.x_quantiles))
        figures = self.correlation, self.std_error, self.p_values(significance)
        values, errors, p_values = (a[:, rows][..., columns].reshape(len(a), -1) for a in figures)
        pairs = product(
            level_labels(self.y_quantiles[rows]), level_labels(self.x_quantiles[columns])
        )
        table = PaperTable(
            _title(self), [*map(str, self.lags)], [*map(", ".join, pairs)], values, errors, p_values
        )
        note = f"θ is the quantile of {self.y_name} and τ that of lagged {self.x_name}. "
        note += self.table_note(significance)
        return [table._replace(corner="Lag", spanner="θ, τ", note=note, one_unit=True)]

    def exhibits(self) -> list[Exhibit]:
        return [
            Exhibit("lags", "The correlations against the lag.", _lags_spec(self)),
            Exhibit("heatmaps", "The correlations over all quantiles.", _heatmaps_spec(self)),
        ]

    def methods(self) -> str:
        return (
            "We compute the cross-quantilogram (Han, Linton, Oka and Whang, 2016): the correlation "
            f"of {self.y_name} falling below its θ-quantile with {self.x_name} having fallen below "
            f"its τ-quantile {listing([*map(str, self.lags)], last='or')} periods before. "
            f"{self.errors_words()}"
        ).strip()

    def options(self) -> dict[str, object]:
        lags = ", ".join(map(str, self.lags))
        return {"y": self.y_name, "x": self.x_name, "lags": lags} | super().options()

    def _row(self, place: int) -> tuple[str, ...]:
        lag = part(self.estimates, place)
        row, column = np.unravel_index(np.nan_to_num(np.abs(lag.value)).argmax(), lag.value.shape)
        return (
            str(self.lags[place]),
            f"{self.n_pairs[place]:,}",
            f"{self.y_quantiles[row]:.6g}",
            f"{self.x_quantiles[column]:.6g}",
            figure_text(lag.value.item(row, column), 1),
            p_text(joint_test(lag)[1]),
        )


@suggest_keywords
def plot_cross_quantilogram(
    result: CrossQuantilogram,
    *,
    y_quantiles: Any = None,
    x_quantiles: Any = None,
    level: float = 0.95,
    labels: Labels = None,
    width: int | None = None,
) -> "Figure":
    """Draw the correlations against the lag, over the bands that hold when they are zero.

    Args:
        result: The result of `cross_quantilogram`.
        y_quantiles: Fitted quantiles of y, one for each row of panels. By default those nearest
            to 0.1, 0.5 and 0.9.
        x_quantiles: Fitted quantiles of x, one for each column, with the same default.
        level: The coverage of the bands. The wider one covers all the lags of its panel at once.
        labels: As in `plot_qq_heatmap`.
        width: As in `plot_qq_heatmap`.
    """
    check_kind(result, CrossQuantilogram, "cross_quantilogram")
    return drawn(_lags_spec, result, y_quantiles, x_quantiles, level, labels=labels, width=width)


def _lags_spec(
    result: CrossQuantilogram, y_quantiles: Any = None, x_quantiles: Any = None, level: float = 0.95
) -> Spec:
    rows = _places(result.y_quantiles, y_quantiles, "y_quantiles")
    columns = _places(result.x_quantiles, x_quantiles, "x_quantiles")
    count, order = len(rows) * len(columns), np.argsort(result.lags)
    canvas = Canvas(
        _title(result),
        (250, 160) if count > 1 else (520, 300),
        headings=[
            f"θ = {theta:.4g}, τ = {tau:.4g}".replace(" = ", "\xa0=\xa0")
            for theta, tau in product(result.y_quantiles[rows], result.x_quantiles[columns])
        ],
        columns=len(columns),
        gap=(22, 60),
        narrowest=100,
        caption=f"θ is the quantile of {result.y_name}, and τ that of lagged {result.x_name}.",
    )
    lags, tested = result.lags[order], bool(np.isfinite(result.std_error).any())
    for number, (row, column) in enumerate(product(rows, columns)):
        cell, traces = part(result.estimates, order, row, column), []
        for name, uniform, tint in (("all lags", True, 0.12), ("one lag", False, 0.2)):
            reach = (cell.conf_int(level, uniform)[1] - cell.value).repeat(2)
            edges = (lags[:, None] + [-0.5, 0.5]).ravel()
            label = f"{100 * level:g}% band round zero, {name}"
            traces += [band(edges, -reach, reach, label, MUTED, tint)] * tested
        bars = {"type": "bar", "x": lags, "y": cell.value, "width": 0.45, "name": "Correlation"}
        bars["hovertemplate"] = "Lag %{x}<br>%{y:.3f}<extra></extra>"
        traces.append(bars | {"marker": {"color": PALETTE[0]}, "zorder": 1})
        canvas.add_traces(number, [trace | {"showlegend": number == 0} for trace in traces])
        across: Spec = {"title": {"text": "Lag"}} if number >= count - canvas.columns else {}
        across |= {"tickvals": lags} if 18 * len(lags) <= canvas.panel[0] else {}
        canvas.add_panel(number, across, canvas.shared_axis(number, "Correlation"))
        canvas.add_zero_line(number)
    canvas.add_legend()
    return canvas.spec


@suggest_keywords
def plot_cross_quantilogram_heatmap(
    result: CrossQuantilogram,
    lags: Any = None,
    colorscale: Colorscale = "auto",
    *,
    limits: Limits = None,
    labels: Labels = None,
    width: int | None = None,
) -> "Figure":
    """Draw the correlations over all the quantiles, with one panel for each lag.

    Args:
        result: The result of `cross_quantilogram`.
        lags: One fitted lag or a list of them. By default the first three.
        colorscale: A name from `qq_colorscales`, a list of colours, or "auto".
        limits: As in `plot_qq_heatmap`.
        labels: As in `plot_qq_heatmap`.
        width: As in `plot_qq_heatmap`.
    """
    check_kind(result, CrossQuantilogram, "cross_quantilogram")
    return drawn(_heatmaps_spec, result, lags, colorscale, limits, labels=labels, width=width)


def _heatmaps_spec(
    result: CrossQuantilogram,
    lags: Any = None,
    colorscale: Colorscale = "auto",
    limits: Limits = None,
) -> Spec:
    fitted = result.lags.tolist()
    chosen = fitted[:3] if lags is None else np.atleast_1d(lags).tolist()
    if not chosen or any(lag not in fitted for lag in chosen):
        raise ValueError(f"lags must be among {listing([*map(str, fitted)])}, not {lags!r}.")
    grids = [_grid(result, fitted.index(lag)) for lag in chosen]
    return heatmaps(grids, colorscale, limits, headings=[f"Lag {lag}" for lag in chosen]).spec


def _grid(result: CrossQuantilogram, place: int) -> Grid:
    cells = rising(result.y_quantiles, result.x_quantiles)
    values, p_values = result.correlation[place][cells], result.p_value[place][cells]
    hover = correlation_hover(values)
    tests = np.where(np.isnan(p_values), "", np.char.mod("<br>p-value %.3g", p_values))
    levels = np.sort(result.y_quantiles), np.sort(result.x_quantiles)
    names = result.y_name, result.x_name
    return Grid(values, np.char.add(hover, tests), *levels, *names, "Correlation", _title(result))


def _title(result: CrossQuantilogram) -> str:
    return f"Cross-quantilogram from {result.x_name} to {result.y_name}"


def _places(fitted: np.ndarray, wanted: Any, name: str) -> list[int]:
    return places(fitted, tails_and_middle(fitted) if wanted is None else wanted, name)
