"""Measure `core`'s standard errors, custom models and transformations, and `QQRegressor`.

Usage: python benchmarks/research.py [--samples N] [TABLE ...]

`cost` and `monte_carlo` are timings, and take about a minute each. The others are simulations or
checks. `--samples` scales the simulations; the published figures use the default.
"""

import argparse
import functools
import time
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import pandas as pd
from jobs import print_header, print_row
from scipy import stats

import qqjax as qq
from qqjax import core

GRID = np.arange(1, 20) / 20
QUARTILES = np.array([0.25, 0.5, 0.75])
DESIGNS = ("normal", "student", "heteroskedastic", "garch", "autoregressive")
DESIGNS += ("quadratic", "tanh", "kink")
BLOCK_LENGTHS = {"garch": 10.0, "autoregressive": 10.0}  # n^(1/3)
MONTE_CARLO_GRIDS = (  # the notebook's, and deciles
    (np.array([0.05, 0.25, 0.5, 0.75, 0.95]), np.array([0.1, 0.5, 0.9])),
    (GRID[1::2], GRID[1::2]),
)
TAIL_ROW_EDGES = (1, 20, 50, np.inf)


def simulate_arrays(design, n, seed):
    return tuple(qq.datasets.simulate(design, n, seed).data[["y", "x"]].to_numpy().T)


@jax.jit
def fit_with_std_error(y, x, block_length):
    fit = core.fit_grid(y, x, GRID, GRID)
    std_error = core.compute_std_error(y, x, GRID, GRID, fit=fit, block_length=block_length)
    return fit.params[..., :2], std_error[..., :2], fit.n_effective


def print_coverage(n_samples):
    """Give the coverage of estimate ± 1.96 standard errors at n = 1,000, by rows beyond θ."""
    labels = "under 20 rows", "20 to 50", "50 or more", "50 or more: cells' range"
    print_header("design", "term", *labels)
    for design in DESIGNS:
        simulation, covered = qq.datasets.simulate(design, 50), np.zeros((19, 19, 2))
        truth = np.stack([simulation.intercept(), simulation.slope()], axis=-1)
        for seed in range(n_samples):
            sample = simulate_arrays(design, 1000, seed)
            fitted = fit_with_std_error(*sample, BLOCK_LENGTHS.get(design))
            params, std_error, n_effective = jax.device_get(fitted)
            covered += 100 / n_samples * (abs(params - truth) <= 1.96 * std_error)
        bins = np.digitize(np.outer(np.minimum(GRID, 1 - GRID), n_effective), TAIL_ROW_EDGES)
        for term, name in enumerate(("intercept", "slope")):
            cells = [covered[bins == index, term] for index in range(1, len(TAIL_ROW_EDGES))]
            means = (f"{values.mean():.1f}" for values in cells)
            print_row(design, name, *means, f"{cells[-1].min():.1f}–{cells[-1].max():.1f}")


def measure_seconds(function, *arguments):
    start = time.perf_counter()
    jax.block_until_ready(function(*arguments))
    return time.perf_counter() - start


