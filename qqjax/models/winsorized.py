"""Least squares on winsorized residuals, and its comparison with OLS and the median."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any

import numpy as np
import pandas as pd

from qqjax.engine.choice import BACKENDS, Placement
from qqjax.fitting.bootstrap import check_bootstrap
from qqjax.fitting.least_squares import least_squares
from qqjax.fitting.linear import bootstrap_linear, fit_linear, linear_solver
from qqjax.inference.estimates import Estimates, PercentileEstimates, part
from qqjax.inputs.messages import listing
from qqjax.inputs.options import check_kind, choice, suggest_keywords
from qqjax.inputs.regression import Regression, prepare_regression
from qqjax.inputs.user_warnings import emit_warning
from qqjax.inputs.winsorizing import tail_shares
from qqjax.models.linear import LinearResult, Scatter, thinned
from qqjax.output.axes import Axes
from qqjax.output.plots.page import drawn
from qqjax.output.plots.style import INK, PALETTE, Spec, line
from qqjax.output.relabel import Labels, labelled
from qqjax.output.result import Exhibit
from qqjax.output.settings import draws_words, rows_words
from qqjax.output.summary import (
    FIGURE_COLUMNS,
    Section,
    Summary,
    figure_rows,
    withheld_rows,
    withheld_words,
)
from qqjax.output.tables import PaperTable

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

ESTIMATORS = ("OLS", "Winsorized OLS", "Median regression")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class _Winsorized(LinearResult):
    limits: tuple[float, float]
    winsorized_y: np.ndarray

    @property
    def altered(self) -> pd.Series:
        """Whether winsorizing moved each fitted row, by the rows' labels."""
        sample = self.regression.sample
        return pd.Series(self.winsorized_y != sample.y, sample.index, name="altered")

    def methods(self) -> str:
        lower, upper = (f"{100 * share:g}%" for share in self.limits)
        action = "allows for" if self.settings.linearized_count else "repeats"
        return (
            f"We fit least squares of {self.model_words()}, clip the lowest {lower} and highest "
            f"{upper} of the residuals, add them back to the fitted values, and refit (Yale and "
            f"Forsythe, 1976). {self.errors_words()}"
            + f" Each draw {action} all steps, and p-values come from the draws' percentiles."
            * bool(np.isfinite(self.std_error).any())
        )

    def options(self) -> dict[str, object]:
        return super().options() | {"limits": self.limits}

    def describe_estimator(self) -> dict[str, str]:
        return {"Estimator": ESTIMATORS[1]} if self.params.ndim == 1 else {}

    def _table(self, columns: tuple[str, ...], significance: str | None) -> PaperTable:
        figures = self.params, self.std_error, self.p_values(significance)
        values, errors, p_values = (np.atleast_2d(array).T for array in figures)
        footer = [("Observations", *[f"{self.n_obs:,}"] * len(columns))]
        table = PaperTable(self.summary().title, self.terms, columns, values, errors, p_values)
        return table._replace(footer=footer, note=self.table_note(significance))

    def _overview(self) -> Section:
        lower, upper = (f"{100 * share:g}%" for share in self.limits)
        clipped = f"the lowest {lower} and highest {upper} of the residuals"
        return Section(
            "",
            [
                ("Observations", rows_words(self.regression.sample)),
                ("Winsorized", f"{clipped}: {np.count_nonzero(self.altered):,} rows"),
                ("Errors", draws_words(self.settings, self.n_draws)),
                ("Intervals", "percentiles of the draws"),
                *withheld_rows(self.withheld),
            ],
        )


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class WinsorizedResult(_Winsorized):
    """What `winsorized_regression` returns. `params` and its errors are (terms,).

    Attributes:
        limits: The shares clipped in the lower and the upper tail.
        winsorized_y: The outcome after its residuals were clipped, (n,).
    """

    @property
    def axes(self) -> Axes:
        return {"term": self.terms}

    def predict(self, x: Any = None) -> pd.Series:
        """Return fitted values at x, given as in `QuantileResult.predict`."""
        design, index = self.regression.new_design(x)
        return pd.Series(design @ self.params, index, name=self.regression.sample.y_name)

    def summary(self) -> Summary:
        """Describe the fit: text when printed, HTML in a notebook."""
        table = Section("", figure_rows(self.terms, self.estimates), ("", *FIGURE_COLUMNS))
        title = f"Winsorized regression of {self.regression.sample.y_name}"
        return Summary(title, (self._overview(), table), self.notes)

    def tables(self, significance: str | None) -> list[PaperTable]:
        return [self._table(ESTIMATORS[1:2], significance)]

    def exhibits(self) -> list[Exhibit]:
        if not self.regression.regressors:
            return []
        view = Scatter(self, None, self.params, "Winsorized regression")
        traces = [*_moves(self, view), view.line(self.params, ESTIMATORS[1], PALETTE[0])]
        words = "The fitted line, and where winsorizing moved each point."
        return [Exhibit("line", words, view.spec(traces), holds_rows=True)]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Comparison(_Winsorized):
    """What `compare_estimators` returns. `params` and its errors are (estimators, terms).

    Attributes:
        limits: The shares clipped in the lower and the upper tail.
        winsorized_y: The outcome after its residuals were clipped, (n,).
        estimators: The names of the rows.
    """

    estimators: tuple[str, ...] = ESTIMATORS

    @property
    def axes(self) -> Axes:
        return {"estimator": self.estimators, "term": self.terms}

    def summary(self) -> Summary:
        """Show the estimators side by side: text when printed, HTML in a notebook."""
        terms = {name: part(self.estimates, slice(None), j) for j, name in enumerate(self.terms)}
        tables = (
            Section(name, figure_rows(self.estimators, estimates), ("", *FIGURE_COLUMNS))
            for name, estimates in terms.items()
        )
        title = f"Three regressions of {self.regression.sample.y_name}"
        return Summary(title, (self._overview(), *tables), self.notes)

    def tables(self, significance: str | None) -> list[PaperTable]:
        return [self._table(self.estimators, significance)]

    def exhibits(self) -> list[Exhibit]:
        if not self.regression.regressors:
            return []
        words = "The three fitted lines, and where winsorizing moved each point."
        return [Exhibit("lines", words, _lines_spec(self), holds_rows=True)]

    def methods(self) -> str:
        return f"{super().methods()} Least squares and median regression use the same rows."


