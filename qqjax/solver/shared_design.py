"""Exact quantile regressions of many responses on one design, by a warm-started simplex on NumPy.

This serves vector autoregressions, where every equation has the same regressors and consecutive
windows have nearly the same optimal basis. `simplex` explains the algorithm. Unlike it, this one
takes a starting basis and a response for each lane, and finds a step's kinks by a partial sort.

It has no remedies for ill-conditioned rows. Instead each result is checked against the optimality
conditions of the linear program, and the caller passes any that fail to the general solver.
"""

from typing import NamedTuple

import numpy as np

from qqjax.solver.lanes import row_noise

_PLACEHOLDER = -1  # a basis slot that holds a coordinate and no row
_JITTER = 1e-9  # added to the responses, so that tied rows cannot cause a cycle
_TOLERANCE = 1e-10  # of a residual or a dual variable, with data of unit scale
_MAX_EDGE_LENGTH = 1e5  # past this, a basis is too close to singular to trust
_MIN_KINKS = 8
_SMOOTHED_STEPS = 16
_BAND_ROWS_PER_TERM = 2


class SimplexState(NamedTuple):
    """A vertex for each of L lanes."""

    params: np.ndarray  # (L, p)
    basis: np.ndarray  # (L, p) indices of the interpolated rows, or _PLACEHOLDER
    edges: np.ndarray  # (L, p, p): row j raises the fit by 1 at basis row j, and by 0 at the others

    def take(self, lanes: np.ndarray) -> "SimplexState":
        return SimplexState(*(array[lanes] for array in self))


def initialize_state(
    design: np.ndarray, responses: np.ndarray, quantiles: np.ndarray
) -> SimplexState:
    """Return starts near the optima, with no rows in their bases.

    They are least-squares fits, shifted to their quantile of the residuals and then improved by
    Barzilai–Borwein steps on a smoothed loss. A step costs less than a pivot, and saves several.

    `design` is (n, p) and spans a constant, `responses` is (L, n) and `quantiles` is (L,).
    """
    (row_count, term_count), lanes = design.shape, np.arange(len(responses))[:, None]
    projection = design @ np.linalg.pinv(design.T @ design, hermitian=True)
    params = responses @ projection
    ascending = np.sort(responses - params @ design.T, axis=1)
    half_count = _BAND_ROWS_PER_TERM * term_count / 2
    ranks = quantiles[:, None] * row_count + np.array([-half_count, 0, half_count])
    lower, centre, upper = ascending[lanes, ranks.clip(0, row_count - 1).astype(int)].T[..., None]
    params += centre * projection.sum(axis=0)

    widths = np.maximum(upper - lower, _JITTER)
    scaled = ((responses - params @ design.T) / widths).astype(np.float32)
    design_t, projection = design.T.astype(np.float32), projection.astype(np.float32)
    moves, previous = np.zeros((2, *params.shape), np.float32)
    step_size = first_step_size = np.float32(row_count / half_count / 2)
    for iteration in range(_SMOOTHED_STEPS):
        residuals = np.subtract(scaled, product := moves @ design_t, out=product)
        descent = residuals.clip(-0.5, 0.5, out=residuals) @ projection
        descent += (quantiles[:, None] - 0.5) * projection.sum(axis=0)
        if iteration:
            change = previous - descent
            curvature = (change * change).sum(axis=1, keepdims=True) + np.float32(1e-30)
            step_size = step_size * (previous * change).sum(axis=1, keepdims=True) / curvature
            step_size = step_size.clip(first_step_size / 30, first_step_size * 3)
        moves += step_size * descent
        previous = descent
    edges = np.tile(np.eye(term_count), (len(lanes), 1, 1))
    return SimplexState(params + widths * moves, np.full(params.shape, _PLACEHOLDER), edges)


def solve_lanes(
    design: np.ndarray,
    responses: np.ndarray,
    quantiles: np.ndarray,
    row_mask: np.ndarray,
    start: SimplexState,
) -> tuple[SimplexState, np.ndarray]:
    """Minimise each lane's check loss over its rows.

    Args:
        design: (n, p), roughly whitened.
        responses: (L, n), of unit scale.
        quantiles: (L,) levels θ.
        row_mask: (L, n), True for the rows of a lane. Its starting basis may hold others.
        start: The vertices to start from.

    Returns:
        The final vertices, and the (L,) mask of those that are verified to be optimal.
    """
    jitter = _JITTER * row_noise(np.arange(len(design)), np.float64)
    basis, edges = start.basis.copy(), start.edges.copy()
    # A start moves onto the jittered responses of its basis.
    gaps = responses - start.params @ design.T + jitter
    offsets = np.where(basis == _PLACEHOLDER, 0, np.take_along_axis(gaps, basis, 1))
    residuals = gaps - _combine_edges(offsets, edges) @ design.T
    scores = (quantiles[:, None] - (residuals < 0)) * row_mask
    with np.errstate(all="ignore"):
        _pivot_until_optimal(design, quantiles, row_mask, residuals, scores, basis, edges)
        # One Newton–Schulz step removes the rounding that the pivots left in the inverse.
        defect = np.eye(design.shape[1]) - edges @ design[basis].mT
        edges += defect @ edges
        params = _combine_edges(np.take_along_axis(responses, basis, 1), edges)
        residuals = responses - params @ design.T
        # A tied row keeps the side that the jitter gave it. Either side is a valid subgradient.
        is_below = np.where(abs(residuals) < _TOLERANCE, scores, residuals) < 0
        scores = (quantiles[:, None] - is_below) * row_mask
        np.put_along_axis(scores, basis, 0, 1)
        slopes = (edges @ (scores @ design)[..., None])[..., 0]
        is_optimal = (
            ((basis != _PLACEHOLDER) & np.take_along_axis(row_mask, basis, 1)).all(axis=1)
            & (abs(defect).max(axis=(1, 2)) < 1e-7)
            & (abs(np.take_along_axis(residuals, basis, 1)) < _TOLERANCE).all(axis=1)
            & (abs(slopes + quantiles[:, None] - 0.5) < 0.5 + 10 * _TOLERANCE).all(axis=1)
        )
    return SimplexState(params, basis, edges), is_optimal


