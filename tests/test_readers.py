"""Corpora, prices, drafts and bundles, as people save them and pass them on."""

import bz2
import gzip
import io
import json
import lzma
import tarfile
import unicodedata
import zipfile
from contextlib import suppress

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from probedeck.console.cli import main, try_prompts
from probedeck.engine.backends.api.billing import Price, read_prices, user_prices_path
from probedeck.engine.papers import frequency
from probedeck.engine.services.unbundling import unbundle
from probedeck.errors import InputError
from probedeck.prompts.corpora.constituency.corpus import PARTS, read_corpus
from probedeck.prompts.corpora.constituency.grammar import Event
from probedeck.prompts.corpora.protoroles import read_rows
from probedeck.prompts.study.studyfile import load_study
from probedeck.store.store import Store
from support import ROOT, john, write_rows

SAVED = {
    "plain": str.encode,
    "notepad": lambda text: text.replace("\n", "\r\n").encode("utf-8-sig"),
    "powershell": lambda text: text.replace("\n", "\r\n").encode("utf-16"),
    "ansi": lambda text: text.encode("cp1252"),
    "old mac": lambda text: text.replace("\n", "\r").encode(),
    "converted twice": lambda text: text.replace("\n", "\r\r\n").encode(),
    "no last newline": lambda text: text.rstrip("\n").encode(),
}
every_saving = pytest.mark.parametrize("save", SAVED.values(), ids=SAVED)


def write(folder, files):
    for name, content in files.items():
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        (folder / name).write_bytes(content.encode() if isinstance(content, str) else content)
    return folder


def zipped(files):
    with zipfile.ZipFile(whole := io.BytesIO(), "w", zipfile.ZIP_DEFLATED) as archive:
        for name, content in files.items():
            archive.writestr(zipfile.ZipInfo(name), content, zipfile.ZIP_DEFLATED)
    return whole.getvalue()


def by_finder(files):
    forks = {"__MACOSX/my data/" + "/._".join(f"./{n}".rsplit("/", 1)): b"\0\5" for n in files}
    inside = {f"my data/{name}": content for name, content in files.items()}
    return zipped({"my data/": b"", "my data/.DS_Store": b"\0", **forks, **inside})


def by_powershell(files):
    return zipped({f"data/{name}".replace("/", "\\"): text for name, text in files.items()})


def damaged(good):
    """Any bytes, or a good file with any bytes in place of a stretch of it."""
    good = good.encode() if isinstance(good, str) else good
    noise = st.binary(max_size=8) | st.text('0123456789.\t\n"{}[]=e-', max_size=8).map(str.encode)
    return st.binary() | st.builds(
        lambda at, gap, new: good[:at] + new + good[at + gap :],
        st.integers(0, len(good)),
        st.sampled_from([0, 1, 5, len(good)]),
        noise,
    )


ROW = "dat\t1\t\t{} .\n"
PAIR = ("zoë lent a jar to the pilot", "zoë lent the pilot a jar")
LENT = Event("zoë", "lent", "lend", "a jar", "to", "the pilot")
DATIVE = "".join(map(ROW.format, PAIR))
FAVA = {f"{family}/{part}.tsv": DATIVE for family in ("dative", "spray_load") for part in PARTS}


@every_saving
@pytest.mark.parametrize("pack", [None, by_finder, by_powershell])
def test_fava_however_saved_and_packed(tmp_path, save, pack):
    files = {name: save(text) for name, text in (FAVA | {"verbs.tsv": "x\ty\nlent\tloan"}).items()}
    path = write(tmp_path, {"f.zip": pack(files)}) / "f.zip" if pack else write(tmp_path, files)
    loan = Event("zoë", "lent", "loan", "a jar", "to", "the pilot")
    assert read_corpus(path) == dict.fromkeys(PARTS, [loan] * 2)


