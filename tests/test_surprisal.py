import csv
import io
import json
import math
from dataclasses import replace
from itertools import islice

import pytest
import torch
import transformers as hf

import probedeck
from probedeck.engine.core.backend import Request
from probedeck.engine.core.cache_keys import request_key, request_of
from probedeck.errors import InputError
from probedeck.prompts.corpora.syntaxgym import translate
from probedeck.prompts.item import Item
from probedeck.prompts.passages import regions_of, words_of
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.studyfile import load_study
from support import shared
from tiny import ARCHITECTURES, Local, save_model, tokenizer

TEXT = "Avery told Casey to leave, and Łucja promised Joseph to come. Who is the one that leaves?"
REGIONS = """
item_by = ["who"]
[factors]
who = ["Avery", "Casey", "Joseph", "Sam"]
verb = ["told", "promised"]
[regions]
start = "{{ who }}"
action = "{{ verb }} Mary"
gap = ""
end = "to leave"
stop = "."
[measures]
effect = "bits('end', verb='told') - bits('end', verb='promised')"
late = "bits('end', 'stop')"
[predictions]
harder = "bits('end', verb='told') > bits('end', verb='promised')"
"""


def log_probabilities(local, tokens):
    with torch.inference_mode():
        return local.backend.path.model(torch.tensor([tokens])).logits[0].log_softmax(-1)


def scored(local, text=TEXT):
    return {"prompt": text} | local.ask([text], [], "passage")[0]


def bits_of(record):
    return [bits for _, bits in record["surprisals"]["text"]]


@pytest.mark.parametrize("bos", ["auto", "off"])
@pytest.mark.parametrize("window, stride", [(None, None), (8, 3), (6, 5), (2, 1)])
def test_each_token_is_scored_once_in_the_first_window_that_holds_it(tiny_gpt, bos, window, stride):
    local = Local(tiny_gpt, mode="score", bos=bos, window=window, stride=stride)
    tokens, start = local.backend.checkpoint.tokenizer(TEXT).input_ids, [1] * (bos == "auto")
    room, expected = (window or 1024) - len(start), []
    for place, token in enumerate(tokens):
        begin = max(0, math.ceil((place + 1 - room) / (stride or 512))) * (stride or 512)
        context = start + tokens[begin:place]
        score = log_probabilities(local, context)[-1, token].item() if context else None
        expected.append(score and pytest.approx(-score / math.log(2), abs=1e-3))
    record = scored(local)
    assert bits_of(record) == expected
    assert "".join(piece for piece, _ in record["surprisals"]["text"]) == TEXT
    words = words_of(record)
    assert [word.text for word in words] == TEXT.split()
    assert (words[0].bits is None) == (bos == "off")
    assert sum(word.tokens for word in words) == len(tokens) - (bos == "off")


@pytest.mark.parametrize("window", [None, 9])
def test_the_boundary_correction_moves_a_spaces_probability_to_the_word_before(tiny_gpt, window):
    options = {"mode": "score", "leading_space": True, "window": window}
    local = Local(tiny_gpt, boundary="corrected", **options)
    raw, fixed = words_of(scored(Local(tiny_gpt, **options))), words_of(scored(local))
    tokenizer = local.backend.checkpoint.tokenizer
    spaced = [token for name, token in tokenizer.get_vocab().items() if name.startswith("Ġ")]

    def boundary(words):
        tokens = [1, *tokenizer("".join(f" {word}" for word in TEXT.split()[:words])).input_ids]
        return -log_probabilities(local, tokens)[-1, [*spaced, 2]].logsumexp(0).item() / math.log(2)

    for place in range(1 if window else len(raw)):
        expected = raw[place].bits + boundary(place + 1) - boundary(place)
        assert fixed[place].bits == pytest.approx(expected, abs=1e-3)
    assert len(fixed) == len(raw) and all(
        word.bits > 0 for word in fixed[: None if not window else 1]
    )


