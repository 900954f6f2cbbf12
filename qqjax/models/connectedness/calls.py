"""From series to the shares of their forecast errors that they owe to each other."""

from collections.abc import Callable
from functools import partial
from typing import Any

import numpy as np
import pandas as pd

from qqjax.engine.choice import Placement
from qqjax.engine.equations import fit_equations
from qqjax.engine.workers import n_cores, progress, run_tasks
from qqjax.inputs.align import Aligned, align
from qqjax.inputs.checks import check_design, check_not_outcome
from qqjax.inputs.columns import numeric_column
from qqjax.inputs.limits import check_memory, check_terms
from qqjax.inputs.options import quantile_grid, suggest_keywords, whole_number
from qqjax.inputs.series import series_of, unbroken
from qqjax.inputs.table import as_table
from qqjax.inputs.user_warnings import emit_warning
from qqjax.models.connectedness.result import Connectedness, QQConnectedness, totals

_LEVELS = 0.05, 0.275, 0.5, 0.725, 0.95
_WINDOWS_PER_TASK = 128


@suggest_keywords
def quantile_connectedness(
    data: Any,
    quantiles: Any = (0.05, 0.5, 0.95),
    lags: int = 1,
    horizon: int = 10,
    window: int | None = None,
    *,
    unit: Any = None,
    time: Any = None,
    n_shifts: int = 99,
    seed: int = 0,
    backend: str = "auto",
    device: Any = None,
    verbose: bool | str = "auto",
) -> Connectedness:
    """Measure the spillovers among all series of a frame, when all are at one quantile.

    Each series is regressed, exactly, on an intercept and the lags of all. The shares are those of
    the generalised decomposition of forecast errors (Ando, Greenwood-Nimmo and Shin 2022).

    Args:
        data: A pandas or polars frame of returns or other stationary series, without gaps.
        quantiles: The levels (0.05, 0.5 and 0.95).
        lags: Of the vector autoregression.
        horizon: Of the forecast, in periods.
        window: The regression rows in each rolling window. By default there is one of all.
        unit: As in `qq_regression`, but the rows must be those of one unit.
        time: As in `qq_regression`.
        n_shifts: How many times to shift the series apart, for `total_if_independent`; 0 for none.
        seed: Fixes the shifts.
        backend: As in `qq_regression`, for the fits that need the general solver, as in a
            near-singular window. All others run on NumPy.
        device: As in `qq_regression`.
        verbose: Whether to show a progress bar. "auto" shows one on long fits.
    """
    levels = quantile_grid(quantiles, "quantiles")
    aligned = series_of(data, unit=unit, time=time, lagged=True)
    if (count := len(aligned.columns)) < 2:
        raise ValueError("Connectedness needs two series or more, and data has one.")
    picks = np.arange(len(levels))[:, None].repeat(count, axis=1)
    options = lags, horizon, window, n_shifts, seed, Placement.of(backend, device, verbose)
    return Connectedness(quantiles=levels, **_fields(aligned, [levels] * count, picks, *options))


