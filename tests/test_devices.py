"""Several devices: side by side, a split run, a spread model, and what fits."""

import errno
import fcntl
import json
import os
import signal
from types import SimpleNamespace

import psutil
import pytest
import torch
import transformers as hf
from hypothesis import given
from hypothesis import strategies as st

from probedeck.engine.backends.devices import Device, devices
from probedeck.engine.backends.local.model import hardware
from probedeck.engine.core.device_choice import HIDDEN, parse_places
from probedeck.engine.process.client import Engine
from probedeck.engine.services import doctor
from probedeck.engine.services.forecast import places_for
from probedeck.errors import InputError
from probedeck.store.store import Store
from support import JOHN, SLOW, assert_same_scores, make_both_answer, underway, until
from tiny import Local, save_model, tokenizer


@pytest.mark.parametrize(
    ("text", "places"),
    [
        ("auto", ["auto"]),
        ("cuda", ["cuda:0"]),
        ("cuda:0,1", ["cuda:0", "cuda:1"]),
        ("CUDA:2, cuda:0", ["cuda:2", "cuda:0"]),
        ("ray:0-2", ["ray:0", "ray:1", "ray:2"]),
        ("cuda:0+1,2+3", ["cuda:0+cuda:1", "cuda:2+cuda:3"]),
        ("cuda:0-1+cpu", ["cuda:0+cuda:1+cpu"]),
    ],
)
def test_devices_as_people_type_them(text, places):
    assert list(map(str, parse_places(text))) == places


@pytest.mark.parametrize(
    "text", ["", "gpu", "0", "cuda:1-0", "cuda,cuda:0", "cuda:0,cpu", "cpu+cuda", "ray:0-999"]
)
def test_devices_that_make_no_sense(text):
    with pytest.raises(InputError, match="Cannot use --device"):
        parse_places(text)


@given(st.lists(st.sampled_from(["cuda", "cpu", "ray", "auto", ":", ",", "+", "-", "0", "1", "2"])))
def test_any_device_text_is_refused_or_reads_back_the_same(parts):
    try:
        places = parse_places("".join(parts))
    except InputError:
        return
    assert parse_places(",".join(map(str, places))) == places


def test_two_shells_names_for_one_gpu_are_one_device():
    def hardware_of(device, visible):
        return parse_places(device)[0].physical({"CUDA_VISIBLE_DEVICES": visible})

    assert str(hardware_of("cuda:1", "4,6")) == str(hardware_of("cuda", "6")) == "cuda:6"
    assert hardware_of("cuda:0+1", "4,6").overlaps(hardware_of("cuda", "6"))
    assert str(hardware_of("auto", "")) == "cpu"
    # A finetune is shown the GPU of this name, so it must not be one that its shell hides.
    assert str(hardware_of("cuda", "")).startswith(HIDDEN)


def workers(cli):
    return {each["device"]: each["pid"] for each in Engine(Store(cli.store)).status()["workers"]}


@pytest.mark.slow
def test_a_split_run_survives_a_lost_worker_and_jobs_run_one_on_each_device(cli, warm, tiny_gpt):
    command = ("run", "control", "--model", tiny_gpt, *SLOW)
    first, second, third = (
        cli.json(*command, "--device", device, "--detach") for device in ("cpu:0", "cpu:1", "cpu:0")
    )
    underway(cli, first), underway(cli, second)
    pids = workers(cli)
    assert [run["status"] for run in cli.json("runs")] == ["running", "running", "queued"]
    for run in (third, second, first):
        cli("cancel", run["id"])

    frozen, steady = (psutil.Process(pids[device]) for device in ("cpu:0", "cpu:1"))
    steady.suspend(), frozen.suspend()
    split = cli.json(*command, "--sample", 600, "--device", "cpu:0,1", "--detach")
    frozen.resume()
    make_both_answer(cli, split, steady, frozen)
    frozen.kill()
    ended = cli.json("wait", split["id"])
    assert (
        ended["completed"] == 600
        and "cpu:0: The model's process was killed" in ended["warnings"][0]
    )
    whole = warm.json(*command, "--sample", 600, "--batch-size", 128)
    assert_same_scores(cli.records(split), warm.records(whole))

    doomed = cli.json(*command, "--device", "cpu:0,1", "--detach")
    until(lambda: len(workers(cli)) == 2 and cli.records(doomed))
    for pid in workers(cli).values():
        os.kill(pid, signal.SIGKILL)
    assert cli.json("wait", doomed["id"], status=1)["status"] == "interrupted"


@pytest.mark.slow
def test_a_model_that_cannot_fit_is_refused_without_its_weights(warm, tmp_path):
    sizes = {"hidden_size": 32768, "intermediate_size": 131072, "num_hidden_layers": 80}
    hf.LlamaConfig(**sizes, vocab_size=512).save_pretrained(tmp_path)
    tokenizer().save_pretrained(tmp_path)
    layer = 4 * 32768**2 + 3 * 32768 * 131072 + 2 * 32768
    rows = warm.json("fit", tmp_path)
    assert {(row["parameters"], *row["devices"]) for row in rows} == {(80 * layer + 1025 * 32768,)}
    refusal = warm.refuses("run", "control", "--sample", 1, "--model", tmp_path, status=1)
    assert "5120.1 GiB" in refusal and "probedeck fit" in refusal
    save_model(tmp_path / "small")
    assert "cpu" in json.dumps(warm.json("fit", tmp_path / "small")[0]["devices"])


