"""Each spelling gives the same dates in a file and as `time=`, in any row order."""

import numpy as np
import pandas as pd
import pytest
from babel.dates import format_date
from numpy.testing import assert_array_equal

import qqjax as qq
from qqjax.timeseries.dates import match_dates, parse_dates

MONTHS = pd.date_range("1998-01", periods=40, freq="MS")
QUARTERS = pd.date_range("1998-01", periods=14, freq="QS")
HALF_YEARS = pd.date_range("1998-01", periods=9, freq="6MS")
WEEKS = pd.date_range("2019-07-01", periods=90, freq="W-MON")  # 2020 has 53 weeks
YEARS = pd.date_range("1998", periods=15, freq="YS")
DAYS = pd.date_range("2019-12-20", periods=45)


def localize(dates, pattern, locale):
    return dates, [format_date(date, pattern, locale) for date in dates]


SPELLINGS = [
    *(localize(MONTHS, "LLLL y", code) for code in ("it", "pl", "cs", "ru", "fi", "el", "tr")),
    *(localize(MONTHS, "MMM y", code) for code in ("de", "fr", "es", "pt", "nl", "tr", "sv")),
    *(localize(DAYS, "long", code) for code in ("de", "es", "fr", "pl", "ru", "hu", "ja")),
    *(localize(QUARTERS, "QQQQ y", code) for code in ("en", "fr", "es", "it", "pl", "ru", "tr")),
    localize(MONTHS, "MMM-yy", "de"),
    localize(QUARTERS, "yQQQ", "es"),
    localize(QUARTERS, "y年QQQ", "zh"),
    localize(QUARTERS, "Q'Q'yy", "en"),
    localize(QUARTERS, "y.Q", "en"),
    localize(QUARTERS, "yQ", "en"),
    localize(MONTHS, "y'm'M", "en"),
    *((WEEKS, WEEKS.strftime(layout)) for layout in ("%GW%V", "KW %V %G", "%G%V")),
    (HALF_YEARS, [f"H{1 + date.month // 7} {date.year}" for date in HALF_YEARS]),
    (HALF_YEARS, [f"{1 + date.month // 7}. Halbjahr {date.year}" for date in HALF_YEARS]),
    (MONTHS, [f"{1998 + month / 12:.11f}" for month in range(40)]),
    (MONTHS, [f"{1998 + (month + 0.5) / 12:.3f}" for month in range(40)]),
    (YEARS, [f"{year}-{(year + 1) % 100:02}" for year in YEARS.year]),
]


@pytest.mark.parametrize(("dates", "labels"), SPELLINGS, ids=[labels[2] for _, labels in SPELLINGS])
def test_spelling_gives_same_dates_in_file_and_time_argument(tmp_path, dates, labels):
    frame = pd.DataFrame({"time": labels, "level": np.arange(len(labels)) + 0.5})
    frame = frame.drop(index=5).sample(frac=1, random_state=0)
    frame.to_csv(tmp_path / "data.csv", index=False, sep=";")
    assert list(qq.read_table(tmp_path / "data.csv").index) == list(dates.delete(5))
    with pytest.warns(UserWarning, match="is NaN in row"):
        changes = qq.changes(frame, "difference", time="time").level
    assert_array_equal(changes, np.where(frame.index.isin([0, 6]), np.nan, 1))


def test_labels_with_numbers_are_not_dates():
    labels = ["F01", "Q1_10", "S&P 500", "Decile 10", "stock2001", "COVID-19", "A 2001", "T1", "3M"]
    assert not match_dates(labels).any()


@pytest.mark.parametrize(("first", "last"), [(1926, 2020), (1950, 2020), (1960, 1979)])
def test_two_digit_years_get_their_century_in_stacked_panel(first, last):
    years = np.tile(np.arange(first, last + 1), 2)
    labels = pd.Series([f"31-Dec-{year % 100:02}" for year in years])
    assert_array_equal(parse_dates(labels).year, years)


def test_intraday_offsets_are_converted_to_utc():
    times = pd.date_range("2021-10-30", periods=72, freq="h", tz="Europe/Paris")  # clocks go back
    assert list(parse_dates(pd.Series(times.astype(str)))) == list(times)


def test_invalid_period_is_named():
    with pytest.raises(ValueError, match=r"'2020Q5' in row 2 of 'quarter' is not a valid date"):
        parse_dates(pd.Series(["2020Q3", "2020Q4", "2020Q5"], name="quarter"))
