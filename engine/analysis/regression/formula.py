"""Model formulas as R and lme4 write them. A formula is read as data, and never evaluated."""

import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import NamedTuple

from probedeck.errors import InputError, suggest

MOST_TERMS, DEEPEST = 200, 20
FUNCTIONS = ("log", "log2", "log10", "sqrt", "abs", "scale", "factor", "relevel", "C", "I")
_TOKEN = re.compile(
    r"""(?P<name>(?:[^\W\d]|\.(?!\d))[\w.]*|`[^`]+`)|(?P<number>\d[\w.]*)"""
    r"""|(?P<text>"[^"]*"|'[^']*')|(?P<mark>\|\||\S)"""
)


class _Token(NamedTuple):
    kind: str
    text: str
    at: int


@dataclass(frozen=True)
class Variable:
    label: str
    """As R prints it, such as `log(rt)`."""
    column: str = field(compare=False)
    at: int = field(compare=False)
    calls: tuple[tuple[str, str], ...] = field(default=(), compare=False)
    """Each function with its second argument, innermost first."""


Term = frozenset[Variable]
"""A main effect, an interaction, or if empty the intercept."""
INTERCEPT: Term = frozenset()


class RandomEffect(NamedTuple):
    terms: list[Term]
    group: tuple[Variable, ...]
    at: int

    @property
    def name(self) -> str:
        return ":".join(each.label for each in self.group)


@dataclass
class Formula:
    text: str
    variables: list[Variable] = field(default_factory=list)
    """In the order of first mention, which orders the parts of an interaction's name."""
    fixed: list[Term] = field(default_factory=list)
    random: list[RandomEffect] = field(default_factory=list)
    as_in_r: bool = True
    """Or else levels are spelled and ordered as in a report."""

    @property
    def outcome(self) -> Variable:
        return self.variables[0]

    def error(self, at: int, why: str) -> InputError:
        start = max(0, at - 50)
        shown = re.sub(r"\s", " ", self.text)[start : at + 25]
        pointer = f"\n    {shown}\n    {' ' * (at - start)}^"
        return InputError(f"Formula, character {at + 1}: {why}{pointer}")


def parse_formula(text: str) -> Formula:
    return _Parser(text).whole()


def of_factors(factors: Sequence[str]) -> Formula:
    """`correct ~ factor(a) + factor(b)`, with terms that are named as in `a=level`."""
    formula = Formula("correct ~ ", [Variable("correct", "correct", 0)], [INTERCEPT], as_in_r=False)
    for name in dict.fromkeys(factors):
        formula.variables.append(Variable(f"{name}=", name, len(formula.text), (("factor", ""),)))
        formula.fixed.append(frozenset(formula.variables[-1:]))
        formula.text += f"{name} + "
    formula.text = formula.text.removesuffix(" + ") + ("" if factors else "1")
    return formula


