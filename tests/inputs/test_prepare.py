import datetime
from decimal import Decimal

import jax.numpy as jnp
import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from numpy.testing import assert_array_equal

from qqjax.inputs.prepare import prepare_sample

N = 40
COUNTS = np.arange(N) ** 2 % 17
MONTHS = pd.date_range("2010-01-01", periods=N, freq="MS")


@pytest.fixture
def frame():
    values = np.random.default_rng(0).normal(size=(N, 4))
    return pd.DataFrame(values, columns=["stocks", "oil", "vix", "rate"])


@pytest.mark.parametrize(
    "wrap",
    [
        list,
        tuple,
        jnp.asarray,
        pl.Series,
        pa.array,
        pd.Index,
        pd.array,
        pd.DataFrame,
        np.ma.array,
        lambda v: v.astype(np.uint8),
        lambda v: v.astype(np.float32),
        lambda v: v.astype(object),
        lambda v: v[:, None],
        lambda v: jnp.asarray(v, dtype=jnp.bfloat16),
        lambda v: [Decimal(int(item)) for item in v],
        lambda v: pd.Series(v, dtype="Int64"),
        lambda v: pd.Series(v, dtype="float64[pyarrow]"),
        lambda v: pl.DataFrame({"a": v}),
    ],
)
def test_every_container_gives_the_same_float64_values(frame, wrap):
    as_x = prepare_sample(frame.stocks, wrap(COUNTS)).x
    as_control = prepare_sample(frame.stocks, frame.oil, controls=wrap(COUNTS)).controls[:, 0]
    for values in (as_x, as_control):
        assert values.dtype == np.float64
        assert_array_equal(values, COUNTS)


@pytest.mark.parametrize(
    "wrap",
    [
        list,
        pl.Series,
        pa.array,
        lambda v: pd.Series(v, dtype="boolean"),
        lambda v: pd.Series(v, dtype="bool[pyarrow]"),
        lambda v: pd.Series([pd.NA, *v[1:]], dtype=object),
        lambda v: np.ma.array([99, *v[1:]], mask=np.arange(N) == 0),
    ],
)
def test_every_kind_of_missing_value_drops_its_row(frame, wrap):
    flags = (COUNTS > 4).tolist()
    sample = prepare_sample(frame.stocks, wrap([None, *flags[1:]]))
    assert_array_equal(sample.x, flags[1:])
    assert sample.n_dropped == 1


def test_integers_above_32_bits_keep_their_value(frame):
    assert_array_equal(prepare_sample(frame.stocks, COUNTS + 2**40).x - 2**40, COUNTS)


