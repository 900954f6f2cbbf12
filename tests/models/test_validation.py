import numpy as np
import pytest
from numpy.testing import assert_allclose

import qqjax as qq
from tests.models.linear_oracle import DRAWS, LEVELS

DATA = qq.datasets.oil_and_stocks()[:250]


@pytest.fixture(scope="module")
def fit():
    grids = {"y_quantiles": LEVELS, "x_quantiles": LEVELS}
    return qq.qq_regression("stock_return", "oil_change", DATA, n_boot=DRAWS, seed=4, **grids)


def test_the_table_pairs_the_average_with_quantile_regression_draw_by_draw(fit):
    options = {"n_boot": DRAWS, "seed": 4, "block_length": fit.settings.block_length}
    linear = qq.quantile_regression("stock_return ~ oil_change", DATA, quantiles=LEVELS, **options)
    table = qq.qq_validation(fit).results
    assert_allclose(table.qq_slope, fit.coefficient.mean(axis=1))
    assert_allclose(table.qr_slope, linear.params[:, 1])
    assert_allclose(table.qr_lower, linear.conf_int()[0][:, 1])
    differences = fit.draws[..., 1].mean(axis=2) - linear.draws[..., 1]
    assert_allclose(table.difference_std_error, differences.std(axis=0, ddof=1))
    assert (table.difference_std_error < np.hypot(table.qq_std_error, table.qr_std_error)).all()


def test_the_plot_draws_both_curves_and_their_bands(fit):
    validation = qq.qq_validation(fit)
    table = validation.results
    linear_band, mean_band, linear, mean = qq.plot_qq_validation(validation).data
    assert_allclose([linear.y, mean.y], [table.qr_slope, table.qq_slope])
    assert_allclose([linear_band.y[:5], mean_band.y[:5]], [table.qr_lower, table.qq_lower])


def test_cells_without_a_slope_are_left_out_and_counted():
    grids = {"y_quantiles": LEVELS, "x_quantiles": [0.01, 0.3, 0.5, 0.7, 0.9]}
    with pytest.warns(qq.QQWarning):
        fit = qq.qq_regression("stock_return", "oil_change", DATA, min_obs=60, n_boot=0, **grids)
    validation = qq.qq_validation(fit)
    assert_allclose(validation.results.qq_slope, fit.coefficient[:, 1:].mean(axis=1))
    assert validation.n_cells.tolist() == [4] * 5
    assert "leave out 5 cells" in str(validation)


def test_a_surface_without_its_rows_is_refused():
    with pytest.raises(ValueError, match="needs a result of qq_regression"):
        qq.qq_validation(qq.QQResult.from_arrays(np.ones((19, 19))))