@pytest.mark.parametrize("gap", ["\n", "\r\n", "\t"])
def test_a_line_break_ends_a_word_as_a_space_does(tiny_gpt, gap):
    options = {"mode": "score", "leading_space": True}
    local, text = Local(tiny_gpt, boundary="corrected", **options), f"Avery told{gap}Casey{gap}to"
    raw, fixed = words_of(scored(Local(tiny_gpt, **options), text)), words_of(scored(local, text))
    assert fixed[1].bits == pytest.approx(words_of(scored(local))[1].bits, abs=1e-3)
    tokenizer = local.backend.checkpoint.tokenizer

    def boundary(before, ends):
        own = [t for t in range(len(tokenizer)) if tokenizer.decode([t])[0] in ends]
        following = log_probabilities(local, [1, *tokenizer(before).input_ids])[-1]
        return -following[[*own, 2]].logsumexp(0).item() / math.log(2)

    after = boundary(f" Avery told{gap}Casey", " \n\r\t")
    assert fixed[2].bits == pytest.approx(
        raw[2].bits + after - boundary(" Avery told", " "), abs=1e-3
    )
    for prompt, expected in ((text, {"corrections": ["line-breaks"]}), (TEXT, {})):
        request = Request("", prompt, [], kind="passage")
        assert local.backend.check_run([request], local.settings) == expected


def by_characters(folder):
    """Like multilingual BERT, its tokenizer takes each Chinese character for a word."""
    names = ["[PAD]", "[CLS]", "[SEP]", "[UNK]", "[MASK]", *"他昨天买了葡萄-.", "well", "known"]
    words = hf.BertTokenizer(vocab={name: number for number, name in enumerate(names)})
    model = save_model(folder, "bert", words=words)
    return Local(model, mode="score", masking="within-word")


def hidden_in_turn(local, text, sizes):
    """The bits of words that have so many tokens each."""
    tokenizer, first, found = local.backend.checkpoint.tokenizer, 1, []
    tokens = tokenizer(text).input_ids
    for size in sizes:
        end, nats = first + size, 0
        for place in range(first, end):
            seen = [*tokens[:place], *[tokenizer.mask_token_id] * (end - place), *tokens[end:]]
            nats -= log_probabilities(local, seen)[place, tokens[place]].item()
        found, first = [*found, nats / math.log(2)], end
    return pytest.approx(found, abs=1e-4)


def test_the_words_that_are_masked_are_the_words_that_are_reported(tmp_path):
    local = by_characters(tmp_path)
    for text, sizes in (("他 昨天 买 了 葡萄", [1, 2, 1, 1, 2]), ("well-known 葡萄.", [3, 3])):
        assert [w.bits for w in words_of(scored(local, text))] == hidden_in_turn(local, text, sizes)
    text, rows = "他 昨天 买 了", [[0, 4, {}], [5, 8, {}]]
    item = Item("0", text, [], None, {}, "passage", details={"words": rows})
    (response,) = local.ask([request_of(item, "0")])
    words = words_of(item.to_doc() | response)
    assert [word.bits for word in words] == hidden_in_turn(local, text, [3, 2])
    plain = replace(item, details={})
    assert request_key(item, 0, local.settings) != request_key(plain, 0, local.settings)


@pytest.mark.parametrize(
    ("text", "sizes"), [("他 昨天 买.", [1, 2, 1, 1]), ("他昨天买.", [1, 1, 1, 1, 1])]
)
def test_a_pairs_words_are_parted_by_spaces_where_it_has_them(tmp_path, text, sizes):
    local = by_characters(tmp_path)
    bits = iter(b for _, b in local.ask([""], [text, "了"], "pair")[0]["surprisals"][text])
    assert [sum(islice(bits, size)) for size in sizes] == hidden_in_turn(local, text, sizes)


@pytest.mark.parametrize(("family", "most"), [("roberta", 16), ("mpnet", 16), ("bert", 18)])
def test_a_text_one_token_too_long_is_an_error_among_answers(tmp_path, family, most):
    words = tokenizer("<s> $A </s>")
    sizes = {"vocab_size": len(words), "max_position_embeddings": 18, "pad_token_id": 1}
    config = hf.AutoConfig.for_model(family, **ARCHITECTURES["bert"] | sizes)
    hf.AutoModelForMaskedLM.from_config(config).save_pretrained(tmp_path)
    words.save_pretrained(tmp_path)
    texts = [" Casey" * (count - 2) for count in (4, most + 1, most)]
    short, long, full = Local(str(tmp_path), mode="score").ask(texts, [], "passage")
    assert f"exceed the model's {most}." in long["error"]
    assert (len(short["offsets"]), len(full["offsets"])) == (2, most - 2)


