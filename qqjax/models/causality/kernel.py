"""The kernel statistic of Jeong, Härdle and Song (2012), under circular shifts of x.

For each shift s it needs Σ Ky(t, u)·Kx(t + s, u + s)·ε_t·ε_u over t ≠ u, and the sum of the
squared kernel. Summing directly costs n² per shift and quantile. With one lag the kernels have low
numerical rank, which makes the sums linear in n. Otherwise FFTs give all shifts at once.
"""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from qqjax.engine.workers import n_cores, run_tasks

_BLOCK_ENTRIES = 2**17  # of the kernel at a time, which stay in cache
_MAX_SQUARED_DISTANCE = 36  # the kernel's floor, which keeps float32 products from being subnormal
_FACTOR_TOLERANCE = 1e-6  # the largest error in an entry of a factorized kernel
_FFT_COST = 1500  # per pair of rows, in multiply-adds of a matrix product


def compute_kernel_statistics(
    outcome: np.ndarray,
    y_lags: np.ndarray,
    x_lags: np.ndarray,
    quantiles: np.ndarray,
    shifts: np.ndarray,
) -> np.ndarray:
    """Return Σ K_tu·ε_t·ε_u / (θ(1 − θ)·√(2·Σ K_tu²)) over t ≠ u, as (shifts, Θ).

    ε_t is 1{y_t ≤ its θ-quantile} − θ, with the quantile from a kernel estimate of the distribution
    of y given the (L, n) `y_lags`. K is a Gaussian kernel in those and the (L, n) `x_lags`.
    """
    ranks = _estimate_conditional_ranks(outcome, _scale_by_bandwidth(y_lags, 1))
    hits = ranks < quantiles[:, None]
    errors = hits - hits.mean(axis=1, keepdims=True)  # with ties, the hits do not average to θ
    points = _scale_by_bandwidth(y_lags, 2), _scale_by_bandwidth(x_lags, 2)
    sums = _sum_by_factorization(*points, errors, shifts)
    if sums is None:
        sums = _sum_by_fft(*points, errors, shifts)
    return sums[:, :-1] / (quantiles * (1 - quantiles) * np.sqrt(2 * sums[:, -1:]))


