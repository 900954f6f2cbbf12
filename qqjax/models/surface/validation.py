"""The check that QQ papers print: the surface averaged over τ against quantile regression."""

from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, Any, ClassVar, overload

import numpy as np
import pandas as pd

from qqjax.engine.choice import Placement, study
from qqjax.fitting.bootstrap import Bootstrap, BootstrapRequest, choose_bootstrap, score_series
from qqjax.fitting.linear import bootstrap_linear, fit_linear, linear_solver
from qqjax.inference.estimates import Estimates, part
from qqjax.inference.hypotheses import joint_test
from qqjax.inputs.options import check_kind, suggest_keywords
from qqjax.models.surface.cells import SurfaceCells, check_surface, own_sample
from qqjax.models.surface.drawn import panels_of
from qqjax.output.axes import Axes, format_element_labels
from qqjax.output.collection import Collection
from qqjax.output.key_estimates import KeyEstimates, stack_key_columns
from qqjax.output.plots.curves import ZERO_LINE, band_and_line, theta_axis
from qqjax.output.plots.grid import common_text
from qqjax.output.plots.page import drawn
from qqjax.output.plots.style import PALETTE, WIDE_PANEL, Canvas, Spec, band_name, quantile_title
from qqjax.output.relabel import Labels
from qqjax.output.result import Exhibit, Inferred
from qqjax.output.settings import backend_rows, draws_words
from qqjax.output.summary import Section, Summary, figure_texts, p_words, withheld_rows
from qqjax.output.tables import PaperTable, inference_columns, level_labels

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

CURVES = ("qq", "qr", "difference")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Validation(Inferred):
    """What `qq_validation` returns. Its arrays are (3, Θ): averaged QQ, QR, and QQ less QR.

    Attributes:
        y_quantiles: The levels θ, (Θ,).
        n_cells: How many cells each average covers, (Θ,).
        y_name: The outcome's name.
        x_name: The regressor's name.
        term: The control whose slope is compared, or "" for x.
    """

    y_quantiles: np.ndarray
    n_cells: np.ndarray
    y_name: str
    x_name: str
    term: str = ""
    family_axis: ClassVar[int] = 0

    @property
    def axes(self) -> Axes:
        return {"curve": CURVES, "y_quantile": self.y_quantiles}

    def extract_key_estimates(self, significance: str | None) -> KeyEstimates:
        columns = inference_columns(part(self.estimates, 2), "estimate")
        return KeyEstimates(
            "Mean QQ slope less the quantile regression slope",
            format_element_labels({"y_quantile": self.y_quantiles}),
            stack_key_columns(columns | {"p_value": self.p_values(significance)[2]}),
            significance,
        )

    @property
    def results(self) -> pd.DataFrame:
        """A new table with one row for each θ: each curve with its error and 95% interval."""
        figures = inference_columns(self.estimates)
        columns: dict[str, Any] = {"y_quantile": self.y_quantiles}
        for row, curve in enumerate(CURVES):
            name = curve if curve == "difference" else f"{curve}_slope"
            columns[name] = self.estimates.value[row]
            columns |= {f"{curve}_{n}": figures[n][row] for n in ("std_error", "lower", "upper")}
        return pd.DataFrame(columns | {"n_cells": self.n_cells})

    def summary(self) -> Summary:
        """Show the table: text when printed, HTML in a notebook."""
        figures = np.stack([self.estimates.value, self.std_error], axis=1).reshape(6, -1).T
        rows = [
            (f"{level:.6g}", *figure_texts(row))
            for level, row in zip(self.y_quantiles, figures, strict=True)
        ]
        names = (text for name in ("mean QQ", "QR", "difference") for text in (name, "std. error"))
        errors = "Errors", draws_words(self.settings, self.n_draws)
        overview = Section(
            "", [errors, *withheld_rows(self.withheld), *backend_rows(self.settings)]
        )
        title = f"Slope of {self.y_name} on {self.term or self.x_name}: "
        title += "QQ against quantile regression (QR)"
        sections = overview, Section("", rows, ("quantile", *names))
        return Summary(title, sections, self.notes, self._finding())

    def _finding(self) -> str:
        difference = part(self.estimates, 2)
        if np.isnan(p_value := joint_test(difference)[1]):
            return ""
        if p_value >= 0.05:
            return f"The two curves agree within their errors ({p_words(p_value)})."
        level = self.y_quantiles[np.nanargmax(np.abs(difference.t_value))]
        return (
            f"The two curves differ ({p_words(p_value)}), most clearly at the quantile "
            f"{level:.4g}. They weigh the values of {self.x_name} differently, so they part on a "
            "curved surface."
        )

    def tables(self, significance: str | None) -> list[PaperTable]:
        note = f"θ is the quantile of {self.y_name}. {self.table_note(significance)}"
        columns = "QQ, averaged", "QR", "Difference"
        figures = self.estimates.value.T, self.std_error.T, self.p_values(significance).T
        rows, caption = level_labels(self.y_quantiles), self.summary().title
        return [PaperTable(caption, rows, columns, *figures, "θ", note=note, one_unit=True)]

    def exhibits(self) -> list[Exhibit]:
        words = "The QQ slope, averaged over τ, beside the slope of quantile regression."
        return [Exhibit("validation", words, validation_spec(self))]

    def methods(self) -> str:
        return (
            f"As a check, we average the quantile-on-quantile slope of {self.y_name} on "
            f"{self.term or self.x_name} over the quantiles of {self.x_name}, and compare it with "
            "the slope of a linear quantile regression (Koenker and Bassett, 1978) on the same "
            f"rows and covariates. {self.errors_words()}"
        ).strip()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Validations(Collection[Validation]):
    """What `qq_validation` returns for several surfaces: a dict from label to `Validation`."""

    def summary(self) -> Summary:
        rows = [(name, own.summary().finding or "Not tested.") for name, own in self.named.items()]
        return Summary("QQ against quantile regression", (Section("", list(rows)),))

    def exhibits(self) -> list[Exhibit]:
        words = "Each QQ slope, averaged over τ, beside the slope of quantile regression."
        return [Exhibit("validations", words, validation_spec(self))]

    def methods(self) -> str:
        return (
            "As a check, we average each quantile-on-quantile slope over the quantiles of the "
            "regressor, and compare it with the slope of a linear quantile regression (Koenker and "
            "Bassett, 1978) on the same rows, covariates and bootstrap draws."
        )


