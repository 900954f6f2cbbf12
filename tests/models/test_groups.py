import pickle

import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose

import qqjax as qq
from tests.fitting import SHARED_ROWS, fit_quietly
from tests.models.linear_oracle import LEVELS

OPTIONS = {"y_quantiles": LEVELS, "x_quantiles": LEVELS, "degree": 1, "lags": 1, "n_boot": 0}


def country(name, n, slope):
    x, noise = np.random.default_rng(n).standard_normal((2, n))
    columns = {"date": pd.date_range("2001-01-01", periods=n), "y": slope * x + noise / 4, "x": x}
    return pd.DataFrame({"country": name} | columns)


PARTS = {"A": country("A", SHARED_ROWS, 1), "B": country("B", 150, -1), "C": country("C", 90, 0)}
PANEL = pd.concat(PARTS.values(), ignore_index=True).sample(frac=1, random_state=0)


@pytest.fixture(scope="module")
def fits():
    return qq.qq_by_group("y", "x", PANEL, by="country", **OPTIONS)


def test_each_group_is_fitted_as_if_alone_with_its_own_lags(fits):
    assert_allclose([fit.coefficient.mean() for fit in fits.values()], [1, -1, 0], atol=0.15)
    assert [fit.n_obs for fit in fits.values()] == [SHARED_ROWS - 1, 149, 89]
    assert_allclose(fits["B"].params, fit_quietly("y", "x", PARTS["B"], **OPTIONS).params)


def test_every_form_of_a_panel_gives_the_same_fits(fits):
    years = PANEL.assign(year=(PANEL.date - PANEL.date.min()).dt.days).drop(columns="date")
    for arguments, options in [
        (("y", "x", PANEL.set_index(["country", "date"]), "country"), {}),
        (("y", "x", pl.from_pandas(PANEL), ["country"]), {}),
        (("y", "x", years, "country"), {"time": "year"}),
        ((PANEL.y.to_numpy(), PANEL.x.sort_index(), PANEL, PANEL.country.to_numpy()), {}),
        (("y", "x", PANEL, "country"), {"weights": [2.0] * len(PANEL)}),
    ]:
        others = qq.qq_by_group(*arguments, **options, **OPTIONS)
        assert_allclose(others.results.coefficient, fits.results.coefficient, atol=1e-9)


def test_time_orders_each_group_whatever_dates_there_are():
    years = np.r_[1900:1940, 1990:2030]
    data = pd.concat([country("A", 80, 1), country("B", 80, 0)]).assign(
        year=np.tile(years[::-1], 2)
    )
    for frame in (data, data.drop(columns="date")):
        fit = qq.qq_by_group("y", "x", frame, "country", time="year", **OPTIONS)["B"]
        by_year = data[data.country == "B"].set_index("year").y
        assert list(fit.sample.timeline.times) == [*years[1:40], *years[41:]]
        assert_allclose(fit.sample.controls[:, 0], by_year[fit.sample.timeline.times - 1])


def test_one_table_and_one_figure_hold_every_group(fits):
    table = pickle.loads(pickle.dumps(fits)).term("lag1").results
    assert list(table.columns[:3]) == ["country", "y_quantile", "x_quantile"]
    assert_allclose(table[table.country == "C"].coefficient, fits["C"].params[..., 2].ravel("F"))
    for trace, fit in zip(qq.plot_qq_side_by_side(fits).data, fits.values(), strict=True):
        assert_allclose(trace.z, fit.coefficient)


def test_a_group_that_cannot_be_fitted_is_named_in_one_warning_and_kept_as_nan():
    panel = pd.concat([PANEL, country("tiny", 6, 0), country(None, 3, 0)]).assign(term="long")
    with pytest.warns(qq.QQWarning, match="3 rows have no group.*Skipped tiny, long") as caught:
        fits = qq.qq_by_group("y", "x", panel, by=["country", "term"], **OPTIONS)
    assert len(caught) == 1
    assert list(fits) == [(name, "long") for name in "ABC"]
    tiny = fits.results.query("country == 'tiny' and group_term == 'long'")
    assert (len(tiny), set(tiny.status), tiny.coefficient.count()) == (25, {"skipped"}, 0)
    assert "tiny, long was skipped" in str(fits)


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"by": "county"}, "Did you mean 'country'"),
        ({"by": "country", "method": "kernal"}, "Did you mean 'kernel'"),
        ({"by": "country", "lag": 1}, "Did you mean 'lags'"),
        ({"by": np.zeros(len(PANEL)), "time": "date"}, "more than one row at time"),
    ],
)
def test_bad_input_is_an_error_and_not_a_skipped_group(options, message):
    with pytest.raises((ValueError, TypeError), match=message):
        qq.qq_by_group("y", "x", PANEL, **options)
