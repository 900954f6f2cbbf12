"""Measure the derivatives of `core.fit_grid`, and `QQResult.influence`.

Usage: python benchmarks/gradients.py [--samples N] [TABLE ...]

`cost` and `influence_time` are timings, and take about a minute. The others are simulations.
`tuning` chose the kernel widths in qqjax/core/ranks.py, on designs and seeds of its own.
"""

import argparse
import functools
import time
import warnings

import jax
import jax.numpy as jnp
import numpy as np
import optax
from jobs import print_header, print_row

import qqjax as qq
from qqjax import core
from qqjax.core import ranks

METHODS = ("kernel", "subset")
QUANTILES = np.array([0.2, 0.5, 0.8])
# The arguments of `fit_slopes`, their values, and the half-widths of their central differences.
ARGUMENTS = ("x", "τ", "θ", "bandwidth", "weights")
POINT, STEPS = np.array([0.6, 0, 0, 0.1, 0]), np.array([0.05, 0.05, 0.05, 0.02, 0.1])


def draw_line(rng, n):
    z = rng.normal(size=(2, n))
    return z[0] + 0.5 * rng.normal(size=n), z


def draw_tanh(rng, n):
    z = rng.normal(size=(2, n))
    return 2 * np.tanh(2 * z[0]) + 0.5 * rng.normal(size=n), z


def draw_student(rng, n):
    z = rng.standard_t(5, size=(2, n))
    return 0.5 * z[0] + 0.3 * z[0] ** 2 + 0.5 * rng.standard_t(3, n), z


def draw_skewed(rng, n):
    z = rng.gamma(2, 0.7, size=(2, n))
    return 2 * np.sqrt(z[0]) + 0.3 * (1 + z[0]) * (rng.exponential(size=n) - 1), z


def draw_uniform(rng, n):
    z = rng.uniform(-2, 2, size=(2, n))
    return np.sin(1.5 * z[0]) + (0.5 + 0.2 * z[0]) * rng.normal(size=n), z


TUNING_DESIGNS = {"line": draw_line, "tanh": draw_tanh}
DESIGNS = {"Student": draw_student, "skewed": draw_skewed, "uniform": draw_uniform}


def fit_slopes(method, smoothing, point, y, z):
    """Return the 3 × 3 slopes of y on the index z₁·cos a + z₂·sin a."""
    angle, tau_shift, theta_shift, bandwidth, tilt = point
    return core.fit_grid(
        y,
        z[0] * jnp.cos(angle) + z[1] * jnp.sin(angle),
        QUANTILES + theta_shift,
        QUANTILES + tau_shift,
        weights=jnp.exp(tilt * jnp.tanh(z[0] * z[1])),
        method=method,
        bandwidth=bandwidth,
        smoothing=smoothing,
    ).params[..., 1]


@functools.cache
def compile_slopes(method, smoothing):
    function = functools.partial(fit_slopes, method, smoothing)
    return jax.jit(function), jax.jit(jax.jacfwd(function))


def compute_derivatives(method, draw, n, seeds, smoothing="auto"):
    """Return the (samples, argument, θ, τ) derivatives."""
    differentiate = compile_slopes(method, smoothing)[1]
    samples = (draw(np.random.default_rng(seed), n) for seed in seeds)
    return np.moveaxis([differentiate(POINT, *sample) for sample in samples], -1, 1)


def compute_differences(method, draw, n, seeds, smoothing="auto"):
    """Return the (samples, argument, θ, τ) central differences."""
    fit = compile_slopes(method, smoothing)[0]
    return np.array(
        [
            [
                np.subtract(fit(POINT + step, *sample), fit(POINT - step, *sample))
                / (2 * step.max())
                for step in np.diag(STEPS)
            ]
            for sample in (draw(np.random.default_rng(seed), n) for seed in seeds)
        ]
    )


