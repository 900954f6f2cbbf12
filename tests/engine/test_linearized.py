"""Linearized draws, against refits, closed forms and the selection rule."""

import numpy as np
import pandas as pd
import pytest
from scipy import stats

import qqjax as qq
from qqjax.engine.compiled import CompiledEngine
from qqjax.engine.counts import Scheme, count_chunks
from qqjax.engine.eager import EagerEngine
from tests.fitting import fit_quietly

GRID = {"y_quantiles": [0.3, 0.5], "x_quantiles": [0.3, 0.6], "bandwidth": 0.15, "degree": 1}


def simulate_panel(unit_count, date_count, seed=0):
    rng = np.random.default_rng(seed)
    shape = 2, unit_count, date_count
    x, noise = rng.normal(size=shape) + 0.3 * rng.normal(size=(2, unit_count, 1))
    unit, date = np.divmod(np.arange(x.size), date_count)
    return pd.DataFrame({"y": (2 * x + noise).ravel(), "x": x.ravel(), "unit": unit, "date": date})


def get_scheme_options(name):
    return {
        "pairs": {"bootstrap": "pairs"},
        "stationary": {"bootstrap": "stationary", "block_length": 5},
        "block": {"bootstrap": "block", "block_length": 6},
        "cluster": {"cluster": "unit"},
        "panel": {"unit": "unit", "time": "date"},
        "fixed effects": {"fixed_effects": "unit", "bootstrap": "pairs"},
    }[name]


def compute_correlations(first, second):
    centred = [draws - draws.mean(axis=0) for draws in (first, second)]
    return (centred[0] * centred[1]).mean(axis=0) / first.std(axis=0) / second.std(axis=0)


@pytest.mark.parametrize("unit_count", [70, 130], ids=["rows", "groups"])
@pytest.mark.parametrize(
    "scheme", ["pairs", "stationary", "block", "cluster", "panel", "fixed effects"]
)
def test_linearized_draws_track_refits_under_the_same_counts(scheme, unit_count, monkeypatch):
    options = GRID | get_scheme_options(scheme) | {"n_boot": 60}
    data = simulate_panel(unit_count, 70)
    linearized = fit_quietly("y", "x", data, **options)
    monkeypatch.setattr("qqjax.engine.solver.may_linearize", lambda *_: False)
    refitted = fit_quietly("y", "x", data, **options)
    assert (linearized.settings.linearized_count, refitted.settings.refitted_count) == (4, 4)
    np.testing.assert_array_equal(linearized.params, refitted.params)
    # The intercept's draws are mostly the error of x_τ, since the slope is 2.
    assert compute_correlations(linearized.draws, refitted.draws).min() > 0.95
    np.testing.assert_allclose(linearized.draws.std(axis=0), refitted.draws.std(axis=0), rtol=0.1)


@pytest.mark.parametrize("smoothing", [0, "auto"])
def test_linearized_errors_match_the_asymptotic_formula(smoothing):
    rng, row_count, levels = np.random.default_rng(1), 40_000, np.array([0.2, 0.5])
    x = np.sort(rng.normal(size=row_count))
    options = {"quantiles": levels, "smoothing": smoothing, "bootstrap": "pairs", "n_boot": 1000}
    fit = qq.quantile_regression(x + rng.normal(size=row_count), x, **options)
    expected = np.sqrt(levels * (1 - levels) / row_count) / stats.norm.pdf(stats.norm.ppf(levels))
    assert fit.settings.linearized_count == 2
    np.testing.assert_allclose(fit.std_error, np.tile(expected[:, None], 2), rtol=0.12)


@pytest.mark.parametrize(("name", "length"), [("pairs", None), ("stationary", 12), ("block", 12)])
def test_merged_units_keep_the_variance_of_a_mean(name, length):
    noise = np.random.default_rng(2).normal(size=20_002)
    values = noise[2:] + noise[1:-1] + noise[:-2]  # MA(2): variance 3, long-run variance 9
    merged = Scheme(name, 0, length).merge_units(len(values), 8192, 4096)
    counts = np.concatenate([*count_chunks(merged, len(values), 400)])
    expected = 3 if length is None else 9 - 8 / length  # Bartlett's weights on lags 1 and 2
    variance = len(values) * np.var(counts @ values / counts.sum(axis=1))
    assert variance == pytest.approx(expected, rel=0.2)


