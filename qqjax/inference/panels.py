"""Errors for a panel whose rows may depend on each other within a unit, and on one date."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from qqjax.inference.dependence import autocorrelations
from qqjax.inference.scores import Scores, effective_count, group_sums

# Fixed by simulation, on panels of 5 × 100 to 100 × 5 with shocks of many sizes.
_LEAST_VARIANCE = 0.85  # of C. A floor of C itself would bias the errors of independent rows up
_FREEDOM = 0.75  # for each effective group, whose sums of scores have heavy tails
_CORRELATION = 0.4  # of errors within a group, which few groups cannot rule out
_BY_CHANCE = 3  # what `between_groups` may reach for a regressor that is noise
_MOST_SHARED = 0.8  # of a cell's variance, that all cells may have in common
_LEAST_KEPT = 0.64  # of the variance of differences between cells
_BIAS = 1.5  # times Kendall's for an autocorrelation, which noise and the fit both lower further
_MOST_PERSISTENT = 0.95


def two_way(
    scores: Scores, units: np.ndarray, spells: np.ndarray, lasting: np.ndarray
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (m, p) factors for the draws of the "panel" scheme, and their degrees of freedom.

    With U, D and C the sums of the squared scores of units, of spells of dates and of the cells
    where they cross, the variance is U + D − C (Cameron, Gelbach and Miller 2011).
    A draw adds the counts of a resample of units to those of a resample of dates, so it varies by
    (U + D) / 4. No counts can subtract C, and leaving it in would double the variance of
    independent rows. D − C is raised for `lasting` shocks, by each term's `spells_per_shock`.
    """
    keys, cells = np.unique(units * (spells.max() + 1) + spells, return_inverse=True)
    groupings = *np.divmod(keys, spells.max() + 1), np.arange(len(keys))
    factors, freedom = np.empty((2, len(scores.errors), len(scores.pulls)))
    for term, pulls in enumerate(scores.pulls):
        sums, information = group_sums(scores.errors * pulls, cells), np.bincount(cells, pulls**2)
        squares = [group_sums(sums, groups) ** 2 for groups in groupings]
        shares = [np.bincount(groups, information) for groups in groupings]
        with np.errstate(invalid="ignore", divide="ignore"):  # a term that is not identified
            # A fit leans towards a group that weighs much, and the jackknife's factor undoes that.
            by_unit, by_date, by_cell = (
                square @ (1 - np.minimum(share / share.sum(), 0.8)) ** -2.0
                for square, share in zip(squares, shares, strict=True)
            )
            shocks = np.maximum([by_unit - by_cell, by_date - by_cell], 0)
            variance = np.maximum(by_unit + by_date - by_cell, _LEAST_VARIANCE * by_cell)
            variance += (lasting[term] - 1) * shocks[1]
            shocks[1] *= lasting[term]
            drawn = (squares[0].sum(axis=1) + squares[1].sum(axis=1)) / 4
            factors[:, term] = np.sqrt(variance / by_cell * squares[2].sum(axis=1) / drawn)

            # Satterthwaite's rule, on the parts of the variance that units and dates bring. Those
            # that are seen may be small by chance, so those that the regressor allows count too.
            between = [between_groups(np.bincount(cells, pulls)[None], g) for g in groupings[:2]]
            possible = _CORRELATION * np.maximum(np.array(between) - _BY_CHANCE, 0)
            counts = np.array([*map(effective_count, shares[:2])]) / [1, lasting[term]]
            noise = 1 / np.maximum(_FREEDOM * counts, 1)
            parts = shocks / variance, possible / (1 + possible.sum())
            freedom[:, term] = 1 / np.maximum(*(noise @ part**2 for part in parts))
    return factors, freedom


def spells_per_shock(overall: Scores, spells: np.ndarray) -> np.ndarray:
    """Return how many spells are worth one that is independent, for each term's `overall_scores`.

    This is Bartlett's (1935) factor for the product of two AR(1) series: what the units share in
    the regressor, and in the errors. Their product, or one cell's, is too noisy to show it.
    """
    sums = group_sums(np.vstack([overall.errors, overall.pulls]), spells)
    seen = np.array([autocorrelations(row[None], 1)[:, 1].sum() for row in sums])  # 0 if constant
    own = (seen + _BIAS * (1 + 3 * seen) / sums.shape[1]).clip(0, _MOST_PERSISTENT)
    return (1 + own[0] * own[1:]) / (1 - own[0] * own[1:])


def overall_scores(columns: Iterable[Scores]) -> Scores:
    """Return the scores of the mean of a fit's cells, to first order."""
    errors: Any = 0
    total: Any = 0
    weight: Any = np.finfo(float).tiny
    for column in columns:
        sizes = np.linalg.norm(column.pulls, axis=1, keepdims=True)
        pulls = column.pulls / np.where(sizes > 0, sizes, np.inf)
        shares = np.abs(pulls).sum(axis=0)
        errors = errors + shares * column.errors.mean(axis=0)
        total, weight = total + pulls, weight + shares
    return Scores((errors / weight)[None], total, np.nan, False)


def share_shocks(deviations: np.ndarray, widening: float) -> np.ndarray:
    """Return (B, m) deviations of cells that move together more.

    `two_way` shrinks a cell's draws for the noise that they count twice. In a mean of many cells
    that noise cancels and the shocks remain, so the mean's spread must be larger by `widening`.
    Without this a true "zero" was rejected 13% of the time.

    Each cell keeps its spread, unless that would narrow their differences too far.
    """
    failed = np.isnan(deviations)
    filled = np.where(failed, 0, deviations)
    spreads = filled.std(axis=0)
    if not (widening > 1 and (spreads > 0).all() and len(spreads) > 1):
        return deviations
    # A draw of a sparse cell can lie very far out, and must not move all the others.
    tame = (filled / spreads).clip(-2, 2)
    common = tame.mean(axis=1, keepdims=True)
    shared = common.var() / tame.var(axis=0).mean()
    if not 0 < shared < _MOST_SHARED:
        return deviations
    goal = min(widening**2 * shared, _MOST_SHARED)
    kept = max((1 - goal) / (1 - shared), _LEAST_KEPT)
    tied = filled / spreads + (np.sqrt(goal / shared / kept) - 1) * common
    tied *= spreads / tied.std(axis=0) * np.sqrt(goal + kept * (1 - shared))
    return np.where(failed, np.nan, tied)


def between_groups(pulls: np.ndarray, groups: np.ndarray) -> np.ndarray:
    """Return how many times more a shock to whole groups moves each term than one to single rows.

    It is about 1 for a regressor that is noise, and 0 if each group has its own dummy.
    """
    spread = np.maximum((pulls**2).sum(axis=1), np.finfo(float).tiny)
    return (group_sums(pulls, groups) ** 2).sum(axis=1) / spread
