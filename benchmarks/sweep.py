"""Check over 100,000 awkward cells against their optimality conditions and a linear program.

Usage: python benchmarks/sweep.py BACKEND [ROUNDS]
"""

import itertools
import sys
import warnings
from collections import Counter
from pathlib import Path

import numpy as np
import precise

import qqjax as qq
from qqjax.engine.choice import study

sys.path.append(str(Path(__file__).parents[1]))
from tests import oracle

Y_QUANTILES = [0.01, 0.05, 0.2, 0.5, 0.6, 0.75, 0.9, 0.99]
X_QUANTILES = [0.02, 0.1, 0.35, 0.5, 0.8, 0.97]
KINDS = ("student", "cauchy", "heteroskedastic", "rounded", "discrete", "zeros", "outliers")
TOLERANCE = 1e-6
BACKEND, *ROUNDS = sys.argv[1:]


def make_data(kind, n, n_controls, rng):
    x, noise, z = rng.standard_t(3, n), rng.standard_t(3, n), rng.normal(size=(n, n_controls))
    if n_controls > 1:
        z[:, 1] = np.arange(n) % 7 == 0
    if kind == "cauchy":
        x, noise = rng.standard_cauchy((2, n))
    if kind == "heteroskedastic":
        noise *= np.exp(1.5 * np.tanh(x)) * (0.1 + np.abs(x))
    y = 0.5 * x + 0.3 * z.sum(axis=1) + noise
    if kind == "rounded":
        y, x = y.round(1), x.round(1)
    if kind == "discrete":
        y, x, z = y.round().clip(-2, 2), (2 * x).round(), z.round()
    if kind == "zeros":
        y *= rng.random(n) < rng.uniform(0.1, 0.8)
    if kind == "outliers":
        y[rng.integers(n)], x[rng.integers(n)] = rng.choice([-1e9, 1e9]), rng.choice([9999, -1e9])
        for values in (y, x, *z.T[:1]):
            if rng.random() < 0.3:
                values[rng.integers(n)] = 999_999_999
    return y * 10.0 ** rng.integers(-6, 7), x, z


def is_certified(design, y, weights, theta, params):
    """Tell whether the rows that a fit interpolates can balance the pull of the others."""
    residuals = y - design @ np.nan_to_num(params)
    size = np.abs(y) + np.abs(design) @ np.abs(np.nan_to_num(params)) + 1e-3 * np.median(np.abs(y))
    on_plane = (np.abs(residuals) <= 1e-11 * size) & (weights > 1e-12)
    basis = oracle.orthonormal(design, weights)
    pull = (weights * (theta - (residuals < 0)) * ~on_plane) @ basis
    # Seek multipliers within ±½ of the middle of their intervals, by Newton's method on a clip.
    rows, own = basis[on_plane], weights[on_plane]
    target, tilt = -pull - (theta - 0.5) * own @ rows, np.zeros(basis.shape[1])
    for _ in range(30):
        left = target - (own * (rows @ tilt).clip(-0.5, 0.5)) @ rows
        if (np.abs(left) < 1e-8 * (weights @ np.abs(basis))).all():
            return True
        root = np.sqrt(own * np.where(np.abs(rows @ tilt) < 0.5, 1, 1e-6))
        inverse = np.linalg.pinv(root[:, None] * rows)
        tilt += inverse @ (inverse.T @ left)
    return False


def check(fit, tally, label):
    for column in range(len(fit.x_quantiles)):
        problem = oracle.local_problem(fit, column)
        for row, theta in enumerate(fit.y_quantiles):
            status, params = fit.status[row, column], fit.params[row, column]
            tally[str(status)] += 1
            if status == "not_converged":
                print("not converged:", label, theta, fit.x_quantiles[column], flush=True)
            if status != "ok":
                continue
            width = fit.smoothing_width[row, column]
            tally["of which exact"] += int(width == 0)
            if label[0] == "outliers":
                gap = precise.excess_loss(*problem, theta, params, width)
            elif width == 0 and is_certified(*problem, theta, params):
                continue
            else:
                gap = oracle.distance_from_optimum(fit, row, column)
            if not gap <= TOLERANCE:
                tally["off the optimum"] += 1
                print(f"off by {gap:.1e}:", label, theta, fit.x_quantiles[column], flush=True)


def fit_case(kind, n, n_terms, method, smoothing, seed):
    rng = np.random.default_rng([seed, n, n_terms, KINDS.index(kind)])
    degree = 2 if n_terms in {3, 7} else 1
    y, x, z = make_data(kind, n, n_terms - 1 - degree, rng)
    options = {"y_quantiles": Y_QUANTILES, "x_quantiles": X_QUANTILES, "n_boot": 0}
    options |= {"method": method, "degree": degree, "smoothing": smoothing, "verbose": False}
    options["bandwidth"] = 0.5 if n < 100 else rng.choice([0.05, 0.1, 0.2])
    with study([1000]), warnings.catch_warnings(action="ignore", category=qq.QQWarning):
        return qq.qq_regression(y, x, controls=z if z.size else None, backend=BACKEND, **options)


def check_long_linear(kind, n, n_regressors, tally):
    """Check exact plain regressions on samples so long that far rows are left out."""
    rng = np.random.default_rng([n, n_regressors, KINDS.index(kind)])
    y, x, z = make_data(kind, n, n_regressors - 1, rng)
    design = np.column_stack([np.ones(n), x, z])
    fit = qq.quantile_regression(y, design[:, 1:], quantiles=Y_QUANTILES, n_boot=0, backend=BACKEND)
    for theta, status, params in zip(Y_QUANTILES, fit.status, fit.params, strict=True):
        tally.update([str(status), "of which exact"])
        cell = design, y, np.ones(n), theta, params
        if not (is_certified(*cell) or oracle.excess_loss(*cell) <= TOLERANCE):
            tally["off the optimum"] += 1
            print("off:", (kind, n, n_regressors), theta, flush=True)


def main(rounds):
    tally = Counter({"off the optimum": 0, "not_converged": 0})
    sizes = [(n, seed) for n in (30, 100, 300, 1000) for seed in range(rounds)] + [(20_000, 0)]
    for n_terms, (n, seed), kind, method, smoothing in itertools.product(
        (2, 3, 4, 7, 12), sizes, KINDS, ("kernel", "subset"), ("auto", 0)
    ):
        case = kind, n, n_terms, method, smoothing, seed
        try:
            fit = fit_case(*case)
        except ValueError as error:
            if "No cell could be fitted" not in str(error) or "not_converged" in str(error):
                print("refused:", case, error, flush=True)
            tally["refused fits"] += 1
            continue
        check(fit, tally, case)
    for n_regressors, kind in itertools.product((2, 10, 50), KINDS):
        check_long_linear(kind, 100_000, n_regressors, tally)
    print(*(f"{name}: {count:,}" for name, count in sorted(tally.items())), sep="\n")
    return tally["off the optimum"] > 0 or tally["not_converged"] > 1e-4 * tally["ok"]


if __name__ == "__main__":
    sys.exit(main(int(ROUNDS[0]) if ROUNDS else 4))
