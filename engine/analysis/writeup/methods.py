"""A methods paragraph, from what the runs recorded and not from what was meant."""

from collections.abc import Callable, Iterable, Iterator, Sequence

from probedeck.engine.analysis.render.chart import short_number
from probedeck.engine.analysis.render.table import Table
from probedeck.engine.measures.catalogue import Measures
from probedeck.engine.runs.conversations import turn_settings
from probedeck.engine.runs.importing import inspectlog, lmeval
from probedeck.engine.runs.results import Results, Row
from probedeck.engine.runs.signature import Choices, choices

_SCORING = {
    "sum": "summed over its tokens",
    "token": "divided by its number of tokens",
    "char": "divided by its number of characters",
    "pmi": "less its log-probability after a neutral prompt",
}
_IN_SENTENCES = (
    *("thinking", "thinking_tokens", "reasoning_effort", "quantize", "bos", "masking", "until"),
    *("fast", "leading_space", "boundary", "window", "stride"),
)
"""Any other setting that changes a response is named as it was given."""
_SOFTWARE = ("probedeck", "transformers", "torch", "openai", "ai21")
_OTHER_TOOLS = (lmeval.TOOL.lower(), inspectlog.TOOL.lower())


def listing(words: Iterable[str]) -> str:
    *first, last = list(dict.fromkeys(words)) or [""]
    return f"{', '.join(first)} and {last}" if first else last


def methods(runs: Sequence[Results], table: Table) -> str:
    """Of the runs of one study, and the table that shows them."""
    if not (done := [results for results in runs if results.state.completed]):
        return "No run of this study has a result yet."
    sentences = [f"We tested {listing(map(_model, done))} on the {done[0].spec.study} study."]
    made = [choices(results.folder, results.state) for results in done]
    for describe in (_items, _wording, _chat, _responses, _thinking, _additions, _precision):
        sentences += _where_true(done, list(map(describe, done, made)))
    judged = _where_true(done, [_correct(results.spec.correct) for results in done])
    used = listing(f"{name} {each[name]}" for name in _SOFTWARE for each in made if name in each)
    return " ".join(
        [*sentences, *_reading(done), *judged, *_statistics(done[0], table), f"We used {used}."]
    )


def _where_true(runs: Sequence[Results], texts: list[str]) -> Iterator[str]:
    """Each run's description once, naming its runs unless it holds for all."""
    for text in filter(None, dict.fromkeys(texts)):
        own = [results for results, said in zip(runs, texts, strict=True) if said == text]
        others = [results for results in runs if results not in own]
        yield f"{text} ({_which(own, others)})." if others else f"{text}."


def _which(own: Sequence[Results], others: Sequence[Results]) -> str:
    ways: list[Callable[[Results], str]] = [
        lambda results: results.label,
        lambda results: f"{results.spec.settings.mode} mode",
        lambda results: f"template {results.spec.template}",
    ]
    for way in ways:
        if set(map(way, own)).isdisjoint(map(way, others)):
            return listing(map(way, own))
    return listing(f"run {results.folder.id}" for results in own)


def _model(results: Results) -> str:
    found, details = results.state.model, []
    if parameters := found.get("parameters"):
        details.append(f"{short_number(parameters)} parameters")
    if revision := found.get("revision"):
        details.append(f"{'commit' if found.get('source') == 'hub' else 'digest'} {revision[:12]}")
    details += [f"an adapter on {found['base']}"] if found.get("base") else []
    details += [f"served as {found['served']}"] if found.get("served") else []
    details += ["from recorded outputs"] if results.spec.kind == "import" else []
    details += [f"called {results.folder.name} here"] if results.folder.name else []
    return results.model.label + (f" ({', '.join(details)})" if details else "")


def counted(runs: Sequence[Results]) -> str:
    """An item counts once, however many conditions it comes in."""
    docs = {doc["id"]: doc for results in runs for doc in results.items}.values()
    size, items = len(docs), len(set(runs[0].items_of(list(docs))))
    return f"{items:,} items" + (f", in {size:,} versions altogether" if items < size else "")


