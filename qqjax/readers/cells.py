"""Cell classification. Arrow matches and converts all the cells of a file at once."""

from contextlib import suppress
from enum import IntEnum

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qqjax.timeseries.dates import NUMERIC_DATE, match_dates


class CellKind(IntEnum):
    """The kinds from INTEGER on are numbers."""

    BLANK = 0
    MARKER = 1  # of a missing value
    MARKER_OR_LABEL = 2  # a marker among numbers, but a label elsewhere: ND is North Dakota
    DECLARED = 3  # text that the user listed in `missing`
    TEXT = 4
    DATE = 5
    INTEGER = 6
    CODE = 7  # 007, 5M or an id too long for a float: a label, unless it stands among fractions
    POINT = 8  # shows that the decimal mark is a point
    COMMA = 9
    POINT_OR_THOUSANDS = 10  # 1.234, whose value is taken as 1.234 until the mark is known
    COMMA_OR_THOUSANDS = 11
    FLAGGED = 12  # Eurostat's "6.3 b", which marks a break in the series
    BOUND = 13  # <1


_BATCH_SIZE = 2**15  # cells; a batch is_match in the CPU cache
WHITESPACE = " \t\n\r\xa0\u200b\u3000\ufeff"
_PATTERNS = {
    CellKind.DATE: NUMERIC_DATE,
    CellKind.BLANK: "",
    CellKind.MARKER: r"\.+|\.[a-z]|…|-+|–|—|:(?: [a-z]+)?|\?|n/?a|n\.a\.?|nan|nat|<na>|null"
    r"|#n/a(?: .*)?|#nv|#value!|#div/0!|#num!|#ref!|#name\?|#null!",
    CellKind.MARKER_OR_LABEL: r"nd|n\.d\.?|none|missing",
}
_FLAGGED = r"^(-?\d+(?:\.\d+)?) (?-i:[bcdefnprsuz]{1,2})$"
_REPLACEMENTS = (
    (_FLAGGED, r"\1"),
    (r"[\x{a0}\x{2009}\x{202f}’]", " "),
    (r"^'| ?[$€£¥₹%] ?", ""),
    ("[−–]", "-"),
    (r"^\((.+)\)$|^([\d.,]+)-$", r"-\1\2"),
    ("K$", "e3"),
    ("M$", "e6"),
    ("B$", "e9"),
)


def match_cells(cells: pa.Array, pattern: str) -> np.ndarray:
    """Return the mask of the cells that match all of `pattern`, ignoring case."""
    found = pc.match_substring_regex(cells, f"^(?:{pattern})$", ignore_case=True)
    return found.to_numpy(zero_copy_only=False)


