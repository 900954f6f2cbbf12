"""A surface in the form that its figures draw."""

from collections.abc import Iterable, Mapping
from typing import Any

import numpy as np

from qqjax.inference.estimates import require_draws
from qqjax.inputs.messages import label_texts
from qqjax.models.surface.cells import SurfaceCells
from qqjax.models.surface.finding import subject_words, term_words
from qqjax.models.surface.tables import surface_array
from qqjax.output.plots.colours import colours_for
from qqjax.output.plots.grid import Grid, rising
from qqjax.output.summary import sentence_case

_QUANTITIES = {
    "std_error": "Standard error",
    "t_value": "t value",
    "pvalue": "p-value",
    "pvalue_adjusted": "Adjusted p-value",
    "rsquared": "Pseudo R²",
}


def grid_of(fit: SurfaceCells, type: str) -> Grid:
    """Return the surface of a result that a `type=` argument names."""
    values = surface_array(fit, type)
    if type not in ("coefficient", "rsquared"):
        require_draws(fit.n_draws, f"type={type!r}")
    cells = rising(fit.y_quantiles, fit.x_quantiles)
    subject = f"{fit.y_name} on {fit.x_name}" if type == "rsquared" else subject_words(fit)
    return Grid(
        values[cells],
        hover_text(fit)[cells],
        np.sort(fit.y_quantiles),
        np.sort(fit.x_quantiles),
        fit.y_name,
        fit.x_name,
        quantity=_QUANTITIES.get(type) or quantity_words(fit),
        title=f"{_QUANTITIES[type]}: {subject}" if type in _QUANTITIES else sentence_case(subject),
        # On a scale of its own, the faint slope of a flat denoised surface would look like a
        # finding.
        kind="probability" if type.startswith("pvalue") else "signed" * fit.is_denoised,
    )


def panels_of(subject: Any) -> tuple[list[str], list[Any]]:
    """Return the headings and the results of a dict of results. One result alone has no heading."""
    if not isinstance(subject, Mapping):
        return [], [subject]
    if not subject:
        raise ValueError("The dict of results is empty, so there is nothing to draw.")
    return label_texts([*subject]), [*subject.values()]


def raw_limits(fits: Iterable[SurfaceCells]) -> tuple[float, float]:
    """Return colour limits about zero that suit some raw surfaces, for their denoised ones."""
    values = np.concatenate([fit.coefficient.ravel() for fit in fits])
    return colours_for(values, "auto", kind="signed")[1:3]


def quantity_words(fit: SurfaceCells) -> str:
    """Return "Slope", "Intercept" or "Coefficient", or for instance "Denoised slope"."""
    return sentence_case(f"{fit.derived} {term_words(fit).split()[0]}".strip())


def hover_text(fit: SurfaceCells) -> np.ndarray:
    """Return each cell's estimate, interval and p-values, or the reason that it has none."""

    def cell(status: str, estimate: float, r_squared: float, *inference: float) -> str:
        if estimate != estimate:
            return "Not identified" if status in ("ok", "degenerate") else f"No estimate: {status}"
        text = f"<b>Estimate {estimate:.4g}</b>"
        lower, upper, p_value, adjusted = inference
        if p_value == p_value:
            text += (
                f"<br>95% interval {lower:.4g} to {upper:.4g}"
                f"<br>p-value {p_value:.3g} (adjusted {adjusted:.3g})"
            )
        elif status != "ok":
            text += f"<br>No inference: {status}"
        return text + (f"<br>Pseudo R² {r_squared:.3f}" if r_squared == r_squared else "")

    arrays = [fit.status, fit.coefficient, fit.r_squared]
    arrays += [*fit.conf_int(), fit.p_value, fit.p_value_adjusted]
    texts = map(cell, *(array.ravel().tolist() for array in arrays))
    return np.array(list(texts), dtype=object).reshape(fit.status.shape)
