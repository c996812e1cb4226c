"""What a model's answers follow: the study's heuristics, an option's position, or its name."""

from collections import Counter
from statistics import fmean

from probedeck.engine.analysis.report import answered, sign, title_of
from probedeck.engine.analysis.table import Table, column, count, percent, points
from probedeck.engine.analysis.tally import grouped
from probedeck.engine.results import Results, Row
from probedeck.engine.runs import frozen_study
from probedeck.errors import InputError
from probedeck.prompts.selection import Selection, Where
from probedeck.prompts.study import Study
from probedeck.store.files import Doc

MOST_NAMES = 30


def heuristics(results: Results, where: Where | None = None) -> Table:
    study = frozen_study(results.folder)
    if not study.heuristics:
        raise InputError(f"{study.name} declares no heuristics. Add a [heuristics] section to it.")
    ranked = rank_heuristics(
        study, results.where(where or {}), results.folder.spec.get("selection")
    )
    columns = [column("name"), column("agreement", percent), column("n", count)]
    table = Table(f"Heuristics: {title_of(results)}", columns, ranked)
    if study.balance_by:
        table.notes.append(f"Each {' × '.join(study.balance_by)} counts equally.")
    return sign(table, results)


def rank_heuristics(study: Study, rows: list[Row], selection: Doc | None = None) -> list[Doc]:
    cells = study.select(Selection(**selection) if selection and study.is_huge else Selection())
    shares: dict[str, list[float]] = {name: [] for name in study.heuristics}
    sizes: Counter[str] = Counter()
    for group in grouped(answered(rows), study.balance_by).values():
        hits: dict[str, list[bool]] = {name: [] for name in study.heuristics}
        for row in group:
            if row.doc["id"] not in cells:
                raise InputError(
                    f"The data of {study.name} has changed since this run. Restore it."
                )
            context = study.context(cells[row.doc["id"]]) | {"options": tuple(row.doc["options"])}
            for name, rule in study.heuristics.items():
                if predicted := rule.render(context).strip():
                    hits[name].append(predicted == row.answer)
        for name, outcomes in hits.items():
            sizes[name] += len(outcomes)
            shares[name] += [fmean(outcomes)] if outcomes else []
    ranked: list[Doc] = [
        {"name": name, "agreement": fmean(parts) if parts else None, "n": sizes[name]}
        for name, parts in shares.items()
    ]
    return sorted(ranked, key=lambda row: (row["agreement"] is None, -(row["agreement"] or 0)))


def bias(results: Results, where: Where | None = None) -> Table:
    """How often each position and each option is chosen, beside how often it is the gold."""
    counts: dict[tuple[str, str], list[int]] = {}
    for row in answered(results.where(where or {})):
        for position, option in enumerate(row.doc["options"], 1):
            for key in (("position", str(position)), ("name", option)):
                tally = counts.setdefault(key, [0, 0, 0])
                tally[0] += 1
                tally[1] += option == row.answer
                tally[2] += option == row.doc["gold"]
    rows: list[Doc] = [
        {"by": by, "option": option, "offered": offered, "chosen": chosen / offered}
        | {"gold": gold / offered, "excess": (chosen - gold) / offered}
        for (by, option), (offered, chosen, gold) in counts.items()
    ]
    rows.sort(key=lambda row: (row["by"] == "name", -row["offered"], row["option"]))
    positions = sum(row["by"] == "position" for row in rows)
    columns = [column("by"), column("option"), column("chosen", percent), column("gold", percent)]
    columns += [column("excess", points), column("offered", count)]
    notes = ["Shares of the answered items that offer the option. Excess is chosen − gold."]
    return sign(
        Table(f"Bias: {title_of(results)}", columns, rows[: positions + MOST_NAMES], notes), results
    )
