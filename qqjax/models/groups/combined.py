"""Differences and means of surfaces, with draws that allow for what their samples share."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import replace
from functools import reduce
from typing import Any

import numpy as np
import pandas as pd

from qqjax.engine.choice import Placement, study
from qqjax.engine.counts import Scheme
from qqjax.fitting.bootstrap import BootstrapRequest
from qqjax.inputs.messages import label_text, listing
from qqjax.inputs.sample import Sample
from qqjax.models.surface.cells import own_sample
from qqjax.models.surface.result import QQResult
from qqjax.models.surface.steps import fit_alone
from qqjax.output.settings import Settings
from qqjax.timeseries.dates import convert_to_naive
from qqjax.timeseries.frequency import infer_calendar

_DERIVATION = (
    "Each cell is compared or averaged at the same quantiles, which are each sample's own. {}"
)
_JOINT = "The samples overlap, so each draw resamples what they share once for all of them."
_APART = "The samples share no dates, units or clusters, and are resampled independently."


def combined(
    members: Mapping[Any, QQResult], weights: np.ndarray, derived: str, scope: str
) -> QQResult:
    """Return a weighted sum of surfaces on one grid, in the terms that they all have."""
    fits = [*members.values()]
    first, samples = (
        fits[0],
        [own_sample(f, "Combining surfaces", ("kernel", "subset")) for f in fits],
    )
    shared = [name for name in first.terms[2:] if all(name in fit.terms for fit in fits)]
    places = [[0, 1, *map(fit.terms.index, shared)] for fit in fits]
    y_name, x_name = (_joined([getattr(f, n) for f in fits], n[0]) for n in ("y_name", "x_name"))
    settings, drawn, words = first.settings, [fit.draws[:0] for fit in fits], ""
    if all(fit.n_draws for fit in fits):
        settings, drawn, words = _joint_draws(fits, samples)

    def total(arrays: list[np.ndarray]) -> np.ndarray:
        return reduce(
            np.add, (w * a[..., own] for w, a, own in zip(weights, arrays, places, strict=True))
        )

    def least(arrays: list) -> np.ndarray:
        return reduce(np.minimum, arrays)

    # A cell is as good as the worst of its parts.
    status = first.status
    for fit in fits[1:]:
        status = np.where(
            np.isin(status, ("ok", "degenerate")) & (fit.status != "ok"), fit.status, status
        )
    pairs = [*zip(fits, places, strict=True)] if len(drawn[0]) else []
    limits = [np.asarray(fit.term_freedom)[..., own] for fit, own in pairs]
    reasons = np.array([np.take(fit.term_reasons, own) for fit, own in pairs]).T
    widths = {fit.bandwidth for fit in fits}
    return QQResult(
        params=total([fit.params for fit in fits]),
        draws=total(drawn),
        terms=("intercept", x_name, *shared),
        focus=x_name if first.focus == first.x_name else first.focus,
        status=status,
        r_squared=np.full(status.shape, np.nan),
        degrees_of_freedom=least([fit.degrees_of_freedom for fit in fits]),
        term_freedom=least(limits) if limits else None,
        term_reasons=tuple(str(max(own, key=len)) for own in reasons),
        smoothing_width=np.full(status.shape, np.nan),
        y_quantiles=first.y_quantiles,
        x_quantiles=first.x_quantiles,
        x_values=np.full(len(first.x_quantiles), np.nan),
        n_effective=least([fit.n_effective for fit in fits]),
        n_obs=sum(fit.n_obs for fit in fits),
        y_name=y_name,
        x_name=x_name,
        settings=replace(
            settings,
            bandwidth=widths.pop() if len(widths) == 1 else None,
            linearized_count=sum(fit.settings.linearized_count for fit in fits),
            refitted_count=sum(fit.settings.refitted_count for fit in fits),
        ),
        notes=_collect_notes(members),
        derived=derived,
        scope=scope,
        derivation=_DERIVATION.format(words).strip(),
    )


def _collect_notes(fits: Mapping[Any, QQResult]) -> tuple[str, ...]:
    """Return each distinct note of the members, after the labels of those that have it."""
    labels: dict[str, list[str]] = defaultdict(list)
    for label, fit in fits.items():
        for note in fit.notes:
            labels[note].append(label_text(label))
    return tuple(f"{listing(names)}: {note}" for note, names in labels.items())


def _joined(names: list[str], otherwise: str) -> str:
    distinct = [*dict.fromkeys(names)]
    return listing(distinct, last="or") if len(distinct) < 3 else otherwise


def _joint_draws(
    fits: list[QQResult], samples: list[Sample]
) -> tuple[Settings, list[np.ndarray], str]:
    """Return the settings of one bootstrap for all, each fit's draws under it, and a sentence."""
    names = {str(fit.settings.bootstrap) for fit in fits}
    lengths = {fit.settings.block_length for fit in fits}
    in_blocks = bool(lengths - {None})
    keys = [
        [_clusters(sample) for sample in samples] if names & {"cluster", "panel"} else [],
        _compute_time_keys(samples, in_blocks) if names != {"cluster"} else [],
    ]
    pooled = [_pooled(own) for own in keys]
    settings = fits[0].settings
    if all(
        size == sum(k.nunique() for k in own) for own, (_, size) in zip(keys, pooled, strict=True)
    ):
        # All were drawn under one seed, so draws of the same number must not meet.
        return settings, [np.roll(fit.draws, n, axis=0) for n, fit in enumerate(fits)], _APART
    methods = {fit.settings.draw_method for fit in fits}
    same_rows = all(key.equals(own[0]) for own in keys for key in own)
    if len(names) == len(lengths) == len(methods) == 1 and same_rows:
        return settings, [fit.draws for fit in fits], _JOINT
    if len(names) > 1 and names & {"cluster", "panel"}:
        raise ValueError(
            f"These surfaces overlap, but have different bootstraps: {listing(sorted(names))}. "
            "Fit them again, and name one with bootstrap=."
        )
    name = names.pop() if len(names) == 1 else "stationary"
    length = max(length or 1 for length in lengths) if in_blocks else None
    method = methods.pop() if len(methods) == 1 else "auto"
    (clusters, n_clusters), (dates, n_dates) = pooled
    drawn = []
    with study([len(sample.y) for sample in samples]):
        for number, (fit, sample) in enumerate(zip(fits, samples, strict=True)):
            own = [codes[number] if codes else None for codes in (clusters, dates)]
            scheme = Scheme(name, settings.seed, length, own[0], own[1], (n_clusters, n_dates))
            draws = _drawn_again(fit, sample, scheme, method)
            # A joint draw may pick too few rows of a short sample. Its own draw then stands in.
            drawn.append(np.where(np.isnan(draws), fit.draws, draws))
    reason = "the samples overlap"
    return (
        replace(settings, bootstrap=name, block_length=length, bootstrap_reason=reason),
        drawn,
        _JOINT,
    )


