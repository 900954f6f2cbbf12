import pickle
from dataclasses import replace

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import qqjax as qq
from tests.output.made_up import surface, table, with_a_sample

X = np.array([-0.6, 0.0, 0.45])


def truth(theta, x, lag, vix, size):
    return theta + 0.5 * x + 0.3 * x**2 + 0.2 * lag - 0.1 * vix + 0.7 * size + 0.4 * x * size


@pytest.fixture(scope="module")
def fit():
    """Every column holds the exact expansion of `truth` at its own x_τ."""
    fit = with_a_sample(lags=1, controls="vix", moderators="size")
    theta, at, mean = np.c_[fit.y_quantiles], fit.x_values, fit.sample.moderators.mean()
    terms = (truth(theta, at, 0, 0, 0), 0.5 + 0.6 * at + 0.4 * mean, 0.2, -0.1, 0.7 + 0.4 * at)
    return replace(fit, params=np.stack(np.broadcast_arrays(*terms, 0.4, 0.3), axis=-1))


def test_controls_come_by_name_or_in_order(fit):
    new = pd.DataFrame({"size": [4, 5, 7], "lag1": [1, 0, -1], "vix": [18, 20, 25], "other": 0})
    expected = truth(np.c_[fit.y_quantiles], X, *new[["lag1", "vix", "size"]].T.to_numpy()).T
    assert_allclose(fit.predict(X, new), expected)
    assert_allclose(fit.predict(X, new[["lag1", "vix", "size"]].to_numpy()), expected)
    assert_allclose(fit.predict(X[0], new.iloc[0]), expected[:1])


def test_controls_that_are_not_given_are_held_at_their_means(fit):
    lag, vix = fit.sample.controls.mean(axis=0)
    size, theta = fit.sample.moderators.mean(), np.c_[fit.y_quantiles]
    assert_allclose(fit.predict(X), truth(theta, X, lag, vix, size).T)
    assert_allclose(fit.predict(X, {"vix": 30}), truth(theta, X, lag, 30, size).T)


def test_labelled_controls_are_matched_to_x_by_label(fit):
    x, vix = pd.Series(X, list("abc")), pd.Series([10, 20, 30], list("abc"), name="vix")
    predicted = fit.predict(x, vix[::-1])
    assert list(predicted.index) == list("abc")
    assert_allclose(predicted, fit.predict(X, {"vix": [10, 20, 30]}))


@pytest.mark.parametrize(
    ("controls", "message"),
    [
        ({"VIX": 1}, "Did you mean 'vix'"),
        (np.ones((3, 2)), "needs 3 columns"),
        ({"vix": [1, 2]}, "same length"),
    ],
)
def test_wrong_controls_are_refused(fit, controls, message):
    with pytest.raises(ValueError, match=message):
        fit.predict(X, controls)


def test_a_whole_frame_in_place_of_x_is_told_where_it_goes(fit):
    with pytest.raises(TypeError, match="values of oil alone"):
        fit.predict(table())


def seasonal(**options):
    """A fit whose k-th term has the coefficient k, and its data."""
    data = table().assign(season=np.resize(["spring", "summer", "winter"], 200))
    fit = with_a_sample(data, degree=1, **options)
    return replace(fit, params=fit.params * np.arange(len(fit.terms))), data


@pytest.mark.parametrize(
    "options",
    [
        {"controls": ["vix", "season"]},
        {"controls": "center(np.log(vix)) + C(season)"},
        {"controls": "vix + I(vix**2)", "moderators": "season"},
    ],
    ids=str,
)
def test_raw_categories_and_formula_variables_are_encoded_as_in_the_fit(options):
    fit, data = seasonal(**options)
    rows = [7, 5, 4]  # without a spring, the reference level
    expected = fit.predict(X, fit.sample.covariates[rows])
    new = data.iloc[rows]
    assert_allclose(pickle.loads(pickle.dumps(fit)).predict(X, new), expected)
    assert_allclose(fit.predict(X, pl.from_pandas(new)), expected)
    assert_allclose(fit.predict(pd.Series(X, new.index), data), expected)
    assert_allclose(fit.predict(X[0], new.iloc[0]), expected[:1])
    assert_allclose(fit.predict(X[0], {"vix": new.vix.iloc[0], "season": "summer"}), expected[:1])
    with pytest.raises(ValueError, match="'autumn', a level that the fit has not seen"):
        fit.predict(X, new.assign(season="autumn"))


def test_a_formula_needs_all_its_variables_but_other_controls_take_their_means():
    fit, data = seasonal(controls=["size", "np.log(vix) + C(season)"])
    new = {"vix": 20, "season": "winter"}
    assert_allclose(fit.predict(X, new), fit.predict(X, [data["size"].mean(), np.log(20), 0, 1]))
    with pytest.raises(ValueError, match="season"):
        fit.predict(X, {"vix": 20})


