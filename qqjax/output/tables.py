"""Tables: tidy ones for programs, and those that a paper prints."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np
import pandas as pd

from qqjax.inference.estimates import Estimates
from qqjax.inputs.options import choice

SIGNIFICANCE = {
    "familywise": "family-wise (Romano–Wolf, over all cells)",
    "pointwise": "pointwise (not adjusted for the number of cells)",
}

_STAR_LEVELS = (0.1, 0.05, 0.01)


class PaperTable(NamedTuple):
    """Estimates over their errors, with stars. LaTeX, workbooks and reports all print it.

    Attributes:
        caption: What it shows. Like all its text, this is plain and not yet escaped.
        rows: The R labels of the rows.
        columns: The C labels of the columns.
        values: (R, C), NaN where there is none.
        errors: (R, C), or None if there are none.
        p_values: (R, C), which give the stars; or None.
        corner: The heading of the rows' labels.
        spanner: The heading over all the columns.
        footer: Rows of text under a rule, each a label and C cells.
        note: Sentences to print below.
        one_unit: Whether all rows are in the same unit, and so share a power of ten.
    """

    caption: str
    rows: Sequence[str]
    columns: Sequence[str]
    values: np.ndarray
    errors: np.ndarray | None = None
    p_values: np.ndarray | None = None
    corner: str = ""
    spanner: str = ""
    footer: Sequence[Sequence[str]] = ()
    note: str = ""
    one_unit: bool = False

    def printed(self, digits: int) -> "PrintedTable":
        """Write the figures to so many decimals, less a power of ten where those would not do."""
        blank = np.full(self.values.shape, np.nan)
        errors, p_values = (blank if a is None else a for a in (self.errors, self.p_values))
        scaled = [self.values] * len(self.rows) if self.one_unit else self.values
        powers = np.array([_exponent(values) for values in scaled], int)
        labels = [
            f"{label} (×1e{power})" if power and not self.one_unit else label
            for label, power in zip(self.rows, powers, strict=True)
        ]
        unit = 10.0 ** powers[:, None]
        return PrintedTable(
            labels,
            _numbers(self.values / unit, digits),
            _numbers(errors / unit, digits),
            (p_values[..., None] < _STAR_LEVELS).sum(axis=-1),
            int(powers[0]) if self.one_unit else 0,
        )

    def transpose(self) -> "PaperTable":
        """Swap the rows and the columns, and drop the footer. Each row keeps its power of ten."""
        powers = np.array([_exponent(values) for values in self.values], int)
        labels = [
            f"{label} (×1e{power})" if power else label
            for label, power in zip(self.rows, powers, strict=True)
        ]
        return self._replace(
            rows=self.columns,
            columns=labels,
            values=self.values.T / 10.0**powers,
            errors=None if self.errors is None else self.errors.T / 10.0**powers,
            p_values=None if self.p_values is None else self.p_values.T,
            footer=(),
            one_unit=True,
        )

    def text(self, digits: int) -> tuple[list[tuple[str, ...]], str]:
        """Return the rows of plain text, the columns' labels first; and the whole note."""
        printed = self.printed(digits)
        corner = f"{self.corner} by {self.spanner}" if self.corner and self.spanner else ""
        rows = [(corner or self.corner or self.spanner, *self.columns)]
        for label, values, errors, stars in zip(*printed[:4], strict=True):
            cells = zip(values, stars, strict=True)
            rows.append((label, *(f"{value or '–'}{'*' * count}" for value, count in cells)))
            if any(errors):
                rows.append(("", *(f"({error})" if error else "" for error in errors)))
        unit = f"Figures are in units of 1e{printed.power}. " * bool(printed.power)
        return [*rows, *map(tuple, self.footer)], unit + self.note


class PrintedTable(NamedTuple):
    """The figures of a `PaperTable` as (R, C) text, which is empty where there is none."""

    labels: list[str]
    values: np.ndarray
    errors: np.ndarray
    stars: np.ndarray  # how many
    power: int  # of ten, taken out of the whole table


def stars_words(significance: str) -> str:
    """Return the sentence that says what a table's stars mean."""
    key = (f"{'*' * count} p < {level}" for count, level in enumerate(_STAR_LEVELS, start=1))
    return f"{', '.join(key)}, {SIGNIFICANCE[significance]}."


def level_labels(levels: np.ndarray) -> list[str]:
    """Return quantiles as the labels of rows or columns."""
    return [f"{level:.4g}" for level in levels]


def check_significance(significance: str | None) -> None:
    """Refuse anything but the two kinds, or None for no marks."""
    if significance is not None:
        choice(significance, "significance", tuple(SIGNIFICANCE))


def inference_columns(estimates: Estimates, name: str = "coefficient") -> dict[str, np.ndarray]:
    """Return the estimates, errors, t and p values and 95% intervals, by column name."""
    lower, upper = estimates.conf_int()
    return {
        name: estimates.value,
        "std_error": estimates.std_error,
        "t_value": estimates.t_value,
        "p_value": estimates.p_value,
        "lower": lower,
        "upper": upper,
    }


def long_frame(*blocks: dict[str, Any]) -> pd.DataFrame:
    """Broadcast each block's columns against each other, and return a row for each element."""
    shapes = [np.broadcast(*block.values()).shape for block in blocks]
    columns = {}
    for name in blocks[0]:
        parts = (np.full(shape, block[name]) for block, shape in zip(blocks, shapes, strict=True))
        columns[name] = np.concatenate(list(parts), axis=None)
    return pd.DataFrame(columns)


def spread(values: np.ndarray) -> dict[str, float]:
    """Return the mean, median, extremes and standard deviation of the values that are not NaN."""
    series = pd.Series(values.ravel()).dropna()
    figures = series.mean(), series.median(), series.min(), series.max(), series.std()
    return dict(zip(("Mean", "Median", "Min", "Max", "SD"), map(float, figures), strict=True))


def _exponent(values: np.ndarray) -> int:
    """Return the power of ten to take out, when decimals would show zeros or endless digits."""
    sizes = np.abs(values[np.isfinite(values) & (values != 0)])
    typical = np.median(sizes) if sizes.size else 1
    return 0 if 5e-3 <= typical < 1e4 else int(np.floor(np.log10(typical)))


def _numbers(values: np.ndarray, digits: int) -> np.ndarray:
    texts = ["" if np.isnan(value) else f"{value:z.{digits}f}" for value in values.ravel()]
    return np.reshape(texts, values.shape)
