"""The few estimates that represent a result, and the tables and figure that compare several."""

from collections.abc import Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from qqjax.output.plots.curves import ZERO_LINE
from qqjax.output.plots.style import PALETTE, Canvas, Spec, band, line, plain
from qqjax.output.tables import PaperTable, stars_words

KEY_COLUMNS = ("estimate", "std_error", "p_value", "lower", "upper")
MAX_LISTED_FITS = 40  # with more, summaries and figures show the distribution over the fits

_MAX_PANELS = 9
_MAX_TICK_LENGTH = 24  # characters


class KeyEstimates(NamedTuple):
    """The estimates by which a result is compared with others of its kind.

    Attributes:
        caption: The kind of estimate. Results with the same caption share a table.
        labels: The names of the k estimates.
        values: (k, 5), with the columns `KEY_COLUMNS`; NaN where there is none.
        significance: The kind of the p-values: "pointwise", "familywise" or None.
        details: Text for the footer of a table, such as {"Observations": "250"}.
        is_complete: Whether these are all of the result's estimates.
    """

    caption: str
    labels: Sequence[str]
    values: np.ndarray
    significance: str | None
    details: Mapping[str, str] = {}
    is_complete: bool = False


def stack_key_columns(columns: Any) -> np.ndarray:
    """Return `KeyEstimates.values` from a dict or frame that has some of `KEY_COLUMNS`."""
    missing = np.full(np.size(columns["estimate"]), np.nan)
    return np.column_stack([np.ravel(columns.get(name, missing)) for name in KEY_COLUMNS])


def align_key_estimates(estimates: Mapping[str, KeyEstimates]) -> tuple[list[str], np.ndarray]:
    """Return the union of the labels, and the (5, labels, fits) values with NaN where absent."""
    labels = list(dict.fromkeys(label for own in estimates.values() for label in own.labels))
    label_indices = {label: index for index, label in enumerate(labels)}
    values = np.full((len(KEY_COLUMNS), len(labels), len(estimates)), np.nan)
    for fit_index, own in enumerate(estimates.values()):
        values[:, [label_indices[label] for label in own.labels], fit_index] = own.values.T
    return labels, values


def build_column_table(estimates: Mapping[str, KeyEstimates]) -> PaperTable:
    """Return a table with a column for each fit, and their details in the footer."""
    labels, (value, std_error, p_value, *_) = align_key_estimates(estimates)
    first = next(iter(estimates.values()))
    detail_names = dict.fromkeys(name for own in estimates.values() for name in own.details)
    sentences = ["Standard errors are in parentheses."] if np.isfinite(std_error).any() else []
    if first.significance and np.isfinite(p_value).any():
        sentences += [stars_words(first.significance), "Each fit is tested separately."]
    if np.isnan(value).any():
        sentences.append("A dash marks what a fit does not have or could not estimate.")
    return PaperTable(
        first.caption,
        labels,
        list(estimates),
        value,
        std_error,
        p_value,
        footer=[
            (name, *(own.details.get(name, "") for own in estimates.values()))
            for name in sorted(detail_names, key=lambda name: name == "Observations")
        ],
        note=" ".join(sentences),
    )


def build_row_table(estimates: Mapping[str, KeyEstimates], corner: str) -> PaperTable:
    """Return a table with a row for each fit. Details that all fits share go into the note."""
    table = build_column_table(estimates)
    details = {name: cells for name, *cells in table.footer}
    shared = [f"{name}: {cells[0]}." for name, cells in details.items() if len(set(cells)) == 1]
    if len(set(counts := details.get("Observations", ()))) > 1:
        pairs = zip(table.columns, counts, strict=True)
        table = table._replace(columns=[f"{name} (n = {count})" for name, count in pairs])
    return table.transpose()._replace(corner=corner, note=" ".join([table.note, *shared]).strip())


def build_comparison_spec(estimates: Mapping[str, KeyEstimates]) -> Spec:
    """Return a forest plot, with a panel for each estimate other than an intercept."""
    labels, values = align_key_estimates(estimates)
    terms = [label.split(",")[0] for label in labels]
    slopes = [index for index, term in enumerate(terms) if term != "intercept"]
    candidates = np.array(sorted(slopes or range(len(labels)), key=lambda i: terms.index(terms[i])))
    shown = candidates[
        np.unique(np.linspace(0, len(candidates) - 1, _MAX_PANELS).round()).astype(int)
    ]
    is_listed = len(estimates) <= MAX_LISTED_FITS
    sentences = [] if is_listed else ["Each panel sorts the fits by their estimate."]
    if np.isfinite(values[3]).any():
        sentences.append("Estimates are shown with 95% pointwise intervals.")
    if len(shown) < len(candidates):
        sentences.append(f"The panels are {len(shown)} of the {len(candidates)} estimates.")
    ticks = [_shorten_label(name) for name in estimates] if is_listed else []
    canvas = Canvas(
        next(iter(estimates.values())).caption,
        (420 if len(shown) == 1 else 270, 60 + 22 * len(ticks) if is_listed else 220),
        headings=[labels[index] for index in shown],
        gap=(28 if is_listed else 56, 78),
        left=24 + 7.3 * max(map(len, ticks)) if is_listed else 76,
        below=44 if is_listed else 62,
        caption=" ".join(sentences),
    )
    for panel, label_index in enumerate(shown):
        estimate, _, _, lower, upper = values[:, label_index]
        if is_listed:
            _add_forest_panel(canvas, panel, ticks, np.array([estimate, lower, upper]))
        else:
            order, rank = np.argsort(estimate), np.arange(1.0, len(estimate) + 1)
            interval = band(rank, lower[order], upper[order], "95% interval")
            traces = [interval] if np.isfinite(lower).any() else []
            canvas.add_traces(panel, [*traces, line(rank, estimate[order], "Estimate")])
            canvas.add_panel(panel, {"title": {"text": "Rank of the fit"}}, ZERO_LINE)
    return canvas.spec


def _add_forest_panel(canvas: Canvas, panel: int, ticks: list[str], values: np.ndarray) -> None:
    """Draw (3, fits) estimates, lower and upper bounds, with the first fit at the top."""
    (estimate, lower, upper), rows = values, np.arange(len(ticks))
    error_bars = {"array": upper - estimate, "arrayminus": estimate - lower, "width": 0}
    trace = line(estimate, rows, "Estimate") | {
        "mode": "markers",
        "marker": {"size": 7, "color": PALETTE[0]},
        "error_x": error_bars | {"color": PALETTE[0], "thickness": 1.5},
        "hovertemplate": "%{x:.4g}<extra></extra>",
    }
    canvas.add_traces(panel, [trace])
    y_axis = {"tickvals": rows, "ticktext": [*map(plain, ticks)], "range": [len(rows) - 0.4, -0.6]}
    canvas.add_panel(panel, ZERO_LINE, y_axis | {"showticklabels": panel % canvas.columns == 0})


def _shorten_label(label: str) -> str:
    """Replace the middle of a long label with an ellipsis; labels tend to differ at their ends."""
    half = _MAX_TICK_LENGTH // 2
    return label if len(label) <= _MAX_TICK_LENGTH else f"{label[:half]}…{label[1 - half :]}"
