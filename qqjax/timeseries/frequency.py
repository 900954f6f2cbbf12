"""The frequency of dated rows, and the integer period of each row."""

from typing import NamedTuple

import numpy as np
import pandas as pd

from qqjax.timeseries.dates import convert_to_naive


class Frequency(NamedTuple):
    adjective: str
    days: float  # the mean length of a period
    # The shift in days for a series whose evenly spaced dates straddle the periods' boundaries,
    # such as fiscal years of 52 or 53 weeks, or a closing time near midnight UTC.
    boundary_shift: float = 0


FREQUENCIES = {
    "Y": Frequency("yearly", 365.25, -7),
    "H": Frequency("half-yearly", 182.6, -7),
    "Q": Frequency("quarterly", 91.3, -7),
    "M": Frequency("monthly", 30.44),
    "W": Frequency("weekly", 7, 1),
    "D": Frequency("daily", 1, 0.5),
    "intraday": Frequency("intraday", 0),
}


class Calendar(NamedTuple):
    frequency: str  # a key of FREQUENCIES, or "" for times that are not dates
    periods: np.ndarray  # (n,) integers
    is_regular: bool = True  # False for irregular days, and for intraday data


def convert_to_periods(dates: pd.DatetimeIndex, frequency: str) -> pd.PeriodIndex:
    """Return the period of each date. A half-year is represented by its first quarter."""
    periods = dates.to_period("Q" if frequency == "H" else frequency)
    return periods - periods.asi8 % 2 if frequency == "H" else periods


