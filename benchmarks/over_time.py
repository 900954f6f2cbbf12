"""The size and power of causality in quantiles and of wavelet bands, and what long jobs cost.

Usage: python benchmarks/over_time.py [--samples N] [--first-seed N] [causality] [bands] [cost]

500 samples take about 20 minutes on one core. "cost" needs R with quantreg.
"""

import subprocess
import sys
import tempfile
from pathlib import Path

import numpy as np
import pandas as pd
from jobs import in_new_process, percents, print_header, print_row, seconds, simulation_main
from scipy.signal import lfilter

import qqjax as qq
from qqjax.datasets.processes import GARCH

N = 300


def normal(rng, n=N):
    return rng.normal(size=(2, n))


def same_date(y, x):
    return 0.7 * x + np.sqrt(0.51) * y, x


def persistent(pair, rho):
    return lfilter([1], [1, -rho], pair)


def led(outcome):
    def make(rng):
        x, e = normal(rng, N + 1)
        return outcome(x[:-1], e[1:]), x[1:]

    return make


PAIRS = {
    "independent normal": normal,
    "independent GARCH": lambda rng: (GARCH.draw(rng, N), GARCH.draw(rng, N)),
    "independent AR(0.9)": lambda rng: persistent(normal(rng, N + 100), 0.9)[:, 100:],
    "correlated 0.7 on the same date": lambda rng: same_date(*normal(rng)),
    "the same, and AR(0.5)": lambda rng: persistent(same_date(*normal(rng)), 0.5),
    "independent random walks": lambda rng: persistent(normal(rng), 1),
    "y = 0.25·x₋₁ + e": led(lambda x, e: 0.25 * x + e),
    "y = 0.25·x₋₁² + e": led(lambda x, e: 0.25 * x**2 + e),
    "y = e·exp(0.3·x₋₁)": led(lambda x, e: e * np.exp(0.3 * x)),
}


def causality(seeds):
    def one(make, seed):
        result = qq.quantile_causality(*make(np.random.default_rng(seed)), seed=seed)
        tests = [result.test(name).p_value < 0.05 for name in ("rank", "kernel", "wald")]
        return *tests, (result.p_value < 0.05).mean()

    print_header("pair", "`test()`", '`"kernel"`', '`"wald"`', "`p_value`, by quantile")
    for name, make in PAIRS.items():
        print_row(name, *percents(np.mean([one(make, seed) for seed in seeds], axis=0)))


def bands(seeds):
    def one(seed, n, slope):
        y, x = normal(np.random.default_rng(seed), n)
        y += slope * qq.wavelet_bands(x)[["D3", "D4"]].sum(axis=1).to_numpy()
        fits = qq.qq_by_scale(y, x, n_boot=200, seed=seed, backend="jax", verbose=False)
        return [fit.test("zero").p_value < 0.05 for fit in fits.values()]

    print_header("rows", "y", "short", "medium", "long")
    for n, slope in ((1000, 0), (400, 0), (1000, 0.4)):
        name = f"{slope}·(D3 + D4 of x) + e" if slope else "independent of x"
        print_row(f"{n:,}", name, *percents(np.mean([one(s, n, slope) for s in seeds], axis=0)))


def cost(_):
    print_header("job, in a new process", "seconds", "peak memory, GB")
    with tempfile.TemporaryDirectory() as folder:
        path = Path(folder) / "days.csv"
        y, x = same_date(*np.random.default_rng(0).standard_t(5, (2, 2500)))
        pd.DataFrame({"y": y, "x": x}).to_csv(path, index=False)
        command = ["Rscript", Path(__file__).with_name("connectedness.R"), path, "200"]
        peer = min(seconds(lambda: subprocess.run(command, check=True))[0] for _ in range(3))
        print_row("R: the `rq.fit` calls of the next row, on both cores", f"{peer:.2f}", "")
        start = f"import qqjax as qq, pandas as pd, numpy as np; d = pd.read_csv({str(path)!r}); "
        long = "*np.random.default_rng(0).normal(size=(2, 10_000))"
        jobs = {
            "`qq_connectedness`, 2,500 days, window 200": (
                "qq_connectedness('y', 'x', d, window=200)",
                3,
            ),
            "`quantile_causality`, 2,500 days": ("quantile_causality('y', 'x', d)", 1),
            "`quantile_causality`, 10,000 days": (f"quantile_causality({long})", 1),
            "`qq_by_scale`, 2,500 days": ("qq_by_scale('y', 'x', d)", 1),
            "`qq_rolling`, 2,500 days, window 250, step 5": ("qq_rolling('y', 'x', d, 250, 5)", 1),
        }
        for name, (call, repeats) in jobs.items():
            time, memory = in_new_process([sys.executable, "-c", f"{start}qq.{call}"], repeats)
            print_row(name, f"{time:.2f}", f"{memory:.2f}")


if __name__ == "__main__":
    simulation_main(__doc__, {"causality": causality, "bands": bands, "cost": cost})
