"""A user's model, checked, and known again by what it computes."""

import hashlib
import pickle
from collections.abc import Callable, Hashable, Iterator
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array
from jax.extend.core import Literal, jaxprs_in_params
from jax.flatten_util import ravel_pytree

from qqjax.core.arguments import check_output_shape, check_weight_function
from qqjax.core.descent import Search
from qqjax.inputs.options import number_or_choice, whole_number
from qqjax.solver.design import Model
from qqjax.solver.rows import Data

_IN_THE_PROGRAM = 1024  # bytes. JAX copies an array of up to this size into the code that reads it


class Recipe(NamedTuple):
    """The user's functions and choices, all static."""

    model: Callable[[Any, Array, Array], Array]
    penalty: Callable[[Any], Array] | None
    loss: Callable[[Array, Array], Array] | None
    weight_function: Callable[[Array, Array, Array], Array] | None
    method: str
    search: Search


def make_recipe(
    model: Callable,
    params: Any,
    data: Data,
    penalty: Callable | None,
    loss: Callable | None,
    weight_function: Callable | None,
    optimizer: Any,
    method: str,
    max_steps: int,
    tolerance: float,
) -> tuple[Recipe, Array]:
    """Check the user's functions on shapes alone. Returns the recipe and the (P,) start."""
    method, dtype = Model.of(method, 1).method, data.y.dtype
    if optimizer is not None and not hasattr(optimizer, "update"):
        raise TypeError(f"optimizer must be like optax.adam(0.01), not {optimizer!r}.")
    try:
        params = jax.tree.map(lambda leaf: jnp.asarray(leaf, dtype), params)
    except (TypeError, ValueError) as error:
        raise TypeError(f"params must be a pytree of numbers: {error}") from error
    start, unravel = ravel_pytree(params)
    if not start.size:
        raise ValueError("params is empty, so there is nothing to fit.")

    check_output_shape("model", model, data.y.shape, params, data.x, data.controls.T)
    if penalty is not None:
        check_output_shape("penalty", penalty, (), params)
    if loss is not None:
        check_output_shape("loss", loss, data.y.shape, data.y, start[0])
    if weight_function is not None:
        check_weight_function(weight_function, method, data.x)
    tolerance = float(number_or_choice(tolerance, "tolerance", ()))
    search = Search(optimizer, unravel, whole_number(max_steps, "max_steps", 1), tolerance)
    return Recipe(model, penalty, loss, weight_function, method, search), start


def fingerprint(recipe: Recipe, start: Array, data: Data) -> tuple:
    """Return a key that is equal for recipes that compute the same, on rows of this shape.

    A function's identity would not do: it may read a global that has changed since, and a lambda
    is new at every call.
    """
    unravel, optimizer = recipe.search.unravel, recipe.search.optimizer

    def everything(start: Array, offset: Array, controls: Array) -> list:
        params = unravel(start)
        point = params, offset
        values: list = [jax.jvp(lambda p, x: recipe.model(p, x, controls), point, point)]
        values.append(recipe.model(params, offset[:1], controls[:1]))
        if recipe.penalty is not None:
            values.append(jax.jvp(recipe.penalty, (params,), (params,)))
        if recipe.loss is not None:
            values.append(jax.jvp(recipe.loss, (offset, offset[0]), (offset, offset[0])))
        if recipe.weight_function is not None:
            values.append(recipe.weight_function(offset, offset[0], offset[-1]))
        if optimizer is not None:
            import optax

            extras = {
                "value": start[0],
                "grad": params,
                "value_fn": lambda p: ravel_pytree(p)[0][0],
            }
            update = optax.with_extra_args_support(optimizer).update
            values.append(update(params, optimizer.init(params), params, **extras))
        return values

    traced = jax.jit(everything).trace(start, data.x, data.controls.T)
    program = traced.lower().as_text(), tuple(_read_from_outside(traced.jaxpr))
    parts = recipe.penalty, recipe.loss, recipe.weight_function, optimizer
    given = tuple(part is None for part in parts)
    return program, given, recipe.method, recipe.search.max_steps, recipe.search.tolerance


def _read_from_outside(jaxpr: Any) -> Iterator[Hashable]:
    """Identify what a program's text may leave out: its arrays and its calls back into Python."""
    yield from map(_identify, getattr(jaxpr, "consts", ()))
    for equation in jaxpr.eqns:
        yield from (_identify(atom.val) for atom in equation.invars if isinstance(atom, Literal))
        if "callback" in equation.params:
            yield equation.params["callback"]
        for inner in jaxprs_in_params(equation.params):
            yield from _read_from_outside(inner)


def _identify(constant: Any) -> Hashable:
    if isinstance(constant, Array):  # pickle also takes random keys, which NumPy does not
        return hashlib.sha256(pickle.dumps(constant)).digest()
    values = np.asarray(constant)
    # Compiled code may read a larger one in place, so an equal one elsewhere is not the same.
    address = values.ctypes.data if values.nbytes > _IN_THE_PROGRAM else None
    return hashlib.sha256(values.tobytes()).digest(), address
