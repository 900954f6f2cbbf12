"""A surface that borrows strength across cells: the posterior mean of a Gaussian process.

The surface is a level, plus a curve in τ, a curve in θ and an interaction, each smooth in the
normal scores of the quantiles. The noise has the covariance of the draws. How large and how smooth
each part is, is not chosen: the priors are averaged by their marginal likelihoods.
"""

import math
from itertools import product

import numpy as np
from numpy.polynomial.legendre import legvander
from scipy import special

from qqjax.inference.estimates import Estimates
from qqjax.inference.pooling import Tamed

# The work is done on so many polynomials in θ and in τ, whose covariance the draws can estimate.
_SHAPES = 5, 11
_Y_LENGTH, _X_LENGTHS = 2.5, (0.7, 1.4, 2.8)  # in normal scores
_LEAST_SIZE = 0.3  # of a part of the surface, in median errors
_ABSENT = 2.0  # the prior weight of a part's absence, where each of its sizes has 1


def denoise(
    surface: Estimates, tamed: Tamed, y_quantiles: np.ndarray, x_quantiles: np.ndarray
) -> np.ndarray:
    """Return the (Θ, T) denoised surface, NaN where the raw one is. Some cell needs an error."""
    usable = np.isfinite(surface.std_error)
    centre, unit = np.median(surface.value[usable]), np.median(surface.std_error[usable])
    values = (surface.value[usable] - centre) / unit
    scores = special.ndtri(y_quantiles), special.ndtri(x_quantiles)
    bases = [_polynomials(own, count) for own, count in zip(scores, _SHAPES, strict=True)]
    shapes = np.kron(*bases)
    axes, sizes, _ = np.linalg.svd(shapes[usable.ravel()], full_matrices=False)
    axes = axes[:, sizes > 1e-6]
    weights = np.zeros((axes.shape[1], *usable.shape))
    weights[:, usable] = axes.T / unit
    seen, drawn, loadings = values @ axes, tamed.sums(weights), axes.T @ shapes[usable.ravel()]

    covariance = drawn.T @ drawn / (len(drawn) - 1)
    doubt = len(seen) / (len(seen) + 4 * len(drawn))
    covariance += doubt * np.diag(np.diag(covariance) + 1e-6)
    components, variances, log_weights = _build_priors(scores, bases, max(4, 3 * values.std()))
    marginal = np.tensordot(variances, loadings @ components @ loadings.T, 1)
    marginal += covariance
    pulls = np.linalg.solve(marginal, seen[None, :, None])[..., 0]
    log_weights -= (np.linalg.slogdet(marginal)[1] + pulls @ seen) / 2
    component_pulls = (special.softmax(log_weights) * variances.T) @ pulls @ loadings
    mean = np.einsum("kij,kj->i", components, component_pulls)
    smooth = (shapes @ mean).reshape(usable.shape)

    # What no prior allows for, such as a sharp step, is kept as far as it exceeds the noise.
    left, expected = values - smooth[usable], tamed.variance / unit**2
    smooth[usable] += max(1 - 2 * expected / max(left @ left, 1e-12), 0) * left
    return np.where(np.isnan(surface.value), np.nan, centre + unit * smooth)


def _polynomials(scores: np.ndarray, count: int) -> np.ndarray:
    """Return orthonormal polynomials of the scores, (L, at most `count`)."""
    spread = (scores - scores.min()) / (np.ptp(scores) or 1)
    return np.linalg.qr(legvander(2 * spread - 1, min(count, len(scores)) - 1))[0]


def _build_priors(
    scores: tuple[np.ndarray, np.ndarray], bases: list[np.ndarray], largest: float
) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return K covariance components, each prior's (P, K) multiples of them, and P log weights.

    A prior's covariance of the polynomials' coefficients is that weighted sum of the components.
    """

    def kernel(axis: int, length: float) -> np.ndarray:
        distances = (scores[axis][:, None] - scores[axis]) / length
        return bases[axis].T @ np.exp(-(distances**2) / 2) @ bases[axis]

    def sizes(count: int) -> list[tuple[float, float]]:
        return [(0, _ABSENT), *((s**2, 1) for s in np.geomspace(_LEAST_SIZE, largest, count))]

    flat_y, flat_x, in_y = kernel(0, np.inf), kernel(1, np.inf), kernel(0, _Y_LENGTH)
    level, by_y = (10 * largest) ** 2 * np.kron(flat_y, flat_x), np.kron(in_y, flat_x)
    components, variances, weights = [level, by_y], [], []
    for length in _X_LENGTHS:
        in_x, first = kernel(1, length), len(components)
        components += [np.kron(flat_y, in_x), np.kron(in_y, in_x)]
        for parts in product(sizes(4), sizes(4), sizes(3)):
            (x_size, y_size, both_size), own = zip(*parts, strict=True)
            row = np.zeros(2 + 2 * len(_X_LENGTHS))
            row[:2], row[first : first + 2] = (1, y_size), (x_size, both_size)
            variances.append(row)
            weights.append(math.prod(own))
    return np.array(components), np.array(variances), np.log(weights)
