"""Derivatives of a custom model's minimisers, from their first-order conditions.

With g(β, inputs) the gradient of a cell's objective and β̂ its minimiser, the step

    β ← β − H⁻¹·(g(β, inputs) − g(β̂, inputs held constant))

does not move β̂, and each repetition makes one more order of its derivatives exact. Unlike a custom
rule, it also reaches the values that the user's functions close over.
"""

import functools

import jax
import jax.numpy as jnp
from jax import Array, lax

from qqjax.core.columns import SortedProblem, compute_shifts, detect_near_rows, prepare_column
from qqjax.core.descent import Cell
from qqjax.core.local import (
    Local,
    Slot,
    build_cell,
    build_local,
    compute_tangent_plane,
    reweight_rows,
)
from qqjax.core.recipe import Recipe
from qqjax.engine.jax_backend import JaxBackend
from qqjax.solver.design import Model
from qqjax.solver.linalg import epsilon
from qqjax.solver.losses import smoothed_loss
from qqjax.solver.rows import SortedRows

_EXACT_ORDERS = 2


def compute_surrogates(
    recipe: Recipe, backend: JaxBackend, source: SortedProblem, values: Array, counts: Array
) -> tuple[Array, Array, Array]:
    """Return finite arrays with the derivatives of `values`, of x_τ and of the effective rows.

    Args:
        recipe: The model.
        backend: The layout.
        source: The differentiable inputs.
        values: (1 + B, Θ, T, 2 + k + P) constant `Solved.values`: the estimates, then the draws.
        counts: (n, B) counts of the sorted rows.
    """
    (problem, rows), model = source, Model(recipe.method, 1)
    n_terms, dtype = 2 + len(problem.data.controls), values.dtype

    @functools.partial(jax.checkpoint, prevent_cse=False)
    def compute_column(batched: tuple[Array, Array]) -> tuple[Array, Array, Array]:
        x_quantile, column_values = batched
        whitened = prepare_column(*lax.stop_gradient((source, x_quantile)), model, backend)
        linear = prepare_column(source, x_quantile, model, backend, whitened.units.transform)
        used = (linear.problem.weights > 0) | detect_near_rows(source, x_quantile, model.method)[
            None
        ]
        local = jax.tree.map(lambda leaf: leaf[0], build_local(linear, problem.data, rows, used))

        def compute_cell(cell_values: Array, level: Array, counts: Array, shift: Array) -> Array:
            weights = reweight_rows(local, counts.astype(dtype), backend)[0]
            cell = build_cell(recipe, local, rows, weights, level)
            params = _differentiate_minimizer(cell, cell_values[n_terms:])
            plane = compute_tangent_plane(recipe, params, local, rows, shift)
            return jnp.where(jnp.isnan(cell_values), 0, jnp.append(plane, params))

        @functools.partial(jax.checkpoint, prevent_cse=False)
        def compute_fitted_cell(*cell: Array) -> Array:
            # A branch and not a mask, because the model may be NaN wherever the fit failed.
            failed = jnp.isnan(cell[0][-1])
            return lax.cond(failed, lambda *_: jnp.zeros_like(cell[0]), compute_cell, *cell)

        def compute_draw(draw: tuple[Array, Array, Array]) -> Array:
            cells = draw[0], problem.y_quantiles
            return lax.map(lambda cell: compute_fitted_cell(*cell, *draw[1:]), cells)

        shifts = jnp.append(jnp.zeros(1, dtype), compute_shifts(source, x_quantile, counts))
        all_counts = jnp.vstack([jnp.ones(len(counts), counts.dtype), counts.T])
        surrogate = lax.map(compute_draw, (column_values[0], all_counts, shifts))
        return surrogate[None], linear.x_values, linear.band.n_effective

    batched = problem.mask_quantiles()[1], values.transpose(2, 0, 1, 3)
    surrogate, x_values, n_effective = backend.over_columns(compute_column, batched)
    return surrogate.transpose(1, 2, 0, 3), x_values, n_effective


def compute_influence(
    batched_args: tuple[Local, Array],
    rows: SortedRows,
    y_quantiles: Array,
    backend: JaxBackend,
    slot: Slot,
) -> tuple[Array, Array]:
    """Return the derivatives of a column's tangent planes, at its (1, Θ, P) minimisers.

    They are (1, Θ, 2 + k, n) in the counts of the sorted rows, and (1, Θ, 2 + k) in x_τ.
    """
    local, minimizers = jax.tree.map(lambda leaf: leaf[0], batched_args)

    def compute_plane(counts: Array, shift: Array, level: Array, minimizer: Array) -> Array:
        cell = build_cell(slot.recipe, local, rows, reweight_rows(local, counts, backend)[0], level)
        params = _differentiate_minimizer(cell, minimizer)
        return compute_tangent_plane(slot.recipe, params, local, rows, shift)

    def differentiate_plane(cell: tuple[Array, Array]) -> tuple[Array, Array]:
        origin = jnp.ones_like(local.y), jnp.zeros((), local.y.dtype)
        return jax.jacrev(compute_plane, (0, 1))(*origin, *cell)

    by_count, by_shift = lax.map(differentiate_plane, (y_quantiles, minimizers))
    return by_count[None], by_shift[None]


def _differentiate_minimizer(cell: Cell, minimizer: Array) -> Array:
    """Return the (P,) `minimizer` of a cell's objective, with its implicit derivatives."""

    def compute_objective(params: Array) -> Array:
        residuals = cell.y - cell.predict(params)
        if cell.loss is None:
            losses = smoothed_loss(residuals, cell.quantile, cell.width)
        else:
            losses = cell.loss(residuals, cell.quantile)
        return jnp.dot(cell.weights, losses) + cell.penalty(params)

    compute_gradient = jax.grad(compute_objective)
    hessian = lax.stop_gradient(jax.jacfwd(compute_gradient)(minimizer))
    # A pseudo-inverse, since a network has flat directions. Scaling makes its cutoff unit-free.
    diagonal = abs(jnp.diagonal(hessian))
    scales = lax.rsqrt(
        jnp.where(diagonal > jnp.finfo(diagonal.dtype).tiny ** 0.7, diagonal, jnp.inf)
    )
    scales = scales[:, None] * scales[None]
    inverse = scales * jnp.linalg.pinv(scales * hessian, epsilon(hessian) ** 0.72, hermitian=True)

    def step(_: Array, params: Array) -> Array:
        gradient = compute_gradient(params)
        return params - inverse @ (gradient - lax.stop_gradient(gradient))

    return lax.fori_loop(0, _EXACT_ORDERS, step, minimizer)
