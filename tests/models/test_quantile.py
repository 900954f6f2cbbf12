import pickle
from pathlib import Path

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import qqjax as qq
from tests.models.linear_oracle import DRAWS, LEVELS, counts_of, linear_program, with_intercept

REFERENCE = pd.read_csv(Path(__file__).parents[1] / "data" / "reference" / "engel_fits.csv")
ENGEL = qq.datasets.engel()


def fit(*arguments, **options):
    return qq.quantile_regression(*arguments, **{"quantiles": LEVELS, "n_boot": DRAWS} | options)


def noise(seed=0, n=240):
    return np.random.default_rng(seed).standard_normal((2, n))


@pytest.fixture(scope="module")
def engel():
    return fit("foodexp ~ income", ENGEL)


@pytest.fixture(scope="module")
def shops():
    rng = np.random.default_rng(3)
    frame = pd.DataFrame({"size": rng.lognormal(size=200), "town": rng.choice(list("abc"), 200)})
    return frame.assign(sales=frame["size"] * (frame.town == "b") + rng.lognormal(size=200))


@pytest.mark.parametrize("se", ["iid", "nid", "ker"])
def test_engel_matches_quantreg(se):
    result = fit("foodexp ~ income", data=ENGEL, quantiles=REFERENCE["quantile"], se=se)
    assert result.terms == ("intercept", "income")
    assert_allclose(result.params, REFERENCE[["intercept", "income"]], rtol=0, atol=1e-8)
    assert_allclose(result.std_error[:, 1], REFERENCE[f"se_{se}"], rtol=1e-7)


@pytest.mark.parametrize("se", ["iid", "nid", "ker"])
def test_analytic_errors_follow_the_units(se):
    plain = fit(ENGEL.foodexp, ENGEL.income, se=se)
    moved = fit(ENGEL.foodexp * 1e-12, ENGEL.income + 1e7, se=se)
    assert_allclose(moved.std_error[:, 1], plain.std_error[:, 1] * 1e-12, rtol=1e-6)


def test_analytic_draws_correlate_across_quantiles_as_a_brownian_bridge():
    slopes = fit(*noise(), quantiles=[0.5, 0.1, 0.9], se="iid").draws[..., 1]
    assert_allclose(np.corrcoef(slopes.T)[[0, 0, 1], [1, 2, 2]], [1 / 3, 1 / 3, 1 / 9], atol=0.08)


def test_pseudo_r_squared_compares_check_losses(engel):
    def loss(residuals):
        return (residuals * (LEVELS - (residuals < 0) * 1.0)).sum(axis=0)

    y = ENGEL[["foodexp"]].to_numpy()
    expected = 1 - loss(y - engel.predict(rearrange=False).to_numpy()) / loss(
        y - np.quantile(y, LEVELS)
    )
    assert_allclose(engel.r_squared, expected, rtol=1e-9)


