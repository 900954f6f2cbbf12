"""From aligned variables to the rows that can be fitted."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pandas as pd

from qqjax.inputs.align import Aligned, align
from qqjax.inputs.checks import check_not_outcome, check_varies, check_weights
from qqjax.inputs.columns import Column, Terms, describe, label_column, numeric_column
from qqjax.inputs.effects import Effects, alone, check_not_absorbed
from qqjax.inputs.limits import check_terms
from qqjax.inputs.messages import listing
from qqjax.inputs.model_formula import cross_fixed_effects
from qqjax.inputs.sample import Sample
from qqjax.inputs.table import Table
from qqjax.timeseries.panel_index import PanelIndex, renumber_codes

_EXTRAS = ("weights", "cluster", "fixed_effects")


@dataclass(frozen=True, eq=False)
class Rows:
    """The complete rows of a regression. No array shares memory with the inputs."""

    y: np.ndarray  # (n,)
    regressors: list[Column]  # those given, then the lags of y, whose argument is "lags"
    weights: np.ndarray  # (n,)
    cluster: np.ndarray | None  # (n,) codes from 0
    index: pd.Index
    timeline: PanelIndex
    dropped: dict[str, int]
    clusters: pd.Index | None
    effects: Effects | None

    def terms(self, *arguments: str) -> Terms:
        """Return the design columns that came from the named arguments, in that order."""
        columns = (c for argument in arguments for c in self.regressors if c.argument == argument)
        return [term for column in columns for term in column.terms()]

    def check_effects(self, terms: Terms) -> None:
        """Refuse regressors that the fixed effects leave nothing of."""
        if self.effects is not None and terms:
            check_not_absorbed(self.effects, terms, self.weights)

    def sample(self, y_name: str, terms: Terms, moderators: Terms, lags: int = 0) -> Sample:
        """Return the read-only sample whose x is the first of `terms`, and controls the rest."""
        regressors = np.array([values for _, values in (*terms, *moderators)])
        for array in (regressors, self.y, self.weights):
            array.flags.writeable = False
        return Sample(
            y=self.y,
            x=regressors[0],
            controls=regressors[1 : len(terms)].T,
            moderators=regressors[len(terms) :].T,
            weights=self.weights,
            cluster=self.cluster,
            index=self.index,
            timeline=self.timeline,
            y_name=y_name,
            x_name=terms[0][0],
            control_names=tuple(name for name, _ in terms[1:]),
            moderator_names=tuple(name for name, _ in moderators),
            lags=lags,
            dropped=self.dropped,
            clusters=self.clusters,
            effects=self.effects,
            encoders=tuple(column for column in self.regressors if column.recode),
        )


def complete_rows(
    outcome: Column,
    regressors: Sequence[Column],
    table: Table | None,
    *,
    lags: int = 0,
    x_lag: int = 0,
    fixed_effects: Any = None,
    weights: Any = None,
    cluster: Any = None,
    unit: Any = None,
    time: Any = None,
    in_time: bool = False,
) -> Rows:
    """Align the variables, make the lags, then drop incomplete rows and those of zero weight."""
    check_terms(
        1 + len(regressors) + lags, len(outcome.values), f"lags={lags:,} and the regressors"
    )
    check_not_outcome(outcome, regressors[bool(x_lag) :], table)
    columns = [outcome, *regressors]
    if weights is not None:
        columns.append(numeric_column(weights, table, "weights"))
        check_weights(columns[-1])
    if cluster is not None:
        columns.append(label_column(cluster, table, "cluster"))
    fixed_effects = cross_fixed_effects(fixed_effects, table)
    several = isinstance(fixed_effects, list | tuple) and len(fixed_effects) != len(outcome.values)
    for labels in fixed_effects if several else [] if fixed_effects is None else [fixed_effects]:
        columns.append(label_column(labels, table, "fixed_effects"))
    lagged = in_time or lags + x_lag > 0 or any(c.formula and c.formula.lagged for c in columns)
    aligned = align(columns, table, unit=unit, time=time, lagged=lagged)
    timeline = aligned.timeline
    columns = [c.formula.evaluated(c, timeline) if c.formula else c for c in aligned.columns]
    if x_lag:
        x = columns[1]
        lost = timeline.find_lag_rows(x_lag, ~np.isnan(x.values)) < 0
        values = timeline.lag(x.values, x_lag)
        columns[1] = replace(x, name=f"{x.name}_lag{x_lag}", values=values, lost=lost)
    for lag in range(1, lags + 1):
        values = timeline.lag(columns[0].values, lag)
        columns.append(Column("lags", f"lag{lag}", values, None, lost=np.isnan(values)))
    return usable_rows(aligned._replace(columns=columns))


def usable_rows(aligned: Aligned) -> Rows:
    """Drop the rows that are incomplete or have zero weight. The first column is the outcome."""
    keep, dropped = _kept(aligned)
    n_rows = int(np.count_nonzero(keep))
    if n_rows < sum(column.argument not in _EXTRAS for column in aligned.columns):
        raise _too_few_rows(aligned, n_rows)
    everything = n_rows == len(keep)
    outcome, *columns = (
        replace(c, values=c.values.copy() if everything else c.values[keep], lost=None)
        for c in aligned.columns
    )
    check_varies(outcome.name, outcome.values)
    extras = {column.argument: column for column in columns if column.argument in _EXTRAS}
    clusters, cluster = _cluster_codes(extras["cluster"]) if "cluster" in extras else (None, None)
    shifting = [column for column in columns if column.argument == "fixed_effects"]
    codes = np.array([renumber_codes(column.values)[1] for column in shifting])
    return Rows(
        clusters=clusters,
        effects=Effects(tuple(column.name for column in shifting), codes) if shifting else None,
        y=outcome.values,
        regressors=[column for column in columns if column.argument not in extras],
        weights=extras["weights"].values if "weights" in extras else np.ones(n_rows),
        cluster=cluster,
        index=aligned.index.copy(deep=True) if everything else aligned.index[keep],
        timeline=aligned.timeline if everything else aligned.timeline.take(keep),
        dropped=dropped,
    )


def _kept(aligned: Aligned) -> tuple[np.ndarray, dict[str, int]]:
    """Mark the usable rows, and count each of the others under the first cause that applies."""
    missing, lost, weightless = np.zeros((3, len(aligned.index)), bool)
    for column in aligned.columns:
        absent = np.isnan(column.values)
        if column.lost is not None:
            lost |= column.lost
            absent &= ~column.lost
        missing |= absent
        if column.argument == "weights":
            weightless = column.values == 0
    causes = {
        "outside the overlap": (aligned.outside, aligned.n_outside),
        "missing": (missing, aligned.n_missing),
        "lost to lags": (lost, 0),
        "of zero weight": (weightless, 0),
    }
    keep, dropped = aligned.selected.copy(), {}
    for cause, (marked, already) in causes.items():
        if count := already + int(np.count_nonzero(keep & marked)):
            dropped[cause] = count
        keep &= ~marked
    levels = [column.values for column in aligned.columns if column.argument == "fixed_effects"]
    if levels and (single := alone(levels, keep)).any():
        dropped["alone in a level of the fixed effects"] = int(np.count_nonzero(single))
        keep &= ~single
    return keep, dropped


def _too_few_rows(aligned: Aligned, n_rows: int) -> ValueError:
    def unusable(column: Column) -> np.ndarray:
        return ~(column.values > 0) if column.argument == "weights" else np.isnan(column.values)

    causes = [
        f"{describe(column)} is {'zero or ' * (column.argument == 'weights')}missing in {lost:,}"
        for column in aligned.columns
        if (lost := np.count_nonzero(unusable(column)))
    ]
    if unplaced := aligned.n_missing + aligned.n_outside:
        causes.insert(0, f"{unplaced:,} have no unit, time or value")
    timeline, hint = aligned.timeline, ""
    if (
        timeline.lagged
        and 2 * np.count_nonzero(timeline.find_lag_rows() < 0) > len(aligned.index) > 2
    ):
        hint = " Most rows have no row of their own unit one period earlier; check unit= and time=."
    elif not n_rows and timeline.frequency and len(causes) > 1:
        hint = " If the series differ in frequency, read their files with frequency=."
    elif any(column.argument == "fixed_effects" for column in aligned.columns):
        hint = " A row that is alone in a level of the fixed effects cannot be used."
    return ValueError(
        f"Too few rows to fit the model: {n_rows:,} of {len(aligned.index) + unplaced:,} are "
        f"complete{'; ' * bool(causes)}{listing(causes, limit=5)}.{hint}"
    )


def _cluster_codes(cluster: Column) -> tuple[pd.Index | None, np.ndarray]:
    levels, codes = renumber_codes(cluster.values)
    if len(levels) < 2:
        raise ValueError(f"{describe(cluster)} is constant. Resampling needs two clusters or more.")
    return None if cluster.levels is None else cluster.levels[levels.astype(np.intp)], codes
