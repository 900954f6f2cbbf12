"""The estimates of some columns: a fit at every quantile of y."""

from typing import NamedTuple

from qqjax.solver.backend import Array, Backend, namespace
from qqjax.solver.columns import Band, Columns
from qqjax.solver.conditioning import weighted_sums
from qqjax.solver.lanes import Queue, choose, in_precision
from qqjax.solver.linalg import epsilon
from qqjax.solver.near_rows import exact_estimates
from qqjax.solver.newton import ROUGH, Plan, Solution, minimise_smoothed
from qqjax.solver.r_squared import fitted_loss
from qqjax.solver.simplex import unsolved
from qqjax.solver.units import in_user_units, standardised
from qqjax.solver.weights import effective_rows
from qqjax.status import Status

_LOGISTIC_SCALE = 0.6  # of the logistic distribution that is closest to the standard normal
# The last step squares a tolerance. On a long sample, one in float32 leaves little for float64.
_SINGLE_TOLERANCE, _LONG_TOLERANCE = 0.03, 4e-4
_SINGLE_STEPS = 12  # a fit that needs more is left to float64


class Cells(NamedTuple):
    """The fits of some columns."""

    params: Array  # (C, Θ, p) in the user's units; NaN for a failed cell or a dropped term
    status: Array  # (C, Θ)
    steps: Array  # (C, Θ)
    loss: Array  # (C, Θ) the weighted check loss, in spreads of y
    solution: Array  # (C, Θ, p) in the solver's units, always finite
    width: Array  # (C, Θ) in the solver's units; 0 where the fit is, or has yet to be made, exact
    basis: Array  # (C, Θ, p) the rows that an exact fit interpolates


def fit_cells(columns: Columns, y_quantiles: Array, backend: Backend, exact: bool = True) -> Cells:
    """Fit columns at the (Θ,) quantiles of y. One outside (0, 1), such as NaN, fails at no cost.

    Without `exact`, a cell that needs the simplex is left not converged, which saves compiling it.
    """
    xp, problem, band = backend.xp, columns.problem, columns.band
    valid = (y_quantiles > 0) & (y_quantiles < 1)
    levels = xp.where(valid, y_quantiles, 0.5)
    status = xp.where(valid[None], columns.checks.status[:, None], int(Status.TOO_FEW_OBSERVATIONS))

    # Start from the pilot fit, raised to the quantile of a logistic distribution.
    constant = weighted_sums(problem.design, problem.weights)
    start = constant[:, None] * (_LOGISTIC_SCALE * xp.log(levels / (1 - levels)))[None, :, None]
    queue = Queue(start[..., None], levels, (status == Status.OK)[..., None])
    smoothed = _smoothed(columns, queue, backend)

    # A band too thin to resolve is as good as none, so a failed smoothed fit is made exact.
    is_exact = (band.width == 0)[:, None, None] | ~smoothed.converged
    queue = Queue(smoothed.params, levels, queue.wanted & is_exact)
    vertex = unsolved(queue)
    if exact:
        vertex = exact_estimates(problem, columns.sizes, queue, newton_plan(band, ROUGH), backend)
    failed = (queue.wanted & ~vertex.converged)[..., 0]
    status = xp.where(failed, int(Status.NOT_CONVERGED), status).astype(xp.int32)
    ok = (status == Status.OK)[..., None]
    solution = choose(ok, vertex.params, xp.zeros_like(vertex.params))

    # On tied data a slope of 1e-17 is a slope of 0.
    coefficients, noise = standardised(columns.units, solution)
    params = in_user_units(
        columns.units, xp.where(abs(coefficients) < noise, 0, coefficients)[..., 0]
    )
    return Cells(
        params=xp.where(ok & columns.checks.identified[:, None], params, xp.nan),
        status=status,
        steps=(smoothed.steps + vertex.steps)[..., 0],
        loss=fitted_loss(problem, solution[..., 0], levels, backend) * columns.units.scale[:, None],
        solution=solution[..., 0],
        width=xp.where(is_exact[..., 0], 0, band.width[:, None]),
        basis=vertex.basis[..., 0],
    )


def newton_plan(band: Band, tolerance: Array | float) -> Plan:
    """Return the plan for Newton's method, which for an exact fit only supplies a start."""
    xp, exact = namespace(band.width), band.width == 0
    return Plan(
        width=xp.where(exact, band.easy_width, band.width),
        easy_width=band.easy_width,
        n_effective=band.n_effective,
        tolerance=xp.where(exact, 0.3, tolerance).astype(band.width.dtype),
        max_steps=xp.where(exact, 6, 200).astype(xp.int32),
    )


def _smoothed(columns: Columns, queue: Queue, backend: Backend) -> Solution:
    """Solve the smoothed problems. A long sample gets there by way of fewer rows, and float32."""
    xp, band, sizes, dtype = backend.xp, columns.band, columns.sizes, queue.start.dtype
    if columns.sample is None:
        plan = newton_plan(band, epsilon(queue.start) ** 0.33)
        return minimise_smoothed(columns.problem, sizes, queue, plan, backend)

    plan = newton_plan(band, _SINGLE_TOLERANCE)
    plan = plan._replace(max_steps=xp.full_like(plan.max_steps, _SINGLE_STEPS))
    n_sampled = effective_rows(columns.sample.weights)
    wide = xp.maximum(plan.width, band.easy_width * (band.n_effective / n_sampled) ** 0.4)
    first = Plan(wide, wide, n_sampled, ROUGH + 0 * wide, plan.max_steps)
    stages = (columns.sample, first), (columns.problem._replace(window=columns.draw_window), plan)
    start, steps = queue.start, 0
    for problem, own in stages:
        arguments = problem, sizes, queue._replace(start=start), own
        rough = minimise_smoothed(*in_precision(arguments, xp.float32), backend)
        trusted = rough.converged | ~columns.checks.delicate[:, None, None]
        start, steps = choose(trusted, rough.params.astype(dtype), start), steps + rough.steps

    # The simplex needs no better start than one that converged, but it needs one that did.
    wanted = queue.wanted & ~((band.width == 0)[:, None, None] & rough.converged)
    plan = newton_plan(band, _LONG_TOLERANCE)
    plan = plan._replace(max_steps=xp.maximum(plan.max_steps, 50))
    final = minimise_smoothed(
        columns.problem, sizes, Queue(start, queue.quantiles, wanted), plan, backend
    )
    return final._replace(steps=final.steps + steps)


def cell_scores(columns: Columns, solution: Array, y_quantiles: Array) -> Array:
    """Return each row's pull on the first two terms of (C, Θ, p) solutions, as (C, 2, Θ, n)."""
    problem = columns.problem
    residuals = problem.table[:, -1:] - solution @ problem.design
    # The rows that an exact fit interpolates count as above it, whichever way they were rounded.
    hits = y_quantiles[None, :, None] - (residuals < -1e-9).astype(residuals.dtype)
    directions = columns.units.transform.mT[:, :2] @ problem.design * problem.weights[:, None]
    return directions[:, :, None] * hits[:, None]
