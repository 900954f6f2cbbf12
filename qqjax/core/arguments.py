"""The arguments of a grid. Shapes are checked at trace time, and values become statuses."""

import functools
from collections.abc import Callable
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array
from jax.typing import ArrayLike

from qqjax.core.ranks import differentiate_ranks
from qqjax.engine.jax_backend import JaxBackend, full_precision
from qqjax.inputs.options import choice
from qqjax.solver.columns import Tuning
from qqjax.solver.resampling import SCHEMES, Resampling
from qqjax.solver.rows import Data, sort_rows
from qqjax.solver.weights import default_bandwidth
from qqjax.status import Status

WeightFunction = Callable[[Array, Array, Array], Array]


class GridProblem(NamedTuple):
    """A grid's arguments in one floating-point type.

    Invalid values are replaced by finite placeholders and flagged. They therefore get a zero
    derivative, and put no NaN into that of any other cell or sample.
    """

    data: Data
    y_quantiles: Array  # (Θ,)
    x_quantiles: Array  # (T,)
    bandwidth: Array
    smoothing: Array | None  # None selects the default rule
    min_obs: Array
    ranks: Array | None  # (n,), to use instead of those of x
    column_weights: Array | None  # (T, n), from a weight function
    valid_y_quantiles: Array  # (Θ,)
    valid_columns: Array  # (T,); all False if an argument that every cell uses is invalid
    has_rows: Array  # whether any row has a positive weight

    def get_tuning(self) -> Tuning:
        """Return the solver's options. Call it under `jit`: its NaN would trip `debug_nans`."""
        automatic = jnp.full_like(self.bandwidth, jnp.nan)
        smoothing = automatic if self.smoothing is None else self.smoothing
        return Tuning(self.bandwidth, smoothing, self.min_obs)

    def mask_quantiles(self) -> tuple[Array, Array]:
        """Return θ and τ with −1 where there is nothing to fit, which the solver skips."""
        return (
            jnp.where(self.valid_y_quantiles, self.y_quantiles, -1),
            jnp.where(self.valid_columns & self.has_rows, self.x_quantiles, -1),
        )

    def mask_status(self, status: Array) -> Array:
        """Return the solver's (Θ, T) codes with `INVALID_INPUT` where an argument is invalid."""
        valid = self.valid_y_quantiles[:, None] & self.valid_columns[None]
        return jnp.where(valid, status, int(Status.INVALID_INPUT))

    def mask_columns(self, x_values: Array, n_effective: Array) -> tuple[Array, Array]:
        """Return (T,) x_τ and effective rows, without the values that came from placeholders."""
        return (
            jnp.where(self.valid_columns & self.has_rows, x_values, jnp.nan),
            jnp.where(self.valid_columns, jnp.where(self.has_rows, n_effective, 0), jnp.nan),
        )


def use_solver_config(function: Callable) -> Callable:
    """Trace a function with exact matrix products and standard dtype promotion."""

    @functools.wraps(function)
    def configured(*arguments: Any, **keywords: Any) -> Any:
        with jax.numpy_dtype_promotion("standard"):
            return function(*arguments, **keywords)

    return full_precision(configured)


def select_backend(n_rows: int) -> JaxBackend:
    """Return the layout for JAX's default platform."""
    return JaxBackend.on(jax.default_backend(), n_rows + -n_rows % 128)


@use_solver_config
def build_problem(
    y: ArrayLike,
    x: ArrayLike,
    y_quantiles: ArrayLike,
    x_quantiles: ArrayLike,
    *,
    controls: ArrayLike | None,
    moderators: ArrayLike | None,
    weights: ArrayLike | None,
    ranks: ArrayLike | None,
    weight_function: WeightFunction | None,
    method: str,
    bandwidth: ArrayLike | str,
    smoothing: ArrayLike | str,
    min_obs: ArrayLike,
    valid: ArrayLike = True,
) -> GridProblem:
    """Check and convert the arguments of `fit_grid`. `valid` is that of the caller's others."""
    data = convert_data(y, x, controls, moderators, weights)
    dtype, shape = data.y.dtype, data.y.shape
    problem = _replace_invalid_values(
        data,
        _convert_quantiles(y_quantiles, "y_quantiles", dtype),
        _convert_quantiles(x_quantiles, "x_quantiles", dtype),
        _convert_width(bandwidth, "bandwidth", dtype),
        _convert_width(smoothing, "smoothing", dtype),
        convert_array(min_obs, "min_obs", dtype, ()),
        None if ranks is None else convert_array(ranks, "ranks", dtype, shape),
        valid,
    )
    if weight_function is None:
        return problem
    check_weight_function(weight_function, method, problem.data.x)
    # Evaluated outside the solver's `jit`, so that it may close over differentiated values.
    row_ranks = _compute_ranks(problem.data) if problem.ranks is None else problem.ranks
    evaluate = jax.vmap(lambda level: weight_function(row_ranks, level, problem.bandwidth))
    return _add_column_weights(problem, jnp.asarray(evaluate(problem.x_quantiles), dtype))


