"""The parts of a whole formula, "y ~ x + z | firm", and fixed effects that cross columns."""

import re
from typing import Any, NamedTuple

import pandas as pd

from qqjax.inputs.columns import Column, holds_numbers, numeric_column
from qqjax.inputs.table import Table, as_table

_TOKEN = re.compile(r"""`[^`]*`|"[^"]*"|'[^']*'|.""", re.DOTALL)


class ModelFormula(NamedTuple):
    """The text of "outcome ~ regressors | fixed effects"."""

    outcome: str
    regressors: str
    fixed_effects: list[str]


def is_formula(y: Any, table: Table | None) -> bool:
    """Tell whether `y` is a formula, and not a column whose name contains a tilde."""
    return isinstance(y, str) and "~" in y and not (table is not None and table.has(y))


def split_formula(formula: str, x: Any, table: Table | None) -> ModelFormula:
    """Split a formula at its tilde and its bar. `x` must be None, since the formula replaces it."""
    if table is None:
        raise TypeError(f"{formula!r} is a formula, so data= is needed too.")
    if x is not None:
        raise TypeError(f"The formula {formula!r} names the regressors, so x cannot be given too.")
    outcome, *right_sides = _split_at(formula, "~")
    regressors, *effects = _split_at(right_sides[0] if right_sides else "", "|")
    effect_terms = _split_at(effects[0], "+") if effects else []
    if len(right_sides) > 1 or len(effects) > 1 or not all([outcome, regressors, *effect_terms]):
        raise ValueError(
            "A formula has the form 'outcome ~ regressors' or 'outcome ~ regressors | fixed "
            f"effects', not {formula!r}."
        )
    return ModelFormula(outcome, regressors, effect_terms)


def merge_fixed_effects(formula: ModelFormula, fixed_effects: Any) -> Any:
    """Return the fixed effects after the bar, or else those of the argument."""
    if formula.fixed_effects and fixed_effects is not None:
        raise TypeError(
            "The formula names fixed effects after '|', so fixed_effects= must be None."
        )
    return formula.fixed_effects or fixed_effects


def convert_term(text: str, table: Table, argument: str) -> Column:
    """Return a term that must be one numeric variable: a column, or an expression of columns."""
    if table.has(name := _unquote(text)):
        return numeric_column(name, table, argument)
    from qqjax.inputs.formulas import formula_column

    return formula_column(text, table, argument, is_scalar=True)


def simplify_terms(text: str, table: Table) -> str | list[str]:
    """Return a sum of distinct numeric columns as their names, and other text unchanged.

    Names give the same terms as formulaic does, without its import and at a fraction of its cost.
    """
    names = _split_at(text, "+")
    is_plain = all(
        name.isidentifier() and table.has(name) and holds_numbers(table.get(name, "x"))
        for name in names
    )
    return names if is_plain and len(set(names)) == len(names) else text


def _split_first_term(text: str) -> tuple[str, str]:
    """Return the first term of a sum as written, which is a surface's x, and the other terms."""
    first, *others = [term for term in _split_at(text, "+") if term != "1"] or ["1"]
    if first in ("0", "1", ".") or any(len(_split_at(first, symbol)) > 1 for symbol in ":*-"):
        raise ValueError(
            f"The first term of a surface's formula is its x, so it must be one numeric variable, "
            f"not {first!r}. Wrap arithmetic in I(). For a slope that varies with z, pass "
            "moderators='z'."
        )
    return first, " + ".join(others)


def expand_surface_formula(y: Any, x: Any, data: Any, controls: Any, fixed_effects: Any) -> tuple:
    """Return these five arguments of a surface, with a formula in `y` split among them."""
    if is_formula(y, None) and data is None:
        x, data = None, x  # the frame may follow the formula
    if not (is_formula(y, None) and is_formula(y, table := as_table(data))):
        if x is None:
            raise TypeError("Give the regressor as x, or y as a formula such as 'y ~ x + z'.")
        return y, x, data, controls, fixed_effects
    formula = split_formula(y, x, table)
    assert table is not None
    first_term, other_terms = _split_first_term(formula.regressors)
    if other_terms:
        if controls is not None:
            raise TypeError("The formula names controls after x, so controls= must be None.")
        controls = simplify_terms(other_terms, table)
    outcome, regressor = (
        convert_term(formula.outcome, table, "y"),
        convert_term(first_term, table, "x"),
    )
    return outcome, regressor, table, controls, merge_fixed_effects(formula, fixed_effects)


def list_crossed_columns(term: Any, table: Table | None) -> list[str]:
    """Return the columns that a fixed effect such as "industry:year" names; [] for other values."""
    if table is None or not isinstance(term, str):
        return []
    if table.has(term):
        return [term]
    if len(parts := _split_at(term, "^")) > 1:
        raise ValueError(
            f"fixed_effects: '^' does not cross columns. For an effect for each combination, "
            f"write {':'.join(parts)!r} instead of {term!r}."
        )
    return [_unquote(part) for part in _split_at(term, ":")]


def cross_fixed_effects(fixed_effects: Any, table: Table | None) -> Any:
    """Replace each "a:b" among the fixed effects with a label for each combination of a and b."""

    def cross_columns(term: Any) -> Any:
        if table is None or len(names := list_crossed_columns(term, table)) < 2:
            return names[0] if table is not None and names else term
        columns = [table.get(name, "fixed_effects") for name in names]
        keys = pd.DataFrame({number: column.array for number, column in enumerate(columns)})
        codes = keys.groupby(list(keys.columns), observed=True).ngroup()  # NaN if any is missing
        return pd.Series(codes.to_numpy(), table.frame.index, name=":".join(names))

    if not isinstance(fixed_effects, list | tuple):
        return cross_columns(fixed_effects)
    holds_labels = table is None or len(fixed_effects) == len(table.frame)
    return fixed_effects if holds_labels else [*map(cross_columns, fixed_effects)]


def _split_at(text: str, separator: str) -> list[str]:
    """Split at each `separator` outside brackets, quotes and backticks, and strip the parts."""
    parts, depth = [""], 0
    for token in _TOKEN.findall(text):
        depth += (token in ("(", "[", "{")) - (token in (")", "]", "}"))
        if token == separator and depth == 0:
            parts.append("")
        else:
            parts[-1] += token
    return [part.strip() for part in parts]


def _unquote(name: str) -> str:
    return name[1:-1] if re.fullmatch(r"`[^`]*`", name) else name
