"""One side of a formula as design columns, through formulaic."""

import math
from collections.abc import Callable
from dataclasses import dataclass, replace
from functools import partial
from typing import Any, NamedTuple

import numpy as np
import pandas as pd
from formulaic import FactorValues, ModelSpec, SimpleFormula
from formulaic.errors import FormulaicError
from formulaic.materializers.types.factor_values import FactorValuesMetadata
from formulaic.parser.types import Factor, Term
from formulaic.transforms import TRANSFORMS
from formulaic.utils.cast import as_columns
from formulaic.utils.stateful_transforms import stateful_eval, stateful_transform

from qqjax.inputs.align import align
from qqjax.inputs.categories import check_levels, check_not_numbers_as_text, known_levels
from qqjax.inputs.columns import Column, Terms, Vector, factorize, holds_numbers, numbers
from qqjax.inputs.expressions import Expression, Parsed, arithmetic_error, parse
from qqjax.inputs.formula_limits import limit_transform
from qqjax.inputs.limits import MAX_OPTION_VALUES, check_limit, check_terms
from qqjax.inputs.table import Table
from qqjax.timeseries.panel_index import PanelIndex


def formula_column(text: str, table: Table, argument: str, is_scalar: bool = False) -> Column:
    """Return a column that holds each row's place in the table, until its formula is evaluated.

    That has to wait for the rows' timeline, which `lag` asks. With `is_scalar` the text must
    give one numeric variable, as y and a surface's x must.
    """
    formula = Formula(parse(text, table, argument), table, argument, is_scalar)
    factors = formula.factors
    if is_scalar and (len(factors) != 1 or not formula.parsed.intercept):
        raise _build_scalar_error(text, argument)
    if argument in ("controls", "moderators") and not (factors and formula.parsed.intercept):
        raise ValueError(
            f"{argument}: the formula {text!r} must add a term, and cannot remove the intercept."
        )
    name = factors[0].name if is_scalar else text
    places = np.arange(len(table.frame), dtype=np.float64)
    return Column(argument, name, places, table.index, formula=formula)


class _Values(NamedTuple):
    """A factor's values before they are encoded."""

    frame: pd.DataFrame  # (n, k)
    metadata: FactorValuesMetadata
    several: bool  # whether its columns have names of their own, as a polynomial's have

    @property
    def declared(self) -> bool:
        return self.metadata.kind is Factor.Kind.CATEGORICAL

    @property
    def categorical(self) -> bool:
        return self.declared or not (self.several or holds_numbers(self.frame.iloc[:, 0]))


@dataclass(frozen=True, eq=False)
class Formula:
    """One side of a formula, and the table whose columns it names."""

    parsed: Parsed
    table: Table
    argument: str
    is_scalar: bool = False

    @property
    def factors(self) -> list[Expression]:
        return list(dict.fromkeys(factor for term in self.parsed.terms for factor in term))

    @property
    def lagged(self) -> bool:
        """Whether it reads the neighbours of a row."""
        return any(factor.lagged for factor in self.factors)

    @property
    def now(self) -> frozenset[str]:
        """The columns that it reads in a row's own period."""
        return frozenset().union(*(factor.now for factor in self.factors))

    def evaluated(self, column: Column, timeline: PanelIndex) -> Column:
        """Turn the aligned column of `formula_column` into numbers, or codes that encode terms.

        The factors are evaluated without being encoded, which finds the missing rows and the
        number of levels before any dummy is allocated.
        """
        places = np.nan_to_num(column.values, nan=-1).astype(np.intp)
        labels = pd.Index(places) if self.table.index is None else self.table.index[places]
        frame = _variables(self.parsed, self.table, self.argument).reindex(places)
        # Only the columns in use are kept, so that a result does not hold on to the whole table.
        own = replace(self, table=Table(pd.DataFrame(), None))
        fitted = _Fitted(own, frame.reset_index(drop=True), timeline, {})
        values = own.values(fitted.frame, timeline, fitted.state, self.table)
        missing, lost = places < 0, np.zeros(len(places), bool)
        for factor, found in values.items():
            absent = found.frame.isna().any(axis=1).to_numpy()
            inputs = [alias for alias, name in self.parsed.columns.items() if name in factor.now]
            known = frame[inputs].notna().all(axis=1).to_numpy() & factor.lagged
            missing, lost = missing | (absent & ~known), lost | (absent & known)
            self._check(factor, found, labels)
        column = replace(column, formula=None, lost=lost & ~missing)
        if self.is_scalar:
            [found] = values.values()
            if found.several or found.declared:
                raise _build_scalar_error(column.name, self.argument)
            outcome = numbers(Vector(self.argument, column.name, found.frame.iloc[:, 0], labels))
            return replace(column, values=outcome.values)
        rows = np.where(missing | lost, np.nan, np.arange(len(places)))
        return replace(column, values=rows, encode=fitted.terms, recode=fitted.new_terms)

    def values(
        self, frame: pd.DataFrame, timeline: PanelIndex, state: dict, table: Table
    ) -> dict[Expression, _Values]:
        """Evaluate each factor. `state` takes the centres and knots, unless it has them."""
        scope = _TRANSFORMS | {"lag": partial(_lag, timeline)} | dict(frame.items())
        values = {}
        for factor in self.factors:
            if (
                factor.by_position
                and (timeline.find_lag_rows()[1:] != np.arange(len(frame) - 1)).any()
            ):
                raise ValueError(
                    f"{self.argument}: {factor.by_position} in {factor.name!r} would cross from "
                    "one unit to the next, or over a gap. Use lag(), as in I(x - lag(x))."
                )
            try:
                with np.errstate(all="ignore"):
                    found, *sides = (
                        stateful_eval(code, scope, {}, state, ModelSpec(formula=[]))
                        for code in (factor.code, *factor.compared)
                    )
                values[factor] = _unpacked(found, sides, frame.index)
            except Exception as error:  # the user's own expression can raise anything
                hint = _advice(error.name, table) if isinstance(error, NameError) else ""
                reason = str(error).rstrip(".")
                raise ValueError(
                    f"{self.argument}: cannot evaluate {factor.name!r}: {reason}.{hint}"
                ) from error
        return values

    def _check(self, factor: Expression, found: _Values, labels: pd.Index) -> None:
        if found.declared:
            return
        for _, series in found.frame.items():
            vector = Vector(self.argument, factor.name, series, labels)
            (check_not_numbers_as_text if found.categorical else numbers)(vector)
        for left, right in self.parsed.nestings:
            if left.strip("`") == factor.name and not found.categorical:
                raise arithmetic_error(self.argument, "/", f"{left} / {right}")


