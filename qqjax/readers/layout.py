"""Detection of the table in a grid, among titles, units, notes and other tables."""

import numpy as np
import pandas as pd
import pyarrow as pa

from qqjax.inputs.messages import listing
from qqjax.readers.cells import CellKind, match_cells
from qqjax.readers.grid import HEADER_SEARCH_ROWS, CellGrid
from qqjax.readers.reshaping import mark_period_cells, transpose_wide_table
from qqjax.timeseries.detection import TIME_NAME

_TOTAL = r"(?:(?:grand )?(?:totals?|sum|summe|gesamt|mean|average|median|std\.? ?dev\.?|count):?)"
_NOTE = rf"{_TOTAL}|observations|[#*].*|\D*:.*"
NO_NUMBERS = "it holds no column of numbers. If it is text, its cells may need separator=."


def find_table(grid: CellGrid, units: list[str], notes: list[str]) -> tuple[CellGrid, list[str]]:
    """Return the data rows and the column names. Add a note if any number is left out."""
    if not grid.is_number.any():
        raise ValueError(NO_NUMBERS)
    main = _drop_side_table(grid)
    table, names, used_indices = transpose_wide_table(main, units) or _find_upright_table(main)
    number_counts = {np.count_nonzero(cells.is_number) for cells in (grid, table)}
    if table.cells is grid.cells and len(number_counts) == 1:
        return table, names
    is_used = np.zeros(len(grid.cells), bool)
    is_used[used_indices] = True
    if (is_lost := grid.is_number & ~is_used[grid.indices]).any():
        lines, label, rows = (
            grid.row_numbers[is_lost.any(axis=1)],
            table.row_label,
            table.row_numbers,
        )
        [first] = grid.get_labels(grid.indices[is_lost][:1])
        notes.append(
            f"the data were taken from {label} {rows[0]} to {label} {rows[-1]}. Numbers in "
            f"{grid.row_label} {listing([*map(str, lines[:5])], total=len(lines))} were left out "
            f"as a total, a note or another table, the first being {first!r}. To keep them, lay "
            "them out as the rest of the table is, or save them as a file of their own."
        )
    return table, names


def _find_upright_table(grid: CellGrid) -> tuple[CellGrid, list[str], np.ndarray]:
    """Return a table with one series a column, its names, and the indices of the cells used."""
    rows = _RowProfile(grid)
    preamble, data_rows, end, is_repeat = _find_longest_table(rows)
    header = _find_header(rows, preamble, data_rows)
    start = preamble.start if header is None else header + 1
    is_body = _mark_body(rows, data_rows[data_rows >= start], start, end) & ~is_repeat
    body, is_used = grid.select(is_body), is_body | is_repeat
    if header is None:
        return body, [""] * len(grid.column_numbers), body.indices
    is_used[header] = True
    names = _complete_names(grid, header, is_body)
    # A blank header cell may head a full column. Index 0 pads a line that has no such cell.
    has_header = (grid.indices[header] > 0) & (body.is_number[:1000].mean(axis=0) > 0.5)
    width = max(np.flatnonzero(has_header | (np.array(names) != ""))) + 1
    if (overflows := body.is_number[:, width:].any(axis=1)).any():
        raise ValueError(
            f"{grid.row_label} {body.row_numbers[overflows][0]} has more values than the header "
            "has names. Name every column, and put quotes round numbers that hold the separator, "
            "or pass the right separator=."
        )
    return body, names, grid.select(is_used).indices


class _RowProfile:
    """What each row holds in the value columns, which are those of numbers or dates."""

    def __init__(self, grid: CellGrid) -> None:
        self.grid, self.is_filled = grid, grid.kinds != CellKind.BLANK.value
        is_text, self.is_value = (
            grid.kinds == CellKind.TEXT.value,
            grid.kinds >= CellKind.DATE.value,
        )
        self.has_value = np.asarray(self.is_value.any(axis=1))
        text_counts = (is_text & self.has_value[:, None]).sum(axis=0)
        self.value_columns = columns = self.is_value.sum(axis=0) >= np.maximum(text_counts, 1)
        self.has_number = np.asarray(grid.is_number[:, columns].any(axis=1))
        self.has_text = np.asarray(is_text[:, columns].any(axis=1))
        self.is_data = self.is_filled[:, columns].any(axis=1) & ~self.has_text
        self.is_adjacent = np.diff(grid.row_numbers, prepend=-1) == 1  # no blank line above
        if not (self.is_data & self.has_number).any():
            raise ValueError(NO_NUMBERS)

    def get_first_cells(self, rows: np.ndarray) -> pa.Array:
        """Return each row's first cell that is not blank."""
        return self.grid.get_text(self.grid.indices[rows, self.is_filled[rows].argmax(axis=1)])

    def spans_table(self, rows: np.ndarray) -> np.ndarray:
        """Return which `rows` reach across the table, as a header does and a title does not."""
        fraction = self.is_filled[rows][:, self.value_columns].mean(axis=1)
        return ((fraction >= 0.5) & (self.is_filled[rows].sum(axis=1) > 1)) | (fraction == 1)


