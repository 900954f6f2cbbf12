"""Weighted sums of a surface's cells, with errors that hold in small samples.

The weights come from the quantiles' levels alone. Weights from the errors would depend on y, and
with those a true null was rejected 12% to 21% of the time.
"""

import functools
from typing import NamedTuple

import numpy as np
from scipy import special

from qqjax.inference.estimates import Estimates

THIRDS = ("low", "middle", "high")

# A draw that misses the few rows on one side of a cell lands far out, further than estimates do.
# On 100 rows such draws made the error of a mean a fifth too large, and tests rejected 1% of true
# nulls. Clipping at 3 robust deviations left 1% to 6%, and at 1.5, 4% to 10%.
_CLIP = 2.25
_LEAST_SCALE = 0.5  # of the standard deviation, for draws that mostly take one value
_N_NORMAL = 3999


class Tamed(NamedTuple):
    """The deviations of a surface's cells, less their wildest; 0 in cells without errors."""

    draws: np.ndarray  # (Θ·T, B)
    variance: float  # summed over the cells

    def sums(self, weights: np.ndarray) -> np.ndarray:
        """Return the (B, K) sums under (K, Θ, T) weights."""
        return (weights.reshape(len(weights), -1) @ self.draws).T


def tamed_draws(surface: Estimates) -> Tamed:
    """Clip the draws. Normal ones keep their variance, so a large sample is not changed."""
    centred = surface.deviations.centred
    if not np.isfinite(surface.std_error).any():
        return Tamed(np.zeros(centred.shape), 0.0)
    draws, squares = _tame(centred, np.nan_to_num(surface.std_error.ravel()))
    return Tamed(draws, float(squares) / (len(surface.draws) - 1))


def _tame(centred: np.ndarray, errors: np.ndarray) -> tuple[np.ndarray, float]:
    n_draws = centred.shape[1]
    ascending = np.sort(abs(centred), axis=1)  # which NumPy does sooner than a median
    scale = (
        (ascending[:, n_draws // 2] + ascending[:, (n_draws - 1) // 2]) / 2 / special.ndtri(0.75)
    )
    limit = np.where(errors > 0, _CLIP * np.maximum(scale, _LEAST_SCALE * errors), 0)[:, None]
    tail, density = special.ndtr(-_CLIP), np.exp(-(_CLIP**2) / 2) / np.sqrt(2 * np.pi)
    draws = centred.clip(-limit, limit)
    draws -= draws.mean(axis=1, keepdims=True)
    draws /= np.sqrt(1 + 2 * (_CLIP**2 - 1) * tail - 2 * _CLIP * density)
    return draws, np.einsum("mb,mb->", draws, draws)


def pooled(surface: Estimates, tamed: Tamed, weights: np.ndarray) -> Estimates:
    """Return the K sums of a surface under (K, Θ, T) weights, which are 0 on cells without errors.

    Clipping thins the tails that joint tests need, so the sums' draws are normal, with the
    covariance that the `tamed` draws give. Each sum has the degrees of freedom of its best cell.
    """
    usable = np.isfinite(surface.std_error)
    sums, weights = tamed.sums(weights), weights[:, usable]
    freedom = np.broadcast_to(surface.degrees_of_freedom, usable.shape)[usable]
    freedom = np.where(weights != 0, freedom, 0).max(axis=1, initial=0)
    value = weights @ surface.value[usable]
    # A symmetric root does not depend on the signs or the order that a decomposition picks.
    _, sizes, axes = np.linalg.svd(sums / np.sqrt(max(len(sums) - 1, 1)), full_matrices=False)
    draws = value + _normals(len(weights)) @ (axes.T * sizes @ axes)
    return Estimates(value, draws, np.where(freedom > 0, freedom, np.nan))


def thirds(levels: np.ndarray) -> np.ndarray:
    """Return the (3, L) masks of the levels under ⅓, from ⅓ to ⅔, and over ⅔."""
    low, high = levels < 1 / 3 - 1e-9, levels > 2 / 3 + 1e-9
    return np.array([low, ~low & ~high, high])


@functools.cache
def _normals(count: int) -> np.ndarray:
    """Return fixed normal draws whose means are exactly 0, and whose covariance is the identity."""
    draws = np.random.default_rng(0).standard_normal((_N_NORMAL, count))
    return np.linalg.qr(draws - draws.mean(axis=0))[0] * np.sqrt(_N_NORMAL - 1)
