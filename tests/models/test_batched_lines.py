"""`fit_models(quantile_regression)` solves one batch, with the results of single fits."""

import warnings

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from pandas.testing import assert_frame_equal, assert_index_equal

import qqjax as qq
from qqjax.engine import stacked
from qqjax.models.groups import lines

ROW_COUNTS = (90, 60, 60, 44, 76)


def simulate_firms():
    """Return an unbalanced, shuffled panel with missing values."""
    rng = np.random.default_rng(0)
    firm = np.arange(len(ROW_COUNTS)).repeat(ROW_COUNTS)
    month = np.concatenate([np.arange(count) + 3 * count % 7 for count in ROW_COUNTS])
    x, z, noise = rng.normal(size=(3, len(firm)))
    columns = {"firm": firm, "y": firm * x + noise, "x": 100 + x, "z": z, "dummy": month % 2}
    panel = pd.DataFrame(columns | {"weight": rng.uniform(1, 2, len(firm))})
    panel["date"] = pd.date_range("2001-01-01", periods=100, freq="MS")[month]
    panel.loc[[5, 100, 101], "z"] = np.nan
    return panel.sample(frac=1, random_state=0)


PANEL = simulate_firms()


@pytest.fixture(autouse=True)
def ignore_fit_warnings():
    with warnings.catch_warnings(action="ignore", category=qq.QQWarning):
        yield


def assert_fits_equal(actual, expected):
    assert_frame_equal(actual.results, expected.results, rtol=1e-8)
    assert_allclose(actual.draws, expected.draws, rtol=1e-8, atol=1e-10)
    assert str(actual) == str(expected)
    assert_index_equal(actual.residuals.index, expected.residuals.index, check_names=False)
    assert_array_equal(actual.regression.design(), expected.regression.design())


@pytest.mark.parametrize(
    ("data", "formula", "options"),
    [
        (PANEL, "y ~ x + z", {"n_boot": 40}),
        (PANEL.drop(columns="date"), "y ~ x + z", {"n_boot": 40, "weights": "weight"}),
        (PANEL.set_index("date"), "y ~ z", {"se": "nid"}),
        (PANEL, "y ~ x + z", {"n_boot": 0, "smoothing": "auto"}),
        (PANEL, "y ~ center(x) + lag(z) - 1", {"se": "ker"}),
        (PANEL, "y ~ z + dummy", {"n_boot": 0}),  # the loss is flat for some firms
        (PANEL, "y ~ dummy", {"n_boot": 40}),
    ],
)
def test_each_fit_of_a_batch_equals_its_single_fit(data, formula, options):
    options = options | {"quantiles": (0.25, 0.5)}
    fits = qq.fit_models(qq.quantile_regression, formula, data, by="firm", **options)
    assert list(fits) == list(range(len(ROW_COUNTS)))
    for firm, fit in fits.items():
        assert_fits_equal(fit, qq.quantile_regression(formula, data[data.firm == firm], **options))


def test_each_outcome_of_a_wide_table_equals_its_single_fit():
    wide = PANEL.pivot(index="date", columns="firm", values="y").add_prefix("firm_")
    wide["market"] = np.random.default_rng(1).normal(size=len(wide))
    fits = qq.fit_models(qq.quantile_regression, wide.columns[:-1], "market", wide, n_boot=40)
    for name, fit in fits.items():
        assert_fits_equal(fit, qq.quantile_regression(name, "market", wide, n_boot=40))


def test_batch_prepares_one_firm_and_solves_once(monkeypatch):
    calls = []

    def count_calls(owner, name):
        function = getattr(owner, name)
        monkeypatch.setattr(owner, name, lambda *a, **k: calls.append(name) or function(*a, **k))

    count_calls(lines, "prepare_regression")
    count_calls(stacked.BuiltIn, "estimate")
    count_calls(stacked.BuiltIn, "refit")
    qq.fit_models(qq.quantile_regression, "y ~ x + z", PANEL, by="firm", n_boot=40)
    assert calls == ["prepare_regression", "estimate", "refit"]


@pytest.mark.parametrize(
    ("column", "value", "message"),
    [("y", 1.0, "constant"), ("z", np.nan, "Too few rows"), ("z", np.inf, "infinite")],
)
def test_bad_firm_is_skipped_with_the_error_of_its_single_fit(column, value, message):
    panel = PANEL.assign(**{column: PANEL[column].mask(PANEL.firm == 3, value)})
    panel["z"] = panel.z.mask(panel.firm == 1, 2 * panel.x)
    fits = qq.fit_models(qq.quantile_regression, "y ~ x + z", panel, by="firm", n_boot=0)
    assert list(fits) == [0, 2, 4]
    assert "collinear" in fits.skipped[1]
    assert message in fits.skipped[3]
