"""The columns of a `GridProblem`: sorted rows, local weights and x_τ, all differentiable."""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from qqjax.core.arguments import GridProblem
from qqjax.core.backend import DifferentiableBackend
from qqjax.core.ranks import (
    STEP_WIDTH,
    differentiate_quantile,
    differentiate_ranks,
    differentiate_shifts,
    differentiate_subset,
)
from qqjax.engine.jax_backend import JaxBackend
from qqjax.solver.columns import Columns, prepare_columns
from qqjax.solver.design import Model, local_weights
from qqjax.solver.draws import x_shifts
from qqjax.solver.lanes import Block, Problem, Window
from qqjax.solver.linalg import aliases, epsilon
from qqjax.solver.rows import Ranked, SortedRows, sort_rows

_KERNEL_REACH = 6.5  # bandwidths, beyond which the Gaussian kernel is below 1e-9


class SortedProblem(NamedTuple):
    """A problem with its rows in the order of x."""

    problem: GridProblem
    rows: SortedRows

    def get_x(self) -> Ranked:
        """Return x, which every grid has."""
        assert self.rows.x is not None
        return self.rows.x


def pad_rows(array: Array, n_rows: int, fill: int = 0) -> Array:
    """Return `array` with its last axis extended to `n_rows`."""
    padding = [(0, 0)] * (array.ndim - 1) + [(0, n_rows - array.shape[-1])]
    return jnp.pad(array, padding, constant_values=fill)


def sort_problem(problem: GridProblem, backend: JaxBackend, pad: bool = True) -> SortedProblem:
    """Pad the rows to whole blocks, sort them, and give their ranks a derivative."""
    n_rows = len(problem.data.y) + pad * (-len(problem.data.y) % backend.block)
    data, ranks, column_weights = jax.tree.map(
        lambda array: pad_rows(array, n_rows), (problem.data, problem.ranks, problem.column_weights)
    )
    rows = sort_rows(data, backend)
    assert rows.x is not None
    rows = rows._replace(ranks=differentiate_ranks(rows.ranks, rows.x.ascending, rows.n_obs))
    ranks, column_weights = jax.tree.map(
        lambda array: array[..., rows.order], (ranks, column_weights)
    )
    return SortedProblem(
        problem._replace(data=data, ranks=ranks, column_weights=column_weights), rows
    )


def compute_x_subset(rows: SortedRows, x_quantile: Array) -> Array:
    """Return the (n,) indicator of x ≤ x_τ, with the derivatives of a smooth step."""
    members = local_weights(rows, x_quantile[None], None, "subset")[0] > 0
    return differentiate_subset(members, rows.ranks, rows.n_obs, x_quantile)


def compute_local_weights(source: SortedProblem, x_quantile: Array, method: str) -> Array:
    """Return the (n,) weights of the sorted rows in the column at one of the problem's τ."""
    problem, rows = source
    if problem.column_weights is not None:
        return rows.weights * problem.column_weights[jnp.argmax(problem.x_quantiles == x_quantile)]
    if method == "kernel":
        rows = rows if problem.ranks is None else rows._replace(ranks=problem.ranks)
        return local_weights(rows, x_quantile[None], problem.bandwidth, method)[0]
    if problem.ranks is None:
        return rows.weights * compute_x_subset(rows, x_quantile)
    members = problem.ranks <= x_quantile
    return rows.weights * differentiate_subset(members, problem.ranks, rows.n_obs, x_quantile)


def prepare_column(
    source: SortedProblem,
    x_quantile: Array,
    model: Model,
    backend: JaxBackend,
    transform: Array | None = None,
) -> Columns:
    """Return the column at a (1,) τ. It is differentiable if its whitening `transform` is given."""
    problem, rows = source
    level, x_values = jnp.where(x_quantile > 0, x_quantile, 0.5)[0], None
    if transform is not None:
        backend = DifferentiableBackend(**vars(backend))
        x_values = differentiate_quantile(source.get_x().ascending, rows.n_obs, level).value[None]
    column = prepare_columns(
        x_quantile,
        rows,
        problem.get_tuning(),
        model,
        backend,
        transform=transform,
        weights=compute_local_weights(source, level, model.method)[None],
        x_values=x_values,
    )
    if transform is None:
        return column
    # The window must also hold the rows whose weight is negligible but has a derivative.
    near, (first, stop) = detect_near_rows(source, level, model.method), column.problem.window
    indices = jnp.arange(len(near), dtype=jnp.int32)
    window = Window(
        jnp.minimum(first, jnp.where(near, indices, len(near)).min()),
        jnp.maximum(stop, jnp.where(near, indices + 1, 0).max()),
    )
    return column._replace(problem=column.problem._replace(window=window))


