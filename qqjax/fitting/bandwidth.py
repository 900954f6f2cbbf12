"""A bandwidth chosen by held-out check loss: over a grid, or by gradient descent."""

from typing import Any

import numpy as np

from qqjax.engine.solver import Solver
from qqjax.engine.workers import progress
from qqjax.fitting.bootstrap import BootstrapRequest
from qqjax.fitting.held_out import (
    HeldOutLoss,
    cell_losses,
    comparable_losses,
    hold_out,
    loses_cells,
)
from qqjax.fitting.jobs import bandwidth_or_default
from qqjax.inputs.sample import Sample
from qqjax.output.settings import Settings

TUNERS = ("cv", "gradient")

_MULTIPLES = 2 ** (np.arange(-4, 6) / 2)  # of the default rule: the candidates of "cv"
N_CANDIDATES = len(_MULTIPLES) + 1  # with the one that is chosen


def tune_bandwidth(
    solver: Solver,
    sample: Sample,
    grids: tuple[np.ndarray, np.ndarray],
    settings: Settings,
    request: BootstrapRequest,
    device: Any,
) -> float:
    """Return the bandwidth of `settings.bandwidth_rule`, which is "cv" or "gradient"."""
    rule = bandwidth_or_default(settings, sample)
    candidates, by_grid = (rule * _MULTIPLES).tolist(), settings.bandwidth_rule == "cv"
    # One bar, and not two for each candidate.
    verbose, solver.engine.verbose = solver.engine.verbose, False
    held = hold_out(solver, sample, grids, settings, request)
    total, with_slope = N_CANDIDATES, None
    if not by_grid:
        from qqjax.fitting.bandwidth_descent import N_STEPS, descend_bandwidth, differentiated

        total, with_slope = N_STEPS + 2, differentiated(sample, solver.model.degree, held, device)
    tried: dict[float, HeldOutLoss] = {}

    def score(bandwidth: float) -> HeldOutLoss:
        if bandwidth not in tried:
            tried[bandwidth] = (
                with_slope(bandwidth)
                if with_slope
                else HeldOutLoss(cell_losses(solver, held, bandwidth))
            )
            advance()
        return tried[bandwidth]

    with progress(total, "Bandwidth", verbose) as advance:
        if by_grid:
            for bandwidth in candidates:
                score(bandwidth)
        else:
            descend_bandwidth(score, candidates)
        losses = comparable_losses([scores.losses for scores in tried.values()])
        if np.isnan(losses).all():
            raise ValueError(
                f"No bandwidth up to {candidates[-1]:.3g} can fit a cell to the {len(sample.y):,} "
                "rows with a fold held out. Give a number, lower min_obs or fit fewer terms."
            )
        best = list(tried)[np.nanargmin(losses)]
        chosen = for_the_slope(best, rule)
        while loses_cells(score(chosen), score(best)):
            chosen = min(1.2 * chosen, best)
    solver.engine.verbose = verbose
    return chosen


def for_the_slope(best: float, rule: float) -> float:
    """Narrow the bandwidth that predicts best, by pulling it towards the default rule.

    Prediction trades bias for variance, and intervals allow for no bias. On tanh(x), 95% intervals
    for the slope cover about 60% at the best-predicting bandwidth. Halving it mends that but
    magnifies the noise of the search, which the pull towards the rule damps.
    """
    halved = best / (2 * rule)
    # A mild kink hardly shows in the held-out loss, so a width above the rule is trusted less.
    return min(best, rule * halved ** (0.5 if halved < 1 else 0.28))
