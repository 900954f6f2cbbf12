"""Linearized draws against refits, for the estimators other than the built-in surface.

Usage: python benchmarks/linearized_estimators.py [--samples N] [table ...]

The tables are winsorized, quantilogram, causality, custom, constants, leverage and cost.
"constants" and "leverage" use other designs and seeds than the first four. They fixed the
thresholds in fitting/winsorized_fit.py and models/quantilogram/draws.py, and that on kurtosis in
solver/linearized.py. "cost" ignores --samples, and takes under a minute.
"""

from functools import cache, partial
from itertools import pairwise
from unittest import mock

import numpy as np
from jobs import percents, print_header, print_row, seconds, simulation_main, warm_seconds
from scipy import signal, special, stats

import qqjax as qq
from qqjax.datasets.processes import GARCH
from qqjax.fitting import winsorized_fit
from qqjax.models.quantilogram import draws
from qqjax.solver import linearized

ROW_COUNT, DRAW_COUNT, SLOPE = 1200, 100, 0.5
# "auto" refits samples this short. They are a harder test of its other rules, and a quicker one.
mock.patch("qqjax.engine.linearized.MIN_ROWS", 1000).start()
LEVELS = np.array([0.05, 0.25, 0.5, 0.95])
MAX_REFITTED_PROBES = 10  # samples after which a design that is never linearized is abandoned


def filter_ar(values, coefficient):
    """Return stationary AR(1) series with the variance of the independent `values`."""
    scaled = values * np.sqrt(1 - coefficient**2)
    scaled[..., 0] = values[..., 0]
    return signal.lfilter([1], [1, -coefficient], scaled)


def print_coverage(fit_design, designs, seeds):
    """Compare "auto" with refits, in the samples where it linearizes anything.

    `fit_design(design, seed, draw_method)` returns the result, and the true values with NaN for
    those to ignore. Power is that against a value two standard errors from the truth.
    """
    pairs = (f"{name}: refit, auto" for name in ("coverage", "power"))
    print_header("design", "linearized", "ratio of errors", *pairs)
    for design in designs:
        ratios, rates, fractions = [], [], []
        for seed in seeds:
            automatic, truth = fit_design(design, seed, "auto")
            counts = automatic.settings.linearized_count, automatic.settings.refitted_count
            fractions.append(counts[0] / sum(counts))
            if not counts[0]:
                if len(fractions) >= MAX_REFITTED_PROBES and not any(fractions):
                    break
                continue
            refitted, known = fit_design(design, seed, "refit")[0], np.isfinite(truth)
            ratio = automatic.std_error / refitted.std_error
            ratios.extend(ratio[known & (abs(ratio - 1) > 1e-9)])  # 1 if both are at their floor
            rates.append([score_intervals(fit, truth, refitted) for fit in (refitted, automatic)])
        cells = [""] * 3
        if ratios:
            cells = [", ".join(percents(pair)) for pair in np.mean(rates, axis=0).T]
            cells.insert(0, f"{np.nanmedian(ratios):.3f}")
        print_row(design, f"{np.mean(fractions):.0%}", *cells)


def score_intervals(fit, truth, refitted):
    """Return the coverage of `truth`, and the rate at which values two errors away are excluded."""
    (lower, upper), known = fit.conf_int(), np.isfinite(truth + refitted.std_error)
    targets = (truth + shift * refitted.std_error for shift in (0, -2, 2))
    covered = [((lower <= target) & (target <= upper))[known].mean() for target in targets]
    return covered[0], 1 - np.mean(covered[1:])


WINSORIZED_DESIGNS = (
    *("normal errors", "5% outliers", "5% outliers, limits=0.05", "5% outliers, limits=0.2"),
    *("t(2) errors", "Cauchy errors", "skewed, heteroskedastic", "lognormal x", "dummy in 2%"),
    *("y rounded to 1", "AR(0.7) in blocks", "120 clusters", "OLS, t(3) errors"),
    "t(3) errors, 9,000 rows",
)


