import numpy as np
import pytest
from numpy.testing import assert_allclose

from qqjax.models.causality import kernel

QUANTILES = np.array([0.71, 0.13, 0.52])
SHIFTS = np.array([0, 5, 61, 140])


def build_kernel_matrix(lags, dimension):
    bandwidth = (4 / ((dimension + 2) * lags.shape[1])) ** (1 / (dimension + 4)) * lags.std(axis=1)
    scaled = lags.T / bandwidth
    matrix = np.exp(-0.5 * ((scaled[:, None] - scaled) ** 2).sum(axis=2).clip(max=36))
    return matrix * (1 - np.eye(len(matrix)))


@pytest.mark.parametrize("row_count", [150, 151, 158])  # circular, odd and even padded FFTs
@pytest.mark.parametrize(("lag_count", "algorithm"), [(1, "factorization"), (1, "fft"), (3, "fft")])
def test_statistic_equals_the_direct_double_sum(row_count, lag_count, algorithm, monkeypatch):
    if algorithm == "fft":
        monkeypatch.setattr(kernel, "_FFT_COST", 0)
    else:
        monkeypatch.delattr(kernel, "_sum_by_fft")
    y_lags, x_lags = np.random.default_rng(0).standard_t(4, (2, lag_count, row_count))
    outcome = (x_lags[0] + np.roll(y_lags[0], 1)).round(1)

    weights = build_kernel_matrix(y_lags, lag_count)
    ranks = (weights * (outcome < outcome[:, None])).sum(axis=1) / weights.sum(axis=1)
    hits = ranks[:, None] < QUANTILES
    errors = hits - hits.mean(axis=0)
    expected = []
    for shift in SHIFTS:
        matrix = build_kernel_matrix(y_lags, 2 * lag_count)
        matrix *= build_kernel_matrix(np.roll(x_lags, -shift, axis=1), 2 * lag_count)
        scale = QUANTILES * (1 - QUANTILES) * np.sqrt(2 * (matrix**2).sum())
        expected.append((errors * (matrix @ errors)).sum(axis=0) / scale)
    actual = kernel.compute_kernel_statistics(outcome, y_lags, x_lags, QUANTILES, SHIFTS)
    assert_allclose(actual, expected, atol=1e-4)