def detect_near_rows(source: SortedProblem, x_quantile: Array, method: str) -> Array:
    """Return the (n,) mask of the rows whose local weight at τ can have a derivative."""
    (problem, rows), present = source, source.rows.weights > 0
    ranks = rows.ranks if problem.ranks is None else problem.ranks
    if problem.column_weights is not None:
        return present
    if method == "kernel":
        return present & (abs(ranks - x_quantile) < _KERNEL_REACH * problem.bandwidth)
    return present & (ranks < x_quantile + STEP_WIDTH * rows.n_obs.astype(ranks.dtype) ** -0.2)


def compute_shift_influence(source: SortedProblem, x_quantile: Array) -> Array:
    """Return the (n,) influence of each sorted row on x_τ at a (1,) τ (Bahadur 1966)."""
    members, sparsity = _linearize_quantile(source, x_quantile)
    return -sparsity / source.rows.n_obs.astype(members.dtype) * members


def compute_shifts(source: SortedProblem, x_quantile: Array, counts: Array) -> Array:
    """Return the (B,) differentiable `x_shifts` of a (1,) τ, under (n, B) counts of sorted rows."""
    members, sparsity = _linearize_quantile(source, x_quantile)
    shifts = x_shifts(*lax.stop_gradient((x_quantile, source.rows)), counts)[0]
    return differentiate_shifts(shifts, members, counts.astype(members.dtype), sparsity)


def _linearize_quantile(source: SortedProblem, x_quantile: Array) -> tuple[Array, Array]:
    """Return the (n,) indicator of x ≤ x_τ less its mean, and dQ/dτ."""
    rows, level = source.rows, jnp.where(x_quantile > 0, x_quantile, 0.5)[0]
    present = (rows.weights > 0).astype(level.dtype)
    members = compute_x_subset(rows, level) * present
    sparsity = differentiate_quantile(source.get_x().ascending, rows.n_obs, level).sparsity
    return members - members.sum() / present.sum() * present, sparsity


def compute_solver_jacobian(column: Columns) -> Array:
    """Return the (p, p) matrix that maps row vectors of changes in `params` to the solution's."""
    units, dropped = column.units, ~column.checks.identified[0]
    # A dropped term has a zero row and column in the whitening.
    whitening = units.transform[0] + jnp.diag(dropped).astype(units.transform.dtype)
    return jnp.linalg.inv(units.to_user[0]).T @ jnp.linalg.inv(whitening) / units.scale[0]


def detect_tied_fits(
    column: Columns, solution: Array, exact: Array, backend: JaxBackend
) -> tuple[Array, Array]:
    """Return the (Θ,) mask of the `exact` fits that pass through many tied rows.

    The second value is the (1,) tolerance: a residual below it is rounding error.
    """
    column, solution = lax.stop_gradient((column, solution))
    tolerance = epsilon(solution) ** 0.5 + 10 * column.units.rounding / column.units.scale

    def sum_tied_weights(block: Block, _: None, params: Array) -> Array:
        return block.weights @ (abs(block.residuals(params.T)) < tolerance[0]).astype(params.dtype)

    def detect_ties(problem: Problem, n_effective: Array) -> Array:
        fraction = backend.sum_rows(sum_tied_weights, problem, solution)[0]
        # The fraction that any exact fit interpolates, plus twice the sampling error of a fraction.
        return exact & (fraction > solution.shape[2] / n_effective + lax.rsqrt(n_effective))

    operands = column.problem, column.band.n_effective
    return lax.cond(exact.any(), detect_ties, lambda *_: exact, *operands), tolerance


def compute_null_space(
    column: Columns, rows: SortedRows, model: Model, backend: JaxBackend
) -> Array:
    """Return (1, p, p) combinations of the user's terms that are 0 on the rows of a column.

    There is one for each dropped covariate, in units of its spread. The others are zeros.
    """
    probe, identity = column.checks.probe[0], jnp.eye(column.units.pilot.shape[1], dtype=bool)
    if not len(rows.covariates.values):
        return jnp.zeros_like(column.units.to_user)
    # A dropped quadratic term leaves a line, which still predicts.
    dropped = ~column.checks.identified[0] & ~(identity[-1] & (model.degree == 2))
    relations = identity.astype(probe.dtype) - aliases(probe @ probe.T, backend)[1]
    return column.units.to_user @ jnp.where(dropped[None], relations / rows.y.spread, 0)[None]
