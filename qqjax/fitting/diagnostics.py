"""What the corrections need to know of a fit. Each quantity is computed once, on demand."""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import NamedTuple

import numpy as np
import pandas as pd

from qqjax.engine.counts import Scheme
from qqjax.engine.solver import Surface
from qqjax.fitting.bootstrap import Bootstrap
from qqjax.fitting.effects import Regressions, compute_first_stage_shifts, estimate_bias
from qqjax.inference.freedom import MIN_CLUSTERS, MIN_DRAWS, tail_freedom
from qqjax.inference.panels import (
    between_groups,
    overall_scores,
    spells_per_shock,
    two_way,
)
from qqjax.inference.scores import (
    Scores,
    group_sums,
    informing_groups,
    informing_rows,
    regression_scores,
    sparse_terms,
)
from qqjax.inference.unit_roots import keeps_unit_root
from qqjax.inputs.sample import Sample
from qqjax.solver.design import Model
from qqjax.solver.weights import kernel_weights, subset_weights

_MIN_TERM_ROWS = 4.5  # 5, minus 0.5 because other regressors make the count fractional
_MIN_TERM_GROUPS = 2.5  # 3, likewise
_MAX_BETWEEN_RATIO = 5  # noise in four groups passes this once in 5,000 times

_UNIT_ROOT = (
    "the residuals cannot be told from a random walk, so the relation may be spurious. Fit returns "
    'or differences, or if you know them to be stationary, pass bootstrap="{0}"'
)
_FEW_ROWS = (
    "too few rows inform the term, as with a rare dummy. It needs five, and enough to expect one "
    "beyond any quantile that is fitted"
)
_FEW_GROUPS = (
    "the term rests on one or two of the {0} that are resampled whole, as a dummy for one of "
    "them does"
)
_BETWEEN = (
    "the regressor varies largely between the {1} {0}, which are too few to resample. Give each "
    "its own dummy with C(), or pass fixed_effects="
)


class ColumnDiagnostics(NamedTuple):
    """What the scores of one of the T regressions show."""

    freedom_limits: dict[str, np.ndarray]  # (m, p) or (p,), by the reason to give where one is NaN
    two_way_scaling: tuple[np.ndarray, np.ndarray] | None  # (m, p) factors and degrees of freedom


