"""One cell of a user's model, minimised by optax.

The search runs in rounds. Each begins by measuring the objective's curvature in the parameters,
which serves twice. It whitens them for L-BFGS, so that their units do not matter. And it turns the
gradient into a distance from the minimum in standard errors, by which any optimiser is judged.
"""

from collections.abc import Callable
from typing import Any, NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array, lax
from jax.flatten_util import ravel_pytree

from qqjax.solver.losses import score_and_curvature, smoothed_loss
from qqjax.solver.newton import FIRM_DAMPING

_ROUND = 30  # steps
_NARROWING = 8  # each round on the way to the final band divides the width by this or more
_FAR = 1e4  # widths; a residual beyond this is cut short, or it would drown the loss in rounding


class Cell(NamedTuple):
    """Minimise Σ weights·smoothed_loss(y − predict(β), quantile, width) + penalty(β).

    With a `loss` of the user's own, `width` is only the unit in which residuals are measured.
    """

    predict: Callable[[Array], Array]  # (P,) -> (n,)
    penalty: Callable[[Array], Array]
    y: Array
    weights: Array  # summing to 1
    quantile: Array
    width: Array
    scale: Array  # of the residuals of a good fit
    n_effective: Array
    loss: Callable[[Array, Array], Array] | None  # of residuals and θ, elementwise

    def compute_loss_unit(self) -> Array:
        """Return the divisor of the objective that gives its slope a range of 1 over ± `width`."""
        if self.loss is None:
            return self.width
        slopes = self.compute_slopes(jnp.stack([self.width, -self.width]))
        return self.width * abs(slopes).sum()

    def compute_slopes(self, residuals: Array) -> Array:
        """Return the derivative of the user's loss at each residual."""
        loss = cast(Callable, self.loss)
        return jax.grad(lambda values: loss(values, self.quantile).sum())(residuals)


class Search(NamedTuple):
    """How to look for the minimum."""

    optimizer: Any  # from optax; None is L-BFGS on whitened parameters
    unravel: Callable[[Array], Any]  # (P,) -> the user's pytree
    max_steps: int
    tolerance: float  # in standard errors


class _Terrain(NamedTuple):
    gradient: Array  # (P,) of `_loss`
    whitening: Array  # (P, P)
    gauge: Array  # (P, P): maps a gradient to standard errors
    responsive: Array  # (P,) whether the objective responds to each parameter
    at_maximum: Array  # (P,) whether it is at a maximum in each, as the square of 0 can be


class _State(NamedTuple):
    params: Array  # (P,)
    memory: Any  # the state of the user's optimiser
    width: Array  # of the last round
    responsive: Array  # (P,) in any round so far
    steps: Array
    converged: Array
    finished: Array


