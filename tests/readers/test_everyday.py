"""Files as economists download them: nothing is lost, and no guess goes unreported."""

import datetime
import zipfile
from pathlib import Path

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal
from openpyxl.utils.datetime import CALENDAR_MAC_1904
from scipy.optimize import linprog

from qqjax.readers.grid import LIMITS
from qqjax.readers.table import read_table

FILES = Path(__file__).parents[1] / "data" / "files"
WRITERS = {
    "a.csv": lambda frame, path: frame.to_csv(path, index=False),
    "a.xlsx": lambda frame, path: frame.to_excel(path, index=False, engine="openpyxl"),
    "a.dta": lambda frame, path: frame.to_stata(path, write_index=False, version=118),
    "a.parquet": lambda frame, path: frame.to_parquet(path),
}


@pytest.fixture(params=WRITERS)
def through(request, tmp_path):
    """Save a frame in each format, and read it."""

    def save_and_read(frame, **options):
        WRITERS[request.param](frame, tmp_path / request.param)
        return read_table(tmp_path / request.param, **options)

    return save_and_read


def workbook(path, rows, **cells):
    book = openpyxl.Workbook()
    for row in rows:
        book.active.append(row)
    for place, value in cells.items():
        book.active[place] = value
    book.save(path)
    return path


@pytest.mark.parametrize(
    ("name", "dates", "first_row"),
    [
        ("cjk_dates.csv", ("2018-06-01", 120, "B"), {"stock": 915.09, "oil": 60.63}),
        ("old_excel.xls", ("2001-01", 36, "MS"), {"fuel": 51.73, "risk": 100.32}),
        ("two_spellings_of_date.csv", ("2007-02-03", 40, "D"),
         {"DAY": 20070203, "articles": 287, "risk": 99.22, "risk_avg": 97.91}),
        ("year_quarter_digits.xlsx", ("2003", 16, "QS"),
         {"yyyyq": 20031, "index": 51.78, "rate": 3.07}),
        ("stacked_header.xlsx", ("2010", 30, "MS"),
         {"Rate": 3.91, "Real Price": 49.41, "Scaled Price": 80.78}),
        ("year_over_quarter.csv", ("2003", 12, "QS"),
         {"Output": 0, "Spending": 4.3, "Exports": 1.7}),
    ],
)  # fmt: skip
def test_a_download_has_its_dates_and_names(name, dates, first_row):
    frame, (start, periods, step) = read_table(FILES / name), dates
    assert list(frame.index) == list(pd.date_range(start, periods=periods, freq=step))
    assert frame.iloc[0].to_dict() == first_row


@pytest.mark.parametrize(
    ("name", "message", "dates", "last_row"),
    [
        ("spaced_factors.txt", "line 31 and 32 were left out", ("2003", 24, "MS"),
         {"Mkt": -3.08, "Size": -2.28, "Value": 1.48, "Bill": 1.03}),
        ("scratch_sheet.xlsx", "'Monthly' was read.*'Scratch'.*sheet=", ("2010", 30, "MS"),
         {"a": 50.46, "b": 65.88}),
        ("flagged_values.tsv", "'6.3 b'.*flags", ("2003", 8, "YS"),
         {"A,PC,XA": 5.2, "A,PC,XB": 4.7, "A,PC,XC": 4.3}),
        ("side_table.xlsx", "row 3 were left out.*101.5", ("2010", 30, "MS"),
         {"policy": 91.59, "price": 121.45}),
    ],
)  # fmt: skip
def test_what_a_download_holds_besides_its_table_is_reported(name, message, dates, last_row):
    with pytest.warns(UserWarning, match=message):
        frame, (start, periods, step) = read_table(FILES / name), dates
    assert list(frame.index) == list(pd.date_range(start, periods=periods, freq=step))
    assert frame.iloc[-1].to_dict() == last_row


