"""A text file or a sheet as a rectangle of cells, and the limits on its size."""

import unicodedata
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from qqjax.readers.cells import WHITESPACE, CellKind, classify_cells

HEADER_SEARCH_ROWS = 50
LIMITS = {
    "bytes": 1_000_000_000,
    "bytes in one line": 1_000_000,
    "rows": 10_000_000,
    "columns": 20_000,
    "cells": 100_000_000,
    "cells in one sheet": 20_000_000,
}


@contextmanager
def translate_errors(file_type: str) -> Iterator[None]:
    """Turn any error of a file's parser into a ValueError."""
    try:
        yield
    except (PermissionError, MemoryError):
        raise
    except Exception as error:  # a damaged file fails wherever the parser happens to be
        raise ValueError(
            f"it is not {file_type}, or it is damaged, protected or truncated."
        ) from error


def check_limit(count: int, limit_name: str) -> None:
    if count > LIMITS[limit_name]:
        raise ValueError(
            f"it has {count:,} {limit_name}, and the limit is {LIMITS[limit_name]:,}. Delete any "
            "stray cells far from the table, or save only the part that you need."
        )


def check_shape(row_count: int, column_count: int) -> None:
    check_limit(row_count, "rows")
    check_limit(column_count, "columns")
    check_limit(row_count * column_count, "cells")


@dataclass(frozen=True)
class CellGrid:
    """Cells in flat arrays, arranged by `indices`, so that slicing and reshaping copy no text."""

    cells: pa.Array
    cell_values: np.ndarray
    indices: np.ndarray  # (rows, columns) into the flat arrays
    kinds: np.ndarray  # (rows, columns) values of CellKind
    row_numbers: np.ndarray  # in the file, from 1
    column_numbers: np.ndarray
    row_label: str  # what a message calls a row: "line", "row" or "column"

    @classmethod
    def from_cells(
        cls, cells: pa.Array, indices: np.ndarray, row_numbers: np.ndarray, row_label: str
    ) -> "CellGrid":
        """Classify the cells, and drop blank rows and columns."""
        column_numbers = np.arange(1, indices.shape[1] + 1)
        kinds, values = classify_cells(cells)
        grid = cls(cells, values, indices, kinds[indices], row_numbers, column_numbers, row_label)
        is_filled = grid.kinds != CellKind.BLANK.value
        return grid.select(is_filled.any(axis=1), is_filled.any(axis=0))

    @cached_property
    def is_number(self) -> np.ndarray:
        return self.kinds >= CellKind.INTEGER.value

    def select(self, rows: Any = slice(None), columns: Any = slice(None)) -> "CellGrid":
        rows, columns = map(_convert_to_slice, (rows, columns))
        return replace(
            self,
            indices=self.indices[rows][:, columns],
            kinds=self.kinds[rows][:, columns],
            row_numbers=self.row_numbers[rows],
            column_numbers=self.column_numbers[columns],
        )

    def get_text(self, indices: np.ndarray) -> pa.Array:
        return pc.utf8_trim(self.cells.take(indices), WHITESPACE)

    def get_labels(self, indices: np.ndarray) -> list[str]:
        return [normalize_label(cell) for cell in self.get_text(indices).to_pylist()]


def normalize_label(label: str) -> str:
    """Collapse whitespace and compose accents, so that labels which look equal are equal."""
    return unicodedata.normalize("NFC", " ".join(label.split()))


def _convert_to_slice(selector: Any) -> Any:
    """Return a mask of one run as a slice, so that indexing copies nothing."""
    if not isinstance(selector, np.ndarray) or selector.dtype != bool or not selector.any():
        return selector
    start = int(selector.argmax())
    run = slice(start, start + np.count_nonzero(selector))
    return run if selector[run].all() else selector
