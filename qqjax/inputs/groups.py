"""The split of a table, and of the arguments that run along it, into the groups of `by=`."""

from collections.abc import Hashable, Mapping
from itertools import combinations
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from qqjax.inputs.align import create_row_keys
from qqjax.inputs.columns import as_vector
from qqjax.inputs.table import Table
from qqjax.timeseries.frequency import infer_calendar
from qqjax.timeseries.ordering import resolve_from_columns


class Grouping(NamedTuple):
    """The groups of a table's n rows.

    A key of `by` either names units, such as countries, or selects dates, such as regimes. Lags
    stay within a partition, which is a value of the former keys, and cross the latter.
    """

    names: tuple[str, ...]
    rows: dict[Hashable, np.ndarray]  # each group's row indices
    partition_codes: np.ndarray  # (n,)
    unit_codes: np.ndarray | None  # (n,) the series that a change stays within; None if ambiguous
    time: pd.Series | None  # the time that all partitions share, parsed once


def split_groups(table: Table, by: Any, unit: Any = None, time: Any = None) -> Grouping:
    """Return the groups of `by`, given the `unit=` and `time=` of the fits."""
    is_list = isinstance(by, list) and 0 < len(by) != len(table.frame)
    keys = [_load_key(key, table, "by", "group") for key in (by if is_list else [by])]
    row_indices = np.arange(len(table.frame))
    grouped = pd.Series(row_indices).groupby(keys if len(keys) > 1 else keys[0], observed=True)
    # Iterating over the groups would build a Series for each. Rows without a label sort last.
    sizes, order = grouped.size(), np.argsort(grouped.ngroup().to_numpy(), kind="stable")
    if not (rows := dict(zip(sizes.index, np.split(order, sizes.cumsum()), strict=False))):
        raise ValueError("by has no labels, so there are no groups.")
    given = {"unit": unit, "time": time}
    named = {k: _load_key(value, table, k, k) for k, value in given.items() if value is not None}
    row_keys = create_row_keys(table.frame.index, table, row_indices, **named)
    units = [] if row_keys.unit is None else [row_keys.unit]

    def encode(variables: list[pd.Series]) -> np.ndarray:
        if not variables:
            return np.zeros_like(row_indices)
        return (
            pd.Series(row_indices).groupby(variables, dropna=False, observed=True).ngroup().values
        )

    found, is_labelled = row_keys.time, np.all([key.notna() for key in keys], axis=0)
    if found is None:
        series_ids = pd.Series(encode(units + keys))
        found = resolve_from_columns(row_keys._replace(unit=series_ids), lagged=False).time
    nested = [key for key in keys if units and encode([*units, key]).max() == encode(units).max()]
    subsets = [[*nested, *c] for size in range(len(keys) + 1) for c in combinations(keys, size)]
    ranks = [_rank_series_ids(found and found.times, encode(units + subset)) for subset in subsets]
    if found is None or min(ranks) == 2:
        # Without dates, only groups that each lie in one run of rows can be lagged.
        run_count = np.count_nonzero(np.diff(encode(keys)[is_labelled])) + 1
        can_lag = run_count == len(rows) or (found and found.has_dates)
        found, partition_keys = None, keys if can_lag else nested
    else:
        partition_keys = subsets[int(np.argmin(ranks))]
    shared_time = None
    if found and partition_keys and (time is not None or not row_keys.time):  # not the index
        shared_time = pd.Series(found.times, table.frame.index, name=found.name)
    is_ambiguous = found is None and len(partition_keys) < len(keys)
    unit_codes = None if is_ambiguous else encode(units + partition_keys)
    names = tuple(str(key.name) for key in keys)
    return Grouping(names, rows, encode(partition_keys), unit_codes, shared_time)


def select_group(
    table: Table, grouping: Grouping, label: Hashable, arguments: dict[str, Any], with_lags: bool
) -> dict[str, Any]:
    """Return `arguments` on one group's rows, with their table as "data".

    With `with_lags` the table holds the group's whole partition, and selects the group's rows.
    """
    rows, selected, codes = grouping.rows[label], None, grouping.partition_codes
    if with_lags and len(partition := np.flatnonzero(codes == codes[rows[0]])) > len(rows):
        rows, selected = partition, np.isin(partition, rows)
    if with_lags and grouping.time is not None:
        arguments = arguments | {"time": grouping.time}
    frame = table.frame.iloc[rows]
    data = Table(frame, None if table.index is None else frame.index, selected)
    return {k: _take_rows(value, table, rows) for k, value in arguments.items()} | {"data": data}


def _rank_series_ids(times: pd.Index | None, series_ids: np.ndarray) -> int:
    """Return 0 if the ids give regular series, 1 if irregular ones, and 2 if times repeat."""
    if times is None:
        return 2
    series_ids, times = series_ids[times.notna()], times.dropna()
    calendar = infer_calendar(times, series_ids)
    # A few repeats are a fault of one group, which its own fit reports.
    repeats = pd.MultiIndex.from_arrays([series_ids, calendar.periods]).duplicated()
    return 2 if repeats.mean() > 0.02 else int(not calendar.is_regular)


def _load_key(value: Any, table: Table, argument: str, default_name: str) -> pd.Series:
    vector = as_vector(_expand_to_table(value, table), table, argument, default_name)
    if len(vector.values) != len(table.frame):
        raise ValueError(
            f"{argument} has {len(vector.values):,} rows and data has {len(table.frame):,}."
        )
    return pd.Series(vector.values).reset_index(drop=True).rename(vector.name)


def _expand_to_table(value: Any, table: Table) -> Any:
    """Reindex a Series or frame that covers some of the table's rows, in any order, to all."""
    index = table.frame.index
    labelled = isinstance(value, pd.Series | pd.DataFrame)
    if labelled and index.is_unique and value.index.is_unique and value.index.isin(index).all():
        return value.reindex(index)
    return value


def _take_rows(value: Any, table: Table, rows: np.ndarray) -> Any:
    """Return the `rows` of an argument.

    Names stay as they are. So does a Series on another index, such as one oil price for all
    countries, which each fit aligns by itself.
    """
    if value is None or isinstance(value, str) or table.has(value):
        return value
    value = _expand_to_table(value, table)
    if isinstance(value, pd.Series | pd.DataFrame):
        return value.iloc[rows] if value.index.equals(table.frame.index) else value
    if isinstance(value, Mapping):
        return {name: _take_rows(item, table, rows) for name, item in value.items()}
    if not hasattr(value, "__len__") or len(value) != len(table.frame):
        is_list = isinstance(value, list | tuple)
        return [_take_rows(item, table, rows) for item in value] if is_list else value
    return [value[row] for row in rows] if isinstance(value, list | tuple) else value[rows]
