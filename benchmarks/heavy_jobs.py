"""Time five heavy jobs, each in a new process, on the qqjax that PYTHONPATH selects.

Usage: PYTHONPATH=CHECKOUT python benchmarks/heavy_jobs.py [JOB ...] [--save DIR] [--compare DIR]

`--save` writes each job's numbers to a directory. `--compare` reports the largest difference from
the numbers that another checkout saved there, relative to the largest value of each array.
"""

import argparse
import os
import subprocess
import sys
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import qqjax as qq


def simulate_returns(row_count, series_count):
    """Return heavy-tailed daily returns that share one factor. The factor is the first column."""
    values = np.random.default_rng(0).standard_t(5, (row_count, series_count))
    values[:, 1:] += 0.5 * values[:, :1]
    dates = pd.bdate_range("1980", periods=row_count, name="date")
    return pd.DataFrame(values, dates, [f"s{index}" for index in range(series_count)])


def run_connectedness(output_directory):
    """connectedness of 20 series, 1,000 rows, window 200"""
    result = qq.quantile_connectedness(simulate_returns(1000, 20), window=200)
    return result, [result.shares, result.shifted_totals]


def run_rolling(output_directory):
    """`qq_rolling`, 5,000 rows, window 250"""
    result = qq.qq_rolling("s1", "s0", simulate_returns(5000, 2), 250)
    return result, [result.params, result.path().std_error]


def run_series(output_directory):
    """100 series of 500 rows, with a report"""
    data = simulate_returns(500, 101)
    result = qq.qq_by_series(list(data.columns[1:]), "s0", data)
    qq.qq_report(result, output_directory / "report.html")
    return result, [[fit.params for fit in result.values()], [f.std_error for f in result.values()]]


def run_causality(output_directory):
    """causality, 10,000 rows"""
    result = qq.quantile_causality("s1", "s0", simulate_returns(10_000, 2))
    return result, [*result.statistics, result.p_values, *result.critical]


def run_describe(output_directory):
    """`describe`, 5,000 × 10"""
    result = qq.describe(simulate_returns(5000, 10))
    names = "mean", "skewness", "jarque_bera", "adf", "adf_p_value", "bds", "bds_p_value"
    return result, [result.results[name] for name in names]


JOBS = {
    function.__name__.removeprefix("run_"): function
    for function in (run_connectedness, run_rolling, run_series, run_causality, run_describe)
}


def run_job(name, output_directory):
    warnings.simplefilter("ignore", qq.QQWarning)
    with tempfile.TemporaryDirectory() as report_directory:
        result, arrays = JOBS[name](Path(report_directory))
    str(result)
    np.savez(output_directory / f"{name}.npz", *arrays)


def measure_job(name, output_directory):
    """Return the wall time and CPU time in seconds, and the peak memory in GB, of a new process."""
    command = [sys.executable, __file__, name, "--worker", "--save", output_directory]
    start = time.perf_counter()
    process = subprocess.Popen(command, env=os.environ | {"JAX_ENABLE_COMPILATION_CACHE": "false"})
    _, exit_status, usage = os.wait4(process.pid, 0)
    if exit_status:
        raise SystemExit(f"The job {name!r} failed.")
    return time.perf_counter() - start, usage.ru_utime + usage.ru_stime, usage.ru_maxrss / 2**20


def compute_max_difference(path, expected_path):
    with np.load(path) as actual, np.load(expected_path) as expected:
        if any((np.isnan(actual[key]) != np.isnan(expected[key])).any() for key in expected):
            return np.inf
        return max(
            np.nanmax(abs(actual[key] - expected[key])) / (np.nanmax(abs(expected[key])) or 1)
            for key in expected
        )


def main():
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("jobs", nargs="*", metavar="JOB", help=", ".join(JOBS))
    parser.add_argument("--save", type=Path, metavar="DIR")
    parser.add_argument("--compare", type=Path, metavar="DIR")
    parser.add_argument("--worker", action="store_true", help=argparse.SUPPRESS)
    arguments = parser.parse_args()
    if arguments.worker:
        return run_job(*arguments.jobs, arguments.save)
    print(f"qqjax from {Path(qq.__file__).parents[1]}\n")
    print("| job, in a new process | seconds | CPU seconds | peak memory, GB | difference |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as temporary_directory:
        output_directory = arguments.save or Path(temporary_directory)
        output_directory.mkdir(parents=True, exist_ok=True)
        for name in arguments.jobs or JOBS:
            cells = "{:.1f} | {:.1f} | {:.2f}".format(*measure_job(name, output_directory))
            difference = ""
            if arguments.compare:
                paths = (path / f"{name}.npz" for path in (output_directory, arguments.compare))
                difference = f"{compute_max_difference(*paths):.0e}"
            print(f"| {JOBS[name].__doc__} | {cells} | {difference} |", flush=True)


if __name__ == "__main__":
    main()
