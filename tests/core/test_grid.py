import jax
import numpy as np
import pytest

from qqjax import core
from tests.fitting import compilations

N = 100
X, NOISE = np.random.default_rng(0).normal(size=(2, N))
Y = 0.5 * X + 0.5 * NOISE


def fit_strictly(*arguments, **options):
    """Linearize with no enclosing `jit`, so that `debug_nans` also sees the stored residuals."""
    with jax.debug_nans(True), jax.numpy_dtype_promotion("strict"):
        return jax.vjp(lambda x: core.fit_grid(Y, x, *arguments, **options).params, X)[0]


@pytest.fixture
def unoptimized():
    jax.config.update("jax_disable_most_optimizations", True)
    yield
    jax.config.update("jax_disable_most_optimizations", False)


def test_a_fit_runs_under_debug_nans_and_new_values_compile_nothing(unoptimized):
    first = fit_strictly(0.5, 0.5, bandwidth=0.2)
    with compilations() as compiled:
        others = [fit_strictly(0.3, 0.7, bandwidth=0.2), fit_strictly(0.5, 0.5, bandwidth=0.3)]
    assert compiled == []
    assert all(np.abs(params - first).max() > 1e-3 for params in others)


def test_row_counts_resample_every_row_evenly():
    counts = np.asarray(jax.jit(lambda key: core.row_counts(key, 20, 2048))(jax.random.key(0)))
    assert counts.shape == (2048, 20)
    assert (counts.sum(axis=1) == 20).all()
    np.testing.assert_allclose(counts.mean(axis=0), 1, atol=0.1)
    np.testing.assert_allclose(counts.var(), 19 / 20, atol=0.03)


@pytest.mark.parametrize(
    ("changes", "message"),
    [
        ({"x": X[1:]}, "shape"),
        ({"controls": X[1:]}, "controls must have 100 rows"),
        ({"bandwidth": "cv"}, "bandwidth must be a number"),
        ({"y_quantiles": [[0.5]]}, "y_quantiles must be a flat list"),
        ({"weights": np.ones((N, 2))}, "weights must have shape"),
        ({"ranks": X[1:]}, "ranks must have shape"),
        ({"bandwidth": np.ones(2)}, "bandwidth must be a scalar"),
        ({"min_obs": np.ones(2)}, "min_obs must be a scalar"),
        ({"weight_function": lambda ranks, tau, h: tau}, "weight_function must return"),
    ],
)
def test_bad_shapes_and_words_are_refused(changes, message):
    with pytest.raises(ValueError, match=message):
        core.fit_grid(**{"y": Y, "x": X, "y_quantiles": 0.5, "x_quantiles": 0.5} | changes)


def test_draws_beyond_the_memory_limit_are_refused_before_tracing():
    levels = np.arange(1, 100) / 100
    with pytest.raises(ValueError, match="Lower n_boot"):
        core.bootstrap_grid(jax.random.key(0), Y, X, levels, levels, n_boot=10**6)
