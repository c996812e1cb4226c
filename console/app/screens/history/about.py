"""What the history says of the chosen column: its label, its note, its output and its changes."""

from rich.console import Group
from rich.text import Text

from probedeck.console.app.keys import Key
from probedeck.console.app.screens.history.grid import Grid
from probedeck.console.app.widgets.record_columns import brief, marked, wrote
from probedeck.console.app.wording import in_console
from probedeck.console.text import one_line, plain, progress_text
from probedeck.console.token_views import word_diff
from probedeck.prompts.study.editing import PARTS

CONTEXT = 8
"""Words on each side of a change."""


def about(grid: Grid, whole: bool = False) -> tuple[Text, Group]:
    """A title, and what stands under it. Unless `whole`, a prompt is cut down to its changes."""
    if not (entry := grid.entry):
        return Text(), Group(Text("Nothing of this study has been tried or run yet."))
    lines, column = [plain(entry.label, "bold")], grid.column(entry)
    if entry.note:
        lines.append(Text.assemble(("note: ", "dim"), plain(entry.note)))
    if not entry.folder:
        lines.append(Text(f"Its outputs were deleted. {Key.EDIT} takes it to the editor.", "dim"))
    elif isinstance(problem := grid.columns.get(entry.folder.id), str):
        lines.append(plain(in_console(problem), "red"))
    elif column and (state := column.results.state).status != "done":
        lines.append(plain(f"{progress_text(state)} {in_console(state.reason or '')}", "yellow"))
    if column and column.figures.problem:
        lines.append(plain(in_console(column.figures.problem), "yellow"))
    if column and (corrected := column.results.corrected):
        lines[0] += Text(f"  {corrected:,} corrected in review", "not bold magenta")
    if column and not whole and (row := grid.record(entry, grid.row)):
        gold = f"gold {one_line(brief(row.doc, row.doc['gold']), 30)}  " if row.doc["gold"] else ""
        lines.append(Text.assemble((gold, "dim"), marked(row, wrote(column.results, row)[:200])))
        lines[-1].truncate(max(20, grid.size.width - 3), overflow="ellipsis")
    if new := entry.version and entry.version.draft:
        old = entry.before.version.draft if entry.before and entry.before.version else new
        for part in PARTS:
            was, now = (getattr(each, part).replace("\n", " \n ") for each in (old, new))
            if was != now or (now and (whole or part == "prompt")):
                context = None if whole or was == now else CONTEXT
                lines.append(
                    Text.assemble((f"{part}: ", "dim"), word_diff(was, now, context=context))
                )
    title = [entry.full_name, entry.template]
    if column:
        title += [column.results.mode, column.figures.measure, column.results.folder.id]
    return plain(" · ".join(filter(None, title))), Group(*lines)
