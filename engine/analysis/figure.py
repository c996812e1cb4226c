"""The control paper's kind of figure: accuracy by model and group, saved as PDF, SVG or PNG."""

import math
from pathlib import Path

from probedeck.engine.analysis.table import Table
from probedeck.errors import InputError
from probedeck.prompts.item import spell
from probedeck.store.files import Doc

# Okabe and Ito's palette, which colour-blind readers can tell apart.
_COLOURS = ("#0072B2", "#E69F00", "#009E73", "#CC79A7", "#56B4E9", "#D55E00", "#F0E442", "#999999")


def series(table: Table) -> dict[str, dict[str, Doc]]:
    """The rows of a side-by-side table, by run and then by group."""
    runs = {row["run"]: row for row in table.rows}
    parts = [k for k in ("study", "template", "mode") if len({r[k] for r in runs.values()}) > 1]
    names: dict[str, str] = {}
    for run, row in runs.items():
        name = " ".join([row["model"].rpartition("/")[2], *(spell(row[key]) for key in parts)])
        names[run] = f"{name} ({run})" if name in names.values() else name
    found: dict[str, dict[str, Doc]] = {name: {} for name in names.values()}
    for row in table.rows:
        found[names[row["run"]]][" ".join(map(spell, row["factors"].values())) or "all"] = row
    return found


def save_figure(table: Table, path: Path) -> None:
    if path.suffix.lower() not in (".pdf", ".svg", ".png"):
        raise InputError(f"Cannot draw {path}. End its name in .pdf, .svg or .png.")
    import matplotlib
    from matplotlib.figure import Figure

    runs = series(table)
    groups = list(dict.fromkeys(group for own in runs.values() for group in own))
    width = 0.84 / max(1, len(groups))
    # Names are text, never TeX; type 42 fonts are what publishers accept.
    with matplotlib.rc_context({"text.parse_math": False, "pdf.fonttype": 42, "font.size": 9}):
        figure = Figure(
            figsize=(max(4.5, 1.5 + 0.32 * len(runs) * len(groups)), 3.6), layout="constrained"
        )
        axes = figure.subplots()
        for index, group in enumerate(groups):
            rows = [
                (x, own[group])
                for x, own in enumerate(runs.values())
                if own.get(group, {}).get("answered")
            ]
            places = [x - 0.42 + width * (index + 0.5) for x, _ in rows]
            heights = [row["accuracy"] for _, row in rows]
            reach = [
                [abs(row[end] - row["accuracy"]) for _, row in rows]
                for end in ("ci_low", "ci_high")
            ]
            colour = _COLOURS[index % len(_COLOURS)]
            axes.bar(places, heights, width, yerr=reach, color=colour, label=group, capsize=1.5)
            for place, (_, row) in zip(places, rows, strict=True):
                text = f"({100 * row['coverage']:.0f})"
                axes.text(place, row["ci_high"] + 0.015, text, ha="center", fontsize=6.5)
        for chance in {row["chance"] for row in table.rows} - {None}:
            axes.axhline(chance, color="0.3", linestyle="--", linewidth=0.8, label="chance")
        axes.set_xticks(range(len(runs)), list(runs), rotation=20, ha="right")
        axes.set(ylim=(0, 1.08), ylabel="accuracy, with 95% interval")
        axes.set_xlabel("In brackets: coverage, in percent", fontsize=7)
        axes.spines[["top", "right"]].set_visible(False)
        entry_inches = 0.6 + 0.075 * max(map(len, [*groups, "chance"]))
        columns = min(len(groups) + 1, max(1, int(figure.get_figwidth() / entry_inches)))
        figure.set_figheight(3.4 + 0.2 * math.ceil((len(groups) + 1) / columns))
        figure.legend(loc="outside upper center", ncols=columns, frameon=False)
        figure.savefig(path, dpi=200)
