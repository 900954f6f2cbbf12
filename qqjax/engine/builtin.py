"""The stages of the built-in model, each run with no more care than its fits turn out to need."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import NamedTuple

from qqjax.engine.schedule import Batch, Engine, Figures
from qqjax.solver.backend import Array, Backend, namespace
from qqjax.solver.cells import Cells, fit_cells
from qqjax.solver.columns import Columns, Tuning, prepare_columns
from qqjax.solver.design import Model
from qqjax.solver.draws import DRAW_TOLERANCE, DrawMode, fit_draws
from qqjax.solver.r_squared import r_squared
from qqjax.solver.rows import SortedRows
from qqjax.status import Status

_TIGHT_TOLERANCE = 1e-3


class Starts(NamedTuple):
    """What the solver settled on in some columns."""

    cells: Cells  # with the padding of θ
    delicate: Array  # (C,)
    transform: Array  # (C, p, p), the whitening


@dataclass(frozen=True)
class BuiltIn:
    """The local polynomial, or plain quantile regression. See `schedule.Fitter`."""

    engine: Engine
    rows: SortedRows
    model: Model
    tight: bool = False  # draws take no shortcuts, as a check on those

    def prepare(self, x_quantiles: Array, tuning: Tuning) -> Columns:
        static = {"model": self.model, "exact": self._all_exact(tuning)}
        return self.engine.prepare(prepare_columns, x_quantiles, self.rows, tuning, **static)

    def estimate(
        self, columns: Columns, y_quantiles: Array, tuning: Tuning
    ) -> tuple[Figures, Starts]:
        engine, n_cells, levels = (
            self.engine,
            len(y_quantiles),
            pad_quantiles(self.engine, y_quantiles),
        )
        cells = solved_cells(engine, columns, y_quantiles, engine.traced or self._all_exact(tuning))
        figures = engine.prepare(_figures, (columns, cells), self.rows, levels)
        figures, *rest = engine.fetch((figures, columns.checks.delicate, columns.units.transform))
        figures = Figures(*(part[:, :n_cells] if part.ndim > 1 else part for part in figures))
        return figures, Starts(cells, *rest)

    def refit(self, columns: Columns, starts: Starts, y_quantiles: Array, batch: Batch) -> Array:
        xp, cells, levels = (
            namespace(starts.delicate),
            starts.cells,
            pad_quantiles(self.engine, y_quantiles),
        )
        real = xp.arange(batch.counts.shape[1]) < batch.size
        wanted = xp.isfinite(cells.params).any(axis=2, keepdims=True) & real[None, None]
        tolerance = xp.asarray(_TIGHT_TOLERANCE if self.tight else DRAW_TOLERANCE, levels.dtype)
        if self.tight:
            columns = columns._replace(draw_window=columns.problem.window)

        def draw(
            wanted: Array, single: bool, exact: bool, run: Callable = self.engine.solve
        ) -> tuple[Array, Array]:
            mode = DrawMode(single, exact, self.model.degree * self.model.local)
            own = columns, cells, batch.shifts, wanted
            return run(fit_draws, own, levels, batch.counts, tolerance, mode=mode)

        quick = wanted & ~starts.delicate[:, None, None]
        if self.engine.traced or self.tight or not quick.any():
            return draw(wanted, single=False, exact=True)[0]
        params, unsolved = draw(quick, True, bool((quick[..., 0] & (cells.width == 0)).any()))
        if not (rest := self.engine.fetch(unsolved) | (wanted & ~quick)).any():
            return params
        run = self.engine.solve if (wanted & ~quick).any() else self.engine.retry
        return self.engine.prepare(_redone, (rest, draw(rest, False, True, run)[0], params))

    def _all_exact(self, tuning: Tuning) -> bool:
        return not self.engine.traced and bool(tuning.smoothing == 0)


def solved_cells(engine: Engine, columns: Columns, y_quantiles: Array, exact: bool) -> Cells:
    """Fit every cell of some columns. Unless they are `exact`, the simplex runs only if needed."""
    levels = pad_quantiles(engine, y_quantiles)
    cells = engine.fetch(engine.solve(fit_cells, columns, levels, exact=exact))
    if not exact and (cells.status == Status.NOT_CONVERGED).any():
        cells = engine.fetch(engine.solve(fit_cells, columns, levels, exact=True))
    return cells


def pad_quantiles(engine: Engine, y_quantiles: Array) -> Array:
    """Append NaN to `y_quantiles`, up to the length that the engine solves for."""
    xp, n_cells = namespace(y_quantiles), len(y_quantiles)
    padding = xp.full(engine.padded_levels(n_cells) - n_cells, xp.nan, y_quantiles.dtype)
    return xp.concatenate([y_quantiles, padding])


def _redone(own: tuple[Array, Array, Array], backend: Backend) -> Array:
    chosen, second, first = own
    return backend.xp.where(chosen[:, :, None], second, first)


def _figures(
    own: tuple[Columns, Cells], rows: SortedRows, levels: Array, backend: Backend
) -> Figures:
    xp, (columns, cells) = backend.xp, own
    fit = r_squared(
        cells.loss, columns.problem.weights, rows, xp.nan_to_num(levels, nan=0.5), backend
    )
    width = cells.width * columns.units.scale[:, None] * rows.y.spread
    fit, width = (xp.where(cells.status == Status.OK, figure, xp.nan) for figure in (fit, width))
    return Figures(
        cells.params, cells.status, fit, width, columns.x_values, columns.band.n_effective
    )
