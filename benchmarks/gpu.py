"""Check a GPU's results against the CPU's, and time both. Needs neither plotly nor R.

Usage: python benchmarks/gpu.py [SECTION ...], from: large, headline, auto.

`python benchmarks/gpu.py layout` needs no GPU. It runs the large jobs of up to 100,000 rows in the
GPU's layout on any device, and checks them against NumPy.
"""

import os
import sys

import jax
import numpy as np
from jobs import HEADLINE, Job, in_new_process, print_header, print_row, seconds, warm_seconds
from layouts import select_gpu_layout

TEN_MILLION = Job("kernel", 5000, grid=99, draws=1000)
LONG = Job("kernel", 100_000, draws=1000)
MILLION = Job("kernel", 1_000_000, draws=1000)


def make_call(job, **options):
    """Return the public call with its summary, as a function that returns the fit."""
    fit_job = job.call(**options)

    def fit_and_summarize():
        str(fit := fit_job())
        return fit

    return fit_and_summarize


def format_gaps(actual, expected):
    """Return the largest gap in the estimates and in the errors, after checking both."""
    assert (actual.status == expected.status).all(), "the statuses differ"
    estimates = np.nanmax(np.abs(actual.params - expected.params))
    errors = np.nanmax(np.abs(actual.std_error / expected.std_error - 1)) if actual.n_draws else 0.0
    assert estimates < 1e-6, f"the estimates differ by {estimates:.1e}"
    assert errors < 0.01, f"the standard errors differ by {errors:.1e}"
    return f"{estimates:.0e}", f"{errors:.0e}"


def print_comparison(cases):
    names = "GPU, s", "first call, s", "CPU, s", "ratio", "gap in estimates", "gap in errors"
    print_header("job", "options", *names)
    for job, options in cases:
        on_gpu, on_cpu = (make_call(job, device=name, **options) for name in ("gpu", "cpu"))
        first, fit = seconds(on_gpu)
        gaps = format_gaps(fit, on_cpu())
        gpu, cpu = warm_seconds(on_gpu, 0.5), min(seconds(on_cpu)[0] for _ in range(2))
        label = ", ".join(
            f"`{name}={value!r}`".replace("'", '"') for name, value in options.items()
        )
        print_row(
            job, label, f"{gpu:.3f}", f"{first:.1f}", f"{cpu:.3f}", f"{cpu / gpu:.1f}×", *gaps
        )


def compare_large():
    cases = [(job, {}) for job in (TEN_MILLION, LONG, MILLION)]
    print_comparison(cases + [(job, {"draw_method": "refit"}) for job in (TEN_MILLION, LONG)])


def compare_headline():
    print_comparison((job, options) for options in ({}, {"smoothing": 0}) for job in HEADLINE[1:])


def compare_auto():
    """Time each back end from a new process. Run this before this process holds the GPU."""
    print_header("job, from a new process", "NumPy, s", "GPU, s", '`"auto"`, s', "over the better")
    for job, method in ((TEN_MILLION, "auto"), (MILLION, "auto"), (LONG, "refit")):
        call = f"from jobs import Job; {job!r}.call(draw_method={method!r}, backend={{!r}})()"
        times = [
            in_new_process([sys.executable, "-c", call.format(name)])[0]
            for name in ("numpy", "jax", "auto")
        ]
        ratio = times[2] / min(times[:2])
        print_row(f"{job}, {method}", *(f"{each:.1f}" for each in times), f"{ratio:.2f}")


def compare_layout():
    select_gpu_layout()
    print_header("job", "gap in estimates", "gap in errors")
    for job in (TEN_MILLION, LONG):
        print_row(job, *format_gaps(make_call(job)(), make_call(job, backend="numpy")()))


SECTIONS = {
    "auto": compare_auto,
    "large": compare_large,
    "headline": compare_headline,
}

if __name__ == "__main__":
    for name in sys.argv[1:] or SECTIONS:
        (SECTIONS | {"layout": compare_layout})[name]()
    print(f"\n{jax.devices()[0].device_kind}, {os.cpu_count()} CPU cores, jax {jax.__version__}")
