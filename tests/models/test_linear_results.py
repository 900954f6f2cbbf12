"""`cov_params` and `residuals` of the linear fits."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import qqjax as qq

ENGEL = qq.datasets.engel()
DESIGN = np.column_stack([np.ones(len(ENGEL)), ENGEL.income])


def test_bootstrap_covariance_is_that_of_the_draws():
    fit = qq.quantile_regression("foodexp ~ income", ENGEL, quantiles=[0.75, 0.25], n_boot=64)
    covariance = fit.cov_params()
    assert covariance.index.names == ["quantile", "term"]
    expected = np.cov(fit.draws[:, 0, 1], fit.draws[:, 1, 0])[0, 1]
    assert covariance.loc[(0.75, "income"), (0.25, "intercept")] == pytest.approx(expected)
    assert_allclose(np.diag(covariance), fit.std_error.ravel() ** 2)


def test_asymptotic_covariance_has_no_simulation_error():
    # With one density, the covariance is s(θ)·s(θ')·(min(θ, θ') − θθ')·(X'X)⁻¹ (Koenker 2005).
    fit = qq.quantile_regression("foodexp ~ income", ENGEL, quantiles=[0.75, 0.25], se="iid")
    unscaled = np.kron([[3, 1], [1, 3]], np.linalg.inv(DESIGN.T @ DESIGN))
    scale = fit.std_error.ravel() / np.sqrt(np.diag(unscaled))
    assert_allclose(fit.cov_params(), unscaled * np.outer(scale, scale), rtol=1e-9)


def test_covariance_needs_draws_and_is_nan_where_errors_are_withheld():
    with pytest.raises(ValueError, match="cov_params needs bootstrap draws"):
        qq.quantile_regression("foodexp ~ income", ENGEL, n_boot=0).cov_params()
    with pytest.warns(qq.QQWarning, match="too few"):
        fit = qq.winsorized_regression("foodexp ~ income", ENGEL, n_boot=5)
    assert list(fit.cov_params().index) == ["intercept", "income"]
    assert fit.cov_params().isna().all(axis=None)


def test_residuals_are_labelled_by_row_and_quantile():
    data = ENGEL.set_axis(ENGEL.index + 1000).assign(
        income=lambda d: d.income.mask(d.index == 1003)
    )
    fit = qq.quantile_regression("foodexp ~ income", data, quantiles=[0.1, 0.9], n_boot=0)
    assert 1003 not in fit.residuals.index
    intercept, slope = fit.params[1]
    expected = (data.foodexp - intercept - slope * data.income).dropna()
    assert_allclose(fit.residuals.loc[expected.index, 0.9], expected, atol=1e-9)
    assert_allclose((fit.residuals < -1e-9).mean(), [0.1, 0.9], atol=2 / len(data))
    comparison = qq.compare_estimators("foodexp ~ income", ENGEL, n_boot=0)
    assert_allclose(DESIGN.T @ comparison.residuals["OLS"], 0, atol=1e-5)
