"""The Wald statistic, the panel errors and the unit-root guard, against outside computations."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy import signal, stats
from statsmodels.api import OLS, add_constant
from statsmodels.stats.sandwich_covariance import cov_cluster_2groups
from statsmodels.tsa.stattools import adfuller, coint

import qqjax as qq
from qqjax.inference import unit_roots
from tests.oracle import linear_program


def test_causality_wald_statistic_matches_the_asymptotic_formula():
    rng = np.random.default_rng(0)
    x, noise = rng.normal(size=(2, 1000))
    y = noise + 0.2 * np.roll(x, 1) - 0.15 * np.roll(x, 2)
    quantiles = np.array([0.3, 0.5])
    results = qq.quantile_causality(y, x, lags=2, quantiles=quantiles, n_boot=199).results

    lags = np.column_stack([x[1:-1], x[:-2], y[1:-1], y[:-2]])
    design = add_constant(lags)
    precision = np.linalg.inv(np.linalg.inv(design.T @ design)[1:3, 1:3])
    for quantile, statistic in zip(quantiles, results.wald_statistic, strict=True):
        slopes = linear_program(design, y[2:], np.ones(998), quantile)[1:3]
        variance = quantile * (1 - quantile) / stats.norm.pdf(stats.norm.ppf(quantile)) ** 2
        assert statistic == pytest.approx(slopes @ precision @ slopes / variance, rel=0.35)
    assert_allclose(results.wald_critical_value, stats.chi2.ppf(0.95, 2), rtol=0.25)
    assert (results.wald_p_value < 0.01).all()

    # Exactly: the quadratic form of a smoothed line on the same lags, under the same draws. On
    # 400 rows all of those are refits.
    results = qq.quantile_causality(
        y[:402], x[:402], lags=2, quantiles=quantiles, n_boot=199
    ).results
    options = {"smoothing": "auto", "bootstrap": "pairs", "n_boot": 199}
    line = qq.quantile_regression(y[2:402], lags[:400], quantiles=quantiles, **options)
    for row, statistic in enumerate(results.wald_statistic):
        slopes, covariance = line.params[row, 1:3], np.cov(line.draws[:, row, 1:3].T)
        assert statistic == pytest.approx(slopes @ np.linalg.solve(covariance, slopes), rel=1e-3)


@pytest.mark.parametrize(("unit_scale", "date_scale"), [(0, 0), (1, 0), (0, 1), (1, 1)])
def test_panel_errors_match_the_two_way_cluster_robust_errors(unit_scale, date_scale):
    rng = np.random.default_rng(1)
    unit, date = np.divmod(np.arange(50 * 50), 50)
    shocks = rng.normal(size=(2, 2, 50))
    x, noise = (
        rng.normal(size=(2, 2500))
        + unit_scale * shocks[0][:, unit]
        + date_scale * shocks[1][:, date]
    )
    panel = pd.DataFrame({"y": x + noise, "x": x, "unit": unit, "date": 1950 + date})
    keys = {"unit": "unit", "time": "date", "block_length": 1, "n_boot": 400}
    fit = qq.winsorized_regression("y", "x", panel, limits=0, **keys)

    ols = OLS(panel.y, add_constant(x)).fit()
    expected = np.sqrt(cov_cluster_2groups(ols, unit, date)[0][1, 1])
    assert fit.settings.bootstrap == "panel"
    assert 0.9 < fit.std_error[1] / expected < 1.2


def test_panel_errors_of_a_median_match_the_two_way_sandwich():
    rng = np.random.default_rng(2)
    unit, date = np.divmod(np.arange(40 * 40), 40)
    shocks = 0.6 * rng.normal(size=(2, 2, 40))
    x, noise = rng.normal(size=(2, 1600)) + shocks[0][:, unit] + shocks[1][:, date]
    fit = qq.quantile_regression(
        x + noise, x, unit=unit, time=1950 + date, block_length=1, n_boot=200
    )

    residuals = (
        x + noise - add_constant(x) @ linear_program(add_constant(x), x + noise, np.ones(1600), 0.5)
    )
    centred = x - x.mean()
    scores = (centred * (0.5 - (residuals < 0))).reshape(40, 40)
    variance = (scores.sum(0) ** 2).sum() + (scores.sum(1) ** 2).sum() - (scores**2).sum()
    hessian = stats.norm.pdf(0, scale=residuals.std()) * (centred**2).sum()
    assert 0.8 < fit.std_error[0, 1] / (np.sqrt(variance) / hessian) < 1.3


@pytest.mark.parametrize("ar_coefficients", [(1,), (0.9,), (1.5, -0.5), (1.1, 0.2, -0.4)])
def test_unit_root_statistic_matches_statsmodels(ar_coefficients):
    noise = np.random.default_rng(3).normal(size=300)
    series = signal.lfilter([1], [1, *(-np.array(ar_coefficients))], noise)
    max_lag = 5  # 4·(n / 100)^¼
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        lag_count = adfuller(series, max_lag, "n", "BIC")[2]
        # statsmodels refits on all the rows that the chosen lag allows; this keeps the common ones.
        expected = adfuller(series[max_lag - lag_count :], lag_count, "n", None)[0]
    assert unit_roots._dickey_fuller(series, np.zeros(300, int)) == pytest.approx(expected)


def test_unit_root_guard_agrees_with_the_engle_granger_test():
    rng, verdicts = np.random.default_rng(4), []
    for persistence in np.repeat([1, 0.96, 0.93, 0.9, 0.85], 12):
        x = rng.normal(size=300).cumsum()
        y = x + signal.lfilter([1], [1, -persistence], rng.normal(size=300))
        p_value = coint(y, x, maxlag=5, autolag="bic")[1]
        if not 0.03 < p_value < 0.08:
            verdicts.append((unit_roots.keeps_unit_root(y, x[:, None], None), p_value > 0.05))
    actual, expected = np.array(verdicts).T
    assert 15 < expected.sum() < len(expected) - 15
    # A curved relation may clear a sample that the linear test does not, but never the reverse.
    assert not (actual & ~expected).any()
    assert (expected & ~actual).sum() <= 1
