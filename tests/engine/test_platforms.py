"""Forks, failing plugins, devices without float64, and the cache of compiled programs."""

import functools
import gc
import subprocess
import sys
from pathlib import Path
from types import SimpleNamespace

import jax
import numpy as np
import pytest

import qqjax as qq
from qqjax.cli import main
from qqjax.engine import compiled, devices

linux_only = pytest.mark.skipif(sys.platform != "linux", reason="needs fork and /proc")
DATA = qq.datasets.simulate("normal", 100, 0).data

FORK_PROGRAM = """
import os, sys, jax
if sys.argv[1] == "before":
    import qqjax
jax.devices()
if os.fork() == 0:
    from qqjax.engine import choice
    choice._starting_seconds = lambda job: -1
    job = choice.Job(500, 3, 1, 19, 19, 500, False)
    print(choice.Placement.of("auto", None, False).engine(job).name, flush=True)
    try:
        choice.Placement.of("jax", None, False).engine(job)
    except RuntimeError as error:
        print(error, flush=True)
    os._exit(0)
os.wait()
"""


@linux_only
@pytest.mark.parametrize("import_order", ["before", "after"])
def test_fork_after_user_started_jax_selects_numpy_and_rejects_jax(import_order):
    command = [sys.executable, "-c", FORK_PROGRAM, import_order]
    output = subprocess.run(command, capture_output=True, text=True, timeout=120, check=True)
    selected, message = output.stdout.splitlines()
    assert selected == "numpy"
    assert "spawn" in message


@pytest.fixture
def failing_plugin(monkeypatch):
    def raise_plugin_error(platform=None):
        raise RuntimeError(
            "Unable to initialize backend 'cuda': old driver (set JAX_PLATFORMS=cpu)"
        )

    monkeypatch.setattr(jax, "devices", raise_plugin_error)


@pytest.mark.usefixtures("failing_plugin")
@pytest.mark.parametrize("device", [None, "cpu", "gpu"])
def test_failing_plugin_reports_cause_and_remedy(device):
    with pytest.raises(
        ValueError, match=r"old driver \(set JAX_PLATFORMS=cpu\).*backend=\"numpy\""
    ):
        qq.qq_regression("y", "x", DATA, backend="jax", device=device)


@pytest.mark.usefixtures("failing_plugin")
def test_command_reports_failing_plugin_without_traceback(tmp_path, capsys):
    DATA.to_csv(path := tmp_path / "data.csv", index=False)
    options = ["--y", "y", "--x", "x", "--backend", "jax", "--out", str(tmp_path / "out")]
    assert main(["fit", str(path), *options]) == 1
    assert "old driver" in capsys.readouterr().err


@pytest.mark.parametrize("platform", ["tpu", "METAL"])
def test_default_device_without_float64_falls_back_to_cpu(platform, monkeypatch):
    cpus, accelerators = jax.devices("cpu"), [SimpleNamespace(platform=platform)]
    monkeypatch.setattr(jax, "devices", lambda name=None: cpus if name == "cpu" else accelerators)
    assert devices.device_mesh(None).local_devices == cpus


@linux_only
def test_evicted_programs_release_their_memory_maps(monkeypatch):
    def count_maps():
        gc.collect()
        return len(Path("/proc/self/maps").read_text().splitlines())

    assert compiled._cache_program.cache_info().maxsize == compiled.MAX_PROGRAMS
    bounded = functools.lru_cache(2)(compiled._cache_program.__wrapped__)
    monkeypatch.setattr(compiled, "_cache_program", bounded)
    program, counts = compiled.on_one_device(lambda values: values**3 + 1, "cpu"), []
    for length in range(2, 14):
        assert program(np.ones(length, np.float32)).tolist() == [2] * length
        counts.append(count_maps())
    assert bounded.cache_info().currsize == 2
    assert counts[-1] - counts[3] < 8  # each program that is kept adds three maps or more
