import numpy as np
import pandas as pd
import polars as pl
import pytest
from numpy.testing import assert_allclose, assert_array_equal

from qqjax.inputs.prepare import prepare_sample

N = 60


@pytest.fixture
def frame():
    frame = pd.DataFrame(np.random.default_rng(0).normal(size=(N, 3)), columns=["y", "x", "vix"])
    return frame.assign(month=np.arange(N) % 3 + 1, sector=["bank", "mine", "shop", "mine"] * 15)


def controlled(data, controls):
    return prepare_sample("y", "x", data, controls=controls)


@pytest.mark.parametrize(
    "dtype", [object, pd.Series(["text"]).dtype, "string[pyarrow]", "category"]
)
@pytest.mark.parametrize("controls", ["sector", "sector + 1"])
def test_labels_become_dummies_of_the_levels_in_the_complete_rows(frame, dtype, controls):
    frame.loc[0, ["sector", "y"]] = "airline", np.nan  # would be the reference level
    frame.loc[1, "sector"] = None
    sample = controlled(frame.astype({"sector": dtype}), controls)
    assert sample.control_names == ("sector[T.mine]", "sector[T.shop]")
    assert_array_equal(sample.controls.T, [frame.sector[2:] == "mine", frame.sector[2:] == "shop"])


def test_the_first_declared_category_is_the_reference(frame):
    order = ["unused", "shop", "bank", "mine"]
    for data in (
        frame.assign(sector=pd.Categorical(frame.sector, order)),
        pl.from_pandas(frame).cast({"sector": pl.Enum(order)}),
    ):
        assert controlled(data, "sector").control_names == ("sector[T.bank]", "sector[T.mine]")
        assert controlled(data, "C(sector)").control_names[0] == "C(sector)[T.bank]"


@pytest.mark.parametrize("convert", [pd.DataFrame, pd.DataFrame.convert_dtypes, pl.from_pandas])
def test_a_formula_gives_transforms_dummies_and_interactions(frame, convert):
    frame.loc[4, "vix"] = np.nan
    sample = controlled(convert(frame), "np.exp(vix) + C(month) + vix:x")
    kept = frame.dropna()
    assert sample.control_names == ("np.exp(vix)", "C(month)[T.2]", "C(month)[T.3]", "vix:x")
    expected = [np.exp(kept.vix), kept.month == 2, kept.month == 3, kept.vix * kept.x]
    assert_allclose(sample.controls.T, expected)


def test_a_formula_lags_in_time_order(frame):
    frame.index = pd.date_range("2020-01-01", periods=N)
    sample = controlled(frame.sample(frac=1, random_state=0), "lag(vix)")
    assert_array_equal(sample.controls[:, 0], frame.vix[:-1])


def test_a_formula_may_expand_to_several_columns_or_pick_its_reference(frame):
    sample = controlled(frame, "poly(vix, 2) + bs(x * vix, df=3) + C(month, Treatment(2))")
    assert sample.controls.shape == (N, 7)
    assert_array_equal(sample.controls[:, -2], frame.month == 1)


def test_a_column_name_is_never_parsed_as_a_formula(frame):
    frame["vix + month"] = frame.vix**2
    assert controlled(frame, "vix + month").control_names == ("vix + month",)


@pytest.mark.parametrize(
    ("controls", "message"),
    [
        ("vixx + C(month)", "no column 'vixx'. Did you mean 'vix'"),
        ("C(mnth)", "Did you mean 'month'"),
        ("sec tor", r"neither a column.*Did you mean 'sector'"),
        ("y ~ vix", "right-hand side"),
        ("0 + sector", "cannot remove the intercept"),
        ("np.log(month - 1)", "infinite in rows 0, 3, 6"),
        ("C(month > 5)", "constant"),
    ],
)
def test_a_bad_formula_is_explained(frame, controls, message):
    with pytest.raises(ValueError, match=message):
        controlled(frame, controls)


@pytest.mark.parametrize("controls", ["price", "price + vix"])
def test_numbers_stored_as_text_are_an_error_not_dummies(frame, controls):
    frame["price"] = [f"1,{row:03}.5" for row in range(N - 1)] + ["."]
    with pytest.raises(ValueError, match=r"'price'\) must be numeric.*'1,000.5'"):
        controlled(frame, controls)


@pytest.mark.parametrize("controls", ["firm", "C(firm)", "C(a):C(b)"])
def test_too_many_levels_are_refused_with_the_memory_needed(controls):
    row = np.arange(50_000)
    data = {"y": row, "x": -row, "firm": pd.Categorical(row), "a": row % 100, "b": row % 101}
    with pytest.raises(ValueError, match=r"limit is 128.*GiB"):
        controlled(data, controls)


def test_a_formula_can_use_a_named_date_index(frame):
    frame.index = pd.to_datetime(["2001", "2000"] * (N // 2)).rename("date")
    for controls in ("C(date)", "C(date.dt.year)"):
        assert_array_equal(controlled(frame, controls).controls[:, 0], np.arange(N) >= N // 2)
