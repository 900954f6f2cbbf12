"""Rebuild the tables in qqjax/datasets from the `statsmodels` package.

python scripts/build_datasets.py
"""

from pathlib import Path

import numpy as np
import pandas as pd
from statsmodels.datasets import engel, macrodata

OUTPUT_DIRECTORY = Path(__file__).parents[1] / "qqjax" / "datasets"


def okun() -> pd.DataFrame:
    table = macrodata.load_pandas().data
    table.index = pd.date_range("1959-01-01", periods=len(table), freq="QS", name="date")
    columns = {
        "unemployment_change": table.unemp.diff(),
        "gdp_growth": 100 * np.log(table.realgdp).diff(),
    }
    return pd.DataFrame(columns).dropna().round(6)


if __name__ == "__main__":
    okun().to_csv(OUTPUT_DIRECTORY / "okun.csv", lineterminator="\n")
    engel.load_pandas().data.to_csv(
        OUTPUT_DIRECTORY / "engel.csv", index=False, lineterminator="\n"
    )
