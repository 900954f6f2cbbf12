"""The size and power of the tests of a surface, and the error of the denoised one.

Usage: python benchmarks/power.py [--samples N] [--first-seed N] [size] [power]

500 samples take about 30 minutes on one core. The constants were fixed on logistic, t(4),
AR(0.7) and stochastic-volatility errors at n = 110, 280 and 900, and on other effects than these.
"""

from dataclasses import replace

import numpy as np
from jobs import percents, print_header, print_row, simulation_main
from scipy.special import ndtri

import qqjax as qq
from qqjax.inference.hypotheses import HYPOTHESES

SCORES = ndtri(np.arange(1, 20) / 20)
X, E = SCORES[None], SCORES[:, None]
# y from x and e, and its true slope. The last two are designs of `simulate`, in other units.
EFFECTS = {
    "e": (lambda x, e: e, 0 * X),
    "0.2x + e": (lambda x, e: 0.2 * x + e, 0.2 + 0 * X),
    "0.6·min(x + 0.5, 0) + e": (lambda x, e: 0.6 * np.minimum(x + 0.5, 0) + e, 0.6 * (X < -0.5)),
    "0.2x² + e": (lambda x, e: 0.2 * x**2 + e, 0.4 * X),
    "e·exp(0.3x)": (lambda x, e: e * np.exp(0.3 * x), 0.3 * np.exp(0.3 * X) * E),
    "tanh(1.5x) + e": (lambda x, e: np.tanh(1.5 * x) + e, 1.5 / np.cosh(1.5 * X) ** 2),
    "the kink": (
        lambda x, e: 0.5 * x + 0.3 * np.minimum(x, 0) + 0.5 * e,
        qq.datasets.simulate("kink").slope(),
    ),
}


def fit(y, x, data=None, seed=0):
    return qq.qq_regression(y, x, data, seed=seed, backend="jax", verbose=False)


def rejections(result):
    return [result.test(name).p_value < 0.05 for name in HYPOTHESES]


def size(seeds):
    def one(design, n, seed):
        result = fit("y", "x", qq.datasets.simulate(design, n, seed).data, seed)
        # The slope is 0.5 everywhere. Less that, every null hypothesis holds.
        error = replace(result, params=result.params - 0.5, draws=result.draws - 0.5)
        regions = error.regions()
        covered = (regions.lower <= 0) & (regions.upper >= 0)
        false = (regions.p_value_adjusted < 0.05).any()
        return [*rejections(error), false, error.average().p_value >= 0.05, covered.mean()]

    print_header("design", "n", *HYPOTHESES, "any region", "`average` covers", "regions cover")
    for n in (100, 300, 1000):
        for design in ("normal", "student", "garch", "autoregressive"):
            shares = np.mean([one(design, n, seed) for seed in seeds], axis=0)
            print_row(design, f"{n:,}", *percents(shares))


def power(seeds):
    def one(outcome, truth, seed):
        x, e = np.random.default_rng(seed).normal(size=(2, 300))
        result = fit(outcome(x, e), x, seed=seed)
        squares = [np.nanmean((s.coefficient - truth) ** 2) for s in (result, result.denoised())]
        return [*rejections(result), *squares]

    print_header("y", *HYPOTHESES, "RMSE, raw", "denoised", "ratio")
    for name, effect in EFFECTS.items():
        *shares, raw, denoised = np.mean([one(*effect, seed) for seed in seeds], axis=0)
        errors = (f"{np.sqrt(square):.2f}" for square in (raw, denoised, denoised / raw))
        print_row(name, *(f"{100 * share:.0f}" for share in shares), *errors)


if __name__ == "__main__":
    simulation_main(__doc__, {"size": size, "power": power})
