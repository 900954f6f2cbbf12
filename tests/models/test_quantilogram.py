import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import qqjax as qq
from tests.models.linear_oracle import counts_of

GRIDS = {"y_quantiles": [0.5, 0.1, 0.8], "x_quantiles": [0.25, 0.9]}


def series(seed=0, n=250):
    return np.random.default_rng(seed).standard_normal((2, n))


def by_hand(y, x, lag, rows=None):
    rows = np.arange(len(y)) if rows is None else rows
    hits = []
    for values, levels in zip((y[rows], x[rows - lag]), GRIDS.values(), strict=True):
        hits.append(((values[:, None] < np.quantile(values, levels)) * 1.0 - levels)[rows >= lag])
    return hits[0].T @ hits[1] / np.outer(*(np.linalg.norm(each, axis=0) for each in hits))


def test_estimates_and_draws_follow_the_published_formula():
    y, x = series()
    result = qq.cross_quantilogram(y, x, lags=[3, 0, 1], n_boot=40, block_length=4, **GRIDS)
    assert_allclose(result.correlation, [by_hand(y, x, lag) for lag in (3, 0, 1)], atol=1e-12)
    resamples = [np.repeat(np.arange(len(y)), times) for times in counts_of(result, len(y))]
    draws = [[by_hand(y, x, lag, rows) for lag in (3, 0, 1)] for rows in resamples]
    least = np.sqrt((1 - result.correlation**2) / result.n_pairs[:, None, None])
    assert_allclose(result.std_error, np.maximum(np.std(draws, axis=0, ddof=1), least))
    row = result.results.set_index(["lag", "y_quantile", "x_quantile"]).loc[(1, 0.1, 0.9)]
    assert (row.correlation, row.n_pairs) == (result.correlation[2, 1, 1], 249)


def test_it_finds_the_lag_and_the_direction():
    noise, x = series()
    y = np.roll(x, 2) + noise
    result = qq.cross_quantilogram(y, x, lags=4, n_boot=200, **GRIDS)
    assert result.lags[result.correlation[:, 0, 0].argmax()] == 2
    assert result.test().p_value < 0.01
    assert qq.cross_quantilogram(x, y, lags=4, n_boot=200, **GRIDS).test().p_value > 0.05


def test_tails_that_share_no_row_by_chance_are_not_significant():
    options = {"lags": 5, "y_quantiles": 0.05, "x_quantiles": 0.05, "n_boot": 100}
    results = [qq.cross_quantilogram(*series(seed), **options) for seed in range(20)]
    assert np.mean([result.p_value < 0.05 for result in results]) <= 0.07


def test_ties_in_independent_series_make_no_correlation():
    y, x = series(n=5000).round()
    result = qq.cross_quantilogram(y, x, lags=1, y_quantiles=0.65, x_quantiles=0.65, n_boot=0)
    assert abs(result.correlation.item()) < 0.04


def test_dated_series_are_sorted_and_no_lag_spans_a_gap():
    x = pd.Series(series()[1], pd.date_range("2001-01-01", periods=250), name="x")
    y = x.shift(1).rename("y").drop(x.index[100:110])
    result = qq.cross_quantilogram(y[::-1], x, lags=1, y_quantiles=0.5, x_quantiles=0.5, n_boot=0)
    assert result.correlation.item() > 0.95
    assert result.n_pairs.tolist() == [238]


def test_newest_first_rows_do_not_swap_lead_and_lag():
    noise, x = series()
    days = pd.date_range("2001-01-01", periods=250)
    data = pd.DataFrame({"y": np.roll(x, 1) + noise, "x": x})
    expected = by_hand(data.y.to_numpy(), x, 1)
    for dated in (
        data.assign(day=days.strftime("%m/%d/%Y")),
        data.assign(day=days, paid=days + pd.Timedelta(days=3)),
        data.set_axis(pd.RangeIndex(1771, 2021, name="year")),
    ):
        result = qq.cross_quantilogram("y", "x", dated[::-1], lags=1, n_boot=0, **GRIDS)
        assert_allclose(result.correlation[0], expected, atol=1e-12)


def test_a_panels_pairs_lie_within_its_units():
    y, x = series()
    result = qq.cross_quantilogram(y, x, unit=np.arange(250) // 25, lags=[2], n_boot=0, **GRIDS)
    rows = np.flatnonzero(np.arange(250) % 25 >= 2)
    hits = y[rows] < np.quantile(y, 0.1), x[rows - 2] < np.quantile(x, 0.9)
    assert result.correlation[0, 1, 1] == pytest.approx(np.corrcoef(hits)[0, 1])
    assert result.n_pairs.tolist() == [230]


def test_a_series_may_lead_itself():
    y, _ = series()
    result = qq.cross_quantilogram("y", "y", {"y": y}, lags=[1], n_boot=0, **GRIDS)
    assert_allclose(result.correlation[0], by_hand(y, y, 1), atol=1e-12)


def test_a_quantile_with_no_row_below_it_is_nan():
    y, x = series()
    with pytest.warns(qq.QQWarning, match="2 of 6 correlations"):
        result = qq.cross_quantilogram(y.clip(-0.7), x, lags=1, n_boot=0, **GRIDS)
    assert result.status[0, :, 0].tolist() == ["ok", "singular", "ok"]


@pytest.mark.parametrize("lags", [0, [1, 1], [-1], [], 245, 10**12])
def test_bad_lags_are_refused(lags):
    with pytest.raises(ValueError, match="lags"):
        qq.cross_quantilogram(*series(), lags=lags)


def test_the_plots_draw_the_correlations():
    result = qq.cross_quantilogram(*series(), lags=[2, 1], n_boot=40, **GRIDS)
    _, band, bars = qq.plot_cross_quantilogram(result, y_quantiles=0.1, x_quantiles=0.9).data
    assert_allclose(bars.y, result.correlation[::-1, 1, 1])
    assert_allclose(band.y[0], (result.conf_int()[0] - result.correlation)[1, 1, 1])
    [heatmap] = qq.plot_cross_quantilogram_heatmap(result, 1).data
    assert_allclose(heatmap.z, result.correlation[1, [1, 0, 2]])
    assert "stationary bootstrap" in str(result)
