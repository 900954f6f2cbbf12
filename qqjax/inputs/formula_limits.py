"""Size checks inside formulaic, which would otherwise expand any formula that it is given."""

import copy
import functools
import inspect
from collections.abc import Callable
from numbers import Integral
from typing import Any

from formulaic.parser import DefaultOperatorResolver
from formulaic.parser.types import Operator, OrderedSet, Term

from qqjax.inputs.limits import MAX_TERMS, check_limit

# A subexpression may exceed MAX_TERMS, since `-` can remove terms from it.
_MAX_INTERMEDIATE_TERMS = 4 * MAX_TERMS
_SIZE_PARAMETERS = ("degree", "df", "levels")


class BoundedOperatorResolver(DefaultOperatorResolver):
    """formulaic's operators, with a ValueError as soon as a product has too many terms."""

    @property
    def operators(self) -> list[Operator]:
        operators = [copy.copy(operator) for operator in super().operators]
        for operator in operators:
            expand: Any = operator._to_terms
            if operator.symbol in ("*", ":", "/", "in"):
                operator._to_terms = functools.partial(_expand_product, expand)
            elif operator.symbol in ("**", "^"):
                operator._to_terms = functools.partial(_expand_power, expand)
        return operators


def limit_transform(name: str, transform: Callable) -> Callable:
    """Return `transform`, with a check on the arguments that set its number of columns."""
    signature = inspect.signature(transform)

    @functools.wraps(transform)
    def call_transform(*args: Any, **kwargs: Any) -> Any:
        arguments = dict(zip(signature.parameters, args, strict=False)) | kwargs
        for parameter in _SIZE_PARAMETERS:
            if isinstance(value := arguments.get(parameter), Integral):
                check_limit(f"{parameter} of {name}()", int(value), MAX_TERMS)
        return transform(*args, **kwargs)

    return call_transform


def _expand_product(expand: Callable, left: OrderedSet, right: OrderedSet) -> OrderedSet:
    if len(left) * len(right) <= MAX_TERMS**2:
        terms = expand(left, right)
        if len(terms) <= _MAX_INTERMEDIATE_TERMS:
            return terms
    raise ValueError(
        f"The formula's interactions make more than {_MAX_INTERMEDIATE_TERMS} terms and the limit "
        f"is {MAX_TERMS}. Use fewer factors, or (a + b + c)**2 for the pairwise interactions."
    )


def _expand_power(expand: Callable, base: OrderedSet, exponent: OrderedSet) -> OrderedSet:
    """Multiply by `base` once per degree. formulaic enumerates all len(base)**exponent products."""
    text = next(iter(exponent)).factors[0].expr
    if not text.isdecimal() or int(text) < 2:
        return expand(base, exponent)
    terms = base
    for _ in range(min(int(text), len(base)) - 1):
        terms = _expand_product(_multiply_terms, terms, base)
    return terms


def _multiply_terms(left: OrderedSet[Term], right: OrderedSet[Term]) -> OrderedSet[Term]:
    return OrderedSet(first * second for first in left for second in right)
