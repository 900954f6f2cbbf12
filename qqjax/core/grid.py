"""A whole grid in one pure function, for use under `jit`, `vmap` and `grad`."""

import functools
from dataclasses import dataclass
from typing import NamedTuple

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
from qqjax.core.columns import (
    SortedProblem,
    compute_null_space,
    pad_rows,
    prepare_column,
    sort_problem,
)
from qqjax.core.implicit import GridValues, SolverState, attach_implicit_derivative
from qqjax.engine import schedule
from qqjax.engine.builtin import BuiltIn, Starts
from qqjax.engine.jax_backend import JaxBackend
from qqjax.engine.traced import TracedEngine
from qqjax.inputs.limits import check_size
from qqjax.inputs.options import whole_number
from qqjax.solver.columns import Columns, Tuning
from qqjax.solver.design import Model
from qqjax.solver.resampling import Resampling, draw_counts
from qqjax.solver.rows import SortedRows


@jax.tree_util.register_static
@dataclass(frozen=True)
class GridLayout:
    """What the terms of a fit are. It has no leaves, so it passes through `jit` and `vmap`."""

    method: str
    degree: int
    n_controls: int
    n_moderators: int
    has_ranks: bool
    has_weight_function: bool


class SampleSummary(NamedTuple):
    """What predictions and bands need of the rows that were fitted."""

    n_obs: Array
    x_minimum: Array
    covariate_means: Array  # (k + m,) of the controls, then the moderators
    null_space: Array  # (T, p, p): combinations of terms that are 0 in a column, or else zeros
    n_clusters: Array  # or rows, if there are no clusters
    n_blocks: Array  # the blocks that a draw resamples, or the clusters less 1; inf for pairs


class GridFit(NamedTuple):
    """The fits on a grid, with θ on the first axis and τ on the second.

    Attributes:
        params: (Θ, T, p): intercept, slope, controls, moderators, their products with x − x_τ,
            and the quadratic term. NaN for a failed cell, or a term that a cell cannot identify.
        status: (Θ, T) codes of `Status`.
        steps: (Θ, T) passes over the rows that each cell took.
        x_values: (T,) the quantiles x_τ.
        n_effective: (T,) effective rows.
        draws: (B, Θ, T, p) bootstrap draws. B is 0 from `fit_grid`.
        smoothing_width: (Θ, T) half-widths of the smoothed loss in y's units; 0 for an exact fit.
        y_quantiles: (Θ,) levels θ.
        x_quantiles: (T,) levels τ.
        bandwidth: The kernel's, with "auto" resolved.
        summary: What predictions and bands need of the rows.
        layout: The method, the degree and the numbers of covariates. Static.
    """

    params: Array
    status: Array
    steps: Array
    x_values: Array
    n_effective: Array
    draws: Array
    smoothing_width: Array
    y_quantiles: Array
    x_quantiles: Array
    bandwidth: Array
    summary: SampleSummary
    layout: GridLayout


def check_grid_fit(fit: GridFit) -> None:
    """Raise an error unless `fit` is one `GridFit`."""
    if not isinstance(fit, GridFit):
        raise TypeError(f"fit must be the result of fit_grid, not a {type(fit).__name__}.")
    if fit.params.ndim != 3:
        raise ValueError(
            f"fit.params must have shape (Θ, T, p), not {fit.params.shape}. Use jax.vmap for a "
            "batch of fits."
        )


def fit_grid(
    y: ArrayLike,
    x: ArrayLike,
    y_quantiles: ArrayLike,
    x_quantiles: ArrayLike,
    *,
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
) -> GridFit:
    """Fit every cell of a grid, in the precision of the inputs.

    The fit has forward and reverse derivatives with respect to every array argument. They come
    from the implicit function theorem, so their cost does not depend on the solver's steps. Ranks,
    x_τ and subsets are step functions in a sample, and take the derivatives of smoothed versions.

    A bad shape raises at trace time. A bad value, such as NaN in y or a negative weight, gives the
    cells that use it NaN, `Status.INVALID_INPUT` and a zero derivative.

    Args:
        y: (n,) outcome.
        x: (n,) regressor.
        y_quantiles: (Θ,) levels θ.
        x_quantiles: (T,) levels τ.
        controls: (n,) or (n, k).
        moderators: (n,) or (n, m).
        weights: (n,). A row of zero weight is absent, even from the ranks, and may hold NaN.
        ranks: (n,) values in [0, 1] that replace the ranks of x in the weights: fixed ones, or a
            third variable's from `compute_ranks`. x_τ is still the quantile of x.
        weight_function: Replaces `kernel_weights(ranks, x_quantile, bandwidth)`.
        method: "kernel" or "subset". Static.
        degree: 1 or 2; by default 2 for "kernel" and 1 for "subset". Static.
        bandwidth: A number or "auto".
        smoothing: A number or "auto". 0 gives the exact fit, with the derivative of "auto".
        min_obs: The fewest effective rows in a cell.
    """
    model = Model.of(method, degree)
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
    )
    return fit_problem(problem, None, model, select_backend(len(problem.data.y)), None, 0)


