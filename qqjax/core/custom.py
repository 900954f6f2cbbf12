"""A whole grid of a user's own local model, in one pure function."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.typing import ArrayLike

from qqjax.core.arguments import (
    GridProblem,
    WeightFunction,
    build_problem,
    select_backend,
    use_solver_config,
)
from qqjax.core.columns import SortedProblem, prepare_column, sort_problem
from qqjax.core.custom_derivative import compute_surrogates
from qqjax.core.local import Custom, Local, Slot, build_local
from qqjax.core.ranks import attach_derivative
from qqjax.core.recipe import Recipe, make_recipe
from qqjax.engine import schedule
from qqjax.engine.jax_backend import JaxBackend
from qqjax.engine.traced import TracedEngine
from qqjax.solver.columns import Tuning
from qqjax.solver.design import Model
from qqjax.solver.draws import x_shifts


class CustomFit(NamedTuple):
    """The fits of a custom model, with θ on the first axis and τ on the second.

    Attributes:
        params: The model's pytree, each leaf with leading axes (Θ, T). NaN for a failed cell.
        coefficients: (Θ, T, 2 + k): the intercept, the slope and the controls' coefficients of
            the plane that touches the model at x_τ and the controls' means.
        status: (Θ, T) codes of `Status`.
        steps: (Θ, T) steps of the optimiser.
        r_squared: (Θ, T) pseudo R², without the penalty and with no derivative. NaN under `loss=`.
        x_values: (T,) the quantiles x_τ.
        n_effective: (T,) effective rows.
        param_draws: As `params`, with leading axes (B, Θ, T). NaN for a failed draw.
        coefficient_draws: (B, Θ, T, 2 + k), each taken at the draw's own x_τ.
    """

    params: Any
    coefficients: Array
    status: Array
    steps: Array
    r_squared: Array
    x_values: Array
    n_effective: Array
    param_draws: Any
    coefficient_draws: Array


def minimize_grid(
    model: Callable[[Any, Array, Array], Array],
    params: Any,
    y: ArrayLike,
    x: ArrayLike,
    y_quantiles: ArrayLike,
    x_quantiles: ArrayLike,
    *,
    controls: ArrayLike | None = None,
    weights: ArrayLike | None = None,
    ranks: ArrayLike | None = None,
    penalty: Callable[[Any], Array] | None = None,
    loss: Callable[[Array, Array], Array] | None = None,
    weight_function: WeightFunction | None = None,
    optimizer: Any = None,
    method: str = "kernel",
    bandwidth: ArrayLike | str = "auto",
    smoothing: ArrayLike | str = "auto",
    min_obs: ArrayLike = 10,
    max_steps: int = 1000,
    tolerance: float = 0.01,
    counts: ArrayLike | None = None,
) -> CustomFit:
    """Minimise Σ w_t(τ)·ρ_θ(y_t − model(params, x_t − x_τ, z_t)) + penalty(params) in every cell.

    The weights sum to 1, and ρ is smoothed as in `fit_grid` with `degree=1`. Every call traces the
    model afresh, so wrap repeated calls in `jax.jit`.

    The parameters, the coefficients and their draws have first and second derivatives, from each
    cell's first-order condition. They are with respect to every array argument but the start, and
    to any value that `model`, `penalty`, `loss` or `weight_function` closes over.

    Args:
        model: Maps parameters, (n,) offsets x − x_τ and (n, k) controls to (n,) quantiles of y.
            Each row's value must depend on that row alone.
        params: Any pytree of numbers, from which every cell starts.
        y: As in `fit_grid`, like the other arguments that are not listed here.
        x: As in `fit_grid`.
        y_quantiles: As in `fit_grid`.
        x_quantiles: As in `fit_grid`.
        penalty: Maps parameters to a number, in the units of the loss: for ρ, those of y.
        loss: Replaces ρ: maps (n,) residuals and θ to (n,) losses, with a continuous slope.
            `expectile_loss` is one. `smoothing` then has no effect.
        optimizer: Any optax optimiser. By default L-BFGS, on whitened parameters.
        smoothing: A number or "auto". Where `fit_grid` would be exact, which no gradient method
            can be, the band is a hundredth of the automatic one.
        max_steps: The most steps for a cell. Static.
        tolerance: A cell is "ok" within this many standard errors of a stationary point.
        counts: (B, n) row counts, as from `row_counts`. The grid is refitted under each.
    """
    problem = build_problem(
        y,
        x,
        y_quantiles,
        x_quantiles,
        controls=controls,
        moderators=None,
        weights=weights,
        ranks=ranks,
        weight_function=weight_function,
        method=method,
        bandwidth=bandwidth,
        smoothing=smoothing,
        min_obs=min_obs,
    )
    data = problem.data
    recipe, start = make_recipe(
        model, params, data, penalty, loss, None, optimizer, method, max_steps, tolerance
    )
    counts = jnp.zeros((0, len(data.y)), jnp.uint8) if counts is None else jnp.asarray(counts)
    if counts.shape[1:] != data.y.shape:
        raise ValueError(f"counts must have shape (draws, {len(data.y)}), not {counts.shape}.")
    return jax.jit(partial(_solve, recipe))(start, problem, counts)


@dataclass(frozen=True, kw_only=True)
class _ProblemFitter(Custom):
    """A user's model with the local weights of a `SortedProblem`."""

    source: SortedProblem
    backend: JaxBackend

    def prepare(self, x_quantiles: Array, tuning: Tuning) -> Local:
        model = Model(self.slot.recipe.method, 1)
        linear = prepare_column(self.source, x_quantiles, model, self.backend)
        return build_local(linear, self.data, self.rows, linear.problem.weights > 0)


