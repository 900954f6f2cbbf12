"""Delimited text as a grid."""

import codecs
import csv
import re
from pathlib import Path
from statistics import mode

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv

from qqjax.readers.grid import LIMITS, CellGrid, check_limit, check_shape
from qqjax.timeseries.detection import TIME_NAME

_ENCODINGS = ["utf_8", "utf_16", "cp1252", "latin_1"]
_SAMPLE_LINES = 200
_NUMBER = re.compile(rb'(?:^| )"?[-+.]?\d[-+.,/:\de]*"?(?: |$)')


def read_delimited(path: Path, separator: str | None, encoding: str | None) -> tuple[CellGrid, str]:
    """Return the cells of a text file, and its separator."""
    try:
        content = _read_utf8(path, encoding)
    except (LookupError, UnicodeError) as error:
        problem = "is not a known one" if isinstance(error, LookupError) else "does not fit it"
        raise ValueError(f"encoding={encoding!r} {problem}. Try another, such as 'gbk'.") from error
    line_count, sample = content.count(b"\n"), _sample_lines(content)
    separator = separator or _detect_separator(sample)
    if len(separator) != 1 or not separator.isascii():
        raise ValueError(f"separator= must be one character, such as ';', not {separator!r}.")
    width = mode(_count_cells(line, separator) for line in sample)
    content = _uncomment_header(content, separator, width)
    if separator == " ":
        content = _collapse_spaces(content, width)
    elif b'"' in content:  # Arrow sees a quotation mark only at the very start of a cell
        content = re.sub(re.escape(separator.encode()) + b' +"', f'{separator}"'.encode(), content)
    check_shape(line_count, width)
    try:
        chunks, indices = _split_cells(content, separator, width)
    except (csv.Error, pa.ArrowInvalid) as error:  # both give up on a very long cell
        raise ValueError("a quotation mark is never closed, or a cell is too long.") from error
    del content
    cells = pa.concat_arrays(chunks)
    del chunks
    pa.default_memory_pool().release_unused()
    line_numbers = np.arange(1, len(indices) + 1)
    is_unclosed = cells[int(indices[-1].max())].as_py().endswith("\n")
    if is_unclosed or len(indices) < line_count:
        breaks = np.array(pc.count_substring(cells, "\n"))[indices].sum(axis=1)
        separators = np.array(pc.count_substring(cells, separator))[indices].sum(axis=1)
        line_numbers = np.cumsum(1 + breaks) - breaks
        # A label may hold a line break, but not whole rows.
        holds_rows = (breaks > 20) | ((breaks > 0) & (separators >= breaks * (width - 1)))
        if is_unclosed or holds_rows.any():
            line = line_numbers[holds_rows.argmax() if holds_rows.any() else -1]
            raise ValueError(f"line {line} opens a quotation mark and does not close it.")
    return CellGrid.from_cells(cells, indices, line_numbers, "line"), separator


def _read_utf8(path: Path, encoding: str | None) -> bytes:
    """Return the file in UTF-8, with a line feed after each line."""
    content = path.read_bytes()
    if encoding:
        content = content.decode(encoding).encode()
    elif not content.isascii():
        from charset_normalizer import from_bytes

        # A one-byte sample disables the ranking by plausibility, which takes "€" in a short UTF-8
        # file for Windows-1252. The first encoding that decodes the whole file then wins.
        content = str(from_bytes(content, 1, 1, cp_isolation=_ENCODINGS).best()).encode()
    content = content.removeprefix(codecs.BOM_UTF8)
    if b"\0" in content:
        raise ValueError(
            "it is not plain text. Give it the suffix of its format (.xlsx, .xls, .dta or "
            ".parquet), or pass its encoding=."
        )
    if b"\r" in content:
        content = content.replace(b"\r\n", b"\n").replace(b"\r", b"\n")
    return content if content.endswith(b"\n") else content.removesuffix(b"\x1a") + b"\n"