def test_mixed_frequencies_are_named_and_both_ways_out_work(read):
    text = (FILES / "mixed_frequencies.csv").read_text()
    with pytest.raises(ValueError, match=r"'2003' in line 2.*mixes frequencies.*date_column=False"):
        read(text)
    assert read(text, date_column=False).TIME[2:4].tolist() == ["2005", "2003-Q1"]
    quarterly = read("\n".join(line for line in text.split("\n") if ",A," not in line))
    assert (list(quarterly), len(quarterly)) == (["AAA", "BBB"], 12)


def test_a_bound_is_named_and_its_way_out_works():
    with pytest.raises(ValueError, match=r"'<1' in line 5 .*missing=\['<1'\]"):
        read_table(FILES / "below_one.csv")
    frame = read_table(FILES / "below_one.csv", missing=["<1"])
    assert (len(frame), frame.searches.isna().sum()) == (30, 4)


def test_many_columns_equal_those_of_pandas():
    expected = pd.read_csv(FILES / "many_columns.csv", index_col=0)
    assert_array_equal(read_table(FILES / "many_columns.csv"), expected)


def test_a_year_dates_the_rows_and_stays_a_column():
    frame = read_table(FILES / "year_column.csv")
    assert_array_equal(frame.year, frame.index.year)
    # The median regression of y on x and year effects, as a linear program. quantreg has 0.49429.
    design, slack = np.column_stack([frame.x, pd.get_dummies(frame.year)]), np.eye(len(frame))
    costs = np.r_[np.zeros(2 * design.shape[1]), np.ones(2 * len(frame))]
    solution = linprog(costs, A_eq=np.hstack([design, -design, slack, -slack]), b_eq=frame.y).x
    assert_allclose(solution[0] - solution[design.shape[1]], 0.49429, atol=1e-5)


def test_the_parts_of_a_date_and_a_panels_month_stay_columns(read):
    assert list(read("year,month,a\n2000,12,1\n2000,2,2")) == ["year", "month", "a"]
    panel = read("firm,month,a,b\nA,2010-01,1,2\nA,2010-02,3,4\nB,2010-01,5,6\n")
    assert panel.month.tolist() == ["2010-01", "2010-01", "2010-02"]


@pytest.mark.parametrize("scale", [1, 1000])
def test_unix_times_are_dates(through, scale):
    times = scale * (1_600_000_000 - 3600.0 * np.arange(3))
    frame = through(pd.DataFrame({"price": [3.5, 2.5, 1.5], "timestamp": times}))
    assert list(frame.index) == list(pd.date_range("2020-09-13 10:26:40", periods=3, freq="h"))
    assert frame.price.tolist() == [1.5, 2.5, 3.5]


@pytest.mark.parametrize("name", ["delisted", "exit_date"])
def test_firms_without_a_delisting_date_are_kept(through, name):
    left = pd.Series(pd.date_range("2001", periods=60, freq="MS")).reindex(range(100))
    frame = through(pd.DataFrame({"firm": np.arange(100.0) + 0.5, name: left, "size": 1.5}))
    assert list(frame.index) == list(range(100))
    assert frame[name].astype(left.dtype).equals(left)


@pytest.mark.parametrize("name", ["date_of_birth", "joined", "birth_year", "model_year"])
def test_a_date_that_describes_a_row_is_not_the_index(through, name):
    days = pd.to_datetime(np.random.default_rng(0).integers(0, 9000, 50), unit="D")
    values = days.year if name.endswith("year") else days
    frame = through(pd.DataFrame({"wage": np.arange(50) + 0.5, name: values}))
    assert list(frame.index) == list(range(50))
    assert frame.wage.is_monotonic_increasing


def test_a_panel_is_dated_by_its_time_and_not_by_a_date_before_it(read):
    frame = read("listed,firm,year,a,b\n1990-05-17,A,2001,1,2\n1990-05-17,A,2002,3,4\n,B,2001,5,6")
    assert (list(frame.index.year), frame.a.tolist()) == ([2001, 2001, 2002], [1, 5, 3])


