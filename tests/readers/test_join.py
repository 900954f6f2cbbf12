import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from qqjax.readers.table import read_table

DAYS = pd.bdate_range("2020-01-01", "2020-06-30", name="Date")
MONTHS = pd.date_range("2020-01", periods=6, freq="MS", name="Date")
LAST_DAYS = [131, 228, 331, 430, 529, 630]  # the last weekday of each month


def series(dates, name="Close"):
    """Return values that tell their date: 131 is 31 January."""
    return pd.DataFrame({name: 100.0 * dates.month + dates.day}, dates)


def panel(dates, name="firm", units=("A", "B")):
    """Return the same, and a second variable that tells the unit."""
    parts = [series(dates).assign(size=k + 0.5, **{name: unit}) for k, unit in enumerate(units)]
    return pd.concat(parts)


@pytest.fixture
def save(tmp_path):
    def save_all(**frames):
        for name, frame in frames.items():
            frame.to_csv(tmp_path / f"{name}.csv")
        return [tmp_path / f"{name}.csv" for name in frames]

    return save_all


def test_files_are_joined_on_all_their_dates_and_shared_names_get_the_files(save):
    files = save(oil=series(DAYS[:-1]).assign(Volume=1), gold=series(DAYS[1:].delete(5))[::-1])
    frame = read_table(files)
    assert list(frame) == ["Close_oil", "Volume", "Close_gold"]
    assert list(frame.index) == list(DAYS)
    assert frame.isna().sum().tolist() == [1, 1, 2]
    assert_array_equal(frame.dropna().Close_oil, frame.dropna().Close_gold)


def test_a_daily_and_a_monthly_file_need_a_frequency(save):
    files = save(oil=series(DAYS, "oil"), cpi=series(MONTHS, "cpi"))
    with pytest.raises(ValueError, match=r"'oil' is daily and 'cpi' is monthly.*frequency='M'"):
        read_table(files)
    with pytest.raises(ValueError, match=r"frequency='W' is too fine.*frequency='M'"):
        read_table(files, frequency="W")
    frame = read_table(files, frequency="M")
    assert list(frame.index) == list(MONTHS)
    assert frame.to_dict("list") == {"oil": LAST_DAYS, "cpi": [101, 201, 301, 401, 501, 601]}


@pytest.mark.parametrize(
    ("one", "other", "frequency"),
    [
        (MONTHS, MONTHS + pd.offsets.MonthEnd(), "M"),
        (MONTHS + pd.offsets.BMonthEnd(), MONTHS + pd.offsets.MonthEnd(), "M"),  # four dates agree
        (DAYS[2::5], DAYS[0::5], "W"),
        (DAYS, DAYS + pd.Timedelta(hours=16), "D"),
    ],
)
def test_files_with_different_stamps_merge_on_their_periods(save, one, other, frequency):
    files = save(a=series(one), b=series(other))
    for frame in (read_table(files), read_table(files, frequency=frequency)):
        assert list(frame.index) == list(one.to_period(frequency).start_time)
        assert_array_equal(frame, np.hstack([series(one), series(other)]))


@pytest.mark.parametrize("frequency", [None, "M"])
def test_files_that_share_no_dates_are_refused(save, frequency):
    files = save(a=series(MONTHS[:3]), b=series(MONTHS[3:]))
    with pytest.raises(ValueError, match=r"'b' shares no date.*2020-04-01 to .*frequency="):
        read_table(files, frequency=frequency)


@pytest.mark.parametrize(
    ("frequency", "start", "values"),
    [
        ("D", "2020-01-01", [101, 102]),
        ("W", "2019-12-30", [103, 110]),
        ("M", "2020-01-01", [131, 228]),
        ("Q", "2020-01-01", [331, 629]),
        ("Y", "2020-01-01", [629]),
    ],
)
def test_one_file_keeps_each_periods_last_value_that_is_not_missing(save, frequency, start, values):
    [file] = save(a=series(DAYS).replace(630, np.nan)[::-1])
    frame = read_table(file, frequency=frequency)
    assert (frame.index[0], frame.Close[:2].tolist()) == (pd.Timestamp(start), values)