@suggest_keywords
def qq_connectedness(
    y: Any,
    x: Any,
    data: Any = None,
    lags: int = 1,
    horizon: int = 20,
    window: int | None = None,
    *,
    y_quantiles: Any = _LEVELS,
    x_quantiles: Any = _LEVELS,
    unit: Any = None,
    time: Any = None,
    n_shifts: int = 99,
    seed: int = 0,
    backend: str = "auto",
    device: Any = None,
    verbose: bool | str = "auto",
) -> QQConnectedness:
    """Measure the spillovers between y at each quantile θ and x at each quantile τ.

    This is `quantile_connectedness` with y's equation at θ and x's at τ (Gabauer and Stenfors
    2024).

    Args:
        y: An array, a Series, or the name of a column of `data`.
        x: The same.
        data: A pandas or polars frame.
        lags: Of the vector autoregression.
        horizon: Of the forecast, in periods.
        window: The regression rows in each rolling window. By default there is one of all.
        y_quantiles: The levels θ (0.05, 0.275, 0.5, 0.725 and 0.95).
        x_quantiles: The levels τ, with the same default.
        n_shifts: How many times to shift the series apart (99), for `total_if_independent`.
        unit: As in `quantile_connectedness`, like the other options.
    """
    grids = [
        quantile_grid(_LEVELS if levels is None else levels, name)
        for levels, name in ((y_quantiles, "y_quantiles"), (x_quantiles, "x_quantiles"))
    ]
    table = as_table(data)
    columns = [numeric_column(y, table, "y"), numeric_column(x, table, "x")]
    check_not_outcome(columns[0], columns[1:], table)
    aligned = align(columns, table, unit=unit, time=time, lagged=True)
    picks = np.moveaxis(np.indices([len(grid) for grid in grids], np.int16), 0, -1)
    options = lags, horizon, window, n_shifts, seed, Placement.of(backend, device, verbose)
    fields = _fields(aligned, grids, picks, *options)
    return QQConnectedness(y_quantiles=grids[0], x_quantiles=grids[1], **fields)


