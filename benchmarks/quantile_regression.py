"""Time `quantile_regression` beside R's quantreg and statsmodels, and print Markdown tables.

Usage: python benchmarks/quantile_regression.py [PATTERN ...] [--list] [--timeout SECONDS]

A pattern selects jobs by name, as in "boot-*" or "fit-1000000x50". A "boot" job is 19 quantiles
with 200 draws; a "fit" job is one median regression without errors. Every fit is exact.

quantreg gets its fastest method among those that reach the optimum. Its bootstraps are first
screened on a tenth of the draws. The best is then timed in full or, if that would pass the
timeout, scaled up from a sample of the draws, which the table says.
"""

import argparse
import contextlib
import fnmatch
import os
import signal
import subprocess
import tempfile
import time
import warnings
from collections.abc import Callable
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np

import qqjax as qq

SCRIPT = Path(__file__).with_suffix(".R")
FITS = ("pfnb", "pfn", "fn", "qfnb", "br")  # the likely fastest first, which cuts the rest short
BOOTSTRAPS = ("pwxy", "pxy", "xy", "wxy")
REPEAT_SECONDS = 5


class Job(NamedTuple):
    rows: int
    regressors: int
    draws: int

    @property
    def name(self) -> str:
        return f"{'boot' if self.draws else 'fit'}-{self.rows}x{self.regressors}"

    @property
    def quantiles(self) -> np.ndarray:
        return np.arange(1, 20) / 20 if self.draws else np.array([0.5])


JOBS = [Job(rows, k, 200) for rows in (1000, 20_000) for k in (2, 10)]
JOBS += [Job(rows, k, 0) for rows in (1000, 100_000, 1_000_000) for k in (2, 10, 50)]


def simulate(job: Job) -> tuple[np.ndarray, np.ndarray]:
    """Return y and x, with heavy-tailed noise whose scale moves with the first regressor."""
    rng = np.random.default_rng(0)
    x = rng.standard_normal((job.rows, job.regressors))
    return 1 + x.sum(axis=1) + np.exp(0.25 * x[:, 0]) * rng.standard_t(5, job.rows), x


def check_loss(job: Job, y: np.ndarray, x: np.ndarray, params: np.ndarray) -> float:
    residuals = y[:, None] - params[:, 0] - x @ params[:, 1:].T
    return float((residuals * (job.quantiles - (residuals < 0))).sum())


def timed(function: Callable[[], Any], repeats: int = 5) -> tuple[float, Any]:
    """Return the least seconds of a few runs, and what the function returned."""
    seconds: list[float] = []
    while not seconds or (len(seconds) < repeats and sum(seconds) < REPEAT_SECONDS):
        start = time.perf_counter()
        outcome = function()
        seconds.append(time.perf_counter() - start)
    return min(seconds), outcome