@pytest.mark.parametrize(
    "row",
    [
        "dat\t1.0\t\t{} .\n",
        "dat;1.00E+00;;{}.;;\n;;;\n",
        '"dat","1","","{} ."\n',
        "dat\t1\tNA\t{} .\n",
        "dat 1E+00 {}\n",
    ],
)
def test_fava_after_a_spreadsheet(tmp_path, row):
    write(tmp_path, FAVA | {"dative/dev.tsv": "".join(map(row.format, PAIR))})
    assert read_corpus(tmp_path)["dev"] == [LENT] * 2


@pytest.mark.parametrize(
    "table", ['"past","lemma"\n"Lent","loan"', "lemma\tpast\tnote\n loan \t lent\tas in a bank"]
)
def test_the_table_of_verbs_beside_a_zip(tmp_path, table):
    write(tmp_path, {"f.zip": zipped(FAVA), "verbs.tsv": table})
    assert read_corpus(tmp_path / "f.zip")["dev"][0].lemma == "loan"


@pytest.mark.parametrize(
    ("files", "given_path", "message"),
    [
        ({"dative/dev.tsv": ""}, ".", "dev.tsv has 0 rows"),
        ({"dative/dev.tsv": "Title\n" + DATIVE}, ".", "line 1: expected .* not 'Title'"),
        ({"dative/dev.tsv": DATIVE.replace("\t\t", "\tok\t")}, ".", "line 1: expected"),
        ({"dative/dev.tsv": ROW.format(PAIR[0]) * 2}, ".", "order of rows"),
        ({"verbs.tsv": "past\tlemma\nlent\n"}, ".", "verbs.tsv, line 2"),
        ({"f.zip": zipped(FAVA)[:-30]}, "f.zip", "damaged or incomplete"),
        (
            {"f.zip": zipped(FAVA)[:50] + b"??" + zipped(FAVA)[52:]},
            "f.zip",
            "damaged or incomplete",
        ),
        ({}, "dative/dev.tsv", "one file of several"),
        ({}, "nowhere", "does not exist"),
    ],
)
def test_fava_is_refused_with_the_cause(tmp_path, files, given_path, message):
    with pytest.raises(InputError, match=message):
        read_corpus(write(tmp_path, FAVA | files) / given_path)


@settings(max_examples=60)
@given(text=damaged(DATIVE), verbs=damaged("lent\tlend\n"), archive=damaged(zipped(FAVA)))
def test_any_bytes_as_fava(tmp_path_factory, text, verbs, archive):
    for files, name in [
        (FAVA | {"dative/train.tsv": text}, "."),
        (FAVA | {"verbs.tsv": verbs}, "."),
        ({"f.zip": archive}, "f.zip"),
    ]:
        with suppress(InputError):
            read_corpus(write(tmp_path_factory.mktemp("fava"), files) / name)


def sentence(*words):
    tags = ["VERB" if word == "ran" else "X" for word in words]
    lines = [f"{i + 1}\t{w}\t{w}\t{tags[i]}\t_\t_\t0\tdep\t_\t_\n" for i, w in enumerate(words)]
    return "# a comment\n" + "".join(lines) + "\n"


# Sentences 1, 3, 5 and 7 are willed. The verb's place alternates, as it varies in a real text.
SENTENCES = [
    sentence(f"Zoë{n}", *(["ran", "off"] if n % 2 else ["then", "ran"])) for n in range(1, 9)
]
CONLLU = "".join(SENTENCES)
ROLES = json.dumps(
    {
        "data": {
            f"ewt-dev-{n}": {
                f"ewt-dev-{n}-semantics-pred-{3 - n % 2}%%ewt-dev-{n}-semantics-arg-1": {
                    "protoroles": {"volition": {"value": 1.5 if n % 2 else -1.5}}
                }
            }
            for n in range(1, 9)
        }
    }
)
UDS = {"en-ud-dev.conllu": CONLLU, "protoroles.json": ROLES}


def assert_uds(folder):
    examples = [each for row in read_rows(folder).rows.values() for each in row["examples"]]
    assert sorted((e["argument"], e["predicate"], e["answer"]) for e in examples) == [
        (f"Zoë{n}", "ran", "Yes" if n % 2 else "No") for n in range(1, 9)
    ]


@every_saving
def test_uds_however_saved(tmp_path, save):
    assert_uds(write(tmp_path, {name: save(text) for name, text in UDS.items()}))


