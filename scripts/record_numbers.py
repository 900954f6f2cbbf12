"""Record the numbers of a broad set of public calls, or compare two records.

    python scripts/record_numbers.py record CHECKOUT before.npz
    python scripts/record_numbers.py record . after.npz
    python scripts/record_numbers.py compare before.npz after.npz

`record` imports qqjax from CHECKOUT, which may be any commit from c66d3bd on. `compare` prints a
Markdown table of the calls that differ, and exits with status 1 if there are any.
"""

import argparse
import sys
import warnings
from collections import defaultdict
from collections.abc import Callable
from functools import cache
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd

GRID = {"y_quantiles": (0.1, 0.3, 0.5, 0.7, 0.9), "x_quantiles": (0.1, 0.5, 0.9), "n_boot": 100}
LINE = {"quantiles": (0.25, 0.5, 0.9), "n_boot": 100}
PANEL_KEYS = {"unit": "firm", "time": "year"}


def simulate_series(row_count: int) -> pd.DataFrame:
    rng = np.random.default_rng(row_count)
    x, z, other = rng.normal(size=(3, row_count))
    y = 0.5 * np.minimum(x, 0) + 0.3 * z + rng.standard_t(5, row_count)
    columns = {"y": y, "x": x, "z": z, "other": other + 0.3 * x, "censored": np.maximum(y, 0)}
    columns |= {"weight": rng.uniform(0.5, 2, row_count), "kind": rng.choice([*"abc"], row_count)}
    return pd.DataFrame(columns, pd.date_range("1990-01-01", periods=row_count, freq="D"))


def simulate_panel() -> pd.DataFrame:
    firm, year = np.divmod(np.arange(600), 30)
    panel = simulate_series(600).reset_index(drop=True).assign(firm=firm, year=1990 + year)
    return panel.assign(y=panel.y + np.sin(firm) + 0.3 * np.cos(year), is_large=firm < 10)


def list_calls(qq: Any) -> dict[str, Callable[[], Any]]:
    """Return calls by name. Each returns a result, a frame, an array or a test."""
    series, panel, long_series = simulate_series(300), simulate_panel(), simulate_series(20_000)
    undated, two_way = series.reset_index(drop=True), {"fixed_effects": ["firm", "year"]}

    def fit_surface(data: pd.DataFrame = series, y: str = "y", **options: Any) -> Any:
        return qq.qq_regression(y, "x", data, **GRID | options)

    def fit_line(data: pd.DataFrame = series, formula: str = "y ~ x + z", **options: Any) -> Any:
        return qq.quantile_regression(formula, data=data, **LINE | options)

    surface = cache(fit_surface)
    markets = cache(lambda: qq.qq_by_series(["y", "other"], "x", series, **GRID))
    return {
        "surface, defaults": lambda: qq.qq_regression("y", "x", series),
        "surface, pairs": lambda: fit_surface(undated),
        "surface, blocks": lambda: fit_surface(bootstrap="block", block_length=5),
        "surface, subset": lambda: fit_surface(method="subset", smoothing=0),
        "surface, exact": lambda: fit_surface(degree=1, bandwidth=0.1, smoothing=0, lags=1),
        "surface, covariates": lambda: fit_surface(controls="C(kind)", moderators="z", x_lag=1),
        "surface, weights": lambda: fit_surface(weights="weight"),
        "surface, ties": lambda: fit_surface(y="censored"),
        "surface, cross-validated": lambda: fit_surface(bandwidth="cv"),
        "surface, clusters": lambda: fit_surface(panel, cluster="firm"),
        "surface, panel": lambda: fit_surface(panel, **PANEL_KEYS),
        "surface, fixed effects": lambda: fit_surface(panel, **PANEL_KEYS, **two_way),
        "surface, 20,000 rows": lambda: fit_surface(long_series, backend="numpy"),
        "surface, JAX": lambda: fit_surface(backend="jax"),
        "surface, intercept": lambda: surface().term("intercept"),
        "surface, denoised": lambda: surface().denoised(),
        "surface, regions": lambda: surface().regions(),
        "surface, test of zero": lambda: surface().test("zero"),
        "surface, test of constancy": lambda: surface().test("constant"),
        "surface, contrast": lambda: surface().contrast((None, 0.1), (None, 0.9)),
        "surface, prediction": lambda: surface().predict([-1, 0, 1]),
        "surface, influence": lambda: surface().influence(0.5, 0.5),
        "validation": lambda: qq.qq_validation(surface()),
        "sensitivity": lambda: qq.bandwidth_sensitivity(surface(), [0.1, 0.3]).table,
        "series": markets,
        "series, difference": lambda: markets().difference("y", "other"),
        "series, average": lambda: markets().average(),
        "groups": lambda: qq.qq_by_group("y", "x", panel, "is_large", **PANEL_KEYS, **GRID),
        "scales": lambda: qq.qq_by_scale("y", "x", series, 3, **GRID),
        "rolling": lambda: qq.qq_rolling("y", "x", series, 200, 25, **GRID),
        "line": fit_line,
        "line, formula": lambda: fit_line(undated, "y ~ x * z + C(kind)", weights="weight"),
        "line, smoothed": lambda: fit_line(smoothing="auto"),
        "line, iid": lambda: fit_line(se="iid"),
        "line, nid": lambda: fit_line(se="nid"),
        "line, ker": lambda: fit_line(se="ker"),
        "line, panel": lambda: fit_line(panel, **PANEL_KEYS),
        "line, fixed effects": lambda: fit_line(panel, **PANEL_KEYS, **two_way),
        "line, equal slopes": lambda: fit_line().test_equal_slopes(),
        "line, prediction": lambda: fit_line().predict(series[:5]),
        "winsorized": lambda: qq.winsorized_regression("y ~ x + z", series, n_boot=100),
        "comparison": lambda: qq.compare_estimators("y", "x", panel, **PANEL_KEYS, n_boot=100),
        "quantilogram": lambda: qq.cross_quantilogram("y", "x", series, lags=3, **GRID),
        "causality": lambda: qq.quantile_causality("y", "x", series, lags=2, **LINE),
        "connectedness": lambda: qq.quantile_connectedness(series[["y", "x", "z"]], n_shifts=19),
        "QQ connectedness": lambda: qq.qq_connectedness("y", "x", series, n_shifts=9),
        "description": lambda: qq.describe(series),
        "wavelet bands": lambda: qq.wavelet_bands(series.y, 3),
        "winsorize": lambda: qq.winsorize(series.y, 0.05),
        "changes": lambda: qq.changes(series[["weight"]], "log_return"),
    }


