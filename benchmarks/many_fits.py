"""Time `fit_models(quantile_regression)` over many firms, beside a loop of R's quantreg.

    python benchmarks/many_fits.py [--firms 1000] [--rows 250]

Both sides start from one long table, fit y on two regressors for each firm, and use all cores.
qqjax also builds its tidy `results`. Imports are not timed. It needs R with quantreg.
"""

import argparse
import subprocess
import tempfile
import time
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import qqjax as qq

FIVE_QUANTILES = (0.1, 0.25, 0.5, 0.75, 0.9)
DRAW_COUNT = 500
# The name of each job, its quantiles, R's errors, qqjax's options, and how often it is repeated.
JOBS = (
    ("median, estimates only", (0.5,), "none", {"n_boot": 0}, 3),
    ("the same, against `rq.fit` on matrices", (0.5,), "matrix", {"n_boot": 0}, 1),
    ("5 quantiles, estimates only", FIVE_QUANTILES, "none", {"n_boot": 0}, 2),
    ('median, `se="nid"`', (0.5,), "nid", {"se": "nid"}, 1),
    ('5 quantiles, `se="nid"`', FIVE_QUANTILES, "nid", {"se": "nid"}, 1),
    (f"median, {DRAW_COUNT} draws (the default call)", (0.5,), "boot", {"n_boot": DRAW_COUNT}, 1),
)


def simulate_firms(firm_count: int, row_count: int) -> pd.DataFrame:
    rng = np.random.default_rng(2)
    firm = np.arange(firm_count).repeat(row_count)
    x, z = rng.normal(size=(2, len(firm)))
    y = rng.normal(1, 0.3, firm_count)[firm] * x + 0.3 * z + rng.standard_t(4, len(firm))
    dates = np.tile(pd.bdate_range("2021-01-04", periods=row_count), firm_count)
    return pd.DataFrame({"firm": firm, "y": y, "x": x, "z": z, "date": dates})


def time_qqjax(data: pd.DataFrame, **options: object) -> tuple[float, float, float]:
    """Return the wall seconds, the CPU seconds and the sum of all coefficients."""
    wall_start, cpu_start = time.perf_counter(), time.process_time()
    with warnings.catch_warnings(action="ignore", category=qq.QQWarning):
        fits = qq.fit_models(qq.quantile_regression, "y ~ x + z", data, by="firm", **options)
    total = fits.results.coefficient.sum()
    return time.perf_counter() - wall_start, time.process_time() - cpu_start, total


def time_quantreg(data: pd.DataFrame, quantiles: tuple, se: str) -> tuple[float, ...]:
    """Return what `time_qqjax` does."""
    with tempfile.TemporaryDirectory() as directory:
        data_path = Path(directory) / "data.bin"
        data[["firm", "y", "x", "z"]].to_numpy(float).T.tofile(data_path)
        arguments = data_path, len(data), ",".join(map(str, quantiles)), se, DRAW_COUNT
        command = ["Rscript", Path(__file__).with_suffix(".R"), *map(str, arguments)]
        return tuple(map(float, subprocess.check_output(command).split()))


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("--firms", type=int, default=1000)
    parser.add_argument("--rows", type=int, default=250)
    arguments = parser.parse_args()
    data = simulate_firms(arguments.firms, arguments.rows)
    time_qqjax(data[data.firm < 2], n_boot=32)
    print(
        f"| {arguments.firms:,} firms of {arguments.rows:,} rows | qqjax, s | quantreg, s "
        "| quantreg ÷ qqjax | CPU seconds: qqjax, quantreg |\n|---|---|---|---|---|"
    )
    for name, quantiles, se, options, repeat_count in JOBS:
        own = min(time_qqjax(data, quantiles=quantiles, **options) for _ in range(repeat_count))
        peer = min(time_quantreg(data, quantiles, se) for _ in range(repeat_count))
        np.testing.assert_allclose(own[2], peer[2], rtol=1e-9)
        cells = f"{own[0]:.2f}", f"{peer[0]:.2f}", f"{peer[0] / own[0]:.2f}"
        print(f"| {name} | {' | '.join(cells)} | {own[1]:.2f}, {peer[1]:.2f} |", flush=True)


if __name__ == "__main__":
    main()
