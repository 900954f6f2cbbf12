"""Several results of one kind, as one result."""

from collections import defaultdict
from collections.abc import Hashable, Iterator, Mapping
from dataclasses import dataclass, field
from typing import Any, TypeVar

import numpy as np
import pandas as pd

from qqjax.inputs.messages import label_text, label_texts, listing, nearest
from qqjax.output.axes import Axes, broadcast_axes
from qqjax.output.key_estimates import KeyEstimates
from qqjax.output.result import Inferred, Result
from qqjax.output.tables import PaperTable, long_frame

Member = TypeVar("Member", bound=Result)

_MAX_NOTES = 20


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Collection(Result, Mapping[Any, Member]):
    """A read-only dict from labels to results.

    Attributes:
        fits: The results, by label.
        by: What the labels are, with a name for each part of one.
        skipped: For each label that has no result, the reason.
    """

    fits: dict[Hashable, Member]
    by: tuple[str, ...]
    skipped: dict[Hashable, str] = field(default_factory=dict)

    def __getitem__(self, label: Any) -> Member:
        if label in self.skipped:
            raise KeyError(f"Group {label!r} was skipped. {self.skipped[label]}")
        if label not in self.fits:
            raise KeyError(f"There is no group {label!r}.{nearest(label, self.fits)}")
        return self.fits[label]

    def __iter__(self) -> Iterator[Hashable]:
        return iter(self.fits)

    def __len__(self) -> int:
        return len(self.fits)

    @property
    def results(self) -> pd.DataFrame:
        """A new table: the labels, and each one's `results`."""
        table, row_counts = self._concatenate_results()
        keys = pd.DataFrame([label if len(self.by) > 1 else (label,) for label in row_counts])
        keys.columns = self._name_key_columns(table.columns)
        rows = keys.index.repeat(list(row_counts.values()))
        return keys.loc[rows].reset_index(drop=True).join(table)

    @property
    def axes(self) -> Axes:
        """An axis for each name in `by`, then the members' axes; {} if their names differ."""
        member_axes = [fit.axes for fit in self.values()]
        if not member_axes[0] or any(list(own) != list(member_axes[0]) for own in member_axes):
            return {}
        keys = zip(*self, strict=True) if len(self.by) > 1 else [list(self)]
        names = self._name_key_columns(next(iter(self.values())).results.columns)
        labels: dict[str, Any] = dict(zip(names, keys, strict=True))
        for name in member_axes[0]:
            labels[name] = [label for own in member_axes for label in own[name]]
        return {name: list(dict.fromkeys(own)) for name, own in labels.items()}

    def extract_key_estimates(self, significance: str | None) -> KeyEstimates:
        members = {
            name: fit.extract_key_estimates(fit.stars if significance == "auto" else significance)
            for name, fit in self.named.items()
        }
        first = next(iter(members.values()))
        return KeyEstimates(
            f"{first.caption}, by {listing(self.by)}",
            [f"{label}, {name}" for name, own in members.items() for label in own.labels],
            np.concatenate([own.values for own in members.values()]),
            first.significance,
        )

    def matrices(self) -> dict[str, pd.DataFrame]:
        sheets: dict[str, dict[str, pd.DataFrame]] = defaultdict(dict)
        for name, fit in self.named.items():
            for sheet, matrix in fit.matrices().items():
                sheets[sheet][name] = matrix
        return {
            sheet: pd.concat(own, names=["group"])
            for sheet, own in sheets.items()
            if len({matrix.index.nlevels for matrix in own.values()}) == 1
        }

    def collect_member_notes(self) -> list[str]:
        """Return the reasons for skipped fits and the members' notes, each distinct text once."""
        skipped: dict[str, list[str]] = defaultdict(list)
        for label, reason in self.skipped.items():
            skipped[reason].append(label_text(label))
        holders: dict[str, list[str]] = defaultdict(list)
        for name, fit in self.named.items():
            for note in filter(None, self._list_notes(fit)):
                holders[note].append(name)
        notes = [
            f"{listing(names)} {'were' if len(names) > 1 else 'was'} skipped. {reason}"
            for reason, names in skipped.items()
        ]
        for note, names in holders.items():
            notes.append(f"{'All' if len(names) == len(self) > 1 else listing(names)}: {note}")
        if len(notes) > _MAX_NOTES:
            omitted = f"{len(notes) - _MAX_NOTES:,} more notes are in `skipped` and in the fits."
            return [*notes[:_MAX_NOTES], omitted]
        return notes

    def tables(self, significance: str | None) -> list[PaperTable]:
        return [
            table._replace(caption=f"{table.caption}: {name}")
            for name, fit in self.named.items()
            for table in fit.tables(significance)
        ]

    def label_columns(self) -> tuple[str, ...]:
        inherited = {name: None for fit in self.values() for name in fit.label_columns()}
        return *inherited, *self.by, *(f"group_{name}" for name in self.by)

    def options(self) -> dict[str, object]:
        first, *others = (fit.options() for fit in self.values())
        shared = {k: v for k, v in first.items() if all(other.get(k) == v for other in others)}
        return {"by": ", ".join(self.by)} | shared

    @property
    def named(self) -> dict[str, Member]:
        """The results, under their labels as text."""
        return dict(zip(label_texts([*self]), self.values(), strict=True))

    def _list_notes(self, fit: Member) -> tuple[str, ...]:
        return getattr(fit, "withheld", ""), *fit.notes

    def _name_key_columns(self, member_columns: pd.Index) -> list[str]:
        return [f"group_{name}" if name in member_columns else name for name in self.by]

    def _concatenate_results(self) -> tuple[pd.DataFrame, dict[Hashable, int]]:
        """Return the rows of every fit, skipped ones last, and the row count of each label."""
        fits: list[Any] = list(self.values())
        if len({type(fit) for fit in fits}) == 1 and type(fits[0]).results is Inferred.results:
            # One frame for all: pandas takes longer to build a frame than a batch takes for a fit.
            frames = [long_frame(*(broadcast_axes(f.axes) | f.build_value_columns() for f in fits))]
            row_counts = [fit.estimates.value.size for fit in fits]
        else:
            frames = [self._build_member_frame(fit) for fit in fits]
            row_counts = [*map(len, frames)]
        if self.skipped:
            frames += [placeholder := self._build_skipped_frame()] * len(self.skipped)
            row_counts += [len(placeholder)] * len(self.skipped)
        labels = [*self, *self.skipped]
        return pd.concat(frames, ignore_index=True), dict(zip(labels, row_counts, strict=True))

    def _build_member_frame(self, fit: Member) -> pd.DataFrame:
        return fit.results

    def _build_skipped_frame(self) -> pd.DataFrame:
        return pd.DataFrame({"status": ["skipped"]})
