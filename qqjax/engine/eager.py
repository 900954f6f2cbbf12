"""The engine that runs every stage on NumPy, and the host's part of the one that compiles."""

import math
import threading
from collections.abc import Callable, Sequence
from itertools import product
from typing import Any

import numpy as np

from qqjax.engine.numpy_backend import NUMPY
from qqjax.engine.schedule import Tiling
from qqjax.engine.workers import n_cores, progress, run_tasks
from qqjax.solver.backend import tree_map

CPU_MEMORY = 2**28  # bytes for each of: the row counts, and the columns that are kept for the draws

# glibc hands freed memory back to the system until it has seen one large block freed. Until then
# each pass would touch fresh pages, which made a first fit a third slower.
np.empty(2**24, np.uint8)


class EagerEngine:
    """See `schedule.Engine`. Its chunks do not depend on the number of cores, so no result does.

    Args:
        n_obs: The rows of the data.
        n_terms: The terms of the model.
        verbose: Whether to show progress: True, False or "auto".
    """

    name, traced = "numpy", False

    def __init__(self, n_obs: int, n_terms: int, verbose: bool | str) -> None:
        self.n_rows, self.n_terms, self.verbose = n_obs, n_terms, verbose
        self.memory, self.n_threads, self.n_devices = CPU_MEMORY, n_cores(), 1

    def solve(self, stage: Callable, own: Any, *shared: Any, **static: Any) -> Any:
        return on_numpy(stage, own, *shared, **static)

    def retry(self, stage: Callable, own: Any, *shared: Any, **static: Any) -> Any:
        return self.solve(stage, own, *shared, **static)

    def prepare(self, stage: Callable, own: Any, *shared: Any, **static: Any) -> Any:
        return on_numpy(stage, own, *shared, **static)

    def count(self, stage: Callable, *shared: Any, **static: Any) -> Any:
        return on_numpy(stage, *shared, **static)

    def send(self, tree: Any) -> Any:
        """Put arrays that every light stage takes where those run."""
        return tree

    def fetch(self, tree: Any) -> Any:
        return tree

    def keeps(self, n_columns: int) -> bool:
        """Tell whether so many prepared columns may be held for the draws."""
        return n_columns * self.column_bytes <= self.memory

    @property
    def column_bytes(self) -> int:
        return 8 * self.n_rows * (2 * self.n_terms + 2)

    def padded_levels(self, n_levels: int) -> int:
        return n_levels

    def columns_at_once(self, n_columns: int, n_cells: int, n_draws: int) -> int:
        most = min(2**22 // self.column_bytes, self._lanes // (n_cells * max(n_draws, 1)))
        return evenly(n_columns, max(most, 1))

    def draws_at_once(self, n_columns: int, n_cells: int, n_draws: int) -> int:
        most = min(self._lanes // n_cells, self.memory // 4 // self.n_rows)
        return evenly(
            n_draws, max(min(most, self.count_task_draws(n_columns, n_cells, n_draws)), 16)
        )

    def count_task_draws(self, n_columns: int, n_cells: int, n_draws: int) -> int:
        """Halve the draws of a lone column, or a second core would have nothing to do."""
        alone = n_columns == 1 and n_draws * n_cells * self.n_rows > 2**20
        return -(-n_draws // 2) if alone else n_draws

    def batches(self, n_columns: int, n_cells: int, n_draws: int) -> list[list[range]]:
        size = self.draws_at_once(n_columns, n_cells, n_draws)
        batches = [range(first, first + size) for first in range(0, n_draws, size)]
        return self.split_waves(batches, self.n_rows)

    def split_waves(self, batches: list[range], counts_per_draw: int) -> list[list[range]]:
        """Return runs of equal `batches` whose counts, of one byte each, fit in memory together."""
        in_a_wave = max(self.memory // (len(batches[0]) * counts_per_draw), 1)
        return [batches[first : first + in_a_wave] for first in range(0, len(batches), in_a_wave)]

    def each(self, function: Callable, items: Sequence) -> list:
        return run_tasks(function, items, self.n_threads)

    def tile(self, function: Callable, own: Any, n_cells: int) -> Any:
        return self._joined(lambda chunk, _: function(chunk), own, Tiling(n_cells))

    def tile_draws(self, function: Callable, own: Any, tiling: Tiling) -> Any:
        def fetched(chunk: Any, number: int) -> np.ndarray:
            return self.fetch(function(chunk, number))[
                :, : tiling.n_cells, :, : tiling.batches[number]
            ]

        # The draws stay on the last axis in memory, where inference reads them.
        return self._joined(fetched, own, tiling).transpose(3, 1, 0, 2)

    def _joined(self, function: Callable, own: Any, tiling: Tiling) -> Any:
        """Write each tile into its place as it comes, so that none is held twice."""
        batches = tiling.batches
        n_columns, ends, lock = count_columns(own), np.cumsum([0, *batches]), threading.Lock()
        joined: list = []

        def room_for(part: np.ndarray) -> np.ndarray:
            last = (ends[-1],) if batches else part.shape[1:][-1:]
            return np.empty((n_columns, *part.shape[1:-1], *last), part.dtype)

        def work(chunk: Any, number: int, places: slice) -> None:
            count = places.stop - places.start
            parts = tree_map(lambda part: part[:count], function(chunk, number))
            alone = count == n_columns and len(batches) < 2
            with lock:
                joined[:] = joined or [parts if alone else tree_map(room_for, parts)]
            if not alone:
                into = (places, ..., slice(*ends[number : number + 2])) if batches else places
                tree_map(lambda whole, part: whole.__setitem__(into, part), joined[0], parts)

        self._each_tile(work, own, tiling)
        return joined[0]

    def _each_tile(self, work: Callable, own: Any, tiling: Tiling) -> list:
        """Return `work(chunk, number of a batch, the chunk's places)`, chunk by chunk."""
        n_columns, (n_cells, batches, is_light) = count_columns(own), tiling
        size = self.columns_at_once(n_columns, n_cells, 0 if is_light else max(batches, default=0))
        chunks = [slice(at, min(at + size, n_columns)) for at in range(0, n_columns, size)]
        tasks = [*product(chunks, range(len(batches) or 1))]

        def run(task: tuple[slice, int]) -> Any:
            places, number = task
            chunk = tree_map(lambda leaf: self.padded_columns(leaf[places], size), own)
            return work(chunk, number, places)

        with progress(len(tasks), "Bootstrap" if batches else "Fitting", self.verbose) as advance:
            return run_tasks(run, tasks, self.n_threads, advance)

    def padded_columns(self, leaf: np.ndarray, size: int) -> np.ndarray:
        """Return one array of a chunk of columns, as a stage takes it."""
        return leaf

    @property
    def _lanes(self) -> int:
        """Enough fits in a step to dwarf its fixed cost, and few enough to stay in cache."""
        return min(max(2**21 // self.n_terms**2, 512), 20_000)


def on_numpy(stage: Callable, *arrays: Any, **static: Any) -> Any:
    """Run a stage eagerly. The solver makes NaN and infinities on purpose."""
    with np.errstate(all="ignore"):
        return stage(*arrays, backend=NUMPY, **static)


def count_columns(own: Any) -> int:
    """Return the length of an array, or of the first of a tuple of them."""
    return len(own[0] if isinstance(own, tuple) else own)


def evenly(total: int, most: int) -> int:
    """Return the size of the fewest equal parts that are no larger than `most`."""
    return math.ceil(total / math.ceil(total / most))
