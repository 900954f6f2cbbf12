"""Several series, their differences and means, changes, and the first table."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import qqjax as qq

GRID = {"y_quantiles": (0.25, 0.5, 0.75), "x_quantiles": (0.3, 0.7), "n_boot": 200}


def markets(n=400, seed=0):
    """a and b have one slope and nearly the same errors."""
    x, common, a, b = np.random.default_rng(seed).normal(size=(4, n))
    columns = {"a": 0.5 * x + common + 0.1 * a, "b": 0.5 * x + common + 0.1 * b, "x": x}
    return pd.DataFrame(columns, pd.date_range("1980", periods=n, freq="MS"))


def test_each_series_is_fitted_alone_on_its_own_rows_and_under_its_own_name():
    data = markets()
    data.iloc[:50, 1] = np.nan
    fits = qq.qq_by_series(["a", "b"], "x", data, **GRID)
    assert_array_equal(fits["b"].draws, qq.qq_regression("b", "x", data, **GRID).draws)
    assert [(fit.y_name, fit.n_obs) for fit in fits.values()] == [("a", 400), ("b", 350)]
    assert list(fits.results.series.unique()) == ["a", "b"]
    assert list(qq.qq_by_series(data.x, data[["a", "b"]], **GRID)) == ["a", "b"]
    pairs = qq.qq_by_series(["a", "b"], ["x", "a"], data, **GRID)
    assert list(pairs) == [("a", "x"), ("b", "x"), ("b", "a")]


def test_a_list_of_columns_points_to_the_right_call_and_a_misspelt_one_is_an_error():
    with pytest.raises(ValueError, match="qq_by_series"):
        qq.qq_regression(["a", "b"], "x", markets())
    with pytest.raises(ValueError, match="no column 'c'"):
        qq.qq_by_series(["a", "c"], "x", markets())


def test_the_table_gives_each_finding_and_says_a_shared_note_once():
    data = markets().assign(b=lambda d: -d.b)
    text = str(qq.qq_by_series(["a", "b"], "x", data, **GRID))
    assert all(word in text for word in ("positive", "negative", "stationary"))
    with pytest.warns(qq.QQWarning):
        text = str(qq.qq_by_series(["a", "b"], "x", data, **GRID | {"n_boot": 10}))
    assert text.count("withheld") == 1


@pytest.mark.parametrize("late", [0, 10])
@pytest.mark.parametrize("clustered", [False, True])
def test_a_difference_allows_for_shared_dates_and_clusters(late, clustered):
    data = markets()
    data.iloc[:late, 1] = np.nan
    cluster = np.arange(400) // 10 if clustered else None
    fits = qq.qq_by_series(["a", "b"], "x", data, cluster=cluster, **GRID)
    gap = fits.difference("a", "b")
    assert_allclose(gap.coefficient, fits["a"].coefficient - fits["b"].coefficient)
    # Independent draws would give about 1.4 times one surface's error.
    assert (gap.std_error < 0.65 * fits["a"].std_error).all()
    assert "a less b" in str(gap)


def test_two_periods_are_independent_even_if_their_rows_are_alike():
    data = markets(200)
    twice = pd.concat([data, data.shift(200, freq="MS")])
    fits = qq.qq_by_group("a", "x", twice, np.repeat(["before", "after"], 200), **GRID)
    gap = fits.difference("before", "after")
    assert_allclose(gap.coefficient, 0, atol=1e-12)
    assert_allclose(gap.std_error, np.sqrt(2) * fits["after"].std_error, rtol=0.2)


def test_a_real_difference_is_found_and_the_mean_group_surface_is_the_mean():
    fits = qq.qq_by_series(["a", "b"], "x", markets().assign(b=lambda d: d.b + 0.2 * d.x), **GRID)
    assert fits.difference("b", "a").test("zero").p_value < 0.01
    mean = fits.average()
    assert_allclose(mean.coefficient, (fits["a"].coefficient + fits["b"].coefficient) / 2)
    assert_allclose(mean.std_error, fits["a"].std_error, rtol=0.25)  # little is gained from a twin
    with pytest.raises(ValueError, match="derived"):
        qq.qq_validation(mean.denoised())


def test_changes_keep_labels_and_years_and_stay_within_units():
    data = pd.DataFrame({"firm": [*"aaabbb"], "year": [2001, 2000, 2002] * 2})
    data["sales"] = [2.0, 1, 6, 10, 5, 20]
    returns = qq.changes(data, "return", unit="firm")
    assert_allclose(returns.sales, [1, np.nan, 2, 1, np.nan, 1])
    pd.testing.assert_frame_equal(returns[["firm", "year"]], data[["firm", "year"]])
    two = qq.changes(data, "log_return", 2, unit="firm").sales
    assert_allclose(two, np.log([np.nan, np.nan, 6, np.nan, np.nan, 4]))
    with pytest.raises(ValueError, match="unit='firm'"):
        qq.changes(data, "difference")
    oil = markets().x
    pd.testing.assert_series_equal(qq.changes(oil[::-1], "difference"), oil.diff()[::-1])


def test_the_first_table_has_the_usual_figures_and_tells_a_random_walk():
    data = markets().assign(walk=lambda d: d.x.cumsum(), flat=1.0, name="text")
    data.iloc[:7, 0] = np.nan
    table = qq.describe(data[::-1]).results.set_index("variable")
    own = data.a.dropna()
    expected = [393, 7, own.mean(), own.std(), stats.skew(own), stats.kurtosis(own) + 3]
    assert_allclose(table.loc["a"].iloc[:6], expected)
    assert_allclose(table.jarque_bera["a"], stats.jarque_bera(own).statistic)
    assert table.adf_p_value["x"] < 0.01 < 0.1 < table.adf_p_value["walk"]
    assert table.bds_p_value["walk"] < 0.01 < table.bds_p_value["x"]
    assert list(table.index) == ["a", "b", "x", "walk", "flat"]
    assert np.isnan(table.adf["flat"])
    assert qq.describe(data, unit=np.arange(400) % 2).results.adf.isna().all()
