"""The estimators' definitions again, in plain NumPy and SciPy, to check fits against."""

import numpy as np
from scipy.optimize import linprog, root
from scipy.stats import rankdata

from qqjax.engine.counts import Scheme, count_chunks


def local_problem(fit, column):
    """Return the design (n, p), outcome and weights of one column, from the fit's sample."""
    sample, settings = fit.sample, fit.settings
    tau = fit.x_quantiles[column]
    x_tau = np.quantile(sample.x, tau)
    if settings.method == "subset":
        weights = 1.0 * (sample.x <= x_tau + 1e-13 * abs(x_tau))
    else:
        ranks = (rankdata(sample.x) - 0.5) / len(sample.x)
        weights = np.exp(-0.5 * ((ranks - tau) / settings.bandwidth) ** 2)
    offset = (sample.x - x_tau)[:, None]
    moderated = offset * (sample.moderators - sample.moderators.mean(axis=0))
    terms = [np.ones_like(offset), offset, sample.controls, sample.moderators, moderated]
    return (
        np.hstack(terms + [offset**2] * (settings.degree == 2)),
        sample.y,
        weights * sample.weights,
    )


def check_loss(design, y, weights, theta, params):
    """Return the objective in extended precision. A dropped term counts as 0."""
    residuals = y.astype(np.longdouble) - design.astype(np.longdouble) @ np.nan_to_num(params)
    return np.sum(weights * residuals * (theta - (residuals < 0)))


def orthonormal(design, weights):
    """Return a basis of the design's span that is orthonormal under the weights."""
    scaled = design / np.maximum(np.sqrt(weights @ design**2), 1e-300)
    _, singular, axes = np.linalg.svd(np.sqrt(weights)[:, None] * scaled, full_matrices=False)
    kept = singular > 1e-12 * singular[0]
    return scaled @ (axes[kept].T / singular[kept])


def linear_program(design, y, weights, theta):
    """Return the exact minimiser's coefficients, from the dual solved by HiGHS."""
    used = weights > 1e-14 * weights.max()
    design, y, weights = design[used], y[used], weights[used] / weights.max()
    basis, centre = orthonormal(design, weights), np.median(y)
    scale = np.median(np.abs(y - centre)) or np.std(y)
    dual = linprog(
        (centre - y) / scale,
        A_eq=basis.T,
        b_eq=np.zeros(basis.shape[1]),
        bounds=np.column_stack([(theta - 1) * weights, theta * weights]),
        options={"primal_feasibility_tolerance": 1e-10, "dual_feasibility_tolerance": 1e-10},
    )
    assert dual.success, dual.message
    fitted = centre - scale * basis @ dual.eqlin.marginals
    roots = np.sqrt(weights)
    sizes = np.maximum(np.sqrt(weights @ design**2), 1e-300)
    return np.linalg.lstsq(roots[:, None] * design / sizes, roots * fitted, rcond=1e-12)[0] / sizes


def excess_loss(design, y, weights, theta, params):
    """Return how far the objective lies above the linear program's, relatively."""
    best = check_loss(design, y, weights, theta, linear_program(design, y, weights, theta))
    floor = 1e-6 * np.sum(weights) * np.median(np.abs(y - np.median(y))) + 1e-9 * np.std(y)
    return float((check_loss(design, y, weights, theta, params) - best) / max(best, floor))


def imbalance(design, y, weights, theta, params, width):
    """Return the smoothed loss's gradient, relative to the largest that it could be."""
    kept = ~np.isnan(params)
    scaled = np.clip((y - design[:, kept] @ params[kept]) / width, -1, 1)
    score = theta - 0.5 + 0.75 * scaled - 0.25 * scaled**3
    basis = orthonormal(design[:, kept], weights)
    return np.max(np.abs((weights * score) @ basis) / (weights @ np.abs(basis)))


def distance_from_optimum(fit, row, column):
    """Return `imbalance` for a smoothed cell, and `excess_loss` for an exact one."""
    cell = (*local_problem(fit, column), fit.y_quantiles[row], fit.params[row, column])
    width = fit.smoothing_width[row, column]
    return imbalance(*cell, width) if width > 0 else excess_loss(*cell)


def draw_errors(fit, row, column, n_draws):
    """Return how far a local line's pairs draws of the slope lie from their roots, in errors."""
    design, y, weights = local_problem(fit, column)
    theta, width = fit.y_quantiles[row], fit.smoothing_width[row, column]

    def gradient(params, counts):
        scaled = np.clip((y - design @ params) / width, -1, 1)
        return (weights * counts * (theta - 0.5 + 0.75 * scaled - 0.25 * scaled**3)) @ design

    counts = np.concatenate([*count_chunks(Scheme("pairs", fit.settings.seed), len(y), n_draws)])
    draws = fit.draws[:n_draws, row, column]
    found = [root(gradient, draw, (own,), "lm") for draw, own in zip(draws, counts, strict=True)]
    assert max(np.abs(each.fun).max() for each in found) < 1e-6
    return (draws[:, 1] - [each.x[1] for each in found]) / fit.std_error[row, column]
