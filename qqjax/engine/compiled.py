"""The engine that compiles: few programs, few shapes, and any number of devices.

On a CPU the light stages stay on NumPy, so a fit compiles one program for its estimates and one
for its draws. On an accelerator every stage is a program.
"""

import functools
import math
import threading
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from operator import itemgetter
from typing import Any

import jax
import numpy as np
from jax.sharding import Mesh, PartitionSpec

from qqjax.engine.devices import AXIS, device_mesh, fetch, placement, send
from qqjax.engine.eager import EagerEngine, evenly
from qqjax.engine.jax_backend import JaxBackend, full_precision
from qqjax.solver.backend import tree_map

# The draws in a call. 100, 200, 500 and 1,000 are whole batches to within 4%.
_CPU_DRAWS = (8, 64, 104, 200, 256)
# A program holds about 12 MB and 300 memory maps on a CPU, and Linux allows 65,530 maps.
MAX_PROGRAMS = 64
_ONE_PROGRAM = threading.Lock()  # or two threads would each compile their own
_UNKNOWN_MEMORY = 2**33  # bytes, for an accelerator that does not say


class CompiledEngine(EagerEngine):
    """See `schedule.Engine`.

    Args:
        n_obs: The rows to make room for.
        n_terms: The terms of the model.
        verbose: Whether to show progress: True, False or "auto".
        device: As in `qq_regression`.
    """

    name = "jax"

    def __init__(self, n_obs: int, n_terms: int, verbose: bool | str, device: Any) -> None:
        super().__init__(padded_rows(n_obs), n_terms, verbose)
        self.mesh = device_mesh(device)
        first, self.n_devices = self.mesh.local_devices[0], self.mesh.size
        self.backend = JaxBackend.on(first.platform, self.n_rows)
        if first.platform != "cpu":
            self.memory = (first.memory_stats() or {}).get("bytes_limit", _UNKNOWN_MEMORY) // 8
        # XLA threads only large arrays, so on one CPU device the chunks go to Python's threads.
        if first.platform != "cpu" or self.mesh.size > 1:
            self.n_threads = 1

    def solve(self, stage: Callable, own: Any, *shared: Any, **static: Any) -> Any:
        if self.backend.vectorise:
            return self._run(stage, own, shared, static)
        n_columns = len(jax.tree.leaves(own)[0])
        size = self._in_a_call(n_columns)
        if size == n_columns:
            return self.fetch(self._run(stage, own, shared, static))
        calls = (
            jax.tree.map(itemgetter(slice(at, at + size)), own) for at in range(0, n_columns, size)
        )
        parts = [self.fetch(self._run(stage, part, shared, static)) for part in calls]
        return jax.tree.map(lambda *leaves: np.concatenate(leaves), *parts)

    def retry(self, stage: Callable, own: Any, *shared: Any, **static: Any) -> Any:
        if self.backend.vectorise or self.mesh.size > 1:
            return self.solve(stage, own, *shared, **static)
        return super().solve(stage, *self.fetch((own, *shared)), **static)

    def prepare(self, stage: Callable, own: Any, *shared: Any, **static: Any) -> Any:
        if self.backend.vectorise:
            return self._run(stage, own, shared, static)
        return super().prepare(stage, own, *shared, **static)

    def count(self, stage: Callable, *shared: Any, **static: Any) -> Any:
        if self.backend.vectorise:
            return self._run(stage, None, shared, static)
        return tree_map(np.ascontiguousarray, super().count(stage, *shared, **static))

    def send(self, tree: Any) -> Any:
        with fitting_scope():
            return send(tree, self.mesh) if self.backend.vectorise else tree

    def fetch(self, tree: Any) -> Any:
        with fitting_scope():
            return fetch(tree, self.mesh)

    def keeps(self, n_columns: int) -> bool:
        # An accelerator prepares its columns again sooner than it could get them from the host.
        return not self.backend.vectorise and super().keeps(n_columns)

    def padded_levels(self, n_levels: int) -> int:
        """Whole vector registers. Deciles share the program of the default grid."""
        return 1 if n_levels == 1 else 24 if 8 < n_levels < 24 else round_up(n_levels, 8)

    def columns_at_once(self, n_columns: int, n_cells: int, n_draws: int) -> int:
        if self.backend.vectorise:
            # The intermediates of up to 1,024 draws, in a block of rows and in the queue.
            lanes = 8 * 1024 * (self.backend.block + 2 * n_cells * self.n_terms)
            most = max(self.memory // (2 * self.column_bytes + lanes), 1)
            return evenly(math.ceil(n_columns / self.n_devices), most) * self.n_devices
        # NumPy prepares columns sooner in numbers, so a chunk of estimates is several calls.
        most = min(super().columns_at_once(n_columns, 1, 0), math.ceil(n_columns / self.n_threads))
        return round_up(1 if n_draws else most, self._in_a_call(n_columns))

    def _in_a_call(self, n_columns: int) -> int:
        """A call costs as much as a short column. Ignoring the grid saves compiling."""
        most = 1 if n_columns == 1 else min(20 // self.n_threads, 10, 10240 // self.n_rows)
        return max(most // self.n_devices, 1) * self.n_devices

    def draws_at_once(self, n_columns: int, n_cells: int, n_draws: int) -> int:
        # Short calls bound the memory, and the time that Ctrl-C leaves running.
        most = max(min(self.memory // 4 // self.n_rows, 2**19 // self.n_terms**2), 16)
        if self.backend.vectorise:
            return round_up(evenly(n_draws, min(most, 1024)), 8)
        wanted = self.count_task_draws(n_columns, n_cells, n_draws)
        size = next((size for size in _CPU_DRAWS if size >= wanted), _CPU_DRAWS[-1])
        return min(size, most // 8 * 8)

    def padded_columns(self, leaf: np.ndarray, size: int) -> np.ndarray:
        """Fill a chunk with columns that fail at no cost: their τ is NaN, their windows empty."""
        if len(leaf) == size:
            return leaf
        fill = np.nan if leaf.dtype.kind == "f" else 0
        return np.concatenate(
            [leaf, np.full((size - len(leaf), *leaf.shape[1:]), fill, leaf.dtype)]
        )

    def _run(self, stage: Callable, own: Any, shared: tuple, static: dict) -> Any:
        options = stage, tuple(static.items()), self.mesh, self.backend, own is not None
        program = _get_program(_build_stage, options, (own, shared))
        with fitting_scope():
            if self.mesh.is_multi_process:
                own, shared = send(own, self.mesh, split=True), send(shared, self.mesh)
            return program(own, shared)


def padded_rows(n_obs: int) -> int:
    """Two sizes an octave where compiling outweighs the fit, and four where the padding would."""
    return round_up(n_obs, 2 ** max(n_obs.bit_length() - (2 if n_obs < 8192 else 3), 7))


def round_up(size: int, multiple: int) -> int:
    return -(-size // multiple) * multiple


@contextmanager
def fitting_scope() -> Iterator[None]:
    """Work in float64 in this thread, whatever the user has configured, and put that back after."""
    with (
        jax.enable_x64(True),
        jax.threefry_partitionable(True),  # so that padding leaves the random bits alone
        jax.numpy_dtype_promotion("standard"),
        jax.numpy_rank_promotion("allow"),
        jax.debug_nans(False),  # NaN marks a failed cell
        jax.transfer_guard("allow"),
    ):
        yield


def _get_program(build: Callable[..., Callable], options: tuple, arguments: tuple) -> Callable:
    """Return the cached `build(*options)`, a jitted function, for the shapes of `arguments`."""
    leaves, structure = jax.tree.flatten(arguments)
    signature = structure, tuple((np.shape(leaf), getattr(leaf, "dtype", None)) for leaf in leaves)
    with _ONE_PROGRAM:
        return _cache_program(build, options, signature)


@functools.lru_cache(maxsize=MAX_PROGRAMS)
def _cache_program(build: Callable[..., Callable], options: tuple, signature: tuple) -> Callable:
    """A jitted function never frees its programs, so each `signature` gets its own function."""
    return build(*options)


def _build_stage(
    stage: Callable, static: tuple, mesh: Mesh, backend: JaxBackend, by_column: bool
) -> Callable:
    """Compile a stage, with the columns split among the devices."""

    def whole(own: Any, shared: tuple) -> Any:
        bound = functools.partial(stage, backend=backend, **dict(static))
        return (
            backend.over_columns(lambda one: bound(one, *shared), own)
            if by_column
            else bound(*shared)
        )

    whole.__name__ = stage.__name__.lstrip("_")  # for JAX's logs and its cache
    if by_column and mesh.size > 1:
        split = PartitionSpec(AXIS)
        specs: dict[str, Any] = {"in_specs": (split, PartitionSpec()), "out_specs": split}
        whole = jax.shard_map(whole, mesh=mesh, check_vma=False, **specs)
    return compiled(
        whole, mesh, split=by_column, hot=stage.__name__ == "fit_draws" or backend.block > 128
    )


def on_one_device(function: Callable, device: Any = None) -> Callable:
    """Compile a function of `core` for the first of the devices that `device=` names."""
    options = function, device_mesh(device_mesh(device).local_devices[0])
    return lambda *arguments: _get_program(compiled, options, arguments)(*arguments)


def compiled(function: Callable, mesh: Mesh, split: bool = False, hot: bool = False) -> Callable:
    """Compile a function for some devices. A `hot` one is the bulk of a fit, and is optimised."""
    device = mesh.local_devices[0]
    function, options = full_precision(function, device.platform), _accepted_options(device, hot)
    return jax.jit(function, out_shardings=placement(mesh, split), compiler_options=options)


@functools.cache
def _accepted_options(device: jax.Device, hot: bool) -> dict[str, Any]:
    """XLA calls its options unstable, so only those that it still knows are passed."""

    def accepts(options: dict[str, Any]) -> bool:
        sharding = placement(device_mesh(device), False)
        try:
            jax.jit(lambda: (), out_shardings=sharding, compiler_options=options).lower().compile()
        except (RuntimeError, ValueError):
            return False
        return True

    options = _options(device.platform, hot)
    return options if accepts(options) else {k: v for k, v in options.items() if accepts({k: v})}


def _options(platform: str, hot: bool) -> dict[str, Any]:
    if platform != "cpu":
        # cuBLAS is as quick on these thin products, and tuning Triton doubles the first call.
        return {"xla_gpu_enable_triton_gemm": False} if platform == "gpu" else {}
    options: dict[str, Any] = {
        # The cores are busy with other columns, so splitting a block among threads only adds
        # waiting. The second pass would drop `once` before fusing, in jax 0.10.
        "xla_disable_hlo_passes": "cpu-parallel-task-assigner,cse_barrier_expander",
        # The library's sums over terms are 20 times slower than XLA's own.
        "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_INDIVIDUAL_DOT",
        "xla_cpu_multi_thread_eigen": False,
        "xla_cpu_copy_insertion_use_region_analysis": True,  # one copy fewer in each block
        "xla_cpu_prefer_vector_width": 512,
        "xla_backend_optimization_level": 1,  # higher ones compile for longer, and run no faster
    }
    if not hot and jax.__version_info__ < (0, 11):
        options["xla_cpu_use_fusion_emitters"] = False  # a third less compiling, a tenth slower
    return options
