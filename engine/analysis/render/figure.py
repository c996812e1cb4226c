"""Any chart as PDF, SVG or PNG. Nothing is told by colour alone, so it survives greyscale."""

import io
import math
import textwrap
import warnings
from collections.abc import Callable
from itertools import cycle
from pathlib import Path
from typing import Any

from probedeck.engine.analysis.render.chart import Chart, Mark, short_number
from probedeck.engine.analysis.render.table import one_line
from probedeck.errors import FileWarning, InputError
from probedeck.saving import save

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#999999", "#F0E442")
_HATCHES = ("", "////", "....", "xxxx", "\\\\\\\\", "----", "oo", "++")
_MARKERS = "os^Dv<>PX*hp"
_DASHES = ("-", "--", "-.", ":", (0, (5, 1, 1, 1, 1, 1)))
_COVERAGE = "In brackets: coverage, in percent"
# Names are text, never TeX; type 42 fonts are what publishers accept.
_STYLE = {"text.parse_math": False, "pdf.fonttype": 42, "font.size": 9, "hatch.linewidth": 0.5}


def save_chart(chart: Chart, path: Path) -> None:
    if path.suffix.lower() not in (".pdf", ".svg", ".png"):
        raise InputError(f"Cannot draw {path}. End its name in .pdf, .svg or .png.")
    save(path, render(chart, path.suffix.lower()[1:]), "with a backup")


def render(chart: Chart, form: str) -> bytes:
    import matplotlib
    from matplotlib.figure import Figure

    draw: Callable[[Any, Chart], None] = {"bars": _bars, "heat": _heat}.get(chart.kind, _points)
    # An SVG keeps its text as text, which the viewer sets in whatever font has the characters.
    style = _STYLE | {"svg.fonttype": "none", "svg.hashsalt": "probedeck"}
    with matplotlib.rc_context(style), warnings.catch_warnings(record=True) as caught:
        warnings.simplefilter("always")
        draw(figure := Figure(layout="constrained"), chart)
        figure.savefig(buffer := io.BytesIO(), format=form, dpi=200)
    if form != "svg" and any("missing from" in str(each.message) for each in caught):
        message = "The figure's font lacks some of these characters. Save it as .svg to keep them."
        warnings.warn(message, FileWarning, stacklevel=2)
    return buffer.getvalue()


def _name(text: object, width: int = 28) -> str:
    return textwrap.fill(one_line(str(text)), width, max_lines=3, placeholder="…")


def _reach(marks: list[Mark]) -> list[list[float]]:
    def reach(mark: Mark, end: float | None) -> float:
        return math.nan if end is None else abs(end - (mark.value or 0))

    return [[reach(m, m.low) for m in marks], [reach(m, m.high) for m in marks]]


def _label(axes: Any, x: str | float, mark: Mark) -> None:
    text = f"({mark.coverage})" if mark.counted else "–"
    top = x, mark.high or mark.value or 0
    axes.annotate(text, top, (0, 3), textcoords="offset points", ha="center", fontsize=6.5)


def _bars(figure: Any, chart: Chart) -> None:
    places, axes = chart.places, figure.subplots()
    figure.set_figwidth(max(4.5, 1.5 + len(places) * max(0.6, 0.3 * len(chart.series))))
    width, handles = 0.84 / max(1, len(chart.series)), dict[str, Any]()
    partial = chart.is_partial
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
            if (partial and mark.counted) or mark.value is None:
                _label(axes, at[mark.x], mark)
    axes.set_xlim(-0.55, len(places) - 0.45)
    names = [_name(place) for place in places]
    axes.set_xticks(range(len(places)), names, rotation=25, ha="right", rotation_mode="anchor")
    axes.set_xlabel(_COVERAGE if partial else "", fontsize=7)
    if not chart.is_share:
        axes.axhline(0, color="0.1", linewidth=0.6)
    _finish(figure, axes, chart, handles)


def _points(figure: Any, chart: Chart) -> None:
    places, axes, handles = chart.places, figure.subplots(), {}
    named = any(isinstance(x, str) for x in places)
    figure.set_figwidth(max(5.2, 0.6 * len(places)) if named else 5.2)
    styles = zip(chart.series.items(), cycle(_COLOURS[:7]), cycle(_MARKERS), cycle(_DASHES))
    for (name, marks), colour, marker, dashes in styles:
        marks = [mark for mark in marks if mark.value is not None]
        xs = [places.index(mark.x) if named else mark.x for mark in marks]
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
        axes.set_xticks(range(len(places)), list(map(_name, places)), rotation=25, ha="right")
    elif chart.x.scale == "log":
        scale = {"value": "symlog", "linthresh": chart.least_x} if 0 in places else {"value": "log"}
        axes.set_xscale(**scale)
        axes.minorticks_off()
    axes.update_datalim([(x, 0) for x in chart.x.holds], updatey=False)
    if chart.kind == "curve" and not named:
        numbers = sorted(map(float, places))
        if _spread_out(axes, numbers):
            axes.set_xticks(numbers)
        axes.xaxis.set_major_formatter(lambda x, _: short_number(x))
    partial = any(mark.coverage < 100 and mark.value is not None for mark in chart.marks)
    axes.set_xlabel(_name(chart.x.label, 70) + (f"\n{_COVERAGE}" if partial else ""))
    _finish(figure, axes, chart, handles)


def _spread_out(axes: Any, numbers: list[float]) -> bool:
    """Whether each can have a tick without its label running into the next."""
    at = axes.xaxis.get_transform().transform(numbers)
    return len(at) > 0 and all(at[1:] - at[:-1] > (at[-1] - at[0]) / 12)


def _finish(figure: Any, axes: Any, chart: Chart, handles: dict[str, Any]) -> None:
    if list(handles) in (["all"], [""]):
        handles = {}
    names, shown = [_name(name, 60) for name in handles], list(handles.values())
    look = {"color": "0.3", "linestyle": (0, (6, 3)), "linewidth": 0.8}
    if lines := [axes.axhline(y, **look) for y in chart.chance]:
        names, shown = [*names, "chance"], [*shown, lines[0]]
    intervals = ", with 95% interval" if any(mark.low is not None for mark in chart.marks) else ""
    axes.set_ylabel(_name(chart.y.label + intervals, 40))
    axes.update_datalim([(0, y) for y in chart.y.holds], updatex=False)
    if chart.y.scale == "log":
        axes.set_yscale("log")
    if chart.is_share:
        axes.set_ylim(0, 1.08)
        axes.yaxis.set_major_formatter(lambda share, _: f"{share:.0%}")
    axes.spines[["top", "right"]].set_visible(False)
    entry_inches = 0.7 + 0.075 * max(map(len, names), default=0)
    columns = max(1, min(len(names), int(figure.get_figwidth() / entry_inches)))
    figure.set_figheight(3.6 + 0.2 * math.ceil(len(names) / columns))
    if names:
        figure.legend(shown, names, loc="outside upper center", ncols=columns, frameon=False)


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
    title += "; in brackets, coverage" if partial else ""
    height = 1.6 + 0.18 * len(rows)
    bar = figure.colorbar(image, label=_name(title, 40), shrink=min(1, 3 / height), aspect=20)
    if chart.is_share:
        bar.set_ticks([0, 0.25, 0.5, 0.75, 1], labels=["0", "25", "50", "75", "100"])
    width = 2.2 + 0.06 * max(map(len, names), default=0) + 0.65 * len(places)
    figure.set_size_inches(width, max(3, height))
