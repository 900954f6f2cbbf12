"""How often default settings reject a true null on awkward data, and how often they withhold.

Usage: python benchmarks/false_findings.py [--samples N] [--first-seed N] [TABLE ...]

The tables are size, withheld and panels. 500 samples take about 40 minutes on one core.
"""

import functools

import numpy as np
import pandas as pd
from jobs import print_header, print_row, simulation_main
from scipy.signal import lfilter

import qqjax as qq

N = 300
FIVE = [0.1, 0.3, 0.5, 0.7, 0.9]
WIDE = [0.05, 0.25, 0.5, 0.75, 0.95]
PANELS = (8, 60), (30, 15), (100, 8)  # units and dates
EFFECT = 0.5  # power is that against a slope of this size


def series(rng, rho, n=N):
    """Return an AR(1) of unit variance, or for rho = 1 a random walk from 0."""
    if rho == 1:
        return rng.normal(size=n).cumsum()
    return lfilter([np.sqrt(1 - rho**2)], [1, -rho], rng.normal(size=n + 100))[100:]


def panel(rng, n_units, n_dates, in_y=(1, 1), in_x=(1, 1), rho=0):
    """Return unrelated y and x: noise plus shocks to units and to dates, of the given sizes."""
    columns = {}
    for name, (by_unit, by_date) in {"y": in_y, "x": in_x}.items():
        shocks = by_unit * rng.normal(size=(n_units, 1)) + by_date * series(rng, rho, n_dates)
        columns[name] = (shocks + rng.normal(size=shocks.shape)).ravel()
    years = pd.date_range("1950", periods=n_dates, freq="YS")
    index = pd.MultiIndex.from_product([range(n_units), years], names=["firm", "date"])
    return pd.DataFrame(columns, index)


def noise(rng, marked=0):
    columns = {"y": rng.normal(size=N), "x": rng.normal(size=N)}
    return pd.DataFrame(columns | {"d": rng.permutation(N) < marked})


def slope(fit, row=0):
    """Return the slope's p-value, and whether it would be found if EFFECT·x were added to y.

    That moves the estimate and every draw by EFFECT, and leaves the residuals as they are.
    """
    return fit.p_value[row, 1], fit.conf_int()[0][row, 1] + EFFECT > 0


def firms(rng):
    data = panel(rng, 30, 10, (1, 0), (1, 0))
    fit = qq.qq_regression("y", "x", data)
    tests = {f'`test("{name}")`': fit.test(name).p_value for name in ("zero", "constant")}
    return {"median slope": slope(qq.quantile_regression("y ~ x", data)), **tests}