def _drawn_again(fit: QQResult, sample: Sample, scheme: Scheme, draw_method: str) -> np.ndarray:
    grids, settings = (
        (fit.y_quantiles, fit.x_quantiles),
        replace(fit.settings, draw_method=draw_method),
    )
    placement = Placement.of(settings.backend or "auto", None, False)
    request = replace(BootstrapRequest.repeating(settings, fit.n_draws), scheme=scheme)
    return fit_alone(QQResult, placement, sample, grids, settings, request).draws


def _clusters(sample: Sample) -> pd.Index:
    """Return the label of each row's cluster or unit."""
    timeline = sample.timeline
    if sample.cluster is not None and sample.clusters is not None:
        return sample.clusters[sample.cluster]
    if timeline.unit is not None and timeline.units is not None:
        return timeline.units[timeline.unit]
    return pd.Index(np.zeros(len(sample.y), int))


def _compute_time_keys(samples: list[Sample], in_blocks: bool) -> list[pd.Index]:
    """Return what is drawn for each row of each sample: its period on their common calendar."""
    times: list[Any] = [sample.timeline.times for sample in samples]
    if not all(own is not None and (in_blocks or own.is_unique) for own in times):
        return [_get_row_keys(sample, in_blocks) for sample in samples]
    if all(isinstance(own, pd.DatetimeIndex | pd.PeriodIndex) for own in times):
        times = [*map(convert_to_naive, times)]
    lengths, unit_count = [*map(len, times)], max(sample.timeline.n_units for sample in samples)
    series_ids = np.repeat(np.arange(len(samples)) * unit_count, lengths) + np.concatenate(
        [np.zeros(len(s.y), int) if s.timeline.unit is None else s.timeline.unit for s in samples]
    )
    periods = infer_calendar(times[0].append(times[1:]), series_ids).periods
    return [*map(pd.Index, np.split(periods, np.cumsum(lengths)[:-1]))]


def _get_row_keys(sample: Sample, in_blocks: bool) -> pd.Index:
    """Return what is drawn for each undated row: its position in its unit, or its label."""
    timeline = sample.timeline
    if in_blocks and timeline.unit is not None:
        return pd.Index(timeline.period)
    return sample.index.to_flat_index() if sample.index.is_unique else pd.RangeIndex(len(sample.y))


def _pooled(keys: list[pd.Index]) -> tuple[list[np.ndarray], int]:
    """Return each sample's keys as codes among those of all, and how many there are."""
    if not keys:
        return [], 0
    in_order = all(key.is_monotonic_increasing for key in keys)
    codes, distinct = keys[0].append(keys[1:]).factorize(sort=in_order)
    return np.split(codes, np.cumsum([len(key) for key in keys[:-1]])), len(distinct)