@pytest.mark.parametrize("units", [("A", "B"), (10107, 14593)])
def test_a_panel_keeps_its_units_apart(save, units):
    [file] = save(a=panel(DAYS, units=units).iloc[:-1])
    frame = read_table(file, frequency="M")
    assert frame[frame.firm == units[0]].Close.tolist() == LAST_DAYS
    assert frame[frame.firm == units[1]].Close.tolist() == [*LAST_DAYS[:-1], 629]
    assert frame["size"].tolist() == [0.5, 1.5] * 6


def test_units_that_never_share_a_date_are_not_taken_for_one_series(save):
    [file] = save(a=pd.concat([panel(DAYS[::2], units="A"), panel(DAYS[1::2], units="B")]))
    with pytest.raises(ValueError, match=r"frequency= could mix units. Pass unit='firm'"):
        read_table(file, frequency="M")
    assert len(read_table(file, frequency="M", unit="firm")) == 12
    assert read_table(file, frequency="M", unit=[]).Close.tolist() == LAST_DAYS


def test_repeated_dates_without_units_are_refused(save):
    [file] = save(a=panel(DAYS).drop(columns="firm"))
    with pytest.raises(ValueError, match=r"repeats dates, such as 2020-01-01.*unit="):
        read_table(file, frequency="M")


def test_a_series_is_repeated_for_each_unit_and_panels_meet_on_their_units(save):
    files = save(
        oil=series(DAYS, "oil"),
        firms=panel(MONTHS),
        debt=panel(MONTHS, units="BA").drop(columns="Close").rename(columns={"size": "debt"}),
    )
    frame = read_table(files, frequency="M")
    assert_array_equal(frame.oil, np.repeat(LAST_DAYS, 2))
    assert frame.firm.tolist() == ["A", "B"] * 6
    assert frame.debt.tolist() == [1.5, 0.5] * 6


def test_panels_whose_units_have_different_names_are_refused(save):
    with pytest.raises(ValueError, match=r"different columns: \['firm'\] and \['id'\]"):
        read_table(save(a=panel(MONTHS), b=panel(MONTHS, "id")))


def test_a_year_that_both_files_have_is_one_column(tmp_path):
    (tmp_path / "a.csv").write_text("year,a\n2001,1\n2002,2\n")
    (tmp_path / "b.csv").write_text("year,b\n2002,3\n2003,4\n")
    frame = read_table([tmp_path / "a.csv", tmp_path / "b.csv"])
    assert (list(frame), frame.year.tolist()) == (["year", "a", "b"], [2001, 2002, 2003])


def test_each_file_may_have_options_of_its_own(tmp_path):
    (tmp_path / "us.csv").write_text("t,a\n01/02/2020,1\n01/03/2020,x\n")
    (tmp_path / "uk.csv").write_text("t,b\n02/01/2020,3\n03/01/2020,4\n")
    files = [tmp_path / "us.csv", (tmp_path / "uk.csv", {"date_format": "%d/%m/%Y"})]
    frame = read_table(files, date_format="%m/%d/%Y", missing={"a": "x"})
    assert_array_equal(frame, [[1, 3], [np.nan, 4]])
    with pytest.raises(TypeError, match=r"no option 'shet'. Did you mean 'sheet'"):
        read_table([(tmp_path / "us.csv", {"shet": "a"})])


def test_two_sheets_of_one_workbook_are_told_apart(tmp_path):
    with pd.ExcelWriter(path := tmp_path / "book.xlsx") as book:
        for sheet in ("oil", "gold"):
            series(MONTHS).to_excel(book, sheet_name=sheet)
    frame = read_table([(path, {"sheet": "oil"}), (path, {"sheet": "gold"})])
    assert list(frame) == ["Close_book_oil", "Close_book_gold"]


def test_a_file_without_dates_is_named(save):
    with pytest.raises(ValueError, match=r"'b' has no dates.*date_column="):
        read_table(save(a=series(MONTHS), b=series(MONTHS).reset_index(drop=True)))
