"""The solver on NumPy: eager, with nothing to compile.

A NumPy call costs about a microsecond before it does anything, so every fit of a batch is a lane
from the start, and leaves when it ends. Passes go over a tile of lanes at a time, and keep
each lane's rows together in memory.
"""

import functools
from collections.abc import Callable, Iterator
from operator import itemgetter
from typing import Any

import numpy as np

from qqjax.solver.backend import Array, Tree, tree_map
from qqjax.solver.lanes import Block, Method, Problem, Queue

# Bytes in one (rows, lanes) array. Each NumPy call hands the interpreter's lock between threads, so
# tiles of 2**18, which suit one core's cache, took up to twice as long on two.
_TILE = 2**21
_LEAST_LANES = 16  # for the matrix products to run at speed


class NumpyBackend:
    """See `solver.backend.Backend`."""

    xp = np
    in_cache = 2**16
    long_pass = 2**16

    def loop(self, going: Callable, step: Callable, state: Tree) -> Tree:
        while going(state):
            state = step(state)
        return state

    def repeat(self, count: int, step: Callable, state: Tree) -> Tree:
        for turn in range(count):
            state = step(turn, state)
        return state

    def each(self, function: Callable, count: int) -> Any:
        return tree_map(lambda *leaves: np.stack(leaves), *map(function, range(count)))

    def constant(self, tree: Tree) -> Tree:
        return tree

    once = constant

    def solved(self, product: Callable, right: Array, solve: Callable) -> Array:
        return solve(right)

    def running_max(self, values: Array, axis: int) -> Array:
        return np.maximum.accumulate(values, axis)

    def argsort(self, values: Array) -> Array:
        # The stable sort is several times slower, and the same where there are no ties.
        order = np.argsort(values)
        ascending = values[order]
        tied = ascending[1:] == ascending[:-1]
        if tied.any():
            groups = np.append(0, np.cumsum(~tied)) * len(values)
            return np.sort(groups + order) - groups
        return order

    def smallest(self, values: Array, count: int) -> Array:
        places = np.argpartition(values, count - 1)[:count]
        return places[np.argsort(values[places])]

    def cleared(self, values: Array, places: Array) -> Array:
        values = values.copy()
        values[places] = 0
        return values

    def totals(self, places: Array, values: Array) -> Array:
        apart = places + np.arange(0, values.size, values.shape[1])[:, None]
        return np.bincount(apart.ravel(), values.ravel(), values.size).reshape(values.shape)

    def count_values(self, values: Array, length: int) -> Array:
        return np.bincount(values, minlength=length)

    def random_bits(self, key: Array, draws: Array, count: int) -> Array:
        keys = threefry(key[0], key[1], draws[:, None])
        return np.bitwise_xor(*threefry(*keys, np.arange(count, dtype=np.uint32)))

    def sum_rows(self, terms: Callable, problem: Problem, *own: Array) -> Any:
        def column_sum(column: int) -> Any:
            values = [array[column] for array in own]
            parts = (terms(*block, *values) for block in _counted_blocks(problem, column))
            return functools.reduce(lambda total, part: tree_map(np.add, total, part), parts)

        return self.each(column_sum, len(problem.table))

    def sum_groups(
        self, terms: Callable, problem: Problem, groups: Array, group_count: int, *own: Array
    ) -> Array:
        def sum_block(block: Block, _: None, *values: Array) -> Array:
            parts = np.tile(terms(block, *values), len(groups))
            codes = block.of(groups).astype(np.intp).ravel()
            return np.array([np.bincount(codes, part, group_count) for part in parts])

        return self.sum_rows(sum_block, problem, *own)

    def flag_rows(self, flags: Callable, problem: Problem) -> Array:
        flagged = np.zeros(problem.weights.shape[1], bool)
        for block, counts in _counted_blocks(problem, 0):
            block.of(flagged)[:] = flags(block, counts)
        return flagged

    def create_passes(self, problem: Problem, lane_count: int) -> "NumpyPasses":
        return NumpyPasses(problem, lane_count)

    def run_lanes(
        self, method: Method, problem: Problem, queue: Queue, given: Any, blank: Tree
    ) -> Tree:
        shape, fits = queue.wanted.shape, np.flatnonzero(queue.wanted)
        if not len(fits):
            return blank
        column, row, draw = np.unravel_index(fits, shape)

        def by_lane(leaf: Array) -> Array:
            flat = np.moveaxis(leaf, 0, -2).reshape(*leaf.shape[1:-1], -1)
            return flat.take(column * leaf.shape[-1] + draw % leaf.shape[-1], -1)

        def by_fit(leaf: Array) -> Array:
            return np.moveaxis(leaf, 2, 0).reshape(-1, queue.wanted.size).take(fits, -1)

        start, held = tree_map(by_fit, (queue.start, queue.held))
        given, rows, finished = tree_map(by_lane, given), self.create_passes(problem, len(fits)), []
        state = method.begin(given, start, queue.quantiles[row], held)
        while len(fits):
            rows.assign(column, draw)
            state, ended, outcome = method.advance(rows, given, state)
            if ended.any():
                finished.append(_lanes((fits, outcome), ended))
                fits, column, draw, given, state = _lanes(
                    (fits, column, draw, given, state), ~ended
                )

        fits, outcome = tree_map(lambda *parts: np.concatenate(parts, -1), *finished)

        def filled(old: Array, new: Array) -> Array:
            flat = np.moveaxis(old, (0, 1), (-3, -2)).copy()
            flat.reshape(*new.shape[:-1], -1)[..., fits] = new
            return np.moveaxis(flat, (-3, -2), (0, 1))

        return tree_map(filled, blank, outcome)