@overload
def qq_validation(
    fit: SurfaceCells, *, backend: str = ..., device: Any = ..., verbose: bool | str = ...
) -> Validation: ...
@overload
def qq_validation(
    fit: Mapping[Any, SurfaceCells],
    *,
    backend: str = ...,
    device: Any = ...,
    verbose: bool | str = ...,
) -> Validations: ...
@suggest_keywords
def qq_validation(
    fit: Any, *, backend: str = "auto", device: Any = None, verbose: bool | str = "auto"
) -> Validation | Validations:
    """Set the QQ slope, averaged over τ, beside the quantile regression slope at each θ.

    The quantile regression is exact, and has the surface's rows, lags, controls and weights. It
    is refitted under the surface's own bootstrap draws, so the difference has a paired error.

    Args:
        fit: The result of `qq_regression`; or a dict of them, such as groups. With
            `fit.term(name)`, that control's slope is compared.
        backend: As in `qq_regression`.
        device: As in `qq_regression`.
        verbose: Whether to show a progress bar. "auto" shows one on long fits.
    """
    placement = Placement.of(backend, device, verbose)
    if not isinstance(fit, Mapping):
        check_surface(fit)
        return _validation(fit, placement)
    for member in panels_of(fit)[1]:
        check_surface(member)
    with study([member.n_obs for member in fit.values()]):
        checks = {label: _validation(member, placement) for label, member in fit.items()}
    return Validations(fits=checks, by=getattr(fit, "by", ("group",)))