def bootstrap_grid(
    key: Array,
    y: ArrayLike,
    x: ArrayLike,
    y_quantiles: ArrayLike,
    x_quantiles: ArrayLike,
    *,
    n_boot: int = 500,
    bootstrap: str = "pairs",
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
) -> GridFit:
    """Fit a grid as `fit_grid` does, and refit it under `n_boot` sets of row counts.

    `jax.random.key(seed)` gives the draws of `qq_regression(..., seed=seed, draw_method="refit")`.
    Each draw has the derivatives of its own refit, with its counts held fixed.

    Args:
        key: The random key.
        y: As in `fit_grid`, like the other arguments that are not listed here.
        x: As in `fit_grid`.
        y_quantiles: As in `fit_grid`.
        x_quantiles: As in `fit_grid`.
        n_boot: How many draws. Static.
        bootstrap: "pairs", "stationary", "block" or "cluster". Static.
        block_length: Needed by "stationary" and "block".
        cluster: (n,) codes from 0, needed by "cluster".
    """
    model, n_boot = Model.of(method, degree), whole_number(n_boot, "n_boot", 0)
    plan, valid = build_resampling(key, jnp.size(y), bootstrap, block_length, cluster)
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
    data, cell_count = problem.data, len(problem.y_quantiles) * len(problem.x_quantiles)
    check_size(model.n_terms(len(data.controls), len(data.moderators)), cell_count, n_boot)
    return fit_problem(problem, plan, model, select_backend(len(problem.data.y)), bootstrap, n_boot)


def row_counts(
    key: Array,
    n_obs: int,
    n_boot: int = 500,
    *,
    bootstrap: str = "pairs",
    block_length: ArrayLike | None = None,
    cluster: ArrayLike | None = None,
) -> Array:
    """Return how often each draw picks each row, as (n_boot, n_obs) uint8.

    These are the counts that `bootstrap_grid` uses with the same key. It describes the options.
    If `block_length` or `cluster` is invalid, every count is 0, which fails every draw.
    """
    n_obs, n_boot = whole_number(n_obs, "n_obs", 1), whole_number(n_boot, "n_boot", 1)
    plan, valid = build_resampling(key, n_obs, bootstrap, block_length, cluster)
    return _draw_valid_counts(plan, valid, n_boot, bootstrap, select_backend(n_obs))


@functools.partial(jax.jit, static_argnames=("n_boot", "scheme", "backend"))
@use_solver_config
def _draw_valid_counts(
    plan: Resampling, valid: Array, n_boot: int, scheme: str, backend: JaxBackend
) -> Array:
    return jnp.where(valid, draw_counts(plan, 0, n_boot, scheme, backend).T, 0)


class _ColumnState(NamedTuple):
    starts: Starts
    null_space: Array  # (C, p, p)


@dataclass(frozen=True)
class _ProblemFitter:
    """The built-in model with the local weights of a `SortedProblem`. See `schedule.Fitter`."""

    source: SortedProblem
    built_in: BuiltIn
    backend: JaxBackend

    @property
    def rows(self) -> SortedRows:
        return self.source.rows

    def prepare(self, x_quantiles: Array, tuning: Tuning) -> Columns:
        return prepare_column(self.source, x_quantiles, self.built_in.model, self.backend)

    def estimate(
        self, columns: Columns, y_quantiles: Array, tuning: Tuning
    ) -> tuple[schedule.Figures, _ColumnState]:
        figures, starts = self.built_in.estimate(columns, y_quantiles, tuning)
        null_space = compute_null_space(columns, self.rows, self.built_in.model, self.backend)
        return figures, _ColumnState(starts, null_space)

    def refit(
        self, columns: Columns, state: _ColumnState, y_quantiles: Array, batch: schedule.Batch
    ) -> Array:
        return self.built_in.refit(columns, state.starts, y_quantiles, batch)