def extract_numbers(output: Any) -> dict[str, np.ndarray]:
    """Return the numeric columns or fields of what a call returned."""
    output = getattr(output, "results", output)
    if not isinstance(output, pd.DataFrame | pd.Series | np.ndarray):
        output = [vars(output)]
    columns = pd.DataFrame(output).select_dtypes("number").items()
    return {str(name): column.to_numpy(float) for name, column in columns}


def record_numbers(checkout: Path, output_path: Path) -> None:
    sys.path.insert(0, str(checkout.resolve()))
    import qqjax as qq

    if not Path(qq.__file__).is_relative_to(checkout.resolve()):
        sys.exit(f"{checkout} has no qqjax package; it was imported from {qq.__file__}.")
    arrays = {}
    for call_name, call in list_calls(qq).items():
        with warnings.catch_warnings(action="ignore", category=qq.QQWarning):
            arrays |= {f"{call_name}|{k}": v for k, v in extract_numbers(call()).items()}
    np.savez_compressed(output_path, **arrays)


def measure_difference(before: np.ndarray, after: np.ndarray) -> float:
    """Return the largest change over the largest magnitude; infinity if shapes or NaNs differ."""
    if before.shape != after.shape or (np.isnan(before) != np.isnan(after)).any():
        return np.inf
    before, after = np.nan_to_num(before), np.nan_to_num(after)
    return abs(after - before).max(initial=0) / (abs(before).max(initial=0) or 1)


def compare_records(before_path: Path, after_path: Path, tolerance: float) -> int:
    """Print the columns that changed or disappeared, and return how many calls have any."""
    before, after = dict(np.load(before_path)), dict(np.load(after_path))
    changes = defaultdict(list)
    for key, values in before.items():
        call_name, column = key.split("|")
        if (difference := measure_difference(values, after.get(key, np.empty(0)))) > tolerance:
            changes[call_name].append(f"{column} {difference:.1g}")
    print("| call | largest relative change; inf if rows or NaNs differ |\n|---|---|")
    for call_name, columns in changes.items():
        print(f"| {call_name} | {', '.join(columns)} |")
    call_count = len({key.split("|")[0] for key in before})
    print(f"\n{len(changes)} of {call_count} calls differ by more than {tolerance:g}.")
    return len(changes)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("command", choices=("record", "compare"))
    parser.add_argument("paths", type=Path, nargs=2)
    parser.add_argument("--tolerance", type=float, default=1e-6)
    arguments = parser.parse_args()
    if arguments.command == "record":
        record_numbers(*arguments.paths)
    else:
        sys.exit(1 if compare_records(*arguments.paths, arguments.tolerance) else 0)


if __name__ == "__main__":
    main()
