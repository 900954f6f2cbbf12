"""Time the jobs that the solver was not tuned on, how time grows, and the peak memory.

Usage: python benchmarks/untuned.py [SECTION ...], from: estimators, jobs, growth, memory.
"""

import sys
import tempfile
import warnings
from dataclasses import replace
from pathlib import Path

import numpy as np
import pandas as pd
from jobs import Job, in_new_process, print_header, print_row, warm_seconds

import qqjax as qq

USUAL = Job("kernel", 500, defaults=True)


def jobs():
    y, x = USUAL.data()
    controls = np.random.default_rng(0).normal(size=(500, 10))
    panel = pd.DataFrame(dict(zip("yx", Job("kernel", 5000).data(), strict=True)))
    panel["group"] = np.arange(5000) // 500
    fit, fine = USUAL.call()(), replace(USUAL, grid=99).call()()
    report = Path(tempfile.mkdtemp()) / "report.html"
    timed = {
        "the default fit with a lag": USUAL.call(),
        "10 controls": USUAL.call(controls=controls),
        "y and x rounded to one decimal": lambda: qq.qq_regression(
            y.round(1), x.round(1), **USUAL.options()
        ),
        "y in whole numbers (fitted exactly)": lambda: qq.qq_regression(
            y.round().clip(-2, 2), x, **USUAL.options()
        ),
        "n = 50": replace(USUAL, n=50).call(),
        "the stationary bootstrap": USUAL.call(bootstrap="stationary"),
        'bandwidth="cv"': USUAL.call(bandwidth="cv"),
        'bandwidth="gradient"': USUAL.call(bandwidth="gradient"),
        "10 groups of 500 rows": lambda: qq.qq_by_group(
            "y", "x", panel, "group", **USUAL.options()
        ),
        "the summary, with its tests": lambda: str(replace(fit)),
        "the influence on a cell": lambda: fit.influence(0.5, 0.5),
        "a 99×99 heatmap": lambda: qq.plot_qq_heatmap(replace(fine)),
        "the report": lambda: qq.qq_report(replace(fit), report),
    }
    print_header("job (n = 500, 19×19, 200 draws)", "warm, s")
    for name, function in timed.items():
        print_row(name, f"{warm_seconds(function, 0.3):.3f}")


PAIR = "--y y --x x"
ESTIMATORS = {
    "qq_regression('y', 'x', d, lags=2, controls=['z'])": f"fit {PAIR} --lags 2 --controls z",
    "qq_by_group('y', 'x', d, by='period')": f"groups {PAIR} --by period",
    "qq_by_series(['y', 'z', 'w'], 'x', d)": "series --y y z w --x x",
    "quantile_regression('y', ['x', 'z'], d, quantiles=[0.1, 0.5, 0.9])": (
        f"quantile {PAIR} z --quantiles 0.1,0.5,0.9"
    ),
    "winsorized_regression('y', ['x', 'z'], d)": f"winsorized {PAIR} z",
    "compare_estimators('y', ['x', 'z'], d)": f"compare {PAIR} z",
    "cross_quantilogram('y', 'x', d)": f"quantilogram {PAIR}",
    "quantile_causality('y', 'x', d, lags=2)": f"causality {PAIR} --lags 2",
    "qq_by_scale('y', 'x', d)": f"scales {PAIR}",
    "qq_rolling('y', 'x', d, 120, 12)": f"rolling {PAIR} --window 120 --step 12",
    "quantile_connectedness(d[['y', 'x', 'z', 'w']], window=120)": (
        "connectedness --columns y x z w --window 120"
    ),
    "qq_connectedness('y', 'x', d, window=120)": f"qq-connectedness {PAIR} --window 120",
    "describe(d[['y', 'x', 'z', 'w']])": "describe --columns y x z w",
}


def estimators():
    """Each estimator from a new process, with its summary; and as a command, with its report."""
    sizes = 340, 3400
    print_header("estimator", *(f"{how}, {n:,} rows" for n in sizes for how in ("call", "command")))
    with tempfile.TemporaryDirectory() as folder:
        paths = [Path(folder) / f"{n}.csv" for n in sizes]
        for n, path in zip(sizes, paths, strict=True):
            data = qq.datasets.simulate("garch", n, 3).data
            data[["z", "w"]] = np.random.default_rng(n).standard_t(6, (n, 2))
            data["period"] = np.arange(n) * 3 // n
            data.set_axis(pd.bdate_range("2005", periods=n, name="date")).to_csv(path)
        for call, command in ESTIMATORS.items():
            name, *options = command.split()
            times = [
                in_new_process([sys.executable, *arguments])[0]
                for path in paths
                for arguments in (
                    ["-c", f"import qqjax as qq; d = qq.read_table('{path}'); print(qq.{call})"],
                    ["-m", "qqjax", name, path, *options, "--out", Path(folder) / "out"],
                )
            ]
            print_row(f"`{call.partition('(')[0]}`", *(f"{time:.1f}" for time in times))


def growth():
    base = Job("kernel", 5000)
    usual = warm_seconds(base.call(draw_method="refit"), 1)
    print_header("ten times the", "seconds", f"times the usual {usual:.2f} s")
    larger = {"rows": {"n": 50_000}, "cells": {"grid": 60}, "draws": {"draws": 2000}}
    for name, change in larger.items():
        time = warm_seconds(replace(base, **change).call(draw_method="refit"), 0)
        print_row(name, f"{time:.2f}", f"{time / usual:.1f}")


def memory():
    print_header("job, in a new process", "seconds", "peak memory, GB")
    for job in (Job("kernel", 1_000_000), Job("kernel", 5000, grid=99, draws=1000)):
        program = f"from jobs import Job; {job!r}.call()()"
        time, memory = in_new_process([sys.executable, "-c", program])
        print_row(job, f"{time:.0f}", f"{memory:.2f}")


if __name__ == "__main__":
    warnings.simplefilter("ignore", qq.QQWarning)
    sections = {section.__name__: section for section in (estimators, memory, growth, jobs)}
    for name in sys.argv[1:] or sections:
        sections[name]()
