"""Colour scales, and the range of values that they cover."""

from collections.abc import Sequence
from typing import Any, NamedTuple

import numpy as np

from qqjax.inputs.options import choice
from qqjax.output.plots.style import INK, Spec, wrapped

Colorscale = str | Sequence[Any]
Limits = tuple[float, float] | None

_SCALES = {
    name: [f"#{colour}" for colour in colours.split()]
    for name, colours in {
        "Jet": "000083 0000ff 0080ff 00ffff 80ff80 ffff00 ff8000 ff0000 800000",
        # ColorBrewer's RdBu, reversed so that red is positive.
        "BlueRed": "053061 2166ac 4393c3 92c5de d1e5f0 f7f7f7 fddbc7 f4a582 d6604d b2182b 67001f",
        "Viridis": "440154 482878 3e4989 31688e 26828e 1f9e89 35b779 6ece58 b5de2b fde725",
        "Plasma": "0d0887 46039f 7201a8 9c179e bd3786 d8576b ed7953 fb9f3a fdca26 f0f921",
        # Close to the default of MATLAB, in which many published surfaces were drawn.
        "Parula": "352a87 0f5cdd 1481d6 06a4ca 2eb7a4 87bf77 d1bb59 fec832 f9fb0e",
    }.items()
}
_P_EDGES = 0, 0.01, 0.05, 0.1, 0.15  # the last bin holds all larger p-values
_P_COLOURS = "#08519c", "#4292c6", "#c6dbef", "#fafafa"
_OUTER = 0.025  # the share of cells at each end that may lie beyond the scale
_WILD = 0.2  # and they do, if the last is further than this share of the rest's range


class Colours(NamedTuple):
    """A colour scale, and the values at its two ends."""

    stops: list[list[Any]]
    low: float
    high: float
    binned: bool = False

    def beyond(self, values: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Mark the values below the scale, and those above it."""
        return values < self.low, (values > self.high) & (not self.binned)

    def caption(self, values: np.ndarray, marks: str = "") -> str:
        """Return a sentence on what the scale clips, or "" if it clips nothing."""
        below, above = self.beyond(values)
        if not (count := np.count_nonzero(below | above)):
            return ""
        ends = [f"down to {np.nanmin(values):.3g}"] * bool(below.any())
        ends += [f"up to {np.nanmax(values):.3g}"] * bool(above.any())
        cells = "1 cell lies" if count == 1 else f"{count:,} cells lie"
        return f"{cells} beyond the colour scale{marks}, {' and '.join(ends)}."

    def bar(self, title: str, pixels: float) -> Spec:
        """Return a slim colour bar that is so many pixels tall."""
        return (
            {
                "title": {
                    "text": wrapped(title, pixels, 13),
                    "side": "right",
                    "font": {"size": 13},
                },
                "thickness": 14,
                "lenmode": "pixels",
                "len": pixels,
                "x": 1,
                "xpad": 10,
                "ypad": 0,
                "outlinecolor": INK,
                "outlinewidth": 0.6,
                "ticks": "outside",
                "ticklen": 3,
                "ticksuffix": " ",  # keeps the title clear of the numbers
                "exponentformat": "power",
            }
            | ({"tickvals": _P_EDGES[1:-1]} if self.binned else {})
        )


def qq_colorscales() -> dict[str, list[str]]:
    """Return the named colour scales, each as its colours from low to high.

    The default of the plots, "auto", is BlueRed centred on zero when the values differ in sign, and
    otherwise Viridis.
    """
    return {name: list(scale) for name, scale in _SCALES.items()}


def colours_for(
    values: np.ndarray, colorscale: Colorscale, limits: Limits = None, kind: str = ""
) -> Colours:
    """Return the scale for some values.

    Unless the user sets a scale, those of the `kind` "probability" fall into bins, and those of
    "signed" diverge from zero even if they have one sign.
    """
    probability = kind == "probability"
    name = (
        choice(colorscale, "colorscale", ("auto", *_SCALES)) if isinstance(colorscale, str) else ""
    )
    if probability and name == "auto" and limits is None:
        edges = np.repeat(_P_EDGES, 2)[1:-1] / _P_EDGES[-1]
        stops = [[edge, _P_COLOURS[place // 2]] for place, edge in enumerate(edges.tolist())]
        return Colours(stops, 0, _P_EDGES[-1], binned=True)
    low, high = _checked(limits) if limits is not None else (0, 1) if probability else _bulk(values)
    if kind == "signed" and name == "auto" and limits is None:
        low, high = min(low, -high), max(high, -low)
    if name == "auto":
        name = "BlueRed" if low < 0 < high else "Viridis"
    stops = _stops(_SCALES[name] if name else colorscale)
    if name == "BlueRed" and low < 0 < high:
        reach = max(-low, high)
        if limits is None:
            return Colours(stops, -reach, reach)
        # White stays at zero, wherever the user's limits put that.
        places = np.interp([place for place, _ in stops], [0, 0.5, 1], [0, low / (low - high), 1])
        stops = [[place, colour] for place, (_, colour) in zip(places.tolist(), stops, strict=True)]
    return Colours(stops, low, high)


def _checked(limits: Any) -> tuple[float, float]:
    ends = np.asarray(limits)
    if ends.shape != (2,) or ends.dtype.kind not in "iuf" or not 0 < ends[1] - ends[0] < np.inf:
        raise ValueError(f"limits must be two numbers, the lower first, not {limits!r}.")
    return float(ends[0]), float(ends[1])


def _bulk(values: np.ndarray) -> tuple[float, float]:
    """Return the range of the values, less the few at either end that would wash out the rest."""
    known = np.sort(values[np.isfinite(values)])
    if outer := int(_OUTER * len(known)):
        low, high = known[outer], known[-1 - outer]
        if slack := _WILD * (high - low):
            low = known[0] if known[0] >= low - slack else low
            known = known.clip(low, known[-1] if known[-1] <= high + slack else high)
    return value_range(known)


def value_range(values: np.ndarray) -> tuple[float, float]:
    """Return the least and greatest value, or a range round them when they do not differ."""
    known = values[np.isfinite(values)]
    low, high = (float(known.min()), float(known.max())) if known.size else (0.0, 1.0)
    # Without this, a surface that is flat but for rounding would show the whole scale.
    if high - low <= 1e-9 * abs(high):
        margin = 0.05 * abs(high) or 1.0
        low, high = low - margin, high + margin
    return low, high


def _stops(scale: Any) -> list[list[Any]]:
    if not isinstance(scale, Sequence) or len(scale) < 2:
        raise TypeError(f"colorscale must be a name or a list of colours, not {scale!r}.")
    if all(isinstance(colour, str) for colour in scale):
        return [[place / (len(scale) - 1), colour] for place, colour in enumerate(scale)]
    return [list(stop) for stop in scale]
