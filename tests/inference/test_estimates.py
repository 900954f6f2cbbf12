"""Intervals, adjusted p-values and tests, against slow versions and known null distributions."""

import numpy as np
import pytest
from scipy import signal, stats

from qqjax.inference import dependence
from qqjax.inference.estimates import Estimates
from qqjax.inference.hypotheses import HYPOTHESES, surface_test
from qqjax.inference.pooling import tamed_draws

GRID = np.array([0.1, 0.3, 0.5, 0.7, 0.9])


def noisy(truth, seed=0, freedom=1e9):
    """Return a surface with correlated normal errors of unequal size, and draws like them."""
    noise = np.random.default_rng(seed).normal(size=(400, 5, 5)).cumsum(axis=1) * (1 + GRID)
    return Estimates(truth + noise[0], truth + noise[0] + noise[1:], np.full((5, 5), freedom))


def p_value_of(name, surface):
    return surface_test(name, surface, tamed_draws(surface), (GRID, GRID))[1]


def test_intervals_and_p_values_are_students_and_agree():
    surface = noisy(3.0, freedom=7)
    errors = surface.draws.std(axis=0, ddof=1)
    np.testing.assert_allclose(surface.p_value, 2 * stats.t.sf(np.abs(surface.value) / errors, 7))
    np.testing.assert_allclose(
        surface.conf_int(0.9), stats.t.interval(0.9, 7, surface.value, errors)
    )


def test_adjusted_p_values_follow_the_step_down_procedure():
    surface = noisy(np.linspace(0, 12, 25).reshape(5, 5))
    ratios = np.abs(surface.t_value).ravel()
    drawn = np.abs(stats.zscore(surface.draws, ddof=1)).reshape(-1, 25)
    expected, left, running = np.empty(25), list(np.argsort(-ratios)), 0
    while left:
        share = (1 + np.sum(drawn[:, left].max(axis=1) >= ratios[left[0]])) / 400
        running = max(running, min(share, 2 * len(left) * surface.p_value.flat[left[0]]))
        expected[left.pop(0)] = running
    np.testing.assert_allclose(
        surface.p_value_adjusted.ravel(), np.maximum(expected, surface.p_value.ravel())
    )


@pytest.mark.parametrize("freedom", [3, 1e9])
def test_the_uniform_band_holds_the_pointwise_one_and_agrees_with_adjusted_p_values(freedom):
    for seed in range(30):
        surface = noisy(1.5, seed, freedom)
        (lower, upper), (inner_lower, inner_upper) = (
            surface.conf_int(uniform=True),
            surface.conf_int(),
        )
        assert (lower <= inner_lower).all()
        assert (upper >= inner_upper).all()
        rejected = surface.p_value_adjusted.min() <= 0.05
        assert rejected == ((lower > 0) | (upper < 0)).any()


@pytest.mark.parametrize("name", HYPOTHESES)
def test_a_true_null_is_rejected_one_time_in_twenty(name):
    p_values = [p_value_of(name, noisy(0.0, seed)) for seed in range(400)]
    assert 0.025 < np.mean(np.array(p_values) <= 0.05) < 0.08


@pytest.mark.parametrize(
    ("truth", "holds"),
    [
        (np.ones((5, 5)), set(HYPOTHESES) - {"zero"}),
        (np.outer(np.ones(5), GRID), {"constant_in_y", "symmetry_in_y"}),
        (
            np.outer(np.abs(GRID - 0.5), np.ones(5)),
            {"constant_in_x", "symmetry_in_x", "symmetry_in_y"},
        ),
    ],
)
def test_each_test_sees_its_own_departure(truth, holds):
    p_values = {name: p_value_of(name, noisy(100 * truth)) for name in HYPOTHESES}
    assert {name for name, p_value in p_values.items() if p_value > 0.01} == holds


def test_a_member_whose_draws_fail_or_stand_still_has_no_error():
    draws = np.random.default_rng(0).normal(size=(100, 3))
    draws[:20, 0], draws[:, 1], draws[:5, 2] = np.nan, 0.1, np.nan
    errors = Estimates(np.full(3, 0.1), draws, np.full(3, 50)).std_error
    np.testing.assert_allclose(errors, [np.nan, np.nan, draws[5:, 2].std(ddof=1)])


@pytest.mark.parametrize(("scheme", "factor"), [("stationary", 1), ("block", 1.5)])
def test_block_lengths_approach_the_optimum_of_an_autoregression(scheme, factor):
    series = signal.lfilter([1], [1, -0.6], np.random.default_rng(0).normal(size=(40, 20_000)))
    best = (factor * (2 * 0.6 / (1 - 0.6**2)) ** 2 * 20_000) ** (1 / 3)
    assert np.median(dependence.block_lengths(series, scheme)) == pytest.approx(best, rel=0.1)