def test_masked_models_hide_the_rest_of_a_word_and_see_a_context(tmp_path):
    folder, pair = save_model(tmp_path, "bert"), ["Łucja left", "Mary left"]
    local = Local(folder, mode="score", masking="within-word")
    tokenizer = local.backend.checkpoint.tokenizer
    cut, expected = tokenizer(f"Who? {pair[0]}"), 0
    first = len(tokenizer("Who?").input_ids) - 1
    for place in range(first, len(cut.input_ids) - 1):
        hidden = [
            tokenizer.mask_token_id if n >= place and word == cut.word_ids()[place] else token
            for n, (token, word) in enumerate(zip(cut.input_ids, cut.word_ids(), strict=True))
        ]
        expected += log_probabilities(local, hidden)[place, cut.input_ids[place]].item()
    assert local.ask(["Who?"], pair, "pair")[0]["scores"][pair[0]] == pytest.approx(
        expected, abs=1e-3
    )
    usual = Local(folder, mode="score")
    assert abs(usual.ask(["Who?"], pair, "pair")[0]["scores"][pair[0]] - expected) > 0.01
    whole = sum(word.bits for word in words_of(scored(local, pair[0])))
    assert -whole * math.log(2) == pytest.approx(
        local.ask([""], pair, "pair")[0]["scores"][pair[0]]
    )
    assert "exceed" in scored(local, "word " * 600)["error"]


@pytest.mark.parametrize(
    "settings, message",
    [
        ({"window": 5000}, "Lower --window"),
        ({"window": 8, "stride": 8}, "must overlap"),
        ({"masking": "within-word"}, "not a masked model"),
    ],
)
def test_settings_that_cannot_apply_are_refused(tiny_gpt, settings, message):
    with pytest.raises(InputError, match=message):
        scored(Local(tiny_gpt, mode="score", **settings))


def test_regions_and_predictions_in_a_study(warm, tiny_gpt, tmp_path):
    (study := tmp_path / "regions.toml").write_text(REGIONS)
    run = probedeck.run(study, tiny_gpt, store=warm.store)
    assert run.summary()["backend"]["path"] == "trie"
    regions = run.frame("region")
    assert regions[:5].region_name.tolist() == ["start", "action", "gap", "end", "stop"]
    assert (regions[regions.region == 3].bits == 0).all()
    by_name = run.report("region_name", measure="bits")
    assert [row["factors"]["region_name"] for row in by_name] == regions[:5].region_name.tolist()
    told = warm("report", run.id, "--measure", "bits('gap', verb='told')").stdout
    assert "A region is empty in 4 records" in told
    assert "empty" not in warm("report", run.id, "--measure", "effect").stdout
    record = run.records().all()[0]
    assert record["prompt"].endswith("Mary to leave.")
    assert sum(part.bits for part in regions_of(record).values()) == pytest.approx(
        sum(bits_of(record))
    )
    ends = regions[regions.region == 4].pivot(index="who", columns="verb", values="bits")
    effect = ends.told - ends.promised
    (held,), (mean,) = run.report(), run.report(measure="effect")
    assert (held["items"], held["correct"]) == (4, (effect > 0).sum())
    assert (mean["n"], mean["mean"]) == (4, pytest.approx(effect.mean()))
    (contrast,) = run.report(where={"region": 4}, measure="bits", contrast="verb")
    assert (contrast["mean"], contrast["ci_low"]) == pytest.approx((mean["mean"], mean["ci_low"]))
    for form in ("jsonl", "csv"):
        warm("export", run.id, "--output", file := tmp_path / f"again.{form}")
        (again,) = probedeck.import_file(file, store=tmp_path / "other")
        assert again.frame("region").bits.sum() == pytest.approx(regions.bits.sum())


