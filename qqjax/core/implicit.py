"""Derivatives of a grid's minimisers, from their first-order conditions, not the solver's steps.

A smoothed fit solves F(β, data) = Σ w_t·ψ(u_t / width)·x_t = 0, so dβ = H⁻¹·∂F with H = −∂F/∂β.
A draw solves the same with w_t times its counts. An exact fit estimates the same quantity as the
fit with the default width, so it takes that condition, evaluated at its own solution.

The rule wraps the loop over columns, because JAX drops a custom rule that lies inside a loop when
it differentiates twice.
"""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from qqjax.core.arguments import use_solver_config
from qqjax.core.backend import DifferentiableBackend
from qqjax.core.columns import (
    SortedProblem,
    compute_shifts,
    compute_solver_jacobian,
    detect_tied_fits,
    prepare_column,
)
from qqjax.engine.jax_backend import JaxBackend
from qqjax.solver.columns import Columns
from qqjax.solver.design import Model
from qqjax.solver.draws import move_along_curve
from qqjax.solver.lanes import Block
from qqjax.solver.linalg import epsilon, inner, inverse, unpacked, upper_triangle
from qqjax.solver.losses import score_and_curvature
from qqjax.solver.units import in_user_units, standardised


class GridValues(NamedTuple):
    """The outputs that have a derivative, with the columns on the first axis."""

    params: Array  # (T, Θ, p) in the user's units
    solution: Array  # (T, Θ, p) in the solver's units
    smoothing_width: Array  # (T, Θ) in the units of y
    x_values: Array  # (T,)
    n_effective: Array  # (T,)
    draws: Array  # (T, B, Θ, p)


class SolverState(NamedTuple):
    """The solver's choices, which are constant under a small change of the inputs."""

    transform: Array  # (T, p, p), the whitening
    exact: Array  # (T, Θ)


@functools.partial(jax.custom_jvp, nondiff_argnums=(0, 1))
def attach_implicit_derivative(
    model: Model,
    backend: JaxBackend,
    values: GridValues,
    state: SolverState,
    x_quantiles: Array,
    source: SortedProblem,
    counts: Array | None,
) -> GridValues:
    """Return `values` with the derivatives of roots. `counts` is (n, B), or None without draws."""
    return values


@attach_implicit_derivative.defjvp
@use_solver_config
def _compute_tangents(
    model: Model, backend: JaxBackend, primals: tuple, tangents: tuple
) -> tuple[GridValues, GridValues]:
    # Calling itself makes the rule differentiable in turn, for Hessians.
    values = attach_implicit_derivative(model, backend, *primals)
    _, states, x_quantiles, source, counts = primals

    # Reverse mode prepares each column again, which is quicker than storing them all.
    @functools.partial(jax.checkpoint, prevent_cse=False)
    def compute_column_tangents(batched: tuple) -> GridValues:
        fit, state, level, level_tangent = batched

        def prepare(level: Array, source: SortedProblem) -> _Equation:
            column = prepare_column(source, level, model, backend, state.transform)
            widths = _select_widths(column, fit.solution, state.exact[0], backend)
            return _Equation(column, source.problem.y_quantiles, widths)

        def compute_width(equation: _Equation, y_spread: Array) -> Array:
            in_y_units = equation.widths * equation.column.units.scale * y_spread
            return jnp.where(fit.smoothing_width > 0, in_y_units[None], 0)

        inputs = (level, source), (level_tangent, tangents[3])
        equation, tangent = jax.jvp(prepare, *inputs)
        params, solution = _solve_tangent(equation, tangent, fit.params, fit.solution, backend)
        at, along = (equation, source.rows.y.spread), (tangent, tangents[3].rows.y.spread)
        width = jax.jvp(compute_width, at, along)[1]
        draws = jnp.zeros_like(fit.draws)
        if counts is not None:
            curve = functools.partial(_compute_shift_terms, counts, model.degree)
            estimates = jnp.nan_to_num(fit.params)
            shifted = jax.jvp(curve, (estimates, *inputs[0]), (params, *inputs[1]))
            draws = _solve_draw_tangents(equation, tangent, fit, shifted, counts, backend)
        column = tangent.column
        return GridValues(params, solution, width, column.x_values, column.band.n_effective, draws)

    batched = values, states, x_quantiles, tangents[2]
    return values, backend.over_columns(compute_column_tangents, batched)


class _Equation(NamedTuple):
    """The data of one column's first-order conditions."""

    column: Columns
    y_quantiles: Array  # (Θ,)
    widths: Array  # (Θ,) in the solver's units


