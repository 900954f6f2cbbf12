"""Tables that are not one series a column: dates across the top, months across, and long tables."""

import numpy as np
import pandas as pd
import pyarrow as pa

from qqjax.inputs.messages import listing
from qqjax.readers.cells import CellKind
from qqjax.readers.grid import HEADER_SEARCH_ROWS, LIMITS, CellGrid, check_shape
from qqjax.timeseries.dates import PERIOD_NAME
from qqjax.timeseries.detection import YEAR_NAME, match_name
from qqjax.timeseries.period_names import MONTHS, translate_labels


def mark_period_cells(grid: CellGrid) -> np.ndarray:
    """Return the mask of dates, of years from 1800 to 2100, and of earlier consecutive years."""
    years = np.where(grid.kinds == CellKind.INTEGER, grid.cell_values[grid.indices], np.nan)
    is_step = np.abs(np.diff(years, prepend=np.nan, append=np.nan)) == 1
    min_year = np.where(is_step[:, 1:] | is_step[:, :-1], 1000, 1800)
    return (grid.kinds == CellKind.DATE) | ((years >= min_year) & (years <= 2100))


def transpose_wide_table(
    grid: CellGrid, units: list[str]
) -> tuple[CellGrid, list[str], np.ndarray] | None:
    """Transpose a table with one series a row, and four dates or more across the top.

    Return it, its names, and the indices of the cells used. Its label columns among `units` give
    a panel, with a row for each unit and date.
    """
    top = grid.select(slice(HEADER_SEARCH_ROWS))
    is_period, fill_counts = mark_period_cells(top), (top.kinds != CellKind.BLANK).sum(axis=1)
    row = int(((is_period.sum(axis=1) >= 4) & ~is_period[:, 0]).argmax())
    is_date, below = is_period[row], is_period[row + 1 :]
    label_count = is_date.argmax()
    if is_date.sum() < max(4, (fill_counts[row] - label_count) / 2) or is_date[0] or not len(below):
        return None
    # Numbers beside them, or dates below them, show a row of data. So does a full header above
    # them, unless they are years in even steps.
    is_even = np.ptp(np.diff(top.cell_values[top.indices[row, is_date]])[: is_date.sum() // 2]) == 0
    is_data = top.is_number[row, ~is_date].any() or below[:, is_date].mean() > 0.9
    if is_data or not (is_even or fill_counts[:row].max(initial=0) < fill_counts[row]):
        return None
    header = grid.indices[row]
    dates, row = _read_date_header(grid, row, is_date)
    body = grid.select(slice(row + 1, None))
    body = body.select(body.is_number[:, dates.index].any(axis=1))
    labels = pd.DataFrame([body.get_labels(column) for column in body.indices.T[:label_count]]).T
    labels.columns = pd.Index(grid.get_labels(header[:label_count]))
    is_unit = labels.columns.isin(units)
    unit_codes = labels.loc[:, is_unit].agg(tuple, axis=1).factorize()[0] if is_unit.any() else 0
    # Words name the series better than a column of line numbers does.
    is_text = ~body.is_number[:, :label_count].all(axis=0)
    is_name = (is_text if is_text.any() else True) & ~is_unit
    if is_unit.any():  # a country's code names no series
        is_name &= (labels.groupby(unit_codes).nunique().max() > 1) | (labels.nunique() == 1)
    names = _name_series(labels.loc[:, is_name], unit_codes)
    source_rows = pd.DataFrame({"unit": unit_codes, "name": names.factorize()[0]})
    source_rows["repeat"] = source_rows.groupby(["unit", "name"]).cumcount()
    source_rows = source_rows.reset_index().pivot(index="unit", columns=["name", "repeat"])["index"]
    rows = source_rows.fillna(-1).to_numpy(int)  # (units, series)
    check_shape(len(rows) * len(dates), rows.shape[1])

    # The cells are followed by a blank, for a series that a unit lacks, and by the dates.
    cells = pa.concat_arrays([grid.cells, pa.array(["", *dates], grid.cells.type)])
    padded = np.pad(body.indices, ((0, 1), (0, 0)), constant_values=len(grid.cells))
    unit_cells = padded[rows.max(axis=1), :label_count][:, is_unit].repeat(len(dates), axis=0)
    date_cells = np.tile(len(grid.cells) + 1 + np.arange(len(dates)), len(rows))
    value_cells = padded[:, dates.index][rows].transpose(0, 2, 1).reshape(len(date_cells), -1)
    indices = np.column_stack([unit_cells, date_cells, value_cells])
    row_numbers = np.tile(grid.column_numbers[dates.index], len(rows))
    table = CellGrid.from_cells(cells, indices, row_numbers, "column")
    series_names = names.unique()[source_rows.columns.get_level_values("name")]
    used = np.r_[header, body.indices[:, [*range(label_count), *dates.index]].ravel()]
    return table, [*labels.columns[is_unit], "date", *series_names], used


def _read_date_header(grid: CellGrid, row: int, is_date: np.ndarray) -> tuple[pd.Series, int]:
    """Return the date labels by column index, and the last row of the header."""
    labels = pd.Series(grid.get_labels(grid.indices[row]))
    if not grid.is_number[row + 1].any():  # each year may stand over its quarters or months
        parts = grid.get_labels(grid.indices[row + 1])
        is_part = pd.Series(translate_labels(parts, 4)).str.fullmatch(PERIOD_NAME).to_numpy()
        if is_part[is_date].all():
            return (labels.mask(labels == "").ffill() + " " + parts)[is_part], row + 1
    is_year = is_date & grid.is_number[row]
    dates = labels[is_year if 2 * is_year.sum() > is_date.sum() else is_date]
    # Growth rates and shares may follow the series, under dates that it already has.
    is_repeat = dates.duplicated()
    if is_repeat.mean() >= 0.5 or not is_repeat.is_monotonic_increasing:
        raise ValueError(
            f"{dates[is_repeat].iloc[0]!r} heads several columns in {grid.row_label} "
            f"{grid.row_numbers[row]}. Give each column a date of its own, such as 2010Q1."
        )
    return dates[~is_repeat], row


def _name_series(labels: pd.DataFrame, keys: np.ndarray | pd.Index | int) -> pd.Series:
    """Return the first column of `labels` that is unique within `keys`, or else all joined."""
    joined = pd.Series("", labels.index)
    for _, column in labels.items():
        text = column.astype(str).where(column.notna(), "")
        if not pd.DataFrame({"key": keys, "name": text.array}).duplicated().any():
            return text
        joined = joined + " " + text
    return joined.str.strip().replace("", "value")


def stack_period_columns(frame: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Reshape a table with a row for each year, and a column for each month or quarter."""
    numbers = frame.iloc[:, :30].select_dtypes(float)
    years = [name for name in numbers if match_name(name, f"{YEAR_NAME}|column1")]
    numbered_count = numbers.columns.str.fullmatch(r"\D*[1-4]\D*").sum()
    if not years or frame.shape[1] > 30 or (numbers.shape[1] <= 12 and numbered_count != 4):
        return frame
    tokens = pd.Series(translate_labels(numbers.columns, 4), numbers.columns)
    is_month, is_quarter = tokens.isin(MONTHS), tokens.str.fullmatch("q-[1-4]|[1-4]-q")
    periods = tokens[is_month if is_month.sum() == 12 else is_quarter & (is_quarter.sum() == 4)]
    keys = frame.drop(columns=numbers.columns.drop(years[0]))
    if periods.empty or keys.duplicated().any() or not keys[years[0]].between(1000, 2199).all():
        return frame
    if left_out := [repr(name) for name in numbers if name not in (years[0], *periods.index)]:
        notes.append(
            f"the columns {periods.index[0]!r} to {periods.index[-1]!r} were read as one series, "
            f"without {listing(left_out)}. To keep the table as it is, pass date_column=False."
        )
    labels, year = frame.drop(columns=numbers.columns), frame[years[0]].astype(int).astype(str)
    parts = [labels.assign(date=year + f" {t}", value=frame[n]) for n, t in periods.items()]
    return pd.concat(parts)


def drop_annual_averages(frame: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
    """Drop the rows M13, Q05 and S03 of the Bureau of Labor Statistics."""
    for name in frame.columns[frame.columns.str.lower() == "period"]:
        if (is_average := frame[name].isin(["M13", "Q05", "S03"])).any():
            notes.append(f"{is_average.sum():,} rows of annual averages in {name!r} were left out.")
            return frame[~is_average]
    return frame


def pivot_long_table(frame: pd.DataFrame) -> pd.DataFrame:
    """Pivot a table with repeated dates, one value column, and labels that name the series."""
    values = frame.select_dtypes(float)
    labels = frame.select_dtypes(exclude=[float, "datetime", "datetimetz"])
    if frame.index.is_unique or values.shape[1] != 1:
        return frame
    labels = labels.loc[:, labels.nunique() > 1]
    names = _name_series(labels, frame.index)
    keys = pd.MultiIndex.from_arrays([frame.index, names.array])
    if not keys.is_unique or (names == "").any() or names.nunique() > LIMITS["columns"]:
        return frame
    check_shape(frame.index.nunique(), names.nunique())
    return values.iloc[:, 0].set_axis(keys).unstack()[names.unique()]
