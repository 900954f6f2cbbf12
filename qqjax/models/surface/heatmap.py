"""Heatmaps, of one surface or of several on one scale, with marks of significance."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np

from qqjax.inputs.messages import listing
from qqjax.inputs.options import suggest_keywords, whole_number
from qqjax.models.surface.cells import SurfaceCells, region_masks
from qqjax.models.surface.drawn import grid_of, panels_of
from qqjax.models.surface.finding import significant_regions
from qqjax.output.plots.colours import Colorscale, Limits
from qqjax.output.plots.grid import Grid, cell_edges, cell_marks, heatmaps, rising
from qqjax.output.plots.page import drawn
from qqjax.output.plots.style import INK, Spec
from qqjax.output.relabel import Labels
from qqjax.output.tables import SIGNIFICANCE, check_significance

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_MOST_DOTTED = 42  # quantiles on an axis; on a finer grid, dots would hide the colours


@suggest_keywords
def plot_qq_heatmap(
    fit: SurfaceCells,
    type: str = "coefficient",
    colorscale: Colorscale = "auto",
    *,
    significance: str | None = "familywise",
    alpha: float = 0.05,
    limits: Limits = None,
    labels: Labels = None,
    width: int | None = None,
) -> "Figure":
    """Draw a surface as coloured cells, with the quantiles of x across and those of y up.

    Args:
        fit: A fitted surface. Pass `fit.term(name)` to draw another term.
        type: "coefficient", "rsquared", "pvalue", "pvalue_adjusted", "std_error" or "t_value".
        colorscale: A name from `qq_colorscales`, or a list of colours. "auto" diverges from zero
            when the values differ in sign, is Viridis otherwise, and bins p-values.
        significance: Which p-values mark the cells: "familywise", "pointwise", or None for no
            marks. A caption says which. The R² is never marked.
        alpha: The level below which a cell or region is marked.
        limits: The values at the two ends of the colour scale. By default they leave out a few
            wild cells, and the caption says so.
        labels: A dict from the names of variables or groups to what the figure should call them.
        width: In pixels, at 96 to the inch. A journal's column is about 340, and its page 680.
    """
    options = type, colorscale, significance, alpha, limits
    return drawn(heatmap_spec, fit, *options, labels=labels, width=width)


@suggest_keywords
def plot_qq_side_by_side(
    fits: Mapping[Any, SurfaceCells],
    type: str = "coefficient",
    colorscale: Colorscale = "auto",
    *,
    significance: str | None = "familywise",
    alpha: float = 0.05,
    columns: int | None = None,
    limits: Limits = None,
    labels: Labels = None,
    width: int | None = None,
) -> "Figure":
    """Draw several results as heatmaps on one colour scale. Each is its own family of tests.

    Args:
        fits: The results, keyed by the heading of each one's panel: countries, periods, bandwidths.
        type: As in `plot_qq_heatmap`, like the other options.
        columns: The most panels in a row. By default three, and two for four panels.
    """
    if not isinstance(fits, Mapping):
        raise TypeError("fits must be a dict from each panel's heading to its result.")
    columns = None if columns is None else whole_number(columns, "columns", 1)
    options = type, colorscale, significance, alpha, limits, columns
    return drawn(heatmap_spec, fits, *options, labels=labels, width=width)


def heatmap_spec(
    subject: SurfaceCells | Mapping[Any, SurfaceCells],
    type: str = "coefficient",
    colorscale: Colorscale = "auto",
    significance: str | None = "familywise",
    alpha: float = 0.05,
    limits: Limits = None,
    columns: int | None = None,
) -> Spec:
    """Return the spec of `plot_qq_heatmap`, or for a dict that of `plot_qq_side_by_side`."""
    headings, fits = panels_of(subject)
    grids = [grid_of(fit, type) for fit in fits]
    check_significance(significance)
    if not 0 < alpha < 1:
        raise ValueError(f"alpha must lie between 0 and 1, such as 0.05, not {alpha!r}.")
    marked = significance is not None and type != "rsquared" and any(f.n_draws for f in fits)
    marks = [_Marks.of(fit, significance, alpha) for fit in fits] if marked else []
    dotted = max(max(fit.status.shape) for fit in fits) <= _MOST_DOTTED
    sentences = _marks_words(fits, marks, dotted, significance, alpha) if marked else []
    sentences += ["Grey cells have no value."] * any(np.isnan(g.values).any() for g in grids)
    denoised = [name for name, fit in zip(headings, fits, strict=False) if fit.is_denoised]
    sentences += [f"Denoised: {listing(denoised)}."] * (0 < len(denoised) < len(fits))
    caption = " ".join(sentences)
    canvas = heatmaps(
        grids, colorscale, limits, headings=headings, columns=columns, caption=caption
    )
    for number, (grid, own) in enumerate(zip(grids, marks, strict=False)):
        canvas.add_traces(number, own.traces(grid, dotted, canvas.panel[0]))
    return canvas.spec


class _Marks(NamedTuple):
    """What to mark on one heatmap, as (Θ, T) masks over rising quantiles."""

    significant: np.ndarray
    regions: list[np.ndarray]  # the significant ones that are positive, and those that are negative
    untested: np.ndarray  # cells with an estimate and no error, among others that have one

    @classmethod
    def of(cls, fit: SurfaceCells, significance: str | None, alpha: float) -> "_Marks":
        cells, tested = rising(fit.y_quantiles, fit.x_quantiles), np.isfinite(fit.p_value)
        masks, found = (
            region_masks(fit.y_quantiles, fit.x_quantiles),
            significant_regions(fit, alpha),
        )
        unions = []
        for own in (found[found.estimate > 0], found[found.estimate < 0]):
            pairs = [*zip(own.y_region, own.x_region, strict=True)]
            # A band may owe its mean to one third of it, so the finest regions that are found
            # speak.
            finest = min((pair.count("all") for pair in pairs), default=0)
            chosen = [masks[pair] for pair in pairs if pair.count("all") == finest]
            unions += [np.any(chosen, axis=0)[cells]] if chosen else []
        untested = np.isfinite(fit.coefficient) & ~tested & tested.any()
        return cls(fit.p_values(significance)[cells] < alpha, unions, untested[cells])

    def traces(self, grid: Grid, dotted: bool, pixels: float) -> list[Spec]:
        edges, cell = (
            (cell_edges(grid.x_quantiles), cell_edges(grid.y_quantiles)),
            pixels / max(grid.values.shape),
        )

        def outline(x: np.ndarray, y: np.ndarray, **line: Any) -> list[Spec]:
            strokes = {"color": "white", "width": line["width"] + 1.4}, {"color": INK} | line
            shared = {"type": "scatter", "mode": "lines", "x": x, "y": y, "hoverinfo": "skip"}
            return [shared | {"line": stroke} for stroke in strokes]

        if dotted:
            size = min(0.2 * cell + 1.5, 8)
            marker = {"size": size, "color": INK, "line": {"color": "white", "width": size / 7}}
            traces = [cell_marks(grid, self.significant, marker)]
        else:
            traces = outline(*_outline(self.significant, *edges), width=1.2)
        for region in self.regions:
            traces += outline(
                *_inner_outline(region, *edges), width=1.6, dash="solid" if dotted else "dot"
            )
        cross = {
            "symbol": "x-thin",
            "size": min(0.35 * cell, 9),
            "line": {"color": INK, "width": 1},
        }
        return traces + [cell_marks(grid, self.untested, cross)] * bool(self.untested.any())


def _marks_words(
    fits: list[SurfaceCells], marks: list[_Marks], dotted: bool, significance: Any, alpha: float
) -> list[str]:
    """Say what the marks mean, and when there are none."""
    sentences, tested = [], any(np.isfinite(fit.p_value).any() for fit in fits)
    if any(own.regions for own in marks):
        lines = "Lines" if dotted else "Dotted lines"
        sentences.append(f"{lines} enclose regions whose mean has p < {alpha:g}, family-wise.")
    if tested:
        within = " of a panel" if len(fits) > 1 and significance == "familywise" else ""
        meaning = SIGNIFICANCE[significance].replace("all cells", f"all cells{within}")
        subject = "Dots mark cells with" if dotted else "Solid lines enclose cells with"
        found = any(own.significant.any() for own in marks)
        sentences.append(f"{subject if found else 'No single cell has'} p < {alpha:g}, {meaning}.")
    sentences += ["Crosses mark cells without errors."] * any(own.untested.any() for own in marks)
    if any(fit.withheld for fit in fits):
        sentences.append(f"{'Some p' if tested else 'P'}-values are withheld; see the summary.")
    if not all(fit.n_draws for fit in fits):
        sentences.append("Results without bootstrap draws are not tested.")
    return sentences


def _outline(marked: np.ndarray, across: np.ndarray, up: np.ndarray) -> tuple[np.ndarray, ...]:
    """Return the borders between marked and other cells, as segments with NaN between them."""
    rows, columns = np.nonzero(np.diff(marked, axis=1, prepend=False, append=False))
    vertical = [across[columns], across[columns], up[rows], up[rows + 1]]
    rows, columns = np.nonzero(np.diff(marked, axis=0, prepend=False, append=False))
    horizontal = [across[columns], across[columns + 1], up[rows], up[rows]]
    x0, x1, y0, y1 = np.hstack([vertical, horizontal])
    gaps = np.full(len(x0), np.nan)
    return np.column_stack([x0, x1, gaps]).ravel(), np.column_stack([y0, y1, gaps]).ravel()


def _inner_outline(
    marked: np.ndarray, across: np.ndarray, up: np.ndarray
) -> tuple[np.ndarray, ...]:
    """Return an outline that runs just inside a region, so that it is not taken for the frame."""
    fine = np.pad(marked.repeat(3, axis=0).repeat(3, axis=1), 1)
    inner = np.lib.stride_tricks.sliding_window_view(fine, (3, 3)).all(axis=(2, 3))

    def split(edges: np.ndarray) -> np.ndarray:
        inset = np.minimum(np.ptp(edges) / 70, np.diff(edges) / 3)
        return np.append(
            np.column_stack([edges[:-1], edges[:-1] + inset, edges[1:] - inset]), edges[-1]
        )

    return _outline(np.asarray(inner), split(across), split(up))
