"""The public call: its options, statuses and side effects."""

import jax
import numpy as np
import pandas as pd
import pytest

import qqjax as qq
from tests import oracle
from tests.fitting import fit_quietly

DATA = qq.datasets.simulate("quadratic", 600, 0).data


def test_the_default_fit_recovers_a_curved_surface():
    fit = fit_quietly("y", "x", DATA, n_boot=64)
    assert fit.terms == ("intercept", "x", "x^2")
    np.testing.assert_allclose(fit.x_values, np.quantile(DATA.x, fit.x_quantiles))
    assert np.abs((fit.coefficient - 0.5 - 0.6 * fit.x_values) / fit.std_error).max() < 3
    assert fit.std_error.max() < 0.4


def test_the_smoothed_fit_meets_its_condition_and_tends_to_the_exact_fit():
    exact = fit_quietly("y", "x", DATA, smoothing=0, n_boot=0)
    for smoothing in (0.3, 1e-2, 1e-4, 1e-6, 1e-12):
        fit = fit_quietly("y", "x", DATA, smoothing=smoothing, n_boot=0)
        assert np.abs(fit.params - exact.params).max() < 30 * smoothing
        assert (fit.smoothing_width > 0).all() or smoothing < 1e-6
        for cell in np.ndindex(fit.status.shape):
            assert oracle.distance_from_optimum(fit, *cell) < 1e-8


def test_the_smoothing_width_is_a_multiple_of_the_residuals_scale():
    fit = fit_quietly("y", "x", DATA, smoothing=0.2, n_boot=0)
    np.testing.assert_allclose(fit.smoothing_width, 0.2 * 0.5, rtol=0.25)


@pytest.mark.parametrize("smoothing", ["auto", 0])
def test_a_wild_x_of_tiny_weight_still_moves_the_slope(smoothing):
    wild = pd.concat([DATA, pd.DataFrame({"y": [0.0], "x": [1e12]})], ignore_index=True)
    options = {"degree": 1, "bandwidth": 0.08, "smoothing": smoothing, "n_boot": 0}
    fit = fit_quietly("y", "x", wild, **options)
    assert oracle.local_problem(fit, 1)[2][-1] < 1e-8
    assert np.abs(fit.coefficient[:, 1]).max() < 1e-6
    assert fit.coefficient[:, 0].max() < -0.01


def test_a_long_sample_is_solved_as_closely():
    data = qq.datasets.simulate("student", 17_000, 0).data
    fit = fit_quietly("y", "x", data, degree=1, n_boot=0)
    assert max(oracle.distance_from_optimum(fit, *cell) for cell in np.ndindex(5, 3)) < 1e-7


def test_a_quadratic_on_two_values_of_x_is_dropped_and_the_slope_stands():
    x = np.tile([0.0, 1.0], 300)
    y = 2 * x + np.random.default_rng(0).normal(size=600)
    fit = fit_quietly(y, x, x_quantiles=(0.5, 0.55), bandwidth=0.3, n_boot=64)
    assert np.isnan(fit.params[..., 2]).all()
    assert np.abs((fit.coefficient - 2) / fit.std_error).max() < 3


def test_cells_that_are_not_ok_are_nan_and_summed_up_in_one_warning():
    with pytest.warns(qq.QQWarning, match='5 of 10 cells are "too_few.*min_obs') as caught:
        fit = fit_quietly(
            "y", "x", DATA, x_quantiles=(0.01, 0.5), method="subset", n_boot=64, quiet=False
        )
    assert [warning.filename.endswith("fitting.py") for warning in caught] == [True]
    for values in (fit.params[:, 0], fit.draws[:, :, 0], fit.r_squared[:, 0], fit.p_value[:, 0]):
        assert np.isnan(values).all()
    assert np.isfinite(fit.p_value[:, 1]).all()


def test_a_singular_draw_is_counted_and_is_not_a_number():
    x = np.r_[np.zeros(97), 1, 2, 3, np.arange(100) + 10]
    y = np.random.default_rng(0).normal(size=200)
    fit = fit_quietly(y, x, method="subset", x_quantiles=(0.5, 0.9), n_boot=64, bootstrap="pairs")
    counts = np.asarray(qq.core.row_counts(jax.random.key(0), 200, 64))
    missed = counts[:, 97:100].sum(axis=1) == 0
    assert missed.any()
    np.testing.assert_array_equal(np.isnan(fit.draws[:, 2, 0, 1]), missed)
    assert fit.failed_draws[2].tolist() == [missed.sum(), 0]


def test_the_summary_warns_of_trending_levels_and_not_of_their_changes():
    levels = DATA.cumsum()
    assert "spurious" in str(fit_quietly("y", "x", levels, n_boot=0))
    for rows in (DATA, DATA.sort_values("x")):
        assert "spurious" not in str(fit_quietly("y", "x", rows.reset_index(drop=True), n_boot=0))


def test_inputs_are_not_modified():
    y, x = DATA.y.to_numpy(copy=True), DATA.x.to_numpy(copy=True)
    fit_quietly(y, x, n_boot=64)
    np.testing.assert_array_equal([y, x], DATA[["y", "x"]].T)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"y_quantiles": [5, 50]}, "0.05"),
        ({"bandwidth": 0}, "bandwidth must be a finite positive"),
        ({"method": "kernal"}, "'kernel'"),
        ({"bandwith": 0.1}, "'bandwidth'"),
        ({"degree": 3}, "degree must be 1 or 2"),
        ({"n_boot": 1}, "n_boot"),
        ({"n_boot": 10**9}, "n_boot.*limit"),
        ({"bootstrap": "cluster"}, "needs cluster="),
        ({"bootstrap": "pairs", "block_length": 5}, "block_length applies only"),
        ({"block_length": 500}, "half of the 600 rows"),
        ({"method": "subset", "bandwidth": "cv"}, "no bandwidth"),
        ({"device": "tpu"}, "device must be"),
    ],
)
def test_a_bad_option_is_an_error_that_names_it(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        qq.qq_regression("y", "x", DATA, **options)
