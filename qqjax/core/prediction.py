"""Conditional quantiles of y from a `GridFit`, by the code of `QQResult.predict`."""

import functools

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from qqjax.core.arguments import convert_array, convert_covariates, use_solver_config
from qqjax.core.grid import GridFit, check_grid_fit
from qqjax.inference.prediction import EXTRAPOLATIONS, LocalPolynomials, evaluate_quantiles
from qqjax.inputs.options import choice
from qqjax.solver.linalg import epsilon


def predict_quantiles(
    fit: GridFit,
    x: ArrayLike,
    *,
    controls: ArrayLike | None = None,
    moderators: ArrayLike | None = None,
    ranks: ArrayLike | None = None,
    extrapolation: str = "linear",
) -> Array:
    """Return the (m, Θ) conditional quantiles of y at new rows, sorted so that they never cross.

    The result is differentiable in the rows, and through `fit` in all arguments of `fit_grid`. It
    is NaN, with a zero derivative, for a row that is not finite, that needs a failed cell, or that
    needs a covariate that its columns could not identify.

    Args:
        fit: From `fit_grid` or `bootstrap_grid`.
        x: (m,) values of the regressor, or one value.
        controls: (m,) or (m, k). By default their means in the fitted sample.
        moderators: Likewise.
        ranks: (m,) ranks of the new rows, which then select the columns in place of x. Required if
            the fit was given `ranks`, and only then.
        extrapolation: Beyond the first and last x_τ: "linear" follows the tangent there, "constant"
            keeps the value there, and "nan" gives NaN. Static.
    """
    check_grid_fit(fit)
    choice(extrapolation, "extrapolation", EXTRAPOLATIONS)
    layout, dtype = fit.layout, fit.params.dtype
    x = jnp.atleast_1d(jnp.asarray(x, dtype))
    if x.ndim != 1:
        raise ValueError(f"x must have shape (m,), not {x.shape}.")
    if layout.has_ranks != (ranks is not None):
        raise ValueError(
            "Pass ranks= for the new rows if the fit was given ranks=, and only then, because they "
            "select the columns in place of x."
        )
    if ranks is not None:
        ranks = convert_array(jnp.atleast_1d(jnp.asarray(ranks)), "ranks", dtype, x.shape)

    def convert(values: ArrayLike | None, name: str, count: int) -> Array | None:
        array = None if values is None else convert_covariates(values, name, dtype, len(x)).T
        if array is not None and array.shape[1] != count:
            raise ValueError(f"{name} has {array.shape[1]} columns, but the fit has {count}.")
        return array

    covariates = (
        convert(controls, "controls", layout.n_controls),
        convert(moderators, "moderators", layout.n_moderators),
    )
    return _predict(fit, x, covariates, ranks, extrapolation)


@functools.partial(jax.jit, static_argnames="extrapolation")
@use_solver_config
def _predict(
    fit: GridFit,
    x: Array,
    covariates: tuple[Array | None, Array | None],
    ranks: Array | None,
    extrapolation: str,
) -> Array:
    layout, summary = fit.layout, fit.summary
    means = jnp.split(summary.covariate_means, [layout.n_controls])
    columns = [
        jnp.broadcast_to(mean[None], (len(x), len(mean))) if given is None else given
        for given, mean in zip(covariates, means, strict=True)
    ]
    polynomials = LocalPolynomials(
        params=fit.params,
        y_quantiles=fit.y_quantiles,
        x_values=fit.x_values,
        moderator_means=means[1],
        quadratic=layout.degree == 2,
        subset_minimum=summary.x_minimum if layout.method == "subset" else None,
    )

    def detect_unidentified(design: Array) -> Array:
        multiply = functools.partial(jnp.einsum, "mtp,tpr->mtr")
        # The square root of the tolerance of `aliases`, which compares sums of squares.
        tolerance = epsilon(design) ** 0.36 * (1 + multiply(abs(design), abs(summary.null_space)))
        return (abs(multiply(design, summary.null_space)) > tolerance).any(axis=2)

    given = any(array is not None for array in covariates)
    return evaluate_quantiles(
        polynomials,
        x,
        jnp.hstack(columns),
        extrapolation,
        detect_unidentified if given else None,
        None if ranks is None else (ranks, fit.x_quantiles),
    )