def print_accuracy(n_samples, smoothing="auto"):
    """Count the cells within 10% or two standard errors, and give the largest gap in that unit."""
    print_header("method", "design", *ARGUMENTS)
    misses = []
    for method in METHODS:
        for name, draw in DESIGNS.items():
            job = method, draw, 2000, range(n_samples), smoothing
            derivatives, differences = compute_derivatives(*job), compute_differences(*job)
            expected = differences.mean(axis=0)
            std_error = differences.std(axis=0, ddof=1) / np.sqrt(n_samples)
            tolerance = np.maximum(0.1 * abs(expected), 2 * std_error).clip(1e-12)
            gaps = abs(derivatives.mean(axis=0) - expected) / tolerance
            print_row(method, name, *(f"{(gap <= 1).sum()}/9 ({gap.max():.2f})" for gap in gaps))
            for argument, *cell in np.argwhere(gaps > 1):
                pair = derivatives[:, argument, *cell], differences[:, argument, *cell]
                means = (f"{v.mean():.3f} ± {v.std(ddof=1) / n_samples**0.5:.3f}" for v in pair)
                misses.append((method, name, ARGUMENTS[argument], QUANTILES[cell], *means))
    print_header("method", "design", "argument", "θ, τ of a miss", "derivative", "difference")
    for miss in misses:
        print_row(*miss)


def print_noise(n_samples):
    """Give the derivative's standard deviation at three sizes, as a mean over cells and designs."""
    print_header("method", "rows", *ARGUMENTS)
    for method in METHODS:
        for n in (500, 2000, 10_000):
            noise = [
                compute_derivatives(method, draw, n, range(n_samples)).std(axis=0)
                for draw in DESIGNS.values()
            ]
            print_row(method, f"{n:,}", *(f"{sd:.3f}" for sd in np.mean(noise, axis=(0, 2, 3))))


def print_tuning(n_samples):
    """Give the bias and the noise, relative to the central difference's noise, for each width."""
    print_header("method", "width", "x: bias", "x: noise", "τ: bias", "τ: noise")
    seeds = range(10_000, 10_000 + n_samples)
    for method, constant in zip(METHODS, ("QUANTILE_WIDTH", "STEP_WIDTH"), strict=True):
        jobs = [(method, draw, 2000, seeds) for draw in TUNING_DESIGNS.values()]
        differences = np.stack([compute_differences(*job) for job in jobs], axis=2)
        chosen, scale = getattr(ranks, constant), differences.std(axis=0)
        for width in (0.5, 0.75, 1.0):
            setattr(ranks, constant, width)
            jax.clear_caches()
            derivatives = np.stack([compute_derivatives(*job) for job in jobs], axis=2)
            errors = (derivatives - differences).mean(axis=0), derivatives.std(axis=0)
            sizes = [np.mean((e[k] / scale[k]) ** 2) ** 0.5 for k in (0, 1) for e in errors]
            print_row(method, width, *(f"{size:.2f}" for size in sizes))
        setattr(ranks, constant, chosen)


def print_recovery(n_samples):
    """Run Adam from 0.6 radians off a planted index, on the gap between two columns' slopes."""

    def compute_contrast(angle, y, z):
        x = z[0] * jnp.cos(angle) + z[1] * jnp.sin(angle)
        slopes = core.fit_grid(y, x, QUANTILES, jnp.array([0.1, 0.5]), bandwidth=0.1).params[..., 1]
        return jnp.mean(slopes[:, 1] - slopes[:, 0])

    optimizer = optax.adam(optax.cosine_decay_schedule(0.1, 60))

    @jax.jit
    def maximize(start, y, z):
        def step(state, _):
            angle, optimizer_state = state
            value, gradient = jax.value_and_grad(compute_contrast)(angle, y, z)
            update, optimizer_state = optimizer.update(-gradient, optimizer_state)
            return (angle + update, optimizer_state), value

        (angle, _), values = jax.lax.scan(step, (start, optimizer.init(start)), length=60)
        return angle, values[-1] > values[0]

    records = []
    for seed in range(20):
        rng = np.random.default_rng(seed)
        planted, z = rng.uniform(-np.pi, np.pi), rng.normal(size=(2, 2000))
        index = z[0] * np.cos(planted) + z[1] * np.sin(planted)
        y = np.clip(2 * index, -1.5, 1.5) + 0.5 * rng.standard_t(5, 2000)
        angle, improved = maximize(jnp.asarray(planted + 0.6 * (-1) ** seed), y, z)
        records.append((abs(angle - planted), improved))
    errors, improved = np.array(records).T
    print_header("samples", "within 0.15 radians", "median error", "largest", "above the start")
    within = int((errors < 0.15).sum())
    print_row(20, within, f"{np.median(errors):.3f}", f"{errors.max():.3f}", int(improved.sum()))


