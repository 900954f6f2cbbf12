import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from qqjax.inputs import transforms
from qqjax.inputs.table import as_table

DAYS = pd.date_range("2020-04-17", periods=5)


def transform(series, kind, argument):
    name = series.name or "level"
    return transforms.transform(name, as_table(series.to_frame(name)), kind, argument)


def test_changes_keep_within_units():
    data = pd.DataFrame({"firm": list("babab"), "year": [2002, 2001, 2001, 2002, 2004]})
    table = as_table(data.assign(sales=[5, 10, 2, 30, 9]))
    with pytest.warns(UserWarning, match=r"'sales'\) is NaN in row 4, because"):
        changes = transforms.transform("sales", table, "difference", "y", unit="firm", time="year")
    assert_allclose(changes, [3, np.nan, np.nan, 20, np.nan])


@pytest.mark.filterwarnings("ignore:The change in x")
def test_changes_follow_time_order_and_never_span_a_gap():
    prices = pd.Series([1, 2, None, 4, 12], DAYS, name="oil")[::-1]
    assert_allclose(transform(prices, "difference", "x")[DAYS], [np.nan, 1, np.nan, np.nan, 8])
    returns = transform(prices, "log_return", "x")
    assert_allclose(np.exp(returns[DAYS]), [np.nan, 2, np.nan, np.nan, 3])
    assert returns.name == "oil"
    assert returns.index.equals(prices.index)


def test_log_return_of_a_negative_price_names_the_date():
    with pytest.raises(ValueError, match=r"'oil'.*-37.*2020-04-20"):
        transform(pd.Series([18, 18, 18, -37, 9], DAYS, name="oil"), "log_return", "x")


@pytest.mark.parametrize("kind", ["difference", "log_return"])
@pytest.mark.parametrize("zeros", [slice(3), slice(-1, None)])
def test_zeros_that_pad_a_series_are_not_taken_for_a_crash(kind, zeros):
    dividends = pd.Series(np.linspace(50, 60, 40), name="dividend")
    dividends.iloc[zeros] = 0
    with pytest.raises(ValueError, match=r"x \('dividend'\) jumps.*missing=0"):
        transform(dividends, kind, "x")


@pytest.mark.parametrize(
    "levels",
    [np.linspace(5, -1, 40).clip(0), np.arange(40) > 9, np.resize([0, 7, 7.1, 7.2], 41)],
    ids=["a rate that reaches zero", "a dummy", "zeros all along"],
)
def test_real_zeros_are_differenced(levels):
    assert_allclose(transform(pd.Series(levels), "difference", "x")[1:], np.diff(1.0 * levels))
