"""`read_table`: data files as a frame of numbers in date order."""

import os
import re
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path
from typing import Any, Literal, NamedTuple

import pandas as pd

from qqjax.inputs.filler import filler_words, filler_zeros
from qqjax.inputs.messages import listing, nearest
from qqjax.inputs.options import choice, suggest_keywords
from qqjax.inputs.user_warnings import emit_warning
from qqjax.readers import reshaping
from qqjax.readers.columns import convert_columns
from qqjax.readers.date_index import index_by_dates
from qqjax.readers.delimited import read_delimited
from qqjax.readers.grid import check_limit
from qqjax.readers.layout import NO_NUMBERS, find_table
from qqjax.readers.merging import AGGREGATIONS, SourceTable, merge_tables
from qqjax.readers.missing import MissingMarkers
from qqjax.readers.typed import read_typed
from qqjax.readers.workbook import is_workbook, read_sheet

File = str | os.PathLike[str]
Markers = Iterable[str | float] | str | float
_R_FORMAT = "it is in R's own format. In R, load it and call write.csv(data, 'data.csv')."


class _FileOptions(NamedTuple):
    """The options that may differ from file to file."""

    aggregation: str | Mapping[str, str] | None
    sheet: str | None
    date_column: str | Literal[False] | None
    date_format: str | None
    decimal: str | None
    missing: Markers | Mapping[str, Markers]
    separator: str | None
    encoding: str | None


@suggest_keywords
def read_table(
    path: File | Sequence[File | tuple[File, Mapping[str, Any]]],
    *,
    frequency: str | None = None,
    aggregation: str | Mapping[str, str] | None = None,
    unit: str | Sequence[str] | None = None,
    sheet: str | None = None,
    date_column: str | Literal[False] | None = None,
    date_format: str | None = None,
    decimal: str | None = None,
    missing: Markers | Mapping[str, Markers] = (),
    separator: str | None = None,
    encoding: str | None = None,
) -> pd.DataFrame:
    """Read CSV, TSV, Excel, Stata or Parquet files as they were downloaded or saved.

    Titles, units, footers and markers of missing values are recognised. The options after
    `unit` are needed only when an error or a warning asks for one.

    Args:
        path: The file, whose suffix gives the format: .xlsx, .xls, .dta, .parquet, or else text.
            A list of files is merged on their periods. An item `("b.xlsx", {"sheet": "Monthly"})`
            has options of its own.
        frequency: "D", "W", "M", "Q", "H" or "Y", for one row a period. "W-SAT" and "W-SUN" are
            weeks that end on that day.
        aggregation: "last", "mean", "sum" or "compound", or a dict of them by column. By default
            levels keep their last value, and a column that looks like returns is an error.
        unit: The column or columns that name a panel's units. `[]` says that there are none.
        sheet: The sheet's name, when several hold a table.
        date_column: The column that dates the rows, or False to leave them undated.
        date_format: A `strptime` format such as "%d/%m/%Y", or for serial dates "excel",
            "excel1904", "stata", "unix" or "unix_ms".
        decimal: "." or ",", where a number such as 1.234 is ambiguous.
        missing: Further markers or codes for a missing value, such as `["x", -1]`, or a dict of
            them by column. In a column that the dict names, no code is guessed.
        separator: The character between the cells of a text file.
        encoding: The encoding of a text file that is not UTF-8, UTF-16 or Windows-1252.

    Returns:
        Numbers as float64 and labels as text. Where there are dates, they are the index, named
        "date", oldest first. Columns without a name are "column1", "column2", ...

    Raises:
        ValueError: A file is ambiguous or cannot be read. The message gives the line, the value
            and the fix.

    Warns:
        UserWarning: For numbers that were left out or taken to mean missing, with how to keep them.
    """
    if frequency is not None:
        choice(frequency, "frequency", ("D", "W", "M", "Q", "H", "Y", "W-SAT", "W-SUN"))
    units = None if unit is None else [unit] if isinstance(unit, str) else list(unit)
    defaults = _FileOptions(
        aggregation, sheet, date_column, date_format, decimal, missing, separator, encoding
    )
    tables, long_frames, column_names = [], [], []
    keyed_names = dict.fromkeys(units or (), "unit")  # the option that names each column
    for item in [path] if isinstance(path, str | os.PathLike) else path:
        name, overrides = item if isinstance(item, tuple) else (item, {})
        file, notes = Path(name).expanduser(), list[str]()
        for key in overrides.keys() - set(defaults._fields):
            raise TypeError(f"{file.name} has no option {key!r}.{nearest(key, defaults._fields)}")
        options = defaults._replace(**overrides)
        _check_options(options, frequency)
        try:
            frame, sources = _read_file(file, options, units or [], bool(frequency), notes)
            long_frames.append(_drop_date_columns(frame, sources))
            pivoted = (
                reshaping.pivot_long_table(frame.drop(columns=sources)) if unit is None else frame
            )
        except ValueError as error:
            raise ValueError(f"Cannot read {file.name}: {error}") from error
        if len(pivoted) < len(frame):
            frame = pd.concat([frame.loc[~frame.index.duplicated(), sources], pivoted], axis=1)
        label = f"{file.stem}_{overrides['sheet']}" if "sheet" in overrides else file.stem
        tables.append(SourceTable(label, _drop_date_columns(frame, sources), options.aggregation))
        column_names += [*frame, *long_frames[-1]]
        for key, option in options._asdict().items():
            keyed_names |= (
                dict.fromkeys(map(str, option), key) if isinstance(option, Mapping) else {}
            )
        for note in notes + _detect_zero_padding(tables[-1].frame):
            emit_warning(f"In {file.name}, {note}", UserWarning)
    if not tables:
        raise ValueError("The list of files is empty.")
    for name in keyed_names.keys() - set(column_names):
        hint = nearest(name, column_names)
        raise ValueError(f"For {keyed_names[name]}=, there is no column {name!r}.{hint}")
    if len(tables) == 1 and frequency is None:
        return tables[0].frame
    if not all(table.frame.index.is_unique for table in tables):  # panels merge on their units too
        tables = [t._replace(frame=frame) for t, frame in zip(tables, long_frames, strict=True)]
    return merge_tables(tables, frequency, units)