def test_weighted_fits_and_their_draws_solve_the_linear_program():
    y, x = noise()
    weights = np.random.default_rng(1).uniform(0.2, 3, len(y))
    result = fit(y, x, weights=weights, cluster=np.arange(len(y)) // 4)
    counts = counts_of(result, len(y), np.arange(len(y)) // 4)
    assert result.terms == ("intercept", "x")
    for times, params in [(1, result.params), *((counts[b], result.draws[b]) for b in (0, -1))]:
        expected = [linear_program(with_intercept(x), y, q, weights * times) for q in LEVELS]
        assert_allclose(params, expected, atol=1e-8)
    assert_allclose(result.std_error, result.draws.std(axis=0, ddof=1))


@pytest.mark.parametrize("se", ["boot", "ker"])
def test_equal_slopes_are_rejected_for_engel_and_seldom_for_a_shift(se):
    engel = fit("foodexp ~ income", ENGEL, se=se)
    assert engel.test_equal_slopes().p_value <= max(0.01, 1 / (len(engel.draws) + 1))
    shifts = (fit(x + error, x, se=se) for x, error in map(noise, range(20)))
    assert sum(result.test_equal_slopes().p_value < 0.05 for result in shifts) <= 3


def test_the_table_and_summary_hold_the_arrays(engel):
    row = engel.results.set_index(["quantile", "term"]).loc[(0.75, "income")]
    assert (row.coefficient, row.std_error) == (engel.params[3, 1], engel.std_error[3, 1])
    assert row.lower == engel.conf_int()[0][3, 1] > engel.conf_int(uniform=True)[0][3, 1]
    assert "0.6440" in str(engel)
    assert "pairs bootstrap" in engel._repr_html_()


def test_formulas_names_arrays_and_polars_agree(shops):
    dummies = with_intercept(shops["size"], shops.town == "b", shops.town == "c")
    expected = linear_program(dummies, shops.sales.to_numpy(), 0.37)
    for arguments in [
        ("sales ~ size + town", shops),
        ("sales ~ .", pl.from_pandas(shops)),
        ("sales", ["size", "town"], shops),
        (shops.sales.to_numpy(), dummies[:, 1:]),
    ]:
        result = fit(*arguments, quantiles=[0.37, 0.6], n_boot=0)
        assert_allclose(result.params[0], expected, atol=1e-9)


@pytest.mark.parametrize("x", ["center(np.log(size)) + C(town)", ["size", "town"]])
def test_predict_encodes_raw_rows_as_the_fit_did(shops, x):
    result = pickle.loads(pickle.dumps(fit("sales", x, shops, n_boot=0)))
    new = shops[shops.town == "c"].iloc[::-7].drop(columns="sales")
    pd.testing.assert_frame_equal(result.predict(new), result.predict().loc[new.index])
    gaps = result.predict({"size": [1.0, np.nan, 2.0], "town": ["a", "b", None]})
    assert gaps.isna().all(axis=1).tolist() == [False, True, True]
    with pytest.raises(ValueError, match="'d', a level that the fit has not seen"):
        result.predict({"size": 1.0, "town": "d"})
    with pytest.raises(ValueError, match="town"):
        result.predict(new[["size"]])


def test_a_formula_may_transform_the_outcome_and_predicts_from_raw_values():
    result = fit("np.log(foodexp) ~ np.log(income)", ENGEL, n_boot=0)
    assert_allclose(result.params, fit(*np.log(ENGEL.values.T[::-1]), n_boot=0).params)
    assert_allclose(result.predict({"income": [np.e]}).iloc[0], np.sort(result.params.sum(axis=1)))
    with pytest.raises(ValueError, match="income"):
        result.predict([1000])


def test_predict_takes_plain_values_and_sorts_quantiles_by_default(engel):
    lines = with_intercept([0, 900]) @ engel.params.T
    for new in ([0, 900], pd.Series([0, 900]), pl.DataFrame({"income": [0, 900]})):
        assert_allclose(engel.predict(new, rearrange=False), lines)
    assert_allclose(engel.predict(ENGEL.iloc[4]), engel.predict().iloc[[4]])
    assert (np.diff(lines[0]) < 0).any()
    assert_allclose(engel.predict([0, 900]), np.sort(lines))


@pytest.mark.parametrize("se", ["boot", "iid", "nid", "ker"])
def test_a_perfect_fit_has_no_inference(se):
    _, x = noise()
    with pytest.warns(qq.QQWarning, match="degenerate"):
        result = fit(0.1 + 0.3 * x, x, se=se)
    assert_allclose(result.params, [[0.1, 0.3]] * 5)
    assert np.isnan(result.p_value).all()


def test_a_quantile_beyond_the_data_has_no_inference():
    with pytest.warns(qq.QQWarning, match="at 0.001"):
        result = fit(*noise(), quantiles=[0.001, 0.5], se="ker")
    assert result.status.tolist() == ["degenerate", "ok"]


@pytest.mark.parametrize(
    ("arguments", "options", "message"),
    [
        (("foodexp ~ incme", ENGEL), {}, "Did you mean 'income'"),
        (("foodexp ~ income",), {}, "data= is needed"),
        (("foodexp ~ income", "income", ENGEL), {}, "cannot be given too"),
        (("foodexp + income ~ income", ENGEL), {}, "one numeric variable"),
        (("~ income", ENGEL), {}, "outcome ~ regressors"),
        (("foodexp ~ income + I(2 * income)", ENGEL), {}, "collinear"),
        ((ENGEL.foodexp,), {}, "Give the regressors"),
        (("foodexp ~ income", ENGEL), {"quantiles": 50}, "pass 0.5"),
        (("foodexp ~ income", ENGEL), {"se": "kern"}, "Did you mean 'ker'"),
        (("foodexp ~ income", ENGEL), {"se": "nid", "cluster": "income"}, 'need se="boot"'),
    ],
)
def test_bad_input_names_its_cause(arguments, options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        fit(*arguments, **options)


def test_the_plots_draw_the_estimates_and_ols(engel):
    slope, intercept = np.polyfit(ENGEL.income, ENGEL.foodexp, 1)
    ols, band, estimate = qq.plot_quantile_coefficients(engel, "income").data
    assert_allclose(ols.y, slope)
    assert_allclose(estimate.y, engel.params[:, 1])
    assert_allclose(band.y[:5], engel.conf_int()[0][:, 1])
    points, ols, *lines = qq.plot_quantile_lines(engel).data
    assert_allclose(points.y, ENGEL.foodexp)
    assert_allclose(ols.y, intercept + slope * ols.x)
    assert_allclose([line.y for line in lines], engel.predict(ols.x, rearrange=False).T)


def test_names_stay_text_in_the_plots():
    named = ENGEL.rename(columns={"income": "<b>$x$", "foodexp": "a ~ <i>"})
    result = fit("a ~ <i>", "<b>$x$", named, n_boot=0)
    for figure in (qq.plot_quantile_coefficients(result), qq.plot_quantile_lines(result)):
        assert "&lt;b&gt;&#36;x" in str(figure.layout.to_plotly_json())
        assert "<i>" not in str(figure.layout.to_plotly_json())
