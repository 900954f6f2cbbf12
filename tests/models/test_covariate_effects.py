"""Moderators, formula controls and predictions of `qq_regression`, against a known truth."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.special import ndtri

import qqjax as qq

LEVELS = [0.25, 0.5, 0.75]


def median(x, z, summer):
    return 0.5 * x + 0.3 * x**2 + 0.4 * z + 0.6 * x * (z - 2) + summer


@pytest.fixture(scope="module")
def fit():
    rng = np.random.default_rng(0)
    x, z, noise = rng.standard_normal((3, 4000)) + np.array([[0], [2], [0]])
    season = rng.choice(["autumn", "summer"], 4000)
    y = median(x, z, season == "summer") + 0.2 * noise
    data = pd.DataFrame({"y": y, "x": x, "z": z, "season": season})
    options = {"y_quantiles": LEVELS, "x_quantiles": [0.1, 0.5, 0.9], "n_boot": 0}
    return qq.qq_regression("y", "x", data, controls="C(season)", moderators="z", **options)


def test_the_slope_is_that_at_the_moderators_mean_and_the_interaction_is_found(fit):
    assert_allclose(fit.coefficient - (0.5 + 0.6 * fit.x_values), 0, atol=0.06)
    assert_allclose(fit.term("x:z").coefficient, 0.6, atol=0.06)
    assert_allclose(fit.term("z").coefficient - (0.4 + 0.6 * fit.x_values), 0, atol=0.06)


def test_a_formula_control_recovers_the_shift_of_its_level(fit):
    assert_allclose(fit.term("C(season)[T.summer]").coefficient, 1, atol=0.06)


def test_predictions_match_the_true_conditional_quantiles_and_do_not_extrapolate(fit):
    x = np.array([-1, 0.2, 1.1])
    predicted = fit.predict(x, {"z": 3, "C(season)[T.summer]": 1})
    assert_allclose(predicted, median(x, 3, 1)[:, None] + 0.2 * ndtri(LEVELS), atol=0.08)
    with pytest.warns(UserWarning, match="outside the fitted range"):
        assert fit.predict(5).isna().all(axis=None)
