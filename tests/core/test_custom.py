"""`minimize_grid` against the built-in solver, which shares none of its optimisation."""

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import qqjax as qq
from qqjax import core
from tests.core.compiling import jit_unoptimized

N = 250
X, Z, NOISE = np.random.default_rng(0).normal(size=(3, N))
Y = np.tanh(X) + 0.3 * Z + 0.5 * NOISE
GRID = {"y_quantiles": np.array([0.1, 0.5, 0.8]), "x_quantiles": np.array([0.2, 0.5, 0.9])}
START = {"level": 0.0, "slopes": np.zeros(2)}
MIXTURE = np.random.default_rng(2).normal(size=(3, 3, 3))
ARGUMENTS = {"y": Y, "x": X, "controls": Z, "ridge": np.float64(0.1), "bandwidth": np.float64(0.12)}


@pytest.fixture(autouse=True)
def strict_float64():
    with jax.enable_x64(True), jax.numpy_rank_promotion("raise"):
        yield


def built_in(y, x, z=Z, **options):
    return qq.qq_regression(y, x, controls=z[:, None], degree=1, n_boot=0, **GRID, **options)


@jit_unoptimized
def fit_with_gradient(arguments, monotone):
    def model(params, offset, controls):
        slope, gamma = params["slopes"]
        slope = jnp.where(monotone, jax.nn.softplus(slope), slope)
        return params["level"] + slope * offset + gamma * controls[:, 0]

    def combine_coefficients(arguments):
        def penalty(params):
            return arguments["ridge"] * params["slopes"][1] ** 2

        options = {name: value for name, value in arguments.items() if name != "ridge"}
        fit = core.minimize_grid(model, START, **GRID, **options, penalty=penalty)
        return jnp.nansum(fit.coefficients * MIXTURE), fit

    return jax.grad(combine_coefficients, has_aux=True)(arguments)


def run(y, x, z=Z, ridge=0.0, monotone=False, bandwidth=0.12):
    """Pass every argument, so that all calls share one program."""
    arguments = {"y": y, "x": x, "controls": z, "ridge": np.float64(ridge)}
    arguments["bandwidth"] = np.float64(bandwidth)
    return jax.device_get(fit_with_gradient(arguments, monotone)[1])


@pytest.mark.parametrize("name", ["y", "controls", "ridge", "bandwidth"])
def test_the_gradient_matches_a_finite_difference(name):
    direction = np.random.default_rng(1).normal(size=np.shape(ARGUMENTS[name]))
    up, down = (
        fit_with_gradient(ARGUMENTS | {name: ARGUMENTS[name] + step * direction}, True)[
            1
        ].coefficients
        for step in (1e-4, -1e-4)
    )
    actual = np.sum(fit_with_gradient(ARGUMENTS, True)[0][name] * direction)
    assert actual == pytest.approx(float(np.sum((up - down) * MIXTURE)) / 2e-4, rel=0.01)


def test_the_gradient_in_x_is_exact_for_a_change_of_scale():
    gradient, fit = fit_with_gradient(ARGUMENTS, False)
    expected = -float(np.sum((fit.coefficients * MIXTURE)[..., 1]))
    assert gradient["x"] @ (X + 3) == pytest.approx(expected, rel=1e-5)


def test_failed_cells_and_invalid_values_have_a_zero_gradient():
    gradient, fit = fit_with_gradient(
        ARGUMENTS | {"x": X.clip(0), "bandwidth": np.float64(0.05)}, False
    )
    assert {*np.ravel(fit.status).tolist()} >= {core.Status.OK, core.Status.SINGULAR}
    assert all(np.isfinite(leaf).all() and np.any(leaf) for leaf in gradient.values())
    gradient, fit = fit_with_gradient(ARGUMENTS | {"y": np.append(np.nan, Y[1:])}, False)
    assert (fit.status == core.Status.INVALID_INPUT).all()
    assert not any(np.any(leaf) for leaf in gradient.values())


@pytest.mark.parametrize(
    "data",
    [
        (Y, X, Z),
        (1e6 * Y + 1e12, 1e-6 * X + 1, Z + 1e3),
        (1e-9 * Y, 1e9 * X, 1e5 * Z),
        (np.where(np.arange(N) == 3, 1e12, Y), X, Z),
    ],
    ids=["plain", "offsets", "scales", "outlier"],
)
def test_a_linear_model_matches_the_built_in_solver_in_any_units(data):
    found, expected = run(*data), built_in(*data, bandwidth=0.12)
    units = expected.params.std(axis=(0, 1), keepdims=True) / 0.1
    np.testing.assert_allclose(found.coefficients / units, expected.params / units, 0, 1e-5)
    np.testing.assert_allclose(found.r_squared, expected.r_squared, atol=1e-5)
    np.testing.assert_allclose(found.params["slopes"], found.coefficients[..., 1:])
    assert (found.status == core.Status.OK).all()


