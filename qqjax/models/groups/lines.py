"""Many small quantile regressions as one batch, with the results of single fits."""

import inspect
from collections.abc import Hashable, Iterator
from contextvars import copy_context
from itertools import groupby, islice
from typing import Any

import numpy as np

from qqjax.engine.linearized import may_linearize
from qqjax.engine.solver import Solver
from qqjax.engine.stacked import MAX_STACKED_ROWS, StackedSolver, iterate_solvers, refit_together
from qqjax.engine.workers import n_cores, run_tasks
from qqjax.fitting.linear import build_linear_job, build_linear_problem
from qqjax.inputs.group_samples import GroupLayout, GroupValues, create_layout
from qqjax.inputs.regression import ROLE_NAMES, Regression, prepare_regression
from qqjax.models.groups.plan import FitPlan
from qqjax.models.groups.runner import FitOutcome, attempt_fit
from qqjax.models.quantile import (
    QuantileOptions,
    StartedFit,
    check_quantile_options,
    finish_quantile_fit,
    quantile_regression,
    start_quantile_fit,
)
from qqjax.solver.columns import Tuning

# From `benchmarks/many_fits.py`: more lanes in one solve gain nothing, and JAX's overhead for each
# fit cancels a smaller saving.
_LANES_PER_TASK = 8000
_MIN_JAX_SAVING = 0.015  # seconds for each fit
_TASKS_PER_WAVE = 16  # that the threads share; the progress bar advances after each wave


def fit_quantile_batch(plan: FitPlan) -> Iterator[tuple[Hashable, FitOutcome]]:
    """Yield the outcome of `quantile_regression` for each fit of a plan, in any order."""
    parameters = inspect.signature(quantile_regression).parameters
    defaults = {name: parameter.default for name, parameter in parameters.items()}
    arguments = next(iter(plan.fits.values())).arguments
    if not arguments.keys() <= defaults.keys():
        quantile_regression(**arguments)  # raises the error that suggests a keyword
    options = check_quantile_options(defaults | arguments | {"verbose": False})

    labels, regressions = [], []
    for label, outcome in _prepare_regressions(plan):
        if outcome.result is None:
            yield label, outcome
        else:
            labels.append(label)
            regressions.append(outcome.result)
    if not regressions:
        return
    sample = regressions[0].sample
    job_size = len(options.quantiles), options.draw_count, options.smoothing, options.draw_method
    job, backend = build_linear_job(sample, *job_size), "numpy"
    if options.placement.backend != "auto" or job.saving() > _MIN_JAX_SAVING:
        backend = options.placement.engine(job).name
    options = options._replace(placement=options.placement._replace(backend=backend))
    solvers: Iterator[tuple[int, Solver | None]] = ((i, None) for i in range(len(labels)))
    if backend == "numpy":
        problems = [build_linear_problem(regression.sample) for regression in regressions]
        tuning = Tuning.of(1.0, options.smoothing, 0)
        solvers = iterate_solvers(problems, options.quantiles, tuning, options.draw_count > 0)

    context = copy_context()

    def run_task(members: list[tuple[int, Solver | None]]) -> list[tuple[Hashable, FitOutcome]]:
        inputs = [(regressions[index], solver) for index, solver in members]
        outcomes = context.copy().run(_fit_together, inputs, options)
        return [(labels[index], own) for (index, _), own in zip(members, outcomes, strict=True)]

    lane_count = len(options.quantiles) * max(options.draw_count, 1)
    task_size = min(max(_LANES_PER_TASK // lane_count, 1), 16)
    tasks = iter(lambda: list(islice(solvers, task_size)), [])
    # Only draws spend enough time outside the interpreter for threads to gain. Larger fits have
    # threads of their own.
    thread_count = n_cores() if options.draw_count and len(sample.y) <= MAX_STACKED_ROWS else 0
    while wave := list(islice(tasks, _TASKS_PER_WAVE)):
        for outcomes in run_tasks(run_task, wave, thread_count):
            yield from outcomes


def _fit_together(
    inputs: list[tuple[Regression, Solver | None]], options: QuantileOptions
) -> list[FitOutcome]:
    """Start each fit, refit the draws of those that share a stack in one solve, and finish each."""
    outcomes = [attempt_fit(start_quantile_fit, rows, options, solver) for rows, solver in inputs]
    members = [
        (fit.solver, fit.surface, fit.bootstrap.scheme)
        for fit, _ in outcomes
        if fit is not None and _needs_stacked_refits(fit, options.draw_method)
    ]
    for _, run in groupby(members, key=lambda member: member[0].stack):
        if len(stacked := list(run)) > 1:
            refit_together(stacked, options.draw_count)
    return [
        attempt_fit(finish_quantile_fit, outcome.result, options) if outcome.result else outcome
        for outcome in outcomes
    ]


def _needs_stacked_refits(fit: StartedFit, draw_method: str) -> bool:
    if not isinstance(fit.solver, StackedSolver) or (scheme := fit.bootstrap.scheme) is None:
        return False
    return not may_linearize(draw_method, scheme, fit.solver.n_obs, fit.surface.n_effective)


def _prepare_regressions(plan: FitPlan) -> Iterator[tuple[Hashable, FitOutcome]]:
    """Yield each fit's `Regression`. The largest takes the usual path and is the template."""
    layout: GroupLayout | None = None
    has_template = False
    loaded: dict[int, GroupValues | None] = {}  # by the identity of the arguments
    for label, (arguments, group, _) in sorted(plan.fits.items(), key=lambda f: -f[1].row_count):
        if layout is not None:
            if id(arguments) not in loaded:
                inputs = arguments["y"], arguments["x"], _select_roles(arguments)
                loaded[id(arguments)] = layout.load_values(*inputs)
            if (values := loaded[id(arguments)]) and (regression := layout.select(values, group)):
                yield label, FitOutcome(regression, "")
                continue
        own = plan.select_arguments(label)
        inputs = own["y"], own["x"], own["data"]
        outcome = attempt_fit(prepare_regression, *inputs, **_select_roles(own))
        if outcome.result is not None and not has_template:
            layout, has_template = _create_layout(plan, outcome.result, arguments), True
        yield label, outcome


def _create_layout(plan: FitPlan, template: Regression, arguments: dict) -> GroupLayout | None:
    if plan.table is None:
        return None
    time = arguments.get("time")
    if plan.grouping is None:
        return create_layout(template, plan.table, {None: np.arange(len(plan.table.frame))}, time)
    time = time if plan.grouping.time is None else plan.grouping.time
    return create_layout(template, plan.table, plan.grouping.rows, time)


def _select_roles(arguments: dict[str, Any]) -> dict[str, Any]:
    return {name: arguments.get(name) for name in ROLE_NAMES}