def test_a_loaded_result_asks_for_the_encoded_names(tmp_path):
    fit, _ = seasonal(controls="season")
    fit.save(tmp_path / "fit.npz")
    loaded = qq.load(tmp_path / "fit.npz")
    with pytest.raises(ValueError, match=r"cannot encode 'season'.*season\[T.summer\]"):
        loaded.predict(X, {"season": "winter"})
    dummies = {"season[T.summer]": 0, "season[T.winter]": 1}
    assert_allclose(loaded.predict(X, dummies), fit.predict(X, {"season": "winter"}))


def test_outside_the_fitted_range_is_nan_with_one_warning(fit):
    with pytest.warns(UserWarning, match="2 of the 5 values of oil") as caught:
        predicted = fit.predict([-9, fit.x_values[0], fit.x_values[-1], 9, np.nan])
    assert [warning.filename for warning in caught] == [__file__]
    assert_array_equal(predicted.isna().sum(axis=1), [5, 0, 0, 5, 5])


def steps(method):
    """A fit whose column k is the constant k."""
    fit = with_a_sample(method=method, degree=1)
    return replace(fit, params=np.zeros((5, 7, 2)) + np.c_[np.arange(7), np.zeros(7)])


def test_neighbouring_columns_are_blended_by_distance():
    fit = steps("kernel")
    assert_allclose(fit.predict(0.75 * fit.x_values[2] + 0.25 * fit.x_values[3]), 2.25)


def test_a_subset_fit_uses_the_narrowest_subset_that_holds_x():
    fit = steps("subset")
    points = [fit.sample.x.min(), fit.x_values[2], fit.x_values[2] + 1e-6]
    assert_allclose(fit.predict(points)[0.5], [0, 2, 3])


def test_quantiles_never_cross_and_failed_cells_stay_nan():
    fit = surface(y_quantiles=[0.9, 0.1, 0.5, 0.3], x_quantiles=[0.5], x_values=[0])
    params = np.array([[1, 0], [3, 0], [np.nan, np.nan], [2, 0]])[:, None]
    assert_array_equal(replace(fit, params=params).predict(0), [[3, 1, np.nan, 2]])


def test_a_control_that_a_cell_dropped_cannot_be_predicted_for():
    data = table().assign(crisis=lambda frame: 1.0 * (frame.oil < -1.5))
    fit = with_a_sample(data, degree=1, controls="crisis")
    params = fit.params.copy()
    params[:, 3:, 2] = np.nan
    predicted = replace(fit, params=params).predict(fit.x_values[[0, 5, 5]], [1, 0, 1])
    assert_allclose(predicted[0.5], [2, 1, np.nan])


def test_a_real_fit_predicts_the_quantiles_that_made_its_data():
    data = table(4000)
    noise = np.random.default_rng(5).uniform(size=4000)
    data["stocks"] = truth(noise, data.oil, 0, data.vix, data["size"])
    levels = np.array([0.2, 0.5, 0.8])
    fit = qq.qq_regression(
        "stocks", "oil", data, y_quantiles=levels, controls="vix", moderators="size", n_boot=0
    )
    expected = truth(np.c_[levels], X, 0, 21, 4).T
    assert_allclose(fit.predict(X, {"vix": 21, "size": 4}), expected, atol=0.06)


@pytest.mark.parametrize("extrapolation", ["linear", "constant"])
def test_extrapolation_follows_the_tangent_or_keeps_the_value_at_the_end(fit, extrapolation):
    ends, excess, theta = fit.x_values[[0, -1]], np.array([-2, 3]), np.c_[fit.y_quantiles]
    slopes = (0.5 + 0.6 * ends + 0.4 * 4) * (extrapolation == "linear")
    expected = truth(theta, ends, 1, 20, 4) + slopes * excess
    controls = {"lag1": 1, "vix": 20, "size": 4}
    assert_allclose(fit.predict(ends + excess, controls, extrapolation=extrapolation), expected.T)
    with pytest.raises(ValueError, match="extrapolation"):
        fit.predict(0, extrapolation="spline")


def test_a_singular_column_is_left_out_of_the_blend():
    noise, error = np.random.default_rng(0).normal(size=(2, 1000))
    x = np.maximum(noise + 0.25, 0)
    with pytest.warns(qq.QQWarning):
        fit = qq.qq_regression(x + error, x, y_quantiles=[0.25, 0.75], n_boot=0)
    at_zero = fit.x_values == 0
    assert set(fit.status[0, at_zero]) == {"singular", "ok"}
    assert_allclose(fit.predict([0]), [np.nanmean(fit.params[:, at_zero, 0], axis=1)])


def test_unnamed_terms_are_not_assumed_to_be_controls():
    arrays = np.ones((1, 2, 3)), 0.5, [0.3, 0.7]
    with pytest.raises(ValueError, match="term_2 holds controls or the quadratic"):
        qq.QQResult.from_arrays(*arrays, x_values=[0, 1]).predict(0.5, [0])
    named = qq.QQResult.from_arrays(*arrays, x_values=[0, 1], terms=["intercept", "x", "x^2"])
    assert_allclose(named.predict(0.5), 1.25)
