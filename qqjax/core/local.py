"""The stages of a custom model: a column's rows, its cells, and the plane that stands for each."""

from dataclasses import dataclass
from typing import NamedTuple, cast

import jax
import jax.numpy as jnp
from jax import Array, lax

from qqjax.core.descent import Cell, descend
from qqjax.core.recipe import Recipe
from qqjax.engine.jax_backend import JaxBackend
from qqjax.engine.schedule import Batch, Engine, Figures
from qqjax.solver.backend import namespace
from qqjax.solver.columns import Columns, Tuning, prepare_columns
from qqjax.solver.design import Model
from qqjax.solver.linalg import aliases
from qqjax.solver.losses import check_loss
from qqjax.solver.r_squared import r_squared
from qqjax.solver.rows import Data, Ranked, SortedRows
from qqjax.status import Status

_THIN = 0.01  # of the automatic band, where the built-in fit would be exact
_SIDE_BY_SIDE = 2**22  # the most entries of the Jacobians of cells that are solved together


@dataclass(eq=False)
class Slot:
    """Holds a recipe for compiled code, which is kept under the slot's identity."""

    recipe: Recipe


class Local(NamedTuple):
    """A column's rows in the order of x and the user's units. Those of no weight are made tame."""

    linear: Columns  # supplies the weights, the statuses and the band
    y: Array  # (n,)
    offset: Array  # (n,) x − x_τ
    controls: Array  # (n, k)
    means: Array  # (k,) of the controls, over the whole sample
    width: Array


class Solved(NamedTuple):
    """The cells of one column under one set of row counts; NaN where they failed."""

    values: Array  # (Θ, 2 + k + P): the plane's coefficients, then the model's parameters
    status: Array  # (Θ,)
    steps: Array  # (Θ,)
    r_squared: Array  # (Θ,)


@dataclass(frozen=True)
class Custom:
    """A user's model. See `schedule.Fitter`; its "params" are `Solved.values`.

    The estimate is a batch of draws that counts each row once, so the optimiser compiles once.
    """

    engine: Engine
    rows: SortedRows
    data: Data
    slot: Slot
    start: Array  # (P,)
    batch_size: int

    def prepare(self, x_quantiles: Array, tuning: Tuning) -> Local:
        shared = self.data, self.rows, tuning
        return self.engine.fetch(self.engine.solve(_prepare, x_quantiles, *shared, slot=self.slot))

    def estimate(self, local: Local, y_quantiles: Array, tuning: Tuning) -> tuple[Figures, Solved]:
        xp, shape = namespace(local.y), (len(local.y), len(y_quantiles), len(self.start))
        counts = xp.ones((local.y.shape[1], self.batch_size), xp.uint8)
        once = Batch(counts, xp.zeros((shape[0], self.batch_size), local.y.dtype), 1)
        solved = self._solve(local, xp.broadcast_to(self.start, shape), y_quantiles, once, True)
        solved = jax.tree.map(lambda leaf: leaf[..., 0], solved)
        is_smoothed = (solved.status == Status.OK) & (self.slot.recipe.loss is None)
        width = xp.where(is_smoothed, local.width[:, None], xp.nan)
        places = local.linear.x_values, local.linear.band.n_effective
        return Figures(solved.values, solved.status, solved.r_squared, width, *places), solved

    def refit(self, local: Local, solved: Solved, y_quantiles: Array, batch: Batch) -> Array:
        starts = solved.values[..., -len(self.start) :]
        return self._solve(local, starts, y_quantiles, batch, False).values[..., : batch.size]

    def _solve(
        self, local: Local, starts: Array, levels: Array, batch: Batch, cold: bool
    ) -> Solved:
        shared = self.rows, levels, batch.counts, batch.size, cold
        own = local, starts, batch.shifts
        return self.engine.fetch(self.engine.solve(_solve_batch, own, *shared, slot=self.slot))


def _prepare(
    x_quantile: Array, data: Data, rows: SortedRows, tuning: Tuning, backend: JaxBackend, slot: Slot
) -> Local:
    """Weigh and check the rows at one quantile of x."""
    recipe, weights = slot.recipe, None
    if recipe.weight_function is not None:
        local = recipe.weight_function(rows.ranks, x_quantile[0], tuning.bandwidth)
        # A negative or NaN weight fails the column.
        weights = (rows.weights * jnp.where(jnp.all(local >= 0), local, 0))[None]
    model = Model(recipe.method, 1)
    linear = prepare_columns(x_quantile, rows, tuning, model, backend, weights=weights)
    return build_local(linear, data, rows, linear.problem.weights > 0)


def build_local(linear: Columns, data: Data, rows: SortedRows, used: Array) -> Local:
    """Return a column's rows, with placeholders where the (1, n) mask `used` is False."""
    controls = jnp.where((rows.weights > 0)[:, None], data.controls.T[rows.order], 0)
    means = controls.sum(axis=0, keepdims=True) / rows.n_obs.astype(controls.dtype)
    unit = linear.units.scale * rows.y.spread
    least = 1e3 * linear.units.rounding * rows.y.spread  # a perfect fit has no scale at all
    thin = jnp.maximum(_THIN * linear.band.easy_width * unit, least)
    return Local(
        linear=linear,
        y=jnp.where(used, data.y[rows.order][None], rows.y.centre),
        offset=jnp.where(used, cast(Ranked, rows.x).ascending[None] - linear.x_values[:, None], 0),
        controls=jnp.where(used[..., None], controls[None], means[None]),
        means=means,
        width=jnp.where(linear.band.width > 0, linear.band.width * unit, thin),
    )


