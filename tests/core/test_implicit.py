"""The derivatives of `fit_grid`. Compiling is the cost, so nearly all share one program."""

import functools
from typing import NamedTuple

import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest
from numpy.testing import assert_allclose
from scipy import stats

from qqjax import core
from tests.core.compiling import jit_unoptimized

N = 500
RNG = np.random.default_rng(0)
X, CONTROL, MODERATOR, NOISE = RNG.normal(size=(4, N))
ARGUMENTS = {
    "y": np.tanh(X) + 0.3 * CONTROL + 0.5 * NOISE,
    "x": X,
    "controls": CONTROL,
    "moderators": MODERATOR,
    "weights": RNG.uniform(0.5, 2, N),
    "bandwidth": np.float64(0.2),
    "smoothing": np.float64(0.6),
    "y_quantiles": np.array([0.21, 0.5, 0.83]),
    "x_quantiles": np.array([0.23, 0.52, 0.8]),
}
EXACT = ARGUMENTS | {"smoothing": np.float64(0)}
ZEROS = jax.tree.map(np.zeros_like, ARGUMENTS)
MIXTURE = RNG.normal(size=(3, 3, 6))


@pytest.fixture(autouse=True)
def strict_float64():
    with (
        jax.enable_x64(True),
        jax.numpy_rank_promotion("raise"),
        jax.numpy_dtype_promotion("strict"),
    ):
        yield


def combine_params(arguments, mixture):
    fit = core.fit_grid(**arguments)
    return jnp.nansum(fit.params * mixture), (fit.params, fit.status)


class Derivatives(NamedTuple):
    params: np.ndarray
    status: np.ndarray
    tangent: np.ndarray
    gradient: dict
    hessian_product: dict


@jit_unoptimized
def _differentiate(arguments, direction, mixture):
    gradient = functools.partial(jax.grad(combine_params, has_aux=True), mixture=mixture)
    (first, (params, status)), (second, (tangent, _)) = jax.jvp(
        gradient, (arguments,), (direction,)
    )
    return Derivatives(params, status, tangent, first, second)


def differentiate(arguments, mixture=MIXTURE, **direction):
    return jax.device_get(_differentiate(arguments, ZEROS | direction, mixture))


def evaluate_both_sides(arguments, name, step):
    return [differentiate(arguments | {name: arguments[name] + sign * step}) for sign in (1, -1)]


@pytest.mark.parametrize("name", [name for name in ARGUMENTS if name not in ("x", "x_quantiles")])
def test_forward_reverse_and_second_derivatives_match_finite_differences(name):
    step, direction = 1e-7, np.random.default_rng(1).normal(size=np.shape(ARGUMENTS[name]))
    actual = differentiate(ARGUMENTS, **{name: direction})
    up, down = evaluate_both_sides(ARGUMENTS, name, step * direction)
    expected = (up.params - down.params) / (2 * step)
    assert np.abs(expected).max() > 1e-3
    assert_allclose(actual.tangent, expected, atol=1e-6, equal_nan=False)
    assert_allclose(np.sum(actual.gradient[name] * direction), np.sum(expected * MIXTURE), 0, 1e-6)
    for other in ARGUMENTS:
        expected = (up.gradient[other] - down.gradient[other]) / (2 * step)
        assert_allclose(actual.hessian_product[other], expected, rtol=1e-4, atol=1e-4)


@pytest.mark.parametrize("arguments", [ARGUMENTS, EXACT], ids=["smoothed", "exact"])
def test_derivatives_along_affine_maps_of_x_and_y_are_exact(arguments):
    scaled = differentiate(arguments, x=X + 3)
    assert_allclose(scaled.tangent, -scaled.params * np.array([0, 1, 0, 0, 1, 2]), atol=1e-8)
    scaled = differentiate(arguments, y=arguments["y"] + 3)
    assert_allclose(scaled.tangent, scaled.params + 3 * np.eye(6)[0], atol=1e-8)


def simulate_index(seed, angle, link):
    """Return arguments with x = z₁·cos a + z₂·sin a and y = link(z₁) + noise, and dx/da."""
    first, second, noise = np.random.default_rng(seed).normal(size=(3, N))
    arguments = {
        "y": link(first) + 0.5 * noise,
        "x": first * np.cos(angle) + second * np.sin(angle),
        "bandwidth": np.float64(0.15),
    }
    return ARGUMENTS | arguments, second * np.cos(angle) - first * np.sin(angle)


@pytest.mark.parametrize("smoothing", [0.3, 0.0])
def test_mean_derivative_in_x_matches_the_population_derivative(smoothing):
    # Every quantile of y has the slope cos a. With constant ranks the mean is about −2.
    samples = [simulate_index(seed, 0.6, np.positive) for seed in range(60)]
    tangents = [
        differentiate(arguments | {"smoothing": np.float64(smoothing)}, x=direction).tangent[..., 1]
        for arguments, direction in samples
    ]
    assert np.mean(tangents) == pytest.approx(-np.sin(0.6), abs=0.15)


def test_derivative_in_tau_matches_a_wide_difference_in_each_sample():
    for seed in range(3):
        arguments = simulate_index(seed, 0, np.square)[0]
        up, down = evaluate_both_sides(arguments, "x_quantiles", 0.05)
        tangent = differentiate(arguments, x_quantiles=np.ones(3)).tangent
        assert_allclose(tangent[..., 1], (up.params - down.params)[..., 1] / 0.1, rtol=0.25)


