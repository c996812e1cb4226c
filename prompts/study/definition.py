"""What a study file says, and the item that this makes of one cell."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

from probedeck.errors import InputError, suggest
from probedeck.prompts.conversation import own_part
from probedeck.prompts.files.toml_source import Source
from probedeck.prompts.formulas.parsing import parsed
from probedeck.prompts.golds import grading_details
from probedeck.prompts.item import Item, Kind, Value, distinct, item_id, spell
from probedeck.prompts.passages import join_regions
from probedeck.prompts.selection import grouped
from probedeck.prompts.study.demonstrations import words
from probedeck.prompts.study.design import Design, plain
from probedeck.prompts.study.measures import Formulas
from probedeck.prompts.study.rules import Rules
from probedeck.prompts.study.sampling import ROW, WEIGHT, Cell
from probedeck.prompts.study.turns import Asked, Turn, Wording
from probedeck.prompts.tables.dataset import AS_TYPED, Data
from probedeck.prompts.templates.rendering import Template
from probedeck.prompts.values.as_typed import Typed, as_cell
from probedeck.prompts.values.cells import (
    MISSING,
    PLACE,
    Column,
    comma_details,
    mean_the_same,
    parse_options,
    parse_texts,
)
from probedeck.prompts.values.headings import template_name, written_in_template

AS_LISTED = "options_as_listed"
"""A template's name for the options before they are counterbalanced."""


def _gold_at(context: Cell) -> int:
    options, gold = context.get("options"), context.get("gold")
    return options.index(gold) if isinstance(options, tuple) and gold in options else -1


def _place(cell: Mapping[str, Any]) -> str:
    return str(cell.get(PLACE) or f"{cell!r:.200}")


