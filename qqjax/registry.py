"""The public names and commands. The package, `load` and the command line all read this.

It imports nothing heavy, so that `import qqjax` and `qqjax --help` are quick. After a change, run
`python scripts/write_stub.py`, which tells editors and type checkers the same names.
"""

from importlib import import_module
from typing import Any, NamedTuple


class Command(NamedTuple):
    """A subcommand. Its flags are the parameters of its call."""

    name: str
    call: str
    words: str
    has_regressor_list: bool = False  # whether several x are one model; otherwise one fit each


class Entry(NamedTuple):
    """A module, its public names with spaces between, and its commands."""

    module: str
    names: str
    commands: tuple[Command, ...] = ()


def _entry(module: str, names: str, *commands: Command) -> Entry:
    return Entry(f"qqjax.{module}", names, commands)


ENTRIES = (
    _entry(
        "models.surface.regression",
        "qq_regression",
        Command("fit", "qq_regression", "fit one column of a data file on another"),
    ),
    _entry("models.surface.result", "QQResult"),
    _entry("models.surface.tables", "qq_statistics qq_to_matrix"),
    _entry("models.surface.heatmap", "plot_qq_heatmap plot_qq_side_by_side"),
    _entry("models.surface.relief", "plot_qq_3d plot_qq_contour"),
    _entry("models.surface.slices", "plot_qq_slices"),
    _entry("models.surface.validation", "qq_validation Validation Validations plot_qq_validation"),
    _entry("models.surface.sensitivity", "bandwidth_sensitivity BandwidthSensitivity"),
    _entry("models.custom", "qq_custom"),
    _entry("models.regressor", "QQRegressor"),
    _entry("models.correlation", "plot_qq_correlation"),
    _entry(
        "models.groups.calls",
        "fit_models qq_by_group qq_by_series",
        Command("groups", "qq_by_group", "fit a surface for each group of a long table"),
        Command("series", "qq_by_series", "fit a surface for each of several columns"),
    ),
    _entry("models.groups.result", "GroupResults"),
    _entry(
        "models.describe",
        "describe Description",
        Command("describe", "describe", "give the moments and tests of a paper's first table"),
    ),
    _entry(
        "models.quantile",
        "quantile_regression QuantileResult plot_quantile_coefficients plot_quantile_lines",
        Command("quantile", "quantile_regression", "fit linear quantile regressions", True),
    ),
    _entry(
        "models.winsorized",
        "winsorized_regression WinsorizedResult compare_estimators Comparison plot_estimators",
        Command("winsorized", "winsorized_regression", "fit winsorized least squares", True),
        Command(
            "compare",
            "compare_estimators",
            "set OLS, winsorized OLS and the median side by side",
            True,
        ),
    ),
    _entry(
        "models.quantilogram.call",
        "cross_quantilogram",
        Command("quantilogram", "cross_quantilogram", "compute the cross-quantilogram from x to y"),
    ),
    _entry(
        "models.quantilogram.result",
        "CrossQuantilogram plot_cross_quantilogram plot_cross_quantilogram_heatmap",
    ),
    _entry(
        "models.causality.call",
        "quantile_causality",
        Command("causality", "quantile_causality", "test whether x's past predicts y's quantiles"),
    ),
    _entry("models.causality.result", "Causality plot_quantile_causality"),
    _entry(
        "models.wavelets",
        "wavelet_bands qq_by_scale",
        Command("scales", "qq_by_scale", "fit a surface for the short, medium and long run"),
    ),
    _entry(
        "models.rolling",
        "qq_rolling RollingResults plot_qq_rolling",
        Command("rolling", "qq_rolling", "fit a surface for each rolling window"),
    ),
    _entry(
        "models.connectedness.calls",
        "quantile_connectedness qq_connectedness",
        Command("connectedness", "quantile_connectedness", "measure spillovers among all series"),
        Command("qq-connectedness", "qq_connectedness", "measure spillovers between two series"),
    ),
    _entry("models.connectedness.result", "Connectedness QQConnectedness plot_connectedness"),
    _entry("inputs.user_warnings", "QQWarning"),
    _entry("inference.hypotheses", "SurfaceTest Contrast"),
    _entry("inputs.transforms", "changes"),
    _entry("inputs.winsorizing", "winsorize"),
    _entry("output.export", "qq_export"),
    _entry("output.model_results", "ModelResults"),
    _entry("output.plots.colours", "qq_colorscales"),
    _entry("output.plots.images", "save_figure"),
    _entry("output.report", "qq_report"),
    _entry("output.result", "Result"),
    _entry("output.settings", "Settings"),
    _entry("output.storage", "load"),
    _entry("readers.table", "read_table"),
)
MODULES = {name: entry.module for entry in ENTRIES for name in entry.names.split()}
OPTIONAL_NAMES = ("QQRegressor",)  # these need an extra, so `import *` leaves them out
COMMANDS = {command.name: command for entry in ENTRIES for command in entry.commands}


def find(name: str) -> Any:
    """Return what a public name stands for, importing its module if need be."""
    return getattr(import_module(MODULES[name]), name)
