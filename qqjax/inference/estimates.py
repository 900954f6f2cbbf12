"""Errors, intervals and p-values for a family of estimates with joint bootstrap draws."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple

import numpy as np
from scipy import special

# In small samples the draws have heavier tails than the estimates, and their largest overstates
# the danger. Joint p-values therefore stop at Bonferroni's, times this for skewness in far tails.
_BONFERRONI_MARGIN = 2


def read_only(array: np.ndarray) -> np.ndarray:
    """Return a view that cannot be written to."""
    view = np.asarray(array).view()
    view.flags.writeable = False
    return view


def require_draws(n_draws: int, subject: str) -> None:
    """Refuse to go on without draws. `subject` is that of the message."""
    if not n_draws:
        raise ValueError(
            f"{subject} needs bootstrap draws, and this result has none. Refit with n_boot=500."
        )


class Deviations(NamedTuple):
    """The draws of m estimates, less their means."""

    centred: np.ndarray  # (m, B), with 0 for a failed draw
    n_good: np.ndarray  # how many did not fail, in the estimates' shape
    squares: np.ndarray  # their sum of squares, likewise


@dataclass(frozen=True, eq=False)
class Estimates:
    """Estimates of any shape, with draws that were made jointly.

    Pointwise inference refers estimate / std_error to Student's t. Joint inference first turns
    each t ratio into the normal score with the same p-value, so that members with different
    degrees of freedom compete on equal terms, and refers those to the largest standardised draw.

    Attributes:
        value: The estimates, NaN where there is none.
        draws: Shape (B, *value.shape), NaN where a draw failed.
        degrees_of_freedom: Broadcasts to `value`. NaN switches inference off for that member.
        withheld: Text that broadcasts to `value`: why a member's are NaN, if there is a reason.
    """

    value: np.ndarray
    draws: np.ndarray
    degrees_of_freedom: np.ndarray
    withheld: np.ndarray | str = ""

    @cached_property
    def reasons(self) -> np.ndarray:
        """Why each member's inference is withheld; "" where it is not."""
        off = np.isnan(self.degrees_of_freedom) & np.isfinite(self.value)
        return np.where(off, np.asarray(self.withheld, object), "")

    @property
    def reason(self) -> str:
        """The distinct reasons, as one phrase that can follow "because"; "" if there is none."""
        return "; and ".join(filter(None, dict.fromkeys(self.reasons.ravel())))

    @cached_property
    def deviations(self) -> Deviations:
        """The draws less their means, and their sizes."""
        centred, *sums = centre_draws(self.draws, self.value)
        return Deviations(centred, *(s.reshape(np.shape(self.value)) for s in sums))

    @cached_property
    def std_error(self) -> np.ndarray:
        """The draws' standard deviation; NaN if they do not vary or over a tenth failed."""
        if not len(self.draws):
            return read_only(np.full(np.shape(self.value), np.nan))
        _, count, squares = self.deviations
        freedom = self.degrees_of_freedom
        return read_only(compute_draw_std_error(count, squares, len(self.draws), freedom))

    @cached_property
    def t_value(self) -> np.ndarray:
        return read_only(self.value / self.std_error)

    @cached_property
    def p_value(self) -> np.ndarray:
        return read_only(2 * special.stdtr(self.degrees_of_freedom, -np.abs(self.t_value)))

    @cached_property
    def scores(self) -> np.ndarray:
        """The absolute normal scores of the members that have errors, flattened."""
        p_value = np.maximum(self.p_value[np.isfinite(self.std_error)], np.finfo(float).tiny)
        return np.abs(special.ndtri(p_value / 2))

    @property
    def drawn_scores(self) -> np.ndarray:
        """Their (B, m) absolute standardised draws."""
        usable = np.isfinite(self.std_error)
        return np.abs(self.deviations.centred[usable.ravel()].T / self.std_error[usable])

    @cached_property
    def p_value_adjusted(self) -> np.ndarray:
        """Romano and Wolf's (2005) step-down p-values, which control the family-wise error."""
        adjusted = np.full(np.shape(self.value), np.nan)
        if len(self.scores):
            bounds = _BONFERRONI_MARGIN * 2 * special.ndtr(-self.scores)
            stepped = _stepped_down(self.scores, self._maxima[0], len(self.draws), bounds)
            adjusted[np.isfinite(self.std_error)] = stepped
        return read_only(np.maximum(adjusted, self.p_value))

    @cached_property
    def _maxima(self) -> tuple[np.ndarray, np.ndarray]:
        """The `_running_maxima` of the members that have errors."""
        usable = np.isfinite(self.std_error).ravel()
        # The others come first with draws of 0, so that no shape depends on the data.
        observed = np.full(len(usable), -1.0)
        observed[usable] = self.scores
        order, errors = (
            np.argsort(observed, kind="stable"),
            np.nan_to_num(self.std_error.ravel(), nan=np.inf, posinf=np.inf),
        )
        beyond, largest = _running_maxima(
            self.deviations.centred, order, errors[order], observed[order]
        )
        return beyond[np.argsort(order)][usable], largest

    def conf_int(self, level: float = 0.95, uniform: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Return pointwise intervals, or the sup-t band that covers all members at once."""
        tail = check_confidence_level(level)
        if uniform and np.isfinite(self.std_error).any():
            tail = compute_band_tail(self._maxima[1], len(self.scores), level, special.ndtr)
        half_width = -special.stdtrit(self.degrees_of_freedom, tail) * self.std_error
        return self.value - half_width, self.value + half_width


def check_confidence_level(level: float) -> float:
    """Return the probability in each tail of an interval, after checking its `level`."""
    if not 0 < level < 1:
        hint = f" Did you mean {level / 100:g}?" if 1 < level < 100 else ""
        raise ValueError(f"level must lie between 0 and 1, not {level!r}.{hint}")
    return (1 - level) / 2


def compute_band_tail(maxima: Any, member_count: Any, level: float, normal_cdf: Callable) -> Any:
    """Return the tail probability at which pointwise intervals cover all members at once.

    Args:
        maxima: (B,) each draw's largest absolute standardised deviation, in NumPy or JAX.
        member_count: How many estimates those are the maxima of.
        level: The confidence level.
        normal_cdf: That of the same array library.
    """
    xp, tail = maxima.__array_namespace__(), check_confidence_level(level)
    # The order statistic at which `exceedance` crosses 1 − level.
    rank = int(np.ceil(level * (len(maxima) + 1) - 1e-9))
    drawn = normal_cdf(-xp.sort(maxima)[rank - 1]) if rank <= len(maxima) else 0.0
    return xp.clip(drawn, tail / (_BONFERRONI_MARGIN * member_count), tail)


def compute_draw_std_error(count: Any, squares: Any, n_draws: int, degrees_of_freedom: Any) -> Any:
    """Return `Estimates.std_error` from the sizes of `Deviations`, in NumPy or JAX."""
    xp = squares.__array_namespace__()
    usable = (squares > 0) & (count >= 0.9 * n_draws) & (degrees_of_freedom > 0)
    variance = xp.where(usable, squares, 1) / xp.maximum(count - 1, 1)
    return xp.where(usable, xp.sqrt(variance), xp.nan)


def centre_draws(draws: Any, value: Any) -> tuple[Any, Any, Any]:
    """Return the fields of `Deviations`, with the members flattened, in NumPy or JAX."""
    xp = draws.__array_namespace__()
    # Subtracting the estimate first leaves exact zeros where the draws do not vary.
    centred = xp.moveaxis(draws, 0, -1).reshape(np.size(value), len(draws)) - xp.reshape(
        value, (-1, 1)
    )
    failed = xp.isnan(centred)
    count, centred = len(draws) - xp.count_nonzero(failed, axis=1), xp.where(failed, 0, centred)
    centred -= (centred.sum(axis=1) / xp.maximum(count, 1))[:, None]
    centred *= ~failed
    return centred, count, xp.einsum("mb,mb->m", centred, centred)


def _running_maxima(drawn: Any, order: Any, sizes: Any, observed: Any) -> tuple:
    """Take (m, B) draws in an order, and their absolute values over their sizes.

    Returns:
        For each, in how many draws the largest so far reaches what was observed; and the (B,)
        largest of all.
    """
    scores = abs(drawn[order])
    scores /= sizes[:, None]
    largest = np.maximum.accumulate(scores, axis=0)
    return np.count_nonzero(largest >= observed[:, None], axis=1), largest[-1]


def step_down(observed: np.ndarray, drawn: np.ndarray) -> np.ndarray:
    """Return the family-wise p-values of (m,) statistics, from their joint (B, m) null draws."""
    order = np.argsort(observed, kind="stable")
    beyond = (np.maximum.accumulate(drawn[:, order], axis=1) >= observed[order]).sum(axis=0)
    return _stepped_down(observed, beyond[np.argsort(order)], len(drawn), np.ones(len(order)))


def _stepped_down(
    observed: np.ndarray, beyond: np.ndarray, n_draws: int, bounds: np.ndarray
) -> np.ndarray:
    """Turn the counts of `_running_maxima` into p-values that fall as the statistics rise.

    No step's p-value is more than its statistic's bound times the number of statistics still left.
    """
    order = np.argsort(observed, kind="stable")
    stepwise = (1 + beyond[order]) / (1 + n_draws)
    holm = bounds[order] * np.arange(1, len(order) + 1)
    adjusted = np.empty(len(order))
    adjusted[order] = np.maximum.accumulate(np.minimum(stepwise, holm)[::-1])[::-1]
    return adjusted


def exceedance(drawn: np.ndarray, observed: np.ndarray | float) -> np.ndarray:
    """Return the bootstrap p-value of `observed` among `drawn` (B, ...), which is never 0."""
    return (1 + np.count_nonzero(drawn >= observed, axis=0)) / (1 + len(drawn))


def part(estimates: Estimates, *where: Any) -> Estimates:
    """Return the members that an index selects, as a family of their own."""
    freedom = np.broadcast_to(estimates.degrees_of_freedom, estimates.value.shape)
    return type(estimates)(
        estimates.value[where],
        estimates.draws[:, *where],
        freedom[where],
        estimates.reasons[where],
    )


class PercentileEstimates(Estimates):
    """Estimates whose pointwise intervals are quantiles of their draws.

    A draw that holds more outliers than are winsorized lands far out. A few of those inflate the
    standard deviation, so that estimate ± t·std_error covered up to 99.8% in simulations.

    The tail share is that of the normal at Student's critical value, which widens the interval
    when there are few rows or clusters.
    """

    @cached_property
    def p_value(self) -> np.ndarray:
        """The level at which the interval reaches zero; past the last draw, at most Student's."""
        below, above = (self.draws <= 0).sum(axis=0), (self.draws >= 0).sum(axis=0)
        beyond, count = np.minimum(below, above), np.isfinite(self.draws).sum(axis=0)
        score = special.ndtri(np.minimum((beyond + 1) / (count + 1), 0.5))
        score = np.where(beyond == 0, np.minimum(score, -np.abs(self.t_value)), score)
        p_value = 2 * special.stdtr(self.degrees_of_freedom, score)
        return read_only(np.where(np.isnan(self.std_error), np.nan, p_value))

    def conf_int(self, level: float = 0.95, uniform: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Return percentile intervals, or the sup-t band that covers all members at once."""
        lower, upper = super().conf_int(level, uniform)
        if uniform:
            return lower, upper
        freedom = np.broadcast_to(self.degrees_of_freedom, self.value.shape)
        for member in zip(*np.nonzero(np.isfinite(self.std_error)), strict=True):
            tail = special.ndtr(special.stdtrit(freedom[member], (1 - level) / 2))
            lower[member], upper[member] = np.nanquantile(
                self.draws[:, *member], [tail, 1 - tail], method="weibull"
            )
        return lower, upper
