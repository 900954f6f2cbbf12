"""The `qqjax` command. Only the standard library is imported until a command is named."""

import argparse
import inspect
import io
import os
import sys
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import TYPE_CHECKING, Any

from qqjax import registry
from qqjax.cli.options import READING, keywords_of, parser_for
from qqjax.cli.process import (
    Killed,
    complain,
    show_warning,
    unwinding_when_killed,
    use_compile_cache,
)

if TYPE_CHECKING:
    from qqjax.output.result import Result

_OUTPUTS = ("results.csv", "fit.npz", "report.html")


def main(argv: Sequence[str] | None = None) -> int:
    """Run a command and return its exit status. Without `argv`, the process is the command's."""
    given = sys.argv[1:] if argv is None else argv
    if argv is None and isinstance(sys.stdout, io.TextIOWrapper):
        # Help and summaries contain characters, such as θ, that a cp1252 pipe cannot encode.
        sys.stdout.reconfigure(errors="backslashreplace")
    parser = parser_for(given)
    arguments = parser.parse_args(given)
    if arguments.version:
        from importlib.metadata import version

        print(f"qqjax {version('qqjax')}")
        return 0
    if arguments.command is None:
        parser.error("give a command, such as fit or demo")
    if argv is None:
        use_compile_cache()
    try:
        with warnings.catch_warnings(), unwinding_when_killed():
            warnings.showwarning = show_warning
            _run(arguments)
    except KeyboardInterrupt:
        complain("error", "interrupted")
        return 130
    except Killed as killed:
        complain("error", "terminated")
        return 128 + killed.args[0]
    except BrokenPipeError:  # as after `| head`; the files are written by then
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
    except OSError as error:
        complain("error", f"{error.filename}: {error.strerror}" if error.filename else error)
        return 1
    except (ValueError, TypeError, MemoryError) as error:
        complain("error", str(error) or "out of memory")
        return 1
    return 0


def _run(arguments: argparse.Namespace) -> None:
    folder = arguments.out.expanduser()
    names = [*_OUTPUTS, *(f"results.{suffix}" for suffix in dict.fromkeys(arguments.export or ()))]
    paths = [folder / name for name in names]
    if arguments.command == "demo":
        from qqjax.datasets import okun

        estimator = registry.find("qq_regression")
        call = {"y": "unemployment_change", "x": "gdp_growth", "data": okun()}
    else:
        for source in (file.expanduser() for file in arguments.files):
            if any(path.exists() and path.samefile(source) for path in paths):
                raise ValueError(f"the results would overwrite {source}. Choose another --out.")
        command = registry.COMMANDS[arguments.command]
        estimator = registry.find(command.call)
        call = _call(estimator, vars(arguments))
        if _needs_fit_models(command, call):
            estimator, call = registry.find("fit_models"), call | {"estimator": estimator}
    if arguments.quiet and "verbose" in inspect.signature(estimator).parameters:
        call["verbose"] = False
    with _made(folder):  # before the fit, so that an unusable folder costs no waiting
        result = estimator(**call)
        _write(result, paths)
    if not arguments.quiet:
        print(result.summary(), f"Wrote {', '.join(names)} in {folder}", sep="\n\n", flush=True)


def _needs_fit_models(command: registry.Command, call: dict[str, Any]) -> bool:
    """Tell whether the arguments ask for several fits of an estimator that makes one."""
    if command.call in ("qq_by_group", "qq_by_series"):
        return False
    roles = ("y",) if command.has_regressor_list else ("y", "x")
    return "by" in call or any(isinstance(call.get(role), list) for role in roles)


