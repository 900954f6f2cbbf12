"""Linear quantile regression, with bootstrap or asymptotic errors."""

from dataclasses import dataclass, replace
from functools import cached_property
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from qqjax.engine.choice import Placement
from qqjax.engine.solver import Solver, Surface
from qqjax.fitting.bootstrap import (
    Bootstrap,
    BootstrapRequest,
    check_bootstrap,
    choose_bootstrap,
    score_series,
)
from qqjax.fitting.cautions import notes_on
from qqjax.fitting.corrections import correct_surface
from qqjax.fitting.least_squares import least_squares
from qqjax.fitting.linear import (
    bootstrap_linear,
    error_factors,
    fit_linear,
    linear_settings,
    linear_solver,
)
from qqjax.inference import sandwich
from qqjax.inference.counted import orthonormalise, rearranged
from qqjax.inference.estimates import Estimates, part, read_only, require_draws
from qqjax.inference.hypotheses import SurfaceTest, equal_rows_test
from qqjax.inputs.limits import check_size
from qqjax.inputs.messages import listing
from qqjax.inputs.options import (
    check_kind,
    choice,
    number_or_choice,
    quantile_grid,
    suggest_keywords,
    whole_number,
)
from qqjax.inputs.regression import ROLE_NAMES, Regression, prepare_regression
from qqjax.inputs.user_warnings import emit_warning
from qqjax.models.linear import LinearResult, Scatter
from qqjax.output.axes import Axes
from qqjax.output.plots.curves import ZERO_LINE, band_and_line, theta_axis
from qqjax.output.plots.page import drawn
from qqjax.output.plots.style import (
    PALETTE,
    WIDE_PANEL,
    Canvas,
    Spec,
    band_name,
    dashed,
    quantile_title,
)
from qqjax.output.relabel import Labels, labelled
from qqjax.output.result import Exhibit
from qqjax.output.settings import backend_rows, draws_words, effects_words, rows_words
from qqjax.output.summary import (
    FIGURE_COLUMNS,
    Section,
    Summary,
    figure_rows,
    figure_text,
    p_text,
    statistic_text,
    withheld_rows,
)
from qqjax.output.tables import PaperTable, inference_columns, level_labels
from qqjax.status import STATUS_NAMES, Status

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_ADVICE = {
    "too_few_observations": "the weights leave fewer effective rows than there are terms.",
    "not_converged": "the solver did not reach the optimum, so all is NaN; look for outliers.",
    "degenerate": (
        "the estimates stand but some errors are NaN, because under one row lies in the tail, y is "
        "heavily tied, or a term rests on very few rows."
    ),
}

