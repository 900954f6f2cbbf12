"""Degrees of freedom for bootstrap errors of quantiles. Simulation fixed the constants."""

from typing import Any

import numpy as np

MIN_DRAWS = 30  # for a standard error
MIN_CLUSTERS = 5  # or units or dates, that can be resampled


def tail_freedom(y_quantiles: Any, n_effective: Any, n_blocks: Any = np.inf) -> Any:
    """Return the (Θ, T) degrees of freedom; NaN where under one row lies in the tail.

    The error of a quantile is learnt from the rows beyond it. Resampling blocks or clusters adds
    the noise of having only `n_blocks` of them. The arrays may be NumPy's or JAX's.
    """
    xp = y_quantiles.__array_namespace__()
    tail_rows = xp.minimum(y_quantiles, 1 - y_quantiles)[:, None] * xp.atleast_2d(n_effective)
    enough = tail_rows >= 1 - 1e-9
    return xp.where(enough, 1 / (1 / (3 * xp.where(enough, tail_rows, 1)) + 1 / n_blocks), xp.nan)


def intercept_freedom(freedom: Any) -> Any:
    """Return the fewer degrees of freedom that a local intercept needs.

    A tail quantile that falls short also gets too small an error, so its t ratio is skewed. With
    a slope's degrees of freedom, 95% intervals covered 89% under GARCH errors.
    """
    return freedom ** (2 / 3)
