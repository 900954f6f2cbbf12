"""Draws of a cell whose plane passes through many tied rows, as when y is often zero.

Most of them keep the plane, and the simplex would take some 25 steps among the ties to show it.
A plane is the minimum if the tied rows' scores, each free between θ − 1 and θ, can balance the
pull of the others. Trying the scores θ − ½ + α + x'λ / |x| takes only products with the counts,
and they lie within bounds if |α| + |λ| < ½.
"""

from qqjax.solver.backend import Array, Backend
from qqjax.solver.columns import Columns
from qqjax.solver.lanes import Block, Problem
from qqjax.solver.linalg import inner, row_reduce, unpacked, upper_triangle

_ON_THE_PLANE = 1e-9


def through_ties(columns: Columns, solution: Array, backend: Backend) -> Array:
    """Tell which (C, Θ) planes pass through so many tied rows that most draws keep them."""

    def terms(block: Block, _: None, params: Array) -> Array:
        return block.weights @ (abs(block.residuals(params.T)) < _ON_THE_PLANE).astype(params.dtype)

    # The share that is interpolated anyway, and about twice the sampling error of a share.
    rows = columns.band.n_effective[:, None]
    return (
        backend.sum_rows(terms, columns.problem, solution) > solution.shape[2] / rows + rows**-0.5
    )


def surely_kept(
    problem: Problem, solution: Array, levels: Array, wanted: Array, backend: Backend
) -> Array:
    """Mark those of the wanted (C, Θ, B) draws whose minimum is shown to be the estimate."""
    xp, n_terms = backend.xp, solution.shape[2]
    first, second = upper_triangle(n_terms)

    def terms(block: Block, counts: Array, params: Array) -> Array:
        residuals, x = block.residuals(params.T).T[:, None], block.design
        tied = (abs(residuals) < _ON_THE_PLANE).astype(x.dtype)
        scores = levels[:, None, None] - 0.5 + (1 - tied) * xp.sign(residuals) / 2
        products = x[first] * x[second] / xp.sqrt(inner(x, x)).clip(1e-30)[None]
        parts = scores * x[None], tied * x[None], tied * products[None]
        rows = xp.concatenate(parts, axis=1) * block.weights[None, None]
        return rows.reshape(-1, len(counts)) @ counts

    def check(_: tuple) -> tuple[Array, Array]:
        sums = backend.sum_rows(terms, problem, solution)
        sums = sums.reshape(*wanted.shape[:2], -1, wanted.shape[2]).transpose(2, 0, 1, 3)
        pull, common, gram = sums[:n_terms], sums[n_terms : 2 * n_terms], sums[2 * n_terms :]
        level = -inner(pull, common) / inner(common, common).clip(1e-30)
        left = (pull + level[None] * common)[:, None]
        reduced = row_reduce(xp.concatenate([unpacked(gram), left], axis=1), 1e-6, backend)
        full_rank = xp.trace(reduced) > n_terms - 0.5
        inside = abs(level) + xp.sqrt(inner(reduced[:, -1], reduced[:, -1])) < 0.499
        return xp.zeros((), bool), wanted & full_rank & inside

    return backend.loop(lambda state: state[0], check, (wanted.any(), wanted & False))[1]
