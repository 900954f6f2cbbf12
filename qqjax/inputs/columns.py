"""One variable, from any container and dtype to float64."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from numbers import Number
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from qqjax.inputs.messages import listing, name_rows
from qqjax.inputs.table import Table

if TYPE_CHECKING:
    from qqjax.inputs.formulas import Formula

Terms = list[tuple[str, np.ndarray]]  # named columns of a design, each (n,)

# The arguments for which users try a list of columns, and what to do instead.
_ONE_KEY = {
    "cluster": "For errors that allow for both units and dates, give unit= and time= instead.",
    "unit": "Combine them into one label, as with data.groupby([...]).ngroup().",
    "time": "Combine them into dates, as with pandas.to_datetime.",
}


@dataclass(frozen=True, eq=False)
class Vector:
    """One-dimensional input, still in the user's dtype."""

    argument: str
    name: str
    values: np.ndarray | pd.Series
    index: pd.Index | None


@dataclass(frozen=True, eq=False)
class Column:
    """A variable in float64, NaN where missing. `values` may share the user's memory.

    Categories and formulas hold codes. Their terms depend on which rows are kept, so `encode`
    makes them last, from the codes of those rows. Given the same codes and a table of new rows,
    `recode` makes the same terms for those, as an (m, k) array.
    """

    argument: str  # what the user passed it as: "y", "controls", ...
    name: str
    values: np.ndarray  # (n,)
    index: pd.Index | None
    encode: Callable[[np.ndarray], Terms] | None = None
    recode: Callable[[np.ndarray, Table], np.ndarray] | None = None
    formula: "Formula | None" = None  # one that has yet to be evaluated
    lost: np.ndarray | None = None  # (n,) True where it is missing only for want of a neighbour
    levels: pd.Index | None = None  # what the codes of labels stand for

    def terms(self) -> Terms:
        """Return the columns that this variable adds to a design. Its rows must be complete."""
        if self.encode is None:
            return [(self.name, self.values)]
        return self.encode(self.values.astype(np.intp))

    def new_terms(self, table: Table) -> np.ndarray:
        """Return the (m, k) values of `terms` in the rows of another table, NaN where missing."""
        if self.recode is None:
            return numeric_column(self.name, table, self.argument).values[:, None]
        return self.recode(self.values.astype(np.intp), table)


def describe(variable: Vector | Column) -> str:
    """Name a variable in a message: "x", or "x ('oil')"."""
    same = variable.name == variable.argument
    return variable.argument if same else f"{variable.argument} ({variable.name!r})"


def numeric_column(value: Any, table: Table | None, argument: str) -> Column:
    """Return the numbers that `value` holds or names. A `Column` is returned as it is."""
    if isinstance(value, Column):
        return value
    return numbers(as_vector(value, table, argument, argument))


def label_column(value: Any, table: Table | None, argument: str) -> Column:
    """Return codes for the labels that `value` holds or names, numbered in sorted order."""
    vector = as_vector(value, table, argument, argument)
    codes, levels = factorize(vector)
    return Column(argument, vector.name, codes, vector.index, levels=pd.Index(levels))


def as_vector(value: Any, table: Table | None, argument: str, default_name: str) -> Vector:
    """Unwrap a column name, a Series, an array, a list or a table of one column."""
    if table is not None and (isinstance(value, str) or table.has(value)):
        return Vector(argument, str(value), table.get(value, argument), table.index)
    if isinstance(value, str):
        raise TypeError(f"{argument}={value!r} is a column name, so data= is needed too.")
    if argument in ("y", "x") and _lists_columns(value, table):
        raise ValueError(
            f"{argument} takes one column, not the list {list(value)!r}. For a fit for each, "
            "use qq_by_series or fit_models; further regressors are controls=."
        )
    if argument in _ONE_KEY and _lists_columns(value, table):
        if len(value) > 1:
            names = listing([*map(repr, value)])
            raise ValueError(f"{argument} takes one column, not {names}. {_ONE_KEY[argument]}")
        return as_vector(value[0], table, argument, default_name)
    labelled = isinstance(value, pd.Series | pd.DataFrame)
    if hasattr(value, "to_pandas"):  # polars and Arrow
        value = value.to_pandas()
    elif isinstance(value, pd.Index | pd.api.extensions.ExtensionArray):
        value = pd.Series(value)
    elif not labelled:
        value = as_array(value, argument)
    if value.ndim == 0:
        raise TypeError(f"{argument} must be an array, a Series or a column name, not {value}.")
    if value.shape[1:] not in ((), (1,)):
        raise ValueError(f"{argument} must be one column, but its shape is {value.shape}.")
    if isinstance(value, np.ndarray):
        return Vector(argument, default_name, value.reshape(-1), None)
    series = value if value.ndim == 1 else value.iloc[:, 0]
    name = default_name if series.name is None or series.name == "" else str(series.name)
    return Vector(argument, name, series, series.index if labelled else None)


