"""The check loss, and its convolution with an Epanechnikov kernel."""

import numpy as np

from qqjax.solver.backend import Array, namespace


def check_loss(residual: Array, quantile: Array) -> Array:
    """Return ρ_θ(u) = u·(θ − 1{u < 0}), elementwise."""
    return residual * namespace(residual, quantile).where(residual < 0, quantile - 1, quantile)


def expectile_loss(residual: Array, level: Array) -> Array:
    """Return u²·|θ − 1{u < 0}|, elementwise, whose minimiser is the θ-expectile.

    This is the asymmetric least squares of Newey and Powell (1987). At θ = ½ it gives the mean.
    """
    return residual**2 * namespace(residual, level).where(residual < 0, 1 - level, level)


def smoothed_loss(residual: Array, quantile: Array, width: Array) -> Array:
    """Return the check loss convolved with an Epanechnikov kernel of half-width `width` > 0.

    With v = u / width, this is ρ_θ(u) + width·(1 − |v|)³·(3 + |v|) / 16 for |v| < 1, and ρ_θ(u)
    beyond. A polynomial costs a tenth of a Gaussian, and leaves far rows exactly as they were.
    """
    xp, scaled = namespace(residual, quantile, width), residual / width
    # Written without |v|, whose derivatives at 0 are conventions.
    squared = xp.clip(scaled, -1, 1) ** 2
    inside = (quantile - 0.5) * residual + width * (3 + squared * (6 - squared)) / 16
    return xp.where(xp.abs(scaled) < 1, inside, check_loss(residual, quantile))


def score_and_curvature(
    scaled: Array, quantile: Array = None, damping: Array = None
) -> tuple[Array, Array]:
    """Return the slope ψ(v) of `smoothed_loss` at v = residual / width, and ψ'(v), the kernel K.

    θ is ½ by default, and `damping` λ adds λ / max(|v|, 1) to the curvature. NumPy spends most of
    a bootstrap here, which is why the arrays are reused.
    """
    clipped = scaled.clip(-1, 1)
    score = clipped * clipped
    curvature = score * -0.75
    curvature += 0.75
    score *= -0.25
    score += 0.75
    score *= clipped
    if quantile is not None:
        score += quantile - 0.5
    if damping is not None:
        curvature += damping / abs(scaled).clip(1, np.inf)
    return score, curvature
