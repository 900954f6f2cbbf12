"""From a nearby point to the exact minimiser of the check loss.

A vertex interpolates p rows, its basis. Releasing one of them while the others stay interpolated
moves along an edge. The loss is piecewise linear there, with a kink wherever another row crosses
the plane, and the kink at which it stops falling joins the basis (Barrodale and Roberts 1973).
A fit ends when no edge descends, which is the optimality condition of the linear program.

The line search needs no sort. One step takes the slope at a trial point and the nearest kink
downhill. Either that kink is the minimum, or it tightens a bracket for the next trial. A kink short
of the minimum will do once the slope has eased, since the loss has fallen all the same.

A fit starts with p placeholders in its basis, each holding one coordinate at no cost. A tiny
jitter of the response, taken out again at the end, keeps tied rows from stalling the search.
"""

import functools
from typing import NamedTuple

from qqjax.solver.backend import Array, Backend, namespace
from qqjax.solver.lanes import Block, Method, Passes, Problem, Queue, choose, row_noise
from qqjax.solver.linalg import across_terms, epsilon, inner

PLACEHOLDER = -1
_ROUNDING = 64  # of epsilon: a sum over rows or terms that is smaller than this is zero
_ROUNDS = 3  # a fit that has drifted starts afresh from its end
# A first trial takes the loss to curve by this times θ(1 − θ). That is under half of the way to its
# minimum, because a step that overshoots cannot pivot. With `_EASED` it saves a tenth of the steps
# at 3 terms, and a third at 20.
_CURVATURE = 4.5
_EASED = 0.85  # of the slope where the search stood


class Vertex(NamedTuple):
    """The end of each fit in a queue."""

    params: Array  # (C, Θ, p, B)
    converged: Array  # (C, Θ, B)
    steps: Array  # (C, Θ, B)
    basis: Array  # (C, Θ, p, B): the interpolated rows, or PLACEHOLDER


class _Basis(NamedTuple):
    params: Array  # (p, lanes)
    rows: Array  # (slots, lanes)
    weights: Array  # (slots, lanes)
    edges: Array  # (p, slots, lanes): raises the fit at one slot's row by 1 and keeps the others


class _Line(NamedTuple):
    """A search along one edge. Slopes are those just inside the bracket."""

    slot: Array  # whose row is released
    side: Array  # +1 where the plane rises through that row, −1 where it falls
    direction: Array  # (p, lanes)
    trial: Array
    low: Array
    low_slope: Array
    high: Array
    high_slope: Array


class _Search(NamedTuple):
    basis: _Basis
    line: _Line
    quantile: Array
    held: Array | None
    jitter: Array
    steps: Array


class _Kink(NamedTuple):
    """The nearest kink downhill from the trial point."""

    row: Array
    found: Array
    x: Array  # (p, lanes): that row's terms
    weight: Array
    rate: Array  # at which the edge raises the fit there
    place: Array  # along the edge
    falling: Array  # whether the loss falls at the trial point
    slope: Array  # on the far side of the kink


def minimise_exact(
    problem: Problem, sizes: Array, queue: Queue, backend: Backend, rare: bool = False
) -> Vertex:
    """Carry the wanted fits from their starts to exact minimisers. The others stay `unsolved`.

    `sizes` is `TermSizes.absolute`. A `rare` call is not worth compiling for speed.
    """
    method = Method(_begin, functools.partial(_advance, backend), uneven=not rare)

    def attempt(carry: tuple[Vertex, Array, int]) -> tuple[Vertex, Array, int]:
        before, wanted, rounds_left = carry
        fits = queue._replace(start=before.params, wanted=wanted)
        vertex = backend.run_lanes(method, problem, fits, sizes, before)
        return vertex, vertex.converged & _drifted(problem, vertex), rounds_left - 1

    initial = unsolved(queue), queue.wanted, _ROUNDS
    vertex, doubtful, _ = backend.loop(lambda at: at[1].any() & (at[2] > 0), attempt, initial)
    return vertex._replace(converged=vertex.converged & ~doubtful)


def _drifted(problem: Problem, vertex: Vertex) -> Array:
    """Mark the fits whose plane has left its basis rows.

    Rounding gathers in the edges, and the very long move that a wild row can cause multiplies it.
    """
    xp, eps, shape = namespace(vertex.params), epsilon(vertex.params), vertex.basis.shape
    places = vertex.basis.clip(0).reshape(shape[0], 1, -1)
    rows = xp.take_along_axis(problem.table, places, 2).reshape(shape[0], -1, *shape[1:])
    terms = rows[:, :-1] * vertex.params.swapaxes(1, 2)[:, :, :, None]
    off = abs(rows[:, -1] - terms.sum(axis=1)) > eps**0.4 + eps**0.6 * abs(terms).sum(axis=1)
    return (off & (vertex.basis != PLACEHOLDER)).any(axis=2)


