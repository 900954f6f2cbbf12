"""The flags of the `qqjax` command. Those of a model are read off its signature."""

import argparse
import inspect
import re
from collections.abc import Callable, Sequence
from contextlib import suppress
from decimal import Decimal
from pathlib import Path
from typing import Any, NoReturn

from qqjax import registry

_TRANSFORMS = ("log_return", "return", "difference", "none")

_EXPORTS = ("xlsx", "tex", "parquet")


def _quantiles(text: str) -> list[float]:
    """Read "0.1,0.5,0.9", or "0.1:0.9:0.1" for first, last and step."""
    try:
        if ":" not in text:
            return [float(level) for level in text.split(",")]
        first, last, step = map(Decimal, text.split(":"))
        if 0 < first <= last < 1 and step >= Decimal("0.001"):
            return [float(first + n * step) for n in range(int((last - first) / step) + 1)]
    except (ValueError, ArithmeticError):
        pass
    raise argparse.ArgumentTypeError(
        f"{text!r} is neither a list such as 0.1,0.5,0.9 nor a range such as 0.1:0.9:0.1, which "
        "rises inside (0, 1) by 0.001 or more"
    )


def _value(text: str) -> Any:
    """Read a whole number, a number, a list of them with commas between, or else a word."""
    for kind in (int, float):
        with suppress(ValueError):
            return [*map(kind, text.split(","))] if "," in text else kind(text)
    return text


def _name_or_false(text: str) -> str | bool:
    return text != "False" and text


def _option(help: str, metavar: str, type: Any = str, **more: Any) -> dict[str, Any]:
    return {"help": help, "metavar": metavar, "type": type, **more}


# The keywords that models share, and those of read_table. Those not given are not passed, so that
# the defaults and the checks live in one place.
_SEVERAL: dict[str, Any] = {"nargs": "+", "action": "extend"}
MODEL = {
    "y_quantiles": _option("0.1,0.5,0.9 or first:last:step (0.05:0.95:0.05)", "LIST", _quantiles),
    "x_quantiles": _option("the same, for x", "LIST", _quantiles),
    "method": _option("kernel (default) or subset", "NAME"),
    "degree": _option("1 or 2 (2 for kernel, 1 for subset)", "N", int),
    "bandwidth": _option("auto (default), cv, gradient or a number", "H", _value),
    "smoothing": _option("auto (default), a number, or 0 for the exact fit", "S", _value),
    "unit": _option("whose rows these are, in a panel", "COLUMN"),
    "time": _option("what orders the rows, if not the file's dates", "COLUMN"),
    "lags": _option("lags of y to control for", "N", _value),
    "controls": _option("columns, or a formula such as 'vix + C(month)'", "COLUMN", **_SEVERAL),
    "moderators": _option("as controls, and the slope may vary with them", "COLUMN", **_SEVERAL),
    "x_lag": _option("take x from so many periods earlier", "N", int),
    "fixed_effects": _option("columns whose levels each shift y", "COLUMN", **_SEVERAL),
    "weights": _option("the rows' weights", "COLUMN"),
    "min_obs": _option("fewest effective rows in a cell (10)", "N", int),
    "n_boot": _option("bootstrap draws (500); 0 for estimates only", "N", int),
    "bootstrap": _option("auto (default), pairs, stationary, block, cluster or panel", "NAME"),
    "block_length": _option("of the stationary or block bootstrap (from the data)", "L", float),
    "cluster": _option("labels of the groups to resample whole", "COLUMN"),
    "draw_method": _option("auto (default), refit or linearized", "NAME"),
    "seed": _option("of the bootstrap (0)", "N", int),
    "quantiles": _option("0.1,0.5,0.9 or first:last:step", "LIST", _quantiles),
    "by": _option(
        "the columns that label the groups, to fit each on its own", "COLUMN", **_SEVERAL
    ),
    "bands": _option("such as D1+D2 D3", "PARTS", **_SEVERAL),
    "backend": _option("auto (default), numpy or jax", "NAME"),
    "device": _option("cpu or gpu, for JAX", "NAME"),
}
READING = {
    "frequency": _option("D, W, M, Q, H or Y, for one row a period", "CODE"),
    "aggregation": _option("last, mean, sum or compound, or COLUMN=METHOD", "METHOD", **_SEVERAL),
    "sheet": _option("the sheet of a workbook", "NAME"),
    "date_column": _option("the column that dates the rows, or False", "COLUMN", _name_or_false),
    "date_format": _option("such as %%d/%%m/%%Y", "FORMAT"),
    "decimal": _option("the decimal mark, . or ,", "MARK"),
    "missing": _option(
        "further markers of a missing value, or COLUMN=MARKER", "MARKER", **_SEVERAL
    ),
    "separator": _option("the character between cells", "CHAR"),
    "encoding": _option("of a text file, such as cp1251", "NAME"),
}


