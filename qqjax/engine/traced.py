"""The engine inside a user's own `jit`: the whole schedule is traced as one function."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any

from qqjax.engine.jax_backend import JaxBackend
from qqjax.engine.schedule import Tiling


@dataclass(frozen=True)
class TracedEngine:
    """See `schedule.Engine`. A chunk is one column, and a batch is all the draws."""

    backend: JaxBackend

    traced = True

    def solve(self, stage: Callable, *arrays: Any, **static: Any) -> Any:
        # A user's `jit` compiles with XLA's slow defaults, where the second loops add a half.
        return stage(*arrays, backend=replace(self.backend, compact_lanes=False), **static)

    retry = prepare = count = solve

    def fetch(self, tree: Any) -> Any:
        return tree

    def padded_levels(self, n_levels: int) -> int:
        return n_levels if n_levels == 1 else n_levels + -n_levels % 8

    def batches(self, n_columns: int, n_cells: int, n_draws: int) -> list[list[range]]:
        return [[range(n_draws)]]

    def each(self, function: Callable, items: Sequence) -> list:
        return [function(item) for item in items]

    def tile(self, function: Callable, own: Any, n_cells: int) -> Any:
        return self.backend.over_columns(function, own)

    def tile_draws(self, function: Callable, own: Any, tiling: Tiling) -> Any:
        draws = self.backend.over_columns(lambda one: function(one, 0)[:, : tiling.n_cells], own)
        return draws.transpose(3, 1, 0, 2)
