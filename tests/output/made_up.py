"""Results with known contents, built without the solver."""

import os
import shutil
from dataclasses import replace

import numpy as np
import pandas as pd
import pytest

from qqjax import QQResult
from qqjax.inputs.prepare import prepare_sample
from qqjax.output.settings import Settings

AWKWARD_NAMES = ["<b>", "=SUM(A1)", "R&D_%", "$a$ %{x}", "</script><!--", "Δ油 é~^\\{"]

BROWSER = os.environ.get("BROWSER_PATH") or shutil.which("chromium")
needs_browser = pytest.mark.skipif(BROWSER is None, reason="Chromium is not installed")


def surface(rows=5, columns=7, n_boot=200, shift=0.0, **options):
    """A slope of θ − 3τ² + shift, which is not symmetric, with standard errors near 0.1."""
    theta = options.pop("y_quantiles", np.arange(1, rows + 1) / (rows + 1))
    tau = options.pop("x_quantiles", np.arange(1, columns + 1) / (columns + 1))
    slope = np.c_[theta] - 3 * np.square(tau) + shift
    params = np.stack([np.c_[theta] + tau, slope], axis=-1)
    noise = 0.1 * np.random.default_rng(0).normal(size=(n_boot, *params.shape))
    options = {"y_name": "stocks", "x_name": "oil", "r_squared": np.c_[theta] * tau} | options
    return QQResult.from_arrays(params, theta, tau, draws=params + noise, **options)


def with_a_failed_cell(**options):
    """The 5 × 7 surface, singular at row 1 and column 4."""
    status = np.zeros((5, 7), dtype=int)
    status[1, 4] = 2
    return surface(status=status, **options)


def table(n=200):
    rng = np.random.default_rng(1)
    columns = {name: rng.normal(size=n) for name in ("stocks", "oil", "vix", "size")}
    dates = pd.date_range("2000-01-01", periods=n, freq="MS" if n < 1000 else "D", name="date")
    return pd.DataFrame(columns, index=dates) + np.array([0, 0, 20, 5])


def with_a_sample(data=None, method="kernel", degree=2, **options):
    """A 5 × 7 result that carries its rows. Its estimates are all 1, for a test to replace."""
    sample = prepare_sample("stocks", "oil", table() if data is None else data, **options)
    terms = sample.terms(degree)
    grid = surface()
    params = np.ones((5, 7, len(terms)))
    return replace(
        grid,
        params=params,
        draws=params + np.random.default_rng(2).normal(size=(40, *params.shape)),
        terms=terms,
        sample=sample,
        n_obs=len(sample.y),
        x_values=np.quantile(sample.x, grid.x_quantiles),
        n_effective=np.full(7, 50.0),
        settings=Settings(
            method=method,
            degree=degree,
            bandwidth=0.11 if method == "kernel" else None,
            bandwidth_rule="auto",
            bootstrap="stationary",
            bootstrap_reason="the rows have a date index",
            block_length=np.float64(4.2),
            seed=7,
        ),
        notes=("The surface may be spurious.",),
    )
