"""Least squares, plain and on winsorized residuals: the fits under row counts, and their draws.

`benchmarks/linearized_estimators.py` derives the threshold, and compares the two kinds of draws.
"""

import numpy as np

from qqjax.engine.counts import Scheme, count_chunks, draw_row_counts, drawn_sums
from qqjax.inference.counted import orthonormalise
from qqjax.inputs.regression import Regression
from qqjax.solver.linalg import unpacked, upper_triangle

_BLOCK_ENTRIES = 2**16  # of the products of pairs of terms, in one block of rows
_MAX_LEVERAGE = 0.05  # that of a dummy with 20 rows. A few probes can miss a rarer one
_PROBE_COUNT = 8
# The root mean square gap between refitted and linearized probe draws, in standard errors.
_MAX_PROBE_ERROR = 0.15


class WinsorizedFit:
    """Both fits, in coordinates where the sample's X'WX is the identity.

    Attributes:
        params: (2, p) the OLS and the winsorized estimates.
        moves: (n,) how far winsorizing moves each residual.
    """

    def __init__(self, regression: Regression, shares: tuple[float, float]) -> None:
        sample = regression.sample
        scales = np.sqrt(sample.weights)
        orthonormal, self.back = orthonormalise(regression.design(), scales)
        self.design, self.weights = orthonormal / scales[:, None], sample.weights
        # Every fit is found as a change from the sample's OLS, which keeps y's offset out of it.
        self.start = orthonormal.T @ (scales * sample.y)
        self.residuals = sample.y - self.design @ self.start
        if np.abs(self.residuals).max() <= 1e-13 * np.abs(sample.y).max():
            self.residuals[:] = 0  # a perfect fit, whose rounding is no sampling error
        self.levels = np.array([shares[0], 1 - shares[1]])
        [self.params], [self.moves] = self._fit_counts(np.ones((1, len(sample.y)), np.uint8))

    def refit_draws(self, scheme: Scheme, n_draws: int) -> np.ndarray:
        """Return (B, 2, p) draws that each repeat the whole procedure."""
        chunks = count_chunks(scheme, len(self.design), n_draws, 2)
        return np.concatenate([self._fit_counts(counts)[0] for counts in chunks])

    def linearize_draws(self, scheme: Scheme, n_draws: int, forced: bool) -> np.ndarray | None:
        """Return (B, 2, p) first-order draws; unless `forced`, None where refits would differ.

        A few draws are refitted as probes, among them those that move each clipping quantile
        furthest. They detect very heavy tails, tied residuals, and a gap at a clipping quantile.
        """
        if not forced and (self.weights * (self.design**2).sum(axis=1)).max() > _MAX_LEVERAGE:
            return None
        draws, quantile_shifts = self._expand_draws(scheme, n_draws)
        if forced:
            return draws
        extremes = [*quantile_shifts.argmin(axis=0), *quantile_shifts.argmax(axis=0)]
        probes = [*dict.fromkeys([*extremes, *range(n_draws)])][:_PROBE_COUNT]
        all_counts = (draw_row_counts(scheme, len(self.design), int(index)) for index in probes)
        refits = np.concatenate([self._fit_counts(counts)[0] for counts in all_counts])
        squared_errors = ((refits - draws[probes]) ** 2).mean(axis=0)
        return draws if (squared_errors <= _MAX_PROBE_ERROR**2 * draws.var(axis=0)).all() else None

    def _expand_draws(self, scheme: Scheme, n_draws: int) -> tuple[np.ndarray, np.ndarray]:
        """Return the (B, 2, p) first-order draws, and their (B, 2) shifts of the quantiles.

        With S[v] = Σ (c − 1)·w·x·v, residuals r, and g = Σ w·x·clip(r), OLS moves by d = S[r]. The
        winsorized fit moves by

            S[clip(r) − x'g] + Σ_q Σ_{r beyond q} w·x·(x'd + Δq)

        over the two clipping quantiles q. Δq is the shift that the counts give the quantile of the
        fixed residuals, less the mean of x'd over the rows near q.
        """
        design, residuals, n_obs = self.design, self.residuals, len(self.design)
        weighted, clipped = design.T * self.weights, residuals + self.moves
        second_residuals = clipped - design @ (weighted @ clipped)
        sides = np.flatnonzero(self.levels != [0, 1])
        order = np.argsort(residuals) if len(sides) else np.arange(0)
        hits = np.zeros((2, n_obs))
        for side in sides:
            hits[side, order[: int(self.levels[side] * (n_obs - 1)) + 1]] = 1
        hits -= hits.mean(axis=1, keepdims=True)
        scores = np.vstack([weighted * residuals, weighted * second_residuals, hits / n_obs])
        sums = drawn_sums(scheme, [scores], n_draws)[:, 0]
        first, second, excess_fractions = np.split(sums, [len(weighted), -2], axis=1)
        shifts = np.zeros((n_draws, 2))
        for side in sides:
            position, ascending = self.levels[side] * (n_obs - 1), residuals[order]
            positions = np.append(position, position - n_obs * excess_fractions[:, side])
            quantiles = np.interp(positions, np.arange(n_obs), ascending)
            shifts[:, side] = quantiles[1:] - quantiles[0]
            # Four standard errors of the quantile's rank.
            reach = 4 * np.sqrt(position * (1 - self.levels[side])) + 1
            nearby = order[max(int(position - reach), 0) : int(position + reach) + 1]
            beyond = self.moves < 0 if side else self.moves > 0
            tail = weighted[:, beyond]
            second += first @ (tail @ design[beyond])
            second += np.outer(shifts[:, side] - first @ design[nearby].mean(axis=0), tail.sum(1))
        return self.params + np.stack([first, second], axis=1) @ self.back.T, shifts

    def _fit_counts(self, counts: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return the (B, 2, p) OLS and winsorized fits, and how far each row moved, (B, n)."""
        weights = np.multiply(counts, self.weights, order="C")
        spectrum, axes = np.linalg.eigh(self._compute_gram_matrices(weights))
        known = spectrum > 1e-11 * spectrum[:, -1:]
        inverse = (axes / np.where(known, spectrum, np.inf)[:, None]) @ axes.mT

        def fit(outcome: np.ndarray) -> np.ndarray:
            return (inverse @ ((weights * outcome) @ self.design)[..., None])[..., 0]

        first = fit(self.residuals)
        second, moves = first, np.zeros(weights.shape)
        if self.levels.tolist() != [0, 1]:
            moves = self._compute_moves(self.residuals - first @ self.design.T, counts)
            second = first + fit(moves)
        params = (self.start + np.stack([first, second], axis=1)) @ self.back.T
        # A draw says nothing of a term that shifts along a direction without data.
        directions = self.back / np.linalg.norm(self.back, axis=1, keepdims=True)
        unknown = np.abs(directions @ (axes * ~known[:, None])).max(axis=2) > 1e-6
        return np.where(unknown[:, None], np.nan, params), moves

    def _compute_gram_matrices(self, weights: np.ndarray) -> np.ndarray:
        """Return X'WX under each row of the (B, n) `weights`, as (B, p, p)."""
        first, second = upper_triangle(self.design.shape[1])
        total, size = np.zeros((len(first), len(weights))), max(_BLOCK_ENTRIES // len(first), 64)
        for start in range(0, len(self.design), size):
            terms = np.ascontiguousarray(self.design[start : start + size].T)
            total += (terms[first] * terms[second]) @ weights[:, start : start + size].T
        return np.moveaxis(unpacked(total), 2, 0)

    def _compute_moves(self, residuals: np.ndarray, counts: np.ndarray) -> np.ndarray:
        """Return how far winsorizing at each draw's own quantiles moves its (B, n) residuals."""
        bounds = np.zeros((2, len(counts), 1))
        for draw in np.flatnonzero(counts.any(axis=1)):
            # Sorting the resample is several times faster than an argsort that carries its counts.
            ascending = np.sort(residuals[draw].repeat(counts[draw]))
            indices = np.arange(len(ascending))
            bounds[:, draw, 0] = np.interp(self.levels * indices[-1], indices, ascending)
        return residuals.clip(*bounds) - residuals
