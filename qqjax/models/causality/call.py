"""From two series to the tests of whether one's past predicts the other's quantiles."""

from dataclasses import replace
from typing import Any

import numpy as np
import pandas as pd

from qqjax.engine.choice import Placement
from qqjax.engine.counts import Scheme
from qqjax.engine.linearized import DRAW_METHODS
from qqjax.engine.solver import Solver, Surface
from qqjax.fitting.bootstrap import Bootstrap
from qqjax.fitting.cautions import notes_on
from qqjax.fitting.linear import fit_linear, linear_settings, linear_solver
from qqjax.inference.estimates import exceedance, step_down
from qqjax.inference.freedom import tail_freedom
from qqjax.inputs.align import align
from qqjax.inputs.checks import check_design, check_not_outcome, check_varies
from qqjax.inputs.columns import Column, numeric_column
from qqjax.inputs.limits import check_memory, check_terms
from qqjax.inputs.options import choice, quantile_grid, suggest_keywords, whole_number
from qqjax.inputs.rows import usable_rows
from qqjax.inputs.sample import Sample
from qqjax.inputs.series import one_series
from qqjax.inputs.table import as_table
from qqjax.inputs.user_warnings import emit_warning
from qqjax.models.causality.kernel import compute_kernel_statistics
from qqjax.models.causality.result import Causality
from qqjax.models.causality.statistics import (
    circular_shifts,
    rank_statistics,
    wald_statistics,
)

_MOST_KERNEL_ROWS = 10_000  # its first step, and its sums with several lags, take O(n²) time
_KERNEL_WORK = 2e9  # entries of the kernel over all shifts, past which there are as few as 99
_MEMORY = 0.9  # of the moving average of |y| that stands for its volatility
_UNTESTABLE = "under one row lies beyond them, or y is tied there. Use less extreme quantiles."


@suggest_keywords
def quantile_causality(
    y: Any,
    x: Any,
    data: Any = None,
    lags: int = 1,
    quantiles: Any = None,
    moment: int = 1,
    *,
    unit: Any = None,
    time: Any = None,
    n_boot: int = 499,
    draw_method: str = "auto",
    seed: int = 0,
    backend: str = "auto",
    device: Any = None,
) -> Causality:
    """Test whether x's past helps to predict each quantile of y, given y's own past.

    `p_value` is that of a rank-score test, which sees shifts, bends and changes of spread. The
    result also holds the kernel statistic of Jeong, Härdle and Song (2012) and the linear Wald
    statistic of Chuang, Kuan and Lin (2009). No p-value rests on a normal approximation.

    Args:
        y: The series to predict: an array, a Series, or the name of a column of `data`.
        x: The series that may lead it.
        data: A pandas or polars frame.
        lags: How many lags of each series to use.
        quantiles: The levels θ. By default 0.05, 0.10, ..., 0.95.
        moment: The power of y to predict. 1 is causality in level, and 2 in variance.
        unit: As in `qq_regression`, but the rows must be those of one unit.
        time: As in `qq_regression`.
        n_boot: The most draws under the null that each test makes.
        draw_method: For the Wald test's draws, as in `qq_regression`. Up to 1,000 rows, "auto"
            refits.
        seed: Fixes the draws.
        backend: As in `qq_regression`.
        device: As in `qq_regression`.

    Warns:
        QQWarning: Once, if some quantiles cannot be tested.
    """
    levels, placement = quantile_grid(quantiles, "quantiles"), Placement.of(backend, device, False)
    lags, moment = whole_number(lags, "lags", 1), whole_number(moment, "moment", 1)
    n_boot, seed = whole_number(n_boot, "n_boot", 39), whole_number(seed, "seed", 0)
    choice(draw_method, "draw_method", DRAW_METHODS)
    sample, past, own, swings = _rows(y, x, data, lags, unit, time)
    n_obs, outcome = len(sample.y), sample.y**moment
    check_memory(
        {"draws": n_boot, "quantiles": len(levels), "terms": 3 * lags + 2},
        "Lower n_boot or lags, or use fewer quantiles.",
    )
    check_memory({"quantiles": len(levels), "rows": n_obs, "arrays": 4}, "Use fewer quantiles.")
    check_varies(f"{sample.y_name}^{moment}", outcome)
    bootstrap = Bootstrap(Scheme("pairs", seed), draw_method=draw_method)

    def fit_lines(regressors: np.ndarray, n_draws: int) -> tuple[Solver, Surface]:
        rows = replace(sample, y=outcome, x=regressors[0], controls=regressors[1:].T)
        # Smoothing makes draws quick, but would leave a skewed y^moment no hits in its short tail.
        smoothing: float | str = "auto" if n_draws else 0
        options = len(levels), n_draws, smoothing, bootstrap.draw_method
        solver = linear_solver(rows, placement, *options)
        return solver, fit_linear(solver, levels, smoothing)

    # What y's own past explains in any usual way must not be laid to x, which may move with it.
    known = np.vstack([own, np.abs(own - np.median(sample.y)), swings])
    known = np.vstack([known, own**moment]) if moment > 1 else known
    params = fit_lines(known, 0)[1].params[:, 0]
    fitted = np.nan_to_num(params[:, :1]) + np.nan_to_num(params[:, 1:]) @ known
    hits = levels[:, None] - (outcome < fitted - 1e-9 * outcome.std())
    testable = np.isfinite(params[:, 0] + tail_freedom(levels, np.array([n_obs]))[:, 0])
    if not (testable := testable & (np.ptp(hits, axis=1) > 0)).any():
        raise ValueError(f"No quantile can be tested: {_UNTESTABLE}")

    shifts = circular_shifts(n_obs, lags, n_boot)
    ranks = rank_statistics(hits[testable], known, past, levels[testable], shifts, seed)
    last, n_last = slice(-_MOST_KERNEL_ROWS, None), min(n_obs, _MOST_KERNEL_ROWS)
    shifts = circular_shifts(n_last, lags, min(max(int(_KERNEL_WORK / n_last**2), 99), n_boot))
    kernel = compute_kernel_statistics(
        outcome[last], own[:, last], past[:, last], levels[testable], shifts
    )
    solver, surface = fit_lines(np.vstack([past, own**moment]), n_boot)
    draws, bootstrap = bootstrap.make_draws(solver, surface, n_boot)
    slopes, draws = surface.params[:, 0], draws[:, :, 0]
    tested, tail_rows = (testable, slice(1, 1 + lags)), n_obs * np.minimum(levels, 1 - levels)
    wald = wald_statistics(slopes[tested], draws[:, *tested], tail_rows[testable])

    largest = ([np.column_stack([each, np.fmax.reduce(each, 1)])] for each in (kernel, wald))
    figures = np.full((5, 3, len(levels) + 1), np.nan)
    figures[..., np.append(testable, True)] = np.stack([*map(_figures, (ranks, *largest))], axis=1)
    notes = [*notes_on(sample)]
    notes += [f"The kernel statistic is of the last {n_last:,} rows."] * (n_last < n_obs)
    if not testable.all():
        notes.append(
            f"{np.count_nonzero(~testable)} of the quantiles cannot be tested: {_UNTESTABLE}"
        )
        emit_warning(notes[-1])
    return Causality(
        quantiles=levels,
        statistics=figures[0],
        p_values=figures[1],
        adjusted=figures[2, :, :-1],
        critical=figures[3:, :, :-1],
        sample=sample,
        lags=lags,
        moment=moment,
        n_boot=n_boot,
        seed=seed,
        settings=linear_settings(bootstrap, seed, "auto", solver.engine.name),
        notes=tuple(notes),
    )