@suggest_keywords
def winsorized_regression(
    y: Any,
    x: Any = None,
    data: Any = None,
    *,
    limits: Any = 0.01,
    unit: Any = None,
    time: Any = None,
    weights: Any = None,
    n_boot: int = 500,
    bootstrap: str = "auto",
    block_length: float | None = None,
    cluster: Any = None,
    draw_method: str = "auto",
    seed: int = 0,
    backend: str = "auto",
) -> WinsorizedResult:
    """Fit OLS, winsorize the residuals, add them back to the fitted values, and refit.

    This is the estimator of Yale and Forsythe (1976). The second fit's own errors would treat the
    altered outcome as data and be too small, so each bootstrap draw repeats all four steps.
    Intervals and p-values come from the percentiles of the draws.

    Args:
        y: The outcome or a formula, as in `quantile_regression`.
        x: The regressors, as in `quantile_regression`.
        data: A pandas or polars frame.
        limits: The shares of the residuals to clip, as in `winsorize`.
        unit: As in `qq_regression`.
        time: As in `qq_regression`.
        weights: Row weights for both fits. The residuals' quantiles are unweighted.
        n_boot: How many bootstrap draws to make. 0 gives estimates only.
        bootstrap: As in `qq_regression`.
        block_length: As in `qq_regression`.
        cluster: The group of each row.
        draw_method: "refit" repeats the four steps in every draw, and "linearized" takes their
            first-order change. "auto" linearizes above 1,000 rows, if eight refits agree with that.
        seed: Fixes the draws.
        backend: Checked as in `qq_regression`. There is nothing to solve, so NumPy always runs.

    Warns:
        QQWarning: If a term has no standard error.
    """
    choice(backend, "backend", BACKENDS)
    shares = tail_shares(limits)
    regression = prepare_regression(
        y, x, data, weights=weights, cluster=cluster, unit=unit, time=time
    )
    request = check_bootstrap(n_boot, bootstrap, block_length, seed, regression.sample, draw_method)
    both, _, fields = least_squares(regression, shares, request)
    return WinsorizedResult(estimates=_checked(part(both, 1), regression), **fields)


