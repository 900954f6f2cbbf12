import datetime
import json
import os
from dataclasses import fields, replace
from decimal import Decimal
from pathlib import Path

import numpy as np
import pandas as pd
import pytest

import qqjax as qq
from qqjax.output.files import replacing, replacing_all
from tests.output.made_up import surface, table, with_a_failed_cell, with_a_sample

DAYS = pd.date_range("2020-03-28", periods=3, name="day")
INDEXES = {
    "range": pd.RangeIndex(5, 11, 2),
    "integers": pd.Index([3, 1, 2**60], name=0),
    "nullable": pd.Index([1, None, 3], dtype="Int64"),
    "text": pd.Index(["a", "油", None], name=("two", "parts")),
    "dates": DAYS,
    "seconds": DAYS.as_unit("s"),
    "zoned": DAYS.tz_localize("Europe/Paris"),
    "periods": pd.period_range("2010Q1", periods=3, freq="Q"),
    "durations": pd.to_timedelta([1, 2, 4], unit="h"),
    "intervals": pd.interval_range(0, 3),
    "categories": pd.CategoricalIndex(list("bab"), categories=list("ba"), ordered=True),
    "levels": pd.MultiIndex.from_arrays([list("aab"), DAYS[[0, 2, 0]]], names=["unit", None]),
    "objects": pd.Index([1, "1", (2.5, None), datetime.date(2020, 1, 2), Decimal("0.1"), b"x"]),
}


def assert_same(first, second):
    for name in (field.name for field in fields(first) if field.init):
        left, right = getattr(first, name), getattr(second, name)
        if isinstance(left, np.ndarray):
            np.testing.assert_array_equal(left, right, strict=True)
        elif isinstance(left, pd.Index):
            pd.testing.assert_index_equal(left, right, exact=True)
            assert getattr(left, "freq", None) == getattr(right, "freq", None)
        elif name in ("sample", "timeline") and left is not None:
            assert_same(left, right)
        else:
            assert left == right


