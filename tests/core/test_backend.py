import jax
import numpy as np

from qqjax.core.backend import DifferentiableBackend
from qqjax.solver.lanes import Problem, Window
from tests.core.compiling import jit_unoptimized


def test_a_long_sum_and_its_gradient_cover_the_blocks_of_the_window_and_no_others():
    table = np.random.default_rng(0).normal(size=(1, 2, 10_240)).astype(np.float32)
    window = Window(np.array([1500], np.int32), np.array([3073], np.int32))

    def sum_products(weights):
        backend, problem = DifferentiableBackend(128, False), Problem(table, weights, window)
        return backend.sum_rows(lambda block, _: block.table[0] @ block.weights, problem)[0]

    total, gradient = jit_unoptimized(jax.value_and_grad(sum_products))(table[:, 1])
    expected = np.where(np.isin(np.arange(10_240) // 1024, [1, 2, 3]), table[0, 0], 0)
    np.testing.assert_array_equal(gradient[0], expected)
    np.testing.assert_allclose(total, expected @ table[0, 1], rtol=1e-4)
