"""Lagged x, causality, wavelets, rolling windows and connectedness."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import qqjax as qq
from qqjax.models.causality.kernel import compute_kernel_statistics
from qqjax.models.causality.statistics import rank_statistics
from tests.fitting import DATA

GRID = {"y_quantiles": (0.25, 0.5, 0.75), "x_quantiles": (0.3, 0.7)}


def reference(name, **options):
    return pd.read_csv(DATA / "reference" / f"{name}.csv", **options)


MARKETS = reference("three_markets", index_col="date", parse_dates=True)


def test_x_lag_takes_x_from_earlier_rows_of_the_same_unit():
    fit = qq.qq_regression("stocks", "oil", MARKETS[::-1], x_lag=2, n_boot=0, **GRID)
    by_hand = qq.qq_regression(MARKETS.stocks, MARKETS.oil.shift(2), n_boot=0, **GRID)
    assert_array_equal(fit.params, by_hand.params)
    assert (fit.x_name, fit.sample.dropped) == ("oil_lag2", {"lost to lags": 2})
    panel = pd.concat({"a": MARKETS, "b": MARKETS + 1}, names=["firm"])
    assert qq.qq_regression("oil", "oil", panel, x_lag=1, n_boot=0, **GRID).n_obs == 798


@pytest.mark.parametrize(
    ("outcome", "moment"),
    [
        (lambda x, e: 0.3 * x + e, 1),
        (lambda x, e: 0.3 * x**2 + e, 1),
        (lambda x, e: e * np.exp(0.4 * x), 2),
    ],
)
def test_causality_is_found_in_its_own_direction_only(outcome, moment):
    x, e = np.random.default_rng(0).normal(size=(2, 401))
    y, x = outcome(x[:-1], e[1:]), x[1:]
    result = qq.quantile_causality(y, x, moment=moment, n_boot=199)
    assert result.test().p_value < 0.01
    assert (result.p_value_adjusted >= result.p_value).all()
    assert_array_equal(result.p_value <= 0.05, result.statistic > result.results.critical_value)
    assert qq.quantile_causality(x, y, n_boot=199).test().p_value > 0.05


def test_persistent_pairs_that_share_only_a_date_seldom_show_causality():
    def p_values(seed):
        x, e = (
            pd.DataFrame(np.random.default_rng(seed).normal(size=(200, 2))).ewm(9).mean().T.values
        )
        result = qq.quantile_causality(x + e, x, quantiles=[0.25, 0.5, 0.75], n_boot=99)
        return [result.test(name).p_value for name in ("rank", "kernel", "wald")]

    assert (np.mean(np.array([*map(p_values, range(40))]) < 0.05, axis=0) < 0.16).all()


def test_the_kernel_statistic_is_the_published_double_sum_at_every_shift():
    y, own, past = np.random.default_rng(0).normal(size=(3, 500))
    levels, apart = np.array([0.3, 0.6]), 1 - np.eye(500)

    def kernel(values, width):
        return np.exp(-0.5 * ((values[:, None] - values) / (width * values.std())) ** 2) * apart

    weights = kernel(own, (4 / 1500) ** 0.2)
    hits = ((weights * (y < y[:, None])).sum(axis=1) / weights.sum(axis=1))[:, None] < levels
    errors, width = hits - hits.mean(axis=0), 500 ** (-1 / 6)
    shifts = np.array([0, 7, 480])
    for shift, found in zip(
        shifts, compute_kernel_statistics(y, own[None], past[None], levels, shifts), strict=True
    ):
        both = kernel(own, width) * kernel(np.roll(past, -shift), width)
        expected = np.diag(errors.T @ both @ errors) / np.sqrt(2 * (both**2).sum())
        assert_allclose(found, expected / (levels * (1 - levels)), atol=1e-3)


def test_the_rank_statistic_is_n_times_a_partial_r_squared_at_every_shift():
    from scipy import stats

    hits, own, past = np.random.default_rng(0).normal(size=(3, 1, 120))
    found = rank_statistics(hits, own, past, np.array([0.5]), np.array([0, 9]), 0)[0][:, 0]
    for shift, statistic in zip((0, 9), found, strict=True):
        scores = np.roll(stats.norm.ppf((stats.rankdata(past) - 0.5) / 120), -shift)
        design = np.column_stack([np.ones(120), own[0], scores, scores**2])
        short, long = (np.linalg.lstsq(design[:, :k], hits[0])[1][0] for k in (2, 4))
        assert_allclose(statistic, 120 * (1 - long / short))


def test_causality_refuses_a_panel_and_leaves_untestable_quantiles_nan():
    with pytest.raises(ValueError, match="a panel of 2 units"):
        qq.quantile_causality("stocks", "oil", pd.concat({"a": MARKETS, "b": MARKETS}))
    with pytest.warns(qq.QQWarning, match="1 of the quantiles cannot be tested"):
        result = qq.quantile_causality("stocks", "oil", MARKETS, quantiles=[0.001, 0.5])
    assert_array_equal(np.isnan(result.p_value), [True, False])


def test_wavelet_bands_match_waveslim_and_add_up_for_any_length():
    expected = reference("wavelet_oil", index_col="date", parse_dates=True)
    pd.testing.assert_frame_equal(qq.wavelet_bands(MARKETS.oil[::-1]), expected, atol=1e-10)
    odd = MARKETS.oil[:101].to_numpy()
    assert_allclose(qq.wavelet_bands(odd, 3, "d4").sum(axis=1), odd, atol=1e-12)
    haar = qq.wavelet_bands(odd, 1, "haar").D1[1:-1]
    assert_allclose(haar, -np.diff(odd, 2) / 4, atol=1e-12)
    with pytest.raises(ValueError, match="without gaps"):
        qq.wavelet_bands(MARKETS.oil.mask(MARKETS.index.month == 3))


def test_an_effect_in_one_band_is_found_there():
    y, x = np.random.default_rng(1).normal(size=(2, 1000))
    y += qq.wavelet_bands(x).D1.to_numpy()
    fits = qq.qq_by_scale(y, x, n_boot=100, **GRID)
    assert [fit.test("zero").p_value < 0.05 for fit in fits.values()] == [True, False, False]
    assert [fit.settings.block_length for fit in fits.values()] == [15, 32, 64]
    assert_allclose(fits["medium"].sample.x, qq.wavelet_bands(x)[["D3", "D4"]].sum(axis=1))
    with pytest.raises(ValueError, match="looks ahead"):
        qq.qq_by_scale(y, x, lags=1)
    with pytest.warns(qq.QQWarning, match="errors need 320 rows"):
        assert not len(qq.qq_by_scale(y[:200], x[:200], bands={"slow": "D5"}, **GRID)["slow"].draws)


def test_any_window_equals_the_fit_of_its_rows_alone(backend):
    options = {"degree": 1, "n_boot": 64, "y_quantiles": (0.1, 0.25, 0.5, 0.75, 0.9)}
    rolling = qq.qq_rolling("stocks", "oil", MARKETS[::-1], 300, 7, **options)
    assert list(rolling) == list(MARKETS.index[301::7])
    for number in (0, 5, 14):
        rows = MARKETS[: rolling.dates[number]].tail(300)
        alone = qq.qq_regression("stocks", "oil", rows, **options)
        assert_allclose(rolling.coefficient[number], alone.coefficient, atol=1e-8)
        assert_allclose(rolling[str(rows.index[-1].date())].std_error, alone.std_error, rtol=1e-6)
    path = rolling.path((None, (0, 0.3)))
    assert_allclose(
        path.iloc[-1][["estimate", "lower"]],
        [*map(vars(alone.average((None, (0, 0.3)))).get, ("estimate", "lower"))],
    )


def test_the_windows_of_a_ragged_panel_hold_whole_dates():
    panel = pd.concat({"a": MARKETS[:200], "b": MARKETS[60:200] * 2}, names=["firm"])
    rolling = qq.qq_rolling("stocks", "oil", panel, 100, 50, lags=1, n_boot=0, **GRID)
    rows = panel[panel.index.get_level_values("date").isin(MARKETS.index[49:150])]
    alone = qq.qq_regression("stocks", "oil", rows, lags=1, n_boot=0, **GRID)
    assert_allclose(rolling.params[0], alone.params, atol=1e-8)


def test_the_spillover_table_matches_r():
    result = qq.quantile_connectedness(MARKETS, lags=2, n_shifts=0)
    expected, found = reference("connectedness_table"), result.results
    assert_array_equal(found[["quantile", "to", "from"]], expected[["quantile", "to", "from"]])
    assert_allclose(found.share, expected.share, atol=1e-9)
    assert_allclose(result.net.sum(axis=-1), 0, atol=1e-9)
    assert np.isnan(result.p_value).all()


@pytest.mark.parametrize("window", [None, 200])
def test_the_grid_of_connectedness_matches_r_across_tasks(window):
    result = qq.qq_connectedness("stocks", "oil", MARKETS, window=window, n_shifts=0)
    expected = reference("connectedness_pairs", parse_dates=["last_date"])
    expected = expected[expected.window == (window or 0)]
    keys = expected[["last_date", "y_quantile", "x_quantile"]].itertuples(index=False, name=None)
    found = result.results.set_index(["date", "y_quantile", "x_quantile"]).loc[[*keys]]
    assert_allclose(found[["total", "net"]], expected[["total", "net_y"]], atol=1e-9)


def test_independent_series_look_connected_in_the_tails_and_the_baseline_says_so():
    apart = qq.qq_connectedness(*np.random.default_rng(0).normal(size=(2, 400)))
    assert apart.total[0, 0, 0] > 60
    assert_allclose(apart.total, apart.total_if_independent, atol=9)
    assert (apart.p_value < 0.05).mean() < 0.2
    linked = qq.qq_connectedness("stocks", "oil", MARKETS)
    assert linked.p_value[0, 2, 2] == 0.01


def test_a_window_in_which_a_series_stands_still_is_nan():
    data = MARKETS.assign(gold=MARKETS.gold.where(np.arange(400) > 120, 0))
    with pytest.warns(qq.QQWarning, match="totals are NaN"):
        result = qq.quantile_connectedness(data, 0.5, window=100, n_shifts=0)
    assert np.isnan(result.total[:20]).all()
    assert np.isfinite(result.total[130:]).all()


def test_connectedness_shows_a_progress_bar_on_request(capsys):
    qq.quantile_connectedness(MARKETS, 0.5, n_shifts=2, verbose=True)
    assert "Connectedness: 100%" in capsys.readouterr().err
