"""Quantile-on-quantile regression."""

from dataclasses import replace
from typing import Any

from qqjax.engine.choice import Placement
from qqjax.engine.solver import Solver
from qqjax.fitting.bandwidth import N_CANDIDATES, TUNERS, tune_bandwidth
from qqjax.fitting.bootstrap import check_bootstrap
from qqjax.fitting.held_out import held_out_job
from qqjax.fitting.jobs import as_data, check_settings, surface_job
from qqjax.inputs.limits import check_size
from qqjax.inputs.model_formula import expand_surface_formula
from qqjax.inputs.options import quantile_grid, suggest_keywords
from qqjax.inputs.prepare import prepare_sample
from qqjax.models.surface.result import QQResult
from qqjax.models.surface.steps import fit_sample, report_trouble, ties_in_x
from qqjax.solver.design import Model


@suggest_keywords
def qq_regression(
    y: Any,
    x: Any = None,
    data: Any = None,
    *,
    y_quantiles: Any = None,
    x_quantiles: Any = None,
    method: str = "kernel",
    degree: int | None = None,
    bandwidth: float | str = "auto",
    smoothing: float | str = "auto",
    unit: Any = None,
    time: Any = None,
    lags: int = 0,
    x_lag: int = 0,
    controls: Any = None,
    moderators: Any = None,
    fixed_effects: Any = None,
    weights: Any = None,
    min_obs: float = 10,
    n_boot: int = 500,
    bootstrap: str = "auto",
    block_length: float | None = None,
    cluster: Any = None,
    draw_method: str = "auto",
    seed: int = 0,
    backend: str = "auto",
    device: Any = None,
    verbose: bool | str = "auto",
) -> QQResult:
    """Estimate how each quantile τ of x moves each quantile θ of y.

    Each cell minimises Σ w_t(τ)·ρ_θ(y_t − b0 − b1·(x_t − x_τ) − …), and b1 is its coefficient.

    Args:
        y: The outcome: an array, a Series, or the name of a column of `data`. Or a formula such as
            "y ~ x + z | firm": its first term is x, the others are controls, and fixed effects
            follow the bar.
        x: The regressor, in the same forms.
        data: A pandas or polars frame.
        y_quantiles: The levels θ. By default 0.05, 0.10, ..., 0.95.
        x_quantiles: The levels τ, with the same default.
        method: "kernel" gives the slope at x_τ (Sim and Zhou 2015). "subset" gives one slope over
            all x up to x_τ, as R's QuantileOnQuantile does.
        degree: 2 adds (x − x_τ)², which removes most of the bias on a curved surface. By default
            2 for "kernel" and 1 for "subset".
        bandwidth: The kernel's width on the scale of ranks. "auto" is a rule in the number of
            rows; "cv" cross-validates; "gradient" descends the same held-out loss. "subset"
            has no bandwidth.
        smoothing: The half-width of the smoothed loss, as a multiple of the residuals' local
            scale. "auto" is a rule in the effective rows; 0 gives the exact minimiser.
        unit: Whose rows these are, in a panel: a column, an index level or an array. No lag
            crosses a unit. A two-level index of labels and dates or years needs no `unit`.
        time: When each row is, in the same forms. It alone sets the order, and marks a time
            series. Whole numbers, such as years, have gaps where they skip.
        lags: How many lags of y to control for.
        x_lag: Take x from so many periods earlier. Its name then ends in `_lag1` or the like.
        controls: Column names, a frame, a 2-D array, or a formula such as "vix + C(month)".
        moderators: As `controls`, and each also multiplies the slope: (x − x_τ)·(z − mean z).
        fixed_effects: A column or a list of them, each of whose levels shifts all quantiles of y
            alike (Canay 2011). There may be any number of levels. "a:b" crosses two columns.
        weights: Row weights, zero or positive.
        min_obs: The fewest effective rows, (Σw)²/Σw², that a cell may have.
        n_boot: How many bootstrap draws to make. 0 gives estimates only.
        bootstrap: "pairs", "stationary", "block", "cluster" or "panel". "auto" is cluster when
            `cluster` is given; panel for a panel; stationary for dated rows, lags or serially
            dependent scores; else pairs. It withholds p-values if the residuals keep a unit root.
        block_length: In rows, or in a panel's dates. By default it is chosen from the fit's scores.
        cluster: The group of each row.
        draw_method: "refit" solves every draw. "linearized" takes each draw's first-order change,
            so that all are one matrix product. "auto" linearizes the cells that have enough rows
            for that to cover as well, and refits the others.
        seed: Fixes the draws, on either back end, any device and any number of cores.
        backend: "numpy" starts at once, and "jax" compiles and is then several times faster. "auto"
            picks, from the job's size alone, the one that would end first in a new process.
        device: "cpu", "gpu", a JAX device or a list of them. It implies `backend="jax"`.
        verbose: Whether to show a progress bar. "auto" shows one on long fits.

    Returns:
        The surface, with θ on rows and τ on columns.

    Raises:
        ValueError: If an input is bad, or no cell can be fitted.
        TypeError: If an input is of the wrong kind.

    Warns:
        QQWarning: Once, if any cell's status is not "ok" or x has heavy ties.

    Examples:
        >>> import qqjax as qq
        >>> fit = qq.qq_regression("stock_return", "oil_change", qq.datasets.oil_and_stocks())
        >>> fit.coefficient.shape
        (19, 19)
    """
    grids = quantile_grid(y_quantiles, "y_quantiles"), quantile_grid(x_quantiles, "x_quantiles")
    model = Model.of(method, degree)
    settings = check_settings(model, bandwidth, ("auto", *TUNERS), smoothing, min_obs)
    placement = Placement.of(backend, device, verbose)
    if backend == "numpy" and settings.bandwidth_rule == "gradient":
        raise ValueError('bandwidth="gradient" needs JAX\'s derivatives. On NumPy, use "cv".')
    y, x, data, controls, fixed_effects = expand_surface_formula(
        y, x, data, controls, fixed_effects
    )
    sample = prepare_sample(
        y,
        x,
        data,
        lags=lags,
        x_lag=x_lag,
        fixed_effects=fixed_effects,
        controls=controls,
        moderators=moderators,
        weights=weights,
        cluster=cluster,
        unit=unit,
        time=time,
    )
    request = check_bootstrap(n_boot, bootstrap, block_length, seed, sample, draw_method)
    settings = replace(settings, draw_method=request.draw_method)
    check_size(len(sample.terms(model.degree)), len(grids[0]) * len(grids[1]), request.n_boot)

    jobs = [surface_job(sample, settings, len(grids[0]), len(grids[1]), request.n_boot)]
    if settings.bandwidth_rule == "cv":
        jobs += [held_out_job(sample, settings, len(grids[0]))] * N_CANDIDATES
    solver = Solver(as_data(sample), model, placement.engine(*jobs))
    if settings.bandwidth_rule in TUNERS:
        tuned = tune_bandwidth(solver, sample, grids, settings, request, device)
        settings = replace(settings, bandwidth=tuned)
    fit = fit_sample(QQResult, solver, sample, grids, settings, request)
    report_trouble(fit, ties_in_x(sample, fit.x_values))
    return fit