@pytest.mark.parametrize(
    "files",
    [
        {"UD_English-r1.2/en-ud-dev.conllu": CONLLU, "protoroles/protoroles.json": ROLES},
        {"en-ud-dev (1).conllu.txt": CONLLU, "protoroles.zip": by_finder(UDS)},
        UDS | {"en-ud-dev copy.conllu": "", "._en-ud-test.conllu": b"\0\5"},
    ],
)
def test_uds_however_downloaded(tmp_path, files):
    assert_uds(write(tmp_path, files))


@pytest.mark.parametrize(
    ("files", "message"),
    [
        (UDS | {"en-ud-dev.conllu": sentence("One", "more", ".") + CONLLU}, "does not line up"),
        (UDS | {"en-ud-dev.conllu": "".join(SENTENCES[:5])}, "dev.conllu does not line up"),
        (UDS | {"protoroles.json": ROLES[:-9]}, "protoroles.json is damaged"),
        ({"en-ud-dev.conllu": CONLLU, "protoroles.zip": zipped(UDS)[:99]}, "damaged or"),
        ({"en-ud-dev.conllu": CONLLU}, "has no protoroles.json"),
        ({"en_ewt-ud-dev.conllu": CONLLU, "protoroles.json": ROLES}, "has no en-ud.*release 1.2"),
    ],
)
def test_uds_is_refused_with_the_cause(tmp_path, files, message):
    with pytest.raises(InputError, match=message):
        read_rows(write(tmp_path, files))


@settings(max_examples=60)
@given(conllu=damaged(CONLLU), roles=damaged(ROLES), archive=damaged(zipped(UDS)))
def test_any_bytes_as_uds(tmp_path_factory, conllu, roles, archive):
    for files in (
        UDS | {"en-ud-dev.conllu": conllu},
        UDS | {"protoroles.json": roles},
        {"en-ud-dev.conllu": CONLLU, "protoroles.zip": archive},
    ):
        with suppress(InputError):
            read_rows(write(tmp_path_factory.mktemp("uds"), files))


PROSE = "He promised Renée to come. It rained.\nShe told the mayor’s wife to wait.\n"
C4 = "".join(json.dumps({"text": line}, ensure_ascii=False) + "\n" for line in PROSE.splitlines())


def counted(folder, content):
    counts = frequency.count_control([write(folder, {"corpus": content}) / "corpus"])
    return counts["sentences"], counts["subject"], counts["object"]


@every_saving
@pytest.mark.parametrize("text", [PROSE, C4], ids=["prose", "c4"])
def test_frequency_however_saved(tmp_path, save, text):
    assert counted(tmp_path, save(text)) == (3, 1, 1)


@pytest.mark.parametrize(
    "content",
    [
        unicodedata.normalize("NFD", PROSE),
        json.dumps({"text": unicodedata.normalize("NFD", PROSE)}),
        PROSE.replace(" to ", "\n  to "),
        "A title\n\nhe promised renée to come\nshe told him to wait\n",
        PROSE.replace("It rained.", '\n\n\n\n{"quoted": "code"}'),
        C4.replace('{"', '{ "'),
        bz2.compress(PROSE.encode()),
        lzma.compress(C4.encode()),
        C4.replace("}", ', "score": NaN}').replace("rained", "rained \\ud83d"),
        b"".join(gzip.compress(line.encode("utf-8-sig")) for line in C4.splitlines(True)),
    ],
)
def test_frequency_however_typed(tmp_path, content):
    assert counted(tmp_path, content) == (3, 1, 1)


def test_frequency_across_the_cuts_in_a_long_line(tmp_path, monkeypatch):
    monkeypatch.setattr("probedeck.prompts.corpora.sentences.LONGEST_LINE", 29)
    assert counted(tmp_path, PROSE.replace("\n", " ") * 40) == (120, 40, 40)
    with pytest.raises(InputError, match="line 1: longer than the limit of 29"):
        counted(tmp_path, C4)


