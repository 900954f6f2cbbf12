"""Independent answers for the linear estimators."""

import numpy as np
from scipy.optimize import linprog

from qqjax.engine.counts import Scheme, count_chunks

# The tests share these shapes, because each new one takes seconds to compile.
LEVELS = [0.1, 0.25, 0.5, 0.75, 0.9]
DRAWS = 64


def linear_program(design, y, quantile, weights=None):
    weights = np.ones(len(y)) if weights is None else np.asarray(weights, float)
    bounds = np.column_stack([(quantile - 1) * weights, quantile * weights])
    dual = linprog(-y, A_eq=design.T, b_eq=np.zeros(design.shape[1]), bounds=bounds)
    return -dual.eqlin.marginals


def with_intercept(*columns):
    return np.column_stack([np.ones(len(columns[0])), *columns])


def counts_of(result, n_obs, cluster=None):
    settings = result.settings
    scheme = Scheme(settings.bootstrap, settings.seed, settings.block_length, cluster)
    return np.concatenate(list(count_chunks(scheme, n_obs, len(result.draws))))
