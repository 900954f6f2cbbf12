"""Whose rows these are, and when: every lag is checked against one made by hand."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_array_equal

from qqjax.inputs.prepare import prepare_sample
from qqjax.inputs.regression import prepare_regression
from qqjax.output.settings import rows_words
from qqjax.timeseries.panel_index import PanelIndex

YEARS = np.arange(1935, 1955)
DAYS = pd.date_range("2019-12-20", periods=40)
MONTHS = pd.date_range("2001-01-01", periods=40, freq="MS")


def numbered(ticks, **columns):
    """Rows whose y is their tick, so that the true lag is y − 1."""
    x = np.random.default_rng(0).normal(size=len(ticks))
    return pd.DataFrame({"y": np.asarray(ticks, float), "x": x} | columns)


def lagged_rows(data, **options):
    """Return how many rows have a lag, having checked each by both routes."""
    sample = prepare_sample("y", "x", data, lags=1, **options)
    assert_array_equal(sample.controls[:, 0], sample.y - 1)
    by_formula = prepare_regression("y ~ lag(y)", None, data, **options).sample
    assert_array_equal([by_formula.y, by_formula.x], [sample.y, sample.y - 1])
    return len(sample.y)


@pytest.fixture
def firms():
    """Eleven firms over twenty years, one firm after another, as in Grunfeld's data."""
    firm, year = np.repeat(np.arange(11), 20), np.tile(YEARS, 11)
    return numbered(100 * firm + year, firm=np.array(list("abcdefghijk"))[firm], year=1.0 * year)


def dated(firms):
    return firms.assign(year=pd.to_datetime(firms.year.astype(int).astype(str), format="%Y"))


def test_neighbours_keep_to_their_unit_and_stop_at_gaps():
    timeline = PanelIndex(period=np.array([0, 0, 1, 2, 2, 4]), unit=np.array([0, 1, 0, 0, 1, 0]))
    assert timeline.find_lag_rows().tolist() == [-1, -1, 0, 2, -1, -1]
    assert timeline.find_lag_rows(2).tolist() == [-1, -1, -1, 0, 1, 3]
    assert timeline.find_lag_rows(-1).tolist() == [2, -1, 3, -1, -1, -1]
    assert timeline.date.tolist() == [0, 0, 1, 2, 2, 3]
    assert timeline.take(np.array([0, 3, 5])).find_lag_rows(2).tolist() == [-1, 0, 1]


@pytest.mark.parametrize(
    "form",
    [
        lambda f: (f.set_index(["firm", "year"]), {}),
        lambda f: (f.set_index(["firm", "year"]), {"cluster": "firm"}),
        lambda f: (f.set_index(["year", "firm"]).rename_axis([None, None]), {}),
        lambda f: (dated(f).set_index(["firm", "year"]), {}),
        lambda f: (dated(f).set_index("year"), {"unit": "firm"}),
        lambda f: (dated(f), {"unit": "firm"}),
        lambda f: (f, {"unit": "firm"}),
        lambda f: (f, {"unit": ["firm"], "time": "year"}),
        lambda f: (f[["y", "x"]], {"unit": f.firm, "time": f.year.sort_index()}),
        lambda f: (f[["y", "x"]], {"unit": f.firm.to_numpy(), "time": list(f.year)}),
        lambda f: (pl.from_pandas(f), {"unit": "firm", "time": "year"}),
    ],
)
def test_no_lag_crosses_a_firm_however_the_panel_is_given(firms, form):
    for rows in (firms, firms[::-1], firms.sample(frac=1, random_state=0)):
        data, options = form(rows)
        assert lagged_rows(data, **options) == 209


def test_units_without_times_keep_the_order_of_their_rows(firms):
    assert lagged_rows(firms.sort_values("year", kind="stable").drop(columns="year"), unit="firm")


def test_no_lag_crosses_a_date_that_the_unit_lacks_and_others_have(firms):
    assert lagged_rows(dated(firms).drop([5, 30]), unit="firm") == 209 - 4


def test_time_alone_sets_the_order_and_whole_numbers_have_gaps():
    years = np.r_[1900:1920, 1970:1990]
    other = np.random.default_rng(0).permutation(DAYS)
    data = numbered(years, year=years, surveyed=other)[::-1]
    for frame in (data, data.set_index("surveyed")):
        assert lagged_rows(frame, time="year") == 38
    assert lagged_rows(numbered(range(40), year=1800 + 5 * np.arange(40)), time="year") == 39


