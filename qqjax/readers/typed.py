"""Stata and Parquet files, whose columns have names and types already."""

from contextlib import suppress
from pathlib import Path

import pandas as pd

from qqjax.readers.columns import deduplicate_names
from qqjax.readers.grid import check_shape, translate_errors
from qqjax.readers.missing import MissingMarkers

# The months, as yymm, before which UTC had a leap second. Stata's %tC counts them.
_LEAP_SECONDS = (
    "7207 7301 7401 7501 7601 7701 7801 7901 8001 8107 8207 8307 8507 8801 9001 9101 9207 9307 "
    "9407 9601 9707 9901 0601 0901 1207 1507 1701"
)


def read_typed(path: Path, missing: MissingMarkers, notes: list[str]) -> pd.DataFrame:
    """Return the file's columns, with numbers as float64, indexed by the number of the row."""
    frame = _read_stata(path) if path.suffix.lower() == ".dta" else _read_parquet(path)
    has_labels = any(frame.index.names) or frame.index.dtype.kind not in "iu"
    frame = frame.reset_index(drop=not has_labels, allow_duplicates=True)
    columns = {}
    for name, (_, column) in zip(deduplicate_names([*map(str, frame)]), frame.items(), strict=True):
        kind = pd.api.types.infer_dtype(column)
        if column.dtype == object and not column.map(pd.api.types.is_scalar).all():
            notes.append(f"the column {name!r} holds lists or records, and was left out.")
            continue
        if kind == "integer" and (column.abs() > 2**53).any():  # ids that a float would merge
            column = column.astype(str).where(column.notna())
        elif kind in ("floating", "integer", "boolean", "decimal"):
            column = column.astype("float32" if str(column.dtype).lower() == "float32" else float)
        elif kind in ("date", "period"):
            column = column.dt.to_timestamp() if kind == "period" else pd.to_datetime(column)
        elif kind in ("string", "categorical"):
            column = column.mask(column.isin(["", *missing.get_markers(name)]))
        columns[name] = column
    frame = pd.DataFrame(columns)
    numbers = missing.mask_sentinels(frame.select_dtypes("floating"), notes).astype(float)
    frame = pd.concat([frame.drop(columns=numbers.columns), numbers], axis=1)[list(columns)]
    return frame.set_axis(pd.RangeIndex(1, len(frame) + 1, name="row"))


def _read_stata(path: Path) -> pd.DataFrame:
    """Read the numbers, and put the value labels of `region` in a column `region_label`."""
    with translate_errors("a Stata file"), pd.read_stata(path, iterator=True) as reader:
        # pandas converts neither left-aligned formats (%-tm) nor %tC, and has no public hook.
        reader.variable_labels()
        formats = [layout.replace("%-", "%") for layout in reader._fmtlist]
        reader._fmtlist = [layout.replace("%tC", "%tc") for layout in formats]
        frame = reader.read(convert_categoricals=False)
    for name in frame.columns[[layout.startswith("%tC") for layout in formats]]:
        counts = pd.to_datetime(_LEAP_SECONDS.split(), format="%y%m").searchsorted(frame[name])
        frame[name] -= pd.to_timedelta(counts, unit="s")
    check_shape(*frame.shape)
    with suppress(ValueError):  # pandas refuses a label that two values share
        for name, labels in (
            pd.read_stata(path, convert_dates=False).select_dtypes("category").items()
        ):
            if all(isinstance(label, str) for label in labels.cat.categories):
                frame.insert(frame.shape[1], f"{name}_label", labels, allow_duplicates=True)
    return frame


def _read_parquet(path: Path) -> pd.DataFrame:
    import pyarrow.parquet

    with translate_errors("a Parquet file"):
        size = pyarrow.parquet.read_metadata(path)
    check_shape(size.num_rows, size.num_columns)
    with translate_errors("a Parquet file"):
        return pd.read_parquet(path)
