"""Several devices, and several processes, give the results of one device."""

import os
import socket
import subprocess
import sys

import numpy as np
import pytest

import qqjax as qq

OPTIONS = {"y_quantiles": (0.2, 0.5), "x_quantiles": np.linspace(0.1, 0.9, 7).tolist()}
OPTIONS |= {"degree": 1, "n_boot": 64, "backend": "jax"}
PROGRAM = f"""
import sys, jax, numpy as np, qqjax as qq
path, expected, *network = sys.argv[1:]
if network:
    address, process = network
    jax.distributed.initialize(address, 2, int(process), coordinator_bind_address=address)
assert jax.device_count() == int(expected)
fit = qq.qq_regression("y", "x", qq.datasets.simulate("garch", 600, 0).data, **{OPTIONS})
np.savez(path, params=fit.params, draws=fit.draws)
"""


def launch(arguments, n_devices):
    environment = {"JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": str(n_devices)}
    command = [sys.executable, "-c", PROGRAM, *map(str, arguments)]
    return subprocess.Popen(command, env=os.environ | environment, stderr=subprocess.PIPE)


def assert_as_on_one_device(processes, paths):
    try:
        alone = qq.qq_regression(
            "y", "x", qq.datasets.simulate("garch", 600, 0).data, **OPTIONS | {"backend": "numpy"}
        )
        for process, path in zip(processes, paths, strict=True):
            errors = process.communicate(timeout=240)[1]
            assert process.returncode == 0, errors.decode()
            with np.load(path) as found:
                np.testing.assert_allclose(found["params"], alone.params, atol=1e-9)
                np.testing.assert_allclose(found["draws"], alone.draws, atol=2e-2)
    finally:
        for process in processes:
            process.kill()


def test_four_devices_share_the_columns(tmp_path):
    path = tmp_path / "fit.npz"
    assert_as_on_one_device([launch([path, 4], 4)], [path])


@pytest.mark.skipif(sys.platform != "linux", reason="JAX's CPU collectives need Linux")
def test_two_processes_on_loopback_share_the_columns(tmp_path):
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        address = f"127.0.0.1:{free.getsockname()[1]}"
    paths = [tmp_path / f"{process}.npz" for process in range(2)]
    processes = [launch([path, 2, address, process], 1) for process, path in enumerate(paths)]
    assert_as_on_one_device(processes, paths)
