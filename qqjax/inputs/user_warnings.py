"""The one way in which the package warns its user."""

import inspect
import os
import warnings
from collections.abc import Iterator
from contextlib import contextmanager
from contextvars import ContextVar

_PACKAGE_PREFIX = os.path.dirname(os.path.dirname(__file__)) + os.sep
_CAPTURED: ContextVar[list[str] | None] = ContextVar("captured", default=None)


class QQWarning(UserWarning):
    """Part of a result could not be estimated, or needs care."""


def emit_warning(message: str, category: type[Warning] = QQWarning) -> None:
    """Warn at the first caller outside this package, unless `message` is empty or is captured."""
    if not message:
        return
    if (captured := _CAPTURED.get()) is not None:
        captured.append(message)
        return
    frame, stack_level = inspect.currentframe(), 1
    while frame is not None and frame.f_code.co_filename.startswith(_PACKAGE_PREFIX):
        frame, stack_level = frame.f_back, stack_level + 1
    warnings.warn(message, category, stacklevel=stack_level)


@contextmanager
def capture_warnings() -> Iterator[list[str]]:
    """Yield a list that receives this thread's messages instead of the warnings module.

    `warnings.catch_warnings` would capture those of every thread.
    """
    captured: list[str] = []
    token = _CAPTURED.set(captured)
    try:
        yield captured
    finally:
        _CAPTURED.reset(token)
