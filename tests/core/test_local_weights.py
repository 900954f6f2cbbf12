"""`ranks=` and `weight_function=`, in float32 under `vmap` and `lax.scan`."""

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from scipy import stats

import qqjax as qq
from qqjax import core
from tests.core.compiling import jit_unoptimized

N = 250
X, STATE, NOISE = np.random.default_rng(0).normal(size=(3, N)).astype(np.float32)
Y = X * np.tanh(STATE) + np.float32(0.3) * NOISE


def test_ranks_are_mid_ranks_with_the_derivative_of_the_distribution_function():
    values, direction = np.random.default_rng(1).normal(size=(2, 20_000))
    differentiate = jax.jit(lambda values: jax.jvp(core.compute_ranks, (values,), (direction,)))
    ranks, tangent = differentiate(values.round(2))
    np.testing.assert_allclose(ranks, (stats.rankdata(values.round(2)) - 0.5) / 20_000, atol=1e-6)
    expected = stats.norm.pdf(values) * direction
    assert np.linalg.norm(tangent - expected) < 0.15 * np.linalg.norm(expected)
    assert np.isnan(differentiate(np.append(np.nan, values[1:]))[0]).all()


def test_custom_weights_on_a_third_variable_give_the_weighted_fit_and_a_shared_gradient():
    def fit(power, weights):
        def compute_weights(ranks, tau, bandwidth):
            return jnp.where(tau < 0.9, jnp.exp(-((abs(ranks - tau) / bandwidth) ** power)), -1)

        options = {"degree": 1, "bandwidth": 0.3, "weight_function": compute_weights}
        ranks, levels = core.compute_ranks(STATE), np.array([0.2, 0.8, 0.95], np.float32)
        return core.fit_grid(Y, X, 0.5, levels, weights=weights, ranks=ranks, **options)

    def sum_slopes(power, weights):
        fits = jax.vmap(fit, (None, 0))(power, weights)
        return jnp.nansum(fits.params[:, 0, 0, 1]), (fits.params, fits.status)

    def scan_powers(powers, weights):
        differentiate = jax.value_and_grad(sum_slopes, has_aux=True)
        return jax.lax.scan(lambda _, power: (None, differentiate(power, weights)), None, powers)[1]

    # The second sample has no rows.
    weights, powers = np.outer([1, 0], np.ones(N)), np.array([1.5, 1.45, 1.55], np.float32)
    program = jit_unoptimized(scan_powers)
    (totals, (params, status)), gradients = jax.device_get(program(powers, np.float32(weights)))
    assert params.dtype == np.float32
    assert status[0, :, 0].tolist() == [[0, 0, core.Status.INVALID_INPUT], [1, 1, 1]]
    assert gradients[0] == pytest.approx((totals[2] - totals[1]) / 0.1, rel=0.03)
    for column, tau in enumerate([0.2, 0.8]):
        kernel = np.exp(-((abs((stats.rankdata(STATE) - 0.5) / N - tau) / 0.3) ** 1.5))
        expected = qq.quantile_regression(Y, X, weights=kernel, smoothing="auto", n_boot=0)
        assert params[0, 0, 0, column, 1] == pytest.approx(expected.params[0, 1], abs=2e-3)
