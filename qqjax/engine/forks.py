"""Detect a fork of a process that had started JAX. JAX's threads are gone there, so it would hang.

The package imports this module, so that the hook is in place whoever starts JAX.
"""

import os
import sys

_forked_after_jax = False


def is_forked_after_jax() -> bool:
    """Tell whether this process is a fork of one that had started a JAX backend."""
    return _forked_after_jax


def check_not_forked() -> None:
    """Raise `RuntimeError` where a call into JAX would never return."""
    if _forked_after_jax:
        raise RuntimeError(
            "JAX cannot run in a process that was forked after JAX had started. Start workers "
            'with multiprocessing.get_context("spawn"), or pass backend="numpy".'
        )


def _has_jax_started() -> bool:
    # JAX has no public query that does not start it, and its private one takes a lock.
    return bool(getattr(sys.modules.get("jax._src.xla_bridge"), "_backends", None))


def _record_fork() -> None:
    global _forked_after_jax
    _forked_after_jax = _has_jax_started()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(after_in_child=_record_fork)
if _has_jax_started() and os.path.isdir("/proc/self/task"):
    # The fork may precede this import. A running JAX always has threads of its own.
    _forked_after_jax = len(os.listdir("/proc/self/task")) == 1
