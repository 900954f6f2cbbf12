"""What the shortcuts cost: draws against a tight float64 run, and smoothed against exact slopes.

Usage: python benchmarks/accuracy.py
"""

import numpy as np
from jobs import HEADLINE, Job, print_header, print_row

from qqjax.engine.counts import Scheme
from qqjax.engine.eager import EagerEngine
from qqjax.engine.solver import Solver
from qqjax.fitting.jobs import as_data
from qqjax.solver.design import Model

JOBS = (*HEADLINE[:3], Job("kernel", 500, defaults=True), Job("kernel", 5000, defaults=True))


def tight_errors(fit):
    """Return every term's errors from the same draws, solved in float64 on all rows, closely."""
    settings, engine = fit.settings, EagerEngine(fit.n_obs, len(fit.terms), False)
    solver = Solver(as_data(fit.sample), Model(settings.method, settings.degree), engine, True)
    tuning = settings.bandwidth or 1, settings.smoothing, settings.min_obs
    surface = solver.estimate(fit.y_quantiles, fit.x_quantiles, *tuning)
    scheme = Scheme(settings.bootstrap, settings.seed)
    return solver.bootstrap(surface, scheme, len(fit.draws)).std(axis=0)


if __name__ == "__main__":
    print_header(
        "job", "largest change in an error", "the same, exact fit", "median gap to exact, in errors"
    )
    for job in JOBS:
        smoothed, exact = (job.call(smoothing=s, draw_method="refit")() for s in ("auto", 0))
        changes = (
            np.abs(fit.draws.std(axis=0) / tight_errors(fit) - 1) for fit in (smoothed, exact)
        )
        gap = np.abs(smoothed.coefficient - exact.coefficient) / smoothed.std_error
        print_row(job, *(f"{change.max():.2%}" for change in changes), f"{np.nanmedian(gap):.2f}")
