"""Draws of hit correlations that are first-order in the error of the quantiles.

At the sample's quantiles, the number N(θ, τ) of pairs below both is linear in the row counts. A
draw with e_y more values of y below its quantile has its own quantile e_y ranks lower, so

    N*(θ, τ) ≈ Σ_t c_t·1{y_t < Q_y(θ), x_{t−k} < Q_x(τ)} − e_y·∂N/∂rank_y − e_x·∂N/∂rank_x.

The derivatives are central differences.
"""

from typing import Any

import numpy as np

from qqjax.engine.counts import Scheme, drawn_sums
from qqjax.models.quantilogram.hits import Hits, Pairing, correlate_table

# The half-width of the central differences, in standard errors of the quantile's rank. Their noise
# adds about 1 / (rows within the half-width) to the relative variance of a correlation.
_DIFFERENCE_WIDTH = 4


def linearize_correlations(
    follower: Hits, leader: Hits, pairings: list[Pairing], scheme: Scheme, n_draws: int
) -> np.ndarray:
    """Return the (B, L, Θ, T) draws, under the counts of `scheme`."""
    (y_cuts, y_bins), (x_cuts, x_bins) = _bin_ranks(follower), _bin_ranks(leader)
    shape = len(y_cuts), len(x_cuts)
    indicators = (
        _build_indicators(
            (y_bins, x_bins[source]), (follower.present, leader.present[source]), paired, shape
        )
        for source, paired, _ in pairings
    )
    all_changes = drawn_sums(scheme, indicators, n_draws).swapaxes(0, 1)
    draws = np.empty((n_draws, len(pairings), len(follower.levels), len(leader.levels)))
    for index, (source, paired, whole) in enumerate(pairings):
        joint, y_unpaired, x_unpaired = np.split(all_changes[index], [-sum(shape), -shape[1]], 1)
        below = joint.reshape(n_draws, *shape).cumsum(axis=1).cumsum(axis=2)
        y_excess = _compute_excess(below[:, :, -1] + y_unpaired.cumsum(axis=1), y_cuts)
        x_excess = _compute_excess(below[:, -1] + x_unpaired.cumsum(axis=1), x_cuts)
        y_ranks, x_ranks = follower.ranks[paired], leader.ranks[source[paired]]
        below += _count_pairs_below(y_ranks, y_cuts, x_bins[source[paired]], shape[1])
        y_slopes = _differentiate_table(y_ranks, y_cuts, x_bins[source[paired]], shape[1])
        x_slopes = _differentiate_table(x_ranks, x_cuts, y_bins[paired], shape[0])
        below -= y_excess[:, :, None] * y_slopes
        below -= x_excess[:, None] * x_slopes.T
        draws[:, index] = correlate_table(follower, leader, below, whole)
    return draws


def has_empty_quadrant(follower: Hits, leader: Hits, pairing: Pairing) -> bool:
    """Tell whether some (θ, τ) has no pair in a quadrant. Its linearized draws would not vary."""
    (y_cuts, _), (x_cuts, x_bins) = _bin_ranks(follower), _bin_ranks(leader)
    y_ranks, x_bins = follower.ranks[pairing.paired], x_bins[pairing.source[pairing.paired]]
    below = _count_pairs_below(y_ranks, y_cuts, x_bins, len(x_cuts))
    both, y_below, x_below = below[:-1, :-1], below[:-1, -1:], below[-1:, :-1]
    neither = len(y_ranks) - y_below - x_below + both
    return not np.all([both, y_below - both, x_below - both, neither])


def _bin_ranks(hits: Hits) -> tuple[np.ndarray, np.ndarray]:
    """Return the cuts followed by the number of values, and the (n,) bin of each value."""
    cuts = np.append(hits.cuts, len(hits.order))
    return cuts, np.repeat(np.arange(len(cuts)), np.diff(cuts, prepend=0))[hits.ranks]


def _build_indicators(
    bins: tuple[np.ndarray, np.ndarray],
    present: tuple[np.ndarray, np.ndarray],
    paired: np.ndarray,
    shape: tuple[int, int],
) -> Any:
    """Return sparse (m, n) indicators of the pairs' cells, then of the unpaired y's and x's bins.

    The unpaired values count in the quantiles alone.
    """
    from scipy import sparse

    cell_count = shape[0] * shape[1]
    labels = bins[0] * shape[1] + bins[1], cell_count + bins[0], cell_count + shape[0] + bins[1]
    rows = [*map(np.flatnonzero, (paired, present[0] & ~paired, present[1] & ~paired))]
    indices = np.concatenate([*map(np.take, labels, rows)]), np.concatenate(rows)
    size = cell_count + sum(shape), len(paired)
    return sparse.coo_array((np.ones(len(indices[0])), indices), shape=size)


def _compute_excess(changes: np.ndarray, cuts: np.ndarray) -> np.ndarray:
    """Return the (B, K) `changes` of the counts below `cuts`, less their share of the total's."""
    return changes - changes[:, -1:] * (cuts / cuts[-1])


def _count_pairs_below(
    ranks: np.ndarray, cuts: np.ndarray, other_bins: np.ndarray, bin_count: int
) -> np.ndarray:
    """Return the (K, bin_count) pairs with a rank below each cut, up to each of `other_bins`."""
    ascending = np.sort(cuts)
    bins = np.searchsorted(ascending, np.arange(ranks.max() + 1), "right")[ranks]
    table = np.bincount(bins * bin_count + other_bins, minlength=(len(cuts) + 1) * bin_count)
    return table.reshape(-1, bin_count).cumsum(0).cumsum(1)[np.searchsorted(ascending, cuts)]


def _differentiate_table(
    ranks: np.ndarray, cuts: np.ndarray, other_bins: np.ndarray, bin_count: int
) -> np.ndarray:
    """Return the derivative of `_count_pairs_below` in each cut. The last cut is the row count."""
    widths = np.ceil(_DIFFERENCE_WIDTH * np.sqrt(cuts * (1 - cuts / cuts[-1]))).astype(np.intp)
    edges = (cuts + np.outer([-1, 1], widths)).clip(0, cuts[-1])
    lower, upper = np.split(_count_pairs_below(ranks, edges.ravel(), other_bins, bin_count), 2)
    return (upper - lower) / np.maximum(edges[1] - edges[0], 1)[:, None]
