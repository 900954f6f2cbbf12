"""Fits on enough rows to start on a sample of them, and to leave far rows out. Few shapes."""

import numpy as np
import pytest

import qqjax as qq
from qqjax.engine.numpy_backend import NumpyBackend
from qqjax.solver.columns import LONG
from tests import oracle
from tests.models.linear_oracle import with_intercept

pytestmark = pytest.mark.usefixtures("backend")

LEVELS = [0.02, 0.5]


@pytest.fixture(autouse=True)
def near_rows_on_short_passes(monkeypatch):
    monkeypatch.setattr(NumpyBackend, "long_pass", 0)


def long_sample(kind):
    rng = np.random.default_rng(5)
    x, noise, weights = rng.normal(size=(LONG + 3, 3)), rng.standard_t(3, LONG + 3), None
    if kind == "skewed":  # smoothing moves the fit past many rows
        noise = rng.lognormal(sigma=3, size=len(x)) * np.exp(x[:, 0])
    if kind == "rare dummy":
        x[:, 2] = np.isin(np.arange(len(x)), [7, 4000, 4001])
    if kind == "wild values":
        x[11, 1], noise[500] = 1e6, -1e6
    if kind == "weighted":
        weights = rng.lognormal(sigma=2, size=len(x))
    y = x @ [1, -2, 30] + noise
    if kind == "tied":
        x = x.round()
        y = (x[:, 0] + noise).round()
    return y, x, weights


@pytest.mark.parametrize(
    "kind", ["plain", "skewed", "rare dummy", "wild values", "weighted", "tied"]
)
def test_a_long_fit_reaches_the_linear_programs_optimum(kind):
    y, x, weights = long_sample(kind)
    fit = qq.quantile_regression(y, x, quantiles=LEVELS, weights=weights, n_boot=0)
    problem = with_intercept(x), y, np.ones(len(y)) if weights is None else weights
    assert list(fit.status) == ["ok", "ok"]
    for level, params in zip(LEVELS, fit.params, strict=True):
        assert oracle.excess_loss(*problem, level, params) < 1e-12


def test_a_long_surface_and_its_draws_meet_their_first_order_conditions():
    y, x, _ = long_sample("plain")
    grids = {"y_quantiles": [0.1], "x_quantiles": [0.1, 0.9]}
    options = {"degree": 1, "n_boot": 32, "bootstrap": "pairs", "draw_method": "refit"}
    fit = qq.qq_regression(y, x[:, 2], **grids, **options)
    assert (fit.smoothing_width > 0).all()
    assert max(oracle.distance_from_optimum(fit, 0, column) for column in range(2)) < 1e-7
    assert np.abs(oracle.draw_errors(fit, 0, 1, 32)).max() < 0.02