class _Parser:
    def __init__(self, text: str) -> None:
        self.formula = Formula(text)
        self.tokens = [_Token(m.lastgroup or "", m[0], m.start()) for m in _TOKEN.finditer(text)]
        self.tokens.append(_Token("end", "", len(text.rstrip())))
        self.position = self.depth = 0

    @property
    def next(self) -> _Token:
        return self.tokens[self.position]

    def take(self, *texts: str) -> str | None:
        if self.next.text not in texts:
            return None
        self.position += 1
        return self.tokens[self.position - 1].text

    def unexpected(self, wanted: str) -> InputError:
        found = repr(self.next.text[:30]) if self.next.text else "the end"
        hint = {
            "|": " A random effect stands in brackets of its own: + (1 | item).",
            "||": " Uncorrelated random effects (||) are not available.",
            "`": " Close the backquote.",
        }.get(self.next.text, "")
        return self.formula.error(self.next.at, f"expected {wanted}, but found {found}.{hint}")

    def expect(self, text: str, wanted: str | None = None) -> None:
        if self.take(text) is None:
            raise self.unexpected(wanted or text)

    def descend(self) -> None:
        self.depth += 1
        if self.depth > DEEPEST:
            raise self.formula.error(self.next.at, "the brackets are nested too deeply.")

    def whole(self) -> Formula:
        outcome = self.mention(self.variable("the outcome's name, as in y ~ a + b"))
        self.expect("~", "~ after the outcome, as in y ~ a + b")
        start = self.next.at
        self.formula.fixed = self.side(may_be_random=True)
        self.expect("", "+, * or the end")
        if not self.formula.fixed:
            raise self.formula.error(start, "no fixed effect is left. Keep the intercept, 1.")
        for variable in (each for term in self.formula.fixed for each in term if each == outcome):
            raise self.formula.error(variable.at, "the outcome cannot predict itself. Remove it.")
        return self.formula

    def side(self, may_be_random: bool = False, intercept: bool = True) -> list[Term]:
        """Terms joined by + and -. Brackets for grouping have no intercept of their own."""
        terms, sign = [INTERCEPT] if intercept else [], self.take("+", "-") or "+"
        while sign:
            if may_be_random and sign == "+" and self.starts_random_effect():
                self.random_effect()
            else:
                number = self.take("0", "1") if intercept else None
                new = [INTERCEPT] if number else self.product()
                if (sign == "+") != (number == "0"):
                    terms = self.joined(terms, new)
                else:
                    terms = [term for term in terms if term not in new]
            sign = self.take("+", "-") or ""
        return sorted(terms, key=len) if intercept else terms

    def starts_random_effect(self) -> bool:
        depth = 0
        for n in range(self.position, len(self.tokens)):
            text = self.tokens[n].text
            depth += (text == "(") - (text == ")")
            if depth < 1 or (depth == 1 and text in ("|", "||")):
                return depth == 1
        return False

    def random_effect(self) -> None:
        at = self.next.at
        self.expect("(")
        terms = self.side()
        self.expect("|")
        if INTERCEPT not in terms:
            raise self.formula.error(at, "a random slope needs its intercept: (1 + x | group).")
        groups = [[self.mention(self.variable("a grouping column"))]]
        while mark := self.take(":", "/"):
            groups += [list(groups[-1])] if mark == "/" else []
            groups[-1].append(self.mention(self.variable("a grouping column")))
            self.joined([], [frozenset([each]) for each in groups[-1]])
        self.expect(")")
        self.formula.random += [RandomEffect(terms, tuple(group), at) for group in groups]

    def product(self) -> list[Term]:
        terms = self.interaction()
        while mark := self.take("*", "/"):
            right = self.interaction()
            if mark == "*":
                terms = self.joined(terms, [*right, *self.crossed(terms, right)])
            else:
                terms = self.joined(terms, self.crossed([INTERCEPT.union(*terms)], right))
        return terms

    def interaction(self) -> list[Term]:
        terms = self.power()
        while self.take(":"):
            terms = self.crossed(terms, self.power())
        return terms

    def power(self) -> list[Term]:
        at = self.next.at
        if self.take("("):
            self.descend()
            base = self.side(intercept=False)
            self.expect(")")
            self.depth -= 1
            if not base:
                raise self.formula.error(at, "these brackets hold no term. Remove them.")
        else:
            base = [frozenset([self.mention(self.variable("a column's name"))])]
        if not self.take("^"):
            return base
        if len(base) == 1:  # R would silently read x^2 as x.
            raise self.formula.error(at, "^ crosses terms: (a + b + c)^2. A square is I(x * x).")
        if not (order := self.take(*"23456789")):
            raise self.unexpected("a whole number from 2 to 9")
        terms = base
        for _ in range(int(order) - 1):
            terms = self.crossed(base, terms)
        return terms

    def crossed(self, left: list[Term], right: list[Term]) -> list[Term]:
        return self.joined([], [one | other for one in left for other in right])

    def joined(self, left: list[Term], right: list[Term]) -> list[Term]:
        terms = list(dict.fromkeys([*left, *right]))
        if len(terms) > MOST_TERMS:
            raise self.formula.error(
                self.next.at, f"that makes over {MOST_TERMS} terms. Use fewer."
            )
        return terms

    def mention(self, variable: Variable) -> Variable:
        if variable not in self.formula.variables:
            self.formula.variables.append(variable)
        return variable

    def variable(self, wanted: str) -> Variable:
        name = self.next
        if name.kind != "name" or name.text == ".":
            raise self.unexpected(wanted)
        self.position += 1
        if not self.take("("):
            column = name.text.strip("`")
            return Variable(column if column.isidentifier() else name.text, column, name.at)
        if name.text not in FUNCTIONS:
            why = f"there is no function {name.text[:30]!r}. {suggest(name.text, FUNCTIONS)}"
            raise self.formula.error(name.at, why)
        if name.text == "I":
            return self.computed()
        self.descend()
        inner = self.variable("a column's name")
        written, argument = self.second_argument(name.text)
        self.expect(")")
        self.depth -= 1
        calls = (*inner.calls, (name.text, argument))
        return Variable(f"{name.text}({inner.label}{written})", inner.column, inner.at, calls)

    def computed(self) -> Variable:
        """What stands in I() is in the language of measures, which reads it later."""
        start, depth = self.next.at, 0
        while self.next.text and (depth or self.next.text != ")"):
            depth += (self.next.text == "(") - (self.next.text == ")")
            self.position += 1
        text = self.formula.text[start : self.next.at].strip()
        self.expect(")")
        return Variable(f"I({text})", text, start)

    def second_argument(self, function: str) -> tuple[str, str]:
        """As R prints it, and its value."""
        if function == "C":
            self.expect(",", "a comma, as in C(a, sum)")
            if not (coding := self.take("sum", "contr.sum")):
                raise self.unexpected("sum, as in C(a, sum)")
            return f", {coding}", coding
        if function != "relevel":
            return "", ""
        self.expect(",", 'a comma, as in relevel(a, "level")')
        if named := self.take("ref"):
            self.expect("=")
        if self.next.kind != "text":
            raise self.unexpected('a level in quotes, as in relevel(a, "level")')
        level = self.next.text[1:-1]
        self.position += 1
        return f', {"ref = " if named else ""}"{level}"', level
