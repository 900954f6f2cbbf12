"""Quantile-on-quantile regression with a local model of the user's own."""

from collections.abc import Callable
from dataclasses import replace
from typing import Any

import numpy as np

from qqjax.core.custom_solver import CustomSolver
from qqjax.core.recipe import make_recipe
from qqjax.engine.choice import Placement
from qqjax.engine.compiled import fitting_scope
from qqjax.engine.solver import Solver
from qqjax.fitting.bootstrap import check_bootstrap, score_series
from qqjax.fitting.jobs import as_data, bandwidth_or_default, check_settings, surface_job
from qqjax.inputs.limits import check_size
from qqjax.inputs.options import quantile_grid, suggest_keywords
from qqjax.inputs.prepare import prepare_sample
from qqjax.models.surface.result import QQResult
from qqjax.models.surface.steps import bootstrapped_result, report_trouble, ties_in_x
from qqjax.solver.design import Model
from qqjax.solver.rows import Data

_NOT_CONVERGED = (
    "A custom model may need more max_steps, a penalty, other starting params or standardize=True."
)


@suggest_keywords
def qq_custom(
    model: Callable,
    params: Any,
    y: Any,
    x: Any,
    data: Any = None,
    *,
    penalty: Callable | None = None,
    loss: Callable | None = None,
    weight_function: Callable | None = None,
    optimizer: Any = None,
    standardize: bool = False,
    max_steps: int = 1000,
    tolerance: float = 0.01,
    y_quantiles: Any = None,
    x_quantiles: Any = None,
    method: str = "kernel",
    bandwidth: float | str = "auto",
    smoothing: float | str = "auto",
    unit: Any = None,
    time: Any = None,
    lags: int = 0,
    controls: Any = None,
    weights: Any = None,
    min_obs: float = 10,
    n_boot: int = 200,
    bootstrap: str = "auto",
    block_length: float | None = None,
    cluster: Any = None,
    draw_method: str = "auto",
    seed: int = 0,
    backend: str = "auto",
    device: Any = None,
    verbose: bool | str = "auto",
) -> QQResult:
    """Fit any local model in every cell, and report its level and slope at x_τ.

    Each cell minimises Σ w_t(τ)·ρ_θ(y_t − model(params, x_t − x_τ, z_t)) + penalty(params), with
    weights that sum to 1. The result's terms are those of the plane that touches the model at x_τ
    and the controls' means. For the parameters themselves, use `core.minimize_grid`.

    Args:
        model: A JAX function from parameters, (n,) offsets x − x_τ and (n, k) lags and controls
            to (n,) quantiles of y. Each row's value must depend on that row alone.
        params: Any pytree of numbers, from which every cell starts.
        y: As in `qq_regression`, like the other arguments that are not listed here.
        x: As in `qq_regression`.
        penalty: Maps parameters to a number, in the units of the loss: for ρ, those of y.
        loss: Replaces ρ: maps (n,) residuals and θ to (n,) losses, with a continuous slope.
            `core.expectile_loss` is one. `smoothing` then has no effect, and R² is NaN.
        weight_function: Takes the place of `core.kernel_weights(ranks, x_quantile, bandwidth)`.
        optimizer: Any optax optimiser. By default L-BFGS, on whitened parameters.
        standardize: Show the model y, x and the controls less their means and over their standard
            deviations, as networks and penalties want. The result is in the data's own units.
        max_steps: The most steps for a cell.
        tolerance: A cell is "ok" within this many standard errors of a stationary point.
        bandwidth: A number or "auto".
        smoothing: A positive number or "auto".
        draw_method: "auto" refits every draw. "linearized" takes each draw's first-order change,
            which needs a minimum that is smooth and has no active constraint.

    Raises:
        ValueError: If an input is bad, or no cell can be fitted.
        TypeError: If an input is of the wrong kind.

    Warns:
        QQWarning: Once, if any cell's status is not "ok" or x has heavy ties.

    Examples:
        >>> import jax, qqjax as qq
        >>> def rising(p, offset, controls):
        ...     return p[0] + jax.nn.softplus(p[1]) * offset
        >>> fit = qq.qq_custom(rising, [0, 0], "y", "x", qq.datasets.simulate().data, n_boot=0)
        >>> bool((fit.coefficient >= 0).all())
        True
    """
    y_grid = quantile_grid(y_quantiles, "y_quantiles")
    x_grid = quantile_grid(x_quantiles, "x_quantiles")
    linear = Model.of(method, 1)
    settings = check_settings(linear, bandwidth, ("auto",), smoothing, min_obs)
    if settings.smoothing == 0:
        raise ValueError('A gradient method needs a smooth loss: use smoothing="auto" or above 0.')
    placement = Placement.of(backend, device, verbose)
    if backend == "numpy":
        raise ValueError('A custom model is a JAX function, so it cannot run on backend="numpy".')
    sample = prepare_sample(
        y,
        x,
        data,
        lags=lags,
        controls=controls,
        weights=weights,
        cluster=cluster,
        unit=unit,
        time=time,
    )
    request = check_bootstrap(n_boot, bootstrap, block_length, seed, sample, draw_method)
    if request.draw_method == "auto":
        request = replace(request, draw_method="refit")
    check_size(len(sample.terms(1)), len(y_grid) * len(x_grid), request.n_boot)

    is_panel = sample.timeline.unit is not None and sample.cluster is None
    if (
        loss is not None
        and request.n_boot
        and (request.name == "panel" or (request.name == "auto" and is_panel))
    ):
        raise ValueError(
            "The panel bootstrap scales its draws by the scores of the check loss, so it cannot go "
            "with loss=. Pass cluster= with the units, or n_boot=0."
        )

    rows = as_data(sample)
    tuning = bandwidth_or_default(settings, sample), settings.smoothing, settings.min_obs
    with fitting_scope():
        recipe, start = make_recipe(
            model,
            params,
            rows,
            penalty,
            loss,
            weight_function,
            optimizer,
            method,
            max_steps,
            tolerance,
        )
        if weight_function is not None:
            _check_weights(weight_function, rows, x_grid, tuning[0])
    solver = CustomSolver(rows, recipe, np.asarray(start), standardize, placement.device, verbose)
    surface = solver.estimate(y_grid, x_grid, *tuning)

    def scores() -> np.ndarray:
        # Dependence is a matter of the rows, so the built-in linear fit can speak for any model.
        job = surface_job(sample, settings, len(y_grid), len(x_grid), 0)
        built_in = Solver(rows, linear, Placement.of("auto", None, False).engine(job))
        return score_series(built_in, built_in.estimate(y_grid, x_grid, *tuning))

    kernel_width = tuning[0] if method == "kernel" else None
    fit = bootstrapped_result(
        QQResult,
        solver,
        surface,
        sample,
        replace(settings, method="custom", degree=None, bandwidth=kernel_width),
        request,
        scores,
    )
    if loss is not None:
        name = getattr(loss, "__name__", type(loss).__name__)
        note = f"The loss is {name} and not the check loss, so θ is its parameter and no quantile."
        fit = replace(fit, notes=(*fit.notes, note))
    advice = (_NOT_CONVERGED,) if (fit.status == "not_converged").any() else ()
    report_trouble(fit, (*advice, *ties_in_x(sample, fit.x_values)))
    return fit


def _check_weights(
    weight_function: Callable, rows: Data, x_quantiles: np.ndarray, bandwidth: float
) -> None:
    ranks = (np.arange(len(rows.x)) + 0.5) / len(rows.x)
    for x_quantile in x_quantiles:
        values = np.asarray(weight_function(ranks, x_quantile, bandwidth))
        if not (np.isfinite(values) & (values >= 0)).all():
            raise ValueError(
                f"weight_function must be finite and not negative, and at τ = {x_quantile:g} it "
                f"ranges from {values.min():g} to {values.max():g}."
            )
