"""The `data` argument: any frame, with its columns looked up by name."""

from collections.abc import Hashable, Mapping
from dataclasses import dataclass
from functools import cached_property
from typing import Any

import numpy as np
import pandas as pd

from qqjax.inputs.messages import listing, nearest


@dataclass(frozen=True, eq=False)
class Table:
    """A frame, and its row labels if the user's frame had any.

    `selected` is the (n,) mask of the rows to fit, if the others only supply lags and changes.
    """

    frame: pd.DataFrame
    index: pd.Index | None
    selected: np.ndarray | None = None

    @cached_property
    def names(self) -> dict[Hashable, None]:
        """The columns, then the named levels of the index, as an ordered set."""
        levels = (name for name in self.frame.index.names if name is not None)
        return dict.fromkeys([*self.frame.columns, *levels])

    def has(self, name: Any) -> bool:
        """Tell whether `name` is the name of a column or of a level of the index."""
        parts = name if isinstance(name, tuple) else (name,)
        return all(isinstance(part, str | int) for part in parts) and name in self.names

    def get(self, name: Hashable, argument: str) -> pd.Series:
        """Return one column, or raise an error that suggests the nearest name."""
        if not self.has(name):
            raise ValueError(f"{argument}: data has no column {name!r}.{self.suggestion(name)}")
        if name not in self.frame.columns:
            return self.frame.index.get_level_values(name).to_series(index=self.frame.index)
        column = self.frame[name]
        if column.ndim != 1:
            raise ValueError(f"{argument}: data has {column.shape[1]} columns named {name!r}.")
        return column

    def suggestion(self, name: object) -> str:
        """Return a sentence with the nearest column name or, failing that, the names."""
        known = self.names
        return nearest(name, known) or f" Its columns are {listing([*map(repr, known)])}."


def as_table(data: Any, argument: str = "data") -> Table | None:
    """Wrap a pandas, polars or Arrow frame, a dict of columns or a structured array."""
    if data is None or isinstance(data, Table):
        return data
    if isinstance(data, pd.DataFrame):
        return Table(data, data.index)
    if hasattr(data, "to_pandas") and isinstance(frame := data.to_pandas(), pd.DataFrame):
        return Table(frame, None if isinstance(frame.index, pd.RangeIndex) else frame.index)
    if isinstance(data, Mapping):
        try:
            frame = pd.DataFrame(dict(data))
        except ValueError as error:
            raise ValueError(f"{argument} does not form a table: {error}.") from error
        labelled = any(isinstance(column, pd.Series) for column in data.values())
        return Table(frame, frame.index if labelled else None)
    if isinstance(data, np.ndarray) and data.dtype.names:
        return Table(pd.DataFrame(data), None)
    hint = " Read a file with qqjax.read_table first." if isinstance(data, str) else ""
    raise TypeError(
        f"{argument} must be a pandas or polars DataFrame or a dict of columns, "
        f"not {type(data).__name__}.{hint}"
    )
