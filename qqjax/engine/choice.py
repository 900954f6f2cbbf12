"""Which back end a job gets: the one that would end first in a new process.

The choice rests on the job's size alone, and never on the clock, the number of cores or what is
compiled already, so the same call always gives the same digits.
"""

from collections import Counter
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from contextvars import ContextVar
from typing import Any, NamedTuple

from qqjax.engine.eager import EagerEngine
from qqjax.engine.forks import is_forked_after_jax
from qqjax.inputs.options import check_verbose, choice
from qqjax.solver.near_rows import FEWEST_ROWS, NEAR_A_DRAW

BACKENDS = ("auto", "numpy", "jax")

_STUDY: ContextVar[Sequence[int]] = ContextVar("study", default=())
# Padding to this many rows costs less than compiling; past it, at most this many times the rows.
_CHEAP_ROWS, _MOST_PADDING = 8192, 16


class Job(NamedTuple):
    """The size of the work on one data set."""

    n_obs: int
    n_terms: int
    share: float  # of the rows, that carry weight in a column
    n_cells: int
    n_columns: int
    n_draws: int
    exact: bool

    def saving(self) -> float:
        """Return the seconds that compiled code, once it exists, would save on two cores."""
        rows, terms = self.n_obs * self.share, self.n_terms
        # An estimate starts from nothing, so it costs as much as several draws.
        fits = self.n_cells * self.n_columns * (self.n_draws + (14 if self.exact else 6))
        pivoted = min(rows, NEAR_A_DRAW * (self.n_obs * terms) ** 0.5 if self.is_long else rows)
        return fits * (terms + 4) * (1.6e-10 * (rows + 1000) + 2.6e-9 * (pivoted + 80) * self.exact)

    @property
    def is_long(self) -> bool:
        """Whether an exact fit would pivot among the near rows alone."""
        return self.n_obs >= FEWEST_ROWS


class Placement(NamedTuple):
    """The user's choice of where to run, checked."""

    backend: str
    device: Any
    verbose: bool | str

    @classmethod
    def of(cls, backend: Any, device: Any, verbose: Any) -> "Placement":
        check_verbose(verbose)
        if choice(backend, "backend", BACKENDS) == "numpy" and device is not None:
            raise ValueError('device= names a device of JAX, so it cannot go with backend="numpy".')
        return cls(backend if device is None else "jax", device, verbose)

    def engine(self, *jobs: Job) -> EagerEngine:
        """Return the engine for some jobs on one data set."""
        n_obs, n_terms = jobs[0].n_obs, jobs[0].n_terms
        sizes = _STUDY.get() or [n_obs]
        backend = self.backend
        if backend == "auto":
            counts = Counter(sizes).items()
            saving = sum(
                n * job._replace(n_obs=size).saving() for job in jobs for size, n in counts
            )
            pays = saving > max(map(_starting_seconds, jobs))
            backend = "jax" if pays and not is_forked_after_jax() else "numpy"
        if backend == "numpy":
            return EagerEngine(n_obs, n_terms, self.verbose)
        from qqjax.engine.compiled import CompiledEngine

        return CompiledEngine(_shared_size(n_obs, sizes), n_terms, self.verbose, self.device)


@contextmanager
def study(sizes: Sequence[int]) -> Iterator[None]:
    """Count this thread's fits, on data sets of these sizes, as one job with shared programs."""
    token = _STUDY.set(sizes)
    try:
        yield
    finally:
        _STUDY.reset(token)


def _starting_seconds(job: Job) -> float:
    """Return what importing JAX and compiling take. `benchmarks/speed.py auto` checks the rule."""
    if not job.exact:
        return 4.2
    return 13 if job.is_long and job.n_draws else 7.2


def _shared_size(n_obs: int, sizes: Sequence[int]) -> int:
    """Return the rows to pad a data set to: the largest one's, unless that dwarfs it."""
    leader = max(n_obs, *sizes)
    for size in sorted({size for size in (*sizes, n_obs) if size >= n_obs}, reverse=True):
        if leader > max(_CHEAP_ROWS, _MOST_PADDING * size):
            leader = size
    return leader
