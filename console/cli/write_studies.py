"""Commands that write and check studies, and need no model."""

from argparse import ArgumentParser, Namespace
from collections import Counter
from pathlib import Path

from probedeck.console.cli import arguments as shared
from probedeck.console.cli.arguments import Action
from probedeck.console.cli.output import draw, print_json, say, show
from probedeck.console.text import draw_table, one_line
from probedeck.engine.analysis.render.table import Table, column, count, factor_columns
from probedeck.engine.measures.table import natural_order
from probedeck.engine.services.advice import check_template
from probedeck.errors import InputError
from probedeck.prompts.conversation import as_dialogue
from probedeck.prompts.item import label_of, spell
from probedeck.prompts.selection import Selection, grouped
from probedeck.prompts.study.editing import STARTER
from probedeck.prompts.study.scaffold import create_study, first_outline
from probedeck.prompts.study.study import Study
from probedeck.prompts.study.studyfile import built_in_names, load_study, read_source
from probedeck.prompts.study.writing import write_study
from probedeck.prompts.tables.answerkey import GOLD_AS
from probedeck.prompts.tables.roles import UNSTATED, Stated
from probedeck.prompts.values.headings import written_name

_NO_GOLD = (
    "No column looks like a gold (the right answer). If one is, name it with --gold.\n"
    "For minimal pairs, name the two sentences' columns with --kind pair --options GOOD,BAD.\n"
    'To measure surprisal instead, write kind = "passage" in the study. If each column is a part '
    "of the sentence, list them under [regions] in place of [templates]."
)


def add_stated(parser: ArgumentParser, outputs: bool = False) -> None:
    """The flags that say what a table's names and cells leave open."""
    add = (own := shared.group(parser, shared.OF_A_TABLE)).add_argument
    shared.add_encoding(own)
    shared.add_columns(own)
    add("--gold", metavar="COLUMN", help="the column of right answers, or '' for none")
    add("--gold-as", choices=GOLD_AS, help="whether it holds an option's text or its position")
    shared.add_names(own, "--options", "the options' columns, or fixed words, or '' for none")
    what = "the kind of answer, if there are no options"
    if not outputs:
        add("--kind", choices=("number", "text", "pair"), help=f"{what}, or pair for minimal pairs")
    else:
        add("--kind", choices=("number", "text"), help=what)
        add("--output-column", metavar="COLUMN", help="the column of the model's outputs")


def stated_of(arguments: Namespace) -> Stated:
    return Stated(**{n: value for n, value in vars(arguments).items() if n in vars(UNSTATED)})


def new_command(parser: ArgumentParser) -> Action:
    """By default it is a commented example."""
    parser.add_argument("file", type=Path, help="the study file to write")
    start = parser.add_mutually_exclusive_group()
    start.add_argument("--from", dest="origin", choices=built_in_names(), help="copy this study")
    start.add_argument("--data", type=Path, metavar="TABLE", help="make a study of this table")
    add_stated(parser)
    shared.add_names(parser, "--factors", "the columns that hold conditions; default: detected")
    shared.add_names(parser, "--prompt", "the columns that the prompt shows; default: detected")

    def act(a: Namespace) -> None:
        if a.data:
            study = _from_table(a)
        elif stated_of(a).flags() or any(v is not None for v in (a.gold, a.factors, a.prompt)):
            raise InputError("--gold, --factors and the like describe a table. Add --data TABLE.")
        else:
            origin = read_source(a.origin or str(STARTER))
            write_study(a.file, origin.text, origin)
            study = load_study(str(a.file.absolute()))
        say(f"Wrote {a.file}. Open it with: probedeck {a.file}")
        _show_design(a, study, Selection())

    return act


def _from_table(a: Namespace) -> Study:
    outline, key = first_outline(a.data, stated_of(a), a.factors, a.prompt)
    study, copy = create_study(a.file, outline := outline.with_gold(key))

    def listed(names: list[str]) -> str:
        return one_line(", ".join(written_name(name, study.columns) for name in names), 300)

    if a.gold is None:
        say(f"The gold is the column {listed([key.gold])}." if key.gold else _NO_GOLD)
    shown = outline.shown or list(map(key.table.named, a.prompt or ()))
    unseen = [name for name in key.table.columns if name not in (key.gold, *key.columns, *shown)]
    unseen_note = f", and not {listed(unseen)}" if unseen else ""
    if study.kind == "pair":
        say(f"Each row is a minimal pair of {listed(key.columns)}.")
    if shown:
        say(f"The prompt shows {listed(shown)}{unseen_note}.")
    rows = f"Rows with the same {by} count" if (by := listed(study.item_by)) else "Each row counts"
    say(f"{rows} as one item in intervals and tests. To change that, edit item_by in the study.")
    if copy:
        say(f"A study reads only inside its own folder, so it uses a copy of the table: {copy}.")
    return study


def check_command(parser: ArgumentParser) -> Action:
    """It fills in every template for every item, and runs no model."""
    shared.add_study(parser)
    shared.add_selection(parser)
    return lambda a: _show_design(a, shared.study_of(a), shared.selection_of(a))


def _show_design(arguments: Namespace, study: Study, selection: Selection) -> None:
    cells, by = study.select(selection), study.group_by
    warnings = [study.data.caveat] if study.data and study.data.caveat else []
    chosen = [study.template_name(selection.template)] if selection.template else study.templates
    for name in chosen:
        wording = study.templates[name]
        items = [study.item(key, cell, wording) for key, cell in cells.items()]
        found = check_template(study, wording, selection, thorough=True)
        warnings += [f"Template {name}: {each}" for each in found]
    sets = grouped(items, (tuple(spell(item.factors[name]) for name in by) for item in items))
    groups = [
        {"factors": {name: sets[key][0].factors[name] for name in by}, "items": len(sets[key])}
        for key in sorted(sets, key=natural_order)
    ]
    places = Counter(i.options.index(i.gold) + 1 for i in items if i.options and i.gold)
    design = {
        "name": study.name,
        "kind": study.kind,
        "items": len(items),
        "factors": study.levels,
        "templates": list(study.templates),
        "group_by": by,
        "stratify_by": study.stratify_by,
        "cells": groups,
        "gold_positions": dict(sorted(places.items())),
        "warnings": warnings,
    }
    if arguments.json:
        print_json(design)
    else:
        notes = [
            f"Levels of {name}: {one_line(', '.join(map(spell, own)), 160)}"
            for name, own in study.levels.items()
        ]
        notes.append(f"Templates: {', '.join(study.templates)}")
        shares = [f"option {at} in {n / len(items):.1%}" for at, n in sorted(places.items())]
        notes += [f"The gold is {', '.join(shares)} of the prompts."] if shares else []
        size = len({label_of(item.to_doc(), study.item_by) for item in items})
        title = f"{study.name} ({study.kind}): {len(items):,} prompts from {size:,} items"
        columns = [*factor_columns(by), column("items", count, "prompts")]
        draw(draw_table(Table(title, columns, groups, notes)))
    for warning in warnings:
        say(f"warning: {warning}")


def items_command(parser: ArgumentParser) -> Action:
    shared.add_study(parser)
    shared.add_selection(parser)

    def act(arguments: Namespace) -> None:
        study = shared.study_of(arguments)
        if study.data and study.data.caveat:
            say(study.data.caveat)
        for item in study.items(shared.selection_of(arguments)):
            gold = "" if item.gold is None else f"  gold: {item.gold}"
            doc, system = item.to_doc(), f"system: {item.system}\n" if item.system else ""
            show(arguments, doc, f"# {item.id}{gold}\n{system}{as_dialogue(doc)}\n")

    return act
