"""The layouts of statistical offices and vendors, and their aggregation and merging."""

from contextlib import nullcontext

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import qqjax as qq
from tests.fitting import DATA

FILES = DATA / "everyday"


@pytest.mark.parametrize(
    ("name", "start", "row_count", "step", "column", "first_value", "warning"),
    [
        ("commented_header.txt", "1975", 40, "YS", "spread", 37.09, None),
        ("decimal_years.csv", "2000", 48, "QS", "output", 60.02, None),
        ("early_years.csv", "1600", 120, "YS", "wheat", 48.95, None),
        ("early_years_across.csv", "1750", 100, "YS", "Arland", 19.18, None),
        ("growth_columns.xlsx", "1995", 28, "YS", "Arland", 33.432, "left out"),
        ("half_years.csv", "2007", 34, "6MS", "power", 149.41, None),
        ("iso_weeks.csv", "2019-07-01", 104, "W-MON", "price", 125.92, None),
        ("list_column.parquet", "2022-05-02", 40, "B", "close", 153.62, "'tags' holds lists"),
        ("local_months_de.csv", "2018", 36, "MS", "Preis", 142.49, None),
        ("local_months_es.csv", "2018", 36, "MS", "precio", 56.3, None),
        ("local_months_fr.csv", "2018", 36, "MS", "prix", 116.01, None),
        ("local_months_tr.csv", "2018", 36, "MS", "fiyat", 61.45, None),
        ("local_quarters_de.csv", "2014", 28, "QS", "Umsatz", 151.17, None),
        ("local_quarters_fr.csv", "2014", 28, "QS", "revenu", 78.2, None),
        ("local_quarters_tr.csv", "2014", 28, "QS", "gelir", 73.28, None),
        ("months_across.csv", "2010", 120, "MS", "value", 102.5, "without 'Annual'"),
        ("stata_clock.dta", "2018-03-01 16:00", 60, "B", "bid", 71.58, None),
        ("stata_left_aligned.dta", "2005", 48, "MS", "sales", 138.21, None),
        ("text_xls.xls", "2000", 24, "YS", "Arland", 3.657, "left out"),
        ("text_xls_utf16.xls", "2000", 24, "YS", "Arland", 6.229, "left out"),
        ("unnamed_pandas.csv", "2023-02-01", 40, "B", "0", 99.03, None),
        ("unnamed_series.csv", "2019", 36, "MS", "column2", 98.89, None),
        ("unordered_xls.xls", "2010", 40, "MS", "crude", 40.4, None),
        ("update_stamp.csv", "2004", 20, "YS", "AR", 7.0, None),
        ("year_and_period.csv", "2016", 72, "MS", "Value", 99.1, None),
    ],
)
def test_file_has_expected_dates_and_values(
    name, start, row_count, step, column, first_value, warning
):
    with pytest.warns(UserWarning, match=warning) if warning else nullcontext():
        frame = qq.read_table(FILES / name)
    assert list(frame.index) == list(pd.date_range(start, periods=row_count, freq=step, unit="s"))
    assert frame[column].iloc[0] == first_value


@pytest.mark.parametrize(
    ("name", "column", "expected"), [("iso_weeks", "price", 1.32), ("half_years", "power", -1.5)]
)
def test_newest_first_periods_change_forwards(name, column, expected):
    changes = qq.changes(qq.read_table(FILES / f"{name}.csv"), "difference")[column]
    assert_allclose(changes[:2], [np.nan, expected])


def test_merged_cells_label_all_their_rows(tmp_path):
    data = qq.read_table(FILES / "merged_panel.xlsx")
    fit = qq.quantile_regression("y ~ x", data, unit="country", quantiles=0.5, n_boot=0)
    assert (fit.n_obs, round(fit.params[0, 1], 5)) == (95, 0.27574)
    data.set_index(["year", "country"]).to_excel(tmp_path / "by_year.xlsx")
    pd.testing.assert_frame_equal(qq.read_table(tmp_path / "by_year.xlsx")[data.columns], data)


def test_wide_table_with_unit_is_a_panel(read):
    frame = qq.read_table(FILES / "wide_panel.csv", unit="Country Name")
    assert (frame.shape, frame.iloc[0].tolist()) == ((76, 3), ["Arland", 12.984, 16.771])
    text = "item,iso,2001,2002,2003,2004\ngdp,A,1,2,3,4\ngdp,B,5,6,7,8\ncpi,B,9,8,7,6\n"
    frame = read(text, unit="iso")
    assert_array_equal(frame.loc["2002", ["gdp", "cpi"]], [[2, np.nan], [6, 8]])
    text = "name,iso,2001,2002,2003,2004\nChad,TCD,1,2,3,4\nPeru,PER,5,6,7,8\n"
    assert list(read(text, unit="iso")) == ["iso", "value"]
    with pytest.raises(ValueError, match="unit=, there is no column 'country'"):
        read(text, unit="country")


def test_survey_questions_are_not_quarters(read):
    assert read("year,Q1,Q2,Q3,Q4\n2001,1,2,3,4\n2001,5,4,3,2\n2002,1,1,1,1\n").shape == (3, 5)


