"""Newton's method on the smoothed check loss, for many short columns with good starts, on NumPy.

`newton` visits one column at a time, so on short columns most of its time is call overhead. Here a
pass is a few batched matrix products over all columns. It has none of `newton`'s safeguards for
hard fits: a fit that does not end in a short, undamped step is left to that solver.
"""

import numpy as np

from qqjax.solver.backend import Backend
from qqjax.solver.lanes import Problem
from qqjax.solver.linalg import solve, unpacked, upper_triangle

_TOLERANCE = 3e-9  # of step² / curvature, which is about the error after the step, in widths
_FLOAT32_STEPS, _MAX_STEPS = 2, 40
_DAMPING = 1e-3  # times the identity, for a step of one width or more
_MIN_CURVATURE = 1e-5  # along the last step. Below it, the minimiser may not be unique
_TILE_ENTRIES = 2**18  # of a (columns, lanes, rows) array


def minimise_dense(
    problem: Problem,
    widths: np.ndarray,
    quantiles: np.ndarray,
    start: np.ndarray,
    active_mask: np.ndarray,
    backend: Backend,
) -> tuple[np.ndarray, np.ndarray]:
    """Return the (C, Θ, p) minimisers and the (C, Θ) mask of the fits that converged.

    Args:
        problem: Whitened columns, without counts.
        widths: (C,) smoothing widths, positive in the columns of `active_mask`.
        quantiles: (Θ,) levels θ.
        start: (C, Θ, p) starting points.
        active_mask: (C,) the columns to solve.
        backend: The NumPy back end.
    """
    term_count = start.shape[2]
    passes, identity = _DensePasses(problem, widths), np.eye(term_count)[..., None]
    solution, converged = start / widths[:, None, None], np.zeros(start.shape[:2], bool)
    columns, cells = np.nonzero(np.broadcast_to(active_mask[:, None], converged.shape))
    # Lanes lie on the last axis. `base` is the last accepted point, and `base + move` is on trial.
    base = solution[columns, cells].T
    move, descent, radius = np.zeros_like(base), np.zeros(len(columns)), np.ones(len(columns))
    for iteration in range(_MAX_STEPS):
        if not len(columns):
            break
        point, previous_length = base + move, np.sqrt((move * move).sum(axis=0))
        is_rough = iteration < _FLOAT32_STEPS
        dtype = np.float32 if is_rough else np.float64
        pull, hessian = passes.compute_derivatives(point, columns, quantiles[cells], dtype)
        damping = _DAMPING * (previous_length.clip(1e-6, 1) ** 2 if iteration else 1)
        step = solve(hessian + damping * identity, pull, 1e-6, backend)
        length, step_descent = np.sqrt((step * step).sum(axis=0)), (pull * step).sum(axis=0)
        curvature = step_descent / np.maximum(length**2, 1e-300)  # along the step
        is_done = (length**2 <= _TOLERANCE * curvature) & (not is_rough)
        done = columns[is_done], cells[is_done]
        solution[done] = (point + step)[:, is_done].T
        converged[done] = (curvature > _MIN_CURVATURE + 1000 * damping)[is_done]

        # By convexity, the slope along `move` tells whether it went too far.
        ascent = -(pull * move).sum(axis=0)
        overshot = (ascent > descent * 4 / (4 + iteration)) & (previous_length > 1e-4)
        fraction = np.where(
            overshot, (descent / (descent + ascent)).clip(0.2, 0.9), np.minimum(radius / length, 1)
        )
        radius = np.where(
            overshot, np.maximum(fraction * previous_length, 0.3), radius * (1 + (fraction < 1))
        )
        base, move = np.where(overshot, base, point), fraction * np.where(overshot, move, step)
        descent = fraction * np.where(overshot, descent, step_descent)
        running = np.flatnonzero(~is_done & np.isfinite(length))
        columns, cells = columns[running], cells[running]
        base, move, descent, radius = (a.take(running, -1) for a in (base, move, descent, radius))
    return solution * widths[:, None, None], converged


class _DensePasses:
    """The rows of all columns, with each response in units of its smoothing width."""

    def __init__(self, problem: Problem, widths: np.ndarray) -> None:
        design, (first, second) = problem.design, upper_triangle(problem.design.shape[1])
        table = np.concatenate([design, problem.table[:, -1:] / widths[:, None, None]], axis=1)
        # BLAS is up to twice as fast on these thin products if their width fills its registers.
        first, second = (
            np.resize(terms, len(terms) + -len(terms) % 8) for terms in (first, second)
        )
        terms = np.arange(design.shape[1] + -design.shape[1] % 4) % design.shape[1]
        weighted = design[:, terms] * problem.weights[:, None]
        self.weighted_sums = weighted.sum(axis=2)
        single = table.astype(np.float32), weighted.astype(np.float32)
        # The Hessian only sets the rate of convergence, so float32 is always enough for it.
        self.products = single[1][:, first] * single[0][:, second]
        self.arrays: dict[type, tuple] = {np.float32: single, np.float64: (table, weighted)}

    def compute_derivatives(
        self, points: np.ndarray, columns: np.ndarray, quantiles: np.ndarray, dtype: type
    ) -> tuple[np.ndarray, np.ndarray]:
        """Return minus the gradient, (p, lanes), and the Hessian. `columns` is ascending.

        This expands `losses.score_and_curvature`, so that its constants apply after the sums: with
        v clipped to [−1, 1], the score is θ − ½ + v·(3 − v²)/4 and the curvature ¾·(1 − v²).
        """
        table, weighted = self.arrays[dtype]
        (column_count, _, row_count), term_count = table.shape, len(points)
        counts = np.bincount(columns, minlength=column_count)
        # Columns with similar numbers of lanes share a tile, which keeps the padding small.
        order = np.argsort(-counts, kind="stable")[: np.count_nonzero(counts)]
        positions = np.empty_like(counts)
        positions[order] = np.arange(len(order))
        lanes = positions[columns], np.arange(len(columns)) - (counts.cumsum() - counts)[columns]
        mixtures = np.ones((len(order), counts.max(), term_count + 1), dtype)
        mixtures[*lanes, :-1] = -points.T
        cubes = np.empty((*mixtures.shape[:2], weighted.shape[1]))
        squares = np.empty((*mixtures.shape[:2], self.products.shape[1]))
        first = 0
        while first < len(order):
            count = counts[order[first]]
            tile = slice(first, first + max(_TILE_ENTRIES // (max(count, 8) * row_count), 1))
            indices, first = order[tile], tile.stop
            clipped = mixtures[tile, :count] @ table[indices]
            factor = np.square(clipped.clip(-1, 1, out=clipped))
            np.subtract(1, factor, out=factor)
            curvatures = factor.astype(np.float32, copy=False)
            squares[tile, :count] = curvatures @ self.products[indices].mT
            factor += 2
            factor *= clipped
            cubes[tile, :count] = factor @ weighted[indices].mT
        pull = (quantiles - 0.5) * self.weighted_sums[columns].T + 0.25 * cubes[lanes].T
        hessian = 0.75 * squares[lanes].T[: term_count * (term_count + 1) // 2]
        return np.ascontiguousarray(pull[:term_count]), unpacked(hessian)
