"""What the solver asks of an array library. `qqjax.engine` has one for NumPy and one for JAX.

The formulas use `xp`, which is `numpy` or `jax.numpy`. The methods are what the two spell
differently, and the loops over rows and fits, which each lays out in its own way.

`a *= b` changes a NumPy array in place, so the solver writes it only for arrays that it just made.
"""

from collections.abc import Callable
from typing import TYPE_CHECKING, Any, Protocol, TypeAlias, TypeVar

import numpy as np

if TYPE_CHECKING:
    from qqjax.solver.lanes import Block, Method, Problem, Queue

Array: TypeAlias = Any  # of NumPy or of JAX
Tree = TypeVar("Tree")  # an array, None, or a tuple or NamedTuple of trees


class Backend(Protocol):
    """An array library, and its way of batching."""

    @property
    def xp(self) -> Any:
        """The array namespace."""

    @property
    def in_cache(self) -> int:
        """How many numbers to work on at a time, where that is free to choose."""

    @property
    def long_pass(self) -> float:
        """The rows × lanes from which a pass is worth shortening at the price of more steps."""

    def loop(
        self, going: Callable[[Tree], Array], step: Callable[[Tree], Tree], state: Tree
    ) -> Tree:
        """Step a state while `going`."""

    def repeat(self, count: int, step: Callable[[Array, Tree], Tree], state: Tree) -> Tree:
        """Step a state `count` times. Unlike `loop`, this can be differentiated."""

    def each(self, function: Callable[[Array], Tree], count: int) -> Tree:
        """Stack the values of a function at 0, 1, ..., on a new first axis."""

    def constant(self, tree: Tree) -> Tree:
        """Return the same values, without a derivative."""

    def once(self, tree: Tree) -> Tree:
        """Return the same values. A compiler is to store them, not redo them for each use."""

    def solved(self, product: Callable, right: Array, solve: Callable) -> Array:
        """Return `solve(right)`, differentiated as the root of the symmetric `product` = right."""

    def running_max(self, values: Array, axis: int) -> Array:
        """Return the largest value so far along an axis."""

    def argsort(self, values: Array) -> Array:
        """Return the stable sorting order of (n,) values."""

    def smallest(self, values: Array, count: int) -> Array:
        """Return the places of the `count` smallest of (n,) values, in order, or nearly so."""

    def cleared(self, values: Array, places: Array) -> Array:
        """Return a copy of (n,) values, with 0 at some places."""

    def totals(self, places: Array, values: Array) -> Array:
        """Add up each row of (k, n) values by their (k, n) places, which lie below n."""

    def count_values(self, values: Array, length: int) -> Array:
        """Return how often each of 0, 1, ..., `length` − 1 occurs among (n,) values."""

    def random_bits(self, key: Array, draws: Array, count: int) -> Array:
        """Return the (B, count) uint32 of JAX's Threefry, with each draw folded into the key."""

    def sum_rows(self, terms: Callable[..., Tree], problem: "Problem", *own: Array) -> Tree:
        """Add up `terms(block, counts, *own[c])` over the blocks of each column c's window."""

    def sum_groups(
        self, terms: Callable, problem: "Problem", groups: Array, group_count: int, *own: Array
    ) -> Array:
        """Add up the (K, rows) `terms(block, *own[c])` by group, into (C, K, G) in float64.

        Each row is added to the group of each of its codes in the (k, n) `groups`.
        """

    def flag_rows(self, flags: Callable[["Block", Array], Array], problem: "Problem") -> Array:
        """Join `flags(block, counts)` over one column's window, as (n,), False outside it."""

    def run_lanes(
        self, method: "Method", problem: "Problem", queue: "Queue", given: Any, blank: Tree
    ) -> Tree:
        """Take each wanted fit to its end, and return `blank` with those fits' outcomes in it.

        Outcomes are (C, Θ, ..., B). `given` holds (C, ..., B or 1) arrays, a part for each lane.
        """


def namespace(*arrays: Any) -> Any:
    """Return `jax.numpy` if any of the arguments is JAX's, and otherwise `numpy`."""
    for array in arrays:
        if not isinstance(array, np.ndarray | np.generic) and hasattr(array, "at"):
            return array.__array_namespace__()
    return np


def tree_map(function: Callable, tree: Tree, *others: Any) -> Tree:
    """Apply a function to the matching leaves of nested tuples. None stays None."""
    if tree is None:
        return tree
    if not isinstance(tree, tuple):
        return function(tree, *others)
    leaves = [tree_map(function, *parts) for parts in zip(tree, *others, strict=True)]
    rebuild: Callable = getattr(tree, "_make", tuple)
    return rebuild(leaves)
