"""A formula means what an economist means, or stops and says what to write."""

import re

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from qqjax.inputs.prepare import prepare_sample
from qqjax.inputs.regression import prepare_regression

N = 60


@pytest.fixture
def data():
    names = ["y", "x", "z", "C", "I", "yield", "oil price", "gdp", "gdp.real"]
    frame = pd.DataFrame(np.random.default_rng(0).uniform(1, 2, (N, len(names))), columns=names)
    return frame.assign(g=list("abc") * (N // 3))


def model(formula, data, **roles):
    return prepare_regression(formula, None, data, **roles)


@pytest.mark.parametrize(
    ("term", "name", "values"),
    [
        ("I(x^2)", "I(x ** 2)", lambda d: d.x**2),
        ("I(3 * x^2 / 100)", "I(3 * x ** 2 / 100)", lambda d: 0.03 * d.x**2),
        ("I(I / C)", "I(I / C)", lambda d: d.I / d.C),
        ("np.log(yield)", "np.log(yield)", lambda d: np.log(d["yield"])),
        ("np.log(gdp.real)", "np.log(gdp.real)", lambda d: np.log(d["gdp.real"])),
        ("I(gdp.clip(1.5))", "I(gdp.clip(1.5))", lambda d: d.gdp.clip(1.5)),
        ('Q("oil price")', "oil price", lambda d: d["oil price"]),
        ("np.log(`oil price`):x", "np.log(`oil price`):x", lambda d: np.log(d["oil price"]) * d.x),
        ("I(g == 'x^y') + 0 + x - I(g == 'x^y') + 1", "x", lambda d: d.x),
    ],
)
def test_a_term_has_its_name_and_values(data, term, name, values):
    regression = model(f"y ~ {term}", data)
    assert regression.terms == ("intercept", name)
    assert_allclose(regression.sample.x, values(data))
    assert_allclose(regression.new_design(data[:3])[0][:, 1], values(data)[:3])


@pytest.mark.parametrize(
    ("formula", "advice"),
    [
        ("y ~ x + x**2", "I(x**2)"),
        ("y ~ x + x^2", "I(x**2)"),
        ("y ~ x + x*x", "I(x * x)"),
        ("y ~ np.log(x)^2", "I(np.log(x)**2)"),
        ("y ~ x / gdp", "I(x / gdp)"),
        ("y ~ (x + z) / 2", "I((x + z) / 2)"),
        ("y ~ x(-1)", "lag(x)"),
        ("y ~ sqrt(x)", "np.sqrt()"),
        ("y ~ x - z", "I(x - z)"),
        ("y ~ 100*x", "I() round arithmetic"),
        ("y - z ~ x", "I(y - z)"),
        ("y - 1 ~ x", "I()"),
        ("y ~ I(x^z)", "write ** for a power"),
        ("y ~ x + y", "lag(y)"),
        ("y ~ x + x:y", "lag(y)"),
        ("np.log(y) ~ I(y**2)", "lag(y)"),
        ("np.log(y) ~ y", "lag(y)"),
        ("y ~ 0", "'y ~ 1'"),
        ("y ~ x + I(2 * x) - 1", "collinear"),
    ],
)
def test_what_would_be_misread_says_what_to_write(data, formula, advice):
    with pytest.raises(ValueError, match=re.escape(advice)):
        model(formula, data)


@pytest.mark.parametrize(
    ("formula", "terms"),
    [
        ("y ~ (x + z)**2", "intercept x z x:z"),
        ("y ~ x*z - z", "intercept x x:z"),
        ("y ~ g/x", "intercept g[T.b] g[T.c] g[a]:x g[b]:x g[c]:x"),
        ("y ~ 0 + g", "g[a] g[b] g[c]"),
        ("I(y - z) ~ I(x - z)", "intercept I(x-z)"),
        ("I(y - lag(y)) ~ lag(y)", "intercept lag(y)"),
    ],
)
def test_the_operators_still_combine_terms(data, formula, terms):
    assert [name.replace(" ", "") for name in model(formula, data).terms] == terms.split()


def test_controls_may_not_read_the_outcome(data):
    for y in ("y", data.y):
        with pytest.raises(ValueError, match="controls uses the outcome 'y'"):
            prepare_sample(y, "x", data, controls="z + np.log(y)")


def test_a_dot_leaves_out_the_columns_that_have_a_role(data):
    data = data[["y", "x", "z"]].assign(w=data.gdp, firm=np.arange(N) // 6, t=np.arange(N) % 6)
    for roles in (
        {"weights": "w", "cluster": "firm", "time": "t"},
        {"weights": data.w, "unit": data.firm.to_numpy(), "time": "t"},
    ):
        assert model("y ~ .", data, **roles).terms == ("intercept", "x", "z")
        assert model("np.log(y) ~ . - z + I(x^2)", data, **roles).regressors == ("x", "I(x ** 2)")


@pytest.mark.parametrize(
    "term", ["center(x)", "scale(x)", "poly(x, 2)", "bs(x, df=4)", "cr(x, df=3) - 1"]
)
def test_a_missing_value_costs_a_transform_one_row(data, term):
    holed = model(f"y ~ {term}", data.assign(x=data.x.mask(data.index == 7)))
    assert_allclose(holed.design(), model(f"y ~ {term}", data.drop(7)).design(), atol=1e-12)
    assert_allclose(holed.new_design(data[:3])[0], holed.design()[:3], atol=1e-12)


@pytest.mark.parametrize("term", ["I({} > 1.5)", "C({} > 1.5)", "np.where({} > 1.5, 1, 0)"])
def test_a_comparison_with_a_missing_value_is_missing(data, term):
    data.loc[7, "x"] = np.nan
    for variable, values in (("x", data.x), ("lag(x)", data.x.shift())):
        regression = model(f"y ~ {term.format(variable)}", data)
        assert_array_equal(regression.sample.x, values.dropna() > 1.5)
        assert_array_equal(np.isnan(regression.new_design(data)[0][:, 1]), values.isna())


def test_a_lagged_category_is_still_a_category(data):
    assert len(model("y ~ lag(C(k))", data.assign(k=np.arange(N) % 3)).terms) == 3


def test_a_name_inside_another_is_a_different_column(data):
    rng = np.random.default_rng(1)
    state, born = rng.choice(["NY", "TX", "CA", "WA"], N), rng.choice(["CA", "NY", "OH"], N)
    data = data.assign(state=pd.Categorical(state), state_born=pd.Categorical(born))
    sample = prepare_sample("y", "x", data, controls="C(state_born) + I(state.isin(['NY', 'TX']))")
    assert_array_equal(
        sample.controls.T, [born == "NY", born == "OH", np.isin(state, ["NY", "TX"])]
    )
