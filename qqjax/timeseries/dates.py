"""The date parser. A period such as a month or a quarter is dated by its first day."""

import datetime
import re
from collections.abc import Sequence
from contextlib import suppress

import numpy as np
import pandas as pd

from qqjax.timeseries.period_names import MONTHS, translate_labels

# The string patterns are valid for both Python's `re` and Arrow's RE2.
_YEAR = r"(?:1\d|2[01])\d\d"
_OFFSET = r" ?(?:z|utc|[-+]\d\d:?\d\d)"
_TIME = rf"[ t]\d\d?:\d\d(?::\d\d(?:\.\d+)?)?(?: ?[ap]m)?(?:{_OFFSET})?"
# A weekday, or the World Bank's suffix in "2010 [YR2010]".
_ANNOTATION = r"^(?:mon|tue|wed|thu|fri|sat|sun)[a-z]*,? | \[.*\]$"
NUMERIC_DATE = (
    r"(?:(?:\d{4}|\d\d?)[-/.] ?\d\d?[-/.] ?(?:\d{4}|\d\d?)|\d{4}[-/:]\d\d?|\d\d?[-/]\d{4})"
    rf"(?:{_TIME})?|\d{{4}}(?: \[.*\]|[年년](?: ?\d\d?[月월](?: ?\d\d?[日일])?)?)"
)
# 2010, 2010.25, 20101, 201001, 201053 or 20100131
DIGIT_DATE = rf"{_YEAR}(?:\.\d+|[1-4]|0[1-9]|[1-4]\d|5[0-3]|(?:0[1-9]|1[0-2])[0-3]\d)?"
# The remaining patterns and layouts apply to the output of `translate_labels`.
_MONTH = f"(?:{'|'.join(MONTHS)})"
PERIOD_NAME = rf"{_MONTH}|[qhmw]-\d\d?|\d\d?-[qh]"
_NAMED_DATE = re.compile(
    rf"(?:\d{{1,4}}-)?{_MONTH}(?:-\d{{1,4}}){{1,2}}|\d{{1,4}}-{_MONTH}|[1-4]-q-\d\d"
    rf"|{_YEAR}-(?:{PERIOD_NAME})|(?:{PERIOD_NAME})-{_YEAR}"
)
# Two numbers, or a word apart from its number. This spares names such as "stock2001" the lookup.
_MAY_BE_DATE = re.compile(rf"\d\D+\d|\d{{4}}\D|\W{_YEAR}$|\w{{3}}\W+\d\d$|^{_MONTH}|\d\W?{_MONTH}$")
_LAYOUTS = (
    *("%Y-%m-%d", "%Y-%m", "%Y-%b", "%Y-%b-%d", "%Y", "%b-%d-%Y", "%b-%d-%y", "%b-%Y", "%b-%y"),
    *("%d-%m-%Y", "%m-%d-%Y", "%d-%m-%y", "%m-%d-%y", "%y-%m-%d", "%m-%Y", "%d-%b-%Y", "%d-%b-%y"),
    "%G-w-%V-%u",
)
# The values of `date_format` for serial dates: the origin, and the step in seconds.
SERIAL_FORMATS = {
    "excel": ("1899-12-30", 86400),
    "excel1904": ("1904-01-01", 86400),
    "stata": ("1960-01-01", 86400),
    "unix": ("1970-01-01", 1),
    "unix_ms": ("1970-01-01", 0.001),
}


def match_dates(labels: Sequence[str]) -> np.ndarray:
    """Return the mask of the `labels` that are written as dates. Bare digits are not."""
    mask, candidates = np.zeros(len(labels), bool), {}
    for index, label in enumerate(labels):
        if len(label) < 50 and _MAY_BE_DATE.search(text := label.strip().lower()):
            candidates[index] = re.sub(f"{_ANNOTATION}|{_TIME}$", "", text)
            mask[index] = any(re.fullmatch(NUMERIC_DATE, t) for t in (text, candidates[index]))
    distinct = [*set(candidates.values())]
    fields = dict(zip(distinct, translate_labels(distinct, min_unknown_count=3), strict=True))
    mask[[index for index, text in candidates.items() if _NAMED_DATE.fullmatch(fields[text])]] = (
        True
    )
    return mask


