"""Standard errors without draws: the variance of the rows' summed influence functions."""

import functools
from collections.abc import Callable

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from qqjax.core.arguments import (
    GridProblem,
    WeightFunction,
    build_problem,
    build_resampling,
    select_backend,
    use_solver_config,
)
from qqjax.core.backend import DifferentiableBackend, build_block
from qqjax.core.columns import (
    SortedProblem,
    compute_shift_influence,
    compute_solver_jacobian,
    detect_tied_fits,
    pad_rows,
    prepare_column,
    sort_problem,
)
from qqjax.core.grid import GridFit, check_grid_fit, count_clusters, describe_layout, fit_problem
from qqjax.engine.jax_backend import JaxBackend
from qqjax.inference.freedom import MIN_CLUSTERS
from qqjax.solver.columns import Columns
from qqjax.solver.design import Model
from qqjax.solver.draws import move_along_curve
from qqjax.solver.influence import compute_loss_slopes, compute_row_scores, estimate_sandwich
from qqjax.solver.lanes import Block
from qqjax.solver.linalg import unpacked
from qqjax.solver.resampling import Resampling
from qqjax.solver.units import in_user_units, standardised, to_user_changes

# An exact fit's score is a step, which has no derivative. Smoothing it over this fraction of the
# default width lowers a standard error by about 1% at 300 effective rows.
_EXACT_SCORE_WIDTH = 0.25
_BLOCK_ROWS = 1024  # three passes in the fit's short blocks would cost more than the fit


def compute_std_error(
    y: ArrayLike,
    x: ArrayLike,
    y_quantiles: ArrayLike,
    x_quantiles: ArrayLike,
    *,
    fit: GridFit | None = None,
    bootstrap: str | None = None,
    block_length: ArrayLike | None = None,
    cluster: ArrayLike | None = None,
    controls: ArrayLike | None = None,
    moderators: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    ranks: ArrayLike | None = None,
    weight_function: WeightFunction | None = None,
    method: str = "kernel",
    degree: int | None = None,
    bandwidth: ArrayLike | str = "auto",
    smoothing: ArrayLike | str = "auto",
    min_obs: ArrayLike = 10,
) -> Array:
    """Return the (Θ, T, p) standard errors of `fit_grid`'s `params`, with no draws.

    They are the standard deviations that linearized draws have in the limit of infinitely many,
    and include the sampling error of x_τ. They have the same derivatives as the fit.

    A standard error is NaN, with a zero derivative, if its estimate is NaN, if under one effective
    row lies beyond θ, if the fit passes through many tied rows, or if there are under 5 clusters.

    Args:
        y: As in `fit_grid`, like the other arguments that are not listed here.
        x: As in `fit_grid`.
        y_quantiles: As in `fit_grid`.
        x_quantiles: As in `fit_grid`.
        fit: The result of `fit_grid` for the same arguments, which saves fitting again.
        bootstrap: Whose variance to compute: "pairs", "stationary", "block" or "cluster". By
            default "cluster" with `cluster`, "stationary" with `block_length`, else "pairs".
        block_length: For rows in time order: the mean length for "stationary", or the length for
            "block". The variance is then a long-run one, with geometric or Bartlett weights.
        cluster: (n,) codes from 0.
    """
    model = Model.of(method, degree)
    if bootstrap is None:
        dependent = "pairs" if block_length is None else "stationary"
        bootstrap = dependent if cluster is None else "cluster"
    plan, valid = build_resampling(None, jnp.size(y), bootstrap, block_length, cluster)
    problem = build_problem(
        y,
        x,
        y_quantiles,
        x_quantiles,
        controls=controls,
        moderators=moderators,
        weights=weights,
        ranks=ranks,
        weight_function=weight_function,
        method=model.method,
        bandwidth=bandwidth,
        smoothing=smoothing,
        min_obs=min_obs,
        valid=valid,
    )
    backend = select_backend(len(problem.data.y))
    if fit is None:
        fit = fit_problem(problem, None, model, backend, None, 0)
    check_grid_fit(fit)
    expected = describe_layout(problem, model), (len(problem.y_quantiles), len(problem.x_quantiles))
    if (actual := (fit.layout, fit.status.shape)) != expected:
        raise ValueError(f"fit has the layout and shape {actual}, but the arguments {expected}.")
    estimates = fit.params, fit.smoothing_width == 0
    return _compute_std_error(problem, estimates, plan, model, backend, bootstrap)


