"""Correlations of the events that two series fall below their quantiles, under any row counts."""

from dataclasses import replace
from typing import NamedTuple

import numpy as np

from qqjax.inference.counted import counted_quantiles
from qqjax.inference.estimates import Estimates
from qqjax.inputs.sample import Sample
from qqjax.timeseries.panel_index import PanelIndex


class Hits:
    """One series, NaN in its gaps, and the levels at which it is cut."""

    def __init__(self, values: np.ndarray, levels: np.ndarray) -> None:
        self.present, self.levels = ~np.isnan(values), np.sort(levels)
        self.places = np.argsort(np.argsort(levels))  # of the user's levels, among the sorted
        self.order = np.argsort(values)[: np.count_nonzero(self.present)]
        self.ascending = values[self.order]
        self.ranks = np.zeros(len(values), np.intp)
        self.ranks[self.order] = np.arange(len(self.order))
        # How many values lie below each quantile.
        self.cuts = np.searchsorted(self.ascending, np.quantile(self.ascending, self.levels))
        self.untied = np.abs(self.cuts - self.levels * len(self.order)) <= 1 + 1e-9

    def bins(self, counts: np.ndarray, source: np.ndarray) -> np.ndarray:
        """Return how many of each draw's quantiles are at most the value of each row's source."""
        reader = np.empty_like(source)
        reader[source] = np.arange(len(source))
        ordered = counts[:, reader[self.order]]
        cuts = np.searchsorted(
            self.ascending, counted_quantiles(self.ascending, ordered, self.levels)
        )
        sizes = np.diff(cuts, prepend=0, append=len(self.order))
        labels = np.tile(np.arange(sizes.shape[1]), len(counts))
        return labels.repeat(sizes.ravel()).reshape(ordered.shape)[:, self.ranks[source]]

    def centred(self, rows: np.ndarray, source: np.ndarray) -> np.ndarray:
        """Return the (levels, n) hits of each row's source less their mean; 0 outside `rows`."""
        hits = self.ranks[source] < self.cuts[self.places, None]
        return (hits - hits[:, rows].mean(axis=1, keepdims=True)) * rows


class Pairing(NamedTuple):
    """The rows at one lag."""

    source: np.ndarray  # (n,) a permutation: the row whose x goes with each y
    paired: np.ndarray  # (n,) True where that is the y's true neighbour, and both are present
    whole: bool  # whether the rows are one series without gaps

    @classmethod
    def of(cls, follower: Hits, leader: Hits, timeline: PanelIndex, lag: int) -> "Pairing":
        source = timeline.find_lag_rows(lag)
        paired = (source >= 0) & follower.present & leader.present[source]
        whole = (source[lag:] >= 0).all() and follower.present.all() and leader.present.all()
        # The last values of x lead nothing. They go to the first rows, to count in its quantiles.
        source[source < 0] = np.flatnonzero(timeline.find_lag_rows(-lag) < 0)
        return cls(source, paired, bool(whole))


def hit_correlations(
    follower: Hits, leader: Hits, pairings: list[Pairing], counts: np.ndarray
) -> np.ndarray:
    """Return (B, L, Θ, T) correlations, from each draw's table of joint counts."""
    shape = (len(counts), len(follower.levels) + 1, len(leader.levels) + 1)
    own = follower.bins(counts, np.arange(counts.shape[1]))
    rows = (np.arange(shape[0])[:, None] * shape[1] + own) * shape[2]
    values = []
    for source, paired, whole in pairings:
        cells, times = rows + leader.bins(counts, source), counts * paired
        table = np.bincount(cells.ravel(), times.ravel(), np.prod(shape)).reshape(shape)
        values.append(correlate_table(follower, leader, table.cumsum(axis=1).cumsum(axis=2), whole))
    return np.stack(values, axis=1)


def correlate_table(follower: Hits, leader: Hits, below: np.ndarray, whole: bool) -> np.ndarray:
    """Return (B, Θ, T) correlations, from (B, Θ + 1, T + 1) counts of pairs below the quantiles.

    The levels of `below` are sorted and end with 1. Those of the result are in the user's order.
    """
    below = below / np.maximum(below[:, -1:, -1:], 1)
    both, y_share, x_share = below[:, :-1, :-1], below[:, :-1, -1:], below[:, -1:, :-1]
    # With ties or gaps the hits do not average to their level, and would seem to correlate.
    y_mean = np.where((follower.untied & whole)[:, None], follower.levels[:, None], y_share)
    x_mean = np.where(leader.untied & whole, leader.levels, x_share)
    covariance = both - y_mean * x_share - x_mean * y_share + y_mean * x_mean
    values = covariance / np.sqrt(_variance(y_share, y_mean) * _variance(x_share, x_mean))
    return values[:, follower.places[:, None], leader.places]


def _variance(share: np.ndarray, mean: np.ndarray) -> np.ndarray:
    """Return the mean square of the hits; NaN if all rows or none are hits."""
    return np.where((share > 0) & (share < 1), share * (1 - 2 * mean) + mean**2, np.nan)


def with_least_error(estimates: Estimates, n_pairs: np.ndarray) -> Estimates:
    """Widen the draws to at least √((1 − ρ²) / n), the error of a correlation of independent rows.

    Two tails often share no row by chance. No draw then holds one either, so the draws hardly
    vary, and a correlation near −θ would look highly significant.
    """
    value = estimates.value
    least = np.sqrt(np.maximum(1 - value**2, 0) / n_pairs[:, None, None])
    draws = value + (estimates.draws - value) * np.fmax(least / estimates.std_error, 1)
    return replace(estimates, draws=draws)


def hit_series(sample: Sample) -> np.ndarray:
    """Return the (6, n) hits of both series in their tails and middle, for the block length."""
    levels = np.array([0.1, 0.5, 0.9])
    hits = [values < np.quantile(values, levels)[:, None] for values in (sample.y, sample.x)]
    return np.concatenate(hits, dtype=np.float64)
