"""Models as users type them. The figures are those of quantreg 5.94 at the median."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose

import qqjax as qq
from tests.fitting import DATA
from tests.models.linear_oracle import DRAWS, LEVELS, counts_of, linear_program


def read(name):
    return pd.read_csv(DATA / "everyday" / f"{name}.csv")


def fit(*arguments, **options):
    return qq.quantile_regression(*arguments, **{"quantiles": LEVELS, "n_boot": 0} | options)


@pytest.mark.parametrize(
    ("name", "formula", "n_obs", "expected"),
    [
        ("caret_square", "y ~ age + I(age^2)", 120, {"age": 0.09031, "I(age ** 2)": -0.00102}),
        ("bare_power", "y ~ x + I(x**2)", 120, {"x": 0.36016, "I(x ** 2)": 0.70527}),
        ("center_missing", "y ~ center(x)", 119, {"center(x)": 0.45771}),
        ("no_intercept", "y ~ x - 1", 120, {"x": 0.79809}),
        ("awkward_names", "y ~ C + C(g)", 120, {"C": 0.88636}),
        ("awkward_names", 'y ~ Q("oil price")', 120, {"oil price": -0.19155}),
        ("awkward_names", "y ~ np.log(gdp.real)", 120, {"np.log(gdp.real)": -0.34241}),
    ],
)
def test_a_formula_gives_quantregs_figures(name, formula, n_obs, expected):
    result = fit(formula, read(name))
    found = dict(zip(result.terms, result.params[2], strict=True))
    assert result.n_obs == n_obs
    assert {term: found[term] for term in expected} == pytest.approx(expected, abs=6e-6)


def test_a_panels_lag_needs_its_unit():
    for data in (read("panel_lag"), qq.read_table(DATA / "everyday" / "panel_lag.csv")):
        result = fit("y ~ lag(x)", data, unit="unit")
        assert (result.n_obs, result.params[2, 1]) == (116, pytest.approx(0.86343, abs=6e-6))
        with pytest.raises(ValueError, match="unit='unit'"):
            fit("y ~ lag(x)", data)


def test_days_in_two_time_zones_all_join():
    data = read("time_zones").pipe(lambda frame: frame.set_index(pd.to_datetime(frame.day)))
    y, x = data.y.tz_localize("UTC"), data.x.tz_localize("Europe/London")
    for regressor in (x, x.set_axis(x.index.astype(str))):
        result = fit(y, regressor)
        assert (result.n_obs, result.params[2, 1]) == (120, pytest.approx(0.59511, abs=6e-6))
    assert_allclose(
        fit(y, data.x.tz_localize("UTC").tz_convert("Asia/Tokyo")).params, result.params
    )


@pytest.mark.parametrize("offset", [0, 1000])
def test_fits_and_draws_without_an_intercept_solve_the_linear_program(offset):
    data = read("awkward_names")
    data = data.assign(y=data.y + offset, C=data.C + offset)
    result = fit("y ~ 0 + C + `oil price`", data, n_boot=DRAWS)
    design = data[["C", "oil price"]].to_numpy()
    assert result.terms == ("C", "oil price")
    for times, params in ((None, result.params), (counts_of(result, 120)[5], result.draws[5])):
        expected = [linear_program(design, data.y.to_numpy(), q, times) for q in LEVELS]
        assert_allclose(params, expected, atol=1e-7)
    assert_allclose(result.predict(data, rearrange=False), design @ result.params.T)
    assert_allclose(result.ols_params, np.linalg.lstsq(design, data.y)[0])
    winsorized = qq.winsorized_regression("y ~ 0 + C + `oil price`", data, limits=0, n_boot=0)
    assert_allclose(winsorized.params, result.ols_params)
    assert "all together" in str(result)


@pytest.mark.parametrize("se", ["boot", "nid"])
def test_an_intercept_alone_is_the_quantile(se):
    y = read("no_intercept").y[:119]
    result = fit("y ~ 1", {"y": y}, n_boot=DRAWS, se=se)
    assert result.terms == ("intercept",)
    assert_allclose(result.params[:, 0], np.quantile(y, LEVELS, method="inverted_cdf"))
    assert result.std_error[2, 0] == pytest.approx(1.25 * y.std() / np.sqrt(119), rel=0.5)
    assert_allclose(result.predict({"other": [1, 2]}), [result.params[:, 0]] * 2)
    assert "intercept" in str(result)
    with pytest.raises(ValueError, match="no slope"):
        qq.plot_quantile_lines(result)


def test_dummies_for_the_clusters_are_blamed_and_the_slope_keeps_its_error():
    data = read("effects_and_clusters")
    with pytest.warns(qq.QQWarning, match=r"'C\(unit\).*one or two of the clusters") as caught:
        result = fit("y ~ x + C(unit)", data, cluster="unit", n_boot=DRAWS, quantiles=[0.4, 0.5])
    assert "tail" not in str(caught[0].message)
    assert np.isfinite(result.p_value[1]).tolist() == [name == "x" for name in result.terms]
    with pytest.raises(ValueError, match=r"cluster takes one column.*unit= and time="):
        fit("y ~ x", data, cluster=["unit", "period"])


def test_too_many_dummies_name_a_way_out():
    with pytest.raises(ValueError, match=r"150 levels.*fixed_effects="):
        fit("y ~ x + C(id)", read("many_effects"))


def test_latex_tables_name_the_fixed_effects(tmp_path):
    options = {"unit": "firm", "time": "year", "fixed_effects": "firm", "n_boot": 0}
    data, grid = read("effects"), {"y_quantiles": 0.5, "x_quantiles": 0.5}
    for result in (
        fit("y ~ x", data, **options),
        qq.qq_regression("y", "x", data, **grid, **options),
    ):
        qq.qq_export(result, tmp_path / "table.tex")
        assert "fixed effects for firm" in (tmp_path / "table.tex").read_text(encoding="utf-8")


def test_validation_compares_the_selected_term():
    grid = {"y_quantiles": [0.25, 0.5, 0.75], "x_quantiles": [0.3, 0.7], "n_boot": 0}
    surface = qq.qq_regression("y", "x", read("other_term"), controls="z", **grid)
    check = qq.qq_validation(surface.term("z"))
    assert_allclose(check.results.qr_slope, [-0.73643, -0.77273, -0.78498], atol=6e-6)
    assert_allclose(check.results.qq_slope, surface.term("z").coefficient.mean(axis=1))
    assert "Slope of y on z" in str(check)
    with pytest.raises(ValueError, match="term 'intercept'"):
        qq.qq_validation(surface.term("intercept"))


@pytest.mark.parametrize(("name", "equivalent"), [("db4", "d8"), ("sym4", "la8")])
def test_pywavelets_filter_name_is_translated_in_error(name, equivalent):
    series = read("wavelet_names").x
    with pytest.raises(ValueError, match=f"Pass '{equivalent}'"):
        qq.wavelet_bands(series, 3, name)
    assert qq.wavelet_bands(series, 3, equivalent).D1[0] == pytest.approx(0.26278, abs=6e-6)


def test_formula_bar_gives_fixed_effects():
    data, keys = read("effects"), {"unit": "firm", "time": "year"}
    expected = fit("y ~ x", data, fixed_effects="firm", **keys)
    assert_allclose(fit("y ~ x | firm", data, **keys).params, expected.params)
    with pytest.raises(ValueError, match="industry:year"):
        fit("y ~ x", data, fixed_effects="industry^year", **keys)
    crossed = fit("y ~ x", data, fixed_effects="industry:year", **keys)
    assert crossed.regression.sample.effects.n_levels == 39
