"""The pseudo R² of Koenker and Machado (1999)."""

from qqjax.solver.backend import Array, Backend
from qqjax.solver.conditioning import search_shares
from qqjax.solver.lanes import Block, Problem
from qqjax.solver.rows import SortedRows
from qqjax.solver.weights import effective_rows


def fitted_loss(problem: Problem, solution: Array, y_quantiles: Array, backend: Backend) -> Array:
    """Return the (C, Θ) weighted check loss of (C, Θ, p) solutions, in units of the response."""

    def terms(block: Block, _: None, params: Array) -> tuple[Array, Array]:
        return block.weights @ abs(block.residuals(params.T)), block.table @ block.weights

    # ρ_θ(u) = ½|u| + (θ − ½)·u, and the second part sums in closed form.
    absolute, means = backend.sum_rows(terms, problem, solution)
    signed = means[:, -1:] - (solution @ means[:, :-1, None])[..., 0]
    return absolute / 2 + (y_quantiles[None] - 0.5) * signed


def r_squared(
    loss: Array, weights: Array, rows: SortedRows, y_quantiles: Array, backend: Backend
) -> Array:
    """Return 1 − loss / (that of Q_θ(y)), at least 0; NaN where y does not vary.

    `loss` is (C, Θ), in spreads of y. Q_θ is the mean of the weighted quantile function over a band
    of width 1 / n_effective. With equal weights, and any number of zero ones, that is the
    linear-interpolation quantile.
    """
    xp, levels = backend.xp, y_quantiles[None]
    centre, spread, n_obs = (v.reshape(-1, 1) for v in (rows.y.centre, rows.y.spread, rows.n_obs))
    ascending = (xp.atleast_2d(rows.y.ascending) - centre) / spread  # (1 or C, n)
    held = backend.totals(xp.broadcast_to(rows.y.first_tie, weights.shape), weights)
    share, integral = xp.cumsum(held, axis=1), xp.cumsum(held * ascending, axis=1)

    def at(running: Array, places: Array) -> Array:
        return xp.take_along_axis(running, places, 1)

    def integral_to(edge: Array) -> Array:
        places = xp.minimum(search_shares(share, edge), n_obs - 1)
        return at(integral, places) - (at(share, places) - edge) * at(ascending, places)

    band = 1 / effective_rows(weights)[:, None]
    quantile = (integral_to(levels * (1 - band) + band) - integral_to(levels * (1 - band))) / band
    rising = xp.where(xp.arange(ascending.shape[1])[None] < n_obs, ascending, xp.inf)
    searches = zip(rising, quantile.reshape(len(rising), -1), strict=True)
    counts = xp.stack([xp.searchsorted(values, own, side="right") for values, own in searches])
    below = xp.maximum(counts.reshape(quantile.shape) - 1, 0)
    shortfall = xp.maximum(quantile * at(share, below) - at(integral, below), 0)
    null = levels * (integral[:, -1:] - quantile * share[:, -1:]) + shortfall
    varies = held.max(axis=1, keepdims=True) < 1 - 1e-12
    return xp.where(varies, xp.maximum(1 - loss / null, 0), xp.nan)
