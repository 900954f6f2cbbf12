"""The bootstrap of some columns: every cell refitted under each set of row counts."""

from typing import NamedTuple

from qqjax.solver.backend import Array, Backend, namespace
from qqjax.solver.cells import Cells, newton_plan
from qqjax.solver.columns import SPARSE, Columns
from qqjax.solver.lanes import Block, Problem, Queue, TermSizes, in_precision
from qqjax.solver.linalg import aliases, inner, inverse, unpacked, upper_triangle
from qqjax.solver.losses import score_and_curvature
from qqjax.solver.near_rows import exact_draws
from qqjax.solver.newton import FIRM_DAMPING, minimise_smoothed
from qqjax.solver.rows import SortedRows, interpolate
from qqjax.solver.ties import surely_kept, through_ties
from qqjax.solver.units import standardised

# Newton's method squares the error, so the step after one this small would be invisible.
DRAW_TOLERANCE = 0.13
_FIRST_RADIUS = 2.5  # in widths; past a few, the estimate's Hessian says little


class DrawMode(NamedTuple):
    """The static choices of a bootstrap."""

    single: bool  # take Newton's steps in float32
    exact: bool  # compile the simplex in, to run where it is needed
    degree: int  # of the curve along which x_τ moves; 0 if the model is not local


class Draws(NamedTuple):
    """The refits of some columns."""

    params: Array  # (C, Θ, p, B) in the user's units; NaN for a failed draw or a dropped term
    unsolved: Array  # (C, Θ, B): wanted, and not converged


def fit_draws(
    own: tuple[Columns, Cells, Array, Array],
    y_quantiles: Array,
    counts: Array,
    tolerance: Array,
    backend: Backend,
    mode: DrawMode,
) -> Draws:
    """Refit cells under each column of the (n, B) `counts`.

    `own` is the columns, their cells, their (C, B) `x_shifts`, and the (C, Θ, B) wanted fits.
    """
    xp, (columns, cells, shifts, wanted) = backend.xp, own
    problem = columns.problem._replace(window=columns.draw_window, counts=counts)
    sizes, identified, reduced = _reweighted(problem, columns.checks.probe, backend)
    identified &= columns.checks.identified[..., None]
    wanted = wanted & (identified | ~columns.checks.essential[..., None]).all(axis=1)[:, None]

    sparse = columns.band.n_effective < SPARSE * problem.design.shape[1]
    care = xp.where(columns.checks.delicate, 0.01, xp.where(sparse, 0.1, 1))
    plan = newton_plan(columns.band, tolerance * care)
    dtype, levels = problem.table.dtype, xp.nan_to_num(y_quantiles, nan=0.5)
    tied = kept = wanted & False
    if mode.exact:
        tied = (
            wanted
            & (through_ties(columns, cells.solution, backend) & (cells.width == 0))[..., None]
        )
        kept = surely_kept(problem, cells.solution, levels, tied, backend)
    working = problem, sizes, cells.solution, levels, plan
    rough, rough_sizes, estimates, rough_levels, plan = in_precision(
        working, xp.float32 if mode.single else dtype
    )
    band = xp.maximum(plan.width, plan.easy_width)
    queue = Queue(
        _first_step(rough, rough_sizes, estimates, rough_levels, band, backend),
        rough_levels,
        wanted & ~tied,
    )
    gram = None
    if mode.single:
        totals, gram = backend.sum_rows(
            lambda block, counts: (block.pulls(counts), block.gram(counts)), rough
        )
        queue = queue._replace(held=(rough_levels - 0.5)[None, :, None, None] * totals[:, None])
    smoothed = minimise_smoothed(rough, rough_sizes, queue, plan, backend, gram)

    # As for the estimates, a smoothed fit that fails in full precision is made exact.
    is_exact = wanted & ((cells.width == 0)[..., None] | ~(smoothed.converged | mode.single))
    solution, converged = smoothed.params.astype(dtype), smoothed.converged & ~is_exact
    if mode.exact:
        start = xp.where(tied[:, :, None], cells.solution[..., None], solution)
        queue = Queue(start, levels, is_exact & ~kept)
        vertex = exact_draws(problem, sizes.absolute, queue, cells.solution, backend)
        solution, converged = vertex.params, converged | kept | vertex.converged

    params = cells.params[..., None] + _changes(columns, cells, solution, identified, reduced)
    if mode.degree:
        params += move_along_curve(cells.params, shifts, mode.degree)
    return Draws(
        xp.where(converged[:, :, None] & identified[:, None], params, xp.nan), wanted & ~converged
    )


def x_shifts(x_quantiles: Array, rows: SortedRows, counts: Array) -> Array:
    """Return how far each draw moves each x_τ, as (T, B).

    A draw with an excess share of rows at or below x_τ has its own quantile lower by that share
    (Bahadur 1966).
    """
    xp, levels = namespace(counts, x_quantiles), x_quantiles[:, None]
    if rows.x is None:
        return xp.zeros((len(levels), counts.shape[1]), levels.dtype)
    running = xp.cumsum(counts, axis=0, dtype=xp.int32)
    below = running[_find_last_rows(x_quantiles, rows)].astype(levels.dtype)
    return _shift_quantiles(x_quantiles, rows, below / running[-1:].astype(levels.dtype))


