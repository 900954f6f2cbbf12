"""The look that all figures share.

A figure is first a `Spec`, plotly's JSON as plain dicts. The report embeds those as they are, which
spares the command line plotly's import and validation; `page` makes the object for users.
"""

import textwrap
from collections.abc import Iterable, Sequence
from html import escape
from typing import Any

import numpy as np

from qqjax.output.plots.page import WIDTH, Spec

INK = "#222222"
MUTED = "#5f6368"
GAP = "#bdbdbd"  # a cell without a value; white is the colour of zero on a diverging scale
# Okabe and Ito's colours, which readers with any common colour blindness can tell apart.
PALETTE = ("#0072b2", "#d55e00", "#009e73", "#cc79a7", "#e69f00", "#56b4e9")
FONT = "Arial, Helvetica, 'Liberation Sans', 'DejaVu Sans', sans-serif"
PANEL, WIDE_PANEL = (470, 470), (520, 340)  # of a figure with only one

_AXIS = {
    "showline": True,
    "linecolor": INK,
    "ticks": "outside",
    "ticklen": 4,
    "tickcolor": INK,
    "showgrid": False,
    "zeroline": False,
    "exponentformat": "power",
    "automargin": True,
    "title": {"standoff": 8, "font": {"size": 14}},
}
_TEMPLATE = {
    "layout": {
        "font": {"family": FONT, "size": 13, "color": INK},
        "paper_bgcolor": "white",
        "plot_bgcolor": "white",
        "colorway": PALETTE,
        "hoverlabel": {"bgcolor": "white", "bordercolor": MUTED, "font": {"color": INK}},
        "xaxis": _AXIS,
        "yaxis": _AXIS,
    }
}
# Text cannot be measured before it is drawn; this is a generous mean width, in font sizes.
_LETTER_WIDTH = 0.56
_LINE = 18  # the height of a line of a heading or an axis title
_PAGE = 920  # the widest that a figure is, unless a user says
_NARROWEST_PANEL = 140
COLOUR_BAR = 96  # the margin that one needs


def plain(text: str) -> str:
    """Escape a user's text, in which plotly would read tags, $formulas$ and %{templates}."""
    return escape(text, quote=False).replace("$", "&#36;").replace("%{", "&#37;{")


def wrapped(text: str, pixels: float, size: float) -> str:
    """Escape text and break it into lines that fit a width at a font size."""
    letters = max(int(pixels / (size * _LETTER_WIDTH)), 12)
    return "<br>".join(map(plain, textwrap.wrap(text, letters, break_on_hyphens=False)))


def quantile_title(name: str, letter: str) -> str:
    """Return "Quantile of name (θ)", not yet escaped."""
    return f"Quantile of {name} ({letter})"


def band_name(level: float, uniform: bool) -> str:
    """Return "95% uniform band" or "95% pointwise interval"."""
    return f"{100 * level:g}% {'uniform band' if uniform else 'pointwise interval'}"


def axis_title(text: str, pixels: float) -> Spec:
    """Return the `title` of an axis that is so many pixels long."""
    return {"text": wrapped(text, pixels, 14)}


def _overflow(texts: Iterable[str], pixels: float) -> int:
    """Return the height that the longest of some headings or axis titles needs past one line."""
    return _LINE * max((wrapped(text, pixels, 14).count("<br>") for text in texts), default=0)


