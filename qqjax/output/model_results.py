"""Results of any estimators as one result: what `fit_models` returns, and what a dict becomes."""

from collections import defaultdict
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from qqjax.inputs.messages import listing
from qqjax.inputs.options import check_kind
from qqjax.output.collection import Collection
from qqjax.output.key_estimates import (
    MAX_LISTED_FITS,
    KeyEstimates,
    align_key_estimates,
    build_column_table,
    build_comparison_spec,
    build_row_table,
)
from qqjax.output.result import Chapter, Exhibit, Result
from qqjax.output.summary import Section, Summary, figure_texts
from qqjax.output.tables import PaperTable

_MAX_SUMMARY_COLUMNS = 6  # per section, to fit a terminal
_MAX_DETAILED_FITS = 12  # with more, figures and reports omit those of the individual fits
# Summaries print on any console, so they spell out the symbols of the tables.
_ASCII_SYMBOLS = str.maketrans({"θ": "theta", "τ": "tau", "–": "-", "×": "x", "²": "2"})


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class ModelResults(Collection[Result]):
    """What `fit_models` returns: a read-only dict from each label to its result.

    `results` holds the rows of every fit. A skipped fit has one row, with the status "skipped".

    Attributes:
        fits: The results, by label.
        by: The names of the parts of a label: "y", "x", "series" or the grouping columns.
        skipped: For each label that could not be fitted, the reason.
        design: How the data were split, as the first sentence of the methods.
        fits_as_columns: Whether tables have a column for each fit. Otherwise they have a row.
    """

    design: str = ""
    fits_as_columns: bool = False
    stars: ClassVar[str] = "auto"  # each fit's own

    def summary(self) -> Summary:
        """Compare the key estimates of the fits: text when printed, HTML in a notebook."""
        sections = []
        for estimates in self._group_key_estimates(self.stars):
            if len(estimates) > MAX_LISTED_FITS:
                sections.append(_summarize_distribution(estimates))
            else:
                sections += _split_into_sections(self._build_table(estimates))
        title = f"{len(self):,} fit{'s' if len(self) > 1 else ''} by {listing(self.by)}"
        return Summary(title, tuple(sections), (*self.notes, *self.collect_member_notes()))

    def tables(self, significance: str | None) -> list[PaperTable]:
        """Return the key estimates of all fits, then the tables of the fits that have more."""
        groups = self._group_key_estimates(significance)
        complete = {name for group in groups for name, own in group.items() if own.is_complete}
        member_tables = [
            table._replace(caption=f"{table.caption}: {name}")
            for name, fit in self.named.items()
            if name not in complete
            for table in fit.tables(fit.stars if significance == "auto" else significance)
        ]
        return [*map(self._build_table, groups), *member_tables]

    def exhibits(self) -> list[Exhibit]:
        own = [_qualify_block(e, name) for name, fit in self._detailed for e in fit.exhibits()]
        return [*self._build_comparison_exhibits(), *own]

    def chapters(self) -> list[Chapter]:
        groups = self._group_key_estimates(self.stars)
        distributions = [_summarize_distribution(g) for g in groups if len(g) > MAX_LISTED_FITS]
        overview: list = [*distributions, *self._build_comparison_exhibits()]
        chapters = [Chapter("Summary", [*overview, *map(self._build_table, groups)])]
        for name, fit in self._detailed:
            blocks = [*fit.summary().blocks, *fit.exhibits()]
            chapters.append(Chapter(name, [_qualify_block(block, name) for block in blocks]))
        return chapters

    def methods(self) -> str:
        if self.fits_as_columns:
            return " ".join(f"{name}: {fit.methods()}" for name, fit in self.named.items())
        name, first = next(iter(self.named.items()))
        return (
            f"{self.design} Each of the {len(self):,} models is fitted separately. "
            f"The details for {name} follow. {first.methods()}"
        )

    @property
    def _detailed(self) -> list[tuple[str, Result]]:
        return list(self.named.items()) if len(self) <= _MAX_DETAILED_FITS else []

    def _group_key_estimates(self, significance: str | None) -> list[dict[str, KeyEstimates]]:
        """Return the key estimates by fit name, in one dict for each caption."""
        groups: dict[str, dict[str, KeyEstimates]] = defaultdict(dict)
        for name, fit in self.named.items():
            own = fit.extract_key_estimates(fit.stars if significance == "auto" else significance)
            if len(own.labels):
                groups[own.caption][name] = own
        return list(groups.values())

    def _build_table(self, estimates: Mapping[str, KeyEstimates]) -> PaperTable:
        if self.fits_as_columns:
            return build_column_table(estimates)
        return build_row_table(estimates, ", ".join(self.by))

    def _build_comparison_exhibits(self) -> list[Exhibit]:
        return [
            Exhibit(
                f"comparison {number}" if number > 1 else "comparison",
                "The key estimates of each fit.",
                build_comparison_spec(estimates),
            )
            for number, estimates in enumerate(self._group_key_estimates(self.stars), start=1)
        ]


