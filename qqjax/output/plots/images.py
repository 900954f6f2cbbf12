"""Figures as image files for print."""

import struct
import zlib
from os import PathLike
from typing import TYPE_CHECKING

from qqjax.inputs.options import whole_number
from qqjax.output.files import replacing, suffix_of

if TYPE_CHECKING:
    from plotly.graph_objects import Figure

_CSS_DPI = 96
_PNG_HEADER_BYTES = 33  # the signature and the IHDR chunk


def save_figure(figure: "Figure", path: str | PathLike[str], *, dpi: int = 300) -> None:
    """Write a figure as .png, .svg or .pdf, at the size of its layout (96 pixels to the inch).

    This needs the `images` extra and Chrome or Chromium, and uses no network.

    Args:
        figure: Any plotly figure.
        path: The file, whose suffix picks the format.
        dpi: The resolution of a PNG. A 3-D surface is a bitmap in any format, so its SVG or PDF
            is enlarged by dpi / 96, and has that resolution when scaled back.
    """
    suffix = suffix_of(path, (".png", ".svg", ".pdf"))
    dpi = whole_number(dpi, "dpi", 1)
    if not hasattr(figure, "to_plotly_json"):
        raise TypeError(f"figure must be a plotly Figure, not a {type(figure).__name__}.")
    with replacing(path) as file:
        image = _render(figure, suffix[1:], dpi)
        file.write(_with_resolution(image, dpi) if suffix == ".png" else image)


def _render(figure: "Figure", format: str, dpi: int) -> bytes:
    try:
        from kaleido import calc_fig_sync
        from kaleido.errors import ChromeNotFoundError
    except ImportError as error:
        raise ImportError(
            'Saving an image needs kaleido 1.0 or later. Install it: pip install "kaleido>=1"'
        ) from error
    raster = format == "png" or any(trace.type == "surface" for trace in figure.data)
    options = {
        "format": format,
        "width": figure.layout.width or 700,
        "height": figure.layout.height or 500,
        "scale": dpi / _CSS_DPI if raster else 1,
    }
    try:
        # By default kaleido fetches MathJax from the web, and no figure of ours uses it.
        return calc_fig_sync(figure.to_dict(), opts=options, kopts={"mathjax": False})
    except ChromeNotFoundError as error:
        raise RuntimeError(
            "Saving an image needs Chrome or Chromium, and neither was found. Install one (on "
            "Debian: apt install chromium), or run: plotly_get_chrome"
        ) from error


def _with_resolution(png: bytes, dpi: int) -> bytes:
    """Record the resolution in the file, where publishers' checks look for it."""
    per_metre = round(dpi / 0.0254)
    chunk = b"pHYs" + struct.pack(">IIB", per_metre, per_metre, 1)
    framed = struct.pack(">I", len(chunk) - 4) + chunk + struct.pack(">I", zlib.crc32(chunk))
    return png[:_PNG_HEADER_BYTES] + framed + png[_PNG_HEADER_BYTES:]