@dataclass
class Definition:
    source: Source
    name: str
    description: str
    kind: Kind
    design: Design
    data: Data | None
    data_path: str | None
    encoding: str | None
    """Of the data, if the user stated it apart from the study file."""
    variables: dict[str, Template]
    templates: dict[str, Wording]
    options: list[Template] | str
    """Templates, or the name of the column that lists the options."""
    counterbalance: str | None
    gold: Template | None
    also_accept: list[Template] | str
    """Templates, or the name of the column that lists the other golds."""
    tolerance: str | None
    label: Template | None
    heuristics: dict[str, Template]
    balance_by: list[str]
    group_by: list[str]
    stratify_by: list[str]
    max_new_tokens: int
    rules: Rules
    finetune: dict[str, Any]
    formulas: Formulas
    regions: dict[str, Template] | str
    """Templates by name, or the name of the column that holds the texts by name."""
    scale: dict[str, float]
    baseline: Template | None
    item_by: list[str]
    """The factors that tell one item from another, where each comes in several conditions."""
    bos: str

    @cached_property
    def levels(self) -> dict[str, list[Value]]:
        rows = self.data.rows.values() if self.data else ()
        return {
            name: distinct(row[name] for row in rows)
            for name in (self.data.factors if self.data else ())
        } | {name: factor.levels for name, factor in self.design.factors.items()}

    @property
    def names(self) -> list[str]:
        """Everything that a template can name."""
        columns = self.data.names if self.data else []
        own = ["options", AS_LISTED, "gold"] if self.gold else ["options", AS_LISTED]
        shown = ["demonstrations"] if any(t.demonstrations for t in self.templates.values()) else []
        parts = (columns, self.design.factors, shown, self.variables, own)
        return list(dict.fromkeys(name for part in parts for name in part))

    @property
    def columns(self) -> list[str]:
        """The same with each column once, under its stored name."""
        copies = {*self.data.names} - {*self.data.columns} if self.data else ()
        return [name for name in self.names if name not in copies]

    @property
    def spellings(self) -> dict[str, str]:
        """The one way to write each of them in a template."""
        columns = self.columns
        return {name: written_in_template(name, columns) for name in columns}

    @cached_property
    def _noted(self) -> list[str]:
        """What an item keeps beside its factors, so that tables can use it after the run."""
        columns = self.data.columns if self.data and self.reads_table else []
        kept = dict.fromkeys([*columns, *(n for n in self.columns if n in self.formulas.names)])
        return [name for name in kept if name not in (*self.levels, "options", "gold")]

    def _notes(self, cell: Cell, context: Mapping[str, Any]) -> dict[str, Any]:
        """Nested data may be large, so it stays only where a formula names it."""
        notes = {}
        for name in self._noted:
            value = cell.get(name, context[name])
            parts = value if isinstance(value, list) and name != self.options else [value]
            if name in self.formulas.names or all(isinstance(each, Value) for each in parts):
                notes[name] = plain(value)
        return notes

    @property
    def reads_table(self) -> bool:
        """Whether the data is a user's table, and not a corpus with a reader of its own."""
        return bool(self.data and self.data.meanings)

    @property
    def needs_scores(self) -> bool:
        """If so, it runs in score mode unless the user says otherwise."""
        measures = self.formulas.all.values()
        if self.options and not self.gold and not measures:
            return True  # Its tables show the options' shares, or a rating.
        texts = ([*each.texts, *self.variables.values()] for each in self.templates.values())
        if all(any(text.has_slot for text in own) for own in texts):
            return True
        return self.kind in ("pair", "passage") or any(each.needs_scores for each in measures)

    def template_name(self, name: str | None) -> str:
        """The given name, checked, or else the study's first template."""
        if name is None:
            return next(iter(self.templates))
        if name not in self.templates:
            raise InputError(
                f"{self.name} has no template {name!r}. {suggest(name, self.templates)}"
            )
        return name

    def item_key(self, cell: Cell) -> str | None:
        """What the cell shares with the rest of its row, or else with its other orders."""
        if self.data or not self.counterbalance:
            return cell.get(ROW)
        first = self.design.factors[self.counterbalance].levels_in(cell)[0]
        if spell(first) == spell(cell[self.counterbalance]):
            return None  # The others take its id.
        return item_id({name: cell[name] for name in self.levels} | {self.counterbalance: first})

    def item(self, key: str, cell: Cell, wording: Wording) -> Item:
        """That of the model's last turn, which holds those of its earlier ones."""
        context, items = self.context(cell, wording), []
        for asked in wording.asked(context):
            study = self._asking(asked.turn)
            shown = {"demonstrations": context["demonstrations"]}
            own = context if study is self else study.context(cell | shown, wording)
            items.append(study._turn_item(key, cell, own, wording, asked))
        item = items.pop()
        if (correct := self.formulas.correct) and parsed(correct).turns:
            item.details["correct"] = correct  # It is the whole conversation's verdict.
            for each in items:
                each.details.pop("correct", None)
        item.turns = {each.turn or "": own_part(each.to_doc()) for each in items}
        item.item_key = self.item_key(cell)
        item.notes = self._notes(cell, context)
        item.label = self.label.render(context) if self.label else None
        self.formulas.check(item)
        return item

    def _asking(self, turn: Turn) -> "Definition":
        """The study with the turn's question in place of its own, if the turn asks another."""
        if not turn.question:
            return self
        other = replace(self, **turn.question, formulas=Formulas(self.source))
        other.levels = self.levels  # They take a pass over the data.
        return other

    def _turn_item(
        self, key: str, cell: Cell, context: dict[str, Any], wording: Wording, asked: Asked
    ) -> Item:
        details = dict(cell["details"]) if isinstance(cell.get("details"), dict) else {}
        details |= self.grading(context)
        meanings = self.data.meanings if self.data else {}
        golds = [meanings[name] for name in self._gold_names if name in meanings]
        details |= comma_details(meanings, cell, golds if self.kind == "number" else ())
        if others := details.get("also_accept"):
            details["also_accept"] = [self._as_option(o, context["options"], cell) for o in others]
        if wording.restore:
            details["restore"] = cell[wording.restore]
        prompt, regions = join_regions(asked.prompt, self.region_texts(context, wording))
        if self.kind == "passage" and not prompt.strip():
            raise self.source.error((), f"a passage has no text, in {_place(cell)}.")
        item = Item(
            key,
            prompt,
            list(context["options"]),
            context["gold"],
            {name: plain(cell[name]) for name in self.levels},
            self.kind,
            system=asked.system,
            details=details,
            regions=regions,
            scale=self._scale(context["options"]),
            baseline=self.baseline.render(context) if self.baseline else None,
            sample_weight=cell.get(WEIGHT, 1.0),
            earlier=asked.earlier,
            prefill=asked.prefill,
            turn=asked.turn.name,
            mode=asked.turn.mode,
            max_new_tokens=asked.turn.max_new_tokens,
        )
        if self.reads_table:  # The file may change or go, so the item holds what depends on it.
            item.predicts = self.predictions(cell, item.options)
        return item

    def grading(self, context: dict[str, Any]) -> dict[str, Any]:
        """What else is right, for an item's details."""
        context = self._for_golds(context)
        try:
            if isinstance(self.also_accept, str):
                others = parse_texts(context[self.also_accept])
            else:
                others = [each.render(context).strip() for each in self.also_accept]
                others = [text for text in others if text not in MISSING]
            details = grading_details(self.kind, context["gold"], others, self.tolerance)
        except ValueError as error:
            raise self.source.error(("gold",), str(error)) from None
        return details | {"correct": text} if (text := self.formulas.correct) else details

    def region_texts(self, context: Mapping[str, Any], wording: Wording) -> dict[str, str]:
        if not isinstance(regions := wording.regions or self.regions, str):
            return {name: region.render(context) for name, region in regions.items()}
        texts = context[regions]
        if not isinstance(texts, dict) or not all(isinstance(t, str) for t in texts.values()):
            raise self.source.error(
                ("regions",), f"the column must map names to texts, and it has {texts!r:.60}."
            )
        return texts

    def _scale(self, options: tuple[str, ...]) -> dict[str, float]:
        if not self.scale:
            return {}
        if missing := [option for option in options if option not in self.scale]:
            raise self.source.error(("scale",), f"give the option {missing[0]!r} a number too.")
        return {option: self.scale[option] for option in options}

    def predictions(self, cell: Cell, options: Sequence[str] = ()) -> dict[str, str]:
        """Each heuristic's answer, given the options in this order if they were reordered."""
        if not self.heuristics:
            return {}
        context = self.context(cell) | ({"options": tuple(options)} if options else {})
        return {name: rule.render(context).strip() for name, rule in self.heuristics.items()}

    def context(self, cell: Cell, wording: Wording | None = None) -> dict[str, Any]:
        """What templates see, by default the first one."""
        wording = wording or next(iter(self.templates.values()))
        shown = {} if "demonstrations" in cell else {"demonstrations": self._shown(cell, wording)}
        typed = self.data.typed_cells(cell) if self.data else {}
        return self._derived(shown | cell | typed, cell, wording)

    def _drawn(self, cell: Cell, wording: Wording) -> list[Any]:
        """The rows that it is shown, none of which says all that it or its other conditions do."""
        if not (table := wording.demonstrations):
            return []
        apart = (table.count, table.order, self.counterbalance)
        columns = self.data.columns if self.data else []
        names = self.item_by or columns or [name for name in self.levels if name not in apart]
        item = item_id({name: cell.get(name) for name in names})
        named = self.behind([*wording.texts, self.options, wording.regions or self.regions])
        asked = [name for name in columns if named & {name, template_name(name)}]
        own = [words(row, asked) for row in self._rows_by_item.get(item, [cell]) if asked]
        return table.draw(cell, item, lambda r: not any(w and w <= words(r, asked) for w in own))

    @cached_property
    def _rows_by_item(self) -> dict[str, list[Cell]]:
        rows = self.data.rows.values() if self.data and self.item_by else ()
        return grouped(rows, lambda row: item_id({name: row.get(name) for name in self.item_by}))

    def _shown(self, cell: Cell, wording: Wording) -> list[Any]:
        """A table's row gets its options and gold as an item does, if it has the columns."""
        rows = self._drawn(cell, wording)
        if not (table := wording.demonstrations) or not (data := table.data):
            return rows
        levels = {name: cell[name] for name in self.design.factors}
        shown, turn, taken = {}, self.counterbalance or "", Counter[int]()
        # In the item's own order, their answers would stand where its answer does. But a gold
        # that names the factor may follow an instruction, which they must obey too.
        is_apart = turn in levels and turn not in self._gold_names
        orders = self.design.factors[turn].levels_in(cell) if is_apart else []
        ways = [levels | {turn: order} for order in orders] or [levels]

        def solved(row: Cell, way: Cell) -> Cell:
            context = {"demonstrations": [], **way, **row, **data.typed_cells(row)}
            with suppress(KeyError):
                context = self._derived(dict(context), way | row, wording)
            return {n: v for n, v in context.items() if n not in (PLACE, AS_TYPED)}

        # In the table's order, so that `order` moves the examples and changes nothing in them.
        for row in sorted(rows, key=lambda row: table.places[id(row)]):
            own = min((solved(row, way) for way in ways), key=lambda each: taken[_gold_at(each)])
            shown[id(row)] = own
            taken[_gold_at(own)] += 1
        return [shown[id(row)] for row in rows]

    def _derived(self, context: Cell, cell: Cell, wording: Wording) -> dict[str, Any]:
        for name, variable in self.variables.items():
            context[name] = as_cell(variable.render(context), (context[n] for n in variable.names))
        options = self._options(context)
        context.setdefault(AS_LISTED, tuple(options))
        turn = cell[self.counterbalance] if self.counterbalance else 0
        if turn is True:
            options.reverse()
        elif turn:
            options = options[turn % len(options) :] + options[: turn % len(options)]
        context["options"] = tuple(options)
        gold = self.gold.render(self._for_golds(context)).strip() if self.gold else None
        context["gold"] = None if gold is None else self._as_option(gold, options, cell)
        if set(options) == wording.renamed.keys() != set():
            context["options"] = tuple(wording.renamed[each] for each in options)
            context["gold"] = wording.renamed.get(context["gold"])
        if wording.reverse_options:
            context["options"] = context["options"][::-1]
        return context

    def _as_option(self, gold: str, options: Sequence[str], cell: Mapping[str, Any]) -> str:
        if not options or gold in options:
            return gold
        same = [option for option in options if mean_the_same(option.casefold(), gold.casefold())]
        if len(same) != 1:
            problem = f"{gold!r} is not one of the options {list(options)}, in {_place(cell)}."
            raise self.source.error(("gold",), problem)
        return same[0]

    @cached_property
    def _gold_names(self) -> set[str]:
        return self.behind([self.gold, self.also_accept])

    def behind(self, parts: Iterable[Any]) -> set[str]:
        """What some templates or columns are made from, directly or through variables."""
        names = set[str]()
        for part in parts:
            if isinstance(part, list | dict):
                names |= self.behind(part.values() if isinstance(part, dict) else part)
            elif part:
                names.update([part] if isinstance(part, str) else part.names)
        for name, variable in reversed(self.variables.items()):
            names.update(variable.names if name in names else ())
        return names

    def _for_golds(self, context: dict[str, Any]) -> dict[str, Any]:
        """A gold stays with its option when those are reordered, unless it allows for that
        itself. A number is spelled so that it means the same without its column."""
        changed = {}
        if self.counterbalance and self.counterbalance not in self._gold_names:
            changed["options"] = context[AS_LISTED]
        for name in self._gold_names if self.kind == "number" else ():
            cell = context.get(name)
            if isinstance(cell, Typed) and cell.column.comma != "thousands":
                try:
                    changed[name] = Typed(cell.column.plain(cell), Column(cell.column.kind))
                except ValueError as error:
                    raise InputError(f"{_place(context)}: {name} has {error}") from None
        return context | changed if changed else context

    def _options(self, context: Mapping[str, Any]) -> list[str]:
        if isinstance(self.options, str):
            listed = context[self.options]
        else:
            listed = [option.render(context) for option in self.options]
            while len(listed) > 2 and not listed[-1].strip():  # A row may have fewer options.
                listed.pop()
        try:
            options = parse_options(listed)
            if not options and self.kind in ("choice", "pair"):
                raise ValueError(listed)
        except ValueError:
            raise self.source.error(
                ("options",),
                f"an item needs two or more different options, and {context.get(PLACE, 'one')} "
                f"has {listed!r}.",
            ) from None
        return options