@pytest.mark.parametrize(
    "fit",
    [
        with_a_failed_cell(y_name="油 <b>").term("intercept"),
        surface(n_boot=0),
        with_a_sample(lags=1, controls="vix", moderators="size", cluster=np.arange(200) // 10),
        with_a_sample(lags=1, unit=np.arange(200) % 8, time=1990 + np.arange(200) // 8),
    ],
    ids=repr,
)
def test_a_saved_result_comes_back_whole_under_the_name_given(fit, tmp_path):
    fit.save(tmp_path / "fit")
    assert os.listdir(tmp_path) == ["fit"]
    assert_same(fit, qq.load(tmp_path / "fit"))


@pytest.mark.parametrize("kind", INDEXES)
def test_every_kind_of_index_survives(kind, tmp_path):
    fit = with_a_sample()
    fit = replace(fit, sample=replace(fit.sample, index=INDEXES[kind]))
    fit.save(tmp_path / "fit.npz")
    assert_same(fit, qq.load(tmp_path / "fit.npz"))


def test_a_file_in_format_version_1_still_opens():
    # Never write this file again: it stands for those that users have kept.
    fit = qq.load(Path(__file__).parents[1] / "data" / "saved_fit_v1.npz")
    assert fit.terms == ("intercept", "oil_change", "lag1", "oil_change^2")
    assert (fit.draws.shape, fit.settings.bootstrap) == ((20, 3, 2, 4), "stationary")
    rows = qq.datasets.oil_and_stocks().iloc[1:80]
    pd.testing.assert_series_equal(
        pd.Series(fit.sample.y, fit.sample.index),
        rows.stock_return,
        check_names=False,
        check_index_type=False,
        check_freq=False,
    )
    np.testing.assert_allclose(
        [fit.coefficient[2, 0], fit.std_error[2, 0]], [-0.1623410401464662, 0.24339918222645957]
    )
    assert "79 rows, 1987-07-01 to 1994-01-01; 1 dropped" in str(fit)
    assert np.isfinite(fit.p_value).all()


def test_a_file_in_format_version_2_still_opens():
    # Nor this one.
    fits = qq.load(Path(__file__).parents[1] / "data" / "saved_groups_v2.npz")
    late = fits["late"]
    assert (list(fits), late.draws.shape) == (["early", "late"], (32, 2, 2, 3))
    np.testing.assert_array_equal(late.sample.y, qq.datasets.oil_and_stocks().stock_return[60:120])
    np.testing.assert_allclose(
        [late.coefficient[1, 0], late.std_error[1, 0]], [-0.05247898556277118, 0.07168455654100543]
    )
    assert "early    60  -0.0026      0.1138" in str(fits)


@pytest.mark.parametrize("dtype", ["category", "string[pyarrow]", object])
def test_only_the_labels_of_fitted_rows_are_saved(dtype, tmp_path):
    labels = pd.Index([f"kept{n}" for n in range(151)] + [f"secret{n}" for n in range(49)], dtype)
    data = table().set_axis(labels)
    for rows in (data[:151], data.assign(day=table().index).set_index("day", append=True)[:151]):
        with_a_sample(rows).save(tmp_path / "fit.npz")
        assert b"secret" not in (tmp_path / "fit.npz").read_bytes()
        assert list(qq.load(tmp_path / "fit.npz").sample.index.get_level_values(-1)) == list(
            rows.index.get_level_values(-1)
        )


def naming(name):
    header = {"format": "qqjax.QQResult", "version": 2, "result": {"object": [name, {}]}}
    return np.frombuffer(json.dumps(header).encode(), np.uint8)


def rewrite(path, **changes):
    with np.load(path) as archive:
        arrays = dict(archive)
    np.savez(path, **arrays | changes)


@pytest.fixture
def saved(tmp_path):
    surface().save(tmp_path / "fit.npz")
    return tmp_path / "fit.npz"


@pytest.mark.parametrize(
    "damage",
    [
        lambda path: path.write_bytes(path.read_bytes()[:5000]),
        lambda path: path.write_text("y,x\n1,2\n"),
        lambda path: path.write_text(""),
        lambda path: np.savez(path, other=np.ones(3)),
        lambda path: rewrite(path, **{"0": np.ones((2, 2, 2))}),
        lambda path: rewrite(path, **{"0": np.ones((5, 7, 2), dtype=object)}),  # needs pickle
        lambda path: rewrite(path, header=naming("save_figure")),  # a public name, but no result
    ],
)
def test_other_and_damaged_files_are_refused(saved, damage):
    damage(saved)
    with pytest.raises(ValueError, match="not a saved qqjax result"):
        qq.load(saved)


def test_damage_to_any_part_of_the_archive_is_a_value_error(saved):
    whole, refused = saved.read_bytes(), 0
    for place in [*range(120), *range(len(whole) - 200, len(whole))]:
        saved.write_bytes(whole[:place] + bytes([whole[place] ^ 0xFF]) + whole[place + 1 :])
        try:
            np.testing.assert_array_equal(qq.load(saved).params, surface(n_boot=0).params)
        except ValueError:
            refused += 1
    assert refused > 100


@pytest.mark.parametrize("held", range(3))
def test_a_file_that_cannot_be_replaced_keeps_the_old_set_whole(tmp_path, monkeypatch, held):
    paths, move = [tmp_path / name for name in "abc"], Path.replace

    def refusing(draft, target):
        if target == paths[held]:
            raise PermissionError(13, "The file is in use", str(draft))
        return move(draft, target)

    for path in paths[1:]:
        path.write_text("old")
    monkeypatch.setattr(Path, "replace", refusing)
    with pytest.raises(PermissionError) as caught, replacing_all(paths):
        pass
    assert caught.value.filename == str(paths[held])
    assert {path.name: path.read_text() for path in tmp_path.iterdir()} == {"b": "old", "c": "old"}


def test_a_newer_format_asks_for_an_upgrade(saved):
    header = json.dumps({"format": "qqjax.QQResult", "version": 99}).encode()
    rewrite(saved, header=np.frombuffer(header, np.uint8))
    with pytest.raises(ValueError, match=r"version 99.*Upgrade"):
        qq.load(saved)


def test_an_interrupted_write_keeps_the_old_file_and_leaves_no_other(saved):
    def interrupted():
        with replacing(saved) as file:
            file.write(b"half")
            raise KeyboardInterrupt

    before = saved.read_bytes()
    with pytest.raises(KeyboardInterrupt):
        interrupted()
    assert saved.read_bytes() == before
    assert os.listdir(saved.parent) == ["fit.npz"]


def test_overwriting_keeps_a_file_private_and_a_link_a_link(saved):
    saved.chmod(0o600)
    link = saved.with_name("latest.npz")
    link.symlink_to(saved)
    surface(rows=2).save(link)
    assert link.is_symlink()
    assert saved.stat().st_mode & 0o777 == 0o600
    assert len(qq.load(saved).y_quantiles) == 2


def test_a_bad_destination_is_named(tmp_path):
    with pytest.raises(FileNotFoundError, match=r"absent/fit\.npz"):
        surface().save(tmp_path / "absent" / "fit.npz")
    with pytest.raises(ValueError, match="folder"):
        surface().save(tmp_path)
