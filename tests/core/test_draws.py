"""`bootstrap_grid`, subsets and what takes a `GridFit`, against `qq_regression` on NumPy."""

from dataclasses import replace

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from numpy.testing import assert_allclose
from scipy import optimize, stats

import qqjax as qq
from qqjax import core
from qqjax.core.band import compute_critical_value
from qqjax.engine.counts import Scheme, count_chunks
from tests.core.compiling import jit_unoptimized

N, N_BOOT = 600, 40
X, Z, NOISE = np.random.default_rng(0).normal(size=(3, N))
Y = 0.5 * X**2 + 0.3 * Z + 0.5 * NOISE
THETA, TAU = np.array([0.25, 0.5]), np.array([0.3, 0.5, 0.8])
OPTIONS = {"method": "subset", "n_boot": N_BOOT, "bootstrap": "block", "smoothing": 0.6}
ARGUMENTS = {"y": Y, "x": X, "x_quantiles": TAU, "moderators": Z}


@jit_unoptimized
def _fit_with_tangents(arguments, direction, block_length):
    def fit_with_draws(arguments):
        key = jax.random.key(3)
        return core.bootstrap_grid(
            key, **arguments, y_quantiles=THETA, block_length=block_length, **OPTIONS
        )

    fit, tangent = jax.jvp(fit_with_draws, (arguments,), (direction,))
    return fit, tangent.params, tangent.draws


@pytest.fixture(autouse=True)
def strict_float64():
    with jax.enable_x64(True), jax.numpy_dtype_promotion("strict"):
        yield


def fit_with_tangents(changes=None, block_length=3.0, **direction):
    zeros = jax.tree.map(np.zeros_like, ARGUMENTS)
    return jax.device_get(
        _fit_with_tangents(ARGUMENTS | (changes or {}), zeros | direction, block_length)
    )


def fit_eagerly(y=Y, x_quantiles=TAU, z=Z, **changes):
    options = OPTIONS | {
        "block_length": 3,
        "seed": 3,
        "moderators": z[:, None],
        "draw_method": "refit",
    }
    options |= changes
    return qq.qq_regression(y, X, y_quantiles=THETA, x_quantiles=x_quantiles, **options)


def test_estimates_and_draws_equal_those_of_qq_regression():
    actual, expected = fit_with_tangents()[0], fit_eagerly()
    for name in ("params", "x_values", "n_effective", "smoothing_width"):
        assert_allclose(getattr(actual, name), getattr(expected, name), rtol=1e-6)
    assert_allclose(actual.draws, expected.draws, atol=0.003)


def test_each_draw_minimises_the_smoothed_loss_under_its_counts():
    fit = fit_with_tangents()[0]
    counts = np.concatenate([*count_chunks(Scheme("block", 3, 3.0), N, N_BOOT)])
    for row, column in ((0, 0), (1, 2)):
        offset = X - np.quantile(X, TAU[column])
        design = np.column_stack([np.ones(N), offset, Z, offset * (Z - Z.mean())])

        def compute_gradient(params, weights, row=row, column=column, design=design):
            scaled = np.clip((Y - design @ params) / fit.smoothing_width[row, column], -1, 1)
            return (weights * (THETA[row] - 0.5 + 0.75 * scaled - 0.25 * scaled**3)) @ design

        start = fit.params[row, column]
        roots = [optimize.root(compute_gradient, start, (w,), "lm") for w in counts * (offset <= 0)]
        assert max(abs(root.fun).max() for root in roots) < 1e-6
        # The intercept also moves with each draw's own quantile of x, so it is left out.
        expected = np.array([root.x[1:] for root in roots])
        errors = (fit.draws[:, row, column, 1:] - expected) / expected.std(axis=0)
        assert abs(errors).max() < 0.05


def test_draws_scale_with_y_and_x_so_a_t_ratio_has_a_zero_derivative():
    fit, params, draws = fit_with_tangents(y=Y)
    assert_allclose(params, fit.params, atol=1e-8)
    assert_allclose(draws, fit.draws, atol=1e-8)
    assert_allclose(fit_with_tangents(x=X)[2], -fit.draws * np.array([0, 1, 0, 1]), atol=1e-8)