class Quantreg(NamedTuple):
    """quantreg on one job, whose least check loss is known."""

    job: Job
    data: Path
    loss: float
    timeout: float

    def seconds(self, method: str, draws: int, limit: float, budget: float = 1) -> float:
        """Time one method; infinity if it fails, misses the optimum or passes `limit` seconds."""
        levels = ",".join(map(str, self.job.quantiles))
        arguments = map(str, (SCRIPT, self.data, self.job.rows, levels, draws, method, budget))
        with subprocess.Popen(
            ["Rscript", *arguments], stdout=subprocess.PIPE, stderr=subprocess.PIPE, process_group=0
        ) as process:
            try:
                # The margin is for starting R and reading the data.
                output, errors = process.communicate(timeout=limit + 2 * budget + 15)
            except subprocess.TimeoutExpired:
                return np.inf
            finally:
                with contextlib.suppress(ProcessLookupError):
                    os.killpg(process.pid, signal.SIGKILL)  # with mclapply's workers
        if process.returncode:
            warnings.warn(f"quantreg's {method} failed: {errors.decode().strip()}", stacklevel=1)
            return np.inf
        seconds, loss = map(float, output.split()[-2:])
        if loss < self.loss * (1 - 1e-9):
            raise RuntimeError(f"quantreg's {method} found a lower loss than qqjax.")
        return seconds if loss <= self.loss * (1 + 1e-6) else np.inf

    def fastest(self, methods: list[str], draws: int) -> tuple[float, str]:
        best = (np.inf, "none")
        for method in methods:
            best = min(best, (self.seconds(method, draws, min(best[0], self.timeout)), method))
        if best[0] == np.inf:
            raise RuntimeError(f"No method of quantreg finished {self.job.name}; raise --timeout.")
        return best

    def best(self) -> tuple[float, str]:
        """Return the seconds and the name of the fastest way to do the job."""
        fitting, method = self.fastest(list(FITS), 0)
        if not (draws := self.job.draws):
            return min(fitting, self.seconds(method, 0, self.timeout, REPEAT_SECONDS)), method
        sampled, method = self.fastest([f"{method}+{kind}" for kind in BOOTSTRAPS], draws // 10)
        if (scaled := fitting + 10 * (sampled - fitting)) > self.timeout:
            return scaled, f"{method}, scaled from {draws // 10} draws"
        return self.seconds(method, draws, 3 * self.timeout, REPEAT_SECONDS), method


def statsmodels_cell(job: Job, y: np.ndarray, x: np.ndarray, loss: float) -> str:
    """Time statsmodels, whose iterations stop near the optimum, and say how near."""
    from statsmodels.regression.quantile_regression import QuantReg

    design = np.column_stack([np.ones(len(y)), x])
    seconds, fit = timed(lambda: QuantReg(y, design).fit(0.5))
    return f"{seconds:.3g} s (loss {check_loss(job, y, x, fit.params[None]) / loss - 1:+.0e})"


def run(job: Job, timeout: float, peers: bool) -> list[str]:
    y, x = simulate(job)

    def fit(draw_method: str = "refit") -> np.ndarray:
        options = {"quantiles": job.quantiles, "n_boot": job.draws, "verbose": False}
        options["backend"] = "jax" if job.draws else "auto"
        return qq.quantile_regression(y, x, **options, draw_method=draw_method).params

    (first, _), (warm, params) = timed(fit, repeats=1), timed(fit)
    cells = [f"{job.rows:,}", str(job.regressors), f"{first:.3g} s", f"{warm:.3g} s"]
    if not peers:
        return cells
    loss = check_loss(job, y, x, params)
    with tempfile.TemporaryDirectory() as folder:
        np.vstack([y, x.T]).tofile(data := Path(folder) / "data.bin")
        seconds, method = Quantreg(job, data, loss, timeout).best()
    cells += [f"{seconds:.3g} s ({method})", f"{seconds / warm:.2g}×"]
    if not job.draws:
        return [*cells, statsmodels_cell(job, y, x, loss)]
    default = timed(lambda: fit("auto"))[0]
    return [*cells, f"{default:.3g} s, {seconds / default:.0f}×"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("patterns", nargs="*", default=["*"], help="names of jobs, with wildcards")
    parser.add_argument("--list", action="store_true", help="print the names of the jobs")
    parser.add_argument("--timeout", type=float, default=120, help="seconds for one run of R")
    parser.add_argument("--alone", action="store_true", help="time qqjax only")
    options = parser.parse_args()
    jobs = [job for job in JOBS if any(fnmatch.fnmatch(job.name, p) for p in options.patterns)]
    if not jobs:
        parser.error("no job matches; see --list")
    if options.list:
        print(*(job.name for job in jobs), sep="\n")
        return
    for title, draws in (("19 quantiles, 200 draws", True), ("One median regression", False)):
        if not (chosen := [job for job in jobs if bool(job.draws) == draws]):
            continue
        columns = ["rows", "regressors", "qqjax, first call", "qqjax, warm"]
        if not options.alone:
            columns += ["quantreg", "quantreg ÷ qqjax", "linearized" if draws else "statsmodels"]
        print(f"\n{title}\n\n| {' | '.join(columns)} |\n|{'---|' * len(columns)}")
        for job in chosen:
            print(f"| {' | '.join(run(job, options.timeout, not options.alone))} |", flush=True)


if __name__ == "__main__":
    main()
