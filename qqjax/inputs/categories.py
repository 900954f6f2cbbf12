"""Text and categorical variables as treatment-coded dummies."""

from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from qqjax.inputs.columns import Column, Terms, Vector, describe, factorize, not_numbers
from qqjax.inputs.limits import check_terms
from qqjax.inputs.table import Table

_NUMBER_LIKE = r"\s*[-+−(]?[$€£]?[.,]?\d[\d.,' ]*(?:[eE][-+]?\d+)?[%)]?\s*"
_MANY_LEVELS = " Merge levels or, if they only shift y, pass the column as fixed_effects=."


def categories(vector: Vector) -> Column:
    """Return a column of codes that becomes one dummy for each level in use but the first."""
    check_not_numbers_as_text(vector)
    codes, levels = factorize(vector)
    coders = partial(_dummies, vector, levels), partial(_new_dummies, vector, levels)
    return Column(vector.argument, vector.name, codes, vector.index, *coders)


def check_not_numbers_as_text(vector: Vector) -> None:
    """Refuse dates and badly parsed numbers, which would become a dummy for every value."""
    dtype = vector.values.dtype
    if isinstance(dtype, pd.CategoricalDtype):
        return
    if dtype.kind not in "cmM":
        present = pd.Series(vector.values).dropna().astype(str)
        # Mostly numbers among the distinct values: a marker such as "." may fill most rows.
        if pd.Series(present.unique()).str.fullmatch(_NUMBER_LIKE).mean() < 0.5:
            return
    raise ValueError(
        f"{not_numbers(vector)} If the values are labels, give the column the category dtype."
    )


def check_levels(n_levels: int, n_rows: int, subject: str) -> None:
    """Refuse a categorical with nothing to compare, or with too many levels."""
    if n_levels < 2:
        raise ValueError(f"{subject} is constant: the complete rows hold only one of its levels.")
    check_terms(n_levels - 1, n_rows, f"{subject}, with {n_levels:,} levels,", _MANY_LEVELS)


def known_levels(values: pd.Series, levels: Any, subject: str) -> np.ndarray:
    """Return each value's place among the fitted levels, -1 where it is missing."""
    places = pd.Index(list(levels), dtype=object).get_indexer(values.astype(object))
    if (unseen := (places < 0) & values.notna().to_numpy()).any():
        raise ValueError(
            f"{subject} holds {values[unseen].tolist()[0]!r}, a level that the fit has not seen."
        )
    return places


def _new_dummies(vector: Vector, levels: Any, codes: np.ndarray, table: Table) -> np.ndarray:
    used = levels[np.unique(codes)]
    places = known_levels(table.get(vector.name, vector.argument), used, describe(vector))[:, None]
    return np.where(places < 0, np.nan, places == np.arange(1, len(used)))


def _dummies(vector: Vector, levels: Any, codes: np.ndarray) -> Terms:
    used = np.unique(codes)
    check_levels(len(used), len(codes), describe(vector))
    return [(f"{vector.name}[T.{levels[code]}]", (codes == code) * 1.0) for code in used[1:]]
