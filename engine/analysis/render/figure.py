"""Any chart as PDF, SVG or PNG. Nothing is told by colour alone, so it survives greyscale."""

import io
import math
import re
import textwrap
import warnings
from collections.abc import Callable
from dataclasses import replace
from itertools import cycle
from pathlib import Path
from typing import Any

from probedeck.engine.analysis.render.chart import Chart, Mark, short_number
from probedeck.engine.analysis.render.style import Style
from probedeck.engine.analysis.render.table import PICTURES, Table, latex_caption, one_line
from probedeck.errors import FileWarning, InputError
from probedeck.saving import save

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#999999", "#F0E442")
_HATCHES = ("", "////", "....", "xxxx", "\\\\\\\\", "----", "oo", "++")
_MARKERS = "os^Dv<>PX*hp"
_DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
_COVERAGE = "In parentheses: percentage of items answered."
_LETTER = 0.07
"""About how wide one is, in inches."""
_GUIDE = {"color": "0.3", "linestyle": (0, (6, 3)), "linewidth": 0.8}
# Names are text, never TeX; type 42 fonts are what publishers accept.
_STYLE = {"text.parse_math": False, "pdf.fonttype": 42, "font.size": 9, "hatch.linewidth": 0.5}


def save_chart(chart: Chart, path: Path, style: Style | None = None) -> None:
    """A .tex file is a float with the caption, for a PDF that is saved beside it."""
    style, suffix = style or Style(), path.suffix.lower()
    if suffix == ".tex":
        if odd := re.search(r"[%#{}\\^~$&]", path.name):
            raise InputError(f"LaTeX cannot include a file with {odd[0]} in its name. Drop that.")
        picture = path.with_suffix(".pdf")
        save_chart(replace(chart, result=""), picture, Style(size=style.size))
        title = chart.y.label + f" against {chart.x.label}" * (chart.kind == "scatter")
        title = style.title or title[:1].upper() + title[1:]
        notes = list(filter(None, [chart.result, *_key(chart), *chart.notes]))
        said = Table(title, [], [], notes, [], style.caption, style.latex_label)
        lines = [f"% {one_line(each)}" for each in chart.signatures]
        lines += [r"% Needs \usepackage{graphicx}", r"\begin{figure}", r"\centering"]
        lines += [rf"\includegraphics{{{picture.name}}}", *latex_caption(said), "\\end{figure}\n"]
        save(path, "\n".join(lines))
    elif suffix in PICTURES:
        save(path, render(chart, suffix[1:], style), "with a backup")
    else:
        raise InputError(f"Cannot draw {path}. End its name in .pdf, .svg, .png or .tex.")


def _key(chart: Chart) -> list[str]:
    has_intervals = chart.kind != "heat" and any(mark.low is not None for mark in chart.marks)
    return ["Error bars are 95% intervals."] if has_intervals else []


def render(chart: Chart, form: str, style: Style | None = None) -> bytes:
    import matplotlib
    from matplotlib.figure import Figure

    style = style or Style()
    if chart.kind == "bars" and len(chart.places) == 1 < len(chart.series):
        # One run's groups need no legend.
        marks = [m._replace(x=name) for name, own in chart.series.items() for m in own]
        chart = replace(chart, series={"": marks}, x=chart.x._replace(label=chart.legend))
    draw: Callable[[Any, Chart], None] = {"bars": _bars, "heat": _heat}.get(chart.kind, _points)
    width, height = style.inches or _usual_size(chart)
    # An SVG keeps its text as text, which the viewer sets in whatever font has the characters.
    settings = _STYLE | {"svg.fonttype": "none", "svg.hashsalt": "probedeck"}
    settings["font.size"] = 9 if width > 4 else 7.5
    about = "\n".join(map(one_line, [*_key(chart), *chart.notes, *chart.signatures]))
    metadata = {
        "Subject" if form == "pdf" else "Description": about.encode(errors="replace").decode()
    }
    with matplotlib.rc_context(settings), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        figure = Figure((width, height), layout="constrained")
        caption = chart.result if style.caption is None else style.caption
        for text, place in ((style.title, figure.suptitle), (caption, figure.supxlabel)):
            if text:
                lines = textwrap.wrap(one_line(text), int(width / _letter()))
                place("\n".join(lines), fontsize="medium")
                figure.set_figheight(figure.get_figheight() + 0.17 * len(lines) * (not style.size))
        draw(figure.subfigures(), chart)
        figure.savefig(buffer := io.BytesIO(), format=form, dpi=200, metadata=metadata)
    if any("collapsed to zero" in str(each.message) for each in caught) and style.size:
        raise InputError(
            "The labels leave no room for the figure. Make it larger, or them shorter."
        )
    if form != "svg" and any("missing from" in str(each.message) for each in caught):
        message = "The figure's font lacks some of these characters. Save it as .svg to keep them."
        warnings.warn(message, FileWarning, stacklevel=2)
    return buffer.getvalue()


