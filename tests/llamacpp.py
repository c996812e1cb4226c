"""A real llama.cpp server on loopback, for a Llama-shaped model with a byte-level tokenizer.

python tests/llamacpp.py FOLDER FILE.gguf converts a model that `save_pretrained` wrote.
"""

import json
import socket
import subprocess
import sys
import urllib.request
from contextlib import contextmanager
from pathlib import Path

import gguf
from safetensors.torch import load_file

from support import until


def write_gguf(folder, path, splitter="gpt-2"):
    """In fp32, so that any gap to the original is the server's or ours."""
    folder = Path(folder)
    config = json.loads((folder / "config.json").read_text())
    heads, shared_heads = config["num_attention_heads"], config["num_key_value_heads"]
    writer = gguf.GGUFWriter(path, "llama")
    writer.add_context_length(config["max_position_embeddings"])
    writer.add_embedding_length(config["hidden_size"])
    writer.add_block_count(config["num_hidden_layers"])
    writer.add_feed_forward_length(config["intermediate_size"])
    writer.add_head_count(heads)
    writer.add_head_count_kv(shared_heads)
    writer.add_layer_norm_rms_eps(config["rms_norm_eps"])
    writer.add_rope_freq_base(config.get("rope_parameters", config)["rope_theta"])
    _add_tokenizer(writer, folder, config, splitter)
    names = gguf.get_tensor_name_map(gguf.MODEL_ARCH.LLAMA, config["num_hidden_layers"])
    for name, weights in load_file(folder / "model.safetensors").items():
        if count := {"q_proj": heads, "k_proj": shared_heads}.get(name.split(".")[-2]):
            # llama.cpp rotates neighbouring dimensions, and transformers the two halves.
            weights = weights.unflatten(0, (count, 2, -1)).transpose(1, 2).flatten(0, 2)
        writer.add_tensor(names.get_name(name, (".weight",)), weights.float().numpy())
    writer.write_header_to_file()
    writer.write_kv_data_to_file()
    writer.write_tensors_to_file()
    writer.close()
    return path


def _add_tokenizer(writer, folder, config, splitter):
    tokenizer = json.loads((folder / "tokenizer.json").read_text())
    ids = tokenizer["model"]["vocab"] | {t["content"]: t["id"] for t in tokenizer["added_tokens"]}
    tokens, kinds = sorted(ids, key=ids.get), gguf.TokenType
    added = {
        each["content"]: kinds.CONTROL if each["special"] else kinds.USER_DEFINED
        for each in tokenizer["added_tokens"]
    }
    writer.add_tokenizer_model("gpt2")
    writer.add_tokenizer_pre(splitter)
    writer.add_token_list(tokens)
    writer.add_token_types([added.get(token, kinds.NORMAL) for token in tokens])
    merges = tokenizer["model"]["merges"]
    writer.add_token_merges([each if isinstance(each, str) else " ".join(each) for each in merges])
    writer.add_bos_token_id(config["bos_token_id"])
    writer.add_eos_token_id(config["eos_token_id"])
    writer.add_add_bos_token(False)
    if (template := folder / "chat_template.jinja").exists():
        writer.add_chat_template(template.read_text())
    elif text := json.loads((folder / "tokenizer_config.json").read_text()).get("chat_template"):
        writer.add_chat_template(text)


@contextmanager
def serving(model, *options):
    """The address of a server of `model`, which is stopped afterwards."""
    with socket.socket() as free:
        free.bind(("127.0.0.1", 0))
        port = free.getsockname()[1]
    exact = ("--cache-type-k", "f32", "--cache-type-v", "f32", "--flash-attn", "off")
    where = ("--host", "127.0.0.1", "--port", port, "--offline", "--threads", 1)
    command = map(str, ("llama-server", "--model", model, *where, *exact, *options))
    process = subprocess.Popen(list(command), stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL)

    def is_ready():
        assert process.poll() is None, "llama-server has stopped"
        try:
            return urllib.request.urlopen(f"http://127.0.0.1:{port}/health").status == 200
        except OSError:
            return False

    try:
        until(is_ready)
        yield f"http://127.0.0.1:{port}/v1"
    finally:
        process.kill()
        process.wait()


if __name__ == "__main__":
    write_gguf(*sys.argv[1:])