def tarred(text):
    with tarfile.open(fileobj=(whole := io.BytesIO()), mode="w:gz") as archive:
        member = tarfile.TarInfo("corpus.txt")
        member.size = len(text.encode())
        archive.addfile(member, io.BytesIO(text.encode()))
    return whole.getvalue()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (zipped({"a.txt": PROSE}), "Unpack it"),
        (tarred(PROSE), "Unpack it"),
        ("{\\rtf1 " + PROSE + "}", "plain text"),
        (gzip.compress(C4.encode())[:-12], "damaged or incomplete"),
        (json.dumps([{"text": PROSE}]), "line 1: .* object a line"),
        (json.dumps([{"text": PROSE}], indent=2), "line 1: .* object a line"),
        (C4[:-9], "line 2: expected JSON"),
        ("", "has no text"),
    ],
    ids=range(8),
)
def test_a_corpus_is_refused_with_the_cause(tmp_path, content, message):
    with pytest.raises(InputError, match=message):
        counted(tmp_path, content)


@settings(max_examples=60)
@given(
    content=st.one_of(
        map(damaged, [PROSE, C4, C4.encode("utf-16"), gzip.compress(C4.encode(), mtime=0)])
    )
)
def test_any_bytes_as_a_corpus(tmp_path_factory, content):
    with suppress(InputError):
        counted(tmp_path_factory.mktemp("corpus"), content)


PRICES = 'date = "2027-01"\n[prices]  # café\n"openai:gpt-4o" = { input = 0.5, output = 2 }\n'


def prices(folder, content, name="prices.toml"):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("XDG_CONFIG_HOME", str(folder))
        write(user_prices_path().parent, {name: content})
        return read_prices()


@every_saving
def test_prices_however_saved(tmp_path, save):
    assert prices(tmp_path, save(PRICES))["openai:gpt-4o"] == Price(0.5, 2, "2027-01")


@pytest.mark.parametrize(
    ("right", "wrong", "message"),
    [
        ("openai:", "", "line 3: .* as you do for a run"),
        ("openai:", "OpenAI: ", "as you do for a run"),
        ("0.5", "5e-7", "per million tokens"),
        ("0.5", "nan", "per million tokens"),
        ("0.5", "9" * 400, "per million tokens"),
        ("0.5", "true", "two bare numbers"),
        ("0.5", '"$0.50"', "two bare numbers"),
        ("2 }", "2, per = 1000 }", "per: unknown key"),
        ("[prices]", "", r"says \[prices\] above"),
        ("# café", '\ndate = "2027"', r"above \[prices\]"),
    ],
    ids=range(10),
)
def test_a_price_is_refused_with_the_cause(tmp_path, right, wrong, message):
    with pytest.raises(InputError, match=message):
        prices(tmp_path, PRICES.replace(right, wrong))


def test_prices_under_notepads_name_are_not_passed_over(tmp_path):
    with pytest.raises(InputError, match="Rename it"):
        prices(tmp_path, PRICES, "prices.toml.txt")


@given(content=damaged(PRICES))
def test_any_bytes_as_prices(tmp_path_factory, content):
    with suppress(InputError):
        assert all(
            p.cost(1, 1) >= 0 for p in prices(tmp_path_factory.mktemp("p"), content).values()
        )


@pytest.mark.parametrize("level", ["size", "Size", "size.", "\uff53ize"])
def test_levels_that_look_alike_are_pointed_out(tmp_path, level):
    text = (ROOT / "examples/pronouns.csv").read_text().replace("2,size", f"2,{level}", 1)
    path = write(tmp_path, {"items.csv": text}) / "items.csv"
    caveat = load_study(str(ROOT / "examples/pronouns.toml"), str(path)).data.caveat
    assert caveat is None if level == "size" else f"'size' and '{level}'" in caveat


@pytest.fixture
def drafted(tmp_path, john_study, monkeypatch, server):
    def read(content):
        texts = []
        monkeypatch.setattr(try_prompts, "robustness", lambda _, d, __: texts.append(d.prompt))
        monkeypatch.setattr(try_prompts, "show_table", lambda *_: None)
        draft = write(tmp_path, {"draft.txt": content}) / "draft.txt"
        words = ["variants", john_study(), "--model", "openai:m", "--draft", draft]
        words += ["--base-url", server.url, "--store", tmp_path / "store"]
        main(list(map(str, words)))
        return texts

    return read


