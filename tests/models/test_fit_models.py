import numpy as np
import openpyxl
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose
from pandas.testing import assert_frame_equal

import qqjax as qq
from tests.models.custom_model import HalfCorrelations, fit_half_correlations

SMALL_GRID = {"y_quantiles": (0.3, 0.7), "x_quantiles": (0.3, 0.7)}


def simulate_country(name, row_count, slope):
    x, z, first, second = np.random.default_rng(row_count).normal(size=(4, row_count))
    dates = pd.date_range("2001-01-01", periods=row_count, freq="MS")
    columns = {"a": slope * x + first, "b": z - slope * x + second, "x": x, "z": z}
    return pd.DataFrame({"country": name, "date": dates} | columns)


COUNTRIES = {"US": simulate_country("US", 120, 1), "UK": simulate_country("UK", 100, -2)}
PANEL = pd.concat(COUNTRIES.values(), ignore_index=True)
US = COUNTRIES["US"]


@pytest.mark.parametrize(
    ("estimator", "x", "options"),
    [
        (qq.qq_regression, "x", SMALL_GRID | {"n_boot": 32}),
        (qq.quantile_regression, ["x", "z"], {"quantiles": (0.3, 0.7), "n_boot": 32}),
        (qq.winsorized_regression, "x + z", {"n_boot": 32}),
        (qq.compare_estimators, "x", {"n_boot": 32}),
        (qq.cross_quantilogram, "x", SMALL_GRID | {"lags": 1, "n_boot": 32}),
        (qq.quantile_causality, "x", {"quantiles": (0.3, 0.7), "n_boot": 39}),
        (qq.qq_rolling, "x", SMALL_GRID | {"window": 99, "step": 30, "n_boot": 0}),
        (qq.qq_connectedness, "x", SMALL_GRID | {"n_shifts": 3}),
        (qq.qq_by_scale, "x", SMALL_GRID | {"levels": 1, "n_boot": 0}),
        (fit_half_correlations, "x", {}),
    ],
    ids=lambda value: getattr(value, "__name__", ""),
)
def test_each_outcome_and_group_equals_its_single_fit(estimator, x, options):
    fits = qq.fit_models(estimator, ["a", "b"], x, PANEL, by="country", **options)
    assert list(fits) == [("a", "UK"), ("a", "US"), ("b", "UK"), ("b", "US")]
    expected = estimator("b", x, COUNTRIES["UK"], **options).results
    actual = fits.results.query("series == 'b' and country == 'UK'").reset_index(drop=True)
    assert_frame_equal(actual[expected.columns], expected, rtol=1e-9)
    assert "b, UK" in str(fits)
    assert str(fits).isascii()
    assert fits.exhibits()
    dataset = fits.to_xarray()
    assert (list(dataset.series), list(dataset.country)) == (["a", "b"], ["UK", "US"])


def test_estimators_of_a_whole_frame_run_by_group():
    numbered = PANEL.assign(country=PANEL.country.map({"US": 1, "UK": 44}))
    descriptions = qq.fit_models(qq.describe, data=numbered, by="country")
    assert_frame_equal(descriptions[44].results, qq.describe(COUNTRIES["UK"]).results)
    spillovers = qq.fit_models(qq.quantile_connectedness, data=numbered, by="country", n_shifts=3)
    assert spillovers[1].names == ("a", "b", "x", "z")


def test_x_list_means_regressors_for_lines_and_separate_fits_for_surfaces():
    lines = qq.fit_models(qq.quantile_regression, ["a", "b"], ["x", "z"], US, n_boot=0)
    assert (list(lines), lines["b"].terms) == (["a", "b"], ("intercept", "x", "z"))
    surfaces = qq.fit_models(qq.qq_regression, "a", ["x", "z"], US, n_boot=0, **SMALL_GRID)
    assert (type(surfaces), list(surfaces)) == (qq.GroupResults, ["x", "z"])
    formulas = qq.fit_models(
        qq.quantile_regression, ["a ~ x", "a ~ z"], pl.from_pandas(US), n_boot=0
    )
    assert formulas["a ~ z"].terms == ("intercept", "z")


def test_table_has_a_row_for_each_fit_and_rescales_small_coefficients():
    fits = qq.fit_models(qq.quantile_regression, "a", "x", PANEL.assign(x=PANEL.x * 1e6), "country")
    [table] = fits.tables("pointwise")
    assert table.rows == ["UK (n = 100)", "US (n = 120)"]
    assert table.columns[1] == "x (×1e-6)"
    assert_allclose(table.values[:, 1], [1e6 * fit.params[0, 1] for fit in fits.values()])
    assert_allclose(table.errors[:, 1], [1e6 * fit.std_error[0, 1] for fit in fits.values()])
    assert_allclose(table.p_values[:, 1], [fit.p_value[0, 1] for fit in fits.values()])


