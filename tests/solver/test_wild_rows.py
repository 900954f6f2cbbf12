"""A row with x = 1e9 and a weight of 1e-18, which alone sets the scale of the square's term."""

import numpy as np
import pandas as pd
import pytest

from tests import oracle
from tests.fitting import DATA, fit_quietly

# The rows that the simplex of benchmarks/precise.py interpolates, in 100-digit arithmetic.
BASIS = [30, 35, 40, 51, 60, 70, 92]


@pytest.mark.parametrize("levels", [[0.5], [0.01, 0.05, 0.2, 0.5, 0.6, 0.75, 0.9, 0.99]])
@pytest.mark.parametrize("smoothing", ["auto", 0])
def test_the_simplex_keeps_its_precision_on_a_very_long_edge(levels, smoothing):
    data = pd.read_csv(DATA / "wild_far_row.csv")
    options = {"y_quantiles": levels, "x_quantiles": [0.02, 0.1], "smoothing": smoothing}
    controls = data.filter(like="z")
    fit = fit_quietly("y", "x", data, controls=controls, bandwidth=0.1, n_boot=0, **options)
    design, y, _ = oracle.local_problem(fit, 1)
    best = np.linalg.solve(design[BASIS], y[BASIS])
    np.testing.assert_allclose(fit.params[levels.index(0.5), 1], best, rtol=1e-6)
