"""Small computations on designs, on fitted quantiles, and on resamples given as row counts."""

from typing import Any

import numpy as np


def counted_quantiles(ascending: np.ndarray, counts: np.ndarray, levels: np.ndarray) -> np.ndarray:
    """Return the (B, L) linear-interpolation quantiles of rows that are repeated by `counts`.

    `counts` is (B, n), in the order of `ascending`, which is (B, n) or (n,).
    """
    n_draws, n_rows = counts.shape
    running = np.cumsum(counts, dtype=np.int64)  # through all draws, so that one search serves
    ends = running[n_rows - 1 :: n_rows, None]
    starts = np.concatenate([[[0]], ends[:-1]])
    last = np.maximum(ends - starts - 1, 0)
    position = levels * last
    below = np.floor(position).astype(np.int64)
    draws = np.arange(n_draws)[:, None]
    places = np.searchsorted(running, starts + np.minimum([below, below + 1], last), "right")
    rows = np.minimum(places - n_rows * draws, n_rows - 1)
    low, high = np.broadcast_to(ascending, counts.shape)[draws, rows]
    return low + (position - below) * (high - low)


def orthonormalise(design: np.ndarray, scales: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
    """Return Q and A with Q = (scales·design) @ A and Q'Q = I. Any intercept comes first.

    Coefficients on Q become the user's through A. Centring first keeps a large offset in a
    regressor from costing digits.
    """
    centres = np.append(0, design[:, 1:].mean(axis=0)) * (design[:, 0] == 1).all()
    orthonormal, triangle = np.linalg.qr((design - centres) * scales[:, None])
    back = np.linalg.inv(triangle)
    back[0] -= centres @ back
    return orthonormal, back


def rearranged(quantiles: Any, levels: Any) -> Any:
    """Sort each row of (n, Θ) quantiles to rise with `levels`, leaving NaN where it is.

    This is the rearrangement of Chernozhukov, Fernández-Val and Galichon (2010). The arrays may be
    NumPy's or JAX's.
    """
    xp = quantiles.__array_namespace__()
    order = xp.argsort(levels)
    rising = quantiles[:, order]
    missing = xp.isnan(rising)
    indices = xp.maximum(xp.cumsum(~missing, axis=1) - 1, 0)
    ordered = xp.take_along_axis(xp.sort(xp.where(missing, xp.inf, rising), axis=1), indices, 1)
    return xp.where(missing, xp.nan, ordered)[:, xp.argsort(order)]
