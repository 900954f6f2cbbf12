import subprocess
import sys

import numpy as np
import pandas as pd
import pytest

import qqjax as qq
from qqjax.models.surface import influence as influence_module

N = 250
RNG = np.random.default_rng(0)
X, Z, NOISE = RNG.normal(size=(3, N))
DATA = pd.DataFrame(
    {"y": np.tanh(X) + 0.3 * Z + 0.5 * NOISE, "x": X, "z": Z, "w": RNG.uniform(1, 3, N)},
    index=pd.period_range("2000-01", periods=N, freq="M"),
)
DATA.loc[DATA.index[5], "y"] = np.nan
GRID = {"y_quantiles": [0.2, 0.5, 0.8], "x_quantiles": [0.2, 0.5, 0.9]}


def fit(data=DATA, **options):
    options |= {"controls": "z", "weights": "w", "degree": 1, "n_boot": 0}
    return qq.qq_regression("y", "x", data, **GRID, **options)


def refit_without(label, data=DATA, **options):
    """A negligible weight removes a row from the loss, and keeps the ranks of x."""
    return fit(data.assign(w=data.w.mask(data.index == label, 1e-12)), **options)


@pytest.mark.parametrize("term", ["x", "intercept", "z"])
@pytest.mark.parametrize(
    "options", [{}, {"smoothing": 0.8}, {"smoothing": 0}, {"method": "subset"}], ids=str
)
def test_influence_is_the_estimate_less_the_estimate_without_the_row(term, options):
    full = fit(**options).term(term)
    influence = full.influence(0.2, 0.9)
    assert influence.index.equals(DATA.dropna().index)
    for month in [*influence.abs().nlargest(2).index, influence.index[7]]:
        expected = full.coefficient - refit_without(month, **options).term(term).coefficient
        assert influence[month] == pytest.approx(expected[0, 2], abs=1e-8)


@pytest.mark.parametrize("refit_budget", [influence_module._REFIT_BUDGET, 0])
def test_a_leverage_point_that_the_fit_passes_through_ranks_first(refit_budget, monkeypatch):
    monkeypatch.setattr(influence_module, "_REFIT_BUDGET", refit_budget)
    data = DATA.copy()
    data.iloc[0, :2] = 8, 30
    full = fit(data)
    assert abs(full.predict(30, {"z": Z[0]}, extrapolation="linear")[0.5].item() - 8) < 1
    influence = full.influence(0.5, 0.9)
    assert influence.abs().idxmax() == data.index[0]
    expected = full.coefficient - refit_without(data.index[0], data).coefficient
    assert influence.iloc[0] == pytest.approx(expected[1, 2])


def test_rows_that_are_not_refitted_get_nearly_the_same_influence(monkeypatch):
    full = fit(method="subset", smoothing=0.8)
    expected = full.influence(0.5, 0.9)
    monkeypatch.setattr(influence_module, "_REFIT_BUDGET", 0)
    error = full.influence(0.5, 0.9) - expected
    assert 0 < np.linalg.norm(error) < 0.1 * np.linalg.norm(expected)


def test_the_only_row_of_a_dummy_has_an_undefined_influence_on_it():
    influence = fit(DATA.assign(z=1.0 * (np.arange(N) == 9))).term("z").influence(0.5, 0.5)
    assert influence.index[influence.isna()].tolist() == [DATA.index[9]]


def test_influence_does_not_import_jax():
    code = "import sys, qqjax as qq; data = qq.datasets.simulate(n=60).data; "
    code += "qq.qq_regression('y', 'x', data, x_quantiles=0.5, n_boot=0).influence(0.5, 0.5); "
    subprocess.run([sys.executable, "-c", code + "assert 'jax' not in sys.modules"], check=True)


def test_a_loaded_result_has_the_same_influence(tmp_path):
    fit().save(tmp_path / "fit.npz")
    loaded = qq.load(tmp_path / "fit.npz")
    pd.testing.assert_series_equal(loaded.influence(0.5, 0.2), fit().influence(0.5, 0.2))


def test_no_row_moves_a_cell_that_sits_on_tied_outcomes():
    assert (fit(DATA.assign(y=DATA.y.clip(lower=0))).influence(0.2, 0.2) == 0).all()


def test_a_cell_off_the_grid_or_without_an_estimate_is_refused():
    with pytest.raises(ValueError, match="matches none of the fitted quantiles"):
        fit().influence(0.3, 0.5)
    with pytest.warns(qq.QQWarning):
        thin = fit(min_obs=80)
    with pytest.raises(ValueError, match="too_few_observations"):
        thin.influence(0.5, 0.9)
