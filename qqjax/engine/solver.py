"""One data set, ready for any number of grids and bootstraps. This is what estimators call."""

from dataclasses import dataclass

import numpy as np

from qqjax.engine import schedule
from qqjax.engine.builtin import BuiltIn
from qqjax.engine.counts import Scheme
from qqjax.engine.eager import EagerEngine, on_numpy
from qqjax.engine.linearized import LinearizedBootstrap, group_scheme, may_linearize
from qqjax.solver.backend import Array, Backend, tree_map
from qqjax.solver.cells import cell_scores
from qqjax.solver.columns import LONG, Tuning
from qqjax.solver.design import Model
from qqjax.solver.rows import Data, SortedRows, sort_rows


@dataclass(frozen=True, eq=False)
class Surface:
    """The estimates on a grid, and what the draws start from."""

    params: np.ndarray  # (Θ, T, p)
    status: np.ndarray  # (Θ, T) codes
    r_squared: np.ndarray  # (Θ, T)
    smoothing_width: np.ndarray  # (Θ, T)
    x_values: np.ndarray  # (T,)
    n_effective: np.ndarray  # (T,)
    y_quantiles: np.ndarray
    x_quantiles: np.ndarray
    grid: schedule.FittedGrid

    @classmethod
    def from_grid(cls, grid: schedule.FittedGrid) -> "Surface":
        """Return a grid's estimates with θ on the first axis."""
        figures = (np.ascontiguousarray(a.swapaxes(0, a.ndim > 1)) for a in grid.figures)
        named = dict(zip(grid.figures._fields, figures, strict=True))
        return cls(**named, y_quantiles=grid.y_quantiles, x_quantiles=grid.x_quantiles, grid=grid)


