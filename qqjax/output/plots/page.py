"""From a spec to the figure that a user asked for: at a width, and under their own labels."""

from collections.abc import Callable
from contextvars import ContextVar
from typing import TYPE_CHECKING, Any

from qqjax.inputs.options import whole_number
from qqjax.output.relabel import Labels, relabelled

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

Spec = dict[str, Any]

# A narrower figure is laid out at this width and then shrunk. At 340 px its type is 7 to 9 pt.
_LEAST_LAYOUT = 460
_LEAST_WIDTH = 240
_PIXELS = {
    "height",
    "l",
    "r",
    "t",
    "b",
    "len",
    "thickness",
    "yshift",
    "standoff",
    "xpad",
    "ticklen",
}

WIDTH: ContextVar[int | None] = ContextVar("width", default=None)  # for a `Canvas` to fill


def to_figure(spec: Spec) -> "Figure":
    """Return the plotly figure of a spec."""
    from plotly.graph_objects import Figure

    return Figure(spec)


def drawn(
    make: Callable[..., Spec], subject: Any, *options: Any, labels: Labels, width: int | None
) -> "Figure":
    """Return the figure of `make(subject, *options)`, with a user's `labels` and `width`."""
    return figures_at(width, lambda: {"": make(relabelled(subject, labels), *options)})[""]


def figures_at(width: int | None, make: Callable[[], dict[str, Spec]]) -> dict[str, "Figure"]:
    """Return the figures of the specs that `make` returns, each so many pixels wide."""
    layout = width and max(whole_number(width, "width", _LEAST_WIDTH), _LEAST_LAYOUT)
    token = WIDTH.set(layout)
    try:
        specs = make()
    finally:
        WIDTH.reset(token)
    factor = width / layout if width and layout else 1
    return {name: to_figure(_shrunk(spec, factor)) for name, spec in specs.items()}


def _shrunk(node: Any, factor: float, key: str = "", parent: str = "") -> Any:
    """Return a copy of a spec, with all that is measured in pixels times a factor."""
    if factor == 1:
        return node
    if isinstance(node, dict):
        return {name: _shrunk(item, factor, name, key) for name, item in node.items()}
    if isinstance(node, list):
        return [_shrunk(item, factor, key, parent) for item in node]
    if parent == "layout" and key in ("width", "height"):
        return round(node * factor)
    sized = key == "size" and parent.endswith(("font", "marker"))
    return node * factor if sized or key in _PIXELS else node
