"""Cuts through a surface, with their confidence bands."""

from typing import TYPE_CHECKING, Any

import numpy as np

from qqjax.inputs.options import suggest_keywords
from qqjax.models.surface.cells import SurfaceCells
from qqjax.models.surface.drawn import grid_of
from qqjax.output.plots.grid import places, quantile_ticks, rising, tails_and_middle
from qqjax.output.plots.page import drawn
from qqjax.output.plots.style import (
    Canvas,
    Spec,
    axis_title,
    band,
    band_name,
    line,
    quantile_title,
)
from qqjax.output.relabel import Labels

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_PANEL = (260, 240)


@suggest_keywords
def plot_qq_slices(
    fit: SurfaceCells,
    *,
    y_quantiles: Any = None,
    x_quantiles: Any = None,
    level: float = 0.95,
    labels: Labels = None,
    width: int | None = None,
) -> "Figure":
    """Draw cuts through a surface, each in a panel with its pointwise and uniform bands.

    The uniform band is that of the whole surface, so it holds whichever cuts are chosen. With
    neither kind of quantile given, the cuts are at the fitted θ nearest to 0.1, 0.5 and 0.9.

    Args:
        fit: A fitted surface. Pass `fit.term(name)` to draw another term.
        y_quantiles: Fitted quantiles of y to hold fixed, while the quantile of x varies.
        x_quantiles: Fitted quantiles of x to hold fixed, while the quantile of y varies.
        level: The coverage of the bands.
        labels: As in `plot_qq_heatmap`.
        width: As in `plot_qq_heatmap`.
    """
    return drawn(slices_spec, fit, y_quantiles, x_quantiles, level, labels=labels, width=width)


def slices_spec(
    fit: SurfaceCells, y_quantiles: Any = None, x_quantiles: Any = None, level: float = 0.95
) -> Spec:
    """Return the spec of `plot_qq_slices`."""
    grid = grid_of(fit, "coefficient")
    if y_quantiles is None and x_quantiles is None:
        if len(grid.x_quantiles) > 1:
            y_quantiles = tails_and_middle(grid.y_quantiles)
        else:
            x_quantiles = grid.x_quantiles
    levels = (grid.y_quantiles, grid.x_quantiles)
    cuts = [(0, row) for row in places(levels[0], y_quantiles, "y_quantiles")]
    cuts += [(1, column) for column in places(levels[1], x_quantiles, "x_quantiles")]
    bands = _bands(fit, level)
    names = ((fit.y_name, "θ"), (fit.x_name, "τ"))
    canvas = Canvas(
        grid.title,
        _PANEL if len(cuts) > 1 else (470, 320),
        headings=[f"{names[axis][1]} = {levels[axis][position]:.4g}" for axis, position in cuts],
        across=[quantile_title(*names[1 - axis]) for axis, _ in cuts],
    )
    for number, (axis, position) in enumerate(cuts):
        along = levels[1 - axis]
        estimate = line(along, grid.values.take(position, axis), "Estimate")
        estimate["text"] = grid.hover.take(position, axis)
        estimate["hovertemplate"] = f"{names[1 - axis][1]} = %{{x}}<br>%{{text}}<extra></extra>"
        traces = [
            band(along, lower.take(position, axis), upper.take(position, axis), name, opacity=tint)
            for name, (lower, upper), tint in bands
        ]
        canvas.add_traces(number, [t | {"showlegend": number == 0} for t in (*traces, estimate)])
        across = {"title": axis_title(quantile_title(*names[1 - axis]), canvas.panel[0])}
        across |= quantile_ticks(along, canvas.panel[0])
        canvas.add_panel(number, across, canvas.shared_axis(number, grid.quantity))
        canvas.add_zero_line(number)
    if bands:
        canvas.add_legend()
    return canvas.spec


def _bands(fit: SurfaceCells, level: float) -> list[tuple[str, list[np.ndarray], float]]:
    """Return each band's name, bounds in rising order, and opacity; the wider band first."""
    cells = rising(fit.y_quantiles, fit.x_quantiles)
    bands = [
        (band_name(level, uniform), [bound[cells] for bound in fit.conf_int(level, uniform)], tint)
        for uniform, tint in ((True, 0.13), (False, 0.26))
    ]
    return bands if np.isfinite(fit.std_error).any() else []
