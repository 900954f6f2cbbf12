"""The rows of a linear model, from arrays, column names or a two-sided formula."""

import re
from dataclasses import dataclass, field, replace
from itertools import count
from typing import Any

import numpy as np
import pandas as pd

from qqjax.inputs import model_formula
from qqjax.inputs.checks import check_design, check_distinct_names, is_column_of
from qqjax.inputs.columns import Column, as_rows, as_vector, numeric_column
from qqjax.inputs.covariates import covariate_columns
from qqjax.inputs.limits import check_terms
from qqjax.inputs.messages import listing
from qqjax.inputs.rows import complete_rows
from qqjax.inputs.sample import Sample
from qqjax.inputs.table import Table, as_table

ROLE_NAMES = ("fixed_effects", "weights", "cluster", "unit", "time")
_DOT = re.compile(r"^\.(?=\s*(?:[-+]|$))")  # the other columns, to which terms may be added


@dataclass(frozen=True, eq=False)
class Regression:
    """A linear model's rows. The first regressor is the sample's x, and the rest its controls."""

    sample: Sample
    # As the user gave them, to encode new rows in the same way. They hold code, so a file does not.
    variables: tuple[Column, ...] = field(default=(), metadata={"saved": False})

    @property
    def terms(self) -> tuple[str, ...]:
        return self.sample.terms(degree=1)

    @property
    def regressors(self) -> tuple[str, ...]:
        """The terms other than the intercept."""
        return self.terms[int(self.sample.has_intercept) :]

    def design(self) -> np.ndarray:
        """Return the (n, p) design, any intercept first."""
        return self.sample.design()

    def new_design(self, new: Any) -> tuple[np.ndarray, pd.Index | None]:
        """Return the (m, p) design of new rows and their labels; for None, the fitted rows'."""
        if new is None:
            return self.design(), self.sample.index
        table = self._new_table(new)
        blocks = [variable.new_terms(table) for variable in self.variables or self._plain(table)]
        design = np.column_stack([np.ones(len(table.frame)), *blocks])
        return design[:, self.sample.in_model], table.index

    def _plain(self, table: Table) -> list[Column]:
        """Return the terms as variables of their own, which is all that a loaded result takes."""
        if absent := [repr(name) for name in self.regressors if not table.has(name)]:
            raise ValueError(
                "This result was loaded, so it cannot encode categories or formulas. Give its "
                f"terms by name; the new rows lack {listing(absent)}."
            )
        return [Column("x", name, np.empty(0), None) for name in self.regressors]

    def _new_table(self, new: Any) -> Table:
        names = self.regressors
        if hasattr(new, "to_pandas"):
            new = new.to_pandas()
        if isinstance(new, pd.Series) and new.index.isin(names).any():
            new = new.to_dict()  # one row of a frame
        if isinstance(new, pd.Series):
            plain = len(names) == 1 and (
                new.name is None or not any(v.recode for v in self.variables)
            )
            new = new.to_frame(names[0] if plain else new.name)
        if isinstance(new, dict) and not any(map(np.ndim, new.values())):
            new = pd.DataFrame([new])
        if isinstance(new, pd.DataFrame) and not isinstance(new.columns, pd.RangeIndex):
            new = new.rename(columns=str)
        elif not isinstance(new, dict):
            array = as_rows(new, names, "x")
            new = pd.DataFrame(array, new.index if isinstance(new, pd.DataFrame) else None, names)
        table = as_table(new, "x")
        assert table is not None
        return table


def prepare_regression(y: Any, x: Any, data: Any, **roles: Any) -> Regression:
    """Convert, align and check the inputs of `quantile_regression`, which documents them.

    `roles` are the arguments in `ROLE_NAMES`.
    """
    outcome, variables, table, roles = convert_variables(y, x, data, roles)
    intercept = all(c.formula.parsed.intercept for c in variables if c.formula)
    rows = complete_rows(outcome, variables, table, **roles)
    terms = rows.terms("x")
    if not (terms or intercept):
        raise ValueError("The formula has no terms. For the quantiles of y alone, write 'y ~ 1'.")
    check_terms(1 + len(terms), len(rows.y), "The regressors")
    check_distinct_names(["intercept"] * intercept + [name for name, _ in terms])
    if terms:
        check_design(terms, intercept)
    sample = rows.sample(outcome.name, terms or [("", np.zeros(len(rows.y)))], [])
    # A plain column is encoded by its name alone, so its values need not be kept twice.
    kept = (c if c.recode else replace(c, values=np.empty(0), index=None) for c in rows.regressors)
    if rows.effects is not None and not intercept:
        raise ValueError("Fixed effects are shifts about an intercept, so the model needs one.")
    rows.check_effects(terms)
    sample = replace(sample, has_intercept=intercept, has_x=bool(terms), n_curved=len(terms))
    return Regression(sample.less_effects(), tuple(kept))


def convert_variables(
    y: Any, x: Any, data: Any, roles: dict[str, Any]
) -> tuple[Column, list[Column], Table | None, dict[str, Any]]:
    """Return the outcome, the regressors, the table, and `roles` with a formula's fixed effects."""
    if model_formula.is_formula(y, None) and data is None:
        x, data = None, x  # the frame may follow the formula
    table = as_table(data)
    if model_formula.is_formula(y, table):
        formula = model_formula.split_formula(y, x, table)
        assert table is not None
        if "fixed_effects" in roles:
            effects = model_formula.merge_fixed_effects(formula, roles["fixed_effects"])
            roles = roles | {"fixed_effects": effects}
        elif formula.fixed_effects:
            raise ValueError(
                f"This estimator takes no fixed effects after '|' in {y!r}. Write them as dummies, "
                f"such as C({formula.fixed_effects[0]}), or use quantile_regression."
            )
        outcome = model_formula.convert_term(formula.outcome, table, "y")
        x = _expand_regressors(formula.regressors, outcome, table, roles)
    else:
        outcome = numeric_column(y, table, "y")
    unused = (f"x{number}" for number in count(1))
    variables = covariate_columns(x, table, "x", len(outcome.values), unused)
    if not variables:
        raise TypeError("Give the regressors as x, or y as a formula such as 'foodexp ~ income'.")
    if len(variables) == 1 and variables[0].encode is None and next(unused) != "x1":
        variables = [replace(variables[0], name="x")]
    return outcome, variables, table, roles


def _expand_regressors(right: str, outcome: Column, table: Table, roles: dict[str, Any]) -> Any:
    """Return a formula's right-hand side as `covariate_columns` takes it, with "." expanded."""
    if not _DOT.match(right):
        return model_formula.simplify_terms(right, table)
    taken = [*outcome.formula.parsed.columns.values()] if outcome.formula else [outcome.name]
    for argument, value in roles.items():
        is_list = isinstance(value, list | tuple) and len(value) != len(table.frame)
        for member in value if is_list else [] if value is None else [value]:
            if isinstance(member, str) or table.has(member):
                taken += model_formula.list_crossed_columns(member, table) or [member]
                continue
            vector = as_vector(member, table, argument, "")
            names = (vector.name,) if vector.name else table.frame.columns
            taken += [name for name in names if is_column_of(table, name, vector.values)]
    others = table.frame.drop(columns=taken, errors="ignore")
    if right == ".":
        return others
    return " + ".join(f"`{name}`" for name in others.columns) + right[1:]
