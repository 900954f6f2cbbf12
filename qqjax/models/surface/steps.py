"""The steps that every surface goes through, whatever model fills its cells."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

import numpy as np

from qqjax.engine.choice import Placement
from qqjax.engine.solver import Solver, Surface
from qqjax.fitting.bootstrap import (
    Bootstrap,
    BootstrapRequest,
    choose_bootstrap,
    degrees_of_freedom,
    score_series,
)
from qqjax.fitting.cautions import notes_on
from qqjax.fitting.corrections import correct_surface
from qqjax.fitting.jobs import as_data, bandwidth_or_default, surface_job
from qqjax.inputs.sample import Sample
from qqjax.inputs.user_warnings import emit_warning
from qqjax.models.surface.cells import SurfaceCells
from qqjax.output.settings import Settings
from qqjax.solver.design import Model
from qqjax.status import STATUS_NAMES, Status

_HEAVY_TIES = 0.1  # of the rows, at one value of x

Fit = TypeVar("Fit", bound=SurfaceCells)


def fit_alone(
    kind: type[Fit],
    placement: Placement,
    sample: Sample,
    grids: tuple[np.ndarray, np.ndarray],
    settings: Settings,
    request: BootstrapRequest,
) -> Fit:
    """Apply `fit_sample` on a solver of the sample's own."""
    job = surface_job(sample, settings, len(grids[0]), len(grids[1]), request.n_boot)
    if request.scheme is not None:
        # The counts of a pool lie along the rows, so it needs room there, as does the padding's.
        job = job._replace(n_obs=max(job.n_obs, max(request.scheme.pool) + 1))
    model = Model.of(settings.method, settings.degree)
    solver = Solver(as_data(sample), model, placement.engine(job))
    return fit_sample(kind, solver, sample, grids, settings, request)


def fit_sample(
    kind: type[Fit],
    solver: Solver,
    sample: Sample,
    grids: tuple[np.ndarray, np.ndarray],
    settings: Settings,
    request: BootstrapRequest,
) -> Fit:
    """Fit and bootstrap the grids of θ and τ, with options that are checked already."""
    bandwidth = bandwidth_or_default(settings, sample)
    surface = solver.estimate(
        *grids, bandwidth, settings.smoothing, settings.min_obs, request.n_boot > 0
    )
    settings = replace(settings, bandwidth=bandwidth if settings.method == "kernel" else None)
    return bootstrapped_result(
        kind, solver, surface, sample, settings, request, lambda: score_series(solver, surface)
    )


def bootstrapped_result(
    kind: type[Fit],
    solver: Solver,
    surface: Surface,
    sample: Sample,
    settings: Settings,
    request: BootstrapRequest,
    scores: Callable[[], np.ndarray],
) -> Fit:
    """Bootstrap a surface as requested, and wrap it in a result.

    Args:
        kind: The class of the result.
        solver: What fitted it.
        surface: The estimates.
        sample: Their rows.
        settings: Their options. The bootstrap's are filled in here.
        request: The user's bootstrap options.
        scores: As in `choose_bootstrap`.
    """
    status, bootstrap = surface.status, Bootstrap()
    if request.n_boot and (status == Status.OK).any():
        bootstrap = choose_bootstrap(request, sample, scores)
    draws, bootstrap = bootstrap.make_draws(solver, surface, request.n_boot)
    method, degree = "subset" if settings.bandwidth is None else "kernel", settings.degree or 1
    freedom = degrees_of_freedom(surface, len(sample.y), bootstrap.scheme)
    freedom = np.where(status == Status.OK, freedom, np.nan)
    corrected = correct_surface(surface, draws, freedom, sample, bootstrap, Model(method, degree))
    fit = kind(
        params=surface.params,
        draws=corrected.draws,
        terms=sample.terms(degree),
        status=np.array(STATUS_NAMES)[status],
        r_squared=surface.r_squared,
        degrees_of_freedom=freedom,
        term_freedom=corrected.degrees_of_freedom if len(draws) else None,
        term_reasons=tuple(corrected.withheld),
        smoothing_width=surface.smoothing_width,
        y_quantiles=surface.y_quantiles,
        x_quantiles=surface.x_quantiles,
        x_values=surface.x_values,
        n_effective=surface.n_effective,
        n_obs=len(sample.y),
        y_name=sample.y_name,
        x_name=sample.x_name,
        settings=bootstrap.recorded(
            replace(settings, seed=request.seed, backend=solver.engine.name)
        ),
        sample=sample,
        notes=(*notes_on(sample), *ties_in_x(sample, surface.x_values)),
    )
    if not len(draws) or not (degenerate := (fit.status == "ok") & np.isnan(fit.std_error)).any():
        return fit
    return replace(
        fit,
        status=np.where(degenerate, STATUS_NAMES[Status.DEGENERATE], fit.status),
        degrees_of_freedom=np.where(degenerate, np.nan, fit.degrees_of_freedom),
    )


def ties_in_x(sample: Sample, x_values: np.ndarray) -> tuple[str, ...]:
    """Return a sentence if one value of x, at a quantile of the grid, holds many of the rows."""
    ordered = np.sort(sample.x)
    slack = 1e-10 * np.ptp(x_values)
    counts = np.searchsorted(ordered, x_values + slack, "right") - np.searchsorted(
        ordered, x_values - slack
    )
    share = counts.max() / len(ordered)
    if share < _HEAVY_TIES or counts.max() < 5:
        return ()
    return (
        f"{sample.x_name} has ties: {share:.0%} of its rows equal {x_values[counts.argmax()]:.6g}, "
        "so neighbouring quantiles of it are the same point.",
    )


def report_trouble(fit: SurfaceCells, cautions: tuple[str, ...] = ()) -> None:
    """Give one warning that sums up the cells that are not ok; or an error if none was fitted."""
    unexplained = fit.estimates.reasons == ""
    sentences = [
        f'{count:,} of {fit.status.size:,} cells are "{status}": {advice}'
        for status, advice in _advice(fit).items()
        if (count := np.count_nonzero((fit.status == status) & unexplained))
    ]
    message = " ".join(filter(None, [fit.withheld, *sentences, *cautions]))
    if not np.isin(fit.status, ("ok", "degenerate")).any():
        raise ValueError(f"No cell could be fitted. {message}")
    emit_warning(message)


def _advice(fit: SurfaceCells) -> dict[str, str]:
    bandwidth = fit.settings.bandwidth
    widen = (
        "use higher x_quantiles"
        if bandwidth is None
        else f"raise the bandwidth (now {bandwidth:.3g})"
    )
    needed = max(fit.settings.min_obs, 2 * len(fit.terms))
    return {
        "too_few_observations": (
            f"they have under {needed:g} effective rows (of {fit.n_obs:,}) and are NaN; {widen}, "
            "lower min_obs or fit fewer terms."
        ),
        "singular": f"their rows hold one value of {fit.x_name}, so they are NaN; {widen}.",
        "not_converged": (
            "the solver did not reach their optimum, so they are NaN; look for gross outliers."
        ),
        "degenerate": (
            "their estimates stand but have no errors, because under one row lies in the tail, or "
            f"the draws fail or do not vary; use less extreme y_quantiles, or {widen}."
        ),
    }
