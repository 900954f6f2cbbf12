"""A pandas index of any kind as JSON and bytes, without pickle."""

import contextlib
import datetime
import io
from decimal import Decimal
from typing import Any

import numpy as np
import pandas as pd
import pyarrow as pa

from qqjax.inputs.user_warnings import emit_warning


def pack_index(index: pd.Index) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
    """Return a description, and the bytes of each level that the description leaves to Arrow."""
    description: dict[str, Any] = {
        "names": [encode_label(name) for name in index.names],
        "multi": isinstance(index, pd.MultiIndex),
        "freq": index.freqstr if isinstance(index, pd.DatetimeIndex | pd.TimedeltaIndex) else None,
        "levels": [],
    }
    columns = {}
    for number in range(index.nlevels):
        level = index.get_level_values(number)
        if isinstance(level, pd.RangeIndex):
            description["levels"].append({"range": [level.start, level.stop, level.step]})
        elif (column := _arrow_bytes(level)) is not None:
            description["levels"].append({})
            columns[str(number)] = column
        else:
            description["levels"].append({"objects": [encode_label(label) for label in level]})
    return description, columns


def unpack_index(description: dict[str, Any], columns: dict[str, np.ndarray]) -> pd.Index:
    """Return the index that `pack_index` was given."""
    levels = []
    for number, level in enumerate(description["levels"]):
        if "range" in level:
            levels.append(pd.RangeIndex(*level["range"]))
        elif "objects" in level:
            labels = [decode_label(label) for label in level["objects"]]
            levels.append(pd.Index(labels, dtype=object, tupleize_cols=False))
        else:
            frame = pd.read_feather(io.BytesIO(columns[str(number)].tobytes()))
            levels.append(pd.Index(frame["labels"]))
    index = pd.MultiIndex.from_arrays(levels) if description["multi"] else levels[0]
    if description["freq"]:
        # The name of a frequency does not carry its holidays; the dates stand without it.
        with contextlib.suppress(ValueError):
            index = type(index)(index, freq=description["freq"])
    index.names = [decode_label(name) for name in description["names"]]
    return index


def _arrow_bytes(level: pd.Index) -> np.ndarray | None:
    """Return a typed level in Arrow's file format; None for objects, which Arrow would coerce."""
    if level.dtype == object:
        return None
    # A slice keeps the categories and the buffers of the rows that it left out.
    labels = level.array.take(np.arange(len(level)))
    if isinstance(labels, pd.Categorical):
        labels = labels.remove_unused_categories()
    buffer = io.BytesIO()
    try:
        pd.DataFrame({"labels": labels}).to_feather(buffer, compression="uncompressed")
    except pa.ArrowException:  # categories of mixed types
        return None
    return np.frombuffer(buffer.getvalue(), np.uint8)


# Each class of label, the more particular first: its tag, how to write it and how to read it.
_CODECS: dict[str, tuple[Any, Any, Any]] = {
    "missing": (type(pd.NA), str, lambda _: pd.NA),
    "tuple": (
        tuple,
        lambda t: [*map(encode_label, t)],
        lambda items: tuple(map(decode_label, items)),
    ),
    "datetime": (datetime.datetime | np.datetime64, str, pd.Timestamp),
    "date": (datetime.date, str, datetime.date.fromisoformat),
    "time": (datetime.time, str, datetime.time.fromisoformat),
    "duration": (datetime.timedelta | np.timedelta64, lambda d: str(pd.Timedelta(d)), pd.Timedelta),
    "period": (pd.Period, lambda p: [str(p), p.freqstr], lambda parts: pd.Period(*parts)),
    "interval": (
        pd.Interval,
        lambda span: [encode_label(span.left), encode_label(span.right), span.closed],
        lambda parts: pd.Interval(*map(decode_label, parts)),
    ),
    "decimal": (Decimal, str, Decimal),
    "bytes": (bytes, bytes.hex, bytes.fromhex),
}


def encode_label(label: Any) -> Any:
    """Return a label as JSON."""
    for tag, (kind, write, _) in _CODECS.items():
        if isinstance(label, kind):
            return {tag: write(label)}
    if isinstance(label, np.generic):
        label = label.item()
    if label is None or isinstance(label, str | int | float):
        return label
    emit_warning(f"Labels of type {type(label).__name__} are saved as text.", UserWarning)
    return str(label)


def decode_label(label: Any) -> Any:
    if not isinstance(label, dict):
        return label
    [(tag, written)] = label.items()
    return _CODECS[tag][2](written)