def test_the_surprisal_command_keeps_the_inputs_columns(warm, tiny_gpt, tmp_path):
    words = ['"Avery', "told", "NA", "", "=1+1", "-3"]
    rows = [f"{word}\t{1 + n // 3}\t00{n}\t-0.5\t{n}" for n, word in enumerate(words)]
    (file := tmp_path / "words.tsv").write_text("\n".join(["word\tStory\tCode\tz\tbits", *rows]))
    given = "surprisal", file, "--model", tiny_gpt, "--column", "word", "--join-by", "story"
    printed = [json.loads(line) for line in warm(*given).stdout.splitlines()]
    assert [row["word"] for row in printed] == words
    assert [row["position"] for row in printed] == [0, 1, 2] * 2
    assert [row["bits"] is None for row in printed] == [word == "" for word in words]
    kept = {"Story": 2, "Code": "004", "z": -0.5, "bits_input": 4}
    assert {name: printed[4][name] for name in kept} == kept
    table = list(
        csv.DictReader(
            io.StringIO(warm("export", "last", "--level", "word", "--format", "csv").stdout)
        )
    )
    assert [row["word"] for row in table] == [*words[:4], "'=1+1", "-3"]
    assert "has no regions" in warm.refuses("export", "last", "--level", "region")
    with pytest.raises(InputError, match="line 5: the text is empty"):
        probedeck.surprisal(file, tiny_gpt, column="word", store=warm.store)
    with pytest.raises(InputError, match="`window` is for passages"):
        probedeck.run("control", tiny_gpt, sample=2, window=8, store=warm.store)


def test_syntaxgym_formulas_are_translated_or_refused_at_the_place():
    ours = translate("[(2;%a%) - (*;%b%)] > 0 & [(1;%a%) = (1;%b%)]", 2, ["a", "b"])
    assert "bits(2, condition='a') - bits(condition='b')" in ours and " and " in ours
    for text, place in (("(3;%a%) > 0", 1), ("(1;%a%) > (1;%c%)", 14), ("(1;%a%) > open(x)", 10)):
        with pytest.raises(InputError) as caught:
            translate(text, 2, ["a", "b"])
        assert caught.value.place == place


def test_the_published_suites_and_paradigms_load_as_they_are():
    suites = load_study("syntaxgym", shared("surprisal/syntaxgym/suites"))
    items = list(suites.items())
    assert len({(item.factors["suite"], item.factors["item"]) for item in items}) == 842
    assert not any(" ," in item.prompt or "  " in item.prompt for item in items)
    one = {"suite": ["subordination"], "item": ["1"], "condition": ["sub_matrix"]}
    (bare,), (spaced,) = (suites.items(Selection(name, one)) for name in ("bare", "spaced"))
    assert spaced.prompt == bare.prompt.replace(",", " ,").replace(".", " .") != bare.prompt
    sample = [item.factors for item in suites.items(Selection(where={"suite": ["mvrr"]}, sample=3))]
    assert len(sample) == 12 and len({each["item"] for each in sample}) == 3
    blimp = load_study("blimp", shared("surprisal/blimp"))
    assert blimp.size() == 3000 and len(blimp.levels["uid"]) == 3


def test_distilgpt2_gives_the_published_region_surprisals():
    folder = shared("surprisal/syntaxgym")
    with (folder / "reference/distilgpt2_region_totals.csv").open() as file:
        published = list(csv.DictReader(file))
    suite = published[0]["suite"]
    study = load_study("syntaxgym", folder / f"suites/{suite}.json")
    items = list(study.items(Selection(where={"item": ["1", "2"]})))
    local = Local("distilbert/distilgpt2", mode="score", bos=study.bos)
    ours = {
        (suite, str(item.factors["item"]), item.factors["condition"], str(number)): part.bits
        for item, response in zip(
            items, local.ask([i.prompt for i in items], [], "passage"), strict=True
        )
        for number, part in enumerate(regions_of(item.to_doc() | response).values(), 1)
    }
    theirs = {tuple(row.values())[:4]: float(row["bits"]) for row in published}
    assert len(ours) >= 24 and ours == pytest.approx({key: theirs[key] for key in ours}, abs=1e-3)
