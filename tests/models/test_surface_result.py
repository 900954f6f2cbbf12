import pickle
import subprocess
import sys
from dataclasses import FrozenInstanceError, replace

import numpy as np
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from scipy import stats

import qqjax as qq
from qqjax.models.surface.cells import FLOAT_FIELDS
from tests.output.made_up import surface, with_a_failed_cell, with_a_sample


@pytest.mark.parametrize("copy", [lambda fit: fit, lambda fit: pickle.loads(pickle.dumps(fit))])
def test_a_result_cannot_be_changed_even_after_pickling(copy):
    original = with_a_sample().term("intercept")
    fit = copy(original)
    assert fit.focus == "intercept"
    assert_array_equal(fit.p_value, original.p_value)
    derived = ("status", "coefficient", "std_error", "p_value_adjusted", "failed_draws")
    for array in (*(getattr(fit, name) for name in (*FLOAT_FIELDS, *derived)), fit.sample.x):
        assert not array.flags.writeable
    with pytest.raises(FrozenInstanceError):
        fit.focus = "oil"


def test_changing_the_tidy_table_leaves_the_result_alone():
    fit = surface()
    table = fit.results
    table.loc[0, "coefficient"] = 99
    assert fit.results.loc[0, "coefficient"] == fit.coefficient[0, 0] != 99


def test_the_constructor_and_term_share_the_draws():
    strided = np.moveaxis(np.ones((5, 7, 2, 30)), -1, 0)
    fit = replace(surface(), draws=strided)
    assert np.shares_memory(fit.term("intercept").draws, strided)
    assert strided.flags.writeable


@pytest.mark.parametrize(("name", "position", "power"), [("oil", 1, 1), ("intercept", 0, 2 / 3)])
def test_inference_follows_the_term_in_focus(name, position, power):
    fit = surface(n_effective=40).term(name)
    error = fit.draws[..., position].std(axis=0, ddof=1)
    freedom = (3 * 40 * np.c_[np.minimum(fit.y_quantiles, 1 - fit.y_quantiles)]) ** power
    assert_array_equal(fit.coefficient, fit.params[..., position])
    assert_allclose(fit.std_error, error)
    assert_allclose(fit.p_value, 2 * stats.t.sf(np.abs(fit.coefficient / error), freedom))
    assert_allclose(fit.conf_int(0.9), stats.t.interval(0.9, freedom, fit.coefficient, error))


def test_an_unknown_term_gets_a_suggestion():
    with pytest.raises(ValueError, match="Did you mean 'intercept'"):
        surface().term("Intercept")


def test_a_contrast_takes_cells_and_ranges():
    fit = surface()
    contrast = fit.contrast((0.5, 0.125), (None, (0.7, 1)))
    difference = fit.draws[:, 2, 0, 1] - fit.draws[:, :, 5:, 1].mean(axis=(1, 2))
    assert_allclose(contrast.estimate, fit.coefficient[2, 0] - fit.coefficient[:, 5:].mean())
    assert_allclose(contrast.std_error, difference.std(ddof=1), rtol=0.02)
    with pytest.raises(TypeError, match="pair"):
        fit.contrast(0.1, 0.9)
    with pytest.raises(ValueError, match="none of the fitted"):
        fit.contrast((0.5, 0.1), (0.5, 0.5))


def test_without_draws_errors_are_nan_and_tests_say_to_refit():
    fit = surface(n_boot=0)
    assert np.isnan([fit.std_error, fit.p_value_adjusted, *fit.conf_int(uniform=True)]).all()
    with pytest.raises(ValueError, match="n_boot"):
        fit.test("zero")
    with pytest.raises(ValueError, match="n_boot"):
        fit.contrast((None, 0.25), (None, 0.5))


def test_from_arrays_copies_and_blanks_failed_cells():
    slope, draws = np.ones((1, 5)), np.random.default_rng(0).normal(size=(9, 1, 5))
    fit = qq.QQResult.from_arrays(
        slope, 0.5, [0.1, 0.3, 0.5, 0.7, 0.9], draws=draws, status=[[0, 1, 2, 3, 4]]
    )
    assert (slope == 1).all()
    slope[:] = 5
    assert fit.terms == ("x",)
    assert fit.status.tolist() == [
        ["ok", "too_few_observations", "singular", "not_converged", "degenerate"]
    ]
    assert_array_equal(fit.coefficient, [[1, np.nan, np.nan, np.nan, 1]])
    assert_array_equal(np.isfinite(fit.std_error), [[True, False, False, False, False]])


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"params": np.ones((3, 2))}, "params has shape"),
        ({"params": np.full((2, 3), np.inf)}, "finite"),
        ({"draws": np.ones((2, 3, 10))}, "draws has shape"),
        ({"status": np.full((2, 3), -1)}, "status holds -1"),
        ({"status": np.full((2, 3), "fine")}, "status holds 'fine'"),
        ({"params": np.full((2, 3), np.nan), "status": np.zeros((2, 3), int)}, "NaN"),
        ({"terms": ["a", "b"]}, "1 distinct names"),
        ({"x_values": [1, 2]}, "x_values has shape"),
    ],
)
def test_from_arrays_names_what_is_wrong(options, message):
    good = {"params": np.ones((2, 3)), "y_quantiles": [0.2, 0.8], "x_quantiles": [0.2, 0.5, 0.8]}
    with pytest.raises(ValueError, match=message):
        qq.QQResult.from_arrays(**good | options)


def test_the_tidy_table_starts_with_the_r_columns_and_theta_varies_fastest():
    table = surface().results
    first = "y_quantile x_quantile coefficient std_error t_value p_value r_squared method"
    assert list(table.columns[:8]) == first.split()
    assert_allclose(table.y_quantile[:6] * 6, [1, 2, 3, 4, 5, 1])
    assert_allclose(table.coefficient, table.y_quantile - 3 * table.x_quantile**2)


def test_statistics_leave_out_failed_cells():
    fit = with_a_failed_cell()
    slope, r_squared = (np.delete(array, 11) for array in (fit.coefficient, fit.r_squared))
    figures = (np.mean, np.median, np.min, np.max)
    expected = [*(f(slope) for f in figures), slope.std(ddof=1), *(f(r_squared) for f in figures)]
    table = qq.qq_statistics(fit)
    assert list(table.columns) == ["Statistic", "Value"]
    assert_allclose(table.Value, [*expected, np.sum(np.abs(fit.t_value) > 1.96), 35])


def test_a_matrix_is_labelled_with_theta_down():
    matrix = qq.qq_to_matrix(surface(), "rsquared")
    assert matrix.loc[0.5, 0.25] == 0.125
    assert (matrix.index.name, matrix.columns.name) == ("quantile of stocks", "quantile of oil")
    with pytest.raises(ValueError, match="Did you mean 'pvalue'"):
        qq.qq_to_matrix(surface(), "p_value")
    with pytest.raises(TypeError, match="DataFrame"):
        qq.qq_to_matrix(matrix)


def test_results_figures_and_the_report_do_not_import_jax():
    names = "qq.load, qq.qq_export, qq.qq_report, qq.plot_qq_correlation"
    code = f"import sys, qqjax as qq; {names}; sys.exit('jax' in sys.modules)"
    assert subprocess.run([sys.executable, "-c", code]).returncode == 0
