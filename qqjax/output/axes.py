"""Tidy frames, labels and xarray output, derived from the named axes of a result."""

from collections.abc import Mapping
from itertools import product
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from qqjax.inputs.messages import label_text

if TYPE_CHECKING:
    from xarray import Dataset

Axes = Mapping[str, Any]  # the labels along each axis, by the name of the axis, outermost first

_SYMBOLS = {"quantile": "θ", "y_quantile": "θ", "x_quantile": "τ"}


def broadcast_axes(axes: Axes) -> dict[str, np.ndarray]:
    """Return the labels of each axis, reshaped to broadcast against arrays with these axes."""
    return {
        name: np.asarray(labels).reshape(-1, *[1] * (len(axes) - number))
        for number, (name, labels) in enumerate(axes.items(), start=1)
    }


def format_element_labels(axes: Axes) -> list[str]:
    """Return a label for each element in C order, innermost axis first: "income, θ = 0.25"."""
    texts = ([_format_label(name, label) for label in labels] for name, labels in axes.items())
    return [", ".join(reversed(parts)) for parts in product(*texts)]


def build_dataset(frame: pd.DataFrame, axes: Axes) -> "Dataset":
    """Return a variable for each column of a tidy frame, over the axes that are its columns."""
    try:
        import xarray
    except ImportError as error:
        raise ImportError('to_xarray needs xarray: pip install "qqjax[xarray]".') from error
    coordinates = {
        name: pd.Index(labels, tupleize_cols=False)
        for name, labels in axes.items()
        if name in frame
    }
    shape = tuple(map(len, coordinates.values()))
    indices = np.array([labels.get_indexer(frame[name]) for name, labels in coordinates.items()])
    is_located = (indices >= 0).all(axis=0)
    flat_indices = np.ravel_multi_index(tuple(indices[:, is_located]), shape)
    dense = frame[is_located].set_axis(flat_indices).reindex(range(np.prod(shape)))
    variables = {
        name: (tuple(coordinates), column.to_numpy(copy=True).reshape(shape))
        for name, column in dense.drop(columns=list(coordinates)).items()
    }
    return xarray.Dataset(variables, {name: (name, own) for name, own in coordinates.items()})


def _format_label(axis_name: str, label: Any) -> str:
    if isinstance(label, str):
        return label
    text = f"{label:.4g}" if isinstance(label, float) else label_text(label)
    return f"{_SYMBOLS.get(axis_name, axis_name)} = {text}"