def test_dates_under_any_name_are_the_index_if_they_run_in_order(read):
    rows = [f"{firm},2010-0{month},{month},1" for firm in "AB" for month in range(1, 7)]
    assert list(read("\n".join(["firm,wave,a,b", *rows])).index.month[:3]) == [1, 1, 2]
    months = np.random.default_rng(0).integers(1, 10, 40)
    assert read("joined,a\n" + "".join(f"2010-0{m},1\n" for m in months)).index.name is None


def test_ids_with_letters_are_named_and_can_be_read_as_labels(read):
    text = "id,a\n1001,1\n1002,2\nA17,3\n"
    with pytest.raises(ValueError, match=r"'A17' in line 4.*missing={'id': \[\]}"):
        read(text)
    assert read(text, missing={"id": []}).id.tolist() == ["1001", "1002", "A17"]


def test_one_year_for_all_rows_dates_nothing(read):
    assert list(read("name,year,a\nA,2019,1\nB,2019,2\n").index) == [0, 1]


def test_a_blank_date_stops_the_reading_and_the_way_out_keeps_every_row(through):
    dates = pd.to_datetime(["2010-01-01", None, "2010-03-01"])
    frame = pd.DataFrame({"date": dates, "a": [1.5, 2.5, 3.5]})
    with pytest.raises(ValueError, match=r"has numbers but no date.*date_column=False"):
        through(frame)
    assert through(frame, date_column=False).a.tolist() == [1.5, 2.5, 3.5]


def test_a_code_is_found_in_float32(through, request):
    frame = pd.DataFrame({"a": np.float32([1.5, -99.99, 2.5])})
    if "xlsx" in request.node.name:  # a workbook has no float32
        frame = frame.astype(float).round(2)
    assert_array_equal(through(frame, missing=-99.99).a, [1.5, np.nan, 2.5])
    with pytest.warns(UserWarning, match=r"-99.99 was taken"):
        assert_array_equal(through(frame).a, [1.5, np.nan, 2.5])


def test_values_and_labels_that_look_like_markers_are_kept(through):
    columns = {
        "profit": [-999.0, -700, 30, -999],
        "state": ["ND", "NY", "NA", "ND"],
        "aid": ["none", "some", "none", "missing"],
        "bar": ["5m", "15m", "5m", "30m"],
        "tenor": ["3M", "6M", "12M", "3M"],
        "zip": ["01001", "10001", "02139", "94305"],
        "id": [str(10**17 + place) for place in range(4)],
    }
    assert through(pd.DataFrame(columns)).to_dict("list") == columns


def test_a_code_that_is_taken_is_reported_and_can_be_kept_by_column(through):
    frame = pd.DataFrame({"a": [-999.0, 1, 2], "b": [3.0, -999, 0]})
    with pytest.warns(UserWarning, match=r"-999 .* 2 of the cells of 'a' and 'b'.*{'a': \[\]}"):
        assert through(frame).isna().sum().tolist() == [1, 1]
    kept = through(frame, missing={"a": [], "b": [-999, "0"]})
    assert_array_equal(kept, [[-999, 3], [1, np.nan], [2, np.nan]])
    with pytest.raises(ValueError, match=r"no column 'aa'. Did you mean 'a'"):
        through(frame, missing={"a": [], "b": [], "aa": 1})


def test_a_marker_for_one_column_is_not_one_for_another(read):
    text = "grade,a,b\nx,x,1\ny,2,2\nz,3,3\n"
    frame = read(text, missing={"a": "x"})
    assert (frame.grade.tolist(), frame.a.isna().tolist()) == (list("xyz"), [True, False, False])
    with pytest.raises(ValueError, match="'x' in line 2 of 'a'"):
        read(text, missing={"b": "x"})


def test_a_marker_among_labels_is_kept_and_reported(read):
    text = "region,a\nEurope,1\nNA,2\n"
    with pytest.warns(UserWarning, match="'NA' in 'region' was kept as a label"):
        assert read(text).region.tolist() == ["Europe", "NA"]
    assert read(text, missing={"region": "NA"}).region.isna().tolist() == [False, True]


