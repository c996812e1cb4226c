"""Asking for the wordings to try beside a draft's usual variants."""

from probedeck.console.app.widgets.choice import Choice
from probedeck.console.app.widgets.dialogs import Field, Form
from probedeck.engine.services.varying import listed
from probedeck.engine.services.workbench import Workbench
from probedeck.prompts.study.editing import Draft
from probedeck.prompts.study.variants import ARROW


def variants_form(bench: Workbench, draft: Draft) -> Form[list[str]]:
    others = [name for name in bench.study.templates if name != bench.template]

    def read(typed: dict[str, str]) -> list[str]:
        old, new, whole, *ticks = map(str.strip, typed.values())
        wordings = [f"{old} {ARROW} {new}" if old or new else "", whole]
        wordings += [name for name, tick in zip(others, ticks, strict=True) if tick == "yes"]
        listed(bench, draft, wordings := list(filter(None, wordings)))
        return wordings

    fields: dict[str, Field | Choice] = {
        "replace": Field(hint="optional: a phrase of the prompt, such as Answer:"),
        "with": Field(hint="other ways to say it, with | between them"),
        "another prompt": Field(hint="optional: a whole prompt, or a file that holds one"),
    }
    for name in others:
        fields[f"template {name}"] = Choice("no", "try this one too", lambda _: ("no", "yes"))
    return Form("Variants: enter tries other formats and wordings", fields, read)