def unsolved(queue: Queue) -> Vertex:
    """Return the outcome of fits that have taken no step."""
    xp = namespace(queue.start)
    steps = xp.zeros(queue.wanted.shape, xp.int32)
    return Vertex(queue.start, steps > 0, steps, xp.full(queue.start.shape, PLACEHOLDER, xp.int32))


def _begin(sizes: Array, start: Array, quantile: Array, held: Array | None) -> _Search:
    xp, eps = namespace(start), epsilon(start)
    zero, zeros = xp.zeros_like(quantile), xp.zeros_like(start)
    none = xp.zeros(quantile.shape, xp.int32)
    edges = xp.eye(len(start), dtype=start.dtype)[:, :, None] + zeros[None]
    basis = _Basis(start, xp.full(start.shape, PLACEHOLDER, xp.int32), zeros, edges)
    # The first step has no direction: it only takes the gradient.
    line = _Line(none - 1, zero, zeros, zero, zero, zero, zero, zero)
    # Well above the residuals' rounding, and well below any real gap between them.
    jitter = eps**0.55 + eps**0.8 * inner(abs(start), sizes)
    return _Search(basis, line, quantile, held, jitter, none)


def _advance(
    backend: Backend, rows: Passes, sizes: Array, search: _Search
) -> tuple[_Search, Array, Vertex]:
    """Probe the trial point; then pivot at the nearest kink, or tighten the bracket."""
    basis, line, quantile = search.basis, search.line, search.quantile
    xp, n_terms = namespace(basis.params), len(basis.params)
    released = xp.arange(n_terms, dtype=xp.int32)[:, None] == line.slot[None]
    released_cost = inner(released.astype(quantile.dtype), basis.weights) * _cost(
        line.side, quantile
    )
    gradient, kink = backend.once(_probe(rows, search, backend.once(released_cost)))

    arrived, fresh = backend.once(_may_pivot(kink, line, sizes)), search.steps == 0
    pivoted, slopes = _pivot(search, kink, gradient, released, released_cost, backend)
    basis, slopes = backend.once((choose(arrived, pivoted, basis), choose(fresh, gradient, slopes)))
    steepest, optimal = _steepest_edge(basis, slopes, quantile, sizes, backend)
    # After a pivot among tied rows, which only the jitter parts, the next kink is as close.
    squared_length = inner(line.direction, line.direction)
    shift = abs(kink.place) * xp.sqrt(squared_length)
    scale = xp.where(arrived & (shift < 100 * search.jitter), search.jitter, 1)
    steepest = steepest._replace(trial=scale * steepest.trial)
    # A step that the parameters' rounding swallows would find the same kink for ever.
    least = _ROUNDING * epsilon(shift) * abs(inner(basis.params, line.direction)) / squared_length
    line = choose(arrived | fresh, steepest, _tighten(line, kink, least))

    params, steps = backend.once(_without_jitter(basis, search.jitter)), search.steps + 1
    finite = xp.isfinite(inner(params, params))
    converged = (arrived | fresh) & optimal & finite
    exhausted = steps >= 1000 + 20 * n_terms * (n_terms + 10)  # only a cycle gets this far
    ended = converged | ~finite | ~(kink.found | fresh) | exhausted
    vertex = Vertex(params, converged, steps, basis.rows)
    return backend.once(
        (_Search(basis, line, quantile, search.held, search.jitter, steps), ended, vertex)
    )


def _cost(rise: Array, quantile: Array) -> Array:
    """Return the slope of ρ for a row that the plane rises above (rise > 0) or falls below."""
    return abs((rise > 0).astype(quantile.dtype) - quantile)


def _probe(rows: Passes, search: _Search, released_cost: Array) -> tuple[Array, _Kink]:
    """Return the gradient of the rows outside the basis at the trial point, and the next kink."""
    basis, line, jitter = search.basis, search.line, search.jitter
    xp, dtype = namespace(jitter), jitter.dtype
    point = basis.params + line.trial[None] * line.direction
    mixture = xp.concatenate([-point, xp.ones_like(point[:1]), jitter[None]])
    gradient, nearest = rows.search(
        _crossings, basis.rows, mixture, line.direction, search.quantile
    )
    if search.held is not None:
        gradient = gradient - search.held
    slope = inner(gradient, line.direction) + released_cost
    downhill = 2 * (slope < 0).astype(dtype) - 1
    row, found = nearest(downhill)

    entries, weight = rows.at(row)
    x, response = entries[:-1], entries[-1] + jitter * row_noise(row, dtype)
    rate = inner(x, line.direction)
    place = (response - inner(x, basis.params)) / rate
    beyond = slope + downhill * weight * abs(rate)
    return gradient, _Kink(row, found, x, weight, rate, place, slope < 0, beyond)


def _crossings(
    block: Block, counts: Array, mixture: Array, direction: Array, quantile: Array
) -> tuple[Array, Array]:
    """Return a block's gradient, and how far along the edge each row meets the plane."""
    residuals = block.fitted(block.jittered, mixture)
    score = (residuals < 0).astype(residuals.dtype)
    score -= quantile[None]
    score *= counts
    # A row that does not count gets a rate of 0, and so is never met.
    rates = block.fitted(block.present_design, direction)
    rates *= counts.clip(0, 1)
    residuals /= rates
    return block.pulls(score), residuals


