"""The sheet of a workbook that holds the table, as a grid."""

import datetime
import io
import re
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import fromstring
from zipfile import ZipFile

import numpy as np
import pyarrow as pa
from python_calamine import CalamineWorkbook, SheetTypeEnum, SheetVisibleEnum

from qqjax.inputs.messages import listing, nearest
from qqjax.readers.grid import CellGrid, check_limit, translate_errors

_FILE_TYPE = "an Excel workbook"
_XLS_SIGNATURE = b"\xd0\xcf"
_FILLED_COLUMN = re.compile(rb'c r="([A-Z]+)\d+"[^>]*+(?<!/)>')
_LAST_FILLED_ROW = re.compile(rb'.*c r="[A-Z]+(\d+)"[^>]*+(?<!/)>', re.DOTALL)
# A formula whose result is text may rightly have an empty one.
_FORMULA = rb'c r="(\w+)"(?![^>]*t="str")[^>]*+><f[^<]*+(?:</f>)?(?:<v ?/>|<v>%b</v>)?</c>'


def is_workbook(path: Path) -> bool:
    """Return whether the suffix is a workbook's. The IMF and others name delimited text .xls."""
    with path.open("rb") as file:
        is_binary = file.read(2) in (b"PK", _XLS_SIGNATURE)
    return path.suffix.lower() in (".xlsx", ".xlsm") or (
        path.suffix.lower() == ".xls" and is_binary
    )


def read_sheet(path: Path, sheet: str | None, notes: list[str]) -> tuple[CellGrid, str | None]:
    """Return the named sheet, or else the one with a table, and its format of serial dates."""
    content = path.read_bytes()
    load_sheets = _load_xls if content.startswith(_XLS_SIGNATURE) else _load_xlsx
    grids, serial_format = load_sheets(content, sheet)
    names = list(grids)
    numbers = {name: grid.is_number for name, grid in grids.items()}
    lengths = {name: found.any(axis=1).sum() for name, found in numbers.items()}
    chosen = max(names, key=lambda name: numbers[name].sum())
    others = [name for name in names if name != chosen and lengths[name]]
    # A few numbers on a sheet of notes do not make it a table.
    if table_sheets := [name for name in others if lengths[name] >= min(10, lengths[chosen])]:
        tables = listing([repr(name) for name in names if name in (chosen, *table_sheets)])
        raise ValueError(f"the sheets {tables} each hold a table. Choose one with sheet=.")
    if others:
        notes.append(
            f"the sheet {chosen!r} was read, and not the few numbers in "
            f"{listing([*map(repr, others)])}. To choose, pass sheet=."
        )
    return grids[chosen], serial_format


def _select_sheets(is_visible: dict[str, bool], sheet: str | None) -> list[str]:
    """Return the named sheet, or else every visible one."""
    if sheet is not None and sheet not in is_visible:
        hint = nearest(sheet, is_visible) or f" It has {listing([*is_visible])}."
        raise ValueError(f"it has no sheet {sheet!r}.{hint}")
    return [sheet] if sheet else [name for name in is_visible if is_visible[name]] or [*is_visible]


def _load_xlsx(content: bytes, sheet: str | None) -> tuple[dict[str, CellGrid], str]:
    with translate_errors(_FILE_TYPE):
        archive = ZipFile(io.BytesIO(content))
    check_limit(sum(part.file_size for part in archive.infolist()), "bytes")
    with translate_errors(_FILE_TYPE):
        book = CalamineWorkbook.from_filelike(io.BytesIO(content))
    shown = (SheetVisibleEnum.Visible, SheetTypeEnum.WorkSheet)
    names = _select_sheets(
        {s.name: (s.visible, s.typ) == shown for s in book.sheets_metadata}, sheet
    )
    serial_format = _check_xlsx(archive, names)
    with translate_errors(_FILE_TYPE):
        sheets = [book.get_sheet_by_name(name, load_merged_cells=True) for name in names]
    return {
        s.name: _build_grid(s.to_python(skip_empty_area=False), s.merged_cell_ranges)
        for s in sheets
    }, serial_format


