"""Checks on arrays that were computed elsewhere, on their way into a result."""

from collections.abc import Sequence
from typing import Any

import numpy as np

from qqjax.inference.freedom import MIN_CLUSTERS, MIN_DRAWS, tail_freedom
from qqjax.inputs.options import quantile_grid, whole_number
from qqjax.output.settings import Settings
from qqjax.status import STATUS_NAMES

# Student's t is normal to rounding here, and unlike infinity this has a harmonic mean.
_NORMAL_LIMIT = 1e15


def build_result_fields(arguments: dict[str, Any], x_name: str) -> dict[str, Any]:
    """Return the fields of a result, from the arguments of `QQResult.from_arrays`."""
    defaults: dict[str, Any] = {"n_obs": 0, "settings": Settings()}
    # A GridFit is recognised by an attribute, because importing its class would import JAX.
    if hasattr(fit := arguments["params"], "summary") and hasattr(fit, "layout"):
        defaults, arguments = _unpack_grid_fit(fit, x_name), arguments | {"params": None}
    merged = arguments | defaults | {k: v for k, v in arguments.items() if v is not None}
    names = "settings", "term_freedom", "x_minimum", "covariate_means"
    unchecked = {name: merged.pop(name, None) for name in names}
    return _check_arrays(**merged, x_name=x_name) | unchecked


def _unpack_grid_fit(fit: Any, x_name: str) -> dict[str, Any]:
    """Return the arguments of `QQResult.from_arrays` that a `core.GridFit` holds."""
    layout, summary = fit.layout, fit.summary
    if np.ndim(fit.params) != 3:
        raise ValueError(f"params is a batch of fits, of shape {fit.params.shape}. Pass one.")
    names = "params", "y_quantiles", "x_quantiles", "draws", "status", "smoothing_width"
    arrays = {name: np.asarray(getattr(fit, name)) for name in (*names, "n_effective")}
    if np.isnan(np.append(arrays["y_quantiles"], arrays["x_quantiles"])).any():
        raise ValueError("The GridFit has cells with Status.INVALID_INPUT. Check its arguments.")
    for name in ("y_quantiles", "x_quantiles"):
        # Through the shortest decimal, so that a float32 0.1 is matched by the level 0.1.
        arrays[name] = arrays[name].astype(str).astype(float)
    controls = [f"control_{index + 1}" for index in range(layout.n_controls)]
    moderators = [f"moderator_{index + 1}" for index in range(layout.n_moderators)]
    products = [f"{x_name}:{name}" for name in moderators] + [f"{x_name}^2"] * (layout.degree - 1)
    method = "custom" if layout.has_ranks or layout.has_weight_function else layout.method
    bandwidth = float(fit.bandwidth) if method == "kernel" else None
    draw_count = len(fit.draws)
    has_inference = draw_count >= MIN_DRAWS and summary.n_clusters >= MIN_CLUSTERS
    return arrays | {
        "terms": ("intercept", x_name, *controls, *moderators, *products),
        # With other ranks than those of x, x_τ does not say which column predicts a value of x.
        "x_values": None if layout.has_ranks else fit.x_values,
        "degrees_of_freedom": tail_freedom(
            arrays["y_quantiles"], arrays["n_effective"], float(summary.n_blocks)
        ),
        "term_freedom": np.full(fit.params.shape, draw_count - 1.0 if has_inference else np.nan),
        "n_obs": int(summary.n_obs),
        "settings": Settings(method, layout.degree, bandwidth),
        "x_minimum": float(summary.x_minimum),
        "covariate_means": _floats(summary.covariate_means, "covariate_means"),
    }


