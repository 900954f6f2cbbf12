"""Fixed effects as shifts of y, removed by least squares before any quantile is fitted.

This is the first step of Canay (2011). Its cost does not grow with the number of levels.
"""

from dataclasses import dataclass

import numpy as np

from qqjax.inputs.columns import Terms
from qqjax.inputs.messages import listing

_PIECES, _ROWS_FOR_A_PIECE = 5, 20
_TOLERANCE, _MOST_SWEEPS = 1e-11, 20_000
_ABSORBED = 1e-7  # of a regressor's spread: with less left, the effects hold all of it


@dataclass(frozen=True, eq=False)
class Effects:
    """Some labellings of the rows, each of whose levels shifts y."""

    names: tuple[str, ...]
    codes: np.ndarray  # (F, n), from 0

    @property
    def n_levels(self) -> int:
        """How many shifts are free."""
        return int(self.codes.max(axis=1).sum()) + 1

    def shifts(self, values: np.ndarray, weights: np.ndarray) -> np.ndarray:
        """Return the weighted least-squares fit of (m, n) values on the levels, less its mean."""
        centred = values - (values @ weights / weights.sum())[:, None]
        left, totals = centred.copy(), [np.bincount(codes, weights) for codes in self.codes]
        for row in left:
            size = np.abs(row).max()
            for _ in range(_MOST_SWEEPS):
                for codes, total in zip(self.codes, totals, strict=True):
                    means = np.bincount(codes, weights * row) / total
                    row -= means[codes]
                if len(totals) == 1 or np.abs(means).max() <= _TOLERANCE * size:
                    break
            else:
                raise ValueError(
                    f"The fixed effects of {listing(self.names)} cannot be told apart: too few "
                    "rows link their levels. Drop one of them."
                )
        return centred - left

    def absorbs(self, groups: np.ndarray) -> bool:
        """Tell whether the effects take up any shift that is common to each of some groups."""
        pairs = (np.unique(codes * (groups.max() + 1) + groups) for codes in self.codes)
        return any(
            len(own) == codes.max() + 1 for own, codes in zip(pairs, self.codes, strict=True)
        )


class FirstStep:
    """The weighted regression of y on the effects and on a flexible function of the regressors.

    A straight line would leave the bend of a curved surface in the effects of the units whose x
    is high or low, and so flatten the surface.

    Args:
        effects: The levels.
        regressors: Shape (p, n). The first `n_curved` get a quadratic spline.
        weights: Shape (n,).
    """

    def __init__(
        self, effects: Effects, regressors: np.ndarray, n_curved: int, weights: np.ndarray
    ) -> None:
        self.effects, self.weights = effects, weights
        spare = len(weights) - effects.n_levels
        pieces = min(_PIECES, spare // (_ROWS_FOR_A_PIECE * max(n_curved, 1)))
        curves = (bends(row, pieces).T for row in regressors[: n_curved * bool(pieces)])
        basis = np.vstack([regressors, *curves])
        basis = basis - (basis @ weights / weights.sum())[:, None]
        spreads = np.sqrt(basis**2 @ weights)
        basis = basis[spreads > 0] / spreads[spreads > 0, None]
        self.between = effects.shifts(basis, weights)
        self.within = basis - self.between
        # The basis has unit size, so one threshold tells what the effects leave of it from
        # rounding.
        sizes, axes = np.linalg.eigh((self.within * weights) @ self.within.T)
        self.inverse = (axes / np.where(sizes > 1e-12, sizes, np.inf)) @ axes.T

    def split(self, y: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Return each row's effect, and its residual. The effects average to zero."""
        [means], weights = self.effects.shifts(y[None], self.weights), self.weights
        within = y - means - y @ weights / weights.sum()
        slopes = self.inverse @ (self.within @ (weights * within))
        return means - slopes @ self.between, within - slopes @ self.within

    def pulls(self, sums: np.ndarray) -> np.ndarray:
        """Return how each y moves the (m, n) weighted `sums` of the effects, as (m, n)."""
        through_slopes = (sums * self.weights) @ self.between.T @ self.inverse @ self.within
        return (self.effects.shifts(sums, self.weights) - through_slopes) * self.weights


def bends(values: np.ndarray, pieces: int = _PIECES) -> np.ndarray:
    """Return the (n, pieces) columns that turn a line in `values` into a quadratic spline."""
    beyond = (values[:, None] - np.quantile(values, np.arange(pieces) / pieces)).clip(min=0)
    return (beyond / max(beyond.max(), np.finfo(float).tiny)) ** 2


def alone(labellings: list[np.ndarray], keep: np.ndarray) -> np.ndarray:
    """Mark the kept rows that have a level to themselves, whose effect would fit them perfectly."""
    left = keep.copy()
    while True:
        before = np.count_nonzero(left)
        for labels in labellings:
            codes = labels[left].astype(np.intp)
            left[left] = np.bincount(codes)[codes] > 1
        if np.count_nonzero(left) == before:
            return keep & ~left


def check_not_absorbed(effects: Effects, terms: Terms, weights: np.ndarray) -> None:
    """Refuse variables that the effects explain wholly, alone or in a combination."""
    values = np.array([own for _, own in terms])
    values = values - (values @ weights / weights.sum())[:, None]
    values /= np.sqrt(values**2 @ weights)[:, None]
    within = (values - effects.shifts(values, weights)) * np.sqrt(weights)
    _, sizes, directions = np.linalg.svd(np.linalg.qr(within.T, mode="r"))
    involved = np.linalg.norm(directions[: len(sizes)][sizes < _ABSORBED], axis=0) > 1e-3
    if names := [repr(name) for (name, _), flag in zip(terms, involved, strict=True) if flag]:
        subject = (
            f"{names[0]} does" if len(names) == 1 else f"A combination of {listing(names)} does"
        )
        raise ValueError(
            f"{subject} not vary within the levels of {listing(effects.names)}, so the fixed "
            "effects leave nothing of it to estimate. Drop it, or those effects."
        )