def _pivot_until_optimal(
    design: np.ndarray,
    quantiles: np.ndarray,
    row_mask: np.ndarray,
    residuals: np.ndarray,
    scores: np.ndarray,
    basis: np.ndarray,
    edges: np.ndarray,
) -> None:
    """Pivot along steepest edges, and write the final `scores`, `basis` and `edges` in place.

    A row outside the mask or in the basis has score 0 and residual ∞, so no step reaches it.
    """
    (row_count, term_count), outputs = design.shape, (scores, basis, edges)
    is_counted = (basis != _PLACEHOLDER) & np.take_along_axis(row_mask, basis, 1)
    lanes, slots = np.nonzero(is_counted)
    residuals[~row_mask] = np.inf
    residuals[lanes, basis[lanes, slots]], scores[lanes, basis[lanes, slots]] = np.inf, 0
    active, levels = np.arange(len(basis)), quantiles[:, None]
    design_t, kink_count = np.ascontiguousarray(design.T), int(np.sqrt(row_count))
    gradients = scores @ design  # minus the gradient of the loss of the rows outside the basis
    for _ in range(100 + 30 * term_count):
        # Raising the fit along an edge lowers the other rows' loss at this slope.
        slopes = (edges @ gradients[..., None])[..., 0]
        descents = abs(slopes) - is_counted * abs((slopes > 0) - levels)
        lengths = np.sqrt(np.einsum("lsp,lsp->ls", edges, edges))
        # A slot without a counted row has to be filled, even where its edge is flat.
        merits = np.where(is_counted, descents - _TOLERANCE, descents + _TOLERANCE) / lengths
        is_running = (merits.max(axis=1) > 0) & (lengths.max(axis=1) < _MAX_EDGE_LENGTH)
        if not is_running.all():
            for output, array in zip(outputs, (scores, basis, edges), strict=True):
                output[active[~is_running]] = array[~is_running]
            if not is_running.any():
                return
            active, levels, residuals, scores, basis, edges, is_counted = (
                array[is_running]
                for array in (active, levels, residuals, scores, basis, edges, is_counted)
            )
            gradients, slopes, descents, merits = (
                array[is_running] for array in (gradients, slopes, descents, merits)
            )

        lanes, slots = np.arange(len(active)), merits.argmax(axis=1)
        sides = np.where(slopes[lanes, slots] > 0, 1.0, -1.0)
        directions = sides[:, None] * edges[lanes, slots]
        rates = directions @ design_t
        kinks, is_ahead = _find_nearest_kinks(rates, residuals, min(kink_count, row_count))
        kink_rates = rates.take(kinks) * is_ahead
        # The step ends at the kink where the loss stops falling, or else at the last one found.
        is_crossed = np.cumsum(abs(kink_rates), axis=1) < descents[lanes, slots, None]
        stops = np.minimum(is_crossed.sum(axis=1), is_ahead.sum(axis=1) - 1)
        is_crossed = np.arange(kinks.shape[1]) < stops[:, None]
        entering, pivots = kinks[lanes, stops], kink_rates[lanes, stops]
        kink_count = max(_MIN_KINKS, int(4 * stops.mean()))

        steps = residuals.take(entering) / pivots
        rates *= steps[:, None]
        residuals -= rates
        changes = -np.sign(kink_rates) * is_crossed
        changes[lanes, stops] = -scores.take(entering)
        scores.put(kinks, scores.take(kinks) + changes)
        gradients += (changes[:, None] @ design[kinks % row_count])[:, 0]
        released = np.flatnonzero(is_counted[lanes, slots])
        rows = basis[released, slots[released]]
        residuals[released, rows] = -(sides * steps)[released]
        scores[released, rows] = levels[released, 0] - (sides[released] > 0)
        gradients[released] += scores[released, rows, None] * design[rows]
        rows = entering % row_count
        residuals[lanes, rows] = np.inf
        basis[lanes, slots], is_counted[lanes, slots] = rows, True
        new_edges = directions / pivots[:, None]
        edges -= np.einsum("ls,lp->lsp", (edges @ design[rows, :, None])[..., 0], new_edges)
        edges[lanes, slots] = new_edges
    outputs[2][active] = np.nan


def _find_nearest_kinks(
    rates: np.ndarray, residuals: np.ndarray, count: int
) -> tuple[np.ndarray, np.ndarray]:
    """Return the flat (L, count) indices of the first rows that each step meets, in order.

    Also returns which of those lie ahead at all. The keys are the bits of 1/distance with the
    row index in the lowest ones, since sorting integers is several times faster than `argsort`.
    """
    row_count = rates.shape[1]
    index_mask = (1 << row_count.bit_length()) - 1
    keys = (rates / residuals).view(np.int64)
    keys &= ~index_mask
    keys |= np.arange(row_count)
    keys.partition(row_count - count, axis=1)
    keys = np.sort(keys[:, -count:], axis=1)[:, ::-1]
    return (keys & index_mask) + row_count * np.arange(len(keys))[:, None], keys > index_mask


def _combine_edges(coefficients: np.ndarray, edges: np.ndarray) -> np.ndarray:
    return (coefficients[:, None] @ edges)[:, 0]
