"""Estimates against the quantile of y or against time, with their bands."""

import numpy as np
import pandas as pd

from qqjax.output.plots.grid import quantile_ticks
from qqjax.output.plots.style import PALETTE, Canvas, Spec, axis_title, band, line, quantile_title

# The axis draws this only if zero is in view, where a shape would stretch the range to reach it.
ZERO_LINE = {"zeroline": True, "zerolinecolor": "#9aa0a6", "zerolinewidth": 1}


def band_and_line(
    levels: np.ndarray, figures: tuple, name: str, shade_name: str, colour: str = PALETTE[0]
) -> tuple[Spec, Spec]:
    """Return the band and the line of (estimate, lower, upper), in the order of their levels."""
    along, value, lower, upper = np.array([levels, *figures])[:, np.argsort(levels)]
    estimate = line(along, value, name, colour)
    estimate["hovertemplate"] = "θ = %{x}<br>%{y:.4g}<extra></extra>"
    return band(along, lower, upper, shade_name, colour, 0.2), estimate


def theta_axis(canvas: Canvas, levels: np.ndarray, y_name: str) -> Spec:
    title = axis_title(quantile_title(y_name, "θ"), canvas.panel[0])
    return {"title": title} | quantile_ticks(np.sort(levels), canvas.panel[0])


def time_axis(dates: pd.Index) -> tuple[np.ndarray, Spec]:
    """Return numbers that place dates, years or other labels, and the axis that reads them."""
    if isinstance(dates, pd.PeriodIndex):
        dates = dates.to_timestamp()
    if isinstance(dates, pd.DatetimeIndex):
        return dates.tz_localize(None).as_unit("ms").asi8.astype(float), {"type": "date"}
    numbered = dates.dtype.kind in "iuf" and dates.is_monotonic_increasing
    return np.asarray(dates if numbered else range(len(dates)), float), {"exponentformat": "none"}
