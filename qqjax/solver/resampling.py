"""Bootstrap draws as row counts. A scheme is only a way to pick rows."""

from typing import NamedTuple

import numpy as np

from qqjax.solver.backend import Array, Backend

SCHEMES = ("pairs", "stationary", "block", "cluster")


class Resampling(NamedTuple):
    """What there is to draw from."""

    key: Array  # as `Backend.random_bits` takes it
    n_units: Array  # what is picked: rows, clusters or dates. Rows come before any padding
    block_length: Array  # float32; exact for "block", the mean for "stationary"
    units: Array  # (n,) the unit of each row, from 0
    dates: "Resampling | None" = None  # for "panel", whose own units are those of the panel

    def for_rows(self, order: Array) -> "Resampling":
        """Return the plan for the same rows in another order."""
        return self._replace(
            units=self.units[order], dates=self.dates and self.dates.for_rows(order)
        )


def draw_counts(
    plan: Resampling, first: Array, n_draws: int, scheme: str, backend: Backend
) -> Array:
    """Return how often each draw from number `first` picks each row, as (n, B) uint8.

    Only integers are involved and each draw has its own key, so the counts do not depend on the
    back end, on the padding, or on which other draws are made.
    """
    xp, n_rows = backend.xp, len(plan.units)
    at_once = min(max(backend.in_cache // n_rows, 1), n_draws)

    def some(turn: Array) -> Array:
        draws = (first + turn * at_once + xp.arange(at_once, dtype=xp.int32)).astype(np.uint32)
        if plan.dates is None:
            return _row_counts(plan, draws, scheme, backend)
        # A sum keeps the rows of a unit that is not picked, where a product would lose most rows.
        by_date = _row_counts(plan.dates, draws, "stationary", backend)
        return _row_counts(plan, draws, "cluster", backend) + by_date

    return backend.each(some, -(-n_draws // at_once)).reshape(-1, n_rows)[:n_draws].T


def _row_counts(plan: Resampling, draws: Array, scheme: str, backend: Backend) -> Array:
    xp, size = backend.xp, len(plan.units)
    place = xp.arange(size, dtype=xp.int32)[None]
    each = 2 if scheme == "stationary" else 1
    bits = backend.random_bits(plan.key, draws, size * each).reshape(len(draws), size, each)
    picks = (bits[..., 0] % plan.n_units.astype(np.uint32)).astype(xp.int32)
    if scheme in {"stationary", "block"}:
        if scheme == "stationary":  # Politis and Romano (1994)
            chance = (2.0**24 / plan.block_length).astype(np.uint32)
            opening = backend.running_max(place * (bits[..., 1] >> 8 < chance), 1)
        else:
            opening = place - place % xp.round(plan.block_length).astype(xp.int32)
        # Blocks wrap round the end, so that every row is equally likely.
        picks = (xp.take_along_axis(picks, opening, 1) + place - opening) % plan.n_units
    drawn = xp.broadcast_to((place < plan.n_units).astype(xp.int32), picks.shape)
    return backend.totals(picks, drawn).astype(xp.uint8)[:, plan.units]
