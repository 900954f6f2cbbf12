"""A set of surfaces, with its table, figures and report."""

from dataclasses import dataclass, replace
from typing import Any, ClassVar

import numpy as np
import pandas as pd

from qqjax.inputs.messages import label_text, listing
from qqjax.models.groups.combined import combined
from qqjax.models.surface.drawn import raw_limits
from qqjax.models.surface.finding import finding, short_finding
from qqjax.models.surface.heatmap import heatmap_spec
from qqjax.models.surface.relief import surface_spec
from qqjax.models.surface.result import QQResult
from qqjax.models.surface.tables import columns_table, regions_table
from qqjax.models.surface.validation import qq_validation
from qqjax.output.collection import Collection
from qqjax.output.result import Chapter, Exhibit
from qqjax.output.summary import Section, Summary, figure_texts, p_text
from qqjax.output.tables import PaperTable

_MOST_SCENES = 8  # a browser draws only so many 3-D scenes on a page


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class GroupResults(Collection[QQResult]):
    """A read-only dict from the label of each group, series or scale to its `QQResult`.

    `results` holds every surface's cells and `n_obs`. Those of skipped groups come last, as NaN
    with the status "skipped".

    Attributes:
        fits: The results, by label.
        by: The names of the grouping columns; or "series" or "scale".
        skipped: For each group that could not be fitted, the reason.
        design: How the data were split, as the first sentences of the methods.
    """

    design: str = ""
    stars: ClassVar[str] = "familywise"

    def term(self, name: str) -> "GroupResults":
        """Return the same results with another term in focus."""
        return replace(self, fits={label: fit.term(name) for label, fit in self.items()})

    def denoised(self) -> "GroupResults":
        """Return the same results, each `denoised` on its own."""
        return replace(self, fits={label: fit.denoised() for label, fit in self.items()})

    def difference(self, a: Any, b: Any) -> QQResult:
        """Return the surface of `a` less that of `b`, whose `test("zero")` asks if they differ.

        Where the two share dates, units or clusters, both are drawn again from one resample of
        those, so that the errors allow for their correlation.
        """
        if self[a] is self[b]:
            raise ValueError(f"a and b are the same surface, {a!r}.")
        scope = f"{label_text(a)} less {label_text(b)}"
        return combined({a: self[a], b: self[b]}, np.array([1, -1]), "difference in the", scope)

    def average(self) -> QQResult:
        """Return the mean-group surface: the mean of these, with joint draws as in `difference`.

        Its errors are about these very groups, and not about others like them.
        """
        scope = f"mean of {len(self)} by {listing(self.by)}"
        return combined(self.fits, np.full(len(self), 1 / len(self)), "mean-group", scope)

    def summary(self) -> Summary:
        """Describe each surface in one line: text when printed, HTML in a notebook."""
        fits = [*self.values()]
        term = "slope" if fits[0].focus == fits[0].x_name else f"coefficient on {fits[0].focus}"
        columns = "rows", "mean", "std. error", "zero", "constant", "finding", "bootstrap"
        table = Section(
            f"The mean {term}, and p-values that its surface is zero or constant",
            [_row(name, fit) for name, fit in self.named.items()],
            (", ".join(self.by), *columns),
        )
        y, x = (
            listing([*dict.fromkeys(getattr(f, n) for f in fits)]) for n in ("y_name", "x_name")
        )
        title = f"Quantile-on-quantile regressions of {y} on {x}"
        return Summary(title, (table,), (*self.notes, *self.collect_member_notes()))

    def tables(self, significance: str | None) -> list[PaperTable]:
        main = columns_table(self.named, ", ".join(self.by), significance)
        return [main, *super().tables(significance)]

    def exhibits(self) -> list[Exhibit]:
        first, exhibits = next(iter(self.values())), []
        if first.status.size > 1 and all(np.isfinite(fit.p_value).any() for fit in self.values()):
            words = "Each surface, with the noise taken out by borrowing strength across its cells."
            spec = heatmap_spec(self.denoised(), limits=raw_limits(self.values()))
            exhibits.append(Exhibit("denoised", words, spec))
        words = "Each surface, cell by cell, on one colour scale."
        exhibits.append(Exhibit("heatmaps", words, heatmap_spec(self)))
        if min(first.status.shape) > 1 and len(self) <= _MOST_SCENES:
            exhibits.append(Exhibit("surfaces", "The same as surfaces.", surface_spec(self)))
        return exhibits

    def chapters(self) -> list[Chapter]:
        main = columns_table(self.named, ", ".join(self.by), self.stars)
        chapters = [
            Chapter("Summary", [*self.summary().sections, main]),
            Chapter("The surfaces", self.exhibits()),
        ]
        for name, fit in self.named.items():
            regions = [regions_table(fit, self.stars)] if np.isfinite(fit.p_value).any() else []
            chapters.append(Chapter(name, [finding(fit), *regions, fit.summary().sections[0]]))
        if all(fit.focus == fit.x_name and not fit.derived for fit in self.values()):
            checks = qq_validation(self, verbose=False)
            blocks: list = [checks.methods(), *checks.summary().sections, *checks.exhibits()]
            chapters.append(Chapter("Against quantile regression", blocks))
        return chapters

    def methods(self) -> str:
        name, first = next(iter(self.named.items()))
        design = self.design or f"We split the rows by {listing(self.by)}."
        return (
            f"{design} Each of the {len(self)} surfaces has its own quantiles, bandwidth and "
            f"bootstrap. The details for {name} follow. {first.methods()}"
        )

    def _build_member_frame(self, fit: QQResult) -> pd.DataFrame:
        return fit.results.assign(n_obs=fit.n_obs)

    def _build_skipped_frame(self) -> pd.DataFrame:
        cells = next(iter(self.values())).results[["y_quantile", "x_quantile", "method", "term"]]
        return cells.assign(status="skipped", n_obs=0)

    def _list_notes(self, fit: QQResult) -> tuple[str, ...]:
        failed_count = np.count_nonzero(np.isnan(fit.coefficient))
        failed = f"{failed_count:,} of the {fit.status.size:,} cells have no estimate."
        return *super()._list_notes(fit), failed if failed_count else ""


def _row(name: str, fit: QQResult) -> tuple[str, ...]:
    mean, settings = fit.average(), fit.settings
    tests = (fit.test(name).p_value if fit.n_draws else np.nan for name in ("zero", "constant"))
    zero, constant = tests
    length = f" {settings.block_length:g}" if settings.block_length else ""
    return (
        name,
        f"{fit.n_obs:,}",
        *figure_texts([mean.estimate, mean.std_error]),
        p_text(zero),
        p_text(constant) if zero < 0.05 else "",  # without an effect, there is no shape to test
        short_finding(fit),
        f"{settings.bootstrap}{length}" if settings.bootstrap and fit.n_draws else "none",
    )
