"""Aggregation of dated tables to one frequency, and their merge."""

import re
from collections import Counter
from collections.abc import Mapping
from itertools import permutations
from typing import NamedTuple

import numpy as np
import pandas as pd

from qqjax.inputs.messages import label_text, listing
from qqjax.inputs.user_warnings import emit_warning
from qqjax.readers.columns import deduplicate_names
from qqjax.timeseries.detection import TIME_NAME, can_label_units, detect_unit_columns, match_name
from qqjax.timeseries.frequency import (
    FREQUENCIES,
    convert_to_periods,
    infer_calendar,
    mixes_week_conventions,
)

AGGREGATIONS = ("last", "mean", "sum", "compound")
_RETURN_NAME = r"(?:.*[\W_])?(?:ret|returns?|change|chg|rf)(?:[\W_].*)?"


class SourceTable(NamedTuple):
    """One file's rows, in date order."""

    name: str
    frame: pd.DataFrame
    aggregation: str | Mapping[str, str] | None
    units: tuple[str, ...] = ()  # the columns that, with the date, identify a row


def merge_tables(
    tables: list[SourceTable], frequency: str | None, units: list[str] | None
) -> pd.DataFrame:
    """Return the tables side by side on their periods. A panel keeps only its own rows."""
    tables = [table._replace(units=_find_units(table, units, frequency)) for table in tables]
    if len(keys := dict.fromkeys(str(sorted(table.units)) for table in tables if table.units)) > 1:
        raise ValueError(
            f"The files name their units in different columns: {listing([*keys])}. Give those "
            "columns one name, and pass it as unit=."
        )
    common_frequency = _find_common_frequency(tables, frequency)
    # A column that only restates the dates, such as `year`, is rebuilt from the merged ones.
    date_parts: dict[str, str | None] = {}
    for number, table in enumerate(tables):
        date_parts |= (parts := _find_date_parts(table.frame))
        table = table._replace(frame=table.frame.drop(columns=list(parts)))
        frame = _aggregate_periods(table, common_frequency) if common_frequency else table.frame
        if not frequency and len(frame) < len(table.frame):
            raise ValueError(
                f"{table.name!r} has two rows in one period. Pass frequency={common_frequency!r} "
                "to keep the last."
            )
        tables[number] = table._replace(frame=frame)
    first, *others = sorted(_rename_shared_columns(tables, date_parts), key=lambda t: not t.units)
    merged = first.frame
    for table in others:
        merged = _merge_pair(merged, table, "left" if first.units and not table.units else "outer")
    dates = merged.index
    rebuilt = {name: getattr(dates, p) * 1.0 if p else dates for name, p in date_parts.items()}
    return pd.concat([pd.DataFrame(rebuilt, dates), merged], axis=1).sort_index(kind="stable")


def _merge_pair(merged: pd.DataFrame, table: SourceTable, how: str) -> pd.DataFrame:
    keys, frames = ["date", *table.units], (merged, table.frame)
    if table.units:
        ids = [
            pd.MultiIndex.from_frame(frame[list(table.units)].astype(object)) for frame in frames
        ]
        left, right = (one[~one.isin(other)] for one, other in permutations(ids))
        if len(left) and len(right):  # one side alone may simply cover fewer units
            examples = (", ".join(map(repr, unmatched[0])) for unmatched in (right, left))
            message = (
                f"{len(right):,} of the {len(ids[1]):,} rows of {table.name!r}, and {len(left):,} "
                f"of the other files', have no match in {listing(table.units)}, such as "
                f"{' and '.join(examples)}. Give the ids one type and spelling."
            )
            if len(right) == len(ids[1]):
                raise ValueError(message)
            emit_warning(message, UserWarning)
    both = merged.reset_index().merge(table.frame.reset_index(), how, keys, indicator=True)
    if not (both.pop("_merge") == "both").any():
        spans = [" to ".join(map(label_text, frame.index[[0, -1]])) for frame in frames]
        raise ValueError(
            f"{table.name!r} shares no {listing(keys)} with the other files: it runs from "
            f"{spans[1]}, and they from {spans[0]}. To merge by a longer period, pass frequency=. "
            "To append one to another, read each and use pandas.concat."
        )
    return both.set_index("date")


def _find_date_parts(frame: pd.DataFrame) -> dict[str, str | None]:
    """Map columns that equal an attribute of the index to its name, and copies to None."""
    copies = [
        name for name, c in frame.select_dtypes("datetime").items() if (c == frame.index).all()
    ]
    return dict.fromkeys(copies) | {
        name: part
        for name in frame.select_dtypes(float).filter(regex=f"(?i)^(?:{TIME_NAME})$")
        for part in ("day", "month", "quarter", "year")
        if np.array_equal(frame[name], getattr(frame.index, part))
    }


def _find_units(table: SourceTable, given: list[str] | None, frequency: str | None) -> tuple:
    frame = table.frame
    if not isinstance(frame.index, pd.DatetimeIndex):
        raise ValueError(
            f"{table.name!r} has no dates, which frequency= and a list of files need. Name their "
            "column with date_column=."
        )
    if given is not None:
        keys = frame[[name for name in given if name in frame]]
        is_key = keys.notna().all(axis=None) and not keys.reset_index().duplicated().any()
        if is_key or (frequency and not given):  # unit=[] allows several prices on one day
            return tuple(keys)
        raise ValueError(f"In {table.name!r}, unit={given} is blank, or repeats a date in a unit.")
    if not frame.index.is_unique:
        found = detect_unit_columns(frame, frame.index)
        if len(found) == 1 or (found and frame[found[0][0]].dtype != float):
            return tuple(found[0])
        repeated = label_text(frame.index[frame.index.duplicated()][0])
        raise ValueError(
            f"{table.name!r} repeats dates, such as {repeated}. Name the column of its units with "
            "unit=. If it is one series, pass unit=[] and frequency= to keep each period's last."
        )
    for name, labels in frame.select_dtypes(exclude=float).items() if frequency else ():
        periods = convert_to_periods(frame.index, str(frequency))
        if can_label_units(labels) and labels.groupby(periods).nunique().max() > 1:
            raise ValueError(
                f"In {table.name!r}, {name!r} changes within a period, so frequency= could mix "
                f"units. Pass unit={name!r} to keep them apart, or unit=[] for one series."
            )
    return ()