def compute_ranks(values: ArrayLike, weights: ArrayLike | None = None) -> Array:
    """Return the (n,) ranks (mid-rank − ½) / n that the kernel uses, for `fit_grid(ranks=)`.

    The derivative is that of a smoothed distribution function, as for x in `fit_grid`.

    Args:
        values: (n,) values of any variable. If one is not finite, every rank is NaN.
        weights: (n,). A row of zero weight is absent, and gets the rank ½.
    """
    if jnp.ndim(values) != 1:
        raise ValueError(f"values must have shape (n,), not {jnp.shape(values)}.")
    return _compute_ranks(convert_data(values, values, None, None, weights))


@jax.jit
@use_solver_config
def _compute_ranks(data: Data) -> Array:
    present = data.weights > 0
    valid = jnp.all(jnp.isfinite(data.x) | ~present)
    usable = valid & present.any()
    rows = sort_rows(_replace_rows(data, usable), select_backend(len(present)))
    assert rows.x is not None
    ranks = differentiate_ranks(rows.ranks, rows.x.ascending, rows.n_obs)
    ranks = jnp.zeros_like(ranks).at[rows.order].set(ranks, unique_indices=True)
    return jnp.where(valid, jnp.where(present, ranks, 0.5), jnp.nan)


def convert_data(y: Any, x: Any, controls: Any, moderators: Any, weights: Any) -> Data:
    """Return the arguments as `Data` of one floating-point type, after checking their shapes."""
    y, x = jnp.asarray(y), jnp.asarray(x)
    dtype = jnp.float32 if y.dtype == x.dtype == jnp.float32 else jnp.result_type(float)
    if y.ndim != 1 or x.shape != y.shape or not y.size:
        raise ValueError(f"y and x must both have shape (n,), not {y.shape} and {x.shape}.")
    weights = jnp.ones(len(y), dtype) if weights is None else jnp.asarray(weights, dtype)
    if weights.shape not in {y.shape, (len(y), 1)}:
        raise ValueError(f"weights must have shape {y.shape}, not {weights.shape}.")
    return Data(
        y.astype(dtype),
        x.astype(dtype),
        convert_covariates(controls, "controls", dtype, len(y)),
        convert_covariates(moderators, "moderators", dtype, len(y)),
        weights.reshape(len(y)),
    )


def convert_covariates(values: Any, name: str, dtype: Any, n_rows: int) -> Array:
    """Return None, or (n,) or (n, k) values, as a (k, n) array."""
    array = jnp.zeros((n_rows, 0), dtype) if values is None else jnp.asarray(values, dtype)
    if array.ndim not in {1, 2} or len(array) != n_rows:
        raise ValueError(f"{name} must have {n_rows} rows, but its shape is {array.shape}.")
    return jnp.atleast_2d(array.T)


def convert_array(values: Any, name: str, dtype: Any, shape: tuple[int, ...]) -> Array:
    """Return an array of `dtype`, after checking that it has `shape`."""
    array = jnp.asarray(values, dtype)
    if array.shape != shape:
        expected = f"have shape {shape}" if shape else "be a scalar"
        raise ValueError(f"{name} must {expected}, but its shape is {array.shape}.")
    return array


def check_output_shape(name: str, function: Callable, shape: tuple, *arguments: Any) -> None:
    """Raise an error unless the user's function returns `shape` for these arguments."""
    if not callable(function):
        raise TypeError(f"{name} must be a function, not a {type(function).__name__}.")
    returned = jax.eval_shape(lambda *given: jnp.asarray(function(*given)), *arguments).shape
    if returned != shape:
        expected = f"a value for each row, of shape {shape}" if shape else "one number"
        raise ValueError(f"{name} must return {expected}, but its result has shape {returned}.")


def check_weight_function(weight_function: WeightFunction, method: str, x: Array) -> None:
    """Raise an error unless `weight_function` can replace the kernel for rows like `x`."""
    if method != "kernel":
        raise ValueError('weight_function replaces the kernel, so method must be "kernel".')
    scalar = jax.ShapeDtypeStruct((), x.dtype)
    check_output_shape("weight_function", weight_function, x.shape, x, scalar, scalar)