def _minimize(
    recipe: Recipe, backend: JaxBackend, start: Array, source: SortedProblem, counts: Array
) -> tuple[Array, schedule.Figures, Array]:
    """Return the (1 + B, Θ, T, 2 + k + P) `Solved.values`, the figures, and the (T, Θ) steps."""
    (problem, rows), engine = source, TracedEngine(backend)
    y_quantiles, x_quantiles = problem.mask_quantiles()
    fitter = _ProblemFitter(
        engine, rows, problem.data, Slot(recipe), start, 1, source=source, backend=backend
    )
    n_draws, tuning = counts.shape[1], problem.get_tuning()
    grid = schedule.estimate(engine, fitter, y_quantiles, x_quantiles, tuning, keep=n_draws > 0)
    values = grid.figures.params.swapaxes(0, 1)[None]
    if n_draws:
        drawn = counts, x_shifts(x_quantiles, rows, counts)
        draws = schedule.refit(engine, fitter, grid, lambda _: drawn, n_draws)
        values = jnp.concatenate([values, draws])
    return values, grid.figures, grid.starts.steps


@use_solver_config
def _solve(recipe: Recipe, start: Array, problem: GridProblem, counts: Array) -> CustomFit:
    backend, n_terms = select_backend(len(problem.data.y)), 2 + len(problem.data.controls)
    source = sort_problem(problem, backend, pad=False)
    valid_draws = (jnp.isfinite(counts) & (counts >= 0)).all(axis=1, keepdims=True)
    counts = lax.stop_gradient(jnp.where(valid_draws, counts, 0).T[source.rows.order])
    # The optimiser must see no tangent, not even in a value that the user's functions close over.
    arguments = start, source, counts
    minimize, closure = jax.closure_convert(partial(_minimize, recipe, backend), *arguments)
    values, figures, steps = minimize(*lax.stop_gradient((*arguments, *closure)))
    outputs = values, figures.x_values, figures.n_effective
    surrogates = compute_surrogates(recipe, backend, source, values, counts)
    values, *column_values = map(attach_derivative, outputs, surrogates)
    x_values, n_effective = problem.mask_columns(*column_values)
    coefficients, params = jnp.split(values, [n_terms], axis=-1)
    trees = jax.vmap(jax.vmap(jax.vmap(recipe.search.unravel)))(params)
    return CustomFit(
        params=jax.tree.map(lambda leaf: leaf[0], trees),
        coefficients=coefficients[0],
        status=problem.mask_status(figures.status.T),
        steps=steps.T,
        r_squared=figures.r_squared.T,
        x_values=x_values,
        n_effective=n_effective,
        param_draws=jax.tree.map(lambda leaf: leaf[1:], trees),
        coefficient_draws=coefficients[1:],
    )