def _find_common_frequency(tables: list[SourceTable], requested: str | None) -> str | None:
    """Return the frequency to convert to, or None if the dates match as they are."""
    found = {}
    for number, (_, frame, _, units) in enumerate(tables):
        ids = frame.groupby(list(units), observed=True).ngroup().to_numpy() if units else None
        if len(frame) > (1 if ids is None else ids.max() + 1):
            found[number] = infer_calendar(frame.index, ids).frequency
    summary = listing(
        [f"{tables[n].name!r} is {FREQUENCIES[f].adjective}" for n, f in found.items()]
    )
    coarsest = min(found.values(), key=[*FREQUENCIES].index, default="intraday")
    hint = f"Pass frequency={coarsest!r}, and aggregation= for values that are not levels."
    if requested and FREQUENCIES[coarsest].days > FREQUENCIES[requested[0]].days:
        raise ValueError(f"frequency={requested!r} is too fine: {summary}. {hint}")
    if not requested and len(set(found.values())) > 1:
        raise ValueError(f"The frequencies differ: {summary}. {hint}")
    dates = [table.frame.index.unique() for table in tables]
    if (requested or coarsest) == "W" and mixes_week_conventions(*dates):
        raise ValueError(
            "One weekly file is dated by Sundays and another is not. Pass frequency='W-SAT' if "
            "Sunday opens its week, as on Investing.com, or 'W-SUN' if it closes it."
        )
    if requested or coarsest == "intraday":
        return requested
    for one, other in permutations(dates, 2):
        shares_period = convert_to_periods(one, coarsest).isin(convert_to_periods(other, coarsest))
        if (shares_period & ~one.isin(other)).any():
            return coarsest
    return None


def _aggregate_periods(table: SourceTable, frequency: str) -> pd.DataFrame:
    """Aggregate each unit's values that are not missing, under the first day of their period."""
    frame, units, aggregation = table.frame, list(table.units), table.aggregation
    starts = convert_to_periods(frame.index, frequency).to_timestamp().as_unit("us")
    keys = [starts.rename("date"), *(frame[name] for name in units)]
    result = frame.drop(columns=units).groupby(keys, observed=True, sort=False).last()
    numbers = frame.drop(columns=units).select_dtypes(float)
    for name, values in numbers.items() if len(result) < len(frame) else ():
        method = aggregation.get(name) if isinstance(aggregation, Mapping) else aggregation
        if method is None and _resembles_returns(values, keys[1:]):
            raise ValueError(
                f"In {table.name!r}, {name!r} looks like returns, whose last value is not their "
                f"period's. Pass aggregation={{{name!r}: 'compound'}} for simple returns as "
                "fractions, 'sum' for log returns or changes, 'mean' or 'last'."
            )
        if method == "compound" and values.min() < -1:
            raise ValueError(
                f"aggregation='compound' takes returns as fractions, but {name!r} in "
                f"{table.name!r} holds {values.min():g}. Divide percentages by 100 in the file."
            )
        if method in ("mean", "sum", "compound"):
            groups = (values + (method == "compound")).groupby(keys, observed=True, sort=False)
            totals = (
                groups.prod(min_count=1) - 1 if method == "compound" else groups.sum(min_count=1)
            )
            result[name] = totals / groups.count() if method == "mean" else totals
    return result.reset_index(units)[frame.columns] if units else result


def _resembles_returns(values: pd.Series, units: list[pd.Series]) -> bool:
    """Return whether a column is named as returns, or has both signs and little persistence."""
    if match_name(values.name, _RETURN_NAME) and values.min() < 0.2:
        return True
    if values.count() < 10 or min((values < 0).sum(), (values > 0).sum()) < 0.1 * values.count():
        return False
    groups = values.groupby(units or np.zeros(len(values)), observed=True)
    steps = groups.ffill().groupby(units or np.zeros(len(values)), observed=True).diff()
    # The variance of the differences is 2·(1 − ρ) times that of the values: this tests ρ < 0.5.
    return steps.where(values.notna()).var() > (values - groups.transform("mean")).var()


def _rename_shared_columns(tables: list[SourceTable], reserved: Mapping) -> list[SourceTable]:
    """Append its file's name to a column that several files have: Close_oil, Close_gold."""
    counts = Counter([*reserved, *(n for t in tables for n in t.frame if n not in t.units)])
    shared = {name for name, count in counts.items() if count > 1}
    tags = deduplicate_names([re.sub(r"\W+", "_", table.name).strip("_") for table in tables])
    for name in {f"{name}_{tag}" for name in shared for tag in tags}.intersection(counts):
        raise ValueError(f"A shared column would be called {name!r}, as another is. Rename a file.")
    return [
        table._replace(frame=table.frame.rename(columns={name: f"{name}_{tag}" for name in shared}))
        for table, tag in zip(tables, tags, strict=True)
    ]
