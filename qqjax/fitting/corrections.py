"""The corrections that every estimator's inference passes through, in their order.

Each correction is a pure function from the `Estimates` of one term to new ones. Together they give
the term the degrees of freedom that its rows, clusters and draws support, or none and the reason.
`benchmarks/false_findings.py` measures the outcome.
"""

from dataclasses import replace

import numpy as np
from scipy import special

from qqjax.engine.solver import Surface
from qqjax.fitting.bootstrap import Bootstrap
from qqjax.fitting.diagnostics import FitDiagnostics, diagnose_surface
from qqjax.inference.estimates import Estimates
from qqjax.inference.panels import share_shocks
from qqjax.inputs.sample import Sample
from qqjax.solver.design import Model

# The fraction of the fixed effects' bias that is added as a standard deviation. 95% intervals then
# cover 93% or more, whatever the size of the bias.
_BIAS_ALLOWANCE = 0.8


def limit_freedom_by_draws(estimates: Estimates, fit: FitDiagnostics, term: int) -> Estimates:
    """Allow for a standard error that is estimated from B draws."""
    if fit.bootstrap.scheme is None:
        return estimates
    return _limit_freedom(estimates, fit.draw_count - 1)


def withhold_invalid_bootstrap(estimates: Estimates, fit: FitDiagnostics, term: int) -> Estimates:
    """Withhold all inference if there are too few draws or groups, or a unit root."""
    if not fit.failure_reason:
        return estimates
    return replace(_limit_freedom(estimates, np.nan), withheld=fit.failure_reason)


def limit_freedom_by_support(estimates: Estimates, fit: FitDiagnostics, term: int) -> Estimates:
    """Allow for a term that few rows or groups inform, as with a rare dummy."""
    was_testable = np.isfinite(estimates.degrees_of_freedom + estimates.value)
    for column, diagnostics in enumerate(fit.columns):
        for reason, limit in diagnostics.freedom_limits.items():
            if (was_testable[:, column] & np.isnan(limit[..., term])).any():
                estimates = replace(estimates, withheld=reason)
    return _limit_freedom(estimates, fit.support_freedom[..., term]) if fit.columns else estimates


def add_first_stage_noise(estimates: Estimates, fit: FitDiagnostics, term: int) -> Estimates:
    """Move each draw as re-estimating the fixed effects would, to first order."""
    if not fit.has_first_stage:
        return estimates
    return replace(estimates, draws=estimates.draws - fit.first_stage_shifts[:, None, :, term])


def scale_to_two_way_variance(estimates: Estimates, fit: FitDiagnostics, term: int) -> Estimates:
    """Give a panel's draws the two-way cluster-robust variance, and its degrees of freedom."""
    if not fit.is_two_way:
        return estimates
    factors, freedom = (array[..., term] for array in fit.two_way_scaling)
    draws = estimates.value + factors * (estimates.draws - estimates.value)
    return replace(_limit_freedom(estimates, np.nan_to_num(freedom, nan=np.inf)), draws=draws)


def correlate_panel_cells(estimates: Estimates, fit: FitDiagnostics, term: int) -> Estimates:
    """Raise the correlation between a panel's cells, until their mean has its two-way variance."""
    if not fit.is_two_way or estimates.value.shape[1] < 2:
        return estimates
    # On a copy, which does not keep the centred draws in its cache.
    if not (usable := np.isfinite(replace(estimates).std_error)).any():
        return estimates
    mean_factor, mean_freedom = (array[0, term] for array in fit.two_way_scaling_of_mean)
    cell_freedom = estimates.degrees_of_freedom[usable].max()  # which `pooled` gives to a mean
    required, given = special.stdtrit([min(cell_freedom, mean_freedom), cell_freedom], 0.975)
    widening = mean_factor / fit.two_way_scaling[0][usable, term].mean() * required / given
    deviations = share_shocks(estimates.draws[:, usable] - estimates.value[usable], widening)
    draws = estimates.draws.copy()
    draws[:, usable] = estimates.value[usable] + deviations
    return replace(estimates, draws=draws)


def add_bias_allowance(estimates: Estimates, fit: FitDiagnostics, term: int) -> Estimates:
    """Widen the draws of quantiles by the bias that few rows in a fixed effect's level leave."""
    if not fit.has_first_stage or fit.quantiles is None:
        return estimates
    draws = np.multiply.outer(_BIAS_ALLOWANCE * fit.bias_shocks, fit.bias[..., term])
    draws += estimates.draws
    return replace(estimates, draws=draws)


CORRECTIONS = (
    limit_freedom_by_draws,
    withhold_invalid_bootstrap,
    limit_freedom_by_support,
    add_first_stage_noise,
    scale_to_two_way_variance,
    correlate_panel_cells,
    add_bias_allowance,
)


def apply_corrections(estimates: Estimates, fit: FitDiagnostics) -> Estimates:
    """Return the corrected (m, T, p) estimates: m fits of each of T regressions.

    This consumes `estimates.draws`: the result reuses its memory, one term at a time, so that no
    second copy of all draws exists.
    """
    value, draws = estimates.value, estimates.draws
    freedom = np.full(value.shape, estimates.degrees_of_freedom, np.float64)
    reasons = np.full(value.shape[-1], "", object)
    for term in range(value.shape[-1]):
        term_draws = draws[..., term]
        corrected = Estimates(value[..., term], term_draws, freedom[..., term])
        for correct in CORRECTIONS:
            corrected = correct(corrected, fit, term)
            if corrected.draws is not term_draws:
                term_draws[...] = corrected.draws
                corrected = replace(corrected, draws=term_draws)
        freedom[..., term], reasons[term] = corrected.degrees_of_freedom, corrected.withheld
    return replace(estimates, degrees_of_freedom=freedom, withheld=reasons)


def correct_surface(
    surface: Surface,
    draws: np.ndarray,
    freedom: np.ndarray,
    sample: Sample,
    bootstrap: Bootstrap,
    model: Model,
) -> Estimates:
    """Apply the corrections to a grid, with (B, Θ, T, p) draws and (Θ, T) degrees of freedom."""
    estimates = Estimates(surface.params, draws, freedom[..., None])
    if not len(draws):
        return estimates
    return apply_corrections(
        estimates, diagnose_surface(surface, len(draws), sample, bootstrap, model)
    )


def _limit_freedom(estimates: Estimates, limit: np.ndarray | float) -> Estimates:
    return replace(estimates, degrees_of_freedom=np.minimum(estimates.degrees_of_freedom, limit))
