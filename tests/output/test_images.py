import struct
import sys

import pytest

import qqjax as qq
from tests.output.made_up import needs_browser, surface


@pytest.fixture(scope="module")
def figure():
    return qq.plot_qq_heatmap(surface(x_name="<b>R&D"))


@needs_browser
def test_a_png_has_print_resolution_and_says_so(figure, tmp_path):
    qq.save_figure(figure, tmp_path / "a.png")
    png = (tmp_path / "a.png").read_bytes()
    [width] = struct.unpack_from(">I", png, png.index(b"IHDR") + 4)
    [per_metre] = struct.unpack_from(">I", png, png.index(b"pHYs") + 4)
    assert width == pytest.approx(figure.layout.width / 96 * 300, abs=1)
    assert per_metre == 11811


@needs_browser
@pytest.mark.parametrize(
    ("name", "sign"), [("a.svg", b"Quantile of &lt;b&gt;R"), ("a.pdf", b"%PDF")]
)
def test_vector_formats_follow_the_suffix(figure, name, sign, tmp_path):
    qq.save_figure(figure, tmp_path / name)
    assert sign in (tmp_path / name).read_bytes().replace(b"&#60;", b"&lt;").replace(
        b"&#62;", b"&gt;"
    )


def test_without_kaleido_the_error_says_what_to_install(figure, tmp_path, monkeypatch):
    monkeypatch.setitem(sys.modules, "kaleido", None)
    with pytest.raises(ImportError, match="pip install"):
        qq.save_figure(figure, tmp_path / "a.png")
    assert not list(tmp_path.iterdir())


def test_without_a_browser_the_error_says_what_to_install(figure, tmp_path, monkeypatch):
    monkeypatch.setenv("BROWSER_PATH", str(tmp_path / "absent"))
    with pytest.raises(RuntimeError, match="apt install chromium"):
        qq.save_figure(figure, tmp_path / "a.png")
    assert not list(tmp_path.iterdir())