def fit_winsorized(design, seed, draw_method):
    rng, row_count = np.random.default_rng([seed, 2]), 9000 if "9,000" in design else ROW_COUNT
    options = {"bootstrap": "pairs", "n_boot": DRAW_COUNT, "seed": seed, "draw_method": draw_method}
    options["limits"] = (
        float(design.split("=")[1]) if "=" in design else 0.01 * ("OLS" not in design)
    )
    if design.startswith("5% outliers"):
        firms = qq.datasets.audit_delays(row_count, seed)
        fit = qq.winsorized_regression(firms["delay"], firms.iloc[:, 1:], **options)
        return fit, np.array([np.nan, *[*firms.attrs["coefficients"].values()][1:]])
    x, noise = rng.normal(size=(3, row_count)), rng.normal(size=row_count)
    truth = np.array([np.nan, SLOPE, SLOPE, SLOPE])
    if "t(" in design or "Cauchy" in design:
        noise = rng.standard_t(
            1 if "Cauchy" in design else int(design.split("t(")[1][0]), row_count
        )
    if design == "skewed, heteroskedastic":  # symmetric in x, so that clipping biases no slope
        noise = (np.exp(0.7 * noise) - np.exp(0.245)) * (0.5 + np.abs(x[0]))
    if design == "lognormal x":
        x = np.exp(1.5 * x)
    if design == "dummy in 2%":
        x[0] = np.arange(row_count) % 50 == 0
    if design == "y rounded to 1":
        x, noise, truth = (x > 0) * 1.0, np.round(noise), truth * 2
    if design == "AR(0.7) in blocks":
        x, noise, options["bootstrap"] = filter_ar(x, 0.7), filter_ar(noise, 0.7), "stationary"
    if design == "120 clusters":
        cluster = np.arange(row_count) % 120
        x, noise = (
            v + 0.5 * rng.normal(size=(*v.shape[:-1], 120))[..., cluster] for v in (x, noise)
        )
        options |= {"bootstrap": "cluster", "cluster": cluster}
    return qq.winsorized_regression(truth[1:] @ x + noise, x.T, **options), truth


QUANTILOGRAM_DESIGNS = (
    *("independent", "independent GARCH", "independent AR(0.8)", "correlation 0.2"),
    *(
        "correlation 0.4",
        "correlation 0.9",
        'panel, 70 × 30, `"linearized"`',
        "correlation 0.3, 9,000 rows",
    ),
    *("y rounded to 0.1", "3% missing", '3% missing, `"linearized"`'),
)


@cache
def compute_true_correlations(correlation):
    """Return the (1, Θ, T) hit correlations of a bivariate normal pair at `LEVELS`."""
    points = np.stack(np.meshgrid(*[special.ndtri(LEVELS)] * 2), axis=-1)
    joint = stats.multivariate_normal(cov=[[1, correlation], [correlation, 1]]).cdf(points)
    scales = np.sqrt(LEVELS * (1 - LEVELS))
    return ((joint - np.outer(LEVELS, LEVELS)) / np.outer(scales, scales))[None]


def fit_quantilogram(design, seed, draw_method):
    rng, row_count = np.random.default_rng([seed, 3]), 9000 if "9,000" in design else 2100
    (y, x), options = rng.normal(size=(2, row_count)), {}
    correlation = float(design.split()[1].strip(",")) if design.startswith("correlation") else 0
    y = correlation * np.roll(x, 1) + np.sqrt(1 - correlation**2) * y
    if design == "independent GARCH":
        y, x = GARCH.draw(rng, row_count), GARCH.draw(rng, row_count)
    if design == "independent AR(0.8)":
        y, x = filter_ar(y, 0.8), filter_ar(x, 0.8)
    if design.startswith("panel"):
        unit, time = np.divmod(np.arange(row_count), 30)
        y, x = (values + 0.4 * rng.normal(size=70)[unit] for values in (y, x))
        options = {"unit": unit, "time": time}
    if design == "y rounded to 0.1":
        y = np.round(y, 1)
    if design.startswith("3% missing"):
        y[rng.random(row_count) < 0.03] = np.nan
    if "linearized" in design and draw_method == "auto":
        draw_method = "linearized"
    options |= {"y_quantiles": LEVELS, "x_quantiles": LEVELS, "n_boot": DRAW_COUNT, "seed": seed}
    fit = qq.cross_quantilogram(y, x, lags=1, draw_method=draw_method, **options)
    return fit, compute_true_correlations(correlation)


def predict_line(params, offset, _):
    return params[0] + params[1] * offset


def fit_custom(design, seed, draw_method):
    """Stand "linearized" in for "auto", which refits every custom model."""
    rng, row_count = np.random.default_rng([seed, 5]), 5000
    x, noise = rng.normal(size=row_count), rng.standard_t(int(design[2:].split(")")[0]), row_count)
    options = {"y_quantiles": [0.1, 0.5], "x_quantiles": [0.2, 0.5], "n_boot": 64, "seed": seed}
    options |= {"draw_method": draw_method.replace("auto", "linearized"), "bootstrap": "pairs"}
    fit = qq.qq_custom(predict_line, np.zeros(2), SLOPE * x + noise, x, verbose=False, **options)
    return fit, np.full((2, 2), SLOPE)