def _items(results: Results, made: Choices) -> str:
    selection, state = results.spec.selection, results.state
    text = f"There were {counted([results])}"
    text += f", from those of run {made['items-of']}" if "items-of" in made else ""
    if selection and selection.sample:
        strata = listing(results.spec.stratify_by or results.spec.group_by)
        text += f", sampled with seed {selection.seed}" + (f" evenly by {strata}" if strata else "")
    text += f", restricted to {made['where']}" if "where" in made else ""
    text += ", with the right answers balanced" if "balanced" in made else ""
    if lacking := state.items - state.completed:
        text += f"; {lacking:,} responses are missing, and are in no denominator"
    return text


def _wording(results: Results, made: Choices) -> str:
    if results.spec.template is None:
        return ""
    tried = made.get("versions-tried")
    chosen = f", which was chosen after trying {tried} versions" if tried else ""
    return f"The wording was the template “{results.spec.template}”{chosen}"


def _chat(results: Results, made: Choices) -> str:
    if "endpoint" in made:
        return f"Prompts were sent to a {made['endpoint']} endpoint"
    if made.get("chat"):
        return "Prompts were wrapped in the model's chat template"
    if "bos" not in made:
        return ""
    return f"The model got plain text, {'after a' if made['bos'] else 'with no'} start token"


def _responses(results: Results, made: Choices) -> str:
    first = results.rows[0]
    if not first.turns:
        return _of_one_turn(results, results.rows, made)
    turns = {name: [r.turns[name] for r in results.rows if name in r.turns] for name in first.turns}
    turns[first.doc.get("turn", "last")] = results.rows
    said = ((name, _of_one_turn(results, rows, made)) for name, rows in turns.items())
    return ". ".join(
        f"In the turn “{name}”, {text[0].lower()}{text[1:]}" for name, text in said if text
    )


def _of_one_turn(results: Results, rows: Sequence[Row], made: Choices) -> str:
    settings, kind = turn_settings(rows[0].item, results.spec.settings), rows[0].doc.get("kind")
    rule = _SCORING.get(made.get("scoring", "sum"), str(made.get("scoring")))
    score, masking = "log-probability", ""
    if any("top" in row.doc for row in rows):
        return "The answer was the likeliest token, or a gold of which each token was the likeliest"
    if results.state.model.get("kind") == "masked" and kind in ("pair", "passage"):
        score = "pseudo-log-likelihood"
        masking = ", with within-word masking" if "masking" in made else ""
    if results.spec.kind == "import":  # How its scores decide is all that is known.
        decides = settings.mode == "score" and kind != "passage"
        return f"The highest recorded log-probability, {rule}, was chosen" if decides else ""
    if kind == "passage":
        text = f"Surprisal is the negative base-2 {score}, summed over a word or region{masking}"
        if "window" in made:
            text += f", in windows of {made['window']:,} tokens with a stride of {made['stride']:,}"
        text += ", with a space before the first word" if "leading-space" in made else ""
        is_corrected = made.get("boundary") == "corrected"
        return f"{text}, with the word-boundary correction" if is_corrected else text
    if settings.mode == "score":
        what = "sentence" if kind == "pair" else "option"
        text = f"Each {what} was scored by its {score}, {rule}, and the highest was chosen{masking}"
        if made.get("endpoint") == "chat":
            text += ", from the server's list of likeliest first tokens"
        return text
    how = "decoded greedily"
    if made.get("temperature") == "dropped":
        how = "sampled at the server's own temperature"
    elif settings.sampled:
        how = f"sampled at temperature {settings.temperature:g}"
        how += f" with seed {settings.seed}" if made.get("request-seed") != "dropped" else ""
    repeats = f", {settings.repeats} for each item" if settings.repeats > 1 else ""
    repeats += ", and stopped once they gave an answer" if "until" in made else ""
    return f"Answers of at most {settings.max_new_tokens} tokens were {how}{repeats}"


