"""Several variables at once: controls, moderators or the regressors of a plain regression."""

from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from qqjax.inputs.categories import categories
from qqjax.inputs.columns import Column, Vector, as_array, as_vector, holds_numbers, numbers
from qqjax.inputs.limits import check_terms
from qqjax.inputs.table import Table, as_table


def covariate_columns(
    value: Any, table: Table | None, argument: str, n_rows: int, default_names: Iterator[str]
) -> list[Column]:
    """Return the columns of a name, formula, frame, dict, array or Series, or a list of them.

    `n_rows` is the length of y, which tells a list of rows from a list of columns. Unnamed
    columns take the next of `default_names`.
    """
    if value is None:
        return []
    if isinstance(value, str) and table is not None and not table.has(value):
        from qqjax.inputs.formulas import formula_column

        return [formula_column(value, table, argument)]
    parts = _parts(value, table, argument, n_rows)
    if parts is None:
        return [_column(as_vector(value, table, argument, ""), default_names)]
    check_terms(len(parts), n_rows, argument)
    columns = []
    for part in parts:
        if isinstance(part, Vector):
            columns.append(_column(part, default_names))
        else:
            columns += covariate_columns(part, table, argument, n_rows, default_names)
    return columns


def _column(vector: Vector, default_names: Iterator[str]) -> Column:
    vector = replace(vector, name=vector.name or next(default_names))
    return numbers(vector) if holds_numbers(vector.values) else categories(vector)


def _parts(value: Any, table: Table | None, argument: str, n_rows: int) -> list[Any] | None:
    """Split a collection of variables into its members. One variable gives None."""
    if isinstance(value, str | pd.Series) or (table is not None and table.has(value)):
        return None
    if isinstance(value, Mapping):
        vectors = (as_vector(item, table, argument, "") for item in value.values())
        return [replace(v, name=str(name)) for name, v in zip(value, vectors, strict=True)]
    if hasattr(value, "columns") and (source := as_table(value, argument)) is not None:
        named = not isinstance(source.frame.columns, pd.RangeIndex)
        return [
            Vector(argument, str(name) if named else "", series, source.index)
            for name, series in source.frame.items()
        ]
    if isinstance(value, list | tuple | pd.Index) and _lists_variables(value, table, n_rows):
        return list(value)
    if hasattr(value, "to_pandas") or isinstance(value, pd.api.extensions.ExtensionArray):
        return None
    array = as_array(value, argument)
    if array.ndim != 2:
        return None
    if len(array) != n_rows and array.shape[1] == n_rows:
        raise ValueError(
            f"{argument} has shape {array.shape}, but y has length {n_rows:,}. "
            "Transpose it, so that each variable is a column."
        )
    return list(np.ascontiguousarray(array.T))


def _lists_variables(items: Any, table: Table | None, n_rows: int) -> bool:
    """Tell a list of variables from a list of one variable's values, or of rows."""
    if len(items) == 0:
        return True
    first = items[0]
    if isinstance(first, pd.Series | pd.DataFrame):
        return True
    named = table is not None and table.has(first)
    if len(items) == n_rows:
        return isinstance(first, str) and named
    if isinstance(first, str):
        return table is not None or len(set(map(str, items))) == len(items)
    return named or np.shape(first)[:1] == (n_rows,) or hasattr(first, "to_pandas")