ANALYTIC_ERRORS = {
    "iid": "one density for all rows (Koenker and Bassett)",
    "nid": "sandwich with local densities (Hendricks and Koenker)",
    "ker": "kernel sandwich (Powell)",
}


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class QuantileResult(LinearResult):
    """What `quantile_regression` returns. `params` and its errors are (quantiles, terms).

    Attributes:
        quantiles: The levels θ, (Θ,).
        r_squared: The pseudo R² of Koenker and Machado (1999), (Θ,).
        status: The outcome at each quantile, (Θ,). "not_converged" is all NaN; "degenerate" has
            its estimates, but some or all of their errors are NaN.
        se: Where the errors come from. Unless that is "boot", `draws` are from the normal limit.
    """

    quantiles: np.ndarray
    r_squared: np.ndarray
    status: np.ndarray
    se: str
    family_axis: ClassVar[int] = 1

    @cached_property
    def ols_params(self) -> np.ndarray:
        """The least-squares coefficients on the same rows and weights, (p,)."""
        sample = self.regression.sample
        scales = np.sqrt(sample.weights)
        orthonormal, back = orthonormalise(self.regression.design(), scales)
        return read_only(back @ (orthonormal.T @ (scales * sample.y)))

    @cached_property
    def ols(self) -> Estimates | None:
        """Least squares with errors from the same scheme and seed; None if the fit has none."""
        if not np.isfinite(self.std_error).any():
            return None
        request = BootstrapRequest.repeating(self.settings, self.n_draws)
        if self.se != "boot":
            request = replace(request, n_boot=500, name="pairs")
        ols = part(least_squares(self.regression, (0, 0), request)[0], 0)
        # Where the quantiles' errors are withheld, the cause is in the rows and holds here too.
        freedom = np.where(np.isnan(self.std_error).all(axis=0), np.nan, ols.degrees_of_freedom)
        return Estimates(ols.value, ols.draws, freedom)

    @property
    def axes(self) -> Axes:
        return {"quantile": self.quantiles, "term": self.terms}

    def build_value_columns(self) -> dict[str, np.ndarray]:
        diagnostics = {"r_squared": self.r_squared[:, None], "status": self.status[:, None]}
        return inference_columns(self.estimates) | diagnostics

    def describe_estimator(self) -> dict[str, str]:
        details = {} if self.se == "boot" else {"Errors": self.se}
        if len(self.quantiles) > 1:
            return details
        r_squared = "" if np.isnan(self.r_squared[0]) else f"{self.r_squared[0]:.3f}"
        return {"Quantile": level_labels(self.quantiles)[0], "Pseudo R²": r_squared} | details

    def compute_correlation(self) -> np.ndarray:
        if self.se == "boot":
            return super().compute_correlation()
        errors = np.asarray(self.estimates.deviations.centred).reshape(*self.params.shape, -1)
        return sandwich.recover_correlation(self.quantiles, errors, self.settings.seed)

    def test_equal_slopes(self, terms: str | list[str] | None = None) -> SurfaceTest:
        """Test that slopes are the same at every fitted quantile, as they are under a pure shift.

        The statistic is the root mean square of the standardised departures of the slopes from
        their precision-weighted means over the quantiles.

        Args:
            terms: One regressor or several. By default all of them, jointly.
        """
        places = self.slope_places(terms)
        if len(self.quantiles) < 2:
            raise ValueError("A test of equal slopes needs two quantiles or more.")
        require_draws(self.n_draws, "A test")
        slopes = part(self.estimates, slice(None), places)
        statistic, p_value = equal_rows_test(slopes)
        names = listing([self.terms[place] for place in places])
        words = f"the slope on {names} is the same at every quantile"
        withheld = slopes.reason if np.isnan(p_value) else ""
        return SurfaceTest("equal_slopes", words, statistic, p_value, withheld)

    def predict(self, x: Any = None, *, rearrange: bool = True) -> pd.DataFrame:
        """Return the fitted quantiles of y: a row for each row of x, a column for each θ.

        Args:
            x: A frame or dict of the raw variables, to which a formula is applied as in the fit;
                or an array with a column for each regressor. By default the fitted rows.
            rearrange: Sort each row, so that the quantiles never cross. False gives the values of
                the fitted lines.
        """
        design, index = self.regression.new_design(x)
        fitted = design @ self.params.T
        return pd.DataFrame(
            rearranged(fitted, self.quantiles) if rearrange else fitted,
            index=index,
            columns=pd.Index(self.quantiles, name=f"quantile of {self.regression.sample.y_name}"),
        )

    def summary(self) -> Summary:
        """Describe the fit: text when printed, HTML in a notebook."""
        sample = self.regression.sample
        errors = ANALYTIC_ERRORS.get(self.se) or draws_words(self.settings, self.n_draws)
        loss = "exact" if self.settings.smoothing == 0 else "smoothed"
        overview = [("Observations", rows_words(sample)), ("Check loss", loss), ("Errors", errors)]
        sections = [
            Section("", [*overview, *withheld_rows(self.withheld), *backend_rows(self.settings)])
        ]
        sections += map(self._section, range(len(self.quantiles)))
        if len(self.quantiles) > 1 and self.n_draws and self.regression.regressors:
            sections.append(self._tests_section())
        return Summary(f"Quantile regression of {sample.y_name}", tuple(sections), self.notes)

    def tables(self, significance: str | None) -> list[PaperTable]:
        """Return the table that journals print: terms down, quantiles across, and OLS beside."""
        ols = self.ols or Estimates(self.ols_params, np.empty((0, len(self.terms))), np.array(1))
        stars = np.full(len(self.terms), np.nan) if significance is None else ols.p_value
        own = self.params, self.std_error, self.p_values(significance)
        pairs = zip(own, (ols.value, ols.std_error, stars), strict=True)
        values, errors, p_values = (np.column_stack([own.T, mean]) for own, mean in pairs)
        table = PaperTable(
            f"Quantile regression of {self.regression.sample.y_name}",
            self.terms,
            [*(f"θ = {label}" for label in level_labels(self.quantiles)), "OLS"],
            values,
            errors,
            p_values,
        )
        footer = [
            ("Pseudo R²", *("" if r != r else f"{r:.3f}" for r in self.r_squared), ""),
            ("Observations", *[f"{self.n_obs:,}"] * len(table.columns)),
        ]
        return [table._replace(footer=footer, note=self.table_note(significance))]

    def exhibits(self) -> list[Exhibit]:
        words = "Each coefficient against the quantile, with its band and the OLS estimate."
        exhibits = [Exhibit("coefficients", words, _coefficients_spec(self))]
        if self.regression.regressors:
            words = "The fitted lines over the data."
            exhibits.append(Exhibit("lines", words, _lines_spec(self), holds_rows=True))
        return exhibits

    def methods(self) -> str:
        loss = "minimised exactly" if self.settings.smoothing == 0 else "smoothed with a kernel"
        effects = effects_words(self.regression.sample)
        return (
            "We estimate linear quantile regressions (Koenker and Bassett, 1978) of "
            f"{self.model_words()}, at θ = {listing(level_labels(self.quantiles), limit=20)}. "
            f"The check loss is {loss}. {f'{effects} {self.errors_words()}'.strip()}"
        ).strip()

    def errors_words(self) -> str:
        if self.se == "boot" or not np.isfinite(self.std_error).any():
            return super().errors_words()
        return (
            f"Standard errors come from the asymptotic formula with {ANALYTIC_ERRORS[self.se]}; "
            f"those of OLS from a pairs bootstrap. {self.withheld}"
        ).strip()

    def options(self) -> dict[str, object]:
        own = {"quantiles": ", ".join(f"{level:.10g}" for level in self.quantiles)}
        own |= {"smoothing": str(self.settings.smoothing), "se": self.se}
        return super().options() | own | ({} if self.se == "boot" else {"n_boot": None})

    def _section(self, row: int) -> Section:
        heading = f"Quantile {self.quantiles[row]:.6g}"
        heading += f", pseudo R-squared {figure_text(self.r_squared[row], 1)}"
        heading += f" ({self.status[row]})" * (str(self.status[row]) != "ok")
        rows = figure_rows(self.terms, part(self.estimates, row))
        return Section(heading, rows, ("", *FIGURE_COLUMNS))

    def _tests_section(self) -> Section:
        tests = [(name, self.test_equal_slopes(name)) for name in self.regression.regressors]
        if len(tests) > 1:
            tests.append(("all together", self.test_equal_slopes()))
        rows = [
            (name, statistic_text(test.statistic), p_text(test.p_value)) for name, test in tests
        ]
        heading = "Tests that a slope is the same at every quantile"
        return Section(heading, list(rows), ("", "statistic", "p-value"))