def test_a_blank_cell_in_a_table_of_spaces_shifts_nothing(read):
    text = "year     a     b\n2001   1.5   2.5\n2002  {:>4}   3.5\n2003   4.5   5.5\n"
    with pytest.raises(ValueError, match=r"line 3 has 2 cells, and most have 3. Write NA"):
        read(text.format(""))
    assert_array_equal(read(text.format("NA")).a, [1.5, np.nan, 4.5])
    with pytest.raises(ValueError, match="line 3 has 2 cells"):
        read("a   b   name\n1.5 2.5 x\n3.5     y\n4.5 5.5 z\n")


def test_years_over_two_columns_are_their_names(through, request):
    columns = {"country": ["Chad", "Peru"], "2019": [1500.0, 3.0], "2020": [2.0, 4.5]}
    if "dta" in request.node.name:  # Stata's names cannot begin with a digit
        columns = {name.replace("20", "y20", 1): values for name, values in columns.items()}
    assert through(pd.DataFrame(columns)).to_dict("list") == columns


def test_typed_columns_keep_their_types_and_labels(tmp_path):
    size = pd.Categorical(["small", "large", "small"], ["small", "large"], ordered=True)
    frame = pd.DataFrame({"size": size, "code": ["1.10", "1.1", "7"], "a": [1.5, 2.5, 3.5]})
    frame.assign(id=10**17 + np.arange(3)).to_parquet(tmp_path / "a.parquet")
    found = read_table(tmp_path / "a.parquet")
    pd.testing.assert_frame_equal(found[list(frame)], frame)
    assert found.id.nunique() == 3
    frame.to_stata(tmp_path / "a.dta", write_index=False)
    found = read_table(tmp_path / "a.dta")
    assert (found["size"].tolist(), found.size_label.tolist()) == ([0, 1, 0], list(size))
    assert found.code.tolist() == ["1.10", "1.1", "7"]


def test_a_number_in_a_workbook_has_no_thousands_mark(tmp_path):
    path = workbook(tmp_path / "a.xlsx", [["a", "b"], [1.234, "1,5"], [5.678, "2,5"]])
    assert read_table(path).to_dict("list") == {"a": [1.234, 5.678], "b": [1.5, 2.5]}


def test_charts_and_hidden_or_empty_sheets_are_passed_over(tmp_path):
    book = openpyxl.load_workbook(workbook(tmp_path / "a.xlsx", [["a"], [1], [2]]))
    book.copy_worksheet(book.active).sheet_state = "hidden"
    book.create_sheet()
    book.create_chartsheet().add_chart(openpyxl.chart.BarChart())
    book.save(tmp_path / "a.xlsx")
    assert read_table(tmp_path / "a.xlsx").a.tolist() == [1, 2]


def with_formula_result(path, cell):
    """Rewrite the end of the one formula's cell as another program would have saved it."""
    with zipfile.ZipFile(path) as archive:
        parts = {name: archive.read(name) for name in archive.namelist()}
    sheet = parts["xl/worksheets/sheet1.xml"]
    start = sheet.index(b'<c r="B3"')
    parts["xl/worksheets/sheet1.xml"] = (
        sheet[:start] + cell + sheet[sheet.index(b"</row>", start) :]
    )
    with zipfile.ZipFile(path, "w") as archive:
        for name, content in parts.items():
            archive.writestr(name, content)
    return path


def test_a_formula_needs_a_stored_result(tmp_path):
    path = workbook(tmp_path / "a.xlsx", [["a", "b"], [1, 2], [3, "=A3*2"]])
    with pytest.raises(ValueError, match="formula in cell B3 of 'Sheet' has no stored result"):
        read_table(path)
    with pytest.raises(ValueError, match="B3"):  # XlsxWriter stores 0 for every result
        read_table(with_formula_result(path, b'<c r="B3"><f>A3*2</f><v>0</v></c>'))
    stored = read_table(with_formula_result(path, b'<c r="B3"><f>A3*2</f><v>6</v></c>'))
    assert stored.b.tolist() == [2, 6]
    blank = read_table(with_formula_result(path, b'<c r="B3" t="str"><f>""</f><v></v></c>'))
    assert_array_equal(blank.b, [2, np.nan])


