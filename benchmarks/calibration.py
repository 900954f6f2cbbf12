"""Coverage and RMSE of the default settings, on designs with known surfaces.

Usage: python benchmarks/calibration.py [--samples N] [--threads N] [DESIGN ...]

500 samples take about 40 minutes on two cores. On a GPU, use a few threads in one process.
"""

import argparse
import functools
import warnings
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
from jobs import print_header, print_row

import qqjax as qq

GRID = np.arange(1, 20) / 20
LINEAR = ("normal", "student", "heteroskedastic", "garch", "autoregressive")
CURVED = ("quadratic", "tanh", "kink")
FEW = slice(1, None, 4)  # θ = 0.1, 0.3, ..., 0.9: enough for the coverage of a column
CORNER = np.abs(GRID - 0.5) < 0.12  # columns whose window straddles the kink's corner


@functools.cache
def true_surface(design):
    truth = qq.datasets.simulate(design, 50, 0)
    return np.stack([truth.intercept(GRID, GRID), truth.slope(GRID, GRID)], axis=-1)


def covers(fit, uniform=False):
    """Tell where an interval holds 0. A cell without an interval counts as a miss."""
    lower, upper = fit.conf_int(uniform=uniform)
    return (lower <= 0) & (upper >= 0)


def one_sample(design, n, seed):
    data, truth = qq.datasets.simulate(design, n, seed).data, true_surface(design)
    rows = slice(None) if design in LINEAR or (design == "kink" and n <= 1000) else FEW
    truth = truth[rows]
    # "auto" refits too, up to n = 1,000. linearized.py compares the two methods at n = 5,000.
    options = {"y_quantiles": GRID[rows], "seed": seed, "draw_method": "refit"}
    fit = qq.qq_regression("y", "x", data, **options, verbose=False)
    # Less the truth, every null hypothesis holds.
    error = replace(
        fit,
        params=fit.params[..., :2] - truth,
        draws=fit.draws[..., :2] - truth,
        terms=fit.terms[:2],
    )
    record = {"slope": covers(error), "square": np.mean(error.coefficient**2)}
    if design in LINEAR:
        level = error.term("intercept")
        exact = qq.qq_regression("y", "x", data, smoothing=0, n_boot=0, verbose=False)
        record |= {
            "intercept": covers(level),
            "bands": [covers(term, uniform=True).all() for term in (error, level)],
            "adjusted": (error.p_value_adjusted <= 0.05).any(),
            "exact square": np.mean((exact.coefficient - truth[..., 1]) ** 2),
        }
    return record


def span(shares):
    return f"{100 * np.min(shares):.1f}–{100 * np.max(shares):.1f}"


def main(designs, n_samples, n_threads):
    warnings.simplefilter("ignore", qq.QQWarning)

    @functools.cache
    def means(design, n):
        first = one_sample(design, n, 0)
        with ThreadPoolExecutor(n_threads) as pool:
            rest = pool.map(functools.partial(one_sample, design, n), range(1, n_samples))
            records = [first, *rest]
        return {key: np.mean([record[key] for record in records], axis=0) for key in first}

    print_header(
        "design", "n", "slope, by θ", "intercept, by θ", "band: slope, intercept",
        "adjusted p", "RMSE over exact",
    )  # fmt: skip
    for design in filter(designs.count, LINEAR):
        for n in (300, 1000):
            mean = means(design, n)
            print_row(
                design,
                f"{n:,}",
                span(mean["slope"].mean(axis=1)),
                span(mean["intercept"].mean(axis=1)),
                ", ".join(f"{100 * share:.1f}" for share in mean["bands"]),
                f"{100 * mean['adjusted']:.1f}",
                f"{np.sqrt(mean['square'] / mean['exact square']):.2f}",
            )
    print_header("design", "n = 300", "n = 1,000", "n = 5,000")
    for design in filter(designs.count, CURVED):
        columns = ~CORNER if design == "kink" else slice(None)
        shares = (means(design, n)["slope"].mean(axis=0)[columns] for n in (300, 1000, 5000))
        print_row(design, *map(span, shares))


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("designs", nargs="*", default=LINEAR + CURVED)
    parser.add_argument("--samples", type=int, default=500)
    parser.add_argument("--threads", type=int, default=1)
    arguments = parser.parse_args()
    main(arguments.designs, arguments.samples, arguments.threads)
