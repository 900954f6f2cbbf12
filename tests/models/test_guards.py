"""Inference holds its level, or is withheld with the reason. benchmarks/ has the long runs."""

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy.signal import lfilter

import qqjax as qq
from qqjax.engine.counts import Scheme, count_chunks
from tests.fitting import fit_quietly
from tests.models.linear_oracle import DRAWS, LEVELS, linear_program, with_intercept

pytestmark = [
    pytest.mark.filterwarnings("ignore::qqjax.QQWarning"),
]

N = 300


def line(*arguments, **options):
    return qq.quantile_regression(*arguments, **{"quantiles": LEVELS, "n_boot": DRAWS} | options)


def surface(*arguments, **options):
    return fit_quietly(*arguments, **{"degree": 1, "n_boot": DRAWS} | options)


def series(seed=0, rho=0):
    return lfilter([1], [1, -rho], np.random.default_rng(seed).normal(size=(2, N)))


def panel(seed, n_units, n_dates, by_unit=1, by_date=1):
    """Unrelated y and x, each with shocks to units and to dates."""
    normal = np.random.default_rng(seed).normal
    shocks = by_unit * normal(size=(2, n_units, 1)) + by_date * normal(size=(2, 1, n_dates))
    y, x = (shocks + normal(size=shocks.shape)).reshape(2, -1)
    dates = pd.date_range("1950", periods=n_dates, freq="YS")
    index = pd.MultiIndex.from_product([range(n_units), dates], names=["firm", "date"])
    return pd.DataFrame({"y": y, "x": x}, index)


@pytest.mark.parametrize("shape", [(30, 10, 1, 0), (8, 60), (90, 8)])
def test_a_panel_of_noise_is_seldom_significant(shape):
    panels = [panel(seed, *shape) for seed in range(30)]
    default, by_row = (
        np.mean([line("y ~ x", data, bootstrap=name).p_value[:, 1] > 0.05 for data in panels])
        for name in ("auto", "pairs")
    )
    assert default > 0.85 > by_row


def test_a_trend_that_a_short_panels_units_share_is_seldom_a_finding():
    def trending(seed):
        walks = np.random.default_rng(1000 + seed).normal(size=(14, 2)).cumsum(axis=0)
        return panel(seed, 25, 14, 1, 0) + np.tile(walks, (25, 1))

    panels = [*map(trending, range(60))]
    lines = np.array([line("y ~ x", data).p_value[:, 1] for data in panels])
    fits = [surface("y", "x", data) for data in panels[:40]]
    tests = np.array([[fit.test(name).p_value for name in ("zero", "constant")] for fit in fits])
    for p_values in (lines, tests):
        assert np.isfinite(p_values).mean() > 0.7
        assert np.mean(p_values <= 0.05) < 0.13


def test_a_panels_mean_slope_is_judged_by_its_few_dates():
    grid = {"y_quantiles": (0.25, 0.5, 0.75), "x_quantiles": (0.1, 0.3, 0.5, 0.7, 0.9)}
    means = [surface("y", "x", panel(seed, 60, 7), **grid).average() for seed in range(40)]
    spread = np.sqrt(np.mean([mean.estimate**2 for mean in means]))  # about the true 0
    assert 1.6 < np.mean([mean.upper - mean.estimate for mean in means]) / spread < 3.2


def test_a_panel_of_independent_rows_loses_little_precision():
    data = panel(0, 25, 25, 0, 0)
    for fit in (line, surface):
        errors = [fit("y", "x", data, bootstrap=name).std_error for name in ("panel", "pairs")]
        assert 0.8 < np.median(errors[0] / errors[1]) < 1.3


def test_a_panel_draw_refits_whole_units_plus_whole_dates():
    fit = line("y ~ x", panel(0, 12, 10))
    sample = fit.regression.sample
    scheme = Scheme("panel", 0, 1.0, sample.timeline.unit, sample.timeline.date)
    counts = np.concatenate(list(count_chunks(scheme, 120, DRAWS))).astype(int)
    table = counts.reshape(DRAWS, 10, 12)
    assert_array_equal(table, table[:, :1] + table[:, :, :1] - table[:, :1, :1])
    assert_array_equal(counts.sum(axis=1), 240)
    refits = [linear_program(with_intercept(sample.x), sample.y, 0.25, c)[1] for c in counts[:8]]
    assert np.corrcoef(refits, fit.draws[:8, 1, 1])[0, 1] > 0.999


