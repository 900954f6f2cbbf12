"""Detection of the time column and the unit columns of a frame."""

import re
from collections.abc import Collection, Iterator
from itertools import combinations
from typing import NamedTuple

import numpy as np
import pandas as pd

from qqjax.timeseries.dates import DIGIT_DATE, PERIOD_NAME, match_dates, parse_dates
from qqjax.timeseries.period_names import translate_labels

_DATE_PREFIX = "(?:(?:obs|observation|trade|trading|ref|data)[ _]?)?"
DATE_NAME = f"{_DATE_PREFIX}(?:dates?|datum|fecha|tarih|日期|日付|날짜)"
_PREFIX = "(?:(?:fiscal|calendar|time|unix|f)[ _]?)?"
YEAR_NAME = f"{_PREFIX}(?:years?|yr|yyyy|jahr|ann[eé]e|a[nñ]n?o|jaar|y[ıi]l|rok)"
_PART_NAMES = {
    "m": "month|monat|mois|mes",
    "q": "quarter|qtr|quartal|trimestre",
    "w": "week",
    "": "period",
}
CALENDAR_NAME = f"{YEAR_NAME}|{DATE_NAME}|{_PREFIX}(?:{'|'.join(_PART_NAMES.values())}|day|hour)"
TIME_NAME = f"{CALENDAR_NAME}|{_PREFIX}(?:time|zeit|timestamp|datetime|yyyy(?:q|mm|mmdd))"
_ANY_TIME_NAME = re.compile(f"(?:.*[ _])?(?:{TIME_NAME})|t|wave", re.IGNORECASE)
_COUNTER_NAME = "t|time|date|period|wave"
# Dates that describe a person, a firm or the download, however regular they look.
_ATTRIBUTE_NAME = (
    r".*(?:birth|born|\bdob\b|death|(?:\b|de)list|found|\bipo\b|\bhire|matur|expir"
    r"|update|revis|vintage|download|retriev).*"
)


class TimeColumn(NamedTuple):
    """A variable that orders the rows."""

    name: str
    times: pd.Index  # dates; or years, counters, durations or ordered categories
    sources: tuple[str, ...] = ()  # the columns that `times` was built from
    error: str = ""  # why the values are not valid dates; `times` is then the raw values
    is_axis: bool = True  # False if the dates may be an attribute of the rows

    @property
    def has_dates(self) -> bool:
        return isinstance(self.times, pd.DatetimeIndex | pd.PeriodIndex)


def match_name(name: object, pattern: str) -> bool:
    return bool(re.fullmatch(pattern, str(name).lower()))


def parse_time_column(
    values: pd.Series, date_format: str | None = None, local: bool = False
) -> TimeColumn:
    """Parse the values of a time variable. Years and counters stay numbers."""
    name = "" if values.name is None else str(values.name)
    is_category = isinstance(values.dtype, pd.CategoricalDtype)
    if is_category and not (is_ordered := values.cat.ordered):
        values = values.astype(values.cat.categories.dtype if values.notna().all() else object)
    if values.dtype.kind == "m" or (is_category and is_ordered):
        return TimeColumn(name, pd.Index(values), (name,))
    is_numeric = values.dtype.kind in "iuf"
    if (
        pd.api.types.is_string_dtype(values.dtype)
        and pd.to_numeric(_sample(values), errors="coerce").notna().all()
    ):
        is_numeric = pd.to_numeric(values, errors="coerce").count() == values.count()
    if is_numeric and date_format is None:
        numbers = pd.to_numeric(values).astype(float).replace([np.inf, -np.inf], np.nan)
        is_integer = (numbers.dropna() % 1 == 0).all() and numbers.abs().max() < 2**63
        if not _are_digit_dates(numbers) or (is_integer and numbers.max() < 10_000):
            exact = pd.to_numeric(values).where(numbers.notna())
            integer_type = "Int64" if numbers.hasnans else np.int64
            return TimeColumn(
                name, pd.Index(exact.astype(integer_type) if is_integer else numbers), (name,)
            )
    try:
        return TimeColumn(name, parse_dates(values, date_format, local), (name,))
    except ValueError as error:
        return TimeColumn(name, pd.Index(values), (name,), str(error))


