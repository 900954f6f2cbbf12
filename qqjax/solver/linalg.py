"""Algebra on many small matrices at once.

LAPACK calls cost microseconds a matrix, which is more than a whole bootstrap fit may take. So the
terms lie on the first axes here, and every operation runs along the matrices.
"""

import functools
import math
from typing import Any

import numpy as np

from qqjax.solver.backend import Array, Backend, namespace

# Up to so many terms, a sum is written out, so that XLA fuses it into its neighbours.
_SHORT_SUM = 10
# And up to so many, the work of every step. With more it would take too long to compile.
UNROLLED = 24


def epsilon(array: Array) -> float:
    """Return the spacing of an array's floating-point numbers at 1."""
    return float(np.finfo(array.dtype).eps)


def across_terms(function: Any, terms: Array) -> Array:
    """Reduce the first axis with `xp.add`, `xp.minimum` or the like."""
    if len(terms) > _SHORT_SUM or (len(terms) > 2 and isinstance(terms, np.ndarray)):
        return function.reduce(terms, axis=0)
    return functools.reduce(function, [terms[j] for j in range(len(terms))])


def inner(left: Array, right: Array) -> Array:
    """Return Σ_j left[j]·right[j], with the remaining axes broadcast."""
    products = left * right
    return across_terms(namespace(products).add, products)


@functools.cache
def upper_triangle(size: int) -> tuple[np.ndarray, ...]:
    """Return the rows and columns of the q entries that hold a symmetric matrix."""
    # JAX remembers an array's type by its identity, so only int32 is safe in both its precisions.
    return tuple(places.astype(np.int32) for places in np.triu_indices(size))


def unpacked(triangle: Array) -> Array:
    """Return the symmetric (p, p, ...) matrices whose (q, ...) upper triangles these are."""
    return triangle[_places(math.isqrt(2 * len(triangle)))]


@functools.cache
def _places(size: int) -> np.ndarray:
    first, second = upper_triangle(size)
    places = np.zeros((size, size), np.int32)
    places[first, second] = places[second, first] = np.arange(len(first))
    return places


def row_reduce(matrix: Array, tolerance: float, backend: Backend) -> Array:
    """Run Gauss-Jordan elimination on [G | B], (p, p + k, ...), with G positive semidefinite.

    A column whose pivot is below `tolerance` times its diagonal entry depends on those before it.
    Its row becomes zero, and the column is left holding its coefficients on the others.
    """
    xp = backend.xp
    rows = xp.arange(len(matrix)).reshape(-1, *[1] * (matrix.ndim - 1))

    def eliminate(j: Array, current: Array) -> Array:
        pivot = current[j, j]
        usable = pivot > tolerance * matrix[j, j]
        row = current[j] * xp.where(usable, 1 / xp.where(usable, pivot, 1), 0)[None]
        return xp.where(rows == j, row[None], current - current[:, j, None] * row[None])

    return backend.repeat(len(matrix), eliminate, matrix)


def inverse(matrix: Array, tolerance: float, backend: Backend) -> Array:
    """Invert (p, p, ...) semidefinite matrices, on the terms that `row_reduce` keeps."""
    xp, size = backend.xp, len(matrix)
    identity = xp.eye(size, dtype=matrix.dtype).reshape(size, size, *[1] * (matrix.ndim - 2))
    joined = xp.concatenate([matrix, xp.broadcast_to(identity, matrix.shape)], axis=1)
    return row_reduce(joined, tolerance, backend)[:, size:]


def solve(matrix: Array, vector: Array, tolerance: float, backend: Backend) -> Array:
    """Solve (p, p, ...) semidefinite systems. Directions without curvature get 0."""
    xp = backend.xp
    rest = xp.concatenate([matrix, vector[:, None]], axis=1)
    if len(matrix) > UNROLLED and xp is not np:
        return row_reduce(rest, tolerance, backend)[:, -1]
    # Written out, elimination can skip the rows and columns that are done, which are most.
    rows = []
    for j in range(len(matrix)):
        usable = rest[0, 0] > tolerance * matrix[j, j]
        rows.append(
            rest[0, 1:] * (usable.astype(rest.dtype) / xp.where(usable, rest[0, 0], 1))[None]
        )
        rest = backend.once(rest[1:, 1:] - rest[1:, :1] * rows[-1][None])
    solution = rows.pop()
    for row in reversed(rows):
        solution = xp.concatenate([(row[-1] - inner(row[:-1], solution))[None], solution])
    return solution


def aliases(cross: Array, backend: Backend) -> tuple[Array, Array]:
    """Find the terms that the earlier ones leave room for, from (p, p, ...) cross-products.

    Returns:
        Which terms are identified, (p, ...); and a matrix whose column for each of the others
        holds its coefficients on those that are.
    """
    # In float64, a term is dropped if the others explain all but 2e-6 of its length.
    reduced = row_reduce(cross, epsilon(cross) ** 0.72, backend)
    terms = np.arange(len(reduced))
    return reduced[terms, terms] > 0.5, reduced
