import re
import shutil
import subprocess
from dataclasses import replace

import numpy as np
import openpyxl
import pandas as pd
import pytest
import python_calamine
from numpy.testing import assert_allclose

import qqjax as qq
from tests.output.made_up import AWKWARD_NAMES, surface, with_a_failed_cell


def test_csv_and_parquet_hold_the_tidy_table_to_the_last_bit(tmp_path):
    fit = with_a_failed_cell()
    qq.qq_export(fit, tmp_path / "a.CSV")
    qq.qq_export(fit, tmp_path / "a.parquet")
    from_csv = pd.read_csv(tmp_path / "a.CSV", engine="pyarrow")
    for table in (from_csv, pd.read_parquet(tmp_path / "a.parquet")):
        pd.testing.assert_frame_equal(table, fit.results, check_exact=True)


def test_digits_round_the_estimates_but_not_the_quantiles(tmp_path):
    qq.qq_export(surface(), tmp_path / "a.csv", digits=1)
    assert pd.read_csv(tmp_path / "a.csv").loc[2, ["x_quantile", "coefficient"]].tolist() == [
        0.125,
        0.5,
    ]


def test_an_unknown_suffix_writes_nothing(tmp_path):
    with pytest.raises(ValueError, match=r"\.csv, \.xlsx"):
        qq.qq_export(surface(), tmp_path / "a.txt")
    assert not list(tmp_path.iterdir())


def test_a_workbook_has_a_sheet_for_each_matrix(tmp_path):
    fit = with_a_failed_cell()
    qq.qq_export(fit, tmp_path / "a.xlsx")
    sheets = pd.read_excel(tmp_path / "a.xlsx", sheet_name=None, index_col=0, engine="openpyxl")
    for name in ("coefficient", "std_error", "t_value", "p_value", "p_value_adjusted", "r_squared"):
        assert_allclose(sheets[name], getattr(fit, name), rtol=1e-15)
    assert_allclose(sheets["coefficient"].index, fit.y_quantiles)
    assert list(sheets["coefficient"].columns) == list(fit.x_quantiles)
    assert sheets["status"].iloc[1, 4] == "singular"


def test_a_carriage_return_in_a_name_adds_no_row(tmp_path):
    qq.qq_export(surface(x_name="oil\rprice"), tmp_path / "a.csv")
    assert pd.read_csv(tmp_path / "a.csv").term.tolist() == ["oil price"] * 35


def test_names_are_not_formulas_in_a_spreadsheet(tmp_path):
    fit = surface(y_name="bell\a", x_name="=SUM(A1)")
    qq.qq_export(fit, tmp_path / "a.xlsx")
    cells = [c for sheet in openpyxl.load_workbook(tmp_path / "a.xlsx") for r in sheet for c in r]
    assert {cell.data_type for cell in cells if cell.value == "=SUM(A1)"} == {"s"}
    qq.qq_export(fit, tmp_path / "a.csv")
    assert set(pd.read_csv(tmp_path / "a.csv").term) == {"'=SUM(A1)"}


def test_csv_starts_with_a_byte_order_mark(tmp_path):
    qq.qq_export(surface(x_name="Türkiye"), tmp_path / "a.csv")
    assert (tmp_path / "a.csv").read_bytes().startswith(b"\xef\xbb\xbfy_quantile,")
    assert set(qq.read_table(tmp_path / "a.csv").term) == {"Türkiye"}


@pytest.mark.parametrize(
    ("label", "expected"),
    [
        ("a\ufffeb\uffff", "a\ufffdb\ufffd"),
        ("_x0041_x0042_", "_x0041_x0042_"),
        (2**53 + 1, "9007199254740993"),
        (10**14 + 1, 10**14 + 1),
    ],
)
def test_workbook_label_round_trips(label, expected, tmp_path):
    data = qq.datasets.simulate(n=200).data.assign(group=[label, type(label)(1)] * 100)
    fits = qq.qq_by_group("y", "x", data, "group", y_quantiles=0.5, x_quantiles=0.5, n_boot=0)
    qq.qq_export(fits, tmp_path / "a.xlsx")
    # calamine decodes _xHHHH_ escapes as Excel does, and openpyxl rejects invalid XML.
    openpyxl.load_workbook(tmp_path / "a.xlsx")
    sheet = python_calamine.load_workbook(tmp_path / "a.xlsx").get_sheet_by_name(
        "results", load_merged_cells=False
    )
    assert expected in [row[0] for row in sheet.to_python()]


def latex(fit, folder, **options):
    qq.qq_export(fit, folder / "table.tex", **options)
    return (folder / "table.tex").read_text("utf-8")


@pytest.mark.parametrize(
    ("significance", "attribute", "words"),
    [("familywise", "p_value_adjusted", "Romano"), ("pointwise", "p_value", "not adjusted")],
)
def test_latex_stars_follow_the_p_values_that_its_note_names(
    significance, attribute, words, tmp_path
):
    fit = surface()
    text = latex(fit, tmp_path, significance=significance).split("means over regions")[0]
    cells = re.findall(r"& \$(-?[\d.]+)\$(?:\\rlap\{\$\^\{(\*+))?", text)
    p_value = getattr(fit, attribute).ravel()
    assert_allclose([float(number) for number, _ in cells], fit.coefficient.ravel(), atol=5e-4)
    assert [len(stars) for _, stars in cells] == list(3 - np.digitize(p_value, [0.01, 0.05, 0.1]))
    assert words in text


def test_latex_takes_a_power_of_ten_out_of_tiny_estimates(tmp_path):
    fit = surface(n_boot=0)
    text = latex(replace(fit, params=fit.params * 1e-8), tmp_path)
    assert "units of $10^{-9}$" in text
    assert f"${fit.coefficient[0, 0] * 10:.3f}$" in text


@pytest.mark.skipif(not shutil.which("pdflatex"), reason="pdflatex is not installed")
def test_latex_compiles_and_fits_the_page_whatever_the_names_and_the_grid(tmp_path):
    letters = [*map(chr, range(33, 0x250)), *map(chr, range(0x391, 0x3CA))]
    fits = [surface(19, 19), surface(60, 40, n_boot=20)]
    fits += [surface(1, 1, n_boot=0, x_name=" ".join(letters[start::8])) for start in range(8)]
    fits += [with_a_failed_cell(x_name=name, shift=-500) for name in AWKWARD_NAMES]
    body = "\\clearpage\n".join(latex(fit, tmp_path) for fit in fits)
    document = (
        rf"\documentclass{{article}}\usepackage{{booktabs}}\begin{{document}}{body}\end{{document}}"
    )
    (tmp_path / "paper.tex").write_text(document, "utf-8")
    command = ["pdflatex", "-halt-on-error", "-draftmode", "-interaction=nonstopmode", "paper.tex"]
    run = subprocess.run(command, cwd=tmp_path, capture_output=True, text=True, errors="replace")
    assert run.returncode == 0, run.stdout[-2000:]
    assert not re.findall("Overfull.*|Float too large.*", run.stdout)
    assert r"R\&D\_\%" in body
