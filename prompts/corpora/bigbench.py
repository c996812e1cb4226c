"""A BIG-bench JSON task (Srivastava and colleagues, 2023), with the columns that a study needs."""

from probedeck.prompts.item import spell
from probedeck.prompts.tables.reading import Table
from probedeck.prompts.values.as_typed import Typed

_DEFAULTS = {
    "task_prefix": "",
    "example_input_prefix": "\nQ: ",
    "choice_prefix": "\n  choice: ",
    "example_output_prefix": "\nA: ",
}


def add_columns(table: Table) -> None:
    """`example` (its number), `options`, `gold`, and `prompt` as the task words it.
    Any other right answers go to the item's details. Any other table is left as it is."""
    names = set(table.rows[0].values) if "examples" in table.around else set()
    if "input" not in names or names.isdisjoint(["target", "target_scores"]):
        return
    words = {name: spell(table.around.get(name, usual)) for name, usual in _DEFAULTS.items()}
    for row in table.rows:
        scores, target = row.values.get("target_scores") or {}, row.values.get("target")
        if not isinstance(scores, dict) or not all(
            isinstance(n, int | float | Typed) for n in scores.values()
        ):
            raise table.error(row, "target_scores must give a number for each choice.")
        scores = {choice: float(str(n) if type(n) is Typed else n) for choice, n in scores.items()}
        right = [choice for choice, score in scores.items() if score == max(scores.values())]
        right = right or (target if isinstance(target, list) else [target])
        if not right or right[0] is None:
            raise table.error(row, "the example has no target or target_scores. Add one.")
        listed = scores if table.around.get("append_choices_to_input", True) else ()
        prompt = (
            words["task_prefix"] + words["example_input_prefix"] + (table.text(row, "input") or "")
        )
        prompt += "".join(words["choice_prefix"] + choice for choice in listed)
        row.values.update(
            example=row.line,
            prompt=prompt + words["example_output_prefix"],
            options=list(scores),
            gold=spell(right[0]),
        )
        if len(right) > 1:
            row.values["details"] = {"also_accept": list(map(spell, right[1:]))}
