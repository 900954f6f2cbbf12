import subprocess
import sys

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

from qqjax import datasets

LEVELS = np.array([0.05, 0.5, 0.9])


def test_oil_and_stocks_is_monthly_without_gaps_and_holds_known_events():
    data = datasets.oil_and_stocks()
    assert list(data.index) == list(pd.date_range("1987-06", "2018-11", freq="MS"))
    assert data.notna().all(axis=None)
    assert data.stock_return.idxmin() == pd.Timestamp("1987-10")  # the crash
    assert data.stock_return.min() == pytest.approx(-22.6, abs=0.1)
    assert data.oil_change.idxmax() == pd.Timestamp("1990-08")  # the invasion of Kuwait


def test_oil_and_stocks_is_built_without_importing_arch():
    program = (
        "import sys; from qqjax.datasets import oil_and_stocks; "
        "print(*oil_and_stocks().sum(), 'arch' in sys.modules)"
    )
    run = subprocess.run([sys.executable, "-c", program], capture_output=True, check=True)
    *column_sums, is_imported = run.stdout.split()
    assert_allclose([*map(float, column_sums)], [334.04, 107.501645], rtol=1e-12)
    assert is_imported == b"False"


def test_oil_and_stocks_names_the_missing_dependency(monkeypatch):
    monkeypatch.setitem(sys.modules, "arch", None)
    with pytest.raises(ImportError, match="pip install arch"):
        datasets.oil_and_stocks()


def test_engel_gives_the_published_least_squares_line():
    data = datasets.engel()
    assert len(data) == 235
    assert_allclose(np.polyfit(data.income, data.foodexp, 1), [0.4852, 147.475], rtol=1e-4)


def test_audit_delays_have_outliers_about_the_stated_median():
    firms = datasets.audit_delays(100_000, seed=1)
    truth = pd.Series(firms.attrs["coefficients"])
    residual = firms.delay - firms.assign(intercept=1)[truth.index] @ truth
    for _, group in residual.groupby([firms.loss, firms.log_assets > 7]):
        assert group.median() == pytest.approx(0, abs=0.25)
    assert (residual > 50).mean() == pytest.approx(0.05, abs=0.005)


@pytest.mark.parametrize("design", datasets.DESIGNS)
def test_true_intercept_is_the_quantile_of_y_near_each_quantile_of_x(design):
    simulation = datasets.simulate(design, 400_000, seed=1)
    y, x = simulation.data.y, simulation.data.x
    truth = simulation.intercept(LEVELS, [0.2, 0.7])
    for column, tau in zip(truth.T, [0.2, 0.7], strict=True):
        near = y[x.between(*x.quantile([tau - 0.02, tau + 0.02]))]
        assert_allclose([(near <= value).mean() for value in column], LEVELS, atol=0.012)


@pytest.mark.parametrize("design", datasets.DESIGNS)
def test_true_slope_is_the_derivative_of_the_true_intercept(design):
    simulation = datasets.simulate(design, 10)
    step = 1e-5
    low, high = (simulation.intercept([0.1, 0.8], LEVELS + shift) for shift in (-step, step))
    if design == "heteroskedastic":
        density = 0.25
    else:
        density = np.exp(-0.5 * np.array([-1.644854, 0, 1.281552]) ** 2) / np.sqrt(2 * np.pi)
    assert_allclose(
        simulation.slope([0.1, 0.8], LEVELS), (high - low) / (2 * step) * density, atol=1e-5
    )


def test_time_series_designs_are_dated_and_persistent():
    autoregressive = datasets.simulate("autoregressive", 50_000).data
    garch = datasets.simulate("garch", 50_000).data
    assert isinstance(autoregressive.index, pd.DatetimeIndex)
    assert isinstance(garch.index, pd.DatetimeIndex)
    for series in (autoregressive.x, autoregressive.y - 0.5 * autoregressive.x):
        assert series.autocorr() == pytest.approx(0.6, abs=0.02)
    # α(1 − αβ − β²)/(1 − 2αβ − β²), the first autocorrelation of squared GARCH(1,1) errors.
    assert ((garch.y - 0.5 * garch.x) ** 2).autocorr() == pytest.approx(0.179, abs=0.04)


def test_the_seed_fixes_the_sample():
    first, again, other = (datasets.simulate("student", 20, seed).data for seed in (1, 1, 2))
    assert first.equals(again)
    assert not first.equals(other)
