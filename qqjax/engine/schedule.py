"""The order of work on a grid: prepare and estimate its columns, then refit them in batches.

The same schedule serves the built-in model and a user's own, on the host and traced under `jit`.
A `Fitter` supplies the stages of a model, and an `Engine` says where and how much at a time.
"""

from collections.abc import Callable, Sequence
from typing import Any, NamedTuple, Protocol

from qqjax.solver.backend import Array, Backend, namespace
from qqjax.solver.columns import Tuning
from qqjax.solver.draws import x_shifts
from qqjax.solver.resampling import Resampling, draw_counts
from qqjax.solver.rows import SortedRows


class Tiling(NamedTuple):
    """The work on each column, from which an engine sizes its chunks."""

    n_cells: int
    batches: Sequence[int] = ()  # the sizes of the batches of draws
    is_light: bool = False  # as in `DrawWork`


class Engine(Protocol):
    """Where stages run. A stage is `stage(own, *shared, backend=..., **static)`.

    `own` and the result have the columns on their first axis. Results are left where other stages
    take them from, which may be a device.
    """

    @property
    def traced(self) -> bool:
        """Whether values are hidden, so that no stage can be skipped on seeing them."""

    def solve(self, stage: Callable, own: Any, *shared: Any, **static: Any) -> Any:
        """Run a stage that is the bulk of a fit."""

    def retry(self, stage: Callable, own: Any, *shared: Any, **static: Any) -> Any:
        """Run a stage on the few fits that a faster one failed on. Compiling it would not pay."""

    def prepare(self, stage: Callable, own: Any, *shared: Any, **static: Any) -> Any:
        """Run a light stage."""

    def count(self, stage: Callable, *shared: Any, **static: Any) -> Any:
        """Run a light stage that has no columns of its own."""

    def fetch(self, tree: Any) -> Any:
        """Return arrays that can be looked at."""

    def padded_levels(self, n_levels: int) -> int:
        """Return how many quantiles of y to solve for, at least `n_levels`."""

    def batches(self, n_columns: int, n_cells: int, n_draws: int) -> list[list[range]]:
        """Return the batches of draws, in waves whose counts fit in memory. They may overshoot."""

    def each(self, function: Callable, items: Sequence) -> list:
        """Apply a function to each item."""

    def tile(self, function: Callable, own: Any, n_cells: int) -> Any:
        """Apply `function(own)` to chunks of columns, and join the results on their first axis."""

    def tile_draws(self, function: Callable, own: Any, tiling: Tiling) -> Array:
        """Return the (B, Θ, T, p) draws that `function(own, batch index)` makes in tiles."""


class Figures(NamedTuple):
    """What a result shows of each column."""

    params: Array  # (C, Θ, p)
    status: Array  # (C, Θ)
    r_squared: Array  # (C, Θ)
    smoothing_width: Array  # (C, Θ), in the units of y
    x_values: Array  # (C,)
    n_effective: Array  # (C,)


class Fitter(Protocol):
    """A model on one data set. Each method takes a chunk of columns."""

    @property
    def rows(self) -> SortedRows: ...

    def prepare(self, x_quantiles: Array, tuning: Tuning) -> Any:
        """Return the columns."""

    def estimate(self, columns: Any, y_quantiles: Array, tuning: Tuning) -> tuple[Figures, Any]:
        """Return the figures, and what the draws start from."""

    def refit(self, columns: Any, starts: Any, y_quantiles: Array, batch: "Batch") -> Array:
        """Return the (C, Θ, p, B) fits under the row counts of a batch, with any padding."""


class Batch(NamedTuple):
    """Some sets of row counts."""

    counts: Array  # (n, B) of the sorted rows
    shifts: Array  # (C, B) how far each moves x_τ
    size: int  # how many are not padding


class DrawWork(NamedTuple):
    """How to make the draws of a grid.

    Attributes:
        get_counts: Returns the counts and the (T, B) x shifts of a range of draws.
        fit_tile: Takes a chunk of columns, their starts, their indices in the grid and a `Batch`.
            Returns their (C, Θ, p, B) draws.
        waves: The batches of draws, in runs whose counts fit in memory together.
        is_light: Whether a tile is so quick that chunks should be as large as those of estimates.
    """

    get_counts: Callable[[range], tuple]
    fit_tile: Callable[[Any, Any, Array, Batch], Array]
    waves: list[list[range]]
    is_light: bool = False


