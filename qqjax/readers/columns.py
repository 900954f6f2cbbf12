"""Conversion of a table's cells to columns of numbers, labels and dates."""

from collections import Counter
from contextlib import suppress

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from qqjax.readers.cells import WHITESPACE, CellKind
from qqjax.readers.grid import CellGrid, normalize_label
from qqjax.readers.missing import MissingMarkers
from qqjax.timeseries.dates import build_cell_error

_BOOLEANS = {"true": 1.0, "false": 0.0}
_NON_NUMERIC = [CellKind.DECLARED, CellKind.TEXT, CellKind.DATE, CellKind.BOUND]
_AMBIGUOUS = {".": CellKind.POINT_OR_THOUSANDS, ",": CellKind.COMMA_OR_THOUSANDS}
_NOT_A_NUMBER = (
    "is not a number. Correct it, or pass missing=[{0!r}] to leave it blank, or "
    "missing={{{1!r}: []}} to read the column as labels"
)
_AMBIGUOUS_MARK = "may have a decimal or a thousands mark. Pass decimal='.' or ','"
_MIXED_MARKS = "has another decimal mark than the rest. Correct it, or pass decimal= to accept both"


def deduplicate_names(names: list[str]) -> list[str]:
    """Name a blank third column "column3", and a second "Price" "Price_2"."""
    counts: Counter[str] = Counter()
    distinct, reserved = [], set(names)
    for number, name in enumerate(names, 1):
        name = unique = name or f"column{number}"
        counts[name] += 1
        while counts[name] > 1 and (unique := f"{name}_{counts[name]}") in reserved:
            counts[name] += 1
        distinct.append(unique)
    return distinct


def convert_columns(
    table: CellGrid,
    names: list[str],
    decimal: str | None,
    separator: str | None,
    missing: MissingMarkers,
    notes: list[str],
) -> pd.DataFrame:
    """Return the columns that hold any value, indexed by the row's number in the file."""
    bins = (table.kinds + len(CellKind) * np.arange(len(names))).ravel("K")
    counts = np.bincount(bins, minlength=len(CellKind) * len(names)).reshape(len(names), -1).T
    is_used = counts[CellKind.MARKER + 1 :].sum(axis=0) > 0
    names = deduplicate_names([name for name, used in zip(names, is_used, strict=True) if used])
    table, counts = table.select(columns=is_used), counts[:, is_used]
    is_numeric = counts[CellKind.INTEGER :].sum(0) > counts[[CellKind.TEXT, CellKind.DATE]].sum(0)
    is_numeric &= counts[CellKind.POINT :].any(0) | ~counts[[CellKind.CODE, CellKind.DATE]].any(0)
    keeps_text = np.array([missing.by_column.get(name) == [] for name in names])
    is_numeric &= ~(keeps_text & counts[[CellKind.TEXT, CellKind.BOUND]].any(axis=0))

    # A column such as 1.234, 5.678 fits both marks, and follows the columns that fit only one.
    evidence = {".": counts[CellKind.POINT] * is_numeric, ",": counts[CellKind.COMMA] * is_numeric}
    file_marks = decimal or "".join(mark for mark in evidence if evidence[mark].any())
    file_marks = file_marks or ("." if separator == "," else ".,")
    unresolved = [*_NON_NUMERIC, CellKind.COMMA, _AMBIGUOUS[","]]
    unresolved += [] if file_marks == "." else [_AMBIGUOUS["."]]
    values, numeric = table.cell_values[table.indices[:, is_numeric]], np.flatnonzero(is_numeric)
    for position in np.flatnonzero(counts[unresolved].sum(axis=0)[numeric]):
        column = numeric[position]
        marks = decimal or "".join(m for m in evidence if evidence[m][column]) or file_marks
        values[:, position] = _convert_numbers(table, column, names[column], marks, missing)
    numbers = pd.DataFrame(values, columns=[names[column] for column in numeric], copy=False)
    if counts[CellKind.FLAGGED, is_numeric].any():
        [cell] = table.get_labels(table.indices[(table.kinds == CellKind.FLAGGED) & is_numeric][:1])
        notes.append(
            f"letters after a number, as in {cell!r}, were taken for flags and left out. If "
            "they are units, convert those cells in the file."
        )
    others = np.flatnonzero(~is_numeric).tolist()
    labels = {names[c]: _convert_labels(table, c, names[c], missing, notes) for c in others}
    numbers = missing.mask_sentinels(numbers, notes)
    frame = pd.concat([pd.DataFrame(labels, numbers.index), numbers], axis=1)
    return frame[names].set_axis(pd.Index(table.row_numbers, name=table.row_label))


