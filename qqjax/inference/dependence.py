"""What the order of the rows says: serial dependence, block lengths and trends."""

import numpy as np
from scipy import special

from qqjax.inputs.effects import bends

_PORTMANTEAU_LAGS = 5
_CLEARLY = 1e-3  # the chance of taking independent rows for a time series


def autocorrelations(series: np.ndarray, n_lags: int) -> np.ndarray:
    """Return lags 0 to `n_lags` of each row of (m, n) `series` that varies."""
    centred = series - series.mean(axis=1, keepdims=True)
    centred = centred[np.isfinite(centred).all(axis=1) & (np.ptp(centred, axis=1) > 0)]
    centred /= np.abs(centred).max(axis=1, keepdims=True)
    size = 1 << (series.shape[1] + n_lags).bit_length()
    spectrum = np.fft.rfft(centred, size)
    covariances = np.fft.irfft(spectrum.real**2 + spectrum.imag**2, size)[:, : n_lags + 1]
    return covariances / covariances[:, :1]


def block_lengths(series: np.ndarray, scheme: str) -> np.ndarray:
    """Return the best block length for each row of `series` that varies.

    This is the rule of Politis and White (2004), as corrected by Patton, Politis and White (2009).
    """
    n_obs = series.shape[1]
    run = max(5, int(np.sqrt(np.log10(n_obs))))
    most_lags = int(np.ceil(np.sqrt(n_obs))) + run
    correlations = autocorrelations(series, most_lags + run)[:, 1:]
    # The first lag after which a whole run of correlations is negligible.
    small = np.abs(correlations) < 2 * np.sqrt(np.log10(n_obs) / n_obs)
    quiet = np.lib.stride_tricks.sliding_window_view(small, run, axis=1).min(axis=2)
    last = np.where(quiet.any(axis=1), quiet.argmax(axis=1), most_lags)
    reach = np.minimum(2 * np.maximum(last, 1), most_lags)
    lags = np.arange(1, correlations.shape[1] + 1)
    tapered = np.clip(2 - 2 * lags / reach[:, None], 0, 1) * correlations
    bias, spectrum = 2 * tapered @ lags, np.maximum(1 + 2 * tapered.sum(axis=1), 0.1)
    variance = (4 / 3 if scheme == "block" else 2) * spectrum**2
    longest = np.ceil(min(3 * np.sqrt(n_obs), n_obs / 3))
    return np.clip(np.cbrt(2 * bias**2 / variance * n_obs), 1, longest)


def is_serially_dependent(series: np.ndarray, level: float = _CLEARLY) -> bool:
    """Tell whether Box and Pierce's test rejects independence for a row of `series`."""
    correlations = autocorrelations(series, _PORTMANTEAU_LAGS)[:, 1:]
    statistics = series.shape[1] * (correlations**2).sum(axis=1)
    return bool((special.chdtrc(_PORTMANTEAU_LAGS, statistics) * len(series) < level).any())


def is_rough_about_its_trend(y: np.ndarray, regressors: np.ndarray) -> bool:
    """Tell whether residuals are independent once a curve in the row number is taken out.

    In a cross-section sorted by a regressor, a bend or a spread that the model misses looks like
    serial dependence. A time series stays dependent about any smooth curve.
    """
    place = np.arange(len(y), dtype=np.float64)
    residuals = residuals_of(y, np.column_stack([regressors, place, bends(place, 8)]))
    return not is_serially_dependent(np.sign(residuals)[None], 0.05)


def moves_in_small_steps(values: np.ndarray) -> bool:
    """Tell a series of levels from noise about a trend, each of whose steps the next undoes."""
    level, steps = (
        autocorrelations(np.searchsorted(np.sort(each), each)[None] * 1.0, 1)[:, 1]  # of the ranks
        for each in (values, np.diff(values))
    )
    return bool((level > 0.7).any() and (steps > -0.25).all())


def residuals_of(y: np.ndarray, regressors: np.ndarray) -> np.ndarray:
    """Return y less its least-squares fit on a constant and (n, k) regressors, in its own scale."""
    table = np.column_stack([regressors, y])
    table -= table.mean(axis=0)
    table /= np.maximum(np.abs(table).max(axis=0), np.finfo(float).tiny)
    gram = table.T @ table
    residuals = table[:, -1] - table[:, :-1] @ np.linalg.lstsq(gram[:-1, :-1], gram[:-1, -1])[0]
    return residuals * (np.abs(residuals).max() > 1e-9)  # what a perfect fit leaves is rounding


def is_sorted(values: np.ndarray) -> bool:
    """Tell whether values never fall, or never rise."""
    steps = np.diff(values)
    return bool((steps >= 0).all() or (steps <= 0).all())


def looks_like_levels(values: np.ndarray) -> bool:
    """Tell whether a series trends, or is too persistent to tell from a unit root."""
    n_obs, centred = len(values), values - values.sum() / len(values)
    if not (largest := np.abs(centred).max()) > 0:
        return False
    centred /= largest
    persistence = centred[1:] @ centred[:-1] / (centred @ centred)
    # Dickey and Fuller's n·(ρ − 1) has its 1% point near −20; the sample ρ is a little lower.
    if persistence > max(1 - 25 / n_obs, 0.7) or persistence > 0.99:
        return True
    return bool(persistence > 0.3 and abs(np.corrcoef(values, np.arange(n_obs))[0, 1]) > 0.7)