class QuantileOptions(NamedTuple):
    """The arguments of `quantile_regression` that do not depend on the rows."""

    quantiles: np.ndarray
    smoothing: float | str
    se: str
    placement: Placement
    n_boot: int
    bootstrap: str
    block_length: float | None
    draw_method: str
    seed: int

    @property
    def draw_count(self) -> int:
        """How many bootstrap draws the solver makes."""
        return self.n_boot if self.se == "boot" else 0


class StartedFit(NamedTuple):
    """A fit that has its estimates and its choice of bootstrap, but no draws yet."""

    regression: Regression
    solver: Solver
    surface: Surface
    request: BootstrapRequest
    bootstrap: Bootstrap


@suggest_keywords
def quantile_regression(
    y: Any,
    x: Any = None,
    data: Any = None,
    *,
    quantiles: Any = 0.5,
    unit: Any = None,
    time: Any = None,
    fixed_effects: Any = None,
    weights: Any = None,
    smoothing: float | str = 0,
    se: str = "boot",
    n_boot: int = 500,
    bootstrap: str = "auto",
    block_length: float | None = None,
    cluster: Any = None,
    draw_method: str = "auto",
    seed: int = 0,
    backend: str = "auto",
    device: Any = None,
    verbose: bool | str = "auto",
) -> QuantileResult:
    """Minimise Σ w_t·ρ_θ(y_t − b0 − b'·x_t) at each quantile θ (Koenker and Bassett 1978).

    Args:
        y: The outcome: an array, a Series or the name of a column of `data`. Or a formula such as
            "foodexp ~ income", and then `x` is left out. "y ~ x - 1" has no intercept, and
            "y ~ x | firm + year" has fixed effects.
        x: The regressors, without an intercept: an array, a Series, a frame, column names, or the
            right-hand side of a formula. Text and categories become dummies.
        data: A pandas or polars frame.
        quantiles: One level θ or several.
        unit: As in `qq_regression`.
        time: As in `qq_regression`.
        fixed_effects: As in `qq_regression`.
        weights: Row weights, zero or positive, which multiply the loss.
        smoothing: 0 gives the exact minimiser. Other values are as in `qq_regression`.
        se: "boot", or one of the asymptotic errors of R's quantreg: "iid", "nid" or "ker". Those
            three take the rows to be independent.
        n_boot: How many bootstrap draws to make. 0 gives estimates only.
        bootstrap: As in `qq_regression`.
        block_length: As in `qq_regression`.
        cluster: The group of each row.
        draw_method: As in `qq_regression`.
        seed: Fixes the draws.
        backend: As in `qq_regression`.
        device: As in `qq_regression`.
        verbose: Whether to show a progress bar. "auto" shows one on long fits.

    Returns:
        The fit, whose `params` are (quantiles, terms) with any intercept first.

    Raises:
        ValueError: If an input is bad, or no quantile can be fitted.
        TypeError: If an input is of the wrong kind.

    Warns:
        QQWarning: Once, if any quantile's status is not "ok", as when p-values are withheld.

    Examples:
        >>> import qqjax as qq
        >>> fit = qq.quantile_regression("foodexp ~ income", data=qq.datasets.engel(), se="nid")
        >>> fit.params.round(3).tolist()
        [[81.482, 0.56]]
    """
    arguments = dict(locals())
    options = check_quantile_options(arguments)
    regression = prepare_regression(y, x, data, **{name: arguments[name] for name in ROLE_NAMES})
    return finish_quantile_fit(start_quantile_fit(regression, options), options)