@dataclass(frozen=True, eq=False)
class FitDiagnostics:
    """A fit of shape (m, T, p): m fits of each of T regressions.

    Attributes:
        value: The estimates.
        draw_count: How many draws there are.
        sample: The rows.
        bootstrap: How they were resampled; without a scheme, the errors are analytic.
        compute_scores: Returns the scores of one regression, by its index.
        is_dummy_like: (p,) marks the terms that are like dummies.
        regressions: Returns the design and weights of one regression. Fixed effects need it.
        quantiles: The m quantiles, if the fits are of quantiles.
    """

    value: np.ndarray
    draw_count: int
    sample: Sample
    bootstrap: Bootstrap
    compute_scores: Callable[[int], Scores]
    is_dummy_like: np.ndarray
    regressions: Regressions | None = None
    quantiles: np.ndarray | None = None

    @cached_property
    def failure_reason(self) -> str:
        """Why no term has inference, or ""."""
        return _find_failure_reason(self.sample, self.bootstrap, self.draw_count)

    @property
    def is_two_way(self) -> bool:
        """Whether the draws are of the "panel" scheme, and valid."""
        scheme = self.bootstrap.scheme
        return scheme is not None and scheme.name == "panel" and not self.failure_reason

    @property
    def has_first_stage(self) -> bool:
        """Whether fixed effects were removed from y, and the draws hold them fixed."""
        return self.sample.effects is not None and self.bootstrap.scheme is not None

    @cached_property
    def columns(self) -> list[ColumnDiagnostics]:
        """The diagnostics of each regression; none if no correction needs its scores."""
        is_needed = self.is_dummy_like.any() or self.is_two_way or self._unresampled_groups
        indices = range(self.value.shape[1]) if is_needed and not self.failure_reason else ()
        return [self._diagnose_column(self.compute_scores(index)) for index in indices]

    @cached_property
    def support_freedom(self) -> np.ndarray:
        """The (m, T, p) least of the `freedom_limits`."""
        freedom = np.full(self.value.shape, np.inf)
        for index, column in enumerate(self.columns):
            for limit in column.freedom_limits.values():
                freedom[:, index] = np.minimum(freedom[:, index], limit)
        return freedom

    @cached_property
    def two_way_scaling(self) -> np.ndarray:
        """The factors for a panel's draws and their degrees of freedom, (2, m, T, p)."""
        return np.array([column.two_way_scaling for column in self.columns]).transpose(1, 2, 0, 3)

    @cached_property
    def two_way_scaling_of_mean(self) -> tuple[np.ndarray, np.ndarray]:
        """The same for the mean of all cells, each (1, p)."""
        return two_way(self._mean_scores, *self._panel_groups)

    @cached_property
    def first_stage_shifts(self) -> np.ndarray:
        """How far each draw's own fixed effects would lower the estimates, (B, T, p)."""
        assert self.regressions is not None
        scheme = self.bootstrap.get_drawn_scheme(len(self.sample.y))
        regressions = map(self.regressions, range(self.value.shape[1]))
        return compute_first_stage_shifts(self.sample, scheme, regressions, self.draw_count)

    @cached_property
    def bias(self) -> np.ndarray:
        """The (m, T, p) bias that estimating the fixed effects is likely to leave."""
        assert self.regressions is not None
        return estimate_bias(self.value, self.sample, self.regressions)

    @cached_property
    def bias_shocks(self) -> np.ndarray:
        """A standard normal multiplier of `bias` for each draw, which all terms share."""
        assert self.bootstrap.scheme is not None
        return np.random.default_rng(self.bootstrap.scheme.seed).normal(size=self.draw_count)

    @cached_property
    def _resampled_groups(self) -> dict[str, np.ndarray]:
        return _find_resampled_groups(self.bootstrap.scheme, len(self.sample.y))

    @cached_property
    def _unresampled_groups(self) -> dict[str, np.ndarray]:
        return _find_unresampled_groups(self.sample, self.bootstrap)

    @cached_property
    def _mean_scores(self) -> Scores:
        return overall_scores(map(self.compute_scores, range(self.value.shape[1])))

    @cached_property
    def _panel_groups(self) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        units, time_blocks = self._resampled_groups.values()
        return units, time_blocks, spells_per_shock(self._mean_scores, time_blocks)

    def _diagnose_column(self, scores: Scores) -> ColumnDiagnostics:
        row_counts = informing_rows(scores.pulls, self.is_dummy_like, scores.n_effective)
        limits = {_FEW_ROWS: _compute_row_freedom(row_counts, self.quantiles)}
        for name, groups in self._resampled_groups.items():
            count = np.where(np.isinf(row_counts), np.inf, informing_groups(scores.pulls, groups))
            limits[_FEW_GROUPS.format(name)] = np.where(count < _MIN_TERM_GROUPS, np.nan, count - 1)
        for name, groups in self._unresampled_groups.items():
            # The intercept and dummies describe these very groups, and need no others.
            is_exposed = between_groups(scores.pulls, groups) > _MAX_BETWEEN_RATIO
            is_exposed &= ~self.is_dummy_like
            is_exposed[0] &= not scores.has_intercept
            limits[_BETWEEN.format(name, groups.max() + 1)] = np.where(is_exposed, np.nan, np.inf)
        scaling = two_way(scores, *self._panel_groups) if self.is_two_way else None
        return ColumnDiagnostics(limits, scaling)


