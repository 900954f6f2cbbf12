import numpy as np
import pytest
from numpy.testing import assert_allclose

import qqjax as qq
from tests.models.linear_oracle import DRAWS, counts_of, linear_program, with_intercept

FIRMS = qq.datasets.audit_delays(201)
Y, DESIGN = FIRMS.delay.to_numpy(), with_intercept(FIRMS.drop(columns="delay"))


def by_hand(design, y, limits, weights=None):
    scales = np.ones(len(y)) if weights is None else np.sqrt(weights)

    def least_squares(outcome):
        return np.linalg.lstsq(design * scales[:, None], outcome * scales)[0]

    fitted = design @ least_squares(y)
    bounds = np.quantile(y - fitted, [limits[0], 1 - limits[1]])
    return least_squares(fitted + np.clip(y - fitted, *bounds))


@pytest.mark.parametrize("cluster", [None, np.arange(201) // 7])
def test_each_draw_repeats_the_whole_procedure(cluster):
    weights = np.random.default_rng(0).uniform(0.5, 2, len(Y))
    options = {"limits": (0.02, 0.1), "weights": weights, "cluster": cluster, "n_boot": DRAWS}
    fit = qq.winsorized_regression("delay ~ .", FIRMS, **options)
    assert_allclose(fit.params, by_hand(DESIGN, Y, (0.02, 0.1), weights))
    resamples = (np.repeat(np.arange(len(Y)), times) for times in counts_of(fit, len(Y), cluster))
    expected = [by_hand(DESIGN[rows], Y[rows], (0.02, 0.1), weights[rows]) for rows in resamples]
    assert_allclose(fit.draws, expected, atol=1e-9)
    assert_allclose(fit.results.std_error, np.std(expected, axis=0, ddof=1))
    assert_allclose(fit.predict(FIRMS[:3]), DESIGN[:3] @ fit.params)


def test_intervals_cover_the_true_slopes_despite_outliers():
    covered = []
    for seed in range(100):
        firms = qq.datasets.audit_delays(201, seed)
        fit = qq.winsorized_regression("delay ~ .", firms, limits=0.1, n_boot=100, seed=seed)
        truth, (lower, upper) = [*firms.attrs["coefficients"].values()], fit.conf_int()
        covered.append(((lower < truth) & (truth < upper))[1:])
    assert 0.92 <= np.mean(covered) <= 0.98


def test_p_values_agree_with_the_percentile_intervals():
    noise = np.random.default_rng(0).standard_normal((len(Y), 12))
    fit = qq.winsorized_regression(Y, noise, limits=0.05, n_boot=999)
    for level in (0.3, 0.5, 0.8):
        lower, upper = fit.conf_int(level)
        excludes_zero = (lower > 0) | (upper < 0)
        assert (fit.p_value[excludes_zero] < 1 - level + 2 / 1000).all()  # to within one draw
        assert (fit.p_value[~excludes_zero] >= 1 - level).all()
    assert_allclose((fit.draws < fit.conf_int(0.8)[0]).mean(axis=0), 0.1, atol=0.003)


def test_a_large_offset_changes_only_the_intercept():
    plain, moved = (qq.winsorized_regression(Y + c, DESIGN[:, 1:] + c) for c in (0, 1e7))
    assert_allclose(moved.params[1:], plain.params[1:], rtol=1e-6)
    assert_allclose(moved.std_error[1:], plain.std_error[1:], rtol=1e-6)


def test_a_dummy_that_many_draws_miss_has_no_error_and_spoils_no_other():
    with pytest.warns(qq.QQWarning, match="of 'rare' are withheld"):
        fit = qq.winsorized_regression("delay ~ .", FIRMS.assign(rare=FIRMS.index == 5))
    assert np.isnan(fit.std_error).tolist() == [False] * 5 + [True]


def test_the_comparison_holds_three_fits_and_marks_the_altered_points():
    comparison = qq.compare_estimators("delay", "leverage", FIRMS, limits=0.05, n_boot=0)
    design = with_intercept(FIRMS.leverage)
    ols = np.linalg.lstsq(design, Y)[0]
    expected = [ols, by_hand(design, Y, (0.05, 0.05)), linear_program(design, Y, 0.5)]
    assert_allclose(comparison.params, expected)
    assert_allclose(comparison.results.coefficient, np.ravel(expected))
    ranks = (Y - design @ ols).argsort().argsort()
    traces = {trace.name: trace for trace in qq.plot_estimators(comparison).data}
    assert_allclose(traces["Altered point"].y, Y[(ranks < 10) | (ranks > 190)])
    median = traces["Median regression"]
    assert_allclose(median.y, with_intercept(median.x) @ expected[2])
    assert "20 rows" in str(comparison)


def test_a_comparison_refits_all_three_estimators_to_the_same_resamples():
    comparison = qq.compare_estimators("delay", "leverage", FIRMS, limits=0.05, n_boot=DRAWS)
    design, expected = with_intercept(FIRMS.leverage), []
    for times in counts_of(comparison, len(Y)):
        rows = np.repeat(np.arange(len(Y)), times)
        ols = np.linalg.lstsq(design[rows], Y[rows])[0]
        median = linear_program(design[rows], Y[rows], 0.5)
        expected.append([ols, by_hand(design[rows], Y[rows], (0.05, 0.05)), median])
    assert_allclose(comparison.draws, expected, atol=1e-7)
    table = comparison.results
    assert_allclose(table.std_error, comparison.draws.std(axis=0, ddof=1).ravel())
    assert ((table.lower < table.coefficient) & (table.coefficient < table.upper)).all()
    assert f"{DRAWS} draws of the pairs bootstrap" in str(comparison)
