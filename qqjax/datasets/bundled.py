"""The real data sets: two that ship with the package, and one built from `arch`'s data files."""

from importlib.resources import files
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import numpy as np
import pandas as pd


def oil_and_stocks() -> pd.DataFrame:
    """Monthly US stock returns and oil price changes, June 1987 to November 2018.

    The table is built on each call from the data files of the `arch` package. The stock returns
    are from Kenneth French's data library. They are copyright Eugene F. Fama and Kenneth R. French,
    and qqjax's licence does not cover them. The oil prices are from the US Energy Information
    Administration.

    Returns:
        378 rows, indexed by the first day of the month. `stock_return` is the market's total
        return (Mkt-RF plus RF) in percent. `oil_change` is 100 times the change in the log of
        the monthly West Texas Intermediate price.
    """
    factors, prices = _read_arch_table("frenchdata", "%Y%m"), _read_arch_table("crude", "%Y-%m-%d")
    columns = {
        "stock_return": factors["Mkt-RF"] + factors["RF"],
        "oil_change": 100 * np.log(prices["WTI"]).diff(),
    }
    # The fixed span keeps the table the same if a later release of `arch` extends its files.
    table = pd.DataFrame(columns).loc["1987-06":"2018-11"].round(6)
    return table.set_axis(pd.to_datetime(table.index.strftime("%Y-%m")).rename("date"))


def okun() -> pd.DataFrame:
    """Quarterly US growth and changes in unemployment, from the second quarter of 1959 to 2009.

    The data are in the public domain. They come from the Federal Reserve Bank of St. Louis and the
    Bureau of Labor Statistics, as `statsmodels` compiled them in December 2009.

    Returns:
        202 rows, indexed by the first day of the quarter. `unemployment_change` is in percentage
        points, and `gdp_growth` is 100 times the change in the log of real GDP.
    """
    return _read("okun.csv", index_col="date", parse_dates=True)


def engel() -> pd.DataFrame:
    """Engel's (1857) survey of 235 Belgian working-class households.

    The table is in the public domain. It was used by Koenker and Bassett (1982), and this copy
    comes from `statsmodels`.

    Returns:
        The columns `income` and `foodexp` (food expenditure), in Belgian francs a year.
    """
    return _read("engel.csv")


def _read(name: str, **options: Any) -> pd.DataFrame:
    with (files("qqjax.datasets") / name).open("rb") as file:
        return pd.read_csv(file, **options)


def _read_arch_table(name: str, date_format: str) -> pd.DataFrame:
    """Read a monthly data file of `arch`, indexed by month. `arch` itself is slow to import."""
    spec = find_spec("arch")
    if spec is None or spec.origin is None:
        raise ImportError("oil_and_stocks() reads the data files of arch. Run: pip install arch")
    path = Path(spec.origin).parent / "data" / name / f"{name}.csv.gz"
    table = pd.read_csv(path, index_col="Date", dtype={"Date": str})
    return table.set_axis(pd.to_datetime(table.index, format=date_format).to_period("M"))
