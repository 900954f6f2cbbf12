"""Columns of the grid: the weighted regression at each quantile of x, ready to solve."""

from typing import NamedTuple

import numpy as np

from qqjax.solver.backend import Array, Backend, namespace
from qqjax.solver.conditioning import (
    combined,
    cross_products,
    pilot_fit,
    representative_rows,
    squared_lengths,
    weighted_sums,
    whiten,
)
from qqjax.solver.design import Model, local_weights, probe_design, standardised_design, term_units
from qqjax.solver.lanes import Problem, TermSizes, Window
from qqjax.solver.linalg import aliases, epsilon
from qqjax.solver.rows import SortedRows, interpolate
from qqjax.solver.units import Units
from qqjax.solver.weights import default_smoothing, effective_rows
from qqjax.status import Status

LONG = 16384  # from this many rows, a fit starts on a sample of them
# A row is left out when its pull, weight × length of its whitened row, y included, is below this
# share of the heaviest weight. The estimate then moves by less than the solver's tolerance.
_NO_PULL = 1e-9
# Draws leave out rows whose leverage is below this share, by degree. A quadratic leans on far rows
# in the draws that miss the nearer ones. An exact fit jumps between vertices, so it keeps more.
_NO_LEVERAGE = {1: 1.5e-3, 2: 4e-4}
# A whitened term with a mean absolute value below this rests on a few rows, or on light ones.
_DELICATE = 0.04
SPARSE = 12  # effective rows for each term, below which draws take no shortcuts
_GROSS = 1e3  # a residual of this many scales, times its weight, can carry a draw far away
_FAR = 30  # in spreads of y
_WILD = 20  # in spreads of x
_ONE_VALUE = 0.999  # of the weight: on one value of x, it leaves no slope to find


class Tuning(NamedTuple):
    """The choices that are values, so that changing one compiles nothing."""

    bandwidth: Array
    smoothing: Array  # NaN asks for the default rule
    min_obs: Array

    @classmethod
    def of(cls, bandwidth: float, smoothing: float | str, min_obs: float) -> "Tuning":
        """Return a user's choices as NumPy's numbers."""
        return cls(
            *np.array([bandwidth, np.nan if smoothing == "auto" else smoothing, min_obs], float)
        )


class Band(NamedTuple):
    """The smoothing of each column, (C,), in units of its response."""

    width: Array  # 0 for the exact fit
    easy_width: Array  # the default rule's
    n_effective: Array


class Checks(NamedTuple):
    """What each column can identify."""

    status: Array  # (C,)
    identified: Array  # (C, p)
    essential: Array  # (C, p): a draw that cannot identify one of these terms has failed
    probe: Array  # (C, p, n): the design that the rank was tested on
    delicate: Array  # (C,): draws need every row, float64 and a tight tolerance


class Columns(NamedTuple):
    """Whitened regressions with responses of unit scale."""

    problem: Problem
    sample: Problem | None  # a few rows that stand for a long sample
    draw_window: Window
    sizes: TermSizes
    units: Units
    band: Band
    checks: Checks
    x_values: Array  # (C,)