def _convert_numbers(
    table: CellGrid, column: int, name: str, marks: str, missing: MissingMarkers
) -> np.ndarray:
    """Return a column's values. `marks` holds its decimal mark, or both if that is unknown."""
    values, kinds = table.cell_values[table.indices[:, column]], table.kinds[:, column]
    counts = np.bincount(kinds, minlength=len(CellKind))
    problems = dict.fromkeys(_NON_NUMERIC, _NOT_A_NUMBER)
    if len(marks) > 1:
        if counts[CellKind.POINT] and counts[CellKind.COMMA]:
            problems[min(CellKind.POINT, CellKind.COMMA, key=counts.__getitem__)] = _MIXED_MARKS
        problems |= dict.fromkeys(_AMBIGUOUS.values(), _AMBIGUOUS_MARK)
    for kind, problem in problems.items():
        if counts[kind]:
            cells = table.get_text(table.indices[:, column]).to_pandas().rename(name)
            cells.index = pd.Index(table.row_numbers, name=table.row_label)
            if (mask := ~cells.isin(missing.get_markers(name)) & (kinds == kind)).any():
                raise build_cell_error(cells, mask, problem.format(cells[mask].iloc[0][:60], name))
            values[kinds == kind] = np.nan
    thousands = np.isin(kinds, [kind for mark, kind in _AMBIGUOUS.items() if mark not in marks])
    return np.where(thousands, np.round(1000 * values), values)


def _convert_labels(
    table: CellGrid, column: int, name: str, missing: MissingMarkers, notes: list[str]
) -> pd.Series:
    """Return a column as text; as dates if all are ISO dates; or as 1 and 0 for TRUE and FALSE."""
    cells, kinds = table.cells.take(table.indices[:, column]), table.kinds[:, column]
    is_date, markers = kinds == CellKind.DATE.value, missing.get_markers(name)
    if (is_date | (kinds <= CellKind.MARKER.value)).all():
        cells = cells if is_date.all() else pc.if_else(is_date, cells, None)
        with suppress(pa.ArrowInvalid):  # the first date is tried alone, as failing is slow
            cells[int(is_date.argmax())].cast(pa.timestamp("us"))
            dates = cells.cast(pa.timestamp("us")).to_pandas()
            return dates.mask(cells.to_pandas().isin(markers)) if markers else dates
    codes, distinct = cells.to_pandas().factorize(use_na_sentinel=False)
    categories = (
        distinct.str.strip(WHITESPACE)
        .map(normalize_label, na_action="ignore")
        .astype(distinct.dtype)
    )
    labels = pd.Series(categories.where(~categories.isin(["", *markers]))[codes])
    booleans = categories.str.lower().map(_BOOLEANS).to_numpy(float)[codes]
    if (is_value := kinds >= CellKind.TEXT.value).any() and not np.isnan(booleans[is_value]).any():
        return pd.Series(booleans)
    kept = labels[kinds == CellKind.MARKER.value].dropna()
    if len(kept) and name not in missing.by_column and categories.str.len().max() > 2:  # Namibia
        notes.append(
            f"{kept.iloc[0]!r} in {name!r} was kept as a label. If it means missing, pass "
            f"missing={{{name!r}: [{kept.iloc[0]!r}]}}; if not, missing={{{name!r}: []}}."
        )
    return labels
