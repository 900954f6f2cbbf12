"""Fixed effects, against least squares on dummies and against resampling the whole procedure."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import qqjax as qq
from qqjax.engine.counts import Scheme, count_chunks, drawn_sums
from qqjax.inputs.effects import bends

GRID = {"y_quantiles": (0.25, 0.5, 0.75), "x_quantiles": (0.2, 0.5, 0.8)}


def panel(n_units=40, n_dates=15, between=1.0, seed=0):
    rng = np.random.default_rng(seed)
    firm, year = np.indices((n_units, n_dates)).reshape(2, -1)
    mean = between * rng.normal(size=n_units)[firm]
    x = mean + rng.normal(size=len(firm))
    y = 3 * mean + 0.5 * x + 0.5 * rng.normal(size=len(firm))
    return pd.DataFrame({"firm": firm, "year": 2000 + year, "x": x, "y": y})


def test_the_effects_are_those_of_weighted_least_squares_with_dummies_and_a_spline():
    data = panel().sample(frac=0.8, random_state=0).sort_values(["year", "firm"])
    weights = np.random.default_rng(1).uniform(0.5, 2, len(data))
    options = {"fixed_effects": ["firm", "year"], "weights": weights, "unit": "firm", "n_boot": 0}
    fit = qq.qq_regression("y", "x", data, **options, **GRID)
    dummies = pd.get_dummies(data[["firm", "year"]].astype(str)).to_numpy(float)
    design = np.column_stack([dummies, data.x, bends(data.x.to_numpy())]) * weights[:, None] ** 0.5
    effects = dummies @ np.linalg.lstsq(design, data.y * weights**0.5)[0][: dummies.shape[1]]
    assert_allclose(
        fit.sample.y, data.y - effects + np.average(effects, weights=weights), atol=1e-7
    )


def test_a_curved_surface_is_recovered_from_more_units_than_there_may_be_terms():
    data = panel(300, 20)
    data["y"] += 0.3 * data.x**2
    fit = qq.qq_regression("y", "x", data, fixed_effects="firm", n_boot=0, **GRID)
    assert_allclose(fit.coefficient - 0.6 * fit.x_values, 0.5, atol=0.12)
    assert "300 fixed effects (firm)" in " ".join(str(fit).split())


@pytest.mark.parametrize("options", [{"unit": "firm"}, {"cluster": "firm"}, {"bootstrap": "pairs"}])
def test_errors_allow_for_the_first_step(options):
    # Nine tenths of x's variance lies between firms, so errors that ignored it would be a third.
    def fit(seed, **more):
        data = panel(between=3, seed=seed)
        return qq.quantile_regression("y ~ x", data, fixed_effects="firm", **options, **more)

    spread = np.std([fit(seed, n_boot=0).params[0, 1] for seed in range(60)])
    first = fit(0, n_boot=200)
    assert_allclose([first.std_error[0, 1], first.ols.std_error[1]], spread, rtol=0.35)


@pytest.mark.parametrize("name", ["pairs", "cluster", "stationary", "panel"])
def test_sums_under_draws_use_the_bootstraps_own_counts(name):
    cluster, dates = np.arange(60) % 6, np.arange(60) // 6
    scheme = Scheme(name, 3, 2.0, cluster, None if name == "pairs" else dates)
    values = np.random.default_rng(0).normal(size=(2, 3, 60))
    counts = np.concatenate([*count_chunks(scheme, 60, 7)]) / (2 if name == "panel" else 1)
    assert_allclose(drawn_sums(scheme, values, 7), np.einsum("bn,kmn->bkm", counts - 1, values))


def test_intervals_allow_for_the_bias_of_a_short_panel():
    data = panel(3000, 5)
    noise = np.random.default_rng(2).normal(size=len(data))
    data["x"] = np.tanh(data.x)
    data["y"] = data.firm % 7 + (1 + 0.6 * data.x) * noise
    options = {"quantiles": 0.9, "fixed_effects": "firm", "unit": "firm", "n_boot": 60}
    fit = qq.quantile_regression("y ~ x", data, smoothing="auto", **options)
    assert fit.params[0, 1] < 0.6 * 1.2816 - 0.08
    assert fit.conf_int()[1][0, 1] > 0.6 * 1.2816


def test_lone_rows_are_dropped_and_what_the_effects_absorb_is_refused():
    data = panel()
    lone = pd.concat([data, pd.DataFrame({"firm": [99], "year": [2001], "x": [0.0], "y": [9.0]})])
    fit = qq.qq_regression("y", "x", lone, fixed_effects="firm", n_boot=0, **GRID)
    assert fit.sample.dropped == {"alone in a level of the fixed effects": 1}
    with pytest.raises(ValueError, match="'age' does not vary within the levels of firm"):
        qq.qq_regression(
            "y", "x", data.assign(age=data.firm**2), controls="age", fixed_effects="firm"
        )
    with pytest.raises(ValueError, match="cannot allow for"):
        qq.quantile_regression("y ~ x", data, fixed_effects="firm", se="nid")


def test_a_lag_of_y_in_a_short_panel_gets_a_note_and_few_units_keep_their_errors():
    options = {"fixed_effects": "firm", "unit": "firm", "n_boot": 40, **GRID}
    assert "too low" in qq.qq_regression("y", "x", panel(), lags=1, **options).notes[0]
    assert not qq.qq_regression("y", "x", panel(3, 150), **options).withheld


def test_effects_of_dates_take_up_a_trend_that_the_units_share():
    data = panel(12, 60)
    walks = np.random.default_rng(0).normal(size=(60, 2)).cumsum(axis=0)
    data[["y", "x"]] += walks[data.year - 2000]
    options = {"unit": "firm", "n_boot": 40}
    with pytest.warns(qq.QQWarning, match="random walk"):
        qq.quantile_regression("y ~ x", data, fixed_effects="firm", **options)
    fit = qq.quantile_regression("y ~ x", data, fixed_effects=["firm", "year"], **options)
    assert abs(fit.params[0, 1] - 0.5) < 3 * fit.std_error[0, 1] < 0.2
