"""Alignment of variables on one set of rows, in time order."""

from collections.abc import Sequence
from dataclasses import replace
from functools import cache, reduce
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from qqjax.inputs.columns import Column, Vector, as_vector, describe
from qqjax.inputs.messages import label_text, name_rows
from qqjax.inputs.table import Table
from qqjax.timeseries import ordering
from qqjax.timeseries.dates import convert_to_naive, holds_plain_dates, is_intraday
from qqjax.timeseries.detection import parse_time_column
from qqjax.timeseries.frequency import infer_calendar
from qqjax.timeseries.ordering import RowKeys
from qqjax.timeseries.panel_index import PanelIndex

# Arguments that have a value in rows of any calendar, and so do not define one.
_ROW_ATTRIBUTES = ("cluster", "fixed_effects", "weights")


class Aligned(NamedTuple):
    """Variables on the same n rows, in the order of their panel index."""

    columns: list[Column]
    index: pd.Index  # the dates of a dated series; otherwise the user's own labels
    timeline: PanelIndex
    places: np.ndarray  # (n,) the index of each row before sorting
    outside: np.ndarray  # (n,) True where the index of some input lacks the row
    n_outside: int  # rows left out for want of a unit, a time or any value, that an index lacks
    n_missing: int  # the other rows left out
    selected: np.ndarray  # (n,) False for rows that only supply lags; see `Table.selected`


def align(
    columns: Sequence[Column],
    table: Table | None = None,
    *,
    unit: Any = None,
    time: Any = None,
    lagged: bool = False,
) -> Aligned:
    """Join the columns on their periods, or else on their labels, and sort them by time.

    `lagged` says that lags will be taken, so that an ambiguous order is an error.
    """
    given = {"unit": unit, "time": time}
    vectors = [as_vector(v, table, name, name) for name, v in given.items() if v is not None]
    index, sources = _join_indexes([*columns, *vectors], table)
    table_rows = _find_table_rows(table, index)
    rows, selected = np.arange(len(index)), np.ones(len(index), bool)
    if table is not None and table.selected is not None:
        selected = np.append(table.selected, False)[table_rows]
        if not lagged:
            rows = rows[selected]
            index, table_rows, selected = index[rows], table_rows[rows], selected[rows]
            sources = [source[rows] for source in sources]
    joined = [_take_rows(column, source) for column, source in zip(columns, sources, strict=False)]
    key_sources = zip(vectors, sources[len(columns) :], strict=True)
    named = {v.argument: _take_labels(v.values, source).rename(v.name) for v, source in key_sources}
    keys = create_row_keys(index, table, table_rows, columns[0].name, **named)
    if keys.time is None:
        keys = ordering.resolve_from_columns(keys, lagged)
    if lagged and keys.time is None:
        _check_undated_order(keys, columns, selected)
    observed = np.array([mask for column in joined for mask in _mark_observed(column)])
    panel_index, positions = ordering.build_panel_index(keys, observed, lagged)

    is_kept = positions >= 0
    outside = reduce(np.logical_or, (source < 0 for source in sources))
    if lagged and (undated := ~is_kept & ~outside & observed[0]).any():
        raise ValueError(
            f"{describe(columns[0])} has {'no unit or ' if keys.unit is not None else ''}no date "
            f"in {name_rows(undated, None)} (counted from 0), so its lags are undefined. Fill "
            "them in, or drop those rows."
        )

    def find_rows(has_value: np.ndarray) -> np.ndarray:
        """Return a row for each position, with `has_value` if the period has one."""
        found = np.empty(len(panel_index.period), np.intp)
        for mask in (is_kept, is_kept & has_value):
            found[positions[mask]] = np.flatnonzero(mask)
        return found

    def merge_rows(column: Column) -> Column:
        """Take each variable of `column` from the row of its period that has it."""
        if (formula := column.formula) is None:
            return _take_rows(column, find_rows(~np.isnan(column.values)))
        frame = _load_formula_variables(column)
        merged = {name: values.array[find_rows(values.notna())] for name, values in frame.items()}
        formula = replace(formula, table=Table(pd.DataFrame(merged, range(len(order))), None))
        return replace(column, formula=formula, values=np.arange(len(order), dtype=float))

    order = find_rows(observed[0])
    is_merged = len(order) < np.count_nonzero(is_kept)
    lacking = (source[find_rows(source >= 0) if is_merged else order] < 0 for source in sources)
    return Aligned(
        columns=[merge_rows(c) if is_merged else _take_rows(c, order) for c in joined],
        index=_label_rows(index[order], panel_index, keys.unit, order),
        timeline=panel_index,
        places=rows[order],
        outside=reduce(np.logical_or, lacking),
        n_outside=int(np.count_nonzero(~is_kept & outside & selected)),
        n_missing=int(np.count_nonzero(~is_kept & ~outside & selected)),
        selected=selected[order],
    )