def _select_widths(column: Columns, solution: Array, exact: Array, backend: JaxBackend) -> Array:
    """Return the (Θ,) smoothing widths of the conditions.

    An exact fit through many tied rows stays on them when θ or the weights change. A width just
    above the rounding error gives it the derivative of a least-squares fit to those rows.
    """
    (tied, narrow), band = detect_tied_fits(column, solution, exact, backend), column.band
    return jnp.where(exact, jnp.where(tied, narrow, band.easy_width), band.width)


def _solve_tangent(
    equation: _Equation,
    tangent: _Equation,
    params: Array,
    solution: Array,
    backend: JaxBackend,
    counts: Array | None = None,
) -> tuple[Array, Array]:
    """Return the tangents of one column's (1, Θ, p) `params` and `solution`."""
    condition = functools.partial(_evaluate_condition, solution[0].T, counts, backend)
    _, score_tangent, hessian = jax.jvp(condition, (equation,), (tangent,), has_aux=True)
    inverted, estimated = inverse(hessian, 100 * epsilon(hessian), backend), ~jnp.isnan(params)
    fitted = estimated[0].any(axis=1)
    step = inner(jnp.where(fitted[None, None], inverted, 0), score_tangent[:, None]).T[None]

    def convert(column: Columns, solution: Array) -> Array:
        coefficients = standardised(column.units, solution[..., None])[0][..., 0]
        return jnp.where(estimated, in_user_units(column.units, coefficients), 0)

    return jax.jvp(convert, (equation.column, solution), (tangent.column, step))[1], step


def _evaluate_condition(
    solution: Array, counts: Array | None, backend: JaxBackend, equation: _Equation
) -> tuple[Array, Array]:
    """Return F as (p, Θ) and H as (p, p, Θ), at one column's (p, Θ) solution."""
    first, second = upper_triangle(len(solution))
    to_scaled = jnp.concatenate([-solution, jnp.ones_like(solution[:1])]) / equation.widths[None]

    # Whatever spreads over rows or cells is a matrix product, since the transpose of a broadcast
    # is a sum, which XLA does several times more slowly.
    def sum_block(block: Block, counts: Array | None) -> tuple:
        scaled, design = to_scaled.T @ block.table, block.design  # (Θ, rows) and (p, rows)
        weights = block.weights if counts is None else block.weights * counts[:, 0]
        weighted = design * weights[None]
        regressors = jnp.vstack([lax.stop_gradient(design), jnp.ones_like(weights)])
        return (
            _compute_score(scaled) @ weighted.T,
            score_and_curvature(scaled)[1] @ (weighted[first] * design[second]).T,
            weighted @ regressors.T,
        )

    problem = equation.column.problem._replace(counts=counts)
    sums = DifferentiableBackend(**vars(backend)).sum_rows(sum_block, problem)
    score, hessian, moments = (array[0] for array in sums)
    gram, means = moments[:, :-1], moments[:, -1:]
    score = score.T + means * (equation.y_quantiles[None] - 0.5)

    # F is not 0 at an exact fit, or at a draw that stopped early. Subtracting the scores'
    # regression on the design makes it 0, so a linear change of the design has an exact derivative.
    inverted = inverse(lax.stop_gradient(gram), 100 * epsilon(gram), backend)
    score -= gram @ (inverted @ lax.stop_gradient(score))
    return score, unpacked(hessian.T / equation.widths[None])


@jax.custom_jvp
def _compute_score(scaled: Array) -> Array:
    return score_and_curvature(scaled)[0]


# The Hessian needs this curvature anyway, whereas differentiating the clip makes three more arrays.
_compute_score.defjvps(lambda tangent, _, scaled: tangent * score_and_curvature(scaled)[1])


def _compute_shift_terms(
    counts: Array, degree: int, params: Array, x_quantile: Array, source: SortedProblem
) -> Array:
    """Return the (B, Θ, p) part of one column's draws that comes from their own x_τ."""
    shifts = compute_shifts(source, x_quantile, counts)
    return move_along_curve(params, shifts[None], degree)[0].transpose(2, 0, 1)


def _solve_draw_tangents(
    equation: _Equation,
    tangent: _Equation,
    fit: GridValues,
    shift_terms: tuple[Array, Array],
    counts: Array,
    backend: JaxBackend,
) -> Array:
    """Return the (1, B, Θ, p) tangents of one column's draws. `shift_terms` has its own tangent."""
    to_solver = compute_solver_jacobian(equation.column)

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def solve(batched: tuple) -> Array:
        draw, shift_term, shift_tangent, draw_counts = batched
        solution = fit.solution + jnp.nan_to_num(draw - shift_term - fit.params[0]) @ to_solver
        refit = _solve_tangent(equation, tangent, draw[None], solution, backend, draw_counts)[0]
        return jnp.where(jnp.isnan(draw), 0, refit[0] + shift_tangent)

    return lax.map(solve, (fit.draws[0], *shift_terms, counts.T))[None]
