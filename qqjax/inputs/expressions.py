"""The text of a formula: which columns it names, and whether it means what it seems to."""

import ast
import re
from collections.abc import Iterator
from typing import Any, NamedTuple

from formulaic.errors import FormulaicError
from formulaic.parser import DefaultFormulaParser
from formulaic.parser.types import ASTNode, Factor, Term

from qqjax.inputs.formula_limits import BoundedOperatorResolver
from qqjax.inputs.table import Table

_TOKEN = re.compile(
    r"""(?<![\w.])Q\(\s*(?P<mark>["'])(?P<quoted>.*?)(?P=mark)\s*\)|`(?P<ticked>[^`]*)`"""
    r"""|"[^"]*"|'[^']*'|(?<![\w.])(?P<name>[^\W\d][\w.]*)(?P<call>\s*(?:\(|=(?!=)))?"""
)
_ALIAS = re.compile(r"_column\d+_")
_CARET = re.compile(r""""[^"]*"|'[^']*'|(?P<caret>\^)(?P<number>\s*\(?\s*-?\s*\.?\d)?""")
# Methods and NumPy functions that read the rows before or after, whoever's those are.
_ALONG_ROWS = re.compile(
    r"shift|diff|pct_change|rolling|expanding|ewm|cum(sum|prod|max|min)|roll|[fb]fill|interpolate"
)


class Expression(NamedTuple):
    """One factor of a formula."""

    name: str  # as the terms show it
    code: str  # Python, with an alias for each column
    now: frozenset[str]  # the columns whose value in a row's own period it reads
    lagged: bool  # whether it reads other rows
    by_position: str  # a method that it finds those rows with, heedless of units and gaps; or ""
    compared: tuple[str, ...]  # the code on either side of each comparison


class Parsed(NamedTuple):
    """One side of a formula."""

    terms: list[tuple[Expression, ...]]  # each a product, the intercept left out
    intercept: bool
    columns: dict[str, str]  # by alias
    nestings: list[tuple[str, str]]  # the two sides of each a/b


def parse(text: str, table: Table, argument: str) -> Parsed:
    """Parse one side of a formula, refusing arithmetic that its operators would read otherwise."""
    names = _Names(table, argument)
    parser = DefaultFormulaParser(operator_resolver=BoundedOperatorResolver())
    try:
        aliased = _TOKEN.sub(names.alias, text)
        if re.search(r"[~|]", re.sub(r"\(.*\)|\{.*\}", "", aliased)):
            raise ValueError(
                f"{argument} takes the right-hand side of a formula, such as 'vix + C(month)', "
                f"without '~' or '|'; got {text!r}."
            )
        terms = sorted(parser.get_terms(aliased).root, key=lambda term: term.degree)
        nodes = list(_nodes(parser.get_ast(aliased)))
    except (FormulaicError, SyntaxError, AttributeError) as error:
        raise ValueError(
            f"{argument}: {text!r} is neither a column of data nor a valid formula."
            f"{table.suggestion(text)} In a formula, put `backticks` round names with spaces, and "
            "I() round arithmetic."
        ) from error
    nestings = []
    for symbol, left, right in nodes:
        sides = names.spelt(left[-1:] if symbol == "-" else left), names.spelt(right)
        if _is_arithmetic(symbol, left, right):
            operator = {"^": "**", "**": "**", ":": " * "}.get(symbol, f" {symbol} ")
            raise arithmetic_error(argument, symbol, operator.join(sides))
        if symbol == "/":
            nestings.append(sides)
    products = [tuple(map(names.expression, term.factors)) for term in terms if term != "1"]
    return Parsed(products, "1" in terms, names.columns, nestings)


def arithmetic_error(argument: str, symbol: str, meant: str) -> ValueError:
    """Return the error for an operator that a formula does not read as arithmetic."""
    return ValueError(
        f"{argument}: in a formula {symbol!r} combines terms, and does no arithmetic. "
        f"Write I({meant})."
    )


