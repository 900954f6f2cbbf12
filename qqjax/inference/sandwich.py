"""The asymptotic errors of quantile regression (Koenker 2005, section 3.4).

The covariance of the estimates at θ and θ' is (min(θ, θ') − θθ')·H(θ)⁻¹ X'X H(θ')⁻¹, where
H(θ) = Σ f_t(θ)·x_t·x_t' and f_t is the density of y at its conditional quantile. The three methods
differ in how they estimate f, and follow the conventions of R's quantreg.
"""

import functools

import numpy as np
from scipy import special

N_LIMIT_DRAWS = 999
_ZERO = 1.5e-8  # a residual or a spacing under this share of the usual one is rounding


def hall_sheather(quantiles: np.ndarray, n_obs: int) -> np.ndarray:
    """Return the bandwidth of Hall and Sheather (1988) for 95% intervals, on the scale of θ."""
    score = special.ndtri(quantiles)
    shape = 1.5 * _normal_density(score) ** 2 / (2 * score**2 + 1)
    return np.cbrt(special.ndtri(0.975) ** 2 * shape / n_obs)


def inner_bandwidth(quantiles: np.ndarray, n_obs: int) -> np.ndarray:
    """Return Hall and Sheather's bandwidth, halved until θ ± h lies inside (0, 1)."""
    width = hall_sheather(quantiles, n_obs)
    while (outside := width >= np.minimum(quantiles, 1 - quantiles)).any():
        width = np.where(outside, width / 2, width)
    return width


def iid_density(residuals: np.ndarray, quantile: float, n_terms: int) -> np.ndarray:
    """Return one density for all rows, from the slope of the residuals' quantile function at 0."""
    n_obs = len(residuals)
    count = max(n_terms + 1, int(np.ceil(n_obs * hall_sheather(np.array(quantile), n_obs)))) + 1
    sizes = np.abs(residuals)
    interpolated = np.count_nonzero(sizes <= _ZERO * np.median(sizes))
    nearest = np.sort(residuals[np.argsort(sizes)[interpolated : interpolated + count]])
    # Residuals that are mostly zero have an atom there, not a density.
    if len(nearest) < count or np.ptp(nearest) == 0 or interpolated > n_obs / 2 + n_terms:
        return np.zeros(n_obs)
    sparsity = _median_slope(nearest) * (n_obs - n_terms)
    return np.full(n_obs, 1 / sparsity if sparsity > 0 else 0)


def nid_density(spacings: np.ndarray, bandwidth: float) -> np.ndarray:
    """Return Hendricks and Koenker's (1992) 2h / (Q(θ + h) − Q(θ − h)); 0 where the two cross."""
    usable = spacings > _ZERO * np.median(np.abs(spacings))
    return 2 * bandwidth / np.where(usable, spacings, np.inf)


def kernel_density(residuals: np.ndarray, quantile: float, bandwidth: float) -> np.ndarray:
    """Return each row's term of Powell's (1991) estimate, with a Gaussian kernel."""
    low, high = np.quantile(residuals, [0.25, 0.75])
    scale = min(residuals.std(ddof=1), (high - low) / 1.34)
    width = scale * (special.ndtri(quantile + bandwidth) - special.ndtri(quantile - bandwidth))
    return _normal_density(residuals / width) / width if width > 0 else np.zeros(len(residuals))


def bread(orthonormal: np.ndarray, density: np.ndarray) -> np.ndarray:
    """Return H⁻¹ for an (n, p) design with X'X = I; NaN if the densities leave it singular."""
    hessian = (orthonormal.T * density) @ orthonormal
    singular = not np.isfinite(hessian).all() or np.linalg.matrix_rank(hessian) < len(hessian)
    return np.full_like(hessian, np.nan) if singular else np.linalg.inv(hessian)


def limit_draws(quantiles: np.ndarray, factors: np.ndarray, seed: int) -> np.ndarray:
    """Return (B, Θ, p) errors drawn from the joint normal limit, with its exact deviations.

    The estimate at θ errs by factors[θ] times a p-dimensional Brownian bridge at θ. As draws, the
    limit gives uniform bands and joint tests by the same means as a bootstrap.
    """
    errors = factors @ _draw_bridge(tuple(quantiles), factors.shape[1], seed)
    exact = np.sqrt(quantiles * (1 - quantiles))[:, None] * np.linalg.norm(factors, axis=2)
    deviations = np.sqrt(np.einsum("qpb,qpb->qp", errors, errors) / (N_LIMIT_DRAWS - 1))
    return (errors * (exact / deviations)[..., None]).transpose(2, 0, 1)


def recover_correlation(quantiles: np.ndarray, errors: np.ndarray, seed: int) -> np.ndarray:
    """Return the exact (Θ·p, Θ·p) correlation of the limit, from its centred (Θ, p, B) draws.

    The draws are linear in the bridge that `seed` generates, so regressing them on it gives the
    factors up to the scale of each row. Their sample correlation would be off by about 0.03.
    """
    bridge = _draw_bridge(tuple(quantiles), errors.shape[1], seed)
    factors = errors @ np.linalg.pinv(bridge)
    bridge_covariance = np.minimum.outer(quantiles, quantiles) - np.outer(quantiles, quantiles)
    covariance = np.einsum("aik,ab,bjk->aibj", factors, bridge_covariance, factors)
    covariance = covariance.reshape(errors[..., 0].size, -1)
    deviations = np.sqrt(np.diag(covariance))
    return covariance / np.outer(deviations, deviations)


@functools.lru_cache(maxsize=1)  # the fits of a batch share it
def _draw_bridge(levels: tuple[float, ...], term_count: int, seed: int) -> np.ndarray:
    """Return centred (Θ, p, B) draws of a p-dimensional Brownian bridge at `levels`."""
    quantiles, order = np.array(levels), np.argsort(levels)
    steps = np.diff(quantiles[order], prepend=0, append=1)[:, None, None]
    shape = (len(steps), term_count, N_LIMIT_DRAWS)
    motion = np.cumsum(np.sqrt(steps) * np.random.default_rng(seed).standard_normal(shape), axis=0)
    bridge = motion[np.argsort(order)] - quantiles[:, None, None] * motion[-1]
    return bridge - bridge.mean(axis=2, keepdims=True)


def _normal_density(score: np.ndarray) -> np.ndarray:
    return np.exp(-0.5 * score.clip(-40, 40) ** 2) / np.sqrt(2 * np.pi)


def _median_slope(values: np.ndarray) -> float:
    """Return the slope of the median regression of `values` on 0, 1, 2, ..., from its dual."""
    from scipy.optimize import linprog

    size, scale = len(values), np.ptp(values)
    design = np.stack([np.ones(size), np.arange(size) / size])
    dual = linprog(-values / scale, A_eq=design, b_eq=np.zeros(2), bounds=(-1, 1))
    return float(-dual.eqlin.marginals[1] * scale / size)
