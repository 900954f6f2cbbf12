"""Random tables, written in each format and layout, come back with every row and value."""

import csv
import re

import numpy as np
import openpyxl
import pandas as pd
import pytest
from numpy.testing import assert_array_equal

from qqjax.readers.table import read_table

SEEDS = range(3)
LABELS = [
    "ND",
    "none",
    "5m",
    "São Tomé",
    'the "Big" one',
    "a, b; c",
    "東京",
    "US: East",
    "#3",
    "Mar",
]
DATES = ["%Y-%m-%d", "%Y%m%d", "%Y/%m/%d", "%d %b %Y", "%b %d, %Y", "%Y年%m月%d日", "%d.%m.%Y"]
SEPARATORS = {"comma": ",", "semicolon": ";", "tab": "\t", "bar": "|", "space": " "}
LAYOUTS = ["plain", "titled", "no_header", "repeated_header", "wide", "long", "panel", "undated"]


def random_table(rng, layout):
    """Return the frame that must be read, in date order."""
    n_rows = rng.integers(14, 60)
    start = pd.Timestamp("1950-01-01") + pd.DateOffset(months=rng.integers(600))
    dates = pd.date_range(start, periods=n_rows, freq=rng.choice(["B", "D", "W", "ME", "QE"]))
    frame = pd.DataFrame(index=dates.repeat(3) if layout == "panel" else dates)
    for place in range(rng.integers(2, 6)):
        # The first column has the digits that show which mark is the decimal one.
        digits = rng.choice([0, 1, 2, 3, 12]) if place else 4
        values = (10.0 ** rng.integers(-1, 7) * rng.normal(size=len(frame))).round(digits)
        values[np.isin(values, [-99.99, -999.99, -999, -9999])] = 0.0
        blank = rng.random(len(frame)) < rng.choice([0, 0.1, 0.5])
        frame[f"series {place}"] = np.where(blank & (np.arange(len(frame)) != 5), np.nan, values)
    if layout == "panel":
        frame.insert(0, "label", np.tile(rng.choice(LABELS, 3, replace=False), n_rows))
    elif layout in ("plain", "titled", "undated"):
        frame.insert(rng.integers(frame.shape[1]), "label", rng.choice(LABELS[:7], len(frame)))
    return frame.reset_index(drop=True) if layout == "undated" else frame


def laid_out(frame, layout, rng):
    """Return the rows of the file, in Python's own types."""
    if layout == "undated":
        return [list(frame), *frame.to_numpy(object).tolist()]
    if layout != "panel" and rng.random() < 0.5:
        frame = frame[::-1]
    if layout == "wide":
        return [["name", *frame.index], *([name, *column] for name, column in frame.items())]
    if layout == "long":
        rows = [[name, *pair] for name, column in frame.items() for pair in column.items()]
        return [["name", "Date", "value"], *rows]
    header, rows = ["Date", *frame], frame.reset_index().to_numpy(object).tolist()
    if layout == "titled":
        units = ["", *("" if name == "label" else "USD" for name in frame)]
        return [["Table 1: prices"], [], header, units, *rows, [], ["Source: made up"]]
    if layout == "repeated_header":
        return [header, *rows[:7], [], header, *rows[7:]]
    return rows if layout == "no_header" else [header, *rows]


def write_text(rows, path, separator, rng):
    marker = rng.choice(["NA", ".", "#N/A", "..", *[""] * 3 * (separator != " ")])
    comma = separator not in ", " and rng.random() < 0.5
    grouped = separator != " " and rng.random() < 0.3
    date_format = rng.choice(DATES)
    if rows[0][0] == "name" and rows[0][1] != "Date":  # bare digits across the top are numbers
        date_format = date_format.replace("%Y%m", "%Y-%m-")

    def spelled(cell):
        if isinstance(cell, pd.Timestamp):
            return re.sub("%.", lambda field: cell.strftime(field[0]), date_format)
        if isinstance(cell, str):
            return cell or "-" * (separator == " ")
        text = f"{cell:{',' * grouped}}".removesuffix(".0")
        return (
            marker if np.isnan(cell) else text.translate(str.maketrans(".,", ",.") if comma else {})
        )

    with path.open("w", encoding=rng.choice(["utf-8", "utf-8-sig", "utf-16"]), newline="") as file:
        quoting = rng.choice([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]).item()
        ending = rng.choice(["\n", "\r\n", "\r"]).item()
        writer = csv.writer(file, delimiter=separator, quoting=quoting, lineterminator=ending)
        writer.writerows([spelled(cell) for cell in row] for row in rows)


def write_workbook(rows, path, rng):
    book, (down, right) = openpyxl.Workbook(), rng.integers(1, 4, 2).tolist()
    for i, row in enumerate(rows):
        for j, cell in enumerate(row):
            book.active.cell(down + i, right + j, None if pd.isna(cell) else cell)
    book.save(path)


def assert_same(found, expected):
    assert list(found) == list(expected)
    assert list(found.index) == list(expected.index)
    for name in expected:
        assert_array_equal(found[name], expected[name])


@pytest.mark.parametrize("layout", LAYOUTS)
@pytest.mark.parametrize("form", [*SEPARATORS, "xlsx"])
def test_text_and_workbooks_come_back_whole(tmp_path, form, layout):
    for seed in SEEDS:
        rng = np.random.default_rng([seed, *form.encode(), *layout.encode()])
        frame = random_table(rng, layout)
        path = tmp_path / f"{seed}.{'xlsx' if form == 'xlsx' else 'txt'}"
        if form == "xlsx":  # which keeps 15 digits
            frame = frame.map(lambda v: float(f"{v:.15g}") if isinstance(v, float) else v)
            write_workbook(laid_out(frame, layout, rng), path, rng)
        else:
            write_text(laid_out(frame, layout, rng), path, SEPARATORS[form], rng)
        if layout == "no_header":
            frame.columns = [f"column{place + 2}" for place in range(frame.shape[1])]
        found = read_table(path)
        assert_same(found.drop(columns="Date") if layout == "panel" else found, frame)


@pytest.mark.parametrize("layout", ["plain", "long", "panel", "undated"])
@pytest.mark.parametrize("form", ["dta", "parquet"])
def test_typed_files_come_back_whole(tmp_path, form, layout):
    for seed in SEEDS:
        rng = np.random.default_rng([seed, *form.encode(), *layout.encode()])
        frame = random_table(rng, layout).rename(columns=lambda name: name.replace(" ", "_"))
        header, *rows = laid_out(frame, layout, rng)
        saved, path = pd.DataFrame(rows, columns=header), tmp_path / f"{seed}.{form}"
        if form == "dta":
            saved.to_stata(path, write_index=False, version=118)
        else:
            saved.to_parquet(path)
        found = read_table(path)
        assert_same(found.drop(columns="Date") if layout == "panel" else found, frame)