@pytest.mark.parametrize("wrap", [pd.DataFrame, pl.from_pandas, pa.table, dict])
def test_every_argument_may_name_a_column(frame, wrap):
    frame = frame.assign(size=COUNTS + 1, firm=list("ba") * (N // 2))
    names = {"controls": "vix", "moderators": ["rate"], "weights": "size", "cluster": "firm"}
    sample = prepare_sample(
        "stocks", "oil", wrap(frame.assign(at=range(N))), lags=1, time="at", **names
    )
    assert sample.terms(1) == ("intercept", "oil", "lag1", "vix", "rate", "oil:rate")
    assert_array_equal(sample.controls, np.column_stack([frame.stocks[:-1], frame.vix[1:]]))
    assert_array_equal(sample.moderators[:, 0], frame.rate[1:])
    assert_array_equal(sample.weights, COUNTS[1:] + 1)
    assert_array_equal(sample.cluster, frame.firm[1:] == "b")


@pytest.mark.parametrize(
    "wrap", [np.array, pd.DataFrame, np.ndarray.tolist, list, lambda z: list(z.T)]
)
def test_unnamed_inputs_are_y_x_and_numbered_z(frame, wrap):
    y, x, *z = frame.to_numpy().T
    sample = prepare_sample(y, x, controls=wrap(np.column_stack(z)), moderators=COUNTS)
    assert sample.y_name == "y"
    assert sample.terms(1) == ("intercept", "x", "z1", "z2", "z3", "x:z3")
    assert_array_equal(sample.controls.T, z)


def test_sample_shares_no_memory_with_the_inputs(frame):
    values = frame.to_numpy().T.copy() ** 2
    before = values.copy()
    sample = prepare_sample(values[0], values[1], controls=values[2], weights=values[3])
    for array in (sample.y, sample.x, sample.controls, sample.weights):
        assert not np.shares_memory(array, values)
    assert_array_equal(values, before)


def test_lags_are_made_on_the_union_before_rows_are_dropped(frame):
    weights = pd.Series(1.0, frame.index).mask(frame.index == 20, 0)
    sample = prepare_sample(frame.stocks.drop(5), frame.oil.drop(10), lags=2, weights=weights)
    kept = np.setdiff1d(np.arange(N), [0, 1, 5, 6, 7, 10, 20])
    assert_array_equal(sample.index, kept)
    assert_array_equal(sample.x, frame.oil[kept])
    assert_array_equal(sample.controls.T, [frame.stocks[kept - 1], frame.stocks[kept - 2]])
    assert (sample.n_dropped, sample.dated) == (7, False)


@pytest.mark.parametrize(
    "dates",
    [
        MONTHS,
        MONTHS.to_period("M"),
        MONTHS.tz_localize("Asia/Tokyo"),
        pd.Index(MONTHS.date),
        MONTHS.strftime("%Y-%m-%d"),
        pd.MultiIndex.from_product([["US"], MONTHS]),
    ],
)
def test_dated_rows_are_put_in_time_order_before_lagging(frame, dates):
    dated = frame.set_axis(dates)
    shuffled = dated.sample(frac=1, random_state=1)
    for x in (shuffled.oil, dated.oil[::-1]):
        sample = prepare_sample(shuffled.stocks, x, lags=1)
        assert sample.dated
        assert_array_equal(sample.x, frame.oil[1:])
        assert_array_equal(sample.controls[:, 0], frame.stocks[:-1])


@pytest.mark.parametrize("wrap", [pd.DataFrame, pl.from_pandas])
def test_a_column_of_dates_orders_a_frame_without_a_date_index(frame, wrap):
    newest_first = frame.assign(day=MONTHS.date)[::-1].reset_index(drop=True)
    sample = prepare_sample("stocks", "oil", wrap(newest_first), lags=1)
    assert_array_equal(sample.controls[:, 0], frame.stocks[:-1])
    assert sample.index[0].date() == datetime.date(2010, 2, 1)


def test_dates_in_no_order_do_not_make_a_cross_section_a_time_series(frame):
    born = np.random.default_rng(0).permutation(MONTHS)
    sample = prepare_sample("stocks", "oil", frame.assign(born=born))
    assert not sample.dated
    assert_array_equal(sample.y, frame.stocks)


def test_repeated_dates_are_an_error_only_with_lags(frame):
    dates = MONTHS[: N // 2]
    stacked = pd.MultiIndex.from_product([["UK", "US"], dates], names=["country", "date"])
    indexed = frame.set_axis(stacked)
    for panel in (indexed.droplevel(0), indexed.reset_index()):
        assert len(prepare_sample("stocks", "oil", panel).y) == N
        with pytest.raises(ValueError, match=r"2010-01-01.*panel.*unit="):
            prepare_sample("stocks", "oil", panel, lags=1)
    assert prepare_sample("stocks", "oil", indexed, cluster="country").cluster.sum() == N // 2


def test_a_row_without_a_date_is_dropped_but_never_lagged_over(frame):
    frame = frame.set_axis(MONTHS.where(np.arange(N) != 3))
    assert_array_equal(prepare_sample("stocks", "oil", frame).y, np.delete(frame.stocks, 3))
    with pytest.raises(ValueError, match="no date in row 3"):
        prepare_sample("stocks", "oil", frame, lags=1)


@pytest.mark.parametrize(
    "other",
    [MONTHS + pd.DateOffset(years=9), pd.period_range("2010", periods=N, freq="Q"), range(N)],
)
def test_indexes_with_nothing_in_common_are_described(frame, other):
    with pytest.raises(ValueError, match=r"share no label.*dates from 2010-01-01"):
        prepare_sample(frame.stocks.set_axis(MONTHS), frame.oil.set_axis(other))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda f: {"x": "oill"}, r"x: data has no column 'oill'\. Did you mean 'oil'"),
        (lambda f: {"controls": ["rate", "VIX"]}, "Did you mean 'vix'"),
        (lambda f: {"x": "stocks"}, "same column"),
        (lambda f: {"controls": "stocks"}, "y and controls are the same column"),
        (lambda f: {"controls": "oil"}, "Duplicate term names: 'oil'"),
        (lambda f: {"controls": {"lag1": f.vix}, "lags": 1}, "Duplicate term names: 'lag1'"),
        (lambda f: {"x": f.oil.mask(f.index == 7, np.inf)}, r"'oil'\) is infinite in row 7\."),
        (lambda f: {"x": np.ones(N - 1)}, r"lengths.*40 rows and x has 39"),
        (lambda f: {"x": f.oil[1:], "weights": np.ones(N)}, "weights has no index"),
        (lambda f: {"x": f.oil.set_axis([0, *range(N - 1)])}, "repeats the label of row 0"),
        (lambda f: {"x": f.to_numpy()}, r"x must be one column.*\(40, 4\)"),
        (lambda f: {"x": [*f.oil[1:], "n/a"]}, r"text such as 'n/a' \(row 39\)"),
        (lambda f: {"x": MONTHS}, "x must be numeric, but holds datetime"),
        (lambda f: {"x": f.oil * 1j}, "holds complex"),
        (lambda f: {"x": [0.1, 0.3 - 0.2] * (N // 2)}, "'x' is constant"),
        (lambda f: {"x": f.oil * np.nan}, r"0 of 40 are complete; x \('oil'\) is missing in 40"),
        (lambda f: {"y": np.zeros(N)}, "'y' is constant"),
        (lambda f: {"weights": 1 - 2 * (f.index > 37)}, "negative in rows 38 and 39"),
        (lambda f: {"weights": np.zeros(N)}, "weights is zero or missing in 40"),
        (lambda f: {"cluster": ["a"] * N}, "two clusters"),
        (lambda f: {"controls": f[["vix", "rate"]].to_numpy().T}, "Transpose"),
        (lambda f: {"lags": 10**5}, r"lags=100,000.*MiB"),
        (lambda f: {"lags": 30}, "Too few rows"),
        (lambda f: {"lags": -1}, "lags must be a whole number"),
        (lambda f: {"data": None}, "data= is needed"),
        (lambda f: {"data": "prices.csv"}, "read_table"),
    ],
)
def test_errors_name_the_argument_column_or_rows(frame, change, message):
    with pytest.raises((ValueError, TypeError), match=message):
        prepare_sample(**{"y": "stocks", "x": "oil", "data": frame} | change(frame))


@pytest.mark.parametrize("scale", [1e-200, 1e-12, 1, 1e15, 1e200])
@pytest.mark.parametrize("offset", [0, 1e6])
@pytest.mark.parametrize("outlier", [False, True])
def test_collinearity_is_judged_apart_from_units_offsets_and_outliers(
    frame, scale, offset, outlier
):
    if outlier:
        frame.loc[3, ["oil", "vix", "rate"]] = 1e9
    controls = (frame[["vix", "rate"]].assign(total=frame.vix + 2 * frame.rate) + offset) * scale
    sample = prepare_sample("stocks", "oil", frame, controls=controls[["vix", "rate"]])
    assert sample.control_names == ("vix", "rate")
    with pytest.raises(ValueError, match=r"^'vix', 'rate' and 'total' are collinear"):
        prepare_sample("stocks", "oil", frame, controls=controls)


def test_a_full_set_of_dummies_is_collinear_but_a_quadratic_trend_is_not(frame):
    year = 1995 + np.arange(N) / 4
    assert prepare_sample("stocks", "oil", frame, controls=[year, year**2]).controls.shape == (N, 2)
    with pytest.raises(ValueError, match=r"^'z1' and 'z2' are collinear"):
        prepare_sample("stocks", "oil", frame, controls=[COUNTS > 3, COUNTS <= 3])


def test_the_habits_of_other_packages_are_told_the_order_of_the_arguments():
    data = pd.DataFrame({"a": [1, 2, 3], "b": [3, 1, 2]})
    with pytest.raises(TypeError, match="frame comes third"):
        prepare_sample(data, "a", "b")
    with pytest.raises(TypeError, match="takes no formula"):
        prepare_sample("a ~ b", data)
