"""The effect of each row on one cell: the estimate less the estimate without that row."""

import numpy as np
import pandas as pd

from qqjax.engine.eager import on_numpy
from qqjax.engine.workers import n_cores, run_tasks
from qqjax.fitting.jobs import as_data, bandwidth_or_default
from qqjax.inference.hypotheses import select
from qqjax.inputs.options import number_or_choice
from qqjax.models.surface.cells import SurfaceCells, own_sample
from qqjax.solver.cells import Cells, fit_cells
from qqjax.solver.columns import Columns, Tuning, prepare_columns
from qqjax.solver.design import Model, local_weights
from qqjax.solver.losses import score_and_curvature
from qqjax.solver.rows import sort_rows
from qqjax.solver.ties import through_ties

# Refits × rows. With 3 terms this refits every row of a sample of up to 1,400.
_REFIT_BUDGET = 2_000_000
_MIN_REFITS = 20
_BATCH_ELEMENTS = 2**18  # refits × rows × terms that one thread prepares at a time


def compute_influence(fit: SurfaceCells, y_quantile: float, x_quantile: float) -> pd.Series:
    """Return the Series that `QQResult.influence` describes."""
    sample, settings = own_sample(fit, "influence", ("kernel", "subset")), fit.settings
    y_index, x_index = _find_cell(fit, y_quantile, x_quantile)
    model, term = Model.of(settings.method, settings.degree), fit.terms.index(fit.focus)
    # Without min_obs=0, a cell at its limit would fail in every refit.
    tuning = Tuning.of(bandwidth_or_default(settings, sample), settings.smoothing, 0)
    y_level, x_level = fit.y_quantiles[[y_index]], fit.x_quantiles[[x_index]]
    rows = on_numpy(sort_rows, as_data(sample))
    weights = local_weights(rows, x_level, tuning.bandwidth, model.method)

    def fit_weighted(weights: np.ndarray) -> tuple[Columns, Cells]:
        options = {"exact": settings.smoothing == 0, "weights": weights}
        levels = x_level.repeat(len(weights))
        columns = on_numpy(prepare_columns, levels, rows, tuning, model, **options)
        return columns, on_numpy(fit_cells, columns, y_level)

    def refit_without(row_indices: np.ndarray) -> np.ndarray:
        kept = np.arange(weights.size) != row_indices[:, None]
        return fit_weighted(weights * kept)[1].params[:, 0, term]

    column, cell = fit_weighted(weights)
    influence, bounds = _approximate_influence(column, cell, y_level, term)
    row_count, term_count = weights.size, len(fit.terms)
    refit_count = max(3 * _REFIT_BUDGET // (row_count * max(term_count, 3)), _MIN_REFITS)
    refitted = np.argsort(-bounds)[: min(refit_count, np.count_nonzero(bounds))]
    size = max(_BATCH_ELEMENTS // (row_count * term_count), 1)
    batches = [refitted[first : first + size] for first in range(0, len(refitted), size)]
    refits = np.concatenate(run_tasks(refit_without, batches, n_cores()))
    influence[refitted] = cell.params[0, 0, term] - refits
    values = influence[np.argsort(rows.order)]
    return pd.Series(values, sample.index.copy(), name=f"influence on {fit.focus}")


def _approximate_influence(
    column: Columns, cell: Cells, y_quantile: np.ndarray, term: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return each sorted row's one-step influence on a term, and a bound over all its scores.

    The step is H⁻¹·w·x·ψ / (1 − leverage). The bound ignores ψ, because a fit passes through a
    row of high leverage, whose score is then near 0 however much the row matters.
    """
    problem, units = column.problem, column.units
    design, weights = problem.design[0], problem.weights[0]
    width = cell.width[0, 0] or column.band.easy_width[0]
    residuals = problem.table[0, -1] - cell.solution[0, 0] @ design
    scores, curvatures = score_and_curvature(residuals / width, y_quantile)
    curvatures *= weights / width
    steps = np.linalg.pinv((design * curvatures) @ design.T, hermitian=True) @ design
    leverage = curvatures * np.einsum("pn,pn->n", design, steps)
    to_term = units.scale[0] * units.transform[0] @ units.to_user[0, term]
    effects = weights * (to_term @ steps) / np.maximum(1 - leverage, 1e-6)
    # An exact fit through many tied rows stays on them when one row is removed.
    tied = cell.width[0, 0] == 0 and on_numpy(through_ties, column, cell.solution)[0, 0]
    return np.zeros_like(effects) if tied else effects * scores, abs(effects)


def _find_cell(fit: SurfaceCells, y_quantile: float, x_quantile: float) -> tuple[int, int]:
    """Return the indices of θ and τ of a cell that has an estimate."""

    def find_index(grid: np.ndarray, level: float, name: str) -> int:
        return int(select(grid, float(number_or_choice(level, name, ())), name).argmax())

    row = find_index(fit.y_quantiles, y_quantile, "y_quantile")
    column = find_index(fit.x_quantiles, x_quantile, "x_quantile")
    if np.isnan(fit.coefficient[row, column]):
        failed = np.isnan(fit.params[row, column, 1])
        cause = f'it is "{fit.status[row, column]}"' if failed else "its rows do not identify it"
        raise ValueError(
            f"The cell ({y_quantile:g}, {x_quantile:g}) has no estimate of {fit.focus!r}: {cause}."
        )
    return row, column
