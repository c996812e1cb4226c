"""The main screen's panes, keys and help."""

from textual.binding import Binding, BindingType

PANES = {
    "template": "Template",
    "outputs": "Outputs",
    "decision": "Extraction",
    "accuracy": "Accuracy",
}
HELP = (
    "Choose an output to see its prompt and decision; choose a group under Accuracy to filter "
    "the outputs. End follows the newest. ✓ right, ✗ wrong, ? no answer, ! error.\n"
    "Accuracy is right ÷ answered, with its 95% interval; coverage is answered ÷ items. "
    "Runs go on after you quit."
)

BINDINGS: list[BindingType] = [
    Binding("r", "run", "run", tooltip="Start the run, or resume it"),
    Binding("p", "halt('paused')", "pause", tooltip="Pause the run"),
    Binding("e", "open('editor')", "edit", tooltip="Edit the template and try it"),
    Binding("m", "choose('model')", "model", tooltip="Choose the model"),
    Binding("f", "open('review')", "failures", tooltip="Review the doubtful decisions"),
    Binding("h", "choose('run')", "runs", tooltip="Open a past or live run"),
    Binding("c", "analyse('compare')", "compare", tooltip="Compare this run with another"),
    Binding("a", "analyse('menu')", "analyse", tooltip="Tables, heuristics and figures"),
    Binding("s", "choose('study')", "study", tooltip="Choose the study"),
    Binding("t", "choose('template')", "template", tooltip="Choose the template"),
    Binding("l", "choose('levels')", "levels", tooltip="Choose factor levels"),
    Binding("o", "choose('options')", "options", tooltip="Sample, mode, dtype, decoding, server"),
    Binding("slash", "search", "search", key_display="/", tooltip="Filter the outputs"),
    Binding("q", "app.quit", "quit", tooltip="Quit; runs go on"),
    Binding("v", "verdict", "verdict", show=False, tooltip="Show each verdict's outputs in turn"),
    Binding("g", "choose('grouping')", "group by", show=False, tooltip="Regroup the accuracy"),
    Binding("d", "choose('device')", "device", show=False, tooltip="Devices and free memory"),
    Binding("n", "step(1)", "next item", show=False, tooltip="The next item or output"),
    Binding("b", "step(-1)", "previous item", show=False, tooltip="The previous one"),
    Binding("y", "copy", "copy", show=False, tooltip="Copy the output; in Template, the prompt"),
    Binding("w", "save", "save", show=False, tooltip="Save that text to a file"),
    Binding("x", "cancel", "cancel", show=False, tooltip="Cancel the run for good"),
    Binding("i", "command('import ')", "import", show=False, tooltip="Import a file of outputs"),
    Binding("T", "finetune", "finetune", show=False, tooltip="Start a finetune"),
    Binding(
        "colon",
        "command('')",
        "command",
        key_display=":",
        show=False,
        tooltip="Any probedeck command",
    ),
    *(
        Binding(str(number), f"pane('{name}')", f"{title} pane", show=False)
        for number, (name, title) in enumerate(PANES.items(), 1)
    ),
    Binding("tab", "next_pane", "next pane", show=False),
]