class FittedGrid(NamedTuple):
    """The estimates on a grid, with the columns first, and all that its draws need."""

    figures: Figures
    starts: Any
    columns: Any  # None if they were not kept, and are prepared again
    y_quantiles: Array
    x_quantiles: Array
    tuning: Tuning


def estimate(
    engine: Engine,
    fitter: Fitter,
    y_quantiles: Array,
    x_quantiles: Array,
    tuning: Tuning,
    keep: bool,
) -> FittedGrid:
    """Fit every cell. `keep` holds the prepared columns for the draws."""

    def fit(levels: Array) -> tuple:
        columns = fitter.prepare(levels, tuning)
        return *fitter.estimate(columns, y_quantiles, tuning), columns if keep else None

    figures, starts, columns = engine.tile(fit, x_quantiles, len(y_quantiles))
    return FittedGrid(figures, starts, columns, y_quantiles, x_quantiles, tuning)


def refit(
    engine: Engine,
    fitter: Fitter,
    grid: FittedGrid,
    counts_of: Callable[[range], tuple],
    n_draws: int,
) -> Array:
    """Return the (B, Θ, T, p) fits under the counts and (T, B) shifts that `counts_of` gives."""

    def fit_tile(columns: Any, starts: Any, _: Array, batch: Batch) -> Array:
        return fitter.refit(columns, starts, grid.y_quantiles, batch)

    waves = engine.batches(len(grid.x_quantiles), len(grid.y_quantiles), n_draws)
    return run_batches(engine, fitter, grid, DrawWork(counts_of, fit_tile, waves), n_draws)


def run_batches(
    engine: Engine,
    fitter: Fitter,
    grid: FittedGrid,
    work: DrawWork,
    n_draws: int,
) -> Array:
    """Return the (B, Θ, T, p) draws that `work` describes."""
    counts_of, fit_tile, waves, is_light = work
    indices = namespace(grid.x_quantiles).arange(len(grid.x_quantiles))

    def in_wave(wave: list[range]) -> Array:
        counts, shifts = zip(*engine.each(counts_of, wave), strict=True)
        sizes = [len(range(batch.start, min(batch.stop, n_draws))) for batch in wave]

        def fit(own: tuple, number: int) -> Array:
            levels, columns, starts, indices, shifts = own
            columns = fitter.prepare(levels, grid.tuning) if columns is None else columns
            batch = Batch(counts[number], shifts[number], sizes[number])
            return fit_tile(columns, starts, indices, batch)

        own = grid.x_quantiles, grid.columns, grid.starts, indices, shifts
        tiling = Tiling(len(grid.y_quantiles), sizes, is_light)
        return engine.tile_draws(fit, own, tiling)

    parts = [in_wave(wave) for wave in waves]
    return parts[0] if len(parts) == 1 else namespace(parts[0]).concatenate(parts)


def bootstrap(
    engine: Engine,
    fitter: Fitter,
    grid: FittedGrid,
    plan: Resampling,
    scheme: str,
    n_draws: int,
) -> Array:
    """Return the (B, Θ, T, p) draws of a resampling scheme."""

    def counts_of(draws: range) -> tuple[Array, Array]:
        shared = plan, draws.start, fitter.rows, grid.x_quantiles
        counts, shifts = engine.count(resample_rows, *shared, scheme=scheme, n_draws=len(draws))
        return counts, engine.fetch(shifts)

    return refit(engine, fitter, grid, counts_of, n_draws)


def resample_rows(
    plan: Resampling,
    first: Array,
    rows: SortedRows,
    x_quantiles: Array,
    backend: Backend,
    scheme: str,
    n_draws: int,
) -> tuple[Array, Array]:
    """Return the (n, B) counts of the sorted rows from draw `first`, and the (T, B) x shifts."""
    counts = draw_counts(plan.for_rows(rows.order), first, n_draws, scheme, backend)
    return counts, x_shifts(x_quantiles, rows, counts)
