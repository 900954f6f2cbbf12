"""Ranks and quantiles of x that keep their sample values and have smoothed derivatives.

A sample rank is a step function of x, and a sample quantile follows two rows. Their literal
derivatives hold only until two rows swap, and do not converge to those of the population. Each
function here returns the sample value with the derivative of a smooth estimate of the same
quantity. All take O(n) time on sorted rows, and are exact under x → a·x + b.
"""

from typing import NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from qqjax.solver.losses import score_and_curvature
from qqjax.solver.rows import interpolate

# Half-widths of the kernels for x_τ and for a subset's boundary, on the scale of ranks and in units
# of n^(−1/5)·√(τ(1 − τ)). Chosen by `python benchmarks/gradients.py tuning`.
QUANTILE_WIDTH, STEP_WIDTH = 1.0, 0.5
# On the logit scale. A wider kernel would reach from an extreme τ into the centre of x.
_MAX_LOGIT_WIDTH = 2.0


class SampleQuantile(NamedTuple):
    """A quantile of x, and the derivative of the quantile function there."""

    value: Array
    sparsity: Array  # dQ/dτ; 0 inside a point mass


@jax.custom_jvp
def attach_derivative(value: Array, surrogate: Array) -> Array:
    """Return `value` with the derivatives of `surrogate`, which must be finite."""
    return value


@attach_derivative.defjvp
def _select_tangent(primals: tuple, tangents: tuple) -> tuple[Array, Array]:
    # Arithmetic and not a recursive call: inside a loop, JAX would drop the rule at second order.
    value, surrogate = primals
    return lax.stop_gradient(value) + (surrogate - lax.stop_gradient(surrogate)), tangents[1]


def differentiate_ranks(ranks: Array, ascending: Array, n_obs: Array) -> Array:
    """Return the (n,) mid-ranks of sorted values with the derivative f(x)·(dx − E[dx | x]).

    Rows are grouped into about 1.6·√n bins, each two standard errors of a sample quantile wide.
    The surrogate rank is linear between the means of the bins on either side of a row's own.
    Tied rows share a bin, so the result does not depend on their order.
    """
    dtype, n_rows = ranks.dtype, len(ranks)
    present = jnp.arange(n_rows, dtype=jnp.int32) < n_obs
    ranks, max_bins = lax.stop_gradient(ranks), int(1.6 * n_rows**0.5) + 2
    angles = jnp.arcsin(jnp.sqrt(jnp.where(present, ranks, 1)))
    codes = jnp.floor(jnp.sqrt(n_obs.astype(dtype)) * angles)
    starts_bin = present & (jnp.diff(codes, prepend=codes[:1]) > 0)
    bins = jnp.cumsum(starts_bin, dtype=jnp.int32)

    def sum_bins(values: Array) -> Array:
        masked = jnp.where(present, values, 0)
        return jax.ops.segment_sum(masked, bins, max_bins, indices_are_sorted=True)

    bin_sizes = jnp.maximum(sum_bins(jnp.ones_like(ranks)), 1)
    mean_values, mean_ranks = sum_bins(ascending) / bin_sizes, sum_bins(ranks) / bin_sizes
    indices = jnp.arange(max_bins, dtype=jnp.int32)
    lower, upper = jnp.maximum(indices - 1, 0), jnp.minimum(indices + 1, bins[-1])
    spacing = mean_values[upper] - mean_values[lower]
    density = (mean_ranks[upper] - mean_ranks[lower]) / jnp.where(spacing > 0, spacing, jnp.inf)
    surrogate = density[bins] * (ascending - mean_values[lower][bins])
    return attach_derivative(ranks, jnp.where(present, surrogate, 0))


def differentiate_quantile(ascending: Array, n_obs: Array, quantile: Array) -> SampleQuantile:
    """Return one sample quantile, with the derivatives of a local linear fit of x on logit(rank).

    The logit scale makes the quantile functions of common distributions nearly linear, so the
    bias of the derivative in τ stays small in the tails.
    """
    size = n_obs.astype(ascending.dtype)
    value = lax.stop_gradient(interpolate(ascending, n_obs, quantile[None])[0])
    level = (quantile * (size - 1) + 0.5) / size
    width = _compute_logit_width(level, size, QUANTILE_WIDTH)
    # The kernel covers at most about n^(4/5) rows, so a slice of a fixed length holds them all.
    length = min(int(QUANTILE_WIDTH * len(ascending) ** 0.8) + 16, len(ascending))
    start = (size * jax.nn.sigmoid(_compute_logit(level) - width)).astype(jnp.int32)
    start = jnp.minimum(start, len(ascending) - length)
    indices = start + jnp.arange(length, dtype=jnp.int32)
    ascending, present = lax.dynamic_slice(ascending, [start], [length]), indices < n_obs
    positions = jnp.where(present, (indices.astype(size.dtype) + 0.5) / size, 0.5)
    distances = _compute_logit(positions) - _compute_logit(level)
    scaled = (distances / width).clip(-1, 1)
    kernel = jnp.where(present, (1 - scaled**2) ** 2, 0)

    terms = jnp.stack([jnp.ones_like(distances), distances, ascending - value])
    (total, first, level_sum), (_, second, cross) = (terms[:2] * kernel[None]) @ terms.T
    determinant = total * second - first**2
    slope = (total * cross - first * level_sum) / jnp.where(determinant > 0, determinant, jnp.inf)
    fitted = (level_sum - slope * first) / total
    # The second term scales the gap between the fit and the sample quantile along with x.
    surrogate = fitted - lax.stop_gradient(fitted) * _normalize(slope)
    return SampleQuantile(attach_derivative(value, surrogate), slope / (level * (1 - level)))


def differentiate_subset(members: Array, ranks: Array, n_obs: Array, quantile: Array) -> Array:
    """Return the (n,) indicator `members` of ranks ≤ τ, with the derivatives of a smooth step."""
    size = n_obs.astype(ranks.dtype)
    inside = (ranks > 0) & (ranks < 1)
    distances = _compute_logit(quantile) - _compute_logit(jnp.where(inside, ranks, 0.5))
    step = score_and_curvature(distances / _compute_logit_width(quantile, size, STEP_WIDTH))[0]
    return attach_derivative(members.astype(ranks.dtype), jnp.where(inside, step, 0))


def differentiate_shifts(shifts: Array, members: Array, counts: Array, sparsity: Array) -> Array:
    """Return the (B,) `x_shifts` of one τ, with the derivatives of their Bahadur representation.

    Args:
        shifts: Each draw's x_τ less the sample's.
        members: (n,) from `differentiate_subset`, less its mean.
        counts: (n, B) row counts.
        sparsity: dQ/dτ at τ.
    """
    excess = members @ counts / jnp.maximum(counts.sum(axis=0), 1)
    surrogate = lax.stop_gradient(jnp.nan_to_num(shifts)) * _normalize(sparsity)
    return attach_derivative(shifts, surrogate - lax.stop_gradient(sparsity) * excess)


def _compute_logit(level: Array) -> Array:
    return jnp.log(level / (1 - level))


def _compute_logit_width(level: Array, size: Array, multiple: float) -> Array:
    width = multiple * size**-0.2 * lax.rsqrt(level * (1 - level))
    return lax.stop_gradient(jnp.minimum(width, _MAX_LOGIT_WIDTH))


def _normalize(scale: Array) -> Array:
    """Return 1 with the derivative of log(scale), or 0 where `scale` is not positive."""
    return scale / lax.stop_gradient(jnp.where(scale > 0, scale, jnp.inf))