def _thinking(results: Results, made: Choices) -> str:
    if made.get("thinking") in (None, "auto"):
        return ""
    if made["thinking"] in ("off", False):
        return "Thinking was turned off"
    budget = f" for up to {made['thinking-tokens']:,} tokens" if "thinking-tokens" in made else ""
    effort = f", with {made['effort']} effort" if "effort" in made else ""
    return f"The model could first think{budget}{effort}"


def _additions(results: Results, made: Choices) -> str:
    """They can overrule what the other sentences say, as a top_k does sampling."""
    whose = {"template-args": "the chat template", "request-fields": "each request"}
    given = listing(
        f"{made[each.label]} to {whose[each.label]}"
        if each.label in whose
        else f"{each.name}={value}"
        for each, value in results.spec.settings.changed()
        if each.effect == "response" and each.name not in _IN_SENTENCES
    )
    return given and f"We passed {given}"


def _precision(results: Results, made: Choices) -> str:
    if "dtype" not in made:
        return ""
    device = {"cpu": "a CPU", "cuda": "a GPU"}.get(made.get("device", ""), made.get("device"))
    packed = f", quantised with {made['quantized']}" if "quantized" in made else ""
    packed += ", with bf16 matrix products except for near-ties" if "products" in made else ""
    if "close-calls" in made:
        packed += ", with the head in fp32, and close calls were scored again in fp32"
    if "rounding" in made:
        packed += f"; on a sample, rounding moved a token's log-probability by {made['rounding']:g}"
        packed += " nats on average"
    return f"Computation was in {made['dtype']} on {device}{packed}"


def _correct(formula: str | None) -> str:
    return f"A reply counted as right if {formula}" if formula else ""


def _reading(runs: Sequence[Results]) -> list[str]:
    rows = [row for results in runs for row in results.turn_rows if "error" not in row.doc]
    written = [row for row in rows if row.doc.get("output") is not None and "scores" not in row.doc]
    theirs = sum(row.reading["rule"] in _OTHER_TOOLS for row in written)
    parts = ["fixed rules read the answers"] if theirs < len(written) else []
    parts += [f"{theirs:,} outputs kept the verdict of the tool that logged them"] if theirs else []
    if written and any(results.extractor.rules.match == "loose" for results in runs):
        parts.append("free text was compared without regard to case, punctuation or articles")
    for results in runs:
        if results.reader:
            decided = sum(row.by_reader and not row.overridden for row in results.turn_rows)
            parts.append(f"for {results.label}, {results.reader['model']} decided {decided:,}")
    if corrected := sum(results.corrected for results in runs):
        parts.append(f"{corrected:,} of the answers were corrected in review")
    if written:
        unread = sum(row.answer is None for row in written)
        parts.append(f"{unread:,} of {len(written):,} outputs were left with no answer")
    text = "; ".join(parts)
    return [f"{text[:1].upper()}{text[1:]}."] if text else []


def _statistics(results: Results, table: Table) -> list[str]:
    if all("accuracy" in row for row in table.rows):
        kind = (
            "item-clustered Wilson"
            if any(row["clusters"] < row["n"] for row in table.rows)
            else "Wilson"
        )
        text = (
            f"Accuracy is the share of right answers among the records with an answer, with "
            f"{kind} 95% intervals."
            if Measures(results).main.against_gold
            else f"Accuracy is the share of items whose predictions all hold, with {kind} 95% "
            "intervals."
        )
    elif all("mean" in row for row in table.rows):
        text = f"We report the mean of {table.title}, with 95% intervals by item."
    else:
        text = f"We report {table.title}, with 95% intervals from a bootstrap of the items."
    tested = any(row.get("p") is not None for row in table.rows if "against" in row)
    kinds = "exact McNemar where each is simply right or wrong, else a t test"
    kinds = kinds if all("mean" in row for row in table.rows) else "a bootstrap"
    tests = (
        f"Tests pair the items that both runs answered: {kinds} by item, with Holm's correction."
    )
    weights = [note for note in table.notes if note.startswith("Each stratum")]
    return [text, *weights, *([tests] if tested else [])]
