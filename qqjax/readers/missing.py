"""The `missing=` option, and the sentinel values that data sources use for missing values."""

from collections.abc import Iterable, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa
import pyarrow.compute as pc

from qqjax.inputs.messages import listing
from qqjax.readers.cells import CellKind
from qqjax.readers.grid import CellGrid

# Sentinels of Kenneth French's library and of surveys, and the value that all other data must
# exceed for each to count as one: −999 beside −700 is a number.
_SENTINELS = {-99.99: -99.99, -999.99: -999.99, -999.0: -500.0, -9999.0: -5000.0}


class MissingMarkers:
    """Markers for every column, or for each column that a dict names."""

    def __init__(self, option: Any) -> None:
        is_dict = isinstance(option, Mapping)
        self.by_column = {str(k): _list_markers(v) for k, v in option.items()} if is_dict else {}
        self.default = [] if is_dict else _list_markers(option)

    def get_markers(self, name: str) -> list[str]:
        return self.by_column.get(name, self.default)

    def mark_cells(self, grid: CellGrid) -> CellGrid:
        """Classify the markers below the first row, so that they are not taken for titles."""
        if not (markers := [*self.default, *(m for ms in self.by_column.values() for m in ms)]):
            return grid
        kinds, is_text = grid.kinds.copy(), grid.kinds[1:] == CellKind.TEXT
        is_marker = pc.is_in(grid.get_text(grid.indices[1:][is_text]), pa.array(markers))
        kinds[1:][is_text] = np.where(is_marker, CellKind.DECLARED, CellKind.TEXT)
        return replace(grid, kinds=kinds)

    def mask_sentinels(self, numbers: pd.DataFrame, notes: list[str]) -> pd.DataFrame:
        """Set numeric markers to NaN, and known sentinels in columns that the dict does not name.

        Each is compared in the column's own precision: in float32, −99.99 is −99.98999786.
        """
        for name, markers in [(slice(None), self.default), *self.by_column.items()]:
            for code in pd.to_numeric(pd.Series(markers, dtype=object), errors="coerce").dropna():
                if isinstance(name, slice) or name in numbers:
                    numbers.loc[:, name] = numbers.loc[:, name].mask(numbers.loc[:, name] == code)
        has_sentinel = (numbers <= max(_SENTINELS)).any() & ~numbers.columns.isin(self.by_column)
        if (suspects := numbers.loc[:, has_sentinel]).empty:
            return numbers
        matches = {code: suspects == code for code in _SENTINELS}
        minimum = suspects.mask(sum(matches.values()) > 0).min()
        for code, lower_bound in _SENTINELS.items():
            mask = matches[code] & ~(minimum <= lower_bound)
            if names := list(suspects.columns[mask.any()]):
                numbers[names] = numbers[names].mask(mask[names])
                notes.append(
                    f"{code:g} was taken to mean missing, in {mask.sum().sum():,} of the cells of "
                    f"{listing([*map(repr, names)])}. To keep it, pass "
                    f"missing={{{names[0]!r}: []}}; to confirm, missing={code:g}."
                )
        return numbers


def _list_markers(markers: Any) -> list[str]:
    is_list = isinstance(markers, Iterable) and not isinstance(markers, str)
    return [str(marker) for marker in (markers if is_list else [markers])]
