import inspect
import re
import tracemalloc
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from formulaic.parser import DefaultFormulaParser

import qqjax as qq
from qqjax import registry
from qqjax.inputs.formula_limits import BoundedOperatorResolver
from qqjax.inputs.limits import MAX_OPTION_VALUES

NAMES = [f"a{index}" for index in range(20)]
DATA = pd.DataFrame(np.random.default_rng(0).normal(size=(300, 23)), None, ["y", "x", "z", *NAMES])
PAIR = {"y": "y", "x": "x", "data": DATA}
FRAME = {"data": DATA[["y", "x", "z"]]}
FINE_GRID = np.arange(1, 2500) / 2500
# Integer parameters that do not set the size of a job, or that have two valid values.
UNBOUNDED_PARAMETERS = {"seed", "degree", "sheet"}
REQUIRED_ARGUMENTS = {
    "qq_regression": PAIR,
    "qq_rolling": PAIR | {"window": 100},
    "quantile_regression": PAIR,
    "winsorized_regression": PAIR,
    "compare_estimators": PAIR,
    "cross_quantilogram": PAIR,
    "quantile_causality": PAIR,
    "qq_by_scale": PAIR,
    "plot_qq_correlation": PAIR,
    "qq_connectedness": PAIR,
    "quantile_connectedness": FRAME,
    "changes": FRAME | {"kind": "difference"},
    "wavelet_bands": {"series": DATA.y},
}


def list_size_parameters(function):
    return [
        name
        for name, parameter in inspect.signature(function).parameters.items()
        if re.fullmatch(r"<class 'int'>|int \| None", str(parameter.annotation))
        and name not in UNBOUNDED_PARAMETERS
    ]


def assert_rejected_without_allocation(function, arguments, pattern):
    tracemalloc.start()
    try:
        with pytest.raises(ValueError, match=pattern) as error:
            function(**arguments)
        assert tracemalloc.get_traced_memory()[1] < 50 * 2**20
    finally:
        tracemalloc.stop()
    assert not re.search(r" -\d", str(error.value))


def test_every_integer_option_has_a_documented_limit():
    functions = filter(inspect.isfunction, map(registry.find, registry.MODULES))
    names = {name for function in functions for name in list_size_parameters(function)}
    assert {"n_boot", "window"} <= names <= set(MAX_OPTION_VALUES)
    page = (Path(__file__).parents[2] / "docs" / "limits.md").read_text("utf-8")
    for name, limit in MAX_OPTION_VALUES.items():
        assert re.search(rf"^\|[^|]*`{name}`[^|]*\| {limit:,} \|", page, re.MULTILINE), name


@pytest.mark.parametrize("function_name", REQUIRED_ARGUMENTS)
@pytest.mark.parametrize("value", [10**9, 10**30])
def test_oversized_option_error_names_the_parameter_and_limit(function_name, value):
    function = getattr(qq, function_name)
    for name in list_size_parameters(function):
        pattern = f"{name} is .* the limit is {MAX_OPTION_VALUES[name]:,}"
        arguments = REQUIRED_ARGUMENTS[function_name] | {name: value}
        assert_rejected_without_allocation(function, arguments, pattern)


@pytest.mark.parametrize(
    ("function_name", "options", "pattern"),
    [
        ("qq_regression", {"n_boot": 10**6, "lags": 2}, r"8\.0 GiB.*n_boot"),
        ("qq_regression", {"x_quantiles": np.arange(1, 10**5) / 10**5}, "x_quantiles.*10,000"),
        ("qq_rolling", {"x_quantiles": FINE_GRID, "y_quantiles": FINE_GRID}, r"8\.0 GiB.*step"),
        ("quantile_causality", {"n_boot": 10**6, "quantiles": FINE_GRID}, r"8\.0 GiB.*n_boot"),
        ("qq_connectedness", {"x_quantiles": FINE_GRID, "y_quantiles": FINE_GRID}, r"8\.0 GiB"),
        ("quantile_connectedness", {"n_shifts": 10**4, "quantiles": FINE_GRID}, "GiB.*n_shifts"),
        ("plot_qq_correlation", {"quantiles": np.arange(1, 9000) / 9000}, r"8\.0 GiB.*quantiles"),
        ("quantile_connectedness", {"lags": 10**5}, "lags=100,000.*limit is 128"),
    ],
)
def test_oversized_combination_of_valid_options_is_rejected(function_name, options, pattern):
    arguments = REQUIRED_ARGUMENTS[function_name] | options
    assert_rejected_without_allocation(getattr(qq, function_name), arguments, pattern)


@pytest.mark.parametrize(
    "formula",
    [
        "poly(z, 10**6)",
        "bs(z, df=10**6)",
        "bs(z, None, None, 10**6)",
        "cr(z, 10**6)",
        "hashed(z, 10**9)",
        "poly(z, 20):poly(x, 20):poly(a0, 20)",
        "*".join(NAMES),
        f"({' + '.join(NAMES)})**1000000000",
    ],
)
def test_oversized_formula_is_rejected(formula):
    arguments = {"y": f"y ~ {formula}", "data": DATA}
    assert_rejected_without_allocation(qq.quantile_regression, arguments, "limit is 128")


@pytest.mark.parametrize(
    "formula", ["(a + b + c + d)**3 - a:b", "(a*b + c)^5", "a*b*(c + d)", "a/(b + c) + d %in% a"]
)
def test_bounded_operators_give_the_terms_of_formulaic(formula):
    parser = DefaultFormulaParser(operator_resolver=BoundedOperatorResolver())
    expected = DefaultFormulaParser().get_terms(formula).root
    assert [*map(str, parser.get_terms(formula).root)] == [*map(str, expected)]
