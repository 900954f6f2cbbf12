"""Every registered kind of result goes through every output."""

import pickle
import re
import shutil
import subprocess
import warnings
from functools import cache

import numpy as np
import openpyxl
import pandas as pd
import pytest

import qqjax as qq
from qqjax import registry
from scripts import write_stub
from tests.output.made_up import table

Y, X = "R&D_% <b>$a$", "=SUM(A1)"
GRID = {"y_quantiles": (0.1, 0.5, 0.9), "x_quantiles": (0.25, 0.75), "n_boot": 64}
DATA = table().rename(columns={"stocks": Y, "oil": X})

# One line for each kind of result.
EXAMPLES = {
    "QQResult": lambda: qq.qq_regression(Y, X, DATA, lags=1, **GRID),
    "Validation": lambda: qq.qq_validation(example("QQResult")),
    "BandwidthSensitivity": lambda: qq.bandwidth_sensitivity(example("QQResult"), [0.2, 0.3]),
    "GroupResults": lambda: qq.qq_by_group(Y, X, DATA, pd.cut(DATA.vix.rank(), 2), **GRID),
    "QuantileResult": lambda: qq.quantile_regression(Y, [X, "vix"], DATA, quantiles=[0.25, 0.5]),
    "WinsorizedResult": lambda: qq.winsorized_regression(Y, X, DATA, n_boot=64),
    "Comparison": lambda: qq.compare_estimators(Y, X, DATA, n_boot=64),
    "CrossQuantilogram": lambda: qq.cross_quantilogram(Y, X, DATA, lags=2, **GRID),
    "Validations": lambda: qq.qq_validation(example("GroupResults")),
    "Description": lambda: qq.describe(DATA),
    "Causality": lambda: qq.quantile_causality(Y, X, DATA, quantiles=[0.25, 0.5], n_boot=64),
    "RollingResults": lambda: qq.qq_rolling(Y, X, DATA, 150, 10, **GRID),
    "Connectedness": lambda: qq.quantile_connectedness(DATA[[Y, X, "vix"]], window=190, n_shifts=9),
    "QQConnectedness": lambda: qq.qq_connectedness(Y, X, DATA, n_shifts=9),
    "ModelResults": lambda: qq.fit_models(qq.quantile_regression, [Y, "vix"], X, DATA, n_boot=64),
}
# Results of the same kinds that are made in other ways.
OTHERS = {
    "denoised": lambda: example("QQResult").denoised(),
    "series": lambda: qq.qq_by_series([Y, "vix"], X, DATA, **GRID),
    "difference": lambda: example("series").difference(Y, "vix"),
    "scales": lambda: qq.qq_by_scale(Y, X, DATA, 3, **GRID),
    "fixed effects": lambda: qq.qq_regression(Y, X, DATA, fixed_effects=DATA.index.month, **GRID),
}
KINDS = [
    name
    for name in registry.MODULES
    if name[0].isupper() and name != "Result" and issubclass(registry.find(name), qq.Result)
]


@cache
def example(kind):
    with warnings.catch_warnings(action="ignore", category=qq.QQWarning):
        return (EXAMPLES | OTHERS)[kind]()


def outputs(result, folder):
    """Write every output, and return the text of those that are text."""
    folder.mkdir()
    for suffix in ("csv", "parquet", "xlsx", "tex"):
        qq.qq_export(result, folder / f"out.{suffix}")
    qq.qq_report(result, folder / "out.html")
    return {
        suffix: (folder / f"out.{suffix}").read_text("utf-8") for suffix in ("csv", "tex", "html")
    }


