import sys

import numpy as np
import pandas as pd
import pytest
from sklearn.metrics import mean_pinball_loss
from sklearn.model_selection import GridSearchCV
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import check_estimator

import qqjax as qq

X, Z, NOISE = np.random.default_rng(0).normal(size=(3, 600))
FEATURES = pd.DataFrame({"z": Z, "x": X})
Y = np.sin(2 * X) + 0.3 * Z + 0.3 * NOISE


@pytest.mark.filterwarnings("ignore::qqjax.QQWarning")
def test_scikit_learn_estimator_checks_pass():
    check_estimator(qq.QQRegressor(x_quantiles=[0.25, 0.75]), on_skip=None)


def test_predictions_are_those_of_qq_regression_and_the_score_is_the_pinball_loss():
    model = qq.QQRegressor(0.1, x_column="x").fit(FEATURES, Y)
    fit = qq.qq_regression(Y, X, controls=Z[:, None], y_quantiles=0.1, n_boot=0)
    expected = fit.predict(X, Z, extrapolation="linear")[0.1]
    np.testing.assert_allclose(model.predict(FEATURES), expected, equal_nan=False)
    loss = mean_pinball_loss(Y, expected, alpha=0.1, sample_weight=Z**2)
    assert model.score(FEATURES, Y, Z**2) == pytest.approx(-loss)


def test_a_grid_search_over_a_pipeline_prefers_the_bandwidth_that_follows_the_curve():
    pipeline = make_pipeline(StandardScaler(), qq.QQRegressor([0.25, 0.75], x_column=1))
    search = GridSearchCV(pipeline, {"qqregressor__bandwidth": [0.1, 2.0]}, cv=3).fit(FEATURES, Y)
    assert np.isfinite(search.cv_results_["mean_test_score"]).all()
    assert search.best_params_ == {"qqregressor__bandwidth": 0.1}
    assert search.predict(FEATURES[:5]).shape == (5, 2)


def test_a_dummy_that_some_columns_never_see_still_gets_finite_predictions():
    model = qq.QQRegressor(bandwidth=0.05).fit(np.c_[X, X > 1], Y)
    assert np.isnan(model.result_.params[0, 0, 2])
    assert np.isfinite(model.predict([[-1.5, 1]])).all()


def test_few_rows_widen_the_bandwidth_and_fewer_give_a_line_with_a_warning():
    assert (qq.QQRegressor().fit(FEATURES[:20], Y[:20]).result_.status == "ok").all()
    with pytest.warns(qq.QQWarning, match="linear quantile regression"):
        assert isinstance(qq.QQRegressor().fit(FEATURES[:8], Y[:8]).result_, qq.QuantileResult)


@pytest.mark.parametrize("x_column", [2, "w"])
def test_an_unknown_x_column_is_refused(x_column):
    with pytest.raises(ValueError, match="x_column"):
        qq.QQRegressor(x_column=x_column).fit(FEATURES, Y)


def test_without_scikit_learn_only_the_regressor_fails(monkeypatch):
    monkeypatch.setitem(sys.modules, "sklearn.base", None)
    monkeypatch.delitem(sys.modules, "qqjax.models.regressor", raising=False)
    assert "QQRegressor" not in qq.__all__
    with pytest.raises(ImportError, match=r'pip install "qqjax\[sklearn\]"'):
        qq.QQRegressor()