def holds_plain_dates(values: pd.Index | pd.Series) -> bool:
    """Return whether `values` are timestamps, periods, `date` objects or ISO 8601 strings."""
    if isinstance(values, pd.MultiIndex) or values.dtype.kind not in "MOU":
        return False
    first = next((value for value in values.array if pd.isna(value) is not True), None)
    is_iso = isinstance(first, str) and bool(re.match(r"\d{4}-\d\d(?!\d)", first))
    return is_iso or isinstance(first, datetime.date | pd.Period)


def parse_dates(values: pd.Series, date_format: str | None = None, local: bool = False) -> pd.Index:
    """Return `values` as a DatetimeIndex, or as a PeriodIndex if they are periods.

    Strings with a UTC offset give local times, so that a row keeps its calendar day. Intraday
    strings give UTC instead, unless `local` is set. Errors name a row by `values.index`.
    """
    if isinstance(values.dtype, pd.PeriodDtype):
        return pd.PeriodIndex(values)
    if values.dtype.kind == "M" and date_format != "%Y-%d-%m":  # which a reader takes for ISO
        return pd.DatetimeIndex(values)
    codes, distinct = values.factorize()
    labels = pd.Index([*map(str, distinct)] if distinct.dtype == object else distinct.astype(str))
    if len(labels) and not re.search(r"\d{4}", labels[0]):  # Jan-21 may recur a century later
        labels, codes = (
            labels[codes[codes >= 0]],
            np.where(codes < 0, -1, np.cumsum(codes >= 0) - 1),
        )
    first_rows = np.unique(codes, return_index=True)[1][int((codes < 0).any()) :]
    cells = pd.Series(labels.astype(str), values.index[first_rows], name=values.name)
    dates = _parse_cells(cells, date_format, local) if len(cells) else pd.DatetimeIndex([])
    return dates.as_unit("us").take(codes, fill_value=pd.NaT).rename(values.name)


def convert_to_naive(dates: pd.Index) -> pd.DatetimeIndex:
    """Return timestamps without a time zone: local times, or UTC for intraday data."""
    if isinstance(dates, pd.PeriodIndex):
        return dates.to_timestamp()
    if dates.tz is None:
        return dates
    local_times = dates.tz_localize(None)
    return dates.tz_convert(None) if is_intraday(local_times) else local_times


def is_intraday(local_times: pd.DatetimeIndex, offsets: np.ndarray | int = 0) -> bool:
    """Return whether a day has over 3 distinct timestamps on average, within a UTC offset."""
    frame = pd.DataFrame({"time": local_times, "offset": offsets}).drop_duplicates()
    return len(frame) > 3 * len(frame.assign(time=frame.time.dt.normalize()).drop_duplicates())


def build_cell_error(cells: pd.Series, mask: np.ndarray | pd.Series, problem: str) -> ValueError:
    """Return an error that names the first cell in `mask`, its row and its column."""
    row = int(np.argmax(mask))
    location = f"{cells.index.name or 'row'} {cells.index[row]} of {cells.name!r}"
    return ValueError(f"{str(cells.iloc[row])[:60]!r} in {location} {problem}.")