def simulate_causality(design, seed):
    """Return a y that x does not lead, and x."""
    rng = np.random.default_rng([seed, 4])
    y, x = rng.normal(size=(2, ROW_COUNT))
    return {
        "normal": lambda: (y, x),
        "GARCH": lambda: (GARCH.draw(rng, ROW_COUNT), GARCH.draw(rng, ROW_COUNT)),
        "t(4)": lambda: rng.standard_t(4, (2, ROW_COUNT)),
        "t(2)": lambda: rng.standard_t(2, (2, ROW_COUNT)),
        "AR(0.9)": lambda: (filter_ar(y, 0.9), filter_ar(x, 0.9)),
        "y rounded to 0.25": lambda: (np.round(4 * y) / 4, x),
    }[design]()


def print_causality(seeds):
    """Print how often the Wald test rejects at 5%, over the quantiles and for all together."""
    options = {"quantiles": [0.05, 0.1, 0.5, 0.8], "n_boot": 99, "backend": "numpy"}
    pairs = (f"{name}: refit, auto" for name in ("size", "size of `test`", "power"))
    print_header("design", "linearized", "ratio of errors", *pairs)
    for design in ("normal", "GARCH", "t(4)", "t(2)", "AR(0.9)", "y rounded to 0.25"):
        fractions, ratios, rates = [], [], []
        for seed in seeds:
            y, x = simulate_causality(design, seed)
            fit = partial(qq.quantile_causality, y, x, seed=seed, **options)
            # The other two tests do not depend on `draw_method`, and the kernel's is slow.
            with mock.patch("qqjax.models.causality.call._MOST_KERNEL_ROWS", 50):
                fits = [fit(draw_method=method) for method in ("refit", "auto")]
            fractions.append(fits[1].settings.linearized_count / len(options["quantiles"]))
            t_ratios = np.sqrt([each.statistics[2, :-1] for each in fits])
            t_ratios[t_ratios == 0] = np.nan  # a fit through tied values of y
            ratios.extend((error_ratios := t_ratios[0] / t_ratios[1])[error_ratios != 1])
            # With one lag the statistic is t², so a slope larger by two errors has a known one.
            moved = t_ratios[None] * (1 + np.array([-2, 2])[:, None, None] / t_ratios[0])
            powers = (moved**2 > [each.critical[0, 2] for each in fits]).mean(axis=(0, 2))
            rejects = np.array([each.p_values[2] <= 0.05 for each in fits])
            rates.append([rejects[:, :-1].mean(axis=1), rejects[:, -1], powers])
        cells = (", ".join(percents(pair)) for pair in np.mean(rates, axis=0))
        ratio = f"{np.nanmedian(ratios):.3f}" if ratios else ""
        print_row(design, f"{np.mean(fractions):.0%}", ratio, *cells)


def print_constants(seeds):
    """Print the errors of forced linearized draws over the refits', beside what "auto" looks at."""
    thresholds, methods = (0.1, 0.15, 0.2, 0.3), ("linearized", "refit")
    header = (f"passes at {threshold}" for threshold in thresholds)
    print_header("t(x), t(errors), limits", "largest ratio of errors", *header)
    for x_tail, tail, limits in (
        *((30, 30, 0.02), (30, 1.5, 0.02), (30, 1.5, 0.15), (30, 1.1, 0.15)),
        *((3, 4, 0.02), (2, 4, 0.02), (1.5, 4, 0.02), (30, 2.5, 0.003)),
    ):
        ratios, passes = [], []
        for seed in seeds:
            rng = np.random.default_rng(88_000 + seed)
            x, y = rng.standard_t(x_tail, (1500, 2)), rng.standard_t(tail, 1500)
            fit = partial(qq.winsorized_regression, y, x, limits=limits, n_boot=200)
            errors = [fit(draw_method=method).std_error for method in methods]
            ratios.append(np.exp(np.abs(np.log(errors[0] / errors[1])).max()))
            for threshold in thresholds:
                with mock.patch.object(winsorized_fit, "_MAX_PROBE_ERROR", threshold):
                    passes.append(fit().settings.linearized_count)
        passed, ratios = np.reshape(passes, (len(ratios), -1)).T > 0, np.array(ratios)
        cells = (f"{p.mean():.0%}, {np.median(ratios[p]):.3f}" if p.any() else "0%" for p in passed)
        print_row(f"{x_tail}, {tail}, {limits}", f"{np.median(ratios):.3f}", *cells)

    print_header("noise", "largest correlation", "ratio of errors at θ = τ = 0.04, 0.15, 0.5")
    levels = [0.04, 0.15, 0.5]
    options = {"lags": [0], "y_quantiles": levels, "x_quantiles": levels, "n_boot": 200}
    for scale in (100, 1, 0.5, 0.3, 0.2, 0.1, 0.05):
        ratios, largest = [], []
        for seed in seeds:
            x, noise = np.random.default_rng(89_000 + seed).logistic(size=(2, 1100))
            fit = partial(qq.cross_quantilogram, x + scale * noise, x, **options)
            with mock.patch.object(draws, "has_empty_quadrant", return_value=False):
                fits = [fit(draw_method=method) for method in methods]
            ratios.append(np.diag(fits[0].std_error[0] / fits[1].std_error[0]))
            largest.append(fits[0].correlation.max())
        cell = ", ".join(f"{ratio:.3f}" for ratio in np.nanmedian(ratios, axis=0))
        print_row(scale, f"{np.median(largest):.2f}", cell)


