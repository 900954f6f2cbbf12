"""Conditional quantiles from a grid of local polynomials, for NumPy and JAX arrays alike.

No NaN enters the arithmetic: missing values are masked at the end, so derivatives stay finite.
"""

from collections.abc import Callable
from typing import Any, NamedTuple

from qqjax.inference.counted import rearranged

EXTRAPOLATIONS = ("nan", "linear", "constant")

Array = Any  # of NumPy or of JAX


class LocalPolynomials(NamedTuple):
    """The fitted cells of a grid, and the layout of their terms."""

    params: Array  # (Θ, T, p); NaN for a failed cell or a dropped term
    y_quantiles: Array  # (Θ,)
    x_values: Array  # (T,)
    moderator_means: Array  # (m,) of the last m covariates, which also multiply the slope
    quadratic: bool
    subset_minimum: Array | None  # the smallest x, if the columns are subsets; None for a kernel

    def get_knots(self) -> tuple[Array, Array]:
        """Return the (T,) finite x_τ, and the mask of the columns that have a fitted cell."""
        xp = self.params.__array_namespace__()
        fitted = xp.isfinite(self.params[..., :2]).all(axis=2).any(axis=0)
        return xp.where(fitted, self.x_values, 0), fitted

    def get_range(self) -> tuple[Array, Array]:
        """Return the range of x that the fitted columns cover."""
        xp, (knots, fitted) = self.params.__array_namespace__(), self.get_knots()
        high = xp.where(fitted.any(), xp.where(fitted, knots, -xp.inf).max(), 0)
        low = xp.where(fitted, knots, high).min()
        return low if self.subset_minimum is None else xp.minimum(self.subset_minimum, low), high

    def detect_outside(self, x: Array) -> Array:
        """Return the mask of the values of x beyond `get_range`, by more than rounding."""
        (low, high), tolerance = self.get_range(), self._get_tolerance()
        return (x < low - tolerance) | (x > high + tolerance)

    def build_design(self, x: Array, covariates: Array, excess: Array) -> Array:
        """Return each column's (m, T, p) terms at x, continued along their tangent by `excess`."""
        xp = self.params.__array_namespace__()
        offsets, excess = (
            x[:, None, None] - self.get_knots()[0][None, :, None],
            excess[:, None, None],
        )
        moderators = covariates[:, covariates.shape[1] - len(self.moderator_means) :]
        terms = [
            xp.ones_like(offsets),
            offsets + excess,
            xp.broadcast_to(covariates[:, None], (*offsets.shape[:2], covariates.shape[1])),
            (offsets + excess) * (moderators - self.moderator_means[None])[:, None],
        ]
        if self.quadratic:
            terms.append(offsets * (offsets + 2 * excess))
        return xp.concatenate(terms, axis=2)

    def compute_column_weights(self, x: Array) -> Array:
        """Return the (m, T) weight of each column at values of x inside `get_range`.

        A kernel fit interpolates between the columns on either side of x. A subset says nothing
        about x above its own x_τ, so the narrowest one that holds x has all the weight. Columns
        with the same x_τ share theirs, and a failed column has none.
        """
        xp, (knots, fitted) = self.params.__array_namespace__(), self.get_knots()
        knots, fitted, x, high = knots[None], fitted[None], x[:, None], self.get_range()[1]

        def share_weight(knot: Array) -> Array:
            members = (fitted & (knots == knot)).astype(knots.dtype)
            return members / xp.maximum(members.sum(axis=1, keepdims=True), 1)

        if self.subset_minimum is not None:
            holds_x = fitted & (knots + self._get_tolerance() >= x)
            return share_weight(xp.where(holds_x, knots, high).min(axis=1, keepdims=True))
        low = self.get_range()[0]
        lower = xp.where(fitted & (knots <= x), knots, low).max(axis=1, keepdims=True)
        upper = xp.where(fitted & (knots > x), knots, high).min(axis=1, keepdims=True)
        fraction = (x - lower) / xp.where(upper > lower, upper - lower, xp.inf)
        return (1 - fraction) * share_weight(lower) + fraction * share_weight(upper)

    def _get_tolerance(self) -> Array:
        return 1e-12 * abs(self.get_knots()[0]).max()


def evaluate_quantiles(
    polynomials: LocalPolynomials,
    x: Array,
    covariates: Array,
    extrapolation: str,
    detect_unidentified: Callable[[Array], Array] | None = None,
    ranks: tuple[Array, Array] | None = None,
) -> Array:
    """Return the (m, Θ) quantiles of y at new rows, sorted so that they never cross.

    Args:
        polynomials: The fit.
        x: (m,) values of the regressor. A row with a value that is not finite is NaN.
        covariates: (m, k) controls, then moderators.
        extrapolation: Beyond the fitted range: "nan", the tangent at its end ("linear"), or the
            value at its end ("constant").
        detect_unidentified: Maps the (m, T, p) design to the (m, T) mask of the rows that need a
            covariate that the column dropped. Those rows are NaN.
        ranks: The rows' (m,) ranks and the (T,) levels τ, if those select the columns and x does
            not. The fitted range is then that of τ, and the nearest column extrapolates.
    """
    params, selector, position = polynomials.params, polynomials, x
    xp = params.__array_namespace__()
    valid = xp.isfinite(x) & xp.isfinite(covariates).all(axis=1)
    if ranks is not None:
        minimum = None if polynomials.subset_minimum is None else xp.zeros((), params.dtype)
        position, selector = ranks[0], selector._replace(x_values=ranks[1], subset_minimum=minimum)
        valid = valid & (position >= 0) & (position <= 1)
    if extrapolation == "nan":
        valid = valid & ~selector.detect_outside(position)
    low, high = selector.get_range()
    x, position = xp.where(valid, x, low), xp.where(valid, position, low)
    position = xp.where(position < low, low, xp.where(position > high, high, position))
    inner = position if ranks is None else x
    excess = x - inner if extrapolation == "linear" else xp.zeros_like(x)
    design = polynomials.build_design(inner, xp.where(valid[:, None], covariates, 0), excess)
    weights = selector.compute_column_weights(position)

    coefficients = xp.where(xp.isnan(params), 0, params).reshape(len(params), -1)
    quantiles = (design * weights[..., None]).reshape(
        len(x), coefficients.shape[1]
    ) @ coefficients.T
    used, failed = weights > 0, xp.isnan(params[..., :2]).any(axis=2)
    if detect_unidentified is not None:
        valid = valid & ~(used & detect_unidentified(design)).any(axis=1)
    missing = used.astype(params.dtype) @ failed.T.astype(params.dtype) > 0
    missing = missing | ~(valid & used.any(axis=1))[:, None]
    return rearranged(xp.where(missing, xp.nan, quantiles), polynomials.y_quantiles)
