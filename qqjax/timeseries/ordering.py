"""The `PanelIndex` of a frame, from `unit=` and `time=` or else from its index and columns."""

from collections.abc import Callable
from typing import NamedTuple

import numpy as np
import pandas as pd

from qqjax.timeseries import detection
from qqjax.timeseries.dates import holds_plain_dates
from qqjax.timeseries.detection import TimeColumn, match_name
from qqjax.timeseries.frequency import (
    FREQUENCIES,
    count_open_periods,
    format_time,
    infer_calendar,
    mixes_week_conventions,
)
from qqjax.timeseries.panel_index import PanelIndex

_CONVERSION_HINT = "Convert it with pandas.to_datetime(..., format=...), and pass it as time=."


class RowKeys(NamedTuple):
    """The variables that identify the rows, each in the order of the rows."""

    index: pd.Index
    load_columns: Callable[[], pd.DataFrame]  # the other variables, which are seldom needed
    unit: pd.Series | None = None
    time: TimeColumn | None = None
    ordering_error: str = ""

    def load_variables(self) -> pd.DataFrame:
        """Return the levels of the index and the other variables, without duplicate names."""
        frame, levels = self.load_columns(), self.get_levels()
        frame = pd.concat([*levels.values(), frame], axis=1) if levels else frame
        return frame if frame.columns.is_unique else frame.loc[:, ~frame.columns.duplicated()]

    def get_levels(self) -> dict[str, pd.Series]:
        """Return the levels of the index as columns, unless it only numbers the rows."""
        index = self.index
        if index.nlevels == 1 and index.name is None and index.dtype.kind in "iuf":
            return {}
        names = [str(name or f"level_{number}") for number, name in enumerate(index.names)]
        return {n: pd.Series(index.get_level_values(k), name=n) for k, n in enumerate(names)}

    def encode_units(self) -> np.ndarray:
        if self.unit is None:
            return np.zeros(len(self.index), np.intp)
        return pd.factorize(self.unit, sort=True)[0]


def parse_time_argument(values: pd.Series) -> TimeColumn:
    """Parse the values of `time=`: dates, numbers, durations or ordered categories."""
    if (time := detection.parse_time_column(values)).error:
        raise ValueError(f"time must hold dates or numbers, but {time.error} {_CONVERSION_HINT}")
    return time


def resolve_from_index(keys: RowKeys) -> RowKeys:
    """Fill in the time from an index of dates, and both keys from a panel's two levels."""
    levels, time, unit = keys.get_levels(), keys.time, keys.unit
    is_pair = len(levels) == 2
    dated = (level for level in levels.values() if holds_plain_dates(level))
    found = [column for column in map(detection.parse_time_column, dated) if not column.error]
    if is_pair and time and time.name in levels:
        found = [time]
    elif is_pair and not found:
        found = [*detection.detect_time_columns(pd.DataFrame(levels), index_names=levels)]
    if len(found) != 1:
        return keys
    if is_pair and unit is None and len(found[0].sources) == 1:
        [other] = (level for name, level in levels.items() if name != found[0].name)
        if detection.can_label_units(other.dropna()):
            unit = other.rename("unit") if match_name(other.name, r"level_\d") else other
    if time is None and found[0].has_dates:
        time = found[0]._replace(name=found[0].name if found[0].name in keys.index.names else "")
    return keys._replace(unit=unit, time=time)


