"""Records as lines of a table: the item, what the model said, how that was read, and the gold."""

from collections.abc import Sequence
from itertools import islice

from rich.text import Text

from probedeck.console.app.widgets.item_labels import COMPARED, SAMPLED, Labels
from probedeck.console.app.widgets.lines import table_line, widest
from probedeck.console.app.widgets.record_text import MARKS, said
from probedeck.console.text import one_line
from probedeck.engine.core.nested_options import shared_length
from probedeck.engine.core.records import Record
from probedeck.engine.core.thinking import marks_in
from probedeck.engine.runs.results import Results, Row
from probedeck.prompts.item import StoredItem
from probedeck.prompts.passages import words_of

LONGEST_ANSWER = 14


def brief(doc: StoredItem, answer: str | None) -> str:
    """Long options lose the words that they all start or end with, or a column would show them
    cut to the same text. A minimal pair's differ in a word or two."""
    options = doc["options"]
    if answer not in options or len(options) < 2 or max(map(len, options)) <= LONGEST_ANSWER:
        return one_line(answer or "")
    words = [option.split(" ") for option in options]
    start = shared_length(words)
    end = shared_length([each[start:][::-1] for each in words])
    own = " ".join(words[options.index(answer)][start : -end or None])
    return one_line(("…" if start else "") + own + ("…" if end else ""))


def gold_width(docs: Sequence[StoredItem], most: int) -> int:
    golds = [brief(doc, doc["gold"]) for doc in docs[:SAMPLED] if doc["gold"]]
    return widest(golds, 4, most) if golds else 0


def split_thinking(doc: Record) -> tuple[str, str]:
    """The thinking and the reply, whether a backend or nobody has set them apart."""
    output = doc.get("output", "")
    if not doc.get("thinking") and (marks := marks_in(output)):
        thinking, reply = marks.split(output, marks.open not in output)
        return thinking or "", reply or ""
    return doc.get("thinking") or "", output


def wrote(results: Results, row: Row) -> str:
    """The reply without its thinking, the options' log-probabilities, or a passage's bits."""
    doc = row.doc
    if scores := doc.get("scores") if "output" not in doc else None:
        known = sorted(((v, k) for k, v in scores.items() if v is not None), reverse=True)
        return "  ".join(f"{brief(doc, option)[:30]} {score:.1f}" for score, option in known[:40])
    if "top" in doc:
        return one_line("  ".join(f"{token.strip()} {score:.1f}" for token, score in doc["top"]))
    if "offsets" in doc:
        words = (word for word in words_of(doc) if word.bits is not None)
        return one_line("  ".join(f"{word.text} {word.bits:.1f}" for word in islice(words, 40)))
    thinking, reply = split_thinking(doc)
    if thinking:
        return one_line(reply.lstrip()) or "(only thinking)"
    return said(results, row) or ("(nothing)" if "output" in doc else "")


def marked(row: Row, text: str) -> Text:
    mark, colour = MARKS[row.verdict]
    return Text.assemble((mark, colour), " ", text)


def reading(row: Row) -> Text:
    answer = brief(row.doc, row.answer) or "–"
    shown = f"{answer}*" if row.overridden else f"†{answer}" if row.by_reader else answer
    return Text(shown, MARKS[row.verdict][1])


def outcome(results: Results, row: Row | None) -> Text:
    """For a narrow column: the answer, and the output too where that says more."""
    if row is None:
        return Text("·", "dim")
    output, answer = wrote(results, row), brief(row.doc, row.answer)
    leads = "output" not in row.doc and output.startswith(f"{answer} ")  # The best score is first.
    if not answer or leads or answer.casefold() == output.strip(" .↵").casefold():
        return marked(row, output)
    return marked(row, answer) + Text(f"  {output}", "dim")


def answer_width(docs: Sequence[StoredItem]) -> int:
    """0 for free text, whose answer is the output itself."""
    options = [brief(doc, option) for doc in docs[:SAMPLED] for option in doc["options"]]
    return widest(options, 7, LONGEST_ANSWER) if options else 0


class OutputColumns:
    def __init__(self, results: Results) -> None:
        self.results = results
        self._sampled = -1
        self._labels: Labels
        self.catch_up()

    def catch_up(self) -> None:
        """The widths come from the first records, and so stay put after those."""
        known, rows = self._sampled, self.results.rows[:COMPARED]
        if known == len(rows):
            return
        self._sampled, docs = len(rows), [row.doc for row in rows]
        if known >= SAMPLED:
            self._labels.add(docs[known:])
            return
        self._labels, self._answer = Labels(docs), answer_width(docs)
        self._gold = gold_width(docs, self._answer or 30)
        if not self._answer and 0 < self._gold <= LONGEST_ANSWER:
            self._answer = max(7, self._gold)  # A number or a word, read from a longer reply.
        self._output = widest((wrote(self.results, r) for r in rows[:SAMPLED]), 8, 200)

    def _widths(self, width: int) -> list[int]:
        gold, rule = min(self._gold, width // 4), 13 if width > 110 else 0
        rest = width - sum(each + 1 for each in (1, self._answer, gold, rule) if each) - 2
        output = min(self._output, rest // 2 + rest // 12)
        return [1, rest - output, output, self._answer, gold, rule]

    def header(self, width: int) -> Text:
        output = "log-probabilities" if self.results.mode == "score" else "output"
        widths = self._widths(width)
        item = self._labels.header(widths[1])
        return table_line(["", item, output, "read as", "gold", "rule"], widths)

    def line(self, row: Row, width: int) -> Text:
        widths = self._widths(width)
        cells: list[str | Text] = [
            Text(*MARKS[row.verdict]),
            self._labels.of(row.doc, widths[1]),
            wrote(self.results, row),
            reading(row),
            brief(row.doc, row.doc["gold"]),
            Text("corrected" if row.overridden else row.reading["rule"], "dim"),
        ]
        return table_line(cells, widths)
