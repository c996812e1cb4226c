"""Real architectures with few random weights, and a tokenizer trained on the control study."""

from functools import cache

import torch
import transformers as hf
from tokenizers import Tokenizer, decoders, models, pre_tokenizers, processors, trainers

from probedeck.engine.backends.local.backend import LocalBackend
from probedeck.engine.core.backend import Channel, Request
from probedeck.engine.core.settings import Settings
from probedeck.prompts.selection import Selection
from probedeck.prompts.study.studyfile import load_study

CHAT = (
    "{{ bos_token }}{% for m in messages %}[{{ m.role }}]\n{{ m.content }}\n{% endfor %}"
    "[assistant]{{ '\\n' }}"
)
_DECODER = {"hidden_size": 32, "intermediate_size": 64, "num_hidden_layers": 2}
_DECODER |= {"num_attention_heads": 4, "num_key_value_heads": 2, "initializer_range": 0.3}
_GPT = {"n_embd": 32, "n_layer": 2, "n_head": 4, "initializer_range": 0.3}
_BART = {
    f"{side}_{key}": value
    for side in ("encoder", "decoder")
    for key, value in (("layers", 1), ("attention_heads", 4), ("ffn_dim", 128))
}
ARCHITECTURES = {
    "gpt2": _GPT,
    "gptj": _GPT | {"rotary_dim": 4},
    "gpt_neo": {
        "hidden_size": 32,
        "num_layers": 2,
        "num_heads": 4,
        "window_size": 24,
        "attention_types": [[["global", "local"], 1]],
        "initializer_range": 0.3,
    },
    "llama": _DECODER,
    "qwen2": _DECODER,
    "mistral": _DECODER | {"sliding_window": 24},
    "bloom": {"hidden_size": 32, "n_layer": 2, "n_head": 4, "initializer_range": 0.3},
    "t5": {
        "d_model": 32,
        "d_kv": 8,
        "d_ff": 64,
        "num_layers": 2,
        "num_heads": 4,
        "decoder_start_token_id": 0,
        "feed_forward_proj": "gated-gelu",
    },
    "bart": _BART | {"d_model": 64, "init_std": 0.3, "decoder_start_token_id": 2},
    "bert": {key: value for key, value in _DECODER.items() if key != "num_key_value_heads"},
}


@cache
def _trained(split_words):
    texts = [
        item.prompt + " " + item.gold for item in load_study("control").items(Selection(sample=200))
    ]
    core = Tokenizer(models.BPE())
    core.pre_tokenizer = pre_tokenizers.ByteLevel(add_prefix_space=False, use_regex=split_words)
    core.decoder = decoders.ByteLevel()
    trainer = trainers.BpeTrainer(
        vocab_size=420 if split_words else 262,
        special_tokens=["<pad>", "<s>", "</s>", "<mask>"],
        initial_alphabet=pre_tokenizers.ByteLevel.alphabet(),
    )
    core.train_from_iterator(texts if split_words else [": J", ": J", ": "], trainer)
    return core.to_str()


def tokenizer(wrap="$A", chat=None, split_words=True):
    core = Tokenizer.from_str(_trained(split_words))
    core.post_processor = processors.TemplateProcessing(
        wrap, special_tokens=[("<s>", 1), ("</s>", 2)]
    )
    specials = {
        "pad_token": "<pad>",
        "bos_token": "<s>",
        "eos_token": "</s>",
        "mask_token": "<mask>",
    }
    return hf.PreTrainedTokenizerFast(tokenizer_object=core, chat_template=chat, **specials)


def save_model(folder, family="gpt2", seed=0, words=None, **changes):
    wrap = {"t5": "$A </s>", "bart": "<s> $A </s>", "bert": "<s> $A </s>"}.get(family, "$A")
    words = words or tokenizer(wrap)
    ids = {"vocab_size": len(words), "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    config = hf.AutoConfig.for_model(family, **ARCHITECTURES[family] | ids | changes)
    torch.manual_seed(seed)
    kind = hf.AutoModelForSeq2SeqLM if config.is_encoder_decoder else hf.AutoModelForCausalLM
    (hf.AutoModelForMaskedLM if family == "bert" else kind).from_config(config).save_pretrained(
        folder
    )
    words.save_pretrained(folder)
    return str(folder)


class Local:
    """The local backend in this process, with the events that it would send."""

    def __init__(self, model, **settings):
        self.events = []
        self.settings = Settings(model, **{"max_new_tokens": 4} | settings)
        self.backend = LocalBackend(Channel(self.events.append))
        self.identity = self.backend.identify(self.settings)
        self.backend.load(self.settings)

    def ask(self, prompts, options=("John", "Mary"), kind="choice", **changes):
        requests = [
            each
            if isinstance(each, Request)
            else Request(str(n), each, list(options), kind=kind, seed=n)
            for n, each in enumerate(prompts)
        ]
        settings = Settings(**vars(self.settings) | changes)
        pairs = [
            pair for batch in self.backend.answer(requests, settings) for pair in batch.items()
        ]
        assert len(pairs) == len(dict(pairs)) == len(requests)
        return [dict(pairs)[request.key] for request in requests]

    @property
    def warnings(self):
        return [event["warning"] for event in self.events if "warning" in event]

    @property
    def facts(self):
        return {k: v for event in self.events for k, v in event.get("facts", {}).items()}