def test_draws_have_the_derivative_of_their_refits():
    direction = np.sin(3 * X) + Z * NOISE
    up, down = (fit_eagerly(Y + step * direction).draws for step in (0.01, -0.01))
    expected, actual = (up - down) / 0.02, fit_with_tangents(y=direction)[2]
    error = np.linalg.norm(actual - expected) / np.linalg.norm(expected - expected.mean(axis=0))
    assert error < 0.1


def test_rows_that_enter_a_subset_count_in_the_derivative_in_tau():
    up, down = (fit_eagerly(x_quantiles=TAU + step).coefficient for step in (0.05, -0.05))
    expected = (up - down) / 0.1
    assert expected.mean() > 0.5
    actual = fit_with_tangents(x_quantiles=np.ones(3))[1][..., 1]
    assert actual.mean() == pytest.approx(expected.mean(), rel=0.15)


def test_a_block_length_below_one_is_invalid_input():
    fit = fit_with_tangents(block_length=0.0)[0]
    assert (fit.status == core.Status.INVALID_INPUT).all()
    assert np.isnan(fit.draws).all()


def test_a_result_built_from_a_grid_fit_predicts_as_qq_regression_does(tmp_path):
    fit, expected = fit_with_tangents()[0], fit_eagerly()
    qq.QQResult.from_arrays(fit).save(tmp_path / "fit.npz")
    actual, points = qq.load(tmp_path / "fit.npz"), np.array([-2, -0.3, 0.6])
    assert actual.terms == ("intercept", "x", "moderator_1", "x:moderator_1")
    assert_allclose(actual.predict(points), expected.predict(points), rtol=1e-6)
    assert_allclose(actual.predict(points, Z[:3]), expected.predict(points, Z[:3]), rtol=1e-6)
    assert_allclose(actual.p_value, expected.p_value, atol=0.01)
    assert "subset" in str(actual.summary())


@jit_unoptimized
def predict_with_gradient(fit, x, z):
    def predict(x):
        return core.predict_quantiles(fit, x, moderators=z)

    return predict(x), jax.grad(lambda x: jnp.nansum(predict(x)))(x)


POINTS = np.array([-9, -0.3, 0.6, 4, np.nan])


def test_predictions_equal_those_of_a_result_and_have_the_slope_as_their_derivative():
    fit, eager = fit_with_tangents()[0], fit_eagerly()
    actual, gradient = predict_with_gradient(fit, POINTS, Z[:5])
    expected, moved = (eager.predict(POINTS + h, Z[:5], extrapolation="linear") for h in (0, 1e-3))
    assert_allclose(actual, expected, rtol=1e-6)
    assert np.isfinite(actual[:4]).all()
    assert_allclose(gradient, np.nansum(moved - expected, axis=1) / 1e-3, rtol=1e-5)


def test_a_row_that_needs_a_dropped_covariate_is_nan():
    # The dummy is 1 throughout the first two subsets, where it repeats the intercept.
    fit = fit_with_tangents({"moderators": 1.0 * (X < 0.5)})[0]
    assert np.isnan(fit.params[:, 0, 2]).all()
    points, dummies = np.array([-1, -1, 0.6, 0.6, 0.6]), np.array([1.0, 0, 1, 0, 0])
    actual, gradient = predict_with_gradient(fit, points, dummies)
    assert np.isnan(actual[:, 0]).tolist() == [False, True, False, False, False]
    assert np.isfinite(gradient).all()


def test_new_ranks_select_the_columns_of_a_fit_that_was_given_ranks():
    fit = fit_with_tangents()[0]
    ranked = fit._replace(layout=replace(fit.layout, has_ranks=True))
    expected = fit.params[:, 2, 0] + fit.params[:, 2, 1] * (-1 - fit.x_values[2])
    expected += fit.params[:, 2, 2] * Z.mean()
    assert_allclose(core.predict_quantiles(ranked, -1.0, ranks=0.7), [np.sort(expected)])
    with pytest.raises(ValueError, match="Pass ranks="):
        core.predict_quantiles(ranked, -1.0)