class _Names:
    """Puts an alias for each column, so that any name can stand in Python code.

    A column called C or I then hides no function, and gdp.real is no attribute of gdp.
    """

    def __init__(self, table: Table, argument: str) -> None:
        self.table, self.argument = table, argument
        self.known = {name for name in table.names if isinstance(name, str)}
        self.columns: dict[str, str] = {}

    def alias(self, match: re.Match[str]) -> str:
        name, rest = match["quoted"] or match["ticked"], ""
        if name is not None:
            self.table.get(name, self.argument)
        elif match["name"]:
            parts = match["name"].split(".")
            # The last part of a call is a function or a method, and the longest name wins.
            sizes = range(len(parts) - bool(match["call"]), 0, -1)
            name = next((n for size in sizes if (n := ".".join(parts[:size])) in self.known), None)
            rest = match[0][len(name or "") :]
        if name is None or (name == "np" and rest):
            return match[0]
        aliases = {column: alias for alias, column in self.columns.items()}
        alias = aliases.get(name, f"_column{len(aliases)}_")
        self.columns[alias] = name
        return alias + rest

    def shown(self, code: str) -> str:
        """Put the columns' names back, in backticks where code needs them."""

        def name(match: re.Match[str]) -> str:
            column = self.columns.get(match[0], match[0])
            return column if re.fullmatch(r"[^\W\d][\w.]*", column) else f"`{column}`"

        return _ALIAS.sub(name, code)

    def spelt(self, terms: list[Term]) -> str:
        """Write an operand of a formula's operator as arithmetic."""
        products = [" * ".join(f.expr for f in term.factors) for term in terms if term != "1"]
        text = self.shown(" + ".join(products) or "1")
        return f"({text})" if len(products) > 1 else text

    def expression(self, factor: Factor) -> Expression:
        if factor.eval_method is Factor.EvalMethod.LOOKUP and factor.expr not in self.columns:
            self.table.get(factor.expr, self.argument)
        tree = ast.parse(_CARET.sub(self._power, factor.expr), mode="eval")
        code = ast.unparse(tree)
        calls = [node for node in ast.walk(tree) if isinstance(node, ast.Call)]
        methods = [
            call.func
            for call in calls
            if isinstance(call.func, ast.Attribute) and _ALONG_ROWS.fullmatch(call.func.attr)
        ]
        tests = (node for node in ast.walk(tree) if isinstance(node, ast.Compare))
        ungrouped = (f.attr for f in methods if ".groupby(" not in ast.unparse(f.value))
        return Expression(
            name=self.columns.get(code) or self.shown(code),
            code=code,
            now=frozenset(self.columns[name] for name in _unlagged(tree) if name in self.columns),
            lagged=bool(methods) or any(map(_is_lag, calls)),
            by_position=next(ungrouped, ""),
            compared=tuple(ast.unparse(side) for c in tests for side in (c.left, *c.comparators)),
        )

    def _power(self, match: re.Match[str]) -> str:
        """Read ^ before a number as the power that it is in R and Stata, and not Python's XOR."""
        if match["caret"] and not match["number"]:
            raise ValueError(
                f"{self.argument}: in {self.shown(match.string)!r}, write ** for a power, or != "
                "for an exclusive or."
            )
        return "**" + match["number"] if match["caret"] else match[0]


def _nodes(root: Any) -> Iterator[tuple[str, list[Term], list[Term]]]:
    """Yield each binary operator but +, with the terms on its two sides."""
    waiting = [root]
    while waiting:
        if isinstance(node := waiting.pop(), ASTNode):
            waiting += (operands := list(node.args))
            if len(operands) == 2 and node.operator.symbol != "+":
                left, right = (list(operand.to_terms()) for operand in operands)
                yield node.operator.symbol, left, right


def _is_arithmetic(symbol: str, left: list[Term], right: list[Term]) -> bool:
    """Tell whether an operator would do nothing, or nothing like what its writer meant."""
    if symbol == "-":
        return right != ["1"] and not any(term in left for term in right)
    if symbol in ("^", "**"):
        return len(left) == 1  # (a + b)**2 asks for interactions
    factors = (factor for term in (*left, *right) for factor in term.factors)
    with_number = any(factor.eval_method is Factor.EvalMethod.LITERAL for factor in factors)
    return with_number or (len(left) == 1 and left == right)


def _is_lag(node: ast.AST) -> bool:
    if not isinstance(node, ast.Call):
        return False
    return getattr(node.func, "id", "") == "lag" or getattr(node.func, "attr", "") == "shift"


def _unlagged(node: ast.AST) -> Iterator[str]:
    if isinstance(node, ast.Name):
        yield node.id
    elif not _is_lag(node):
        for child in ast.iter_child_nodes(node):
            yield from _unlagged(child)