def _usual_size(chart: Chart) -> tuple[float, float]:
    places, names = chart.places, [min(60, len(name)) for name in chart.series]
    if chart.kind == "heat":
        width = 2.2 + 0.06 * max(names, default=0) + 0.65 * len(places)
        return width, max(3, 1.6 + 0.18 * len(names))
    width = 1.5 + len(places) * max(0.6, 0.3 * len(names)) if chart.kind == "bars" else 0
    if chart.kind != "bars" and any(isinstance(x, str) for x in places):
        width = 0.6 * len(places)
    width = max(4.5, width)
    legend = sum(0.7 + _LETTER * size for size in names) / width
    return width, (4.2 if chart.has_diagonal else 3.2) + 0.2 * math.ceil(legend)


def _letter() -> float:
    import matplotlib

    return _LETTER * float(matplotlib.rcParams["font.size"]) / 9


def _name_places(figure: Any, axes: Any, places: list[str | float]) -> None:
    """Level where each name has room, on several lines if need be, and else slanted."""
    room = max(1, int((figure.figure.get_size_inches()[0] - 0.8) / max(1, len(places)) / _letter()))
    lines = [textwrap.wrap(one_line(str(x)), room, break_long_words=False) for x in places]
    if all(len(own) <= 3 and max(map(len, own), default=0) <= room for own in lines):
        axes.set_xticks(range(len(places)), ["\n".join(own) for own in lines])
    else:
        slant = {"rotation": 30, "ha": "right", "rotation_mode": "anchor"}
        axes.set_xticks(range(len(places)), list(map(_name, places)), **slant)


def _name(text: object, width: int = 28) -> str:
    return textwrap.fill(one_line(str(text)), width, max_lines=3, placeholder="…")


def _reach(marks: list[Mark]) -> list[list[float]]:
    def reach(mark: Mark, end: float | None) -> float:
        return math.nan if end is None else abs(end - (mark.value or 0))

    return [[reach(m, m.low) for m in marks], [reach(m, m.high) for m in marks]]


def _label(axes: Any, x: str | float, mark: Mark) -> None:
    text = f"({mark.coverage})" if mark.counted else "–"
    top = x, mark.high or mark.value or 0
    axes.annotate(text, top, (0, 3), textcoords="offset points", ha="center", fontsize="x-small")


def _bars(figure: Any, chart: Chart) -> None:
    places, axes = chart.places, figure.subplots()
    width, handles = 0.84 / max(1, len(chart.series)), dict[str, Any]()
    styles = zip(chart.series.items(), cycle(_COLOURS), cycle(_HATCHES), strict=False)
    for index, ((name, own), colour, hatch) in enumerate(styles):
        at = {mark.x: places.index(mark.x) - 0.42 + width * (index + 0.5) for mark in own}
        marks = [mark for mark in own if mark.value is not None]
        xs = [at[mark.x] for mark in marks]
        look = {"color": colour, "hatch": hatch, "edgecolor": "0.1", "linewidth": 0.5}
        error = {"yerr": _reach(marks), "error_kw": {"linewidth": 1, "capsize": 1.5}}
        bars = axes.bar(xs, [mark.value for mark in marks], width, **look, **error)
        handles |= {name: bars} if marks else {}
        for mark in own:  # Unmarked, a group with no value would pass for a bar of 0.
            if mark.coverage < 100 or mark.value is None:
                _label(axes, at[mark.x], mark)
    axes.set_xlim(-0.55, len(places) - 0.45)
    _name_places(figure, axes, places)
    if not chart.is_share:
        axes.axhline(0, color="0.1", linewidth=0.6)
    _finish(figure, axes, chart, handles, chart.is_partial)


def _points(figure: Any, chart: Chart) -> None:
    places, axes, handles = chart.places, figure.subplots(), {}
    named = any(isinstance(x, str) for x in places)
    styles = zip(chart.series.items(), cycle(_COLOURS[:7]), cycle(_MARKERS), cycle(_DASHES))
    for index, ((name, marks), colour, marker, dashes) in enumerate(styles):
        marks = [mark for mark in marks if mark.value is not None]
        aside = 0.25 * ((index + 0.5) / len(chart.series) - 0.5)  # Else error bars would coincide.
        xs = [places.index(mark.x) + aside if named else mark.x for mark in marks]
        look = {"color": colour, "marker": marker, "markersize": 4.5, "linestyle": dashes}
        if chart.kind == "scatter":
            look |= {"linestyle": "", "markersize": 3, "alpha": 0.6}
        elif marks:
            look |= {"yerr": _reach(marks), "elinewidth": 0.7, "capsize": 2}
        handles[name] = axes.errorbar(xs, [mark.value for mark in marks], **look)
        for x, mark in zip(xs, marks, strict=True):
            if mark.coverage < 100:
                _label(axes, x, mark)
    if named:
        _name_places(figure, axes, places)
        axes.set_xlim(-0.4, len(places) - 0.6)
    elif chart.x.scale == "share":
        axes.set_xlim(0, 1.02)
        axes.xaxis.set_major_formatter(lambda share, _: f"{share:.0%}")
    elif chart.x.scale == "log":
        scale = {"value": "symlog", "linthresh": chart.least_x} if 0 in places else {"value": "log"}
        axes.set_xscale(**scale)
        axes.minorticks_off()
    axes.update_datalim([(x, 0) for x in chart.x.holds], updatey=False)
    if chart.kind == "curve" and not named and chart.x.scale != "share":
        numbers = sorted(map(float, places))
        if all(float(f"{x:.3g}") == x or abs(x) >= 1e3 for x in numbers) and _spread_out(
            axes, numbers
        ):
            axes.set_xticks(numbers)
        axes.xaxis.set_major_formatter(lambda x, _: short_number(x))
    partial = any(mark.coverage < 100 and mark.value is not None for mark in chart.marks)
    _finish(figure, axes, chart, handles, partial)


