"""Linearized draws against refits: the ratio of the errors, coverage, size and power.

Usage: python benchmarks/linearized.py [--samples N] [calibration] [stress] [constants]

"constants" uses other designs and seeds than the two tables that the manual reports. Its table
fixed the constants in solver/influence.py and the thresholds in solver/linearized.py.
"""

from dataclasses import replace
from functools import cache, partial
from unittest import mock

import numpy as np
from calibration import CURVED, LINEAR
from jobs import percents, print_header, print_row, simulation_main
from scipy import signal

import qqjax as qq
from qqjax.engine.solver import Solver
from qqjax.solver import influence

# At 5,000 rows the outer θ are the thinnest cells that "auto" linearizes.
Y_QUANTILES, X_QUANTILES = np.array([0.05, 0.1, 0.5, 0.8, 0.95]), np.array([0.1, 0.3, 0.8])
ROW_COUNT, DRAW_COUNT, SLOPE = 5000, 200, 0.5
SHIFT = 1.0  # of the alternative for power, in median standard errors


def fit_pair(y, x, draw_method="auto", **options):
    """Return the fit by `draw_method`, the fit by refits, and the mask of the linearized cells."""
    masks, make_draws = [], Solver.make_draws

    def record_mask(*arguments):
        draws, mask = make_draws(*arguments)
        masks.append(mask)
        return draws, mask

    options = {"y_quantiles": Y_QUANTILES, "x_quantiles": X_QUANTILES, **options}
    options |= {"n_boot": DRAW_COUNT, "verbose": False, "backend": "numpy"}
    with mock.patch.object(Solver, "make_draws", record_mask):
        fits = [qq.qq_regression(y, x, draw_method=m, **options) for m in (draw_method, "refit")]
    return *fits, masks[0]


def score_fit(fit, truth, shift):
    """Return whether each slope's interval covers, and `test("zero")` without and with `shift`."""

    def move_slope(change):
        offset = np.zeros(fit.params.shape)
        offset[..., 1] = change
        return replace(fit, params=fit.params + offset, draws=fit.draws + offset)

    lower, upper = fit.conf_int()
    rejects = [move_slope(change - truth).test("zero").p_value <= 0.05 for change in (0, shift)]
    return (lower <= truth) & (truth <= upper), rejects


def print_design(name, simulate, seeds):
    """Print one row. `simulate(seed)` returns y, x, the true slopes and the options of the fit."""
    ratios, masks, covers, rejects = [], [], [], []
    for seed in seeds:
        y, x, truth, options = simulate(seed)
        linearized, refitted, mask = fit_pair(y, x, seed=seed, **options)
        shift = SHIFT * np.nanmedian(refitted.std_error)
        scores = [score_fit(fit, truth, shift) for fit in (refitted, linearized)]
        ratios.append(linearized.std_error / refitted.std_error)
        masks.append(mask)
        covers.append([score[0] for score in scores])
        rejects.append([score[1] for score in scores])
    ratios, masks, covers = np.array(ratios), np.array(masks), np.swapaxes(covers, 0, 1)
    figures = ["", "", ""]
    if masks.any():
        # A θ that is seldom linearized has too few cells for a median.
        rows = np.flatnonzero(masks.mean(axis=(0, 2)) >= min(0.1, masks.mean()))
        by_quantile = [np.nanmedian(ratios[:, row][masks[:, row]]) for row in rows]
        figures = [
            f"{np.nanmedian(ratios[masks]):.3f}",
            f"{min(by_quantile):.2f}–{max(by_quantile):.2f}",
            ", ".join(percents(covers[:, masks].mean(axis=1))),
        ]
    tests = (", ".join(percents(rates)) for rates in np.mean(rejects, axis=0).T)
    print_row(name, f"{masks.mean():.0%}", *figures, *tests)


def print_table(designs, seeds):
    pairs = (f"{name}: refit, auto" for name in ("coverage", "size", "power"))
    print_header("design", "linearized", "ratio of errors", "by θ", *pairs)
    for name, simulate in designs.items():
        print_design(name, simulate, seeds)


@cache
def get_true_slopes(design):
    return qq.datasets.simulate(design, 50, 0).slope(Y_QUANTILES, X_QUANTILES)


def simulate_calibration(design, seed):
    data = qq.datasets.simulate(design, ROW_COUNT, seed).data
    return data.y, data.x, get_true_slopes(design), {}


