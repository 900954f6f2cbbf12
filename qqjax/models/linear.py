"""What linear models share: their result, and its lines over the data."""

from dataclasses import dataclass

import numpy as np
import pandas as pd

from qqjax.inference.estimates import read_only, require_draws
from qqjax.inputs.messages import label_text, listing
from qqjax.inputs.options import choice
from qqjax.inputs.regression import Regression
from qqjax.output.axes import format_element_labels
from qqjax.output.key_estimates import KeyEstimates, stack_key_columns
from qqjax.output.plots.style import WIDE_PANEL, Canvas, Spec, axis_title, line, plain
from qqjax.output.result import Inferred
from qqjax.output.settings import format_effects_note, using_words
from qqjax.output.summary import withheld_words
from qqjax.output.tables import inference_columns

_MOST_POINTS = 5000


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class LinearResult(Inferred):
    """The coefficients of a linear model, with the terms on the last axis.

    Attributes:
        regression: The rows that were fitted, and how to encode new ones.
    """

    regression: Regression

    @property
    def params(self) -> np.ndarray:
        """The estimates, any intercept first."""
        return read_only(self.estimates.value)

    @property
    def terms(self) -> tuple[str, ...]:
        """The names of the terms."""
        return self.regression.terms

    @property
    def n_obs(self) -> int:
        """The rows that were fitted."""
        return len(self.regression.sample.y)

    @property
    def withheld(self) -> str:
        """Which errors and p-values are NaN since the data cannot support them, and why; or ""."""
        return withheld_words(self.estimates, self.terms)

    @property
    def residuals(self) -> pd.DataFrame:
        """A new table of y less its fitted values and any fixed effects, by row and quantile.

        `winsorized_regression` gives one column, and `compare_estimators` one for each estimator.
        """
        sample, (*outer_axes, _) = self.regression.sample, self.axes.items()
        name, labels = outer_axes[0] if outer_axes else (None, [sample.y_name])
        values = sample.y[:, None] - self.regression.design() @ np.atleast_2d(self.params).T
        return pd.DataFrame(values, sample.index, pd.Index(labels, name=name))

    def cov_params(self) -> pd.DataFrame:
        """Return the covariance matrix of all estimates, labelled by (quantile, term).

        Its diagonal is `std_error` squared. Rows and columns are NaN where the standard error is.
        """
        require_draws(self.n_draws, "cov_params")
        with np.errstate(invalid="ignore"):  # 0 / 0 for an estimate whose draws do not vary
            covariance = self.compute_correlation() * np.outer(self.std_error, self.std_error)
        index = pd.MultiIndex.from_product(list(self.axes.values()), names=list(self.axes))
        index = index if index.nlevels > 1 else index.get_level_values(0)
        return pd.DataFrame(covariance, index, index)

    def compute_correlation(self) -> np.ndarray:
        """Return the correlation matrix of the flattened estimates."""
        centred = np.asarray(self.estimates.deviations.centred)
        normalized = centred / np.linalg.norm(centred, axis=1, keepdims=True)
        return normalized @ normalized.T

    def table_note(self, significance: str | None) -> str:
        effects_note = format_effects_note(self.regression.sample)
        return f"{effects_note} {super().table_note(significance)}".strip()

    def describe_estimator(self) -> dict[str, str]:
        """Return the footer rows that identify the estimator in a table of several fits."""
        return {}

    def extract_key_estimates(self, significance: str | None) -> KeyEstimates:
        """Return every coefficient. A lone quantile is named in the footer, not in the labels."""
        sample = self.regression.sample
        axes = {name: own for name, own in self.axes.items() if name == "term" or len(own) > 1}
        columns = inference_columns(self.estimates, "estimate")
        details = {"Outcome": sample.y_name} | self.describe_estimator()
        if sample.effects is not None:
            details["Fixed effects"] = ", ".join(sample.effects.names)
        if self.settings.bootstrap:
            details["Errors"] = f"{self.settings.bootstrap} bootstrap"
        return KeyEstimates(
            "Regression coefficients",
            format_element_labels(axes),
            stack_key_columns(columns | {"p_value": self.p_values(significance)}),
            significance,
            details | {"Observations": f"{self.n_obs:,}"},
            is_complete=True,
        )

    def slope_places(self, terms: str | list[str] | None = None) -> list[int]:
        """Return the places of some regressors among `terms`; by default, of them all."""
        if not (regressors := self.regression.regressors):
            raise ValueError("The model has an intercept alone, and so no slope.")
        names = regressors if terms is None else [terms] if isinstance(terms, str) else terms
        return [self.terms.index(choice(name, "term", regressors)) for name in names]

    def options(self) -> dict[str, object]:
        sample = self.regression.sample
        return {
            "y": sample.y_name,
            "x": ", ".join(self.regression.regressors) or None,
            "unit": sample.timeline.unit_name or None,
            "time": sample.timeline.time_name or None,
            "fixed_effects": sample.effects and ", ".join(sample.effects.names),
            "weights": "given" if np.ptp(sample.weights) else None,
        } | super().options()

    def model_words(self) -> str:
        """Return "y on x and z, using 235 observations"."""
        sample, regressors = self.regression.sample, self.regression.regressors
        words = f"{sample.y_name} on {listing(regressors) or 'an intercept'}"
        return words + using_words(sample, self.n_obs)


