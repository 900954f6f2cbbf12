"""The surface in three dimensions, and as contours."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from qqjax.inputs.options import suggest_keywords
from qqjax.models.surface.cells import SurfaceCells
from qqjax.models.surface.drawn import grid_of, panels_of
from qqjax.output.plots.colours import Colorscale, Limits, colours_for, value_range
from qqjax.output.plots.grid import Grid, all_values, common_text, shared_titles
from qqjax.output.plots.page import WIDTH, drawn
from qqjax.output.plots.style import (
    COLOUR_BAR,
    GAP,
    INK,
    MUTED,
    PANEL,
    Canvas,
    Spec,
    quantile_title,
)
from qqjax.output.relabel import Labels

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_BOX = {"x": 0.95, "y": 0.95, "z": 0.65}  # a larger one would push the labels out of the scene
_ROOMY = 640  # pixels
# White all round a label, which keeps it legible on the dark end of a scale.
_HALO = ", ".join(f"{x}px {y}px 1px white" for x in (-1, 0, 1) for y in (-1, 0, 1))


@suggest_keywords
def plot_qq_3d(
    fit: SurfaceCells | Mapping[Any, SurfaceCells],
    type: str = "coefficient",
    colorscale: Colorscale = "auto",
    *,
    limits: Limits = None,
    labels: Labels = None,
    width: int | None = None,
) -> "Figure":
    """Draw a surface in three dimensions, seen from its lowest corner so that little is hidden.

    Args:
        fit: A fitted surface; or a dict of them, such as groups, for a grid on one scale.
        type: As in `plot_qq_heatmap`, like the other options.
    """
    return drawn(surface_spec, fit, type, colorscale, limits, labels=labels, width=width)


@suggest_keywords
def plot_qq_contour(
    fit: SurfaceCells,
    type: str = "coefficient",
    colorscale: Colorscale = "auto",
    show_labels: bool = True,
    *,
    limits: Limits = None,
    labels: Labels = None,
    width: int | None = None,
) -> "Figure":
    """Draw a surface as filled contours, with the quantiles of x across and those of y up.

    Args:
        fit: A fitted surface. Pass `fit.term(name)` to draw another term.
        type: As in `plot_qq_heatmap`, like the other options.
        show_labels: Write each line's value on it.
    """
    options = type, colorscale, show_labels, limits
    return drawn(contour_spec, fit, *options, labels=labels, width=width)


def surface_spec(
    fit: SurfaceCells | Mapping[Any, SurfaceCells],
    type: str = "coefficient",
    colorscale: Colorscale = "auto",
    limits: Limits = None,
) -> Spec:
    """Return the spec of `plot_qq_3d`."""
    headings, fits = panels_of(fit)
    grids = [_two_dimensional(grid_of(own, type)) for own in fits]
    values, (title, quantity) = all_values(grids), shared_titles(grids)
    colours = colours_for(values, colorscale, limits, grids[0].kind)
    # Text in a scene cannot wrap, so a small one has only letters on its axes.
    small = bool(headings) or (WIDTH.get() or _ROOMY) < _ROOMY
    y_name, x_name = (
        common_text([getattr(g, n) for g in grids], n[0]) for n in ("y_name", "x_name")
    )
    key = f"θ is the quantile of {y_name}, and τ that of {x_name}." * small
    canvas = Canvas(
        title,
        (400, 350) if headings else (620, 540),
        headings=headings,
        columns=2,
        gap=(0, 26),
        left=20,
        right=COLOUR_BAR,
        below=10,
        caption=f"{key} {colours.caption(values)}".strip(),
        narrowest=300,
    )
    # All panels are seen from one side, so that they can be compared.
    camera = {"eye": _eye(grids[0].values), "center": {"x": 0, "y": 0, "z": -0.19}}
    titles = ("τ", "θ") if small else (quantile_title(x_name, "τ"), quantile_title(y_name, "θ"))
    pixels = canvas.panel[0]
    for number, grid in enumerate(grids):
        scene, (across, up) = f"scene{number + 1 if number else ''}", canvas.place(number)
        canvas.data.append(
            grid.trace("surface")
            | {"colorscale": colours.stops, "cmin": colours.low, "cmax": colours.high}
            | {"colorbar": colours.bar(quantity, 0.63 * canvas.panel[1]), "showscale": number == 0}
            | {"contours": {"x": _mesh(grid.x_quantiles), "y": _mesh(grid.y_quantiles)}}
            # Nearly flat light, so that a colour on the surface is the colour on the bar.
            | {"lighting": {"ambient": 0.92, "diffuse": 0.18, "specular": 0.02, "fresnel": 0}}
            | {"scene": scene}
        )
        canvas.layout[scene] = {
            "domain": {"x": across, "y": up},
            "xaxis": _scene_axis(titles[0], pixels) | _scene_ticks(grid.x_quantiles),
            "yaxis": _scene_axis(titles[1], pixels) | _scene_ticks(grid.y_quantiles),
            "zaxis": _scene_axis("" if small else quantity, pixels) | _height_ticks(values),
            "aspectmode": "manual",
            "aspectratio": _BOX,
            "camera": camera,
        }
    return canvas.spec


def contour_spec(
    fit: SurfaceCells,
    type: str = "coefficient",
    colorscale: Colorscale = "auto",
    show_labels: bool = True,
    limits: Limits = None,
) -> Spec:
    """Return the spec of `plot_qq_contour`."""
    grid = _two_dimensional(grid_of(fit, type))
    colours = colours_for(grid.values, colorscale, limits, grid.kind)
    gaps = bool(np.isnan(grid.values).any())
    caption = f"{'Grey areas have no value.' * gaps} {colours.caption(grid.values)}".strip()
    canvas = Canvas(grid.title, PANEL, right=COLOUR_BAR, caption=caption)
    canvas.layout["plot_bgcolor"] = GAP if gaps else "white"
    canvas.add_panel(0, *grid.axes(canvas.panel))
    contours = {"showlabels": bool(show_labels), "labelfont": {"size": 11, "shadow": _HALO}}
    if colours.binned:  # the edges of the bins are uneven, which plotly's lines cannot be
        contours = {"start": 0.01, "end": 0.14, "size": 0.01, "showlines": False}
    canvas.data.append(
        grid.trace("contour")
        | {"colorscale": colours.stops, "zmin": colours.low, "zmax": colours.high, "zauto": False}
        | {"colorbar": colours.bar(grid.quantity, canvas.panel[1])}
        | {"ncontours": 16, "contours": contours}
        | {"line": {"color": INK, "width": 0.5}, "connectgaps": False}
    )
    return canvas.spec


def _two_dimensional(grid: Grid) -> Grid:
    if min(grid.values.shape) < 2:
        raise ValueError(
            "A surface needs at least two quantiles of y and two of x. For this grid, use "
            "plot_qq_slices or plot_qq_heatmap."
        )
    return grid


def _mesh(quantiles: np.ndarray) -> Spec:
    """Return lines across the surface: one for each quantile, up to about twenty."""
    # A line exactly on the edge of the surface is not drawn.
    inset = 1e-3 * np.ptp(quantiles)
    size = (np.ptp(quantiles) - 2 * inset) / min(len(quantiles) - 1, 20)
    lines = {"start": quantiles[0] + inset, "end": quantiles[-1], "size": size}
    return {"show": True, "color": "#4a4a4a", "width": 1, "highlight": False} | lines


def _scene_axis(title: str, pixels: float) -> Spec:
    # WebGL text reads tags but not entities, so a zero-width space breaks the tags instead.
    text = title.replace("<", "<\u200b")
    return {
        "title": {
            "text": text,
            "font": {"size": min(14, max(9, 0.9 * pixels // (len(title) or 1)))},
        },
        "tickfont": {"size": 12},
        "showbackground": True,
        "backgroundcolor": "#f7f7f7",
        "gridcolor": "#d5d5d5",
        "showline": True,
        "linecolor": MUTED,
        "ticks": "outside",
        "zeroline": False,
        "showspikes": False,
        "exponentformat": "e",
    }


def _scene_ticks(quantiles: np.ndarray) -> Spec:
    return {"tick0": 0.1, "dtick": 0.2} if np.ptp(quantiles) >= 0.6 else {"nticks": 6}


def _height_ticks(values: np.ndarray) -> Spec:
    """Leave the foot of the vertical axis bare, since a label there would run into the floor's."""
    low, high = value_range(values)
    spread = high - low
    steps = 10 ** np.floor(np.log10(spread / 6)) * np.array([1, 2, 5, 10])
    step = steps[steps >= spread / 6][0]
    ticks = step * np.arange(np.ceil(low / step), np.floor(high / step) + 1)
    return {"range": [low - 0.08 * spread, high + 0.03 * spread], "tickvals": ticks}


def _eye(values: np.ndarray) -> Spec:
    """Place the camera over the lowest quarter of the grid, so that the surface rises away."""
    if np.isnan(values).all():
        values = np.zeros_like(values)
    filled = np.where(np.isnan(values), np.nanmean(values), values)
    rows, columns = (size // 2 for size in filled.shape)
    across = 1 if filled[:, -columns:].mean() < filled[:, :columns].mean() else -1
    up = 1 if filled[-rows:].mean() < filled[:rows].mean() else -1
    return {"x": 1.25 * across, "y": 1.45 * up, "z": 0.8}
