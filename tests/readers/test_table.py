from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from qqjax.readers.table import read_table

FILES = Path(__file__).parents[1] / "data" / "files"
CLEAN = pd.read_csv(FILES / "clean.csv", index_col=0, parse_dates=True)


def assert_is_clean(frame, columns=("oil", "stocks")):
    complete = frame[list(columns)].dropna()
    assert list(complete.index) == list(CLEAN.index)
    assert_array_equal(complete, CLEAN)


@pytest.mark.parametrize(
    "name",
    [
        "clean.csv",
        "excel_saved.csv",
        "fred_dot.csv",
        "fred_two_sheets.xlsx",
        "investing_merged.csv",
        "plain.xlsx",
        "semicolon_comma.csv",
        "worldbank_long.csv",
        "worldbank_wide.csv",
    ],
)
def test_each_download_gives_the_clean_table(name):
    frame = read_table(FILES / name)
    assert_is_clean(frame)
    assert (frame.dtypes == np.float64).all()


def test_a_file_without_a_header_keeps_its_first_row():
    assert_is_clean(read_table(FILES / "no_header.csv"), ["column2", "column3"])


def test_two_rows_of_names_are_joined():
    assert_is_clean(read_table(FILES / "yfinance_multiheader.csv"), ["Close oil", "Close stocks"])


def test_missing_codes_and_a_second_table_are_not_data():
    with pytest.warns(UserWarning, match="ken_french") as told:
        assert_is_clean(read_table(FILES / "ken_french.csv"))
    tables, codes = (str(warning.message) for warning in told)
    assert "taken from line 5 to line 127. Numbers in line 131, 132" in tables
    assert "-99.99 was taken to mean missing, in 5 of the cells of 'oil' and 'stocks'" in codes
    assert told[0].filename == __file__


@pytest.mark.parametrize(
    ("name", "write"),
    [
        ("a.tsv", lambda frame, path: frame.to_csv(path, sep="\t", encoding="utf-16")),
        ("a.txt", lambda frame, path: frame.to_csv(path, sep=" ")),
        ("a.dta", lambda frame, path: frame.to_stata(path, convert_dates={"Date": "tm"})),
        ("a.parquet", lambda frame, path: frame.to_parquet(path)),
        ("a.parquet", lambda frame, path: frame.to_period("M").to_parquet(path)),
        ("a.parquet", lambda frame, path: frame.tz_localize("Europe/Paris").to_parquet(path)),
        ("a.parquet", lambda frame, path: frame.set_axis(frame.index.astype(str)).to_parquet(path)),
        ("a.parquet", lambda frame, path: frame.set_axis(frame.index.date).to_parquet(path)),
        ("a.xlsx", lambda frame, path: frame.to_excel(path, startrow=3, startcol=2)),
    ],
)
def test_each_format_is_read_in_date_order(tmp_path, name, write):
    write(CLEAN[::-1], tmp_path / name)
    assert_is_clean(read_table(tmp_path / name))


@pytest.mark.parametrize(
    "layout",
    [
        *("%YM%m", "%Y-%m", "%Y%m", "%Y%m%d", "%m/%Y", "%b %Y", "%Y %b", "%d%b%Y", "%d-%b-%y"),
        *("%B %d, %Y", "%d/%m/%y", "%m/%d/%y", "%Y/%m/%d", "%Y-%m-%d 00:00:00-05:00"),
    ],
)
def test_each_spelling_of_a_date_is_read(read, layout):
    assert_is_clean(read(CLEAN[::-1].to_csv(date_format=layout)))


@pytest.mark.parametrize(
    ("text", "dates"),
    [
        ("t,a\n2010:3,1\n2010:4,2\n2011:1,3", ["2010-07", "2010-10", "2011-01"]),
        ("t,a\n2010:11,1\n2010:12,2\n2011:01,3", ["2010-11", "2010-12", "2011-01"]),
        ("t,a\n2010-1,1\n2011-1,2", ["2010-01", "2011-01"]),
        ("t,a\n2010Q2,1\n2010-Q1,2\nQ3 2010,3", ["2010-01", "2010-04", "2010-07"]),
        ("Year,a\n2001,1\n2000,2", ["2000", "2001"]),
        ("year,month,a\n2000,12,1\n2000,2,2", ["2000-02", "2000-12"]),
        ("Date,a\n2010.09,1\n2010.1,2", ["2010-09", "2010-10"]),
        ("t,a\n2010년 2월,1\n2010년 1월,2", ["2010-01", "2010-02"]),
        ("a,year,quarter\n1,2010,Q2\n2,2010,Q1", ["2010-01", "2010-04"]),
        ("t,a\n1/13/2010 1:30 PM,1\n1/13/2010 9:00 AM,2", ["2010-01-13 9:00", "2010-01-13 13:30"]),
    ],
)
def test_quarters_years_and_times_are_dates(read, text, dates):
    assert list(read(text).index) == [pd.Timestamp(date) for date in dates]


