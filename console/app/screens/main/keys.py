"""The main screen's panes, keys and help."""

from textual.binding import Binding, BindingType

PANES = {
    "template": "Template",
    "outputs": "Outputs",
    "decision": "Extraction",
    "accuracy": "Accuracy",
}
HELP = (
    "s chooses a study, or makes one from a CSV file or workbook. e edits its prompt and tries it "
    "on a sample. m chooses a model, r runs it, and f reviews the answers that were hard to read. "
    "h lists the runs, to compare them and save a table.\n\n"
    "✓ right, ✗ wrong, ? no answer, ! error, * overridden, † by a second reader. "
    "Accuracy is right ÷ answered, with its "
    "95% interval; coverage is answered ÷ items. Choose a group under Accuracy to filter the "
    "outputs. M shows another measure there, such as log-odds or surprisal. Runs go on after "
    "you quit."
)

BINDINGS: list[BindingType] = [
    Binding("r", "run", "run", tooltip="Start the run, or resume it"),
    Binding("p", "halt('paused')", "pause", tooltip="Pause the run"),
    Binding("enter", "record", "record", tooltip="The chosen record in full, to read or override"),
    Binding("s", "choose('study')", "study", tooltip="Choose a study, or make one from a table"),
    Binding("e", "edit", "edit", tooltip="Edit the template and try it"),
    Binding("m", "choose('model')", "model", tooltip="Choose the model, or several"),
    Binding("f", "review", "review", tooltip="Review the doubtful decisions"),
    Binding("h", "runs", "runs", tooltip="All runs: open, compare, tabulate, name and delete"),
    Binding("c", "compare", "compare", tooltip="Compare this run with others, item by item"),
    Binding("a", "analyse", "analyse", tooltip="Tables, heuristics and figures"),
    Binding("P", "app.playground", "playground", tooltip="Put any text to the model (or F2)"),
    Binding("t", "choose('template')", "template", tooltip="Choose the template, or several"),
    Binding("l", "choose('levels')", "levels", tooltip="Choose factor levels"),
    Binding("o", "choose('options')", "options", tooltip="Sample, mode, dtype, decoding, server"),
    Binding("slash", "search", "search", key_display="/", tooltip="Filter the outputs"),
    Binding("q", "app.quit", "quit", tooltip="Quit; runs go on"),
    Binding("escape", "back", "back", tooltip="Show all outputs again, or return to the finetune"),
    Binding("E", "edit_file", "$EDITOR", show=False, tooltip="Open the study file in $EDITOR"),
    Binding("v", "verdict", "verdict", show=False, tooltip="Show each verdict's outputs in turn"),
    Binding("g", "group", "group by", show=False, tooltip="Regroup the accuracy"),
    Binding("M", "measure", "measure", show=False, tooltip="Show another measure, or a formula"),
    Binding("d", "choose('device')", "device", show=False, tooltip="Devices and free memory"),
    Binding("n", "step(1)", "next item", show=False, tooltip="The next item or output"),
    Binding("b", "step(-1)", "previous item", show=False, tooltip="The previous one"),
    Binding("y", "copy", "copy", show=False, tooltip="Copy the output; in Template, the prompt"),
    Binding("w", "save", "save", show=False, tooltip="Save that text to a file"),
    Binding("x", "cancel", "cancel", show=False, tooltip="Cancel the run for good"),
    Binding("i", "form('import')", "import", show=False, tooltip="Import a file of outputs"),
    Binding("T", "form('finetune')", "finetune", show=False, tooltip="Start a finetune"),
    *(
        Binding(str(number), f"pane('{name}')", f"{title} pane", show=False)
        for number, (name, title) in enumerate(PANES.items(), 1)
    ),
    Binding("tab", "next_pane", "next pane", show=False),
]
