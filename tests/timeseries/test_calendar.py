"""Lags, changes, joins and joint draws count calendar periods."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import qqjax as qq
from qqjax.inputs.prepare import prepare_sample
from tests.fitting import DATA

FILES = DATA / "everyday"
GRID = {"y_quantiles": [0.3, 0.7], "x_quantiles": [0.3, 0.7], "degree": 1, "backend": "numpy"}
pytestmark = pytest.mark.filterwarnings("ignore:The change in")


def fit_median(formula, data, **options):
    fit = qq.quantile_regression(formula, data, quantiles=0.5, n_boot=0, **options)
    return fit.n_obs, round(fit.params[0, 1], 5)


def create_series(dates, seed=0):
    values = np.random.default_rng(seed).normal(size=(len(dates), 2))
    return pd.DataFrame(values, pd.Index(dates, name="date"), ["y", "x"])


@pytest.mark.parametrize(
    ("name", "options", "expected"),
    [
        ("absent_years", {}, (62, 0.63339)),
        ("absent_months", {}, (88, 0.65498)),
        ("fiscal_dates", {"unit": "firm"}, (132, 0.70752)),
        ("quarter_digits_time", {"time": "quarter"}, (79, 0.58450)),
        ("week_digits_time", {"time": "week"}, (155, 0.53432)),
    ],
)
def test_lagged_fit_matches_quantreg(name, options, expected):
    for data in (qq.read_table(FILES / f"{name}.csv"), pd.read_csv(FILES / f"{name}.csv")):
        assert fit_median("y ~ lag(x)", data, **options) == expected
        assert qq.changes(data, "difference", **options).x.count() == expected[0]


def test_two_digit_years_are_contiguous():
    changes = qq.changes(pd.read_csv(FILES / "two_digit_years.csv"), "difference", time="month")
    assert_allclose(changes.set_index("month").price[["Jan-60", "Jan-69"]], [np.nan, 0.88])


@pytest.mark.parametrize("name", ["Time", "TIME_PERIOD", "Period", "Jahr"])
def test_year_column_is_not_a_series(name):
    data = qq.read_table(FILES / "year_named_time.csv").rename(columns={"Time": name})
    assert_array_equal(qq.changes(data, "log_return")[name], range(1991, 2021))
    assert qq.describe(data).names == ("output", "energy")


def test_second_row_in_period_is_named():
    with pytest.raises(ValueError, match=r"2021-05-01 and 2021-05-07.*frequency='M'"):
        qq.changes(qq.read_table(FILES / "live_row.csv"), "return")
    returns = qq.changes(qq.read_table(FILES / "live_row.csv", frequency="M"), "return").Close
    assert (returns.count(), round(returns.iloc[-1], 5)) == (40, 0.00570)


def test_join_with_seven_day_series_keeps_mondays():
    data = qq.read_table([FILES / "weekend_join.csv", FILES / "weekend_join_weekdays.csv"])
    returns = qq.changes(data, "log_return").dropna()
    assert (len(returns), round(returns.stock["2022-01-10"], 5)) == (128, 0.02119)


@pytest.mark.parametrize("frequency", ["Y", "Q", "M", "W", "B"])
def test_results_are_invariant_to_stamps_order_and_unrelated_series(frequency):
    rng = np.random.default_rng(ord(frequency))
    if frequency == "B":
        periods = pd.bdate_range("2001", periods=60).to_period("D")
    else:
        periods = pd.period_range("1950", periods=60, freq=frequency)
    parts = [
        create_series(periods, unit).assign(unit=unit, position=range(60)).sample(
            54, random_state=rng
        ).sort_index()
        for unit in range(2)
    ]  # fmt: skip
    data = pd.concat(parts).reset_index()
    # An absent weekday is a holiday, and any other absent period is a gap.
    if frequency == "B":
        data["position"] = data.groupby("unit").cumcount()
    by_key = data.set_index(["unit", "position"])
    expected = (by_key.y - by_key.y.rename(lambda p: p + 2, level=1)).reindex(by_key.index)
    starts, ends = data.date.dt.start_time, data.date.dt.end_time
    clean = data.assign(date=starts).drop(columns="position")
    restamped = clean.assign(date=(starts + (ends - starts) * rng.random(len(data))).dt.floor("s"))
    days = pd.date_range(starts.min(), periods=400) + pd.Timedelta(minutes=7)
    with_column = pd.concat([clean, pd.DataFrame({"date": days, "unit": 0, "other": 1.5})])
    with_unit = pd.concat([clean, restamped[restamped.unit == 1].assign(unit=9)])

    def compute_results(frame):
        frame = frame.reset_index(drop=True)
        if frame is not clean:
            frame = frame.sample(frac=1, random_state=rng)
        changes = qq.changes(frame, "difference", 2, unit="unit").y.sort_index()[: len(clean)]
        assert_array_equal(changes, expected)
        options = {"quantiles": [0.3], "n_boot": 30, "bootstrap": "stationary", "backend": "numpy"}
        fit = qq.fit_models(
            qq.quantile_regression, "y ~ x + lag(x)", None, frame, "unit", **options
        )
        return fit[0].params, fit[0].draws

    baseline = compute_results(clean)
    for variant in (restamped, with_column, with_unit):
        for actual, reference in zip(compute_results(variant), baseline, strict=True):
            assert_allclose(actual, reference, atol=1e-12)


@pytest.mark.parametrize(
    ("dates", "gap_count"),
    [
        (pd.date_range("2001", periods=30, freq="2W"), 0),
        (pd.date_range("2001", periods=60, freq="4W"), 0),
        (pd.date_range("1900", periods=20, freq="5YS").delete(7), 1),
        (pd.date_range("2014-12-27", periods=24, freq="REQ-N-DEC-SAT-1"), 0),
        (pd.bdate_range("2020", periods=90).delete(range(17, 23)), 0),  # the lunar new year
        (pd.bdate_range("2020", periods=90).delete(range(17, 37)), 1),  # a suspension
        (pd.date_range("2020", periods=90).delete(30), 1),  # a seven-day series never closes
        (pd.date_range("2020-01-01 10:00", None, 250, "B", "Australia/Sydney").tz_convert(None), 0),
        (pd.date_range("2020", periods=90, freq="h").delete(30), 1),
        (pd.date_range("2020-01-01 09:00", periods=90, freq="bh"), 0),  # nights and weekends
        (pd.period_range("2020", periods=40, freq="D").delete(9), 1),
        (pd.Timestamp("2000") + pd.to_timedelta(np.cumsum([42, 49, 42, 56, 35] * 8), "D"), 0),
    ],
)  # fmt: skip
def test_only_absent_periods_are_gaps(dates, gap_count):
    changes = qq.changes(pd.Series(np.arange(len(dates)) + 0.5, dates), "difference")
    assert (changes.isna().sum(), set(changes.dropna())) == (1 + gap_count, {1})


@pytest.mark.parametrize(
    "restamp",
    [
        lambda index: index + pd.offsets.BMonthEnd(),
        lambda index: index.to_period("M"),
        lambda index: index.tz_localize("Asia/Tokyo"),
        lambda index: (index + pd.Timedelta(days=14)).strftime("%Y-%m-%d"),
    ],
)
def test_series_with_different_stamps_join_on_periods(restamp):
    data = create_series(pd.date_range("2001", periods=40, freq="MS"))
    sample = prepare_sample(data.y, data.x.set_axis(restamp(data.index))[:-3], lags=1)
    assert_array_equal([sample.x, sample.controls[:, 0]], [data.x[1:-3], data.y[:-4]])
    assert sample.dropped == {"outside the overlap": 3, "lost to lags": 1}


def test_formula_joins_columns_with_different_stamps():
    data = create_series(pd.date_range("2001", periods=40, freq="MS"))
    staggered = pd.concat([data[["y"]], data[["x"]].shift(14, freq="D")])
    assert fit_median("y ~ x + lag(y)", staggered) == fit_median("y ~ x + lag(y)", data)


def test_year_and_month_columns_date_monthly_rows_only():
    months, days = pd.date_range("2001", periods=40, freq="MS"), pd.bdate_range("2001", periods=40)
    for dates, expected in ((months.delete(9), 37), (days, 39)):
        data = create_series(dates).assign(year=dates.year, month=dates.month)
        assert len(prepare_sample("y", "x", data.reset_index(drop=True), lags=1).y) == expected


def test_period_index_keeps_its_labels():
    data = create_series(pd.period_range("2001", periods=40, freq="Q"))
    assert prepare_sample("y", "x", data).timeline.times.equals(data.index)


def test_sunday_and_friday_series_are_refused():
    data = create_series(pd.date_range("2021-01-03", periods=40, freq="W"))
    with pytest.raises(ValueError, match=r"Sundays.*W-SAT"):
        prepare_sample(data.y, data.x.shift(5, freq="D"))


@pytest.mark.filterwarnings("error")
def test_changes_warn_of_lost_rows():
    with pytest.warns(UserWarning, match=r"NaN in rows 1920-01-01 and 1948-01-01"):
        qq.changes(qq.read_table(FILES / "absent_years.csv").y, "difference")
    with pytest.warns(UserWarning, match="NaN in every row"):
        qq.changes(pd.Series([1.0, 2, 3]), "difference", 3)


@pytest.mark.parametrize("frequency", ["MS", "B"])
@pytest.mark.parametrize("unit_count", [1, 2])
def test_regimes_are_lagged_before_the_split(frequency, unit_count):
    dates = pd.date_range("2001", periods=150, freq=frequency)
    regime = np.random.default_rng(0).integers(2, size=150)
    data = pd.concat(
        create_series(dates, k).assign(unit=k, regime=regime) for k in range(unit_count)
    )
    fits = qq.qq_by_group("y", "x", data, ["unit", "regime"], x_lag=1, n_boot=0, **GRID)
    expected = data[data.unit == 0].x.shift()[regime == 1].dropna()
    assert_array_equal(fits[0, 1].sample.x, expected)
    assert set(fits[0, 1].sample.dropped) <= {"lost to lags"}


def test_interleaved_undated_groups_are_not_lagged():
    data = create_series(range(120)).reset_index(drop=True).assign(regime=[0, 1, 1] * 40)
    with pytest.raises(ValueError, match=r"by= are interleaved.*time="):
        qq.qq_by_group("y", "x", data, "regime", lags=1, **GRID)
    assert qq.qq_by_group("y", "x", data, "regime", n_boot=0, **GRID)[1].n_obs == 80


@pytest.mark.parametrize(
    "create_times",
    [
        lambda k: {"year": np.arange(1900, 2000)},
        lambda k: {"month": pd.date_range("2001", periods=100, freq="MS").strftime("%b %Y")},
        lambda k: {"date": pd.date_range("2001", periods=100, freq=["MS", "ME"][k])},
        lambda k: {"date": pd.bdate_range("2001", periods=100) + pd.Timedelta(hours=6 + 9 * k)},
    ],
)
def test_groups_that_share_periods_get_joint_draws(create_times):
    series = create_series(range(100)).reset_index(drop=True)
    data = pd.concat([series.assign(country=k, **create_times(k)) for k in range(2)])
    data = data.sample(frac=1, random_state=0).reset_index(drop=True)
    fits = qq.qq_by_group("y", "x", data, "country", n_boot=40, **GRID)
    assert_allclose(fits.average().draws, fits[0].draws)  # the two countries are identical


def test_average_with_short_member_has_errors_and_notes():
    dates = pd.date_range("2001", periods=200, freq="MS")
    parts = [create_series(dates, k).assign(country=k) for k in range(3)]
    parts[0]["x"] = parts[0].x.clip(lower=-0.3)
    data = pd.concat([*parts[:2], parts[2][:24]])
    with pytest.warns(qq.QQWarning, match="ties"):
        fits = qq.qq_by_group(
            "y", "x", data, "country", n_boot=60, block_length=12, min_obs=4, **GRID
        )
    for result in (fits.average(), fits.difference(2, 0)):
        assert np.isfinite(result.average().std_error)
        assert any(note.startswith("0: x has ties") for note in result.notes)