def _solve_grid(
    source: SortedProblem,
    model: Model,
    backend: JaxBackend,
    plan: Resampling | None,
    scheme: str | None,
    n_boot: int,
) -> tuple[GridValues, schedule.FittedGrid]:
    """Return a grid's differentiable values, and the solver's constant output."""
    constant, engine = lax.stop_gradient(source), TracedEngine(backend)
    problem, rows = constant
    fitter = _ProblemFitter(constant, BuiltIn(engine, rows, model), backend)
    grid = schedule.estimate(
        engine, fitter, *problem.mask_quantiles(), problem.get_tuning(), keep=n_boot > 0
    )
    figures, counts = grid.figures, None
    draws = jnp.zeros((0, *figures.params.swapaxes(0, 1).shape), figures.params.dtype)
    if plan is not None and scheme is not None and n_boot:
        plan = plan._replace(units=pad_rows(plan.units, len(rows.order), len(rows.order) - 1))
        draws = schedule.bootstrap(engine, fitter, grid, plan, scheme, n_boot)
        counts = draw_counts(plan.for_rows(rows.order), 0, n_boot, scheme, backend)

    cells = jax.tree.map(
        lambda array: array[:, : len(problem.y_quantiles)], grid.starts.starts.cells
    )
    values = GridValues(
        params=figures.params,
        solution=cells.solution,
        smoothing_width=figures.smoothing_width,
        x_values=figures.x_values,
        n_effective=figures.n_effective,
        draws=draws.transpose(2, 0, 1, 3),
    )
    state = SolverState(grid.starts.starts.transform, cells.width == 0)
    x_quantiles = source.problem.mask_quantiles()[1]
    values = attach_implicit_derivative(model, backend, values, state, x_quantiles, source, counts)
    return values, grid


def _summarize_sample(
    problem: GridProblem, null_space: Array, plan: Resampling | None, scheme: str | None
) -> SampleSummary:
    """Return the summary of the rows that have a positive weight."""
    data, dtype = problem.data, problem.data.y.dtype
    present = data.weights > 0
    n_obs, n_blocks = present.sum(dtype=jnp.int32), jnp.asarray(jnp.inf, dtype)
    if plan is not None and scheme != "pairs":
        n_units = plan.n_units - (scheme == "cluster")
        n_blocks = n_units.astype(dtype) / plan.block_length.astype(dtype)
    return SampleSummary(
        n_obs=jnp.where(problem.has_rows, n_obs, 0),
        x_minimum=jnp.where(present, data.x, jnp.inf).min(),
        covariate_means=jnp.vstack([data.controls, data.moderators]).sum(axis=1)
        / n_obs.astype(dtype),
        null_space=null_space,
        n_clusters=count_clusters(problem, plan, scheme),
        n_blocks=n_blocks,
    )


@functools.partial(jax.jit, static_argnames=("model", "backend", "scheme", "n_boot"))
@use_solver_config
def fit_problem(
    problem: GridProblem,
    plan: Resampling | None,
    model: Model,
    backend: JaxBackend,
    scheme: str | None,
    n_boot: int,
) -> GridFit:
    """Fit a checked problem, with `n_boot` draws of `plan`."""
    values, grid = _solve_grid(sort_problem(problem, backend), model, backend, plan, scheme, n_boot)
    x_values, n_effective = problem.mask_columns(values.x_values, values.n_effective)
    return GridFit(
        params=values.params.swapaxes(0, 1),
        status=problem.mask_status(grid.figures.status.T),
        steps=grid.starts.starts.cells.steps.T[: len(problem.y_quantiles)],
        x_values=x_values,
        n_effective=n_effective,
        draws=values.draws.transpose(1, 2, 0, 3),
        smoothing_width=values.smoothing_width.T,
        y_quantiles=jnp.where(problem.valid_y_quantiles, problem.y_quantiles, jnp.nan),
        x_quantiles=jnp.where(problem.valid_columns, problem.x_quantiles, jnp.nan),
        bandwidth=problem.bandwidth,
        summary=_summarize_sample(problem, grid.starts.null_space, plan, scheme),
        layout=describe_layout(problem, model),
    )


def describe_layout(problem: GridProblem, model: Model) -> GridLayout:
    """Return the layout of the fit of a problem."""
    return GridLayout(
        method=model.method,
        degree=model.degree,
        n_controls=len(problem.data.controls),
        n_moderators=len(problem.data.moderators),
        has_ranks=problem.ranks is not None,
        has_weight_function=problem.column_weights is not None,
    )


def count_clusters(problem: GridProblem, plan: Resampling | None, scheme: str | None) -> Array:
    """Return the number of clusters that have rows; without clusters, the number of rows."""
    present = problem.data.weights > 0
    if plan is not None and scheme == "cluster":
        present = jnp.zeros_like(present).at[plan.units].max(present)
    return present.sum(dtype=jnp.int32)