def as_array(value: Any, argument: str) -> np.ndarray:
    """Convert to NumPy, with masked entries missing."""
    if isinstance(value, np.ma.MaskedArray):
        dtype = np.float64 if value.dtype.kind == "f" else object
        return np.where(np.ma.getmaskarray(value), np.nan, value.data.astype(dtype))
    try:
        array = np.asarray(value)
    except ValueError as error:
        raise ValueError(f"{argument} has rows of unequal length.") from error
    # NumPy would turn the NaN in ["a", nan] into the text "nan".
    return np.array(value, dtype=object) if array.dtype.kind in "US" else array


def as_rows(value: Any, names: Sequence[str], argument: str) -> np.ndarray:
    """Convert new rows to an (m, k) array. A flat list is one row, unless k is 1."""
    array = as_array(value, argument)
    if array.ndim < 2:
        array = array.reshape((-1, 1) if len(names) == 1 else (1, -1))
    if array.shape[1:] != (len(names),):
        raise ValueError(
            f"{argument} has shape {array.shape}, but needs {len(names)} columns: "
            f"{listing(names)}. For a formula or categories, pass a frame of the raw variables."
        )
    return array


def holds_numbers(values: np.ndarray | pd.Series) -> bool:
    """Tell whether every value is a real number, a boolean or missing."""
    dtype = values.dtype
    if isinstance(dtype, pd.CategoricalDtype) or dtype.kind in "cmM":
        return False
    if dtype.kind in "biuf" or dtype.name == "bfloat16":
        return True
    return all(_is_number(value) for value in values[~pd.isna(values)])


def numbers(vector: Vector) -> Column:
    """Convert to float64, refusing text, dates, categories and infinities."""
    values = vector.values
    if not holds_numbers(values):
        raise not_numbers(vector)
    if values.dtype.kind == "O":
        values = np.where(pd.isna(values), np.nan, np.asarray(values, dtype=object))
    elif isinstance(values, pd.Series):
        values = values.to_numpy(dtype=np.float64, na_value=np.nan)
    column = Column(vector.argument, vector.name, np.asarray(values, np.float64), vector.index)
    infinite = np.isinf(column.values)
    if infinite.any():
        raise ValueError(
            f"{describe(column)} is infinite in {name_rows(infinite, column.index)}. "
            "Correct those values, or set them to NaN to drop the rows."
        )
    return column


def not_numbers(vector: Vector) -> ValueError:
    """Return the error for a vector that should hold numbers, naming a value that is not one."""
    series = pd.Series(vector.values)
    start = f"{describe(vector)} must be numeric, but holds"
    if isinstance(series.dtype, pd.CategoricalDtype) or series.dtype.kind in "cmM":
        return ValueError(f"{start} {series.dtype} values.")
    series = series.astype(object)
    wrong = (series.notna() & ~series.map(_is_number)).to_numpy()
    unreadable = wrong & pd.to_numeric(series.astype(str), errors="coerce").isna().to_numpy()
    shown = unreadable if unreadable.any() else wrong
    example = series[shown].iloc[0]
    kind = "text" if isinstance(example, str) else f"{type(example).__name__} values"
    return ValueError(
        f"{start} {kind} such as {example!r} ({name_rows(shown, vector.index)}). "
        "Convert it with pandas.to_numeric, or read the file with qqjax.read_table."
    )


def factorize(vector: Vector) -> tuple[np.ndarray, Any]:
    """Return float codes, NaN where missing, and the levels in sorted or declared order."""
    codes, levels = pd.factorize(vector.values, sort=True)
    return np.where(codes < 0, np.nan, codes), levels


def _lists_columns(value: Any, table: Table | None) -> bool:
    if table is None or not isinstance(value, list | tuple):
        return False
    return 0 < len(value) < len(table.frame) and all(isinstance(item, str) for item in value)


def _is_number(value: object) -> bool:
    return isinstance(value, Number | np.bool_) and not isinstance(value, complex)