@pytest.mark.parametrize(
    "times",
    [
        DAYS.strftime("%m/%d/%Y"),
        DAYS.strftime("%d.%m.%Y"),
        DAYS.strftime("%b %d, %Y"),
        DAYS.strftime("%m/%d/%y"),
        DAYS.strftime("%Y%m%d").astype(int),
        MONTHS.strftime("%m/%d/%Y"),
        MONTHS.strftime("%YM%m"),
        MONTHS.strftime("%b-%y"),
        pd.period_range("1990Q1", periods=40, freq="Q").astype(str),
        pd.Index(range(1981, 2021)),
    ],
    ids=lambda times: str(times[1]),
)
def test_newest_first_rows_are_sorted_whatever_spells_their_dates(times):
    data = numbered(range(40), date=times)[::-1].reset_index(drop=True)
    assert lagged_rows(data) == lagged_rows(data, time="date") == 39
    assert lagged_rows(data.set_index("date")) == 39


def test_two_date_columns_that_agree_are_one_reading():
    data = numbered(range(40), traded=DAYS, settled=DAYS + pd.Timedelta(days=2))[::-1]
    assert lagged_rows(data) == 39


def test_rows_in_order_are_lagged_as_they_stand():
    months = numbered(range(40), year=MONTHS.year, month=MONTHS.month, fetched=DAYS[0])
    assert lagged_rows(months) == lagged_rows(months.set_index(["year", "month"])) == 39
    assert lagged_rows(numbered(range(40)).set_axis(range(39, -1, -1))) == 39


@pytest.mark.parametrize(
    ("form", "message"),
    [
        (lambda f: (f, {}), r"time 1935 of 'year'.*unit='firm'"),
        (lambda f: (f.sort_values("year"), {}), "unit='firm'"),
        (lambda f: (dated(f).set_index("year"), {"cluster": "firm"}), "unit='firm'"),
        (lambda f: (f.drop(columns="year"), {"cluster": "firm"}), "unit=.*time="),
        (lambda f: (f.drop(columns="year").set_index("firm", append=True), {}), "unit=.*time="),
        (lambda f: (f.iloc[[*range(220), 3]], {"unit": "firm", "time": "year"}), "firm a.*1938"),
        (lambda f: (f, {"time": "firm"}), "time must hold dates or numbers.*'a'"),
        (lambda f: (f, {"time": ["year", "firm"]}), "time takes one column"),
        (lambda f: (f, {"unit": "frim"}), "Did you mean 'firm'"),
        (
            lambda f: (f[:20].rename(columns={"year": "t"}).assign(date=DAYS[19::-1]), {}),
            "'date' and 't'.*time=",
        ),
        (lambda f: (f[["y", "x"]][:20].set_axis(YEARS[::-1]), {}), "1954 to 1935.*time="),
        (lambda f: (numbered(range(40), year=MONTHS.year)[::-1], {}), "finer time="),
        (
            lambda f: (numbered(range(4), on=["1/2/2020", "1/3/2020", "1/4/2020", "1/5/2020"]), {}),
            "day or the month comes first.*time=",
        ),
    ],
)
def test_an_order_in_doubt_is_an_error_that_names_the_way_out(firms, form, message):
    data, options = form(firms)
    with pytest.raises(ValueError, match=message):
        prepare_sample("y", "x", data, lags=1, **options)


def test_dropped_rows_are_counted_by_cause():
    data = numbered(range(40)).set_axis(DAYS).assign(w=1.0)
    data.loc[DAYS[10], "y"], data.loc[DAYS[20:23], "w"] = np.nan, 0
    for options in ({"lags": 1}, {"controls": "lag(y)"}):
        sample = prepare_sample("y", data.x[:-4], data, weights="w", **options)
        assert rows_words(sample) == (
            "30 rows, 2019-12-21 to 2020-01-24; 10 dropped (4 outside the overlap, 1 missing, "
            "2 lost to lags and 3 of zero weight)"
        )


def test_a_panel_is_described_and_keeps_its_labels(firms):
    indexed = firms.set_index(["firm", "year"])
    sample = prepare_sample("y", "x", indexed)
    assert rows_words(sample) == "220 rows of 11 units (firm), 1935 to 1954"
    assert_array_equal(indexed.y[sample.index], sample.y)


def test_new_rows_are_lagged_within_their_units(firms):
    regression = prepare_regression("x ~ lag(y)", None, firms, unit="firm", time="year")
    new = firms.sample(frac=1, random_state=0)
    assert_array_equal(regression.new_design(new)[0][:, 1], (new.y - 1).where(new.year > 1935))
    with pytest.raises(ValueError, match="need 'firm'"):
        regression.new_design(firms[["y"]])


def test_methods_that_ignore_units_are_refused_in_a_panel(firms):
    with pytest.raises(ValueError, match=r"shift.*would cross.*lag\(\)"):
        prepare_regression("y ~ I(y.shift(1))", None, firms, unit="firm")
    sample = prepare_regression("y ~ I(y.shift(1))", None, firms[19::-1]).sample
    assert_array_equal(sample.x, sample.y - 1)
