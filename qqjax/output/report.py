"""A result as one HTML page."""

import json
from collections.abc import Mapping, Sequence
from html import escape
from importlib.metadata import version
from importlib.resources import files
from itertools import count
from os import PathLike
from string import Template
from typing import Any

import numpy as np

from qqjax.output.files import replacing, suffix_of
from qqjax.output.model_results import convert_to_result
from qqjax.output.plots.style import Spec
from qqjax.output.references import cited
from qqjax.output.relabel import Labels, relabelled
from qqjax.output.result import Chapter, Exhibit, Result
from qqjax.output.summary import Section, notes_html, section_html
from qqjax.output.tables import PaperTable


def qq_report(
    fit: Result | Mapping[Any, Result] | Sequence[Result],
    path: str | PathLike[str],
    *,
    labels: Labels = None,
) -> None:
    """Write any result's summary, tables, figures, methods and settings as one HTML file.

    The page holds its own copy of plotly.js (about 5 MB) and makes no network request. It holds the
    estimates, but neither the draws nor the rows of data, and so no scatter plot.

    Args:
        fit: The result, or a dict or list of results. Of a surface, the term in focus is
            reported; see `QQResult.term`.
        path: The file, ending in ".html".
        labels: A dict from the names of variables to what the page should call them.
    """
    result = convert_to_result(fit)
    suffix_of(path, (".html", ".htm"))
    with replacing(path) as file:
        file.write(report_html(relabelled(result, labels)).encode())


def report_html(result: Result) -> str:
    """Return the page."""
    options = result.options() | {"report written by": f"qqjax {version('qqjax')}"}
    settings = [(name, str(value)) for name, value in options.items() if value is not None]
    methods = f"{result.methods()} The computations use the Python package qqjax."
    chapters = [*map(_without_rows, result.chapters()), Chapter("Methods", [methods])]
    prose = (block for chapter in chapters for block in chapter.blocks if isinstance(block, str))
    chapters += [
        Chapter("References", cited(" ".join(prose))),
        Chapter("Settings", [Section("", list(settings))]),
    ]
    summary, links, parts = result.summary(), [], []
    specs: dict[str, Spec] = {}
    tables = count(1)
    for number, (heading, blocks) in enumerate((c for c in chapters if c.blocks), start=1):
        links.append(f'<a href="#part-{number}">{escape(heading)}</a>')
        parts.append(f'<h2 id="part-{number}">{escape(heading)}</h2>')
        for block in blocks:
            if isinstance(block, Exhibit):
                specs[block.name] = block.spec
                parts.append(_figure(block, len(specs)))
            elif isinstance(block, PaperTable):
                parts.append(_table(block, next(tables)))
            elif isinstance(block, Section):
                parts.append(section_html(block))
            else:
                parts.append(f'<p class="prose">{escape(block)}</p>')
    return Template((files("qqjax.output") / "report.html").read_text("utf-8")).substitute(
        title=escape(summary.title),
        links=" ".join(links),
        notes=notes_html(summary.notes),
        chapters="\n".join(parts),
        # Inside a script, "</script" or "<!--" in a name would end or derail it.
        specs=json.dumps(specs, default=_listed).replace("<", "\\u003c"),
        plotly=(files("plotly") / "package_data" / "plotly.min.js").read_text("utf-8"),
    )


def _without_rows(chapter: Chapter) -> Chapter:
    """Leave out scatter plots: a report is passed on, and the data may not be."""
    blocks = [block for block in chapter.blocks if not getattr(block, "holds_rows", False)]
    return chapter._replace(blocks=blocks)


def _figure(exhibit: Exhibit, number: int) -> str:
    return (
        f'<figure><div class="plot" id="{escape(exhibit.name)}"></div>'
        f"<figcaption><b>Figure {number}.</b> {escape(exhibit.words)}</figcaption></figure>"
    )


def _table(table: PaperTable, number: int) -> str:
    (columns, *rows), note = table.text(3)
    section = Section(f"Table {number}. {table.caption}", rows, columns)
    return f'{section_html(section)}<p class="hint">{escape(note)}</p>'


def _listed(array: np.ndarray) -> Any:
    """Return nested lists for JSON, with None for NaN."""
    values = array.astype(object)
    values[values != values] = None
    return values.tolist()