def infer_calendar(times: pd.Index, series_ids: np.ndarray | None = None) -> Calendar:
    """Return the coarsest frequency that gives each series one row a period, and the periods.

    `times` has no missing values, and may repeat. A few periods may hold two dates of a series, as
    after a download in mid-month; the caller reports those. The row order has no effect.
    """
    series_ids = np.zeros(len(times), int) if series_ids is None else series_ids
    if not isinstance(times, pd.DatetimeIndex | pd.PeriodIndex):
        return Calendar("", _count_numeric_periods(times))
    dates = convert_to_naive(times)
    order = np.lexsort((dates.asi8, series_ids))
    is_same_series, elapsed_days = (
        np.diff(series_ids[order]) == 0,
        np.diff(_count_days(dates)[order]),
    )
    is_pair = is_same_series & (np.diff(dates.asi8[order]) > 0)
    earlier, later, elapsed_days = order[:-1][is_pair], order[1:][is_pair], elapsed_days[is_pair]
    median_days = np.median(elapsed_days) if len(later) else 0
    max_collisions = min(
        max(1.0 + int(np.sum(~is_same_series)), 0.03 * len(later)), 0.25 * len(later)
    )
    for code, (_, days, shift) in FREQUENCIES.items():
        if not days or (median_days < 0.4 * days and (code != "D" or len(later))):
            continue
        periods = convert_to_periods(dates, code).asi8
        collides = periods[later] == periods[earlier]
        if shift and collides.any() and elapsed_days.min() > 0.85 * days:
            shifted = convert_to_periods(dates + pd.Timedelta(days=shift), code).asi8
            periods = np.where(np.isin(series_ids, series_ids[later[collides]]), shifted, periods)
        steps = periods[later] - periods[earlier]
        if np.count_nonzero(steps == 0) > max_collisions:
            continue
        if code == "D":
            return Calendar(code, periods, bool((steps == 1).sum() >= 0.6 * len(steps)))
        # Data for every fifth year have a step of 5, and not a gap after each row.
        step = max(np.gcd.reduce(steps), 1)
        period_days = days / 2 if code == "H" else days
        is_aligned = np.mean(np.abs(elapsed_days - steps * period_days) < 0.15 * days) >= 0.9
        if np.mean(steps == step) >= 0.6 or (is_aligned and np.median(steps) <= 2 * step):
            return Calendar(code, periods // step)
    return Calendar("intraday", np.unique(dates.asi8, return_inverse=True)[1], is_regular=False)


def count_open_periods(
    times: pd.Index, frequency: str, unit_codes: np.ndarray, observed: np.ndarray
) -> np.ndarray:
    """Return the periods of sorted daily or intraday rows, each on the calendar of its series.

    A series is open on its `observed` rows. Closures are skipped, but a suspension is a gap: more
    than 14 days, which exceeds the lunar new year, and more than 10 median steps. A series that is
    open on all seven weekdays has no closures. A closed row gets the period that would follow.
    Periods are comparable only within a unit.
    """
    order = np.argsort(unit_codes, kind="stable")
    units, observed, days = unit_codes[order], observed[order], _count_days(times)[order]
    days = np.floor(days) if frequency == "D" else days
    last_open = np.maximum.accumulate(np.where(observed, np.arange(len(days)), -1))
    previous = np.r_[-1, last_open[:-1]]
    elapsed = np.where((previous >= 0) & (units[previous] == units), days - days[previous], np.nan)
    steps = np.ones(len(days))
    if np.nanmax(elapsed, initial=0) > 1.5 * np.nanmin(elapsed, initial=1):
        medians = pd.Series(np.where(observed, elapsed, np.nan)).groupby(units).median()
        median = medians.fillna(1).to_numpy()[units]
        bins = 7 * units + (days.astype(np.int64) + 5) % 7  # 0 is Saturday
        counts = np.bincount(bins, observed, 7 * len(medians)).reshape(-1, 7)
        # One week of data cannot show a closed weekday, other than the weekend.
        min_counts = np.where(counts.max(axis=1) > 1, counts.min(axis=1), counts[:, 0])
        never_closes = (min_counts >= counts.max(axis=1) / 2)[units] & (median == 1)
        is_gap = elapsed > np.maximum(14, 10 * median)
        if frequency != "D":  # a closure, such as the night, recurs at one time of day
            is_long, start = elapsed > 1.5 * median, np.round(days[previous] % 1 * 86_400e3)
            rates = pd.Series(np.where(observed, is_long, np.nan)).groupby([units, start])
            is_gap |= is_long & (rates.transform("mean") < 0.5).to_numpy()
        steps = np.where(is_gap, np.maximum(elapsed / median * 5 / 7, 2), steps)
        steps = np.where(never_closes & (elapsed > 1), elapsed, steps).round()
    periods = np.empty(len(days), np.int64)
    periods[order] = np.cumsum(steps * observed) + steps * ~observed
    return periods


def mixes_week_conventions(*weekly_dates: pd.Index) -> bool:
    """Return whether only some series are dated by Sundays, which may open or close a week."""
    return (
        len({np.mean(convert_to_naive(dates).day_of_week == 6) > 0.5 for dates in weekly_dates}) > 1
    )


def format_time(time: object) -> str:
    """Return a time as text, without the time of day if it is midnight."""
    is_midnight = isinstance(time, pd.Timestamp) and time == time.normalize()
    return str(time.date() if is_midnight else time)  # type: ignore[attr-defined]


def _count_numeric_periods(times: pd.Index) -> np.ndarray:
    """Count integers in their common step, with gaps. Rank any other values."""
    ranks, distinct = pd.factorize(times, sort=True)
    if times.dtype.kind not in "iu" or len(distinct) < 2:
        return ranks
    steps = np.diff(distinct.to_numpy(np.int64))
    # No lag reaches 2**24 periods, and sums of gaps of that size cannot overflow.
    return np.cumsum(np.r_[0, np.minimum(steps // np.gcd.reduce(steps), 2**24)])[ranks]


def _count_days(times: pd.Index) -> np.ndarray:
    """Return the fractional days since 1970."""
    return (convert_to_naive(times).to_numpy() - np.datetime64(0, "s")) / np.timedelta64(1, "D")