def test_two_digit_years_may_span_a_century(read):
    months = pd.date_range("1921-01", "2024-12", freq="MS")
    frame = read(pd.DataFrame({"a": 1.5}, months).to_csv(date_format="%b-%y"))
    assert list(frame.index) == list(months)


@pytest.mark.parametrize(
    ("cell", "value"),
    [
        ("-1,234.5", -1234.5),
        ("1.234,5", 1234.5),
        ("1\u00a0234,5", 1234.5),
        ("1'234.5", 1234.5),
        ("($12.50)", -12.5),
        ("−0,5 %", -0.5),
        ("1.5E-3", 0.0015),
        ("2.5M", 2.5e6),
        ("#DIV/0!", np.nan),
    ],
)
def test_each_spelling_of_a_number_is_read(read, cell, value):
    assert_array_equal(read(f"a;b\n1;{cell}\n2;7\n").b, [value, 7])


def test_a_missing_code_inside_the_range_of_the_data_is_data(read):
    assert read("profit\n-2500\n-999\n30\n").profit.tolist() == [-2500, -999, 30]


def test_titles_units_and_repeated_headers_are_skipped_and_totals_are_reported(read):
    with pytest.warns(UserWarning, match="Numbers in line 11 were left out.*To keep"):
        frame = read(
            "Prices, monthly\nSource:,EIA,\n\nname,a,b\n,USD,%\nUS,1,2\n\nNA,3,4\nname,a,b\n"
            "DE,5,6\nTotal,9,12\nNote: made up\n"
        )
    assert frame.to_dict("list") == {"name": ["US", "NA", "DE"], "a": [1, 3, 5], "b": [2, 4, 6]}


def test_a_panel_keeps_its_labels_and_repeated_dates(read):
    frame = read("firm,date,a,b\nA,2010-02,1,2\nA,2010-01,3,4\nB,2010-02,5,6\nB,2010-01,7,8\n")
    assert (frame.firm.tolist(), frame.a.tolist()) == (list("ABAB"), [3, 7, 1, 5])


@pytest.mark.parametrize(
    ("text", "message", "option", "values"),
    [
        ("t,a\n01/02/2024,1\n01/03/2024,2", "'01/02/2024' in line 2.*date_format",
         {"date_format": "%d/%m/%Y"}, [1, 2]),
        ("a;b\n1.234;1\n5.678;2", r"'1.234' in line 2.*decimal=", {"decimal": ","}, [1234, 5678]),
        ("t,a\n2010-01,1\n2010-02,x\n2010-03,2", "'x' in line 3.*missing=",
         {"missing": "x"}, [1, np.nan, 2]),
        ("a\n1,5\n2,5", "line 2 has more values", {"separator": ";"}, [1.5, 2.5]),
        ("t,a,u,b\n2010-01,1,2010-02,3\n2010-02,2,2010-03,4", "different dates.*date_column",
         {"date_column": "t"}, [1, 2]),
    ],
)  # fmt: skip
def test_an_ambiguous_file_names_the_option_that_reads_it(read, text, message, option, values):
    with pytest.raises(ValueError, match=message):
        read(text)
    assert_array_equal(read(text, **option).a, values)


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("", "it is empty"),
        ("a,b\n", "no column of numbers"),
        ("t,a\n2010-01-31,1\n2010-02-31,2\n2010-03-31,3", "'2010-02-31' in line 3"),
        ("t,a\n2010-01-31,1\n2010-02-28,2\n2010-03-3l,3", "line 4.*not a valid date"),
        ("t,a\n2010-01-31,1\n,2\n2010-03-31,3", "line 3.*no date"),
        ("t,a\nJan-30,1\nJan-31,2\nFeb-01,3\nFeb-02,3\nFeb-03,3", "date_format"),
        ("a,b\nabout 1,2\n3,4\n5,6\n7,8", "line 2.*about 1"),
        ("a,b\n1,2\n3,oops\n5,6\n7,8", "line 3.*oops"),
        ("a,b\n1,2\noops,oops\n5,6\n7,8", "line 3.*oops"),
        ("a,b\n1.5,2\n1,234.5,4\n5,6", "line 3 has more values"),
        ("a;b\n1.5;2\n1,5;4\n2.5;6", "'1,5' in line 3"),
        ('a,b\n1,x\n2,"y\n3,z\n', "line 3.*quotation"),
        ('a,b\n1,"\n2,y\n3,"\n4,z\n', "line 2.*quotation"),
        ('a,b,c\n1,"two\nlines",2\n3,x,4\n5,y,oops\n6,z,7', "'oops' in line 5"),
        ("t,a,b\n2010-01,x,1\n2010-02,1,2\n2010-03,3,4", "'x' in line 2"),
        ("t,a,b\n2010-01,1,2\n2010-02,3,4\n2010-03,x,x", "'x' in line 4"),
        ("name,a,b\nA,1,2\nB,3,4\nC,x,x", "'x' in line 4"),
        ("name,2001,2001,2002,2002\n,men,women,men,women\nA,1,2,3,4", "'2001' heads several"),
    ],
)
def test_a_faulty_file_is_refused_with_its_line(read, text, message):
    with pytest.raises(ValueError, match=f"data.csv.*{message}"):
        read(text)


