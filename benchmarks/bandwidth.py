"""Print what each way of choosing the bandwidth does to the slope's error and its intervals.

Usage: python benchmarks/bandwidth.py [--samples N] [choices] [kink]

"choices" takes a twelfth of the samples, and "kink" all of them.
"""

from itertools import product

import numpy as np
from jobs import print_header, print_row, simulation_main

import qqjax as qq

DESIGNS = ("normal", "quadratic", "tanh", "kink")
CHOICES = ("auto", "cv", "gradient", "least held-out loss")
Y_QUANTILES = [0.1, 0.3, 0.5, 0.7, 0.9]
N_OBS, N_BOOT = 500, 100


def one_sample(design: str, choice: str, seed: int) -> tuple[float, float, float]:
    """Return the bandwidth, the mean squared error and the coverage of 95% intervals."""
    simulation = qq.datasets.simulate(design, N_OBS, seed)

    def fit(bandwidth: float | str, n_boot: int) -> qq.QQResult:
        options = {"y_quantiles": Y_QUANTILES, "bandwidth": bandwidth, "n_boot": n_boot}
        return qq.qq_regression("y", "x", simulation.data, bootstrap="pairs", **options)

    bandwidth: float | str = choice
    if choice == CHOICES[-1]:
        first = fit("auto", 0)
        table = qq.bandwidth_sensitivity(first, first.bandwidth * 2 ** np.arange(-1, 3, 0.5)).table
        bandwidth = table["bandwidth"][table["held_out_loss"].idxmin()]
    result, truth = fit(bandwidth, N_BOOT), simulation.slope(Y_QUANTILES)
    lower, upper = result.conf_int()
    covered = (lower <= truth) & (truth <= upper)
    return result.bandwidth, np.mean((result.coefficient - truth) ** 2), covered.mean()


def table(designs, choices, seeds):
    print_header("design", "choice", "median h", "RMSE", "coverage")
    for design, choice in product(designs, choices):
        figures = np.array([one_sample(design, choice, seed) for seed in seeds])
        bandwidth, (_, error, coverage) = np.median(figures[:, 0]), figures.mean(axis=0)
        print_row(design, choice, f"{bandwidth:.3f}", f"{error**0.5:.3f}", f"{coverage:.1%}")


if __name__ == "__main__":
    tables = {
        "choices": lambda seeds: table(DESIGNS, CHOICES, seeds[: len(seeds) // 12]),
        "kink": lambda seeds: table(["kink"], ["cv"], seeds),
    }
    simulation_main(__doc__, tables)
