"""The fits that a call of `fit_models` asks for: their labels, arguments and rows."""

from collections.abc import Callable, Hashable
from dataclasses import dataclass
from itertools import product
from typing import Any, NamedTuple

import pandas as pd
from pandas.api.types import is_number

from qqjax import registry
from qqjax.inputs.columns import numeric_column
from qqjax.inputs.groups import Grouping, select_group, split_groups
from qqjax.inputs.messages import listing
from qqjax.inputs.model_formula import is_formula
from qqjax.inputs.table import Table, as_table

# The arguments that may hold a value for each row, and so are split with the rows.
_ROW_ARGUMENTS = (
    "y",
    "x",
    "controls",
    "moderators",
    "fixed_effects",
    "weights",
    "cluster",
    "unit",
    "time",
)


class PlannedFit(NamedTuple):
    """One fit. Those of the same y and x share their `arguments`, which span all rows."""

    arguments: dict[str, Any]
    group: Hashable  # None without `by`
    row_count: int


@dataclass(frozen=True, eq=False)
class FitPlan:
    """Every combination of y, x and group.

    Attributes:
        fits: The fits, by label.
        label_names: The names of the parts of a label.
        table: The whole table, if there is one.
        grouping: Its groups, if `by` was given.
        is_builtin: Whether the estimator is this package's, and so takes a `Table`.
    """

    fits: dict[Hashable, PlannedFit]
    label_names: tuple[str, ...]
    table: Table | None
    grouping: Grouping | None
    is_builtin: bool

    def select_arguments(self, label: Hashable) -> dict[str, Any]:
        """Return the arguments of one fit, on its own rows, with those as "data"."""
        arguments, group, _ = self.fits[label]
        selected = {"data": self.table}
        if self.table is not None and self.grouping is not None:
            by_row = {name: arguments[name] for name in _ROW_ARGUMENTS if name in arguments}
            selected = select_group(self.table, self.grouping, group, by_row, self.is_builtin)
        if not self.is_builtin and selected["data"] is not None:
            return arguments | selected | {"data": selected["data"].frame}
        return arguments | selected


def plan_fits(estimator: Callable, data: Any, by: Any, arguments: dict[str, Any]) -> FitPlan:
    """Check y, x and `by` on the whole table, so that a bad one is no skipped group but an error.

    `arguments` holds y, x and the estimator's options.
    """
    y, x = arguments["y"], arguments["x"]
    if data is None and hasattr(x, "columns") and all(is_formula(v, None) for v in _as_list(y)):
        arguments, data = arguments | {"x": None}, x  # the frame may follow the formulas
    table, command = as_table(data), _find_command(estimator)
    if table is None and (by is not None or y is None):
        raise TypeError("data must be a frame that holds the rows.")
    if y is None and by is None:
        raise TypeError("fit_models needs y, by, or both.")
    splits_x = command is not None and not command.has_regressor_list
    key_names, choices = _list_choices(arguments, table, splits_x, needs_key=by is None)
    if table is None or by is None:
        fits = {
            _join_label(key): PlannedFit(own, None, len(own["y"] if table is None else table.frame))
            for key, own in choices.items()
        }
        return FitPlan(fits, key_names, table, None, command is not None)
    grouping = split_groups(table, by, arguments.get("unit"), arguments.get("time"))
    if y is None:  # every column is a series, which the group labels are not
        in_use = [value for value in arguments.values() if isinstance(value, str)]
        unused = [name for name in grouping.names if name not in in_use]
        table = Table(table.frame.drop(columns=unused, errors="ignore"), table.index)
    fits = {}
    for (key, own), (group, rows) in product(choices.items(), grouping.rows.items()):
        parts: Any = group if len(grouping.names) > 1 else (group,)
        fits[_join_label(key + parts)] = PlannedFit(own, group, len(rows))
    return FitPlan(fits, key_names + grouping.names, table, grouping, command is not None)


def _find_command(estimator: Callable) -> registry.Command | None:
    """Return the command that runs a built-in estimator; None for a user's estimator."""
    name = getattr(estimator, "__name__", None)
    commands = (command for command in registry.COMMANDS.values() if command.call == name)
    return next((c for c in commands if registry.find(c.call) is estimator), None)


def _list_choices(
    arguments: dict[str, Any], table: Table | None, splits_x: bool, needs_key: bool
) -> tuple[tuple[str, ...], dict[tuple, dict[str, Any]]]:
    """Return the names of the parts of a key, and the arguments of each y and x by their key.

    With `splits_x`, a list of x gives a choice for each. With `needs_key`, a single choice is
    keyed by its y.
    """
    if arguments["y"] is None:
        return (), {(): arguments}
    roles = ("y", "x") if splits_x and arguments["x"] is not None else ("y",)
    variables = {role: _split_variables(arguments[role], table, role) for role in roles}
    varying = [role for role in roles if len(variables[role]) > 1] or ["y"][:needs_key]
    choices = {}
    for combination in product(*variables.values()):
        names = dict(zip(roles, combination, strict=True))
        if names["y"] != names.get("x") or arguments.get("x_lag"):
            chosen = {role: variables[role][name] for role, name in names.items()}
            choices[tuple(names[role] for role in varying)] = arguments | chosen
    if not choices:
        raise ValueError(f"y and x are the same column, {names['y']!r}.")
    if len(varying) == 1:
        return ("model" if is_formula(names["y"], table) else "series",), choices
    return tuple(varying), choices


def _join_label(parts: tuple) -> Hashable:
    return parts if len(parts) > 1 else parts[0]


def _as_list(value: Any) -> list:
    is_list = isinstance(value, list | tuple | pd.Index) and not all(map(is_number, value))
    return list(value) if is_list else [value]


def _split_variables(value: Any, table: Table | None, role: str) -> dict[str, Any]:
    """Return the variables or formulas that an argument holds, by name. A bad one is an error."""
    members = _as_list(value)
    if hasattr(value, "columns") and (own := as_table(value, role)) is not None:
        members = [column for _, column in own.frame.items()]
    names = [m if is_formula(m, table) else numeric_column(m, table, role).name for m in members]
    if len(set(names)) < len(names):
        raise ValueError(f"The series of {role} need distinct names, and not {listing(names)}.")
    return dict(zip(names, members, strict=True))
