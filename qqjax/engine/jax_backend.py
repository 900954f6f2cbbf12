"""The solver on JAX, for `jit`. It takes one column at a time: see `over_columns`.

Shapes are fixed, so a fit cannot leave its batch. Instead each draw is a lane that works through
its own queue of θ, and starts its next fit as soon as one ends. For estimates each θ is a lane.

A pass visits a window a block of rows at a time, in cache. The number of blocks is a value, not a
shape, so one program serves windows of every length.
"""

import functools
import math
import operator
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, NamedTuple

import jax
import jax.numpy as jnp
from jax import Array, lax

from qqjax.solver.backend import Tree
from qqjax.solver.columns import LONG
from qqjax.solver.lanes import Block, Method, Problem, Queue, choose
from qqjax.solver.linalg import UNROLLED

# From this many lanes the slowest few finish in a second, narrower loop. That makes the default
# bootstrap of 500 rows 1.3 times as fast, and takes a second to compile.
_FEWEST_LANES = 96
_FEW_LANES, _FEW_LANES_BLOCK, _ONE_LANE_BLOCK = 32, 1024, 4096


def full_precision(function: Callable, platform: str | None = None) -> Callable:
    """Trace a function with exact products: NVIDIA's default for float32 keeps three digits."""

    @functools.wraps(function)
    def precise(*arguments: Any, **keywords: Any) -> Any:
        # A CPU is exact anyway, and asking for it makes small products ten times slower there.
        on_cpu = (platform or jax.default_backend()) == "cpu"
        with jax.default_matmul_precision("default" if on_cpu else "highest"):
            return function(*arguments, **keywords)

    return precise


