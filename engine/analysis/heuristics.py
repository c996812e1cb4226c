"""What a model's answers follow: the study's heuristics, an option's position, or its name.
Each figure is a formula's."""

from probedeck.engine.analysis.render.table import Figures, Table, column, count, percent, points
from probedeck.engine.analysis.signing import sign, title_of
from probedeck.engine.analysis.summary import Summary
from probedeck.engine.measures.catalogue import Measure
from probedeck.engine.measures.observations import Observation
from probedeck.engine.measures.table import Observations
from probedeck.engine.runs.planning import frozen_study
from probedeck.engine.runs.results import Results
from probedeck.errors import InputError
from probedeck.prompts.formulas.parsing import parsed
from probedeck.prompts.selection import Selection, Where

MOST_NAMES = 30
_AGREEMENT = Measure("", parsed("mean(mean(agrees, by=balanced))").root)
_CHOSEN, _GOLD = (Measure("", parsed(name).root) for name in ("is_chosen", "is_gold"))


def _answered(results: Results, where: Where | None) -> Observations:
    table = Observations.of(results).where(where)
    return table.only(each for each in table.rows if each.answer is not None)


def heuristics(results: Results, where: Where | None = None) -> Table:
    predicts, balance_by = _predictions(results)
    if not any(predicts.values()):
        raise InputError(
            f"{results.spec.study} declares no heuristics. Add a [heuristics] section to it."
        )
    table, rows = _answered(results, where), list[Figures]()
    cells = table.keys(balance_by)
    for name in next(iter(predicts.values())):
        own = table.only(
            each.with_columns({"agrees": said == each.answer, "balanced": cell})
            for each, cell in zip(table.rows, cells, strict=True)
            if (said := predicts[each.doc["id"]][name])
        )
        rows.append({"name": name, "agreement": Summary(own, _AGREEMENT).value, "n": len(own)})
    rows.sort(key=lambda row: (row["agreement"] is None, -(row["agreement"] or 0)))
    columns = [column("name"), column("agreement", percent), column("n", count)]
    notes = ["Agreement is the share of answers that are what the heuristic would answer."]
    notes += [f"Each {' × '.join(balance_by)} counts equally."] if balance_by else []
    return sign(
        Table(f"Heuristics: {title_of(results)}", columns, rows, notes), results, kept=[table]
    )


def _predictions(results: Results) -> tuple[dict[str, dict[str, str]], list[str]]:
    """By item id, each heuristic's answer if it has one. And the factors to balance by."""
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


def bias(results: Results, where: Where | None = None) -> Table:
    """How often each position and each option is chosen, beside how often it is the gold."""
    table, offers = _answered(results, where), dict[tuple[str, str], list[Observation]]()
    for each in (each for each in table.rows if each.doc["gold"] is not None):
        for position, option in enumerate(each.doc["options"], 1):
            offer = {"is_chosen": option == each.answer, "is_gold": option == each.doc["gold"]}
            offers.setdefault(("position", str(position)), []).append(each.with_columns(offer))
            offers.setdefault(("name", option), []).append(offers["position", str(position)][-1])
    order = sorted(offers, key=lambda key: (key[0] == "name", -len(offers[key]), key[1]))
    rows: list[Figures] = []
    for key in order[: sum(by == "position" for by, _ in order) + MOST_NAMES]:
        chosen, gold = (Summary(table.only(offers[key]), each).value for each in (_CHOSEN, _GOLD))
        rows.append({"by": key[0], "option": key[1], "offered": len(offers[key]), "chosen": chosen})
        rows[-1] |= {"gold": gold, "excess": chosen - gold}
    columns = [column("by"), column("option"), column("chosen", percent), column("gold", percent)]
    columns += [column("excess", points), column("offered", count)]
    notes = [
        "Of the answered records that offer an option, “chosen” is the share that chose it, and "
        "“gold” the share in which it is right. “Excess” is their difference in points."
    ]
    return sign(Table(f"Bias: {title_of(results)}", columns, rows, notes), results, kept=[table])
