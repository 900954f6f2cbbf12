import re
from dataclasses import replace

import numpy as np

import qqjax as qq
from qqjax.inference.hypotheses import HYPOTHESES
from qqjax.output.references import cited
from tests.output.made_up import surface, with_a_failed_cell, with_a_sample


def words(fit):
    return " ".join(str(fit).split())


def test_the_summary_says_what_was_fitted_and_why():
    fit = with_a_sample(lags=2)
    assert str(fit) == repr(fit.summary()) == str(fit.summary())
    for phrase in (
        "198 rows, 2000-03-01 to 2016-08-01; 2 dropped",
        "local quadratic fit at each quantile of oil; bandwidth 0.11",
        "stationary bootstrap (mean block length 4.2), because the rows have a date index",
        "Note: The surface may be spurious.",
    ):
        assert phrase in words(fit)


def test_what_is_printed_suits_any_console():
    fit = with_a_sample(lags=2)
    tests = [fit.test(name) for name in HYPOTHESES]
    for shown in (fit, *tests, fit.contrast((None, 0.25), (None, 0.75)), fit.results):
        assert f"{shown} {shown!r}".isascii()


def test_failed_cells_and_draws_are_counted():
    fit = with_a_failed_cell()
    draws = fit.draws.copy()
    draws[:3, 0, 0] = draws[:1, 4, 6] = np.nan
    text = words(replace(fit, draws=draws))
    assert "34 complete and 1 singular" in text
    assert "4 failed draws in 2 cells, at most 3 in one" in text


def test_tests_are_stated_in_words_with_their_verdicts():
    fit = surface()
    flat_in_y = fit.params.mean(axis=0, keepdims=True)
    fit = replace(fit, params=flat_in_y + 0 * fit.params, draws=fit.draws - fit.params + flat_in_y)
    assert re.search(r"every quantile of stocks [\d.]+ 1.000 not rejected", words(fit))
    assert re.search(r"every quantile of oil [\d.]+ <0.001 rejected", words(fit))


def test_a_summary_prints_without_draws_or_without_any_estimate():
    assert "no standard errors" in words(surface(n_boot=0))
    assert "0 complete and 35 singular" in words(surface(status=np.full((5, 7), 2)))


def test_tiny_coefficients_do_not_print_as_zero():
    fit = surface()
    assert f"{fit.coefficient.max() * 1e-9:.3e}" in words(replace(fit, params=fit.params * 1e-9))


def test_names_stay_text_in_a_notebook():
    html = surface(y_name="<script>", x_name="R&D")._repr_html_()
    assert "<script>" not in html
    assert "&lt;script&gt; on R&amp;D" in html


def test_the_summary_can_be_piped_on_windows():
    assert str(with_a_sample()).isascii()


def test_summary_and_methods_count_exact_cells():
    fit = qq.qq_regression("unemployment_change", "gdp_growth", qq.datasets.okun(), n_boot=0)
    assert "check loss exact in 285 cells and smoothed in 76" in words(fit)
    assert re.search("exactly in 285 cells.*other 76 it is smoothed", fit.methods())


def test_linear_fit_reports_exact_loss_when_ties_prevent_smoothing():
    data = qq.datasets.simulate(n=200).data
    for y, expected in ((data.y, "smoothed"), (data.y.clip(0), "exact")):
        fit = qq.quantile_regression(y, data.x, smoothing="auto", n_boot=0)
        assert f"Check loss {expected}" in words(fit)


def test_references_include_brock_and_the_block_length_correction():
    data = qq.datasets.okun()[:60]
    fit = qq.qq_regression(
        "unemployment_change", "gdp_growth", data, y_quantiles=0.5, x_quantiles=0.5, n_boot=40
    )
    authors = {entry.split(",")[0] for entry in cited(fit.methods() + qq.describe(data).methods())}
    assert {"Brock", "Patton"} <= authors
