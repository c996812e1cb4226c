"""A cell that is one number, as people and spreadsheets write it: 1,250.5, 1.250,5, -$3, 10 %."""

import re
from collections.abc import Collection
from functools import lru_cache
from typing import Literal, NamedTuple

Comma = Literal["thousands", "decimal", "list", "unknown", "unseen"]
"""What a comma between digits is. If `unseen`, there is no reason to doubt a decimal point."""

_AS_ASCII = {code + 0xFEE0: code for code in range(0x21, 0x7F)}
_AS_ASCII |= str.maketrans("−\xa0\u2009\u202f", "-   ")
"""Full-width characters, the minus sign, and the spaces that group digits."""
_CURRENCY = r"[A-Za-z]{0,2}[$¢-¥\u20a0-\u20c0]"
_AMOUNT = re.compile(
    rf"(?P<before>[-+]?(?:{_CURRENCY} ?)?|{_CURRENCY} ?[-+])(?P<digits>\.?\d(?:[\d.,'’ ]*\d)?\.?)"
    r"(?P<power>[eE][-+]?\d{1,3})?(?P<after>\D{0,20})"
)
_DIGITS: dict[Comma, tuple[str, re.Pattern[str]]] = {
    "thousands": (".", re.compile(r"(\d*|[1-9]\d{0,2}(,\d\d)*([,'’ ]\d{3})+)(\.\d*)?")),
    "decimal": (",", re.compile(r"(\d+|[1-9]\d{0,2}([.'’ ]\d{3})+)(,\d+)?")),
}
"""For each kind of comma, the decimal mark and the form of a number."""
_PLAIN = re.compile(r"-?(0|[1-9][0-9]{0,14})(\.[0-9]+)?")
"""Most numbers look like this, and are told quickly."""
_TWOFOLD = re.compile(r"\D*[1-9]\d{0,2}[.,．，]\d{3}(?![.,．，]?\d)")
_CODE = re.compile(r"[^\d.]*(0\d|\d{16}|\d+[eE]\d|\d+\.$)")
_COMMA_LIST = re.compile(r"-?[\d.]+(, *-?[\d.]+)+")


class Amount(NamedTuple):
    before: str
    readings: dict[Comma, str]
    """Its digits as `float` takes them, for each kind of comma with which they make sense."""
    after: str
    text: str

    @property
    def unit(self) -> str:
        return self.before.strip("-+ ") + self.after.strip()

    @property
    def is_number(self) -> bool:
        """A price or a percentage is one. `3D` and `2 cats` are not."""
        return re.fullmatch(f"(%|{_CURRENCY})?", self.unit) is not None

    @property
    def is_code(self) -> bool:
        """007, a long id, the seat 1E3 and the ordinal 2. are names, until a number is needed."""
        return _CODE.match(self.text) is not None

    def has_scale_of(self, other: "Amount") -> bool:
        """A bare number can stand beside a price, but 900 is not more than 1 million."""
        if self.unit and other.unit:
            return self.unit == other.unit
        return self.is_number and other.is_number

    def digits(self, comma: Comma) -> str | None:
        """None if this kind of comma does not make one number of it."""
        if "," in self.text and comma == "list":
            return None
        if len(set(self.readings.values())) == 1:
            return next(iter(self.readings.values()))
        has_fraction = "," not in self.text and comma in ("unseen", "list")
        return self.readings.get("thousands" if has_fraction else comma)

    def plain(self, comma: Comma) -> str:
        """With a decimal point and no grouping. A ValueError goes on from `the column has`."""
        if digits := self.digits(comma):
            return self.before + digits + self.after
        if comma == "list":
            raise ValueError(f"{self.text!r:.40}, which lists several numbers.")
        raise ValueError(
            f"{self.text!r:.40}, which could be {' or '.join(self.readings.values())}. In such "
            "cells, drop the mark if it groups thousands, or else add a 0 to the decimals. In a "
            'study, you can instead write decimal = "." or decimal = "," under [data].'
        )

    def value(self, comma: Comma) -> float:
        size = float(self.plain(comma).removeprefix(self.before).removesuffix(self.after))
        return -size if "-" in self.before else size


@lru_cache(maxsize=4096)
def amount(text: str) -> Amount | None:
    text = (text if text.isascii() else text.translate(_AS_ASCII)).strip()
    if len(text) > 400 or not (found := _AMOUNT.fullmatch(text)):
        return None
    digits, power = found["digits"], found["power"] or ""
    readings = {
        comma: re.sub(rf"[^\d{mark}]", "", digits).replace(",", ".") + power
        for comma, (mark, form) in _DIGITS.items()
        if form.fullmatch(digits)
    }
    return Amount(found["before"], readings, found["after"], text) if readings else None


def is_number(text: str) -> bool:
    if _PLAIN.fullmatch(text):
        return True
    return (found := amount(text)) is not None and found.is_number and not found.is_code


def is_ambiguous(cell: object) -> bool:
    """Whether its one mark could be a decimal mark or could group thousands, as in 1,250."""
    return isinstance(cell, str) and bool(_TWOFOLD.match(cell) and amount(cell))


def commas_shown(cells: Collection[object]) -> set[Comma]:
    """What the cells that can be read in one way only say of the commas beside them."""
    shown: set[Comma] = {"thousands" for cell in cells if isinstance(cell, float) and cell % 1}
    for text in {cell for cell in cells if isinstance(cell, str)}:
        if "," not in text and ("." not in text or ("thousands" in shown and text.count(".") == 1)):
            continue  # It can show nothing new.
        found = amount(text)
        if found and len(found.readings) == 1 and not text.endswith("."):
            shown.update(found.readings)
        elif not found and _COMMA_LIST.fullmatch(text.strip()):
            return {"list"}
    return shown
