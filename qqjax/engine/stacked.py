"""Many small linear models as the columns of one grid, on NumPy.

A fit of a few hundred rows is thousands of NumPy calls on tiny arrays. Here every array has a
leading axis of data sets, so that one call serves all. The stages are those of a single fit, and
each data set takes the steps that it would take alone.
"""

from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from functools import cached_property
from itertools import groupby
from typing import Any

import numpy as np

from qqjax.engine.builtin import BuiltIn
from qqjax.engine.counts import Scheme
from qqjax.engine.eager import EagerEngine, on_numpy
from qqjax.engine.numpy_backend import NumpyBackend, NumpyPasses
from qqjax.engine.schedule import Batch, FittedGrid
from qqjax.engine.solver import Solver, Surface, compute_canonical_order, padded
from qqjax.engine.workers import n_cores, run_tasks
from qqjax.solver.backend import Array, tree_map
from qqjax.solver.columns import Tuning
from qqjax.solver.design import Model
from qqjax.solver.lanes import Block, Problem, row_noise
from qqjax.solver.linalg import upper_triangle
from qqjax.solver.resampling import draw_counts
from qqjax.solver.rows import Data, SortedRows, stack_rows

# With more rows in a data set, the arithmetic outweighs the calls and stacking gains little.
MAX_STACKED_ROWS = 4000
_MAX_STACK_ENTRIES = 2**18  # of an array of (lanes, terms, rows), which then stays in cache
_STACKS_PER_WAVE = 8  # that are solved on threads, and held in memory, at once
_MAX_CACHED_BLOCKS = 32  # of random bits, each at most 512 KiB
_DUAL_TOLERANCE = 1e-9  # far above rounding; a false alarm only costs a single fit


class SolverStack:
    """Data sets with the same terms and no x, in ascending order of their row counts."""

    def __init__(self, data_sets: Sequence[Data], model: Model, tuning: Tuning) -> None:
        self.model, self.tuning = model, tuning
        self.orders = [*map(compute_canonical_order, data_sets)]
        shape = len(data_sets[-1].y), model.n_terms(len(data_sets[0].controls), 0)
        self.engine, self._stacked_engine = _MemberEngine(*shape), _StackedEngine(*shape, False)
        pairs = zip(data_sets, self.orders, strict=True)
        runs = groupby(pairs, key=lambda pair: len(pair[1]))
        parts = (self._stack_equal_lengths(*zip(*run, strict=True)) for _, run in runs)
        self.rows: SortedRows = tree_map(lambda *leaves: np.concatenate(leaves), *parts)
        fitter = BuiltIn(self._stacked_engine, self.rows, model)
        self._columns = fitter.prepare(np.full(len(data_sets), 0.5), tuning)
        self._grids: dict[bytes, list[tuple[slice, FittedGrid]]] = defaultdict(list)

    def solve(self, members: slice, y_quantiles: np.ndarray) -> FittedGrid:
        """Return a grid with a column for each of the data sets `members`, and cache it."""
        rows, columns = tree_map(lambda leaf: leaf[members], (self.rows, self._columns))
        rows = rows._replace(y=rows.y._replace(spread=rows.y.spread[:, None]))  # against (C, Θ)
        fitter = BuiltIn(self._stacked_engine, rows, self.model)
        figures, starts = fitter.estimate(columns, y_quantiles, self.tuning)
        grid = FittedGrid(figures, starts, columns, y_quantiles, np.array([0.5]), self.tuning)
        self._grids[y_quantiles.tobytes()].append((members, grid))
        return grid

    def find_grid(self, index: int, y_quantiles: np.ndarray) -> tuple[FittedGrid, int]:
        """Return a grid that holds data set `index` at these quantiles, and its column there.

        New quantiles, such as those of a sparsity estimate, depend on the row count. So they are
        solved for all the data sets of this one's length.
        """
        for members, grid in self._grids[y_quantiles.tobytes()]:
            if members.start <= index < members.stop:
                return grid, index - members.start
        first, last = np.flatnonzero(self.rows.n_obs == self.rows.n_obs[index])[[0, -1]]
        return self.solve(slice(first, last + 1), y_quantiles), index - first

    def _stack_equal_lengths(self, data_sets: Sequence[Data], orders: Sequence) -> SortedRows:
        """Return the rows of data sets of one length, padded with absent rows."""
        order = np.array(orders)

        def sort_stacked(*arrays: np.ndarray) -> np.ndarray:
            stacked = np.array(arrays)
            return np.take_along_axis(stacked, order[:, None] if stacked.ndim > 2 else order, -1)

        data = tree_map(sort_stacked, *data_sets)
        rows = on_numpy(stack_rows, data, centred=self.model.intercept)

        def pad_rows(array: np.ndarray) -> np.ndarray:
            return padded(array, self.engine.n_rows)

        absent = np.arange(order.shape[1], self.engine.n_rows)[None].repeat(len(order), 0)
        return rows._replace(
            order=np.hstack([order, absent]).astype(np.int32),
            weights=pad_rows(rows.weights),
            outcome=pad_rows(rows.outcome),
            y=rows.y._replace(
                ascending=np.hstack([rows.y.ascending, 0 * absent + rows.y.centre[:, None]]),
                first_tie=pad_rows(rows.y.first_tie),
            ),
            covariates=rows.covariates._replace(values=pad_rows(rows.covariates.values)),
            moderators=pad_rows(rows.moderators),
        )


