"""How often two variables fall below their quantiles together."""

from typing import TYPE_CHECKING, Any

import numpy as np

from qqjax.inputs.limits import check_memory
from qqjax.inputs.options import quantile_grid, suggest_keywords
from qqjax.inputs.prepare import prepare_sample
from qqjax.inputs.sample import Sample
from qqjax.output.plots.colours import Colorscale, Limits
from qqjax.output.plots.grid import Grid, correlation_hover, heatmaps
from qqjax.output.plots.page import Spec, drawn
from qqjax.output.relabel import Labels

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_VALUES_PER_CELL = 32  # a cell's counts, its hover text and the figure's copies, in float64s


@suggest_keywords
def plot_qq_correlation(
    y: Any,
    x: Any,
    quantiles: Any = None,
    *,
    data: Any = None,
    colorscale: Colorscale = "auto",
    limits: Limits = None,
    labels: Labels = None,
    width: int | None = None,
) -> "Figure":
    """Draw corr(1{y ≤ Q_y(θ)}, 1{x ≤ Q_x(τ)}) as a heatmap, a look at the data before any fit.

    Args:
        y: An array, a Series, or a column name in `data`.
        x: The same. Series are aligned and incomplete rows dropped, as in `qq_regression`.
        quantiles: The levels of both axes. By default 0.05, 0.10, ..., 0.95.
        data: A pandas or polars frame.
        colorscale: A name from `qq_colorscales`, a list of colours, or "auto".
        limits: As in `plot_qq_heatmap`.
        labels: As in `plot_qq_heatmap`.
        width: As in `plot_qq_heatmap`.
    """
    levels = np.sort(quantile_grid(quantiles, "quantiles"))
    dimensions = {"rows": len(levels), "columns": len(levels), "values": _VALUES_PER_CELL}
    check_memory(dimensions, "Use fewer quantiles.")
    sample = prepare_sample(y, x, data)
    return drawn(_spec, sample, levels, colorscale, limits, labels=labels, width=width)


def _spec(sample: Sample, levels: np.ndarray, colorscale: Colorscale, limits: Limits) -> Spec:
    values = _indicator_correlation(sample.y, sample.x, levels)
    grid = Grid(
        values,
        correlation_hover(values),
        levels,
        levels,
        sample.y_name,
        sample.x_name,
        quantity="Correlation",
        title=f"Quantile correlation of {sample.y_name} and {sample.x_name}",
    )
    caption = "Correlation between the events that each variable is at or below its quantile."
    if np.isnan(values).any():
        caption += " In grey cells, one of the events always happens."
    return heatmaps([grid], colorscale, limits, caption=caption).spec


def _indicator_correlation(y: np.ndarray, x: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return the (Θ, T) correlations, from joint counts so that memory does not grow with n·Θ."""
    size = len(levels) + 1
    rows, columns = (np.searchsorted(np.quantile(values, levels), values) for values in (y, x))
    counts = np.bincount(rows * size + columns, minlength=size**2).reshape(size, size)
    below = counts.cumsum(axis=0).cumsum(axis=1) / len(y)
    both, y_share, x_share = below[:-1, :-1], below[:-1, -1:], below[-1:, :-1]
    spread = np.sqrt(y_share * (1 - y_share) * x_share * (1 - x_share))
    return (both - y_share * x_share) / np.where(spread > 0, spread, np.nan)