def _check_arrays(
    params: Any,
    y_quantiles: Any,
    x_quantiles: Any,
    *,
    draws: Any,
    status: Any,
    terms: Sequence[str] | None,
    n_obs: int,
    x_name: str,
    **optional: Any,
) -> dict[str, Any]:
    """Return checked copies of the arrays."""
    y_quantiles = quantile_grid(y_quantiles, "y_quantiles")
    x_quantiles = quantile_grid(x_quantiles, "x_quantiles")
    grid = (len(y_quantiles), len(x_quantiles))
    params, draws = _estimates(params, draws, grid)
    status = _status(status, np.isnan(params[..., :2][..., -1]))
    fields = {
        name: _broadcast(value, name, grid[1:] if name in ("x_values", "n_effective") else grid)
        for name, value in optional.items()
    }
    freedom = fields["degrees_of_freedom"]
    if optional["degrees_of_freedom"] is None:
        rows = np.nan_to_num(fields["n_effective"], nan=_NORMAL_LIMIT)
        freedom = tail_freedom(y_quantiles, rows)
    fields["degrees_of_freedom"] = np.where(status == "ok", freedom.clip(max=_NORMAL_LIMIT), np.nan)
    failed = ~np.isin(status, ("ok", "degenerate"))
    params[failed] = draws[:, failed] = fields["r_squared"][failed] = np.nan
    return fields | {
        "params": params,
        "draws": draws,
        "status": status,
        "terms": _terms(terms, params.shape[-1], x_name),
        "y_quantiles": y_quantiles,
        "x_quantiles": x_quantiles,
        "n_obs": whole_number(n_obs, "n_obs", 0),
        "x_name": x_name,
    }


def _floats(value: Any, name: str) -> np.ndarray:
    try:
        return np.array(np.asarray(value), dtype=np.float64)
    except (TypeError, ValueError) as error:
        raise TypeError(f"{name} must be an array of numbers: {error}") from error


def _estimates(params: Any, draws: Any, grid: tuple[int, int]) -> tuple[np.ndarray, np.ndarray]:
    params = _floats(params, "params")
    if params.ndim not in (2, 3) or params.shape[:2] != grid or not params.size:
        raise ValueError(
            f"params has shape {params.shape}, but {grid[0]} y_quantiles and {grid[1]} x_quantiles "
            f"need {grid} or ({grid[0]}, {grid[1]}, terms)."
        )
    draws = np.empty((0, *params.shape)) if draws is None else _floats(draws, "draws")
    if draws.shape[1:] != params.shape:
        raise ValueError(
            f"draws has shape {draws.shape}, but must be a stack of arrays with the shape of "
            f"params, {params.shape}, along its first axis."
        )
    if np.isinf(params).any() or np.isinf(draws).any():
        raise ValueError("params and draws must be finite. Mark a failed cell or draw with NaN.")
    return (params, draws) if params.ndim == 3 else (params[..., None], draws[..., None])


def _status(status: Any, missing: np.ndarray) -> np.ndarray:
    if status is None:
        return np.where(missing, "not_converged", "ok")
    status = np.asarray(status)
    if status.shape != missing.shape:
        raise ValueError(f"status has shape {status.shape}, but the grid is {missing.shape}.")
    coded = status.dtype.kind in "iu"
    status = status if coded else status.astype(str)
    unknown = status[~np.isin(status, range(len(STATUS_NAMES)) if coded else STATUS_NAMES)]
    if unknown.size:
        known = ", ".join(f"{name!r} ({code})" for code, name in enumerate(STATUS_NAMES))
        raise ValueError(f"status holds {unknown[0].item()!r}, which is none of {known}.")
    status = np.array(STATUS_NAMES)[status] if coded else status
    if (missing & (status == "ok")).any():
        raise ValueError("status is 'ok' in a cell whose slope is NaN.")
    return status


def _broadcast(value: Any, name: str, shape: tuple[int, ...]) -> np.ndarray:
    array = _floats(np.nan if value is None else value, name)
    try:
        return np.broadcast_to(array, shape).copy()
    except ValueError:
        raise ValueError(f"{name} has shape {array.shape}, but the grid needs {shape}.") from None


def _terms(terms: Sequence[str] | None, count: int, x_name: str) -> tuple[str, ...]:
    if terms is None:
        others = (f"term_{position}" for position in range(2, count))
        terms = (x_name,) if count == 1 else ("intercept", x_name, *others)
    names = (terms,) if isinstance(terms, str) else tuple(map(str, terms))
    if len(names) != count or len(set(names)) != count or not all(names):
        raise ValueError(f"terms must be {count} distinct names, one for each term, not {names}.")
    return names