def resolve_from_columns(keys: RowKeys, lagged: bool) -> RowKeys:
    """Fill in the time from the variables, or else the error that a lag would raise."""
    variables, unit_codes = keys.load_variables(), keys.encode_units()
    index_names, is_required = keys.get_levels(), lagged or keys.unit is not None
    candidates = [
        column
        for column in detection.detect_time_columns(variables, index_names)
        if (column.is_axis or is_required) and _varies_within_units(column, unit_codes)
    ]
    if not candidates:
        return _resolve_from_year_labels(keys) if lagged else keys
    best = min(candidates, key=lambda c: (_mark_repeats(c.times, unit_codes).any(), bool(c.error)))
    if best.error:
        if lagged:
            raise ValueError(f"{best.error} {_CONVERSION_HINT}")
        return keys
    is_numeric = variables[best.sources[0]].dtype.kind in "iuf" or not best.has_dates
    is_calendar = best.has_dates or 1000 <= best.times.min() <= best.times.max() < 2200
    if not is_calendar:  # a counter may be of days, which skip every weekend
        best = best._replace(times=pd.CategoricalIndex(best.times, ordered=True))
    if not (repeats := _mark_repeats(best.times, unit_codes)).any():
        for other in candidates if is_required else ():
            if other.is_axis and not other.error and _contradicts(other, best, unit_codes):
                raise ValueError(
                    f"{best.name!r} and {other.name!r} put the rows in different orders. Pass the "
                    "one that dates the rows as time=, and for a panel unit= too."
                )
        return keys._replace(time=best) if is_required or not is_numeric else keys
    is_panel = keys.unit is None and bool(detection.detect_unit_columns(variables, best.times))
    if lagged and is_numeric and not is_panel:
        row_numbers = TimeColumn("", pd.RangeIndex(len(unit_codes)))
        if not _contradicts(best, row_numbers, unit_codes):
            return keys  # the years only group the rows of a finer series that is in order
    if is_required:
        return keys._replace(time=best)
    # Repeated years may be a survey's waves, so they count only if some labels recur in them.
    if (is_panel and is_calendar) if is_numeric else repeats.mean() >= 0.5:
        return keys._replace(ordering_error=_describe_repeat(keys._replace(time=best), repeats))
    return keys


def build_panel_index(
    keys: RowKeys, observed: np.ndarray, lagged: bool
) -> tuple[PanelIndex, np.ndarray]:
    """Return the panel index, and the position in it of each row, or −1 if the row is left out.

    Args:
        keys: The resolved keys. Rows without a unit or a time are left out.
        observed: (k, n) True where each series has a value. Dated rows without any are left out,
            and rows that hold different series in one period share a position.
        lagged: Whether the model has lags, so that an ambiguous order is an error.
    """
    unit_codes, time, error = keys.encode_units(), keys.time, keys.ordering_error
    is_valid, frequency = unit_codes >= 0, ""
    periods = np.arange(len(unit_codes))
    if time is None and keys.unit is None:
        return PanelIndex(periods, lagged=lagged, ordering_error=error), periods
    if time is None:
        periods = pd.Series(unit_codes).groupby(unit_codes).cumcount().to_numpy()
    if time is None or not time.has_dates or not observed.any():
        observed = np.ones((1, len(unit_codes)), bool)
    if time is not None:
        observed = np.array([*{mask.tobytes(): mask for mask in observed}.values()])
        observed = observed & is_valid & time.times.notna()
        is_valid, (series, rows) = observed.any(axis=0), np.nonzero(observed)
        series_ids = series * (unit_codes.max(initial=0) + 1) + unit_codes[rows]
        frequency, periods[rows], _ = infer_calendar(time.times[rows], series_ids)
        # Two dates in one period matter to a lag, but only equal dates suggest a panel.
        shares_period, repeats = _mark_repeats(periods[rows], series_ids), np.zeros_like(is_valid)
        if shares_period.any():
            repeats[
                rows[shares_period if lagged else _mark_repeats(time.times[rows], series_ids)]
            ] = 1
        error = _describe_repeat(keys, repeats, frequency, periods) if repeats.any() else error
    if error and lagged:
        raise ValueError(error)
    sort_keys = periods * (unit_codes.max(initial=0) + 1) + unit_codes
    order = np.lexsort((~observed[0], sort_keys))  # a period takes the first series' date
    order = order[is_valid[order]]
    is_first = np.diff(sort_keys[order], prepend=sort_keys[order[:1]] - 1) > 0
    positions = np.full(len(periods), -1)
    if time is None or is_first.all() or shares_period.any():
        is_first[:] = True
    elif frequency == "W" and mixes_week_conventions(*(time.times[mask] for mask in observed)):
        raise ValueError(
            "One weekly series is dated by Sundays, which may open or close a week, and another is "
            "not. Convert both with .to_period('W-SAT') if Sunday opens it, or else 'W-SUN'."
        )
    positions[order], order = np.cumsum(is_first) - 1, order[is_first]
    if frequency in ("D", "intraday") and keys.unit is None and not error and time is not None:
        single, everywhere = unit_codes[order], np.ones(len(order), bool)
        periods[order] = count_open_periods(time.times[order], frequency, single, everywhere)
    unit = keys.unit
    panel_index = PanelIndex(
        period=periods,
        unit=None if unit is None else unit_codes,
        times=time and time.times,
        unit_name="" if unit is None else str(unit.name),
        time_name=time.name if time else "",
        lagged=lagged,
        ordering_error=error,
        units=None if unit is None else pd.Index(pd.factorize(unit, sort=True)[1]),
        frequency=frequency,
    )
    return panel_index.take(order), positions


