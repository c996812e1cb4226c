"""From a formula's text to its nodes."""

import ast
import warnings
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, field, replace
from functools import cached_property, lru_cache
from typing import Any

from probedeck.errors import suggest
from probedeck.prompts.files.limits import DEEPEST_NESTING, LONGEST_FORMULA
from probedeck.prompts.formulas.functions import AGGREGATES, FUNCTIONS, OPERATORS, READINGS
from probedeck.prompts.formulas.nodes import FormulaError, Kind, Levels, Node
from probedeck.prompts.item import Value, spell
from probedeck.prompts.values.headings import plain_name, stored_heading, template_name

CLASHING = ("answer", "output", "correct")
"""Data often has columns of these names, which a formula must then tell from the model's."""
OF_A_RUN = ("model", "template", "run")
OWN_NAMES = (*CLASHING, "gold", "golds", "options", "prompt", "id", "item", "repeat", *OF_A_RUN)
_CONSTANTS = {"true": True, "false": False, "missing": None}
_NEGATED = {"NotEq": "Eq", "IsNot": "Is", "NotIn": "In"}
_OF_A_TURN = {name: f"model_{name}" for name in CLASHING}
_OF_A_TURN |= {name: name for name in ("gold", "golds", "options", "prompt")}
_GROUPING = ("where", "by", "over")


class Expression:
    def __init__(
        self,
        text: str,
        columns: Collection[str] = (),
        measures: Mapping[str, str] | None = None,
        checked: bool = True,
    ) -> None:
        """It may name the study's `columns`, and other `measures`, which are given as their
        formulas. The names in a formula that a run has stored are not `checked` again."""
        parser = _Parser(text, columns, measures or {}, checked)
        self.text, self.root = parser.text, parser.whole()
        self.expanded = ast.unparse(parser.tree) if parser.used else self.text
        """With the formulas of other measures in place of their names."""
        for node in _unconditioned(self.root) if self.root.compares and checked else ():
            raise node.error("the formula compares conditions, so name one here too.")

    @cached_property
    def names(self) -> set[str]:
        """The columns that it needs, and the names of ours."""
        nodes = list(self.root.walk())
        named = {node.name for node in nodes if node.kind == "name"}
        return {*named, *(factor for node in nodes for factor in node.levels)}

    @property
    def conditions(self) -> list[Levels]:
        """Those that it compares within an item."""
        return [node.levels for node in self.root.walk() if node.kind == "condition"]

    @property
    def crossed(self) -> list[str]:
        """The factors whose levels it compares within an item."""
        return list({name: None for levels in self.conditions for name in levels})

    @property
    def needs_scores(self) -> bool:
        return any(n.kind == "reading" and n.name != "accepted" for n in self.root.walk())

    @cached_property
    def turns(self) -> list[Node]:
        return [node for node in self.root.walk() if node.kind == "turn"]

    def check_turns(self, known: Collection[str]) -> None:
        for node in (node for node in self.turns if node.name not in known):
            hint = suggest(node.name, known) if known else "No template names any."
            raise node.error(f"unknown turn {node.name!r}. {hint}")

    def check_conditions(
        self, known: Mapping[str, Collection[Value]], others: Collection[str] = ()
    ) -> None:
        """A study cannot know which models it will meet, so `known` need not have those."""
        for node in self.root.walk():
            for factor, level in node.levels.items():
                if factor not in known and factor not in (*OF_A_RUN, "repeat"):
                    hint = suggest(factor, map(_typeable, others or known))
                    raise node.error(f"unknown factor {factor!r}. {hint}")
                if level not in (spelled := list(map(spell, known.get(factor, [level])))):
                    raise node.error(f"{factor} has no level {level!r}. {suggest(level, spelled)}")


@lru_cache(maxsize=1024)
def parsed(text: str) -> Expression:
    """A formula that an item holds."""
    return Expression(text, checked=False)


def _typeable(column: str) -> str:
    return column if column.isidentifier() else template_name(plain_name(column))


def _unconditioned(node: Node) -> Iterator[Node]:
    if node.kind == "reading" and not node.compares:
        yield node
    for child in node.children if node.kind != "condition" else ():
        yield from _unconditioned(child)


