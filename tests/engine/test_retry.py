import numpy as np
import pytest
from numpy.testing import assert_allclose

import qqjax as qq
from qqjax.engine.compiled import CompiledEngine


@pytest.mark.parametrize("backend", ["jax"], indirect=True)
def test_failed_float32_draws_are_retried_without_compiling(backend, monkeypatch):
    data = qq.datasets.simulate(n=300).data
    options = {"degree": 1, "n_boot": 64, "y_quantiles": (0.1, 0.25, 0.5, 0.75, 0.9)}
    expected = qq.qq_regression("y", "x", data, **options)
    solve = CompiledEngine.solve

    def fail_first_draw(engine, stage, *arrays, **static):
        output = solve(engine, stage, *arrays, **static)
        if "mode" not in static:
            return output
        assert static["mode"].single
        is_first = np.arange(output.params.shape[-1]) == 0
        unsolved = np.isfinite(output.params[:, :, 0]) & is_first
        return output._replace(params=np.where(is_first, np.nan, output.params), unsolved=unsolved)

    monkeypatch.setattr(CompiledEngine, "solve", fail_first_draw)
    actual = qq.qq_regression("y", "x", data, **options)
    assert_allclose(actual.draws, expected.draws, atol=0.02)
    assert (actual.draws[0] != expected.draws[0]).any()
