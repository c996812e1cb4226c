"""Reading a run's outputs again by other rules, and passing its own fixes on to its study."""

from collections.abc import Sequence
from dataclasses import asdict, dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import Any

from probedeck.engine.core.records import Reading
from probedeck.engine.extraction import Extractor
from probedeck.engine.extraction.scoring import RULES, suffices
from probedeck.engine.runs.finding import listed
from probedeck.engine.runs.results import Opinions, Results, Row, combined, is_unsettled
from probedeck.engine.runs.review import append
from probedeck.errors import InputError, plural, suggest
from probedeck.prompts.formulas.records import judge
from probedeck.prompts.study.editing import with_rules
from probedeck.prompts.study.rules import Rules
from probedeck.prompts.study.studyfile import BUILT_IN, load_rules, read_source
from probedeck.prompts.study.writing import save_edited
from probedeck.store.files import timestamp
from probedeck.store.store import Store
from probedeck.version import __version__


@dataclass
class Reextraction:
    rules: Rules
    changes: list[tuple[Row, Reading]]
    """Each row that the rules read differently, with the new reading."""
    rows: Sequence[Row] = ()
    """All of the run's."""
    opinions: Opinions = field(default_factory=lambda: Opinions())
    """If they are to replace the run's."""
    fixed: bool = False
    note: str = ""

    def changed_rows(self) -> list[tuple[Row, Reading]]:
        """Each row whose answer changes, overrides aside, with its new reading."""
        ruled = dict(self.changes)
        given = {(item, n): each for item, n, each in self.opinions.get("answers", ())}
        changed = []
        for row in self.rows if self.opinions else ruled:
            opinion = given.get(row.slot) if self.opinions else row.opinion
            reading = combined(ruled.get(row, row.ruled), opinion)
            if reading["answer"] != row.reading["answer"]:
                changed.append((row, reading))
        return changed

    def changed_answers(self) -> list[dict[str, Any]]:
        """As --json prints them."""
        return [
            {
                "id": row.slot[0],
                "repeat": row.doc["repeat"],
                "output": row.doc.get("output"),
                "before": row.reading["answer"],
                "after": reading["answer"],
                "rule": reading["rule"],
                "overridden": row.override is not None,
            }
            for row, reading in self.changed_rows()
        ]


def check_scoring(results: Results, rule: str) -> None:
    if rule not in RULES:
        raise InputError(f"Unknown scoring rule {rule!r}. {suggest(rule, RULES)}")
    rows = [row for row in results.turn_rows if "error" not in row.doc]
    scored = [row for row in rows if "scores" in row.doc]  # Other turns may be written.
    if not all(suffices(row.doc, rule) for row in scored or rows):
        raise InputError(
            f"This run did not store the scores that --scoring {rule} needs. `probedeck rerun "
            f"{results.folder.id} --model MODEL --scoring {rule}` gets them, if the items have "
            "options."
        )


def preview_reextraction(results: Results, rules: Rules) -> Reextraction:
    if results.state.live:
        raise InputError("This run is still going. Pause it, or wait for it, and then re-extract.")
    rules = rules.for_items(row.item for row in results.rows)
    extractor = Extractor(rules)
    rows = results.turn_rows
    readings = ((row, extractor.decide_or_fail(row.item, row.doc).reading()) for row in rows)
    changes = [(row, new) for row, new in readings if new != row.ruled]
    plan = Reextraction(rules, changes, rows, note=_regraded(results, rules.match))
    if results.reader and any(
        is_unsettled(row.ruled) and new["answer"] != row.ruled["answer"] for row, new in changes
    ):
        note = (
            "The second reader was tested against the old rules, so its answers are dropped. Ask "
            "it again to test it against these."
        )
        return replace(without_opinions(plan), note=f"{plan.note} {note}".strip())
    return plan


def without_opinions(plan: Reextraction) -> Reextraction:
    return replace(plan, opinions={"reader": None, "answers": []})


def _regraded(results: Results, match: str) -> str:
    """Another match changes what is right, and no answer."""
    if match == results.extractor.rules.match:
        return ""
    changed = sum(
        judge(row.doc, row.answer, match, row.earlier_answers) != (row.verdict == "correct")
        for row in results.turn_rows
        if row.verdict in ("correct", "wrong")
    )
    return f"Grading free text by match = {match!r} changes {plural(changed, 'verdict')}."


