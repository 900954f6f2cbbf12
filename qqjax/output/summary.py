"""A summary as tables of text, which print in a terminal and render in a notebook."""

import textwrap
from collections.abc import Collection
from dataclasses import dataclass
from html import escape
from typing import Any, NamedTuple

import numpy as np

from qqjax.inference.estimates import Estimates
from qqjax.inputs.messages import listing
from qqjax.output.tables import inference_columns

_WIDTH = 88
FIGURE_COLUMNS = ("estimate", "std. error", "t", "p-value", "95% from", "to")


class Section(NamedTuple):
    """A table with a heading. With `columns`, all but its first column are figures."""

    heading: str
    rows: list[tuple[str, ...]]
    columns: tuple[str, ...] = ()


@dataclass(frozen=True, repr=False)
class Summary:
    """What `summary()` returns. Its `str` and `repr` are the text, and notebooks show HTML."""

    title: str
    sections: tuple[Section, ...]
    notes: tuple[str, ...] = ()
    finding: str = ""  # in plain words, before the tables

    @property
    def blocks(self) -> list[str | Section]:
        """The finding and the tables, as a report's chapter holds them."""
        return [*filter(None, [self.finding]), *self.sections]

    def __repr__(self) -> str:
        heading = f"{self.title}\n{'=' * min(len(self.title), _WIDTH)}"
        finding = filter(None, [textwrap.fill(self.finding, _WIDTH, break_on_hyphens=False)])
        notes = (textwrap.fill(f"Note: {note}", _WIDTH) for note in self.notes)
        return "\n\n".join([heading, *finding, *map(_text, self.sections), *notes])

    def _repr_html_(self) -> str:
        parts = [f"<h3>{escape(self.title)}</h3>", f"<p>{escape(self.finding)}</p>"]
        parts += [*map(section_html, self.sections), notes_html(self.notes)]
        # The two classes stop Jupyter's MathJax from reading a $ in a name as a formula.
        return f'<div class="qqjax-summary tex2jax_ignore mathjax_ignore">{"".join(parts)}</div>'


def notes_html(notes: tuple[str, ...]) -> str:
    """Return a paragraph for each note."""
    return "".join(f'<p class="note"><strong>Note:</strong> {escape(note)}</p>' for note in notes)


def section_html(section: Section) -> str:
    """Return a section as an HTML table, with all of its text escaped."""

    def row(cells: tuple[str, ...], tag: str) -> str:
        sides = ["left", *["right" if section.columns else "left"] * (len(cells) - 1)]
        marked = (
            f'<{tag} style="text-align:{side}">{escape(cell)}</{tag}>'
            for side, cell in zip(sides, cells, strict=True)
        )
        return f"<tr>{''.join(marked)}</tr>"

    heading = f"<h4>{escape(section.heading)}</h4>" if section.heading else ""
    head = f"<thead>{row(section.columns, 'th')}</thead>" if any(section.columns) else ""
    body = "".join(row(cells, "td") for cells in section.rows)
    return f"<section>{heading}<table>{head}<tbody>{body}</tbody></table></section>"


def _text(section: Section) -> str:
    rows = [section.columns, *section.rows] if any(section.columns) else section.rows
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    indent = "  " if section.heading else ""
    lines = [section.heading] if section.heading else []
    for label, *cells in rows:
        start = f"{indent}{label:<{widths[0]}}  "
        if section.columns:
            figures = (cell.rjust(width) for cell, width in zip(cells, widths[1:], strict=True))
            lines.append((start + "  ".join(figures)).rstrip())
        else:
            wrapped = textwrap.wrap(
                " ".join(cells), max(_WIDTH - len(start), 40), break_on_hyphens=False
            )
            lines.append(start + f"\n{' ' * len(start)}".join(wrapped))
    return "\n".join(lines)


def withheld_words(estimates: Estimates, terms: tuple[str, ...] = ()) -> str:
    """Give a sentence for each reason to withhold inference. `terms` name the last axis."""
    sentences = []
    for reason in filter(None, dict.fromkeys(estimates.reasons.ravel())):
        marked = (estimates.reasons == reason).reshape(-1, len(terms) or 1)
        names = [repr(name) for name, flag in zip(terms, marked.any(axis=0), strict=False) if flag]
        whose = f" of {listing(names, limit=4)}" if len(names) < len(terms) else ""
        tested = np.isfinite(estimates.std_error).reshape(marked.shape)[:, marked.any(axis=0)]
        start = "Some errors" if tested.any() else "Errors"
        sentences.append(f"{start} and p-values{whose} are withheld, because {reason}.")
    return " ".join(sentences)


def withheld_rows(words: str) -> list[tuple[str, ...]]:
    """Return the row of an overview that holds `withheld_words`, if there are any."""
    return [("Withheld", words)] if words else []


def figure_text(value: float, size: float | None = None) -> str:
    """Show four decimals, or four significant digits where decimals do not suit figures of a size.

    `size` is that of the figures that this one is read against; by default its own.
    """
    if value != value:
        return "n/a"
    size = abs(value) if size is None else size
    return f"{value:z.4f}" if size == 0 or 1e-3 <= size < 1e7 else f"{value:.3e}"


def figure_texts(values: Collection[float]) -> list[str]:
    """Show figures in one unit. One that happens to be near zero is written like the rest."""
    sizes = sorted(abs(value) for value in values if value == value)
    return [figure_text(value, max(abs(value), *sizes[1:2], 0)) for value in values]


def statistic_text(statistic: float) -> str:
    """Show a test statistic to two decimals."""
    return "n/a" if statistic != statistic else f"{statistic:z.2f}"


def p_text(p_value: float) -> str:
    """Show a p-value to three decimals."""
    if p_value != p_value:
        return "n/a"
    return "<0.001" if p_value < 0.001 else f"{p_value:.3f}"


def p_words(p_value: float) -> str:
    """Return "p = 0.012" or "p < 0.001"."""
    return "p < 0.001" if p_value < 0.001 else f"p = {p_value:.3f}"


def figure_rows(labels: Any, estimates: Estimates) -> list[tuple[str, ...]]:
    """Return a summary's row, under `FIGURE_COLUMNS`, for each of a vector of estimates."""
    figures = zip(labels, *inference_columns(estimates).values(), strict=True)
    rows = []
    for label, value, error, t, p, *ends in figures:
        value, *ends = (figure_text(each, np.fmax(abs(each), error)) for each in (value, *ends))
        rows.append((label, value, figure_text(error), statistic_text(t), p_text(p), *ends))
    return rows


def sentence_case(text: str) -> str:
    """Raise the first letter only, since the rest may hold a user's names."""
    return text[:1].upper() + text[1:]
