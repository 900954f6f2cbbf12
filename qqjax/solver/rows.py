"""The data, sorted by x once, so that every column of the grid is a contiguous window."""

from typing import NamedTuple

import numpy as np

from qqjax.solver.backend import Array, Backend, namespace
from qqjax.solver.linalg import epsilon

# Terms are centred only for the sake of rounding, so a median of this many rows will do.
_SUBSAMPLE = 127
_TIED = 1e-10  # of the spread: values this close, as 0.1 and 0.3 − 0.2 are, differ by rounding


class Data(NamedTuple):
    """Rows in the user's order. A row of zero weight is absent, which is how padding is done."""

    y: Array  # (n,)
    x: Array  # (n,); None for a model that is not local
    controls: Array  # (k, n)
    moderators: Array  # (m, n)
    weights: Array  # (n,)


class Ranked(NamedTuple):
    """One variable in its own order, the absent rows last and at its centre."""

    ascending: Array  # (n,)
    centre: Array
    spread: Array
    first_tie: Array  # (n,) for each row of `SortedRows`, the first place with its value


class Covariates(NamedTuple):
    """Terms less their centres, over their spreads."""

    values: Array  # (k, n)
    centres: Array  # (k,)
    spreads: Array  # (k,)


class SortedRows(NamedTuple):
    """Rows in the order of x, the absent ones last. A model that is not local has no x.

    Every array may have a leading axis of data sets, one for each column of the grid. With x,
    `prepare_columns` then needs `x_values`.
    """

    order: Array  # (n,) each row's place in `Data`
    n_obs: Array
    weights: Array  # (n,), at most 1
    outcome: Array  # (n,) y less its centre, over its spread
    y: Ranked
    x: Ranked | None
    ranks: Array  # (n,) (mid-rank of x − ½) / n
    covariates: Covariates  # the controls, then the moderators
    moderators: Array  # (m, n) less their means, over their spreads


def sort_rows(data: Data, backend: Backend, centred: bool = True) -> SortedRows:
    """Sort, rank and standardise the rows. Without x, the absent rows must be last already.

    A model without an intercept has nothing to absorb a centre, so it is not `centred`.
    """
    xp, n_rows = backend.xp, len(data.y)
    n_obs = (data.weights > 0).sum(dtype=xp.int32)
    places, size = xp.arange(n_rows, dtype=xp.int32), n_obs.astype(data.y.dtype)
    present, order, x, ranks = places < n_obs, places, None, None
    if data.x is not None:
        order, x, last_tie = _rank(data.x, data.weights > 0, present, backend)
        ranks = (x.first_tie + last_tie + 1).astype(size.dtype) / (2 * size)
        data = Data(*(values[..., order] for values in data))
    y_order, y, _ = _rank(data.y, present, present, backend)
    ties = backend.totals(y_order[None], y.first_tie[None])[0].astype(xp.int32)
    if not centred:
        y = y._replace(centre=0 * y.centre, spread=y.spread + abs(y.centre))

    covariates = xp.concatenate([data.controls, data.moderators])
    covariates = _standardise(covariates, present, centred, backend)
    moderators = covariates.values[len(data.controls) :]
    weights = xp.where(present, data.weights, 0)
    return SortedRows(
        order=order,
        n_obs=n_obs,
        weights=weights / backend.constant(weights.max()),
        outcome=(xp.where(present, data.y, y.centre) - y.centre) / y.spread,
        y=y._replace(first_tie=ties),
        x=x,
        ranks=ranks,
        covariates=covariates,
        moderators=moderators - moderators.sum(axis=1, keepdims=True) / size,
    )


def stack_rows(data: Data, backend: Backend, centred: bool = True) -> SortedRows:
    """Return `sort_rows` of D data sets at once, with a leading axis on every array.

    `data` has that axis too. It has no x, moderators or absent rows, and each y is ascending.
    """
    xp, (set_count, covariate_count, row_count) = backend.xp, data.controls.shape
    present = xp.ones(row_count, bool)
    centre, spread = _centre_and_spread(data.y, np.int32(row_count), data.y, present)
    first_tie = _find_tie_bounds(data.y, spread[:, None], present, backend)[0]
    if not centred:
        centre, spread = 0 * centre, spread + abs(centre)
    values, *units = _standardise(data.controls.reshape(-1, row_count), present, centred, backend)
    return SortedRows(
        order=xp.broadcast_to(xp.arange(row_count, dtype=xp.int32), data.y.shape),
        n_obs=xp.full(set_count, row_count, xp.int32),
        weights=data.weights / data.weights.max(axis=1, keepdims=True),
        outcome=(data.y - centre[:, None]) / spread[:, None],
        y=Ranked(data.y, centre, spread, first_tie),
        x=None,
        ranks=None,
        covariates=Covariates(
            values.reshape(data.controls.shape),
            *(unit.reshape(set_count, covariate_count) for unit in units),
        ),
        moderators=data.moderators,
    )


