"""The JAX back end for code that is differentiated in reverse mode."""

import functools
from collections.abc import Callable
from typing import Any

import jax
import jax.numpy as jnp
from jax import Array, lax

from qqjax.engine.jax_backend import JaxBackend
from qqjax.solver.backend import Tree
from qqjax.solver.lanes import Block, Problem

# Above _LONG_SAMPLE rows, blocks fill a CPU's cache, and those outside the window are skipped.
_LONG_SAMPLE, _LONG_BLOCK = 8192, 1024


class DifferentiableBackend(JaxBackend):
    """Loops have a fixed length, and reverse mode recomputes their steps and stores no block."""

    def repeat(self, count: int, step: Callable, state: Tree) -> Tree:
        return lax.fori_loop(0, count, jax.checkpoint(step, prevent_cse=False), state)

    def sum_rows(self, terms: Callable, problem: Problem, *own: Array) -> Any:
        table, weights, (first, stop), own = jax.tree.map(lambda a: a[0], (*problem[:3], own))
        n_rows = len(weights)
        is_long = n_rows > _LONG_SAMPLE
        size = min(n_rows & -n_rows, max(self.block, _LONG_BLOCK * is_long))

        @jax.jit  # traced once, used twice
        def sum_block(table: Array, weights: Array, counts: Array | None, start: Array) -> Any:
            counts = None if counts is None else counts.astype(table.dtype)
            return terms(build_block(table, weights, start), counts, *own)

        @functools.partial(jax.checkpoint, prevent_cse=False)
        def sum_block_in_window(*block: Any) -> Any:
            if not is_long:
                return sum_block(*block)
            in_window = (block[-1] < stop) & (block[-1] + size > first)
            return lax.cond(in_window, sum_block, lambda *_: zeros, *block)

        def add_block(totals: Any, block: tuple) -> tuple[Any, None]:
            return jax.tree.map(lax.add, totals, sum_block_in_window(*block)), None

        blocks = (
            table.reshape(len(table), -1, size).swapaxes(0, 1),
            weights.reshape(-1, size),
            None if problem.counts is None else problem.counts.reshape(n_rows // size, size, -1),
            jnp.arange(0, n_rows, size, dtype=jnp.int32),
        )
        shapes = jax.eval_shape(sum_block, *jax.tree.map(lambda leaf: leaf[0], blocks))
        zeros = jax.tree.map(lambda leaf: jnp.zeros(leaf.shape, leaf.dtype), shapes)
        return jax.tree.map(lambda leaf: leaf[None], lax.scan(add_block, zeros, blocks)[0])


def build_block(table: Array, weights: Array, start: Array | int = 0) -> Block:
    """Return the block of rows that begins at index `start`."""
    return Block(
        table,
        weights,
        start + jnp.arange(len(weights), dtype=jnp.int32),
        lambda array: lax.dynamic_slice_in_dim(array, start, len(weights), array.ndim - 1),
        # The transpose of a broadcast is a sum, which XLA does more slowly than a matrix product.
        lambda design, params: design.T @ params,
    )
