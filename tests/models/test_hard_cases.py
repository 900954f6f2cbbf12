"""Inputs that break other quantile solvers, with optima from 250-digit arithmetic."""

import numpy as np
import pandas as pd
import pytest

import qqjax as qq
from tests import oracle
from tests.fitting import DATA, fit_quietly

pytestmark = pytest.mark.usefixtures("backend")

OPTIMA = pd.read_csv(DATA / "hard-cases/optima.csv", dtype={"case": str})
SOLVABLE = sorted(set(OPTIMA.case) - {"near_collinear"})
BOTH = pytest.mark.parametrize("smoothing", ["auto", 0])
METHODS = pytest.mark.parametrize("method", ["kernel", "subset"])


def read(case):
    return pd.read_csv(DATA / f"hard-cases/{case}.csv")


def fit_case(case, **options):
    data = read(case)
    cells = OPTIMA[OPTIMA.case == (case if case in set(OPTIMA.case) else "plain_returns")]
    grid = {"y_quantiles": cells.y_quantile.unique(), "x_quantiles": cells.x_quantile.unique()}
    controls = [name for name in data if name.startswith("z")] or None
    options = {**grid, "degree": 1, "bandwidth": 0.1, "n_boot": 0, **options}
    return fit_quietly(
        data.y.dropna(), data.x.dropna(), controls=controls and data[controls], **options
    )


@pytest.mark.parametrize("case", SOLVABLE)
def test_the_exact_fit_reaches_the_known_optimum(case):
    fit = fit_case(case, smoothing=0)
    cells = OPTIMA[OPTIMA.case == case]
    assert (fit.status == "ok").all()
    for cell in cells.itertuples():
        row = list(fit.y_quantiles).index(cell.y_quantile)
        column = list(fit.x_quantiles).index(cell.x_quantile)
        problem = oracle.local_problem(fit, column)
        loss = oracle.check_loss(*problem, cell.y_quantile, fit.params[row, column])
        assert abs(loss - cell.objective) / cell.gap_scale <= 1e-6
        assert fit.n_effective[column] == pytest.approx(cell.n_effective, abs=0.006)


@BOTH
@METHODS
@pytest.mark.parametrize("case", SOLVABLE)
def test_every_fitted_cell_is_at_its_optimum(case, method, smoothing):
    fit = fit_case(case, method=method, smoothing=smoothing)
    assert set(fit.status.ravel()) <= {"ok", "too_few_observations"}
    for cell in np.argwhere(fit.status == "ok"):
        assert oracle.distance_from_optimum(fit, *cell) < 1e-6


@BOTH
@pytest.mark.parametrize("case", SOLVABLE)
def test_draws_do_not_fail_and_are_the_same_on_every_run(case, smoothing):
    first, second = (fit_case(case, smoothing=smoothing, n_boot=64) for _ in range(2))
    assert not first.failed_draws.any()
    np.testing.assert_array_equal(first.draws, second.draws)


@pytest.mark.parametrize(
    ("case", "message"),
    [
        ("collinear", "collinear"),
        ("near_collinear", "z1.*z2|z2.*z1"),
        ("constant_x", "x.*constant"),
        ("infinite_values", "infinite.*row"),
    ],
)
def test_an_impossible_input_is_an_error_that_names_the_cause(case, message):
    with pytest.raises(ValueError, match=message):
        fit_case(case)


@BOTH
def test_a_dummy_without_weight_is_dropped_and_the_slope_stands(smoothing):
    fit = fit_case("rare_dummy", smoothing=smoothing, n_boot=64)
    heaviest = [
        oracle.local_problem(fit, j)[2][fit.sample.controls[:, 0] > 0].max() for j in range(3)
    ]
    dropped = np.isnan(fit.term("z1").coefficient).all(axis=0)
    assert list(dropped) == [weight < 1e-7 for weight in heaviest]
    assert dropped.any()
    assert np.isfinite(fit.std_error).all()


@BOTH
@METHODS
def test_a_perfect_fit_has_its_slope_and_no_p_value(method, smoothing):
    with pytest.warns(qq.QQWarning, match="degenerate"):
        fit = fit_case(
            "perfect_fit",
            quiet=False,
            method=method,
            smoothing=smoothing,
            n_boot=64,
            min_obs=4,
        )
    np.testing.assert_allclose(fit.coefficient, 2, rtol=1e-12)
    assert (fit.status == "degenerate").all()
    assert np.isnan(fit.p_value).all()


@BOTH
@METHODS
def test_mostly_zero_returns_give_no_significant_slope(method, smoothing):
    fit = fit_case("zero_inflated", method=method, smoothing=smoothing, n_boot=64)
    assert (fit.coefficient[2] == 0).all()
    assert (fit.status[2, 1:] == "degenerate").all()
    assert not (fit.p_value[1:4] < 0.05).any()


@BOTH
def test_under_one_row_in_the_tail_supports_no_inference(smoothing):
    fit = fit_case("extreme_quantile", smoothing=smoothing, n_boot=64)
    assert np.isfinite(fit.coefficient).all()
    assert np.isfinite(fit.p_value).any(axis=1).tolist() == [False, False, True, False, False]


def test_a_mass_point_in_x_warns_once_and_is_singular_where_it_fills_a_window():
    with pytest.warns(qq.QQWarning, match="singular.*ties") as caught:
        fit = fit_case("mass_point_x", quiet=False, bandwidth=0.05)
    assert len(caught) == 1
    assert (fit.status[:, 1] == "singular").all()
    assert np.isnan(fit.params[:, 1]).all()
    assert np.isnan(fit.r_squared[:, 1]).all()


def test_a_bandwidth_that_leaves_no_rows_is_an_error_that_names_it():
    with pytest.raises(ValueError, match=r"too_few_observations.*bandwidth \(now 0.005\)"):
        fit_case("vanishing_weights", bandwidth=0.005)


def test_incomplete_rows_are_dropped_and_counted():
    data = read("missing_values")
    fit = fit_quietly("y", "x", data, degree=1, n_boot=0)
    assert fit.n_obs == len(data.dropna())
    assert f"{len(data) - fit.n_obs} dropped" in str(fit)


def test_series_are_aligned_on_their_index():
    assert np.median(fit_case("misaligned_index").coefficient) == pytest.approx(0.8, abs=0.05)


def test_outliers_do_not_inflate_the_smoothing():
    data = read("gross_outlier")
    clean = data[(data.abs() < 10).all(axis=1)]
    wild, tame = (fit_quietly("y", "x", rows, degree=1, n_boot=0) for rows in (data, clean))
    assert np.nanmax(wild.smoothing_width / tame.smoothing_width) < 1.2
