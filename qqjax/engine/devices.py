"""Where a fit runs, and how arrays get there and back."""

from collections.abc import Sequence
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from qqjax.engine.forks import check_not_forked
from qqjax.inputs.options import choice

AXIS = "columns"
_PLATFORMS = ("cpu", "gpu")  # those with full float64, which TPU and Metal devices lack


def device_mesh(device: Any) -> Mesh:
    """Return the mesh for `device=`: None, "cpu", "gpu", a JAX device or a list of them."""
    check_not_forked()
    if device is None:
        default = jax.config.values["jax_default_device"]  # a device or a platform's name, if set
        devices = [default] if isinstance(default, jax.Device) else _list_devices(default)
        if devices[0].platform not in _PLATFORMS:
            devices = _list_devices("cpu")
    elif isinstance(device, str):
        devices = _list_devices(choice(device, "device", _PLATFORMS))
    else:
        devices = list(device) if isinstance(device, Sequence) else [device]
        if not devices or not all(isinstance(each, jax.Device) for each in devices):
            raise TypeError(f'device must be "cpu", "gpu" or JAX devices, not {device!r}.')
        if (platform := devices[0].platform) not in _PLATFORMS:
            raise ValueError(
                f'device is on {platform!r}, which lacks full float64. Use "cpu" or "gpu".'
            )
    return Mesh(np.array(devices), (AXIS,))


def _list_devices(platform: str | None) -> list[jax.Device]:
    """Return the devices of `platform`, or of JAX's default one."""
    try:
        jax.devices()  # starts every installed plugin, and fails if any of them does
    except RuntimeError as error:
        raise ValueError(
            f'JAX could not start: {error} To fit without JAX, pass backend="numpy".'
        ) from None
    try:
        return jax.devices(platform)
    except RuntimeError as error:
        remedy = (
            ' For an NVIDIA GPU, install qqjax with its "cuda" extra.' if platform == "gpu" else ""
        )
        raise ValueError(f'JAX has no device for device="{platform}": {error}.{remedy}') from None


def placement(mesh: Mesh, split: bool) -> NamedSharding:
    """Return the sharding that splits the first axis over the devices, or copies to them all."""
    return NamedSharding(mesh, PartitionSpec(AXIS) if split else PartitionSpec())


def send(tree: Any, mesh: Mesh, split: bool = False) -> Any:
    """Put host arrays, which every process holds in full, on the devices."""
    sharding = placement(mesh, split)
    if not mesh.is_multi_process:
        return jax.device_put(tree, sharding)

    def place(leaf: Any) -> jax.Array:
        if isinstance(leaf, jax.Array):
            return leaf
        whole = np.asarray(leaf)
        return jax.make_array_from_callback(whole.shape, sharding, lambda part: whole[part])

    return jax.tree.map(place, tree)


def fetch(tree: Any, mesh: Mesh) -> Any:
    """Bring arrays to this host, whole."""
    if mesh.is_multi_process:
        from jax.experimental.multihost_utils import process_allgather

        def gather(leaf: Any) -> Any:
            return process_allgather(leaf, tiled=True) if isinstance(leaf, jax.Array) else leaf

        return jax.tree.map(gather, tree)
    return jax.tree.map(np.asarray, tree)