def _parse_cells(cells: pd.Series, date_format: str | None, local: bool) -> pd.DatetimeIndex:
    text = pd.Index(cells.str.strip().str.replace(r"^(\d+)\.0$", r"\1", regex=True))
    offsets = None
    if date_format in SERIAL_FORMATS:
        origin, step = SERIAL_FORMATS[date_format]
        milliseconds = np.round(pd.to_numeric(text, errors="coerce") * (step * 1000))
        readings = [pd.to_datetime(milliseconds, unit="ms", origin=origin, errors="coerce")]
    elif date_format is not None:
        if date_format.endswith("%z"):
            text = text.str.replace(f"(?i){_OFFSET}$", "", regex=True)
        layout = date_format.removesuffix("%z").strip()
        readings = [
            pd.to_datetime(text, format=layout, errors="coerce", utc=True).tz_localize(None)
        ]
    else:
        text = text.str.lower().str.replace(_ANNOTATION, "", regex=True)
        days = text.str.replace(f"{_TIME}$", "", regex=True)
        time_of_day, offsets = _parse_times(text)
        readings = [dates + time_of_day for dates in _parse_days(days)]
    complete = [dates for dates in readings if not dates.hasnans]
    if not complete:
        invalid = min((dates.isna() for dates in readings), key=np.count_nonzero)
        problem = "is not a date in a known format" if invalid.all() else "is not a valid date"
        with suppress(ValueError):
            if not invalid.all() and parse_dates(cells[invalid][:1], date_format).size:
                problem = f"is unlike {cells[~invalid].iloc[0]!r}: the column mixes frequencies"
        raise build_cell_error(cells, invalid, problem)
    dates = _select_reading(complete, cells)
    if offsets is not None and not local and is_intraday(dates, offsets):
        return (dates - offsets).tz_localize("UTC")
    return dates


def _parse_times(text: pd.Index) -> tuple[np.ndarray, np.ndarray | None]:
    """Return each label's local time since midnight, and the UTC offsets if there are any."""
    codes, times = text.str.replace(rf"^.*?(?:({_TIME})|)$", r"\1", regex=True).factorize()
    stamps = [pd.to_datetime(f"2000-01-01{t.upper()}", errors="coerce") for t in times]
    local_times = pd.DatetimeIndex([stamp.tz_localize(None) for stamp in stamps]).as_unit("us")
    offsets = pd.to_datetime(stamps, utc=True).tz_localize(None).as_unit("us")
    offsets = (local_times - offsets).to_numpy()[codes]
    has_zone = any(stamp.tzinfo for stamp in stamps)
    return (local_times - local_times.normalize()).to_numpy()[codes], offsets if has_zone else None


