"""Which bootstrap a sample gets, and how many degrees of freedom its cells have."""

import functools
from collections.abc import Callable
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from qqjax.engine.counts import Scheme
from qqjax.engine.linearized import DRAW_METHODS, group_scheme, may_linearize
from qqjax.engine.solver import Solver, Surface
from qqjax.inference import dependence
from qqjax.inference.freedom import MIN_CLUSTERS, tail_freedom
from qqjax.inference.scores import group_sums
from qqjax.inputs.options import choice, number_or_choice, whole_number
from qqjax.inputs.sample import Sample
from qqjax.output.settings import Settings
from qqjax.solver.resampling import SCHEMES
from qqjax.status import Status
from qqjax.timeseries.panel_index import PanelIndex

_LEAST_BLOCKS = 12  # of a panel's dates. The rule for their length is noise on a short series
_IN_BLOCKS = ("stationary", "block", "panel")


@dataclass(frozen=True)
class BootstrapRequest:
    """The user's bootstrap options, checked."""

    n_boot: int
    name: str
    block_length: float | None
    seed: int
    reason: str = ""  # why "auto" chose `name` for an earlier fit
    scheme: Scheme | None = None  # one that other samples share, which leaves nothing to choose
    draw_method: str = "refit"

    @classmethod
    def repeating(cls, settings: Settings, n_boot: int) -> "BootstrapRequest":
        """Return the request that makes an earlier fit's draws again."""
        name = settings.bootstrap or "auto"
        options = settings.block_length, settings.seed, settings.bootstrap_reason
        return cls(n_boot, name, *options, draw_method=settings.draw_method)


class Bootstrap(NamedTuple):
    """A request, resolved."""

    scheme: Scheme | None = None  # None without draws
    reason: str = ""  # why "auto" chose it; "" if the user named it
    block_from_data: bool = False
    draw_method: str = "refit"
    linearized_count: int = 0  # this and the next count cells, once the draws are made
    refitted_count: int = 0

    def make_draws(self, solver: Solver, surface: Surface, n_draws: int) -> tuple[Any, "Bootstrap"]:
        """Return the (B, Θ, T, p) draws, and this bootstrap with its counts of cells."""
        if self.scheme is None:
            return np.empty((0, *surface.params.shape)), self
        draws, linearized = solver.make_draws(surface, self.scheme, n_draws, self.draw_method)
        count, total = int(linearized.sum()), int((surface.status == Status.OK).sum())
        return draws, self._replace(linearized_count=count, refitted_count=total - count)

    def may_linearize(self, n_obs: int) -> bool:
        """Tell whether `draw_method` and the scheme allow linearized draws of a fit to all rows."""
        assert self.scheme is not None
        return may_linearize(self.draw_method, self.scheme, n_obs, np.array([n_obs]))

    def get_drawn_scheme(self, n_obs: int) -> Scheme:
        """Return the scheme whose counts the draws use, which on a long sample picks groups."""
        assert self.scheme is not None
        return group_scheme(self.draw_method, self.scheme, n_obs)

    def recorded(self, settings: Settings) -> Settings:
        """Return the settings with this bootstrap filled in."""
        if self.scheme is None:
            return settings
        return replace(
            settings,
            bootstrap=self.scheme.name,
            bootstrap_reason=self.reason,
            block_length=self.scheme.block_length,
            block_from_data=self.block_from_data,
            draw_method=self.draw_method,
            linearized_count=self.linearized_count,
            refitted_count=self.refitted_count,
        )


def check_bootstrap(
    n_boot: Any,
    bootstrap: Any,
    block_length: Any,
    seed: Any,
    sample: Sample,
    draw_method: Any = "refit",
) -> BootstrapRequest:
    """Check the bootstrap options, each alone, against each other and against the rows."""
    n_boot = whole_number(n_boot, "n_boot", 0)
    if n_boot == 1:
        raise ValueError("n_boot=1 gives no standard error. Use 0 for none, or 200 or more.")
    name, timeline = choice(bootstrap, "bootstrap", ("auto", *SCHEMES, "panel")), sample.timeline
    is_panel, clustered = timeline.unit is not None, sample.cluster is not None
    if name == "cluster" and not (clustered or is_panel):
        raise ValueError('bootstrap="cluster" needs cluster=, the group of each row.')
    if name == "panel" and not is_panel:
        raise ValueError('bootstrap="panel" needs unit=, and two units or more.')
    if clustered and name not in {"auto", "cluster"}:
        raise ValueError(f'cluster= was given, so bootstrap must be "cluster", not {name!r}.')
    if n_boot and name == "auto" and timeline.ordering_error and not (clustered or is_panel):
        raise ValueError(
            f'{timeline.ordering_error} If the rows are independent, pass bootstrap="pairs"; if '
            "they come in groups, cluster=."
        )
    if block_length is not None:
        if name == "block":
            block_length = whole_number(block_length, "block_length", 1)
        block_length = float(number_or_choice(block_length, "block_length", ()))
        if clustered or name not in ("auto", *_IN_BLOCKS):
            raise ValueError(
                'block_length applies only to bootstrap="stationary", "block" or "panel".'
            )
        size, what = (timeline.n_dates, "dates") if is_panel else (len(sample.y), "rows")
        if not 1 <= block_length <= size / 2:
            raise ValueError(
                f"block_length must lie between 1 and half of the {size:,} {what}, "
                f"not {block_length:g}."
            )
    seed, method = whole_number(seed, "seed", 0), choice(draw_method, "draw_method", DRAW_METHODS)
    return BootstrapRequest(n_boot, name, block_length, seed, draw_method=method)


