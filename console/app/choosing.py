"""The board's pickers: run, study, template, model, levels, options and device."""

from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from probedeck.console.app.dialogs import Checklist, Form, Picker, ask
from probedeck.console.text import progress_text
from probedeck.engine import runs
from probedeck.engine.api import providers
from probedeck.engine.devices import Device, devices
from probedeck.engine.settings import Settings
from probedeck.errors import InputError, ProbedeckError
from probedeck.prompts.item import spell
from probedeck.prompts.selection import Selection
from probedeck.prompts.study import Study
from probedeck.prompts.studyfile import built_in_names, load_study, read_source
from probedeck.store.run import RunFolder
from probedeck.store.store import Store

if TYPE_CHECKING:
    from probedeck.console.app.board import Board

SMALL_MODELS = (
    *("google/flan-t5-small", "google/flan-t5-base", "gpt2"),
    *("EleutherAI/gpt-neo-125m", "HuggingFaceTB/SmolLM2-135M-Instruct"),
)
MOST_LEVELS = 200
_LOCAL_OPTIONS: dict[str, Callable[[str], Any]] = {
    "dtype": str,
    "chat": str,
    "revision": str,
    "batch_size": int,
}
_API_OPTIONS: dict[str, Callable[[str], Any]] = {
    "base_url": str,
    "endpoint": str,
    "budget": float,
    "concurrency": int,
}
_DECODING: dict[str, Callable[[str], Any]] = {
    "max_new_tokens": int,
    "temperature": float,
    "repeats": int,
}


def run_choices(
    store: Store, kinds: tuple[str, ...] = ("run", "import", "finetune")
) -> list[tuple[str, str]]:
    """Live runs first, then the newest."""
    listed = []
    for run in reversed(store.runs()):
        with suppress(ProbedeckError):
            spec, state = run.spec, run.state()
            if spec["kind"] in kinds and "trial" not in spec:
                model = (spec.get("evaluates") or spec["settings"])["model"].rpartition("/")[2]
                what = (
                    "finetune"
                    if spec["kind"] == "finetune"
                    else spec.get("template") or spec["kind"]
                )
                parts = [
                    spec["study"],
                    what,
                    run.name or model,
                    progress_text(replace(state, activity=None, rate=None)),
                ]
                listed.append((not state.live, run.id, f"{run.id}  {' · '.join(parts)}"))
    return [(run_id, label) for _, run_id, label in sorted(listed, key=lambda entry: entry[0])]


def pick_run(
    board: "Board", title: str, then: Callable[[RunFolder], object], kinds: tuple[str, ...]
) -> None:
    store, deck = board.desk.store, board.deck
    shown = board.results and board.results.folder.id

    def offer(choices: list[tuple[str, str]]) -> None:
        # The open run comes last: it is seldom wanted, though a run can be compared with itself.
        choices.sort(key=lambda choice: choice[0] == shown)
        deck.open_dialog(Picker(title, choices), lambda name: then(store.find(name)))

    deck.background(partial(run_choices, store, kinds), offer)


def choose_run(board: "Board") -> None:
    pick_run(board, "Runs", board.open_run, ("run", "import", "finetune"))


def _change(board: "Board", **changes: Any) -> None:
    """A changed setup is no longer the run on show, which goes on regardless."""
    for name, value in (changes | {"results": None}).items():
        setattr(board.desk, name, value)
    board.reload()


def choose_study(board: "Board") -> None:
    choices = [
        (n, f"{n:<20} {read_source(n).parse().get('description', '')}") for n in built_in_names()
    ]
    choices += [
        (p.name, p.name) for p in sorted(Path().glob("*.toml")) if p.name != "pyproject.toml"
    ]

    def adopt(study: Study) -> None:
        board.desk.choose_study(study)
        board.reload()

    def load(name: str, data: str = "") -> None:
        board.deck.background(partial(load_study, name, data.strip() or None), adopt)

    def chosen(name: str) -> None:
        if "reader" in read_source(name).parse().get("data", {}):
            note = "Leave it empty for the bundled, model-written sample."
            board.deck.open_dialog(ask("Where is its data?", note=note), partial(load, name))
        else:
            load(name)

    board.deck.open_dialog(Picker("Study", choices, free=True), chosen)


def choose_template(board: "Board") -> None:
    desk = board.desk
    choices = [
        (name, f"{name:<12} …{each.prompt.text[-60:]}∎")
        for name, each in desk.study.templates.items()
    ]
    board.deck.open_dialog(
        Picker("Template", choices),
        lambda name: _change(
            board, selection=replace(desk.selection, template=name), prompts_from=None
        ),
    )


