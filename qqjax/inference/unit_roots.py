"""Whether a regression of time series is spurious: whether its residuals keep a unit root."""

import numpy as np

from qqjax.inference.dependence import autocorrelations, residuals_of
from qqjax.inputs.effects import bends


def keeps_unit_root(y: np.ndarray, regressors: np.ndarray, unit: np.ndarray | None) -> bool:
    """Tell whether y less its fit on the (n, k) regressors cannot be told from a random walk.

    This is the test of Engle and Granger (1987) at 5%. If a line fails it, a curve in the first
    regressor may still pass. The rows are in time order, and each of a few units has its own mean.
    """
    unit = np.zeros(len(y), np.intp) if unit is None else unit
    order = np.argsort(unit, kind="stable")
    y, regressors, unit = y[order], regressors[order], unit[order]
    shifts = unit[:, None] == np.arange(1, unit.max() + 1)

    def residuals(columns: np.ndarray) -> np.ndarray:
        return residuals_of(y, np.column_stack([columns, shifts]))

    def critical(columns: np.ndarray) -> float:
        """Within 0.06 of MacKinnon's 5% points for up to five trends, and stricter for more."""
        n_trends = np.count_nonzero(_persistence(columns.T) > 0.7) + shifts.shape[1]
        return -np.sqrt(8.2 + 2.85 * n_trends)

    straight = residuals(regressors)
    # A short sample can reject little, though its residuals may be plainly quick to forget.
    if _persistence(straight[None]).max(initial=0) < max(0.5, 2.5 / np.sqrt(len(y))):
        return False
    if _dickey_fuller(straight, unit) < critical(regressors):
        return False
    # The margin keeps this second chance from letting many more random walks through.
    curved = np.hstack([regressors, *map(bends, regressors.T[:1])])
    return _dickey_fuller(residuals(curved), unit) > critical(curved) - 0.6


def _persistence(series: np.ndarray) -> np.ndarray:
    return autocorrelations(series, 1)[:, 1]


def _dickey_fuller(series: np.ndarray, unit: np.ndarray) -> float:
    """Return the augmented t ratio, with the number of lagged changes that BIC chooses."""
    most = min(int(4 * (len(series) / 100) ** 0.25), len(series) // 10)
    rows = np.flatnonzero(unit[most + 1 :] == unit[: -most - 1]) + most + 1
    if len(rows) <= most + 2 or not series.any():
        return -np.inf
    changes = np.diff(series, prepend=0)
    design = np.column_stack([series[rows - 1], *(changes[rows - k] for k in range(1, most + 1))])
    # The last column of the triangle holds what each further regressor explains.
    triangle = np.asarray(np.linalg.qr(np.column_stack([design, changes[rows]]), mode="r"))
    left = np.cumsum(triangle[:0:-1, -1] ** 2)[::-1] + np.finfo(float).tiny
    size = 1 + np.argmin(len(rows) * np.log(left) + np.log(len(rows)) * np.arange(most + 1))
    first = np.linalg.pinv(triangle[:size, :size])[0]
    error = np.sqrt(left[size - 1] / (len(rows) - size) * (first @ first))
    return float(first @ triangle[:size, -1] / error)