def _may_pivot(kink: _Kink, line: _Line, sizes: Array) -> Array:
    """Tell whether the loss stops falling at the kink, or falls less steeply beyond it."""
    rounding, reach = _ROUNDING * epsilon(kink.rate), abs(line.direction)
    noise = rounding * inner(reach, sizes)
    real = abs(kink.rate) > rounding * inner(abs(kink.x), reach)
    # The bracket closes only by rounding, among kinks too close to tell apart.
    ahead = kink.falling & (
        (kink.slope >= _EASED * line.low_slope - noise) | (kink.place >= line.high)
    )
    behind = ~kink.falling & ((kink.slope <= noise) | (kink.place <= line.low))
    return kink.found & real & (ahead | behind)


def _pivot(
    search: _Search,
    kink: _Kink,
    gradient: Array,
    released: Array,
    released_cost: Array,
    backend: Backend,
) -> tuple[_Basis, Array]:
    """Swap the kink's row for the released one. Returns the basis, and the slope on each edge."""
    basis, line = search.basis, search.line
    xp, dtype = namespace(gradient), gradient.dtype
    rates, marked = backend.once(inner(kink.x[:, None], basis.edges)), released.astype(dtype)
    # The released row's term joins the gradient, and the entering row's leaves it.
    was_below = (kink.rate < 0) == kink.falling
    slopes = inner(gradient[:, None], basis.edges) + marked * (line.side * released_cost)[None]
    slopes = backend.once(
        slopes - (kink.weight * (was_below.astype(dtype) - search.quantile))[None] * rates
    )
    slope_in = (line.side * inner(marked, slopes) / kink.rate)[None]
    edge_in = (line.direction / kink.rate[None])[:, None]
    pivoted = _Basis(
        basis.params + kink.place[None] * line.direction,
        xp.where(released, kink.row[None], basis.rows),
        xp.where(released, kink.weight[None], basis.weights),
        xp.where(released[None], edge_in, basis.edges - edge_in * rates[None]),
    )
    return pivoted, xp.where(released, slope_in, slopes - slope_in * rates)


def _steepest_edge(
    basis: _Basis, slopes: Array, quantile: Array, sizes: Array, backend: Backend
) -> tuple[_Line, Array]:
    """Return a search along the steepest edge, and whether none descends.

    `slopes` (slots, lanes) is that of the other rows' loss along each edge.
    """
    xp = namespace(slopes)
    sides = 2 * (slopes < 0).astype(slopes.dtype) - 1
    descents = abs(slopes) - basis.weights * _cost(sides, quantile[None])
    rounding = epsilon(slopes) ** 0.8 * inner(abs(basis.edges), sizes[:, None])
    lengths = xp.sqrt(inner(basis.edges, basis.edges))
    merit = backend.once(xp.where(descents > rounding, descents / lengths, 0))
    best = backend.once(across_terms(xp.maximum, merit))
    slots = xp.arange(len(slopes), dtype=xp.int32)[:, None]
    slot = backend.once(across_terms(xp.minimum, xp.where(merit == best[None], slots, len(slopes))))
    chosen = (slots == slot[None]).astype(slopes.dtype)
    side, descent = inner(chosen, sides), inner(chosen, descents)
    direction = side[None] * inner(chosen[:, None], basis.edges.swapaxes(0, 1))
    trial = best / (inner(chosen, lengths) * _CURVATURE * quantile * (1 - quantile))
    zero = xp.zeros_like(best)
    return _Line(slot, side, direction, trial, zero, -descent, zero + xp.inf, zero), best == 0


def _tighten(line: _Line, kink: _Kink, least_step: Array) -> _Line:
    """Move one end of the bracket to a kink, and place the next trial by the secant."""
    xp, end = namespace(kink.place), (kink.place, kink.slope)
    low, low_slope = choose(kink.falling, end, (line.low, line.low_slope))
    high, high_slope = choose(kink.falling, (line.high, line.high_slope), end)
    between = low + (high - low) * (low_slope / (low_slope - high_slope)).clip(0.1, 0.9)
    further = low + (low - line.low) * (low_slope / (line.low_slope - low_slope)).clip(0.1, 8)
    trial = xp.where(xp.isinf(high), xp.maximum(further, low + least_step), between)
    return line._replace(
        trial=trial, low=low, low_slope=low_slope, high=high, high_slope=high_slope
    )


def _without_jitter(basis: _Basis, jitter: Array) -> Array:
    """Return the plane through the basis rows' own responses."""
    noise = row_noise(basis.rows, jitter.dtype)  # which is 0 for a placeholder
    return basis.params - jitter[None] * inner(basis.edges.swapaxes(0, 1), noise[:, None])