@pytest.mark.parametrize(
    ("shape", "options", "scheme"),
    [
        ((3, 100), {}, "stationary"),
        ((100, 3), {}, "cluster"),
        ((20, 15), {}, "panel"),
        ((20, 15), {"cluster": "firm"}, "cluster"),
        ((20, 15), {"bootstrap": "cluster"}, "cluster"),
    ],
)
def test_every_estimator_picks_the_same_scheme_for_a_panel(shape, options, scheme):
    flat = panel(0, *shape, 0, 0).reset_index().sample(frac=1, random_state=0)
    options = {"unit": "firm", "time": "date", "n_boot": DRAWS} | options
    estimators = [line, surface, qq.winsorized_regression]
    if "cluster" not in options:
        estimators.append(lambda *given, **more: qq.cross_quantilogram(*given, lags=1, **more))
    for estimator in estimators:
        fit = estimator("y", "x", flat, **options)
        assert fit.settings.bootstrap == scheme
        assert np.isfinite(fit.p_value).all()


def test_a_regressor_that_differs_between_few_units_needs_their_dummies():
    data = panel(0, 3, 100, 0, 0).reset_index()
    data = data.assign(x=data.x + data.firm)
    fit = line("y ~ x", data, unit="firm")
    assert np.isnan(fit.p_value[:, 1]).all()
    assert "between the 3 units" in fit.withheld
    assert np.isfinite(line("y ~ x + C(firm)", data, unit="firm").p_value).all()


def test_repeated_dates_need_a_unit_a_cluster_a_named_bootstrap_or_no_draws():
    flat = panel(0, 30, 10).reset_index()
    years = flat.assign(year=flat.date.dt.year).drop(columns="date")
    assert line("y ~ x", years.drop(columns="firm")).n_obs == N
    for data in (flat, flat.set_index("date"), years):
        with pytest.raises(ValueError, match=r"unit='firm'.*bootstrap=\"pairs\""):
            line("y ~ x", data)
        for options in ({"cluster": "firm"}, {"bootstrap": "pairs"}, {"n_boot": 0}, {"se": "ker"}):
            assert line("y ~ x", data, **options).n_obs == N


@pytest.mark.parametrize(
    ("rho", "options", "reason"),
    [
        (0, {"cluster": np.arange(N) % 2}, "2 clusters are too few"),
        *((0, {"n_boot": n_boot}, f"{n_boot} draws are too few") for n_boot in (2, 5, 20)),
        (1, {}, "random walk"),
        (1, {"time": np.arange(N)}, "random walk"),
    ],
)
def test_the_estimates_stand_and_the_p_values_are_withheld(rho, options, reason):
    y, x = series(rho=rho) + rho * 0.2 * np.arange(N)
    options = {"n_boot": DRAWS} | options
    estimators = [line, qq.winsorized_regression, qq.compare_estimators]
    if "cluster" not in options:
        estimators.append(qq.cross_quantilogram)
    for estimator in estimators:
        with pytest.warns(qq.QQWarning, match=reason):
            fit = estimator(y, x, **options)
        assert np.isfinite(fit.estimates.value).all()
        assert np.isnan([fit.p_value, fit.std_error, *fit.conf_int(uniform=True)]).all()
        assert reason in " ".join(str(fit).split())


def test_all_that_follows_from_a_surface_withholds_too(tmp_path):
    with pytest.warns(qq.QQWarning, match="^Errors and p-values are withheld.*random walk"):
        fit = surface(*series(rho=1), quiet=False)
    fit.save(tmp_path / "fit.npz")
    fit = qq.load(tmp_path / "fit.npz")
    assert np.isfinite(fit.params).all()
    assert set(fit.status.ravel()) == {"degenerate"}
    for test in (fit.test("zero"), fit.term("intercept").test("constant")):
        assert np.isnan(test.p_value)
        assert "random walk" in test.withheld
    with pytest.raises(ValueError, match="random walk"):
        fit.contrast((0.1, None), (0.9, None))
    assert np.isnan(qq.qq_validation(fit).std_error).all()
    assert qq.bandwidth_sensitivity(fit, [0.2]).table.significant.isna().all()
    assert "P-values are withheld" in qq.plot_qq_heatmap(fit).to_json()
    qq.qq_export(fit, tmp_path / "fit.tex")
    assert "random walk" in (tmp_path / "fit.tex").read_text()


