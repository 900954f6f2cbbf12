"""Put weighted regressions on a scale where the solvers' tolerances mean something."""

import numpy as np

from qqjax.solver.backend import Array, Backend, namespace
from qqjax.solver.linalg import epsilon, solve

_PILOT_STEPS = 6
_NORMAL_SCALE = 0.612  # the s at which ε² / (s² + ε²) has mean ½, for standard normal ε
_MOST_ROUNDS = 5  # of whitening; each takes half of the digits off the condition number
_LONG_PRODUCT = 4096  # rows
_THIN = 5  # terms, up to which BLAS is quicker on one at a time


def weighted_sums(values: Array, weights: Array) -> Array:
    """Return Σ_t w_t·values_t, as (C, k), for (C, k, n) values and (C, n) weights."""
    if _is_long(values):
        return np.array([*map(np.dot, values, weights)])
    return (values @ weights[..., None])[..., 0]


def combined(coefficients: Array, design: Array) -> Array:
    """Return Σ_j coefficients_j·design_j, as (C, n), for (C, p) coefficients."""
    return (coefficients[:, None] @ design)[:, 0]


def cross_products(design: Array, weights: Array) -> Array:
    """Return Σ w·x·x', as (C, p, p)."""
    if not _is_long(design):
        return (design * weights[:, None]) @ design.mT
    if design.shape[1] > _THIN:
        return np.array([*map(np.dot, design * weights[:, None], design.mT)])
    return np.stack([weighted_sums(design, term * weights) for term in design.swapaxes(0, 1)], 1)


def _is_long(values: Array) -> bool:
    """NumPy's `@` holds the interpreter's lock while it makes a small result. `dot` does not."""
    return isinstance(values, np.ndarray) and values.shape[-1] >= _LONG_PRODUCT


def squared_lengths(design: Array) -> Array:
    """Return Σ_j design_j², as (C, n)."""
    return namespace(design).einsum("cpn,cpn->cn", design, design)