NUMPY = NumpyBackend()


class NumpyPasses:
    """See `solver.lanes.Passes`. The lanes are in the order of their columns."""

    def __init__(self, problem: Problem, n_lanes: int) -> None:
        self.problem, self.size = problem, _TILE // problem.table.itemsize
        self.block_size = self.size // min(max(n_lanes // len(problem.table), 2), _LEAST_LANES)
        # Short columns keep their one block, and with it the products of their terms.
        short = problem.weights.shape[1] <= self.block_size
        self.blocks = functools.cache(self._blocks) if short else self._blocks

    def assign(self, column: Array, draw: Array) -> None:
        """Say whose the lanes of the next step are."""
        self.column, self.draw = column, draw
        self.ends = np.searchsorted(column, np.arange(len(self.problem.table) + 1)).tolist()

    def sum(self, terms: Callable, *values: Array) -> Array:
        total: Any = None
        for block, lanes, counts in self.iterate_tiles():
            part = terms(block, counts, *[value[..., lanes] for value in values])
            if total is None:
                total = np.zeros((len(part), len(self.column)), part.dtype)
            total[:, lanes] += part
        return total

    def search(self, terms: Callable, without: Array, *values: Array) -> tuple[Array, Callable]:
        # As unsigned integers, positive floats keep their order and come before the negative ones
        # and NaN. As signed integers, the negative floats nearest to zero come first.
        dtype, n_lanes = self.problem.table.dtype, len(self.column)
        kinds = [np.dtype(f"{sign}{dtype.itemsize}") for sign in "ui"]
        never = [
            np.array(end, dtype).view(k) for end, k in zip((np.inf, -np.inf), kinds, strict=True)
        ]
        least, rows = [np.full(n_lanes, end) for end in never], np.zeros((2, n_lanes), np.int32)
        total = np.zeros(without.shape, dtype)
        for block, lanes, counts in self.iterate_tiles(without):
            part, distances = terms(block, counts, *[value[..., lanes] for value in values])
            total[:, lanes] += part
            starts = np.arange(0, distances.size, len(distances))
            for side, kind in enumerate(kinds):
                keys = distances.T.view(kind)
                places = keys.argmin(axis=1)
                found, best = keys.take(starts + places), least[side][lanes]
                np.copyto(rows[side, lanes], block.index.take(places), where=found < best)
                np.minimum(best, found, out=best)

        def nearest(sign: Array) -> tuple[Array, Array]:
            ahead = sign > 0
            found = ahead & (least[0] < never[0]) | ~ahead & (least[1] < never[1])
            return rows[1] + ahead * (rows[0] - rows[1]), found

        return total, nearest

    def at(self, row: Array) -> tuple[Array, Array]:
        table, weights, _, counts = self.problem
        n_entries, n_rows = table.shape[1:]
        entries = table.take(
            self.column * (n_entries * n_rows) + row + n_rows * np.arange(n_entries)[:, None]
        )
        weight = weights.take(self.column * n_rows + row)
        if counts is None:
            return entries, weight
        return entries, weight * counts[(row, self.draw, self.column)[: counts.ndim]]

    def _blocks(self, column: int) -> Any:
        blocks = _blocks(self.problem, column, self.block_size)
        return list(blocks) if self.blocks != self._blocks else blocks

    def iterate_tiles(
        self, without: Array | None = None
    ) -> Iterator[tuple[Block, slice, Array | None]]:
        """Yield each block with some of its column's lanes, and their (rows, lanes) counts."""
        dtype = self.problem.table.dtype
        for column, (first, stop) in enumerate(zip(self.ends, self.ends[1:], strict=False)):
            for block, drawn in self.blocks(column) if stop > first else ():
                n_rows = len(block.weights)
                step = -(-(stop - first) // -(-(stop - first) * n_rows // self.size or 1))
                for low in range(first, stop, step):
                    lanes, counts = slice(low, min(low + step, stop)), None
                    if drawn is not None:
                        counts = drawn.take(self.draw[lanes], 0).astype(dtype)
                    elif without is not None:
                        counts = np.ones((lanes.stop - low, n_rows), dtype)
                    if without is not None and counts is not None:
                        places = without[:, lanes] - block.index[0]
                        slot, lane = np.nonzero(places.view(np.uint32) < n_rows)
                        counts[lane, places[slot, lane]] = 0
                    yield block, lanes, None if counts is None else counts.T


def _blocks(problem: Problem, column: int, size: int) -> Iterator[tuple[Block, Array | None]]:
    """Yield the blocks of a column's window, at least one, each with its (B, rows) counts."""
    first, stop = (int(end[column]) for end in problem.window)
    counts = problem.counts
    if counts is not None and counts.ndim == 3:  # (n, B, C): each column is its own data set
        counts = counts[..., column]
    for low in range(first, max(stop, first + 1), size):
        rows = slice(low, max(min(low + size, stop), low + 1))
        index = np.arange(rows.start, rows.stop, dtype=np.int32)
        table, weights = problem.table[column, :, rows], problem.weights[column, rows]
        block = Block(table, weights, index, itemgetter((..., rows)), _fitted)
        yield block, None if counts is None else np.ascontiguousarray(counts[rows].T)


def _counted_blocks(problem: Problem, column: int) -> Iterator[tuple[Block, Array | None]]:
    lanes = _LEAST_LANES if problem.counts is None else problem.counts.shape[1]
    for block, drawn in _blocks(problem, column, max(_TILE // 2 // lanes, 256)):
        yield block, None if drawn is None else drawn.astype(problem.table.dtype).T


def _fitted(design: Array, params: Array) -> Array:
    return (params.T @ design).T


def _lanes(tree: Tree, chosen: Array) -> Tree:
    places = np.flatnonzero(chosen)
    return tree_map(lambda leaf: leaf.take(places, -1), tree)


def threefry(first_key: Array, second_key: Array, counter: Array) -> tuple[Array, Array]:
    """Return Threefry-2x32 with 20 rounds (Salmon and others 2011) of the words (0, counter)."""
    keys = first_key, second_key, first_key ^ second_key ^ np.uint32(0x1BD11BDA)
    second = counter + second_key
    first = np.zeros_like(second) + first_key
    for group in range(1, 6):
        for turn in (13, 15, 26, 6) if group % 2 else (17, 29, 16, 24):
            first += second
            carried = second >> (32 - turn)
            second <<= turn
            second |= carried
            second ^= first
        first += keys[group % 3]
        second += keys[(group + 1) % 3] + np.uint32(group)
    return first, second
