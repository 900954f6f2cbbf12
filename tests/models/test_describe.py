import warnings
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose
from scipy.signal import lfilter
from statsmodels.stats.stattools import jarque_bera
from statsmodels.tsa.stattools import adfuller, bds

import qqjax as qq
from qqjax.inference import series_tests

NOISE = np.random.default_rng(0).standard_t(4, 320)
SERIES = {
    "white noise": NOISE,
    "short": NOISE[:20],
    "whole words of bits": NOISE[:128],
    "random walk": NOISE.cumsum(),
    "ARMA": lfilter([1, -0.7], [1, -0.9, 0, 0.2], NOISE),
    "tied": NOISE.round(),
    "rank-deficient lags": (np.arange(100) > 94) + 0.5 * (np.arange(100) > 97),
}


@pytest.mark.parametrize("name", SERIES)
def test_statistics_match_statsmodels(name, monkeypatch):
    monkeypatch.setattr(series_tests, "_QR_BLOCK_ROWS", 100)
    values = SERIES[name]
    row = qq.describe(pd.Series(values, name="x")).results.iloc[0]
    with warnings.catch_warnings(action="ignore"):
        expected = [*jarque_bera(values), *adfuller(values)[:2], *bds(values)]
    names = "jarque_bera jarque_bera_p_value skewness kurtosis adf adf_p_value bds bds_p_value"
    assert_allclose(row[names.split()].astype(float), expected, rtol=1e-7, atol=1e-12)


def test_adf_of_deterministic_series_is_nan_without_warnings():
    steps = np.arange(100.0)
    data = pd.DataFrame({"trend": steps, "cycle": steps % 4, "constant_tail": steps == 0})
    assert qq.describe(data).results.adf.isna().all()


def test_concurrent_calls_leave_warning_filters_unchanged():
    data = pd.DataFrame({"x": NOISE, "trend": np.arange(320)})
    qq.describe(data)
    filters = list(warnings.filters)
    with ThreadPoolExecutor(4) as pool:
        futures = [pool.submit(qq.describe, data) for _ in range(16)]
        for future in futures:
            future.result()
            with pytest.raises(UserWarning):
                warnings.warn("from the main thread", stacklevel=1)
    assert warnings.filters == filters
