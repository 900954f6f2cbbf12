"""Exact fits on long samples, from the rows near a known plane (Portnoy and Koenker 1997).

An exact fit lies close to the smoothed one, and a draw close to its estimate. So most rows stay on
their side of that plane, and their loss is linear. They are held there, as one constant gradient.
Any that have crossed at the end join the near rows for another round. If that fails too, the fit
is made on all rows, so the answer is the same either way.

Tied rows on the plane may be too many to keep. Any score between θ − 1 and θ is a subgradient for
them, so they are held at their scores in a thin smoothed fit, and must end on the plane.
"""

import math
from typing import NamedTuple

import numpy as np

from qqjax.solver.backend import Array, Backend, tree_map
from qqjax.solver.conditioning import combined, squared_lengths
from qqjax.solver.lanes import Block, Problem, Queue, TermSizes, Window, choose, row_noise
from qqjax.solver.losses import score_and_curvature
from qqjax.solver.newton import Plan, minimise_smoothed
from qqjax.solver.simplex import PLACEHOLDER, Vertex, minimise_exact, unsolved

FEWEST_ROWS = 8192  # from this many, leaving rows out repays compiling a second solver
# A draw moves its plane past about √(n·p) rows for each standard deviation. This many times that
# are kept. The step from a smoothed fit to the exact one is shorter.
NEAR_A_DRAW, _NEAR_AN_ESTIMATE = 6, 1.5
_ROUNDS = 3
_THIN = 1 / 200  # of the usual band, which leaves in it a few rows for each term, and the ties
_NO_BAND = 1e-15
_ON_THE_PLANE = 1e-10


class _Planes(NamedTuple):
    """Where each cell's rows are near, and the band within which they are tied."""

    params: Array  # (C, Θ, p)
    band: Array  # (C,)


def exact_estimates(
    problem: Problem, sizes: TermSizes, queue: Queue, plan: Plan, backend: Backend
) -> Vertex:
    """Carry the wanted estimates from their smoothed fits by `plan` to exact ones."""
    xp, n_near = backend.xp, _how_many(problem, queue, _NEAR_AN_ESTIMATE, backend)
    if not n_near:
        return minimise_exact(problem, sizes.absolute, queue, backend)
    width = _THIN * plan.easy_width
    thin = Plan(width, plan.easy_width, plan.n_effective, 0.01 + 0 * width, 15 + 0 * plan.max_steps)

    def attempt(carry: tuple[Vertex, Queue, Array]) -> tuple[Vertex, Queue, Array]:
        vertex, rest, turn = carry
        retried = rest._replace(wanted=rest.wanted & (turn > 0))
        rest = rest._replace(start=minimise_smoothed(problem, sizes, retried, thin, backend).params)
        planes = _Planes(rest.start[..., 0], xp.where(turn > 0, width, _NO_BAND))
        near = _cell_by_cell(problem, sizes.absolute, rest, planes, n_near, backend)
        rest = rest._replace(wanted=rest.wanted & ~near.converged)
        return choose(near.converged, near, vertex), rest, turn + 1

    initial = unsolved(queue), queue, np.int32(0)
    near, rest, _ = backend.loop(lambda at: at[1].wanted.any() & (at[2] < 2), attempt, initial)
    return choose(rest.wanted, minimise_exact(problem, sizes.absolute, rest, backend), near)


def exact_draws(
    problem: Problem, sizes: Array, queue: Queue, estimates: Array, backend: Backend
) -> Vertex:
    """Carry the wanted draws to exact fits, which lie near the (C, Θ, p) `estimates`."""
    near = unsolved(queue)
    if n_near := _how_many(problem, queue, NEAR_A_DRAW, backend):
        planes = _Planes(estimates, _NO_BAND + 0 * estimates[:, 0, 0])
        near = _cell_by_cell(problem, sizes, queue, planes, n_near, backend)
    rest = queue._replace(wanted=queue.wanted & ~near.converged)
    return choose(
        near.converged, near, minimise_exact(problem, sizes, rest, backend, rare=n_near > 0)
    )


def _how_many(problem: Problem, queue: Queue, multiple: float, backend: Backend) -> int:
    """Return how many rows to keep, in whole blocks; or 0 if leaving rows out would not pay."""
    n_terms, n_rows = problem.design.shape[1:]
    n_near = 256 * math.ceil(multiple * math.sqrt(n_rows * n_terms) / 256)
    long = n_rows * queue.start.shape[-1] >= backend.long_pass
    return n_near if long and n_rows >= max(FEWEST_ROWS, 2 * n_near) else 0


