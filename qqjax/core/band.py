"""Uniform confidence bands from a `GridFit`'s draws, by the code of `QQResult.conf_int`."""

import functools

import jax
import jax.numpy as jnp
from jax import Array
from jax.scipy import special

from qqjax.core.arguments import use_solver_config
from qqjax.core.grid import GridFit, check_grid_fit
from qqjax.inference.estimates import (
    centre_draws,
    check_confidence_level,
    compute_band_tail,
    compute_draw_std_error,
)
from qqjax.inference.freedom import MIN_CLUSTERS, MIN_DRAWS, intercept_freedom, tail_freedom


def compute_uniform_band(fit: GridFit, level: float = 0.95) -> tuple[Array, Array]:
    """Return the lower and upper sup-t band of a fit with draws, each (Θ, T, p).

    Each term's band covers all its cells at once with probability `level`. It is differentiable
    through the estimates and the draws. A cell is NaN, with a zero derivative, if its draws do not
    vary, over a tenth of them failed, under one effective row lies beyond θ, or there are under 5
    clusters.

    Args:
        fit: From `bootstrap_grid`, with at least 30 draws.
        level: The confidence level. Static.
    """
    check_grid_fit(fit)
    check_confidence_level(level)
    if len(fit.draws) < MIN_DRAWS:
        raise ValueError(
            f"fit has {len(fit.draws)} draws, and a band needs at least {MIN_DRAWS}. Use "
            "bootstrap_grid with n_boot=500."
        )
    return _compute_band(fit, float(level))


@functools.partial(jax.jit, static_argnames="level")
@use_solver_config
def _compute_band(fit: GridFit, level: float) -> tuple[Array, Array]:
    n_draws, summary = len(fit.draws), fit.summary
    sizes = jnp.nan_to_num(fit.y_quantiles), jnp.nan_to_num(fit.n_effective), summary.n_blocks
    freedom = tail_freedom(*sizes)
    usable = ~jnp.isnan(freedom) & (summary.n_clusters >= MIN_CLUSTERS)
    freedom = jnp.where(usable, freedom, 1)[..., None]
    freedom = jnp.where(jnp.arange(fit.params.shape[2]) == 0, intercept_freedom(freedom), freedom)

    def compute_half_width(value: Array, draws: Array, freedom: Array) -> Array:
        centred, count, squares = centre_draws(draws, value)
        freedom = jnp.minimum(freedom.ravel(), n_draws - 1)
        std_error = compute_draw_std_error(count, squares, n_draws, usable.ravel())
        defined = ~jnp.isnan(std_error)
        std_error = jnp.where(defined, std_error, 1)
        maxima = jnp.where(defined[:, None], abs(centred) / std_error[:, None], 0).max(axis=0)
        member_count = jnp.maximum(defined.sum(), 1).astype(value.dtype)
        tail = compute_band_tail(maxima, member_count, level, special.ndtr)
        half_width = compute_critical_value(freedom, tail) * std_error
        return jnp.where(defined, half_width, jnp.nan).reshape(value.shape)

    half_width = jax.vmap(compute_half_width, -1, -1)(fit.params, fit.draws, freedom)
    defined = ~jnp.isnan(half_width)
    return (
        jnp.where(defined, fit.params - half_width, jnp.nan),
        jnp.where(defined, fit.params + half_width, jnp.nan),
    )


def compute_critical_value(freedom: Array, tail: Array) -> Array:
    """Return the value that Student's t exceeds with probability `tail`, which JAX lacks.

    This is Hill's (1970) approximation, in his notation. For 2 or more degrees of freedom its
    relative error is at most about 1e-3.
    """
    n, two_tails = freedom, 2 * tail
    a = 1 / (n - 0.5)
    b = 48 / a**2
    c = ((20700 * a / b - 98) * a - 16) * a + 96.36
    d = ((94.5 / (b + c) - 3) / b + 1) * jnp.sqrt(a * jnp.pi / 2) * n
    y = (d * two_tails) ** (2 / n)
    is_central = y > 0.05 + a

    z = jnp.where(is_central, special.ndtri(tail), -1)
    c = c + jnp.where(n < 5, 0.3 * (n - 4.5) * (z + 0.6), 0)
    c = (((0.05 * d * z - 5) * z - 7) * z - 2) * z + b + c
    w = (((((0.4 * z**2 + 6.3) * z**2 + 36) * z**2 + 94.5) / c - z**2 - 3) / b + 1) * z
    central = jnp.expm1(a * w**2)

    y = jnp.where(is_central, 0.01, y)
    series = 1 / (((n + 6) / (n * y) - 0.089 * d - 0.822) * (n + 2) * 3) + 0.5 / (n + 4)
    extreme = (series * y - 1) * (n + 1) / (n + 2) + 1 / y
    return jnp.sqrt(n * jnp.where(is_central, central, extreme))
