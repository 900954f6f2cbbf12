"""Estimates for a sequence of similar data sets, such as rolling windows."""

from collections.abc import Callable
from itertools import groupby

import numpy as np
from scipy import special

from qqjax.engine.builtin import solved_cells
from qqjax.engine.eager import EagerEngine, on_numpy
from qqjax.engine.solver import prepare_rows
from qqjax.engine.workers import n_cores, progress, run_tasks
from qqjax.solver.backend import tree_map
from qqjax.solver.columns import LONG, Columns, Tuning, prepare_columns
from qqjax.solver.dense_newton import minimise_dense
from qqjax.solver.design import Model
from qqjax.solver.draws import move_along_curve
from qqjax.solver.rows import Data, SortedRows, stack_local_rows
from qqjax.solver.units import Units, in_user_units, standardised
from qqjax.status import Status

DataSets = Callable[[int], tuple[Data, Tuning]]
Grids = tuple[np.ndarray, np.ndarray]

_BATCH_ENTRIES = 2**20  # of the products of pairs of terms, in one batch of data sets
_MIN_COMPILED_FRACTION = 0.02  # of the columns: fewer are solved on NumPy, and compile nothing
_BATCHES_PER_TASK = 16  # the first batch of a task has no warm start


def estimate_each(
    get_data_set: DataSets,
    count: int,
    model: Model,
    engine: EagerEngine,
    grids: Grids,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (D, Θ, T, p) estimates and (D, Θ, T) statuses of data sets 0 to `count` − 1.

    Each is sorted, ranked and whitened as if it were fitted alone. A well-conditioned smoothed
    column starts from its fit in the previous data set. All other columns go to the general solver.
    """
    y_quantiles, x_quantiles = grids
    exact = bool(get_data_set(0)[1].smoothing == 0)
    params = np.full((count, len(x_quantiles), len(y_quantiles), engine.n_terms), np.nan)
    status = np.full(params.shape[:3], Status.OK, np.int8)
    if not exact and engine.n_rows < LONG:
        _estimate_with_warm_starts(get_data_set, model, grids, engine, params)

    indices, columns = np.nonzero(np.isnan(params).any(axis=(2, 3)))
    if len(indices):
        if len(indices) < _MIN_COMPILED_FRACTION * status[..., 0].size:
            engine = EagerEngine(engine.n_rows, engine.n_terms, engine.verbose)

        def prepare(index: int, levels: np.ndarray) -> Columns:
            data, tuning = get_data_set(index)
            rows = prepare_rows(data, engine.n_rows, model)
            return on_numpy(prepare_columns, levels, rows, tuning, model=model, exact=exact)

        def fit_chunk(chunk: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
            runs = groupby(zip(*chunk, strict=True), key=lambda column: column[1])
            parts = [prepare(index, np.array([level for level, _ in run])) for index, run in runs]
            joined = tree_map(lambda *leaves: np.concatenate(leaves), *parts)
            cells = solved_cells(engine, joined, y_quantiles, exact)
            return cells.params[:, : len(y_quantiles)], cells.status[:, : len(y_quantiles)]

        params[indices, columns], status[indices, columns] = engine.tile(
            fit_chunk, (x_quantiles[columns], indices), len(y_quantiles)
        )
    return params.swapaxes(1, 2), status.swapaxes(1, 2)


def _estimate_with_warm_starts(
    get_data_set: DataSets, model: Model, grids: Grids, engine: EagerEngine, params: np.ndarray
) -> None:
    """Write each fit that `minimise_dense` solves into the (D, T, Θ, p) `params`.

    A task splits its data sets into runs, and a batch takes the next data set of every run.
    """
    (y_quantiles, x_quantiles), count = grids, len(params)
    entry_count = len(x_quantiles) * engine.n_rows * engine.n_terms * (engine.n_terms + 1) // 2
    batch_size = min(_BATCH_ENTRIES // entry_count, 64) or int(entry_count < 8 * _BATCH_ENTRIES)
    if not batch_size:
        return
    task_size = batch_size * _BATCHES_PER_TASK

    def run_task(first: int) -> None:
        stop, previous = min(first + task_size, count), None
        run_length = -(-(stop - first) // batch_size)
        for offset in range(run_length):
            indices = range(first + offset, stop, run_length)
            columns = _prepare_batch([*map(get_data_set, indices)], model, x_quantiles)
            found = _solve_batch(columns, y_quantiles, model, previous)
            params[indices] = found.reshape(len(indices), *params.shape[1:])
            previous = found, columns.x_values

    tasks = range(0, count, task_size)
    with progress(len(tasks), "Windows", engine.verbose) as advance:
        run_tasks(np.errstate(all="ignore")(run_task), tasks, n_cores(), advance)


def _prepare_batch(
    data_sets: list[tuple[Data, Tuning]], model: Model, x_quantiles: np.ndarray
) -> Columns:
    """Return the columns of some data sets, in order. Their tunings may differ in the bandwidth."""
    rows, tuning = _stack_sorted_rows([data for data, _ in data_sets], model), data_sets[0][1]
    rows = tree_map(lambda leaf: leaf.repeat(len(x_quantiles), axis=0), rows)
    assert rows.x is not None
    levels = np.tile(x_quantiles, len(data_sets))
    bandwidths = np.repeat([own.bandwidth for _, own in data_sets], len(x_quantiles))
    positions = levels * (rows.n_obs - 1)
    below = positions.astype(int)
    lower, upper = (
        rows.x.ascending[np.arange(len(levels)), np.minimum(index, rows.n_obs - 1)]
        for index in (below, below + 1)
    )
    return on_numpy(
        prepare_columns,
        levels,
        rows,
        tuning._replace(bandwidth=bandwidths[:, None]),
        model=model,
        x_values=lower + (positions - below) * (upper - lower),
    )


def _stack_sorted_rows(data_sets: list[Data], model: Model) -> SortedRows:
    """Return each data set's `sort_rows`, padded to one length and stacked on a leading axis."""
    row_count = max(len(data.y) for data in data_sets)
    if any(len(data.y) < row_count for data in data_sets):
        parts = (prepare_rows(data, row_count, model) for data in data_sets)
        return tree_map(lambda *leaves: np.array(leaves), *parts)
    return on_numpy(stack_local_rows, tree_map(lambda *leaves: np.array(leaves), *data_sets))


def _solve_batch(
    columns: Columns,
    y_quantiles: np.ndarray,
    model: Model,
    previous: tuple[np.ndarray, np.ndarray] | None,
) -> np.ndarray:
    """Return (C, Θ, p) fits, NaN where unsolved, from the `previous` batch's fits and x_τ."""
    problem, checks, widths = columns.problem, columns.checks, columns.band.width
    active_mask = (checks.status == Status.OK) & checks.identified.all(axis=1)
    active_mask &= ~checks.delicate & (widths > columns.band.easy_width / 6)
    constant = (problem.design @ problem.weights[..., None]).mT
    start = constant * special.ndtri(y_quantiles)[:, None]
    if previous is not None:
        params, x_values = (array[: len(start)] for array in previous)
        shifts = (columns.x_values - x_values)[:, None]
        params = params + move_along_curve(params, shifts, model.degree)[..., 0]
        warm_start = _convert_to_solver_units(columns.units, params, active_mask)
        start = np.where(np.isfinite(warm_start), warm_start, start)
    solution, converged = on_numpy(minimise_dense, problem, widths, y_quantiles, start, active_mask)
    coefficients, noise = standardised(columns.units, solution[..., None])
    params = in_user_units(
        columns.units, np.where(abs(coefficients) < noise, 0, coefficients)[..., 0]
    )
    return np.where(converged[..., None], params, np.nan)


def _convert_to_solver_units(
    units: Units, params: np.ndarray, active_mask: np.ndarray
) -> np.ndarray:
    """Invert `standardised` and `in_user_units` for (C, Θ, p) `params`, in the active columns."""
    to_user = units.to_user @ units.transform.mT
    to_user[~active_mask] = np.eye(params.shape[2])
    whitened = (params - units.offset[:, None]) @ np.linalg.inv(to_user).mT
    return (whitened - units.pilot[:, None]) / units.scale[:, None, None]
