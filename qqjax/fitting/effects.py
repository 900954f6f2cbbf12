"""What removing fixed effects adds to the errors. The draws themselves hold the effects fixed."""

from collections.abc import Callable, Iterable

import numpy as np

from qqjax.engine.counts import Scheme, drawn_sums
from qqjax.inputs.sample import Sample

Regressions = Callable[[int], tuple[np.ndarray, np.ndarray]]  # the (n, p) design and the weights

# An effect takes up the mean of its rows' noise. With T rows in a level, that pulls a quantile's
# slope towards the mean's by 1.5/T of their gap, and its intercept by 0.5/T, if errors are normal.
_SLOPE_BIAS, _INTERCEPT_BIAS = 1.5, 0.5


def compute_first_stage_shifts(
    sample: Sample,
    scheme: Scheme,
    regressions: Iterable[tuple[np.ndarray, np.ndarray]],
    draw_count: int,
) -> np.ndarray:
    """Return the (B, T, p) first-order effects of each draw's own first stage on T regressions."""
    first_stage = sample.first_step()
    residuals = first_stage.split(sample.y)[1]
    influences = (
        first_stage.pulls(_least_squares(*regression) / sample.weights) * residuals
        for regression in regressions
    )
    return drawn_sums(scheme, influences, draw_count)


def estimate_bias(value: np.ndarray, sample: Sample, regressions: Regressions) -> np.ndarray:
    """Return the likely bias of (Θ, T, p) quantile estimates, from their gap to the means."""
    assert sample.effects is not None
    rates = np.full(value.shape[-1], _SLOPE_BIAS)
    rates[: int(sample.has_intercept)] = _INTERCEPT_BIAS
    shrinkage = np.minimum(rates * sample.effects.n_levels / len(sample.y), 0.75)
    means = [_least_squares(*regressions(column)) @ sample.y for column in range(value.shape[1])]
    return np.nan_to_num(value - means) * shrinkage / (1 - shrinkage)


def _least_squares(design: np.ndarray, weights: np.ndarray) -> np.ndarray:
    """Return the (p, n) matrix (X'WX)⁻¹X'W."""
    roots = np.sqrt(weights)
    scaled = design * roots[:, None]
    sizes = np.maximum(np.linalg.norm(scaled, axis=0), np.finfo(float).tiny)
    return np.linalg.pinv(scaled / sizes, 1e-12) * roots / sizes[:, None]
