"""Tests about a whole surface, and contrasts of its regions."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
from scipy import special

from qqjax.inference.estimates import Estimates, exceedance
from qqjax.inference.pooling import Tamed, pooled, thirds

# Each null hypothesis, completing "the coefficient is ...".
HYPOTHESES = {
    "zero": "zero in every cell",
    "constant": "the same in every cell",
    "constant_in_y": "the same at every quantile of {y}",
    "constant_in_x": "the same at every quantile of {x}",
    "symmetry_in_y": "the same at quantiles q and 1 - q of {y}",
    "symmetry_in_x": "the same at quantiles q and 1 - q of {x}",
}

# The axes along which each null hypothesis takes the surface to be flat, or mirrored.
_AXES = {"constant": (-2, -1), "constant_in_y": (-2,), "constant_in_x": (-1,)}
_MIRRORS = {"symmetry_in_y": -2, "symmetry_in_x": -1}

# How likely each pattern along an axis is taken to be: a level, a trend, a bend, and each third.
_PRIOR = np.array([1, 0.35, 0.04, 0.05, 0.02, 0.05])
SHARPNESS = 0.4  # ½·v / (1 + v), for a pattern whose score has a prior variance of v = 4
_PEAK_SHARE = 0.2  # of a test's level, at which single cells are tested by Bonferroni's bound

# One quantile, an inclusive (low, high) range, or None for all.
Span = float | Sequence[float] | None


@dataclass(frozen=True)
class SurfaceTest:
    """A test of one hypothesis about a whole surface.

    Attributes:
        name: The name that was asked for.
        hypothesis: The null hypothesis, in words.
        statistic: How far the estimates depart from it, on the scale of a normal score; NaN if the
            grid has nothing to test.
        p_value: The chance of departing as far, if it holds.
        withheld: Why the p-value is NaN, where the data cannot support one; otherwise "".
    """

    name: str
    hypothesis: str
    statistic: float
    p_value: float
    withheld: str = ""


@dataclass(frozen=True)
class Contrast:
    """The mean of a surface over a region, or the difference of two, with a 95% interval."""

    estimate: float
    std_error: float
    statistic: float
    p_value: float
    lower: float
    upper: float

    @classmethod
    def of(cls, one: Estimates) -> "Contrast":
        """Return the figures of a family with one member."""
        figures = one.value, one.std_error, one.t_value, one.p_value, *one.conf_int()
        return cls(*(figure.item() for figure in figures))


def surface_test(
    name: str, surface: Estimates, tamed: Tamed, levels: tuple[np.ndarray, np.ndarray]
) -> tuple[float, float]:
    """Return the statistic and p-value of one of `HYPOTHESES`, on the cells that have errors.

    The statistic averages the evidence for 36 broad patterns, as a Bayes factor would. A peak that
    is too narrow for them is left to the cell that departs most.

    Args:
        name: The null hypothesis.
        surface: The (Θ, T) cells.
        tamed: Their `tamed_draws`.
        levels: The θ and the τ.
    """
    usable = np.isfinite(surface.std_error)
    # The outer θ are the noisiest, and the more so the heavier the tails.
    taper = (levels[0] * (1 - levels[0]))[:, None] ** 0.25 * usable
    weights = np.einsum("ai,bj->abij", *map(_patterns, levels)).reshape(-1, *usable.shape) * taper
    cells = surface
    if name in _AXES:
        cells, total = _less_mean(surface, _AXES[name]), taper.sum(_AXES[name], keepdims=True)
        weights -= taper * weights.sum(_AXES[name], keepdims=True) / np.where(total > 0, total, 1)
    elif name in _MIRRORS:
        axis = _MIRRORS[name]
        mirror = _mirror(levels[axis])
        cells = _less_mirror(surface, mirror, axis)
        weights = (weights - weights.take(mirror, axis)) * (usable & usable.take(mirror, axis))
    live = np.abs(weights).sum(axis=(1, 2)) > 1e-6
    if not live.any():
        return np.nan, np.nan
    patterns = pooled(surface, tamed, weights[live])
    prior = np.outer(_PRIOR, _PRIOR).ravel()[live][np.isfinite(patterns.std_error)]
    if not len(prior):
        return np.nan, np.nan
    observed, drawn = (SHARPNESS * scores**2 for scores in (patterns.scores, patterns.drawn_scores))
    evidence = special.logsumexp(observed, b=prior / prior.sum())
    broad = exceedance(np.log(np.exp(drawn) @ prior / prior.sum()), evidence)
    each = cells.p_value[np.isfinite(cells.p_value)]
    peak = each.min() * len(each) / _PEAK_SHARE if len(each) else 1
    return float(np.sqrt(max(evidence, 0) / SHARPNESS)), float(min(broad, peak))


def equal_rows_test(estimates: Estimates) -> tuple[float, float]:
    """Test that each column of (Θ, p) estimates is flat, by their mean square departure."""
    departures = _less_mean(estimates, (-2,))
    observed, drawn = departures.scores, departures.drawn_scores
    if not observed.size:
        return np.nan, np.nan
    p_value = exceedance(np.einsum("bm,bm->b", drawn, drawn), observed @ observed)
    return float(np.sqrt(np.mean(observed**2))), float(p_value)


def joint_test(departures: Estimates) -> tuple[float, float]:
    """Return the sup-t statistic and its p-value, for the null that all members are zero."""
    observed = departures.scores
    if not observed.size:
        return np.nan, np.nan
    return float(observed.max()), float(np.nanmin(departures.p_value_adjusted))


def region_mask(
    levels: tuple[np.ndarray, np.ndarray], spans: Sequence[Span], name: str
) -> np.ndarray:
    """Return the (Θ, T) mask of the cells that a pair of spans covers."""
    if not isinstance(spans, tuple | list) or len(spans) != 2:
        raise TypeError(
            f"{name} must be a pair (quantiles of y, quantiles of x), such as (0.5, 0.1) or "
            f"(None, (0, 0.2)), not {spans!r}."
        )
    rows = select(levels[0], spans[0], f"{name}'s quantile of y")
    return rows[:, None] & select(levels[1], spans[1], f"{name}'s quantile of x")


def select(grid: np.ndarray, span: Span, name: str) -> np.ndarray:
    """Return the mask of the quantiles of `grid` that a span covers."""
    bounds = np.atleast_1d(np.asarray((0, 1) if span is None else span, dtype=float))
    if bounds.shape not in {(1,), (2,)}:
        raise ValueError(f"{name} must be one quantile, a (low, high) range or None, not {span!r}.")
    mask = (grid >= bounds.min() - 1e-9) & (grid <= bounds.max() + 1e-9)
    if not mask.any():
        fitted = np.array2string(grid, separator=", ", threshold=20, max_line_width=200)
        raise ValueError(f"{name} = {span!r} matches none of the fitted quantiles, {fitted}.")
    return mask


def _patterns(levels: np.ndarray) -> np.ndarray:
    """Return the (6, L) patterns along one axis, in the order of `_PRIOR`."""
    trend = levels - levels.mean()
    return np.vstack([np.ones_like(trend), trend, trend**2 - np.mean(trend**2), thirds(levels)])


def _less_mean(surface: Estimates, axes: tuple[int, ...]) -> Estimates:
    """Return each cell less the precision-weighted mean along `axes`."""
    usable = np.isfinite(surface.std_error)
    precision = np.where(usable, surface.std_error, np.inf) ** -2.0
    total = precision.sum(axes, keepdims=True)
    share = precision / np.where(total > 0, total, 1)
    value = np.where(usable, surface.value, 0)
    testable = usable & (usable.sum(axes, keepdims=True) > 1)
    return Estimates(
        surface.value - (share * value).sum(axes, keepdims=True),
        _draws_less_mean(surface.draws, value, share, axes=axes),
        np.where(testable, surface.degrees_of_freedom, np.nan),
    )


def _draws_less_mean(draws: Any, value: Any, share: Any, axes: tuple) -> Any:
    # A failed draw of one cell stands at that cell's estimate in the mean of the others.
    filled = np.where(np.isnan(draws), value, draws)
    filled *= share
    return draws - filled.sum(axes, keepdims=True)


def _mirror(levels: np.ndarray) -> np.ndarray:
    """Return the place of each level's mirror image 1 − q, or its own if the grid lacks that."""
    mirrored = np.isclose(levels[:, None] + levels, 1, rtol=0, atol=1e-9)
    return np.where(mirrored.any(axis=1), mirrored.argmax(axis=1), np.arange(len(levels)))


def _less_mirror(surface: Estimates, mirror: np.ndarray, axis: int) -> Estimates:
    """Return the difference within each pair of cells that mirror each other."""
    first = np.flatnonzero(np.arange(len(mirror)) < mirror)
    second = mirror[first]
    freedom = np.where(np.isfinite(surface.std_error), surface.degrees_of_freedom, np.nan)
    return Estimates(
        _differences(surface.value, first, second, axis=axis),
        _differences(surface.draws, first, second, axis=axis),
        np.minimum(freedom.take(first, axis), freedom.take(second, axis)),
    )


def _differences(values: Any, first: Any, second: Any, axis: int) -> Any:
    after = [slice(None)] * (-1 - axis)
    return values[..., first, *after] - values[..., second, *after]
