"""Compare the GPU's layout with NumPy, on both sides of every size threshold.

Usage: python benchmarks/layouts.py [--full] [--processes N] [THRESHOLD ...]

With a GPU the fits run on it. Otherwise a CPU runs the GPU's layout, which is slow.
docs/architecture.md lists the thresholds.
"""

import argparse
import multiprocessing
import os
import warnings
from collections import defaultdict
from concurrent.futures import ProcessPoolExecutor
from itertools import product
from typing import NamedTuple

import numpy as np
from jobs import print_header, print_row

import qqjax as qq

SCHEMES = ("pairs", "stationary", "block", "cluster", "panel")
# The last row count on the lower side of each threshold.
ROW_THRESHOLDS = (128, 1024, 4095, 8192, 16383, 114_688)
MAX_ESTIMATE_GAP, MAX_ERROR_GAP = 1e-3, 0.02  # in standard errors; relative


class Case(NamedTuple):
    """One shape. It is fitted under each of `schemes`, by each of `draw_methods`."""

    threshold: str
    row_count: int = 600
    term_count: int = 3
    is_surface: bool = True
    smoothing: float | str = "auto"
    quantile_count: int = 2
    draw_count: int = 32
    schemes: tuple[str, ...] = ("pairs",)
    draw_methods: tuple[str, ...] = ("refit", "linearized")


def list_cases(is_full):
    """Return the cases. Unless `is_full`, each row count gets a half fraction of the options."""
    variants = [*product((3, 40), (True, False), ("auto", 0))]
    schemes = [SCHEMES] * len(variants)
    if not is_full:
        variants = [variants[index] for index in (0, 3, 5, 6)]
        schemes = [("pairs", "panel"), ("stationary",), ("cluster",), ("block",)]
    # 16,384 rows are long for NumPy, and 16,385 are the first to get the GPU's larger blocks.
    sides = [(f"rows {n:,}", n + step) for n in ROW_THRESHOLDS for step in (0, 1)]
    cases = [
        Case(name, row_count, *variant, schemes=own)
        for name, row_count in sorted([*sides, ("rows 16,383", 16385)], key=lambda side: -side[1])
        for variant, own in zip(variants, schemes, strict=True)
    ]
    for smoothing in ("auto", 0):
        for last, step in product((5, 10, 24), (0, 1)):
            cases.append(Case(f"terms {last}", 4096, last + step, smoothing=smoothing))
        for last, step in product((1, 8, 24, 32), (0, 1)):
            options = {"smoothing": smoothing, "quantile_count": last + step}
            cases.append(Case(f"quantiles {last}", 20_000, **options))
        for last, step in product((88, 1024), (0, 1)):
            cases.append(Case(f"draws {last:,}", smoothing=smoothing, draw_count=last + step))
    return cases


def fit_case(case, scheme, draw_method, backend):
    rng, row_count = np.random.default_rng(case.row_count), case.row_count
    regressors = rng.normal(size=(row_count, case.term_count - 1))
    y = regressors[:, 0] / 2 + rng.standard_t(5, row_count)
    unit, time = np.divmod(np.arange(row_count), int(row_count**0.5))
    options = {
        "smoothing": case.smoothing,
        "n_boot": case.draw_count,
        "bootstrap": scheme,
        "draw_method": draw_method,
        "backend": backend,
        "verbose": False,
    }
    options |= {
        "pairs": {},
        "cluster": {"cluster": unit},
        "panel": {"unit": unit, "time": time, "block_length": 2},
    }.get(scheme, {"block_length": 4})
    quantiles = np.linspace(0.3, 0.8, case.quantile_count)
    if not case.is_surface:
        return qq.quantile_regression(y, regressors, quantiles=quantiles, **options)
    return qq.qq_regression(
        y,
        regressors[:, 0],
        controls=regressors[:, 1:],
        y_quantiles=quantiles,
        x_quantiles=[0.3, 0.6],
        degree=1,
        bandwidth=max(0.05, 40 * case.term_count / row_count),
        **options,
    )


def compare_backends(case):
    """Return the largest gap in the estimates, and in the errors, of each fit of a case."""
    gaps = []
    for scheme, draw_method in product(case.schemes, case.draw_methods):
        actual, expected = (fit_case(case, scheme, draw_method, name) for name in ("jax", "numpy"))
        assert (actual.status == expected.status).all(), f"the statuses differ in {case}"
        errors = expected.draws.std(axis=0)
        estimate_gap = np.max(np.abs(actual.params - expected.params) / errors)
        gaps.append((estimate_gap, np.max(np.abs(actual.draws.std(axis=0) / errors - 1))))
    if not (np.array(gaps) < (MAX_ESTIMATE_GAP, MAX_ERROR_GAP)).all():
        print(f"MISMATCH {case}: {np.round(gaps, 4).tolist()}", flush=True)
    return gaps


def select_gpu_layout():
    """Make JAX use the GPU's layout in this process, whatever its device."""
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"
    from qqjax.engine.jax_backend import JaxBackend

    select_layout = JaxBackend.on
    JaxBackend.on = lambda _, row_count: select_layout("gpu", row_count)
    warnings.simplefilter("ignore", qq.QQWarning)


def main():
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("thresholds", nargs="*", help='prefixes of names, such as "rows 16"')
    parser.add_argument("--processes", type=int, default=1)
    parser.add_argument("--full", action="store_true", help="cross all options at each row count")
    arguments = parser.parse_args()
    prefixes = tuple(arguments.thresholds) or ""
    cases = [case for case in list_cases(arguments.full) if case.threshold.startswith(prefixes)]
    remaining, gaps, passed = [case.threshold for case in cases], defaultdict(list), True
    print_header("threshold", "fits", "gap in estimates, in errors", "relative gap in errors")
    context = multiprocessing.get_context("spawn")
    with ProcessPoolExecutor(arguments.processes, context, select_gpu_layout) as pool:
        for case, case_gaps in zip(cases, pool.map(compare_backends, cases), strict=True):
            gaps[case.threshold] += case_gaps
            remaining.remove(case.threshold)
            if case.threshold not in remaining:
                largest = np.max(gaps[case.threshold], axis=0)
                print_row(case.threshold, len(gaps[case.threshold]), *(f"{g:.0e}" for g in largest))
                passed &= bool((largest < (MAX_ESTIMATE_GAP, MAX_ERROR_GAP)).all())
    raise SystemExit(0 if passed else "The back ends disagree.")


if __name__ == "__main__":
    main()
