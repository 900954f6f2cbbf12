"""The rows of many linear fits on one table, which is converted and ordered once for all.

`prepare_regression` spends milliseconds in pandas on each call, which is many times the cost of a
small fit in a batch. For plain numeric columns, the samples here are equal to its own.
"""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass, replace
from itertools import combinations_with_replacement, count
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from qqjax.inputs.align import align
from qqjax.inputs.columns import Column, numeric_column
from qqjax.inputs.regression import Regression, convert_variables
from qqjax.inputs.table import Table

_MIN_RELATIVE_SPREAD = 1e-10  # far above what `check_varies` refuses
_MIN_EIGENVALUE = 1e-7  # of the regressors' correlations; `check_design` passes anything above 1e-8


class GroupValues(NamedTuple):
    """The variables of one model, on the rows of a `GroupLayout`."""

    y_name: str
    values: np.ndarray  # (2 + k, m): y, the weights and the regressors
    is_complete: np.ndarray  # (m,)
    is_regular: np.ndarray  # (G,) whether a group clearly passes every check of its rows


@dataclass(frozen=True, eq=False)
class GroupLayout:
    """A table's rows in the order of their groups, and in time order within each.

    Attributes:
        template: One fit's rows, from `prepare_regression`. It decides whether the rows are dated.
        table: The whole table.
        rows: (m,) indices into the table. Rows without a group or a date are left out.
        periods: (m,) the period of each, counted over the whole table.
        labels: (m,) their labels.
        times: (m,) their times, or None.
        group_codes: (m,) the number of each row's group.
        spans: For each group, its number, its slice of these arrays and its rows in the table.
    """

    template: Regression
    table: Table
    rows: np.ndarray
    periods: np.ndarray
    labels: pd.Index
    times: pd.Index | None
    group_codes: np.ndarray
    spans: dict[Hashable, tuple[int, slice, int]]

    def load_values(self, y: Any, x: Any, roles: dict[str, Any]) -> GroupValues | None:
        """Return a model's variables; None unless they are numeric columns like the template's."""
        try:
            outcome, regressors, _, roles = convert_variables(y, x, self.table, roles)
            weights = np.ones(len(outcome.values)) if roles["weights"] is None else roles["weights"]
            columns = [outcome, numeric_column(weights, self.table, "weights"), *regressors]
        except ValueError:  # such as an infinite value, which only its own group should report
            return None
        names = tuple(column.name for column in regressors)
        if (
            roles["fixed_effects"] is not None
            or names != self.template.regressors
            or outcome.name in names
            or not all(map(self._is_plain, columns))
        ):
            return None
        values = np.array([column.values[self.rows] for column in columns])
        is_complete = ~np.isnan(values).any(axis=0)
        regular = _detect_regular_groups(
            values[:, is_complete], self.group_codes[is_complete], len(self.spans)
        )
        return GroupValues(outcome.name, values, is_complete, regular)

    def select(self, loaded: GroupValues, group: Hashable) -> Regression | None:
        """Return one group's complete rows; None if `prepare_regression` must check them."""
        number, span, table_row_count = self.spans[group]
        if not loaded.is_regular[number]:
            return None
        is_complete = loaded.is_complete[span]
        selection = span if is_complete.all() else span.start + np.flatnonzero(is_complete)
        block = np.array(loaded.values[:, selection], order="C")
        block.flags.writeable = False
        sample, index = self.template.sample, self.labels[selection]
        times = index if self.times is self.labels else self.times
        timeline = replace(
            sample.timeline,
            period=self.periods[selection],
            times=times if times is None or times is index else times[selection],
        )
        dropped_count = table_row_count - block.shape[1]
        sample = replace(
            sample,
            y=block[0],
            weights=block[1],
            x=block[2],
            controls=block[3:].T,
            moderators=block[:0].T,
            index=index,
            timeline=timeline,
            y_name=loaded.y_name,
            dropped={"missing": dropped_count} if dropped_count else {},
        )
        return Regression(sample, self.template.variables)

    def _is_plain(self, column: Column) -> bool:
        frame = self.table.frame
        is_aligned = column.index is None or column.index.equals(frame.index)
        is_numeric = column.encode is None and column.formula is None
        return is_numeric and is_aligned and len(column.values) == len(frame)


def create_layout(
    template: Regression, table: Table, groups: Mapping[Hashable, np.ndarray], time: Any
) -> GroupLayout | None:
    """Order the rows of all groups as those of `template` are; None unless each is one series."""
    sample, index = template.sample, table.frame.index
    timeline = sample.timeline
    is_series = not (timeline.unit_name or timeline.ordering_error or timeline.lagged)
    if not (is_series and sample.cluster is None and sample.has_intercept and sample.has_x):
        return None
    rows = np.concatenate(list(groups.values()))
    sizes = kept_sizes = np.array([len(members) for members in groups.values()])
    periods, times = np.concatenate([np.arange(size) for size in sizes]), None
    if sample.dated:
        codes = np.full(len(index), np.nan)
        codes[rows] = np.arange(len(groups)).repeat(sizes)
        try:
            aligned = align(
                [Column("y", sample.y_name, codes, table.index)], table, unit=codes, time=time
            )
        except ValueError:
            return None
        shared = aligned.timeline
        keys = [(t.time_name, t.frequency, t.ordering_error) for t in (shared, timeline)]
        if shared.times is None or keys[0] != keys[1]:
            return None
        order = np.argsort(codes[aligned.places], kind="stable")
        rows, periods, times = aligned.places[order], shared.period[order], shared.times[order]
        kept_sizes = np.bincount(codes[rows].astype(np.intp), minlength=len(groups))
    stops = np.cumsum(kept_sizes).tolist()
    slices = map(slice, [0, *stops], stops)
    spans = dict(zip(groups, zip(count(), slices, sizes.tolist()), strict=True))
    group_codes = np.arange(len(groups)).repeat(kept_sizes)
    labels = times if times is not None and timeline.frequency else index[rows]
    return GroupLayout(template, table, rows, periods, labels, times, group_codes, spans)


def _detect_regular_groups(values: np.ndarray, codes: np.ndarray, group_count: int) -> np.ndarray:
    """Mark the groups with enough rows, positive weights, and varying, independent variables."""

    def sum_groups(terms: np.ndarray) -> np.ndarray:
        return np.bincount(codes, terms, group_count)

    variables, row_counts = np.delete(values, 1, axis=0), np.bincount(codes, minlength=group_count)
    gram = np.empty((group_count, len(variables), len(variables)))
    with np.errstate(all="ignore"):
        means = np.array([*map(sum_groups, variables)]) / row_counts
        centred = variables - means.take(codes, axis=1)
        for first, second in combinations_with_replacement(range(len(variables)), 2):
            gram[:, first, second] = gram[:, second, first] = sum_groups(
                centred[first] * centred[second]
            )
        norms = np.sqrt(gram.diagonal(axis1=1, axis2=2))
        correlations = (gram / (norms[:, None] * norms[..., None]))[:, 1:, 1:]
        varies = (norms > _MIN_RELATIVE_SPREAD * (abs(means) * np.sqrt(row_counts)).T).all(axis=1)
    is_independent = (
        np.linalg.eigvalsh(np.nan_to_num(correlations, posinf=0, neginf=0))[:, 0] > _MIN_EIGENVALUE
    )
    has_positive_weights = sum_groups(values[1] <= 0) == 0
    return (row_counts > len(values)) & has_positive_weights & varies & is_independent