def plant_leverage_point(seed, n, offset):
    """Return a sample whose row 0 lies at x = −6, and `offset` above the line."""
    rng = np.random.default_rng(seed)
    x = rng.normal(size=n)
    y = 0.5 * x + 0.5 * rng.normal(size=n)
    x[0], y[0] = -6, offset - 3
    return y, x


def print_influence(n_samples):
    """Count the samples in which the planted row ranks first or second."""
    print_header("rows", "degree", "offset", "first or second, of 30")
    for n, degree, offset in [(400, 1, 5), (400, 2, 5), (400, 2, 15), (5000, 2, 5)]:
        count, options = 0, {"y_quantiles": 0.5, "x_quantiles": 0.05, "n_boot": 0}
        for seed in range(30):
            fit = qq.qq_regression(*plant_leverage_point(seed, n, offset), degree=degree, **options)
            count += 0 in fit.influence(0.5, 0.05).abs().nlargest(2).index
        print_row(f"{n:,}", degree, offset, count)


def print_influence_time(n_samples):
    print_header("rows", "influence")
    for n in (400, 100_000):
        fit = qq.qq_regression(*plant_leverage_point(0, n, 5), x_quantiles=0.05, n_boot=0)
        print_row(f"{n:,}", f"{measure_seconds(fit.influence, 0.5, 0.05):.2f} s")


def measure_seconds(function, *arguments):
    start = time.perf_counter()
    jax.block_until_ready(function(*arguments))
    return time.perf_counter() - start


def print_cost(n_samples):
    """Compare a 19 × 19 fit with the fit and the gradient of one number in every argument."""

    def sum_squared_slopes(arguments):
        return jnp.sum(core.fit_grid(**arguments).params[..., 1] ** 2)

    print_header("rows", "fit", "with gradient", "ratio", "memory", "with gradient", "ratio")
    for n, n_rounds in ((500, 30), (50_000, 5)):
        y, x = qq.datasets.simulate("tanh", n + 1).data[["y", "x"]].to_numpy().T
        grid = np.arange(1, 20) / 20
        arguments = {"y": y[1:], "x": x[1:], "controls": y[:-1], "weights": np.ones(n)}
        arguments |= {"y_quantiles": grid, "x_quantiles": grid, "smoothing": np.float64(0.3)}
        arguments = jax.device_put(arguments | {"bandwidth": np.float64(core.default_bandwidth(n))})
        functions = sum_squared_slopes, jax.value_and_grad(sum_squared_slopes)
        programs = [jax.jit(function).lower(arguments).compile() for function in functions]
        # Alternating gives both programs the same share of any other load.
        times = [[measure_seconds(each, arguments) for each in programs] for _ in range(n_rounds)]
        fit, gradient = 1000 * np.min(times, axis=0)
        memory = [
            (usage.argument_size_in_bytes + usage.output_size_in_bytes + usage.temp_size_in_bytes)
            / 2**20
            for usage in (program.memory_analysis() for program in programs)
        ]
        print_row(
            f"{n:,}",
            f"{fit:.1f} ms",
            f"{gradient:.1f} ms",
            f"{gradient / fit:.2f}",
            *(f"{size:.2f} MiB" for size in memory),
            f"{memory[1] / memory[0]:.2f}",
        )


TABLES = {
    "cost": print_cost,
    "influence_time": print_influence_time,
    "accuracy": print_accuracy,
    "exact": functools.partial(print_accuracy, smoothing=0.0),
    "noise": print_noise,
    "recovery": print_recovery,
    "influence": print_influence,
    "tuning": print_tuning,
}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("tables", nargs="*", default=[*TABLES], help=", ".join(TABLES))
    parser.add_argument("--samples", type=int, default=100)
    options = parser.parse_args()
    jax.config.update("jax_enable_x64", True)
    warnings.simplefilter("ignore", qq.QQWarning)
    for table in options.tables:
        TABLES[table](options.samples)
