"""How each row moves each estimate, and from that, how many rows or groups a term rests on."""

from typing import NamedTuple

import numpy as np

# In spreads. A wild regressor would pass for all the information, which a quantile fit survives.
_WILD = 10


class Scores(NamedTuple):
    """To first order, row t moves the estimate (i, j) by errors[i, t]·pulls[j, t]."""

    errors: np.ndarray  # (m, n): for a quantile fit, θ − 1{residual < 0} at each θ
    pulls: np.ndarray  # (p, n)
    n_effective: float
    has_intercept: bool  # whether the first term is one


def regression_scores(
    errors: np.ndarray, design: np.ndarray, weights: np.ndarray, has_intercept: bool
) -> Scores:
    """Return the scores of m fits to one weighted (n, p) design."""
    weights = weights / max(weights.max(), np.finfo(float).tiny)
    pulls = _pulls(design, weights, has_intercept)
    return Scores(errors, pulls, float(effective_count(weights)), has_intercept)


def _pulls(design: np.ndarray, weights: np.ndarray, intercept: bool) -> np.ndarray:
    """Return the (p, n) rows of (X'WX)⁻¹X'W, each up to a factor, for an (n, p) design."""
    some = _some(design)
    centres = np.median(some, axis=0) * intercept * (np.arange(design.shape[1]) > 0)
    spreads = np.quantile(np.abs(some - centres), 0.9, axis=0)
    columns = (design - centres) / np.where(spreads > 0, spreads, 1)
    limits = np.where(spreads > 0, _WILD, np.inf)
    columns.clip(-limits, limits, out=columns)
    weighted = columns.T * weights
    gram = weighted @ columns
    sizes = np.sqrt(np.diag(gram))
    sizes = np.where(sizes > 0, sizes, np.inf)
    inverse = np.linalg.pinv(gram / np.outer(sizes, sizes), 1e-12, hermitian=True)
    inverse /= np.outer(sizes, sizes)
    inverse[0] -= (centres / np.where(spreads > 0, spreads, 1)) @ inverse
    pulls = inverse @ weighted
    return pulls / np.maximum(np.abs(pulls).max(axis=1, keepdims=True), np.finfo(float).tiny)


def sparse_terms(design: np.ndarray) -> np.ndarray:
    """Mark the columns that vary but hold one value in half of the rows or more, as dummies do."""
    middles = np.quantile(_some(design), [0.45, 0.55], axis=0, method="nearest")
    shares = np.maximum(*((design == middle).mean(axis=0) for middle in middles))
    return (shares >= 0.5) & (shares < 1)


def informing_rows(pulls: np.ndarray, sparse: np.ndarray, n_effective: float) -> np.ndarray:
    """Return how many rows each term rests on, (p,); infinity where it rests on them all.

    A dummy's coefficient is the quantile of the rows that pull it up less that of the rows that
    pull it down, and is known no better than the smaller set allows. A term whose variance lies in
    such a small set, as a slope's does within a rare group, shares its count. High leverage alone
    needs no allowance: other rows stand in for those that a draw misses.
    """
    ups, downs = (side.clip(min=0) for side in (pulls[sparse], -pulls[sparse]))
    smaller = np.where((effective_count(ups) < effective_count(downs))[:, None], ups, downs)
    counts = np.full(len(pulls), np.inf)
    counts[sparse] = effective_count(smaller)
    rare, squares = counts < n_effective / 4, pulls**2
    members = (smaller > smaller.max(axis=1, keepdims=True) / 10)[rare[sparse]]
    within = squares @ members.T > 0.8 * squares.sum(axis=1, keepdims=True)
    return np.fmin(counts, np.where(within, counts[rare], np.inf).min(axis=1, initial=np.inf))


def informing_groups(pulls: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return how many groups of equal weight hold the smaller of each term's two sets, (p,)."""
    sides = (group_sums(side.clip(min=0), groups) for side in (pulls, -pulls))
    return np.fmin(*map(effective_count, sides))


def group_sums(values: np.ndarray, groups: np.ndarray, min_count: int = 0) -> np.ndarray:
    """Return the (m, G) sums of (m, n) values over the rows of each code, with G ≥ `min_count`."""
    return np.array([np.bincount(groups, row, min_count) for row in values])


def effective_count(sizes: np.ndarray) -> np.ndarray:
    """Return (Σs)² / Σs² along the last axis; NaN where all are zero."""
    return _ratio(sizes.sum(axis=-1) ** 2, (sizes**2).sum(axis=-1))


def _some(design: np.ndarray) -> np.ndarray:
    return design[:: len(design) // 2048 + 1]


def _ratio(above: np.ndarray, below: np.ndarray) -> np.ndarray:
    return above / np.where(below > 0, below, np.nan)