class Scatter:
    """The data against one regressor, with the others moved to their means."""

    def __init__(self, fit: LinearResult, term: str | None, along: np.ndarray, title: str) -> None:
        self.place = fit.slope_places(term)[0]
        self.fit, self.title, design = fit, title, fit.regression.design()
        self.x, self.means = design[:, self.place], design.mean(axis=0)
        self.shift = np.delete(design - self.means, self.place, 1) @ np.delete(along, self.place)
        self.y = fit.regression.sample.y - self.shift

    def line(self, params: np.ndarray, name: str, colour: str, dash: str = "solid") -> Spec:
        ends = np.array([self.x.min(), self.x.max()])
        heights = self.means @ params + params[self.place] * (ends - self.means[self.place])
        style = {"color": colour, "width": 2, "dash": dash}
        return line(ends, heights, name) | {"mode": "lines", "line": style}

    def points(self, rows: np.ndarray, heights: np.ndarray, name: str, **marker: object) -> Spec:
        labels = [plain(label_text(label)) for label in self.fit.regression.sample.index[rows]]
        return {"type": "scatter", "mode": "markers", "x": self.x[rows], "y": heights} | {
            "name": name,
            "marker": marker,
            "text": labels,
            "hovertemplate": "%{text}<br>%{x:.4g}, %{y:.4g}<extra></extra>",
        }

    def spec(self, traces: list[Spec]) -> Spec:
        y_name, x_name = self.fit.regression.sample.y_name, self.fit.terms[self.place]
        rows = thinned(np.arange(len(self.x)))
        caption = "The other terms are held at their means. " * (len(self.fit.slope_places()) > 1)
        if len(rows) < len(self.x):
            caption += f"The points are a random {len(rows):,} of the {len(self.x):,} rows."
        title = f"{self.title} of {y_name} on {x_name}"
        canvas = Canvas(title, (WIDE_PANEL[0], 400), caption=caption)
        data = self.points(rows, self.y[rows], "Data", color="rgba(95,99,104,0.45)", size=5)
        canvas.add_traces(0, [data | {"showlegend": False}, *traces])
        axes = (axis_title(*pair) for pair in zip((x_name, y_name), canvas.panel, strict=True))
        across, up = ({"title": title} for title in axes)
        canvas.add_panel(0, across, up)
        canvas.add_legend()
        return canvas.spec


def thinned(rows: np.ndarray) -> np.ndarray:
    """Keep a figure light enough for a browser."""
    if len(rows) <= _MOST_POINTS:
        return rows
    return np.sort(np.random.default_rng(0).choice(rows, _MOST_POINTS, replace=False))
