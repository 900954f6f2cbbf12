"""The pure-JAX layer that `qq_regression` runs on. It composes with `jit`, `vmap` and `grad`."""

from qqjax.core.arguments import compute_ranks
from qqjax.core.band import compute_uniform_band
from qqjax.core.custom import CustomFit, minimize_grid
from qqjax.core.grid import GridFit, bootstrap_grid, fit_grid, row_counts
from qqjax.core.prediction import predict_quantiles
from qqjax.core.std_error import compute_std_error
from qqjax.solver.losses import check_loss, expectile_loss, smoothed_loss
from qqjax.solver.weights import (
    default_bandwidth,
    default_smoothing,
    effective_rows,
    kernel_weights,
    subset_weights,
)
from qqjax.status import Status

__all__ = [
    "CustomFit",
    "GridFit",
    "Status",
    "bootstrap_grid",
    "check_loss",
    "compute_ranks",
    "compute_std_error",
    "compute_uniform_band",
    "default_bandwidth",
    "default_smoothing",
    "effective_rows",
    "expectile_loss",
    "fit_grid",
    "kernel_weights",
    "minimize_grid",
    "predict_quantiles",
    "row_counts",
    "smoothed_loss",
    "subset_weights",
]
