import jax
import numpy as np
import pytest
from scipy.stats import rankdata

from qqjax.engine.compiled import fitting_scope
from qqjax.engine.jax_backend import JaxBackend
from qqjax.engine.numpy_backend import NUMPY
from qqjax.engine.solver import padded
from qqjax.solver.backend import tree_map
from qqjax.solver.rows import Data, sort_rows

SORTS = {
    "numpy": lambda data: sort_rows(data, NUMPY),
    "jax": jax.jit(lambda data: sort_rows(data, JaxBackend.on("cpu", 384))),
}


@pytest.mark.parametrize("name", SORTS)
@pytest.mark.parametrize("values", [2, 7, 150, 10**9])
def test_ties_of_any_length_keep_their_order_and_share_a_mid_rank(values, name):
    y, x = np.random.default_rng(values).integers(values, size=(2, 300)).astype(float)
    data = Data(y, x, np.empty((0, 300)), np.empty((0, 300)), np.ones(300))
    with fitting_scope(), np.errstate(invalid="ignore"):
        rows = jax.device_get(SORTS[name](tree_map(lambda array: padded(array, 384), data)))
    order = rows.order[:300]
    np.testing.assert_array_equal(order, np.argsort(x, kind="stable"))
    np.testing.assert_allclose(rows.ranks[:300], (rankdata(x)[order] - 0.5) / 300)
    np.testing.assert_array_equal(rows.y.first_tie[:300], rankdata(y, "min")[order] - 1)
