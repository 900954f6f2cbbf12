"""Threads, the progress bar, and Ctrl-C."""

import functools
import os
import sys
import threading
from collections.abc import Callable, Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor, wait
from contextlib import ExitStack, contextmanager
from typing import Any, TypeVar

from threadpoolctl import ThreadpoolController

Task = TypeVar("Task")
Outcome = TypeVar("Outcome")

_LIMITING = threading.Lock()
_libraries = functools.cache(ThreadpoolController)


def n_cores() -> int:
    """Return how many cores this process may use."""
    if hasattr(os, "sched_getaffinity"):
        return len(os.sched_getaffinity(0))
    return os.cpu_count() or 1


def run_tasks(
    function: Callable[[Task], Outcome],
    tasks: Sequence[Task],
    n_threads: int,
    advance: Callable[[], Any] = lambda: None,
) -> list[Outcome]:
    """Run tasks on worker threads, and return their outcomes in order.

    The caller's thread only waits, so Ctrl-C reaches it at once. Tasks not yet begun are dropped.
    With no threads, the caller runs the tasks itself.
    """
    outcomes = []
    with one_blas_thread(), ExitStack() as stack:
        results = map(function, tasks)
        if n_threads:
            pool = ThreadPoolExecutor(n_threads, thread_name_prefix="qqjax")
            stack.callback(pool.shutdown, wait=False, cancel_futures=True)
            results = map(_awaited, [pool.submit(function, task) for task in tasks])
        for outcome in results:
            outcomes.append(outcome)
            advance()
    return outcomes


def _awaited(future: Any) -> Any:
    # On Windows, and in notebooks there, a wait without a timeout cannot be interrupted.
    while not wait([future], timeout=0.1).done:
        pass
    return future.result()


@contextmanager
def one_blas_thread() -> Iterator[None]:
    """Hold BLAS to one thread, and then give the user's setting back.

    The products are too small to share: threads that wait on each other made a fit 30 times slower
    on busy cores. The setting belongs to the process, so of several callers only one changes it.
    """
    with ExitStack() as stack:
        if _LIMITING.acquire(blocking=False):
            stack.callback(_LIMITING.release)
            stack.enter_context(_libraries().limit(limits=1, user_api="blas"))
        yield


@contextmanager
def progress(total: int, label: str, verbose: bool | str) -> Iterator[Callable[[], Any]]:
    """Yield a function that advances a bar. "auto" shows it on long waits, if someone is there."""
    automatic = verbose == "auto"
    watched = "ipykernel" in sys.modules or (sys.stderr is not None and sys.stderr.isatty())
    if not (watched if automatic else verbose):
        yield lambda: None
        return
    # The text bar works in notebooks too, where the widget one needs ipywidgets.
    from tqdm import tqdm

    style = "{l_bar}{bar}| {elapsed}<{remaining}"
    delay = 2 if automatic else 0
    with tqdm(total=total, desc=label, delay=delay, leave=not automatic, bar_format=style) as bar:
        yield bar.update