def classify_cells(cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Return each cell's `CellKind`, and its value, which is NaN unless it is a number."""
    kinds, values = np.empty(len(cells), np.int8), np.empty(len(cells))
    for start in range(0, len(cells), _BATCH_SIZE):
        batch = slice(start, start + _BATCH_SIZE)
        kinds[batch], values[batch] = _parse_plain_numbers(cells[batch])
    if len(pending := np.flatnonzero(kinds == CellKind.TEXT.value)):
        encoded = cells.take(pending).dictionary_encode()  # labels and dates repeat
        found = _classify_formatted_cells(pc.utf8_trim(encoded.dictionary, WHITESPACE))
        kinds[pending], values[pending] = (array[encoded.indices.to_numpy()] for array in found)
    return kinds, values


def _classify_formatted_cells(cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    kinds, values = np.empty(len(cells), np.int8), np.full(len(cells), np.nan)
    pending = np.arange(len(cells))
    for kind, pattern in _PATTERNS.items():
        is_match = match_cells(cells, pattern)
        kinds[pending[is_match]] = kind
        cells, pending = cells.filter(pa.array(~is_match)), pending[~is_match]
    kinds[pending], values[pending] = _parse_formatted_numbers(cells)
    is_text = kinds[pending] == CellKind.TEXT
    kinds[pending[is_text][match_dates(cells.filter(is_text).to_pylist())]] = CellKind.DATE
    return kinds, values


def _parse_plain_numbers(cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Classify unformatted numbers and ISO dates, and the other cells as TEXT.

    Four bytes of each cell select them. A regex would cost three times as much as the conversion.
    """
    _, offsets, content = cells.buffers()
    edges = np.frombuffer(offsets, np.int32)[cells.offset :][: len(cells) + 1]
    edges = edges.astype(np.intp)  # `take` would convert them four times
    starts, ends, lengths = edges[:-1], edges[1:], np.diff(edges)
    data = np.frombuffer(content or b" ", np.uint8)
    first, fifth, last, fourth_last = (
        data.take(i, mode="clip") for i in (starts, starts + 4, ends - 1, ends - 4)
    )
    plain = (
        (lengths > 0)
        & ((first - ord("0") < 10) | (first == ord("-")) | (first == ord(" ")))
        & (last - ord("0") < 10)
    )
    is_iso = (lengths >= 10) & (fifth == ord("-"))
    plain &= ~is_iso
    if (first == ord(" ")).any():
        cells = pc.ascii_ltrim(cells, " ")
    values = np.full(len(cells), np.nan)
    try:
        values[plain] = (cells if plain.all() else cells.filter(plain)).cast(pa.float64())
    except pa.ArrowInvalid:
        plain &= match_cells(cells, r"-?\d+(?:\.\d+)?(?:e[-+]?\d+)?")
        values[plain] = cells.filter(pa.array(plain)).cast(pa.float64())
    magnitude, is_integer = np.abs(values), values == np.floor(values)
    kinds = np.where(is_integer, np.int8(CellKind.INTEGER), np.int8(CellKind.POINT))
    is_ambiguous = (lengths > 4) & (fourth_last == ord(".")) & (magnitude >= 1) & (magnitude < 1000)
    kinds[is_ambiguous] = CellKind.POINT_OR_THOUSANDS
    kinds[~plain | (magnitude >= 1e15) | ((first == ord("0")) & (magnitude >= 1))] = (
        CellKind.TEXT
    )  # or a CODE
    if is_iso.any():
        with suppress(pa.ArrowInvalid):  # converting is faster than matching
            cells[int(is_iso.argmax())].cast(pa.timestamp("us"))
            (cells if is_iso.all() else cells.filter(is_iso)).cast(pa.timestamp("us"))
            kinds[is_iso] = CellKind.DATE
    return kinds, values


def _parse_formatted_numbers(cells: pa.Array) -> tuple[np.ndarray, np.ndarray]:
    """Classify cells that may be formatted numbers: $1,234.50, (12), 1 234,5 or 2.5M."""
    stripped = cells
    for pattern, replacement in _REPLACEMENTS:
        stripped = pc.replace_substring_regex(stripped, pattern, replacement)
    point, comma = (
        match_cells(stripped, _build_number_pattern(".", ",")),
        match_cells(stripped, _build_number_pattern(",", ".")),
    )
    tests = {
        CellKind.FLAGGED: match_cells(cells, _FLAGGED),
        CellKind.CODE: match_cells(cells, r"0\d{2,}|(?:9|\d{2,})\d{14}[1-9]0{0,2}|\d+(?-i:[KMB])"),
        CellKind.POINT_OR_THOUSANDS: point & comma & match_cells(stripped, r".*\..*"),
        CellKind.COMMA_OR_THOUSANDS: point & comma & match_cells(stripped, ".*,.*"),
        CellKind.INTEGER: point & comma,
        CellKind.POINT: point,
        CellKind.COMMA: comma,
        CellKind.BOUND: match_cells(cells, r"< ?[\d.,]+"),
    }
    kinds = np.select([*tests.values()], [*tests], CellKind.TEXT)
    with_comma = np.isin(kinds, (CellKind.COMMA, CellKind.COMMA_OR_THOUSANDS))
    swapped = pc.replace_substring(pc.replace_substring(stripped, ".", ""), ",", ".")
    digits = pc.replace_substring_regex(pc.if_else(with_comma, swapped, stripped), r"^\+|[, ']", "")
    return kinds, pc.if_else(point | comma, digits, "nan").cast(pa.float64()).to_numpy()


def _build_number_pattern(decimal: str, thousands: str) -> str:
    grouped = rf"[1-9]\d{{0,2}}(?:(?:[{thousands}]\d\d)*[{thousands}]|[ '])\d{{3}}"
    whole = rf"(?:\d+|{grouped}(?:[{thousands} ']\d{{3}})*)"
    return rf"[-+]?(?:(?:{whole}(?:[{decimal}]\d*)?|[{decimal}]\d+)(?:e[-+]?\d+)?|inf(?:inity)?)"
