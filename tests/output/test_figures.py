import html

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import qqjax as qq
from tests.output.made_up import surface, with_a_failed_cell

SURFACES = [qq.plot_qq_3d, qq.plot_qq_heatmap, qq.plot_qq_contour]


def limits(trace):
    return (trace.cmin, trace.cmax) if trace.type == "surface" else (trace.zmin, trace.zmax)


def colours(trace):
    return [colour for _, colour in trace.colorscale]


def captions(figure):
    return html.unescape(" ".join(a.text for a in figure.layout.annotations).replace("<br>", " "))


@pytest.mark.parametrize("plot", SURFACES)
def test_tau_runs_across_and_theta_up_even_for_an_unsorted_grid(plot):
    figure = plot(surface(y_quantiles=[0.9, 0.1, 0.5], x_quantiles=[0.3, 0.2, 0.8, 0.6]))
    trace = figure.data[0]
    assert (list(trace.x), list(trace.y)) == ([0.2, 0.3, 0.6, 0.8], [0.1, 0.5, 0.9])
    assert_allclose(trace.z, np.c_[trace.y] - 3 * trace.x**2)
    assert f"Estimate {0.1 - 3 * 0.8**2:.4g}" in trace.text[0][3]
    axes = figure.layout.scene if trace.type == "surface" else figure.layout
    assert axes.xaxis.title.text == "Quantile of oil (τ)"
    assert axes.yaxis.title.text == "Quantile of stocks (θ)"


@pytest.mark.parametrize("plot", SURFACES)
def test_any_type_and_term_is_drawn_with_gaps_for_failed_cells(plot):
    fit = with_a_failed_cell()
    assert_array_equal(plot(fit, "rsquared").data[0].z, fit.r_squared)
    assert_array_equal(plot(fit, "pvalue").data[0].z, fit.p_value)
    trace = plot(fit.term("intercept")).data[0]
    assert_array_equal(trace.z, fit.params[..., 0])
    assert np.isnan(trace.z[1, 4])
    assert "singular" in trace.text[1][4]
    assert np.isnan(plot(surface(status=np.full((5, 7), 1))).data[0].z).all()


@pytest.mark.parametrize("plot", SURFACES)
def test_the_scale_diverges_from_zero_only_when_signs_differ(plot):
    scales, mixed, positive = qq.qq_colorscales(), surface(), surface(shift=5)
    trace, largest = plot(mixed).data[0], np.abs(mixed.coefficient).max()
    assert (colours(trace), limits(trace)) == (scales["BlueRed"], (-largest, largest))
    trace = plot(positive).data[0]
    assert colours(trace) == scales["Viridis"]
    assert limits(trace) == (positive.coefficient.min(), positive.coefficient.max())


@pytest.mark.parametrize("name", ["Jet", "BlueRed", "Viridis", "Plasma", "Parula"])
def test_a_named_scale_is_used(name):
    trace = qq.plot_qq_heatmap(surface(), "coefficient", name).data[0]
    assert colours(trace) == qq.qq_colorscales()[name]


def test_colour_limits_resist_a_wild_cell_say_so_and_can_be_set():
    slope = np.random.default_rng(0).uniform(-1, 1, (19, 19))
    slope[0, 3] = 40
    fit = qq.QQResult.from_arrays(slope)
    figure = qq.plot_qq_heatmap(fit)
    assert 0.9 < figure.data[0].zmax < 1
    assert figure.data[0].z[0, 3] == 40
    assert (0.2, 0.05) in zip(figure.data[1].x, figure.data[1].y, strict=True)
    assert "beyond the colour scale (triangles), up to 40" in captions(figure)
    for plot in SURFACES:
        trace = plot(fit, limits=(-1, 3)).data[0]
        assert limits(trace) == (-1, 3)
        assert trace.colorscale[5] == (0.25, "#f7f7f7")  # white stays at zero


def test_p_values_are_binned():
    trace = qq.plot_qq_heatmap(surface(), "pvalue").data[0]
    assert len(set(colours(trace))) == 4
    edges = sorted({round(place * trace.zmax, 6) for place, _ in trace.colorscale})
    assert edges[1:-1] == list(trace.colorbar.tickvals) == [0.01, 0.05, 0.1]