def stack_local_rows(data: Data, backend: Backend) -> SortedRows:
    """Return `sort_rows` of D data sets with an x and no absent rows, on a leading axis."""
    xp, row_count = backend.xp, data.y.shape[1]
    order = xp.argsort(data.x, axis=1, stable=True).astype(xp.int32)
    y, x, weights = (xp.take_along_axis(v, order, 1) for v in (data.y, data.x, data.weights))
    covariates = xp.concatenate([data.controls, data.moderators], axis=1)
    covariates = xp.take_along_axis(covariates, order[:, None], 2)
    y_order, no_columns = xp.argsort(y, axis=1), covariates[:, :0]
    by_x = stack_rows(Data(x, None, covariates, no_columns, weights), backend)
    by_y = Data(xp.take_along_axis(y, y_order, 1), None, no_columns, no_columns, weights)
    ranked_x, ranked_y = by_x.y, stack_rows(by_y, backend).y
    tie_counts = xp.take_along_axis(
        backend.totals(ranked_x.first_tie, xp.ones_like(x)), ranked_x.first_tie, 1
    )
    moderators = by_x.covariates.values[:, data.controls.shape[1] :]
    return by_x._replace(
        order=order,
        outcome=(y - ranked_y.centre[:, None]) / ranked_y.spread[:, None],
        y=ranked_y._replace(first_tie=backend.totals(y_order, ranked_y.first_tie).astype(xp.int32)),
        x=ranked_x,
        ranks=(2 * ranked_x.first_tie + tie_counts) / (2 * row_count),
        moderators=moderators - moderators.mean(axis=2, keepdims=True),
    )


def interpolate(ascending: Array, n_obs: Array, quantile: Array) -> Array:
    """Return the linear-interpolation quantile of the first `n_obs` entries of the last axis."""
    xp = namespace(ascending, quantile)
    position = quantile.clip(0, 1) * (n_obs - 1).astype(ascending.dtype)
    # A joint draw may pick no row of a short sample, and its quantile is then NaN.
    below = xp.floor(xp.nan_to_num(position)).astype(xp.int32)
    low, high = ascending[..., below], ascending[..., xp.minimum(below + 1, n_obs - 1)]
    return low + xp.broadcast_to(position - below.astype(low.dtype), low.shape) * (high - low)


def _rank(
    values: Array, given: Array, present: Array, backend: Backend
) -> tuple[Array, Ranked, Array]:
    """Return the sorting order, the variable in that order, and each place's last tie."""
    xp, n_obs = backend.xp, present.sum(dtype=np.int32)
    values = xp.where(given, values, xp.inf)
    order = backend.argsort(backend.constant(values))
    ascending = values[order]
    centre, spread = _centre_and_spread(ascending[None], n_obs, ascending[None], present)
    first, last = _find_tie_bounds(ascending, spread, present, backend)
    return order, Ranked(xp.where(present, ascending, centre), centre[0], spread[0], first), last


def _find_tie_bounds(
    ascending: Array, spread: Array, present: Array, backend: Backend
) -> tuple[Array, Array]:
    """Return the first and the last index with each entry's value, along the last axis."""
    xp, axis, row_count = backend.xp, ascending.ndim - 1, ascending.shape[-1]
    fixed, slack = backend.constant((ascending, _TIED * spread))
    indices = xp.broadcast_to(xp.arange(row_count, dtype=xp.int32), fixed.shape)
    slack = slack + 2 * epsilon(fixed) * abs(fixed)
    slack = xp.where(xp.broadcast_to(present, fixed.shape), slack, 0)
    edge = xp.ones((*fixed.shape[:-1], 1), bool)
    apart = fixed[..., 1:] > fixed[..., :-1] + slack[..., :-1]
    starts = xp.where(xp.concatenate([edge, apart], axis), indices, 0)
    ends = xp.where(xp.concatenate([apart, edge], axis), indices, row_count)
    last = -backend.running_max(-ends[..., ::-1], axis)[..., ::-1]
    return backend.running_max(starts, axis), last


def _standardise(values: Array, present: Array, centred: bool, backend: Backend) -> Covariates:
    xp, n_obs = backend.xp, present.sum(dtype=np.int32)
    picks = (xp.linspace(0, 1, _SUBSAMPLE) * (n_obs - 1).astype(float)).astype(xp.int32)
    fixed = backend.constant(values)
    picked = xp.sort(fixed[:, picks], axis=1)
    centres, spreads = _centre_and_spread(picked, np.int32(_SUBSAMPLE), fixed, present)
    if not centred:
        centres, spreads = 0 * centres, spreads + abs(centres)
    values = xp.where(present[None], values, centres[:, None])
    values -= centres[:, None]
    values /= spreads[:, None]
    return Covariates(values, centres, spreads)


def _centre_and_spread(
    ascending: Array, count: Array, values: Array, present: Array
) -> tuple[Array, Array]:
    """Return medians, and interquartile ranges or, where ties make those 0, mean deviations."""
    xp = namespace(ascending)
    quartiles = interpolate(ascending, count, xp.asarray([0.25, 0.5, 0.75], ascending.dtype))
    centre, middle = quartiles[:, 1], quartiles[:, 2] - quartiles[:, 0]
    deviations = xp.where(present[None], values, centre[:, None])
    deviations -= centre[:, None]
    mean = xp.abs(deviations).sum(axis=1) / present.sum().astype(values.dtype)
    return centre, xp.where(middle > 1e-14 * mean, middle, xp.where(mean > 0, mean, 1))