def test_several_sheets_of_data_need_a_choice(tmp_path):
    with pd.ExcelWriter(tmp_path / "book.xlsx") as book:
        (2 * CLEAN).to_excel(book, sheet_name="Doubled")
        CLEAN.to_excel(book, sheet_name="Monthly")
    with pytest.raises(ValueError, match=r"'Doubled' and 'Monthly'.*sheet="):
        read_table(tmp_path / "book.xlsx")
    assert_is_clean(read_table(tmp_path / "book.xlsx", sheet="Monthly"))


def test_labels_that_look_like_notes_are_data(read):
    assert read("name,a\nx,1\nUS: East,2\n#3,3\n").a.tolist() == [1, 2, 3]


def test_a_header_of_column_numbers_is_not_data(read):
    assert read("0,1\n1.5,2.5\n3.5,4.5\n")["1"].tolist() == [2.5, 4.5]


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
def test_the_usual_encodings_need_no_option(tmp_path, encoding):
    (tmp_path / "a.csv").write_text("land,€\nÖ,1\nCôte d’Ivoire,2\n", encoding=encoding)
    frame = read_table(tmp_path / "a.csv")
    assert frame.to_dict("list") == {"land": ["Ö", "Côte d’Ivoire"], "€": [1, 2]}


def test_a_row_of_codes_under_the_header_is_reported(read):
    with pytest.warns(UserWarning, match="line 2 were left out"):
        frame = read("sasdate,a,b\nTransform:,5,2\n1/13/1959,1.5,2.5\n1/14/1959,3.5,4.5\n,,\n")
    assert frame.to_dict("list") == {"a": [1.5, 3.5], "b": [2.5, 4.5]}


def test_a_row_with_a_label_and_no_numbers_is_kept(read):
    frame = read("name,a,b\nAruba,,\nChad,1,2\nFiji,,\nPeru,3,4\nTogo,,\n\nMade-up figures\n")
    assert frame["name"].tolist() == ["Aruba", "Chad", "Fiji", "Peru", "Togo"]


@pytest.mark.parametrize(
    ("header", "names"),
    [
        ("Date,1,10", ["1", "10"]),
        ("Date,a,a", ["a", "a_2"]),
        ("Sourcekey,RWTC,RBRTE\nDate,wti,brent", ["wti", "brent"]),
        (",oil,\nDate,Open,Close", ["Open", "Close"]),
        ("Exported,2024-01-31\n\nDate,Decile 1,Dec 2", ["Decile 1", "Dec 2"]),
        ("January 2024\n,a,b", ["a", "b"]),
    ],
)
def test_the_names_are_found_among_the_rows_above_the_data(read, header, names):
    frame = read(f"{header}\n2010-01,1.5,2.5\n2010-02,3.5,4.5\n2010-03,5.5,6.5\n")
    assert (list(frame), len(frame)) == (names, 3)


def test_a_name_over_a_group_of_columns_completes_each_of_them(read):
    frame = read(",oil,,gold,\nDate,Open,Close,Open,Close\n2010-01,1,2,3,4\n2010-02,5,6,7,8\n")
    assert list(frame) == ["oil Open", "oil Close", "gold Open", "gold Close"]
