"""Checks on the options that the estimators share."""

import functools
import inspect
import math
from collections.abc import Callable, Sequence
from typing import Any, ParamSpec, TypeVar

import numpy as np

from qqjax.inputs.limits import MAX_OPTION_VALUES, MAX_QUANTILES, check_limit
from qqjax.inputs.messages import listing, nearest

Arguments = ParamSpec("Arguments")
Returned = TypeVar("Returned")


def quantile_grid(values: Any, name: str) -> np.ndarray:
    """Return distinct quantile levels inside (0, 1), in the order given.

    None gives 0.05, 0.10, ..., 0.95, and one number gives a grid of one.
    """
    if values is None:
        return np.arange(1, 20) / 20
    grid = np.atleast_1d(values)
    check_limit(f"The length of {name}", len(grid), MAX_QUANTILES)
    if grid.ndim != 1 or (grid.size and grid.dtype.kind not in "iuf"):
        raise TypeError(f"{name} must be a number or a flat list of numbers, not {values!r}.")
    if grid.size == 0:
        raise ValueError(f"{name} is empty. Give at least one quantile, such as 0.5.")
    # A float32 0.1 stands for 0.1, not for 0.10000000149.
    grid = (grid.astype(str) if grid.dtype == np.float32 else grid).astype(np.float64)
    if np.isnan(grid).any():
        raise ValueError(f"{name} holds NaN. Quantiles lie strictly between 0 and 1.")
    outside = grid[(grid <= 0) | (grid >= 1)]
    if outside.size:
        percents = outside[(outside > 1) & (outside < 100)]
        wrong = percents[0] if percents.size else outside[0]
        hint = f" For {wrong:g}%, pass {wrong / 100:g}." if percents.size else ""
        raise ValueError(f"{name} must lie strictly between 0 and 1, but holds {wrong:g}.{hint}")
    ordered = np.sort(grid)
    repeated = ordered[1:][np.diff(ordered) <= 1e-14 * ordered[1:]]
    if repeated.size:
        raise ValueError(f"{name} has {repeated[0]:g} repeated. Give each quantile once.")
    return grid


def choice(value: Any, name: str, allowed: Sequence[str]) -> str:
    """Return `value` if it is one of the allowed words; otherwise suggest the nearest."""
    if isinstance(value, str) and value in allowed:
        return value
    options = listing([*map(repr, allowed)], last="or")
    raise ValueError(f"{name} must be {options}, not {value!r}.{nearest(value, allowed)}")


def whole_number(value: Any, name: str, minimum: int) -> int:
    """Return `value` as an int, from `minimum` to the option's entry in `MAX_OPTION_VALUES`.

    A whole float such as 1e3 counts; True does not.
    """
    number = _scalar(value)
    if number is None:
        raise TypeError(f"{name} must be a whole number, not {value!r}.")
    if (isinstance(number, float) and not number.is_integer()) or number < minimum:
        raise ValueError(f"{name} must be a whole number, {minimum} or more, not {number!r}.")
    if name in MAX_OPTION_VALUES:
        check_limit(name, int(number), MAX_OPTION_VALUES[name])
    return int(number)


def number_or_choice(
    value: Any, name: str, allowed: Sequence[str], *, allow_zero: bool = False
) -> float | str:
    """Return a finite positive number as a float, or one of the allowed words."""
    if isinstance(value, str) and value in allowed:
        return value
    number = _scalar(value)
    if number is not None and math.isfinite(number) and (number >= 0 if allow_zero else number > 0):
        return float(number)
    kinds = [*["0"] * allow_zero, "a finite positive number", *map(repr, allowed)]
    wanted = listing(kinds, last="or")
    error = TypeError if number is None and not isinstance(value, str) else ValueError
    raise error(f"{name} must be {wanted}, not {value!r}.{nearest(value, allowed)}")


def check_verbose(verbose: Any) -> None:
    """Refuse anything but True, False or "auto"."""
    if not isinstance(verbose, int) and verbose != "auto":
        raise ValueError(f"verbose must be True, False or 'auto', not {verbose!r}.")


def check_kind(result: Any, kind: type, maker: str) -> None:
    """Refuse the result of another estimator."""
    if not isinstance(result, kind):
        raise TypeError(f"This takes the result of {maker}, not a {type(result).__name__}.")


def suggest_keywords(function: Callable[Arguments, Returned]) -> Callable[Arguments, Returned]:
    """Turn a misspelt keyword into a TypeError that names the nearest one."""
    parameters = inspect.signature(function).parameters
    if any(parameter.kind is parameter.VAR_KEYWORD for parameter in parameters.values()):
        return function

    @functools.wraps(function)
    def checked(*args: Arguments.args, **kwargs: Arguments.kwargs) -> Returned:
        for keyword in kwargs:
            if keyword not in parameters:
                hint = nearest(keyword, parameters) or f" It takes {', '.join(parameters)}."
                raise TypeError(f"{function.__name__}() has no argument {keyword!r}.{hint}")
        return function(*args, **kwargs)

    return checked


def _scalar(value: Any) -> int | float | None:
    """Unwrap a Python, NumPy or JAX number; anything else is None."""
    if getattr(value, "ndim", None) == 0:
        value = value.item()
    return value if isinstance(value, int | float) and not isinstance(value, bool) else None
