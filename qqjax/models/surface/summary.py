"""A fitted surface in words."""

import numpy as np

from qqjax.inputs.messages import listing
from qqjax.models.surface.cells import SurfaceCells
from qqjax.models.surface.finding import finding, open_tests, term_words
from qqjax.output.settings import backend_rows, draws_words, rows_words
from qqjax.output.summary import (
    Section,
    Summary,
    figure_text,
    figure_texts,
    p_text,
    sentence_case,
    statistic_text,
)
from qqjax.output.tables import spread
from qqjax.status import STATUS_NAMES

BANDWIDTH_RULES = {
    "auto": "set from the sample size",
    "cv": "chosen by cross-validation",
    "gradient": "chosen by gradient descent",
}


def summarise(fit: SurfaceCells) -> Summary:
    """Return what was fitted, the figures of the surface, and its tests."""
    sections = [overview(fit), surface_figures(fit)]
    if np.isfinite(fit.p_value).any():
        sections += [significant_cells(fit), surface_tests(fit)]
    title = f"Quantile-on-quantile regression of {fit.y_name} on {fit.x_name}"
    title += f", {fit.scope}" * bool(fit.scope) + ", denoised" * fit.is_denoised
    return Summary(title, tuple(s for s in sections if s.rows), fit.notes, finding(fit))


def overview(fit: SurfaceCells) -> Section:
    """Return the rows, cells, estimator and bootstrap."""
    count = f"{fit.n_obs:,} rows" if fit.n_obs else ""
    rows = [
        ("Observations", rows_words(fit.sample) if fit.sample else count),
        ("Cells", _cells_words(fit)),
        ("Estimator", _estimator_words(fit)),
        ("Terms", ", ".join(fit.terms)),
        ("Bootstrap", _draws_words(fit)),
        ("Withheld", fit.withheld),
        *backend_rows(fit.settings),
    ]
    return Section("", [row for row in rows if row[1]])


def surface_figures(fit: SurfaceCells) -> Section:
    """Return the figures of `qq_statistics`."""
    coefficient, r_squared = spread(fit.coefficient), spread(fit.r_squared)
    rows = [
        ("Coefficient", *figure_texts(coefficient.values())),
        ("Pseudo R-squared", *(figure_text(value, 1) for value in r_squared.values())),
    ]
    rows = rows[:1] if np.isnan(fit.r_squared).all() else rows
    return Section(sentence_case(term_words(fit)), rows, ("", *coefficient))


def significant_cells(fit: SurfaceCells) -> Section:
    """Return the counts of small p-values, raw and adjusted."""
    kinds = {"One cell at a time": fit.p_value, "Adjusted for all cells": fit.p_value_adjusted}
    rows = [
        (kind, *(f"{np.count_nonzero(p_value < level):,}" for level in (0.05, 0.01)))
        for kind, p_value in kinds.items()
    ]
    tested = np.count_nonzero(np.isfinite(fit.p_value))
    return Section(f"Significant cells, of {tested:,} tested", rows, ("", "p < 0.05", "p < 0.01"))


def surface_tests(fit: SurfaceCells) -> Section:
    """Return the whole-surface tests that are open to ask, with their verdicts."""
    rows: list[tuple[str, ...]] = [
        (
            test.hypothesis,
            statistic_text(test.statistic),
            p_text(test.p_value),
            "rejected" if test.p_value < 0.05 else "not rejected",
        )
        for test in map(fit.test, open_tests(fit))
    ]
    heading = f"Whole-surface tests that the {term_words(fit)} is"
    return Section(heading, rows, ("", "statistic", "p-value", "at 5%"))


def count_cells_by_loss(fit: SurfaceCells) -> tuple[int, int]:
    """Return the numbers of exact and of smoothed cells. Failed cells are in neither."""
    return int((fit.smoothing_width == 0).sum()), int((fit.smoothing_width > 0).sum())


def _cells_words(fit: SurfaceCells) -> str:
    rows, columns = fit.status.shape
    counts = {name: np.count_nonzero(fit.status == name) for name in STATUS_NAMES}
    parts = [f"{counts.pop('ok'):,} complete"]
    parts += [f"{count:,} {name}" for name, count in counts.items() if count]
    estimated = np.isin(fit.status, ("ok", "degenerate"))
    words = (
        f"{fit.status.size:,} ({rows} quantiles of {fit.y_name} by {columns} of {fit.x_name}); "
        f"{listing(parts)}"
    )
    if dropped := np.count_nonzero(estimated & np.isnan(fit.coefficient)):
        words += f"; {fit.focus} is not identified in {dropped:,}"
    return words


def _estimator_words(fit: SurfaceCells) -> str:
    settings = fit.settings
    shape = {1: "linear", 2: "quadratic"}.get(settings.degree or 0, "polynomial")
    if settings.method == "kernel":
        words = f"kernel: a local {shape} fit at each quantile of {fit.x_name}"
    elif settings.method == "subset":
        words = f"subset: one {shape} fit to all rows up to each quantile of {fit.x_name}"
    else:
        words = settings.method
    if settings.bandwidth is not None:
        rule = BANDWIDTH_RULES.get(settings.bandwidth_rule)
        words += f"; bandwidth {settings.bandwidth:.3g}" + (f", {rule}" if rule else "")
    if settings.method not in ("kernel", "subset"):
        return words
    exact_count, smoothed_count = count_cells_by_loss(fit)
    if settings.smoothing == 0 or (exact_count and not smoothed_count):
        return f"{words}; exact check loss"
    amount = "" if settings.smoothing == "auto" else f" (smoothing {settings.smoothing:g})"
    if exact_count:
        return (
            f"{words}; check loss exact in {exact_count:,} cells and smoothed{amount} in "
            f"{smoothed_count:,}"
        )
    return f"{words}; smoothed check loss{amount}"


def _draws_words(fit: SurfaceCells) -> str:
    if fit.is_denoised:
        return "none for a denoised surface; the errors and tests are those of the raw one"
    words = draws_words(fit.settings, fit.n_draws)
    if not fit.n_draws:
        return words
    failed = fit.failed_draws[(fit.status == "ok") & np.isfinite(fit.coefficient)]
    if not failed.any():
        return f"{words}; no failed draws"
    return (
        f"{words}; {failed.sum():,} failed draws in {np.count_nonzero(failed):,} cells, "
        f"at most {failed.max():,} in one"
    )