def test_adam_finds_the_index_that_maximises_a_contrast_of_slopes():
    contrast = np.zeros((3, 3, 6))
    contrast[:, :, 1] = [-1, 2, -1]
    optimizer, angle = optax.adam(optax.cosine_decay_schedule(0.15, 25)), 0.6
    state, update = optimizer.init(angle), jax.jit(optimizer.update)
    for _ in range(25):
        arguments, direction = simulate_index(0, angle, lambda z: 2 * np.tanh(2 * z))
        gradient = differentiate(arguments, contrast).gradient["x"] @ direction
        with jax.numpy_dtype_promotion("standard"):  # optax needs it
            step, state = update(-gradient, state)
        angle += float(step)
    assert abs(angle) < 0.1


def test_an_exact_fit_has_the_derivative_of_the_quantile_function_in_theta():
    tangent = differentiate(EXACT, y_quantiles=np.ones(3)).tangent[..., 0]
    expected = 0.5 / stats.norm.pdf(stats.norm.ppf(ARGUMENTS["y_quantiles"]))
    assert_allclose(tangent.mean(axis=1), expected, rtol=0.3)


def test_an_exact_fit_on_a_point_mass_of_y_does_not_move_with_theta():
    actual = differentiate(ARGUMENTS | {"y": NOISE.clip(0)}, y_quantiles=np.ones(3))
    assert_allclose(actual.params[0], 0, atol=1e-12)
    assert_allclose(actual.tangent[0], 0, atol=1e-6)
    assert (actual.tangent[2, :, 0] > 1).all()


def replace_entry(name, value):
    return {name: np.where(np.arange(N) == 3, value, ARGUMENTS[name])}


def is_finite(tree):
    return all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(tree))


@pytest.mark.parametrize(
    ("changes", "status"),
    [
        ({"bandwidth": np.float64(0.009), "x_quantiles": np.array([0.001, 0.5, 0.7])}, 1),
        ({"x": np.maximum(X, 0), "bandwidth": np.float64(0.06)}, core.Status.SINGULAR),
        ({"controls": (X > 1) * 1.0, "bandwidth": np.float64(0.07)}, core.Status.OK),
        ({"y_quantiles": np.array([0, 0.5, np.nan])}, core.Status.INVALID_INPUT),
        ({"x_quantiles": np.array([np.nan, 0.5, 7])}, core.Status.INVALID_INPUT),
    ],
    ids=["too few rows", "singular", "dropped control", "invalid θ", "invalid τ"],
)
def test_failed_cells_leave_the_other_derivatives_finite(changes, status):
    actual = differentiate(ARGUMENTS | changes, **ARGUMENTS)
    assert np.isnan(actual.params[0, 0]).any()
    assert (actual.status[0, 0], actual.status[1, 1]) == (status, core.Status.OK)
    assert np.abs(actual.gradient["y"]).max() > 0.001
    assert is_finite(actual[2:])


@pytest.mark.parametrize(
    "changes",
    [
        *(replace_entry(name, np.nan) for name in ("y", "x", "controls", "moderators", "weights")),
        replace_entry("y", np.inf),
        replace_entry("weights", -1),
        *({"bandwidth": np.float64(value)} for value in (-0.2, 0, np.nan)),
        *({"smoothing": np.float64(value)} for value in (-0.6, np.inf, np.nan)),
    ],
    ids=lambda changes: next(iter(changes)),
)
def test_an_invalid_value_gives_nan_with_its_status_and_a_zero_derivative(changes):
    actual = differentiate(ARGUMENTS | changes, **ARGUMENTS)
    assert (actual.status == core.Status.INVALID_INPUT).all()
    assert np.isnan(actual.params).all()
    assert not any(leaf.any() for leaf in jax.tree.leaves(actual[2:]))


@pytest.mark.parametrize("row_count", [0, 1, 2])
def test_a_sample_with_hardly_any_rows_has_a_zero_derivative(row_count):
    actual = differentiate(ARGUMENTS | {"weights": 1.0 * (np.arange(N) < row_count)}, **ARGUMENTS)
    assert (actual.status == core.Status.TOO_FEW_OBSERVATIONS).all()
    assert not any(leaf.any() for leaf in jax.tree.leaves(actual[2:]))


def test_a_row_of_zero_weight_may_hold_nan():
    absent = ARGUMENTS | replace_entry("weights", 0)
    with_nan = absent | replace_entry("y", np.nan) | replace_entry("x", np.nan)
    actual, expected = (
        jax.tree.leaves(differentiate(arguments, **ARGUMENTS))
        for arguments in (with_nan | replace_entry("controls", np.nan), absent)
    )
    for actual_leaf, expected_leaf in zip(actual, expected, strict=True):
        assert_allclose(actual_leaf, expected_leaf, atol=1e-9, equal_nan=False)


def test_the_derivative_does_not_depend_on_the_order_of_the_rows():
    order = np.random.default_rng(3).permutation(N)
    shuffled = {
        name: value[order] if np.size(value) == N else value for name, value in ARGUMENTS.items()
    }
    expected = differentiate(ARGUMENTS).gradient["x"][order]
    assert_allclose(differentiate(shuffled).gradient["x"], expected, atol=1e-9)


def test_a_gradient_stores_nothing_for_each_step_or_each_cell():
    # Unrolling would hold a number for each row, in each of 361 cells, at each step.
    n, grid = 2048, np.arange(1, 20) / 20
    rows = jax.ShapeDtypeStruct((n,), float)

    def pullback(y, x):
        return jax.vjp(lambda y, x: core.fit_grid(y, x, grid, grid).params, y, x)[1]

    stored = sum(leaf.size for leaf in jax.tree.leaves(jax.eval_shape(pullback, rows, rows)))
    assert n < stored < 100 * n
