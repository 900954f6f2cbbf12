import inspect
import os
import re
import signal
import subprocess
import sys
from pathlib import Path

import numpy as np
import pandas as pd
import pytest
from numpy.testing import assert_allclose, assert_array_equal

import qqjax as qq
from qqjax import cli, registry
from tests.output.made_up import table

OUTPUTS = ["fit.npz", "report.html", "results.csv"]
FIT = "fit prices.csv --y stocks --x oil --out out"
SMALL = "--y-quantiles 0.25:0.75:0.25 --x-quantiles 0.3,0.7 --degree 1 --n-boot 64"


@pytest.fixture
def prices(tmp_path, monkeypatch):
    """Prices in the working folder, saved newest first."""
    monkeypatch.chdir(tmp_path)
    data = table()
    data[["stocks", "oil"]] = 100 * np.exp(0.05 * data[["stocks", "oil"]].cumsum())
    data["spread"] = data.vix - 20
    data[::-1].to_csv("prices.csv")
    return data


def test_fit_writes_what_the_library_gives_for_the_same_options(prices, capsys):
    options = "--transform log_return --transform-x difference --lags 1 --bandwidth 0.2 --seed 3"
    assert cli.main(f"{FIT} {SMALL} {options}".split()) == 0
    expected = qq.qq_regression(
        np.log(prices.stocks).diff(),
        prices.oil.diff(),
        y_quantiles=[0.25, 0.5, 0.75],
        x_quantiles=[0.3, 0.7],
        degree=1,
        n_boot=64,
        lags=1,
        bandwidth=0.2,
        seed=3,
    )
    assert sorted(os.listdir("out")) == OUTPUTS
    assert_allclose(qq.load("out/fit.npz").params, expected.params, rtol=1e-6)
    assert_allclose(pd.read_csv("out/results.csv").std_error, expected.results.std_error, rtol=1e-2)
    assert "stocks_log_return on oil_difference" in capsys.readouterr().out


def test_the_demo_finds_okuns_law(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    assert cli.main(["demo"]) == 0
    fit = qq.load("qqjax-demo/fit.npz")
    assert sorted(os.listdir("qqjax-demo")) == OUTPUTS
    assert_array_equal(fit.sample.x, qq.datasets.okun().gdp_growth)
    assert fit.average().upper < 0
    assert str(fit) in capsys.readouterr().out


@pytest.mark.parametrize("command", registry.COMMANDS.values(), ids=lambda command: command.name)
def test_every_option_of_the_library_has_a_flag_with_words(command, capsys):
    with pytest.raises(SystemExit, match="0"):
        cli.main([command.name, "--help"])
    words = capsys.readouterr().out
    for function in (registry.find(command.call), qq.read_table):
        names = set(inspect.signature(function).parameters)
        for name in names - {"verbose", "data", "options", "path", "unit"}:
            assert re.search(rf"\n  --{name.replace('_', '-')} [A-Z].*\s+[^\s-]", words), name


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (
            "quantile --y stocks --x oil vix --quantiles 0.25,0.5 --se nid",
            lambda data: qq.quantile_regression(
                "stocks ~ oil + vix", data, quantiles=[0.25, 0.5], se="nid"
            ),
        ),
        (
            "winsorized --y stocks --x oil --limits 0.01,0.1 --n-boot 0",
            lambda data: qq.winsorized_regression(
                "stocks ~ oil", data, limits=(0.01, 0.1), n_boot=0
            ),
        ),
        (
            "compare --y stocks --x oil --n-boot 64",
            lambda data: qq.compare_estimators("stocks ~ oil", data, n_boot=64),
        ),
        (
            "quantilogram --y stocks --x oil --lags 1,3 --n-boot 0",
            lambda data: qq.cross_quantilogram("stocks", "oil", data, lags=[1, 3], n_boot=0),
        ),
    ],
    ids=lambda value: value.split()[0] if isinstance(value, str) else "",
)
def test_other_commands_give_what_their_calls_give(prices, command, expected):
    data = table()
    data.to_csv("returns.csv")
    name, *flags = command.split()
    assert cli.main([name, "returns.csv", *flags, "--out", "out", "--export", "tex", "xlsx"]) == 0
    assert sorted(os.listdir("out")) == [*OUTPUTS, "results.tex", "results.xlsx"]
    pd.testing.assert_frame_equal(qq.load("out/fit.npz").results, expected(data).results)


