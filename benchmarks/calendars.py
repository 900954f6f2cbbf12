"""Print how often the mean surface of 8 countries with shared shocks rejects a true null at 5%.

Run: python benchmarks/calendars.py [SAMPLE_COUNT [DATE_STYLE ...]]
"""

import sys
import warnings

import numpy as np
import pandas as pd

import qqjax as qq

COUNTRY_COUNT, PERIOD_COUNT = 8, 150
SHARED_VARIANCE = 0.8  # of x and of y; the rest is each country's own
GRID = {"y_quantiles": [0.25, 0.5, 0.75], "x_quantiles": [0.25, 0.5, 0.75]}
MONTHS = pd.date_range("2000", periods=PERIOD_COUNT, freq="MS")
DAYS = pd.bdate_range("2020", periods=PERIOD_COUNT)
# The time column of country k.
DATE_STYLES = {
    "years": lambda k: {"year": np.arange(1870, 1870 + PERIOD_COUNT)},
    "text": lambda k: {"month": MONTHS.strftime("%b %Y")},
    "shuffled timestamps": lambda k: {"date": MONTHS + pd.Timedelta(days=3 * k)},
    "own hour": lambda k: {"date": DAYS + pd.Timedelta(hours=6 + 2 * k)},
}


def simulate_panel(style: str, seed: int) -> pd.DataFrame:
    """Return independent y and x, each of which is correlated across countries."""
    rng = np.random.default_rng([seed, [*DATE_STYLES].index(style)])
    shared = rng.normal(size=(PERIOD_COUNT, 2)) * SHARED_VARIANCE**0.5
    parts = []
    for country in range(COUNTRY_COUNT):
        y, x = (shared + rng.normal(size=shared.shape) * (1 - SHARED_VARIANCE) ** 0.5).T
        parts.append(
            pd.DataFrame({"country": country, "y": y, "x": x} | DATE_STYLES[style](country))
        )
    panel = pd.concat(parts, ignore_index=True)
    return panel.sample(frac=1, random_state=rng) if style.startswith("shuffled") else panel


def compute_p_values(panel: pd.DataFrame, seed: int) -> list[float]:
    options = {"n_boot": 99, "seed": seed, "backend": "numpy", "verbose": False}
    mean = qq.qq_by_group("y", "x", panel, "country", **GRID, **options).average()
    return [mean.test("zero").p_value, mean.average().p_value]


def main() -> None:
    sample_count = int(sys.argv[1]) if len(sys.argv) > 1 else 200
    warnings.simplefilter("ignore", qq.QQWarning)
    print(
        '| dates | `test("zero")`, % | `average`, % | samples with a p-value |\n|---|---|---|---|'
    )
    for style in sys.argv[2:] or DATE_STYLES:
        p_values = np.array(
            [compute_p_values(simulate_panel(style, s), s) for s in range(sample_count)]
        )
        zero, average = 100 * (p_values < 0.05).mean(axis=0)
        count = np.isfinite(p_values).all(axis=1).sum()
        print(f"| {style} | {zero:.1f} | {average:.1f} | {count} |", flush=True)


if __name__ == "__main__":
    main()
