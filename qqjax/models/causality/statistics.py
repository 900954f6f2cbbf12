"""The rank and Wald statistics for whether x's past helps to predict a quantile.

Each is a (1 + B, Θ) array whose first row is the sample's, and the rest null draws. A circular
shift of x keeps its memory and its volatility, and breaks only its link with y.
"""

import numpy as np
import pandas as pd
from scipy import special

from qqjax.inference.hypotheses import SHARPNESS

_BROAD = 0.45, 0.3  # the prior shares of a shift and of a spread; single quantiles have the rest


def circular_shifts(n_obs: int, lags: int, most: int) -> np.ndarray:
    """Return 0, then evenly spread shifts, too long to pair x with a y near its own date."""
    margin = lags + 3
    return np.append(0, np.unique(np.linspace(margin, n_obs - margin, most).round().astype(int)))


def rank_statistics(
    hits: np.ndarray,
    own: np.ndarray,
    past: np.ndarray,
    levels: np.ndarray,
    shifts: np.ndarray,
    seed: int,
) -> list[np.ndarray]:
    """Return score statistics under circular shifts of x, and under shuffles of the hits.

    Shifts allow for hits that cluster. A very persistent x has too few distinct shifts, and there
    the shuffles hold. The last column of each (1 + B, Θ + 1) array is for all quantiles together.

    Args:
        hits: θ − 1{residual < 0} of the fits without x, (Θ, n).
        own: The regressors of those fits, (p, n).
        past: The lags of x, (L, n). Their normal scores and the squares of those are tested.
        levels: The θ.
        shifts: From `circular_shifts`.
        seed: Fixes the shuffles.
    """
    n_obs = hits.shape[1]
    scores = special.ndtri((pd.DataFrame(past.T).rank().to_numpy().T - 0.5) / n_obs)
    features, known = _basis(np.vstack([scores, scores**2])), _basis(own)
    broad = np.array([np.ones_like(levels), special.ndtri(levels) - special.ndtri(levels).mean()])
    signals = np.vstack([hits, broad @ hits])
    signals -= signals.mean(axis=1, keepdims=True) + signals @ known.T @ known
    sizes = signals.std(axis=1, keepdims=True)
    signals /= np.where(sizes > 1e-9, sizes, np.inf)

    spectrum = np.fft.rfft(features)
    sums = np.array(
        [
            np.fft.irfft(np.fft.rfft(row).conj() * spectrum, n_obs)[:, shifts]
            for row in (*signals, *known)
        ]
    )
    turned, explained = np.split(sums.transpose(2, 0, 1), [len(signals)], axis=1)
    # What y's own past explains of the features cannot correlate with the hits.
    inverse = np.linalg.pinv(np.eye(len(features)) - explained.mT @ explained, 1e-8, hermitian=True)
    by_shift = ((turned @ inverse) * turned).sum(axis=-1)
    rng = np.random.default_rng(seed)
    shuffled = (features[:, rng.permutation(n_obs)] @ signals.T for _ in shifts[1:])
    by_shuffle = np.vstack([by_shift[0], *((own**2).sum(axis=0) for own in shuffled)])

    prior = np.append(np.full(len(levels), (1 - sum(_BROAD)) / len(levels)), _BROAD)
    return [
        np.column_stack([each[:, :-2], special.logsumexp(SHARPNESS * each, 1, prior) / SHARPNESS])
        for each in (by_shift, by_shuffle)
    ]


def wald_statistics(slopes: np.ndarray, draws: np.ndarray, tail_rows: np.ndarray) -> np.ndarray:
    """Return the Wald statistics of (Θ, L) slopes, and of their centred (B, Θ, L) draws.

    The sample's statistic is over a noisy covariance, and the draws' are not. So theirs are
    stretched from χ² to F, with a degree of freedom for each of the (Θ,) rows in the tail.
    """
    centred = np.nan_to_num(draws - slopes)
    centred -= centred.mean(axis=0)
    sizes = np.maximum(centred.std(axis=0, ddof=1), np.finfo(float).tiny)
    ratios = np.concatenate([slopes[None], centred]).swapaxes(0, 1) / sizes[:, None]
    inverse = np.linalg.pinv(ratios[:, 1:].mT @ ratios[:, 1:] / (len(draws) - 1), hermitian=True)
    statistics = ((ratios @ inverse) * ratios).sum(axis=-1).T
    count = slopes.shape[1]
    shares = special.chdtr(count, statistics[1:].clip(min=0)).clip(max=1 - 1e-15)
    statistics[1:] = count * special.fdtri(count, tail_rows, shares)
    return np.where((centred != 0).any(axis=(0, 2)), statistics, np.nan)


def _basis(rows: np.ndarray) -> np.ndarray:
    """Return orthonormal rows that span what the (k, n) rows add to a constant."""
    centred = rows - rows.mean(axis=1, keepdims=True)
    centred /= np.maximum(np.linalg.norm(centred, axis=1, keepdims=True), np.finfo(float).tiny)
    _, sizes, basis = np.linalg.svd(centred, full_matrices=False)
    return basis[sizes > 1e-8]
