"""The timed jobs, shared by the CPU and GPU benchmarks."""

import argparse
import os
import subprocess
import time
import warnings
from dataclasses import dataclass
from pathlib import Path

import numpy as np

import qqjax as qq


@dataclass(frozen=True)
class Job:
    """A surface on t(5) data, with pairs draws. Kernel jobs have one lag."""

    method: str
    n: int
    grid: int = 19
    draws: int = 200
    defaults: bool = False  # the default degree and bandwidth, rather than 1 and 0.05

    def __str__(self):
        draws = f"{self.draws:,} draws" if self.draws else "no draws"
        size = "" if (self.grid, self.draws) == (19, 200) else f", {self.grid}×{self.grid}, {draws}"
        return f"{self.method}, n = {self.n:,}{size}{', default degree and h' * self.defaults}"

    def data(self, seed=1):
        rng = np.random.default_rng(seed)
        x = rng.standard_t(5, self.n)
        return 0.5 * x + rng.standard_t(5, self.n), x

    def options(self):
        grid = np.arange(1, self.grid + 1) / (self.grid + 1)
        options = {"y_quantiles": grid, "x_quantiles": grid, "n_boot": self.draws}
        options |= {"method": self.method, "bootstrap": "pairs", "verbose": False}
        options["backend"] = "jax"  # a warm job has nothing left to compile
        if self.method == "kernel":
            options |= {"lags": 1} if self.defaults else {"lags": 1, "degree": 1, "bandwidth": 0.05}
        return options

    def call(self, **changes):
        """Return the whole public call, standard errors included, as a function."""
        y, x = self.data()
        options = self.options() | changes

        def fit():
            with warnings.catch_warnings(action="ignore", category=qq.QQWarning):
                result = qq.qq_regression(y, x, **options)
            result.std_error  # noqa: B018
            return result

        return fit


HEADLINE = (
    Job("subset", 300),
    Job("kernel", 500),
    Job("kernel", 5000),
    Job("kernel", 100_000, grid=99, draws=0),
)


def seconds(function):
    """Return the time of one call, and what it returned."""
    start = time.perf_counter()
    outcome = function()
    return time.perf_counter() - start, outcome


def warm_seconds(function, budget=2.0):
    """Return the least time of the calls after the first: at least two, and `budget` seconds."""
    function()
    times = []
    while len(times) < 2 or sum(times) < budget:
        times.append(seconds(function)[0])
    return min(times)


def in_new_process(command, repeats=1):
    """Return the least seconds from start to exit with no compile cache, and the peak GB."""
    folder, cold = Path(__file__).parent, os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"}

    def once():
        start = time.perf_counter()
        process = subprocess.Popen(command, stdout=subprocess.DEVNULL, cwd=folder, env=cold)
        _, status, usage = os.wait4(process.pid, 0)
        process.returncode = os.waitstatus_to_exitcode(status)
        if process.returncode:
            raise subprocess.CalledProcessError(process.returncode, command)
        return time.perf_counter() - start, usage.ru_maxrss * 1024 / 1e9

    return min(once() for _ in range(repeats))


def print_row(*cells):
    print("| " + " | ".join(map(str, cells)) + " |", flush=True)


def print_header(*names):
    print()
    print_row(*names)
    print("|" + "---|" * len(names))


def simulation_main(description, tables, first_seed=0):
    """Run the tables that the command line names. Each takes the seeds of its samples."""
    parser = argparse.ArgumentParser(description=description)
    parser.add_argument("tables", nargs="*", default=[*tables], help=", ".join(tables))
    parser.add_argument("--samples", type=int, default=500)
    parser.add_argument("--first-seed", type=int, default=first_seed)
    arguments = parser.parse_args()
    warnings.simplefilter("ignore", qq.QQWarning)
    for name in arguments.tables:
        tables[name](range(arguments.first_seed, arguments.first_seed + arguments.samples))


def percents(shares):
    return [f"{100 * share:.1f}" for share in np.atleast_1d(shares)]
