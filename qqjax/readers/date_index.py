"""The date index of a file's rows."""

from typing import Literal

import numpy as np
import pandas as pd

from qqjax.inputs.messages import nearest
from qqjax.timeseries.dates import build_cell_error, convert_to_naive, parse_dates
from qqjax.timeseries.detection import (
    DATE_NAME,
    TimeColumn,
    combine_date_parts,
    detect_time_columns,
    match_name,
)

_SERIAL_HINT = "If they count days, pass date_format='excel', 'excel1904' or 'stata'"
_FORMAT_HINT = (
    "Correct it, or pass date_format=, such as '%d/%m/%Y' for day first or '%m/%d/%Y' for month "
    "first, or date_column=False to leave the rows undated."
)


def index_by_dates(
    frame: pd.DataFrame,
    date_column: str | Literal[False] | None,
    date_format: str | None,
    serial_format: str | None,
    local: bool,
    notes: list[str],
) -> tuple[pd.DataFrame, list[str]]:
    """Index the frame by its dates, if it has any, and name the columns that they came from.

    `serial_format` is the `date_format` of day counts in this kind of file. `local` is as in
    `parse_dates`.
    """
    if date_column and date_column not in frame:
        raise ValueError(f"it has no column {date_column!r}.{nearest(date_column, frame)}")
    columns = [*detect_time_columns(frame, (), date_format, local)] if date_column is None else []
    is_requested = bool(date_column or (date_format and not columns and date_column is None))
    if is_requested:
        columns = [combine_date_parts(frame, date_column or frame.columns[0], date_format, local)]
    for column in (column for column in columns if column.is_axis):
        if column.error:
            raise ValueError(f"{column.error} {_FORMAT_HINT}")
        dates = column.times
        if not column.has_dates:
            dates = _parse_numbers(frame[column.name], is_requested, serial_format, notes)
        if dates is not None:
            dates = convert_to_naive(dates).as_unit("us").rename("date")
            others = (other for other in columns if other is not column and other.has_dates)
            copies = [other.name for other in others if _is_copy(frame, other, column, dates)]
            numbers = frame[dates.isna()].drop(columns=list(column.sources)).select_dtypes(float)
            if (has_number := numbers.notna().any(axis=1)).any():
                raise ValueError(
                    f"{frame.index.name} {has_number.idxmax()} has numbers but no date in "
                    f"{column.name!r}. Fill it in, or pass date_column=False to read every row."
                )
            frame = frame.set_axis(dates)
            return frame[dates.notna()] if dates.hasnans else frame, [*column.sources, *copies]
    return frame.reset_index(drop=True), []


def _parse_numbers(
    values: pd.Series, is_requested: bool, serial_format: str | None, notes: list[str]
) -> pd.Index | None:
    """Parse years, Unix times or a spreadsheet's day counts. Return None for other values."""
    name, numbers = str(values.name), pd.to_numeric(values.astype(object), errors="coerce")
    if values.dtype == "category" and numbers.isna().all():
        return parse_dates(values.astype(object))
    low, high = numbers.min(), numbers.max()
    for layout, start, end in ((None, 1000, 2199), ("unix", 3e8, 2e9), ("unix_ms", 3e11, 2e12)):
        if start <= low and high <= end:  # for Unix times, 1979 to 2033
            return parse_dates(values, layout)
    if not (is_requested or match_name(name, DATE_NAME)):
        return None
    # Stata's count stays below 30,000 until 2042, so a lower count could be either.
    if serial_format and low > 60 and 30_000 < high < 70_000:
        notes.append(
            f"the numbers in {name!r} were read as a spreadsheet's count of days. To confirm, pass "
            f"date_format={serial_format!r}; to keep the numbers, date_column=False."
        )
        return parse_dates(values, serial_format)
    if is_requested:
        raise ValueError(
            f"the numbers in {name!r} are not dates in a known format. {_SERIAL_HINT}."
        )
    notes.append(f"{name!r} was left as numbers. {_SERIAL_HINT}; if not, date_column=False.")
    return None


def _is_copy(frame: pd.DataFrame, other: TimeColumn, column: TimeColumn, dates: pd.Index) -> bool:
    """Return whether `other` holds the same dates. Refuse it if it dates series of its own."""
    if other.name not in frame or frame[other.name].dtype == float:
        return False
    if (times := convert_to_naive(other.times)).equals(dates):
        return True
    numeric, times = np.flatnonzero(frame.dtypes == "float64"), times.dropna()
    left, right = sorted(map(frame.columns.get_loc, (column.sources[0], other.name)))
    has_series = ((numeric > left) & (numeric < right)).any() and (numeric > right).any()
    is_ordered = times.is_monotonic_increasing or times.is_monotonic_decreasing
    if has_series and dates.dropna().is_unique and times.is_unique and is_ordered:
        raise build_cell_error(
            frame[other.name],
            convert_to_naive(other.times) != dates,
            f"differs from {column.name!r}, so the series beside them may have different dates. "
            "Save them as two files and read both, or choose one column with date_column=",
        )
    return False
