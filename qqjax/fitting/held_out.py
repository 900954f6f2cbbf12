"""Folds, and the check loss of a kernel fit on the rows that it did not see."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from qqjax.engine.choice import Job
from qqjax.engine.counts import Scheme
from qqjax.engine.solver import Solver, padded
from qqjax.fitting.bootstrap import BootstrapRequest, choose_bootstrap, score_series
from qqjax.fitting.jobs import bandwidth_or_default, surface_job
from qqjax.inputs.sample import Sample, local_design
from qqjax.output.settings import Settings
from qqjax.solver.backend import Array, namespace
from qqjax.solver.losses import check_loss

N_FOLDS = 8  # the solver fits this many at the price of one
# Each row is predicted from the nearest of these, so a short grid of τ still scores every row.
_KNOTS = np.arange(1, 20) / 20


class Fold(NamedTuple):
    """The rows of one fold, padded with rows of no weight."""

    y: np.ndarray  # (m,)
    design: np.ndarray  # (p, m), around each row's own knot
    knot: np.ndarray  # (m,)
    weights: np.ndarray  # (m,), summing to 1 over all folds


class HeldOut(NamedTuple):
    """What it takes to score a bandwidth."""

    training: np.ndarray  # (K, n): True where a fold's fit sees the row
    folds: list[Fold]
    y_quantiles: np.ndarray
    x_quantiles: np.ndarray  # the knots, then the user's outermost τ, which have only to be fitted
    smoothing: float | str
    min_obs: float


class HeldOutLoss(NamedTuple):
    """How one bandwidth did on the held-out rows."""

    losses: np.ndarray  # (Θ, T); NaN where a cell failed
    slope: float = np.nan  # of their sum, in the log of the bandwidth


def hold_out(
    solver: Solver,
    sample: Sample,
    grids: tuple[np.ndarray, np.ndarray],
    settings: Settings,
    request: BootstrapRequest,
) -> HeldOut:
    """Split a sample into folds that respect the dependence that its bootstrap would."""
    y_quantiles, x_quantiles = grids
    # Exact fits are steps in the bandwidth, which would leave nothing to descend.
    smoothing = settings.smoothing or "auto"

    def scores() -> np.ndarray:
        bandwidth = bandwidth_or_default(settings, sample)
        knots = solver.estimate(y_quantiles, _KNOTS, bandwidth, smoothing, settings.min_obs)
        return score_series(solver, knots)

    labels = fold_labels(sample, choose_bootstrap(request, sample, scores).scheme)
    knot, design, weights = _scored_rows(sample, solver.model.degree)
    size = 1 << int(np.bincount(labels).max() - 1).bit_length()
    members = labels[None] == np.unique(labels)[:, None]
    folds = [
        Fold(*(padded(array[..., rows], size) for array in (sample.y, design, knot, weights)))
        for rows in members
    ]
    levels = np.append(_KNOTS, [x_quantiles.min(), x_quantiles.max()])
    return HeldOut(~members, folds, y_quantiles, levels, smoothing, settings.min_obs)


def fold_labels(sample: Sample, scheme: Scheme | None) -> np.ndarray:
    """Return each row's fold: whole clusters or units, spells of time, or every K-th row by x."""
    if scheme is not None and scheme.cluster is not None:
        return scheme.cluster % N_FOLDS
    if scheme is not None and scheme.block_length is not None:
        return sample.timeline.date * N_FOLDS // sample.timeline.n_dates
    return np.argsort(np.argsort(sample.x, kind="stable")) % N_FOLDS


def _scored_rows(sample: Sample, degree: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
    """Return each row's knot, its (p, n) design around that knot, and its weight in the loss."""
    x_values = np.quantile(sample.x, _KNOTS)
    knot = np.searchsorted((x_values[1:] + x_values[:-1]) / 2, sample.x)
    design = local_design(sample.x - x_values[knot], sample.covariates, sample, degree == 2).T

    # One gross value, predicted a little better or worse, would outweigh all the other rows.
    values = np.vstack([sample.y, sample.x, sample.covariates.T])
    low = np.quantile(values, 0.01, axis=1, method="higher", keepdims=True)
    high = np.quantile(values, 0.99, axis=1, method="lower", keepdims=True)
    ordinary = ((values >= 2 * low - high) & (values <= 2 * high - low)).all(axis=0)
    first, last = np.quantile(sample.x, [0.025, 0.975])
    weights = sample.weights * (ordinary & (sample.x >= first) & (sample.x <= last))
    return knot, design, weights / weights.sum()


def fold_losses(params: Array, fold: Fold, y_quantiles: Array) -> Array:
    """Return a fold's check loss in each (Θ, T) cell of `params`; NaN where the cell failed."""
    xp = namespace(params)
    own = xp.where(xp.isnan(params), 0, params)[:, fold.knot]
    residuals = fold.y[None] - (own * fold.design.T[None]).sum(axis=-1)
    losses = fold.weights[None] * check_loss(residuals, y_quantiles[:, None])
    totals = losses @ (fold.knot[:, None] == xp.arange(params.shape[1])[None]).astype(losses.dtype)
    return xp.where(xp.isnan(params[..., 1]), xp.nan, totals)


def held_out_job(sample: Sample, settings: Settings, n_cells: int) -> Job:
    """Return the size of one call of `cell_losses`."""
    smoothed = replace(settings, smoothing=settings.smoothing or "auto")
    return surface_job(sample, smoothed, n_cells, len(_KNOTS) + 2, N_FOLDS)


def cell_losses(solver: Solver, held: HeldOut, bandwidth: float) -> np.ndarray:
    """Return the (Θ, T) held-out losses of a bandwidth, with all folds refitted in one batch."""
    surface = solver.estimate(
        held.y_quantiles, held.x_quantiles, bandwidth, held.smoothing, held.min_obs
    )
    pairs = zip(solver.refit(surface, held.training), held.folds, strict=True)
    return np.sum([fold_losses(params, fold, held.y_quantiles) for params, fold in pairs], 0)


def comparable_losses(losses: Sequence[np.ndarray]) -> np.ndarray:
    """Reduce each bandwidth's (Θ, T) losses to a mean check loss, over the same cells for all.

    A bandwidth that loses half a column of cells or more, against the one that loses fewest, is
    out of the running and gets NaN. Otherwise dropping the hard cells would count in its favour.
    """
    stack = np.array(losses)
    failed = np.isnan(stack).mean(axis=1).sum(axis=1)
    running = failed < failed.min() + 0.5
    common = ~np.isnan(stack[running]).any(axis=0)
    means = np.where(common, stack, 0).sum(axis=(1, 2)) / stack.shape[1]
    return np.where(running & common.any(), means, np.nan)


def loses_cells(scores: HeldOutLoss, other: HeldOutLoss) -> bool:
    """Tell whether a bandwidth fails in half a column more of cells than another."""
    return bool(np.isnan(comparable_losses([scores.losses, other.losses])[0]))