def check_quantile_options(arguments: dict[str, Any]) -> QuantileOptions:
    """Check the arguments of `quantile_regression`, given by name with their defaults."""
    quantiles = quantile_grid(arguments["quantiles"], "quantiles")
    smoothing = number_or_choice(arguments["smoothing"], "smoothing", ("auto",), allow_zero=True)
    se = choice(arguments["se"], "se", ("boot", *ANALYTIC_ERRORS))
    bootstrap, block_length = arguments["bootstrap"], arguments["block_length"]
    is_dependent = arguments["cluster"] is not None or block_length is not None
    if se != "boot" and (is_dependent or bootstrap != "auto"):
        raise ValueError(
            f"se={se!r} takes the rows to be independent. "
            'cluster, bootstrap and block_length need se="boot".'
        )
    return QuantileOptions(
        quantiles,
        smoothing,
        se,
        Placement.of(arguments["backend"], arguments["device"], arguments["verbose"]),
        whole_number(arguments["n_boot"], "n_boot", 0),
        bootstrap if se == "boot" else "pairs",
        block_length,
        arguments["draw_method"],
        arguments["seed"],
    )


def start_quantile_fit(
    regression: Regression, options: QuantileOptions, solver: Solver | None = None
) -> StartedFit:
    """Estimate the lines and choose the bootstrap. A batch passes its own `solver`."""
    levels, smoothing, se, placement, n_boot, bootstrap, block_length, draw_method, seed = options
    sample, n_terms, analytic = regression.sample, len(regression.terms), se != "boot"
    if analytic and sample.effects is not None:
        raise ValueError(f'se={se!r} cannot allow for estimating fixed effects. Use se="boot".')
    request = check_bootstrap(n_boot, bootstrap, block_length, seed, sample, draw_method)
    check_size(n_terms, len(levels), sandwich.N_LIMIT_DRAWS if analytic else request.n_boot)

    solver = solver or linear_solver(
        sample, placement, len(levels), options.draw_count, smoothing, draw_method
    )
    surface = fit_linear(solver, levels, smoothing)
    status, chosen = surface.status[:, 0], Bootstrap()
    if request.n_boot and not analytic and (status == Status.OK).any():
        chosen = choose_bootstrap(request, sample, lambda: score_series(solver, surface))
    return StartedFit(regression, solver, surface, request, chosen)


