import math

import pytest
from threadpoolctl import threadpool_limits

from qqjax.engine import choice
from qqjax.engine.jax_backend import JaxBackend
from tests.fitting import SHARED_ROWS

ON_PLATFORM = JaxBackend.on


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    """Give one worker all the tests that share compiled programs."""
    for item in items:
        params = item.callspec.params if hasattr(item, "callspec") else {}
        group = params.get("backend")
        if group not in ("jax", "gpu layout"):
            group = f"{item.path.parent.name}-{item.path.stem}"
        item.add_marker(pytest.mark.xdist_group(group))


@pytest.fixture(scope="session", autouse=True)
def single_blas_thread():
    """Each worker has one core, on which BLAS's threads would wait for each other."""
    with threadpool_limits(1, "blas"):
        yield


@pytest.fixture(params=["numpy", "jax"])
def backend(request, monkeypatch):
    """Make "auto" pick each back end in turn. "gpu layout" is JAX as it is laid out on a GPU.

    Short samples are padded to one size, so that tests share their compiled programs.
    """
    seconds = math.inf if request.param == "numpy" else -1
    monkeypatch.setattr(choice, "_starting_seconds", lambda job: seconds)
    if request.param == "gpu layout":
        monkeypatch.setattr(JaxBackend, "on", lambda _, n_rows: ON_PLATFORM("gpu", n_rows))
    with choice.study([SHARED_ROWS]):
        yield request.param