class Canvas:
    """A titled grid of equal panels, with a caption below. Sizes are in pixels.

    The panels grow or shrink to fill the width that a user asks for, and move to further rows
    where they would be too narrow. So whatever is drawn takes its sizes from `panel` and `columns`.
    The methods that add to a panel take its number, counted from 0 along the rows.

    Args:
        headings: One for each panel, if there are several or they are headed.
        across: The titles of the horizontal axes, for which the rows of panels leave room.
    """

    def __init__(
        self,
        title: str,
        panel: tuple[float, float],
        *,
        headings: Sequence[str] = (),
        across: Iterable[str] = (),
        columns: int | None = None,
        gap: tuple[float, float] = (24, 92),
        left: float = 76,
        right: float = 24,
        below: float = 62,
        caption: str = "",
        narrowest: float = _NARROWEST_PANEL,
    ) -> None:
        count, self.headings = len(headings) or 1, headings
        columns = min(columns or (2 if count == 4 else 3), count)
        margins = left + right - gap[0]
        width = WIDTH.get() or min(columns * (panel[0] + gap[0]) + margins, _PAGE)
        self.columns = int(np.clip((width - margins) // (narrowest + gap[0]), 1, columns))
        scale = ((width - margins) / self.columns - gap[0]) / panel[0]
        self.panel = panel = panel[0] * scale, panel[1] * scale
        above = 20 + _overflow(headings, panel[0]) if headings else 0
        self.gap = gap = (
            gap[0],
            gap[1] + _overflow(headings, panel[0]) + _overflow(across, panel[0]),
        )
        self.area = width - left - right, -(-count // self.columns) * (panel[1] + gap[1]) - gap[1]
        title, caption = (wrapped(t, width - left - 10, s) for t, s in ((title, 16), (caption, 12)))
        top = 52 + 21 * title.count("<br>") + above
        bottom = below + (16 * caption.count("<br>") + 26 if caption else 0)
        self.data: list[Spec] = []
        self.layout: Spec = {
            "template": _TEMPLATE,
            "width": round(width),
            "height": round(top + self.area[1] + bottom),
            "margin": {"l": left, "r": right, "t": top, "b": bottom},
            "title": {"text": title, "font": {"size": 16}, "x": left / width, "xanchor": "left"}
            | {"y": 1, "yanchor": "top", "pad": {"t": 30 if "<br>" in title else 18}},
            "showlegend": False,
            "annotations": [],
            "shapes": [],
        }
        self._below, self._spill = below, 0
        self._caption: Spec = {}
        if caption:
            font = {"size": 12, "color": MUTED}
            self._caption = self._text(caption, 0, 0, yanchor="top", yshift=-below, font=font)

    @property
    def spec(self) -> Spec:
        return {"data": self.data, "layout": self.layout}

    def place(self, number: int) -> tuple[list[float], list[float]]:
        """Write a panel's heading, and return the shares of the area that it spans, x and y."""
        row, column = divmod(number, self.columns)
        left = column * (self.panel[0] + self.gap[0]) / self.area[0]
        top = 1 - row * (self.panel[1] + self.gap[1]) / self.area[1]
        if self.headings:
            text = wrapped(self.headings[number], self.panel[0], 14)
            self._text(text, left, top, yanchor="bottom", yshift=3, font={"size": 14})
        across = [left, min(left + self.panel[0] / self.area[0], 1)]
        return across, [max(top - self.panel[1] / self.area[1], 0), top]

    def add_panel(self, number: int, xaxis: Spec, yaxis: Spec) -> None:
        """Place a panel's axes, and its heading above it."""
        across, up = self.place(number)
        suffix = _suffix(number)
        self.layout[f"xaxis{suffix}"] = {"domain": across, "anchor": f"y{suffix}"} | xaxis
        self.layout[f"yaxis{suffix}"] = {"domain": up, "anchor": f"x{suffix}"} | yaxis
        self._make_room(_LINE * xaxis.get("title", {}).get("text", "").count("<br>"))

    def shared_axis(self, number: int, title: str) -> Spec:
        """Return a vertical axis on the first panel's scale, labelled at the start of each row."""
        axis: Spec = {"matches": "y"} if number else {}
        if number % self.columns:
            return axis | {"showticklabels": False}
        return axis | {"title": axis_title(title, self.panel[1])}

    def add_traces(self, number: int, traces: Sequence[Spec]) -> None:
        suffix = _suffix(number)
        self.data += [trace | {"xaxis": f"x{suffix}", "yaxis": f"y{suffix}"} for trace in traces]

    def add_zero_line(self, number: int) -> None:
        suffix = _suffix(number)
        self.layout["shapes"].append(
            {"type": "line", "xref": f"x{suffix} domain", "yref": f"y{suffix}"}
            | {"x0": 0, "x1": 1, "y0": 0, "y1": 0}
            | {"line": {"color": MUTED, "width": 1, "dash": "dot"}}
        )

    def add_legend(self) -> None:
        """Show a legend of the traces so far, between the panels and the caption."""
        names = [trace["name"] for trace in self.data if trace.get("showlegend", "name" in trace)]
        widths = [46 + 13 * _LETTER_WIDTH * len(name) for name in names]
        # plotly sets entries that need several lines in columns as wide as the widest.
        in_a_line = len(names) if sum(widths) < self.area[0] else self.area[0] // max(widths)
        self.layout["showlegend"] = True
        self.layout["legend"] = {
            "orientation": "h",
            "x": 0,
            "y": (6 - self._below - self._spill) / self.area[1],
            "yanchor": "top",
            "traceorder": "reversed",
        }
        self._make_room(self._spill + 6 + 27 * int(-(-len(names) // max(in_a_line, 1))))

    def _make_room(self, spill: int) -> None:
        """Deepen the bottom margin, for a legend or the further lines of a long axis title."""
        more = max(spill - self._spill, 0)
        self._spill += more
        self.layout["height"] += more
        self.layout["margin"]["b"] += more
        self._caption["yshift"] = -self._below - self._spill

    def _text(self, text: str, x: float, y: float, **style: Any) -> Spec:
        place = {"x": x, "y": y, "xref": "paper", "yref": "paper", "xanchor": "left"}
        self.layout["annotations"].append(
            {"text": text, "showarrow": False, "align": "left"} | place | style
        )
        return self.layout["annotations"][-1]


def band(
    x: np.ndarray,
    lower: np.ndarray,
    upper: np.ndarray,
    name: str,
    colour: str = PALETTE[0],
    opacity: float = 0.25,
) -> Spec:
    """Return a shaded band over rising x, broken wherever a bound is NaN."""
    known = np.flatnonzero(np.isfinite(lower) & np.isfinite(upper))
    runs = np.split(known, np.flatnonzero(np.diff(known) > 1) + 1)
    red, green, blue = bytes.fromhex(colour[1:])
    shade = f"rgba({red},{green},{blue},{opacity})"
    # A lone point has no area to fill, so it shows as a thick stroke.
    lone = all(len(run) == 1 for run in runs)
    return {
        "type": "scatter",
        "mode": "lines",
        "x": np.concatenate([[*x[run], *x[run][::-1], np.nan] for run in runs]),
        "y": np.concatenate([[*lower[run], *upper[run][::-1], np.nan] for run in runs]),
        "fill": "toself",
        "fillcolor": shade,
        "line": {"width": 12 if lone else 0, "color": shade},
        "name": plain(name),
        "legendgroup": name,
        "hoverinfo": "skip",
    }


def line(x: np.ndarray, y: np.ndarray, name: str, colour: str = PALETTE[0]) -> Spec:
    """Return a line over rising x, with a marker at each point while they are few."""
    return {
        "type": "scatter",
        "mode": "lines+markers" if len(x) <= 25 else "lines",
        "x": x,
        "y": y,
        "line": {"color": colour, "width": 2},
        "marker": {"size": 4.5},
        "name": plain(name),
        "legendgroup": name,
    }


def dashed(
    x: np.ndarray, y: np.ndarray, name: str, colour: str = MUTED, dash: str = "dash"
) -> Spec:
    """Return a thin line to read others against. A lone point keeps its marker."""
    style = {"line": {"color": colour, "width": 1.5, "dash": dash}}
    return line(x, y, name) | style | ({"mode": "lines"} if len(x) > 1 else {})


def _suffix(number: int) -> str:
    return str(number + 1) if number else ""
