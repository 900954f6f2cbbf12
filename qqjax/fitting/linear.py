"""A linear quantile model: the one solver, on one column of weights."""

import numpy as np

from qqjax.engine.choice import Job, Placement
from qqjax.engine.solver import Solver, Surface
from qqjax.fitting.bootstrap import Bootstrap, degrees_of_freedom
from qqjax.fitting.corrections import correct_surface
from qqjax.fitting.jobs import as_data, surface_job
from qqjax.inference import sandwich
from qqjax.inference.counted import orthonormalise
from qqjax.inference.estimates import Estimates, part
from qqjax.inputs.regression import Regression
from qqjax.inputs.sample import Sample
from qqjax.output.settings import Settings
from qqjax.solver.design import Model
from qqjax.solver.rows import Data


def linear_solver(
    sample: Sample,
    placement: Placement,
    n_quantiles: int,
    n_draws: int,
    smoothing: float | str = 0,
    draw_method: str = "refit",
) -> Solver:
    """Return the solver that weighs all rows alike, on the back end that suits so many fits."""
    job = build_linear_job(sample, n_quantiles, n_draws, smoothing, draw_method)
    return Solver(*build_linear_problem(sample), placement.engine(job))


def build_linear_job(
    sample: Sample, n_quantiles: int, n_draws: int, smoothing: float | str, draw_method: str
) -> Job:
    """Return the size of a linear fit, by which its back end is chosen."""
    settings = Settings(method="global", smoothing=smoothing, draw_method=draw_method)
    return surface_job(sample, settings, n_quantiles, 1, n_draws)


def build_linear_problem(sample: Sample) -> tuple[Data, Model]:
    """Return the rows and the model of a linear fit, as the solver takes them."""
    data = as_data(sample)
    regressors = [data.x[None][: sample.has_x], data.controls, data.moderators]
    if len(data.moderators):
        # With a surface's moderators, the slope is that at their means and at the median of x.
        centred = data.moderators - data.moderators.mean(axis=1, keepdims=True)
        regressors.append(centred * (data.x - np.median(data.x)))
    data = data._replace(
        x=None, controls=np.concatenate(regressors), moderators=data.moderators[:0]
    )
    return data, Model("global", 1, sample.has_intercept)


def fit_linear(solver: Solver, quantiles: np.ndarray, smoothing: float | str = 0) -> Surface:
    """Fit the grid of one column. A global model ignores its τ, the bandwidth and `min_obs`."""
    return solver.estimate(quantiles, np.array([0.5]), 1.0, smoothing, 0)


def bootstrap_linear(
    solver: Solver, surface: Surface, sample: Sample, bootstrap: Bootstrap, n_boot: int
) -> tuple[Estimates, Bootstrap]:
    """Return the (Θ, p) estimates with any draws, and `bootstrap` with its counts of fits."""
    draws, bootstrap = bootstrap.make_draws(solver, surface, n_boot)
    freedom = degrees_of_freedom(surface, solver.n_obs, bootstrap.scheme)
    estimates = correct_surface(surface, draws, freedom, sample, bootstrap, solver.model)
    return part(estimates, slice(None), 0), bootstrap


def linear_settings(
    bootstrap: Bootstrap, seed: int, smoothing: float | str = 0, backend: str = "numpy"
) -> Settings:
    """Return the settings of an estimator that has no kernel."""
    return bootstrap.recorded(
        Settings(method="global", smoothing=smoothing, seed=seed, backend=backend)
    )


def error_factors(
    se: str, regression: Regression, solver: Solver, surface: Surface, smoothing: float | str
) -> np.ndarray:
    """Return the (Θ, p, p) factors F of the covariances θ(1 − θ)·F·F'.

    A weighted fit is the plain fit of the rows times their weights, so the formulas take those.
    """
    y, weights, design = regression.sample.y, regression.sample.weights, regression.design()
    levels, params = surface.y_quantiles, surface.params[:, 0]
    widths = sandwich.inner_bandwidth(levels, len(y))
    if se == "nid":
        low, high = (fit_linear(solver, levels + side * widths, smoothing) for side in (-1, 1))
        steps = (high.params - low.params)[:, 0]

    def gaps(coefficients: np.ndarray, size: np.ndarray, outcome: np.ndarray | int) -> np.ndarray:
        # What is left of a perfect fit is rounding, and must not pass for a spread.
        gap = outcome - design @ coefficients
        return weights * np.where(np.abs(gap) <= 1e-13 * (np.abs(design) @ np.abs(size)), 0, gap)

    def density(row: int) -> np.ndarray:
        if np.isnan(params[row]).any():
            return np.zeros(len(y))
        if se == "nid":
            return sandwich.nid_density(gaps(-steps[row], params[row], 0), widths[row])
        residuals = gaps(params[row], params[row], y)
        if se == "ker":
            return sandwich.kernel_density(residuals, levels[row], widths[row])
        return sandwich.iid_density(residuals, levels[row], design.shape[1])

    orthonormal, back = orthonormalise(design, weights)
    return back @ np.array(
        [sandwich.bread(orthonormal, density(row)) for row in range(len(levels))]
    )