def _solve_batch(
    own: tuple[Local, Array, Array],
    rows: SortedRows,
    y_quantiles: Array,
    counts: Array,
    size: Array,
    cold: Array,
    backend: JaxBackend,
    slot: Slot,
) -> Solved:
    """Fit one column from its starts, under each of the first `size` sets of (n, B) counts."""
    local, starts, shifts = own

    @jax.jit  # traced once, used twice
    def solve(draw: Array) -> Solved:
        drawn = counts[:, draw].astype(local.y.dtype), shifts[0, draw]
        return _solve_cells(slot.recipe, local, rows, y_quantiles, starts[0], *drawn, cold, backend)

    def record(draw: Array, solved: Solved) -> Solved:
        return jax.tree.map(lambda old, new: old.at[0, ..., draw].set(new), solved, solve(draw))

    shapes = jax.eval_shape(solve, jnp.int32(0))
    blank = jax.tree.map(
        lambda leaf: jnp.zeros((1, *leaf.shape, counts.shape[1]), leaf.dtype), shapes
    )
    return lax.fori_loop(jnp.int32(0), jnp.asarray(size, jnp.int32), record, blank)


def _solve_cells(
    recipe: Recipe,
    local: Local,
    rows: SortedRows,
    y_quantiles: Array,
    starts: Array,
    counts: Array,
    shift: Array,
    cold: Array,
    backend: JaxBackend,
) -> Solved:
    """Fit a column from (Θ, P) starts, under (n,) row counts.

    `cold` marks the estimate, as against a draw that starts from it. A start of NaN fails at once.
    """
    one = jax.tree.map(lambda leaf: leaf[0], local)
    weights, identified = reweight_rows(one, counts, backend)
    valid = (y_quantiles > 0) & (y_quantiles < 1)
    status = jnp.where(valid, one.linear.checks.status, int(Status.TOO_FEW_OBSERVATIONS))
    starts = jnp.where(((status == Status.OK) & identified[1])[:, None], starts, jnp.nan)

    def solve(own: tuple[Array, Array]) -> tuple[Array, ...]:
        theta, start = own
        cell = build_cell(recipe, one, rows, weights, theta)
        params, converged, steps = descend(cell, recipe.search, start, cold)
        plane = compute_tangent_plane(recipe, params, one, rows, shift)
        loss = weights @ check_loss(one.y - cell.predict(params), theta)
        values = jnp.append(jnp.where(identified, plane, jnp.nan), params)
        return values, converged & jnp.isfinite(plane).all(), steps, loss

    together = starts.size * len(counts) <= _SIDE_BY_SIDE
    own = y_quantiles, starts
    values, ok, steps, loss = jax.vmap(solve)(own) if together else lax.map(solve, own)
    failure = jnp.where(status == Status.OK, int(Status.NOT_CONVERGED), status)
    fit = r_squared(loss[None] / rows.y.spread, weights[None], rows, y_quantiles, backend)[0]
    return Solved(
        values=jnp.where(ok[:, None], values, jnp.nan),
        status=jnp.where(ok, int(Status.OK), failure),
        steps=steps,
        r_squared=jnp.where(ok & (recipe.loss is None), fit, jnp.nan),
    )


def reweight_rows(local: Local, counts: Array, backend: JaxBackend) -> tuple[Array, Array]:
    """Return one column's (n,) weights under row counts, and the (2 + k,) identified terms."""
    weights, checks = local.linear.problem.weights, local.linear.checks
    identified = aliases(checks.probe * counts[None] @ checks.probe.T, backend)[0]
    return weights * counts / (weights @ counts), checks.identified & identified


def build_cell(
    recipe: Recipe, local: Local, rows: SortedRows, weights: Array, y_quantile: Array
) -> Cell:
    """Return the objective of one cell, as a function of the (P,) flattened parameters."""
    dtype, unravel = local.y.dtype, recipe.search.unravel

    def predict(params: Array) -> Array:
        return recipe.model(unravel(params), local.offset, local.controls).astype(dtype)

    def compute_penalty(params: Array) -> Array:
        return jnp.asarray(0 if recipe.penalty is None else recipe.penalty(unravel(params)), dtype)

    scale = jnp.maximum(local.linear.units.scale * rows.y.spread, local.width)
    return Cell(
        predict=predict,
        penalty=compute_penalty,
        y=local.y,
        weights=weights,
        quantile=y_quantile,
        width=local.width if recipe.loss is None else scale,
        scale=scale,
        n_effective=local.linear.band.n_effective,
        loss=recipe.loss,
    )


def compute_tangent_plane(
    recipe: Recipe, params: Array, local: Local, rows: SortedRows, shift: Array
) -> Array:
    """Return the (2 + k,) coefficients of the plane that touches a model at x_τ + `shift`.

    It touches at the controls' means, since at zero a curved model may be far from any data.
    """
    problem, units = local.linear.problem, local.linear.units

    def evaluate_model(point: Array) -> Array:
        values = recipe.model(recipe.search.unravel(params), point[:1], point[None, 1:])
        return values[0].astype(point.dtype)

    value, slopes = jax.value_and_grad(evaluate_model)(jnp.append(shift, local.means))
    terms = jnp.column_stack([local.offset, local.controls - local.means[None]])
    # A slope held at zero by a constraint only tends to it. Left so, its noise would earn stars.
    effects = jnp.abs(slopes) * (problem.weights @ jnp.abs(terms))
    slopes = jnp.where(effects < 1e-6 * local.width, 0, slopes)
    plane = jnp.append(value - slopes[1:] @ local.means, slopes)

    # A control that the column cannot identify hands its part to the terms that it repeats.
    heights = (value + terms @ slopes - rows.y.centre) / rows.y.spread
    projected = units.transform.T @ (problem.table[:-1] @ (problem.weights * heights))
    return jnp.where(
        local.linear.checks.identified.all(), plane, units.to_user @ projected + units.offset
    )
