"""From a sample and its options to what the solver takes."""

import math
from typing import Any

import numpy as np

from qqjax.engine.choice import Job
from qqjax.engine.linearized import MIN_ROWS
from qqjax.engine.solver import padded
from qqjax.inputs.options import number_or_choice
from qqjax.inputs.sample import Sample
from qqjax.output.settings import Settings
from qqjax.solver.backend import tree_map
from qqjax.solver.design import Model
from qqjax.solver.linearized import MIN_EFFECTIVE_ROWS, get_min_tail_rows
from qqjax.solver.rows import Data
from qqjax.solver.weights import default_bandwidth

_MOSTLY_EXACT = 0.12  # a share of the rows at one value of y, from which most cells are exact


def check_settings(
    model: Model, bandwidth: Any, rules: tuple[str, ...], smoothing: Any, min_obs: Any
) -> Settings:
    """Check the options of the cells. A bandwidth that one of `rules` will set is left None."""
    bandwidth = number_or_choice(bandwidth, "bandwidth", rules)
    rule = bandwidth if isinstance(bandwidth, str) else "given"
    if model.method == "subset" and rule not in {"auto", "given"}:
        raise ValueError('method="subset" has no bandwidth to tune. Use method="kernel".')
    return Settings(
        method=model.method,
        degree=model.degree,
        bandwidth=float(bandwidth) if rule == "given" and model.method == "kernel" else None,
        bandwidth_rule=rule,
        smoothing=number_or_choice(smoothing, "smoothing", ("auto",), allow_zero=True),
        min_obs=float(number_or_choice(min_obs, "min_obs", (), allow_zero=True)),
    )


def bandwidth_or_default(settings: Settings, sample: Sample) -> float:
    """Return the bandwidth of the settings, or else that of the default rule."""
    return settings.bandwidth or default_bandwidth(len(sample.y))


def as_data(sample: Sample, n_rows: int | None = None) -> Data:
    """Return a sample's arrays as `core` takes them, padded to `n_rows` with absent rows."""
    arrays: list[Any] = [sample.y, sample.x, sample.controls.T, sample.moderators.T, sample.weights]
    data = Data(*arrays)
    return data if n_rows is None else tree_map(lambda array: padded(array, n_rows), data)


def surface_job(
    sample: Sample, settings: Settings, n_cells: int, n_columns: int, n_draws: int
) -> Job:
    """Return the size of a fit, by which its back end is chosen."""
    # A kernel's draws reach about four bandwidths to either side.
    shares = {"kernel": min(8 * bandwidth_or_default(settings, sample), 0.85), "subset": 0.5}
    some = sample.y[:: len(sample.y) // 2048 + 1]
    tied = np.unique(some, return_counts=True)[1].max() > _MOSTLY_EXACT * len(some)
    size = len(sample.y), len(sample.terms(settings.degree or 1)), shares.get(settings.method, 1)
    if not tied:
        n_draws = math.ceil(n_draws * _estimate_refit_fraction(sample, settings, n_cells))
    return Job(*size, n_cells, n_columns, n_draws, exact=bool(settings.smoothing == 0 or tied))


def _estimate_refit_fraction(sample: Sample, settings: Settings, n_cells: int) -> float:
    """Return the fraction of `n_cells` evenly spaced θ whose draws will be refitted."""
    if settings.draw_method != "auto":
        return float(settings.draw_method == "refit")
    # A Gaussian kernel of width h has 2√π·h·n effective rows.
    fractions = {"kernel": min(3.5 * bandwidth_or_default(settings, sample), 1), "subset": 0.4}
    n_effective = len(sample.y) * fractions.get(settings.method, 1)
    if len(sample.y) < MIN_ROWS or n_effective < MIN_EFFECTIVE_ROWS:
        return 1
    min_quantile = get_min_tail_rows(len(sample.terms(settings.degree or 1))) / n_effective
    return min(2 * math.floor(min_quantile * (n_cells + 1)) / n_cells, 1)
