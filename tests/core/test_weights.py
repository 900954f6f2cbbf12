import jax
import jax.numpy as jnp
import pytest

from qqjax.core import default_bandwidth


@pytest.mark.parametrize(("n_obs", "expected"), [(100, 0.139), (1000, 0.088), (100_000, 0.028)])
def test_the_default_bandwidth_takes_numbers_and_strictly_typed_arrays(n_obs, expected):
    with jax.numpy_dtype_promotion("strict"):
        traced = jax.jit(default_bandwidth)(jnp.float32(n_obs))
    assert default_bandwidth(n_obs) == pytest.approx(expected, abs=5e-4)
    assert float(traced) == pytest.approx(expected, abs=5e-4)