class StackedSolver(Solver):
    """One data set of a `SolverStack`. Its estimates come from the stack; its draws are its own."""

    def __init__(self, stack: SolverStack, index: int, has_draws: bool) -> None:
        self.model, self.engine, self.order = stack.model, stack.engine, stack.orders[index]
        self.n_obs, self.stack, self.index = len(self.order), stack, index
        self._has_draws, self.refits = has_draws, np.empty(0)
        if has_draws:
            rows = tree_map(lambda leaf: leaf[index], stack.rows)
            self.fitter = BuiltIn(self.engine, rows, self.model)

    def estimate(
        self,
        y_quantiles: np.ndarray,
        x_quantiles: np.ndarray,
        bandwidth: float,
        smoothing: float | str,
        min_obs: float,
        refits: bool = True,
    ) -> Surface:
        """Return the estimates at `y_quantiles`. The other arguments are those of the stack."""
        grid, column = self.stack.find_grid(self.index, y_quantiles)
        parts = grid[:3] if self._has_draws else (grid.figures, None, None)
        figures, starts, columns = tree_map(lambda leaf: leaf[column : column + 1], parts)
        grid = grid._replace(figures=figures, starts=starts, columns=columns)
        return Surface.from_grid(grid)

    def bootstrap(self, surface: Surface, scheme: Scheme, n_draws: int) -> Any:
        """Return the refits that `refit_together` has made, or else make them alone."""
        return self.refits if len(self.refits) else super().bootstrap(surface, scheme, n_draws)


def refit_together(members: Sequence[tuple[StackedSolver, Surface, Scheme]], n_draws: int) -> None:
    """Make the bootstrap refits of some data sets of one stack, as the lanes of one solve."""
    solvers, surfaces, schemes = zip(*members, strict=True)
    engine, grids = solvers[0].engine, [surface.grid for surface in surfaces]

    def draw_sorted_counts(solver: StackedSolver, scheme: Scheme) -> np.ndarray:
        plan = scheme.plan(solver.n_obs, engine.n_rows).for_rows(solver.fitter.rows.order)
        return engine.count(draw_counts, plan, 0, n_draws, scheme.name).T

    counts = np.array([*map(draw_sorted_counts, solvers, schemes)]).T
    parts = ((grid.columns, grid.starts) for grid in grids)
    columns, starts = tree_map(lambda *leaves: np.concatenate(leaves), *parts)
    batch = Batch(counts, np.zeros((len(members), n_draws)), n_draws)
    refits = solvers[0].fitter.refit(columns, starts, surfaces[0].y_quantiles, batch)
    for solver, own in zip(solvers, refits, strict=True):
        solver.refits = own[None].transpose(3, 1, 0, 2)


def iterate_solvers(
    problems: Sequence[tuple[Data, Model]], y_quantiles: np.ndarray, tuning: Tuning, has_draws: bool
) -> Iterator[tuple[int, Solver | None]]:
    """Yield the index of each problem and its solver, in the order of the stacks.

    The solver is None where a stack would be no faster, or might not give a single fit's result.
    """
    buckets: dict[tuple[Model, int], list[int]] = defaultdict(list)
    lengths = np.array([len(data.y) for data, _ in problems])
    for index in np.argsort(lengths, kind="stable").tolist():
        data, model = problems[index]
        if lengths[index] > MAX_STACKED_ROWS or (has_draws and _may_have_flat_draws(data)):
            yield index, None
        else:
            buckets[model, len(data.controls)].append(index)
    stacks = []
    for (_, control_count), waiting in buckets.items():
        while waiting:
            lane_counts = np.arange(1, len(waiting) + 1) * len(y_quantiles)
            entries = lengths[waiting] * lane_counts * (control_count + 2)
            count = max(int(np.count_nonzero(entries <= _MAX_STACK_ENTRIES)), 1)
            stacks.append(waiting[:count])
            waiting = waiting[count:]

    def solve_stack(members: list[int]) -> tuple[SolverStack, np.ndarray]:
        stack = SolverStack([problems[i][0] for i in members], problems[members[0]][1], tuning)
        return stack, _detect_unique_optima(stack.solve(slice(0, len(members)), y_quantiles))

    for start in range(0, len(stacks), _STACKS_PER_WAVE):
        wave = stacks[start : start + _STACKS_PER_WAVE]
        solved = run_tasks(solve_stack, wave, n_cores())
        for members, (stack, is_unique) in zip(wave, solved, strict=True):
            for column, index in enumerate(members):
                yield index, StackedSolver(stack, column, has_draws) if is_unique[column] else None