def test_the_uniform_band_equals_that_of_a_result_and_masks_failed_cells():
    fit = fit_with_tangents({"x_quantiles": np.array([0.001, 0.5, 0.8])})[0]

    @jit_unoptimized
    def compute_band(draws):
        def compute(draws):
            return jnp.stack(core.compute_uniform_band(fit._replace(draws=draws), 0.9))

        return compute(draws), jax.grad(lambda draws: jnp.nansum(compute(draws)[1]))(draws)

    (actual, gradient), result = compute_band(fit.draws), qq.QQResult.from_arrays(fit)
    expected = [result.term(name).conf_int(0.9, uniform=True) for name in result.terms]
    assert_allclose(actual, np.stack(expected, axis=-1), atol=1e-5)
    assert np.isnan(actual).any(axis=(0, 1, 3)).tolist() == [True, False, False]
    assert np.isfinite(gradient).all()
    assert np.abs(gradient).max() > 0


def test_critical_values_match_scipy():
    freedom, tail = np.meshgrid([2, 2.7, 4, 9, 40, 500.0], [0.1, 0.025, 1e-3, 1e-5])
    actual = jit_unoptimized(compute_critical_value)(freedom, tail)
    assert_allclose(actual, stats.t.isf(tail, freedom), rtol=1e-3)


SHARED = {"method": "subset", "smoothing": 0.6}


@pytest.mark.parametrize(
    "scheme",
    [
        {"bootstrap": "block", "block_length": 8},
        {"bootstrap": "stationary", "block_length": 8},
        {"bootstrap": "cluster", "block_length": None, "cluster": np.arange(N) // 6},
    ],
    ids=lambda scheme: scheme["bootstrap"],
)
def test_std_errors_are_those_of_many_linearized_draws(scheme):
    y = Y + NOISE[::6].repeat(6)  # dependent within runs of 6 rows
    fit = fit_with_tangents({"y": y})[0]
    arguments = ARGUMENTS | SHARED | scheme | {"y": y, "y_quantiles": THETA}
    actual = jit_unoptimized(lambda fit: core.compute_std_error(**arguments, fit=fit))(fit)
    draws = fit_eagerly(y, **scheme, n_boot=3000, draw_method="linearized").draws
    assert_allclose(actual, draws.std(axis=0), rtol=0.06)


def test_std_errors_of_independent_rows_match_draws_and_have_their_derivative():
    @jit_unoptimized
    def differentiate(y, x_quantiles, fit, params_tangent):
        def compute(y, params):
            arguments = ARGUMENTS | SHARED | {"y": y, "x_quantiles": x_quantiles}
            return core.compute_std_error(
                **arguments, y_quantiles=THETA, fit=fit._replace(params=params)
            )

        return jax.jvp(compute, (y, fit.params), (direction, params_tangent))

    def evaluate(step):
        changes = {"y": Y + step * direction, "x_quantiles": np.array([0.001, 0.5, 0.8])}
        fit, tangent, _ = fit_with_tangents(changes, y=direction)
        return jax.device_get(differentiate(*changes.values(), fit, tangent))

    direction = np.sin(X) * NOISE
    (std_error, tangent), up, down = map(evaluate, (0, 1e-5, -1e-5))
    assert np.isnan(std_error[:, 0]).all()
    assert_allclose(tangent, np.nan_to_num(up[0] - down[0]) / 2e-5, atol=1e-4)
    draws = fit_eagerly(
        bootstrap="pairs", block_length=None, n_boot=3000, draw_method="linearized"
    ).draws
    assert_allclose(std_error[:, 1:], draws.std(axis=0)[:, 1:], rtol=0.08)


@pytest.mark.parametrize(
    ("call", "message"),
    [
        (lambda fit: core.predict_quantiles(fit, np.ones((2, 2))), "x must have shape"),
        (lambda fit: core.predict_quantiles(fit, X, controls=Z), "controls has 1 columns"),
        (lambda fit: core.predict_quantiles(fit, X, moderators=Z[1:]), "moderators must have"),
        (lambda fit: core.predict_quantiles(fit, X, extrapolation="flat"), "extrapolation"),
        (lambda fit: core.compute_uniform_band(fit, 95), "level must lie"),
        (lambda fit: core.compute_uniform_band(fit._replace(draws=fit.draws[:0])), "0 draws"),
        (lambda fit: core.compute_std_error(Y, X, THETA, TAU, fit=fit), "fit has the layout"),
        (lambda fit: core.compute_std_error(Y, X, THETA, TAU, cluster=[0, 1]), "cluster must"),
    ],
)
def test_bad_arguments_are_named_at_trace_time(call, message):
    with pytest.raises(ValueError, match=message):
        call(fit_with_tangents()[0])
