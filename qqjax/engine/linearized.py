"""The schedule of a bootstrap that linearizes some cells and refits the rest under equal counts."""

import functools
from collections.abc import Callable
from dataclasses import dataclass

import numpy as np

from qqjax.engine import schedule
from qqjax.engine.builtin import BuiltIn, Starts
from qqjax.engine.counts import Scheme
from qqjax.engine.eager import EagerEngine, evenly
from qqjax.engine.schedule import Batch, FittedGrid
from qqjax.solver.backend import Array, Backend, tree_map
from qqjax.solver.columns import Columns
from qqjax.solver.draws import compute_grouped_x_shifts
from qqjax.solver.linearized import MIN_EFFECTIVE_ROWS, Groups, LinearizedMode, linearize_draws
from qqjax.solver.resampling import Resampling, draw_counts
from qqjax.solver.rows import SortedRows
from qqjax.status import Status

DRAW_METHODS = ("auto", "refit", "linearized")

# Summing the rows into this many groups adds a relative error of 1/√(2·4096) = 1.1% to a standard
# error, half of what 1,000 draws leave.
MAX_GROUPS = 4096
_MIN_GROUPED_ROWS = 2 * MAX_GROUPS
_MIN_RESAMPLED_GROUPS = 40  # clusters or blocks, below which "auto" refits
_MAX_BATCH_SIZE = 1024
# Below this, refits take a few seconds at most, and the corrections for short samples and small
# panels were calibrated on them.
MIN_ROWS = 2000


def may_linearize(draw_method: str, scheme: Scheme, n_obs: int, n_effective: np.ndarray) -> bool:
    """Tell whether `draw_method` can select any cell, given the columns' (T,) effective rows."""
    if draw_method != "auto":
        return draw_method == "linearized"
    enough_rows = n_obs >= MIN_ROWS and bool((n_effective >= MIN_EFFECTIVE_ROWS).any())
    return enough_rows and scheme.count_independent_groups(n_obs) >= _MIN_RESAMPLED_GROUPS


def group_scheme(draw_method: str, scheme: Scheme, n_obs: int) -> Scheme:
    """Return the scheme to draw from. It is the same for all samples that share `scheme`."""
    if draw_method == "refit":
        return scheme
    return scheme.merge_units(n_obs, _MIN_GROUPED_ROWS, MAX_GROUPS)


