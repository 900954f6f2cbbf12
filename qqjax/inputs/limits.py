"""The limits on a job's size, which are checked before its arrays are allocated.

docs/limits.md lists them.
"""

import math
from collections.abc import Mapping

MAX_TERMS = 128
MAX_RESULT_BYTES = 8 * 2**30
MAX_QUANTILES = 10_000  # in one grid
_MAX_ROWS = 10**8

# The maximum of each integer option, by its name in any function. `whole_number` applies it.
MAX_OPTION_VALUES = {
    "block_length": _MAX_ROWS,
    "columns": 1_000,
    "digits": 50,
    "dpi": 2_400,
    "horizon": 10_000,
    "lags": 100_000,
    "levels": 30,
    "max_steps": 10**9,
    "moment": 20,
    "n": _MAX_ROWS,
    "n_boot": 1_000_000,
    "n_shifts": 10_000,
    "periods": _MAX_ROWS,
    "step": _MAX_ROWS,
    "width": 20_000,
    "window": _MAX_ROWS,
    "x_lag": _MAX_ROWS,
}


def check_limit(subject: str, value: int, limit: int) -> None:
    """Raise ValueError if `value` exceeds `limit`. `subject` names the parameter."""
    if value > limit:
        raise ValueError(f"{subject} is {_format_count(value)} and the limit is {limit:,}.")


def check_memory(dimensions: Mapping[str, int], advice: str) -> None:
    """Raise ValueError if a float64 array with these dimensions exceeds `MAX_RESULT_BYTES`."""
    byte_count = 8 * math.prod(map(int, dimensions.values()))
    if byte_count > MAX_RESULT_BYTES:
        shape = " × ".join(f"{size:,} {name}" for name, size in dimensions.items())
        raise ValueError(
            f"The job would need {_format_bytes(byte_count)} of memory ({shape}) and the limit is "
            f"{_format_bytes(MAX_RESULT_BYTES)}. {advice}"
        )


def check_size(n_terms: int, n_cells: int, n_boot: int) -> None:
    """Refuse a fit with too many terms, or whose estimates and draws exceed the memory limit."""
    check_terms(n_terms, 0, "The model", " Use fewer lags, controls or moderators.")
    dimensions = {"fits": n_boot + 1, "cells": n_cells, "terms": n_terms}
    check_memory(dimensions, "Lower n_boot or use fewer quantiles.")


def check_terms(n_terms: int, n_rows: int, cause: str, advice: str = "") -> None:
    """Refuse a design with too many columns. `cause` is the subject of the message.

    The message states the design's memory if `n_rows` is positive.
    """
    if n_terms <= MAX_TERMS:
        return
    message = f"{cause} would make {_format_count(n_terms)} terms and the limit is {MAX_TERMS}"
    if n_rows > 0:
        byte_count = 8 * int(n_terms) * n_rows
        message += f"; their columns alone would need {_format_bytes(byte_count)} of memory"
    raise ValueError(f"{message}.{advice}")


def _format_count(count: int) -> str:
    return f"{count:,}" if count < 10**18 else "over 10^18"


def _format_bytes(byte_count: int) -> str:
    power = min(max(byte_count.bit_length() - 1, 0) // 10, 5)
    unit = ("bytes", "KiB", "MiB", "GiB", "TiB", "PiB")[power]
    return f"{byte_count / 1024**power:,.1f} {unit}"