class _Fitted(NamedTuple):
    """A formula on the aligned rows, with the centres and knots that those gave it."""

    formula: Formula
    frame: pd.DataFrame
    timeline: PanelIndex
    state: dict

    def terms(self, rows: np.ndarray) -> Terms:
        values = self._values()
        matrix = self._matrix(values, rows, self._levels(values, rows))
        return list(zip(matrix.columns, np.asarray(matrix, dtype=np.float64).T, strict=True))

    def new_terms(self, rows: np.ndarray, table: Table) -> np.ndarray:
        """Encode a new table with the levels, centres and knots of the fitted rows."""
        formula, own = self.formula, self._values()
        frame = _variables(formula.parsed, table, formula.argument)
        timeline, places = self._new_timeline(table)
        values = formula.values(
            frame.iloc[places].reset_index(drop=True), timeline, self.state, table
        )
        levels = self._levels(own, rows)
        complete = np.ones(len(places), bool)
        for factor, found in values.items():
            complete &= found.frame.notna().all(axis=1).to_numpy()
            if factor in levels:  # formulaic would give an unseen level the baseline's dummies
                subject = f"{formula.argument} ({factor.name!r})"
                known_levels(found.frame.iloc[:, 0], levels[factor], subject)
        encoded = np.full((len(frame), self._matrix(own, rows[:1], levels).shape[1]), np.nan)
        if complete.any():
            encoded[places[complete]] = self._matrix(values, np.flatnonzero(complete), levels)
        return np.where(np.isfinite(encoded), encoded, np.nan)

    def _values(self) -> dict[Expression, _Values]:
        return self.formula.values(self.frame, self.timeline, self.state, self.formula.table)

    def _new_timeline(self, table: Table) -> tuple[PanelIndex, np.ndarray]:
        places = np.arange(len(table.frame))
        if not self.formula.lagged:
            return PanelIndex(places), places
        names = self.timeline.unit_name, self.timeline.time_name
        unit, time = (name if table.has(name) else None for name in names)
        rows = Column(self.formula.argument, self.formula.argument, places * 1.0, table.index)
        aligned = align([rows], table, unit=unit, time=time, lagged=True)
        if self.timeline.unit is not None and not aligned.timeline.unit_name:
            raise ValueError(f"The formula lags within units, so the new rows need {names[0]!r}.")
        return aligned.timeline, aligned.places

    def _levels(
        self, values: dict[Expression, _Values], rows: np.ndarray
    ) -> dict[Expression, list]:
        """Return the levels that the rows use, having checked how many terms they make."""
        argument, levels = self.formula.argument, {}
        for factor, found in values.items():
            if found.categorical:
                used = found.frame.iloc[rows, 0]
                levels[factor] = list(factorize(Vector(argument, factor.name, used, None))[1])
                check_levels(len(levels[factor]), len(rows), f"{argument} ({factor.name!r})")
        widths = {factor: found.frame.shape[1] for factor, found in values.items()}
        widths |= {factor: len(used) - 1 for factor, used in levels.items()}
        sizes = (math.prod(map(widths.__getitem__, term)) for term in self.formula.parsed.terms)
        check_terms(1 + sum(sizes), len(rows), f"The formula in {argument}")
        return levels

    def _matrix(
        self, values: dict[Expression, _Values], rows: np.ndarray, levels: dict[Expression, list]
    ) -> pd.DataFrame:
        """Encode some complete rows. The intercept is left out."""
        context, state = {}, {}
        for factor, found in values.items():
            frame = found.frame.iloc[rows].reset_index(drop=True)
            if factor in levels:
                state[factor.name] = Factor.Kind.CATEGORICAL, {"categories": levels[factor]}
                data = frame.iloc[:, 0].astype(object)
            else:
                frame = frame.astype(np.float64)
                data = dict(frame.items()) if found.several else frame.iloc[:, 0]
            context[factor.name] = FactorValues(data, metadata=found.metadata)
        parsed = self.formula.parsed
        terms = [Term([Factor("1", eval_method="literal")])] * parsed.intercept
        terms += [Term(Factor(f.name, eval_method="lookup") for f in t) for t in parsed.terms]
        spec = ModelSpec(formula=SimpleFormula(terms), encoder_state=state, na_action="ignore")
        try:
            with np.errstate(all="ignore"):
                matrix = spec.get_model_matrix(pd.DataFrame(index=range(len(rows))), context)
        except (FormulaicError, ValueError) as error:
            argument = self.formula.argument
            raise ValueError(f"{argument}: cannot encode the formula: {error}") from error
        return matrix.iloc[:, int(parsed.intercept) :]