@dataclass(frozen=True)
class JaxBackend:
    """See `solver.backend.Backend`. Its fields change the speed, but not the answer."""

    block: int  # rows in a block, a power of two that divides the padded number of rows
    vectorise: bool  # columns side by side under `vmap`, rather than in turn
    compact_lanes: bool = True  # whether the slowest lanes may finish in a second loop

    xp = jnp

    @classmethod
    def on(cls, platform: str, n_rows: int) -> "JaxBackend":
        """Return the layout for rows that are, or will be, padded to a multiple of its block."""
        if platform == "cpu":
            return cls(64 if n_rows <= 1024 else 128 if n_rows < LONG else 256, vectorise=False)
        return cls(max(min(n_rows & -n_rows, 512 if n_rows <= 16384 else 4096), 128), True)

    @property
    def in_cache(self) -> int:
        return 2**24 if self.vectorise else 2**18

    @property
    def long_pass(self) -> float:
        # Columns that run side by side would all pay for the steps that any of them adds.
        return math.inf if self.vectorise else 0

    def over_columns(self, function: Callable[[Any], Tree], own: Any) -> Tree:
        """Apply a function of a batch of columns to each column of `own` alone."""

        def alone(column: Any) -> Any:
            return _only(function(jax.tree.map(lambda leaf: leaf[None], column)))

        if len(jax.tree.leaves(own)[0]) == 1:  # a loop of one turn would copy its results
            return function(own)
        return jax.vmap(alone)(own) if self.vectorise else lax.map(alone, own)

    def loop(self, going: Callable, step: Callable, state: Tree) -> Tree:
        return lax.while_loop(going, step, state)

    def repeat(self, count: int, step: Callable, state: Tree) -> Tree:
        # Reverse mode is quicker if it stores the matrix products alone, and redoes the rest.
        policy = jax.checkpoint_policies.dots_saveable
        return lax.fori_loop(
            0, count, jax.checkpoint(step, prevent_cse=False, policy=policy), state
        )

    def each(self, function: Callable, count: int) -> Any:
        return lax.map(function, jnp.arange(count, dtype=jnp.int32))

    def constant(self, tree: Tree) -> Tree:
        return lax.stop_gradient(tree)

    def once(self, tree: Tree) -> Tree:
        # An accelerator redoes arithmetic sooner than it launches another kernel.
        return tree if self.vectorise else lax.optimization_barrier(tree)

    def solved(self, product: Callable, right: Array, solve: Callable) -> Array:
        return lax.custom_linear_solve(product, right, lambda _, side: solve(side), symmetric=True)

    def running_max(self, values: Array, axis: int) -> Array:
        return lax.cummax(values, axis)  # `jnp.maximum.accumulate` is a loop over the elements

    def argsort(self, values: Array) -> Array:
        return jnp.argsort(values).astype(jnp.int32)

    def smallest(self, values: Array, count: int) -> Array:
        # If XLA merges a later slice into `top_k`, it no longer knows it, and sorts all the values.
        if len(values) > 32 * count:
            # Its heap takes half the time if all but 1.5 times as many are ruled out by a sample.
            limit = self.once(lax.top_k(-values[::16], 3 * count // 32)[0])[-1]
            values = jnp.where(-values >= limit, values, jnp.inf)
        return self.once(lax.top_k(-values, count)[1])

    def cleared(self, values: Array, places: Array) -> Array:
        return values.at[places].set(0)

    def totals(self, places: Array, values: Array) -> Array:
        return jax.vmap(lambda at, own: jnp.zeros_like(own).at[at].add(own))(places, values)

    def count_values(self, values: Array, length: int) -> Array:
        return jnp.zeros(length, jnp.int32).at[values].add(1)

    def random_bits(self, key: Array, draws: Array, count: int) -> Array:
        if key.dtype == jnp.uint32:
            key = jax.random.wrap_key_data(key, impl="threefry2x32")
        keys = jax.vmap(lambda draw: jax.random.fold_in(key, draw))(draws)
        return jax.vmap(lambda own: jax.random.bits(own, (count,), jnp.uint32))(keys)

    def sum_rows(self, terms: Callable, problem: Problem, *own: Array) -> Any:
        n_lanes = own[0].shape[1] if own else 1  # one for each θ
        sums = _Passes(problem, self.block, n_lanes).sum(terms, *_only(own))
        return jax.tree.map(lambda leaf: leaf[None], sums)

    def sum_groups(
        self, terms: Callable, problem: Problem, groups: Array, group_count: int, *own: Array
    ) -> Array:
        rows, values = _Passes(problem, self.block, own[0].shape[1]), _only(own)

        def add_block(totals: Array, block: Block, _: None) -> Array:
            parts = terms(block, *values).T.astype(totals.dtype)
            for codes in block.of(groups):
                totals = totals.at[codes].add(parts, mode="promise_in_bounds")
            return totals

        shape = jax.eval_shape(lambda: terms(rows.block(rows.first)[0], *values)).shape
        return rows.visit(add_block, jnp.zeros((group_count, shape[0]), float)).T[None]

    def flag_rows(self, flags: Callable, problem: Problem) -> Array:
        def mark(flagged: Array, block: Block, counts: Array | None) -> Array:
            return lax.dynamic_update_slice(flagged, flags(block, counts), (block.index[0],))

        return _Passes(problem, self.block, 1).visit(
            mark, jnp.zeros(problem.weights.shape[1], bool)
        )

    def run_lanes(
        self, method: Method, problem: Problem, queue: Queue, given: Any, blank: Tree
    ) -> Tree:
        by_quantile = problem.counts is None
        levels = jnp.broadcast_to(queue.quantiles[None, :, None], queue.wanted.shape)
        start, wanted, levels, held, blank = jax.tree.map(
            lambda leaf: leaf[0].T if by_quantile else leaf[0],
            (queue.start, queue.wanted, levels, queue.held, blank),
        )
        # An unwanted fit that stands before a wanted one ends in one step, for lack of a start.
        start = jnp.where(wanted[:, None], start, jnp.nan)
        places = jnp.arange(1, len(wanted) + 1, dtype=jnp.int32)[:, None]
        lengths = jnp.where(wanted, places, 0).max(axis=0)
        lanes = _Lanes(problem.counts, _only(given), (start, levels, held), lengths)
        state = method.begin(lanes.given, *jax.tree.map(lambda leaf: leaf[0], lanes.fits))
        work, carry = (
            functools.partial(_work, method, problem, self.block),
            (0 * lengths, state, blank),
        )
        compacts = self.compact_lanes and method.uneven and not self.vectorise
        if not compacts or len(lengths) < _FEWEST_LANES:
            outcomes = work(lanes, carry, 0)[2]
        else:
            n_slow = 16 * max(len(lengths) // 64, 2)
            carry = work(lanes, carry, n_slow)
            slow = lax.top_k((lengths - carry[0]).astype(jnp.float32), n_slow)[1]
            rest = jax.tree.map(
                lambda leaf: leaf[..., slow] if leaf.shape[-1] > 1 else leaf, (lanes, carry)
            )
            outcomes = jax.tree.map(
                lambda old, new: old.at[..., slow].set(new), carry[2], work(rest[0], rest[1], 0)[2]
            )
        outcomes = choose(wanted, outcomes, blank)
        return jax.tree.map(lambda leaf: (leaf.T if by_quantile else leaf)[None], outcomes)


class _Lanes(NamedTuple):
    """What differs from lane to lane, and stays."""

    counts: Array | None  # (n, lanes)
    given: Any
    fits: tuple  # the starts, quantiles and held pulls, (fits, ..., lanes)
    lengths: Array  # (lanes,) how many of those fits to do


def _work(
    method: Method, problem: Problem, block: int, own: _Lanes, carry: tuple, busy_at_end: int
) -> tuple:
    """Step the lanes until few are busy. The carry is their positions, states and outcomes."""
    _, given, fits, lengths = own
    rows = _Passes(problem._replace(counts=own.counts), block, len(lengths))
    n_fits, lanes = len(fits[0]), jnp.arange(len(lengths), dtype=jnp.int32)

    def step(carry: tuple) -> tuple:
        position, state, outcomes = carry
        state, ended, outcome = method.advance(rows, given, state)
        if n_fits == 1:
            outcomes = choose(
                position == 0, jax.tree.map(lambda leaf: leaf[None], outcome), outcomes
            )
            return jnp.maximum(position, ended.astype(jnp.int32)), state, outcomes

        def record(old: Array, new: Array) -> Array:
            return old.at[position, ..., lanes].set(new.T, mode="drop", unique_indices=True)

        outcomes = jax.tree.map(record, outcomes, outcome)
        position = jnp.minimum(position + ended.astype(jnp.int32), n_fits)
        place = jnp.minimum(position, n_fits - 1)

        def following(leaf: Array) -> Array:
            places = place.reshape(*[1] * (leaf.ndim - 1), -1)
            return jnp.take_along_axis(leaf, places, 0, mode="promise_in_bounds")[0]

        return (
            position,
            choose(ended, method.begin(given, *jax.tree.map(following, fits)), state),
            outcomes,
        )

    return lax.while_loop(
        lambda at: (at[0] < lengths).sum(dtype=jnp.int32) > busy_at_end, step, carry
    )


class _Passes:
    """See `solver.lanes.Passes`."""

    def __init__(self, problem: Problem, size: int, n_lanes: int) -> None:
        n_rows = problem.weights.shape[1]
        # With few lanes a short block is all overhead. But draws keep one size, since their sums
        # from different passes must be over the same rows.
        if problem.counts is None and n_lanes <= (_FEW_LANES if n_rows >= LONG else 1):
            longest = _ONE_LANE_BLOCK if n_lanes == 1 else _FEW_LANES_BLOCK
            size = max(min(n_rows & -n_rows, longest), size)
        # A subsample has its own row count, which the backend's block size need not divide.
        size = math.gcd(size, n_rows)
        self.table, self.weights, (first, stop) = _only(problem[:3])
        self.counts, self.size = problem.counts, size
        # The fewest blocks that hold the window, with the slack shared evenly.
        length = (jnp.maximum(stop - first, 0) + size - 1) // size * size
        self.first = jnp.clip((first + stop - length) // 2, 0, len(self.weights) - length)
        self.stop = self.first + length

    def block(self, first: Array) -> tuple[Block, Array | None]:
        def of(array: Array, axis: int = -1) -> Array:
            options = {"allow_negative_indices": False}
            return lax.dynamic_slice_in_dim(array, first, self.size, axis % array.ndim, **options)

        index = first + jnp.arange(self.size, dtype=jnp.int32)
        counts = None if self.counts is None else of(self.counts, 0).astype(self.table.dtype)
        return Block(of(self.table), of(self.weights), index, of, _fitted), counts

    def visit(self, update: Callable, initial: Tree) -> Tree:
        """Pass a carry through `update(carry, block, counts)`."""

        def step(state: tuple[Array, Tree]) -> tuple[Array, Tree]:
            return state[0] + self.size, update(state[1], *self.block(state[0]))

        return lax.while_loop(lambda state: state[0] < self.stop, step, (self.first, initial))[1]

    def sum(self, terms: Callable, *values: Array) -> Any:
        traced = jax.jit(lambda first: terms(*self.block(first), *values))  # once, used twice
        shapes = jax.eval_shape(traced, self.first)
        zeros = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)
        return self.visit(
            lambda total, block, _: jax.tree.map(lax.add, total, traced(block.index[0])), zeros
        )

    def search(self, terms: Callable, without: Array, *values: Array) -> tuple[Array, Callable]:
        dtype = self.table.dtype

        def outside(block: Block, counts: Array | None) -> tuple[Array, Array]:
            free = functools.reduce(
                operator.and_, (block.index[:, None] != s[None] for s in without)
            )
            counts = free.astype(dtype) if counts is None else jnp.where(free, counts, 0)
            return terms(block, counts, *values)

        # XLA's argmin is ten times slower than an integer minimum. Positive floats order as their
        # bits do, and negative ones come after them all, so the row's place takes the lowest bits.
        unsigned = jnp.dtype(f"u{dtype.itemsize}").type
        never, low_bits = jnp.asarray(jnp.inf, dtype).view(unsigned), unsigned(self.size - 1)

        def nearest(sign: Array) -> tuple[Array, Array]:
            def update(best: tuple[Array, Array], block: Block, counts: Array | None) -> tuple:
                keys = (outside(block, counts)[1] * sign[None]).view(unsigned) & ~low_bits
                key = jnp.min(keys | jnp.arange(self.size, dtype=unsigned)[:, None], axis=0)
                return jnp.minimum(key, best[0]), jnp.where(key < best[0], block.index[0], best[1])

            key, first = self.visit(
                update, (jnp.full(len(sign), never), jnp.zeros(len(sign), jnp.int32))
            )
            return first + (key & low_bits).astype(jnp.int32), key < never

        return self.sum(lambda *rows: outside(*rows)[0]), nearest

    def at(self, row: Array) -> tuple[Array, Array]:
        weight = self.weights[row]
        if self.counts is not None:
            weight *= self.counts[row, jnp.arange(len(row))].astype(weight.dtype)
        return self.table[:, row], weight


def _fitted(design: Array, params: Array) -> Array:
    # With one lane XLA would fuse the transpose into a scalar loop, which is 20 times slower.
    if params.shape[1] == 1:
        return (params[:, 0] @ design)[:, None]
    if len(design) > UNROLLED:
        return design.T @ params
    terms = (design[j, :, None] * params[j, None, :] for j in range(len(design)))
    return functools.reduce(operator.add, terms)


def _only(tree: Tree) -> Tree:
    """Drop the axis of columns, of which there is one."""
    return jax.tree.map(lambda leaf: leaf.reshape(leaf.shape[1:]), tree)