def detect_time_columns(
    frame: pd.DataFrame,
    index_names: Collection[str] = (),
    date_format: str | None = None,
    local: bool = False,
) -> Iterator[TimeColumn]:
    """Yield the columns that may order the rows, the likeliest first.

    `index_names` are the columns that came from an index, which need no time-like name. The other
    arguments are those of `parse_dates`.
    """
    first_row = frame.iloc[0].tolist() if len(frame) and frame.shape[1] else []
    names = [
        name
        for name, dtype, first in zip(frame.columns.tolist(), frame.dtypes, first_row, strict=False)
        if (dtype.kind not in "biuf" or _may_be_year(first) or _ANY_TIME_NAME.fullmatch(name))
        and not match_name(name.replace("_", " "), _ATTRIBUTE_NAME)
        and _resembles_time(frame[name], name in index_names)
    ]

    def rank_column(name: str) -> tuple[bool, bool, int]:
        """A full date says more than a year beside it, and a day more than a month."""
        is_numeric = frame[name].dtype.kind in "iuf"
        return is_numeric, not match_name(name, TIME_NAME), -_sample(frame[name]).nunique()

    for name in sorted(names, key=rank_column):
        column = combine_date_parts(frame, name, date_format, local)
        is_named = name in index_names or match_name(name, f"{TIME_NAME}|t|wave|column1|index")
        is_sparse = frame[name].isna().mean() > 0.1 and not is_named and name != frame.columns[0]
        times = column.times.dropna()
        if not is_sparse and (len(times) == 1 or (times != times[0]).any()):
            yield column._replace(is_axis=is_named or _is_time_axis(frame, column))


def combine_date_parts(
    frame: pd.DataFrame, name: str, date_format: str | None = None, local: bool = False
) -> TimeColumn:
    """Parse `frame[name]`. If it holds years, add the month and day, quarter or week columns."""
    column = parse_time_column(frame[name], date_format, local)
    if column.times.dtype.kind != "i" or not _are_digit_dates(frame[name].dropna()):
        return column
    for marker, pattern in _PART_NAMES.items():
        for part in (other for other in frame if other != name and match_name(other, pattern)):
            text = _convert_to_text(frame[part])
            is_number = text.dropna().str.fullmatch(r"\d\d?").all()
            names = pd.Index(translate_labels(_sample(text).unique()), dtype=str)
            if not (marker if is_number else np.mean(names.str.fullmatch(PERIOD_NAME)) > 0.5):
                continue
            days = [day for day in frame if match_name(day, "day") and marker == "m"][:1]
            text = (marker if is_number and not days else "") + text
            for later_part in map(_convert_to_text, (frame[day] for day in days)):
                text = text + "-" + later_part
            labels = (_convert_to_text(frame[name]) + "-" + text).rename(name)
            sources = (name, part, *days)
            return parse_time_column(labels)._replace(name=", ".join(sources), sources=sources)
    return column


def can_label_units(values: pd.Series) -> bool:
    """Return whether `values` are repeated labels or integers, and not named as a time."""
    if match_name(values.name, TIME_NAME) or values.dtype.kind in "mM" or values.hasnans:
        return False
    if values.dtype.kind == "f" and (values[:100] % 1 != 0).any():
        return False
    return pd.api.types.is_hashable(values.iloc[0]) and values.nunique() < len(values)


def detect_unit_columns(frame: pd.DataFrame, times: pd.Index | np.ndarray) -> list[list[str]]:
    """Return the columns, or else the pairs of text columns, that identify rows at one time."""

    def identifies_rows(names: tuple[str, ...]) -> bool:
        return pd.MultiIndex.from_arrays([times, *(frame[name] for name in names)]).is_unique

    names = [n for n, c in frame.items() if can_label_units(c) and c.nunique() <= len(c) / 2]
    labels = [name for name in names if frame[name].dtype.kind != "f"]
    for candidates in (combinations(labels, 1), combinations(labels[:10], 2), zip(names)):
        if found := [list(key) for key in candidates if identifies_rows(key)]:
            return found
    return []


