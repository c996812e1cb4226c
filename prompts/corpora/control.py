"""The CSV files that the control study's authors published, in the terms that import uses."""

import re

from probedeck.prompts.tables.reading import Table
from probedeck.prompts.values.cells import parse_literal

_COLUMNS = ("exp_type", "prompt", "true", "pred", "response")
_CONSTRUCTIONS = {
    "object-control": "object",
    "object-control-passive": "passive",
    "subject-control": "subject",
}


def translate(table: Table) -> None:
    """Any other table is left as it is."""
    if not set(_COLUMNS) <= set(table.rows[0].values):
        return
    for row in table.rows:
        old = {name: table.text(row, name) or "" for name in row.values}
        prompt, output = old["prompt"], old["response"]
        pair = parse_literal(output, None) if output.startswith("(") else None
        if isinstance(pair, tuple) and len(pair) == 2:
            output = pair[1]
        row.values.clear()
        row.values.update(model=old.get("model"), prompt=prompt, output=output, gold=old["true"])
        if "name1" not in old:
            row.values.update(options=["Yes", "No"], property=old["exp_type"])
        else:
            # name1 and name2 follow the roles, not the sentence.
            context = prompt.partition("Context:")[2]
            names = sorted((old["name1"].strip(), old["name2"].strip()), key=context.find)
            listed = re.search(r'either "(.+?)" or "(.+?)"', prompt)
            options = list(listed.groups()) if listed else names
            row.values.update(
                options=options,
                format="long" if listed else "short",
                construction=_CONSTRUCTIONS.get(old["exp_type"].strip(), old["exp_type"]),
                verb=old["verb"],
                action=old["action"].strip().removeprefix("to "),
                first=names[0],
                second=names[1],
                swapped=options != names,
            )
        answer = old["pred"].strip()
        row.values["published_answer"] = None if answer == "other" else answer