@pytest.mark.parametrize("kind", [*KINDS, *OTHERS])
def test_a_result_is_saved_loaded_exported_and_reported(kind, tmp_path):
    result = example(kind)
    assert kind in OTHERS or type(result) is getattr(qq, kind)
    result.save(tmp_path / "saved")
    loaded = qq.load(tmp_path / "saved")
    for copy in (loaded, pickle.loads(pickle.dumps(loaded))):
        assert type(copy) is type(result)
        assert str(copy) == str(result)
        pd.testing.assert_frame_equal(copy.results, result.results, rtol=1e-10)
    texts = outputs(result, tmp_path / "first")
    assert outputs(loaded, tmp_path / "second")["tex"] == texts["tex"]

    numbers = result.results.select_dtypes("float")
    for read, suffix in ((pd.read_csv, "csv"), (pd.read_parquet, "parquet")):
        np.testing.assert_allclose(read(tmp_path / f"first/out.{suffix}")[numbers.columns], numbers)
    book = tmp_path / "first/out.xlsx"
    sheet = pd.read_excel(book, "results", engine="openpyxl")
    np.testing.assert_allclose(sheet[numbers.columns], numbers)
    assert all(c.data_type != "f" for s in openpyxl.load_workbook(book) for row in s for c in row)
    assert not re.search(r"(^|,)=", texts["csv"], re.MULTILINE)
    assert Y not in texts["html"]
    assert not any(repr(value) in texts["html"] for value in DATA[X].tolist()[5:25])
    narrow = result.figures(labels={X: "Oil", "vix": "VIX"}, width=340)
    assert {figure.layout.width for figure in narrow.values()} == {340}
    assert not any("SUM(A1)" in figure.to_json() for figure in narrow.values())

    if shutil.which("pdflatex"):
        start = r"\documentclass{article}\usepackage{booktabs}\begin{document}"
        (tmp_path / "paper.tex").write_text(rf"{start}{texts['tex']}\end{{document}}", "utf-8")
        command = ["pdflatex", "-halt-on-error", "-draftmode", "-interaction=nonstopmode", "paper"]
        run = subprocess.run(
            command, cwd=tmp_path, capture_output=True, text=True, errors="replace"
        )
        assert run.returncode == 0, run.stdout[-2000:]
        assert not re.findall("Overfull.*|Float too large.*", run.stdout)


@pytest.mark.parametrize("kind", [*KINDS, *OTHERS])
def test_to_xarray_holds_every_row_of_results_at_its_labels(kind):
    result = example(kind)
    frame, dataset = result.results, result.to_xarray()
    axis_names = [name for name in result.axes if name in frame]
    assert np.prod([dataset.sizes[name] for name in axis_names]) == len(frame)
    for row in frame.iloc[[0, len(frame) // 3, -1]].to_dict("records"):
        cell = dataset.sel({name: row[name] for name in axis_names})
        for column in frame.select_dtypes("float"):
            np.testing.assert_array_equal(cell[column], row[column])


def test_to_xarray_has_the_axis_order_of_the_arrays():
    fit = example("QQResult")
    dataset = fit.to_xarray()
    assert dataset.draws.dims == ("draw", "y_quantile", "x_quantile")
    np.testing.assert_array_equal(dataset.coefficient, fit.coefficient)
    np.testing.assert_allclose(dataset.draws.std("draw", ddof=1), fit.std_error)


def test_the_journal_table_has_terms_down_quantiles_across_and_ols_beside():
    engel = qq.datasets.engel()
    fit = qq.quantile_regression("foodexp ~ income", engel, quantiles=[0.25, 0.5], n_boot=2000)
    rows, note = fit.tables("pointwise")[0].text(3)
    assert rows[0] == ("", "θ = 0.25", "θ = 0.5", "OLS")
    assert rows[3] == ("income", "0.474***", "0.560***", "0.485***")
    assert "2,000 draws" in note
    # A pairs bootstrap of least squares estimates White's error.
    x = engel.income - engel.income.mean()
    residuals = engel.foodexp - engel.foodexp.mean() - 0.48518 * x
    white = np.sqrt((x**2 * residuals**2).sum()) / (x**2).sum()
    assert float(rows[4][3].strip("()")) == pytest.approx(white, rel=0.15)


def test_a_loaded_linear_model_predicts_from_its_terms(tmp_path):
    fit = qq.quantile_regression("foodexp ~ log(income)", qq.datasets.engel(), n_boot=0)
    fit.save(tmp_path / "fit")
    loaded = qq.load(tmp_path / "fit")
    expected = fit.predict({"income": [900.0]})
    np.testing.assert_allclose(loaded.predict({"log(income)": [np.log(900)]}), expected)
    with pytest.raises(ValueError, match=r"lack 'log\(income\)'"):
        loaded.predict({"income": [900.0]})


def test_the_stub_lists_the_names_of_the_registry():
    assert write_stub.PATH.read_text() == write_stub.stub()
