import zipfile
from itertools import product
from statistics import fmean

import pytest
from hypothesis import given
from hypothesis import strategies as st
from nltk.translate.bleu_score import sentence_bleu
from rapidfuzz.distance import Levenshtein

from probedeck.engine.analysis import freetext
from probedeck.engine.core.recipe import Recipe
from probedeck.engine.core.settings import Settings
from probedeck.engine.core.spec import RunSpec
from probedeck.engine.core.textmetrics import restore, unigram_bleu
from probedeck.engine.measures.observations import Observation
from probedeck.engine.papers.constituency import conditions, describe_training
from probedeck.engine.runs.results import Row
from probedeck.prompts.corpora.constituency.corpus import lemma_of, read_corpus
from probedeck.prompts.corpora.constituency.grammar import (
    BASE,
    COMPLEX,
    FRAMES,
    OTHER_FRAME,
    Event,
    Rewrite,
)
from probedeck.prompts.corpora.constituency.splits import (
    EVALUATION_SPLITS,
    Condition,
    examples,
    read_rows,
)
from probedeck.prompts.study.studyfile import load_study
from support import shared

MARA = Event("mara", "lent", "lend", "a jar of honey", "to", "the pilot")
OMAR = Event("omar", "heaped", "heap", "wet straw", "onto", "the cart")
FORMS = {
    "DO": """mara lent the pilot a jar of honey.
        it was mara who lent the pilot a jar of honey.
        it was a jar of honey that mara lent the pilot.
        it was the pilot that mara lent a jar of honey.
        they lent the pilot a jar of honey.
        mara lent the pilot that.
        mara lent them a jar of honey.
        who lent the pilot a jar of honey?
        what did mara lend the pilot?
        who did mara lend a jar of honey?""",
    "PO": """mara lent a jar of honey to the pilot.
        it was mara who lent a jar of honey to the pilot.
        it was a jar of honey that mara lent to the pilot.
        it was the pilot that mara lent a jar of honey to.
        they lent a jar of honey to the pilot.
        mara lent that to the pilot.
        mara lent a jar of honey to them.
        who lent a jar of honey to the pilot?
        what did mara lend to the pilot?
        who did mara lend a jar of honey to?""",
    "LOC": """omar heaped wet straw onto the cart.
        it was omar who heaped wet straw onto the cart.
        it was wet straw that omar heaped onto the cart.
        it was the cart that omar heaped wet straw onto.
        they heaped wet straw onto the cart.
        omar heaped that onto the cart.
        omar heaped wet straw onto them.
        who heaped wet straw onto the cart?
        what did omar heap onto the cart?
        what did omar heap wet straw onto?""",
    "IN": """omar heaped the cart with wet straw.
        it was omar who heaped the cart with wet straw.
        it was wet straw that omar heaped the cart with.
        it was the cart that omar heaped with wet straw.
        they heaped the cart with wet straw.
        omar heaped the cart with that.
        omar heaped them with wet straw.
        who heaped the cart with wet straw?
        what did omar heap the cart with?
        what did omar heap with wet straw?""",
}


@pytest.fixture(scope="module", params=["lexicon", "fava"])
def source(request):
    return shared("constituency") if request.param == "fava" else None


@pytest.fixture(scope="module")
def fava():
    return read_corpus(shared("constituency"))


@pytest.mark.parametrize("frame", FRAMES)
def test_the_forty_forms(frame):
    event = MARA if frame in MARA.frames else OMAR
    assert [event.say(frame, form) for form in (BASE, *COMPLEX)] == [
        line.strip() for line in FORMS[frame].splitlines()
    ]


@given(
    st.sampled_from([MARA, OMAR]), *[st.sampled_from(FRAMES), st.sampled_from([BASE, *COMPLEX])] * 2
)
def test_only_the_studys_transformations_exist(event, frame, form, new_frame, new_form):
    alternates = new_frame == OTHER_FRAME[frame] and form == new_form
    if frame in event.frames and (alternates or (frame == new_frame and form == BASE != new_form)):
        rewrite = Rewrite(event, frame, form, new_frame, new_form)
        assert (rewrite.number < 4) == alternates and rewrite.source != rewrite.target
        if alternates:
            assert Rewrite(event, new_frame, form, frame, form).target == rewrite.source
    else:
        with pytest.raises(ValueError, match="not a transformation"):
            Rewrite(event, frame, form, new_frame, new_form)


