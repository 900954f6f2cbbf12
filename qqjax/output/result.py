"""The base of every result.

A model supplies `axes`, `results`, `summary`, `tables`, `exhibits` and `methods`. Printing,
figures, saving, exports, xarray output, the report and the comparison of fits follow from those.
"""

from abc import ABC, abstractmethod
from collections.abc import Callable, Sequence
from dataclasses import dataclass, field, fields
from functools import cached_property
from os import PathLike
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

import numpy as np
import pandas as pd

from qqjax.inference.estimates import Estimates, part, read_only
from qqjax.output.axes import Axes, broadcast_axes, build_dataset, format_element_labels
from qqjax.output.files import replacing
from qqjax.output.key_estimates import KeyEstimates, stack_key_columns
from qqjax.output.plots.page import Spec, figures_at
from qqjax.output.relabel import Labels, relabelled
from qqjax.output.schema import register_result_class
from qqjax.output.settings import Settings, errors_words
from qqjax.output.storage import write_result
from qqjax.output.summary import Section, Summary, withheld_words
from qqjax.output.tables import PaperTable, inference_columns, long_frame, stars_words

if TYPE_CHECKING:
    from plotly.graph_objects import Figure
    from xarray import Dataset

_MAX_DEFAULT_KEY_ESTIMATES = 24


class Exhibit(NamedTuple):
    """A figure with its caption."""

    name: str  # its key in `figures()`, and the name under which a report saves it
    words: str
    spec: Spec
    holds_rows: bool = False  # of the data, which a report never does


