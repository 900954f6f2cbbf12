"""Exact fits of several equations with the same regressors, in every rolling window."""

from collections.abc import Sequence
from itertools import pairwise

import numpy as np

from qqjax.engine.choice import Job, Placement
from qqjax.engine.solver import Solver
from qqjax.solver.design import Model
from qqjax.solver.rows import Data
from qqjax.solver.shared_design import SimplexState, initialize_state, solve_lanes

_BATCH_ENTRIES = 2**16  # of a (lanes, rows) array: enough to amortise NumPy's calls, and in cache
_MAX_ENTRIES = 2**21  # which bounds the memory on long samples


def fit_equations(
    design: np.ndarray,
    responses: np.ndarray,
    grids: Sequence[np.ndarray],
    window: int,
    placement: Placement,
) -> np.ndarray:
    """Return the (W, L, p) coefficients in each window, NaN where one is not identified.

    Args:
        design: (p, n), with a row of ones first.
        responses: (k, n), standardised.
        grids: The quantiles of each response. The L fits are these grids, concatenated.
        window: The rows in a window.
        placement: Where the general solver runs, for the fits that `solve_lanes` cannot verify.
    """
    equations = np.repeat(np.arange(len(grids)), [len(grid) for grid in grids])
    quantiles, size = np.concatenate(grids), max(_MAX_ENTRIES // design.shape[1], 1)
    eigenvalues, eigenvectors = np.linalg.eigh(design @ design.T / design.shape[1])
    whitening = eigenvectors / np.sqrt(np.maximum(eigenvalues, 1e-8))
    whitened = design.T @ whitening
    chunks = [
        _slide_window(whitened, responses[equations[lanes]], quantiles[lanes], window)
        for lanes in (slice(start, start + size) for start in range(0, len(quantiles), size))
    ]
    params = np.concatenate(chunks, axis=1) @ whitening.T

    for start in np.flatnonzero(np.isnan(params).any(axis=(1, 2))):
        rows = slice(start, start + window)
        for equation in np.unique(equations[np.isnan(params[start, :, 0])]):
            data = Data(
                responses[equation, rows], None, design[1:, rows], design[:0, rows], np.ones(window)
            )
            engine = placement.engine(
                Job(window, len(design), 1, len(grids[equation]), 1, 0, exact=True)
            )
            solver = Solver(data, Model("global", 1), engine)
            fit = solver.estimate(grids[equation], np.array([0.5]), 1.0, 0, 0, refits=False)
            params[start, equations == equation] = fit.params[:, 0]
            if np.isnan(fit.params).any(axis=-1).all():  # the design is singular for every equation
                break
    return params


def _slide_window(
    design: np.ndarray, responses: np.ndarray, quantiles: np.ndarray, window: int
) -> np.ndarray:
    """Return the (W, L, p) fits to an (n, p) design, NaN where they are not verified.

    A batch is a few consecutive windows, which all start from the last vertices of the one before.
    """
    lane_count, window_count = len(responses), len(design) - window + 1
    batch_size = int(np.clip(_BATCH_ENTRIES // (lane_count * window), 1, 64))
    params = np.empty((window_count, lane_count, design.shape[1]))
    state = initialize_state(design[:window], responses[:, :window], quantiles)
    bounds = [0, *range(1, window_count, batch_size), window_count]
    for first, stop in pairwise(bounds):
        origin = max(first - 1, 0)  # the first row of the window that `state` solves
        rows, count = slice(origin, stop - 1 + window), stop - first
        offsets = np.arange(rows.stop - origin) - np.arange(first - origin, stop - origin)[:, None]
        row_mask = ((offsets >= 0) & (offsets < window)).repeat(lane_count, axis=0)
        lanes = np.tile(np.arange(lane_count), count)
        solved, is_optimal = solve_lanes(
            design[rows], responses[lanes, rows], quantiles[lanes], row_mask, state.take(lanes)
        )
        found = np.where(is_optimal[:, None], solved.params, np.nan)
        params[first:stop] = found.reshape(count, lane_count, -1)

        last, is_failed = (
            SimplexState(*(a[-lane_count:] for a in solved)),
            ~is_optimal[-lane_count:],
        )
        state = last._replace(basis=last.basis - (stop - 1 - origin))
        if is_failed.any():
            rows = slice(stop - 1, rows.stop)
            fresh = initialize_state(design[rows], responses[is_failed, rows], quantiles[is_failed])
            for array, values in zip(state, fresh, strict=True):
                array[is_failed] = values
    return params
