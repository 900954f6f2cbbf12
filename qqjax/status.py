"""The outcome of fitting one cell."""

from enum import IntEnum


class Status(IntEnum):
    """The codes that `core` returns. Results show their names in lower case."""

    OK = 0
    TOO_FEW_OBSERVATIONS = 1  # this and the next two: everything is NaN
    SINGULAR = 2
    NOT_CONVERGED = 3
    DEGENERATE = 4  # the estimate stands, inference is NaN
    INVALID_INPUT = 5  # everything is NaN. Only `core` returns it; estimators raise ValueError


STATUS_NAMES = tuple(status.name.lower() for status in Status)
