"""The rows at which a surface is asked for predictions."""

import re
from collections.abc import Mapping
from typing import Any

import numpy as np
import pandas as pd

from qqjax.inputs.columns import Column, as_rows, numeric_column
from qqjax.inputs.messages import listing, nearest
from qqjax.inputs.table import Table
from qqjax.models.surface.cells import SurfaceCells


def new_rows(
    fit: SurfaceCells, x: Column, controls: Any, names: tuple[str, ...]
) -> tuple[np.ndarray, np.ndarray]:
    """Return x (n,) and the covariates (n, k). Those that are not given take the sample's means."""
    columns: dict[str, Any] = {}
    if fit.sample is not None:
        columns = dict(zip(names, fit.sample.covariates.mean(axis=0), strict=True))
    elif fit.covariate_means is not None:
        columns = dict(zip(names, fit.covariate_means, strict=True))
    if controls is not None:
        for name, value in _terms(fit, _named(controls, names), names).items():
            column = numeric_column([value] if np.ndim(value) == 0 else value, None, name)
            columns[name] = _aligned(column, x.index)
    if missing := [name for name in names if name not in columns]:
        raise ValueError(f"This result holds no sample to average, so give {listing(missing)}.")
    arrays = [x.values, *(columns[name] for name in names)]
    if len(lengths := {np.size(array) for array in arrays} - {1}) > 1:
        raise ValueError(
            f"x and controls must have the same length, or one row, but have {sorted(lengths)}."
        )
    rows = np.column_stack(np.broadcast_arrays(*arrays))
    return rows[:, 0], rows[:, 1:]


def _named(controls: Any, names: tuple[str, ...]) -> dict[str, Any]:
    """Return the user's columns by name, whatever holds them."""
    if not names:
        raise ValueError("controls were given, but the fit has no lags, controls or moderators.")
    if hasattr(controls, "to_pandas"):
        controls = controls.to_pandas()
        controls = controls.to_frame() if controls.ndim == 1 and controls.name else controls
        if controls.ndim == 2:  # rows without labels are paired by position
            controls = {name: column.array for name, column in controls.items()}
    if isinstance(controls, pd.Series):
        # A column of a frame, or one of its rows.
        column = isinstance(controls.name, str) and _made_from(controls.name, names)
        row = any(isinstance(label, str) and _made_from(label, names) for label in controls.index)
        controls = controls.to_frame() if column else controls.to_dict() if row else controls
    if isinstance(controls, pd.DataFrame | Mapping):
        return {str(name): value for name, value in controls.items()}
    return dict(zip(names, as_rows(controls, names, "controls").T, strict=True))


def _terms(fit: SurfaceCells, given: dict[str, Any], names: tuple[str, ...]) -> dict[str, Any]:
    """Return the terms that are given by name, or that categories and formulas make of the rest."""
    terms = {name: given[name] for name in names if name in given}
    raw, encoders = set(), fit.sample.encoders if fit.sample else ()
    for variable in encoders:
        own = tuple(name for name, _ in variable.terms())
        if sources := [name for name in given if set(_made_from(name, own)) - set(given)]:
            terms |= _encoded(variable, own, given)
            raw.update(sources)
    absent = tuple(name for name in names if name not in terms)
    encoded = tuple(name for name in absent if name.endswith((")", "]")))
    for name in given if absent else ():
        if not encoders and (derived := _made_from(name, encoded)):
            raise ValueError(
                f"This result was loaded or built from arrays, so it cannot encode {name!r}. "
                f"Give its terms by name: {listing([*map(repr, derived)])}."
            )
        # With a term absent, an unknown column may be that term under another name.
        if name not in (*names, *raw, fit.y_name, fit.x_name):
            hint = nearest(name, absent) or f" Drop it, or give {listing(absent)} too."
            raise ValueError(
                f"controls has a column {name!r}, which is none of the fit's covariates: "
                f"{listing(names)}.{hint}"
            )
    return terms


def _made_from(name: str, terms: tuple[str, ...]) -> list[str]:
    """Return the terms that mention a variable, as "C(month)[T.2]" does "month"."""
    return [term for term in terms if re.search(rf"(?<![\w.]){re.escape(name)}(?![\w(])", term)]


def _encoded(variable: Column, terms: tuple[str, ...], given: dict[str, Any]) -> dict[str, Any]:
    """Encode raw columns with the levels, centres and knots of the fit."""
    try:
        frame = pd.DataFrame(given if any(map(np.ndim, given.values())) else [given])
    except ValueError as error:
        raise ValueError(f"controls does not form a table: {error}.") from error
    labelled = any(isinstance(value, pd.Series) for value in given.values())
    values = pd.DataFrame(variable.new_terms(Table(frame, frame.index)), frame.index, terms)
    return {name: values[name] if labelled else values[name].to_numpy() for name in terms}


def _aligned(column: Column, index: pd.Index | None) -> np.ndarray:
    """Match labelled controls to a labelled x, as the fit itself does."""
    own = column.index
    if own is None or index is None or 1 in (len(own), len(index)) or own.equals(index):
        return column.values
    if not own.is_unique or not index.isin(own).all():
        raise ValueError("controls must have one row for each label in the index of x.")
    return column.values[own.get_indexer(index)]
