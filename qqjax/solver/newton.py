"""Newton's method on the smoothed check loss.

With v_t = residual_t / width, a step solves H·d = Σ w_t·ψ(v_t)·x_t, where

    H = Σ w_t·(K(v_t) + λ / max(|v_t|, 1))·x_t·x_t' / width.

K is the kernel, so λ = 0 is Newton's method. The second term, a trace of the curvature of
reweighted least squares, gives H full rank when few rows lie in the band. Unlike a ridge it has no
units. H says little beyond one width, so a trust radius limits the step.

The loss itself is never summed, because one outlier would drown it in rounding. By convexity,
the slope along the step tells whether the step went too far.
"""

import functools
from typing import NamedTuple

from qqjax.solver.backend import Array, Backend, namespace, tree_map
from qqjax.solver.lanes import Block, Method, Passes, Problem, Queue, TermSizes, choose, counted
from qqjax.solver.linalg import across_terms, epsilon, inner, solve, unpacked
from qqjax.solver.losses import score_and_curvature

_DAMPING = 2e-4  # λ; the least that float32 can tell from its own rounding
FIRM_DAMPING = 0.02  # for a Hessian that has to serve far from where it was taken
_NARROWING = 6  # each stage on the way to a narrow band divides the width by this
ROUGH = 0.2  # the tolerance of a stage that only supplies the start of another
# With fewer rows than this in the band, a short step can push the last one out and so open a long
# flat stretch. Ignoring that left some standard errors 7% too small.
_WELL_SUPPORTED = 14
_LEAST_RADIUS = 0.3  # in widths; the kernel hardly changes over a shorter step


class Solution(NamedTuple):
    """The end of each fit in a queue."""

    params: Array  # (C, Θ, p, B)
    converged: Array  # (C, Θ, B)
    steps: Array  # (C, Θ, B)


class Plan(NamedTuple):
    """How closely to approach each column's minimum. Every field is (C,)."""

    width: Array  # of the band, in units of the response
    easy_width: Array  # a band that holds enough rows for Newton's method from afar
    n_effective: Array
    tolerance: Array  # stop after a step that moves residuals by this share of the width
    max_steps: Array


class _Search(NamedTuple):
    base: Array  # (p, lanes): the last accepted point
    move: Array  # (p, lanes): from there to the point on trial
    descent: Array  # how fast the loss fell along `move`, at `base`
    radius: Array  # in widths
    quantile: Array
    held: Array | None
    steps: Array


class _Step(NamedTuple):
    """Newton's step from the point on trial."""

    params: Array  # (p, lanes): that point
    came: Array  # how far it lies from the base, in widths
    pull: Array  # (p, lanes): minus the gradient there
    hessian: Array  # (p, p, lanes), times the width
    move: Array  # (p, lanes)
    length: Array  # of `move`, in widths
    descent: Array  # how fast the loss falls along it


def minimise_smoothed(
    problem: Problem,
    sizes: TermSizes,
    queue: Queue,
    plan: Plan,
    backend: Backend,
    gram: Array | None = None,
) -> Solution:
    """Minimise the smoothed loss of the wanted fits, narrowing a thin band in stages.

    The other fits come back at their start, not converged. With `gram`, each draw's packed X'WX,
    a pass sums the kernel's terms alone: `queue.held` is the rest of the gradient, and λ·X'WX damps
    the step. That saves a division for each row, and suits draws, which start near their end.
    """
    xp, method = backend.xp, Method(_begin, functools.partial(_advance, backend), uneven=True)

    def stage(carry: tuple[Array, Solution]) -> tuple[Array, Solution]:
        width, previous = carry
        last, wanted = width <= plan.width, queue.wanted & (width > 0)[:, None, None]
        own = plan._replace(width=width, tolerance=xp.where(last, plan.tolerance, ROUGH))
        given = tree_map(lambda leaf: leaf[:, None], own), sizes, gram
        fits, blank = (
            queue._replace(start=previous.params, wanted=wanted),
            previous._replace(steps=steps),
        )
        found = backend.run_lanes(method, problem, fits, given, blank)
        found = found._replace(steps=found.steps + previous.steps)
        return xp.where(last, 0, xp.maximum(width / _NARROWING, plan.width)), found

    steps = xp.zeros(queue.wanted.shape, xp.int32)
    width = xp.where(_NARROWING * plan.width < plan.easy_width, plan.easy_width, plan.width)
    initial = width, Solution(queue.start, steps > 0, steps)
    return backend.loop(lambda carry: (carry[0] > 0).any(), stage, initial)[1]


def _begin(_: tuple, start: Array, quantile: Array, held: Array | None) -> _Search:
    xp = namespace(start)
    zero, steps = xp.zeros_like(quantile), xp.zeros(quantile.shape, xp.int32)
    return _Search(start, xp.zeros_like(start), zero, zero + 1, quantile, held, steps)


