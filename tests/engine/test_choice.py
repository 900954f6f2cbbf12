"""Which back end runs, that they agree, and that no platform's quirk stops either."""

import subprocess
import sys
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import qqjax as qq
from qqjax.engine import compiled
from qqjax.engine.choice import Job, Placement, study
from qqjax.engine.counts import Scheme, count_chunks
from tests.fitting import fit_quietly

DATA = qq.datasets.simulate("garch", 600, 0).data


def fit_rows(**options):
    return fit_quietly("y", "x", DATA, **{"degree": 1, "n_boot": 64, **options})


def test_a_small_study_never_imports_jax():
    program = """
import sys, qqjax as qq
data, grid = qq.datasets.oil_and_stocks(), {"y_quantiles": [0.2, 0.8], "n_boot": 40}
model = "stock_return", "oil_change", data
fit = qq.qq_regression(*model, lags=1, bandwidth="cv", smoothing=0, **grid)
qq.qq_validation(fit), qq.bandwidth_sensitivity(fit, 0.2), qq.compare_estimators(*model)
qq.qq_by_group(*model, by=data.index.year < 2003, **grid), qq.cross_quantilogram(*model, **grid)
assert "Back end NumPy" in " ".join(str(qq.quantile_regression(*model)).split())
assert "jax" not in sys.modules
"""
    subprocess.run([sys.executable, "-c", program], check=True)


def test_auto_compiles_for_heavy_jobs_and_counts_a_study_as_one():
    def chosen(**changes):
        job = Job(500, 4, 0.8, 19, 19, 500, exact=False)._replace(**changes)
        return Placement.of("auto", None, False).engine(job).name

    assert (chosen(), chosen(n_draws=20_000), chosen(n_obs=100_000)) == ("numpy", "jax", "jax")
    with study([500] * 40):
        assert chosen() == "jax"


def test_a_device_means_jax():
    assert Placement.of("auto", "cpu", False).backend == "jax"
    with pytest.raises(ValueError, match="device= names a device of JAX"):
        fit_rows(backend="numpy", device="cpu")
    with pytest.raises(ValueError, match="Did you mean 'numpy'"):
        fit_rows(backend="nunpy")
    with pytest.raises(ValueError, match="needs JAX's derivatives"):
        fit_rows(backend="numpy", bandwidth="gradient")


@pytest.mark.parametrize("backend", ["jax", "gpu layout"], indirect=True)
@pytest.mark.parametrize("smoothing", ["auto", 0])
def test_the_back_ends_agree(backend, smoothing):
    on_jax, on_numpy = (fit_rows(smoothing=smoothing, backend=name) for name in ("jax", "numpy"))
    assert (on_jax.settings.backend, on_numpy.settings.backend) == ("jax", "numpy")
    assert on_jax.settings.block_length == on_numpy.settings.block_length
    assert (np.abs(on_jax.params - on_numpy.params) / on_jax.draws.std(axis=0)).max() < 1e-6
    np.testing.assert_allclose(on_jax.draws.std(axis=0), on_numpy.draws.std(axis=0), rtol=0.005)
    np.testing.assert_allclose(on_jax.r_squared, on_numpy.r_squared, atol=1e-8)


@pytest.mark.parametrize("seed", [0, 2**40 + 3])
@pytest.mark.parametrize(("name", "length"), [("pairs", None), ("stationary", 4.5), ("block", 7)])
def test_numpy_draws_the_row_counts_that_jax_does(seed, name, length):
    with jax.enable_x64(True):
        options = {"bootstrap": name, "block_length": length}
        expected = jax.jit(lambda key: qq.core.row_counts(key, 77, 150, **options))(
            jax.random.key(seed)
        )
    found = np.concatenate([*count_chunks(Scheme(name, seed, length), 77, 150)])
    np.testing.assert_array_equal(found, expected)


def test_an_option_that_xla_no_longer_knows_is_left_out(monkeypatch):
    options = {"xla_cpu_multi_thread_eigen": False, "xla_option_of_another_year": True}
    monkeypatch.setattr(compiled, "_options", lambda *_: options)
    monkeypatch.setattr(compiled, "_accepted_options", compiled._accepted_options.__wrapped__)
    assert compiled._accepted_options(jax.devices()[0], True) == {
        "xla_cpu_multi_thread_eigen": False
    }
    assert compiled.on_one_device(lambda value: value + 1)(1) == 2


def test_an_accelerator_need_not_report_its_memory(monkeypatch):
    silent = SimpleNamespace(platform="gpu", memory_stats=lambda: None)
    monkeypatch.setattr(
        compiled, "device_mesh", lambda _: SimpleNamespace(local_devices=[silent], size=1)
    )
    assert compiled.CompiledEngine(5000, 3, False, None).columns_at_once(19, 19, 500) == 19


def test_the_default_device_is_obeyed():
    program = """
import jax
from qqjax.engine.devices import device_mesh
jax.config.update("jax_num_cpu_devices", 3)
assert device_mesh(None).size == len(jax.devices())
with jax.default_device(jax.devices("cpu")[2]):
    assert device_mesh(None).local_devices == [jax.devices("cpu")[2]]
"""
    subprocess.run([sys.executable, "-c", program], check=True)
