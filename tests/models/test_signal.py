"""Means, regions, the denoised surface and the finding in words."""

import numpy as np
import pytest
from numpy.testing import assert_allclose

import qqjax as qq
from qqjax.output.report import report_html
from tests.fitting import fit_quietly
from tests.output.made_up import surface, with_a_failed_cell

LEVELS = np.arange(1, 20) / 20


def noisy(truth, seed=0, freedom=None):
    """Return a surface whose errors are 1 in every cell, and shared among neighbours."""
    kernel = np.exp(-0.5 * ((LEVELS[:, None] - LEVELS) / 0.06) ** 2)
    kernel /= np.linalg.norm(kernel, axis=1, keepdims=True)
    noise = kernel @ np.random.default_rng(seed).normal(size=(201, 19, 19)) @ kernel.T
    value = truth + noise[0]
    return qq.QQResult.from_arrays(value, draws=value + noise[1:], degrees_of_freedom=freedom)


def test_an_average_is_the_mean_of_the_cells_with_the_spread_of_the_draws_means():
    fit = surface()
    mean = fit.average(((0, 0.5), (0.6, 1)))
    assert_allclose(mean.estimate, fit.coefficient[:3, 4:].mean())
    assert_allclose(mean.std_error, fit.draws[:, :3, 4:, 1].mean(axis=(1, 2)).std(), rtol=0.03)
    assert_allclose(fit.average((0.5, 0.5)).p_value, fit.p_value[2, 3], atol=0.01)
    failed = with_a_failed_cell()
    assert_allclose(failed.average().estimate, np.nanmean(failed.coefficient))


def test_without_draws_an_average_has_no_error_and_denoising_says_to_refit():
    fit = surface(n_boot=0)
    assert_allclose(fit.average().estimate, fit.coefficient.mean())
    assert np.isnan([fit.average().p_value, *fit.regions().p_value_adjusted]).all()
    with pytest.raises(ValueError, match="n_boot"):
        fit.denoised()


def test_the_regions_are_all_cells_and_the_thirds_crossed():
    fit = noisy(0.0)
    regions = fit.regions().set_index(["y_region", "x_region"])
    assert len(regions) == 16
    assert_allclose(regions.estimate["low", "high"], fit.coefficient[:6, 13:].mean())
    assert_allclose(regions.estimate["all", "middle"], fit.coefficient[:, 6:13].mean())
    assert (regions.p_value_adjusted >= np.maximum(regions.p_value, fit.test("zero").p_value)).all()
    assert len(surface(y_quantiles=[0.1, 0.2]).regions()) == 4


def test_zero_sees_a_broad_weak_effect_that_no_cell_shows_and_a_lone_peak():
    broad = [noisy(0.75, seed) for seed in range(20)]
    assert np.mean([fit.test("zero").p_value < 0.05 for fit in broad]) > 0.7
    assert np.mean([(fit.p_value_adjusted < 0.05).any() for fit in broad]) < 0.5
    peak = np.zeros((19, 19))
    peak[4, 9] = 9
    assert noisy(peak).test("zero").p_value < 0.01


def test_a_few_wild_draws_do_not_hide_an_effect():
    fit = noisy(1.2)
    draws = fit.draws.copy()
    draws[:4, :, :3] += 12
    wild = qq.QQResult.from_arrays(fit.params, draws=draws)
    assert wild.draws.mean(axis=(1, 2)).std() > 1.4 * fit.average().std_error
    assert wild.average().std_error < 1.15 * fit.average().std_error


@pytest.mark.parametrize(
    ("truth", "most"),
    [
        (np.full((19, 19), 5.0), 0.45),
        (np.outer(LEVELS, 6 * LEVELS), 0.6),
        (40.0 * (LEVELS > 0.5), 1.1),
    ],
)
def test_denoising_gains_on_smooth_surfaces_and_keeps_a_sharp_step(truth, most):
    fits = [noisy(truth, seed) for seed in range(5)]
    raw, denoised = (
        np.mean([(fit.coefficient - truth) ** 2 for fit in own])
        for own in (fits, [fit.denoised() for fit in fits])
    )
    assert np.sqrt(denoised / raw) < most


def test_a_denoised_surface_says_so_has_no_errors_and_invents_no_cell():
    fit = with_a_failed_cell()
    denoised = fit.denoised()
    assert (np.isnan(denoised.coefficient) == np.isnan(fit.coefficient)).all()
    assert np.isnan(denoised.std_error).all()
    assert "Denoised" in qq.plot_qq_heatmap(denoised).layout.title.text
    assert "denoised" in str(denoised)
    assert set(denoised.results.method) == {"custom, denoised"}
    scaled = qq.QQResult.from_arrays(
        1e-9 * fit.params, fit.y_quantiles, fit.x_quantiles, draws=1e-9 * fit.draws
    )
    assert_allclose(1e9 * scaled.denoised().coefficient, denoised.coefficient, atol=1e-6)


def test_the_finding_names_the_sign_the_place_and_the_axis():
    words = noisy(np.where(LEVELS < 1 / 3, -3.0, 0) * np.ones((19, 1))).summary().finding
    assert "negative on average" in words
    assert "at the low quantiles of x" in words
    assert "varies with the quantile of x" in words
    assert "positive" not in words
    assert "quantile of y (" not in words
    assert "could still hide a mean as large as" in noisy(0.0).summary().finding


def test_a_summary_never_shows_a_shape_or_a_region_without_an_effect():
    fits = [noisy(1.7 * (LEVELS - 0.5), seed) for seed in range(30)]
    awkward = [f for f in fits if f.test("constant").p_value < 0.05 <= f.test("zero").p_value]
    assert awkward
    for fit in awkward:
        assert "the same in every cell" not in str(fit)
        assert not (fit.regions().p_value_adjusted < 0.05).any()


def test_okuns_law_is_found_in_a_hundred_quarters_and_reported_in_order():
    fit = fit_quietly("unemployment_change", "gdp_growth", qq.datasets.okun().tail(100))
    assert fit.test("zero").p_value < 0.05
    assert fit.average().upper < 0
    page = report_html(fit)
    headings = ["Finding", "The surface", "Regions", "Against quantile regression"]
    headings += ["Other bandwidths", "Methods", "References"]
    places = [page.index(f">{heading}</h2>") for heading in headings]
    assert places == sorted(places)
    for phrase in ("mid-rank", "cap those", "degrees of freedom", "Politis and White (2004). Auto"):
        assert phrase in page
    assert "Canay" not in page