def print_leverage(seeds):
    """Print a line's ratio of errors without the rule on kurtosis, by that rule's statistic."""
    levels, records = np.array([0.05, 0.15, 0.5]), []
    options = {"quantiles": levels, "n_boot": 48, "bootstrap": "pairs", "backend": "numpy"}
    for seed in seeds:
        rng, row_count = np.random.default_rng(90_000 + seed), (1000, 2500)[seed % 2]
        tail = (2.3, 3.5, None)[seed % 3]
        x = rng.standard_t(tail, row_count) if tail else np.exp(rng.normal(size=row_count))
        y, smoothing = rng.logistic(size=row_count), "auto" if seed % 5 else 0
        fit = partial(qq.quantile_regression, y, x, smoothing=smoothing, **options)
        with mock.patch.multiple(
            linearized, _MIN_TAIL_ROWS_PER_KURTOSIS=0, _MIN_ROWS_PER_KURTOSIS=0
        ):
            ratios = (fit().std_error / fit(draw_method="refit").std_error)[:, 1]
        statistics = row_count * levels / stats.kurtosis(x, fisher=False)
        records.extend(np.column_stack([statistics, ratios])[abs(ratios - 1) > 1e-3])
    statistics, ratios = np.transpose(records)
    print_header("rows beyond θ over kurtosis", "fits", "ratio of errors: 10%, median")
    for low, high in pairwise((0, 2.5, 5, 10, 20, 40, np.inf)):
        if len(chosen := ratios[(low <= statistics) & (statistics < high)]):
            print_row(f"{low} to {high}", len(chosen), np.quantile(chosen, [0.1, 0.5]).round(2))


def print_cost(_):
    """Print the seconds of each default call on 20,000 rows, with 1,000 draws and its summary."""
    firms = qq.datasets.audit_delays(20_000)
    y, x = np.random.default_rng(0).standard_t(5, (2, 20_000))
    calls = {
        qq.winsorized_regression: ("delay ~ .", firms),
        qq.compare_estimators: ("delay ~ .", firms),
        qq.cross_quantilogram: (y, x),
        qq.quantile_causality: (y, x),
    }

    def summarize(estimator, **options):
        return str(estimator(*calls[estimator], **{"n_boot": 1000} | options))

    print_header("estimator", "estimates alone", '`"auto"`', '`"refit"`')
    for estimator in calls:
        call, min_draws = partial(summarize, estimator), 39 * (estimator is qq.quantile_causality)
        times = [warm_seconds(each, 0.3) for each in (partial(call, n_boot=min_draws), call)]
        times.append(seconds(partial(call, draw_method="refit"))[0])
        print_row(f"`{estimator.__name__}`", *(f"{time:.3f}" for time in times))


if __name__ == "__main__":
    tables = {
        "winsorized": partial(print_coverage, fit_winsorized, WINSORIZED_DESIGNS),
        "quantilogram": partial(print_coverage, fit_quantilogram, QUANTILOGRAM_DESIGNS),
        "causality": print_causality,
        "custom": partial(print_coverage, fit_custom, ("t(5) errors",)),
    }
    tables |= {"constants": print_constants, "leverage": print_leverage, "cost": print_cost}
    simulation_main(__doc__, tables)