def _rows(
    y: Any, x: Any, data: Any, lags: int, unit: Any, time: Any
) -> tuple[Sample, np.ndarray, np.ndarray, np.ndarray]:
    """Return the complete rows, the (L, n) lags of x and of y, and y's (1, n) past volatility."""
    table = as_table(data)
    columns = [numeric_column(y, table, "y"), numeric_column(x, table, "x")]
    check_not_outcome(columns[0], columns[1:], table)
    check_terms(3 * lags + 2, len(columns[0].values), f"lags={lags:,}")
    aligned = align(columns, table, unit=unit, time=time, lagged=True)
    timeline, (outcome, leader) = aligned.timeline, aligned.columns
    one_series(timeline, "quantile_causality")

    def lagged(column: Column, lag: int) -> Column:
        values = timeline.lag(column.values, lag)
        lost = timeline.find_lag_rows(lag, ~np.isnan(column.values)) < 0
        return Column(column.argument, f"{column.name}_lag{lag}", values, None, lost=lost)

    own = pd.Series(outcome.values)
    swings = replace(
        outcome, values=(own - own.median()).abs().ewm(alpha=1 - _MEMORY).mean().to_numpy()
    )
    regressors = [lagged(column, lag) for column in (leader, outcome) for lag in range(1, lags + 1)]
    rows = usable_rows(aligned._replace(columns=[outcome, *regressors, lagged(swings, 1)]))
    if len(rows.y) < (least := 30 + 12 * lags):
        raise ValueError(
            f"Too few rows: {len(rows.y)} are complete, and lags={lags} needs {least}."
        )
    terms = [(column.name, column.values) for column in rows.regressors]
    check_design(terms[:-1])
    values = np.array([own for _, own in terms])
    sample = rows.sample(outcome.name, [(leader.name, values[0])], [])
    return sample, values[:lags], values[lags:-1], values[-1:]


def _figures(references: list[np.ndarray]) -> np.ndarray:
    """Return the statistics, p-values, adjusted ones, and the 5% points of both, as (5, Θ + 1).

    Each of the (1 + B, Θ + 1) references is the null in some way, and the most cautious counts.
    """

    def against(each: np.ndarray) -> np.ndarray:
        observed, drawn = each[0], np.nan_to_num(each[1:], nan=-np.inf)
        p_value = exceedance(drawn, observed)
        adjusted = np.append(step_down(np.nan_to_num(observed[:-1]), drawn[:, :-1]), 0)
        rank = min(int(np.ceil(0.95 * len(each) - 1e-9)), len(drawn)) - 1
        points = np.sort(drawn, axis=0)[rank], np.sort(drawn[:, :-1].max(axis=1))[rank]
        figures = observed, p_value, np.maximum(adjusted, p_value[-1]), *points
        return np.where(np.isnan(observed), np.nan, np.broadcast_arrays(*figures))

    return np.max([against(each) for each in references], axis=0)
