"""The saved form of a result: NumPy's .npz with a JSON header, and no pickle.

The header holds the result as a tree. A node is a JSON scalar, or an object with one key that
names its kind. Arrays are numbered members of the archive. `schema.py` lists the saved class and
field names.
"""

import json
from collections import defaultdict
from dataclasses import is_dataclass
from os import PathLike
from pathlib import Path
from typing import Any, BinaryIO

import numpy as np
import pandas as pd

from qqjax.output.labels import decode_label, encode_label, pack_index, unpack_index
from qqjax.output.schema import decode_record, encode_record

FORMAT = "qqjax.QQResult"
# Raise this when a release writes what an earlier one would misread, and keep reading the old.
VERSION = 2


def write_result(result: Any, file: BinaryIO) -> None:
    """Write a result to an open file. Draws are noise, so they are not compressed."""
    arrays: dict[str, Any] = {}
    header = {"format": FORMAT, "version": VERSION, "result": _pack(result, arrays)}
    np.savez(file, header=np.frombuffer(json.dumps(header).encode(), np.uint8), **arrays)


def load(path: str | PathLike[str]) -> Any:
    """Read a result that its `save` wrote. No code in the file is run.

    Raises:
        ValueError: The file is damaged, is not a saved result, or is from a newer release.
    """
    with Path(path).expanduser().open("rb") as file:
        try:
            with np.lib.npyio.NpzFile(file, allow_pickle=False) as archive:
                header = json.loads(archive["header"].tobytes())
                if header["format"] != FORMAT:
                    raise KeyError("format")
                if header["version"] == 1:
                    return _from_version_1(header["result"], dict(archive))
                if header["version"] <= VERSION:
                    return _unpack(header["result"], dict(archive))
        except Exception as error:  # zipfile, zlib, NumPy and Arrow each have errors of their own
            raise ValueError(
                f"{str(path)!r} is not a saved qqjax result, or it is damaged ({error})."
            ) from error
    raise ValueError(
        f"{str(path)!r} is in format version {header['version']}, and this release reads up to "
        f"version {VERSION}. Upgrade qqjax to open it."
    )


def _pack(value: Any, arrays: dict[str, np.ndarray]) -> Any:
    """Return a value as JSON, having moved its arrays into `arrays`."""
    if isinstance(value, np.ndarray):
        key = str(len(arrays))
        arrays[key] = value.astype(str) if value.dtype == object else value
        return {"texts" if value.dtype == object else "array": key}
    if isinstance(value, pd.Index):
        description, columns = pack_index(value)
        return {"index": [description, _pack(columns, arrays)]}
    if isinstance(value, dict):
        return {"dict": [[encode_label(key), _pack(item, arrays)] for key, item in value.items()]}
    if isinstance(value, tuple | list):
        return {"tuple": [_pack(item, arrays) for item in value]}
    if is_dataclass(value):
        class_name, values = encode_record(value)
        return {"object": [class_name, {key: _pack(item, arrays) for key, item in values.items()}]}
    if value is None or isinstance(value, str | int | float | np.generic):
        return value.item() if isinstance(value, np.generic) else value
    return {"label": encode_label(value)}


def _unpack(node: Any, arrays: dict[str, np.ndarray]) -> Any:
    if not isinstance(node, dict):
        return node
    match node:
        case {"array": key}:
            return arrays[key]
        case {"texts": key}:
            return arrays[key].astype(object)
        case {"index": [description, columns]}:
            return unpack_index(description, _unpack(columns, arrays))
        case {"dict": items}:
            return {decode_label(key): _unpack(item, arrays) for key, item in items}
        case {"tuple": items}:
            return tuple(_unpack(item, arrays) for item in items)
        case {"object": [name, contents]}:
            values = {key: _unpack(item, arrays) for key, item in contents.items()}
            return decode_record(name, values)
    return decode_label(node["label"])


def _from_version_1(packed: dict[str, Any], arrays: dict[str, np.ndarray]) -> Any:
    """Read a surface whose arrays are named after its fields, and whose rows have no timeline."""
    groups: dict[str, dict[str, Any]] = defaultdict(dict)
    for key, array in arrays.items():
        group, _, name = key.rpartition(".")
        groups[group][name] = array
    del groups[""]["header"]
    if sample := packed["sample"]:
        index = sample["index"] = unpack_index(sample["index"], groups["index"])
        times, lagged = index if sample.pop("dated") else None, sample["lags"] > 0
        timeline = {"period": np.arange(len(index)), "times": times, "lagged": lagged}
        sample["timeline"] = decode_record("Timeline", timeline)
        cause = f"incomplete{', lost to lags' * lagged} or of zero weight"
        sample["dropped"] = {cause: count} if (count := sample.pop("n_dropped")) else {}
        packed["sample"] = decode_record("Sample", _tuples(sample) | groups["sample"])
    packed["settings"] = decode_record("Settings", _tuples(packed["settings"]))
    return decode_record("QQResult", packed | groups[""])


def _tuples(values: dict[str, Any]) -> dict[str, Any]:
    """Undo JSON's turning of tuples into lists."""
    return {key: tuple(item) if isinstance(item, list) else item for key, item in values.items()}