def _estimate_conditional_ranks(outcome: np.ndarray, points: np.ndarray) -> np.ndarray:
    """Return the leave-one-out kernel estimate of P(y < y_t | points_t) for each row."""
    order = np.argsort(outcome)
    points, lower_counts = points[:, order], np.searchsorted(outcome[order], outcome[order])
    block_size = max(_BLOCK_ENTRIES // len(outcome), 16)

    def estimate_block(start: int) -> np.ndarray:
        rows = slice(start, start + block_size)
        weights = _evaluate_kernel(points[:, rows, None], points[:, None])
        np.fill_diagonal(weights[:, rows], 0)
        counts = lower_counts[rows]
        first, last = counts[0], counts[-1]
        is_lower = np.arange(first, last) < counts[:, None]
        lower_weight = weights[:, :first].sum(axis=1) + (weights[:, first:last] * is_lower).sum(1)
        return lower_weight / weights.sum(axis=1)

    blocks = run_tasks(estimate_block, range(0, len(outcome), block_size), n_cores())
    return np.concatenate(blocks)[np.argsort(order)]


def _sum_by_factorization(
    y_points: np.ndarray, x_points: np.ndarray, errors: np.ndarray, shifts: np.ndarray
) -> np.ndarray | None:
    """Return the (shifts, Θ + 1) sums, the squared kernel's last; None if FFTs would be faster.

    With Ky = Φ·Φ' and Kx = Ψ·Ψ', the sum over all pairs is the squared norm of Φ'·diag(ε)·Ψ. The
    hits are nested in θ, so the rows form at most Θ + 1 groups with equal ε, each summed once.
    """
    row_count = errors.shape[1]
    max_rank = int(np.sqrt(_FFT_COST * row_count / len(shifts) / 2))
    factors = []
    for points in (np.sqrt(2) * y_points, np.sqrt(2) * x_points, y_points, x_points):
        if (factor := _factorize_kernel(points, max_rank)) is None:
            return None
        factors.append(factor)
    y_squared, x_squared, y_factor, x_factor = factors
    hit_counts = (errors > 0).sum(axis=0)
    groups = [np.flatnonzero(hit_counts == count) for count in np.unique(hit_counts)]
    group_errors = errors[:, [rows[0] for rows in groups]]
    y_blocks = [y_factor[rows].T for rows in groups]
    diagonal = np.append((errors**2).sum(axis=1), row_count)

    def sum_shift(shift: int) -> np.ndarray:
        products = [
            (block @ x_factor[(rows + shift) % row_count]).ravel()
            for block, rows in zip(y_blocks, groups, strict=True)
        ]
        squared = (y_squared.T @ np.roll(x_squared, -shift, axis=0)).astype(np.float64)
        sums = ((group_errors @ products) ** 2).sum(axis=1)
        return np.append(sums, np.vdot(squared, squared)) - diagonal

    return np.array(run_tasks(sum_shift, list(shifts), n_cores()))


def _factorize_kernel(points: np.ndarray, max_rank: int) -> np.ndarray | None:
    """Return the (n, rank) pivoted Cholesky factor of the kernel; None past `max_rank`."""
    points = points.astype(np.float64)
    factor, residual = np.empty((max_rank, points.shape[1])), np.ones(points.shape[1])
    for rank in range(max_rank):
        pivot = residual.argmax()
        if residual[pivot] < _FACTOR_TOLERANCE:
            kept = factor[:rank].T
            return np.where(abs(kept) < 1e-12, 0, kept).astype(np.float32, order="C")
        column = np.exp(-0.5 * ((points - points[:, pivot, None]) ** 2).sum(axis=0).clip(max=200))
        factor[rank] = (column - factor[:rank, pivot] @ factor[:rank]) / np.sqrt(residual[pivot])
        residual -= factor[rank] ** 2
    return None


def _sum_by_fft(
    y_points: np.ndarray, x_points: np.ndarray, errors: np.ndarray, shifts: np.ndarray
) -> np.ndarray:
    """Return the (shifts, Θ + 1) sums, the squared kernel's last.

    Along one circular diagonal u = t + d, the sum is a cross-correlation in t. The kernels are
    symmetric, so the offsets d up to n/2 cover all pairs.
    """
    from scipy import fft

    row_count, errors = errors.shape[1], errors.astype(np.float32)
    # An FFT of awkward length is slow, so the correlation is then zero-padded and folded.
    is_circular = fft.next_fast_len(row_count) == row_count
    length = row_count if is_circular else fft.next_fast_len(2 * row_count, real=True)
    y_pairs, x_pairs, error_pairs = (
        sliding_window_view(np.tile(values, 2), row_count, axis=1)
        for values in (y_points, x_points, errors)
    )
    block_size, last_offset = max(_BLOCK_ENTRIES // length // 8, 1) * 8, row_count // 2

    def sum_diagonals(starts: np.ndarray) -> np.ndarray:
        spectra = np.zeros((len(errors) + 1, length // 2 + 1), np.complex128)
        for start in starts:
            offsets = slice(start, min(start + block_size, last_offset + 1))
            y_kernel = _evaluate_kernel(y_points[:, None], y_pairs[:, offsets])
            x_kernel = _evaluate_kernel(x_points[:, None], x_pairs[:, offsets])
            # The diagonal at d = n/2 holds each of its pairs twice already.
            is_doubled = 2 * np.arange(offsets.start, offsets.stop)[:, None] < row_count
            weighted = y_kernel * (is_doubled + np.float32(1))
            x_spectrum = fft.rfft(x_kernel, length).conj()
            padded = np.zeros((len(weighted), length), np.float32)
            for index, quantile_errors in enumerate(errors):
                np.multiply(weighted, error_pairs[index, offsets], out=padded[:, :row_count])
                padded[:, :row_count] *= quantile_errors
                spectrum = fft.rfft(padded)
                spectrum *= x_spectrum
                spectra[index] += spectrum.sum(axis=0)
            squares = fft.rfft(weighted * y_kernel, length) * fft.rfft(x_kernel**2, length).conj()
            spectra[-1] += squares.sum(axis=0)
        return spectra

    tasks = np.array_split(np.arange(1, last_offset + 1, block_size), 16)
    sums = fft.irfft(np.sum(run_tasks(sum_diagonals, tasks, n_cores()), axis=0).conj(), length)
    return (sums[:, shifts] + (0 if is_circular else sums[:, shifts - row_count])).T


def _scale_by_bandwidth(lags: np.ndarray, copies: int) -> np.ndarray:
    """Return variables over Silverman's bandwidth, for a kernel in `copies` times as many."""
    dimension, row_count = copies * len(lags), lags.shape[1]
    factor = (4 / ((dimension + 2) * row_count)) ** (1 / (dimension + 4))
    centred = lags - lags.mean(axis=1, keepdims=True)
    return (centred / (factor * lags.std(axis=1, keepdims=True))).astype(np.float32)


def _evaluate_kernel(first: np.ndarray, second: np.ndarray) -> np.ndarray:
    """Return the Gaussian kernel between points whose coordinates are on the first axis."""
    squares = np.square(first[0] - second[0])
    for left, right in zip(first[1:], second[1:], strict=True):
        squares += np.square(left - right)
    squares.clip(0, _MAX_SQUARED_DISTANCE, out=squares)
    squares *= -0.5
    return np.exp(squares, out=squares)
