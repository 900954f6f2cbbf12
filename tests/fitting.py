"""Fits for tests. They run on NumPy unless they ask for the `backend` fixture."""

import warnings
from contextlib import contextmanager
from pathlib import Path

import jax

import qqjax as qq

DATA = Path(__file__).parent / "data"
SHARED_ROWS = 768


def fit_quietly(*args, quiet=True, **options):
    """Run `qq_regression` on a small grid, ignoring its warning about cells that are not ok."""
    grids = {"y_quantiles": (0.1, 0.25, 0.5, 0.75, 0.9), "x_quantiles": (0.1, 0.5, 0.9)}
    action = "ignore" if quiet else "always"
    with warnings.catch_warnings(action=action, category=qq.QQWarning):
        return qq.qq_regression(*args, **grids | options)


@contextmanager
def compilations():
    """Yield a list that gets an entry for each program that JAX compiles."""
    compiled = []

    def listen(event, *_, **__):
        compiled.extend([event] * ("backend_compile" in event))

    jax.monitoring.register_event_duration_secs_listener(listen)
    try:
        yield compiled
    finally:
        jax.monitoring.unregister_event_duration_listener(listen)