def apply_reextraction(results: Results, plan: Reextraction) -> None:
    if plan.changes or (plan.rules, plan.fixed) != (results.extractor.rules, results.rules_fixed):
        about = {"time": timestamp(), "probedeck": __version__, "rules": asdict(plan.rules)}
        changes = [(*row.slot, reading) for row, reading in plan.changes]
        fixed = {"fixed": True} if plan.fixed else {}
        append(results, "readings", {**about, **fixed, "changes": changes})
    if plan.opinions and (plan.opinions["reader"] or results.reader):
        append(results, "opinions", {"time": timestamp(), **plan.opinions})


def preview_fix(results: Results, rules: Rules) -> Reextraction:
    """With rules that were typed for this run, and stand in no file."""
    return replace(preview_reextraction(results, results.own(rules)), fixed=True)


def preview_present(
    results: Results, study: str | None = None, scoring: str | None = None
) -> Reextraction:
    """With the rules of `study`, else of the run's study file as it is now, else the run's own.

    The scoring rule is the run's, unless one is given."""
    if scoring:
        check_scoring(results, scoring)
    own, before = _stored_rules(results), _rules_before_fix(results)
    file = study or results.spec.study_file
    rules, fixed, note = results.own(load_rules(file)) if file else own, False, ""
    if before and (not file or (rules == before != own and not study)):
        rules, fixed, note = own, True, "This run keeps the rules that were fixed in its review."
        if can_share(results):
            note += f" --share writes them to {file}, for its other runs too."
    elif before and rules != own:
        note = f"The rules of {file} replace those that were fixed in this run's review."
    plan = preview_reextraction(results, replace(rules, scoring=scoring or own.scoring))
    return replace(plan, fixed=fixed, note=f"{note} {plan.note}".strip())


@dataclass(frozen=True)
class Sharing:
    file: str
    rules: Rules
    plans: list[tuple[Results, Reextraction]]
    """For the run itself, and then for the study's other runs."""
    left_out: list[str]
    """The ids of runs that are still going, or have fixes of their own."""

    def __str__(self) -> str:
        lines = [f"The rules go into {self.file}."]
        for results, plan in self.plans:
            changed = f"{len(plan.changed_rows()):,} of {len(plan.rows):,} answers change"
            lines.append(f"{results.folder.id}  {results.label}: {changed}. {plan.note}".strip())
        if self.left_out:
            lines.append(
                f"Skipped, as running or with rules of their own: {', '.join(self.left_out)}."
            )
        return "\n".join(lines)


def can_share(results: Results) -> bool:
    file = results.spec.study_file
    return file is not None and not Path(file).parent.samefile(BUILT_IN)


def preview_sharing(store: Store, results: Results) -> Sharing:
    file, rules = results.spec.study_file, _stored_rules(results)
    if not file or not can_share(results):
        raise InputError(
            f"Run {results.folder.id} has no study file of yours to hold its rules. Write them "
            "under [extraction] in any file, and give that to `probedeck reextract RUN --study "
            "FILE`."
        )
    if results.own(filed := load_rules(file)) not in (rules, _rules_before_fix(results)):
        raise InputError(
            f"{file} has other rules than this run took from it, which would be lost. Edit its "
            "[extraction] section, and then use `probedeck reextract` on each run."
        )
    plans = [(results, preview_reextraction(results, rules))]
    if results.own(replace(rules, match=filed.match)) == rules:  # It has no say on free text.
        rules = replace(rules, match=filed.match)
    sharing = Sharing(file, rules, plans, [])
    for run, spec in listed(store):
        of_study = spec.source and spec.source.name == file and not spec.is_foreign
        if not of_study or spec.kind == "finetune" or run.id == results.folder.id:
            continue
        other = Results(run)
        if (theirs := other.own(rules)) == other.extractor.rules:
            continue
        if other.state.live or _rules_before_fix(other):
            sharing.left_out.append(run.id)
        else:
            sharing.plans.append((other, preview_reextraction(other, theirs)))
    return sharing


def share(sharing: Sharing) -> None:
    spec, edit = sharing.plans[0][0].spec, partial(with_rules, rules=sharing.rules)
    save_edited(read_source(sharing.file), edit, spec.data, spec.encoding)
    for results, plan in sharing.plans:
        apply_reextraction(results, plan)


def _stored_rules(results: Results, fixes: bool = True) -> Rules:
    """The run's latest rules, with the default match if none was chosen. A finetune's is exact."""
    stored = [results.folder.description, *results.folder.table("readings").after()]
    latest = [each for each in stored if fixes or "fixed" not in each][-1]
    default = (
        {"match": Rules.match} if latest.get("renew_match") and not results.spec.recipe else {}
    )
    return results.own(Rules(**latest["rules"] | default))


def _rules_before_fix(results: Results) -> Rules | None:
    """What the run last took from a file, if its rules have been fixed since."""
    return _stored_rules(results, fixes=False) if results.rules_fixed else None
