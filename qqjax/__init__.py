"""Quantile-on-quantile regression in JAX."""

from importlib import import_module
from typing import Any

from qqjax import registry
from qqjax.engine import forks as _forks  # noqa: F401  (registers its hook)

_SUBPACKAGES = ("core", "datasets")

__all__ = [
    name for name in (*registry.MODULES, *_SUBPACKAGES) if name not in registry.OPTIONAL_NAMES
]


def __getattr__(name: str) -> Any:
    # Names load on first use, so that nobody pays for JAX or plotly who does not need them.
    if name in _SUBPACKAGES:
        return import_module(f"qqjax.{name}")
    if name in registry.MODULES:
        return registry.find(name)
    raise AttributeError(f"module 'qqjax' has no attribute {name!r}")


def __dir__() -> list[str]:
    return sorted(__all__)