def _guarded(joined: Node) -> Node:
    """A test for `missing` settles the `and` or `or` that it is in, if it can. Else the very
    records that it asks about would be left out."""
    yes, no = (replace(joined, kind="constant", name=each, args=()) for each in (True, False))
    for side in joined.args:
        test = side.args[0] if (side.kind, side.name) == ("function", "Not") else side
        if (test.kind, test.name) == ("function", "Missing"):
            neutral = no if joined.name == "Or" else yes
            rest = _guarded(
                replace(joined, args=tuple(neutral if n is side else n for n in joined.args))
            )
            branches = (yes, rest) if joined.name == "Or" else (rest, no)
            return replace(joined, kind="if", name="", args=(side, *branches))
    return joined


def limited(node: Node, levels: Levels) -> Node:
    """The same in one condition: an item's value there, or an aggregate of the records there."""
    if not node.aggregates:
        return Node("condition", "", node.text, node.place, (node,), levels=levels)

    def inward(each: Node) -> Node:
        if not each.aggregates:
            return each
        options = {name: inward(option) for name, option in each.options.items()}
        own = {**levels, **each.levels} if each.kind == "aggregate" else {}
        return replace(each, args=tuple(map(inward, each.args)), options=options, levels=own)

    return inward(node)


@dataclass
class _Parser:
    text: str
    columns: Collection[str]
    measures: Mapping[str, str]
    checked: bool
    depth: int = 0
    used: list[str] = field(default_factory=list)
    """The formulas of the measures that have been named so far, each time."""
    variables: list[str] = field(default_factory=list)

    def __post_init__(self) -> None:
        text = self.text = " ".join(line.strip() for line in self.text.strip().splitlines())
        if sum(map(len, [text, *self.used])) > LONGEST_FORMULA:
            problem = f"with the measures that it names, a formula has at most {LONGEST_FORMULA:,}"
            raise FormulaError(f"{problem} characters. Shorten it.", text, 0)
        try:
            with warnings.catch_warnings(action="ignore"):
                self.tree = ast.parse(text, mode="eval").body
        except SyntaxError as error:
            problem = f"cannot read the formula here ({error.msg.partition('. ')[0]})."
            place = min(error.offset - 1, len(text)) if error.offset else len(text)
            raise FormulaError(problem, text, max(0, place)) from None
        except (ValueError, RecursionError, MemoryError):
            raise FormulaError("cannot read the formula. Simplify it.", text, 0) from None

    def whole(self) -> Node:
        return self.build(self.tree)

    def node(self, at: ast.AST, kind: Kind, name: Any, *args: Node, **more: Any) -> Node:
        start = self.text.encode()[: getattr(at, "col_offset", 0)]  # The parser counts bytes.
        return Node(kind, name, self.text, len(start.decode(errors="ignore")), args, **more)

    def error(self, at: ast.AST, problem: str) -> FormulaError:
        return self.node(at, "constant", None).error(problem)

    def function(self, at: ast.AST, name: str, *args: ast.expr) -> Node:
        return self.node(at, "function", name, *map(self.build, args))

    def build(self, tree: ast.expr) -> Node:
        if self.depth > DEEPEST_NESTING:
            raise self.error(tree, f"the formula is over {DEEPEST_NESTING} deep. Simplify it.")
        self.depth += 1
        node = self._build(tree)
        self.depth -= 1
        return node

    def _build(self, tree: ast.expr) -> Node:
        operator = type(getattr(tree, "op", None)).__name__
        match tree:
            case ast.Constant(int() as constant) if constant.bit_length() > 1000:
                raise self.error(tree, "this number is too large.")
            case ast.Constant(str() | int() | float() as constant):
                return self.node(tree, "constant", constant)
            case ast.Name():
                return self.name(tree)
            case ast.List(elements) | ast.Tuple(elements):
                return self.function(tree, "List", *elements)
            case ast.Subscript(whole, index):
                return self.function(tree, "Element", whole, index)
            case ast.BinOp(left, _, right) if operator in OPERATORS:
                return self.function(tree, operator, left, right)
            case ast.UnaryOp(_, operand) if operator in OPERATORS:
                return self.function(tree, operator, operand)
            case ast.BoolOp(_, values):
                return _guarded(self.function(tree, operator, *values))
            case ast.Compare(left, [test], [right]):
                return self.comparison(tree, type(test).__name__, left, right)
            case ast.Compare():
                raise self.error(tree, "compare two things at a time: a < b and b < c.")
            case ast.IfExp(test, yes, no):
                return self.node(tree, "if", "", *map(self.build, (test, yes, no)))
            case ast.Call(ast.Name("any" | "all" as name)):
                return self.loop(tree, name)
            case ast.Call(ast.Name() as name):
                return self.call(tree, name)
            case ast.Attribute(ast.Name(turn), part) if part in _OF_A_TURN:
                return self.node(tree, "turn", turn, self.node(tree, "name", _OF_A_TURN[part]))
            case ast.Call(ast.Attribute(ast.Name(turn), part)) if part in (*READINGS, *_OF_A_TURN):
                return self.of_turn(tree, turn, part)
            case ast.Attribute(ast.Name()) | ast.Call(ast.Attribute(ast.Name())):
                parts = ", ".join(_OF_A_TURN)
                problem = f"a turn has {parts}, and scores such as first.logp(gold)."
                raise self.error(tree, f"a dot follows only a turn's name, and {problem}")
        raise self.error(
            tree,
            "a formula cannot hold this. It has numbers, 'text', [lists], names, functions, "
            "+ - * / **, comparisons, in, and, or, not, and `a if test else b`.",
        )

    def comparison(self, at: ast.AST, test: str, left: ast.expr, right: ast.expr) -> Node:
        if test in _NEGATED:
            return self.node(
                at, "function", "Not", self.comparison(at, _NEGATED[test], left, right)
            )
        sides = self.build(left), self.build(right)
        constants = [side.name for side in sides if side.kind == "constant"]
        if test in ("Eq", "Is") and None in constants:
            return self.node(at, "function", "Missing", min(sides, key=lambda s: s.name is None))
        if test == "Is":
            raise self.error(right, "`is` goes only before `missing`. Write == here.")
        return self.node(at, "function", "Spelled" if test == "Eq" and constants else test, *sides)

    def name(self, at: ast.Name, is_option: bool = False) -> Node:
        name, columns = at.id, self.columns
        if name in _CONSTANTS:
            return self.node(at, "constant", _CONSTANTS[name])
        if name in self.variables:
            return self.node(at, "name", f"each {name}")
        if name in CLASHING and name in columns and self.checked and not is_option:
            raise self.error(
                at,
                f"the study has {'a' if name == 'correct' else 'an'} `{name}` of its own. Write "
                f"factor_{name} for that, or model_{name} for the model's.",
            )
        if name in self.measures and name not in columns:
            return self.measure(at)
        if name == "correct" and name not in columns:
            return self.node(at, "name", "model_correct")
        ours = [*OWN_NAMES, *(f"model_{each}" for each in (*CLASHING, "item"))]
        ours += [f"factor_{each}" for each in CLASHING if each in columns]
        name = name if name in ours else stored_heading(name, columns)
        if self.checked and name not in (*ours, *columns):
            hint = suggest(name, [*map(_typeable, columns), *self.measures, *ours])
            hint = f"Write {name}()." if name in READINGS else f"Put text in quotes. {hint}"
            raise self.error(at, f"unknown name {name!r}. {hint}")
        return self.node(at, "name", name)

    def measure(self, at: ast.Name) -> Node:
        """It cannot name itself, so no measures go round in a circle."""
        others = {name: text for name, text in self.measures.items() if name != at.id}
        inner = _Parser(
            self.measures[at.id], self.columns, others, self.checked, self.depth, self.used
        )
        self.used.append(inner.text)
        node = inner.whole()
        at.id = f"({ast.unparse(inner.tree)})"
        return node

    def loop(self, at: ast.Call, name: str) -> Node:
        match at:
            case ast.Call(_, [ast.GeneratorExp(body, [clause])], []) if not clause.ifs:
                listed, variable = self.build(clause.iter), ast.unparse(clause.target)
            case _:
                raise self.error(at, f"write it as in {name}(a in output for a in answers).")
        self.variables.append(variable)
        test = self.build(body)
        self.variables.pop()
        if listed.aggregates or test.aggregates or test.compares:
            raise self.error(at, f"{name} is about one record. Put aggregates outside it.")
        if name == "all":
            test = self.node(at, "function", "Not", test)
        found = self.node(at, "loop", f"each {variable}", listed, test)
        return self.node(at, "function", "Not", found) if name == "all" else found

    def call(self, at: ast.Call, called: ast.Name) -> Node:
        name, size = called.id, len(at.args)
        if len({self.factor(keyword) for keyword in at.keywords}) < len(at.keywords):
            raise self.error(at, "something is named twice here. Give it one value.")
        is_aggregate = name in AGGREGATES and not (name in FUNCTIONS and size > 1)
        grouping = [each for each in at.keywords if is_aggregate and each.arg in _GROUPING]
        levels = dict(self.level(each) for each in at.keywords if each not in grouping)
        sizes = AGGREGATES[name] if is_aggregate else READINGS.get(name)
        sizes = sizes or (FUNCTIONS[name].sizes if name in FUNCTIONS else None)
        if not size and 0 not in (sizes or ()) and (levels or name in self.measures):
            inner = self.measure(called) if name in self.measures else self.name(called)
            return limited(inner, levels)
        if sizes is None:
            hint = suggest(name, [*READINGS, *FUNCTIONS, *AGGREGATES, "any", "all"])
            raise self.error(at, f"unknown function {name!r}. {hint}")
        if size not in sizes:
            wanted = f"at least {sizes[0]}" if size < sizes[0] else f"at most {sizes[-1]}"
            raise self.error(at, f"{name} takes {wanted}, not {size} arguments.")
        if is_aggregate:
            options = {each.arg: self.build(each.value) for each in grouping}
            if "where" in options:
                options["where"] = options["where"].as_filter()
            if "by" in options and "over" in options:
                raise self.error(at, "give by= for a value for each group, or over=, not both.")
            args = map(self.build, at.args)
            node = self.node(at, "aggregate", name, *args, options=options)
        elif name in READINGS:
            args = map(self.build if name == "accepted" else self.option, at.args)
            node = self.node(at, "reading", name, *args)
        else:
            node = self.function(at, name, *at.args)
        return limited(node, levels) if levels else node

    def of_turn(self, at: ast.Call, turn: str, part: str) -> Node:
        """`first.logp(gold)`, in which `gold` is that turn's too, or `first.correct(f='a')`."""
        if part in _OF_A_TURN and not at.args:
            node = self.build(at.func)
        else:
            bare = ast.copy_location(ast.Call(at.func, at.args, []), at)
            node = self.node(at, "turn", turn, self.call(bare, ast.Name(part)))
        if node.aggregates or node.compares:
            raise self.error(at, "a turn's score is about one record. Put aggregates outside it.")
        levels = dict(map(self.level, at.keywords))
        return limited(node, levels) if levels else node

    def option(self, tree: ast.expr) -> Node:
        """In `logp(answer)`, a column of that name is meant."""
        return self.name(tree, is_option=True) if isinstance(tree, ast.Name) else self.build(tree)

    def factor(self, keyword: ast.keyword) -> str:
        name = keyword.arg or ""
        return name if name in OWN_NAMES else stored_heading(name, self.columns)

    def level(self, keyword: ast.keyword) -> tuple[str, str]:
        factor = self.factor(keyword)
        match keyword:
            case ast.keyword(str(), ast.Constant(str() | int() | float())):
                return factor, spell(self.build(keyword.value).name)
            case ast.keyword(str(), ast.UnaryOp(ast.USub(), ast.Constant(int() | float()))):
                return factor, f"-{self.build(keyword.value).args[0].name}"
            case ast.keyword(str(), ast.Name("true" | "false" as truth)):
                return factor, truth
        raise self.error(keyword, "write a condition as factor='level'.")
