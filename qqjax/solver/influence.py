"""Influence functions: how the weight of each row moves each estimate, to first order.

Multiplying the weight of row t by c_t moves a cell's solution by

    H⁻¹ Σ_t (c_t − 1)·w_t·x_t·ψ(u_t),

where u_t is the residual and ψ the slope of the loss. The loss's own Hessian is noisy, or 0 for an
exact fit, so H is averaged over the sampling distribution of the fit: row t's kernel is widened by
the variance of its fitted value (induced smoothing, Brown and Wang 2005).

Everything here is in the solver's units. `units.to_user_changes` converts the results.
"""

from typing import NamedTuple

from qqjax.solver.backend import Array, Backend, namespace
from qqjax.solver.columns import Band
from qqjax.solver.lanes import Block, Problem
from qqjax.solver.linalg import epsilon, inverse, unpacked, upper_triangle
from qqjax.solver.losses import score_and_curvature

# The half-width of the pilot Hessian's kernel, as a multiple of the default smoothing width.
_PILOT_WIDTH = 3.0
_PILOT_DAMPING = 1e-3  # gives the pilot full rank when no residual lies within that half-width
# The squared half-width of a row's kernel over the variance of its fitted value. 5 would match the
# two variances; a little less overstates a convex tail density less.
_KERNEL_VARIANCE_RATIO = 4.0
# A fit is convex in the score beyond first order, which widens refits by about this times
# (p + 1) / (rows beyond the quantile). `benchmarks/linearized.py constants` derives these values.
_SECOND_ORDER = 0.7


class Sandwich(NamedTuple):
    """The local curvature of each cell's loss."""

    inverse_hessian: Array  # (C, Θ, p, p), with the second-order correction
    covariance: Array  # (C, Θ, p, p) of the solution: that of independent rows × design effect
    pilot_covariance: Array  # the same, from a kernel of one fixed width
    tail_rows: Array  # (C, Θ) effective rows beyond the quantile, over the design effect
    kurtosis: Array  # (C,) the largest of any term, under the squared weights


def estimate_sandwich(
    problem: Problem,
    band: Band,
    solution: Array,
    y_quantiles: Array,
    backend: Backend,
    total_variance: Array | None = None,
) -> Sandwich:
    """Return the inverse Hessians at the (C, Θ, p) `solution`, in two passes over the rows.

    For dependent rows, `total_variance` is the (C, Θ) variance of the sum of the scores, added over
    terms. Its ratio to that of independent rows is the design effect.
    """
    xp, term_count = backend.xp, solution.shape[2]
    first, second = upper_triangle(term_count)
    multiplicity = xp.asarray(2 - (first == second), solution.dtype)
    score_variance = (y_quantiles * (1 - y_quantiles))[None, :, None, None]

    def sum_pilot(block: Block, _: None, params: Array, width: Array) -> tuple[Array, ...]:
        scaled = block.residuals(params.T, 1 / width)
        curvature = score_and_curvature(scaled, damping=_PILOT_DAMPING)[1]
        leverages = block.design * block.design * block.weights[None]
        concentration = (leverages * leverages).sum(axis=1)
        return block.gram(curvature) / width, block.gram(block.weights[:, None]), concentration

    def sum_induced(block: Block, _: None, params: Array, packed: Array, width: Array) -> Array:
        pairs = block.design[first] * block.design[second] * multiplicity[:, None]
        squared_widths = (packed @ pairs).T.clip(0) + (width**2 + epsilon(params) ** 2)
        inverse_widths = 1 / xp.sqrt(squared_widths)
        residuals = block.residuals(params.T)
        # The rows that an exact fit interpolates are a false peak of the density. At half weight,
        # errors match those of refits.
        tolerance = 3 * epsilon(params) ** 0.75 * (width == 0).astype(width.dtype)
        counted = 1 - 0.5 * (abs(residuals) < tolerance).astype(width.dtype)
        curvature = score_and_curvature(residuals * inverse_widths)[1]
        return block.gram(curvature * inverse_widths * counted)

    def invert(packed: Array) -> Array:
        matrices = unpacked(packed.swapaxes(0, 1))
        return inverse(matrices, 100 * epsilon(packed), backend).transpose(2, 3, 0, 1)

    pilot_width = xp.maximum(band.width, _PILOT_WIDTH * band.easy_width)
    pilot, squares, concentration = backend.sum_rows(sum_pilot, problem, solution, pilot_width)
    meat = score_variance * unpacked(squares.swapaxes(0, 1)).transpose(2, 3, 0, 1)
    tail_rows = band.n_effective[:, None] * xp.minimum(y_quantiles, 1 - y_quantiles)[None]
    if total_variance is not None:
        design_effect = (total_variance / xp.trace(meat, axis1=2, axis2=3)).clip(1)
        meat, tail_rows = meat * design_effect[..., None, None], tail_rows / design_effect
    pilot_inverse = invert(pilot)
    pilot_covariance = pilot_inverse @ meat @ pilot_inverse
    packed = _KERNEL_VARIANCE_RATIO * pilot_covariance[:, :, first, second]
    inverted = invert(backend.sum_rows(sum_induced, problem, solution, packed, band.width))
    factor = (1 + _SECOND_ORDER * (term_count + 1) / tail_rows.clip(1))[..., None, None]
    inverted = factor * inverted
    kurtosis = band.n_effective * concentration.max(axis=1)
    return Sandwich(
        inverted, inverted @ meat @ inverted, factor**2 * pilot_covariance, tail_rows, kurtosis
    )


def compute_loss_slopes(block: Block, solution: Array, y_quantiles: Array, widths: Array) -> Array:
    """Return ψ(u_t) as (rows, Θ), for one column's (Θ, p) `solution`.

    A cell whose entry in the (Θ,) `widths` is 0 is exact. The rows that it interpolates get θ − ½.
    """
    inverse_widths = 1 / namespace(solution).maximum(widths, epsilon(solution) ** 0.6)
    scaled = block.residuals(solution.T, inverse_widths[None])
    return score_and_curvature(scaled, y_quantiles[None])[0]


def compute_row_scores(block: Block, solution: Array, y_quantiles: Array, widths: Array) -> Array:
    """Return w_t·x_t·ψ(u_t) as (Θ·p, rows). The arguments are those of `compute_loss_slopes`."""
    slopes = compute_loss_slopes(block, solution, y_quantiles, widths)
    products = slopes.T[:, None] * (block.design * block.weights[None])[None]
    return products.reshape(-1, len(slopes))
