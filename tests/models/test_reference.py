"""Agreement with R's quantreg 5.94, and with the figures that QuantileOnQuantile 1.0.3 prints."""

import functools

import numpy as np
import pandas as pd
import pytest

import qqjax as qq
from tests import oracle
from tests.fitting import DATA, fit_quietly

RECIPES = {
    "asymmetric_subset": {"method": "subset"},
    "oil_simulated_subset": {"method": "subset"},
    "oil_simulated_kernel": {"degree": 1, "bandwidth": 0.05, "lags": 1},
}


def read(name):
    return pd.read_csv(DATA / f"reference/{name}.csv")


@functools.cache
def fitted(name, **changes):
    grid = read(name).y_quantile.unique()
    n_boot = 2500 if "std_error" in read(name) else 0
    options = {"smoothing": 0, "n_boot": n_boot, **RECIPES[name], **changes}
    data = read(name.rsplit("_", 1)[0])
    return fit_quietly("y", "x", data, y_quantiles=grid, x_quantiles=grid, **options)


@pytest.mark.parametrize("name", RECIPES)
def test_the_exact_fit_matches_quantreg(name):
    fit, reference = fitted(name), read(name)
    columns = {"intercept": "intercept", "coefficient": "x", "lag1": "lag1"}
    for column in reference.columns.intersection(list(columns)):
        ours = fit.term(columns[column]).coefficient.ravel("F")
        np.testing.assert_allclose(ours, reference[column], rtol=0, atol=1e-9)
    losses = [
        oracle.check_loss(*oracle.local_problem(fit, column), theta, fit.params[row, column])
        for column in range(len(fit.x_quantiles))
        for row, theta in enumerate(fit.y_quantiles)
    ]
    np.testing.assert_allclose(np.float64(losses), reference.objective, rtol=1e-8)


@pytest.mark.parametrize("name", ["asymmetric_subset", "oil_simulated_subset"])
def test_the_pseudo_r_squared_and_the_errors_match_quantreg(name):
    ours, reference = fitted(name).results, read(name)
    np.testing.assert_allclose(ours.r_squared, reference.r_squared, rtol=0, atol=1e-10)
    assert (np.abs(ours.std_error / reference.std_error - 1) < 0.1).mean() >= 0.95


def test_the_figures_of_the_r_package_come_out_to_the_printed_digit():
    figures = qq.qq_statistics(fitted("asymmetric_subset")).Value[:9].round(4)
    printed = [0.8204, 0.7868, 0.6102, 1.4603, 0.1375, 0.3289, 0.3232, 0.2083, 0.5270]
    assert figures.tolist() == printed
    oil = fitted("oil_simulated_subset")
    assert qq.qq_statistics(oil).Value[[0, 2, 3]].round(4).tolist() == [-0.0234, -0.0460, -0.0031]
    assert round(oil.coefficient[0, 0], 9) == -0.003145838
    assert round(oil.r_squared[0, 0], 8) == 0.00796267


def test_the_default_smoothing_stays_near_the_exact_slope():
    exact = fitted("asymmetric_subset")
    smoothed = fitted("asymmetric_subset", smoothing="auto", n_boot=0)
    assert np.nanmedian(np.abs(smoothed.coefficient - exact.coefficient) / exact.std_error) < 0.3