def test_statas_count_of_days_stays_numbers_until_it_is_named(through):
    frame = pd.DataFrame({"date": [21915.0, 21916.0], "a": [1.5, 2.5]})
    with pytest.warns(UserWarning, match=r"'date' was left as numbers.*'stata'"):
        assert through(frame).date.tolist() == [21915, 21916]
    assert through(frame, date_format="stata").index[0] == pd.Timestamp("2020-01-01")


def test_a_spreadsheets_count_of_days_starts_where_the_workbook_says(tmp_path, read):
    book = openpyxl.Workbook()
    book.epoch = CALENDAR_MAC_1904
    for row in (["Date", "a"], [38717, 1.5], [38718, 2.5]):
        book.active.append(row)
    book.save(tmp_path / "a.xlsx")
    with pytest.warns(UserWarning, match=r"count of days.*excel1904"):
        assert read_table(tmp_path / "a.xlsx").index[0] == datetime.datetime(2010, 1, 1)
    with pytest.warns(UserWarning, match=r"count of days.*date_column=False"):
        assert read("Date,a\n40179,1\n40180,2").index[0] == datetime.datetime(2010, 1, 1)


@pytest.mark.parametrize(("encoding", "message"), [("utf-9", "not a known"), ("ascii", "not fit")])
def test_a_wrong_encoding_is_one_clear_line(read, encoding, message):
    with pytest.raises(ValueError, match=f"data.csv: encoding='{encoding}' .*{message}"):
        read("é,a\n1,2\n", encoding=encoding)


@pytest.mark.parametrize("name", ["a.dta", "a.parquet", "a.xlsx"])
@pytest.mark.parametrize("share", [0.01, 0.3, 0.9])
def test_a_file_cut_short_is_one_clear_line(tmp_path, name, share):
    WRITERS[name](pd.DataFrame({"a": np.arange(500.0), "b": 1.5}), path := tmp_path / name)
    path.write_bytes(path.read_bytes()[: int(share * path.stat().st_size)])
    with pytest.raises(ValueError, match=f"^Cannot read {name}: it is not a.*damaged[^\n]*$"):
        read_table(path)


def test_empty_cells_far_from_the_table_cost_nothing(tmp_path, read):
    book = openpyxl.load_workbook(workbook(tmp_path / "a.xlsx", [["a", "b"], [1, 2]]))
    book.active["XFD1048576"].font = openpyxl.styles.Font(bold=True)
    book.save(tmp_path / "a.xlsx")
    assert read_table(tmp_path / "a.xlsx").shape == (1, 2)
    assert read("a,b\n" + "1,2\n" * 10_000 + "," * 16_383).shape == (10_000, 2)


def test_a_file_past_a_limit_is_refused(tmp_path, read, monkeypatch):
    with pytest.raises(ValueError, match=r"17,179,869,184 cells in one sheet.*stray cells"):
        read_table(workbook(tmp_path / "a.xlsx", [["a", "b"], [1, 2]], XFD1048576="oops"))
    with pytest.raises(ValueError, match="cells, and the limit is 100,000,000"):
        read("a,b\n" + "1,2\n" * 10_000 + "," * 16_383 + "x")
    with pytest.raises(ValueError, match="20,001 columns"):
        read("1," * 20_000 + "1")
    with pytest.raises(ValueError, match="1,000,001 bytes in one line"):
        read("a\n1\n" + "x" * 1_000_001)
    monkeypatch.setitem(LIMITS, "rows", 3)
    with pytest.raises(ValueError, match="4 rows"):
        read("a\n1\n2\n3\n")