def descend(cell: Cell, search: Search, start: Array, cold: Array) -> tuple[Array, Array, Array]:
    """Return the minimiser (P,), whether it was reached, and the number of steps.

    A `cold` start may be far away. It gets a band wide enough to hold the residuals at first, and
    is solved as closely as rounding allows rather than to the tolerance.
    """
    eps = float(jnp.finfo(start.dtype).eps)

    is_narrowed = search.optimizer is None and cell.loss is None

    def one_round(state: _State) -> _State:
        fitted = cell.predict(state.params)
        width = _next_width(cell, cell.y - fitted, state.width, cold & is_narrowed)
        final = width == cell.width
        # From afar every quantile heads for the median, whose fit does not drift with the width.
        stage = cell._replace(
            width=width, quantile=jnp.where(width > 4 * cell.scale, 0.5, cell.quantile)
        )
        gradient, whitening, gauge, responsive, at_maximum = _measure(stage, state.params, fitted)
        distance = jnp.linalg.norm(jnp.dot(gradient, gauge))
        # A long step can land where a softplus or tanh is flat to rounding, and nothing can be
        # judged. Such a parameter is halved until it responds again.
        lost = state.responsive & ~responsive
        settled = (state.width == cell.width) & (distance < search.tolerance) & ~lost.any()
        finished = settled | ~jnp.isfinite(distance) | (state.steps >= search.max_steps)

        rounding = 4 * eps * jnp.dot(cell.weights, jnp.abs(fitted)) / width * cell.n_effective**0.5
        aim = jnp.where(cold, jnp.maximum(60 * eps**0.5, rounding), jnp.inf)
        aim = jnp.where(final, jnp.minimum(aim, search.tolerance / 2), 0.1)

        def unfinished(gradient: Array, steps: Array) -> Array:
            allowed = (steps < jnp.minimum(state.steps + _ROUND, search.max_steps)) & ~lost.any()
            return ~finished & allowed & (jnp.linalg.norm(jnp.dot(gradient, gauge)) > aim)

        loss = _loss(stage, fitted)
        if search.optimizer is None:
            moved = _whitened_lbfgs(loss, whitening, state, gradient, unfinished)
        else:
            moved = _own_optimiser(
                loss, stage.compute_loss_unit(), search, state, gradient, unfinished
            )
        params, memory, steps = moved
        params, steps = jnp.where(lost, params / 2, params), steps + lost.any()
        converged = settled & ~at_maximum.any()
        return _State(
            params, memory, width, state.responsive | responsive, steps, converged, finished
        )

    memory = None if search.optimizer is None else search.optimizer.init(search.unravel(start))
    no, endless = jnp.asarray(False), jnp.full_like(cell.width, jnp.inf)
    initial = _State(start, memory, endless, jnp.zeros(len(start), bool), jnp.int32(0), no, no)
    end = lax.while_loop(lambda state: ~state.finished, one_round, initial)
    return end.params, end.converged, end.steps


def _next_width(cell: Cell, residuals: Array, previous: Array, widen: Array) -> Array:
    # The geometric mean is the cheapest scale that an outlier cannot carry away.
    typical = jnp.exp(jnp.dot(cell.weights, jnp.log(jnp.abs(residuals) + cell.width)))
    width = jnp.minimum(previous / _NARROWING, 2 * typical)
    return jnp.where(widen & (width > cell.width), width, cell.width)


def _loss(cell: Cell, fitted: Array) -> Callable[[Array], Array]:
    """Return the objective over its unit, less a constant, near the parameters of `fitted`."""
    anchored = jnp.clip((cell.y - fitted) / cell.width, -_FAR, _FAR)
    unit = cell.compute_loss_unit()

    def loss(params: Array) -> Array:
        if cell.loss is None:
            scaled = anchored - (cell.predict(params) - fitted) / cell.width
            losses = smoothed_loss(scaled, cell.quantile, 1.0)
        else:
            losses = cell.loss(cell.y - cell.predict(params), cell.quantile) / unit
        return jnp.dot(cell.weights, losses) + cell.penalty(params) / unit

    return loss


def _measure(cell: Cell, params: Array, fitted: Array) -> _Terrain:
    """Take the slope and the curvature of the objective, the latter as Gauss and Newton would."""

    def derivatives(direction: Array) -> tuple[Array, Array]:
        def slope(at: Array) -> Array:
            return jax.jvp(cell.predict, (at,), (direction,))[1] / cell.width

        return jax.jvp(slope, (params,), (direction,))

    jacobian, bends = jax.vmap(derivatives)(jnp.eye(len(params), dtype=params.dtype))  # (P, n)
    unit = cell.compute_loss_unit()
    scores, curvatures, score_variance = _differentiate_loss(cell, cell.y - fitted)
    pulls, curvatures = cell.weights * scores, cell.weights * curvatures
    gradient = jax.grad(cell.penalty)(params) / unit - jnp.dot(jacobian, pulls)
    hessian = jnp.dot(jacobian * curvatures[None], jacobian.T)
    hessian += jax.hessian(cell.penalty)(params) / unit
    # Steps are short wherever the model bends. But only an upward bend marks a minimum: a slope
    # that softplus has flattened, and that the data pull away from zero, has not converged.
    extras = jnp.stack([jnp.dot(jnp.abs(bends), jnp.abs(pulls)), -jnp.dot(bends, pulls)])
    whitening, gauge = jax.vmap(lambda extra: _inverse_root(hessian + jnp.diag(extra)))(
        jnp.maximum(extras, 0)
    )
    precision = curvatures.sum() * cell.n_effective / score_variance
    responsive = jnp.abs(jnp.diagonal(hessian)) > float(jnp.finfo(params.dtype).tiny) ** 0.7
    return _Terrain(
        gradient, whitening, gauge * jnp.sqrt(precision), responsive, ~responsive & (extras[1] < 0)
    )


