"""Bootstrap draws without refits: all draws of a column are one product with the counts.

`benchmarks/linearized.py` derives the thresholds, and compares the result with refits.
"""

from typing import NamedTuple

from qqjax.solver.backend import Array, Backend, namespace
from qqjax.solver.cells import Cells
from qqjax.solver.columns import Band, Columns
from qqjax.solver.draws import move_along_curve
from qqjax.solver.influence import Sandwich, compute_row_scores, estimate_sandwich
from qqjax.solver.lanes import Block, Problem, in_precision
from qqjax.solver.ties import through_ties
from qqjax.solver.units import to_user_changes
from qqjax.status import Status

MIN_EFFECTIVE_ROWS = 500
_MIN_TAIL_ROWS = 40  # n_effective·min(θ, 1 − θ)
_MIN_TAIL_ROWS_PER_TERM = 12
# Rows beyond θ over a term's kurtosis. With fewer, the fit passes through rows of high leverage,
# whose scores are then near 0. See `benchmarks/linearized_estimators.py leverage`.
_MIN_TAIL_ROWS_PER_KURTOSIS = 10
_MIN_ROWS_PER_KURTOSIS = 60  # which keeps a row's leverage in any term under 1/√60 = 0.13
# Of the variances that the two kernels of a `Sandwich` give. A larger ratio means that the density
# changes within the range of the draws, as it does near ties or a censoring point.
_MAX_VARIANCE_RATIO = 2.0
# Rows within the default smoothing width of the fit. A heavy tail has fewer, even with many rows
# beyond θ, and there refits are far from linear.
_MIN_BAND_ROWS = 10


class LinearizedMode(NamedTuple):
    """The static options of `linearize_draws`."""

    degree: int  # of the curve along which x_τ moves; 0 if the model is not local
    forced: bool  # linearize every cell that has a Hessian, however few its rows
    total_count: int  # the mean count of a row: 2 for the "panel" scheme, otherwise 1


class Groups(NamedTuple):
    """The clusters or dates that a draw picks. A row's count is the sum over its k groups."""

    codes: Array  # (k, n) of the sorted rows
    block_lengths: Array  # (G,) int32: how many neighbouring groups are picked together


class LinearizedDraws(NamedTuple):
    """The draws of some columns."""

    params: Array  # (C, Θ, p, B) in the user's units; NaN where `selected` is False
    selected: Array  # (C, Θ)


def get_min_tail_rows(term_count: int) -> int:
    """Return the rows beyond θ from which `draw_method="auto"` may linearize a cell."""
    return max(_MIN_TAIL_ROWS, _MIN_TAIL_ROWS_PER_TERM * term_count)


def linearize_draws(
    batched_args: tuple[Columns, Cells, Array],
    y_quantiles: Array,
    counts: Array,
    groups: Groups | None,
    backend: Backend,
    mode: LinearizedMode,
) -> LinearizedDraws:
    """Return the first-order draws of the cells for which they can replace refits.

    Args:
        batched_args: The columns, their cells, and their (C, B) `x_shifts`.
        y_quantiles: (Θ,) levels θ.
        counts: (n, B) counts of the sorted rows, or (G, B) counts of groups.
        groups: None, if `counts` are those of independent rows.
        backend: What to compute with.
        mode: The static options.
    """
    xp, (columns, cells, shifts) = backend.xp, batched_args
    problem = columns.problem._replace(window=columns.draw_window)
    problem, band, solution, single_levels, widths = in_precision(
        (problem, columns.band, cells.solution, y_quantiles, cells.width), xp.float32
    )
    multipliers = counts.astype(xp.float32) / mode.total_count
    sums, variance = _sum_scores(
        problem, (solution, widths), single_levels, multipliers, groups, backend
    )
    sandwich = estimate_sandwich(problem, band, solution, single_levels, backend, variance)
    selected = _has_hessian(columns, cells, sandwich, backend)
    if not mode.forced:
        selected &= _has_enough_rows(columns, sandwich) & _is_stable(sandwich, columns.band)

    inverse_hessian = sandwich.inverse_hessian.astype(y_quantiles.dtype)
    changes = to_user_changes(columns.units, inverse_hessian) @ sums.astype(y_quantiles.dtype)
    estimates = xp.where(selected[..., None], cells.params, xp.nan)
    changes += estimates[..., None]
    if mode.degree:
        changes += move_along_curve(cells.params, shifts, mode.degree)
    return LinearizedDraws(changes, selected)