@pytest.mark.parametrize("y", [NOISE, -100 * Y, 1e-4 * NOISE], ids=["flat", "falling", "tiny"])
def test_a_monotone_model_is_the_free_slope_held_at_zero(y):
    free = built_in(y, X, bandwidth=0.12).coefficient / y.std()
    slope = run(y, X, monotone=True).coefficients[..., 1] / y.std()
    assert (free < 0).any()
    assert (slope[free < 0] == 0).all()
    np.testing.assert_allclose(slope, np.maximum(free, 0), atol=1e-4)


def test_a_ridge_fit_balances_the_scores_against_the_penalty():
    found, width = run(Y, X, ridge=0.3), built_in(Y, X, bandwidth=0.12).smoothing_width[1, 1]
    level, slope, gamma = found.coefficients[1, 1]
    weights = np.exp(-0.5 * (((X.argsort().argsort() + 0.5) / N - 0.5) / 0.12) ** 2)
    scaled = np.clip((Y - level - slope * (X - np.median(X)) - gamma * Z) / width, -1, 1)
    pull = np.average((0.75 * scaled - 0.25 * scaled**3) * Z, weights=weights)
    assert pull == pytest.approx(2 * 0.3 * gamma, abs=1e-6)
    assert gamma > 0.05


def test_a_control_that_a_cell_cannot_identify_is_dropped_as_the_built_in_solver_drops_it():
    dummy = (X < 1) * 1.0
    expected = built_in(Y, X, dummy, bandwidth=0.07).params
    assert np.isnan(expected[:, 0, 2]).all()
    found = run(Y, X, dummy, bandwidth=0.07).coefficients
    np.testing.assert_allclose(found[:, [0, 2]], expected[:, [0, 2]], atol=1e-4)


@pytest.mark.parametrize(
    ("x", "bandwidth", "status"),
    [(X, 0.005, core.Status.TOO_FEW_OBSERVATIONS), (np.maximum(X, 0), 0.05, core.Status.SINGULAR)],
)
def test_a_column_that_cannot_be_fitted_is_nan_with_its_status(x, bandwidth, status):
    found = run(Y, x, bandwidth=bandwidth)
    assert (found.status[:, 0] == status).all()
    assert np.isnan(found.params["level"][:, 0]).all()
    assert np.isnan(found.coefficients[:, 0]).all()


def test_another_optimiser_and_weight_function_give_estimates_draws_and_honest_statuses():
    counts = core.row_counts(jax.random.key(0), N, 3)

    @jit_unoptimized
    def adam(rate):
        return core.minimize_grid(
            lambda p, offset, z: p[0] + p[1] * offset + p[2] * z[:, 0],
            [0, 0, 0],
            Y,
            X,
            **GRID,
            controls=Z,
            weight_function=lambda ranks, tau, h: jnp.exp(-(((ranks - tau) / h) ** 2) / 8),
            bandwidth=0.06,
            optimizer=optax.adam(rate),
            counts=counts,
        )

    found, expected = adam(0.02), built_in(Y, X, bandwidth=0.12)
    np.testing.assert_allclose(found.coefficients, expected.params, atol=3e-3)
    assert found.param_draws[1].shape == (3, 3, 3)
    np.testing.assert_allclose(found.param_draws[1], found.coefficient_draws[..., 1])
    assert (np.std(found.param_draws[1], axis=0) > 1e-3).all()

    stalled = adam(1e-6)
    assert (stalled.status == core.Status.NOT_CONVERGED).all()
    assert np.isnan(stalled.coefficients).all()
    assert np.isnan(stalled.coefficient_draws).all()


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"model": lambda p, d, z: p * d[:, None]}, ValueError, "model must return a value for"),
        ({"model": "linear"}, TypeError, "model must be a function"),
        ({"penalty": lambda p: jnp.ones(2)}, ValueError, "penalty must return one number"),
        ({"loss": lambda u, theta: u.sum()}, ValueError, "loss must return a value for each"),
        ({"params": {}}, ValueError, "params is empty"),
        ({"params": {"a": "one"}}, TypeError, "pytree of numbers"),
        ({"optimizer": optax.adam}, TypeError, "optimizer must be like"),
        ({"counts": np.ones(N)}, ValueError, "counts must have shape"),
        ({"weight_function": core.kernel_weights, "method": "subset"}, ValueError, "replaces"),
    ],
)
def test_a_bad_model_is_refused_before_anything_is_compiled(changes, error, message):
    arguments = {"model": lambda p, d, z: p * d, "params": 0.0, "y": Y, "x": X}
    with pytest.raises(error, match=message):
        core.minimize_grid(**arguments | changes, **GRID)
