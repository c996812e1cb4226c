"""What a model's answers follow: the study's heuristics, an option's position, or its name."""

from collections import Counter
from statistics import fmean

from probedeck.engine.analysis.groups import grouped
from probedeck.engine.analysis.render.table import Figures, Table, column, count, percent, points
from probedeck.engine.analysis.report import answered, sign, title_of
from probedeck.engine.runs.planning import frozen_study
from probedeck.engine.runs.results import Results, Row
from probedeck.errors import InputError
from probedeck.prompts.selection import Selection, Where

MOST_NAMES = 30
Predictions = dict[str, dict[str, str]]
"""By item id, the answer of each heuristic, which is empty where it has none."""


def heuristics(results: Results, where: Where | None = None) -> Table:
    predicts, balance_by = _predictions(results)
    if not any(predicts.values()):
        raise InputError(
            f"{results.spec.study} declares no heuristics. Add a [heuristics] section to it."
        )
    ranked = rank_heuristics(results.where(where or {}), predicts, balance_by)
    columns = [column("name"), column("agreement", percent), column("n", count)]
    table = Table(f"Heuristics: {title_of(results)}", columns, ranked)
    if balance_by:
        table.notes.append(f"Each {' × '.join(balance_by)} counts equally.")
    return sign(table, results)


def _predictions(results: Results) -> tuple[Predictions, list[str]]:
    """With the factors whose levels count equally."""
    spec = results.spec
    held = {doc["id"]: doc["predicts"] for doc in results.items if "predicts" in doc}
    if held and spec.source:
        named = spec.source.parse().get("balance_by", [])
        return held, spec.source.expect_texts(("balance_by",), named)
    study = frozen_study(results.folder)
    cells = study.select(spec.selection if spec.selection and study.is_huge else Selection())
    if any(doc["id"] not in cells for doc in results.items):
        raise InputError(f"The data of {study.name} has changed since this run. Restore it.")
    predicts = {d["id"]: study.predictions(cells[d["id"]], d["options"]) for d in results.items}
    return predicts, study.balance_by


def rank_heuristics(rows: list[Row], predicts: Predictions, balance_by: list[str]) -> list[Figures]:
    shares: dict[str, list[float]] = {name: [] for name in next(iter(predicts.values()))}
    sizes: Counter[str] = Counter()
    for group in grouped(answered(rows), balance_by).values():
        for name, parts in shares.items():
            said = ((predicts[row.doc["id"]][name], row.answer) for row in group)
            hits = [predicted == answer for predicted, answer in said if predicted]
            sizes[name] += len(hits)
            parts += [fmean(hits)] if hits else []
    ranked: list[Figures] = [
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
    rows: list[Figures] = [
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
