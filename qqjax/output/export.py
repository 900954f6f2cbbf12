"""A result as a file for other programs."""

import functools
import re
from collections.abc import Mapping, Sequence
from os import PathLike
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from qqjax.inputs.options import suggest_keywords, whole_number
from qqjax.output.files import replacing, suffix_of
from qqjax.output.latex import latex_tables
from qqjax.output.model_results import convert_to_result
from qqjax.output.relabel import Labels, relabelled
from qqjax.output.result import Result
from qqjax.output.tables import check_significance

SUFFIXES = (".csv", ".xlsx", ".tex", ".parquet")


@suggest_keywords
def qq_export(
    fit: Result | Mapping[Any, Result] | Sequence[Result],
    path: str | PathLike[str],
    digits: int | None = None,
    *,
    significance: str | None = "auto",
    labels: Labels = None,
) -> None:
    """Write any result to a file, whole or not at all.

    Args:
        fit: The result, or a dict or list of results, which get one table with a column for each.
            Of a surface, the term in focus is written; see `QQResult.term`.
        path: Its suffix picks the format. ".csv" and ".parquet" hold `fit.results`. ".tex" holds
            booktabs tables of estimates and errors. ".xlsx" holds both, the summary, and for a
            surface a sheet for each matrix.
        digits: Decimals to round the estimates to. By default nothing is rounded, except that
            printed tables show three decimals.
        significance: Which p-values give the stars: "familywise", "pointwise" or None. "auto" is
            family-wise for a grid of quantiles of both y and x, and otherwise pointwise.
        labels: A dict from the names of variables to what the file should call them.
    """
    result = convert_to_result(fit)
    suffix = suffix_of(path, SUFFIXES)
    digits = None if digits is None else whole_number(digits, "digits", 0)
    with replacing(path) as file:
        write_export(relabelled(result, labels), suffix, file, digits, significance)


def write_export(
    result: Result,
    suffix: str,
    file: BinaryIO,
    digits: int | None = None,
    significance: str | None = "auto",
) -> None:
    """Write a result to an open file, in the format of one of `SUFFIXES`."""
    if significance == "auto":
        significance = result.stars
    else:
        check_significance(significance)
    if suffix == ".tex":
        tables = result.tables(significance)
        file.write(latex_tables(tables, 3 if digits is None else digits).encode())
        return
    tidy = result.results
    if digits is not None:
        figures = tidy.select_dtypes("float").columns.difference(result.label_columns())
        tidy = tidy.round(dict.fromkeys(figures, digits))
    if suffix == ".csv":
        file.write(_csv_text(tidy).encode("utf-8-sig"))  # Excel needs the BOM to read UTF-8
    elif suffix == ".parquet":
        # Arrow wants one type in a column, which labels such as 1 and "other" are not.
        mixed = (n for n, column in tidy.items() if "mixed" in pd.api.types.infer_dtype(column))
        tidy.astype(dict.fromkeys(mixed, str)).to_parquet(file, index=False)
    else:
        from qqjax.output.workbook import write_workbook

        write_workbook(result, tidy, digits, significance, file)


def _csv_text(frame: pd.DataFrame) -> str:
    """Return a table as CSV, with an apostrophe before text that a spreadsheet would evaluate.

    A line break in a name becomes a space: a bare carriage return would not even be quoted.
    """

    @functools.cache
    def inert_text(text: str) -> str:
        return re.sub(r"^(?=\s*[-=+@])", "'", re.sub(r"[\r\n]+", " ", text))

    def inert(column: pd.Series) -> pd.Series:
        values = [
            inert_text(value) if isinstance(value, str) else value for value in column.tolist()
        ]
        return pd.Series(values, column.index, object)

    texts = {name: inert(column) for name, column in frame.items() if column.dtype.kind == "O"}
    texts |= {
        name: _format_floats(column) for name, column in frame.items() if column.dtype == np.float64
    }
    header = list(inert(frame.columns.to_series()))
    return frame.assign(**texts).to_csv(index=False, header=header, lineterminator="\n")


def _format_floats(column: pd.Series) -> pd.Series:
    """Return the text that `to_csv` would write, formatting each distinct value once."""
    codes, values = pd.factorize(column.to_numpy())  # NaN has code −1
    texts = np.array([*map(repr, values.tolist()), ""], object)
    return pd.Series(texts[codes], column.index, object)
