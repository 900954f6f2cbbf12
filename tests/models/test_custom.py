import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
import pytest

import qqjax as qq
from qqjax import core
from qqjax.core.recipe import fingerprint, make_recipe
from qqjax.engine.compiled import fitting_scope
from qqjax.solver.rows import Data
from tests.fitting import compilations

N = 250
X, Z, NOISE = np.random.default_rng(0).normal(size=(3, N))
DATA = pd.DataFrame({"y": 40 + 9 * (np.tanh(X) + 0.3 * Z + 0.5 * NOISE), "x": X / 7, "z": 5 + Z})
OPTIONS = {"y_quantiles": [0.2, 0.5, 0.8], "x_quantiles": [0.2, 0.5, 0.9], "controls": "z"}


def linear(params, offset, controls):
    return params[0] + params[1] * offset + controls @ params[2:]


@pytest.mark.filterwarnings("ignore:.*8 draws are too few")
def test_a_standardised_linear_model_gives_the_built_in_result_and_its_draws():
    options = OPTIONS | {"n_boot": 8, "seed": 3, "bootstrap": "block", "block_length": 4}
    found = qq.qq_custom(linear, np.zeros(3), "y", "x", DATA, standardize=True, **options)
    expected = qq.qq_regression("y", "x", DATA, degree=1, **options)
    assert found.terms == expected.terms
    for name in ("params", "r_squared", "x_values", "n_effective", "smoothing_width"):
        np.testing.assert_allclose(getattr(found, name), getattr(expected, name), rtol=1e-5)
    # Both solvers stop a draw early, so they agree to a small share of a standard error.
    errors = np.abs(found.draws - expected.draws) / expected.draws.std(axis=0)
    assert np.median(errors) < 0.01
    assert errors.max() < 0.5
    pd.testing.assert_frame_equal(found.predict(0.02), expected.predict(0.02))
    assert "custom; bandwidth" in str(found)
    with pytest.raises(ValueError, match="not one of qq_custom"):
        found.influence(0.5, 0.5)


def test_linearized_draws_track_refits_under_the_same_counts():
    options = OPTIONS | {"n_boot": 32, "standardize": True, "smoothing": 2, "bandwidth": 0.3}
    linearized, refitted = (
        qq.qq_custom(linear, np.zeros(3), "y", "x", DATA, draw_method=method, **options)
        for method in ("linearized", "auto")
    )
    assert (linearized.settings.linearized_count, refitted.settings.refitted_count) == (9, 9)
    gaps = (linearized.draws - refitted.draws).std(axis=0) / refitted.draws.std(axis=0)
    assert gaps.max() < 0.3


def test_a_custom_subset_fit_predicts_from_the_narrowest_subset_as_the_built_in_one_does():
    options = OPTIONS | {"n_boot": 0, "method": "subset"}
    found = qq.qq_custom(linear, np.zeros(3), "y", "x", DATA, standardize=True, **options)
    expected, points = qq.qq_regression("y", "x", DATA, **options), [-0.2, -0.05, 0.1]
    np.testing.assert_allclose(found.predict(points), expected.predict(points), rtol=1e-5)


def test_expectiles_match_iterated_weighted_least_squares():
    fit = qq.qq_custom(
        linear, np.zeros(3), "y", "x", DATA, loss=core.expectile_loss, n_boot=0, **OPTIONS
    )
    y, ranks = DATA.y.to_numpy(), (X.argsort().argsort() + 0.5) / N
    for row, column in np.ndindex(3, 3):
        theta, tau, params = fit.y_quantiles[row], fit.x_quantiles[column], np.zeros(3)
        design = np.column_stack([np.ones(N), DATA.x - DATA.x.quantile(tau), DATA.z])
        kernel = np.exp(-0.5 * ((ranks - tau) / fit.bandwidth) ** 2)
        for _ in range(30):
            roots = np.sqrt(kernel * np.where(y < design @ params, 1 - theta, theta))
            params = np.linalg.lstsq(design * roots[:, None], y * roots)[0]
        np.testing.assert_allclose(fit.params[row, column], params, rtol=1e-6)
    assert "expectile_loss" in str(fit.summary())
    assert np.isnan(fit.r_squared).all()


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"smoothing": 0}, "needs a smooth loss"),
        ({"bandwidth": "cv"}, "bandwidth must be"),
        ({"weight_function": lambda ranks, tau, h: 1 - ((ranks - tau) / h) ** 2}, "not negative"),
        ({"loss": core.expectile_loss, "unit": np.arange(N) // 25}, "panel bootstrap"),
        ({"max_steps": 0}, "max_steps"),
    ],
)
def test_options_that_cannot_work_are_refused(options, message):
    with pytest.raises(ValueError, match=message):
        qq.qq_custom(linear, np.zeros(3), "y", "x", DATA, **OPTIONS, **options)


def test_a_model_compiles_once_and_again_only_if_it_computes_something_else():
    factors = np.ones(200)

    def fit(data):
        def model(params, offset, controls):
            return params[0] + params[1] * offset + (controls @ params[2:]) * jnp.mean(factors)

        return qq.qq_custom(
            model, np.zeros(3), "y", "x", data, standardize=True, n_boot=0, **OPTIONS
        )

    first = fit(DATA)
    with compilations() as compiled:
        doubled = fit(DATA.assign(y=2 * DATA.y))
    assert compiled == []
    np.testing.assert_allclose(doubled.params, 2 * first.params, rtol=1e-4)
    factors[:] = 0
    assert (fit(DATA).term("z").coefficient == 0).all()


def scaled_by(factors):
    return lambda params, offset, controls: params[0] + offset * jnp.mean(factors)


def called_back(factor):
    def model(params, offset, controls):
        shape = jax.ShapeDtypeStruct((), offset.dtype)
        return params[0] + offset * jax.pure_callback(lambda: np.float64(factor), shape)

    return model


def drawn_from(seed):
    keys = jax.random.split(jax.random.key(seed), 300)
    return lambda params, offset, controls: (
        params[0] + jax.vmap(jax.random.normal)(keys).sum() * offset
    )


def known_as(model):
    data = Data(DATA.y.to_numpy(), X, Z[None], np.empty((0, N)), np.ones(N))
    with fitting_scope():
        recipe, start = make_recipe(
            model, np.zeros(1), data, None, None, None, None, "kernel", 9, 0.01
        )
        return fingerprint(recipe, start, data)


@pytest.mark.parametrize(
    "make",
    [
        lambda value: scaled_by(np.full(3, value)),
        lambda value: scaled_by(jnp.full(500, value)),
        lambda value: jax.jit(scaled_by(jnp.full(500, value))),
        drawn_from,
    ],
    ids=["small", "large", "jitted", "keys"],
)
def test_a_model_is_known_by_the_values_that_it_closes_over(make):
    assert known_as(make(1)) == known_as(make(1)) != known_as(make(2))


def test_models_that_call_back_to_different_functions_share_no_code():
    assert known_as(called_back(1)) != known_as(called_back(2))


def test_code_that_may_read_an_array_in_place_is_not_lent_to_an_equal_one():
    first, second = np.ones((2, 500))
    assert known_as(scaled_by(first)) == known_as(scaled_by(first)) != known_as(scaled_by(second))