def _resolve_from_year_labels(keys: RowKeys) -> RowKeys:
    """Take an unnamed integer index for years if it rises. It may also number the rows."""
    index = keys.index
    if (
        index.dtype.kind not in "iuf"
        or len(index) < 2
        or not 1700 <= index.min() < index.max() < 2200
    ):
        return keys
    if index.is_monotonic_decreasing:
        raise ValueError(
            f"The index falls from {index[0]} to {index[-1]}. If those are years, sort by them or "
            "pass them as time=. If they only number the rows, reset the index."
        )
    is_rising = index.is_monotonic_increasing and index.is_unique and keys.unit is None
    return keys._replace(time=parse_time_argument(pd.Series(index))) if is_rising else keys


def _mark_repeats(times: pd.Index | np.ndarray, unit_codes: np.ndarray) -> np.ndarray:
    """Return the mask of the rows whose unit has an earlier row at the same time."""
    if (index := pd.Index(times)).is_monotonic_increasing and index.is_unique:
        return np.zeros(len(index), bool)
    time_codes = pd.factorize(times)[0]
    keys = pd.Index(time_codes * (unit_codes.max(initial=0) + 2) + unit_codes)
    return keys.duplicated() & (time_codes >= 0) & (unit_codes >= 0)


def _varies_within_units(column: TimeColumn, unit_codes: np.ndarray) -> bool:
    is_known = column.times.notna()
    distinct_count = np.count_nonzero(is_known & ~_mark_repeats(column.times, unit_codes))
    return bool(is_known.mean() > 0.5 and distinct_count > len(pd.unique(unit_codes[is_known])))


def _contradicts(column: TimeColumn, reference: TimeColumn, unit_codes: np.ndarray) -> bool:
    """Return whether `column` decreases within a unit, when the rows are sorted by `reference`."""
    ranks, reference_ranks = (pd.factorize(c.times, sort=True)[0] for c in (column, reference))
    order = np.lexsort((reference_ranks, unit_codes))
    order = order[(ranks[order] >= 0) & (reference_ranks[order] >= 0)]
    return bool(((np.diff(ranks[order]) < 0) & (np.diff(unit_codes[order]) == 0)).any())


def _describe_repeat(
    keys: RowKeys, repeats: np.ndarray, frequency: str = "", periods: np.ndarray | None = None
) -> str:
    """Return the error message for the first row in `repeats`."""
    assert keys.time is not None
    times, row, unit_codes = keys.time.times, repeats.argmax(), keys.encode_units()
    subject = (
        "The data have" if keys.unit is None else f"{keys.unit.name} {keys.unit.iloc[row]} has"
    )
    if periods is not None:
        rivals = times[(periods == periods[row]) & (unit_codes == unit_codes[row])].dropna()
        if rivals.nunique() > 1:
            return (
                f"{subject} two rows in one period of {FREQUENCIES[frequency].adjective} data: "
                f"{format_time(rivals.min())} and {format_time(rivals.max())}. Drop one, or keep "
                f"the last with read_table(..., frequency={frequency!r})."
            )
    suffix = f" of {keys.time.name!r}" if keys.time.name else ""
    subject += f" more than one row at time {format_time(times[row])}{suffix}"
    if keys.unit is not None:
        return f"{subject}, so its rows have no order. Pass a finer unit= or time=, or drop a row."
    likely = detection.detect_unit_columns(keys.load_variables(), times)
    hint = " or ".join([f"unit={names[0]!r}" for names in likely if len(names) == 1][:3])
    return (
        f"{subject}, as a panel has. Identify the units with {hint or 'unit='}. For a single "
        "series, keep one row for each date or pass a finer time=."
    )
