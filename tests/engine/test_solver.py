"""Chunks, threads, compiling, progress and the user's JAX settings."""

import _thread
import signal
import threading
from concurrent.futures import ThreadPoolExecutor

import jax
import numpy as np
import pytest
from threadpoolctl import threadpool_info, threadpool_limits

import qqjax as qq
from qqjax.engine import eager
from qqjax.engine.workers import run_tasks
from tests.fitting import compilations, fit_quietly

DATA = qq.datasets.simulate("kink", 600, 0).data
SMALL = {"y_quantiles": (0.2, 0.5), "x_quantiles": (0.2, 0.5, 0.8), "degree": 1, "n_boot": 64}


def fit_rows(data=DATA, **options):
    return fit_quietly("y", "x", data, **{"degree": 1, "n_boot": 64, **options})


def test_chunks_change_nothing(monkeypatch, backend):
    columns = np.linspace(0.1, 0.9, 23)
    whole = fit_rows(x_quantiles=columns, n_boot=64)
    # Too little memory to keep the columns, or the counts of two chunks of draws.
    monkeypatch.setattr(eager, "CPU_MEMORY", 2**16)
    chunked = fit_rows(x_quantiles=columns, n_boot=100)
    np.testing.assert_allclose(chunked.params, whole.params, atol=1e-9)
    assert np.abs((chunked.draws[:64, ..., 1] - whole.draws[..., 1]) / whole.std_error).max() < 0.02
    np.testing.assert_allclose(
        fit_rows(x_quantiles=columns[[20, 3]]).params, whole.params[:, [20, 3]]
    )


def test_calls_from_several_threads_equal_calls_in_turn(backend):
    def draws(seed):
        return qq.qq_regression("y", "x", DATA, seed=seed, **SMALL).draws

    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(draws, range(8)))
    np.testing.assert_array_equal(together, [draws(seed) for seed in range(8)])
    assert not np.array_equal(together[0], together[1])


def test_the_users_settings_are_left_alone_and_change_nothing(backend):
    plain, before = fit_rows(), dict(jax.config.values)
    strict = jax.numpy_rank_promotion("raise"), jax.debug_nans(True), np.errstate(all="raise")
    with strict[0], strict[1], strict[2], jax.threefry_partitionable(False):
        np.testing.assert_array_equal(fit_rows().draws, plain.draws)
    assert jax.config.values == before
    assert jax.numpy.ones(1).dtype == np.float32


@pytest.mark.parametrize("backend", ["jax"], indirect=True)
def test_a_longer_sample_new_values_and_shorter_groups_compile_nothing(backend):
    options = {
        "bandwidth": 0.2,
        "smoothing": 0.3,
        "x_quantiles": (0.3, 0.6),
        "seed": 5,
        "n_boot": 40,
    }
    fit_rows(DATA[:580])
    with compilations() as compiled:
        fit_rows(DATA, **options)
        qq.qq_by_group("y", "x", DATA, by=DATA.index < 70, **SMALL, bandwidth=0.3)
        assert compiled == []
        jax.jit(lambda value: value + 1)(1)
        assert compiled


def test_the_number_of_cores_changes_no_digit(monkeypatch):
    usual = qq.qq_regression("y", "x", DATA, n_boot=100)
    monkeypatch.setattr(eager, "n_cores", lambda: 7)
    np.testing.assert_array_equal(qq.qq_regression("y", "x", DATA, n_boot=100).draws, usual.draws)


def test_blas_gets_its_threads_back():
    with threadpool_limits(2, "blas"):
        before = threadpool_info()
        fit_rows()
        assert threadpool_info() == before


def test_the_progress_bar_shows_when_asked_and_not_in_a_pipe(capsys):
    fit_rows(verbose=True)
    assert "Bootstrap: 100%" in capsys.readouterr().err
    fit_rows()
    assert capsys.readouterr().err == ""


def test_ctrl_c_returns_without_waiting_and_drops_the_remaining_tasks():
    begun, release = [], threading.Event()

    def task(number):
        begun.append(number)
        _thread.interrupt_main()
        assert release.wait(30)
        begun.append("ended")

    # A shell starts its background jobs with the signal ignored.
    before = signal.signal(signal.SIGINT, signal.default_int_handler)
    with pytest.raises(KeyboardInterrupt):
        run_tasks(task, range(50), 1)
    signal.signal(signal.SIGINT, before)
    assert begun == [0]
    release.set()