def test_one_command_takes_two_downloads_to_a_report_on_three_markets(prices):
    markets = prices[["stocks"]].assign(uk=prices.stocks * prices.vix, de=prices["size"] + 50)
    markets.to_csv("markets.csv")
    daily = prices.oil.resample("D").ffill()
    daily.to_csv("oil.csv")
    command = "series markets.csv oil.csv --frequency M --y stocks uk de --x oil --out out"
    assert cli.main(f"{command} --transform return {SMALL}".split()) == 0
    fits = qq.load("out/fit.npz")
    assert list(fits) == ["stocks_return", "uk_return", "de_return"]
    assert_allclose(fits["uk_return"].sample.y, markets.uk.pct_change()[1:])
    assert_allclose(fits["de_return"].sample.x, prices.oil.pct_change()[1:])
    assert "de_return" in Path("out/report.html").read_text("utf-8")


@pytest.mark.parametrize(
    ("command", "kind"),
    [
        ("describe --columns stocks oil", "Description"),
        ("causality --y stocks --x oil --quantiles 0.5 --moment 2", "Causality"),
        (f"scales --y stocks --x oil --bands D1+D2 D3 {SMALL}", "GroupResults"),
        (f"rolling --y stocks --x oil --window 150 --step 20 {SMALL}", "RollingResults"),
        ("connectedness --columns stocks oil vix --n-shifts 5", "Connectedness"),
        ("qq-connectedness --y stocks --x oil --window 190 --n-shifts 0", "QQConnectedness"),
    ],
)
def test_the_other_commands_run_on_changes(prices, command, kind):
    name, *flags = command.split()
    assert cli.main([name, "prices.csv", *flags, "--transform", "log_return", "--out", "out"]) == 0
    result = qq.load("out/fit.npz")
    assert type(result) is getattr(qq, kind)
    assert "stocks_log_return" in str(result)


