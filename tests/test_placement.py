"""Every tensor is on the device where CUDA would need it, tried on pretended GPUs."""

import pytest
import torch

from families import save_family
from pretended import pretended_gpus
from probedeck.engine.backends.local.fast import attention
from probedeck.engine.core.backend import Request
from probedeck.errors import DeviceError, InputError
from support import JOHN
from tiny import Local, save_model

PROMPTS = ["Who came?", "Who came by?", "Who left?", JOHN * 2, JOHN * 2 + " Why?"]


def test_the_pretence_refuses_what_cuda_refuses():
    with pretended_gpus():
        here, there, other = (torch.ones(2, device=d) for d in ("cpu", "cuda:1", "cuda:0"))
        assert str((there[torch.tensor([0])] * torch.tensor(2)).device) == "cuda:1"
        assert (here.to(there) + there).cpu().tolist() == [2, 2]
        for mistake in (
            lambda: here + there,
            lambda: torch.cat([there, other]),
            lambda: there.index_select(0, torch.tensor([0])),
            lambda: there[other.long()],
            there.numpy,
        ):
            with pytest.raises(RuntimeError, match=r"one device|on the CPU"):
                mistake()


def everything(local):
    """Scores, greedy text, samples and the view of a prompt."""
    request = Request("", PROMPTS[0], ["John", "Mary"])
    numbers = [v for each in local.ask(PROMPTS, mode="score") for v in each["scores"].values()]
    numbers += [p for _, p in local.backend.inspect([request] * 2, local.settings)["top"]]
    written = local.ask(PROMPTS) + local.ask(PROMPTS, temperature=1.0)
    written += local.ask(PROMPTS, temperature=1.0)
    return local.backend.path.name, numbers, [w["output"] for w in written]


@pytest.mark.parametrize(
    ("name", "device", "fast"),
    [
        ("GPT-Neo", "cuda:1", True),
        ("Llama 3", "cuda:1", False),
        ("Llama 3", "cuda:0+cuda:1", True),
        ("Gemma 3", "cuda:0+cuda:1", True),
        ("Falcon-H1", "cuda:1", True),
        ("T5", "cuda:1", False),
        ("T5", "cuda:0+cuda:1", True),
    ],
)
@pytest.mark.usefixtures("short_prefixes_count")
def test_one_gpu_or_two_give_the_results_of_the_cpu(tmp_path, name, device, fast):
    save_family(tmp_path, name)
    path, numbers, texts = everything(Local(str(tmp_path), fast=fast))
    with pretended_gpus():
        local = Local(str(tmp_path), fast=fast, device=device, dtype="fp32")
        places = {str(each.device) for each in local.backend.path.model.parameters()}
        assert places == set(device.split("+")) and not local.backend.path.model.use_kernels
        assert everything(local) == (path, pytest.approx(numbers, abs=1e-3), texts)


def test_a_masked_model_in_the_gpus_own_precision(tmp_path):
    model, pair = save_model(tmp_path, "bert"), ["Avery told Casey.", "Avery told to Casey."]
    (expected,) = Local(model, mode="score").ask([""], pair, "pair")
    with pretended_gpus():
        local = Local(model, mode="score", device="cuda:1")
        assert local.backend.path.model.dtype == torch.float16
        (found,) = local.ask([""], pair, "pair")
    assert found["scores"] == pytest.approx(expected["scores"], abs=0.2)


def test_a_gpu_that_is_absent_or_full_is_refused(tiny_gpt):
    with pretended_gpus(count=1, free=1000):
        with pytest.raises(InputError, match="no device cuda:1"):
            Local(tiny_gpt, device="cuda:1")
        with pytest.raises(DeviceError, match="probedeck fit"):
            Local(tiny_gpt, device="cuda:0")


def test_cudas_attention_kernel_is_given_the_shapes_that_it_takes():
    query, key, mask = (
        torch.empty(s, device="meta") for s in [(2, 3, 5, 8), (2, 3, 32, 8), (2, 1, 1, 32)]
    )
    output, weight = attention._fused(query, key, key, mask, attention.Rule(1.0))
    assert (output.shape, weight.shape) == (query.shape, query.shape[:3])