def test_failed_fit_is_skipped_and_all_warnings_become_one():
    panel = pd.concat([PANEL, US.assign(country="flat", x=1.0)])
    with pytest.warns(qq.QQWarning, match="Skipped flat.*constant.*UK and US.*too few") as caught:
        fits = qq.fit_models(qq.quantile_regression, "a", "x", panel, "country", n_boot=5)
    assert len(caught) == 1
    assert caught[0].filename == __file__
    assert list(fits.results.query("country == 'flat'").status) == ["skipped"]
    assert "flat was skipped" in str(fits)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        (("quantile_regression", "a", "x", US), "estimator must be a function"),
        ((qq.quantile_regression, ["a", "bb"], "x", US), "Did you mean 'b'"),
        ((qq.quantile_regression, "a", "xx", PANEL, "country"), "Did you mean 'x'"),
        ((qq.quantile_regression, "a", "x", None, "country"), "data must be a frame"),
        ((qq.describe, None, None, US), "needs y, by, or both"),
        ((lambda y, x, data: 1.0, "a", "x", US), "must return a qqjax.Result, not a float"),
    ],
)
def test_bad_input_raises_an_error_that_names_the_cause(arguments, message):
    with pytest.raises((TypeError, ValueError), match=message):
        qq.fit_models(*arguments)


def test_model_defined_in_one_file_saves_exports_and_reports(tmp_path):
    single = fit_half_correlations("a", "x", US)
    several = qq.fit_models(fit_half_correlations, "a", "x", PANEL, by="country")
    is_high = US.x > US.x.median()
    expected = US.a[is_high].corr(US.x[is_high])
    assert several.tables("pointwise")[0].values[1, 1] == pytest.approx(expected)
    for result in (single, several):
        result.save(tmp_path / "fit.npz")
        loaded = qq.load(tmp_path / "fit.npz")
        assert_frame_equal(loaded.results, result.results)
        for suffix in ("csv", "xlsx", "tex"):
            qq.qq_export(loaded, tmp_path / f"fit.{suffix}")
        assert pd.read_csv(tmp_path / "fit.csv").coefficient.iloc[-1] == pytest.approx(expected)
        assert f"{expected:.3f}" in (tmp_path / "fit.tex").read_text("utf-8")
        qq.qq_report(loaded, tmp_path / "fit.html", labels={"a": "Returns"})
        assert "We correlate Returns with x" in (tmp_path / "fit.html").read_text("utf-8")
    assert type(loaded["US"]) is HalfCorrelations


def test_dict_of_linear_fits_exports_as_one_table_with_a_column_for_each(tmp_path):
    fits = {
        "short": qq.quantile_regression("b ~ x", US, n_boot=64),
        "long": qq.quantile_regression("b ~ x + z", US, quantiles=0.75, se="nid"),
        "mean": qq.winsorized_regression("b ~ z", US, n_boot=64),
    }
    qq.qq_export(fits, tmp_path / "table.tex")
    assert (tmp_path / "table.tex").read_text("utf-8").count(r"\begin{table}") == 1
    qq.qq_export(fits, tmp_path / "table.xlsx", labels={"z": "Size"})
    sheet = openpyxl.load_workbook(tmp_path / "table.xlsx")["tables"]
    assert [cell.value for cell in sheet[2]][1:] == list(fits)
    rows = {row[0]: row[1:] for row in sheet.iter_rows(values_only=True)}
    expected = fits["long"].params[0, 2], fits["mean"].params[1]
    assert rows["Size"] == ("–", *(f"{value:.3f}***" for value in expected))
    assert rows["Quantile"][:2] == ("0.5", "0.75")


def test_list_of_different_results_exports_and_reports(tmp_path):
    fits = [
        qq.qq_regression("a", "x", US, n_boot=32, **SMALL_GRID),
        qq.qq_regression("b", "x", US, n_boot=0, y_quantiles=0.5, x_quantiles=0.5),
        qq.quantile_regression("a ~ x", US, n_boot=32),
        qq.describe(US),
    ]
    for suffix in ("csv", "parquet", "xlsx", "tex"):
        qq.qq_export(fits, tmp_path / f"all.{suffix}")
    counts = pd.read_csv(tmp_path / "all.csv").model.value_counts(sort=False).to_dict()
    assert counts == {"(1)": 4, "(2)": 1, "(3)": 2, "(4)": 4}
    qq.qq_report(fits, tmp_path / "all.html")
    page = (tmp_path / "all.html").read_text("utf-8")
    assert all(text in page for text in ("mean slope", "Regression coefficients", "Jarque-Bera"))
    for bad, message in (([], "empty"), ({"ols": 1.5}, r"fit\['ols'\] must be a result")):
        with pytest.raises((TypeError, ValueError), match=message):
            qq.qq_export(bad, tmp_path / "bad.csv")
