import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import qqjax as qq
from qqjax.engine import many
from qqjax.solver import dense_newton

RNG = np.random.default_rng(0)
DATA = pd.DataFrame(RNG.standard_t(4, (190, 4)), columns=["y", "x", "z", "m"])
DATA = DATA.assign(y=DATA.y + DATA.x**2 / 4, w=RNG.uniform(0.5, 2, 190), t=np.arange(190))
OPTIONS = {"y_quantiles": [0.05, 0.37, 0.8], "x_quantiles": [0.1, 0.55], "n_boot": 0, "time": "t"}
CASES = {
    "default": (DATA, {}),
    "covariates": (DATA, {"controls": "z", "moderators": "m", "weights": "w"}),
    "subset": (DATA, {"method": "subset", "x_quantiles": [0.4, 0.9]}),
    "tied x": (DATA.assign(x=DATA.x.round(1)), {"degree": 1}),
    "tied y in some windows": (DATA.assign(y=DATA.y.where(DATA.t % 150 > 22, 0)), {}),
    "outlier": (DATA.assign(y=DATA.y.where(DATA.t != 160, 1e7)), {}),
    "rare dummy": (DATA.assign(z=DATA.t.between(5, 9) * 1.0), {"controls": "z"}),
    "ragged panel": (
        DATA.assign(t=DATA.t // 2, u=DATA.t % 2).drop([7, 30, 171]),
        {"unit": "u"},
    ),
}


@pytest.mark.filterwarnings("ignore::qqjax.QQWarning")
@pytest.mark.parametrize("name", CASES)
def test_warm_started_windows_equal_the_general_solver(name, monkeypatch):
    data, options = CASES[name]
    arguments = "y", "x", data, data.t.nunique() * 3 // 4
    monkeypatch.setattr(many, "_BATCH_ENTRIES", 20_000)
    monkeypatch.setattr(many, "_BATCHES_PER_TASK", 5)
    converged_fractions = []

    def record_convergence(*arrays, backend):
        solution, converged = dense_newton.minimise_dense(*arrays, backend)
        converged_fractions.append(converged.mean())
        return solution, converged

    monkeypatch.setattr(many, "minimise_dense", record_convergence)
    actual = qq.qq_rolling(*arguments, **OPTIONS | options)
    assert max(converged_fractions) > 0.25
    monkeypatch.setattr(many, "_estimate_with_warm_starts", lambda *_: None)
    expected = qq.qq_rolling(*arguments, **OPTIONS | options)
    assert_array_equal(actual.status, expected.status)
    assert_allclose(actual.params, expected.params, atol=1e-7)