def _call(estimator: Callable, given: dict[str, Any]) -> dict[str, Any]:
    """Read the files, and return the estimator's arguments."""
    from qqjax.inputs.groups import split_groups
    from qqjax.inputs.series import series_names
    from qqjax.inputs.table import Table
    from qqjax.inputs.transforms import transform
    from qqjax.readers.table import read_table

    reading = {name: given[name] for name in (*READING, "unit") if name in given}
    if "missing" in reading:
        reading["missing"] = _markers(reading["missing"])
    if "aggregation" in reading:
        reading["aggregation"] = _parse_aggregation(reading["aggregation"])
    files = given["files"]
    data = read_table(files if len(files) > 1 else files[0], **reading)
    table = Table(data, data.index)
    call = {name: given[name] for name in (*keywords_of(estimator), "by") if name in given}
    rows = {name: call[name] for name in ("unit", "time", "cluster") if name in call}
    if "by" in call:  # changes stay within the series that lags stay within
        rows["unit"] = split_groups(
            table, call["by"], rows.get("unit"), rows.get("time")
        ).unit_codes

    def changed(name: str, role: str) -> Any:
        kind = given.get(f"transform_{role}") or given["transform"] or "none"
        if kind == "none":
            return name
        if "by" in call and rows["unit"] is None:
            raise ValueError(
                "--transform requires a row order, but the groups of --by are interleaved and no "
                "column dates the rows. Pass --time, or --unit if the groups are units."
            )
        # The name says what was fitted, in every table and on every axis.
        return transform(name, table, kind, role, **rows).rename(f"{name}_{kind}")

    for role in ("y", "x"):
        if role in call:
            columns = [changed(name, role) for name in call[role]]
            call[role] = columns if len(columns) > 1 else columns[0]
    if "columns" in given:  # an estimator of all the columns of a frame
        keys = [call[name] for name in ("unit", "time", "cluster") if name in call]
        kept = [name for name in dict.fromkeys([*keys, *call.get("by", ())]) if name in data]
        names = given["columns"] or series_names(table, *kept)
        series = (changed(name, "columns") for name in names)
        chosen = [table.get(s, "columns") if isinstance(s, str) else s for s in series]
        data = data[kept].assign(**{column.name: column for column in chosen})
    return call | {"data": data}


def _parse_aggregation(given: list[str]) -> str | dict[str, str]:
    """Return one method for all columns, or that of each column written as COLUMN=METHOD."""
    by_column = {text.rpartition("=")[0]: text.rpartition("=")[2] for text in given}
    if "" in by_column and len(given) > 1:
        raise ValueError("--aggregation takes one METHOD for all columns, or COLUMN=METHOD.")
    return by_column.get("", by_column)


def _markers(given: list[str]) -> list[str] | dict[str, list[str]]:
    """Return markers for all columns, or those of each column if they are written COLUMN=MARKER."""
    by_column: dict[str, list[str]] = {}
    for text in given:
        column, _, marker = text.rpartition("=")
        # COLUMN= names no marker, and so keeps every value of the column.
        by_column.setdefault(column, []).extend(filter(None, [marker if column else text]))
    if "" not in by_column:
        return by_column
    if len(by_column) > 1:
        raise ValueError("--missing takes markers for all columns or COLUMN=MARKER, but not both.")
    return given


def _write(result: "Result", paths: list[Path]) -> None:
    """Write the files. They replace earlier ones together, or not at all."""
    from qqjax.output.export import write_export
    from qqjax.output.files import replacing_all
    from qqjax.output.report import report_html
    from qqjax.output.storage import write_result

    with replacing_all(paths) as files:
        for path, file in zip(paths, files, strict=True):
            if path.suffix == ".npz":
                write_result(result, file)
            elif path.suffix == ".html":
                file.write(report_html(result).encode())
            else:
                write_export(result, path.suffix, file)


@contextmanager
def _made(folder: Path) -> Iterator[None]:
    """Create a folder, and take back what was created if the block fails."""
    if folder.exists() and not folder.is_dir():
        raise ValueError(f"--out must be a folder, but {folder} is a file.")
    new = [path for path in (folder, *folder.parents) if not path.exists()]
    folder.mkdir(parents=True, exist_ok=True)
    if not os.access(folder, os.W_OK):
        raise ValueError(f"the folder {folder} is read-only. Choose another --out.")
    try:
        yield
    except BaseException:
        with suppress(OSError):
            for path in new:
                path.rmdir()
        raise