def simulate_stress(design, seed):
    rng, options = np.random.default_rng([seed, 1]), {"bootstrap": "pairs"}
    row_count = 12_000 if design.startswith("long") else ROW_COUNT
    x, noise = rng.normal(size=(2, row_count))
    truth = np.full((len(Y_QUANTILES), len(X_QUANTILES)), SLOPE)
    if design in ("42 clusters", "panel, 250 × 20"):
        unit, time = np.divmod(np.arange(row_count), 20 if "panel" in design else 120)
        x, noise = (v + 0.4 * rng.normal(size=unit.max() + 1)[unit] for v in (x, noise))
        options = {"cluster": unit}
        if "panel" in design:
            x, noise = (v + 0.2 * rng.normal(size=20)[time] for v in (x, noise))
            options = {"unit": unit, "time": time}
    if design == "long, AR(0.7) in blocks":
        x, noise = signal.lfilter([0.7], [1, -0.7], [x, noise])
        options = {"bootstrap": "stationary"}
    if design == "long, sorted by x":
        x = np.sort(x)
    if design == "Cauchy errors":
        noise = rng.standard_cauchy(row_count)
    if design == "two modes":
        noise = noise / 2 + 4 * (rng.random(row_count) < 0.5)
    if "t(2) x" in design:
        x = rng.standard_t(2, row_count)
    if design == "lognormal x":
        x = np.exp(1.5 * x)
    if design.startswith("dummy"):
        options["controls"] = rng.random(row_count) < float(design.split()[-1][:-1]) / 100
    if design == "100 fixed effects":
        unit, time = np.divmod(np.arange(row_count), 50)
        effects = rng.normal(size=100)[unit]
        x, noise = x + effects, noise + effects
        options = {"unit": unit, "time": time, "fixed_effects": unit}
    if design == "8 controls":
        options["controls"] = rng.normal(size=(row_count, 8))
    options |= {"exact": {"smoothing": 0}, "subset": {"method": "subset"}}.get(
        design.split(",")[0], {}
    )
    y = SLOPE * x + noise
    if design == "y rounded to 0.2, no effect":
        y, truth = np.round(5 * noise) / 5, 0 * truth
    if design == "y zero in 30%, no effect":
        y, truth = np.maximum(noise + 0.52, 0), 0 * truth
    return y, x, truth, options


STRESS_DESIGNS = (
    *("exact", "subset", "42 clusters", "panel, 250 × 20", "long, AR(0.7) in blocks"),
    *(
        "long, sorted by x",
        "Cauchy errors",
        "two modes",
        "lognormal x",
        "8 controls",
        "100 fixed effects",
    ),
    *("t(2) x", "subset, t(2) x"),
    *("dummy in 10%", "dummy in 1%", "y rounded to 0.2, no effect", "y zero in 30%, no effect"),
)


def print_constants(seeds):
    """Print the median ratio of linearized errors to refitted ones, by rows beyond θ."""
    levels = np.array([0.02, 0.04, 0.07, 0.12, 0.2, 0.5])
    errors = {
        "logistic": lambda rng, size: rng.logistic(size=size),
        "t(3)": lambda rng, size: rng.standard_t(3, size),
        "gamma(3)": lambda rng, size: rng.gamma(3, size=size),
    }
    designs = [*((name, 0, "auto") for name in errors), ("logistic", 0, 0), ("logistic", 7, "auto")]
    header = (f"{level * 600:.0f} rows" for level in levels)
    print_header("errors", "controls", "smoothing", "second order", *header)
    for name, control_count, smoothing in designs:
        for second_order in (0, influence._SECOND_ORDER):
            ratios = []
            for seed in seeds:
                rng = np.random.default_rng(77_000 + seed)
                x, controls = rng.logistic(size=2500), rng.standard_t(6, (2500, control_count))
                options = {"controls": controls if control_count else None, "bootstrap": "pairs"}
                options |= {
                    "smoothing": smoothing,
                    "y_quantiles": levels,
                    "x_quantiles": [0.1, 0.5],
                }
                with mock.patch.object(influence, "_SECOND_ORDER", second_order):
                    fits = fit_pair(0.3 * x + errors[name](rng, 2500), x, "linearized", **options)
                ratios.append(fits[0].std_error / fits[1].std_error)
            medians = (f"{ratio:.3f}" for ratio in np.nanmedian(ratios, axis=(0, 2)))
            print_row(name, control_count, smoothing, second_order, *medians)


if __name__ == "__main__":
    calibration = {name: partial(simulate_calibration, name) for name in LINEAR + CURVED}
    stress = {name: partial(simulate_stress, name) for name in STRESS_DESIGNS}
    tables = {
        "calibration": partial(print_table, calibration),
        "stress": partial(print_table, stress),
    }
    simulation_main(__doc__, tables | {"constants": print_constants})