def _find_longest_table(rows: _RowProfile) -> tuple[range, np.ndarray, int, np.ndarray]:
    """Split the grid at each new header, and return the longest table.

    That is: the rows above its data, its data rows, the row past its footer, and the mask of the
    rows that repeat a header.
    """
    data, text = np.flatnonzero(rows.is_data), np.flatnonzero(rows.has_text)
    headers = text[rows.spans_table(text) & (~rows.has_value[text] | (text < data[0]))]
    preambles, is_repeat = {0: range(data[0])}, np.zeros(len(rows.is_data), bool)
    seen: set[tuple[str, ...]] = set()
    for index in np.unique(np.searchsorted(data, headers[headers < data[-1]])):
        gap = range(data[index - 1] + 1 if index else 0, data[index])
        lines = {
            tuple(rows.grid.get_labels(rows.grid.indices[r])) for r in gap[-HEADER_SEARCH_ROWS:]
        }
        if lines <= seen:
            is_repeat[gap] = True
        elif not (seen and rows.is_adjacent[gap[0]] and gap[0] in headers):  # an invalid data row
            preambles[index], seen = gap, lines
    tables = np.split(data, list(preambles)[1:])
    longest = int(np.argmax([rows.has_number[table].sum() for table in tables]))
    gaps = [*preambles.values(), range(len(is_repeat), 0)]
    return gaps[longest], tables[longest], gaps[longest + 1].start, is_repeat


def _find_header(rows: _RowProfile, preamble: range, data: np.ndarray) -> int | None:
    """Return the row of names, among the titles and units above the data."""
    grid, candidates = rows.grid, np.array(preamble, int)
    has_date = (grid.kinds[candidates] == CellKind.DATE).any(axis=1)
    is_invalid_data = rows.is_value[candidates, 0] | (has_date & rows.has_number[candidates])
    is_eligible = rows.spans_table(candidates) & ~is_invalid_data
    candidates, has_date = candidates[is_eligible], has_date[is_eligible]
    if not (len(candidates) and rows.is_adjacent[data[0]]) and _is_numeric_header(rows, data):
        return data[0]
    if not len(candidates):  # a row with too few names is reported, not taken for a title
        is_short = preamble and rows.is_adjacent[data[0]] and not is_invalid_data[-1]
        return preamble[-1] if is_short else None
    first_names = grid.get_text(grid.indices[candidates, rows.value_columns.argmax()])
    sort_keys = (
        -candidates,
        rows.is_filled[candidates, 1:].sum(axis=1),
        ~match_cells(rows.get_first_cells(candidates), _NOTE),
        np.cumsum(np.diff(grid.row_numbers[candidates], prepend=0) > 1),  # titles end at a blank
        ~rows.has_value[candidates],
        match_cells(first_names, TIME_NAME) & ~has_date,
    )
    return candidates[np.lexsort(sort_keys)[-1]]  # the last key is the primary one


def _is_numeric_header(rows: _RowProfile, data: np.ndarray) -> bool:
    """Recognise a first row such as "country,2019,2020", or pandas' "0,1,2" and ",0"."""
    top = rows.grid.select(data[:HEADER_SEARCH_ROWS], rows.value_columns & rows.is_filled[data[0]])
    is_period, (first, *rest) = mark_period_cells(top), top.cell_values[top.indices]
    if not rest:
        return False
    has_index = not rows.is_filled[data[0], 0] and rows.is_filled[data[1], 0]
    is_range = np.array_equal(first, range(len(first)))
    if is_range and (has_index or (len(first) > 1 and (rest[0] % 1 > 0).all())):
        return True
    return is_period[0].all() and (is_period[1:].mean(axis=0) < 0.9).all()


def _mark_body(rows: _RowProfile, data: np.ndarray, start: int, end: int) -> np.ndarray:
    """Return the mask of the data rows. It includes invalid ones, so that they are reported."""
    is_total = match_cells(rows.get_first_cells(data[-HEADER_SEARCH_ROWS:]), f"{_TOTAL}|.*:")
    data = data[: max(len(data) - np.logical_and.accumulate(is_total[::-1]).sum(), 1)]
    others, numbers = start + np.flatnonzero(~rows.is_data[start:end]), rows.grid.row_numbers
    labels, before, after = rows.get_first_cells(others), others < data[0], others > data[-1]
    # Above or below the data, a word in a value column is a note.
    is_outside = (before | after) & rows.value_columns[rows.is_filled[others].argmax(axis=1)]
    is_note = match_cells(labels, _NOTE) | (is_outside & match_cells(labels, r"\D+"))
    is_attached = ~after | (numbers[others] - numbers[data[-1]] == others - data[-1])
    is_row_like = ~rows.has_text[others] | (rows.spans_table(others) & ~before)
    mask = np.zeros(len(rows.is_data), bool)
    mask[data] = mask[others[~is_note & (rows.has_value[others] | (is_row_like & is_attached))]] = 1
    return mask


def _complete_names(grid: CellGrid, header: int, is_body: np.ndarray) -> list[str]:
    """Complete the names that repeat from the row below or above: "Close AAPL", "Real Price"."""
    names = pd.Series(grid.get_labels(grid.indices[header]))
    is_repeated, choices = names.duplicated(keep=False) & (names != ""), [names]
    for row in (header + 1, header - 1):
        if is_repeated.any() and row >= 0 and not is_body[row]:
            cells = pd.Series(grid.get_labels(grid.indices[row]))
            for parts in (cells, cells.mask(cells == "").ffill().fillna("")):  # as if merged
                longer = names + " " + parts if row > header else parts + " " + names
                choices.append(names.mask(is_repeated, longer.str.strip()))
    return max(choices, key=pd.Series.nunique).tolist()


def _drop_side_table(grid: CellGrid) -> CellGrid:
    """Drop what lies beyond a blank column and ends in the upper half of the table."""
    for gap in np.flatnonzero(np.diff(grid.column_numbers) > 1)[-HEADER_SEARCH_ROWS:] + 1:
        table, side = (
            np.flatnonzero(part.any(axis=1)) for part in np.hsplit(grid.is_number, [gap])
        )
        if len(table) and len(side) and side[-1] < table[(len(table) - 1) // 2]:
            return grid.select((grid.kinds[:, :gap] != CellKind.BLANK).any(axis=1), slice(gap))
    return grid