def choose_bootstrap(
    request: BootstrapRequest, sample: Sample, scores: Callable[[], np.ndarray]
) -> Bootstrap:
    """Resolve "auto" and the block length.

    `scores` returns (m, n) series of the fit's scores in row order; it is called only if needed.
    """
    if request.scheme is not None:
        return Bootstrap(request.scheme, request.reason, draw_method=request.draw_method)

    @functools.cache
    def evened() -> np.ndarray:
        # A dummy's scores lie in its few rows, whose chance pattern would pass for a long memory.
        return np.sign(scores()) if _two_valued(sample.x) else scores()

    name, reason = request.name, request.reason
    if name == "auto":
        name, reason = _default(sample, request.block_length is not None, evened)
    length, timeline = request.block_length if name in _IN_BLOCKS else None, sample.timeline
    if from_data := length is None and name in _IN_BLOCKS:
        series, longest = evened(), np.inf
        if timeline.unit is not None:
            series, longest = group_sums(series, timeline.date), timeline.n_dates / _LEAST_BLOCKS
        lengths = dependence.block_lengths(series, name) if longest > 1 else np.ones(0)
        # One length serves every cell, and blocks that are too short do the greater harm.
        length = float(lengths.clip(max=longest).max(initial=1))
        length = float(round(length, 0 if name == "block" else 1))
    scheme = scheme_on(timeline, name, request.seed, length, sample.cluster)
    return Bootstrap(scheme, reason, from_data, request.draw_method)


def scheme_on(
    timeline: PanelIndex, name: str, seed: int, length: float | None, cluster: np.ndarray | None
) -> Scheme:
    """Return a scheme with the groups that it picks. A panel's blocks are of whole dates."""
    if name in ("cluster", "panel") and cluster is None:
        cluster = timeline.unit
    by_date = name in _IN_BLOCKS and timeline.unit is not None
    return Scheme(name, seed, length, cluster, timeline.date if by_date else None)


def _default(sample: Sample, in_blocks: bool, scores: Callable[[], np.ndarray]) -> tuple[str, str]:
    """Return the scheme of "auto", and why."""
    timeline = sample.timeline
    if sample.cluster is not None:
        return "cluster", "clusters were given"
    if timeline.unit is not None:
        if timeline.n_units < MIN_CLUSTERS:
            return "stationary", "the panel has few units, so whole dates are resampled"
        if timeline.n_dates < MIN_CLUSTERS:
            return "cluster", "the panel has few dates, so whole units are resampled"
        return "panel", "the rows have units"
    if in_blocks:
        return "stationary", "a block length was given"
    if sample.dated or timeline.lagged:
        return "stationary", "the rows have dates" if sample.dated else "the model has lags"
    if _looks_serial(sample, scores):
        return "stationary", "the fit's scores are serially dependent in row order"
    return "pairs", "nothing marks the rows as a time series"


def _looks_serial(sample: Sample, scores: Callable[[], np.ndarray]) -> bool:
    """Tell undated rows that are a time series from a cross-section, which may be sorted."""
    regressors = (sample.x, *sample.controls.T, *sample.moderators.T)
    graded = [values for values in regressors if not _two_valued(values)]
    # Sorting by y leaves the regressors ragged, where a y that grows with time leaves them smooth.
    if dependence.is_sorted(sample.y) and not any(map(dependence.moves_in_small_steps, graded)):
        return False
    if not dependence.is_serially_dependent(scores()):
        return False
    by_regressor = any(map(dependence.is_sorted, graded))
    return not (by_regressor and dependence.is_rough_about_its_trend(sample.y, sample.design()))


def _two_valued(values: np.ndarray) -> bool:
    return bool(((values == values.min()) | (values == values.max())).all())


def score_series(solver: Solver, surface: Surface) -> np.ndarray:
    """Return (m, n) scores that stand for the whole surface, each summed over columns.

    They are those of the intercept and the slope at a few quantiles of y, and of their spread
    from low to high quantiles, which is where clustered volatility shows.
    """
    rows, columns = (_spread_over(grid) for grid in (surface.y_quantiles, surface.x_quantiles))
    summed: Any = 0
    for column in np.unique(columns):  # one at a time, since each is ten times the size of y
        usable = np.isfinite(surface.params[rows, column]).any(axis=-1)
        scores = np.where(usable[:, None], solver.compute_scores(surface, rows, column), 0)
        size = np.sqrt(np.einsum("...n,...n->...", scores, scores))[..., None]
        scores /= np.where(size > 0, size, 1)
        summed += scores
    spread = np.array([-1, -1, 0, 1, 1]) @ summed
    return np.concatenate([*summed[:, 1:-1], spread]).take(np.argsort(solver.order), axis=1)


def degrees_of_freedom(surface: Surface, n_obs: int, scheme: Scheme | None) -> np.ndarray:
    """Return the (Θ, T) degrees of freedom under a scheme, of a term that rests on all rows."""
    return tail_freedom(surface.y_quantiles, surface.n_effective, scheme_freedom(scheme, n_obs))


def scheme_freedom(scheme: Scheme | None, n_obs: int) -> float:
    """Return the clusters less one, or the blocks. Those of "panel" differ from term to term."""
    if scheme is None or scheme.name in ("pairs", "panel"):
        return np.inf
    if scheme.cluster is not None:
        return float(scheme.cluster.max())
    n_dates = n_obs if scheme.dates is None else int(scheme.dates.max()) + 1
    return n_dates / (scheme.block_length or 1)


def _spread_over(grid: np.ndarray) -> np.ndarray:
    """Return the places of five quantiles of a grid, from low to high."""
    return np.argsort(grid)[np.round(np.linspace(0.05, 0.95, 5) * (len(grid) - 1)).astype(int)]
