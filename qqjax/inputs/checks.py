"""Checks that the complete rows can identify a regression."""

from collections import Counter
from collections.abc import Sequence

import numpy as np
import pandas as pd

from qqjax.inputs.columns import Column, Terms, describe, holds_numbers
from qqjax.inputs.messages import listing, name_rows
from qqjax.inputs.table import Table

# Values this close, relative to their size, differ by rounding alone.
_ROUNDING = 1e-14
# A column is collinear when the others explain all but this share of its spread. Collinear
# columns saved in float32, or shifted by a million standard deviations, are still well under it.
_COLLINEAR = 1e-6


def check_weights(weights: Column) -> None:
    """Refuse negative weights."""
    if (negative := weights.values < 0).any():
        raise ValueError(
            f"{describe(weights)} is negative in {name_rows(negative, weights.index)}. "
            "Weights must be zero or positive."
        )


def check_not_outcome(outcome: Column, regressors: Sequence[Column], table: Table | None) -> None:
    """Refuse a regressor that is the outcome passed a second time, or a formula that reads it."""
    sources = outcome.formula.now if outcome.formula else frozenset()
    if not sources and is_column_of(table, outcome.name, outcome.values):
        sources = frozenset([outcome.name])
    for column in regressors:
        read = column.formula.now if column.formula else {column.name} & sources
        twice = column.name == outcome.name and np.array_equal(
            column.values, outcome.values, equal_nan=True
        )
        if twice and not column.formula:
            raise ValueError(
                f"{outcome.argument} and {column.argument} are the same column, {outcome.name!r}. "
                f"To regress it on its own past, use lags=, or lag({outcome.name}) in a formula."
            )
        if sources and sources <= read and (column.formula or outcome.formula):
            name = min(sources)
            raise ValueError(
                f"{column.argument} uses the outcome {name!r}, which would then explain itself. "
                f"For its past, write lag({name})."
            )


def is_column_of(table: Table | None, name: str, values: np.ndarray | pd.Series) -> bool:
    """Tell whether values are those of the table's column of that name."""
    if table is None or name not in table.frame.columns:
        return False
    own, other = pd.Series(values).reset_index(drop=True), table.frame[name]
    if other.ndim == 1 and holds_numbers(own) and holds_numbers(other):
        own, other = (pd.to_numeric(series).astype(np.float64) for series in (own, other))
    return own.equals(other.reset_index(drop=True))


def check_distinct_names(terms: Sequence[str]) -> None:
    """Refuse two terms of one name, which no table could tell apart."""
    repeated = [repr(name) for name, count in Counter(terms).items() if count > 1]
    if repeated:
        raise ValueError(
            f"Duplicate term names: {listing(repeated)}. Give each variable once, under a name of "
            "its own. A moderator is a control already, and 'intercept' and 'lag1' are reserved."
        )


def check_varies(name: str, values: np.ndarray) -> None:
    """Refuse a column that is constant, rounding noise apart."""
    low, high = values.min(), values.max()
    if high / 2 - low / 2 <= _ROUNDING * max(abs(low), abs(high)):
        raise ValueError(
            f"{name!r} is constant: it is {low:g} in all {len(values):,} complete rows. "
            "A regression needs it to vary, and has an intercept already."
        )


def check_design(terms: Terms, intercept: bool = True) -> None:
    """Refuse regressors that are constant, or collinear with each other and any intercept."""
    if (n_rows := len(terms[0][1])) < (n_terms := len(terms) + intercept):
        raise ValueError(f"Too few rows: {n_rows} complete rows cannot fit {n_terms} terms.")
    for name, values in terms:
        if intercept:
            check_varies(name, values)
        elif not values.any():
            raise ValueError(f"{name!r} is zero in all {n_rows:,} complete rows.")
    if len(terms) < 2:
        return
    regressors = [values for _, values in terms]
    if _clearly_independent(regressors):
        return
    involved = _dependent_rows(_balanced(np.array(regressors), intercept))[: len(terms)]
    names = [repr(name) for (name, _), flag in zip(terms, involved, strict=True) if flag]
    if names:
        raise ValueError(
            f"{listing(names)} are collinear: one is a linear function of the rest, so their "
            "effects cannot be told apart. Drop one of them."
        )


def _clearly_independent(regressors: list[np.ndarray]) -> bool:
    """Pass the usual case on its correlations alone."""
    with np.errstate(all="ignore"):
        centred = np.array(regressors)
        centred -= centred.mean(axis=1, keepdims=True)
        gram = centred @ centred.T
        norms = np.sqrt(np.diag(gram))
        correlation = gram / np.outer(norms, norms)
    return bool(np.isfinite(correlation).all() and np.linalg.eigvalsh(correlation)[0] > 1e-8)


def _balanced(regressors: np.ndarray, intercept: bool) -> np.ndarray:
    """Return the (p, n) design, with any intercept last, free of units, offsets and outliers.

    One gross value in the same row of two columns makes them look collinear. Shrinking that
    row leaves the rank alone and removes the illusion.
    """
    centred = regressors - intercept * np.median(regressors, axis=1, keepdims=True)
    spread = [np.quantile(row[row > 0], 0.5, method="lower") for row in np.abs(centred)]
    design = np.vstack([centred / np.array(spread)[:, None], np.ones(regressors.shape[1])])
    design = (design / np.abs(design).max(axis=0))[: len(regressors) + intercept]
    return design / np.linalg.norm(design, axis=1, keepdims=True)


def _dependent_rows(design: np.ndarray) -> np.ndarray:
    """Mark the rows of `design` that take part in a linear dependence."""
    _, singular_values, directions = np.linalg.svd(np.linalg.qr(design.T, mode="r"))
    null_space = directions[singular_values < _COLLINEAR]
    return np.linalg.norm(null_space, axis=0) > 100 * _COLLINEAR