def _fields(
    aligned: Aligned,
    grids: list[np.ndarray],
    picks: np.ndarray,
    lags: int,
    horizon: int,
    window: int | None,
    n_shifts: int,
    seed: int,
    placement: Placement,
) -> dict[str, Any]:
    """Fit each series at its grid. `picks` is (cells..., k): each one's level in each cell."""
    lags, horizon = whole_number(lags, "lags", 1), whole_number(horizon, "horizon", 1)
    n_shifts, seed = whole_number(n_shifts, "n_shifts", 0), whole_number(seed, "seed", 0)
    values, index = unbroken(aligned, "Connectedness")
    names = tuple(column.name for column in aligned.columns)
    n_obs = max(values.shape[1] - lags, 0)
    check_design([*zip(names, values, strict=True)])
    n_terms, length = (
        1 + len(names) * lags,
        n_obs if window is None else whole_number(window, "window", 1),
    )
    check_terms(n_terms, values.shape[1], f"{len(names)} series with lags={lags:,}")
    if not 3 * n_terms <= length <= n_obs:
        raise ValueError(
            f"A window needs from {3 * n_terms:,} rows, for {n_terms} terms, to the {n_obs:,} "
            f"that there are after the lags, and not {length:,}."
        )
    n_windows = n_obs - length + 1
    for subject, count in (("windows", n_windows), ("shifts", n_shifts)):
        check_memory(
            {subject: count, "cells": picks.size // len(names), "values": 4 * len(names) * n_terms},
            "Lower n_shifts or lags, raise window, or use fewer quantiles.",
        )
    values = (values - values.mean(axis=1, keepdims=True)) / values.std(axis=1, keepdims=True)

    def compute_shares(stretch: np.ndarray) -> np.ndarray:
        rows, quiet = _regression_rows(stretch, lags), placement._replace(verbose=False)
        params = fit_equations(rows[:n_terms], rows[n_terms:], grids, length, quiet)
        by_series = np.split(params, np.cumsum([*map(len, grids)])[:-1], axis=1)
        windows = np.lib.stride_tricks.sliding_window_view(rows, length, axis=1).swapaxes(0, 1)
        return _shares(by_series, windows, picks, horizon)

    def compute_shifted_total(start: int, offsets: np.ndarray) -> np.ndarray:
        stretch = values[:, start : start + length + lags]
        return totals(compute_shares(np.array([*map(np.roll, stretch, offsets)])))[0]

    tasks: list[Callable[[], np.ndarray]] = [
        partial(compute_shares, values[:, start : start + _WINDOWS_PER_TASK + length + lags - 1])
        for start in range(0, n_windows, _WINDOWS_PER_TASK)
    ]
    window_task_count = len(tasks)
    shifts = _draw_shifts(values.shape, length + lags, n_shifts, seed)
    tasks += [partial(compute_shifted_total, *shift) for shift in shifts]
    with progress(len(tasks), "Connectedness", placement.verbose) as advance:
        outputs = run_tasks(lambda task: task(), tasks, n_cores(), advance)
    shares = np.concatenate(outputs[:window_task_count])
    apart = np.reshape(outputs[window_task_count:], (n_shifts, *picks.shape[:-1]))

    lost = np.count_nonzero(np.isnan(totals(shares)))
    note = (
        f"{lost:,} of the {totals(shares).size:,} totals are NaN: in those windows a series hardly "
        "varies, or is fitted perfectly."
    )
    emit_warning(note * bool(lost))
    return {
        "names": names,
        "dates": pd.Index(index[lags + length - 1 :]),
        "shares": shares,
        "shifted_totals": apart,
        "lags": lags,
        "horizon": horizon,
        "window": length,
        "seed": seed,
        "notes": (note,) * bool(lost),
    }


def _regression_rows(values: np.ndarray, lags: int) -> np.ndarray:
    """Return a row of ones, the (k, n) series at each lag from the first, and the series now."""
    n_obs = values.shape[1] - lags
    earlier = (values[:, lags - lag :][:, :n_obs] for lag in (*range(1, lags + 1), 0))
    return np.vstack([np.ones(n_obs), *earlier])


def _draw_shifts(
    shape: tuple[int, ...], length: int, count: int, seed: int
) -> list[tuple[int, np.ndarray]]:
    """Return the first row of `count` evenly spaced stretches, and each series' circular offset."""
    rng, (k, row_count), shifts = np.random.default_rng(seed), shape, []
    for start in np.linspace(0, row_count - length, count).astype(int):
        offsets = ((rng.permutation(k) + rng.uniform(0, 0.8, k)) * length / k).astype(int)
        shifts.append((start, offsets - offsets[0]))
    return shifts


def _shares(
    params: list[np.ndarray], windows: np.ndarray, picks: np.ndarray, horizon: int
) -> np.ndarray:
    """Return the (W, cells..., to, from) shares, in percent.

    With Σ = U'U/n from the residuals, not centred, and the moving-average matrices A_h, the share
    to i from j is proportional to Σ_h (A_h·Σ)_ij² / Σ_jj.

    Args:
        params: For each series, its (W, levels, p) coefficients.
        windows: The (W, p + k, n) `_regression_rows` of each window.
        picks: As in `_fields`.
        horizon: How many of the A_h to sum over.
    """
    k, cells = len(params), picks.reshape(-1, len(params))
    chosen = np.stack([own[:, levels] for own, levels in zip(params, cells.T, strict=True)], axis=2)
    chosen[np.isnan(chosen).any(axis=-1)] = np.nan
    to_residuals = np.concatenate([-chosen, np.broadcast_to(np.eye(k), (*chosen.shape[:3], k))], -1)
    covariance = (
        to_residuals @ (windows @ windows.mT)[:, None] @ to_residuals.mT / windows.shape[-1]
    )
    # The windows and cells go last, where small products are quick.
    covariance, slopes = (
        np.ascontiguousarray(np.moveaxis(a, (2, 3), (0, 1))) for a in (covariance, chosen[..., 1:])
    )
    variances = np.diagonal(covariance).transpose(2, 0, 1)
    recent = np.concatenate([covariance, np.zeros((slopes.shape[1] - k, *covariance.shape[1:]))])
    squares = covariance**2
    with np.errstate(all="ignore"):  # an explosive window overflows, and is NaN
        for _ in range(horizon - 1):
            response = np.einsum("il...,lj...->ij...", slopes, recent)
            recent, squares = np.concatenate([response, recent[:-k]]), squares + response**2
        squares /= np.where(variances > 1e-12, variances, np.nan)
        shares = 100 * squares / squares.sum(axis=1, keepdims=True)
    return np.moveaxis(shares, (0, 1), (2, 3)).reshape(len(windows), *picks.shape[:-1], k, k)