def _validation(fit: SurfaceCells, placement: Placement) -> Validation:
    sample, settings = own_sample(fit, "qq_validation", ("kernel", "subset")), fit.settings
    terms = sample.terms(degree=1)
    if fit.focus not in terms[1:]:
        raise ValueError(
            f"qq_validation compares slopes, and a linear fit has none that matches the term "
            f"{fit.focus!r}. Select one of {terms[1:]} with fit.term()."
        )
    solver = linear_solver(
        sample, placement, len(fit.y_quantiles), fit.n_draws, 0, settings.draw_method
    )
    surface, bootstrap = fit_linear(solver, fit.y_quantiles), Bootstrap()
    if settings.bootstrap and fit.n_draws:
        request = BootstrapRequest.repeating(settings, fit.n_draws)
        bootstrap = choose_bootstrap(request, sample, lambda: score_series(solver, surface))
    linear, _ = bootstrap_linear(solver, surface, sample, bootstrap, fit.n_draws)
    linear, cells = part(linear, slice(None), terms.index(fit.focus)), fit.estimates

    fitted = np.isfinite(cells.value)
    n_cells = fitted.sum(axis=1)

    def curves(surface: np.ndarray, line: np.ndarray) -> np.ndarray:
        mean = np.where(fitted, surface, 0).sum(axis=-1) / np.where(n_cells, n_cells, np.nan)
        return np.stack([mean, line, mean - line], axis=-2)

    # The columns overlap, so together they hold no more rows than the whole sample.
    freedom = np.minimum(np.nansum(cells.degrees_of_freedom, axis=1), linear.degrees_of_freedom)
    freedom[freedom == 0] = np.nan
    notes = []
    if not fitted.all():
        notes.append(f"The averages leave out {np.count_nonzero(~fitted):,} cells without a slope.")
    if settings.method == "subset":
        notes.append("Subsets overlap in the low values of x, so their average leans to those.")
    return Validation(
        estimates=Estimates(
            curves(cells.value, linear.value),
            curves(cells.draws, linear.draws),
            np.stack([freedom, linear.degrees_of_freedom, freedom]),
            cells.reason or linear.reason,
        ),
        y_quantiles=fit.y_quantiles,
        n_cells=n_cells,
        y_name=fit.y_name,
        x_name=fit.x_name,
        term="" if fit.focus == fit.x_name else fit.focus,
        settings=replace(settings, backend=solver.engine.name),
        notes=tuple(notes),
    )


@suggest_keywords
def plot_qq_validation(
    validation: Validation | Mapping[Any, Validation],
    *,
    level: float = 0.95,
    uniform: bool = False,
    labels: Labels = None,
    width: int | None = None,
) -> "Figure":
    """Draw the QQ slope, averaged over τ, and the quantile regression slope against θ.

    Args:
        validation: The result of `qq_validation`. Several get a panel each.
        level: The coverage of the bands.
        uniform: Cover all the quantiles of a curve at once, not one at a time.
        labels: As in `plot_qq_heatmap`.
        width: As in `plot_qq_heatmap`.
    """
    return drawn(validation_spec, validation, level, uniform, labels=labels, width=width)


def validation_spec(subject: Any, level: float = 0.95, uniform: bool = False) -> Spec:
    headings, checks = panels_of(subject)
    for check in checks:
        check_kind(check, Validation, "qq_validation")
    tested = any(np.isfinite(check.std_error).any() for check in checks)
    y_name = common_text([check.y_name for check in checks], "y")
    canvas = Canvas(
        common_text([f"Slope of {c.y_name} on {c.term or c.x_name}" for c in checks], "Slopes"),
        (260, 210) if headings else WIDE_PANEL,
        headings=headings,
        across=[quantile_title(y_name, "θ")],
        caption=f"Shaded: each curve's {band_name(level, uniform)}." if tested else "",
    )
    for number, check in enumerate(checks):
        (lower, upper), shades, lines = check.conf_int(level, uniform), [], []
        for row, name in ((1, "Quantile regression"), (0, "QQ, averaged over τ")):
            figures = check.estimates.value[row], lower[row], upper[row]
            shade, estimate = band_and_line(check.y_quantiles, figures, name, name, PALETTE[row])
            estimate["line"]["dash"] = "dash" if row else "solid"
            shades.append(shade | {"showlegend": False})
            lines.append(estimate | {"showlegend": number == 0})
        canvas.add_traces(number, [*shades, *lines])
        up = canvas.shared_axis(number, "Slope") | ZERO_LINE
        canvas.add_panel(number, theta_axis(canvas, check.y_quantiles, y_name), up)
    canvas.add_legend()
    return canvas.spec
