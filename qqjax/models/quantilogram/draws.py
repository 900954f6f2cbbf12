"""The bootstrap draws of a cross-quantilogram, refitted or linearized lag by lag."""

import numpy as np

from qqjax.engine.counts import count_chunks
from qqjax.fitting.bootstrap import Bootstrap, scheme_on
from qqjax.fitting.corrections import apply_corrections
from qqjax.fitting.diagnostics import FitDiagnostics
from qqjax.inference.estimates import Estimates
from qqjax.inference.scores import Scores
from qqjax.inputs.sample import Sample
from qqjax.models.quantilogram.hits import Hits, Pairing, hit_correlations
from qqjax.models.quantilogram.linearized import has_empty_quadrant, linearize_correlations
from qqjax.timeseries.panel_index import PanelIndex

_MIN_TAIL_ROWS = 100  # pairs beyond each quantile. With 60, errors are 3% below the refits'
# Linearized errors fall short of the refits' by about 0.55·|ρ| / (1 − |ρ|) / √(pairs beyond the
# quantile), which this limits to 3%. See `benchmarks/linearized_estimators.py constants`.
_MAX_CORRELATION_ODDS = 0.05  # per square root of those pairs


def bootstrap_correlations(
    estimates: Estimates,
    hits: tuple[Hits, Hits],
    pairings: list[Pairing],
    timeline: PanelIndex,
    sample: Sample,
    bootstrap: Bootstrap,
    n_draws: int,
) -> tuple[Estimates, Bootstrap]:
    """Return the (L, Θ, T) estimates with draws, and `bootstrap` with its counts of lags.

    All rows of the span are resampled, since one that lacks its own x may still have a pair.
    """
    assert bootstrap.scheme is not None
    (follower, leader), value = hits, estimates.value
    name, seed, length, *_ = bootstrap.scheme
    rows = np.arange(len(timeline.period))
    of_span = bootstrap._replace(scheme=scheme_on(timeline, name, seed, length, None))
    scheme, draws = of_span.get_drawn_scheme(len(rows)), np.empty((n_draws, *value.shape))
    selected = _select_lags(value, hits, pairings, of_span)
    if linearized := [pairings[index] for index in np.flatnonzero(selected)]:
        draws[:, selected] = linearize_correlations(*hits, linearized, scheme, n_draws)
    if refitted := [pairings[index] for index in np.flatnonzero(~selected)]:
        chunks = count_chunks(scheme, len(rows), n_draws, 8)
        draws[:, ~selected] = np.concatenate([hit_correlations(*hits, refitted, c) for c in chunks])
    complete = follower.present & leader.present

    def compute_scores(lag_index: int) -> Scores:
        source, paired, _ = pairings[lag_index]
        centred = follower.centred(paired, rows), leader.centred(paired, source)
        return Scores(centred[0][:, complete], centred[1][:, complete], paired.sum(), False)

    # The corrections take each lag for a regression, and each quantile of x for a term.
    freedom = estimates.degrees_of_freedom
    swapped = Estimates(value.swapaxes(0, 1), draws.swapaxes(1, 2), freedom.swapaxes(0, 1))
    is_dummy_like = np.zeros(value.shape[-1], bool)
    diagnostics = FitDiagnostics(
        swapped.value, n_draws, sample, bootstrap, compute_scores, is_dummy_like
    )
    corrected = apply_corrections(swapped, diagnostics)
    freedom = corrected.degrees_of_freedom.swapaxes(0, 1)
    return (
        Estimates(value, corrected.draws.swapaxes(1, 2), freedom, corrected.withheld),
        bootstrap._replace(linearized_count=len(linearized), refitted_count=len(refitted)),
    )


def _select_lags(
    correlations: np.ndarray,
    hits: tuple[Hits, Hits],
    pairings: list[Pairing],
    bootstrap: Bootstrap,
) -> np.ndarray:
    """Return the (L,) mask of the lags to linearize. A refit costs the same for any grid."""
    n_obs, selected = len(hits[0].present), np.zeros(len(correlations), bool)
    if not (bootstrap.may_linearize(n_obs) and all(series.untied.all() for series in hits)):
        return selected
    y_tails, x_tails = (np.minimum(each.levels, 1 - each.levels)[each.places] for each in hits)
    for index, pairing in enumerate(pairings):
        pair_count, sizes = np.count_nonzero(pairing.paired), np.abs(correlations[index])
        tail_rows = pair_count * np.minimum.outer(y_tails, x_tails)
        is_weak = (sizes <= _MAX_CORRELATION_ODDS * np.sqrt(tail_rows) * (1 - sizes)).all()
        is_accurate = is_weak and pairing.whole and tail_rows.min() >= _MIN_TAIL_ROWS
        if is_accurate or bootstrap.draw_method == "linearized":
            selected[index] = not has_empty_quadrant(*hits, pairing)
    return selected