@every_saving
def test_a_draft_however_saved(drafted, save):
    assert drafted(save("Zoë {{ n }}\n\nAnswer: \n")) == ["Zoë {{ n }}\n\nAnswer: "]


def test_a_draft_in_rich_text_is_not_sent(drafted, capsys):
    assert drafted("{\\rtf1\\ansi Who leaves?}") == [] and "plain text" in capsys.readouterr().err


@pytest.fixture(scope="module")
def members(tmp_path_factory):
    folder = tmp_path_factory.mktemp("members")
    store = ["--store", str(folder / "store")]
    main(
        [
            "import",
            str(write_rows(folder / "a.jsonl", [john(id="a"), john("Mary", id="b")])),
            *store,
        ]
    )
    main(["bundle", "last", "--output", str(folder / "runs.zip"), *store])
    with zipfile.ZipFile(folder / "runs.zip") as archive:
        return {name: archive.read(name) for name in archive.namelist()}


@pytest.mark.parametrize(
    "passed_on",
    [
        lambda files: {"b": by_finder(files)},
        lambda files: {"b": by_powershell(files)},
        lambda files: {"b": zipped({n: SAVED["notepad"](c.decode()) for n, c in files.items()})},
        lambda files: {f"b/{name}": content for name, content in files.items()},
        lambda files: {f"b/runs/{name}": content for name, content in files.items()},
    ],
)
def test_a_bundle_however_passed_on(tmp_path, store, members, passed_on):
    (run,) = unbundle(store, write(tmp_path, passed_on(members)) / "b")
    assert [record["output"] for record in run.table("records").after()] == ["John", "Mary"]


@pytest.mark.parametrize(
    ("passed_on", "message"),
    [
        (lambda files: gzip.compress(zipped(files)), "is gzipped. Unpack it"),
        (lambda files: zipped(files)[:-40], "not a whole probedeck bundle"),
        (lambda files: zipped({n: c.partition(b"\n")[0] for n, c in files.items()}), "not a whole"),
        (
            lambda files: zipped({n: c * (1 + ("records" in n)) for n, c in files.items()}),
            "records.jsonl has 4 lines, and was written with 2",
        ),
        (
            lambda files: zipped(files).replace(b"PK\1\2\x14\3\x14\0\0", b"PK\1\2\x14\3\x14\0\1"),
            "password",
        ),
        (lambda files: files["probedeck-bundle.json"], "not a zip file. Give the zip, or the"),
        (lambda files: by_finder({"runs.zip": zipped(files)}), "another zip file"),
        (lambda files: zipped({f"{c}/{n}": files[n] for n in files for c in "ab"}), "2 bundles"),
        (lambda _: zipped(FAVA), "has no probedeck-bundle.json"),
    ],
)
def test_a_bundle_is_refused_with_the_cause(tmp_path, store, members, passed_on, message):
    with pytest.raises(InputError, match=message):
        unbundle(store, write(tmp_path, {"b": passed_on(members)}) / "b")
    assert not store.runs()


def test_a_bundle_from_before_lines_were_counted(tmp_path, store, members):
    manifest = json.loads(members["probedeck-bundle.json"])
    del manifest["runs"][0]["lines"]
    manifest["format"] = 1
    older = zipped(members | {"probedeck-bundle.json": json.dumps(manifest)})
    (run,) = unbundle(store, write(tmp_path, {"b": older}) / "b")
    assert len(run.table("records")) == 2


def test_an_unzipped_bundle_reads_nothing_outside_its_folder(tmp_path, members):
    (records,) = write(tmp_path / "b", members).glob("*/records.jsonl")
    records.symlink_to(records.rename(tmp_path / "private.jsonl"))
    with pytest.raises(InputError, match="not a whole"):
        unbundle(Store(tmp_path / "store"), tmp_path / "b")