def create_row_keys(
    index: pd.Index,
    table: Table | None,
    table_rows: np.ndarray,
    outcome_name: str = "",
    unit: pd.Series | None = None,
    time: pd.Series | None = None,
) -> RowKeys:
    """Return the unit and the time that the arguments or `index` give."""

    @cache
    def load_columns() -> pd.DataFrame:
        if table is None or (table_rows < 0).all():
            return pd.DataFrame(index=range(len(index)))
        frame = table.frame.set_axis([*map(str, table.frame.columns)], axis=1)
        frame = frame.reset_index(drop=True).drop(columns=outcome_name, errors="ignore")
        is_in_place = _is_identity(table_rows, len(frame))
        return frame if is_in_place else frame.reindex(table_rows).reset_index(drop=True)

    parsed_time = None if time is None else ordering.parse_time_argument(time)
    return ordering.resolve_from_index(RowKeys(index, load_columns, unit, parsed_time))


def _check_undated_order(keys: RowKeys, columns: Sequence[Column], selected: np.ndarray) -> None:
    """Refuse lags on undated rows that may belong to several units."""
    has_clusters = keys.unit is None and any(column.argument == "cluster" for column in columns)
    causes = {
        "the groups of by= are interleaved": not selected.all(),
        "cluster= was given": has_clusters,
        "the index has several levels": keys.unit is None and keys.index.nlevels > 1,
    }
    for cause in (cause for cause, applies in causes.items() if applies):
        raise ValueError(
            f"A lag or a change requires a row order, but {cause} and no column dates the rows. "
            "Pass unit= to keep within each unit, or time= for a single series."
        )


def _mark_observed(column: Column) -> list[np.ndarray]:
    """Return the mask of the rows with a value, for each variable that `column` reads."""
    if column.argument in _ROW_ATTRIBUTES:
        return []
    if column.formula is None:
        return [~np.isnan(column.values)]
    return [*_load_formula_variables(column).notna().to_numpy().T]


def _load_formula_variables(column: Column) -> pd.DataFrame:
    """Return the variables of an unevaluated formula, whose column holds rows of its table."""
    assert column.formula is not None
    table, rows = column.formula.table, np.nan_to_num(column.values, nan=-1).astype(np.intp)
    names = column.formula.parsed.columns.values()
    return pd.DataFrame(
        {name: _take_labels(table.get(name, column.argument), rows) for name in names}
    )


def _is_identity(rows: np.ndarray, length: int) -> bool:
    return len(rows) == length and bool((rows == np.arange(length)).all())


def _take_rows(column: Column, rows: np.ndarray) -> Column:
    """Return the values in `rows`, where −1 gives a missing value."""
    if _is_identity(rows, len(column.values)):
        return column
    return replace(column, values=np.append(column.values, np.nan)[rows])


def _take_labels(values: np.ndarray | pd.Series, rows: np.ndarray) -> pd.Series:
    series = pd.Series(values, copy=False).reset_index(drop=True)
    series = series.astype(np.float32) if series.dtype == np.float16 else series
    return (
        series if _is_identity(rows, len(series)) else series.reindex(rows).reset_index(drop=True)
    )


def _label_rows(
    labels: pd.Index, panel_index: PanelIndex, unit: pd.Series | None, order: np.ndarray
) -> pd.Index:
    if unit is None:
        return panel_index.times if panel_index.frequency else labels
    if panel_index.times is None or labels.is_unique:
        return labels
    names = unit.name, panel_index.time_name or None
    return pd.MultiIndex.from_arrays([unit.array[order], panel_index.times], names=names)


def _join_indexes(
    variables: Sequence[Column | Vector], table: Table | None
) -> tuple[pd.Index, list[np.ndarray]]:
    """Return the union of the indexes, and each variable's row for each label, or −1."""
    given = [variable.index for variable in variables if variable.index is not None]
    if all(given[0].equals(index) for index in given[1:]):
        row_count = _get_common_length(variables)
        if not given and table is not None and len(table.frame) == row_count:
            given = [table.frame.index]
        index = given[0] if given else pd.RangeIndex(row_count)
        return index, [np.arange(row_count)] * len(variables)
    indexes = [_get_join_labels(variable) for variable in variables]
    converted = _convert_to_common_dates(indexes)
    for number, (variable, index) in enumerate(zip(variables, converted, strict=True)):
        if not _can_join(converted[0], index):
            raise ValueError(
                f"{describe(variables[0])} and {describe(variable)} cannot be aligned: their "
                f"indexes share no label or period. One has {_describe_index(indexes[0])}, the "
                f"other {_describe_index(indexes[number])}. Give them the same kind of index and "
                "frequency, or pass arrays to pair the rows by position."
            )
    union = reduce(lambda left, right: left.union(right, sort=False), converted)
    if union.dtype.kind in "iuf" or isinstance(union, pd.MultiIndex):
        # Each index may lack different rows, and only sorting puts those back between the rest.
        union = union.sort_values()
    return union, [index.get_indexer(union) for index in converted]


