"""From two series to their cross-quantilogram."""

from dataclasses import replace
from typing import Any

import numpy as np

from qqjax.engine.choice import BACKENDS
from qqjax.fitting.bootstrap import Bootstrap, check_bootstrap, choose_bootstrap
from qqjax.fitting.cautions import notes_on
from qqjax.fitting.linear import linear_settings
from qqjax.inference.estimates import Estimates
from qqjax.inference.freedom import tail_freedom
from qqjax.inputs.align import align
from qqjax.inputs.checks import check_varies
from qqjax.inputs.columns import numeric_column
from qqjax.inputs.limits import check_memory, check_size
from qqjax.inputs.options import choice, quantile_grid, suggest_keywords, whole_number
from qqjax.inputs.rows import usable_rows
from qqjax.inputs.sample import Sample
from qqjax.inputs.table import as_table
from qqjax.inputs.user_warnings import emit_warning
from qqjax.models.quantilogram.draws import bootstrap_correlations
from qqjax.models.quantilogram.hits import (
    Hits,
    Pairing,
    hit_correlations,
    hit_series,
    with_least_error,
)
from qqjax.models.quantilogram.result import CrossQuantilogram
from qqjax.timeseries.panel_index import PanelIndex

_LEAST_PAIRS = 10


@suggest_keywords
def cross_quantilogram(
    y: Any,
    x: Any,
    data: Any = None,
    *,
    lags: Any = 10,
    unit: Any = None,
    time: Any = None,
    y_quantiles: Any = None,
    x_quantiles: Any = None,
    n_boot: int = 500,
    bootstrap: str = "auto",
    block_length: float | None = None,
    draw_method: str = "auto",
    seed: int = 0,
    backend: str = "auto",
) -> CrossQuantilogram:
    """Measure whether x falling below its quantile τ predicts y falling below its quantile θ.

    With the hits u_t = 1{y_t < Q_y(θ)} − θ and v_t = 1{x_t < Q_x(τ)} − τ, the value at lag k is
    Σ u_t·v_{t−k} / √(Σ u_t² · Σ v_{t−k}²). Errors come from a stationary bootstrap of the rows
    (y_t, x_{t−1}, x_{t−2}, …), in which each draw finds its own quantiles.

    Args:
        y: The series that follows: an array, a Series, or the name of a column of `data`.
        x: The series that leads. It may be y itself.
        data: A pandas or polars frame.
        lags: A number K for the lags 1 to K, or a list of lags, which may hold 0.
        unit: As in `qq_regression`. Pairs lie within a unit, and the quantiles are those of all.
        time: As in `qq_regression`.
        y_quantiles: The levels θ. By default 0.05, 0.10, ..., 0.95.
        x_quantiles: The levels τ, with the same default.
        n_boot: How many bootstrap draws to make. 0 gives estimates only.
        bootstrap: As in `qq_regression`.
        block_length: The mean length of a block. By default it is chosen from the hits.
        draw_method: "refit" finds every draw's quantiles, and "linearized" takes their first-order
            effect. "auto" chooses for each lag, and refits up to 1,000 rows.
        seed: Fixes the draws.
        backend: Checked as in `qq_regression`. There is nothing to solve, so NumPy always runs.

    Returns:
        The correlations, (lags, Θ, T), with their errors.

    Warns:
        QQWarning: Once, if any cell's status is not "ok".
    """
    choice(backend, "backend", BACKENDS)
    y_grid = quantile_grid(y_quantiles, "y_quantiles")
    x_grid = quantile_grid(x_quantiles, "x_quantiles")
    y_values, x_values, timeline, sample = _common_span(y, x, data, unit, time)
    steps = _check_lags(lags, len(y_values))
    request = check_bootstrap(n_boot, bootstrap, block_length, seed, sample, draw_method)
    check_size(1, len(steps) * len(y_grid) * len(x_grid), request.n_boot)
    check_memory({"lags": len(steps), "rows": len(y_values)}, "Use fewer lags.")
    follower, leader = Hits(y_values, y_grid), Hits(x_values, x_grid)
    pairings = [Pairing.of(follower, leader, timeline, lag) for lag in steps]
    n_pairs = np.array([np.count_nonzero(pairing.paired) for pairing in pairings])
    if n_pairs.min() < _LEAST_PAIRS:
        raise ValueError(
            f"Lag {steps[n_pairs.argmin()]} leaves {n_pairs.min()} complete pairs, and at least "
            f"{_LEAST_PAIRS} are needed. Use shorter lags."
        )

    [value] = hit_correlations(follower, leader, pairings, np.ones((1, len(y_values)), np.uint8))
    freedom = np.minimum(
        tail_freedom(y_grid, n_pairs).T[:, :, None],
        tail_freedom(x_grid, n_pairs).T[:, None, :],
    )
    estimates, chosen = Estimates(value, np.empty((0, *value.shape)), freedom), Bootstrap()
    if request.n_boot:
        chosen = choose_bootstrap(request, sample, lambda: hit_series(sample))
        estimates, chosen = bootstrap_correlations(
            estimates, (follower, leader), pairings, timeline, sample, chosen, request.n_boot
        )
    result = CrossQuantilogram(
        estimates=with_least_error(estimates, n_pairs),
        lags=steps,
        y_quantiles=y_grid,
        x_quantiles=x_grid,
        n_pairs=n_pairs,
        y_name=sample.y_name,
        x_name=sample.x_name,
        settings=linear_settings(chosen, request.seed),
        notes=notes_on(sample),
    )
    if result.withheld:
        emit_warning(result.withheld)
    elif troubled := np.count_nonzero(result.status != "ok"):
        emit_warning(
            f"{troubled:,} of {value.size:,} correlations, or their errors, are NaN: ties or a "
            "short sample leave next to no rows beyond their quantiles. See `status`.",
        )
    return result


def _common_span(
    y: Any, x: Any, data: Any, unit: Any, time: Any
) -> tuple[np.ndarray, np.ndarray, PanelIndex, Sample]:
    """Return y, x and their timeline over the span that both cover, and the complete rows."""
    table = as_table(data)
    columns = [numeric_column(y, table, "y"), numeric_column(x, table, "x")]
    aligned = align(columns, table, unit=unit, time=time, lagged=True)
    follower, leader = aligned.columns
    follower = replace(follower, values=np.where(aligned.selected, follower.values, np.nan))
    complete = np.flatnonzero(~np.isnan(follower.values) & ~np.isnan(leader.values))
    if len(complete) < _LEAST_PAIRS:
        raise ValueError(f"Too few rows: y and x are both present in only {len(complete)}.")
    rows = usable_rows(aligned)
    check_varies(leader.name, leader.values[complete])
    period = aligned.timeline.period
    span = (period >= period[complete[0]]) & (period <= period[complete[-1]])
    sample = rows.sample(follower.name, rows.terms("x"), [])
    return follower.values[span], leader.values[span], aligned.timeline.take(span), sample


def _check_lags(lags: Any, n_rows: int) -> np.ndarray:
    listed = np.ndim(lags) == 1
    steps = [whole_number(lag, "lags", 0 if listed else 1) for lag in (lags if listed else [lags])]
    if not steps or len(set(steps)) < len(steps):
        raise ValueError(f"lags must be a number, or a list of distinct lags, not {lags!r}.")
    if max(steps) >= n_rows:
        raise ValueError(f"lags reaches {max(steps):,}, but the series have {n_rows:,} rows.")
    return np.array(steps) if listed else np.arange(1, steps[0] + 1)
