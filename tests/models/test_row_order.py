import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

import qqjax as qq
from qqjax.engine.solver import compute_canonical_order
from qqjax.solver.rows import Data

RNG = np.random.default_rng(0)
DATA = pd.DataFrame({"x": RNG.normal(size=60), "dummy": np.arange(60) % 2})
DATA = DATA.assign(y=DATA.x + RNG.normal(size=60), score=RNG.integers(4, size=60))
DATA = DATA.assign(rounded=DATA.y.round())
OPTIONS = {"n_boot": 0, "backend": "numpy"}


@pytest.mark.parametrize("formula", ["y ~ x + dummy", "y ~ dummy", "y ~ 1", "rounded ~ score"])
def test_nonunique_linear_fit_is_invariant_to_row_order(formula):
    first, *others = (
        qq.quantile_regression(
            formula, DATA.sample(frac=1, random_state=seed), quantiles=[0.1, 0.5], **OPTIONS
        )
        for seed in range(6)
    )
    for fit in others:
        assert_array_equal(fit.params, first.params)


@pytest.mark.filterwarnings("ignore:score has ties")
def test_exact_surface_with_tied_x_is_invariant_to_row_order():
    options = {"method": "subset", "smoothing": 0, "x_quantiles": [0.6, 0.9], **OPTIONS}
    first, *others = (
        qq.qq_regression("y", "score", DATA.sample(frac=1, random_state=seed), **options)
        for seed in range(4)
    )
    for fit in others:
        assert_array_equal(fit.params, first.params)


def test_canonical_order_equals_lexicographic_sort():
    columns = np.random.default_rng(1).integers(3, size=(6, 400)).astype(float)
    data = Data(columns[1], columns[0], columns[2:4], columns[4:5], columns[5])
    assert_array_equal(
        columns[:, compute_canonical_order(data)], columns[:, np.lexsort(columns[::-1])]
    )
