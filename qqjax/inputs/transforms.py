"""From levels to changes."""

from typing import Any

import numpy as np
import pandas as pd

from qqjax.inputs.align import align
from qqjax.inputs.columns import describe, label_column, numeric_column
from qqjax.inputs.filler import filler_words, filler_zeros
from qqjax.inputs.messages import name_rows
from qqjax.inputs.options import choice, suggest_keywords, whole_number
from qqjax.inputs.series import frame_of, series_names
from qqjax.inputs.table import Table
from qqjax.inputs.user_warnings import emit_warning


@suggest_keywords
def changes(data: Any, kind: str, periods: int = 1, *, unit: Any = None, time: Any = None) -> Any:
    """Turn prices or levels into returns or differences, in date order and within each unit.

    Args:
        data: A frame or a Series. Labels, and columns such as `year`, are kept as they are.
        kind: "log_return" for log(p_t / p_{t−k}), "return" for p_t / p_{t−k} − 1, both as
            fractions, or "difference" for p_t − p_{t−k}.
        periods: The number k of periods.
        unit: As in `qq_regression`.
        time: As in `qq_regression`.

    Returns:
        A pandas frame or Series with the same rows and names. A change is NaN where either of its
        ends is missing, as in each unit's first row. A daily series skips its own closed days.

    Warns:
        UserWarning: If a column has no change at all, or loses rows to gaps.
    """
    choice(kind, "kind", ("log_return", "return", "difference"))
    table, periods = frame_of(data), whole_number(periods, "periods", 1)
    changed = table.frame.copy()
    for name in series_names(table, unit, time):
        changed[name] = transform(name, table, kind, "data", periods, unit=unit, time=time)
    if hasattr(data, "columns") or changed.shape[1] > 1 or isinstance(data, dict):
        return changed
    return changed.iloc[:, 0].rename(getattr(data, "name", None))


def transform(
    name: str,
    table: Table,
    kind: str,
    argument: str,
    periods: int = 1,
    *,
    unit: Any = None,
    time: Any = None,
    cluster: Any = None,
) -> pd.Series:
    """Return one column of `changes`, on the table's own rows. Messages call it `argument`."""
    columns = [numeric_column(name, table, argument)]
    if cluster is not None:
        columns.append(label_column(cluster, table, "cluster"))
    aligned = align(columns, table, unit=unit, time=time, lagged=True)
    levels, index, timeline = aligned.columns[0], aligned.index, aligned.timeline
    values = levels.values
    units = np.zeros(len(values)) if timeline.unit is None else timeline.unit
    filler = pd.Series(values).groupby(units).transform(lambda own: filler_zeros(own.to_numpy()))
    if filler.any():
        raise ValueError(
            f"{describe(levels)} {filler_words(filler.to_numpy(), index)}. If 0 means missing "
            "there, pass missing=0. If not, compute its changes yourself."
        )
    if kind != "difference":
        if (wrong := values <= 0).any():
            raise ValueError(
                f"{describe(levels)} is zero or negative ({values[wrong][0]:g}) in "
                f"{name_rows(wrong, index)}, so its {kind.replace('_', ' ')} is undefined. Use the "
                f"'difference' transform, or drop the value with missing={values[wrong][0]:.15g}."
            )
        values = np.log(values) if kind == "log_return" else values
    before, moves = timeline.lag(values, periods), np.full(len(table.frame), np.nan)
    _warn_of_missing_changes(describe(levels), values, before, units, periods, index)
    moves[aligned.places] = values / before - 1 if kind == "return" else values - before
    return pd.Series(moves, index=table.frame.index, name=name)


def _warn_of_missing_changes(
    subject: str,
    values: np.ndarray,
    lagged_values: np.ndarray,
    unit_codes: np.ndarray,
    periods: int,
    index: pd.Index,
) -> None:
    """Warn of rows that have a value and no change, other than each unit's first `periods`."""
    is_observed = ~np.isnan(values)
    is_lost = is_observed & np.isnan(lagged_values)
    is_initial = pd.Series(is_observed).groupby(unit_codes).cumsum().to_numpy() <= periods
    if (is_lost == is_observed).all():
        message = f"is NaN in every row: no value has another {periods=} earlier in its unit"
    elif (after_gap := is_lost & ~is_initial).any():
        message = (
            f"is NaN in {name_rows(after_gap, index)}, because the value {periods=} earlier is "
            "missing"
        )
    else:
        return
    emit_warning(f"The change in {subject} {message}.", UserWarning)