def model_choices(store: Store) -> list[tuple[str, str]]:
    used = []
    for run in reversed(runs.listed(store.runs())):
        with suppress(ProbedeckError):
            used += [run.spec["settings"]["model"]] if run.spec["kind"] == "run" else []
    return [(name, name) for name in dict.fromkeys([*used, *SMALL_MODELS])]


def choose_model(board: "Board") -> None:
    def chosen(name: str) -> None:
        old = board.desk.settings
        settings = replace(old, model=name, revision=None, price=None)
        if settings.provider != old.provider:
            settings = Settings(name, max_new_tokens=old.max_new_tokens)
        _change(board, settings=settings.checked())

    title = "Model: a hub name, a folder, openai:NAME or ai21:NAME"
    board.deck.open_dialog(Picker(title, model_choices(board.desk.store), free=True), chosen)


def choose_device(board: "Board") -> None:
    def offer(found: list[Device]) -> None:
        choices = [("auto", "auto"), *((device.name, str(device)) for device in found)]
        if len(gpus := [device.name for device in found if device.name != "cpu"]) > 1:
            choices.append((",".join(gpus), "every GPU, each with a share of the items"))
            choices.append(("+".join(gpus), "every GPU, each with a part of the model"))
        board.deck.open_dialog(
            Picker(
                "Device: one of these, or such as cuda:0,1, cpu:0-3 or ray:0-7", choices, free=True
            ),
            lambda name: _change(
                board, settings=replace(board.desk.settings, device=name).checked()
            ),
        )

    board.deck.background(devices, offer)


def choose_levels(board: "Board") -> None:
    desk = board.desk
    levels = desk.prompts_from.levels() if desk.prompts_from else desk.study.levels
    where = desk.selection.where
    pairs = [
        (n, spell(level))
        for n, own in levels.items()
        if 1 < len(own) <= MOST_LEVELS
        for level in own
    ]

    def chosen(indexes: list[int]) -> None:
        kept: dict[str, list[str]] = {}
        for name, level in (pairs[index] for index in indexes):
            kept.setdefault(name, []).append(level)
        if not desk.prompts_from:
            desk.study.select(Selection(where=kept, sample=1))
        _change(board, selection=replace(desk.selection, where=kept))

    entries = [(f"{name} = {level}", level in where.get(name, ())) for name, level in pairs]
    board.deck.open_dialog(
        Checklist("Keep these levels (a factor with none ticked keeps all)", entries), chosen
    )


def choose_options(board: "Board") -> None:
    desk = board.desk
    readers = _DECODING | (_LOCAL_OPTIONS if desk.settings.provider == "local" else _API_OPTIONS)
    modes = providers.modes(desk.settings)
    readers = {"sample": int, "seed": int} | ({"mode": str} if len(modes) > 1 else {}) | readers
    now = vars(desk.settings) | {"sample": desk.selection.sample}

    def read(typed: dict[str, str]) -> tuple[Settings, Selection]:
        values = vars(Settings(desk.settings.model)) | {"sample": None}
        for name, convert in readers.items():
            try:
                values[name] = convert(text) if (text := typed[name].strip()) else values[name]
            except ValueError:
                raise InputError(f"{name} must be a number, not {typed[name]!r}.") from None
        settings = Settings.from_doc(now | {name: values[name] for name in readers}).checked()
        return settings, replace(desk.selection, sample=values["sample"], seed=settings.seed)

    note = f"Empty means the default. Modes: {', '.join(modes)}."
    form = Form("Options", {name: spell(now[name]) for name in readers}, read, note)
    board.deck.open_dialog(form, lambda both: _change(board, settings=both[0], selection=both[1]))


def choose_grouping(board: "Board") -> None:
    if (tallies := board.tallies) is None:
        return
    names = list(tallies.results.levels())
    board.deck.open_dialog(
        Checklist("Group by", [(name, name in tallies.by) for name in names]),
        lambda indexes: board.reload([names[index] for index in indexes]),
    )


PICKERS: dict[str, Callable[["Board"], None]] = {
    "run": choose_run,
    "study": choose_study,
    "template": choose_template,
    "model": choose_model,
    "device": choose_device,
    "levels": choose_levels,
    "options": choose_options,
    "grouping": choose_grouping,
}