def _load_xls(content: bytes, sheet: str | None) -> tuple[dict[str, CellGrid], str]:
    """Read with xlrd, since calamine refuses the unsorted directory that some exporters write."""
    import xlrd

    def convert_cell(cell: xlrd.sheet.Cell) -> object:
        if cell.ctype == xlrd.XL_CELL_DATE:
            return xlrd.xldate_as_datetime(cell.value, book.datemode)
        return "#N/A" if cell.ctype == xlrd.XL_CELL_ERROR else cell.value

    with translate_errors(_FILE_TYPE):
        book = xlrd.open_workbook(None, io.StringIO(), file_contents=content, formatting_info=True)
    grids = {}
    for name in _select_sheets({s.name: not s.visibility for s in book.sheets()}, sheet):
        page = book.sheet_by_name(name)
        ranges = [((top, left), (end - 1, left)) for top, end, left, _ in page.merged_cells]
        grids[name] = _build_grid([[*map(convert_cell, row)] for row in page.get_rows()], ranges)
    return grids, "excel1904" if book.datemode else "excel"


def _check_xlsx(archive: ZipFile, names: list[str]) -> str:
    """Refuse an xlsx sheet that calamine would misread or not survive. Return its date system.

    It reads a formula without a result as a blank, and allocates a sheet's whole rectangle.
    """
    with translate_errors(_FILE_TYPE):
        book = archive.read("xl/workbook.xml")
        links = fromstring(archive.read("xl/_rels/workbook.xml.rels"))
    parts = {link.get("Id"): link.attrib["Target"].removeprefix("/xl/") for link in links}
    # Programs that cannot calculate store no result, or store 0 and ask Excel to calculate.
    placeholder = b"0?" if re.search(rb'fullCalcOnLoad="(1|true)"', book) else b""
    for entry in fromstring(book).iterfind(".//{*}sheet"):
        if (name := entry.get("name")) not in names:
            continue
        link = next(value for key, value in entry.items() if key.endswith("}id"))
        with translate_errors(_FILE_TYPE):
            xml = archive.read(f"xl/{parts[link]}")
        if last := _LAST_FILLED_ROW.match(xml):
            columns = (letters[::-1] for letters in set(_FILLED_COLUMN.findall(xml)))
            width = max(sum((c - 64) * 26**i for i, c in enumerate(column)) for column in columns)
            check_limit(int(last[1]) * width, "cells in one sheet")
        computed = placeholder and re.search(rb"</f><v>(?!0?<)", xml)
        pattern = _FORMULA % (b"" if computed else placeholder)
        if b"<f" in xml and (formula := re.search(pattern, xml)):
            raise ValueError(
                f"the formula in cell {formula[1].decode()} of {name!r} has no stored result. "
                "Open the workbook in Excel or LibreOffice and save it, or choose another sheet=."
            )
    return "excel1904" if re.search(rb'date1904="(1|true)"', book) else "excel"


def _build_grid(rows: list[list[Any]], merged_ranges: Any) -> CellGrid:
    # A merged cell labels every row that it spans, as in pandas' `to_excel` of a panel.
    for (top, column), (bottom, _) in merged_ranges if rows else ():
        for row in rows[top + 1 : bottom + 1] if column < len(rows[0]) else ():
            row[column] = rows[top][column]
    cells = pa.array(
        [_format_cell(cell) for column in zip(*rows, strict=True) for cell in column], pa.string()
    )
    indices = np.arange(len(cells)).reshape(len(rows[0]) if rows else 0, len(rows)).T
    return CellGrid.from_cells(cells, indices, np.arange(1, len(rows) + 1), "row")


def _format_cell(cell: object) -> str:
    """Format a typed cell as unambiguous text."""
    if isinstance(cell, float):
        text = repr(cell).removesuffix(".0")
        return text + "0" if text[-4:-3] == "." else text  # 1.234 could be a thousand and more
    return cell.isoformat() if isinstance(cell, datetime.date) else str(cell)
