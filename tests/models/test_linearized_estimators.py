"""Linearized draws of the estimators other than surfaces, against refits under the same counts."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import qqjax as qq

LEVELS = {"y_quantiles": [0.7, 0.2], "x_quantiles": [0.25, 0.5, 0.8]}


def simulate_lead(row_count, slope=0.5):
    x, noise = np.random.default_rng(0).normal(size=(2, row_count))
    return slope * np.roll(x, 1) + noise, x


def get_counts(result):
    return result.settings.linearized_count, result.settings.refitted_count


def fit_under_same_counts(fit, monkeypatch, draw_method="auto"):
    """Return the result by `draw_method`, and by refits of the same rows or merged groups."""
    linearized = fit(draw_method=draw_method)
    for module in ("fitting.bootstrap", "engine.solver"):
        monkeypatch.setattr(f"qqjax.{module}.may_linearize", lambda *_: False)
    refitted = fit(draw_method=draw_method)
    assert get_counts(refitted) == (0, sum(get_counts(linearized)))
    return linearized, refitted


def compute_relative_gaps(first, second):
    """Return the root mean square difference of two results' draws, in standard errors."""
    return np.sqrt(((first.draws - second.draws) ** 2).mean(axis=0)) / second.draws.std(axis=0)


@pytest.mark.parametrize("layout", ["rows", "merged groups", "panel", "gaps"])
def test_linearized_quantilogram_tracks_refits(layout, monkeypatch):
    y, x = simulate_lead(8000 if layout == "rows" else 18_000, 1)
    options = LEVELS | {"lags": [1, 3], "n_boot": 50}
    if layout == "panel":
        options["unit"], options["time"] = np.divmod(np.arange(18_000), 60)
    if layout == "gaps":
        y[::7], x[::11] = np.nan, np.nan
    linearized, refitted = fit_under_same_counts(
        lambda **method: qq.cross_quantilogram(y, x, **options, **method),
        monkeypatch,
        "linearized" if layout in ("panel", "gaps") else "auto",
    )
    assert get_counts(linearized) == (2, 0)
    assert "linearized in 2 fits" in " ".join(str(linearized.summary()).split())
    # The remainder of a sample quantile's expansion is of the order n^(−1/4): 0.25 here.
    assert compute_relative_gaps(linearized, refitted).mean(axis=(1, 2)).max() < 0.35
    assert_allclose(linearized.std_error, refitted.std_error, rtol=0.2)


@pytest.mark.parametrize("cause", ["short", "ties", "gap", "tail", "correlation", "empty quadrant"])
def test_auto_refits_a_quantilogram(cause):
    y, x = simulate_lead(1000 if cause == "short" else 2100, 5 if cause == "correlation" else 0)
    options = {"lags": 1, "n_boot": 32, "y_quantiles": [0.5], "x_quantiles": [0.5]}
    if cause == "ties":
        y = y.round(1)
    if cause == "gap":
        y[100] = np.nan
    if cause == "tail":
        options["y_quantiles"] = [0.04]
    if cause == "empty quadrant":
        y[np.roll(x, 1) < np.quantile(x, 0.06)] = np.random.default_rng(1).random(126)
        options |= {"y_quantiles": [0.05], "x_quantiles": [0.05]}
    fits = [qq.cross_quantilogram(y, x, **options, draw_method=m) for m in ("auto", "refit")]
    assert get_counts(fits[0]) == (0, 1)
    assert_array_equal(fits[0].draws, fits[1].draws)


def test_quantilogram_chooses_the_method_for_each_lag():
    y, x = simulate_lead(2000, 3)
    options = LEVELS | {"lags": [2, 1], "n_boot": 32}
    mixed, refitted = (
        qq.cross_quantilogram(y, x, **options, draw_method=m) for m in ("auto", "refit")
    )
    assert get_counts(mixed) == (1, 1)
    assert_array_equal(mixed.draws[:, 1], refitted.draws[:, 1])
    assert 0 < compute_relative_gaps(mixed, refitted)[0].max() < 0.5


def test_linearized_wald_statistics_match_refits():
    y, x = simulate_lead(2100, 0.2)
    options = {"quantiles": [0.01, 0.3, 0.5], "n_boot": 99, "backend": "numpy"}
    automatic, refitted = (
        qq.quantile_causality(y, x, **options, draw_method=m) for m in ("auto", "refit")
    )
    assert (get_counts(automatic), get_counts(refitted)) == ((2, 1), (0, 3))
    assert "linearized in 2 fits and refitted in 1" in automatic.methods()
    assert_array_equal(automatic.statistics[:2], refitted.statistics[:2])
    assert_allclose(automatic.statistics[2], refitted.statistics[2], rtol=0.3)
    assert get_counts(qq.quantile_causality(y[:1000], x[:1000], **options)) == (0, 3)


