"""How a surface moves with the bandwidth."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from qqjax.engine.choice import Placement
from qqjax.engine.solver import Solver
from qqjax.engine.workers import progress
from qqjax.fitting.bootstrap import BootstrapRequest
from qqjax.fitting.held_out import cell_losses, comparable_losses, held_out_job, hold_out
from qqjax.fitting.jobs import as_data, bandwidth_or_default, surface_job
from qqjax.inputs.limits import check_size
from qqjax.inputs.messages import listing
from qqjax.inputs.options import number_or_choice, suggest_keywords
from qqjax.models.surface.cells import SurfaceCells, check_surface, own_sample
from qqjax.models.surface.finding import subject_words
from qqjax.models.surface.heatmap import heatmap_spec
from qqjax.models.surface.steps import fit_sample
from qqjax.models.surface.tables import columns_table
from qqjax.output.axes import Axes
from qqjax.output.result import Exhibit, Result
from qqjax.output.summary import Section, Summary, sentence_case
from qqjax.output.tables import PaperTable, spread
from qqjax.solver.design import Model

_MULTIPLES = (0.5, 0.7, 1, 1.4, 2, 3)


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class BandwidthSensitivity(Result):
    """What `bandwidth_sensitivity` returns: one model at several bandwidths.

    Attributes:
        fits: The results, narrowest first, keyed by headings such as "h = 0.1".
        held_out_loss: The check loss of each on rows that it did not see; NaN where cells are
            lost that a wider bandwidth fits.
    """

    fits: dict[str, SurfaceCells]
    held_out_loss: np.ndarray
    stars: ClassVar[str] = "familywise"

    @property
    def table(self) -> pd.DataFrame:
        """A new table with a row for each bandwidth.

        It holds the held-out loss, the number of cells with an estimate, their mean, SD and
        extremes, their median standard error, and the number with an adjusted p-value below 0.05.
        """
        return pd.DataFrame(map(_figures, self.fits.values(), self.held_out_loss))

    @property
    def results(self) -> pd.DataFrame:
        """A new table: each bandwidth, with the `results` of its fit."""
        frames = {fit.bandwidth: fit.results for fit in self.fits.values()}
        return pd.concat(frames, names=["bandwidth"]).reset_index(0).reset_index(drop=True)

    @property
    def axes(self) -> Axes:
        bandwidths = [fit.bandwidth for fit in self.fits.values()]
        return {"bandwidth": bandwidths, **next(iter(self.fits.values())).axes}

    def summary(self) -> Summary:
        table, first = self.table, next(iter(self.fits.values()))
        rows = [tuple("n/a" if v != v else f"{v:.5g}" for v in row) for row in table.to_numpy()]
        columns = tuple(name.replace("_", " ") for name in table.columns)
        title = f"{sentence_case(subject_words(first))}, at {len(rows)} bandwidths"
        finding = (
            f"At bandwidths from {table.bandwidth.min():.3g} to {table.bandwidth.max():.3g}, the "
            f"mean of the surface runs from {table['mean'].min():.3g} to {table['mean'].max():.3g}."
        )
        return Summary(title, (Section("", rows, columns),), self.notes, finding)

    def tables(self, significance: str | None) -> list[PaperTable]:
        return [columns_table(self.fits, "Bandwidth", significance)]

    def exhibits(self) -> list[Exhibit]:
        words = "The surface at each bandwidth, on one colour scale."
        return [Exhibit("bandwidths", words, heatmap_spec(self.fits))]

    def methods(self) -> str:
        widths = listing([f"{fit.bandwidth:.3g}" for fit in self.fits.values()])
        return (
            f"We refit the surface at the bandwidths {widths}, with all else the same, the "
            "bootstrap draws included, and score each by its check loss on held-out rows."
        )


@suggest_keywords
def bandwidth_sensitivity(
    fit: SurfaceCells,
    bandwidths: Any = None,
    *,
    backend: str = "auto",
    device: Any = None,
    verbose: bool | str = "auto",
) -> BandwidthSensitivity:
    """Refit a kernel surface at several bandwidths, with all else the same, the draws included.

    Args:
        fit: A result of `qq_regression`. Its term in focus stays in focus.
        bandwidths: By default 0.5, 0.7, 1, 1.4, 2 and 3 times the fit's own.
        backend: As in `qq_regression`.
        device: As in `qq_regression`.
        verbose: Whether to show a progress bar. "auto" shows one on long fits.
    """
    check_surface(fit)
    return at_bandwidths(fit, bandwidths, Placement.of(backend, device, verbose), scored=True)


def at_bandwidths(
    fit: SurfaceCells, bandwidths: Any, placement: Placement, scored: bool
) -> BandwidthSensitivity:
    """Do `bandwidth_sensitivity`. Unless the fits are `scored`, their held-out losses are NaN."""
    sample, settings = own_sample(fit, "bandwidth_sensitivity", ("kernel",)), fit.settings
    if bandwidths is None:
        bandwidths = [bandwidth_or_default(settings, sample) * each for each in _MULTIPLES]
    bandwidths = _checked(bandwidths)
    check_size(len(fit.terms), fit.status.size * len(bandwidths), fit.n_draws)

    each = [replace(settings, bandwidth=width, bandwidth_rule="given") for width in bandwidths]
    jobs = [
        surface_job(sample, own, len(fit.y_quantiles), len(fit.x_quantiles), fit.n_draws)
        for own in each
    ]
    jobs += [held_out_job(sample, own, len(fit.y_quantiles)) for own in each if scored]
    engine = placement._replace(verbose=False).engine(*jobs)
    solver = Solver(as_data(sample), Model.of("kernel", settings.degree), engine)
    request = BootstrapRequest.repeating(settings, fit.n_draws)
    grids = fit.y_quantiles, fit.x_quantiles
    held = hold_out(solver, sample, grids, settings, request) if scored else None
    fits, losses = [], []
    with progress(len(bandwidths), "Bandwidths", placement.verbose) as advance:
        for bandwidth, own in zip(bandwidths, each, strict=True):
            fits.append(fit_sample(type(fit), solver, sample, grids, own, request).term(fit.focus))
            losses += [cell_losses(solver, held, bandwidth)] if held else []
            advance()
    named = dict(zip(_headings(bandwidths), fits, strict=True))
    scores = comparable_losses(losses) if scored else np.full(len(fits), np.nan)
    return BandwidthSensitivity(fits=named, held_out_loss=scores)


def _checked(bandwidths: Any) -> list[float]:
    given = [bandwidths] if np.ndim(bandwidths) == 0 else list(bandwidths)
    if not given:
        raise ValueError("bandwidths is empty. Give some, such as [0.05, 0.1, 0.2].")
    return sorted({float(number_or_choice(each, "Each of bandwidths", ())) for each in given})


def _headings(bandwidths: list[float]) -> list[str]:
    """Name the bandwidths to three digits, or to as many as tell them apart."""
    options = ([f"h = {each:.{digits}g}" for each in bandwidths] for digits in range(3, 18))
    return next(names for names in options if len(set(names)) == len(names))


def _figures(fit: SurfaceCells, loss: float) -> dict[str, Any]:
    figures, tested = spread(fit.coefficient), np.isfinite(fit.p_value).any()
    return {
        "bandwidth": fit.bandwidth,
        "held_out_loss": loss,
        "cells": np.count_nonzero(np.isfinite(fit.coefficient)),
        **{name.lower(): figures[name] for name in ("Mean", "SD", "Min", "Max")},
        "median_std_error": spread(fit.std_error)["Median"],
        "significant": np.count_nonzero(fit.p_value_adjusted < 0.05) if tested else np.nan,
    }