def _parse_days(text: pd.Index) -> list[pd.DatetimeIndex]:
    """Return the dates under every layout that fits the first or the middle label."""
    codes, labels = text.factorize()
    if labels.str.fullmatch(r"\d{4}(?:\.\d+)?").all():
        return [_parse_decimal_years(labels.astype(float).to_numpy())[codes]]
    if not labels.str.fullmatch(r"\d{4}-\d\d-\d\d").all():
        labels = _convert_periods_to_fields(pd.Index(translate_labels(_mark_periods(labels))))
    readings, probes = [], labels[[0, len(labels) // 2]]
    for layout in _LAYOUTS:
        if pd.to_datetime(probes, format=layout, errors="coerce").notna().any():
            dates = pd.to_datetime(labels, format=layout, errors="coerce")[codes]
            # In "Jan-10", "Jan-11", ..., "Feb-01" the number is a day: it changes fastest.
            is_day = dates.month.nunique() > 1 and np.mean(abs(np.diff(dates.year)) == 1) > 0.7
            if not (layout == "%b-%y" and is_day):
                readings.append(_assign_centuries(dates) if "%y" in layout else dates)
    return readings or [pd.DatetimeIndex([pd.NaT] * len(text))]


def _parse_decimal_years(values: np.ndarray) -> pd.DatetimeIndex:
    """Parse 2010.25 as April, except among 2010.1 to 2010.4 (quarters) or .01 to .12 (months)."""
    years, fractions = np.floor(values), values % 1
    hundredths = set(np.round(100 * fractions, 4))
    months = np.floor(12 * fractions + 0.1)  # 0.08 is a rounded 1/12
    if len(hundredths) > 1 and hundredths <= {10, 20, 30, 40}:
        months = 3 * np.round(10 * fractions) - 3
    elif hundredths <= set(range(1, 13)):
        months = np.round(100 * fractions) - 1
    elif np.diff(np.unique(values)).min(initial=1) < 0.07:  # finer than months
        days = np.floor(fractions * (365 + (years % 4 == 0)) + 0.25).astype("m8[D]")
        return pd.DatetimeIndex(((years - 1970).astype("M8[Y]") + days).astype("M8[us]"))
    return pd.DatetimeIndex((12 * (years - 1970) + months).astype("M8[M]").astype("M8[us]"))


def _mark_periods(labels: pd.Index) -> pd.Index:
    """Decide from all labels what n is in 2010:n or 2010n: a half-year, quarter, month or week."""
    labels = labels.str.replace(r"^(\d{4})(\d\d)(\d\d)$", r"\1-\2-\3", regex=True)
    if not labels.str.fullmatch(r"\d{4}[-/:]?\d\d?").all():
        return labels
    years, numbers = labels.str[:4], labels.str[4:].str.lstrip("-/:").astype(int)
    if len(labels) > 2 and ((years.astype(int) + 1) % 100 == numbers).all():  # fiscal 2010-11
        return years
    is_varied = years.nunique() > 1 < numbers.nunique() and not labels.str.contains("[-/]0").any()
    marker = "w" if numbers[numbers > 12].nunique() > 4 else "m"
    if numbers.max() <= 4 and (is_varied or (labels.str.len() == 5).all()):
        marker = "h" if is_varied and numbers.max() == 2 and len(labels) > 4 else "q"
    return years + marker + numbers.astype(str)


def _convert_periods_to_fields(fields: pd.Index) -> pd.Index:
    """Rewrite "2020-q-2" or "2-q-2020" as "2020-apr", and weeks as their Monday."""
    fields = fields.str.replace(r"^(\d{4}-)?(\d\d?)-([qh])\b", r"\1\3-\2", regex=True)
    fields = fields.str.replace(r"^([qhmw]-\d\d?)-(\d{4})$", r"\2-\1", regex=True)
    periods = fields.str.extract(r"\b([qhmw])-(\d\d?)\b").dropna()
    if periods.empty:
        return fields
    marker, numbers = periods[0].mode()[0], periods[1].astype(int)
    is_weekly = marker == "w" or (
        marker != "m" and numbers[numbers > 12].nunique() > 4
    )  # S27, KW27
    if is_weekly:
        return fields.str.replace(rf"-{marker}-(\d+)$", r"-w-\1-1", regex=True)
    for number, month in enumerate(MONTHS[:: {"m": 1, "q": 3, "h": 6}[marker]], 1):
        fields = fields.str.replace(rf"\b{marker}-0?{number}\b", month, regex=True)
    return fields


def _assign_centuries(dates: pd.DatetimeIndex) -> pd.DatetimeIndex:
    """Give two-digit years the centuries that make them contiguous and end within ten years."""
    if dates.hasnans:
        return dates
    years = np.unwrap(dates.year.to_numpy(), period=100)
    steps = np.diff(years)
    if not ((steps >= 0).all() or (steps <= 0).all()) or np.abs(steps).max(initial=0) > 1:
        distinct = np.unique(years % 100)  # unordered rows start after the longest interval
        first = distinct[np.diff(distinct, prepend=distinct[-1] - 100).argmax()]
        years = first + (years - first) % 100
    years = years + (datetime.date.today().year + 10 - years.max()) // 100 * 100
    parts = pd.DataFrame({"year": years, "month": dates.month, "day": dates.day})
    return pd.DatetimeIndex(pd.to_datetime(parts, errors="coerce"))


def _select_reading(readings: list[pd.DatetimeIndex], cells: pd.Series) -> pd.DatetimeIndex:
    """Choose between day first and month first only if one is 10 times more evenly spaced.

    01/02/2010, 01/03/2010, ... over several years is monthly, not twelve days of each January.
    """

    def measure_unevenness(dates: pd.DatetimeIndex) -> float:
        steps = np.diff(np.unique(dates.normalize().asi8))
        return steps.max() / np.median(steps) if len(steps) else 1.0

    ordered = [r for r in readings if r.is_monotonic_increasing or r.is_monotonic_decreasing]
    best, *others = sorted(ordered or readings, key=measure_unevenness)
    for other in others:
        differs = other != best
        if differs.any() and measure_unevenness(other) < 10 * measure_unevenness(best):
            either = f"{best[differs][0]:%d %B %Y} or {other[differs][0]:%d %B %Y}"
            problem = f"could be {either}, depending on whether the day or the month comes first"
            raise build_cell_error(cells, differs, problem)
    return best
