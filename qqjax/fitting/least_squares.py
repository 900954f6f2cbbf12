"""Least squares, plain and on winsorized residuals, with its bootstrap and its inference."""

from functools import partial
from typing import Any

import numpy as np

from qqjax.fitting.bootstrap import Bootstrap, BootstrapRequest, choose_bootstrap, scheme_freedom
from qqjax.fitting.cautions import notes_on
from qqjax.fitting.corrections import apply_corrections
from qqjax.fitting.diagnostics import FitDiagnostics
from qqjax.fitting.linear import linear_settings
from qqjax.fitting.winsorized_fit import WinsorizedFit
from qqjax.inference.estimates import Estimates, PercentileEstimates, part
from qqjax.inference.scores import regression_scores, sparse_terms
from qqjax.inputs.limits import check_size
from qqjax.inputs.regression import Regression
from qqjax.solver.weights import effective_rows


def least_squares(
    regression: Regression, shares: tuple[float, float], request: BootstrapRequest
) -> tuple[Estimates, Bootstrap, dict[str, Any]]:
    """Return the (2, p) OLS and winsorized estimates, their bootstrap, and the other fields."""
    sample, n_terms = regression.sample, len(regression.terms)
    check_size(n_terms, 3, request.n_boot)
    fit = WinsorizedFit(regression, shares)
    params, moves = fit.params, fit.moves
    draws, chosen = np.empty((0, *params.shape)), Bootstrap()
    if request.n_boot:
        series = fit.design.T[:2] * sample.weights * (fit.residuals + moves)
        chosen = choose_bootstrap(request, sample, lambda: series)
    freedom = effective_rows(sample.weights) - n_terms
    if (scheme := chosen.scheme) is not None:
        draws, chosen = _make_draws(fit, chosen, request.n_boot)
        freedom = min(freedom, scheme_freedom(scheme, len(sample.y)))
    if not fit.residuals.any():
        freedom = np.nan
    fields = {
        "regression": regression,
        "limits": shares,
        "winsorized_y": sample.y + moves,
        "settings": linear_settings(chosen, request.seed),
        "notes": notes_on(sample) if sample.dated else (),
    }
    estimates: Estimates = PercentileEstimates(
        params[:, None], draws[:, :, None], np.array(freedom)
    )
    if len(draws):
        design = regression.design()
        errors = fit.residuals + np.outer([0, 1], moves)
        scores = partial(regression_scores, errors, design, sample.weights, sample.has_intercept)
        diagnostics = FitDiagnostics(
            estimates.value,
            len(draws),
            sample,
            chosen,
            compute_scores=lambda _: scores(),
            is_dummy_like=sparse_terms(design),
            regressions=lambda _: (design, sample.weights),
        )
        estimates = apply_corrections(estimates, diagnostics)
    return part(estimates, slice(None), 0), chosen, fields


def _make_draws(
    fit: WinsorizedFit, bootstrap: Bootstrap, n_draws: int
) -> tuple[np.ndarray, Bootstrap]:
    """Return the (B, 2, p) draws, and `bootstrap` with the winsorized fit counted."""
    n_obs = len(fit.design)
    scheme, forced = bootstrap.get_drawn_scheme(n_obs), bootstrap.draw_method == "linearized"
    draws = fit.linearize_draws(scheme, n_draws, forced) if bootstrap.may_linearize(n_obs) else None
    if draws is not None:
        return draws, bootstrap._replace(linearized_count=1)
    return fit.refit_draws(scheme, n_draws), bootstrap._replace(refitted_count=1)