def whiten(design: Array, weights: Array, kept: Array, backend: Backend) -> tuple[Array, Array]:
    """Return A·design, whose weighted cross-products are the identity, and A, (C, p, p).

    Terms that a few rows dominate are taken first. An outlier then lies along one axis, and the
    other terms keep their precision in draws that leave it out. A term not `kept` becomes zero.
    """
    xp, eps, n_terms = backend.xp, epsilon(design), design.shape[1]
    diagonal, dtype = (slice(None), np.arange(n_terms), np.arange(n_terms)), design.dtype
    identity = xp.broadcast_to(xp.eye(n_terms, dtype=dtype), (len(design), n_terms, n_terms))
    sizes = weighted_sums(abs(design), weights)

    def refine(carry: tuple[Array, Array, Array, Array]) -> tuple[Array, Array, Array, Array]:
        current, transform, unfinished, rounds = carry
        cross = xp.where(kept[:, None] & kept[..., None], cross_products(current, weights), 0)
        lengths = cross[diagonal]

        def eliminate(_: Array, state: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
            matrix, waiting, least = state
            first = xp.where(waiting, spikiness, -1).argmax(axis=1)
            chosen = xp.arange(n_terms)[None] == first[:, None]
            row = xp.take_along_axis(matrix, first[:, None, None], 1)[:, 0]
            length = xp.where(chosen, lengths, 0).sum(axis=1)
            pivot = xp.maximum(
                xp.where(chosen, row[:, :n_terms], 0).sum(axis=1), 100 * eps * length
            )
            row = row * xp.where(pivot > 0, pivot**-0.5, 0)[:, None]
            waiting = waiting & ~chosen
            rest = matrix - xp.where(waiting, row[:, :n_terms], 0)[..., None] * row[:, None]
            matrix = xp.where(chosen[..., None], row[:, None], rest)
            return matrix, waiting, xp.fmin(least, pivot / length)

        state = xp.concatenate([cross, identity], axis=2), xp.ones_like(kept), identity[:, 0, 0]
        matrix, _, least = backend.repeat(n_terms, eliminate, state)
        factor = xp.where(unfinished[:, None, None], matrix[..., n_terms:], identity)
        # A round loses the square of the condition number, so a bad one is followed by another.
        return factor @ current, factor @ transform, unfinished & (least < eps**0.5), rounds + 1

    squares = xp.einsum("cpn,cpn,cn->cp", design, design, weights)
    spikiness = xp.where(kept & (sizes > 0), squares / sizes**2, 0)
    initial = design, identity, xp.ones(len(design), bool), np.int32(0)
    return backend.loop(lambda at: at[2].any() & (at[3] < _MOST_ROUNDS), refine, initial)[:2]


def representative_rows(
    lengths: Array, weights: Array, n_terms: int, size: int
) -> tuple[Array, Array]:
    """Return (C, size) rows that stand for all, and their weights, from their `squared_lengths`.

    Rows are taken at even steps of weight times leverage, so that no rare term is missed.
    """
    xp, leverage = namespace(weights), n_terms + lengths
    running = xp.cumsum(weights * leverage, axis=1)
    steps = (xp.arange(size, dtype=weights.dtype) + 0.5) / size
    rows = search_shares(running / running[:, -1:], steps[None])
    shares = 1 / xp.take_along_axis(leverage, rows, 1)
    return rows, shares / shares.sum(axis=1, keepdims=True)


def search_shares(running: Array, levels: Array) -> Array:
    """Return where each row of (C, n) shares, which rise to 1, reaches its (C or 1, k) levels."""
    xp, (n_columns, n_rows) = namespace(running), running.shape
    apart = 2 * xp.arange(n_columns, dtype=xp.int32)[:, None]  # so that one search serves all
    lifted = running + apart.astype(running.dtype), levels + apart.astype(running.dtype)
    places = xp.searchsorted(lifted[0].ravel(), lifted[1]).astype(xp.int32)
    return (places - apart // 2 * n_rows).clip(0, n_rows - 1)


def pilot_fit(
    design: Array, y: Array, weights: Array, floor: Array, backend: Backend
) -> tuple[Array, Array]:
    """Return robust (C, p) fits, and the (C,) scale of their residuals: σ, if those are normal.

    Both come from a fixed number of reweighting steps towards the Cauchy likelihood's maximum.
    That is smooth in the data and the weights, as a weighted median is not, and an outlier moves
    it no more than any row in the tail. `y` has median 0 and spread 1; `weights` sum to 1.
    """
    xp, tolerance = backend.xp, 100 * epsilon(y)

    def trusted(residuals: Array, scale: Array) -> tuple[Array, Array]:
        squares = (residuals * (1 / scale)[:, None]) ** 2
        return weights / (1 + squares), squares

    def reweight(_: Array, carry: tuple[Array, Array, Array]) -> tuple[Array, Array, Array]:
        params, scale, residuals = carry
        trust = trusted(residuals, scale)[0]
        cross = cross_products(*backend.constant((design, trust))).transpose(1, 2, 0)
        # A solve with its own derivative halves the cost of a gradient.
        params = params + backend.solved(
            lambda step: weighted_sums(design, trust * combined(step, design)),
            weighted_sums(design, trust * residuals),
            lambda pull: solve(cross, pull.T, tolerance, backend).T,
        )
        residuals = y - combined(params, design)
        inside, squares = trusted(residuals, scale)
        outside, inside = (weighted_sums(v[:, None], inside)[:, 0] for v in (squares, ones))
        return params, xp.sqrt(scale**2 * outside / inside + floor**2), residuals

    ones = xp.ones_like(weights)
    initial = xp.zeros(design.shape[:2], y.dtype), 0.5 * ones[:, 0], xp.broadcast_to(y, ones.shape)
    params, scale, _ = backend.repeat(_PILOT_STEPS, reweight, initial)
    return params, scale / _NORMAL_SCALE