@functools.partial(jax.jit, static_argnames=("model", "backend", "scheme"))
@use_solver_config
def _compute_std_error(
    problem: GridProblem,
    estimates: tuple[Array, Array],
    plan: Resampling,
    model: Model,
    backend: JaxBackend,
    scheme: str,
) -> Array:
    source = sort_problem(problem, backend)
    levels = problem.y_quantiles

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def compute_column(batched: tuple[Array, Array, Array]) -> Array:
        x_quantile, params, exact = batched
        whitened = prepare_column(*lax.stop_gradient((source, x_quantile)), model, backend)
        column = prepare_column(source, x_quantile, model, backend, whitened.units.transform)
        estimated = ~jnp.isnan(params) & (column.checks.status == 0)[:, None, None]
        params = jnp.where(estimated, params, 0)
        solution = _recover_solution(column, params, estimated)
        variance = _compute_variance(
            source, column, (x_quantile, params, solution, exact), plan, model, backend, scheme
        )
        tail_rows = column.band.n_effective * jnp.minimum(levels, 1 - levels)
        tied = detect_tied_fits(column, solution, exact[0], backend)[0]
        usable = estimated & (variance > 0) & ((tail_rows >= 1) & ~tied)[None, :, None]
        return jnp.where(usable, jnp.sqrt(jnp.where(usable, variance, 1)), jnp.nan)

    params, exact = (array.swapaxes(0, 1) for array in estimates)
    std_error = backend.over_columns(compute_column, (problem.mask_quantiles()[1], params, exact))
    usable = problem.valid_y_quantiles[:, None, None]
    usable &= count_clusters(problem, plan, scheme) >= MIN_CLUSTERS
    return jnp.where(usable, std_error.swapaxes(0, 1), jnp.nan)


def _recover_solution(column: Columns, params: Array, estimated: Array) -> Array:
    """Return the (1, Θ, p) solution in the solver's units; the pilot fit's for a failed cell."""
    zeros = jnp.zeros((1, 1, params.shape[2], 1), params.dtype)
    pilot = in_user_units(column.units, standardised(column.units, zeros)[0][..., 0])
    return jnp.where(estimated, params - pilot, 0) @ compute_solver_jacobian(column)[None]


def _compute_variance(
    source: SortedProblem,
    column: Columns,
    fits: tuple[Array, Array, Array, Array],
    plan: Resampling,
    model: Model,
    backend: JaxBackend,
    scheme: str,
) -> Array:
    """Return one column's (1, Θ, p) variances, given its τ, params, solution and exact mask.

    Row t moves the estimate by bread·score_t + slope·shift_t, where shift_t is its influence on x_τ
    and the slope is the derivative of the coefficients along the fitted curve.
    """
    (x_quantile, params, solution, exact), levels = fits, source.problem.y_quantiles
    passes = DifferentiableBackend(max(backend.block, _BLOCK_ROWS), backend.vectorise)
    band = column.band
    sandwich = estimate_sandwich(column.problem, band, solution, levels, passes)
    bread = to_user_changes(column.units, sandwich.inverse_hessian)[0]  # (Θ, p, p)
    widths = jnp.where(exact[0], _EXACT_SCORE_WIDTH * band.easy_width, band.width)
    shifts, zero = compute_shift_influence(source, x_quantile), jnp.zeros((1, 1), params.dtype)
    move = functools.partial(move_along_curve, params, degree=model.degree)
    slope = jax.jvp(move, (zero,), (zero + 1,))[1][0, ..., 0]  # (Θ, p)

    if scheme == "pairs":
        # Independent rows need only sums of products, which skips the rows outside the window.
        def sum_products(block: Block, shifts: Array) -> tuple[Array, Array]:
            slopes = compute_loss_slopes(block, solution[0], levels, widths)
            return block.gram(block.weights[:, None] * slopes**2), block.pulls(slopes * shifts)

        squares, cross = passes.sum_rows(sum_products, column.problem._replace(counts=shifts))
        meat = unpacked(squares[0]).transpose(2, 0, 1)
        variance = ((bread @ meat) * bread).sum(axis=2) + slope**2 * (shifts @ shifts)
        return (variance + 2 * slope * (bread @ cross[0].T[..., None])[..., 0])[None]

    rows = source.rows
    indices = (
        jnp.zeros_like(rows.order).at[rows.order].set(jnp.arange(len(shifts), dtype=jnp.int32))
    )
    block = build_block(column.problem.table[0][:, indices], column.problem.weights[0, indices])
    shifts, sum_variance = shifts[indices], _build_variance_estimator(plan, scheme, shifts)

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def compute_cell(batched: tuple) -> Array:
        bread, slope, *cell = batched
        scores = compute_row_scores(block, *(array[None] for array in cell))
        return sum_variance(bread @ scores + slope[:, None] * shifts[None])

    return lax.map(compute_cell, (bread, slope, solution[0], levels, widths))[None]


def _build_variance_estimator(plan: Resampling, scheme: str, like: Array) -> Callable:
    """Return a function from (p, n) influences, in the user's row order, to (p,) variances."""
    n_rows = len(like)
    if scheme == "cluster":
        codes = pad_rows(plan.units, n_rows)

        def sum_clusters(influences: Array) -> Array:
            return (jax.ops.segment_sum(influences.T, codes, n_rows) ** 2).sum(axis=0)

        return sum_clusters

    # Σ_lag weight(lag)·autocovariance(lag) is a weighted sum of the periodogram.
    lags, length = jnp.arange(n_rows, dtype=like.dtype), plan.block_length.astype(like.dtype)
    if scheme == "block":
        weights = (1 - lags / jnp.round(length)).clip(0)
    else:
        weights = (1 - lags / n_rows) * (1 - 1 / length) ** lags
    window = (2 * jnp.fft.rfft(weights).real - 1) / n_rows
    window = window.at[1:-1].multiply(2)  # the frequencies that `rfft` leaves out

    def sum_periodogram(influences: Array) -> Array:
        transform = jnp.fft.rfft(influences)
        return (transform.real**2 + transform.imag**2) @ window

    return sum_periodogram