def test_table_1(fava):
    def sizes(condition):
        return [
            len(examples(fava, condition, s))
            for s in ("train", "validation", "novel-words", "observed-words")
        ]

    assert sizes(Condition("DO")) == sizes(Condition("PO")) == [4268, 153, 3 * 225, 3 * 90]
    assert sizes(Condition("LOC")) == sizes(Condition("IN")) == [5668, 612, 3 * 585, 3 * 90]
    assert sizes(Condition(None, "observed"))[0] == 8208
    tests = examples(fava, Condition(None, "observed"), "novel-words")
    assert sum(row["factors"]["pseudopartitive"] for row in tests) == 112


@pytest.mark.parametrize(("target", "head_words"), list(product(FRAMES, (False, True))))
def test_the_invariants(source, target, head_words):
    corpus, prefix = read_corpus(source), f"transformation:{FRAMES.index(target)} "
    novel, observed = (
        examples(corpus, Condition(target, kind, head_words), "train")
        for kind in ("novel", "observed")
    )
    held = {
        s: examples(corpus, Condition(target, "novel", head_words), s) for s in EVALUATION_SPLITS
    }
    evaluation = [row for rows in held.values() for row in rows]

    def forms(rows):
        return {(row["factors"]["test"], row["factors"]["role"]) for row in rows}

    def verbs(rows):
        return {row["factors"]["verb"] for row in rows}

    assert forms(row for row in novel if row["input"].startswith(prefix)) == {BASE}
    assert forms(row for row in observed if row["input"].startswith(prefix)) == {BASE, *COMPLEX}
    assert {int(row["input"].split()[0][15:]) for row in novel} >= {
        FRAMES.index(target),
        *range(4, 13),
    }
    for frame in (target, OTHER_FRAME[target]):
        assert forms(row for row in novel if row["factors"]["target"] == frame) >= set(COMPLEX)
    assert {row["input"] for row in novel + observed}.isdisjoint(row["input"] for row in evaluation)
    assert verbs(novel).isdisjoint(verbs(held["validation"] + held["novel-words"]))
    assert verbs(held["observed-words"]) <= verbs(novel)
    outputs = {}
    for row in observed + evaluation:
        assert (
            outputs.setdefault(row["input"], row["target"])
            == row["target"]
            != row["input"].partition(" ")[2]
        )


def test_restoring_a_gold_head_word_target_gives_the_full_one(source):
    corpus, everything = read_corpus(source), Condition(None, "observed", True)
    reduced = [row for split in EVALUATION_SPLITS for row in examples(corpus, everything, split)]
    for short, full in zip(reduced, read_rows(source).rows.values(), strict=True):
        assert short["input"] == full["head_input"]
        assert restore(short["target"], full["phrases"]) == full["reference"]
    assert MARA.heads_only().say("PO") == "mara lent jar to pilot."


def test_fava_as_a_zip_without_its_table_of_verbs(fava, tmp_path):
    with zipfile.ZipFile(tmp_path / "fava.zip", "w") as archive:
        for path in shared("constituency").glob("*_*.tsv"):
            archive.write(path, "verb_classes_public/" + "/".join(path.name.rsplit("_", 1)))
    assert read_corpus(tmp_path / "fava.zip") == fava
    assert list(map(lemma_of, ["hurried", "tipped", "piled", "poured", "sent"])) == [
        "hurry",
        "tip",
        "pile",
        "pour",
        "send",
    ]