def _detect_unique_optima(grid: FittedGrid) -> np.ndarray:
    """Return the (C,) mask of the columns whose exact fits all have one minimiser.

    Where the loss is flat, rounding picks the vertex, and a stack rounds differently from a single
    fit. A vertex is the only minimiser if it interpolates no rows besides its basis, and the dual
    variables of those lie strictly inside (θ − 1, θ) (Koenker 2005).
    """
    problem, cells, quantiles = grid.columns.problem, grid.starts.cells, grid.y_quantiles[:, None]
    residuals = problem.table[:, -1:] - cells.solution @ problem.design
    is_zero = (abs(residuals) < _DUAL_TOLERANCE) & (problem.weights[:, None] > 0)
    weighted = (problem.design * problem.weights[:, None]).mT
    gradient = np.where(is_zero, 0, quantiles - (residuals < 0)) @ weighted
    basis = weighted[np.arange(len(weighted))[:, None, None], cells.basis]
    duals = -(gradient[:, :, None] @ np.linalg.pinv(np.nan_to_num(basis)))[:, :, 0]
    is_interior = abs(duals - quantiles + 0.5) < 0.5 - _DUAL_TOLERANCE
    is_unique = (is_interior & (cells.basis >= 0)).all(axis=2)
    is_unique &= is_zero.sum(axis=2) == basis.shape[-1]
    return (is_unique | (cells.width > 0)).all(axis=1)


def _may_have_flat_draws(data: Data) -> bool:
    """Tell whether a regressor is discrete or there is none, as a flat loss then is common."""
    distinct_counts = (len(np.unique(values)) for values in data.controls)
    return 2 * min(distinct_counts, default=0) < len(data.y)


class _StackedBlock(Block):
    """All the rows of each lane's own column. Its table is (lanes, p + 1, n)."""

    @property
    def design(self) -> Array:
        return self.table[:, :-1]

    def pulls(self, scores: Array) -> Array:
        return (self.design @ (self.weights * scores.T)[..., None])[..., 0].T

    def gram(self, curvatures: Array) -> Array:
        first, second = upper_triangle(self.design.shape[1])
        weighted = self.design * (self.weights * curvatures.T)[:, None]
        return (weighted @ self.design.mT)[:, first, second].T

    @cached_property
    def jittered(self) -> Array:
        noise = row_noise(self.index, self.table.dtype)
        return np.concatenate([self.table, np.broadcast_to(noise, self.table[:, :1].shape)], 1)

    @cached_property
    def present_design(self) -> Array:
        return self.design * (self.weights > 0)[:, None]


class _StackedPasses(NumpyPasses):
    """Passes over the rows of all lanes at once, where `NumpyPasses` loops over the columns."""

    def iterate_tiles(self, without: Array | None = None) -> Iterator[tuple[Block, slice, Any]]:
        table, weights = self.problem.table[self.column], self.problem.weights[self.column]
        index, counts = np.arange(weights.shape[1], dtype=np.int32), None
        if without is not None:
            counts = np.ones(weights.shape, table.dtype).T
            slot, lane = np.nonzero(without >= 0)
            counts[without[slot, lane], lane] = 0
        block = _StackedBlock(table, weights, index, np.asarray, _compute_fitted_values)
        yield block, slice(None), counts


def _compute_fitted_values(table: Array, params: Array) -> Array:
    """Return the (n, lanes) products of a (lanes, k, n) table with (k, lanes) parameters."""
    return (np.ascontiguousarray(params.T)[:, None] @ table)[:, 0].T


class _StackedBackend(NumpyBackend):
    def create_passes(self, problem: Problem, lane_count: int) -> NumpyPasses:
        return _StackedPasses(problem, lane_count)


class _StackedEngine(EagerEngine):
    def solve(self, stage: Callable, own: Any, *shared: Any, **static: Any) -> Any:
        with np.errstate(all="ignore"):
            return stage(own, *shared, backend=_StackedBackend(), **static)


class _CachingBackend(NumpyBackend):
    """Keeps random bits. All fits of a stack have one seed, and so draw the same ones."""

    def __init__(self) -> None:
        self._bits: dict[tuple, Array] = {}

    def random_bits(self, key: Array, draws: Array, count: int) -> Array:
        cache_key = key.tobytes(), draws.tobytes(), count
        if (bits := self._bits.get(cache_key)) is None:
            bits = super().random_bits(key, draws, count)
            if len(self._bits) < _MAX_CACHED_BLOCKS:
                self._bits[cache_key] = bits
        return bits


class _MemberEngine(EagerEngine):
    """Makes one fit's draws on the calling thread, since threads share the fits of a batch."""

    def __init__(self, row_count: int, term_count: int) -> None:
        super().__init__(row_count, term_count, False)
        self.n_threads, self._backend = 0, _CachingBackend()

    def count(self, stage: Callable, *shared: Any, **static: Any) -> Any:
        return stage(*shared, backend=self._backend, **static)