def _sum_scores(
    problem: Problem,
    fits: tuple[Array, Array],
    y_quantiles: Array,
    multipliers: Array,
    groups: Groups | None,
    backend: Backend,
) -> tuple[Array, Array | None]:
    """Return Σ_t (multiplier_t − 1)·score_t as (C, Θ, p, B), for the solutions and widths.

    With `groups`, also return the (C, Θ) variance of the sum of the scores, added over terms.
    """

    def compute_scores(block: Block, solution: Array, widths: Array) -> Array:
        return compute_row_scores(block, solution, y_quantiles, widths)

    def multiply_scores(block: Block, centred: Array, *fit: Array) -> Array:
        return compute_scores(block, *fit) @ centred

    shape = fits[0].shape
    if groups is None:
        sums = backend.sum_rows(multiply_scores, problem._replace(counts=multipliers - 1), *fits)
        return sums.reshape(*shape, -1), None
    totals = backend.sum_groups(compute_scores, problem, groups.codes, len(multipliers), *fits)
    sums = totals.astype(multipliers.dtype) @ (multipliers - 1 / len(groups.codes))
    variances = _compute_block_variance(totals, groups.block_lengths).reshape(shape)
    return sums.reshape(*shape, -1), variances.sum(axis=2).astype(sums.dtype) / len(groups.codes)


def _compute_block_variance(totals: Array, lengths: Array) -> Array:
    """Return the variance of the sum of (..., G) totals, from moving sums of the (G,) `lengths`."""
    xp = namespace(totals)
    running, ends = (
        xp.cumsum(totals, axis=-1),
        xp.arange(len(lengths), dtype=xp.int32) + lengths - 1,
    )
    moving = running.take(ends.clip(0, len(lengths) - 1), axis=-1) - running + totals
    return (moving * moving) @ (1 / lengths.astype(totals.dtype))


def _has_hessian(columns: Columns, cells: Cells, sandwich: Sandwich, backend: Backend) -> Array:
    """Return the (C, Θ) mask of the cells whose residuals have a density at 0."""
    xp, variances = backend.xp, _get_diagonal(sandwich.covariance)
    exact = cells.width == 0
    tied = backend.loop(
        lambda state: state[0],
        lambda _: (xp.zeros((), bool), exact & through_ties(columns, cells.solution, backend)),
        ((exact & (cells.status == Status.OK)).any(), exact & False),
    )[1]
    full_rank = (xp.isfinite(variances) & (variances > 0)).sum(axis=2)
    identified = columns.checks.identified.sum(axis=1)[:, None]
    return (cells.status == Status.OK) & ~tied & (full_rank == identified)


def _has_enough_rows(columns: Columns, sandwich: Sandwich) -> Array:
    """Return the (C, Θ) mask of the cells in which every term has enough rows beyond θ.

    A dummy that is 1 in a fraction s of the rows has a kurtosis of about 1 / s.
    """
    n_effective, kurtosis = columns.band.n_effective[:, None], sandwich.kurtosis[:, None]
    required = get_min_tail_rows(sandwich.covariance.shape[2])
    enough_in_tail = (sandwich.tail_rows >= _MIN_TAIL_ROWS_PER_KURTOSIS * kurtosis) & (
        sandwich.tail_rows >= required
    )
    enough_in_column = n_effective >= (_MIN_ROWS_PER_KURTOSIS * kurtosis).clip(MIN_EFFECTIVE_ROWS)
    return enough_in_tail & enough_in_column


def _is_stable(sandwich: Sandwich, band: Band) -> Array:
    """Return the (C, Θ) mask of the cells whose density at the fit is smooth and well estimated."""
    induced, pilot = _get_diagonal(sandwich.covariance), _get_diagonal(sandwich.pilot_covariance)
    agree = (induced <= _MAX_VARIANCE_RATIO * pilot) & (pilot <= _MAX_VARIANCE_RATIO * induced)
    # The design is whitened, so the Hessian's diagonal is the density.
    sparsity = _get_diagonal(sandwich.inverse_hessian).mean(axis=2).astype(band.width.dtype)
    band_rows = (2 * band.easy_width * band.n_effective)[:, None] / sparsity
    return agree.all(axis=2) & (band_rows >= _MIN_BAND_ROWS)


def _get_diagonal(matrices: Array) -> Array:
    return matrices.diagonal(axis1=-2, axis2=-1)