def clusters(rng, count):
    """Two clusters hold noise. More have shocks of their own, in y and in x."""
    shocks = (int(count > 2), 0)
    data = panel(rng, count, N // count, shocks, shocks).reset_index().drop(columns="date")
    fit = qq.qq_regression("y", "x", data, cluster="firm", y_quantiles=FIVE, x_quantiles=FIVE)
    line = qq.quantile_regression("y ~ x", data, cluster="firm")
    return {"median slope": slope(line), '`test("zero")`, 5 × 5': fit.test("zero").p_value}


def dummy(rng, marked):
    data = noise(rng, marked)
    fit = qq.quantile_regression("y ~ d", data, quantiles=WIDE)
    found = {"θ = 0.05": slope(fit), "θ = 0.25": slope(fit, 1), "θ = 0.5": slope(fit, 2)}
    found["equal slopes"] = fit.test_equal_slopes().p_value
    if marked > 3:
        fit = qq.qq_regression("y", "x", data, controls="d", y_quantiles=WIDE, x_quantiles=WIDE)
        found['`term("d").test("zero")`, 5 × 5'] = fit.term("d").test("zero").p_value
    return found


def rising(rng):
    columns = {"y": series(rng, 0.8), "x": series(rng, 0.8), "t": np.arange(N)}
    data = pd.DataFrame(columns | {"population": rng.uniform(size=N).cumsum()})
    formulas = ("y ~ t", "y ~ x + population")
    return {f"`{text}`": qq.quantile_regression(text, data).p_value[0, 1] for text in formulas}


def walks(rng, drift):
    y, x = (series(rng, 1) + drift * np.arange(N) for _ in range(2))
    return {"median slope": qq.quantile_regression(y, x).p_value[0, 1]}


def few_draws(rng, n_boot):
    fit = qq.qq_regression("y", "x", noise(rng), n_boot=n_boot, seed=int(rng.integers(2**31)))
    return {f'`test("{name}")`': fit.test(name).p_value for name in ("zero", "constant")}


NULLS = {
    "30 firms × 10 years, firm effects in y and x": firms,
    **{f"{k} clusters": functools.partial(clusters, count=k) for k in (2, 5, 10)},
    **{f"a dummy that marks {k} rows": functools.partial(dummy, marked=k) for k in (3, 10, 20)},
    "undated AR(0.8)": rising,
    **{f"undated random walks, drift {k}": functools.partial(walks, drift=k) for k in (0, 0.2, 3)},
    **{f"`n_boot={k}`": functools.partial(few_draws, n_boot=k) for k in (2, 5, 20, 30)},
}


def percent(flags):
    return f"{100 * np.mean(flags):.1f}"


def size(generators):
    print_header("design", "test", "rejected", "withheld", "power")
    for design, one_sample in NULLS.items():
        records = [one_sample(rng) for rng in generators()]
        for test in records[0]:
            p_values, *power = np.array([np.atleast_1d(record[test]) for record in records]).T
            shares = percent(p_values <= 0.05), percent(np.isnan(p_values))
            print_row(design, test, *shares, percent(power[0]) if power else "")


def withheld(generators):
    """The guard does not look at the draws, so few are made."""
    sizes = (100, 300, 1000)
    pairs = {f"AR({rho})": (rho, rho, 0) for rho in (0, 0.5, 0.8, 0.9)}
    pairs |= {f"cointegrated, AR({rho}) errors": (rho, 1, 1) for rho in (0, 0.5, 0.8)}
    print_header("dated y and x", *(f"n = {n:,}" for n in sizes))
    for design, (in_errors, in_x, beta) in pairs.items():

        def is_withheld(rng, n, in_errors=in_errors, in_x=in_x, beta=beta):
            x = series(rng, in_x, n)
            y = beta * x + series(rng, in_errors, n)
            return np.isnan(
                qq.quantile_regression(y, x, time=np.arange(n), n_boot=32).p_value[0, 1]
            )

        print_row(design, *(percent([is_withheld(rng, n) for rng in generators()]) for n in sizes))


def panels(generators):
    """A withheld p-value is no false finding, and no true one."""
    shocks = {
        "in y and x": {},
        "in y and x, AR(0.5) over dates": {"rho": 0.5},
        "in y and x, random walks over dates": {"rho": 1},
        "in y alone": {"in_x": (0, 0)},
        "none": {"in_y": (0, 0), "in_x": (0, 0)},
    }
    print_header(
        "units × dates", "unit and date shocks", "line, by θ", "power", "withheld",
        "cells", "zero", "constant",
    )  # fmt: skip
    for shape in PANELS:
        for design, options in shocks.items():
            records = []
            for rng in generators():
                data = panel(rng, *shape, **options)
                line = qq.quantile_regression("y ~ x", data, quantiles=FIVE)
                fit = qq.qq_regression("y", "x", data, y_quantiles=FIVE, x_quantiles=FIVE)
                tests = (fit.test(name).p_value <= 0.05 for name in ("zero", "constant"))
                median, found = slope(line, 2)
                of_line = line.p_value[:, 1] <= 0.05, found, np.isnan(median)
                records.append((*of_line, fit.p_value <= 0.05, *tests))
            by_level, *others = map(np.array, zip(*records, strict=True))
            low, high = np.sort(100 * by_level.mean(axis=0))[[0, -1]]
            cells = f"{low:.1f}–{high:.1f}", *map(percent, others)
            print_row(" × ".join(map(str, shape)), design, *cells)


if __name__ == "__main__":

    def seeded(table):
        return lambda seeds: table(lambda: map(np.random.default_rng, seeds))

    tables = {table.__name__: seeded(table) for table in (size, withheld, panels)}
    simulation_main(__doc__, tables, first_seed=3000)
