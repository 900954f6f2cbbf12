"""Coverage with fixed effects, the size and power of `difference`, and what effects cost.

Usage: python benchmarks/panels.py [--samples N] [--first-seed N] [effects] [difference] [cost]

500 samples take about 20 minutes on one core.
"""

import sys

import numpy as np
import pandas as pd
from jobs import (
    in_new_process,
    percents,
    print_header,
    print_row,
    simulation_main,
    warm_seconds,
)
from scipy.signal import lfilter
from scipy.special import ndtri

import qqjax as qq

LEVELS = np.array([0.1, 0.3, 0.5, 0.7, 0.9])
FAST = {"n_boot": 200, "backend": "jax", "verbose": False}
X, E = ndtri(LEVELS)[None], ndtri(LEVELS)[:, None]
SHAPES = {
    "0.5x + e": (lambda x, e: 0.5 * x + e, 0.5 + 0 * X * E),
    "0.5x + 0.3x² + e": (lambda x, e: 0.5 * x + 0.3 * x**2 + e, 0.5 + 0.6 * X + 0 * E),
    "0.5x + e·exp(0.25x)": (
        lambda x, e: 0.5 * x + e * np.exp(0.25 * x),
        0.5 + 0.25 * np.exp(0.25 * X) * E,
    ),
}


def panel(seed, n_units, n_dates, outcome=SHAPES["0.5x + e"][0]):
    """Half of x's variance lies between units, whose effects are correlated 0.8 with it."""
    rng = np.random.default_rng(seed)
    mean, other = rng.normal(size=(2, n_units, 1))
    noise, e = rng.normal(size=(2, n_units, n_dates))
    x = (mean + noise) / np.sqrt(2)
    y = 0.8 * mean + 0.6 * other + outcome(x, e)
    unit, year = np.indices(x.shape).reshape(2, -1)
    return pd.DataFrame({"unit": unit, "year": 1980 + year, "y": y.ravel(), "x": x.ravel()})


def with_effects(data, **options):
    return qq.qq_regression("y", "x", data, unit="unit", fixed_effects="unit", **options)


def effects(seeds):
    def one(seed, size, outcome, truth):
        data = panel(seed, *size, outcome)
        fit = with_effects(data, y_quantiles=LEVELS, x_quantiles=LEVELS, seed=seed, **FAST)
        (lower, upper), mean = fit.conf_int(), fit.average()
        return *(
            (lower <= truth) & (truth <= upper)
        ).ravel(), mean.lower <= truth.mean() <= mean.upper

    print_header("units × dates", "y, less its effect", "all cells", "by θ", "by τ", "`average`")
    for size in ((30, 40), (200, 20), (500, 5)):
        for name, shape in SHAPES.items():
            *cells, mean = np.mean([one(seed, size, *shape) for seed in seeds], axis=0)
            cells = np.reshape(cells, (5, 5))
            spans = ("–".join(percents(np.sort(cells.mean(axis))[[0, -1]])) for axis in (1, 0))
            print_row(
                "{} × {}".format(*size), name, *percents(cells.mean()), *spans, *percents(mean)
            )


def markets(seed, n):
    """Two markets with one slope on x, whose errors are correlated 0.7. All are AR(0.3)."""
    x, common, a, b = lfilter([1], [1, -0.3], np.random.default_rng(seed).normal(size=(4, n)))
    errors = {"a": a, "b": b}
    columns = {k: 0.5 * x + np.sqrt(0.7) * common + np.sqrt(0.3) * e for k, e in errors.items()}
    return pd.DataFrame(columns | {"x": x}, pd.date_range("1950", periods=n, freq="MS"))


def two_markets(seed, late=0):
    data = markets(seed, 300)
    data.loc[data.index[:late], "b"] = np.nan
    return qq.qq_by_series(["a", "b"], "x", data, seed=seed, **FAST)


def two_periods(seed):
    period = np.repeat(["a", "b"], 300)
    return qq.qq_by_group("a", "x", markets(seed, 600), period, seed=seed, **FAST)


def difference(seeds):
    def one(fits):
        gap = fits.difference("a", "b")
        levels = gap.y_quantiles, gap.x_quantiles
        arrays = {"draws": gap.draws + 0.3, "degrees_of_freedom": gap.degrees_of_freedom}
        moved = qq.QQResult.from_arrays(gap.params + 0.3, *levels, **arrays)
        tests = gap.test("zero"), gap.average(), moved.test("zero")
        return [test.p_value < 0.05 for test in tests]

    print_header("300 dates each", '`test("zero")`', "`average`", "power, if they differ by 0.3")
    designs = {
        "two markets": two_markets,
        "two markets, one starting 80 dates late": lambda seed: two_markets(seed, 80),
        "two periods": two_periods,
    }
    for name, design in designs.items():
        print_row(name, *percents(np.mean([one(design(seed)) for seed in seeds], axis=0)))


def cost(_):
    from statsmodels.datasets import grunfeld

    firms = grunfeld.load_pandas().data
    model = {"controls": "capital", "unit": "firm", "time": "year"}
    print_header("job", "seconds", "peak memory, GB")
    for name, own in (("Grunfeld", None), ("Grunfeld, with firm effects", "firm")):
        time = warm_seconds(
            lambda own=own: qq.qq_regression("invest", "value", firms, fixed_effects=own, **model)
        )
        print_row(name, f"{time:.2f}", "")
    program = "import panels; panels.with_effects(panels.panel(0, 10_000, 20))"
    time, memory = in_new_process([sys.executable, "-c", program])
    print_row("10,000 units × 20 dates, in a new process", f"{time:.0f}", f"{memory:.2f}")


if __name__ == "__main__":
    simulation_main(__doc__, {"effects": effects, "difference": difference, "cost": cost})