@suggest_keywords
def compare_estimators(
    y: Any,
    x: Any = None,
    data: Any = None,
    *,
    limits: Any = 0.01,
    unit: Any = None,
    time: Any = None,
    weights: Any = None,
    n_boot: int = 500,
    bootstrap: str = "auto",
    block_length: float | None = None,
    cluster: Any = None,
    draw_method: str = "auto",
    seed: int = 0,
    backend: str = "auto",
) -> Comparison:
    """Fit OLS, winsorized OLS and median regression to the same rows and the same draws.

    `plot_estimators` draws the result. The arguments are those of `winsorized_regression`.

    Args:
        limits: The shares of the residuals to clip, as in `winsorize`.
    """
    shares, placement = tail_shares(limits), Placement.of(backend, None, "auto")
    regression = prepare_regression(
        y, x, data, weights=weights, cluster=cluster, unit=unit, time=time
    )
    request = check_bootstrap(n_boot, bootstrap, block_length, seed, regression.sample, draw_method)
    both, chosen, fields = least_squares(regression, shares, request)
    solver = linear_solver(regression.sample, placement, 1, request.n_boot, 0, chosen.draw_method)
    surface = fit_linear(solver, np.array([0.5]))
    median, counted = bootstrap_linear(solver, surface, regression.sample, chosen, request.n_boot)
    fields["settings"] = replace(
        fields["settings"],
        backend=solver.engine.name,
        linearized_count=2 * chosen.linearized_count + counted.linearized_count,
        refitted_count=2 * chosen.refitted_count + counted.refitted_count,
    )
    estimates = PercentileEstimates(
        np.concatenate([both.value, median.value]),
        np.concatenate([both.draws, median.draws], axis=1),
        np.concatenate([both.degrees_of_freedom, median.degrees_of_freedom]),
        np.concatenate([both.reasons, median.reasons]),
    )
    return Comparison(estimates=_checked(estimates, regression), **fields)


def _checked(estimates: Estimates, regression: Regression) -> Estimates:
    figures = estimates.std_error if len(estimates.draws) else estimates.value
    lacking = np.atleast_2d(np.isnan(figures) & (estimates.reasons == "")).sum(axis=0)
    message = withheld_words(estimates, regression.terms)
    if names := [repr(name) for name, flag in zip(regression.terms, lacking, strict=True) if flag]:
        message += (
            f" Some figures of {listing(names)} are NaN, because the fit is perfect, y is heavily "
            "tied, or a term rests on so few rows that many draws miss them."
        )
    if message:
        emit_warning(message.strip())
    return estimates


@suggest_keywords
def plot_estimators(
    comparison: Comparison,
    term: str | None = None,
    *,
    labels: Labels = None,
    width: int | None = None,
) -> "Figure":
    """Draw OLS, winsorized OLS and median regression, and where winsorizing moved each point.

    Args:
        comparison: The result of `compare_estimators`.
        term: The regressor on the horizontal axis, by default the first. The others are held at
            their means, and the points are moved there along the winsorized fit.
        labels: As in `plot_qq_heatmap`.
        width: As in `plot_qq_heatmap`.
    """
    check_kind(comparison, Comparison, "compare_estimators")
    return drawn(_lines_spec, comparison, labelled(term, labels), labels=labels, width=width)


def _lines_spec(comparison: Comparison, term: str | None = None) -> Spec:
    view = Scatter(comparison, term, comparison.params[1], "Three regressions")
    styles = (PALETTE[1], "dash"), (PALETTE[0], "solid"), (PALETTE[2], "dashdot")
    fits = zip(comparison.params, comparison.estimators, styles, strict=True)
    lines = [view.line(params, name, *style) for params, name, style in fits]
    return view.spec([*_moves(comparison, view), *lines[::-1]])


def _moves(fit: _Winsorized, view: Scatter) -> list[Spec]:
    """Return each altered point before and after, with a line between."""
    rows = thinned(np.flatnonzero(fit.altered))
    x, before, after = view.x[rows], view.y[rows], (fit.winsorized_y - view.shift)[rows]
    gaps = np.full(len(rows), np.nan)
    paths = np.column_stack([x, x, gaps]).ravel(), np.column_stack([before, after, gaps]).ravel()
    moves = line(*paths, "Moves") | {"mode": "lines", "showlegend": False, "hoverinfo": "skip"}
    moves["line"] = {"color": PALETTE[3], "width": 1}
    marks = [
        view.points(rows, after, "After winsorizing", color=PALETTE[3], size=6),
        view.points(rows, before, "Altered point", color=INK, size=9, symbol="circle-open"),
    ]
    return [moves, *marks]