class Solver:
    """One data set, sorted and on its engine.

    Args:
        data: NumPy float64 rows, all with positive weights.
        model: The method and degree.
        engine: From `choice.choose_engine`.
        tight: Whether draws take no shortcuts, as a check on those.
    """

    def __init__(self, data: Data, model: Model, engine: EagerEngine, tight: bool = False) -> None:
        self.model, self.engine, self.n_obs = model, engine, len(data.y)
        rows = prepare_rows(data, engine.n_rows, model)
        self.order = rows.order[: self.n_obs]
        self.fitter: schedule.Fitter = BuiltIn(engine, engine.send(rows), model, tight)

    def estimate(
        self,
        y_quantiles: np.ndarray,
        x_quantiles: np.ndarray,
        bandwidth: float,
        smoothing: float | str,
        min_obs: float,
        refits: bool = True,
    ) -> Surface:
        """Fit every cell of a grid. It is quicker to say so if no `refits` will follow."""
        tuning = Tuning.of(bandwidth, smoothing, min_obs)
        keep = refits and self.engine.keeps(len(x_quantiles))
        grid = schedule.estimate(self.engine, self.fitter, y_quantiles, x_quantiles, tuning, keep)
        return Surface.from_grid(grid)

    def make_draws(
        self, surface: Surface, scheme: Scheme, n_draws: int, draw_method: str
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return the draws by `draw_method`, and the (Θ, T) mask of the linearized cells.

        The other cells are refitted under the same counts. See `bootstrap` for the draws.
        """
        linearize = may_linearize(draw_method, scheme, self.n_obs, surface.n_effective)
        scheme = group_scheme(draw_method, scheme, self.n_obs)
        if not linearize:
            draws = self.bootstrap(surface, scheme, n_draws)
            return draws, np.zeros(surface.status.shape, bool)
        assert isinstance(self.fitter, BuiltIn)
        forced = draw_method == "linearized"
        bootstrap = LinearizedBootstrap(self.engine, self.fitter, surface.grid, self.order, forced)
        return bootstrap.run(scheme, n_draws)

    def bootstrap(self, surface: Surface, scheme: Scheme, n_draws: int) -> np.ndarray:
        """Return (B, Θ, T, p) refits."""
        plan = self.engine.send(scheme.plan(self.n_obs, self.engine.n_rows))
        draws = schedule.bootstrap(
            self.engine, self.fitter, surface.grid, plan, scheme.name, n_draws
        )
        return np.require(draws, requirements="W")

    def refit(self, surface: Surface, counts: np.ndarray) -> np.ndarray:
        """Return the (K, Θ, T, p) fits under (K, n) row counts, with ranks and x_τ held fixed."""
        ordered = padded(counts.astype(np.uint8)[:, self.order], self.engine.n_rows)

        def counts_of(draws: range) -> tuple[np.ndarray, np.ndarray]:
            chosen = ordered[np.minimum(draws, len(counts) - 1)].T
            return chosen, np.zeros((len(surface.x_quantiles), len(draws)))

        return schedule.refit(self.engine, self.fitter, surface.grid, counts_of, len(counts))

    def compute_scores(self, surface: Surface, rows: np.ndarray, column: int) -> np.ndarray:
        """Return the (2, rows, n) scores of some cells of one column, in the order of `order`."""
        grid, engine = surface.grid, self.engine
        own = grid.x_quantiles, grid.columns, grid.starts.cells.solution[:, rows]
        # A whole chunk, so that several devices can share it.
        levels, kept, solution = tree_map(lambda leaf: leaf[[column] * engine.n_devices], own)
        kept = self.fitter.prepare(levels, grid.tuning) if kept is None else kept
        scores = engine.fetch(engine.prepare(_scores, (kept, solution), grid.y_quantiles[rows]))
        return scores[0, ..., : self.n_obs]


def prepare_rows(data: Data, padded_length: int, model: Model) -> SortedRows:
    """Sort and standardise the rows, in an order that depends on their values alone.

    Where the optimum is not unique, as with a balanced dummy, the simplex breaks the tie by row
    index. A canonical order makes that choice independent of the order of the input.
    """

    def sort_padded(data: Data) -> SortedRows:
        data = tree_map(lambda array: padded(array, padded_length), data)
        return on_numpy(sort_rows, data, centred=model.intercept)

    if len(data.y) >= LONG and _has_continuous_regressors(data):
        return sort_padded(data)  # the optimum is unique, and the sort would add a half to a line
    order = compute_canonical_order(data)
    rows = sort_padded(tree_map(lambda array: array.take(order, -1), data))
    order = np.append(order, np.arange(len(order), padded_length)).astype(rows.order.dtype)
    return rows._replace(order=order[rows.order])


def _has_continuous_regressors(data: Data) -> bool:
    """Tell whether there are regressors, and none repeats a value in a subsample of the rows."""
    regressors = [*data.controls, *data.moderators, *([] if data.x is None else [data.x])]
    subsamples = (values[:: len(values) // 1024] for values in regressors)
    return bool(regressors) and all(len(np.unique(some)) == len(some) for some in subsamples)


def compute_canonical_order(data: Data) -> np.ndarray:
    """Return the indices that sort the rows by x, y, the covariates and the weight, in turn."""
    columns = data.x, data.y, *data.controls, *data.moderators, data.weights
    first_key, *keys = (column for column in columns if column is not None)
    order = np.argsort(first_key)
    values = first_key[order]
    is_tied = values[1:] == values[:-1]  # with the next row, in every key so far
    # Unlike `np.lexsort`, this sorts by a later key only the rows that are still tied.
    for key in keys:
        if not is_tied.any():
            break
        indices = np.flatnonzero(np.append(is_tied, False) | np.append(False, is_tied))
        group_ids = np.cumsum(np.append(True, ~is_tied))[indices]
        order[indices] = order[indices][np.lexsort((key[order[indices]], group_ids))]
        values = key[order]
        is_tied &= values[1:] == values[:-1]
    return order


def padded(array: np.ndarray, size: int) -> np.ndarray:
    """Lengthen the last axis with zeros."""
    if array.shape[-1] == size:
        return array
    longer = np.zeros((*array.shape[:-1], size), array.dtype)
    longer[..., : array.shape[-1]] = array
    return longer


def _scores(own: tuple, y_quantiles: Array, backend: Backend) -> Array:
    columns, solution = own
    return cell_scores(columns, solution, y_quantiles)
