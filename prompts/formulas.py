"""Formulas such as `logp('he') - logp('she')`. Python's parser reads one, and nothing runs it:
each piece of the tree that is allowed here becomes a function of ours."""

import ast
import math
import operator
import warnings
from collections.abc import Callable, Collection, Mapping
from typing import Any, Protocol

from probedeck.errors import InputError, suggest
from probedeck.prompts.files.limits import DEEPEST_NESTING
from probedeck.prompts.item import Value, spell
from probedeck.prompts.values.as_typed import Typed
from probedeck.prompts.values.cells import ALONE, is_number, mean_the_same

LONGEST_FORMULA = 4000
EQUAL_WITHIN = 0.001
"""As in SyntaxGym. Scores that are equal in theory differ by rounding."""
READINGS = {"logp": (0, 1), "tokens": (0, 1), "share": (1, 1), "rating": (0, 0), "bits": (0, 99)}
"""The functions that read a record, with the least and the most arguments that each takes."""
_MATH: dict[str, tuple[Callable[..., float], int, int]] = {
    "abs": (abs, 1, 1),
    "exp": (math.exp, 1, 1),
    "log": (math.log, 1, 1),
    "sqrt": (math.sqrt, 1, 1),
    "min": (min, 2, 99),
    "max": (max, 2, 99),
}
_ARITHMETIC: dict[type, Callable[..., float]] = {
    ast.Add: operator.add,
    ast.Sub: operator.sub,
    ast.Mult: operator.mul,
    ast.Div: operator.truediv,
    ast.Pow: math.pow,
    ast.USub: operator.neg,
    ast.UAdd: operator.pos,
    ast.Not: operator.not_,
    ast.Lt: operator.lt,
    ast.LtE: operator.le,
    ast.Gt: operator.gt,
    ast.GtE: operator.ge,
    ast.And: lambda *values: all(values),
    ast.Or: lambda *values: any(values),
}
_TRUTHS = {"true": True, "false": False}

Levels = Mapping[str, str]
"""A condition: for some factors, the level as it is spelled."""


class Scope(Protocol):
    """What a formula is about. Both methods give None for a value that is not known."""

    def value(self, name: str) -> Any: ...

    def read(self, function: str, arguments: list[Value], levels: Levels) -> float | None: ...


class Misuse(Exception):
    """A scope's objection, to which the formula adds the place."""


class FormulaError(InputError):
    def __init__(self, problem: str, text: str, place: int) -> None:
        self.problem, self.place = problem, place
        start = max(0, place - 50)
        shown = "".join(c if c.isprintable() else " " for c in text[start : place + 25])
        super().__init__(f"{problem}\n    {shown}\n    {' ' * (place - start)}^")


def as_number(value: object) -> float | None:
    """None for what is missing or not finite. A ValueError says what else it is."""
    try:
        number = (value.column if isinstance(value, Typed) else ALONE).number(value)
    except OverflowError:
        return None
    return number if number is not None and math.isfinite(number) else None


_Part = Callable[[Scope], Any]


