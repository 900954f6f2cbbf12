"""A result as an Excel workbook."""

import re
from collections.abc import Sequence
from typing import Any, BinaryIO

import numpy as np
import pandas as pd
from openpyxl import Workbook
from openpyxl.cell.cell import ILLEGAL_CHARACTERS_RE
from openpyxl.styles import Font
from openpyxl.utils import get_column_letter

from qqjax.inputs.messages import label_text
from qqjax.output.result import Result

_MAX_ROWS = 2**20
_MAX_INTEGER = 10**15 - 1  # Excel keeps 15 significant digits, so a larger label is written as text
_INVALID_XML_CHARACTER = re.compile(r"[\ud800-\udfff\ufffe\uffff]")
_ESCAPE_PREFIX = re.compile(r"_(?=x[0-9A-Fa-f]{4}_)")  # Excel decodes _x0041_ as "A"


def write_workbook(
    result: Result, tidy: pd.DataFrame, digits: int | None, significance: str | None, file: BinaryIO
) -> None:
    """Write the result's matrices, its tidy table, the tables for a paper, and its summary."""
    book = Workbook()
    book.remove(book.active)
    for name, matrix in result.matrices().items():
        frame = (matrix if digits is None else matrix.round(digits)).reset_index()
        _add_sheet(book, name, [list(frame.columns), *frame.itertuples(index=False)])
    _add_sheet(book, "results", [list(tidy.columns), *tidy.itertuples(index=False)])
    printed: list[Sequence[str]] = []
    for table in result.tables(significance):
        rows, note = table.text(3 if digits is None else digits)
        printed += [[table.caption], *rows, [note], []]
    _add_sheet(book, "tables", printed)
    summary = result.summary()
    about: list[Sequence[str]] = [["Item", "Value"], ["Model", summary.title]]
    about += [["Finding", summary.finding]] * bool(summary.finding)
    for heading, rows, columns in summary.sections:
        about += [*([[], [heading]] if heading else []), *[columns] * any(columns), *rows]
    _add_sheet(book, "about", [*about, *(["Note", note] for note in summary.notes)])
    book.save(file)


def _add_sheet(book: Workbook, name: str, rows: Sequence[Sequence[Any]]) -> None:
    """Add a sheet whose first row is a heading."""
    if len(rows) > _MAX_ROWS:
        raise ValueError(f"A sheet holds {_MAX_ROWS:,} rows, not {len(rows):,}. Export to .csv.")
    sheet = book.create_sheet(name)
    for row, values in enumerate(rows, start=1):
        for column, value in enumerate(values, start=1):
            if pd.isna(value) is True:
                continue
            is_long_integer = isinstance(value, int | np.integer) and abs(int(value)) > _MAX_INTEGER
            if isinstance(value, int | float | np.number | np.bool_) and not is_long_integer:
                sheet.cell(row, column, value)
            else:
                cell = sheet.cell(row, column, _escape_text(label_text(value)))
                cell.data_type = "s"  # openpyxl takes text that starts with = for a formula
    for column, cell in enumerate(sheet[1], start=1):
        cell.font = Font(bold=True)
        width = min(max(len(str(cell.value)) + 2, 13), 60)
        sheet.column_dimensions[get_column_letter(column)].width = width
    sheet.freeze_panes = "B2"


def _escape_text(text: str) -> str:
    """Encode `text` for a cell: control characters become spaces, and invalid ones U+FFFD."""
    text = _INVALID_XML_CHARACTER.sub("\ufffd", ILLEGAL_CHARACTERS_RE.sub(" ", text))
    return _ESCAPE_PREFIX.sub("_x005F_", text)