def _check_options(options: _FileOptions, frequency: str | None) -> None:
    if options.decimal is not None:
        choice(options.decimal, "decimal", (".", ","))
    if (aggregation := options.aggregation) is not None:
        for method in aggregation.values() if isinstance(aggregation, Mapping) else [aggregation]:
            choice(method, "aggregation", AGGREGATIONS)
        if frequency is None:
            raise ValueError(f"aggregation={aggregation!r} requires frequency=, such as 'M'.")


def _read_file(
    path: Path, options: _FileOptions, units: list[str], local: bool, notes: list[str]
) -> tuple[pd.DataFrame, list[str]]:
    """Return the file in date order, and the names of the columns that its dates came from."""
    if not (size := path.stat().st_size):
        raise ValueError("it is empty.")
    check_limit(size, "bytes")
    suffix, missing, serial_format = path.suffix.lower(), MissingMarkers(options.missing), None
    if suffix in (".rds", ".rdata", ".rda"):
        raise ValueError(_R_FORMAT)
    if suffix in (".ods", ".xlsb", ".zip", ".gz", ".sav", ".sas7bdat"):
        raise ValueError(f"{suffix} files are not supported. Save or unpack it as xlsx or CSV.")
    if suffix in (".dta", ".parquet", ".pq"):
        frame = read_typed(path, missing, notes)
    else:
        if is_workbook(path):
            (grid, serial_format), separator = read_sheet(path, options.sheet, notes), None
        else:
            grid, separator = read_delimited(path, options.separator, options.encoding)
            serial_format = "excel"
        grid, names = find_table(missing.mark_cells(grid), units, notes)
        frame = convert_columns(grid, names, options.decimal, separator, missing, notes)
        del grid
    if options.date_column is None:
        frame = reshaping.stack_period_columns(reshaping.drop_annual_averages(frame, notes), notes)
    frame, sources = index_by_dates(
        frame, options.date_column, options.date_format, serial_format, local, notes
    )
    if not (frame.dtypes.drop(sources) == "float64").any():
        raise ValueError(NO_NUMBERS)
    return frame.sort_index(kind="stable"), sources


def _drop_date_columns(frame: pd.DataFrame, sources: list[str]) -> pd.DataFrame:
    """Drop the columns that only spell the index. A year, or a panel's time, may be an effect."""
    is_spelling = sources and (frame[sources[0]].dtype != float or sources[0].lower() == "date")
    if is_spelling and frame.index.is_unique:
        return frame.drop(columns=sources)
    return frame.drop(columns=[name for name in sources if re.fullmatch(r"date|column\d+", name)])


def _detect_zero_padding(frame: pd.DataFrame) -> list[str]:
    numbers = frame.select_dtypes(float)
    is_dated = isinstance(frame.index, pd.DatetimeIndex)
    suspects = numbers.loc[:, (numbers.min() == 0) & is_dated]
    masks = {name: filler_zeros(column.to_numpy()) for name, column in suspects.items()}
    if not (names := [name for name, mask in masks.items() if mask.any()]):
        return []
    others = f" So may {listing([*map(repr, names[1:])], limit=4)}." if len(names) > 1 else ""
    return [
        f"{names[0]!r} may use 0 for a missing value: it "
        f"{filler_words(masks[names[0]], frame.index)}.{others} If so, pass missing=0."
    ]
