"""The weights and the terms of the regressions at some quantiles of x."""

from typing import NamedTuple

from qqjax.inputs.options import choice, whole_number
from qqjax.solver.backend import Array, Backend, namespace
from qqjax.solver.linalg import across_terms, epsilon
from qqjax.solver.rows import SortedRows
from qqjax.solver.weights import kernel_weights, subset_weights

# Rows with less than this share of the heaviest row's weight do not identify a term.
_NO_WEIGHT = 1e-7


class Model(NamedTuple):
    """The static choices. Method "global" is plain quantile regression, on the controls alone."""

    method: str
    degree: int
    intercept: bool = True  # only a global model may go without

    @classmethod
    def of(cls, method: str, degree: int | None) -> "Model":
        """Check the user's choices, and fill in the default degree."""
        method = choice(method, "method", ("kernel", "subset"))
        if degree is None:
            return cls(method, 2 if method == "kernel" else 1)
        if whole_number(degree, "degree", 1) > 2:
            raise ValueError(f"degree must be 1 or 2, not {degree!r}.")
        return cls(method, int(degree))

    @property
    def local(self) -> bool:
        return self.method != "global"

    def n_terms(self, n_controls: int, n_moderators: int) -> int:
        return self.intercept + self.local * self.degree + n_controls + 2 * n_moderators


def local_weights(rows: SortedRows, x_quantiles: Array, bandwidth: Array, method: str) -> Array:
    """Return each row's (C, n) weight in the columns at `x_quantiles`."""
    xp = namespace(rows.weights)
    levels, weights = x_quantiles[:, None], xp.atleast_2d(rows.weights)
    if method == "kernel":
        return weights * kernel_weights(xp.atleast_2d(rows.ranks), levels, bandwidth)
    if rows.x is None:
        return weights
    # Places are compared rather than values, so that rounding cannot drop the row at x_τ.
    last = levels * (rows.n_obs.reshape(-1, 1) - 1).astype(levels.dtype) * (1 + 4 * epsilon(levels))
    return weights * subset_weights(xp.atleast_2d(rows.x.first_tie).astype(levels.dtype), last)


def standardised_design(rows: SortedRows, origins: Array, model: Model, backend: Backend) -> Array:
    """Return the (C, p, n) design, with x measured from each of the (C,) `origins`."""
    xp, present, covariates = backend.xp, rows.weights > 0, rows.covariates.values
    covariates = xp.broadcast_to(covariates, (len(origins), *covariates.shape[-2:]))
    ones = xp.ones((len(origins), 1, present.shape[-1]), origins.dtype)
    if rows.x is None:
        return xp.concatenate([ones, covariates], axis=1) if model.intercept else covariates
    spread = backend.constant(rows.x.spread).reshape(-1, 1)
    offset = (xp.atleast_2d(rows.x.ascending) - origins[:, None]) / spread
    offset = xp.where(xp.atleast_2d(present), offset, 0)[:, None]
    moderators = xp.broadcast_to(rows.moderators, (len(origins), *rows.moderators.shape[-2:]))
    terms = [ones, offset, covariates, offset * moderators]
    return xp.concatenate([*terms, offset**2] if model.degree == 2 else terms, axis=1)


def probe_design(design: Array, relative_weights: Array) -> Array:
    """Return the design as the test of rank sees it: weighty rows, shrunk to entries up to 1.

    The rank stays, and no outlier can hide it.
    """
    xp = namespace(design)
    largest = across_terms(xp.maximum, abs(design).swapaxes(0, 1)).clip(1, xp.inf)
    return design * xp.where(relative_weights > _NO_WEIGHT, 1 / largest, 0)[:, None]


def term_units(rows: SortedRows, model: Model, backend: Backend) -> tuple[Array, Array]:
    """Return the centres of the terms over their spreads, and the spreads, each (..., p)."""
    xp, (_, centres, spreads) = backend.xp, rows.covariates
    one = xp.ones((*spreads.shape[:-1], 1), spreads.dtype)
    before, after = [one][: model.intercept], []
    if rows.x is not None:
        x_spread = backend.constant(rows.x.spread)[..., None] * one
        before.append(x_spread)
        control_count = spreads.shape[-1] - rows.moderators.shape[-2]
        after = [x_spread * spreads[..., control_count:], x_spread**2]
    after = after[: model.degree]
    centres = [*(0 * part for part in before), centres / spreads, *(0 * part for part in after)]
    return xp.concatenate(centres, -1), xp.concatenate([*before, spreads, *after], -1)
