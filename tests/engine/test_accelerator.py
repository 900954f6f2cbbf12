"""What runs on an accelerator. A CPU stands in for it, in the GPU's layout."""

import numpy as np
import pytest

import qqjax as qq
from qqjax.engine.compiled import CompiledEngine
from tests.fitting import fit_quietly

pytestmark = [
    pytest.mark.parametrize("backend", ["gpu layout"], indirect=True),
    pytest.mark.usefixtures("backend"),
]
DATA = qq.datasets.simulate("garch", 600, 0).data


def fit_rows(**options):
    return fit_quietly("y", "x", DATA, **{"degree": 1, "n_boot": 64, **options})


def test_fit_launches_six_programs(monkeypatch):
    launches, run_stage = [], CompiledEngine._run

    def record_launch(engine, stage, *arguments):
        launches.append(stage.__name__.lstrip("_"))
        return run_stage(engine, stage, *arguments)

    monkeypatch.setattr(CompiledEngine, "_run", record_launch)
    fit_rows(bootstrap="pairs")
    assert launches == [
        *("prepare_columns", "fit_cells", "figures"),
        *("resample_rows", "prepare_columns", "fit_draws"),
    ]


def test_padded_chunks_and_batches_match_numpy(monkeypatch):
    monkeypatch.setattr(CompiledEngine, "columns_at_once", lambda *_: 3)
    monkeypatch.setattr(CompiledEngine, "draws_at_once", lambda *_: 64)
    options = {"x_quantiles": (0.1, 0.4, 0.6, 0.9), "n_boot": 100, "bootstrap": "pairs"}
    actual, expected = (fit_rows(**options, backend=name) for name in ("jax", "numpy"))
    assert (np.abs(actual.draws - expected.draws) / expected.draws.std(axis=0)).max() < 0.1