def _sample_lines(content: bytes) -> list[str]:
    """Return lines with a digit from all parts of the file, if none of its lines is too long."""
    start = 0
    while start < len(content):
        end = content.rfind(b"\n", start, start + LIMITS["bytes in one line"] + 1)
        if end < 0:
            check_limit(content.index(b"\n", start) - start, "bytes in one line")
        start = end + 1
    offsets = range(0, len(content), len(content) // _SAMPLE_LINES + 1)
    ends = sorted({content.index(b"\n", offset) for offset in offsets})
    lines = (content[content.rfind(b"\n", 0, end) + 1 : end].decode() for end in ends)
    return [line for line in lines if re.search(r"\d", line) and line[:2] != "# "] or [""]


def _detect_separator(sample: list[str]) -> str:
    """Return the first candidate that splits most lines. Commas also occur inside numbers."""
    for separator in "\t;|, ":
        if sum(_count_cells(line[:1000], separator) > 1 for line in sample) > len(sample) / 2:
            return separator
    return ","


def _count_cells(line: str, separator: str) -> int:
    line = re.sub('"[^"]*"', "_", line) if '"' in line else line
    return len(line.split()) if separator == " " else line.count(separator) + 1


def _uncomment_header(content: bytes, separator: str, width: int) -> bytes:
    """Remove the "#" from the header, if only comment lines precede the first line of data."""
    if not (
        block := re.match(rb'(?:#.*\n| *\n)+(?=[ "]*[-+.]?\d|.*[,;\t| ]-?\d[\d.]*\n)', content)
    ):
        return content
    lines = block[0].decode().split("\n")
    names = {n: line.lstrip("# ") for n, line in enumerate(lines) if line[1:2] != separator.strip()}
    matching = [n for n, line in names.items() if line and _count_cells(line, separator) == width]
    timed = [n for n in matching if re.match(rf"(?:{TIME_NAME})\b", names[n].lower())]
    for number in (timed or matching)[-1:]:
        lines[number] = names[number]
    return "\n".join(lines).encode() + content[block.end() :]


def _collapse_spaces(content: bytes, width: int) -> bytes:
    """Separate the cells by one space. Spaces cannot show a blank cell, so refuse a short row."""
    lines = [b" ".join(line.split()) for line in content.split(b"\n")]
    widths = [0 if line[:2] == b"# " else _count_cells(line.decode(), " ") for line in lines]
    has_number = [count and _NUMBER.search(line) for count, line in zip(widths, lines, strict=True)]
    for index, (line, count) in enumerate(zip(lines, widths, strict=True)):
        if line and count != width:
            neighbours = range(max(index - 1, 0), index + 2)
            if has_number[index] and any(has_number[n] and widths[n] == width for n in neighbours):
                raise ValueError(
                    f"line {index + 1} has {count} cells, and most have {width}. Write NA in "
                    "blank cells, and put quotes round names that hold a space."
                )
            # A header may lack the name of the first column. Any other line is prose.
            is_header = count == width - 1 and not has_number[index]
            lines[index] = b" " + line if is_header else b'"%b"' % line.replace(b'"', b"")
    return b"\n".join(lines)


def _split_cells(content: bytes, separator: str, width: int) -> tuple[list[pa.Array], np.ndarray]:
    """Return the cells, and their indices by row and column. Python splits the irregular rows."""
    irregular: dict[int, str] = {}

    def record_row(row: pyarrow.csv.InvalidRow) -> str:
        irregular[row.number - 1] = row.text.rstrip(separator)
        return "skip"

    types = dict.fromkeys(map(str, range(width)), pa.string())
    block_size = max(2 * LIMITS["bytes in one line"], 4096 * width)  # the cost is blocks × columns
    table = pyarrow.csv.read_csv(
        pa.BufferReader(content),
        pyarrow.csv.ReadOptions(column_names=[*types], use_threads=False, block_size=block_size),
        pyarrow.csv.ParseOptions(
            delimiter=separator,
            newlines_in_values=b'"' in content,
            ignore_empty_lines=False,
            invalid_row_handler=record_row,
        ),
        pyarrow.csv.ConvertOptions(column_types=types, check_utf8=False),
    )
    rows = [next(csv.reader([line], delimiter=separator)) for line in irregular.values()]
    shape = len(table) + len(irregular), max([width, *map(len, rows)])
    check_shape(*shape)
    indices = np.zeros(shape, np.int32, order="F")  # cell 0 is a blank, which pads short rows
    is_regular, extra = np.ones(len(indices), bool), [""]
    for index, row in zip(irregular, rows, strict=True):
        indices[index, : len(row)], is_regular[index] = len(extra) + np.arange(len(row)), False
        extra += row
    regular = np.arange(len(extra), len(extra) + len(table) * width, dtype=np.int32)
    indices[is_regular if irregular else slice(None), :width] = regular.reshape(width, -1).T
    return [
        pa.array(extra),
        *(chunk for column in table.columns for chunk in column.chunks),
    ], indices
