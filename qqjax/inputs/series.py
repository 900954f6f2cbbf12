"""All the series of a frame, for calls that take no y and x; and series that must have no gaps."""

from typing import Any

import numpy as np
import pandas as pd

from qqjax.inputs.align import Aligned, align
from qqjax.inputs.checks import check_varies
from qqjax.inputs.columns import as_vector, holds_numbers, numeric_column
from qqjax.inputs.messages import label_text
from qqjax.inputs.table import Table, as_table
from qqjax.timeseries.detection import CALENDAR_NAME, detect_time_columns, match_name
from qqjax.timeseries.panel_index import PanelIndex


def frame_of(data: Any) -> Table:
    """Return a table of a frame, or of one series."""
    if isinstance(data, pd.Series) or (not hasattr(data, "columns") and np.ndim(data) == 1):
        vector = as_vector(data, None, "data", "series")
        frame = pd.DataFrame({vector.name: vector.values})
        return Table(frame, vector.index)
    if (table := as_table(data)) is None:
        raise TypeError("data must be a frame or a Series, not None.")
    return table


def series_names(table: Table, *keys: Any) -> list:
    """Name the numeric columns, but for `keys` such as unit= and time=, and for time columns."""
    frame = table.frame.set_axis([*map(str, table.frame.columns)], axis=1)
    time_columns = detect_time_columns(frame.loc[:, ~frame.columns.duplicated()])
    time_names = {name for column in time_columns if column.is_axis for name in column.sources}
    names = [
        name
        for name, column in table.frame.items()
        if holds_numbers(column)
        and not any(table.has(key) and key == name for key in keys)
        and str(name) not in time_names
        and not (match_name(name, CALENDAR_NAME) and (column.dropna() % 1 == 0).all())
    ]
    if not names:
        raise ValueError("data has no column of numbers.")
    return names


def series_of(data: Any, *, unit: Any, time: Any, lagged: bool) -> Aligned:
    """Return the series of a frame, in time order."""
    table = frame_of(data)
    columns = [numeric_column(name, table, "data") for name in series_names(table, unit, time)]
    return align(columns, table, unit=unit, time=time, lagged=lagged)


def one_series(timeline: PanelIndex, subject: str) -> None:
    """Refuse a panel. `subject` is that of the message."""
    if timeline.unit is not None:
        raise ValueError(
            f"{subject} takes series with one row for each date, and these rows are a panel of "
            f"{timeline.n_units:,} units. Pass the rows of one unit at a time."
        )


def unbroken(aligned: Aligned, subject: str) -> tuple[np.ndarray, pd.Index]:
    """Return the (k, n) values over the span that all series cover, and its labels."""
    one_series(aligned.timeline, subject)
    values = np.array([column.values for column in aligned.columns])
    is_complete = ~np.isnan(values).any(axis=0)
    complete = np.flatnonzero(is_complete & aligned.selected)
    if len(complete) < 2:
        raise ValueError(f"Too few rows: the series are all present in only {len(complete)}.")
    if (
        gaps := aligned.timeline.find_lag_rows(1, is_complete)[complete[1:]] != complete[:-1]
    ).any():
        raise ValueError(
            f"{subject} needs series without gaps, and there are {gaps.sum():,}, the first after "
            f"{label_text(aligned.index[complete[gaps.argmax()]])}. Fill them, or to join the rows "
            "on either side, drop the incomplete ones and pass time=np.arange(len(data))."
        )
    for column, own in zip(aligned.columns, values[:, complete], strict=True):
        check_varies(column.name, own)
    return values[:, complete], aligned.index[complete]