def print_cost(n_samples):
    """Compare a 19 × 19 fit with its standard errors, given that fit."""
    print_header("rows", "fit", "pairs", "cluster", "stationary")
    for n in (1000, 50_000):
        y, x = jax.device_put(simulate_arrays("tanh", n, 0))
        fit_grid = functools.partial(core.fit_grid, y, x, GRID, GRID)
        std_error = functools.partial(core.compute_std_error, y, x, GRID, GRID, fit=fit_grid())
        schemes = {}, {"cluster": jnp.arange(n) // 10}, {"block_length": 10.0}
        functions = [fit_grid, *(functools.partial(std_error, **scheme) for scheme in schemes)]
        rounds = [[*map(measure_seconds, functions)] for _ in range(20 if n < 5000 else 4)]
        fit, *others = np.min(rounds, axis=0)
        print_row(f"{n:,}", f"{1000 * fit:.1f} ms", *(f"{each / fit:.2f} fits" for each in others))


def check_coverage(y_quantiles, x_quantiles, use_draws, key):
    """Return which cells' intervals cover, in one sample of notebooks/10-monte-carlo.ipynb."""
    x_key, noise_key = jax.random.split(key)
    x = jax.random.uniform(x_key, 1000, minval=-2, maxval=2)
    y = 0.5 * x + (1 + 0.3 * x) * jax.random.normal(noise_key, 1000)
    if use_draws:
        fit = core.bootstrap_grid(key, y, x, y_quantiles, x_quantiles, n_boot=200)
        std_error = jnp.nanstd(fit.draws, axis=0, ddof=1)
    else:
        fit = core.fit_grid(y, x, y_quantiles, x_quantiles)
        std_error = core.compute_std_error(y, x, y_quantiles, x_quantiles, fit=fit)
    truth = 0.5 + 0.3 * stats.norm.ppf(y_quantiles)[:, None]
    return abs(fit.params[..., 1] - truth) <= 1.96 * std_error[..., 1]


def print_monte_carlo(n_samples, grids=MONTE_CARLO_GRIDS, sample_counts=(1000, 30)):
    """Time a study in one program against 200 refits, which are timed on its first 30 samples."""
    keys = jax.random.split(jax.random.key(0), sample_counts[0])
    print_header("grid", "a sample, with no draws", "with 200 refits", "ratio")
    for grid in grids:
        seconds = []
        for use_draws, count in zip((False, True), sample_counts, strict=True):
            check = functools.partial(check_coverage, *grid, use_draws)
            study = jax.jit(functools.partial(jax.lax.map, check))
            seconds.append(min(measure_seconds(study, keys[:count]) for _ in range(2)) / count)
        times = (f"{1000 * each:.1f} ms" for each in seconds)
        print_row(f"{len(grid[0])} × {len(grid[1])}", *times, f"{seconds[1] / seconds[0]:.1f}")


def draw_index_sample(seed):
    rng = np.random.default_rng(seed)
    z = rng.normal(size=(3, 2000))
    return np.tanh(z[0]) + 0.4 * z[2] + np.exp(0.3 * z[0]) * rng.logistic(0, 0.3, 2000), z


def compute_mean_std_error(point, y, z):
    angle, tilt, bandwidth, theta_shift, tau_shift = point
    x, y = z[0] * jnp.cos(angle) + z[1] * jnp.sin(angle), y * jnp.exp(tilt * jnp.tanh(z[0]))
    levels = jnp.array([0.7, 0.8]) + theta_shift, jnp.array([0.7, 0.8]) + tau_shift
    return core.compute_std_error(y, x, *levels, bandwidth=bandwidth)[..., 1].mean()


def compute_mean_ridge_slope(point, y, z):
    angle, tilt, bandwidth, log_penalty, mixing = point
    return (
        core.minimize_grid(
            lambda p, offset, controls: (
                p[0] + p[1] * offset + p[2] * jnp.tanh(controls[:, 0] + p[3])
            ),
            jnp.zeros(4),
            y * jnp.exp(tilt * jnp.tanh(z[0])),
            z[0] * jnp.cos(angle) + z[1] * jnp.sin(angle),
            QUARTILES,
            jnp.array([0.5, 0.8]),
            controls=z[2] + mixing * z[1],
            penalty=lambda p: jnp.exp(log_penalty) * jnp.sum(p[1:] ** 2),
            bandwidth=bandwidth,
        )
        .coefficients[..., 1]
        .mean()
    )


def print_derivatives(n_samples):
    """Compare mean reverse-mode derivatives with central differences, on the same samples."""
    shared = {"x": (0.6, 0.05), "y": (0.0, 0.05), "bandwidth": (0.15, 0.015)}
    jobs = {
        "`compute_std_error`": (compute_mean_std_error, {"θ": (0, 0.025), "τ": (0, 0.025)}),
        "`minimize_grid`": (
            compute_mean_ridge_slope,
            {"penalty": (-3, 0.2), "controls": (0.5, 0.1)},
        ),
    }
    print_header("function", "argument", "derivative", "difference", "gap", "its standard error")
    for name, (function, arguments) in jobs.items():
        point, steps = np.array([*(shared | arguments).values()], float).T
        evaluate, records = jax.jit(jax.value_and_grad(function)), []
        for seed in range(n_samples // 5):
            sample = draw_index_sample(seed)
            ends = [
                [evaluate(point + sign * step, *sample)[0] for step in np.diag(steps)]
                for sign in (1, -1)
            ]
            records.append([evaluate(point, *sample)[1], np.subtract(*ends) / (2 * steps)])
        for argument, values in zip(shared | arguments, np.array(records).T, strict=True):
            derivative, difference = values.mean(axis=1)
            gaps = (values[0] - values[1]) / abs(difference)
            errors = f"{gaps.mean():+.1%}", f"{gaps.std() / len(gaps) ** 0.5:.1%}"
            print_row(name, argument, f"{derivative:.4f}", f"{difference:.4f}", *errors)


def fit_expectile_by_least_squares(y, design, weights, level):
    """Iterate weighted least squares until the signs of the residuals repeat."""
    above = np.ones(len(y), bool)
    for _ in range(100):
        roots = np.sqrt(weights * np.where(above, level, 1 - level))
        params = np.linalg.lstsq(design * roots[:, None], y * roots)[0]
        above, previous = y >= design @ params, above
        if (above == previous).all():
            return params
    raise RuntimeError("The least-squares iteration did not converge.")


def print_expectiles(n_samples):
    """Give the largest gap over 19 × 19 cells between `qq_custom` and that iteration."""

    def evaluate_line(params, offset, controls):
        return params[0] + params[1] * offset

    print_header("design", "largest absolute difference")
    for design in DESIGNS:
        y, x = simulate_arrays(design, 1000, 0)
        fit = qq.qq_custom(evaluate_line, [0, 0], y, x, loss=core.expectile_loss, n_boot=0)
        ranks, expected = (pd.Series(x).rank().to_numpy() - 0.5) / len(x), np.empty((19, 19, 2))
        for row, column in np.ndindex(19, 19):
            weights = np.exp(-0.5 * ((ranks - GRID[column]) / fit.bandwidth) ** 2)
            terms = np.column_stack([np.ones(len(x)), x - np.quantile(x, GRID[column])])
            expected[row, column] = fit_expectile_by_least_squares(y, terms, weights, GRID[row])
        print_row(design, f"{abs(fit.params - expected).max():.1e}")


def evaluate_all(bandwidth, key, y, x):
    """Return the mean output of every function in `core` that takes data."""
    arguments, options = (y, x, QUARTILES, QUARTILES), {"bandwidth": bandwidth}
    fit = core.bootstrap_grid(key, *arguments, n_boot=40, **options)
    custom = core.minimize_grid(
        lambda p, offset, controls: p[0] + p[1] * offset,
        [0, 0],
        *arguments,
        loss=core.expectile_loss,
        counts=core.row_counts(key, len(y), 2),
        **options,
    )
    outputs = {
        "bootstrap_grid": fit.draws,
        "compute_uniform_band": core.compute_uniform_band(fit)[1],
        "predict_quantiles": core.predict_quantiles(fit, 2 * x),
        "compute_std_error": core.compute_std_error(*arguments, fit=fit, **options),
        "minimize_grid, row_counts": custom.coefficient_draws,
        "fit_grid, compute_ranks": core.fit_grid(
            *arguments, ranks=core.compute_ranks(jnp.tanh(x)), **options
        ).params,
    }
    return {name: jnp.nanmean(output) for name, output in outputs.items()}


def print_transformations(n_samples):
    """Compare float32 under `vmap` inside `scan` with plain float64 calls, derivatives included."""
    samples = np.array([simulate_arrays("tanh", 500, seed) for seed in range(4)])

    def differentiate(sample):
        evaluate = functools.partial(evaluate_all, key=jax.random.key(0), y=sample[0], x=sample[1])
        bandwidth = jnp.asarray(0.15, sample.dtype)
        return jax.jvp(evaluate, (bandwidth,), (jnp.ones_like(bandwidth),))

    def scan_batches(batches):
        return jax.lax.scan(lambda _, batch: (None, jax.vmap(differentiate)(batch)), None, batches)[
            1
        ]

    evaluate = jax.jit(differentiate)
    expected = jax.tree.map(lambda *leaves: np.array(leaves), *map(evaluate, samples))
    with jax.enable_x64(False):
        actual = jax.device_get(jax.jit(scan_batches)(samples.reshape(2, 2, 2, -1).astype("f4")))
    print_header("function", "type", "largest gap: value", "derivative")
    for name in expected[0]:
        gaps = (abs(a[name].ravel() - e[name]).max() for a, e in zip(actual, expected, strict=True))
        print_row(name, actual[0][name].dtype, *(f"{gap:.1e}" for gap in gaps))


def print_estimator_checks(n_samples):
    from sklearn.utils.estimator_checks import check_estimator

    checks = pd.DataFrame(check_estimator(qq.QQRegressor(), on_fail=None))
    print_header("status", "checks", "which")
    for status, group in checks.groupby("status"):
        print_row(status, len(group), "" if status == "passed" else ", ".join(group.check_name))


TABLES = {
    "cost": print_cost,
    "monte_carlo": print_monte_carlo,
    "coverage": print_coverage,
    "derivatives": print_derivatives,
    "expectiles": print_expectiles,
    "transformations": print_transformations,
    "estimator_checks": print_estimator_checks,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=[*TABLES], help=", ".join(TABLES))
    parser.add_argument("--samples", type=int, default=300)
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore", qq.QQWarning)
    for table in options.tables:
        TABLES[table](options.samples)