class Expression:
    def __init__(self, text: str, known: Collection[str] | None = None) -> None:
        """`known` are the names that it may use, if they are to be checked."""
        self.text = " ".join(line.strip() for line in text.strip().splitlines())
        self.names: set[str] = set()
        self.functions: set[str] = set()
        self.conditions: list[tuple[Levels, int]] = []
        """Each condition that it names, with the place."""
        self._known, self._unconditioned = known, list[ast.AST]()
        tree = self._parse()
        self._whole = self._build(tree, 0)
        self._tree = tree
        self.is_test = isinstance(tree, ast.Compare | ast.BoolOp) or (
            isinstance(tree, ast.UnaryOp) and isinstance(tree.op, ast.Not)
        )
        if self.conditions and self._unconditioned:
            raise self._error(
                self._unconditioned[0], "the formula compares conditions, so name one here too."
            )
        if known and "factor_answer" in known:
            self._refuse_bare_answer()

    def _refuse_bare_answer(self) -> None:
        """With a column of that name, `answer == gold` would hold whatever the model said."""
        nodes = list(ast.walk(self._tree))
        calls = [n for n in nodes if isinstance(n, ast.Call) and ast.unparse(n.func) in READINGS]
        options = [argument for call in calls for argument in call.args]
        for node in nodes:
            if isinstance(node, ast.Name) and node.id == "answer" and node not in options:
                raise self._error(
                    node,
                    "the study has an `answer` of its own. Write factor_answer for that, or "
                    "model_answer for the model's.",
                )

    @property
    def crossed(self) -> list[str]:
        """The factors whose levels it compares."""
        return list({name: None for levels, _ in self.conditions for name in levels})

    @property
    def unit(self) -> str:
        """Known where it only adds and subtracts log-probabilities, or surprisals."""
        plain = all(
            isinstance(node.op, ast.Add | ast.Sub)
            if isinstance(node, ast.BinOp)
            else not isinstance(node, ast.Call) or getattr(node.func, "id", "") in READINGS
            for node in ast.walk(self._tree)
        )
        units = {"logp": "nats", "bits": "bits"} if plain and not self.is_test else {}
        return units.get(" ".join(self.functions), "")

    @property
    def needs_scores(self) -> bool:
        return bool(self.functions)

    def evaluate(self, scope: Scope) -> float | None:
        """None where a part is not known, or the arithmetic has no finite result."""
        return self._number(self._tree, self._whole(scope))

    def _parse(self) -> ast.expr:
        text = self.text
        if len(text) > LONGEST_FORMULA:
            problem = f"a formula has at most {LONGEST_FORMULA:,} characters. Shorten it."
            raise FormulaError(problem, text, LONGEST_FORMULA)
        try:
            with warnings.catch_warnings(action="ignore"):
                return ast.parse(text, mode="eval").body
        except SyntaxError as error:
            problem = f"cannot read the formula here ({error.msg.partition('. ')[0]})."
            place = min(error.offset - 1, len(text)) if error.offset else len(text)
            raise FormulaError(problem, text, max(0, place)) from None
        except (ValueError, RecursionError, MemoryError):
            raise FormulaError("cannot read the formula. Simplify it.", text, 0) from None

    def _place(self, node: ast.AST) -> int:
        """The parser counts bytes."""
        return len(self.text.encode()[: getattr(node, "col_offset", 0)].decode(errors="ignore"))

    def _error(self, node: ast.AST, problem: str) -> FormulaError:
        return FormulaError(problem, self.text, self._place(node))

    def _number(self, node: ast.AST, value: object) -> float | None:
        try:
            return as_number(value)
        except ValueError as error:
            raise self._error(node, f"a number is needed here, and this is {error}") from None

    def _build(self, node: ast.expr, depth: int) -> _Part:
        if depth > DEEPEST_NESTING:
            raise self._error(node, f"the formula is over {DEEPEST_NESTING} deep. Simplify it.")
        depth += 1
        match node:
            case ast.Constant(str() | int() | float() as constant):
                return lambda _: constant
            case ast.Name(name):
                return self._name(node, name)
            case ast.Subscript(ast.Name("options") as listed, index):
                return self._option(node, self._build(listed, depth), self._build(index, depth))
            case ast.BinOp(left, op, right) if type(op) in _ARITHMETIC:
                return self._apply(_ARITHMETIC[type(op)], [left, right], depth)
            case ast.UnaryOp(sign, operand) if type(sign) in _ARITHMETIC:
                return self._apply(_ARITHMETIC[type(sign)], [operand], depth)
            case ast.BoolOp(joint, values):
                return self._apply(_ARITHMETIC[type(joint)], values, depth)
            case ast.Compare(left, [ast.Eq() | ast.NotEq() as test], [right]):
                one, other = self._build(left, depth), self._build(right, depth)
                quoted = isinstance(left, ast.Constant) or isinstance(right, ast.Constant)
                wanted = isinstance(test, ast.Eq)
                return self._placed(node, lambda s: _equal(one(s), other(s), wanted, quoted))
            case ast.Compare(left, [test], [right]) if type(test) in _ARITHMETIC:
                return self._apply(_ARITHMETIC[type(test)], [left, right], depth)
            case ast.Compare(_, [_, _, *_]):
                raise self._error(node, "compare two things at a time: a < b and b < c.")
            case ast.IfExp(condition, then, otherwise):
                holds = self._apply(bool, [condition], depth)
                yes, no = self._build(then, depth), self._build(otherwise, depth)
                return lambda s: None if (h := holds(s)) is None else (yes if h else no)(s)
            case ast.Call(ast.Name(name)):
                return self._call(node, name, depth)
        raise self._error(
            node,
            "a formula cannot hold this. It has numbers, 'text', names, functions, + - * / **, "
            "comparisons, and, or, not, and `a if test else b`.",
        )

    def _name(self, node: ast.AST, name: str) -> _Part:
        if name in _TRUTHS:
            return lambda _: _TRUTHS[name]
        if self._known is not None and name not in self._known:
            hint = suggest(name, self._known)
            hint = f"Write {name}()." if name in READINGS else f"Put text in quotes. {hint}"
            raise self._error(node, f"unknown name {name!r}. {hint}")
        self.names.add(name)
        return self._placed(node, lambda scope: scope.value(name))

    def _placed(self, node: ast.AST, part: _Part) -> _Part:
        def placed(scope: Scope) -> Any:
            try:
                return part(scope)
            except Misuse as misuse:
                raise self._error(node, str(misuse)) from None

        return placed

    def _option(self, node: ast.AST, listed: _Part, index: _Part) -> _Part:
        def option(scope: Scope) -> Any:
            options, place = listed(scope), self._number(node, index(scope))
            if options is None or place is None:
                return None
            if place % 1 or not -len(options) <= place < len(options):
                raise self._error(node, f"an item has {len(options)} options, counted from 0.")
            return options[int(place)]

        return option

    def _apply(self, function: Callable[..., float], nodes: list[ast.expr], depth: int) -> _Part:
        parts = [(node, self._build(node, depth)) for node in nodes]

        def apply(scope: Scope) -> float | None:
            values = [self._number(node, part(scope)) for node, part in parts]
            try:
                return None if None in values else function(*values)
            except (ArithmeticError, ValueError):
                return None

        return apply

    def _call(self, node: ast.Call, name: str, depth: int) -> _Part:
        if name not in READINGS and name not in _MATH:
            raise self._error(
                node, f"unknown function {name!r}. {suggest(name, [*READINGS, *_MATH])}"
            )
        least, most = READINGS.get(name) or _MATH[name][1:]
        if not least <= len(node.args) <= most:
            wanted = f"at least {least}" if len(node.args) < least else f"at most {most}"
            raise self._error(node, f"{name} takes {wanted}, not {len(node.args)} arguments.")
        if name in _MATH:
            if node.keywords:
                raise self._error(node.keywords[0], f"{name} takes no condition.")
            return self._apply(_MATH[name][0], node.args, depth)
        self.functions.add(name)
        levels = dict(map(self._level, node.keywords))
        if len(levels) < len(node.keywords):
            raise self._error(node, "a factor is named twice here. Give it one level.")
        if levels:
            self.conditions.append((levels, self._place(node.keywords[0])))
        else:
            self._unconditioned.append(node)
        parts = [self._build(argument, depth) for argument in node.args]

        def read(scope: Scope) -> float | None:
            arguments = [part(scope) for part in parts]
            return None if None in arguments else scope.read(name, arguments, levels)

        return self._placed(node, read)

    def _level(self, keyword: ast.keyword) -> tuple[str, str]:
        match keyword:
            case ast.keyword(str(factor), ast.Constant(str() | int() | float() as level)):
                return factor, spell(level)
            case ast.keyword(str(factor), ast.UnaryOp(ast.USub(), ast.Constant(int() | float()))):
                return factor, ast.unparse(keyword.value)
            case ast.keyword(str(factor), ast.Name(truth)) if truth in _TRUTHS:
                return factor, truth
        raise self._error(keyword, "write a condition as factor='level'.")

    def check_conditions(self, known: Mapping[str, Collection[Value]]) -> None:
        for levels, place in self.conditions:
            for factor, level in levels.items():
                if factor not in known:
                    problem = f"unknown factor {factor!r}. {suggest(factor, known)}"
                elif level not in (spelled := [spell(each) for each in known[factor]]):
                    problem = f"{factor} has no level {level!r}. {suggest(level, spelled)}"
                else:
                    continue
                raise FormulaError(problem, self.text, place)


def _plain(text: str) -> str:
    if isinstance(text, Typed) and not isinstance(text.meaning, str):
        return text.column.plain(text)
    return str(text)


def _equal(one: object, other: object, wanted: bool, quoted: bool) -> bool | None:
    if one is None or other is None:
        return None
    if not (isinstance(one, str) and isinstance(other, str)):
        try:
            first, second = as_number(one), as_number(other)
        except ValueError as error:
            if any(isinstance(each, str) and is_number(each) for each in (one, other)):
                raise Misuse(f"this has {error}") from None
            return not wanted
        if first is None or second is None:
            return None
        return (abs(first - second) <= EQUAL_WITHIN) == wanted
    # Quotes ask for the spelling. Otherwise the answer 5 is the gold 5.0.
    same = str(one) == str(other) or (not quoted and mean_the_same(_plain(one), _plain(other)))
    return same == wanted