def _cell_by_cell(
    problem: Problem, sizes: Array, queue: Queue, planes: _Planes, n_near: int, backend: Backend
) -> Vertex:
    """Solve each cell on its own near rows."""
    xp, (n_columns, n_cells) = backend.xp, queue.wanted.shape[:2]
    places = xp.arange(problem.weights.shape[1], dtype=xp.int32)[None]
    inside = (places >= problem.window.first[:, None]) & (places < problem.window.stop[:, None])
    columns = problem._replace(weights=xp.where(inside, problem.weights, 0), counts=None)
    by_column = columns, squared_lengths(problem.design), sizes, planes.band

    def solve(cell: Array) -> Vertex:
        column, row = cell // n_cells, cell % n_cells
        own, leverage, own_sizes, band = tree_map(lambda leaf: leaf[column][None], by_column)
        start, wanted, plane = (
            leaf[column, row][None, None] for leaf in (queue.start, queue.wanted, planes.params)
        )
        fits = Queue(start, queue.quantiles[row][None], wanted)
        own = own._replace(counts=problem.counts)
        return _in_rounds(own, leverage[0], own_sizes, fits, _Planes(plane, band), n_near, backend)

    found = backend.each(solve, n_columns * n_cells)
    return tree_map(lambda leaf: leaf.reshape(n_columns, n_cells, *leaf.shape[3:]), found)


def _in_rounds(
    problem: Problem,
    leverage: Array,
    sizes: Array,
    queue: Queue,
    plane: _Planes,
    n_near: int,
    backend: Backend,
) -> Vertex:
    """Solve one cell of one column, adding the rows that cross to those that are near."""
    xp, weights, level = backend.xp, problem.weights[0], queue.quantiles[0]
    # A plane in the tail moves past fewer rows, as the binomial's deviation does.
    n_at_first = 256 * xp.ceil(n_near / 256 * xp.sqrt(4 * level * (1 - level))).clip(1)

    def attempt(carry: tuple[Vertex, Array, Array]) -> tuple[Vertex, Array, Array]:
        _, crossed_before, rounds_left = carry
        residuals = problem.table[0, -1] - combined(plane.params[0], problem.design)[0]
        sides = (residuals / plane.band).clip(-1, 1)
        # Chance picks among the rows in the band, so that those kept span every direction.
        chance = row_noise(xp.arange(len(sides), dtype=xp.int32), sides.dtype) + 0.5
        distance = xp.where(abs(sides) < 1, plane.band * chance, residuals) ** 2 / leverage
        distance = xp.where(crossed_before, -1, xp.where(weights > 0, distance, xp.inf))
        near = backend.smallest(distance.astype(xp.float32), n_near)
        n_used = xp.where(rounds_left == _ROUNDS, n_at_first, n_near).astype(xp.int32)
        used = xp.arange(n_near, dtype=xp.int32) < n_used
        far = problem._replace(
            weights=backend.cleared(weights, xp.where(used, near, near[0]))[None]
        )

        vertex = _on_near_rows(problem, far, (near, used), sides, sizes, queue, backend)
        crossed = _crossed(far, sides, vertex.params[0, 0], backend)
        n_crossed, solved = crossed.sum(dtype=xp.int32), vertex.converged | ~queue.wanted
        hopeful = solved.all() & (n_crossed > 0) & (2 * n_crossed < n_near)
        vertex = vertex._replace(converged=vertex.converged & (n_crossed == 0))
        return vertex, crossed | crossed_before, xp.where(hopeful, rounds_left - 1, 0)

    rounds = _ROUNDS * queue.wanted.any().astype(xp.int32)
    initial = unsolved(queue), xp.zeros(len(weights), bool), rounds
    return backend.loop(lambda carry: carry[2] > 0, attempt, initial)[0]


def _on_near_rows(
    problem: Problem,
    far: Problem,
    rows: tuple[Array, Array],
    sides: Array,
    sizes: Array,
    queue: Queue,
    backend: Backend,
) -> Vertex:
    """Solve on the near rows, with those of `far` held on their `sides` of the plane.

    `rows` is their places, nearest first, and which of those to use.
    """
    xp, (near, used) = backend.xp, rows

    def pull(block: Block, counts: Array | None) -> Array:
        scores = score_and_curvature(block.of(sides), queue.quantiles)[0]
        if counts is None:
            return block.pulls(scores[:, None])
        return (block.design * (block.weights * scores)[None]) @ counts

    window = Window(xp.zeros(1, xp.int32), used.sum(dtype=xp.int32)[None])
    counts = None if problem.counts is None else problem.counts[near]
    reduced = Problem(
        problem.table[..., near], xp.where(used, problem.weights[0, near], 0)[None], window, counts
    )
    vertex = minimise_exact(
        reduced, sizes, queue._replace(held=backend.sum_rows(pull, far)[:, None]), backend
    )
    basis = xp.where(vertex.basis == PLACEHOLDER, PLACEHOLDER, near[vertex.basis])
    return vertex._replace(basis=basis.astype(xp.int32))


def _crossed(far: Problem, sides: Array, params: Array, backend: Backend) -> Array:
    """Mark the rows whose held score is wrong, in any lane of the (p, lanes) `params`."""

    def flags(block: Block, counts: Array | None) -> Array:
        residuals, side = block.residuals(params), block.of(sides)[:, None]
        wrong = (residuals > _ON_THE_PLANE) & (side < 1) | (residuals < -_ON_THE_PLANE) & (
            side > -1
        )
        wrong = wrong.astype(params.dtype)
        times = (wrong if counts is None else wrong * counts) @ backend.xp.ones_like(params[0])
        return (times > 0) & (block.weights > 0)

    return backend.flag_rows(flags, far)