class _CountSource:
    """Makes the counts of a scheme, for rows or for the groups that it picks.

    Attributes:
        groups: None if the counts are those of the sorted rows.
        length: How many counts a draw has.
    """

    def __init__(self, engine: EagerEngine, scheme: Scheme, order: np.ndarray, shared: tuple):
        self.engine, self.name, self.shared = engine, scheme.name, shared
        self.groups: Groups | None = None
        self.stage: Callable = schedule.resample_rows
        self.length, row_count = engine.n_rows, len(order)
        if scheme.name == "pairs" and scheme.dates is None:
            self.plan = engine.send(scheme.plan(row_count, engine.n_rows))
            return
        parts, codes = scheme.plan_groups(row_count)
        lengths = [np.full(len(part.units), round(part.block_length), np.int32) for part in parts]
        codes = np.pad(codes[:, order], [(0, 0), (0, engine.n_rows - row_count)])
        self.groups = engine.send(Groups(codes, np.concatenate(lengths)))
        self.stage, self.plan = _resample_groups, (parts, self.groups)
        self.length = sum(map(len, lengths))

    def draw(self, draws: range) -> tuple[Array, np.ndarray]:
        """Return the (length, B) counts and the (T, B) x shifts. Each thread makes a part."""
        engine, step = self.engine, -(-len(draws) // max(self.engine.n_threads, 1))

        def draw_part(part: range) -> tuple[Array, np.ndarray]:
            arguments = self.plan, part.start, *self.shared
            counts, shifts = engine.count(
                self.stage, *arguments, scheme=self.name, n_draws=len(part)
            )
            return counts, engine.fetch(shifts)

        parts = engine.each(draw_part, [draws[at : at + step] for at in range(0, len(draws), step)])
        return parts[0] if len(parts) == 1 else tree_map(lambda *a: np.hstack(a), *parts)


@dataclass(frozen=True)
class LinearizedBootstrap:
    """The draws of one grid.

    Attributes:
        engine: Where the stages run.
        fitter: The model and its rows.
        grid: The estimates.
        order: (n,) the index of each sorted row in the user's order.
        forced: Whether `draw_method` is "linearized".
    """

    engine: EagerEngine
    fitter: BuiltIn
    grid: FittedGrid
    order: np.ndarray
    forced: bool

    def run(self, scheme: Scheme, n_draws: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the (B, Θ, T, p) draws, and the (Θ, T) mask of the cells that were linearized."""
        engine, grid, model = self.engine, self.grid, self.fitter.model
        shape = len(grid.x_quantiles), len(grid.y_quantiles)
        source = _CountSource(engine, scheme, self.order, (self.fitter.rows, grid.x_quantiles))
        mode = LinearizedMode(model.degree * model.local, self.forced, 1 + (scheme.name == "panel"))
        size = evenly(n_draws, min(engine.count_task_draws(*shape, n_draws), _MAX_BATCH_SIZE))
        batches = [range(first, first + size) for first in range(0, n_draws, size)]
        draw_batch = functools.lru_cache(2)(source.draw)  # the refits mostly need the same counts
        estimated, selected = grid.figures.status == Status.OK, np.zeros(shape, bool)

        def linearize_tile(columns: Columns, starts: Starts, indices: Array, batch: Batch) -> Array:
            cells = tree_map(lambda leaf: leaf[:, : shape[1]], starts.cells)
            shared = grid.y_quantiles, batch.counts, source.groups
            draws = engine.prepare(
                linearize_draws, (columns, cells, batch.shifts), *shared, mode=mode
            )
            is_real = np.isfinite(cells.params).any(axis=(1, 2))  # a chunk's padding is NaN
            selected[indices[is_real]] = engine.fetch(draws.selected)[is_real]
            return draws.params

        def get_row_counts(draws: range) -> tuple[Array, np.ndarray]:
            indices = np.minimum(draws, n_draws - 1)
            batch = batches[draws.start // size]
            batch = batch if indices[-1] in batch else draws
            (counts, shifts), indices = draw_batch(batch), indices - batch.start
            return engine.count(_expand_counts, counts, source.groups, indices), shifts[:, indices]

        work = schedule.DrawWork(
            draw_batch, linearize_tile, engine.split_waves(batches, source.length), True
        )
        draws = schedule.run_batches(engine, self.fitter, grid, work, n_draws)
        draws = np.require(draws, requirements="W")
        if (pending := estimated & ~selected).any():
            self._refit_cells(draws, pending, get_row_counts)
        return draws, selected.T

    def _refit_cells(
        self, draws: np.ndarray, pending: np.ndarray, get_row_counts: Callable
    ) -> None:
        """Write refits of the (T, Θ) `pending` cells into `draws`, from a grid of those alone."""
        engine, grid, demand = self.engine, self.grid, pending.sum(axis=0)
        # A lane skips the θ at the end of its queue for free, so rarely needed θ go last.
        rows = np.argsort(-demand, kind="stable")[: np.count_nonzero(demand)]
        columns = np.flatnonzero(pending.any(axis=1))
        padded_rows = np.resize(rows, engine.padded_levels(len(rows)))
        active = pending[np.ix_(columns, padded_rows)] & (np.arange(len(padded_rows)) < len(rows))
        starts = tree_map(lambda leaf: leaf[columns], grid.starts)
        cells = tree_map(lambda leaf: leaf[:, padded_rows], starts.cells)
        cells = cells._replace(params=np.where(active[..., None], cells.params, np.nan))
        subgrid = grid._replace(
            starts=starts._replace(cells=cells),
            columns=tree_map(lambda leaf: leaf[columns], grid.columns),
            y_quantiles=grid.y_quantiles[rows],
            x_quantiles=grid.x_quantiles[columns],
        )

        def get_counts(draws: range) -> tuple[Array, np.ndarray]:
            counts, shifts = get_row_counts(draws)
            return counts, shifts[columns]

        refits = schedule.refit(engine, self.fitter, subgrid, get_counts, len(draws))
        row, column = np.nonzero(active[:, : len(rows)].T)
        draws[:, rows[row], columns[column]] = refits[:, row, column]


def _resample_groups(
    source: tuple[tuple[Resampling, ...], Groups],
    first: Array,
    rows: SortedRows,
    x_quantiles: Array,
    backend: Backend,
    scheme: str,
    n_draws: int,
) -> tuple[Array, Array]:
    """Return the (G, B) counts of the groups of each part of a scheme, and the (T, B) x shifts."""
    parts, groups = source
    names = ("cluster", "stationary") if scheme == "panel" else (scheme,)
    counts = backend.xp.concatenate(
        [
            draw_counts(p, first, n_draws, name, backend)
            for p, name in zip(parts, names, strict=True)
        ]
    )
    return counts, compute_grouped_x_shifts(x_quantiles, rows, counts, groups.codes, backend)


def _expand_counts(counts: Array, groups: Groups | None, draws: Array, backend: Backend) -> Array:
    """Return the (n, B) counts of the sorted rows in some of the draws."""
    chosen = counts.take(draws, axis=1)
    if groups is None:
        return chosen
    return sum((chosen[codes] for codes in groups.codes[1:]), chosen[groups.codes[0]])