@pytest.mark.parametrize(
    ("command", "labels"),
    [
        (f"fit --y stocks vix --x oil {SMALL} --n-boot 0", ["stocks", "vix"]),
        ("quantile --y stocks vix --x oil size --n-boot 0", ["stocks", "vix"]),
        ("causality --y stocks --x oil size --quantiles 0.5 --n-boot 39", ["oil", "size"]),
        (
            "winsorized --y stocks vix --x oil --by regime --n-boot 0",
            [("stocks", 0), ("stocks", 1), ("vix", 0), ("vix", 1)],
        ),
        ("connectedness --columns stocks oil --by regime --n-shifts 0", [0, 1]),
    ],
)
def test_commands_take_several_outcomes_and_groups(prices, command, labels):
    prices.assign(regime=np.arange(200) // 100).to_csv("prices.csv")
    name, *flags = command.split()
    assert cli.main([name, "prices.csv", *flags, "--out", "out", "--quiet"]) == 0
    assert list(qq.load("out/fit.npz")) == labels


def test_a_marker_of_missing_values_can_be_given_for_one_column(prices):
    prices.iloc[5, [0, 1]] = 7
    prices.iloc[9, 0] = 7
    prices.to_csv("prices.csv")
    assert cli.main(f"{FIT} {SMALL} --n-boot 0 --missing oil=7".split()) == 0
    assert_allclose(qq.load("out/fit.npz").sample.y, prices.stocks.drop(prices.index[5]))


def test_changes_are_taken_before_the_split_into_periods(prices):
    panel = prices.assign(half=np.repeat(["a", "b"], 100))
    panel.to_csv("prices.csv")
    flags = f"--by half --transform difference --n-boot 0 {SMALL}"
    assert cli.main(f"{FIT.replace('fit', 'groups')} {flags} --n-boot 0".split()) == 0
    assert_allclose(qq.load("out/fit.npz")["b"].sample.y, panel.stocks.diff()[100:])


@pytest.mark.parametrize(
    ("command", "message"),
    [
        ("fit absent.csv --y a --x b --out out", "absent.csv: No such file"),
        (f"{FIT}/deeper --y stock", "Did you mean 'stocks'"),
        (f"{FIT} --y stock --transform difference", "Did you mean 'stocks'"),
        (f"{FIT} --x spread --transform log_return", "zero or negative"),
        (f"{FIT} --method kernal", "Did you mean 'kernel'"),
        (f"{FIT} --out prices.csv", "must be a folder"),
    ],
)
def test_an_error_is_one_line_and_leaves_nothing_behind(prices, command, message, capsys):
    assert cli.main(command.split()) == 1
    [line] = capsys.readouterr().err.splitlines()
    assert message in line
    assert os.listdir() == ["prices.csv"]


@pytest.mark.parametrize("command", ["", "fit a.csv", f"{FIT} --x-quantiles 0.1:0.9:0"])
def test_wrong_usage_is_one_line(command, capsys):
    with pytest.raises(SystemExit, match="2"):
        cli.main(command.split())
    assert len(capsys.readouterr().err.splitlines()) == 1


def test_an_error_about_the_file_names_a_flag(prices, capsys):
    with pd.ExcelWriter("book.xlsx") as book:
        for sheet in ("first", "second"):
            prices.head(20).to_excel(book, sheet_name=sheet)
    assert cli.main(FIT.replace("prices.csv", "book.xlsx").split()) == 1
    assert "--sheet" in capsys.readouterr().err


def test_the_input_file_is_never_overwritten(prices, capsys):
    os.rename("prices.csv", "results.csv")
    assert cli.main(["fit", "results.csv", "--y", "stocks", "--x", "oil", "--out", "."]) == 1
    assert "would overwrite" in capsys.readouterr().err


def test_changes_are_not_taken_across_the_units_of_an_undated_panel(prices, capsys):
    prices.assign(firm=np.arange(200) // 20).to_csv("prices.csv", index=False)
    assert cli.main(f"{FIT} --cluster firm --transform difference".split()) == 1
    assert "--unit" in capsys.readouterr().err


def test_a_panel_is_changed_and_lagged_within_its_units(prices):
    panel = prices.assign(firm=np.arange(200) // 20, step=np.arange(200) % 20)
    panel.sample(frac=1, random_state=0).to_csv("prices.csv", index=False)
    options = "--unit firm --time step --transform difference --lags 1"
    assert cli.main(f"{FIT} {SMALL} {options}".split()) == 0
    fit = qq.load("out/fit.npz")
    changes = panel.stocks.diff().to_numpy().reshape(10, 20).T
    assert_allclose(fit.sample.y, changes[2:].ravel())
    assert_allclose(fit.sample.controls[:, 0], changes[1:-1].ravel())
    assert fit.settings.bootstrap == "panel"


def test_markers_may_be_given_by_column():
    assert cli._markers(["-1", "n/a"]) == ["-1", "n/a"]
    assert cli._markers(["oil=0", "oil=x", "a=b=-9"]) == {"oil": ["0", "x"], "a=b": ["-9"]}
    with pytest.raises(ValueError, match="not both"):
        cli._markers(["oil=0", "x"])


@pytest.mark.filterwarnings("default:.*may use 0")
def test_zeros_that_mean_missing_stop_a_transform_until_they_are_declared(prices, capsys):
    prices.assign(oil=(500 + prices.oil).mask(np.arange(200) >= 190, 0)).to_csv("prices.csv")
    command = f"{FIT} {SMALL} --n-boot 0 --transform difference --controls vix"
    assert cli.main(command.split()) == 1
    warning, error = capsys.readouterr().err.splitlines()
    assert "'oil' may use 0 for a missing value" in warning
    assert "--missing 0" in error
    assert cli.main(f"{command} --missing 0".split()) == 0
    sample = qq.load("out/fit.npz").sample
    assert_allclose(sample.x, prices.oil.diff()[1:190])
    assert_allclose(sample.controls[:, 0], prices.vix[1:190])


@pytest.mark.parametrize("number", [signal.SIGINT, signal.SIGTERM])
def test_an_interrupted_run_leaves_the_earlier_files_and_no_other(
    prices, tmp_path, monkeypatch, number
):
    def interrupt(fit):
        if number == signal.SIGINT:
            raise KeyboardInterrupt
        assert callable(signal.getsignal(number))  # or the signal would end the tests
        signal.raise_signal(number)

    os.mkdir("out")
    for name in OUTPUTS:
        (tmp_path / "out" / name).write_text("earlier")
    monkeypatch.setattr("qqjax.output.report.report_html", interrupt)
    assert cli.main(f"{FIT} {SMALL} --lags 1 --n-boot 0".split()) == 128 + number
    assert [path.read_text() for path in (tmp_path / "out").iterdir()] == ["earlier"] * 3


def test_help_imports_nothing_heavy():
    command = [sys.executable, "-X", "importtime", "-m", "qqjax", "--help"]
    run = subprocess.run(command, capture_output=True, text=True, check=True)
    imported = {line.split("|")[-1].strip() for line in run.stderr.splitlines()}
    assert "quantilogram" in run.stdout
    assert "argparse" in imported
    assert not imported & {"numpy", "pandas", "jax", "plotly"}


def test_help_prints_to_a_cp1252_pipe():
    command = [sys.executable, "-m", "qqjax", "quantile", "--help"]
    environment = os.environ | {"PYTHONIOENCODING": "cp1252"}
    run = subprocess.run(command, env=environment, capture_output=True, check=True)
    assert b"--quantiles" in run.stdout


def test_the_compile_cache_is_used_only_while_it_is_private(tmp_path, monkeypatch):
    monkeypatch.setattr(os, "environ", {"XDG_CACHE_HOME": str(tmp_path)})
    cli.use_compile_cache()
    assert os.environ.pop("JAX_COMPILATION_CACHE_DIR") == str(tmp_path / "qqjax")
    assert (tmp_path / "qqjax").stat().st_mode & 0o777 == 0o700
    (tmp_path / "qqjax").chmod(0o777)
    cli.use_compile_cache()
    assert "JAX_COMPILATION_CACHE_DIR" not in os.environ


def test_a_cut_off_entry_in_the_compile_cache_heals(tmp_path):
    program = """
import warnings
from qqjax import cli
cli.use_compile_cache()
warnings.showwarning = cli.show_warning
import jax
jax.jit(lambda value: value + 1)(1)
"""

    def run():
        environment = os.environ | {"XDG_CACHE_HOME": str(tmp_path)}
        environment.pop("JAX_COMPILATION_CACHE_DIR", None)
        command = [sys.executable, "-c", program]
        return subprocess.run(command, env=environment, check=True, capture_output=True).stderr

    run()
    [entry] = (tmp_path / "qqjax").glob("*-cache")
    entry.write_bytes(entry.read_bytes()[:20])
    assert b"cache" not in run()
    assert entry.stat().st_size > 20


def test_aggregation_flag_takes_a_method_for_each_column(prices):
    days = pd.bdate_range("2001", periods=1500, name="date")
    data = pd.DataFrame(np.random.default_rng(0).normal(size=(1500, 2)), days, ["stocks", "oil"])
    data.to_csv("prices.csv")
    flags = "--frequency M --aggregation stocks=sum oil=mean --n-boot 0 --quiet"
    assert cli.main(f"{FIT} {SMALL} {flags}".split()) == 0
    sample, months = qq.load("out/fit.npz").sample, data.resample("MS")
    assert_allclose([sample.y, sample.x], [months.stocks.sum(), months.oil.mean()])