def finish_quantile_fit(started: StartedFit, options: QuantileOptions) -> QuantileResult:
    """Add the draws or the asymptotic errors, and warn of what could not be estimated."""
    (regression, solver, surface, request, chosen), (levels, smoothing, se, *_) = started, options
    sample, status, n_terms = regression.sample, surface.status[:, 0], surface.params.shape[-1]
    analytic = se != "boot"
    estimates, chosen = bootstrap_linear(solver, surface, sample, chosen, request.n_boot)
    if analytic and (status == Status.OK).any():
        factors = error_factors(se, regression, solver, surface, smoothing)
        draws = estimates.value + sandwich.limit_draws(levels, factors, request.seed)
        freedom = estimates.degrees_of_freedom[:, :1]
        corrected = correct_surface(
            surface, draws[:, :, None], freedom, sample, chosen, solver.model
        )
        estimates = part(corrected, slice(None), 0)
        # As in quantreg, wherever there are rows enough for any.
        freedom = np.where(np.isnan(estimates.degrees_of_freedom), np.nan, len(sample.y) - n_terms)
        estimates = replace(estimates, degrees_of_freedom=freedom)
    if len(estimates.draws):
        untested = (status == Status.OK) & np.isnan(estimates.std_error).any(axis=1)
        status = np.where(untested, Status.DEGENERATE, status)

    if not (surface.smoothing_width > 0).any():  # ties in y make a smoothed fit exact
        smoothing = 0.0
    settings = linear_settings(chosen, request.seed, smoothing, solver.engine.name)
    fit = QuantileResult(
        estimates=estimates,
        regression=regression,
        quantiles=levels,
        r_squared=surface.r_squared[:, 0],
        status=np.array(STATUS_NAMES)[status],
        se=se,
        settings=replace(settings, draw_method=request.draw_method),  # `ols` draws by it
        notes=notes_on(sample) if sample.dated else (),
    )
    _report_trouble(fit)
    return fit


def _report_trouble(fit: QuantileResult) -> None:
    if (fit.status == "ok").all() and np.isfinite(fit.estimates.degrees_of_freedom).all():
        return
    unexplained = (np.isnan(fit.std_error) & (fit.estimates.reasons == "")).any(axis=1)
    sentences = [
        f'The fit is "{status}" at {listing([f"{level:g}" for level in levels])}: {advice}'
        for status, advice in _ADVICE.items()
        if len(levels := fit.quantiles[(fit.status == status) & unexplained])
    ]
    message = " ".join(filter(None, [fit.withheld, *sentences]))
    if np.isnan(fit.params).all():
        raise ValueError(f"No quantile could be fitted. {message}")
    emit_warning(message)


