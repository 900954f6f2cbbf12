"""Save one small result of every class, with its outputs, as fixtures of the saved format.

Run it once per format version, with the release that writes that version on PYTHONPATH:

    python scripts/save_examples.py tests/data/saved_v2

Each `NAME.npz` gets an entry in `expected.json`, which `tests/output/test_released_files.py` reads.
The data is simulated. An existing directory is refused, because fixtures are never regenerated.
"""

import json
import sys
import warnings
from pathlib import Path

import numpy as np
import pandas as pd

import qqjax as qq

GRID = {"y_quantiles": (0.3, 0.7), "x_quantiles": (0.35, 0.65), "n_boot": 32}


def simulate_series(row_count: int = 96) -> pd.DataFrame:
    rng = np.random.default_rng(11)
    x, z, noise, other = rng.normal(size=(4, row_count))
    columns = {"y": 0.5 * x + 0.2 * z + noise, "x": x, "z": z, "w": other - 0.3 * x}
    return pd.DataFrame(columns, pd.date_range("2001-01-01", periods=row_count, freq="MS"))


def simulate_panel(unit_count: int = 12, year_count: int = 12) -> pd.DataFrame:
    rng = np.random.default_rng(12)
    unit = np.repeat(np.arange(unit_count), year_count)
    x, noise = rng.normal(size=(2, len(unit)))
    return pd.DataFrame(
        {
            "firm": [f"firm {code}" for code in unit],
            "year": np.tile(2000 + np.arange(year_count), unit_count),
            "x": x,
            "y": rng.normal(size=unit_count)[unit] + 0.5 * x + noise,
            "weight": rng.uniform(0.5, 2, len(unit)),
        }
    )


def fit_examples() -> dict[str, qq.Result]:
    series, panel = simulate_series(), simulate_panel()
    surface = qq.qq_regression("y", "x", series, lags=1, controls="z", **GRID)
    markets = qq.qq_by_series(["y", "w"], "x", series, **GRID)
    panel_roles = {"unit": "firm", "time": "year", "fixed_effects": "firm"}
    two_series = {"y_quantiles": (0.3, 0.7), "x_quantiles": (0.3, 0.7), "n_shifts": 9}
    return {
        "surface": surface,
        "surface_denoised": surface.denoised(),
        "surface_difference": markets.difference("y", "w"),
        "surface_moderated": qq.qq_regression("y", "x", series, moderators="z", **GRID),
        "surface_panel": qq.qq_regression("y", "x", panel, **panel_roles, **GRID),
        "groups": qq.qq_by_group("y", "x", panel, panel.year > 2005, cluster="firm", **GRID),
        "series": markets,
        "scales": qq.qq_by_scale("y", "x", series, 3, **GRID),
        "validation": qq.qq_validation(surface),
        "validations": qq.qq_validation(markets),
        "sensitivity": qq.bandwidth_sensitivity(surface, [0.2, 0.3]),
        "description": qq.describe(series),
        "line": qq.quantile_regression("y ~ x + z", series, quantiles=[0.3, 0.7], n_boot=32),
        "line_sandwich": qq.quantile_regression("y", "x", series, se="ker"),
        "line_panel": qq.quantile_regression(
            "y", "x", panel, **panel_roles, weights="weight", n_boot=32
        ),
        "winsorized": qq.winsorized_regression("y", "x", series, limits=0.05, n_boot=32),
        "comparison": qq.compare_estimators("y", "x", series, limits=0.05, n_boot=32),
        "quantilogram": qq.cross_quantilogram("y", "x", series, lags=2, **GRID),
        "causality": qq.quantile_causality("y", "x", series, quantiles=[0.3, 0.7], n_boot=39),
        "rolling": qq.qq_rolling("y", "x", series, 80, 8, **GRID),
        "connectedness": qq.quantile_connectedness(
            series[["y", "x", "w"]], quantiles=(0.3, 0.5), window=93, n_shifts=9
        ),
        "qq_connectedness": qq.qq_connectedness("y", "x", series, **two_series),
    }


def collect_outputs(result: qq.Result) -> dict[str, object]:
    """Return the class, the float columns of `results`, the summary and the cells of each table."""
    return {
        "class": type(result).__name__,
        "results": result.results.select_dtypes("float").to_dict("list"),
        "summary": str(result),
        "tables": [table.text(3)[0] for table in result.tables("pointwise")],
    }


def main(output_directory: Path) -> None:
    with warnings.catch_warnings(action="ignore", category=qq.QQWarning):
        examples = fit_examples()
    output_directory.mkdir()
    for name, result in examples.items():
        result.save(output_directory / f"{name}.npz")
    entries = (
        f"{json.dumps(name)}: {json.dumps(collect_outputs(result), ensure_ascii=False)}"
        for name, result in examples.items()
    )
    (output_directory / "expected.json").write_text("{\n" + ",\n".join(entries) + "\n}\n", "utf-8")


if __name__ == "__main__":
    main(Path(sys.argv[1]))
