"""A complete model in one file, as a user would write it: the correlation in each half of x."""

from dataclasses import dataclass

import numpy as np

from qqjax.inference.estimates import Estimates
from qqjax.inputs.prepare import prepare_sample
from qqjax.output.plots.style import WIDE_PANEL, Canvas, line
from qqjax.output.result import Exhibit, Inferred
from qqjax.output.summary import FIGURE_COLUMNS, Section, Summary, figure_rows
from qqjax.output.tables import PaperTable

HALVES = ("low x", "high x")


@dataclass(frozen=True, eq=False, repr=False, kw_only=True)
class HalfCorrelations(Inferred):
    y_name: str
    x_name: str

    @property
    def axes(self):
        return {"half": HALVES}

    def summary(self):
        section = Section("", figure_rows(HALVES, self.estimates), ("", *FIGURE_COLUMNS))
        return Summary(f"Correlations of {self.y_name} and {self.x_name}", (section,))

    def tables(self, significance):
        columns = self.estimates.value, self.std_error, self.p_values(significance)
        return [PaperTable(self.summary().title, HALVES, ["r"], *(c[:, None] for c in columns))]

    def exhibits(self):
        canvas = Canvas(self.summary().title, WIDE_PANEL)
        canvas.add_traces(0, [line(np.arange(2), self.estimates.value, "Correlation")])
        canvas.add_panel(0, {}, {})
        return [Exhibit("correlations", "The correlation in each half.", canvas.spec)]

    def methods(self):
        return f"We correlate {self.y_name} with {self.x_name} below and above its median."


def compute_half_correlations(y, x):
    is_low = x <= np.median(x)
    return np.array([np.corrcoef(y[mask], x[mask])[0, 1] for mask in (is_low, ~is_low)])


def fit_half_correlations(y, x, data=None, *, n_boot=40):
    sample = prepare_sample(y, x, data)
    row_count = len(sample.y)
    resamples = np.random.default_rng(0).integers(row_count, size=(n_boot, row_count))
    draws = [compute_half_correlations(sample.y[rows], sample.x[rows]) for rows in resamples]
    value = compute_half_correlations(sample.y, sample.x)
    estimates = Estimates(value, np.array(draws), np.array(row_count / 2 - 2))
    return HalfCorrelations(estimates=estimates, y_name=sample.y_name, x_name=sample.x_name)
