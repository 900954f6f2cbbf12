"""(Θ, T) arrays in the form that is drawn, and heatmaps of them."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from qqjax.inference.hypotheses import select
from qqjax.inputs.options import quantile_grid
from qqjax.output.plots.colours import Colorscale, Limits, colours_for
from qqjax.output.plots.style import (
    COLOUR_BAR,
    GAP,
    PANEL,
    Canvas,
    Spec,
    axis_title,
    plain,
    quantile_title,
)

_SMALL_PANEL = (270, 270)


class Grid(NamedTuple):
    """Values over rising quantiles. Only `hover` is escaped; the other texts are plain."""

    values: np.ndarray  # (Θ, T)
    hover: np.ndarray  # (Θ, T) strings
    y_quantiles: np.ndarray
    x_quantiles: np.ndarray
    y_name: str
    x_name: str
    quantity: str  # the short name, for a colour bar or an axis
    title: str
    kind: str = ""  # as `colours_for` takes it

    def trace(self, kind: str) -> Spec:
        """Return a trace of a plotly type, with τ across and θ up."""
        where = (
            f"Quantile of {plain(self.y_name)}: %{{y}}<br>Quantile of {plain(self.x_name)}: %{{x}}"
        )
        return {
            "type": kind,
            "x": self.x_quantiles,
            "y": self.y_quantiles,
            "z": self.values,
            # Not customdata, which plotly transposes on a 3-D surface.
            "text": self.hover,
            "hovertemplate": f"{where}<br>%{{text}}<extra></extra>",
        }

    def axes(self, pixels: tuple[float, float]) -> tuple[Spec, Spec]:
        """Return the framed horizontal and vertical axes of a panel of that size."""
        across = axis_title(quantile_title(self.x_name, "τ"), pixels[0])
        up = axis_title(quantile_title(self.y_name, "θ"), pixels[1])
        return (
            {"title": across, "mirror": True} | quantile_ticks(self.x_quantiles, pixels[0]),
            {"title": up, "mirror": True} | quantile_ticks(self.y_quantiles, pixels[1]),
        )


def rising(y_quantiles: np.ndarray, x_quantiles: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the index that puts a (Θ, T) array in the order of its quantiles."""
    return np.ix_(np.argsort(y_quantiles), np.argsort(x_quantiles))


def tails_and_middle(quantiles: np.ndarray) -> np.ndarray:
    """Return the fitted quantiles nearest to 0.1, 0.5 and 0.9."""
    return np.unique(quantiles[np.abs(quantiles[:, None] - [0.1, 0.5, 0.9]).argmin(axis=0)])


def places(fitted: np.ndarray, wanted: Any, name: str) -> list[int]:
    """Return the places among the fitted quantiles of those wanted; for None, no places."""
    if wanted is None:
        return []
    return [int(select(fitted, q, name).argmax()) for q in quantile_grid(wanted, name).tolist()]


def correlation_hover(values: np.ndarray) -> np.ndarray:
    """Return the hover text of each correlation."""
    return np.where(np.isnan(values), "Undefined", np.char.mod("<b>Correlation %.3f</b>", values))


def cell_edges(quantiles: np.ndarray) -> np.ndarray:
    """Return the borders of the cells that plotly draws round rising quantiles."""
    if len(quantiles) == 1:
        return quantiles + np.array([-0.5, 0.5])
    middle = (quantiles[1:] + quantiles[:-1]) / 2
    return np.array([2 * quantiles[0] - middle[0], *middle, 2 * quantiles[-1] - middle[-1]])


def quantile_ticks(quantiles: np.ndarray, pixels: float) -> Spec:
    """Tick the fitted quantiles while their labels have room, and round numbers otherwise."""
    if len(quantiles) == 1 or np.diff(quantiles).min() / np.ptp(quantiles) * pixels >= 40:
        return {"tickvals": quantiles, "ticktext": [f"{level:.3g}" for level in quantiles]}
    if np.ptp(quantiles) < 0.6:
        return {"nticks": int(pixels // 50)}
    return {"tick0": 0.1, "dtick": 0.1 if pixels >= 360 else 0.2 if pixels >= 180 else 0.4}


def heatmaps(
    grids: Sequence[Grid],
    colorscale: Colorscale = "auto",
    limits: Limits = None,
    *,
    headings: Sequence[str] = (),
    columns: int | None = None,
    caption: str = "",
) -> Canvas:
    """Draw each grid in its own panel, with one colour bar for all."""
    values = all_values(grids)
    colours = colours_for(values, colorscale, limits, grids[0].kind)
    title, quantity = shared_titles(grids)
    # The headings name what differs, so the axes need not.
    names = {n: common_text([getattr(g, n) for g in grids], n[0]) for n in ("y_name", "x_name")}
    shared_axis = len({tuple(grid.y_quantiles) for grid in grids}) == 1
    sentences = caption, colours.caption(values, " (triangles)")
    canvas = Canvas(
        title,
        _SMALL_PANEL if len(grids) > 1 else PANEL,
        headings=headings,
        across=[quantile_title(names["x_name"], "τ")],
        columns=columns,
        gap=(18 if shared_axis else 84, 92),
        right=COLOUR_BAR,
        caption=" ".join(filter(None, sentences)),
        narrowest=130,
    )
    scale = {"colorscale": colours.stops, "zmin": colours.low, "zmax": colours.high}
    scale["colorbar"] = colours.bar(quantity, min(canvas.area[1], max(canvas.panel[1], 270)))
    canvas.layout["plot_bgcolor"] = GAP if np.isnan(values).any() else "white"
    for number, grid in enumerate(grids):
        across, up = grid._replace(y_name=names["y_name"], x_name=names["x_name"]).axes(
            canvas.panel
        )
        across["range"] = cell_edges(grid.x_quantiles)[[0, -1]].tolist()
        up["range"] = cell_edges(grid.y_quantiles)[[0, -1]].tolist()
        if shared_axis and number % canvas.columns:
            up |= {"title": {"text": ""}, "showticklabels": False}
        canvas.add_panel(number, across, up)
        traces = [grid.trace("heatmap") | scale | {"showscale": number == 0}]
        size = np.clip(0.5 * canvas.panel[0] / max(grid.values.shape), 2, 11)
        for cells, symbol in zip(colours.beyond(grid.values), ("down", "up"), strict=True):
            marker = {"symbol": f"triangle-{symbol}-open", "size": size, "color": "white"}
            traces += [cell_marks(grid, cells, marker)] * bool(cells.any())
        canvas.add_traces(number, traces)
    return canvas


def cell_marks(grid: Grid, cells: np.ndarray, marker: Spec) -> Spec:
    """Return a marker on each of some cells."""
    rows, columns = np.nonzero(cells)
    places = {"x": grid.x_quantiles[columns], "y": grid.y_quantiles[rows]}
    return {"type": "scatter", "mode": "markers", "marker": marker, "hoverinfo": "skip"} | places


def all_values(grids: Sequence[Grid]) -> np.ndarray:
    return np.concatenate([grid.values.ravel() for grid in grids])


def shared_titles(grids: Sequence[Grid]) -> tuple[str, str]:
    """Return the title of a figure of several grids, and that of its colour bar."""
    quantity = common_text([grid.quantity for grid in grids], "Coefficient")
    return common_text([grid.title for grid in grids], quantity), quantity


def common_text(texts: list[str], otherwise: str) -> str:
    """Return the text that all panels share, if they do."""
    return texts[0] if len(set(texts)) == 1 else otherwise