def test_a_significant_region_is_outlined_and_cells_without_errors_are_crossed():
    slope = np.zeros((19, 19))
    slope[:6, 13:] = 0.8
    draws = slope + np.random.default_rng(0).normal(size=(200, 19, 19))
    draws[:, 18, 0] = 0
    figure = qq.plot_qq_heatmap(qq.QQResult.from_arrays(slope, draws=draws))
    [outline, *_] = (trace for trace in figure.data[1:] if trace.mode == "lines")
    ends = [bound(own) for own in (outline.x, outline.y) for bound in (np.nanmin, np.nanmax)]
    assert_allclose(ends, [0.675, 0.975, 0.025, 0.325], atol=0.015)
    assert (list(figure.data[-1].x), list(figure.data[-1].y)) == ([0.05], [0.95])
    assert "Crosses mark cells without errors" in captions(figure)


def test_labels_rename_variables_and_groups_and_a_slip_is_named():
    labels = {"oil": "Oil return (%)", "us": "United States"}
    figure = qq.plot_qq_side_by_side({"us": surface(), "uk": surface()}, labels=labels)
    assert figure.layout.xaxis.title.text == "Quantile of Oil return (%) (τ)"
    assert "United States" in captions(figure)
    with pytest.raises(ValueError, match="Did you mean 'oil'"):
        qq.plot_qq_3d(surface(), labels={"oill": "Oil"})


def test_a_narrow_figure_moves_its_panels_to_more_rows_and_keeps_legible_type():
    fits = dict.fromkeys("abc", surface())
    wide, narrow = (qq.plot_qq_side_by_side(fits, width=width).layout for width in (900, 340))
    assert (wide.width, narrow.width) == (900, 340)
    assert wide.yaxis3.domain == wide.yaxis.domain
    assert narrow.yaxis3.domain[1] < narrow.yaxis.domain[0]
    assert 9 < narrow.template.layout.font.size < wide.template.layout.font.size == 13


def test_several_surfaces_in_three_dimensions_share_their_scales():
    figure = qq.plot_qq_3d({"a": surface(), "b": surface(shift=5)})
    assert [trace.scene for trace in figure.data] == ["scene", "scene2"]
    assert limits(figure.data[0]) == limits(figure.data[1])
    assert figure.layout.scene.zaxis.range == figure.layout.scene2.zaxis.range


def test_hover_gives_the_interval_and_both_p_values():
    fit = surface()
    lower, upper = (bound[0, 1] for bound in fit.conf_int())
    text = qq.plot_qq_heatmap(fit).data[0].text[0][1]
    assert f"{lower:.4g} to {upper:.4g}" in text
    assert f"{fit.p_value[0, 1]:.3g} (adjusted {fit.p_value_adjusted[0, 1]:.3g})" in text


@pytest.mark.parametrize(
    ("options", "attribute", "words"),
    [
        ({}, "p_value_adjusted", "family-wise"),
        ({"significance": "pointwise"}, "p_value", "pointwise"),
    ],
)
def test_dots_mark_the_cells_that_the_caption_says(options, attribute, words):
    fit = surface()
    assert ((fit.p_value < 0.05) != (fit.p_value_adjusted < 0.05)).any()
    figure = qq.plot_qq_heatmap(fit, **options)
    marked = fit.results.query(f"{attribute} < 0.05")
    dots = figure.data[1]
    assert set(zip(dots.x, dots.y, strict=True)) == set(
        zip(marked.x_quantile, marked.y_quantile, strict=True)
    )
    assert words in captions(figure)


def test_marks_are_left_off_on_request_without_draws_and_on_r_squared():
    for figure in (
        qq.plot_qq_heatmap(surface(), significance=None),
        qq.plot_qq_heatmap(surface(n_boot=0)),
        qq.plot_qq_heatmap(surface(), "rsquared"),
    ):
        assert (len(figure.data), captions(figure)) == (1, "")