def convert_to_result(fits: Any) -> Result:
    """Return a result unchanged, and a dict or list of results as one with a column for each."""
    if isinstance(fits, list | tuple):
        fits = {f"({number})": fit for number, fit in enumerate(fits, start=1)}
    if isinstance(fits, Result) or not isinstance(fits, Mapping):
        check_kind(fits, Result, "one of qqjax's estimators, or a dict or list of them")
        return fits
    if not fits:
        raise ValueError("fit is an empty dict or list. Pass at least one result.")
    for label, fit in fits.items():
        if not isinstance(fit, Result):
            raise TypeError(f"fit[{label!r}] must be a result, not a {type(fit).__name__}.")
    return ModelResults(fits=dict(fits), by=("model",), fits_as_columns=True)


def _qualify_block(block: Any, fit_name: str) -> Any:
    """Make the name of a member's figure unique in the collection."""
    if not isinstance(block, Exhibit):
        return block
    return block._replace(name=f"{fit_name}: {block.name}", words=f"{fit_name}: {block.words}")


def _split_into_sections(table: PaperTable) -> list[Section]:
    """Return a table as sections of at most `_MAX_SUMMARY_COLUMNS` columns, then its note."""
    cells, note = table.text(4)
    rows = [tuple(cell.translate(_ASCII_SYMBOLS) for cell in row) for row in cells]
    sections = []
    for start in range(1, len(rows[0]), _MAX_SUMMARY_COLUMNS):
        header, *body = ((row[0], *row[start : start + _MAX_SUMMARY_COLUMNS]) for row in rows)
        sections.append(Section(table.caption, body, header))
    return [*sections, Section("", [("Key", note.translate(_ASCII_SYMBOLS))])] if note else sections


def _summarize_distribution(estimates: Mapping[str, KeyEstimates]) -> Section:
    """Return a row for each estimate, with its distribution over the fits."""
    labels, (values, _, p_values, *_) = align_key_estimates(estimates)
    rows = []
    for label, value, p_value in zip(labels, values, p_values, strict=True):
        finite = pd.Series(value).dropna()
        statistics = [finite.mean(), *finite.quantile([0.05, 0.5, 0.95])]
        counts = [np.count_nonzero((p_value < 0.05) & side) for side in (value < 0, value > 0)]
        tests = [f"{count:,}" if np.isfinite(p_value).any() else "n/a" for count in counts]
        rows.append(
            (label.translate(_ASCII_SYMBOLS), f"{len(finite):,}", *figure_texts(statistics), *tests)
        )
    columns = "", "fits", "mean", "5%", "median", "95%", "< 0 at 5%", "> 0 at 5%"
    caption = next(iter(estimates.values())).caption
    return Section(f"{caption}: distribution over the fits", rows, columns)
