"""A bootstrap's scheme, and its row counts for estimators that need no solver."""

from collections.abc import Iterable, Iterator
from typing import Any, NamedTuple

import numpy as np

from qqjax.engine.numpy_backend import NUMPY, threefry
from qqjax.inference.scores import group_sums
from qqjax.solver.resampling import Resampling, draw_counts
from qqjax.solver.weights import effective_rows

_HELD = 2**22  # numbers that the caller holds for one chunk


class Scheme(NamedTuple):
    """How rows are resampled.

    "pairs" picks rows, "cluster" whole clusters, and "stationary" and "block" runs of rows or, if
    there are `dates`, of whole dates. "panel" adds the counts of "cluster" and "stationary".
    """

    name: str
    seed: int
    block_length: float | None = None
    cluster: np.ndarray | None = None  # (n,) codes from 0
    dates: np.ndarray | None = None  # (n,) codes from 0, in time order
    pool: tuple[int, int] = (
        0,
        0,
    )  # how many clusters and dates there are, if some have no row here

    def plan(self, n_obs: int, n_rows: int) -> Resampling:
        """Return host arrays for rows padded to `n_rows`. The key is that of `jax.random.key`."""
        key = np.array(divmod(self.seed % 2**64, 2**32), np.uint32)

        def over(units: np.ndarray | None, least: int) -> Resampling:
            codes = (np.arange(n_obs) if units is None else units).astype(np.int32)
            # Padding belongs to a unit that is never picked.
            padded = np.pad(codes, (0, n_rows - n_obs), constant_values=n_rows - 1)
            count = np.int32(max(codes.max() + 1, least))
            return Resampling(key, count, np.float32(self.block_length or 1), padded)

        if self.name == "cluster":
            return over(self.cluster, self.pool[0])
        dates = over(self.dates, self.pool[1])
        if self.name != "panel":
            return dates
        # The dates get a key of their own: that of a draw which is never made.
        other = np.concatenate(threefry(key[0], key[1], np.array([2**32 - 1], np.uint32)))
        return over(self.cluster, self.pool[0])._replace(dates=dates._replace(key=other))

    def plan_groups(self, n_obs: int) -> tuple[tuple[Resampling, ...], np.ndarray]:
        """Return plans whose rows are the units that are picked, and the (k, n) codes of the rows.

        "panel" has k = 2 plans, of clusters and of dates, and other schemes have one. Each plan is
        padded to a power of two, and the codes index the plans' units in turn.
        """
        plan = self.plan(n_obs, n_obs)
        clusters = plan._replace(dates=None, block_length=np.float32(1))
        plans = [plan] if plan.dates is None else [clusters, plan.dates]
        sizes = [1 << max(int(part.n_units - 1).bit_length(), 7) for part in plans]
        offsets = np.cumsum([0, *sizes[:-1]], dtype=np.int32)
        parts = (
            p._replace(units=np.arange(n, dtype=np.int32))
            for p, n in zip(plans, sizes, strict=True)
        )
        return tuple(parts), np.array([part.units for part in plans]) + offsets[:, None]

    def count_independent_groups(self, n_obs: int) -> float:
        """Return the effective number of rows, clusters or blocks that a draw picks from.

        "panel" averages two sets of counts, which quarters the variance that each brings, so it
        has four times the smaller of its two numbers.
        """

        def count_effective(codes: np.ndarray | None) -> float:
            return n_obs if codes is None else float(effective_rows(np.bincount(codes) * 1.0))

        blocks = count_effective(self.dates) / (self.block_length or 1)
        return min(count_effective(self.cluster), blocks) * (4 if self.name == "panel" else 1)

    def merge_units(self, n_obs: int, threshold: int, max_count: int) -> "Scheme":
        """Return the scheme with at most `max_count` units wherever it has over `threshold`.

        Rows or clusters are assigned to groups at random, and dates to consecutive runs. Either
        way a draw keeps its variance. The result depends on `pool`, and not on the rows present.
        """
        scheme, rows = self, np.arange(n_obs)
        if self.name in ("pairs", "cluster", "panel"):
            by_row = self.name == "pairs"
            codes = self.dates if by_row else self.cluster
            codes = rows if codes is None else codes
            if (count := max(int(codes.max()) + 1, self.pool[by_row])) > threshold:
                labels = np.random.default_rng(self.seed).permutation(count) % max_count
                scheme = scheme._replace(
                    name="cluster" if by_row else self.name,
                    cluster=labels[codes],
                    pool=(max_count, self.pool[1]),
                )
        if self.block_length is not None:
            codes = rows if self.dates is None else self.dates
            if (count := max(int(codes.max()) + 1, self.pool[1])) > threshold:
                scheme = scheme._replace(
                    block_length=max(self.block_length * max_count / count, 1),
                    dates=codes.astype(np.int64) * max_count // count,
                    pool=(scheme.pool[0], max_count),
                )
        return scheme


def drawn_sums(scheme: Scheme, blocks: Iterable[Any], n_draws: int) -> np.ndarray:
    """Return Σ_t (count_t / its mean − 1)·value_t, as (B, K, m), for K blocks of (m, n) values.

    The values are first added up within whatever is drawn whole, so no (B, n) array is made. A
    block is a NumPy array or a `scipy.sparse.coo_array`.
    """
    sums = []
    for block in blocks:
        plan = scheme.plan(block.shape[1], block.shape[1])
        parts = [(plan, scheme.name)]
        if plan.dates is not None:
            parts = [(plan._replace(dates=None), "cluster"), (plan.dates, "stationary")]
        sums.append([_sum_units(block, part) for part, _ in parts])
    total = np.zeros((len(sums), sums[0][0].shape[0], n_draws))
    for (part, name), unit_sums in zip(parts, zip(*sums, strict=True), strict=True):
        groups = part._replace(units=np.arange(part.n_units))
        size = max(_HELD // 4 // int(part.n_units), 1)
        for first in range(0, n_draws, size):
            counts = draw_counts(groups, first, min(size, n_draws - first), name, NUMPY)
            centred = np.ascontiguousarray(counts) - 1.0
            for block_total, values in zip(total, unit_sums, strict=True):
                block_total[:, first : first + size] += values @ centred
    total /= len(parts)
    return np.moveaxis(total, -1, 0)


def _sum_units(block: Any, plan: Resampling) -> Any:
    """Return the (m, G) sums of the (m, n) `block` over the rows of each unit of `plan`."""
    if isinstance(block, np.ndarray):
        return group_sums(block, plan.units, int(plan.n_units))
    indices, shape = (block.row, plan.units[block.col]), (block.shape[0], int(plan.n_units))
    return type(block)((block.data, indices), shape=shape).tocsr()


def draw_row_counts(scheme: Scheme, n_obs: int, draw_index: int) -> np.ndarray:
    """Return the (1, n) counts of one of the draws of `count_chunks`."""
    return draw_counts(scheme.plan(n_obs, n_obs), draw_index, 1, scheme.name, NUMPY).T


def count_chunks(scheme: Scheme, n_obs: int, n_draws: int, width: int = 1) -> Iterator[np.ndarray]:
    """Yield (draws, n) counts in row order: the same draws as `Solver.bootstrap` makes.

    `width` is how many numbers the caller holds for each row of each draw, which bounds a chunk.
    """
    plan, size = scheme.plan(n_obs, n_obs), min(max(_HELD // (n_obs * width), 1), 128)
    for first in range(0, n_draws, size):
        yield draw_counts(plan, first, min(size, n_draws - first), scheme.name, NUMPY).T