def test_auto_refits_cells_with_few_rows_beyond_the_quantile():
    data = simulate_panel(30, 70)
    options = GRID | {"y_quantiles": [0.01, 0.5, 0.99], "n_boot": 40, "bootstrap": "pairs"}
    mixed, refitted, forced = (
        fit_quietly("y", "x", data, **options, draw_method=method)
        for method in ("auto", "refit", "linearized")
    )
    np.testing.assert_allclose(mixed.draws[:, [0, 2]], refitted.draws[:, [0, 2]], atol=2e-3)
    np.testing.assert_array_equal(mixed.draws[:, 1], forced.draws[:, 1])
    assert "linearized in 2 cells and refitted in 4" in " ".join(str(mixed).split())
    assert "linearized in 6 cells:" in forced.methods()
    assert "linearized" not in str(refitted)


@pytest.mark.parametrize("design", ["short", "few clusters", "rare dummy", "tied y"])
def test_auto_equals_refits_where_linearization_is_unsafe(design):
    data = simulate_panel(6 if design == "short" else 30, 70)
    options = {"cluster": "unit"} if design == "few clusters" else {"bootstrap": "pairs"}
    if design == "rare dummy":
        options["controls"] = data.index % 70 == 0
    if design == "tied y":
        data["y"] = np.random.default_rng(3).integers(3, size=len(data))
    fits = [
        fit_quietly("y", "x", data, **GRID, **options, n_boot=32, draw_method=method)
        for method in ("auto", "refit")
    ]
    assert fits[0].settings.linearized_count == 0
    np.testing.assert_allclose(fits[0].draws, fits[1].draws, atol=2e-3)


def test_forced_linearization_refits_cells_on_ties():
    rng = np.random.default_rng(4)
    x = rng.normal(size=2000)
    y = np.maximum(rng.normal(size=2000), 0)
    with pytest.warns(qq.QQWarning, match="degenerate"):
        fit = qq.quantile_regression(y, x, quantiles=[0.2, 0.8], draw_method="linearized")
    assert (fit.settings.linearized_count, fit.settings.refitted_count) == (1, 1)
    assert np.isfinite(fit.std_error).all(axis=1).tolist() == [False, True]


def test_difference_of_long_surfaces_has_joint_draws():
    data = simulate_panel(130, 70)
    data["z"] = data.y + 0.01 * np.random.default_rng(5).normal(size=len(data))
    options = GRID | {"n_boot": 40, "bootstrap": "pairs"}
    fits = qq.qq_by_series(["y", "z"], "x", data, **options)
    assert (fits.difference("y", "z").std_error < fits["y"].std_error / 5).all()


def test_unknown_draw_method_is_rejected():
    with pytest.raises(ValueError, match="Did you mean 'linearized'"):
        fit_quietly("y", "x", simulate_panel(5, 20), draw_method="linearised")


def test_auto_divides_the_rows_by_the_design_effect_of_clusters():
    data = simulate_panel(30, 70)
    options = GRID | {"y_quantiles": [0.1], "n_boot": 32}
    copies = data.head(210).iloc[np.arange(2100) // 10]
    counts = [
        fit_quietly("y", "x", rows, cluster=np.arange(2100) // 10, **options).settings
        for rows in (data.sample(frac=1, random_state=0), copies.reset_index(drop=True))
    ]
    assert [settings.linearized_count for settings in counts] == [2, 0]


def test_auto_refits_subsets_whose_x_has_a_row_of_high_leverage():
    data = simulate_panel(60, 70)
    options = {"y_quantiles": [0.5], "x_quantiles": [0.9], "method": "subset", "n_boot": 32}
    extreme = data.assign(x=data.x.mask(data.index == 0, -80.0))
    fits = [fit_quietly("y", "x", rows, **options, bootstrap="pairs") for rows in (data, extreme)]
    assert [fit.settings.linearized_count for fit in fits] == [1, 0]


def test_padding_of_a_chunk_leaves_the_first_column_linearized(monkeypatch):
    monkeypatch.setattr(EagerEngine, "columns_at_once", lambda *_: 3)
    monkeypatch.setattr(EagerEngine, "padded_columns", CompiledEngine.padded_columns)
    fit = fit_quietly("y", "x", simulate_panel(60, 70), **GRID, n_boot=32, bootstrap="pairs")
    assert fit.settings.linearized_count == 4