def test_on_a_fine_grid_a_line_encloses_the_significant_cells():
    levels, slope = np.arange(1, 100) / 100, np.zeros((99, 99))
    slope[9:20, 59:90] = 50
    draws = slope + np.random.default_rng(0).normal(size=(30, 99, 99))
    figure = qq.plot_qq_heatmap(qq.QQResult.from_arrays(slope, levels, levels, draws=draws))
    x, y = figure.data[1].x, figure.data[1].y
    assert_allclose([np.nanmin(x), np.nanmax(x)], [0.595, 0.905])
    assert_allclose([np.nanmin(y), np.nanmax(y)], [0.095, 0.205])
    assert_allclose(np.nansum(np.hypot(np.diff(x), np.diff(y))), 2 * (0.31 + 0.11))


def test_the_camera_stands_over_the_lowest_corner():
    eye = qq.plot_qq_3d(surface()).layout.scene.camera.eye
    assert eye.x > 0 > eye.y


def test_contour_labels_can_be_switched_off():
    assert qq.plot_qq_contour(surface()).data[0].contours.showlabels
    assert not qq.plot_qq_contour(surface(), show_labels=False).data[0].contours.showlabels


def test_slices_show_a_row_or_a_column_inside_its_two_bands():
    fit = surface()
    figure = qq.plot_qq_slices(fit, y_quantiles=0.5, x_quantiles=[0.25], level=0.9)
    for traces, cut in ((figure.data[:3], np.s_[2]), (figure.data[3:], np.s_[:, 1])):
        assert_array_equal(traces[2].y, fit.coefficient[cut])
        for trace, uniform in zip(traces[:2], (True, False), strict=True):
            lower, upper = fit.conf_int(0.9, uniform)
            assert_array_equal(trace.y[:-1], [*lower[cut], *upper[cut][::-1]])


def test_a_band_is_broken_at_a_failed_cell():
    band = qq.plot_qq_slices(with_a_failed_cell(), y_quantiles=1 / 3).data[0]
    assert_array_equal(band.x * 8, [1, 2, 3, 4, 4, 3, 2, 1, np.nan, 6, 7, 7, 6, np.nan])


def test_side_by_side_results_share_one_scale():
    fits = {0.05: surface(shift=5), "<wide>": surface(3, 3, shift=9)}
    figure = qq.plot_qq_side_by_side(fits)
    maps = [trace for trace in figure.data if trace.type == "heatmap"]
    assert {limits(trace) for trace in maps} == {
        (fits[0.05].coefficient.min(), fits["<wide>"].coefficient.max())
    }
    assert [(trace.xaxis, trace.showscale) for trace in maps] == [("x", True), ("x2", False)]
    assert {"0.05", "&lt;wide&gt;"} <= {note.text for note in figure.layout.annotations}


def test_the_correlation_map_is_that_of_the_indicators_of_aligned_rows():
    rng = np.random.default_rng(0)
    x = pd.Series(rng.integers(0, 12, 300).astype(float))
    y = (x - 4) ** 2 + rng.normal(size=300)
    levels = [0.1, 0.4, 0.8]
    expected = [
        [np.corrcoef(y <= y.quantile(theta), x <= x.quantile(tau))[0, 1] for tau in levels]
        for theta in levels
    ]
    assert_allclose(qq.plot_qq_correlation(y[::-1], x, levels).data[0].z, expected)
    assert np.isnan(qq.plot_qq_correlation(y, x, [0.5, 0.99]).data[0].z[:, 1]).all()


@pytest.mark.parametrize(
    ("draw", "message"),
    [
        (lambda: qq.plot_qq_3d(surface(rows=1)), "at least two"),
        (lambda: qq.plot_qq_heatmap(surface(n_boot=0), "pvalue"), "n_boot"),
        (lambda: qq.plot_qq_heatmap(surface(), colorscale="viridis"), "Did you mean 'Viridis'"),
        (lambda: qq.plot_qq_heatmap(surface(), significance="all"), "familywise"),
        (lambda: qq.plot_qq_heatmap(surface(), alpha=5), "alpha"),
        (lambda: qq.plot_qq_slices(surface(), x_quantiles=0.3), "none of the fitted"),
        (lambda: qq.plot_qq_side_by_side({}), "empty"),
    ],
)
def test_bad_requests_name_their_cause(draw, message):
    with pytest.raises(ValueError, match=message):
        draw()