def _may_be_year(number: float) -> bool:
    return pd.notna(number) and number >= 1500 and number % 0.25 == 0


def _resembles_time(values: pd.Series, is_index: bool) -> bool:
    values = values.dropna() if values.hasnans else values
    # A column named "date" that stayed unparsed would leave the rows unsorted.
    if values.empty or values.dtype.kind == "M" or match_name(values.name, DATE_NAME):
        return not values.empty
    is_named = is_index or bool(_ANY_TIME_NAME.fullmatch(values.name))
    if values.dtype.kind not in "iuf":
        text = [*map(str, _sample(values, 100))]
        has_digits = [is_named and match_name(label, DIGIT_DATE) for label in text]
        return bool(np.mean(match_dates(text) | has_digits) > 0.5)
    numbers = values.to_numpy(float)
    if match_name(values.name, f"{_PREFIX}(?:timestamp|time|datetime)") and numbers.min() > 3e8:
        return True  # Unix time
    has_date_digits = _are_digit_dates(values)
    if has_date_digits and is_named:
        return True
    steps = np.diff(numbers)
    steps, distinct_steps = steps[steps != 0], np.diff(np.unique(numbers))
    is_monotonic = bool((steps > 0).all() or (steps < 0).all())
    if match_name(values.name, _COUNTER_NAME):  # and not a duration: it moves by a fixed step
        counts = np.unique(numbers, return_counts=True)[1]
        is_grid = len(set(distinct_steps)) == 1 and np.median(counts) == counts.max()
        return bool(is_index or is_monotonic or is_grid or np.mean(steps == 1) > 0.5)
    is_consecutive = 2 * np.isin(distinct_steps, (0.25, 1)).sum() >= len(distinct_steps) > 0
    return has_date_digits and bool(is_consecutive or (is_monotonic and numbers.min() > 1e7))


def _are_digit_dates(numbers: pd.Series) -> bool:
    """Return whether `numbers` are years or digit dates. 20034 is one only if no 20035 follows."""
    distinct = _sample(numbers, 200).unique()
    matches = [match_name(f"{number:.15g}", DIGIT_DATE) for number in distinct]
    # An invalid day among eight-digit dates is an error to report, and not a counter.
    return bool(matches and (all(matches) or (np.mean(matches) > 0.9 and min(distinct) > 1e7)))


def _is_time_axis(frame: pd.DataFrame, column: TimeColumn) -> bool:
    """Tell the dates of the rows from dates that describe them, if the name does not say."""
    if column.error or isinstance(column.times, pd.PeriodIndex):
        return True
    is_dated = column.times.notna()
    times = column.times[is_dated]
    for year in (name for name in frame if match_name(name, YEAR_NAME)):
        if frame[year].dtype.kind in "iuf" and column.has_dates:
            return (frame[year][is_dated] - times.year).abs().max() <= 1
    numbers = times.asi8 if column.has_dates else times.to_numpy(float)
    steps = np.sign(np.diff(numbers))
    is_ordered = abs(steps.sum()) >= np.abs(steps).sum() / 2  # a panel steps back between units
    if frame[column.sources[0]].dtype.kind in "iuf":  # sorted years may be a model's or a cohort's
        return is_ordered and times.is_unique and column.sources[0] == frame.columns[0]
    gaps = np.diff(np.sort(numbers))
    return is_ordered or (times.is_unique and np.median(gaps) <= 1.15 * gaps.min())


def _sample(values: pd.Series, size: int = 1000) -> pd.Series:
    return values.iloc[:: len(values) // size + 1].dropna()


def _convert_to_text(values: pd.Series) -> pd.Series:
    text = values.astype(str).str.removesuffix(".0")
    return text.where(values.notna())