def _spread_out(axes: Any, numbers: list[float]) -> bool:
    """Whether each can have a tick without its label running into the next."""
    at = axes.xaxis.get_transform().transform(numbers)
    return len(at) > 0 and all(at[1:] - at[:-1] > (at[-1] - at[0]) / 12)


def _finish(figure: Any, axes: Any, chart: Chart, handles: dict[str, Any], partial: bool) -> None:
    if list(handles) in (["all"], [""]):
        handles = {}
    width, height = figure.figure.get_size_inches()
    title = _name(chart.legend, 60) if handles else None
    names = [_name(name, int((width - 0.7) / _letter())) for name in handles]
    shown = list(handles.values())
    if lines := [axes.axhline(y, **_GUIDE) for y in chart.chance]:
        names, shown = [*names, "chance"], [*shown, lines[0]]
    if chart.has_diagonal:
        names, shown = [*names, "calibrated"], [*shown, axes.axline((0, 0), slope=1, **_GUIDE)]
    below = filter(None, [chart.x.label, *_key(chart), _COVERAGE * partial])
    axes.set_xlabel("\n".join(_name(text, int((width - 0.8) / _letter())) for text in below))
    axes.set_ylabel(_name(chart.y.label, max(12, int((height - 0.9) / _letter()))))
    axes.update_datalim([(0, y) for y in chart.y.holds], updatex=False)
    if chart.y.scale == "log":
        axes.set_yscale("log")
    if chart.is_share:
        axes.set_ylim(0 if chart.kind == "bars" else -0.02, 1.08 if partial else 1.02)
        axes.yaxis.set_major_formatter(lambda share, _: f"{share:.0%}")
    axes.spines[["top", "right"]].set_visible(False)
    if names:
        entry = 0.45 + _letter() * max(map(len, names))
        lines_needed = math.ceil(len(names) / max(1, int(width / entry)))
        place = {"loc": "outside upper center", "ncols": math.ceil(len(names) / lines_needed)}
        figure.legend(shown, names, title=title, frameon=False, columnspacing=1, **place)


def _heat(figure: Any, chart: Chart) -> None:
    places, axes = chart.places, figure.subplots()
    rows = [{mark.x: mark for mark in marks} for marks in chart.series.values()]
    values = [[row[x].value if x in row else None for x in places] for row in rows]
    low, high = chart.span
    grid = [[math.nan if value is None else value for value in row] for row in values]
    # Cividis grows lighter evenly, and looks the same to colour-blind readers.
    image = axes.pcolormesh(grid or [[0]], cmap="cividis", vmin=low, vmax=high)
    partial = False
    for y, row in enumerate(rows):
        for x, mark in ((places.index(x), m) for x, m in row.items() if m.value is not None):
            text = f"{100 * (mark.value or 0):.0f}" if chart.is_share else f"{mark.value:.3g}"
            if mark.coverage < 100:
                text, partial = f"{text} ({mark.coverage})", True
            colour = "black" if (mark.value or 0) > (low + high) / 2 else "white"
            axes.text(x + 0.5, y + 0.5, text, ha="center", va="center", color=colour, fontsize=7)
    names = [_name(name, 60) for name in chart.series]
    axes.set_yticks([y + 0.5 for y in range(len(rows))], names, fontsize=7.5)
    axes.set_xticks([x + 0.5 for x in range(len(places))], list(map(_name, places)), rotation=35)
    axes.tick_params(length=0, labeltop=True, labelbottom=False)
    for label in axes.get_xticklabels():
        label.set(ha="left", rotation_mode="anchor")
    axes.invert_yaxis()
    title = f"{chart.y.label}, in percent" if chart.is_share else chart.y.label
    title += "; in parentheses, percentage answered" if partial else ""
    shrink = min(1, 3 / figure.figure.get_size_inches()[1])
    bar = figure.colorbar(image, label=_name(title, 32), shrink=shrink, aspect=20)
    axes.set_ylabel(_name(chart.legend, 40))
    if chart.is_share:
        bar.set_ticks([0, 0.25, 0.5, 0.75, 1], labels=["0", "25", "50", "75", "100"])
