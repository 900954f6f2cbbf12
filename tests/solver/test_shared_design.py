import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy.optimize import linprog

from qqjax.engine import equations
from qqjax.engine.choice import Placement
from qqjax.solver import shared_design

GRIDS = [np.array([0.07, 0.5]), np.array([0.9])]
WINDOW = 41


def simulate_equations(kind):
    values = np.random.default_rng(0).standard_t(3, (6, 120))
    if kind == "tied":
        values = values.round()
    if kind == "outlier":
        values[[0, 4], 60] = 1e4
    values /= values.std(axis=1, keepdims=True)
    return np.vstack([np.ones(120), values[:4]]), values[4:]


def fit_equations(design, responses):
    placement = Placement.of("numpy", None, False)
    return equations.fit_equations(design, responses, GRIDS, WINDOW, placement)


@pytest.mark.parametrize("kind", ["continuous", "tied", "outlier"])
def test_rolling_fits_attain_the_optimum_of_the_linear_program(kind, monkeypatch):
    monkeypatch.setattr(equations, "_BATCH_ENTRIES", 1000)
    if kind != "outlier":
        monkeypatch.delattr(equations, "Solver")  # these must not need the fallback
    design, responses = simulate_equations(kind)
    params = fit_equations(design, responses)
    for start in range(0, len(params), 9):
        x = design[:, start : start + WINDOW]
        for lane, (equation, quantile) in enumerate([(0, 0.07), (0, 0.5), (1, 0.9)]):
            y = responses[equation, start : start + WINDOW]
            dual = linprog(-y, A_eq=x, b_eq=np.zeros(len(x)), bounds=(quantile - 1, quantile))
            residuals = y - params[start, lane] @ x
            assert_allclose(residuals @ (quantile - (residuals < 0)), -dual.fun, rtol=1e-7)


def test_unverified_fits_fall_back_to_the_general_solver(monkeypatch):
    design, responses = (array[:, :44] for array in simulate_equations("continuous"))
    expected = fit_equations(design, responses)
    pivot = shared_design._pivot_until_optimal

    def pivot_at_wrong_quantile(design, quantiles, *arrays):
        pivot(design, quantiles / 2, *arrays)

    monkeypatch.setattr(shared_design, "_pivot_until_optimal", pivot_at_wrong_quantile)
    assert_allclose(fit_equations(design, responses), expected, atol=1e-9)


def test_only_windows_with_a_singular_design_are_nan():
    design, responses = simulate_equations("continuous")
    design[2, 30:74] = 0.3
    is_failed = np.isnan(fit_equations(design, responses)).any(axis=2).all(axis=1)
    assert np.flatnonzero(is_failed).tolist() == [30, 31, 32, 33]