class Chapter(NamedTuple):
    """A part of a report. A string among its blocks is a paragraph."""

    heading: str
    blocks: Sequence[str | Section | PaperTable | Exhibit]


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Result(ABC):
    """What every estimator returns. It is immutable, and `qq_export` and `qq_report` take it.

    Attributes:
        notes: Cautions that the summary prints.
    """

    notes: tuple[str, ...] = ()
    # Which p-values give the stars in its tables, unless the user says.
    stars: ClassVar[str] = "pointwise"

    @property
    @abstractmethod
    def results(self) -> pd.DataFrame:
        """A new tidy table, with one row for each estimate."""

    @abstractmethod
    def summary(self) -> Summary:
        """Describe the result: text when printed, HTML in a notebook."""

    @abstractmethod
    def tables(self, significance: str | None) -> list[PaperTable]:
        """Return the tables that a paper prints, with stars from that kind of p-value."""

    @abstractmethod
    def exhibits(self) -> list[Exhibit]:
        """Return the standard figures as plain data, with their captions."""

    @abstractmethod
    def methods(self) -> str:
        """Return a paragraph that states what was done in this fit, and nothing that was not."""

    @property
    def axes(self) -> Axes:
        """The labels along each axis of the estimates, by the axis's column in `results`."""
        return {}

    def to_xarray(self) -> "Dataset":
        """Return the columns of `results` as the variables of an `xarray.Dataset` over `axes`.

        xarray is optional: `pip install "qqjax[xarray]"`.
        """
        if not (axes := self.axes):
            raise TypeError(f"This {type(self).__name__} has no common axes. Use `results`.")
        return build_dataset(self.results, axes)

    def extract_key_estimates(self, significance: str | None) -> KeyEstimates:
        """Return the estimates by which `fit_models` and exports compare this result with others.

        By default they are the first numeric column of `results` after the axes, if it is short.
        """
        frame, axes = self.results, self.axes
        numeric = frame.drop(columns=list(axes), errors="ignore").select_dtypes("float")
        if not (axes and len(numeric.columns) and len(frame) <= _MAX_DEFAULT_KEY_ESTIMATES):
            return KeyEstimates("", [], stack_key_columns({"estimate": []}), None)
        rows = frame.to_dict("records")
        labels = [format_element_labels({name: [row[name]] for name in axes})[0] for row in rows]
        columns = numeric.assign(estimate=numeric.iloc[:, 0])
        if significance is None:
            columns["p_value"] = np.nan
        caption = f"{type(self).__name__}: {numeric.columns[0]}"
        return KeyEstimates(
            caption, labels, stack_key_columns(columns), significance and "pointwise"
        )

    def figures(self, *, labels: Labels = None, width: int | None = None) -> dict[str, "Figure"]:
        """Return the standard plotly figures, by name. The options are as in `plot_qq_heatmap`."""
        named = relabelled(self, labels)
        return figures_at(width, lambda: {shown.name: shown.spec for shown in named.exhibits()})

    def save(self, path: str | PathLike[str]) -> None:
        """Write the whole result, draws and rows included, to a file that `qqjax.load` reads."""
        with replacing(path) as file:
            write_result(self, file)

    def options(self) -> dict[str, object]:
        """Return the arguments that reproduce the fit. A report leaves out those that are None."""
        return {}

    def matrices(self) -> dict[str, pd.DataFrame]:
        """Return further sheets for a workbook. Each is written with its index."""
        return {}

    def label_columns(self) -> tuple[str, ...]:
        """Return the columns of `results` that name a row, and so are never rounded."""
        return "quantile", "y_quantile", "x_quantile", "bandwidth"

    def chapters(self) -> list[Chapter]:
        """Return the report's contents, before its methods and settings."""
        return [
            Chapter("Summary", self.summary().blocks),
            Chapter("Tables", self.tables(self.stars)),
            Chapter("Figures", self.exhibits()),
        ]

    def __init_subclass__(cls, **options: Any) -> None:
        super().__init_subclass__(**options)
        register_result_class(cls)

    def __post_init__(self) -> None:
        arrays = {name: v for name, v in vars(self).items() if isinstance(v, np.ndarray)}
        vars(self).update({name: read_only(array) for name, array in arrays.items()})

    def __getstate__(self) -> dict[str, Any]:
        # Cached inference is as large as the draws, and is quick to redo.
        return {item.name: getattr(self, item.name) for item in fields(self) if item.init}

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        self.__post_init__()

    def __str__(self) -> str:
        return str(self.summary())

    def __repr__(self) -> str:
        return str(self)

    def _repr_html_(self) -> str:
        return self.summary()._repr_html_()


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class Inferred(Result):
    """A result with joint draws. Errors, intervals and p-values have the estimates' shape.

    Attributes:
        estimates: The values, their draws and their degrees of freedom.
        settings: The options of the fit.
    """

    estimates: Estimates
    settings: Settings = field(default_factory=Settings)
    # Uniform bands and adjusted p-values hold within each place along this axis; None for all.
    family_axis: ClassVar[int | None] = None

    @property
    def results(self) -> pd.DataFrame:
        """A new table with one row for each estimate."""
        return long_frame(broadcast_axes(self.axes) | self.build_value_columns())

    def build_value_columns(self) -> dict[str, np.ndarray]:
        """Return the columns of `results` after the axes. Each broadcasts to the estimates."""
        return inference_columns(self.estimates)

    def to_xarray(self) -> "Dataset":
        """Return the columns of `results`, and the `draws`, as an `xarray.Dataset` over `axes`."""
        dataset, axes = super().to_xarray(), self.axes
        draws = ("draw", *axes), read_only(self.estimates.draws)
        draw_only_axes = {name: list(axes[name]) for name in axes if name not in dataset.dims}
        return dataset.assign(draws=draws).assign_coords(draw_only_axes)

    @cached_property
    def draws(self) -> np.ndarray:
        """The draws, on a new first axis; NaN where one failed."""
        return read_only(self.estimates.draws)

    @property
    def n_draws(self) -> int:
        """How many draws there are."""
        return len(self.estimates.draws)

    @property
    def std_error(self) -> np.ndarray:
        """Standard errors; NaN without draws."""
        return read_only(self.estimates.std_error)

    @property
    def t_value(self) -> np.ndarray:
        """Each estimate over its standard error."""
        return read_only(self.estimates.t_value)

    @property
    def p_value(self) -> np.ndarray:
        """Two-sided p-values for one estimate at a time."""
        return read_only(self.estimates.p_value)

    @property
    def p_value_adjusted(self) -> np.ndarray:
        """Romano and Wolf's p-values, which allow for testing a whole surface or curve at once."""
        return read_only(self._by_family(lambda family: family.p_value_adjusted))

    @property
    def withheld(self) -> str:
        """Which errors and p-values are NaN since the data cannot support them, and why; or ""."""
        return withheld_words(self.estimates)

    def conf_int(self, level: float = 0.95, uniform: bool = False) -> tuple[np.ndarray, np.ndarray]:
        """Return `(lower, upper)`.

        Args:
            level: The coverage.
            uniform: Cover a whole surface or curve at once (a sup-t band), not one estimate.
        """
        lower, upper = self._by_family(lambda family: np.array(family.conf_int(level, uniform)))
        return lower, upper

    def p_values(self, significance: str | None) -> np.ndarray:
        """Return the "familywise" or "pointwise" p-values; for None, NaN."""
        if significance is None:
            return np.full(np.shape(self.p_value), np.nan)
        return self.p_value_adjusted if significance == "familywise" else self.p_value

    def errors_words(self) -> str:
        """Return the sentences that say where the errors come from, or why there are none."""
        tested = np.isfinite(self.std_error).any()
        source = errors_words(self.settings, self.n_draws) if tested else ""
        return f"{source} {self.withheld}".strip()

    def table_note(self, significance: str | None) -> str:
        """Return the sentences under a table that explain its errors, stars and dashes."""
        sentences = [self.errors_words().replace("errors come", "errors, in parentheses, come", 1)]
        if significance is not None and np.isfinite(self.std_error).any():
            sentences.append(stars_words(significance))
        if np.isnan(self.estimates.value).any():
            sentences.append("A dash marks what could not be estimated.")
        return " ".join(filter(None, sentences))

    def options(self) -> dict[str, object]:
        settings = self.settings
        return {
            "n_boot": self.n_draws,
            "bootstrap": settings.bootstrap,
            "block_length": settings.block_length,
            "seed": settings.seed if settings.bootstrap else None,
            "backend": settings.backend or None,
        }

    def _by_family(self, figures: Callable[[Estimates], np.ndarray]) -> np.ndarray:
        if (axis := self.family_axis) is None:
            return figures(self.estimates)
        before, shape = [slice(None)] * axis, self.estimates.value.shape
        families = (part(self.estimates, *before, place) for place in range(shape[axis]))
        return np.stack([figures(family) for family in families], axis - len(shape))