def _differentiate_loss(cell: Cell, residuals: Array) -> tuple[Array, Array, Array]:
    """Return the loss's slopes and damped curvatures in units of `width`, and a slope's variance.

    The variance is that of a slope that takes only its values at ± `width`, and has mean 0.
    """
    scaled = residuals / cell.width
    if cell.loss is None:
        variance = cell.quantile * (1 - cell.quantile)
        return *score_and_curvature(scaled, cell.quantile, FIRM_DAMPING), variance
    factor = cell.width / cell.compute_loss_unit()
    tangent = jnp.full_like(residuals, cell.width)
    slopes, curvatures = jax.jvp(cell.compute_slopes, (residuals,), (tangent,))
    variance = abs(factor * cell.compute_slopes(jnp.stack([cell.width, -cell.width]))).prod()
    damping = FIRM_DAMPING / abs(scaled).clip(1)
    return factor * slopes, factor * abs(curvatures) + damping, variance


def _inverse_root(matrix: Array) -> Array:
    """Return R with R·R' the inverse of a symmetric matrix, its eigenvalues made positive."""
    sizes = jnp.abs(jnp.diagonal(matrix))
    units = lax.rsqrt(jnp.where(sizes > 0, sizes, 1))
    values, vectors = jnp.linalg.eigh(units[:, None] * matrix * units[None])
    floor = 100 * float(jnp.finfo(matrix.dtype).eps)
    return units[:, None] * vectors * lax.rsqrt(jnp.abs(values) + floor)[None]


def _whitened_lbfgs(
    loss: Callable, whitening: Array, state: _State, gradient: Array, unfinished: Callable
) -> tuple[Array, None, Array]:
    """Run a fresh L-BFGS on the whitened departure from the round's start."""
    import optax

    def place(move: Array) -> Array:
        return state.params + jnp.dot(whitening, move)

    optimizer, origin = optax.lbfgs(), jnp.zeros_like(state.params)
    move, _, steps = _iterate(
        optimizer, loss, place, origin, optimizer.init(origin), state.steps, gradient, unfinished
    )
    return place(move), None, steps


def _own_optimiser(
    loss: Callable,
    unit: Array,
    search: Search,
    state: _State,
    gradient: Array,
    unfinished: Callable,
) -> tuple[Array, Any, Array]:
    """Run the user's optimiser on the pytree and the objective as the user wrote them."""
    import optax

    def place(tree: Any) -> Array:
        return ravel_pytree(tree)[0]

    tree, memory, steps = _iterate(
        optax.with_extra_args_support(search.optimizer),
        lambda params: unit * loss(params),
        place,
        search.unravel(state.params),
        state.memory,
        state.steps,
        gradient * unit,
        lambda gradient, steps: unfinished(gradient / unit, steps),
    )
    return place(tree), memory, steps


def _iterate(
    optimizer: Any,
    loss: Callable[[Array], Array],
    place: Callable[[Any], Array],
    point: Any,
    memory: Any,
    steps: Array,
    gradient: Array,
    unfinished: Callable[[Array, Array], Array],
) -> tuple[Any, Any, Array]:
    """Step a point, which `place` maps to the parameters of `loss`, while `unfinished`."""
    import optax

    def step(carry: tuple) -> tuple:
        point, memory, steps, value, gradient = carry
        (slope,) = jax.vjp(place, point)[1](gradient)
        updates, memory = optimizer.update(
            slope, memory, point, value=value, grad=slope, value_fn=lambda at: loss(place(at))
        )
        point = optax.apply_updates(point, updates)
        return point, memory, steps + 1, *jax.value_and_grad(loss)(place(point))

    initial = point, memory, steps, loss(place(point)), gradient
    return lax.while_loop(lambda carry: unfinished(carry[4], carry[2]), step, initial)[:3]