@pytest.mark.parametrize("drift", [0, 0.2, 5])
def test_random_walks_are_seldom_significant_even_if_they_only_rise(drift):
    fits = [line(*series(seed, 1) + drift * np.arange(N)) for seed in range(20)]
    assert sum(fit.p_value[2, 1] < 0.05 for fit in fits) <= 3


def test_a_random_walk_that_a_panels_units_share_withholds_too():
    data = panel(0, 6, 100)
    assert not line("y ~ x", data).withheld
    assert "random walk" in line("y ~ x", data + np.tile(series(rho=1)[:, :100], 6).T).withheld


def test_stationary_and_cointegrated_series_and_a_named_bootstrap_keep_their_p_values():
    for seed in range(10):
        (errors, stationary), (walk, other) = series(seed, 0.8), series(seed + 10, 1)
        assert not line(errors, stationary).withheld
        assert not line(walk + errors, walk).withheld
        assert not line(np.sin(walk / walk.std()) + errors / 20, walk).withheld
        assert not line(walk, other, bootstrap="stationary").withheld


def test_time_marks_a_series_in_each_group():
    y, x = series()
    data = pd.DataFrame({"y": y, "x": x, "era": np.arange(N) // 150, "year": 1700 + np.arange(N)})
    options = {"y_quantiles": LEVELS, "x_quantiles": LEVELS, "degree": 1, "n_boot": DRAWS}
    fits = qq.qq_by_group("y", "x", data, "era", time="year", **options)
    assert {fit.settings.bootstrap for fit in fits.values()} == {"stationary"}


def test_a_rising_regressor_does_not_hide_serial_dependence():
    y, x = series(rho=0.8)
    data = {"y": y, "x": x, "t": np.arange(N), "population": np.abs(x).cumsum()}
    for formula in ("y ~ t", "y ~ x + population"):
        assert line(formula, data).settings.bootstrap == "stationary"


@pytest.mark.parametrize("order", ["y", "x"])
def test_a_sorted_cross_section_is_no_time_series(order):
    noise, x = series()
    engel = qq.datasets.engel().set_axis(["x", "y"], axis=1)
    for data in (engel, pd.DataFrame({"y": x**2 + noise / 2, "x": x})):
        assert line("y ~ x", data.sort_values(order)).settings.bootstrap == "pairs"


@pytest.mark.parametrize("se", ["boot", "ker"])
@pytest.mark.parametrize(("marked", "tested"), [(3, []), (9, LEVELS[1:4]), (40, LEVELS)])
def test_a_rare_dummy_is_tested_only_where_its_rows_reach(marked, tested, se):
    y, x = series()
    for dummy in (np.arange(N) < marked, np.arange(N) >= marked):
        fit = line(y, {"x": x, "d": dummy}, se=se)
        assert fit.quantiles[np.isfinite(fit.p_value[:, 2])].tolist() == tested
        assert np.isfinite(fit.p_value[:, 1]).all()
        assert ("'d' are withheld" in fit.withheld) == (tested != LEVELS)
    if se == "boot" and tested:
        freedom = fit.estimates.degrees_of_freedom[1]
        assert_allclose(freedom[1:], [DRAWS - 1, 3 * 0.25 * marked], rtol=0.05)


def test_a_slope_within_a_rare_baseline_shares_its_few_rows():
    y, x = series()
    fit = line("y ~ x * d", {"y": y, "x": x, "d": np.arange(N) >= 8})
    assert np.isnan(fit.p_value[0]).all()


def test_a_rare_control_costs_a_surface_only_its_own_p_values():
    fit = surface(*series(), controls={"d": np.arange(N) % 30 == 0}, quiet=False)
    assert np.isfinite(fit.p_value).all()
    assert np.isnan(fit.term("d").p_value[[0, -1]]).all()
    assert "too few rows inform" in fit.term("d").withheld