def diagnose_surface(
    surface: Surface, draw_count: int, sample: Sample, bootstrap: Bootstrap, model: Model
) -> FitDiagnostics:
    """Return the diagnostics of a grid of quantile regressions."""

    @cache
    def compute_ranks() -> np.ndarray:
        return (pd.Series(sample.x).rank().to_numpy() - 0.5) / len(sample.x)

    def build_regression(column: int) -> tuple[np.ndarray, np.ndarray]:
        weights, x_value = sample.weights, surface.x_values[column]
        if model.method == "kernel":
            x_quantile, bandwidth = surface.x_quantiles[column], surface.grid.tuning.bandwidth
            weights = weights * kernel_weights(compute_ranks(), x_quantile, bandwidth)
        elif model.method == "subset":
            weights = weights * subset_weights(sample.x, x_value)
        identified = np.isfinite(surface.params[:, column]).any(axis=0)
        return sample.design(x_value, model.degree) * identified, weights

    def compute_scores(column: int) -> Scores:
        design, weights = build_regression(column)
        is_below = sample.y < np.nan_to_num(surface.params[:, column]) @ design.T
        quantile_scores = surface.y_quantiles[:, None] - is_below
        return regression_scores(quantile_scores, design, weights, sample.has_intercept)

    return FitDiagnostics(
        surface.params,
        draw_count,
        sample,
        bootstrap,
        compute_scores,
        sparse_terms(sample.design(0, model.degree)),
        build_regression,
        surface.y_quantiles,
    )


def _find_failure_reason(sample: Sample, bootstrap: Bootstrap, n_draws: int) -> str:
    """Return why no term has inference, or ""."""
    if (scheme := bootstrap.scheme) is None:
        return ""
    if n_draws < MIN_DRAWS:
        return f"{n_draws} draws are too few. Errors need {MIN_DRAWS}, and n_boot=500 is usual"
    for words, groups in (("clusters", scheme.cluster), ("dates", scheme.dates)):
        if groups is not None and (count := groups.max() + 1) < MIN_CLUSTERS:
            return (
                f"{count} {words} are too few to resample, and at least {MIN_CLUSTERS} are needed"
            )
    in_blocks = scheme.block_length is not None
    if bootstrap.reason and in_blocks and _is_spurious(sample, scheme):
        return _UNIT_ROOT.format(scheme.name)
    return ""


def _is_spurious(sample: Sample, scheme: Scheme) -> bool:
    regressors, timeline = sample.design()[:, int(sample.has_intercept) :], sample.timeline
    if scheme.name != "panel":
        return keeps_unit_root(sample.y, regressors, timeline.unit)
    if sample.effects and sample.effects.absorbs(timeline.date):
        return False
    # Resampling units allows for their own trends, but not for one that they share.
    sums = group_sums(np.vstack([sample.y, regressors.T]), timeline.date)
    means = sums / np.bincount(timeline.date)
    return keeps_unit_root(means[0], means[1:].T, None)


def _find_resampled_groups(scheme: Scheme | None, n_obs: int) -> dict[str, np.ndarray]:
    """Return the codes of the groups of rows that are drawn together, by their name."""
    groupings = {}
    if scheme is not None and scheme.cluster is not None:
        groupings["clusters"] = scheme.cluster
    if scheme is not None and scheme.block_length is not None:
        dates = np.arange(n_obs) if scheme.dates is None else scheme.dates
        groupings["blocks of dates"] = (dates // scheme.block_length).astype(np.intp)
    return groupings


def _find_unresampled_groups(sample: Sample, bootstrap: Bootstrap) -> dict[str, np.ndarray]:
    """Return the units or the dates of a panel, if "auto" found them too few to resample."""
    timeline, scheme = sample.timeline, bootstrap.scheme
    if timeline.unit is None or sample.cluster is not None or not (scheme and bootstrap.reason):
        return {}
    if scheme.cluster is not None and (scheme.dates is not None or timeline.n_dates < 2):
        return {}
    words, groups = ("units", timeline.unit) if scheme.cluster is None else ("dates", timeline.date)
    return {} if sample.effects and sample.effects.absorbs(groups) else {words: groups}


def _compute_row_freedom(rows: np.ndarray, levels: np.ndarray | None) -> np.ndarray:
    """Return the degrees of freedom of terms that rest on so many rows, (m, p) or (p,)."""
    freedom = np.where(rows < _MIN_TERM_ROWS, np.nan, rows - 1)
    if levels is None:
        return freedom
    return np.minimum(freedom, tail_freedom(levels, np.minimum(rows, 1e15)))