def _convert_to_common_dates(indexes: list[pd.Index]) -> list[pd.Index]:
    """Give indexes of dates one type. Zoned ones keep their instants if they share those."""
    if not all(map(holds_plain_dates, indexes)) or len({index.dtype for index in indexes}) == 1:
        return indexes
    zones = [getattr(index, "tz", None) for index in indexes]
    if all(zones) and all(index.isin(indexes[0]).mean() > 0.9 for index in indexes):
        return [index.tz_convert(zones[0]) for index in indexes]
    if any(zone and is_intraday(index) for zone, index in zip(zones, indexes, strict=True)):
        return [index.tz_convert("UTC") for index in indexes] if all(zones) else indexes
    has_periods = any(isinstance(index, pd.PeriodIndex) for index in indexes)
    if has_periods and len({infer_calendar(index.dropna()).frequency for index in indexes}) > 1:
        return indexes
    return [convert_to_naive(index) for index in indexes]


def _can_join(first: pd.Index, other: pd.Index) -> bool:
    """Return whether two indexes share a label, or a period of a frequency that both have."""
    if _describe_kind(first) != _describe_kind(other):
        return False
    if (shares_label := other.isin(first).any()) or not holds_plain_dates(first):
        return bool(shares_label)
    first, other = first.dropna(), other.dropna()
    if infer_calendar(first).frequency != infer_calendar(other).frequency:
        return False
    series_ids = np.repeat([0, 1], [len(first), len(other)])
    periods = infer_calendar(first.append(other), series_ids).periods
    return bool(np.isin(periods[series_ids == 1], periods[series_ids == 0]).any())


def _find_table_rows(table: Table | None, index: pd.Index) -> np.ndarray:
    """Return the table's row for each label, or −1."""
    if table is None or table.frame.index.equals(index):
        return np.arange(len(index))
    if table.index is None and len(table.frame) == len(index):
        return np.arange(len(index))
    if table.index is None or not table.index.is_unique or table.index.nlevels != index.nlevels:
        return np.full(len(index), -1)
    labels = _parse_index(table.index)
    is_converted = holds_plain_dates(labels) and index.dtype.kind == "M" and index.tz is None
    return (convert_to_naive(labels) if is_converted else labels).get_indexer(index)


def _get_common_length(variables: Sequence[Column | Vector]) -> int:
    first = variables[0]
    for variable in variables[1:]:
        if len(variable.values) != len(first.values):
            raise ValueError(
                f"Unequal lengths: {describe(first)} has {len(first.values):,} rows and "
                f"{describe(variable)} has {len(variable.values):,}. Give them the same length, or "
                "pass pandas Series, which are aligned on their index."
            )
    return len(first.values)


def _parse_index(index: pd.Index) -> pd.Index:
    """Return an index of ISO strings or `date` objects as timestamps, and any other as it is."""
    if holds_plain_dates(index) and (column := parse_time_column(index.to_series())).has_dates:
        return column.times
    return index


def _get_join_labels(variable: Column | Vector) -> pd.Index:
    if variable.index is None:
        raise ValueError(
            f"{describe(variable)} has no index, and the Series' indexes differ, so its rows "
            "cannot be matched with theirs. Pass it as a Series too, or put all in one DataFrame."
        )
    if not (index := _parse_index(variable.index)).is_unique:
        raise ValueError(
            f"{describe(variable)} cannot be aligned with the other inputs: their indexes differ, "
            f"and its index repeats the label of {name_rows(index.duplicated(), index)}. For a "
            "panel, put all in one DataFrame and give unit=."
        )
    return index


def _describe_kind(index: pd.Index) -> str:
    if isinstance(index, pd.DatetimeIndex):
        return "dates" if index.tz is None else "dates with a time zone"
    if isinstance(index, pd.PeriodIndex):
        return f"periods of frequency {index.freqstr}"
    return "labels" if index.nlevels == 1 else f"labels of {index.nlevels} levels"


def _describe_index(index: pd.Index) -> str:
    if index.empty:
        return "no rows"
    zone = f" ({index.tz})" if getattr(index, "tz", None) else ""
    return f"{_describe_kind(index)}{zone} from {label_text(index[0])} to {label_text(index[-1])}"
