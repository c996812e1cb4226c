"""Commands about studies and corpora, which need no model."""

import os
from argparse import ArgumentParser, Namespace
from collections import Counter
from pathlib import Path

from probedeck.console.cli import arguments as shared
from probedeck.console.cli.arguments import Action
from probedeck.console.cli.following import meter
from probedeck.console.cli.output import draw, print_json, say, show
from probedeck.console.text import draw_table, one_line, visible
from probedeck.engine.analysis.table import Table, column, count, factor_columns
from probedeck.engine.analysis.tally import key_of, natural_order
from probedeck.engine.lint import check_template
from probedeck.errors import InputError
from probedeck.prompts.constituency.corpus import LEXICON_CAVEAT, read_corpus
from probedeck.prompts.constituency.grammar import FRAMES
from probedeck.prompts.constituency.splits import SPLITS, Condition, examples
from probedeck.prompts.editing import STARTER, create_file
from probedeck.prompts.item import spell
from probedeck.prompts.selection import Selection
from probedeck.prompts.study import Study
from probedeck.prompts.studyfile import built_in_names, load_study, study_path


def new_command(parser: ArgumentParser) -> Action:
    """Write a commented study file that runs as it is."""
    parser.add_argument("file", type=Path)
    parser.add_argument("--from", dest="origin", choices=built_in_names(), help="copy this study")

    def act(arguments: Namespace) -> None:
        origin = study_path(arguments.origin) if arguments.origin else STARTER
        create_file(arguments.file, origin.read_text(encoding="utf-8"))
        say(f"Wrote {arguments.file}. Open it with: probedeck {arguments.file}")
        _show_design(arguments, load_study(str(arguments.file.absolute())), Selection())

    return act


def check_command(parser: ArgumentParser) -> Action:
    """Validate a study by rendering every item with every template, and print its design."""
    shared.add_study(parser)
    shared.add_selection(parser)
    return lambda a: _show_design(a, load_study(a.study, a.data), shared.selection_of(a))


def _show_design(arguments: Namespace, study: Study, selection: Selection) -> None:
    cells, by = study.select(selection), study.group_by
    warnings = [study.data.caveat] if study.data and study.data.caveat else []
    for name in (
        [study.template_name(selection.template)] if selection.template else study.templates
    ):
        wording = study.templates[name]
        items = [study.item(key, cell, wording) for key, cell in cells.items()]
        found = check_template(study, wording, selection)
        warnings += [f"Template {name}: {each.message} To fix it, {each.remedy}." for each in found]
    sizes = Counter(key_of(item.factors, by) for item in items)
    groups = [
        {"factors": dict(zip(by, key, strict=True)), "items": sizes[key]}
        for key in sorted(sizes, key=natural_order)
    ]
    places = Counter(item.options.index(item.gold or "") + 1 for item in items if item.options)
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
            f"{name}: {one_line(', '.join(map(spell, own)), 160)}"
            for name, own in study.levels.items()
        ]
        notes.append(f"templates: {', '.join(study.templates)}")
        notes += [
            f"gold is option {place} in {n / len(items):.1%}" for place, n in sorted(places.items())
        ]
        title = f"{study.name}: {len(items):,} {study.kind} items"
        draw(draw_table(Table(title, [*factor_columns(by), column("items", count)], groups, notes)))
    for warning in warnings:
        say(f"warning: {warning}")


def items_command(parser: ArgumentParser) -> Action:
    """Print a study's items, in the order in which a run takes them."""
    shared.add_study(parser)
    shared.add_selection(parser)

    def act(arguments: Namespace) -> None:
        study = load_study(arguments.study, arguments.data)
        if study.data and study.data.caveat:
            say(study.data.caveat)
        for item in study.items(shared.selection_of(arguments)):
            show(arguments, item.to_doc(), f"# {item.id}  gold: {item.gold}\n{item.prompt}\n")

    return act


def add_condition(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--data", metavar="PATH", help="FAVA's folder or zip; else a bundled lexicon"
    )
    parser.add_argument("--target", choices=FRAMES, type=str.upper, help="the held-out frame")
    parser.add_argument("--inputs", choices=("novel", "observed"), help="default: novel")
    parser.add_argument("--head-words", action="store_true", help="reduce phrases to their heads")


def condition_of(arguments: Namespace) -> Condition:
    return Condition(arguments.target, arguments.inputs or "novel", arguments.head_words)


def splits_command(parser: ArgumentParser) -> Action:
    """Print a training or evaluation set of the constituency study."""
    parser.add_argument("study", choices=["constituency"])
    add_condition(parser)
    parser.add_argument("--split", choices=SPLITS, required=True)

    def act(arguments: Namespace) -> None:
        corpus = read_corpus(Path(arguments.data) if arguments.data else None)
        if not arguments.data:
            say(LEXICON_CAVEAT)
        for row in examples(corpus, condition_of(arguments), arguments.split):
            show(arguments, row, f"{row['input']}  →  {row['target']}")

    return act


def frequency_command(parser: ArgumentParser) -> Action:
    """Count NP VERB NP to V for the control verbs, in plain text or C4's JSON Lines."""
    parser.add_argument("files", nargs="+", type=Path, metavar="FILE")
    parser.add_argument("--limit", type=int, metavar="N", help="stop after this many sentences")
    parser.add_argument("--examples", type=int, default=2, metavar="N", help="for each verb")

    def act(arguments: Namespace) -> None:
        from probedeck.engine.frequency import count_control

        if arguments.limit is not None and arguments.limit < 1:
            raise InputError("--limit must be 1 or more.")
        total = sum(os.path.getsize(path) for path in arguments.files if os.path.isfile(path))
        with meter("counting") as shown:
            counts = count_control(
                arguments.files,
                arguments.limit,
                arguments.examples,
                lambda done: shown.update(
                    done, total, f"{done / 1e6:,.0f} of {total / 1e6:,.0f} MB"
                ),
            ).to_doc()
        if arguments.json:
            print_json(counts)
            return
        print(
            "{sentences:,} sentences; object verbs {object:,}, subject verbs {subject:,}".format(
                **counts
            )
        )
        for verb, times in counts["by_verb"].items():
            print(f"{times:>9,}  {verb}")
            for example in counts["examples"]:
                if example["verb"] == verb:
                    print(visible(f"{'':13}{example['sentence']}"))

    return act
