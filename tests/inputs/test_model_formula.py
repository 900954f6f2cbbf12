"""Whole formulas on surfaces and lines, and crossed fixed effects."""

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import qqjax as qq

OPTIONS = {"y_quantiles": (0.3, 0.7), "x_quantiles": (0.3, 0.7), "n_boot": 0}


def simulate_panel():
    rng = np.random.default_rng(0)
    firm, year = np.divmod(np.arange(240), 10)
    x, z, noise = rng.normal(size=(3, 240))
    columns = {"firm": firm, "year": 2000 + year, "industry": np.array([*"abc"])[firm % 3]}
    y = x + z + np.sin(firm) + (firm % 3) * np.cos(year) + noise
    return pd.DataFrame(columns | {"y": y, "x": x, "z": z, "size": np.exp(x), "a|b": z})


PANEL = simulate_panel()
KEYS = {"unit": "firm", "time": "year"}


@pytest.mark.parametrize(
    ("formula", "x", "options"),
    [
        ("y ~ x", "x", {}),
        ("y ~ 1 + z + x", "z", {"controls": "x"}),
        ("y ~ x + z | firm + year", "x", {"controls": "z", "fixed_effects": ["firm", "year"]}),
        ("y ~ log(size) + `a|b`", "x", {"controls": "z"}),
        ("y ~ lag(x)", "x", {"x_lag": 1}),
        ("I(y + 0 * z) ~ x + C(industry):z", "x", {"controls": "C(industry):z"}),
    ],
)
def test_surface_formula_equals_the_keyword_arguments(formula, x, options):
    expected = qq.qq_regression("y", x, PANEL, **KEYS, **options, **OPTIONS)
    for fit in (
        qq.qq_regression(formula, PANEL, **KEYS, **OPTIONS),
        qq.qq_regression(formula, data=pl.from_pandas(PANEL), **KEYS, **OPTIONS),
    ):
        assert_allclose(fit.params, expected.params, atol=1e-6)


@pytest.mark.parametrize(
    ("formula", "options"),
    [
        ("y ~ x + z | industry:year", {}),
        ("y ~ x + z", {"fixed_effects": "industry:year"}),
        ("y ~ . - firm | industry : year", {}),
    ],
)
def test_crossed_fixed_effects_have_a_level_for_each_pair(formula, options):
    data = PANEL.drop(columns=["size", "a|b"]).assign(
        industry=PANEL.industry.mask(PANEL.index == 7)
    )
    pairs = data.industry + data.year.astype(str)
    expected = qq.quantile_regression("y", ["x", "z"], data, fixed_effects=pairs, n_boot=0)
    fit = qq.quantile_regression(formula, data, n_boot=0, **options)
    assert_allclose(fit.params, expected.params, atol=1e-9)
    assert "30 fixed effects (industry:year); 1 dropped" in " ".join(str(fit).split())


@pytest.mark.parametrize(
    ("estimator", "formula", "options", "message"),
    [
        (qq.quantile_regression, "y ~ x | industry^year", {}, "write 'industry:year'"),
        (qq.qq_regression, "y ~ x", {"fixed_effects": "industry^year"}, "write 'industry:year'"),
        (qq.qq_regression, "y ~ x | firn", {}, "Did you mean 'firm'"),
        (qq.qq_regression, "y ~ x | firm | year", {}, "has the form"),
        (qq.qq_regression, "y ~ x |", {}, "has the form"),
        (qq.qq_regression, "y ~ x | firm", {"fixed_effects": "year"}, "must be None"),
        (qq.qq_regression, "y ~ x + z", {"controls": "size"}, "must be None"),
        (qq.qq_regression, "y ~ x * z", {}, "moderators="),
        (qq.qq_regression, "y ~ C(industry) + x", {}, "first term .* one numeric variable"),
        (qq.qq_regression, "y ~ x + z - 1", {}, "cannot remove the intercept"),
        (qq.qq_regression, "y ~ y", {}, "same column"),
        (qq.quantile_regression, "y ~ x | firm", {"se": "nid"}, "cannot allow for"),
        (qq.winsorized_regression, "y ~ x | firm", {}, r"C\(firm\)"),
        (qq.cross_quantilogram, "y ~ x + z", {}, "formula|data= is needed"),
    ],
)
def test_bad_formula_raises_an_error_that_names_the_remedy(estimator, formula, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        estimator(formula, PANEL, **options)