def _advance(
    backend: Backend, rows: Passes, given: tuple[Plan, TermSizes, Array], search: _Search
) -> tuple[_Search, Array, Solution]:
    search = search._replace(steps=search.steps + 1)
    step = backend.once(_newton_step(rows, search, *given, backend))
    return _next_trial(search, step, given[0].width, backend), *_stopping_rule(
        search, step, *given[:2], backend
    )


def _newton_step(
    rows: Passes,
    search: _Search,
    plan: Plan,
    sizes: TermSizes,
    gram: Array | None,
    backend: Backend,
) -> _Step:
    """Take the gradient and the Hessian at the point on trial, and solve for the step."""
    params, width = search.base + search.move, plan.width
    came = _in_widths(search.move, sizes.typical, width)
    if gram is None:
        # In float64 λ falls with the step, which keeps the convergence quadratic.
        damping = _DAMPING * came.clip(1e-5 if params.dtype.itemsize == 8 else 1, 1)
        sums = rows.sum(_derivatives, params, 1 / width, search.quantile, damping)
    else:
        sums = rows.sum(_derivatives, params, 1 / width) + backend.xp.concatenate(
            [search.held, _DAMPING * gram]
        )
    pull, hessian = sums[: len(params)], unpacked(sums[len(params) :])
    move = backend.once(width[None] * solve(hessian, pull, 8 * epsilon(pull), backend))
    length = _in_widths(move, sizes.typical, width)
    return _Step(params, came, pull, hessian, move, length, inner(pull, move))


def _derivatives(
    block: Block, counts: Array, params: Array, scale: Array, *options: Array
) -> Array:
    """Return minus the gradient above the packed Hessian. This is where a fit's time goes."""
    scaled = block.residuals(params, scale[None])
    score, curvature = score_and_curvature(scaled, *(option[None] for option in options))
    # One sum rather than two keeps the loop short enough for XLA to run on one thread.
    sums = block.pulls(counted(score, counts)), block.gram(counted(curvature, counts))
    return namespace(params).concatenate(sums)


def _next_trial(search: _Search, step: _Step, width: Array, backend: Backend) -> _Search:
    """Go on from the point on trial within the trust radius, or retreat if it overshot."""
    xp, dtype = namespace(step.move), step.move.dtype
    # A little overshoot is harmless. Allowing less as steps mount rules out cycles.
    ascent = -inner(step.pull, search.move)
    overshot = ascent > search.descent * 6 / (4 + search.steps).astype(dtype)
    curvature = inner(search.move, inner(step.hessian, search.move[:, None])) / width
    by_secant, by_tangent = search.descent / (search.descent + ascent), 1 - ascent / curvature
    share = xp.maximum(by_secant, by_tangent).clip(0.2, 0.9)  # so that the bracket shrinks

    # The radius grows if it cut the last step short and the loss is still falling steeply.
    held_back = (ascent < -0.3 * search.descent) & (step.came > 0.9 * search.radius)
    growth = 2 + 2 * (search.steps >= 8).astype(dtype)
    radius = xp.where(held_back, growth * search.radius, search.radius)
    radius = xp.where(overshot, xp.maximum(share * step.came, _LEAST_RADIUS), radius)
    overshot, share, radius = backend.once((overshot, share, radius))
    trusted = xp.minimum(radius / step.length, 1)
    retreat = search.base, share[None] * search.move, share * search.descent
    onward = step.params, trusted[None] * step.move, trusted * step.descent
    return _Search(*choose(overshot, retreat, onward), radius, *search[-3:])


def _stopping_rule(
    search: _Search, step: _Step, plan: Plan, sizes: TermSizes, backend: Backend
) -> tuple[Array, Solution]:
    """Return which lanes end here, and their solutions."""
    xp, eps, width = namespace(step.move), epsilon(step.move), plan.width
    support = plan.n_effective * step.descent / (width * step.length**2)  # rows in the band
    tolerance = plan.tolerance * ((support / _WELL_SUPPORTED) ** 2).clip(0.02, 1)
    rounding = 8 * eps * inner(abs(step.params), sizes.absolute) / width
    settled = _in_widths(step.move, sizes.far, width) < xp.maximum(tolerance, rounding)
    flat = across_terms(xp.logical_and, abs(step.pull) <= 16 * eps * sizes.absolute)
    finite, resolved = xp.isfinite(step.descent), rounding < 30 * eps**0.5
    settled, flat = backend.once((settled, flat))
    params = choose(settled, step.params + step.move, choose(finite, step.params, search.base))
    ended = settled | flat | ~finite | (search.steps >= plan.max_steps)
    return backend.once(ended), Solution(params, (settled | flat) & resolved, search.steps)


def _in_widths(move: Array, sizes: Array, width: Array) -> Array:
    """Return how far a move shifts the residuals of rows whose terms have these sizes."""
    shift = sizes * move / width[None]
    return namespace(shift).sqrt(inner(shift, shift))