def compute_grouped_x_shifts(
    x_quantiles: Array, rows: SortedRows, counts: Array, groups: Array, backend: Backend
) -> Array:
    """Return `x_shifts` for (G, B) counts of groups, given each sorted row's (k, n) `groups`."""
    xp, group_count = backend.xp, len(counts)
    if rows.x is None:
        return xp.zeros((len(x_quantiles), counts.shape[1]), x_quantiles.dtype)
    last, indices = _find_last_rows(x_quantiles, rows), xp.arange(groups.shape[1], dtype=xp.int32)
    edges = xp.sort(xp.append(last, rows.n_obs - 1))
    cells = xp.searchsorted(edges, indices).astype(xp.int32)[None] * group_count + groups
    sizes = backend.count_values(cells.ravel(), (len(edges) + 1) * group_count)
    running = xp.cumsum(sizes.reshape(-1, group_count)[:-1], axis=0).astype(xp.float32)
    drawn = (running @ counts.astype(xp.float32)).astype(x_quantiles.dtype)
    return _shift_quantiles(x_quantiles, rows, drawn[xp.searchsorted(edges, last)] / drawn[-1:])


def _find_last_rows(x_quantiles: Array, rows: SortedRows) -> Array:
    """Return the (T,) index of the last sorted row at or below each x_τ."""
    xp, size = namespace(x_quantiles, rows.n_obs), rows.n_obs.astype(x_quantiles.dtype)
    return xp.floor(x_quantiles.clip(0, 1) * (size - 1)).astype(xp.int32)


def _shift_quantiles(x_quantiles: Array, rows: SortedRows, fractions: Array) -> Array:
    """Return the (T, B) change in x_τ, given the fraction of each draw's rows at or below it."""
    assert rows.x is not None
    levels, dtype = x_quantiles[:, None], x_quantiles.dtype
    expected = (_find_last_rows(x_quantiles, rows) + 1).astype(dtype) / rows.n_obs.astype(dtype)
    moved = interpolate(rows.x.ascending, rows.n_obs, levels - fractions + expected[:, None])
    return moved - interpolate(rows.x.ascending, rows.n_obs, levels)


def move_along_curve(params: Array, shifts: Array, degree: int) -> Array:
    """Return the (C, Θ, p, B) change in the coefficients when x_τ moves by (C, B) shifts."""
    xp, shifts = namespace(params), shifts[:, None, None]
    bend = xp.nan_to_num(params[..., -1:, None]) * (degree - 1) * shifts
    rest = xp.zeros((*params.shape[:2], params.shape[2] - 2, shifts.shape[-1]), params.dtype)
    return xp.concatenate([shifts * (params[..., 1:2, None] + bend), 2 * bend, rest], axis=2)


def _reweighted(problem: Problem, probe: Array, backend: Backend) -> tuple[TermSizes, Array, Array]:
    """Return the terms' sizes in each draw, and its `aliases` as (C, p, B) and (C, p, p, B)."""
    xp, (first, second) = backend.xp, upper_triangle(probe.shape[1])

    def terms(block: Block, counts: Array, probe: Array) -> tuple[Array, Array]:
        squares, rank = block.design**2, block.of(probe)
        powers = xp.concatenate([abs(block.design), squares, squares**2]) * block.weights[None]
        return powers @ counts, (rank[first] * rank[second]) @ counts

    sums, cross = backend.sum_rows(terms, problem, probe)
    absolute, squares, fourths = xp.split(sums, 3, axis=1)
    typical = xp.where(absolute > 0, squares / absolute, 0)
    far = xp.where(squares > 0, xp.sqrt(fourths / squares), 0)
    identified, reduced = aliases(unpacked(cross.swapaxes(0, 1)), backend)
    return (
        TermSizes(absolute, typical, far),
        identified.swapaxes(0, 1),
        reduced.transpose(2, 0, 1, 3),
    )


def _first_step(
    problem: Problem,
    sizes: TermSizes,
    estimates: Array,
    levels: Array,
    width: Array,
    backend: Backend,
) -> Array:
    """Return (C, Θ, p, B) starts: one Newton step from the estimate, with the estimate's Hessian.

    All draws share the residuals here, so the step is one matrix product against the counts.
    """

    def terms(block: Block, counts: Array, params: Array, width: Array) -> tuple[Array, Array]:
        scaled = block.residuals(params.T, 1 / width)
        score, curvature = score_and_curvature(scaled, levels[None], FIRM_DAMPING)
        pulls = score.T[:, None] * (block.design * block.weights[None])[None]
        return pulls.reshape(-1, len(score)) @ (counts - 1), block.gram(curvature)

    pulls, hessian = backend.sum_rows(terms, problem, estimates, width)
    inverted = inverse(unpacked(hessian.swapaxes(0, 1)), 1e-5, backend).transpose(2, 3, 0, 1)
    step = inverted @ pulls.reshape(*estimates.shape, -1)  # in widths
    shift = (step * sizes.typical[:, None]).transpose(2, 0, 1, 3)
    step *= (width[:, None, None] / backend.xp.sqrt(1 + inner(shift, shift) / _FIRST_RADIUS**2))[
        :, :, None
    ]
    return estimates[..., None] + step


def _changes(
    columns: Columns, cells: Cells, solution: Array, identified: Array, reduced: Array
) -> Array:
    """Return each draw less its estimate, (C, Θ, p, B), in the user's units."""
    xp, units = namespace(solution), columns.units
    drawn, noise = standardised(units, solution)
    # A term that the draw cannot identify hands its part of the fit to those it repeats.
    orphaned = xp.where(identified[:, None], 0, drawn).transpose(2, 0, 1, 3)[:, :, :, None]
    change = drawn + inner(reduced.transpose(2, 0, 1, 3)[:, :, None], orphaned)
    change -= standardised(units, cells.solution[..., None])[0]
    return units.to_user[:, None] @ xp.where(abs(change) < 2 * noise, 0, change)