@use_solver_config
def build_resampling(
    key: Any, n_obs: int, scheme: str, block_length: ArrayLike | None, cluster: ArrayLike | None
) -> tuple[Resampling, Array]:
    """Return the plan of a bootstrap scheme, and whether its values are valid."""
    choice(scheme, "bootstrap", SCHEMES)
    if (scheme in {"stationary", "block"}) != (block_length is not None):
        raise ValueError(
            'block_length goes with bootstrap="stationary" or "block", and only those.'
        )
    if (scheme == "cluster") != (cluster is not None):
        raise ValueError('cluster goes with bootstrap="cluster", and only that.')
    units = jnp.arange(n_obs) if cluster is None else cluster
    length = 1 if block_length is None else block_length
    plan, valid = _replace_invalid_resampling(
        convert_array(units, "cluster", None, (n_obs,)),
        convert_array(length, "block_length", jnp.float32, ()),
    )
    return plan._replace(key=key), valid


@jax.jit
def _replace_invalid_resampling(units: Array, block_length: Array) -> tuple[Resampling, Array]:
    n_obs, codes = len(units), units.astype(jnp.int32)
    valid = jnp.all((codes == units) & (codes >= 0) & (codes < n_obs))
    valid &= (block_length >= 1) & (block_length <= n_obs)
    codes = jnp.where(valid, codes, jnp.arange(n_obs, dtype=jnp.int32))
    length = jax.lax.stop_gradient(jnp.where(valid, block_length, 1))
    return Resampling(None, codes.max() + 1, length, codes), valid


def _convert_quantiles(quantiles: ArrayLike, name: str, dtype: Any) -> Array:
    levels = jnp.atleast_1d(jnp.asarray(quantiles, dtype))
    if levels.ndim != 1 or not levels.size:
        raise ValueError(f"{name} must be a flat list, but its shape is {levels.shape}.")
    return levels


def _convert_width(width: ArrayLike | str, name: str, dtype: Any) -> Array | None:
    if not isinstance(width, str):
        return convert_array(width, name, dtype, ())
    if width != "auto":
        raise ValueError(f'{name} must be a number or "auto", not {width!r}.')
    return None


@jax.jit
def _replace_invalid_values(
    data: Data,
    y_quantiles: Array,
    x_quantiles: Array,
    bandwidth: Array | None,
    smoothing: Array | None,
    min_obs: Array,
    ranks: Array | None,
    valid: Array,
) -> GridProblem:
    present = data.weights > 0
    valid_rows = jnp.isfinite(jnp.vstack(data[:4])).all(axis=0)
    if ranks is not None:
        valid_rows &= (ranks >= 0) & (ranks <= 1)
    valid &= jnp.all((data.weights == 0) | (present & valid_rows & jnp.isfinite(data.weights)))
    valid &= min_obs >= 0
    if bandwidth is not None:
        valid &= bandwidth > 0
    if smoothing is not None:
        valid &= (smoothing >= 0) & jnp.isfinite(smoothing)

    usable = valid & present.any()
    data = _replace_rows(data, usable)
    default = default_bandwidth(jnp.sum(data.weights > 0).astype(data.y.dtype))
    valid_y, valid_x = ((levels > 0) & (levels < 1) for levels in (y_quantiles, x_quantiles))
    return GridProblem(
        data=data,
        y_quantiles=jnp.where(valid_y, y_quantiles, 0.5),
        x_quantiles=jnp.where(valid_x, x_quantiles, 0.5),
        bandwidth=default if bandwidth is None else jnp.where(usable, bandwidth, default),
        smoothing=None if smoothing is None else jnp.where(usable, smoothing, 1),
        min_obs=jnp.where(usable, min_obs, 0),
        ranks=None if ranks is None else jnp.where(usable & present, ranks, 0.5),
        column_weights=None,
        valid_y_quantiles=valid_y,
        valid_columns=valid_x & valid,
        has_rows=present.any(),
    )


def _replace_rows(data: Data, usable: Array) -> Data:
    """Return `data` with finite placeholders in absent rows, or in all rows if not `usable`."""
    kept = usable & (data.weights > 0)
    placeholder = jnp.arange(len(kept), dtype=data.y.dtype)
    y, x = (jnp.where(kept, values, placeholder) for values in data[:2])
    controls, moderators = (jnp.where(kept[None], values, 0) for values in data[2:4])
    return Data(y, x, controls, moderators, jnp.where(usable, data.weights, 1))


@jax.jit
def _add_column_weights(problem: GridProblem, weights: Array) -> GridProblem:
    weights = jnp.where((problem.data.weights > 0)[None], weights, 0)
    valid = jnp.all((weights >= 0) & jnp.isfinite(weights), axis=1)
    return problem._replace(
        column_weights=jnp.where(valid[:, None], weights, 0),
        valid_columns=problem.valid_columns & (valid | ~problem.has_rows),
    )