@pytest.mark.parametrize("smoothing", [0, "auto"])
def test_auto_refits_a_line_with_a_row_of_high_leverage(smoothing):
    y, x = simulate_lead(2000, 0)
    options = {"smoothing": smoothing, "n_boot": 32, "bootstrap": "pairs", "backend": "numpy"}
    assert get_counts(qq.quantile_regression(y, x, **options)) == (1, 0)
    x[0] = 35
    assert get_counts(qq.quantile_regression(y, x, **options)) == (0, 1)


def simulate_regression(row_count):
    """Return rows whose clipped tails, and whose density at both limits, depend on x."""
    rng = np.random.default_rng(3)
    x, unit = rng.uniform(0, 2, row_count), np.arange(row_count) // 30
    noise = (0.2 + x) * (rng.gamma(2, size=row_count) - 1)
    columns = {"y": x + noise, "x": x, "weight": rng.uniform(0.5, 2, row_count), "unit": unit}
    return pd.DataFrame(columns | {"date": np.arange(row_count) % 30})


@pytest.mark.parametrize(
    ("row_count", "options"),
    [
        (3000, {"limits": 0.2, "weights": "weight"}),
        (3000, {"limits": (None, 0.1), "cluster": "unit"}),
        (3000, {"limits": (0.3, None), "unit": "unit", "time": "date"}),
        (9000, {"bootstrap": "block", "block_length": 9}),
        (9000, {"bootstrap": "pairs"}),
    ],
    ids=["weights", "cluster", "panel", "merged blocks", "merged rows"],
)
def test_linearized_comparison_tracks_refits(row_count, options, monkeypatch):
    data, options = simulate_regression(row_count), options | {"n_boot": 40, "backend": "numpy"}
    linearized, refitted = fit_under_same_counts(
        lambda **method: qq.compare_estimators("y ~ x", data=data, **options, **method), monkeypatch
    )
    assert get_counts(linearized) == (3, 0)
    assert "linearized in 3 fits" in linearized.methods()
    assert_array_equal(linearized.params, refitted.params)
    gaps = compute_relative_gaps(linearized, refitted).max(axis=1)
    assert (gaps < [0.12, 0.12, 0.5]).all()


@pytest.mark.parametrize("fixed_effects", [None, "unit"])
def test_ols_shares_merged_groups_with_the_quantiles(fixed_effects):
    data = simulate_regression(9000)
    options = {"n_boot": 60, "bootstrap": "pairs", "backend": "numpy"}
    fit = qq.quantile_regression("y ~ x", data=data, fixed_effects=fixed_effects, **options)
    assert np.corrcoef(fit.draws[:, 0, 1], fit.ols.draws[:, 1])[0, 1] > 0.5
    if fixed_effects is None:
        comparison = qq.compare_estimators("y ~ x", data=data, **options)
        assert_allclose(comparison.draws[:, 0], fit.ols.draws)
        assert_allclose(comparison.draws[:, 2], fit.draws[:, 0])


@pytest.mark.parametrize("cause", ["short", "rare dummy", "leverage", "gap", "few clusters"])
def test_auto_refits_a_winsorized_regression(cause):
    data = simulate_regression(1000 if cause == "short" else 3000)
    options = {"limits": 0.05, "n_boot": 100}
    if cause == "rare dummy":
        data["x"] = 1.0 * (data.index < 8)
    if cause == "leverage":
        data.loc[0, "x"] = 100
    if cause == "gap":
        data.loc[data.index % 20 == 0, "y"] += 100
    if cause == "few clusters":
        options["cluster"] = data["date"]
    automatic, refitted = (
        qq.winsorized_regression("y ~ x", data=data, **options, draw_method=method)
        for method in ("auto", "refit")
    )
    assert get_counts(automatic) == (0, 1)
    assert_array_equal(automatic.draws, refitted.draws)


@pytest.mark.parametrize(
    "estimator", [qq.quantile_causality, qq.cross_quantilogram, qq.winsorized_regression]
)
def test_unknown_draw_method_is_rejected(estimator):
    with pytest.raises(ValueError, match="draw_method"):
        estimator(*simulate_lead(100), draw_method="linearised")
