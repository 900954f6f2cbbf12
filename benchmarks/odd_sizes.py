"""Time every command on shapes that are far from the usual ones, each in a new process.

Usage: python benchmarks/odd_sizes.py [TEXT ...]

Only the jobs whose command contains one of the texts run. The CPU time of the Python call is shown
apart from that of the rest of the command: imports, reading, the summary, and the three files.
"""

import contextlib
import functools
import io
import resource
import subprocess
import sys
import tempfile
import time
from pathlib import Path

import numpy as np
import pandas as pd

PAIR = "--y s1 --x s0"
CONTROLS = " ".join(f"s{index}" for index in range(2, 14))
# Rows, series, units and the command.
JOBS = [
    (1300, 14, 1, f"fit {PAIR} --controls {CONTROLS} --n-boot 100"),
    (6000, 2, 600, f"fit {PAIR} --unit unit --fixed-effects unit --n-boot 100"),
    (170, 2, 1, f"fit {PAIR} --y-quantiles 0.02:0.98:0.01 --x-quantiles 0.02:0.98:0.01"),
    (2400, 2, 40, f"groups {PAIR} --by unit --n-boot 100"),
    (700, 14, 1, f"quantile {PAIR} {CONTROLS} --quantiles 0.02:0.98:0.04"),
    (150_000, 14, 1, f"quantile {PAIR} {CONTROLS} --se nid"),
    (60_000, 14, 1, f"winsorized {PAIR} {CONTROLS}"),
    (30_000, 3, 1, f"compare {PAIR} s2"),
    (7000, 2, 1, f"quantilogram {PAIR} --lags 60"),
    (2300, 2, 1, f"causality {PAIR} --lags 6"),
    (60_000, 2, 1, f"causality {PAIR}"),
    (4500, 2, 1, f"scales {PAIR} --levels 8 --n-boot 100"),
    (900, 2, 1, f"rolling {PAIR} --window 60 --n-boot 0"),
    (500, 2, 1, f"rolling {PAIR} --window 330 --smoothing 0 --n-boot 0"),
    (700, 45, 1, "connectedness"),
    (1800, 7, 1, "connectedness --window 150 --lags 4 --horizon 100"),
    (900, 2, 1, f"qq-connectedness {PAIR} --window 130 --y-quantiles 0.05:0.95:0.05"),
    (300_000, 2, 1, "describe"),
    (130, 400, 1, "describe"),
]


def write_input(path, row_count, series_count, unit_count):
    values = np.random.default_rng(row_count).standard_t(5, (row_count, series_count))
    values[:, 1:] += 0.4 * values[:, :1]
    table = pd.DataFrame(values).add_prefix("s")
    periods, units = np.divmod(np.arange(row_count), unit_count)
    step = "D" if row_count < 10**5 else "h"
    table.insert(0, "date", pd.date_range("1900", periods=row_count, freq=step)[periods])
    (table.assign(unit=units) if unit_count > 1 else table).to_csv(path, index=False)


def run_command(arguments):
    """Run the command in this process, and print the cells of its row."""
    from qqjax import cli, registry

    call_name, find_original, call_times = registry.COMMANDS[arguments[0]].call, registry.find, []
    estimator = find_original(call_name)

    @functools.wraps(estimator)
    def call_estimator(*args, **kwargs):
        start = time.process_time()
        result = estimator(*args, **kwargs)
        call_times.append(time.process_time() - start)
        return result

    registry.find = lambda name: call_estimator if name == call_name else find_original(name)
    with contextlib.redirect_stdout(io.StringIO()):
        if cli.main(arguments):
            sys.exit(1)
    memory = resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 2**20
    print(f"{sum(call_times):.1f} | {time.process_time() - sum(call_times):.1f} | {memory:.2f}")


def main(texts):
    print("| rows × series | command | call, CPU s | the rest, CPU s | peak memory, GB |")
    print("|---|---|---|---|---|")
    with tempfile.TemporaryDirectory() as directory:
        path = Path(directory) / "input.csv"
        for *shape, command in JOBS:
            if texts and not any(text in command for text in texts):
                continue
            write_input(path, *shape)
            name, *options = command.split()
            arguments = [name, path, *options, "--out", Path(directory) / "out"]
            run = subprocess.run(
                [sys.executable, __file__, "--worker", *arguments], capture_output=True, text=True
            )
            cells = run.stdout.strip() or f"failed: {run.stderr.strip()[-200:]}"
            label = command.replace(CONTROLS, "s2 … s13")
            print(f"| {shape[0]:,} × {shape[1]} | `{label}` | {cells} |", flush=True)


if __name__ == "__main__":
    run_command(sys.argv[2:]) if sys.argv[1:2] == ["--worker"] else main(sys.argv[1:])