@pytest.mark.parametrize(
    ("text", "start", "step"),
    [
        ("Jahr;T1;T2;T3;T4\n2001;1;2;3;4\n2002;5;6;7;8\n", "2001", "QS"),
        ("Year,Period,value\n2001,Q03,1\n2001,Q04,2\n2002,Q01,3\n", "2001-07", "QS"),
        ("Jahr,Monat,value\n2001,März,1\n2001,April,2\n2001,Mai,3\n", "2001-03", "MS"),
        ("year,week,value\n2020,52,1\n2020,53,2\n2021,1,3\n", "2020-12-21", "W-MON"),
        ("# Gauge, yearly\n#year,value\n2001,1\n2002,2\n", "2001", "YS"),
        ("# year value\n# (a) (m)\n2001 1\n2002 2\n", "2001", "YS"),
        ("name,1270,1271,1272,1273\nvalue,1,2,3,4\n", "1270", "YS"),
        ("name,janv. 2020,févr. 2020,mars 2020,avr. 2020\nvalue,1,2,3,4\n", "2020", "MS"),
    ],
)
def test_layout_gives_one_series(read, text, start, step):
    values = read(text)["value"]
    assert list(values.index) == list(pd.date_range(start, None, len(values), step, unit="s"))
    assert_array_equal(values, np.arange(len(values)) + 1)


def test_annual_average_rows_are_dropped(read):
    with pytest.warns(UserWarning, match="1 rows of annual averages"):
        frame = read("Year,Period,Value\n2001,M12,1\n2001,M13,9\n2002,M01,2\n")
    assert frame.Value.tolist() == [1, 2]


@pytest.mark.parametrize("name", ["r_data.rds", "r_data.RData"])
def test_r_format_is_named(name):
    with pytest.raises(ValueError, match=r"R's own format.*write\.csv"):
        qq.read_table(FILES / name)


def test_sunday_weeks_need_an_anchor():
    files = [FILES / "sunday_weeks.csv", FILES / "sunday_weeks_friday.csv"]
    for frequency in (None, "W"):
        with pytest.raises(ValueError, match=r"Sundays.*frequency='W-SAT'"):
            qq.read_table(files, frequency=frequency)
    frame = qq.read_table(files, frequency="W-SAT").dropna()
    assert (len(frame), round(np.log(frame).diff().corr().iloc[0, 1], 2)) == (80, 0.89)


def test_offset_dates_keep_their_calendar_day():
    frame = qq.read_table(FILES / "offset_days.csv", frequency="M")
    assert (len(frame), frame.rate["2021-01-01"]) == (12, 80.25)


def test_returns_need_an_aggregation(read):
    files = [FILES / "returns_resampled.csv", FILES / "returns_resampled_monthly.csv"]
    with pytest.raises(ValueError, match=r"'return' looks like returns.*aggregation="):
        qq.read_table(files, frequency="M")
    frame = qq.read_table(files, frequency="M", aggregation={"return": "compound"})
    assert_allclose(frame.iloc[0], [-0.00121, 100.05], atol=5e-6)
    percent = (100 * qq.read_table(files[0])).set_axis(["SMB"], axis=1)
    with pytest.raises(ValueError, match="'SMB' looks like returns"):
        read(percent.to_csv(), frequency="M")
    with pytest.raises(ValueError, match="as fractions, but 'SMB'"):
        read(percent.to_csv(), frequency="M", aggregation="compound")
    assert len(read(percent.cumsum().to_csv(), frequency="M")) == 24  # a level of either sign


@pytest.mark.parametrize("method", ["last", "mean", "sum"])
def test_aggregation_matches_pandas_within_units(read, method):
    days = pd.bdate_range("2020", periods=300, name="date").repeat(2)
    frame = pd.DataFrame({"firm": ["A", "B"] * 300, "a": np.arange(600.0), "b": 1.5}, days)
    frame.loc[:"2020-07-10", "a"] = np.nan
    actual = read(frame.to_csv(), frequency="H", aggregation=method)
    groups = frame.groupby([pd.Grouper(freq="6MS"), "firm"])
    assert_allclose(actual[["a", "b"]], groups.agg(method).where(groups.count() > 0))


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"aggregation": "sum"}, "requires frequency="),
        ({"frequency": "M", "aggregation": "meen"}, "Did you mean 'mean'"),
        ({"frequency": "M", "aggregation": {"rat": "sum"}}, "aggregation=.*Did you mean 'rate'"),
    ],
)
def test_invalid_aggregation_is_named(options, message):
    with pytest.raises(ValueError, match=message):
        qq.read_table(FILES / "offset_days.csv", **options)


def write_panel(path, ids, years=(2001, 2002)):
    rows = [f"{unit},{year},1.5,2.5" for unit in ids for year in years]
    path.write_text("\n".join([f"id,year,{path.stem}1,{path.stem}2", *rows]))
    return path


def test_unmatched_panel_ids_are_counted(tmp_path):
    first = write_panel(tmp_path / "a.csv", ["001004", "001013"])
    with pytest.raises(ValueError, match=r"4 of the 4 rows of 'b'.*1004.0 and '001004'"):
        qq.read_table([first, write_panel(tmp_path / "b.csv", [1004, 1013])])
    first = write_panel(tmp_path / "a.csv", ["Chad", "Turkey"])
    with pytest.warns(UserWarning, match=r"2 of the 4 rows of 'b'.*'Turkiye' and 'Turkey'"):
        qq.read_table([first, write_panel(tmp_path / "b.csv", ["Chad", "Turkiye"])])


def test_panel_joined_with_longer_series_keeps_its_rows(tmp_path):
    (tmp_path / "oil.csv").write_text("year,oil\n2000,1\n2001,2\n2002,3\n2003,4\n")
    frame = qq.read_table([tmp_path / "oil.csv", write_panel(tmp_path / "a.csv", "AB")])
    assert frame.oil.tolist() == [2, 2, 3, 3]