class _Parser(argparse.ArgumentParser):
    def error(self, message: str) -> NoReturn:
        self.exit(2, f"qqjax: error: {message}. See `{self.prog} --help`.\n")


def parser_for(argv: Sequence[str]) -> argparse.ArgumentParser:
    """Return the parser. Only the command that `argv` names gets its flags, which imports it."""
    parser = _Parser(prog="qqjax", description="Quantile-on-quantile regression.")
    parser.add_argument("--version", action="store_true", help="print the version and exit")
    commands = parser.add_subparsers(dest="command", metavar="COMMAND")
    writes = "Prints the summary, and writes results.csv, fit.npz and report.html."
    for name, command in registry.COMMANDS.items():
        words = f"{command.words[0].upper()}{command.words[1:]}. {writes}"
        own = commands.add_parser(name, help=command.words, description=words, allow_abbrev=False)
        if name in argv[:1]:
            _add_model(own, command)
            _add_outputs(own, required=True, help="the folder to fill")
    demo = commands.add_parser(
        "demo",
        help="fit Okun's law to bundled US data",
        description=f"Fit changes in US unemployment on the growth of GDP. {writes}",
    )
    _add_outputs(demo, default="qqjax-demo", help="the folder (%(default)s)")
    return parser


def keywords_of(call: Callable) -> dict[str, inspect.Parameter]:
    """Return the parameters that have flags. `**options` stands for those of `qq_regression`."""
    own = dict(inspect.signature(call).parameters)
    if own.pop("options", None):
        own |= {
            k: v for k, v in keywords_of(registry.find("qq_regression")).items() if k not in own
        }
    return {name: value for name, value in own.items() if name not in ("data", "verbose")}


def _add_model(parser: argparse.ArgumentParser, command: registry.Command) -> None:
    call = registry.find(command.call)
    keywords = keywords_of(call)
    formats = "CSV, TSV, Excel, Stata or Parquet; several are joined on their dates"
    parser.add_argument("files", metavar="FILE", type=Path, nargs="+", help=formats)
    changes = parser.add_argument_group(f"from levels to changes ({', '.join(_TRANSFORMS)})")
    changes.add_argument(
        "--transform", choices=_TRANSFORMS, metavar="KIND", help="all but controls"
    )
    if "y" not in keywords:
        parser.add_argument("--columns", metavar="COLUMN", help="by default all", **_SEVERAL)
    model, needed = parser.add_argument_group("the model"), []
    for name, parameter in keywords.items():
        required = parameter.default is parameter.empty
        if name in ("y", "x"):
            noun = {"y": "the outcome", "x": "the regressor"}[name]
            is_list = name == "x" and command.has_regressor_list
            text = "the regressors" if is_list else f"{noun}; several give a fit for each"
            option = _option(text, "COLUMN", **_SEVERAL)
            changes.add_argument(
                f"--transform-{name}", choices=_TRANSFORMS, metavar="KIND", help=f"{name} alone"
            )
        else:
            option = MODEL.get(name) or _option("", "VALUE", _value)
            if command.name != "fit" and (words := _documented(call, name)):
                option = option | {"help": words}
        model.add_argument(flag(name), required=required, default=argparse.SUPPRESS, **option)
        needed += [f"{flag(name)} {option['metavar']}"] * required
    if "by" not in keywords:
        model.add_argument("--by", default=argparse.SUPPRESS, **MODEL["by"])
    reading = parser.add_argument_group("the file, if an error asks")
    for name, option in READING.items():
        reading.add_argument(flag(name), default=argparse.SUPPRESS, **option)
    parser.usage = " ".join(["%(prog)s FILE...", *needed, "--out DIR [options]"])


def _add_outputs(parser: argparse.ArgumentParser, **folder: Any) -> None:
    parser.add_argument("--out", metavar="DIR", type=Path, **folder)
    words = f"also write the results as {', '.join(_EXPORTS)}"
    parser.add_argument("--export", choices=_EXPORTS, metavar="FORMAT", help=words, **_SEVERAL)
    parser.add_argument("--quiet", action="store_true", help="no summary or progress bar")


def _documented(call: Callable, name: str) -> str:
    """Return what a docstring says of an argument, unless it only points to another call."""
    found = re.search(
        rf"^    {name}: (.*(?:\n        .*)*)", inspect.getdoc(call) or "", re.MULTILINE
    )
    words = " ".join(found[1].split()) if found else ""
    return "" if words.startswith("As in") else words.replace("%", "%%")


def flag(keyword: str) -> str:
    return "--" + keyword.replace("_", "-")
