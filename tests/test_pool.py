"""The pool of keys, the attention that reads it, and what a decoding step asks of the host."""

import random

import numpy
import pytest
import torch
from torch.overrides import TorchFunctionMode
from torch.utils._python_dispatch import TorchDispatchMode
from torch.utils._pytree import tree_leaves, tree_map

from families import save_family
from pretended import pretended_gpus
from probedeck.engine.backends.local.fast import attention, triepath
from probedeck.engine.backends.local.fast.pool import Pool
from probedeck.engine.backends.local.fast.reading import read
from probedeck.engine.backends.local.inference.decoding import Generation, Writing
from probedeck.engine.backends.local.tokens.encoding import Encoded
from probedeck.engine.core.backend import Request
from tiny import Local

pytestmark = pytest.mark.usefixtures("short_prefixes_count")


class OneLayer:
    """Its logits are its attention's output. Tokens have no context but through that."""

    device = "cpu"

    def __init__(self, rule):
        self.rule, self.computed = rule, 0
        self.table = torch.randn(200, 3, 8, 4, generator=torch.Generator().manual_seed(0))

    def logits(self, tokens, attend, wanted):
        self.computed += len(tokens)
        parts = self.table[attend.positions, tokens].split([4, 2, 2], 1)
        return attend(0, *parts, self.rule).output.flatten(1)[wanted]

    def alone(self, text):
        query, key, value = self.table[range(len(text)), text].transpose(0, 1).split([4, 2, 2])
        behind = torch.arange(len(text))[:, None] - torch.arange(len(text))
        seen = (behind >= 0) & (behind < (self.rule.window or len(text)))
        found = torch.nn.functional.scaled_dot_product_attention(
            query, key, value, seen, scale=self.rule.scale, enable_gqa=True
        )
        return found.transpose(0, 1).flatten(1)


@pytest.mark.parametrize("window", [None, 3, 25])
@pytest.mark.parametrize("limit", [0, 150, 10_000])
def test_any_tree_of_texts_attends_as_each_text_would_alone(window, limit):
    chance, model, pool = random.Random(limit), OneLayer(attention.Rule(0.7, None, window)), Pool()
    pool.limit, known, leases = limit, [[]], []
    for _ in range(25):
        texts = []
        for _ in range(chance.choice([1, 4, 12])):
            base = chance.choice(known[-12:])[: chance.choice([0, 5, 30, 120, 120])]
            known.append(base + chance.choices(range(3), k=chance.choice([not base, 1, 3, 40])))
            texts.append((known[-1], min(len(known[-1]), chance.choice([1, 1, 4, 200]))))
        logits, rows, slots = read(model, pool, texts)
        for (text, count), own in zip(texts, rows, strict=True):
            assert torch.allclose(logits[own], model.alone(text)[-count:], atol=1e-5)
        leases = [*leases[-2:], (texts[0][0], pool.lease(slots[0]))]
        for text, lease in leases:
            assert pool.follow(text, []) == lease.slots.tolist()


def test_the_ends_of_the_texts_that_were_used_longest_ago_give_way():
    model, pool = OneLayer(attention.Rule(1.0)), Pool()
    pool.limit, (old, used, new) = 25, ([token] * 10 for token in range(3))
    for text in used, old, used, new:
        read(model, pool, [(text, 1)])
    assert [len(pool.follow(text, [])) for text in (old, used, new)] == [5, 10, 10]
    assert (len(pool), model.computed) == (25, 31)
    lease = pool.lease(pool.follow(old, []))
    assert not numpy.isin(pool.take(25), lease.slots).any()


def test_a_gpus_free_memory_decides_how_many_replies_are_written_at_once(tiny_gpt):
    def most_at_once(free, **settings):
        with pretended_gpus(free=free):
            local, counts = Local(tiny_gpt, device="cuda:0", dtype="fp32", **settings), []
            local.backend.path.model.lm_head.register_forward_hook(
                lambda _, __, logits: counts.append(logits.shape[1])
            )
            assert all("output" in each for each in local.ask([*map(str, range(300))]))
        return max(counts)

    assert 128 < most_at_once(50 << 20) < most_at_once(1 << 30) == 300
    assert [most_at_once(1 << 30, batch_size=n) for n in (100, 128, 200)] == [100, 128, 200]


def test_the_room_that_replies_took_is_given_back_when_they_end(tiny_gpt, monkeypatch):
    monkeypatch.setattr(triepath, "WORTH_SHEDDING", 0)
    local = Local(tiny_gpt, max_new_tokens=20)
    local.backend.path.pool.limit = 300
    local.ask(["Who left?"])
    assert 0 < (kept := local.backend.path.pool).capacity <= 300
    local.ask([f"{n} came" for n in range(60)])
    assert kept.capacity > 600 and local.backend.path.pool.capacity == 0
    assert local.backend.path.pool.limit == 300


class Transfers(TorchFunctionMode):
    """Calls that carry numbers between the host and a device."""

    NAMES = ("tolist", "item", "numpy", "cpu", "__bool__", "__int__", "__index__", "__float__")

    def __init__(self):
        super().__init__()
        self.names = []

    def __torch_function__(self, function, _, args=(), kwargs=None):
        if function.__name__ in (*self.NAMES, "tensor", "as_tensor", "nonzero"):
            self.names.append(function.__name__)
        return function(*args, **kwargs or {})


class Recording(TorchDispatchMode):
    """Replays as a captured graph does: the same operations on the same tensors, with no Python."""

    def __init__(self):
        super().__init__()
        self.calls = []

    def __torch_dispatch__(self, operation, _, args=(), kwargs=None):
        result = operation(*args, **kwargs or {})
        self.calls.append((operation, (args, kwargs or {}), result))
        return result

    def replay(self):
        anew = {}
        for operation, given, result in self.calls:
            args, kwargs = tree_map(lambda each: anew.get(id(each), each), given)
            pairs = zip(tree_leaves(result), tree_leaves(operation(*args, **kwargs)), strict=True)
            anew.update((id(old), new) for old, new in pairs if torch.is_tensor(old))


@pytest.mark.parametrize(("name", "temperature"), [("Llama 3", 0.0), ("Gemma 2", 1.0)])
@torch.inference_mode()
def test_a_step_goes_to_the_host_once_and_can_be_replayed(tmp_path, monkeypatch, name, temperature):
    monkeypatch.setattr(attention, "_reads_in_place", lambda _: False)  # As on a GPU.
    save_family(tmp_path, name)
    path, writing = Local(str(tmp_path)).backend.path, Writing(12, temperature)
    path.model.generation_config.eos_token_id = []
    prompts = [Encoded(Request("", "", [], seed=n), "", [9] * 30 + [n] * n) for n in range(5, 9)]
    expected = path.write(prompts, writing)
    decoder = path.decoder(writing)
    decoder.begin([*map(Generation, prompts)])
    decoder.step()
    with Transfers() as transfers, Recording() as recording:
        decoder.step()
    assert transfers.names == ["tolist"]
    waiting = {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape}
    assert not [each for each, *_ in recording.calls if waiting & set(each.tags)]
    order = [expected[prompts.index(each.prompt)] for each in decoder.writing]
    for step in range(3, 12):
        recording.replay()
        assert decoder._tokens.tolist() == [each.tokens[step] for each in order]
