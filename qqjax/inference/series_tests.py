"""The Jarque–Bera, ADF and BDS tests of one series. Each returns its statistic and p-value.

The definitions are those of statsmodels, which the tests compare against. Its ADF refits every lag
order on all rows and its BDS holds an n × n matrix. Both emit warnings on degenerate input, which
cannot be suppressed for one thread alone.
"""

import numpy as np
from scipy import special

_BDS_DISTANCE = 1.5  # in standard deviations
_QR_BLOCK_ROWS = 4096
_RANK_TOLERANCE = 1e-12  # relative to the largest singular value


def run_jarque_bera_test(skewness: float, kurtosis: float, row_count: int) -> tuple[float, float]:
    """Test normality. The `kurtosis` of a normal variable is 3."""
    statistic = row_count / 6 * (skewness**2 + (kurtosis - 3) ** 2 / 4)
    return statistic, special.chdtrc(2, statistic)


def run_adf_test(values: np.ndarray) -> tuple[float, float]:
    """Test for a unit root, with a constant and the lag order that minimises AIC.

    Both results are NaN if the regression fits perfectly, as on an exact trend.
    """
    from statsmodels.tsa.adfvalues import mackinnonp

    max_lags = min(int(np.ceil(12 * (len(values) / 100) ** 0.25)), len(values) // 2 - 2)
    triangle, row_count = _factorize_adf_regression(values, max_lags)
    criteria = []
    for lags in range(max_lags + 1):
        _, squared_error, rank = _solve_least_squares(triangle, lags + 2)
        criteria.append(row_count * np.log(squared_error) + 2 * rank)

    # The orders are compared on common rows. The selected one is refitted on all of its own.
    lags = int(np.argmin(criteria))
    triangle, row_count = _factorize_adf_regression(values, lags)
    inverse, squared_error, rank = _solve_least_squares(triangle, lags + 2)
    response = triangle[:, -1]
    if squared_error <= _RANK_TOLERANCE**2 * (response @ response) * row_count:
        return np.nan, np.nan
    variance = squared_error / (row_count - rank) * (inverse[1] @ inverse[1])
    statistic = inverse[1] @ response / np.sqrt(variance)
    return statistic, mackinnonp(statistic, "c")


def run_bds_test(values: np.ndarray) -> tuple[float, float]:
    """Test independence, in embedding dimension 2 (Brock, Scheinkman, Dechert and LeBaron 1996).

    Row t of the indicator matrix 1{|x_t − x_s| < ε} is held as a bit set. It is the difference of
    two prefix sets of the sorted values, and a joint count is an AND and a population count.
    """
    n, epsilon = len(values), _BDS_DISTANCE * values.std(ddof=1)
    if not epsilon > 0:
        return np.nan, np.nan
    order = np.argsort(values)
    lower = np.searchsorted(values[order], values - epsilon, "right")
    upper = np.searchsorted(values[order], values + epsilon, "left")
    prefix_sets = np.zeros((n + 1, n // 64 + 1), np.uint64)
    prefix_sets[np.arange(1, n + 1), order // 64] = np.uint64(1) << (order % 64).astype(np.uint64)
    np.bitwise_or.accumulate(prefix_sets, axis=0, out=prefix_sets)
    neighbours = prefix_sets[upper] ^ prefix_sets[lower]
    shifted = neighbours[:-1] << np.uint64(1)  # from (t − 1, s − 1) to column s
    shifted[:, 1:] |= neighbours[:-1, :-1] >> np.uint64(63)
    joint_count = np.bitwise_count(neighbours[1:] & shifted).sum() - (n - 1.0)

    counts = upper - lower - 1.0  # of each row's neighbours, without itself
    pair_fraction = counts.sum() / (n * (n - 1))
    triple_fraction = counts @ (counts - 1) / (n * (n - 1) * (n - 2))
    pair_count = (n - 1) * (n - 2)  # without the first row, which has no lag
    effect = joint_count / pair_count - ((counts.sum() - 2 * counts[0]) / pair_count) ** 2
    std_deviation = 2 * abs(triple_fraction - pair_fraction**2)
    if not std_deviation > 0:
        return np.nan, np.nan
    statistic = np.sqrt(n - 1) * effect / std_deviation
    return statistic, 2 * special.ndtr(-abs(statistic))


def _factorize_adf_regression(values: np.ndarray, lags: int) -> tuple[np.ndarray, int]:
    """Return R of the QR of [1, x_{t−1}, Δx_{t−1}, …, Δx_{t−lags}, Δx_t], and its row count."""
    changes = np.lib.stride_tricks.sliding_window_view(np.diff(values), lags + 1)[:, ::-1]
    levels, triangle = values[lags:-1], np.empty((0, lags + 3))
    for start in range(0, len(levels), _QR_BLOCK_ROWS):
        rows = slice(start, start + _QR_BLOCK_ROWS)
        columns = np.ones_like(levels[rows]), levels[rows], changes[rows, 1:], changes[rows, 0]
        triangle = np.asarray(np.linalg.qr(np.vstack([triangle, np.column_stack(columns)]), "r"))
    return triangle, len(levels)


def _solve_least_squares(triangle: np.ndarray, term_count: int) -> tuple[np.ndarray, float, int]:
    """Regress the last column on the first `term_count`: the pseudoinverse, SSR and rank."""
    design, response = triangle[:, :term_count], triangle[:, -1]
    inverse = np.linalg.pinv(design, _RANK_TOLERANCE)
    residuals = response - design @ (inverse @ response)
    squared_error = max(residuals @ residuals, np.finfo(float).tiny)
    return inverse, squared_error, round(np.trace(inverse @ design))