@suggest_keywords
def plot_quantile_coefficients(
    fit: QuantileResult,
    terms: Any = None,
    *,
    level: float = 0.95,
    uniform: bool = False,
    labels: Labels = None,
    width: int | None = None,
) -> "Figure":
    """Draw each coefficient of a quantile regression against θ, with its band and the OLS line.

    Args:
        fit: The result of `quantile_regression`.
        terms: One name or several, each of which gets a panel. By default all the terms.
        level: The coverage of the bands.
        uniform: Cover all the quantiles of a term at once, not one at a time.
        labels: As in `plot_qq_heatmap`.
        width: As in `plot_qq_heatmap`.
    """
    check_kind(fit, QuantileResult, "quantile_regression")
    return drawn(
        _coefficients_spec, fit, labelled(terms, labels), level, uniform, labels=labels, width=width
    )


def _coefficients_spec(
    fit: QuantileResult, terms: Any = None, level: float = 0.95, uniform: bool = False
) -> Spec:
    names = [terms] if isinstance(terms, str) else list(terms or fit.terms)
    places = [fit.terms.index(choice(name, "term", fit.terms)) for name in names]
    y_name, (lower, upper) = fit.regression.sample.y_name, fit.conf_int(level, uniform)
    canvas = Canvas(
        f"Quantile regression of {y_name}",
        (270, 230) if len(names) > 1 else WIDE_PANEL,
        headings=names,
        across=[quantile_title(y_name, "θ")],
        gap=(56, 98),
    )
    for number, place in enumerate(places):
        figures = fit.params[:, place], lower[:, place], upper[:, place]
        shade, estimate = band_and_line(
            fit.quantiles, figures, "Estimate", band_name(level, uniform)
        )
        ends = np.array([0, 1] if len(fit.quantiles) == 1 else np.sort(fit.quantiles)[[0, -1]])
        ols = dashed(ends, np.full(2, fit.ols_params[place]), "OLS", PALETTE[1])
        traces = [ols, shade, estimate] if np.isfinite(fit.std_error).any() else [ols, estimate]
        canvas.add_traces(number, [trace | {"showlegend": number == 0} for trace in traces])
        up = {"title": {"text": "Coefficient"}} if number % canvas.columns == 0 else {}
        canvas.add_panel(number, theta_axis(canvas, fit.quantiles, y_name), up | ZERO_LINE)
    canvas.add_legend()
    return canvas.spec


@suggest_keywords
def plot_quantile_lines(
    fit: QuantileResult, term: str | None = None, *, labels: Labels = None, width: int | None = None
) -> "Figure":
    """Draw the fitted quantile lines, and the OLS line, over the data.

    Args:
        fit: The result of `quantile_regression`.
        term: The regressor on the horizontal axis, by default the first. The others are held at
            their means, and the points are moved there along the fit nearest to the median.
        labels: As in `plot_qq_heatmap`.
        width: As in `plot_qq_heatmap`.
    """
    check_kind(fit, QuantileResult, "quantile_regression")
    return drawn(_lines_spec, fit, labelled(term, labels), labels=labels, width=width)


def _lines_spec(fit: QuantileResult, term: str | None = None) -> Spec:
    from plotly import colors

    fitted = [row for row in np.argsort(fit.quantiles) if np.isfinite(fit.params[row]).all()]
    middle = min(fitted, key=lambda row: abs(fit.quantiles[row] - 0.5), default=0)
    view = Scatter(fit, term, fit.params[middle], "Fitted quantiles")
    shades = colors.sample_colorscale("Viridis", [0.9 * fit.quantiles[row] for row in fitted])
    lines = [
        view.line(fit.params[row], f"θ = {fit.quantiles[row]:.4g}", shade)
        for row, shade in zip(fitted, shades, strict=True)
    ]
    return view.spec([view.line(fit.ols_params, "OLS", PALETTE[1], "dash"), *lines])
