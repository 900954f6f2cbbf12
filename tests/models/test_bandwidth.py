"""Tuned bandwidths and the sensitivity table. One shape of problem serves every test."""

import numpy as np
import pandas as pd
import pytest

import qqjax as qq
from qqjax.engine.counts import Scheme
from qqjax.fitting.held_out import comparable_losses, fold_labels
from qqjax.inputs.prepare import prepare_sample

N = 250
X, Z, NOISE = np.random.default_rng(0).normal(size=(3, N))
STRAIGHT, WAVY = X + 0.5 * NOISE, np.sin(4 * X) + 0.1 * NOISE
RULE = qq.core.default_bandwidth(N)
OPTIONS = {"y_quantiles": [0.2, 0.5, 0.8], "x_quantiles": [0.2, 0.5, 0.9], "degree": 1, "n_boot": 0}
both_rules = pytest.mark.parametrize("rule", ["cv", "gradient"])


def fit(y, bandwidth, x=X, z=Z, **options):
    options = OPTIONS | {"bootstrap": "pairs"} | options
    return qq.qq_regression(y, x, controls=z[:, None], bandwidth=bandwidth, **options)


def spoilt(values):
    return np.where(np.arange(N) == np.abs(X).argmin(), 1e12, values)


@both_rules
def test_a_wavy_curve_gets_a_narrow_bandwidth_and_a_line_a_wide_one(rule):
    wavy = fit(WAVY, rule)
    lines = X + 0.5 * np.random.default_rng(1).normal(size=(5, N))
    assert wavy.bandwidth < 0.6 * RULE
    assert np.median([fit(y, rule).bandwidth for y in lines]) > RULE
    assert wavy.settings.bandwidth_rule == rule
    np.testing.assert_array_equal(wavy.params, fit(WAVY, wavy.bandwidth).params)


def test_descent_ends_near_the_best_of_the_grid():
    y = np.sin(2 * X) + 0.3 * NOISE
    assert fit(y, "gradient").bandwidth == pytest.approx(fit(y, "cv").bandwidth, rel=0.2)


@both_rules
def test_units_one_outlier_and_a_single_tau_hardly_move_the_choice(rule):
    y = np.sin(2 * X) + 0.3 * Z + 0.3 * NOISE
    clean = fit(y, rule).bandwidth
    assert fit(1e-8 * y + 1, rule).bandwidth == pytest.approx(clean, rel=1e-3)
    assert fit(y, rule, x_quantiles=0.5).bandwidth == pytest.approx(clean)
    assert fit(spoilt(y), rule).bandwidth == pytest.approx(clean, rel=0.2)


@both_rules
def test_the_choice_is_wide_enough_for_every_cell(rule):
    tuned = fit(WAVY, rule, min_obs=45, x_quantiles=[0.01, 0.5])
    assert (tuned.status == "ok").all()
    assert tuned.bandwidth > fit(WAVY, rule).bandwidth


def test_tuning_is_refused_when_no_bandwidth_fits_or_there_is_none():
    with pytest.raises(ValueError, match="No bandwidth up to"):
        fit(WAVY, "cv", min_obs=300)
    with pytest.raises(ValueError, match="no bandwidth to tune"):
        fit(WAVY, "cv", method="subset")


def test_a_bandwidth_gains_nothing_by_losing_cells():
    full = np.ones((4, 3))
    lost_column, lost_cell = 0.1 * full, 2 * full
    lost_column[:, 0] = lost_cell[0, 1] = np.nan
    losses = comparable_losses([full, lost_column, lost_cell])
    np.testing.assert_allclose(losses, [11 / 4, np.nan, 22 / 4])


def test_folds_are_stretches_of_time_whole_clusters_or_spread_along_x():
    sample, groups = prepare_sample(WAVY, X), np.arange(N) % 25
    assert (np.diff(fold_labels(sample, Scheme("stationary", 0, 5))) >= 0).all()
    assert len(set(fold_labels(sample, Scheme("pairs", 0))[X.argsort()[:8]])) == 8
    labels = fold_labels(sample, Scheme("cluster", 0, cluster=groups))
    assert pd.Series(labels).groupby(groups).nunique().eq(1).all()
    panel = prepare_sample(WAVY, X, unit=np.arange(N) % 2)
    labels = fold_labels(panel, Scheme("stationary", 0, 5, dates=panel.timeline.date))
    assert (labels[::2] == labels[1::2]).all()


def test_the_held_out_loss_is_that_of_fits_without_each_fold():
    knots = np.arange(1, 20) / 20
    folds, scored = X.argsort().argsort() % 8, (np.abs(X.argsort().argsort() - 124.5) < 118)
    losses = np.empty((N, 3))
    for fold in range(8):
        rest = fit(WAVY, 0.1, x_quantiles=knots, weights=np.where(folds == fold, 1e-30, 1))
        for row in np.flatnonzero(folds == fold):
            knot = np.abs(rest.x_values - X[row]).argmin()
            error = WAVY[row] - rest.params[:, knot] @ [1, X[row] - rest.x_values[knot], Z[row]]
            losses[row] = error * (rest.y_quantiles - (error < 0))
    table = qq.bandwidth_sensitivity(fit(WAVY, "auto"), 0.1).table
    assert table.held_out_loss[0] == pytest.approx(losses[scored].mean(), rel=0.01)


def test_sensitivity_refits_the_same_model_and_survives_a_hopeless_bandwidth():
    view = qq.bandwidth_sensitivity(fit(WAVY, "auto").term("intercept"), [0.2, 0.001, 0.08])
    assert list(view.fits) == ["h = 0.001", "h = 0.08", "h = 0.2"]
    expected = fit(WAVY, 0.2).term("intercept").coefficient
    np.testing.assert_array_equal(view.fits["h = 0.2"].coefficient, expected)
    assert view.table.cells.tolist() == [0, 9, 9]
    assert view.table["max"][2] == expected.max()
    assert np.isnan(view.table.held_out_loss[0])
    assert len(qq.plot_qq_side_by_side(view.fits).data) == 3


def test_a_gross_control_does_not_swamp_the_held_out_loss():
    clean, gross = (
        qq.bandwidth_sensitivity(fit(STRAIGHT, "auto", z=z), 0.2).table.held_out_loss[0]
        for z in (Z, spoilt(Z))
    )
    assert gross == pytest.approx(clean, rel=0.05)


@pytest.mark.parametrize("bandwidths", [[], [0.1, -1], ["cv"]])
def test_bad_bandwidths_are_refused(bandwidths):
    with pytest.raises(ValueError, match="bandwidths"):
        qq.bandwidth_sensitivity(fit(WAVY, "auto"), bandwidths)