def _build_scalar_error(text: str, argument: str) -> ValueError:
    subject = "left-hand side of the formula" if argument == "y" else "first term of the formula"
    return ValueError(
        f"The {subject} must be one numeric variable, not {text!r}. "
        "Wrap arithmetic in I(), as in 'I(y - rf) ~ x'."
    )


def _variables(parsed: Parsed, table: Table, argument: str) -> pd.DataFrame:
    """Return the columns that a formula names, by alias, in the dtypes that formulaic knows."""
    used = " ".join(factor.code for term in parsed.terms for factor in term)
    columns = {
        alias: _plain(table.get(name, argument).reset_index(drop=True))
        for alias, name in parsed.columns.items()
        if alias in used
    }
    return pd.DataFrame(columns, index=pd.RangeIndex(len(table.frame)))


def _plain(series: pd.Series) -> pd.Series:
    if series.dtype.kind in "mM" or isinstance(series.dtype, pd.CategoricalDtype | pd.PeriodDtype):
        return series
    objects = series.astype(object).where(series.notna(), np.nan)
    if not holds_numbers(series):
        return objects
    plain = objects.infer_objects()
    return plain.astype(np.float64) if plain.dtype == object else plain


def _advice(name: str | None, table: Table) -> str:
    """Say what to write for a name that is neither a column nor a function."""
    if table.has(name):
        return f" For its past, write lag({name})."
    if name in ("diff", "d", "D"):
        return " For a change, write I(x - lag(x))."
    known = {"ln": "log", "factor": "C", "L": "lag"}.get(name or "")
    known = known or (f"np.{name}" if isinstance(getattr(np, name or "", 0), np.ufunc) else None)
    return f" Write {known}()." if known else table.suggestion(name)


def _unpacked(values: Any, compared: list[Any], index: pd.Index) -> _Values:
    """Return a factor's values, missing where a value that it compares is: NaN > 0 is no answer."""
    metadata = getattr(values, "__formulaic_metadata__", FactorValuesMetadata())
    columns = as_columns(values)
    columns = getattr(columns, "__wrapped__", columns)
    several = isinstance(columns, dict)
    frame = pd.DataFrame(columns if several else {0: columns}, index)
    for side in compared:
        if np.shape(side) == index.shape and (unknown := np.asarray(pd.isna(side))).any():
            frame = frame.astype(object)
            frame.loc[unknown] = np.nan
    return _Values(frame, metadata, several)


def _lag(timeline: PanelIndex, values: Any, offset: int = 1) -> Any:
    if offset != int(offset):
        raise ValueError("a lag must be a whole number")
    check_limit("The offset of lag()", abs(int(offset)), MAX_OPTION_VALUES["x_lag"])
    series = pd.Series(getattr(values, "__wrapped__", values))
    rows = timeline.find_lag_rows(int(offset), series.notna().to_numpy())
    lagged = series.reindex(rows).reset_index(drop=True)
    metadata = getattr(values, "__formulaic_metadata__", None)
    return lagged if metadata is None else FactorValues(lagged, metadata=metadata)


def _past_missing(transform: Callable) -> Callable:
    """Let a transform learn its centre and scale from the values that are there."""

    def skipping(data: Any, *args: Any, _state: dict, **kwargs: Any) -> np.ndarray:
        data = np.asarray(data, np.float64)
        if not _state:
            transform(data[~pd.DataFrame(data).isna().any(axis=1)], *args, _state=_state, **kwargs)
        return transform(data, *args, _state=_state, **kwargs)

    return stateful_transform(skipping)


_TRANSFORMS = TRANSFORMS | {
    name: _past_missing(TRANSFORMS[name]) for name in ("center", "scale", "standardize")
}
_TRANSFORMS |= {
    name: limit_transform(name, TRANSFORMS[name])
    for name in ("poly", "bs", "cc", "cr", "cs", "hashed")
}
