"""Tables that pdfLaTeX compiles whatever their text holds, and that stay on the page."""

import re
import unicodedata
from collections.abc import Sequence

ROWS_A_PAGE = 36
TEXT_WIDTH, POINTS_A_CHARACTER, POINTS_A_COLUMN = 345, 5, 12
"""Of the article class at 10 points."""
_SPECIAL = {
    **{character: "\\" + character for character in "&%$#_{}"},
    "\\": r"\textbackslash{}",
    "~": r"\textasciitilde{}",
    "^": r"\textasciicircum{}",
    "`": r"\textasciigrave{}",
    "<": r"\textless{}",
    ">": r"\textgreater{}",
    "|": r"\textbar{}",
    "[": "{[}",
    "*": "{*}",
    "–": "--",
    "−": "$-$",
    **{
        character: f"$\\{name}$"
        for character, name in zip(
            "×÷±·≤≥≠≈→←↑↓αβγδεζηθικλμνξπρστυφχψωΓΔΘΛΞΠΣΦΨΩ",
            [
                "times",
                "div",
                "pm",
                "cdot",
                "leq",
                "geq",
                "neq",
                "approx",
                "rightarrow",
                "leftarrow",
                "uparrow",
                "downarrow",
                "alpha",
                "beta",
                "gamma",
                "delta",
                "varepsilon",
                "zeta",
                "eta",
                "theta",
                "iota",
                "kappa",
                "lambda",
                "mu",
                "nu",
                "xi",
                "pi",
                "rho",
                "sigma",
                "tau",
                "upsilon",
                "varphi",
                "chi",
                "psi",
                "omega",
                "Gamma",
                "Delta",
                "Theta",
                "Lambda",
                "Xi",
                "Pi",
                "Sigma",
                "Phi",
                "Psi",
                "Omega",
            ],
            strict=True,
        )
    },
}
_KNOWN = "‘’“”—…€"
_UNKNOWN = "ąĄęĘįĮųŲþÞðÐđĐŋŊ«»ħĦĸĿŀŉŦŧſ"
"""The Latin characters that LaTeX's default fonts lack."""


def _character(character: str) -> str:
    if character in _SPECIAL:
        return _SPECIAL[character]
    if character in _KNOWN or (character < "ƀ" and character not in _UNKNOWN):
        return character
    # pdfLaTeX would stop at it. XeLaTeX and LuaLaTeX take it from the document's font.
    return rf"\ifdefined\Umathchar {character}\else{{[}}U+{ord(character):04X}]\fi{{}}"


def escape(text: str) -> str:
    spelled = (
        "-{}" if part == "-" and after == "-" else _character(part)  # Two would make a dash.
        for normal in [unicodedata.normalize("NFC", text)]
        for part, after in zip(normal, normal[1:] + " ", strict=False)
    )
    return re.sub(r"(?<![^ }])-(?=\d)", "$-$", "".join(spelled))


def tables(
    caption: str, alignment: str, header: Sequence[str], rows: Sequence[Sequence[str]]
) -> list[str]:
    """The lines of one float, or of several where the rows need more than a page."""

    def line(cells: Sequence[str]) -> str:
        return " & ".join(map(escape, cells)) + r" \\"

    sizes = (max(map(len, cells)) for cells in zip(header, *rows, strict=True))
    is_wide = sum(POINTS_A_CHARACTER * size + POINTS_A_COLUMN for size in sizes) > TEXT_WIDTH
    lines = [rf"% Needs \usepackage{{booktabs{',graphicx' * is_wide}}}"]
    for page, start in enumerate(range(0, max(1, len(rows)), ROWS_A_PAGE), 1):
        is_last = start + ROWS_A_PAGE >= len(rows)
        lines += [
            r"\begin{table}" + "[p]" * (len(rows) > ROWS_A_PAGE),
            r"\centering",
            *[r"\resizebox{\ifdim\width>\linewidth\linewidth\else\width\fi}{!}{%"] * is_wide,
            rf"\begin{{tabular}}{{{alignment}}}",
            r"\toprule",
            line(header),
            r"\midrule",
            *map(line, rows[start : start + ROWS_A_PAGE]),
            r"\bottomrule",
            r"\end{tabular}" + "}" * is_wide,
            *[rf"\caption{{{escape(caption)}}}"] * is_last,
            r"\end{table}",
            *[r"\clearpage"] * (page % 10 == 0),  # LaTeX holds only so many floats at a time.
        ]
    return lines