def test_the_fewest_gpus_that_hold_a_model():
    found = [Device(n, "", free, 99) for n, free in (("cuda:0", 8), ("cuda:1", 20), ("cpu", 30))]
    assert places_for(15, found, True) == ["cuda:1", "cpu"]
    assert places_for(25, found, True) == ["cuda:1+cuda:0", "cpu"]
    assert places_for(50, found, True) == ["cuda:1+cuda:0+cpu"]
    assert places_for(50, found, False) == places_for(60, found, True) == []


def test_a_spread_model_gets_only_the_chosen_devices(monkeypatch):
    monkeypatch.setattr(hardware, "free_memory", {"cuda:1": 100, "cuda:3": 200, "cpu": 50}.get)
    assert hardware.placement("cuda:1+cuda:3+cpu")["max_memory"] == {1: 90, 3: 180, "cpu": 45}


@pytest.mark.parametrize("family", ["llama", "t5"])
def test_a_model_that_accelerate_has_laid_out_answers_the_same(tmp_path, monkeypatch, family):
    """The disk stands in for a second GPU: accelerate moves each layer by the same hooks."""
    model, prompts = save_model(tmp_path / "model", family), [JOHN, JOHN + " Mary", "Who came?"]
    whole = Local(model)
    room = {"cpu": int(0.95 * whole.backend.path.model.get_memory_footprint())}
    layout = {"device_map": "auto", "max_memory": room, "offload_folder": tmp_path / "disk"}
    monkeypatch.setattr(hardware, "placement", lambda device: layout)
    spread = Local(model)
    assert set(spread.backend.path.model.hf_device_map.values()) == {"cpu", "disk"}
    assert spread.backend.path.name == whole.backend.path.name != "plain"
    assert spread.ask(prompts) == whole.ask(prompts)
    for one, other in zip(*(m.ask(prompts, mode="score") for m in (spread, whole)), strict=True):
        assert one["scores"] == pytest.approx(other["scores"], abs=1e-4)


def test_gpus_are_numbered_as_cuda_visible_devices_says(tmp_path, monkeypatch):
    tool = tmp_path / "nvidia-smi"
    tool.write_text(
        "#!/bin/sh\necho '0, GPU-a, One, 1024, 2048'\necho '1, GPU-b, Two, 512, 4096'\n"
    )
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert [device.name for device in devices()] == ["cpu"]  # As every ordinary test finds it.
    for visible in ("1", "GPU-b", "1,7,0", "1,-1,0"):  # CUDA stops at a name that it lacks.
        monkeypatch.setenv("CUDA_VISIBLE_DEVICES", visible)
        gpu, cpu = devices()
        assert (str(gpu), cpu.name) == ("cuda:0  Two, 0.5 of 4.0 GiB free", "cpu")


@pytest.mark.parametrize("memory", ["[N/A]", "[Not Supported]"])
def test_a_gpu_with_unified_memory_has_the_cpus_and_it_counts_once(tmp_path, monkeypatch, memory):
    tool = tmp_path / "nvidia-smi"
    tool.write_text(f"#!/bin/sh\necho '0, GPU-a, GB10, {memory}, {memory}'\n")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES", raising=False)
    gpu, cpu = found = devices()
    assert (gpu.name, gpu.free, gpu.total) == ("cuda:0", cpu.free, cpu.total)
    assert places_for(cpu.free, found, may_spread=True) == ["cuda:0", "cpu"]
    assert places_for(cpu.free + 1, found, may_spread=True) == []


def test_cached_files_do_not_count_against_unified_memory(monkeypatch):
    monkeypatch.setattr(torch.cuda, "is_available", lambda: True)
    monkeypatch.setattr(torch.cuda, "mem_get_info", lambda _: (1, 2))
    for unified in (0, 1):
        properties = SimpleNamespace(is_integrated=unified)
        monkeypatch.setattr(torch.cuda, "get_device_properties", lambda _, own=properties: own)
        assert (hardware.free_memory("cuda:0") > 1) == unified


def test_a_slice_of_a_divided_gpu_is_listed_with_its_own_memory(tmp_path, monkeypatch):
    slices = "".join(
        f"<mig_device><index>{n}</index><fb_memory_usage><total>{total} MiB</total>"
        "<free>9216 MiB</free></fb_memory_usage></mig_device>"
        for n, total in enumerate((40960, 10240))
    )
    tool = tmp_path / "nvidia-smi"
    tool.write_text(f"""#!/bin/sh
case $1 in
-L) echo 'GPU 0: A100 (UUID: GPU-a)
  MIG 3g.40gb     Device  0: (UUID: MIG-b)
  MIG 1g.10gb     Device  1: (UUID: MIG-c)';;
-q) echo '<log><gpu><uuid>GPU-a</uuid><mig_devices>{slices}</mig_devices></gpu></log>';;
*) echo '0, GPU-a, A100, [N/A], [N/A]';;
esac
""")
    tool.chmod(0o755)
    monkeypatch.setenv("PATH", str(tmp_path))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "MIG-c")
    assert str(devices()[0]) == "cuda:0  A100 MIG 1g.10gb, 9.0 of 10.0 GiB free"
    monkeypatch.delenv("CUDA_VISIBLE_DEVICES")
    assert [device.name for device in devices()] == ["cpu"]


@pytest.mark.parametrize("refuses", [True, False])
def test_the_doctor_finds_a_disk_that_cannot_lock(store, monkeypatch, refuses):
    def flock(*_):
        if refuses:
            raise OSError(errno.ENOSYS, "Function not implemented")

    assert "problem" not in {check.status for check in doctor._store(store)}
    monkeypatch.setattr(fcntl, "flock", flock)
    (problem,) = (check for check in doctor._store(store) if check.status == "problem")
    assert "cannot be locked" in problem.detail
