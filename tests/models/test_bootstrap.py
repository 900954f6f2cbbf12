"""The draws, and the choice of scheme."""

import jax
import numpy as np
import pytest

import qqjax as qq
from qqjax.engine.counts import Scheme
from qqjax.engine.eager import EagerEngine
from qqjax.engine.solver import Solver
from qqjax.fitting.jobs import as_data
from qqjax.solver.design import Model
from tests import oracle
from tests.fitting import fit_quietly

PLAIN = qq.datasets.simulate("student", 500, 0).data
SERIES = qq.datasets.simulate("autoregressive", 700, 0).data


def fit_rows(data=PLAIN, **options):
    return fit_quietly("y", "x", data, **{"degree": 1, "n_boot": 64, **options})


@pytest.mark.parametrize(
    "scheme",
    [
        {"bootstrap": "pairs"},
        {"bootstrap": "stationary", "block_length": 7.5},
        {"bootstrap": "block", "block_length": 8},
        {"bootstrap": "cluster", "cluster": np.arange(500) // 10},
    ],
)
@pytest.mark.usefixtures("backend")
def test_an_exact_draw_is_the_linear_programs_fit_under_the_shared_counts(scheme):
    fit = fit_rows(method="subset", smoothing=0, seed=3, **scheme)
    counts = np.asarray(qq.core.row_counts(jax.random.key(3), 500, 64, **scheme))
    assert counts.sum(axis=1).tolist() == [500] * 64
    for draw, row, column in [(0, 0, 0), (17, 1, 2), (63, 4, 1)]:
        design, y, weights = oracle.local_problem(fit, column)
        best = oracle.linear_program(design, y, weights * counts[draw], fit.y_quantiles[row])
        assert fit.draws[draw, row, column, 1] == pytest.approx(best[1], abs=1e-8)


@pytest.mark.usefixtures("backend")
def test_a_draw_keeps_a_plane_through_zeros_only_if_the_linear_program_does():
    data = PLAIN.assign(y=PLAIN.y.clip(lower=0.1) - 0.1)
    fit = fit_rows(data, method="subset", smoothing=0, seed=3, bootstrap="pairs")
    counts = np.asarray(qq.core.row_counts(jax.random.key(3), 500, 64))[:24]
    design, y, weights = oracle.local_problem(fit, 1)
    best = [
        [oracle.linear_program(design, y, weights * own, theta)[1] for theta in fit.y_quantiles]
        for own in counts
    ]
    np.testing.assert_allclose(fit.draws[:24, :, 1, 1], best, atol=1e-8)
    assert 0.2 < np.mean(np.abs(best) < 1e-9) < 0.8


@pytest.mark.parametrize("scheme", ["stationary", "block"])
def test_blocks_have_the_length_asked_for_and_pick_rows_evenly(scheme):
    key = jax.random.key(0)
    counts = np.asarray(
        qq.core.row_counts(key, 500, 2000, bootstrap=scheme, block_length=10), float
    )
    assert np.abs(counts.mean(axis=0) - 1).max() < 0.1
    # Neighbours are picked together unless a block ends between them.
    together = np.corrcoef(counts[:, :-1].ravel(), counts[:, 1:].ravel())[0, 1]
    assert together == pytest.approx(1 - 1 / 10, abs=0.01)


@pytest.mark.parametrize("clusters", [8000, 4], ids=["near draws", "draws that rows cross"])
@pytest.mark.usefixtures("backend")
def test_holding_far_rows_leaves_exact_draws_exact(clusters):
    data = qq.datasets.simulate("student", 8000, 0).data
    scheme = {"bootstrap": "cluster", "cluster": np.arange(8000) % clusters}
    data = data.assign(y=data.y + 3 * (np.arange(8000) % 4))
    options = {"y_quantiles": [0.3], "x_quantiles": (0.5, 0.99), "method": "subset", "smoothing": 0}
    fit = fit_rows(data, **options, **scheme, draw_method="refit")
    counts = np.asarray(qq.core.row_counts(jax.random.key(0), 8000, 64, **scheme))
    for draw, column in np.ndindex(3, 2):
        design, y, weights = oracle.local_problem(fit, column)
        best = oracle.linear_program(design, y, weights * counts[draw], 0.3)
        assert fit.draws[draw, 0, column, 1] == pytest.approx(best[1], rel=1e-7)


@pytest.mark.usefixtures("backend")
def test_draws_that_miss_a_wild_x_are_as_precise_as_any():
    data = PLAIN.assign(x=np.where(np.arange(500) == 0, -1e9, PLAIN.x))
    fit = fit_rows(data, degree=2, method="subset", smoothing=0, bootstrap="pairs")
    counts = np.asarray(qq.core.row_counts(jax.random.key(0), 500, 64))
    design, y, weights = oracle.local_problem(fit, 2)
    for draw in np.flatnonzero(counts[:, 0] == 0)[:5]:
        best = oracle.linear_program(design, y, weights * counts[draw], 0.5)
        assert fit.draws[draw, 2, 2, 2] == pytest.approx(best[2], abs=1e-8)


@pytest.mark.usefixtures("backend")
@pytest.mark.parametrize(("row", "column"), [(0, 0), (2, 1), (4, 2)])
def test_default_draws_lie_at_the_roots_of_their_first_order_conditions(row, column):
    errors = oracle.draw_errors(fit_rows(bootstrap="pairs"), row, column, 64)
    assert np.median(np.abs(errors)) < 0.003
    assert np.abs(errors).max() < 0.05


@pytest.mark.usefixtures("backend")
def test_the_shortcuts_of_the_draws_move_no_error_by_one_percent():
    fit = fit_rows(degree=2, bootstrap="pairs")
    solver = Solver(as_data(fit.sample), Model("kernel", 2), EagerEngine(500, 3, False), tight=True)
    surface = solver.estimate(fit.y_quantiles, fit.x_quantiles, fit.bandwidth, "auto", 10)
    tight = solver.bootstrap(surface, Scheme("pairs", 0), 64)
    assert not np.array_equal(tight, fit.draws)
    np.testing.assert_allclose(fit.draws.std(axis=0), tight.std(axis=0), rtol=0.01)


def test_the_intercepts_error_allows_for_that_of_the_quantile_of_x():
    x = np.random.default_rng(0).uniform(size=700)
    y = 3 * x + 1e-3 * np.random.default_rng(1).normal(size=700)
    fit = fit_quietly(y, x, degree=1, n_boot=64).term("intercept")
    expected = 3 * np.sqrt(fit.x_quantiles * (1 - fit.x_quantiles) / 700)
    np.testing.assert_allclose(fit.std_error[2], expected, rtol=0.45)


@pytest.mark.parametrize(
    ("data", "options", "expected"),
    [
        (PLAIN, {}, "pairs"),
        (PLAIN, {"lags": 1}, "stationary"),
        (PLAIN, {"cluster": np.arange(500) // 10}, "cluster"),
        (PLAIN.sort_values("y", ignore_index=True), {}, "pairs"),
        (SERIES, {}, "stationary"),
        (SERIES.reset_index(drop=True), {}, "stationary"),
        (SERIES.sample(frac=1, random_state=0, ignore_index=True), {}, "pairs"),
    ],
)
def test_auto_picks_the_scheme_and_the_summary_names_it(data, options, expected):
    fit = fit_rows(data, **options)
    assert fit.settings.bootstrap == expected
    assert f"{expected} bootstrap" in " ".join(str(fit).split())


def test_dependent_scores_get_longer_blocks():
    dependent, independent = (fit_rows(data, bootstrap="block") for data in (SERIES, PLAIN))
    assert dependent.settings.block_length > 2 * independent.settings.block_length


def test_clusters_of_copies_get_the_errors_of_one_copy():
    rows = PLAIN[:150]
    copies = rows.loc[rows.index.repeat(5)].reset_index(drop=True)
    options = {"smoothing": 0, "bandwidth": 0.2, "draw_method": "refit"}
    clustered = fit_rows(copies, cluster=np.arange(750) // 5, **options)
    np.testing.assert_allclose(clustered.std_error, fit_rows(rows, **options).std_error, rtol=0.02)