def prepare_columns(
    x_quantiles: Array,
    rows: SortedRows,
    tuning: Tuning,
    model: Model,
    backend: Backend,
    exact: bool = False,
    transform: Array | None = None,
    weights: Array | None = None,
    x_values: Array | None = None,
) -> Columns:
    """Weigh, check, whiten and scale the regression at each τ.

    Args:
        x_quantiles: (C,) levels τ. One outside (0, 1), such as NaN, gives a failed column.
        rows: The data.
        tuning: The choices that are values.
        model: Those that are static.
        backend: What to compute with.
        exact: Whether the smoothing is known to be 0, so that a rough scale will do.
        transform: The whitening, if it is known.
        weights: (C, n) weights of the sorted rows, to use instead of `local_weights`.
        x_values: (C,) origins of x, to use instead of its sample quantiles.
    """
    xp, fixed = backend.xp, backend.constant
    valid = (x_quantiles > 0) & (x_quantiles < 1)
    levels = xp.where(valid, x_quantiles, 0.5)
    if rows.x is None:
        x_values = 0 * levels
    elif x_values is None:
        x_values = interpolate(rows.x.ascending, rows.n_obs, levels)
    if weights is None:
        weights = local_weights(rows, levels, tuning.bandwidth, model.method)
    design = standardised_design(rows, x_values, model, backend)
    n_terms = design.shape[1]
    weights, n_effective, enough = _weigh(rows, weights, valid, tuning, model, n_terms)
    relative = fixed(weights / weights.max(axis=1, keepdims=True))
    checks = _check_rank(rows, fixed(design), fixed(weights), relative, enough, backend)

    if transform is None:
        white, transform = whiten(fixed(design), fixed(weights), checks.identified, backend)
    else:
        # The whitening is a change of variables, so holding it fixed leaves derivatives exact.
        white = transform @ design
    sizes, lengths = _term_sizes(*fixed((white, weights))), squared_lengths(fixed(white))
    picks, shares = None, None
    if (row_count := design.shape[2]) >= LONG:
        size = 256 * (max(2048, 200 * n_terms, row_count // 32) // 256)
        picks, shares = representative_rows(lengths, fixed(weights), n_terms, size)

    rounding = fixed(epsilon(levels) * (100 + 4 * abs(rows.y.centre) / rows.y.spread))
    outcome = xp.atleast_2d(rows.outcome)
    pilot_rows = white, outcome, _without_wild_x(rows, weights)
    if exact and picks is not None:
        pilot_rows = xp.take_along_axis(white, picks[:, None], 2), rows.outcome[picks], shares
    pilot, scale = pilot_fit(*pilot_rows, rounding / 4, backend)
    # The response is measured from the pilot fit, but not along an outlier that the pilot ignored:
    # the solution would have to cancel that to many more digits than there are.
    pilot, unit = fixed((xp.where(abs(pilot) * sizes.absolute[..., 0] < _FAR, pilot, 0), scale))
    response = (outcome - combined(pilot, white)) / unit[:, None]

    # One value of y that fills half the band would tilt a smoothed fit that is exactly flat.
    rule = default_smoothing(xp.where(enough, n_effective, 1), n_terms)
    tied = _heaviest_tie(rows.y.first_tie, fixed(weights), backend) > xp.minimum(rule / 2, 0.3)
    no_scale = (unit < 8 * rounding) | tied
    smoothing = xp.where(xp.isnan(tuning.smoothing), rule, tuning.smoothing)
    # `scale / unit` is 1. It gives both widths the derivative of the residual scale.
    easy_width = fixed(rule) * (scale / unit)
    band = Band(xp.where(no_scale, 0, smoothing * scale / unit), easy_width, n_effective)

    relative = xp.where((checks.status == Status.OK)[:, None], relative, 0)
    delicate = (checks.identified & (sizes.absolute[..., 0] < _DELICATE)).any(axis=1)
    delicate |= (relative * abs(response) > _GROSS).any(axis=1)
    pull = relative * xp.sqrt(lengths + fixed(response) ** 2)
    pulling = pull > xp.where(delicate, 0, _NO_PULL)[:, None]
    no_shortcut = delicate | no_scale | (n_effective < SPARSE * n_terms) | (not model.local)
    least = _NO_LEVERAGE[model.degree] * xp.where(smoothing == 0, 0.1, 1) * n_terms
    drawn = xp.where(no_shortcut[:, None], pulling, relative * lengths > least[:, None])

    table, sample = xp.concatenate([white, response[:, None]], axis=1), None
    if picks is not None and shares is not None:
        sample = Problem(
            xp.take_along_axis(table, picks[:, None], 2), shares, _covering(shares > 0)
        )
    units = Units(
        transform, pilot, unit, *_to_user(rows, model, len(levels), backend), rounding + 0 * unit
    )
    problem, checks = (
        Problem(table, weights, _covering(pulling)),
        checks._replace(delicate=delicate),
    )
    return Columns(problem, sample, _covering(drawn), sizes, units, band, checks, x_values)


def _weigh(
    rows: SortedRows, weights: Array, valid: Array, tuning: Tuning, model: Model, n_terms: int
) -> tuple[Array, Array, Array]:
    """Return weights that sum to 1, the effective rows, and whether those are enough."""
    xp = namespace(rows.weights)
    n_effective = effective_rows(weights)
    least = xp.maximum(tuning.min_obs, 2 * n_terms) if model.local else n_terms
    enough = valid & (n_effective >= least * (1 - 64 * epsilon(weights)))
    # A failed column gets harmless weights, which keeps NaN out of every derivative.
    weights = xp.where(enough[:, None], weights, xp.atleast_2d(rows.weights))
    return weights / weights.sum(axis=1, keepdims=True), n_effective, enough


def _check_rank(
    rows: SortedRows,
    design: Array,
    weights: Array,
    relative: Array,
    enough: Array,
    backend: Backend,
) -> Checks:
    """Find the terms that the earlier ones leave room for, and each column's status."""
    xp, probe = backend.xp, probe_design(design, relative)
    identified = aliases(cross_products(probe, xp.ones_like(weights)).transpose(1, 2, 0), backend)[
        0
    ].T
    essential, singular = xp.zeros_like(identified), xp.zeros_like(enough)
    if rows.x is not None:
        essential |= xp.arange(design.shape[1])[None] == 1
        singular = (_heaviest_tie(rows.x.first_tie, weights, backend) > _ONE_VALUE) | ~identified[
            :, 1
        ]
    status = xp.where(singular, int(Status.SINGULAR), int(Status.OK))
    status = xp.where(enough, status, int(Status.TOO_FEW_OBSERVATIONS)).astype(xp.int32)
    return Checks(status, identified, essential, probe, singular)


def _term_sizes(white: Array, weights: Array) -> TermSizes:
    """Return the sizes of terms whose mean square is 1, or 0."""
    xp, powers = namespace(white), abs(white)
    absolute = weighted_sums(powers, weights)[..., None]
    powers *= powers
    powers *= powers
    far = xp.sqrt(weighted_sums(powers, weights))[..., None]
    return TermSizes(absolute, xp.where(absolute > 0, 1 / absolute, 0), far)


def _heaviest_tie(first_tie: Array, weights: Array, backend: Backend) -> Array:
    """Return the largest weight that one value of a variable holds in each column."""
    return backend.totals(backend.xp.broadcast_to(first_tie, weights.shape), weights).max(axis=1)


def _without_wild_x(rows: SortedRows, weights: Array) -> Array:
    """Fade out rows with a wild first regressor, which would bend the pilot and widen the band."""
    if rows.x is not None:
        distance = (rows.x.ascending - rows.x.centre[..., None]) / rows.x.spread[..., None]
    else:
        distance = rows.covariates.values[..., :1, :].sum(axis=-2)
    distance = namespace(distance).atleast_2d(distance)
    faded = weights / (1 + ((distance / _WILD) ** 2).clip(0, 1e15) ** 2)
    return faded / faded.sum(axis=1, keepdims=True)


def _covering(needed: Array) -> Window:
    """Return the shortest windows that hold the (C, n) rows that are `needed`."""
    xp, n_rows = namespace(needed), needed.shape[1]
    first, stop = needed.argmax(axis=1), n_rows - needed[:, ::-1].argmax(axis=1)
    return Window(first.astype(xp.int32), xp.where(needed.any(axis=1), stop, 0).astype(xp.int32))


def _to_user(
    rows: SortedRows, model: Model, n_columns: int, backend: Backend
) -> tuple[Array, Array]:
    """Return `Units.to_user` and `Units.offset`, which undo the centring and the scaling."""
    xp, (centres, spreads) = backend.xp, term_units(rows, model, backend)
    centres, spreads = xp.atleast_2d(centres), xp.atleast_2d(spreads)
    y_centre, y_spread = rows.y.centre.reshape(-1, 1), rows.y.spread.reshape(-1, 1)
    identity = xp.eye(spreads.shape[1], dtype=spreads.dtype)[None]
    matrix = (identity - identity[..., :1] * centres[:, None]) * (y_spread / spreads)[..., None]
    parts = matrix, identity[:, 0] * y_centre
    return tuple(xp.broadcast_to(part, (n_columns, *part.shape[1:])) for part in parts)
