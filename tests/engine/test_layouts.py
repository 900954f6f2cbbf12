"""The GPU's layout on long samples, against NumPy. `benchmarks/layouts.py` has every threshold."""

import math

import numpy as np
import pytest

from qqjax.engine.compiled import padded_rows
from qqjax.engine.jax_backend import JaxBackend
from qqjax.engine.numpy_backend import NUMPY
from qqjax.solver.lanes import Problem, Window
from tests.fitting import fit_quietly


@pytest.mark.parametrize("backend", ["gpu layout"], indirect=True)
def test_gpu_layout_matches_numpy_where_a_block_exceeds_the_subsample(backend):
    rng = np.random.default_rng(0)
    x = rng.normal(size=16_385)
    y = x + rng.standard_t(5, len(x))
    options = {"y_quantiles": [0.3], "x_quantiles": [0.4], "degree": 1, "n_boot": 32}
    actual, expected = (fit_quietly(y, x, **options, backend=name) for name in ("jax", "numpy"))
    assert actual.settings.linearized_count == 1
    np.testing.assert_allclose(actual.params, expected.params, atol=1e-7)
    np.testing.assert_allclose(actual.draws, expected.draws, atol=0.01 * expected.std_error.max())


@pytest.mark.parametrize("sample_rows", [16_385, 114_688, 114_689, 1_000_000])
@pytest.mark.parametrize("problem_rows", [2048, 4352, 7936])
def test_gpu_passes_visit_each_row_of_a_subsample_once(sample_rows, problem_rows):
    weights = np.arange(problem_rows, dtype=np.float32)[None] % 7
    window = Window(np.zeros(1, np.int32), np.full(1, problem_rows, np.int32))
    problem = Problem(np.ones((1, 2, problem_rows), np.float32), weights, window)
    layout, lanes = JaxBackend.on("gpu", padded_rows(sample_rows)), np.zeros((1, 40))
    for backend in (layout, NUMPY):
        total = backend.sum_rows(lambda block, *_: block.weights.sum(), problem, lanes)
        assert total[0] == math.fsum(weights[0])
