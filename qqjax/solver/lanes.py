"""Many fits on shared rows, advancing in step.

Each fit in progress is a lane, on the last axis of every array, so that the gradients and Hessians
of all are two matrix products. A `Method` says how lanes take one step, and sees the rows only
through `Passes`. Which fits share a step, and which rows a block, is the back end's affair.
"""

from collections.abc import Callable
from dataclasses import dataclass
from functools import cached_property
from typing import Any, NamedTuple, Protocol

import numpy as np

from qqjax.solver.backend import Array, Tree, namespace, tree_map
from qqjax.solver.linalg import upper_triangle


class Window(NamedTuple):
    """The rows of each column that a fit needs. A back end may visit a few more."""

    first: Array  # (C,)
    stop: Array  # (C,)


class Problem(NamedTuple):
    """In each column, minimise Σ_t weights_t·counts_t·ρ(response_t − design_t'·β)."""

    table: Array  # (C, p + 1, n): the whitened design, then the response, of unit scale
    weights: Array  # (C, n), summing to 1
    window: Window
    counts: Array | None = None  # (n, B), shared by the columns; None counts each row once

    @property
    def design(self) -> Array:
        return self.table[:, :-1]


class TermSizes(NamedTuple):
    """How large each whitened term is, (C, p, B), which turns a step into a change of residuals."""

    absolute: Array  # Σ w·|x|, the largest that a gradient can be
    typical: Array  # on the rows where the term matters
    far: Array  # on the furthest of those rows


class Queue(NamedTuple):
    """The fits to do."""

    start: Array  # (C, Θ, p, B)
    quantiles: Array  # (Θ,)
    wanted: Array  # (C, Θ, B)
    held: Array | None = None  # (C, Θ, p, B): a part of minus the gradient that no pass includes


@dataclass(eq=False)
class Block:
    """Some neighbouring rows of one column."""

    table: Array  # (p + 1, rows)
    weights: Array  # (rows,)
    index: Array  # (rows,) their places among all n
    of: Callable[[Array], Array]  # takes these rows from the last axis of another array
    fitted: Callable[[Array, Array], Array]  # (k, rows), (k, lanes) to (rows, lanes)

    @property
    def design(self) -> Array:
        return self.table[:-1]

    def residuals(self, params: Array, scale: Array | float = 1) -> Array:
        """Return the (rows, lanes) residuals of (p, lanes) parameters, each lane times a scale."""
        xp = namespace(params)
        return self.fitted(self.table, xp.concatenate([-params, xp.ones_like(params[:1])]) * scale)

    def pulls(self, scores: Array) -> Array:
        """Return Σ_t w_t·scores[t, lane]·x_t, as (p, lanes)."""
        if 2 * scores.shape[1] < len(self.design):
            return self.design @ (self.weights[:, None] * scores)
        return self._weighted.dot(scores)  # unlike `@`, this always lets other threads run

    def gram(self, curvatures: Array) -> Array:
        """Return the upper triangle of Σ_t w_t·curvatures[t, lane]·x_t·x_t', as (q, lanes)."""
        if 2 * curvatures.shape[1] > len(self.design):
            return self._products.dot(curvatures)
        # With few lanes, a product for each costs less than forming all pairs of terms.
        first, second = upper_triangle(len(self.design))
        weighted = self.design[None] * (self.weights[None] * curvatures.T)[:, None]
        return (weighted @ self.design.T)[:, first, second].T

    @cached_property
    def jittered(self) -> Array:
        """The table with each row's `row_noise` below it, (p + 2, rows)."""
        noise = row_noise(self.index, self.table.dtype)
        return namespace(noise).concatenate([self.table, noise[None]])

    @cached_property
    def present_design(self) -> Array:
        """The design, with zeros in the rows of no weight."""
        return self.design * (self.weights > 0).astype(self.weights.dtype)[None]

    @cached_property
    def _weighted(self) -> Array:
        return self.design * self.weights[None]

    @cached_property
    def _products(self) -> Array:
        first, second = upper_triangle(len(self.design))
        return self._weighted[first] * self.design[second]


class Passes(Protocol):
    """The rows, as the lanes of one step see them.

    `terms(block, counts, *values)` gets some of the lanes of the (..., lanes) `values`, and those
    lanes' (rows, lanes) counts, or None.
    """

    def sum(self, terms: Callable[..., Array], *values: Array) -> Array:
        """Add up (k, lanes) terms over each lane's rows."""

    def search(
        self, terms: Callable[..., tuple[Array, Array]], without: Array, *values: Array
    ) -> tuple[Array, Callable[[Array], tuple[Array, Array]]]:
        """Add up terms that come with a (rows, lanes) distance, not counting rows in `without`.

        Returns:
            The sums; and a function of a sign for each lane, which gives the row with the least
            finite distance of that sign, and whether there is one.
        """

    def at(self, row: Array) -> tuple[Array, Array]:
        """Return the (p + 1, lanes) table and the counted weight of one row for each lane."""


class Method(NamedTuple):
    """An iteration, as two pure functions of all lanes."""

    begin: Callable[[Any, Array, Array, Array], Any]  # given, start, quantile and held to a state
    advance: Callable[[Passes, Any, Any], tuple[Any, Array, Any]]  # to state, ended, outcome
    uneven: bool = False  # whether some draws take many more steps than others


def counted(terms: Array, counts: Array | None) -> Array:
    """Multiply fresh (rows, lanes) terms by their counts."""
    if counts is not None:
        terms *= counts
    return terms


def row_noise(rows: Array, dtype: Any) -> Array:
    """Return a fixed, patternless number in (−½, ½) for each row. This is MurmurHash's mixer."""
    bits = (rows.astype(np.uint32) + 1) * np.uint32(0x9E3779B1)
    bits = (bits ^ (bits >> 15)) * np.uint32(0x85EBCA6B)
    return (bits ^ (bits >> 13)).view(np.int32).astype(dtype) * 2.0**-32


def in_precision(tree: Tree, dtype: Any) -> Tree:
    """Convert the floating-point leaves of a tree."""
    return tree_map(lambda leaf: leaf.astype(dtype) if leaf.dtype.kind == "f" else leaf, tree)


def choose(condition: Array, chosen: Tree, other: Tree) -> Tree:
    """Select between two trees, fit by fit. Leaves may have axes of terms before their last."""
    xp = namespace(condition)

    def select(first: Array, second: Array) -> Array:
        spread = (..., *[None] * (first.ndim - condition.ndim), slice(None))
        return xp.where(condition[spread], first, second)

    return tree_map(select, chosen, other)
