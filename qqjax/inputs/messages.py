"""The phrases that input errors share."""

from collections.abc import Iterable, Sequence
from difflib import get_close_matches

import numpy as np
import pandas as pd

from qqjax.timeseries.frequency import format_time


def nearest(word: object, known: Iterable[object]) -> str:
    """Return " Did you mean 'name'?" for the closest known name, or "" if none is close."""
    by_spelling = {str(name).casefold().strip(): name for name in known}
    matches = get_close_matches(str(word).casefold().strip(), by_spelling, n=1)
    return f" Did you mean {by_spelling[matches[0]]!r}?" if matches else ""


def listing(
    items: Sequence[str], *, total: int | None = None, limit: int = 12, last: str = "and"
) -> str:
    """Join items as "a, b and c", counting those past the limit instead of showing them."""
    shown = list(items[:limit])
    if hidden := (len(items) if total is None else total) - len(shown):
        shown.append(f"{hidden:,} more")
    return f" {last} ".join(filter(None, [", ".join(shown[:-1]), *shown[-1:]]))


def label_text(label: object) -> str:
    """Show a row's label, without the time of day when it is midnight."""
    if isinstance(label, tuple):
        return ", ".join(map(label_text, label))
    return format_time(label)


def label_texts(labels: Sequence[object]) -> list[str]:
    """Show distinct labels as distinct texts, even such as 1 and "1"."""
    texts = [*map(label_text, labels)]
    return texts if len(set(texts)) == len(texts) else [*map(repr, labels)]


def name_rows(mask: np.ndarray, index: pd.Index | None) -> str:
    """Name the first few marked rows by their labels, or by position from 0 without an index."""
    positions = np.flatnonzero(mask)
    labels = positions[:5] if index is None else index[positions[:5]]
    names = listing([label_text(label) for label in labels], total=len(positions))
    return f"row {names}" if len(positions) == 1 else f"rows {names}"