def test_the_specifications_worked_example_and_copy_baseline(fava):
    pair = MARA.say("PO"), MARA.say("DO")
    assert (Levenshtein.distance(*pair), round(unigram_bleu(*pair), 2)) == (23, 66.67)
    assert freetext.meteor(pair[1], pair[1]) == pytest.approx(100 * (1 - 0.5 / 8**3))
    for test, expected in {
        "cleft": (10.39, 78.30),
        "proform": (15.44, 52.29),
        "wh": (10.39, 68.87),
    }.items():
        by_target = [
            [
                (r["input"].partition(" ")[2], r["target"])
                for r in examples(fava, Condition(t), "novel-words")
                if r["factors"]["test"] == test
            ]
            for t in FRAMES
        ]
        means = [
            fmean(fmean(f(*pair) for pair in own) for own in by_target)
            for f in (Levenshtein.distance, unigram_bleu)
        ]
        assert means == pytest.approx(expected, abs=0.006)


@pytest.mark.filterwarnings("ignore::UserWarning")
@given(*[st.lists(st.sampled_from("abcde"), min_size=1, max_size=8)] * 2)
def test_bleu_against_nltk(made, wanted):
    assert unigram_bleu(" ".join(made), " ".join(wanted)) == pytest.approx(
        100 * sentence_bleu([wanted], made, (1,))
    )


def test_meteor_matches_stems_and_says_whether_it_has_synonyms():
    assert freetext.meteor("the dogs", "the dog") == pytest.approx(100 * (1 - 0.5 / 8))
    assert (
        (freetext.meteor("couch", "sofa") > 0)
        == freetext.has_wordnet()
        != ("WordNet is" in freetext.note())
    )


def prediction(output, rewrite=Rewrite(MARA, "PO", BASE, "DO", BASE), **factors):  # noqa: B008
    doc = {"options": [], "prompt": rewrite.input, "gold": rewrite.target, "factors": factors}
    doc |= {"details": {"source": rewrite.source, "phrases": rewrite.phrases}}
    return Row(doc | {"first_reading": {"answer": output}})


def test_kinds_of_error():
    for output, kinds in {
        MARA.say("DO"): [],
        MARA.say("PO"): ["copied", "stray-preposition"],
        "mara lent the pilot a jar.": ["boundary"],
        "mara gave the pilot a jar of honey.": [],
        "mara lent lent the pilot a jar of honey.": ["repetition"],
    }.items():
        assert freetext.error_kinds(prediction(output)) == kinds
    clefting = Rewrite(MARA, "DO", BASE, "DO", COMPLEX[0])
    locative = prediction(
        "omar heaped wet straw into the cart.", Rewrite(OMAR, "IN", BASE, "LOC", BASE), target="LOC"
    )
    rows = [prediction("mara lent it.", clefting), locative, prediction(None)]
    scores = freetext.metrics([Observation(None, None, row.doc, row, "", 1) for row in rows])
    assert (
        scores["errors"]["first_word_copied"]
        == scores["errors"]["preposition_blind_exact_match"]
        == 1
    )
    assert scores["exact_match"] == 0 and scores["edit_distance"] > len(MARA.say("DO")) / 3


@pytest.mark.parametrize(
    ("changes", "chat", "ending"),
    [
        ({"seed": 2, "accumulation": 2, "save_steps": 5}, "auto", ""),
        ({}, "off", ", chat off"),
        ({"warmup_steps": 0, "schedule": "linear"}, "auto", ", warmup_steps 0, schedule linear"),
    ],
)
def test_the_tables_keep_apart_finetunes_that_trained_differently(changes, chat, ending):
    recipe = Recipe.of(changes, {"warmup_steps": 100, "max_length": 100})
    spec = RunSpec("constituency", Settings("gpt2", chat=chat))
    assert describe_training(spec, recipe) == f"5 epochs, lr 3e-05, batch 32{ending}"


def test_the_command_and_the_grid(cli):
    rows = cli.lines(
        "splits",
        "constituency",
        "--target",
        "IN",
        "--inputs",
        "novel",
        "--head-words",
        "--split",
        "validation",
    )
    assert (
        len(rows) == 135
        and set(rows[0]) == {"input", "target", "factors"}
        and " the " not in rows[0]["target"]
    )
    assert "--target" in cli.refuses("splits", "constituency", "--split", "train")
    assert "FAVA" in cli.refuses(
        "splits", "constituency", "--target", "DO", "--split", "train", "--data", "."
    )
    assert len(conditions(FRAMES, ["novel", "observed"], [False, True])) == 10
    assert "model-written" in load_study("constituency").data.caveat
