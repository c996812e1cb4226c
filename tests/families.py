"""A tiny random model of each family in the manual's table, with a chat template of its shape.

Each template is written anew from the family's published format. Beside it stands, spelt out, the
text that must come before an answer, so that no test learns that from the code under test."""

import io
import json
from dataclasses import dataclass, field

import sentencepiece
import torch
import transformers as hf

from tiny import ARCHITECTURES, tokenizer

WINDOW = 24
"""Every sliding window, attention chunk and original context here has this many tokens."""


@dataclass(frozen=True)
class Chat:
    template: str
    before_answer: str
    """With thinking off, and {} for the user's words."""
    specials: tuple[str, ...]
    """The first ends the assistant's turn."""
    gap: str = ""


def _turns(turn, header, start=""):
    return (
        f"{start}{{% for m in messages %}}{turn}{{% endfor %}}"
        f"{{% if add_generation_prompt %}}{header}{{% endif %}}"
    )


_BOS, _NEWLINE = "{{ bos_token }}", "{{ '\\n' }}"


def _llama(start, end, turn_end):
    return Chat(
        _turns(
            f"{start}{{{{ m.role }}}}{end}\n\n{{{{ m.content }}}}{turn_end}",
            f"{start}assistant{end}\n\n",
            _BOS,
        ),
        f"<s>{start}user{end}\n\n{{}}{turn_end}{start}assistant{end}\n\n",
        (turn_end, start, end),
    )


_EMPTY_THOUGHT = "<think>\n\n</think>\n\n"
_CHATML_TURN = "<|im_start|>{{ m.role }}\n{{ m.content }}<|im_end|>\n"
_CHATML_HEADER = "<|im_start|>assistant\n"
CHATML = Chat(
    _turns(_CHATML_TURN, _CHATML_HEADER),
    "<|im_start|>user\n{}<|im_end|>\n" + _CHATML_HEADER,
    ("<|im_end|>", "<|im_start|>"),
)


def _reasoning(header):
    empty = f"{{% if m.role == 'assistant' %}}{_EMPTY_THOUGHT}{{% endif %}}"
    return Chat(
        _turns(
            _CHATML_TURN.replace("{{ m.content", empty + "{{ m.content"), _CHATML_HEADER + header
        ),
        CHATML.before_answer + _EMPTY_THOUGHT,
        (*CHATML.specials, "<think>", "</think>"),
    )


_IF_OFF = f"{{% if enable_thinking is false %}}{_EMPTY_THOUGHT}"
QWEN3 = _reasoning(_IF_OFF + "{% endif %}")
QWEN3_5 = _reasoning(_IF_OFF + "{% else %}<think>\n{% endif %}")
ALWAYS_THINKS = Chat(
    _turns(_CHATML_TURN, _CHATML_HEADER + "<think>\n"), QWEN3.before_answer, QWEN3.specials
)
SMOLLM3 = Chat(
    "{% set system = messages[0].content if messages[0].role == 'system' else '' %}"
    "{% set quiet = '/no_think' in system or enable_thinking is false and '/think' not in system %}"
    "{% set skip = '<think>\n\n</think>\n' if quiet else '' %}"
    + _turns(
        _CHATML_TURN.replace("{{ m.content", "{{ skip if m.role == 'assistant' }}{{ m.content"),
        _CHATML_HEADER + "{{ skip }}",
    ),
    CHATML.before_answer + "<think>\n\n</think>\n",
    QWEN3.specials,
)
GEMMA = Chat(
    _turns(
        "{% if m.role == 'system' %}{{ raise_exception('System role not supported') }}{% endif %}"
        "<start_of_turn>{{ m.role | replace('assistant', 'model') }}\n{{ m.content }}"
        "<end_of_turn>\n",
        "<start_of_turn>model\n",
        _BOS,
    ),
    "<s><start_of_turn>user\n{}<end_of_turn>\n<start_of_turn>model\n",
    ("<end_of_turn>", "<start_of_turn>"),
)
MISTRAL = Chat(
    _turns(
        "{% if m.role == 'user' %}[INST] {{ m.content }}[/INST]"
        "{% else %} {{ m.content }}{{ eos_token }}{% endif %}",
        "",
        _BOS,
    ),
    "<s>[INST] {}[/INST]",
    ("</s>", "[INST]", "[/INST]"),
    gap=" ",
)
PHI3 = Chat(
    _turns("<|{{ m.role }}|>\n{{ m.content }}<|end|>\n", "<|assistant|>\n"),
    "<|user|>\n{}<|end|>\n<|assistant|>\n",
    ("<|end|>", "<|user|>", "<|assistant|>"),
)
HARMONY = Chat(
    _turns(
        "<|start|>{{ m.role }}{% if m.role == 'assistant' %}<|channel|>final{% endif %}"
        "<|message|>{{ m.content }}{{ '<|return|>' if m.role == 'assistant' else '<|end|>' }}",
        "<|start|>assistant",
        "<|start|>{{ strftime_now('%d') }}{{ (reasoning_effort or 'medium')[0] }}<|end|>",
    ),
    "<|start|>26m<|end|><|start|>user<|message|>{}<|end|><|start|>assistant"
    "<|channel|>final<|message|>",
    ("<|return|>", "<|start|>", "<|end|>", "<|message|>", "<|channel|>"),
)


def _thinker(reply, header, before_answer, *marks, start=""):
    """In ChatML's frame. `reply` writes a finished reply, and `header` begins a new one."""
    content = f"{{% if m.role == 'assistant' %}}{reply}{{% else %}}{{{{ m.content }}}}{{% endif %}}"
    turns = _turns(_CHATML_TURN.replace("{{ m.content }}", content), _CHATML_HEADER + header, start)
    return Chat(turns, start + CHATML.before_answer + before_answer, (*CHATML.specials, *marks))


def _if_thought(before, after, otherwise=""):
    thought = f"{before}{{{{ m.reasoning_content }}}}{after}"
    return f"{{% if m.reasoning_content %}}{thought}{{% else %}}{otherwise}{{% endif %}}"


_SAID, _AFTER_THOUGHT = "{{ m.content }}", "{{ m.content.split('</think>')[-1] }}"
ONLY_MENTIONS = _thinker(_AFTER_THOUGHT, "", "", "<think>", "</think>")
MAY_THINK = _thinker(_if_thought("<muse>", "</muse>") + _SAID, "", "", "<muse>", "</muse>")
OWN_MARKS = _thinker(
    _if_thought("<|MULL|>", "<|DONE|>") + "<|SAY|>" + _SAID + "<|SAID|>",
    "<|MULL|>",
    "<|MULL|><|DONE|><|SAY|>",
    *("<|MULL|>", "<|DONE|>", "<|SAY|>", "<|SAID|>"),
)
IN_WORDS = _thinker(
    _if_thought("", "\n[MY VERDICT]\n") + _SAID, "Let me see:\n", "Let me see:\n\n[MY VERDICT]\n"
)
CLOSES_ALONE = _thinker(_if_thought("<x:idea>", "</x:idea>", "</x:idea>") + _SAID, "", "</x:idea>")
FORGETS = _thinker(
    "{{ m.content.split('</ponder>')[-1] }}", "<ponder>\n", "<ponder>\n\n</ponder>\n\n"
)
TOLD_TO_THINK = _thinker(
    "{% if m.content is string %}{{ m.content }}{% else %}"
    "[PLAN]{{ m.content[0].thinking }}[/PLAN]{{ m.content[1].text }}{% endif %}",
    "",
    "[PLAN][/PLAN]",
    start="Use [PLAN].",
)
EMPTY_UNLESS_ON = _thinker(
    "<|SAY|>" + _SAID,
    "{% if not enable_thinking %}<|MULL|><|DONE|>{% endif %}",
    "<|MULL|><|DONE|><|SAY|>",
)
NEVER_CLOSES = _thinker(_SAID, "<|MULL|>", "")
OLMO = Chat(
    _turns(
        "<|{{ m.role }}|>\n{{ m.content }}{{ eos_token if m.role == 'assistant' }}" + _NEWLINE,
        "<|assistant|>\n",
        _BOS,
    ),
    "<s><|user|>\n{}\n<|assistant|>\n",
    ("</s>", "<|user|>", "<|assistant|>"),
)


@dataclass(frozen=True)
class Family:
    model_type: str
    config: dict
    chat: Chat | None = None
    wrapper: dict = field(default_factory=dict)
    """For a multimodal model, the rest of its configuration. `config` is then the text's."""


_DECODER = ARCHITECTURES["llama"] | {"head_dim": 8, "max_position_embeddings": 256}
_SLIDING = _DECODER | {"sliding_window": WINDOW}
_ALTERNATING = _SLIDING | {"layer_types": ["sliding_attention", "full_attention"]}
_GEMMA = _ALTERNATING | {"query_pre_attn_scalar": 4, "tie_word_embeddings": False}
_EXPERTS = {"num_local_experts": 4, "num_experts_per_tok": 2}
_MULTIMODAL_ROPE = {"rope_type": "default", "rope_theta": 1e4, "mrope_section": [2, 1, 1]}
_VISION = {"hidden_size": 16, "intermediate_size": 16, "num_hidden_layers": 1}
_VISION |= {"num_attention_heads": 2, "image_size": 28, "patch_size": 14}
_QWEN_VISION = {"depth": 1, "hidden_size": 16, "intermediate_size": 16, "num_heads": 2}
_QWEN_VISION |= {"out_hidden_size": 32, "patch_size": 2}
_LONG_ROPE = {"rope_type": "longrope", "rope_theta": 1e4, "factor": 4.0}
_LONG_ROPE |= {"short_factor": [1.0] * 4, "long_factor": [4.0] * 4}
_LLAMA3_ROPE = {"rope_type": "llama3", "rope_theta": 1e4, "factor": 8.0, "low_freq_factor": 1.0}
_LLAMA3_ROPE |= {"high_freq_factor": 4.0}
_ORIGINAL = {"original_max_position_embeddings": WINDOW}

FAMILIES = {
    **{
        name: Family(kind, ARCHITECTURES[kind])
        for name, kind in {
            "GPT-2": "gpt2",
            "GPT-J": "gptj",
            "GPT-Neo": "gpt_neo",
            "BLOOM": "bloom",
        }.items()
    },
    "Pythia": Family(
        "gpt_neox", {k: v for k, v in ARCHITECTURES["llama"].items() if "key_value" not in k}
    ),
    "Llama 3": Family(
        "llama",
        _DECODER | {"rope_parameters": _LLAMA3_ROPE | _ORIGINAL},
        _llama("<|start_header_id|>", "<|end_header_id|>", "<|eot_id|>"),
    ),
    "Llama 4": Family(
        "llama4",
        _DECODER
        | {"num_local_experts": 2, "intermediate_size_mlp": 64, "no_rope_layers": [1, 0]}
        | {"attention_chunk_size": WINDOW, "floor_scale": 2 * WINDOW, "attn_scale": 1.0},
        _llama("<|header_start|>", "<|header_end|>", "<|eot|>"),
        {"vision_config": _VISION},
    ),
    "SmolLM3": Family("smollm3", _DECODER | {"no_rope_layers": [1, 0]}, SMOLLM3),
    "Qwen 2": Family("qwen2", _DECODER, CHATML),
    "Qwen 2.5 VL": Family(
        "qwen2_5_vl",
        _DECODER | {"rope_parameters": _MULTIMODAL_ROPE},
        CHATML,
        {"vision_config": _QWEN_VISION},
    ),
    "Qwen 3": Family("qwen3", _DECODER, QWEN3),
    "Qwen 3 MoE": Family(
        "qwen3_moe",
        _DECODER | {"num_experts": 4, "num_experts_per_tok": 2, "moe_intermediate_size": 16},
        ALWAYS_THINKS,
    ),
    "Qwen 3 VL": Family(
        "qwen3_vl",
        _DECODER | {"rope_parameters": _MULTIMODAL_ROPE},
        CHATML,
        {"vision_config": _QWEN_VISION | {"deepstack_visual_indexes": []}},
    ),
    "Qwen 3.5": Family(
        "qwen3_5",
        _DECODER
        | {"layer_types": ["linear_attention", "full_attention"]}
        | {f"linear_{part}_head_dim": 8 for part in ("key", "value")}
        | {f"linear_num_{part}_heads": 2 for part in ("key", "value")},
        QWEN3_5,
        {"vision_config": _QWEN_VISION},
    ),
    "Gemma 2": Family(
        "gemma2", _GEMMA | {"attn_logit_softcapping": 2.0, "final_logit_softcapping": 9.0}, GEMMA
    ),
    "Gemma 3": Family(
        "gemma3", _GEMMA, GEMMA, {"vision_config": _VISION, "tie_word_embeddings": False}
    ),
    "Mistral": Family("mistral", _SLIDING, MISTRAL),
    "Mistral 3": Family(
        "mistral3",
        _SLIDING | {"model_type": "mistral"},
        MISTRAL,
        {"vision_config": _VISION | {"model_type": "pixtral"}, "tie_word_embeddings": False},
    ),
    "Mixtral": Family("mixtral", _DECODER | _EXPERTS, MISTRAL),
    "Phi-3": Family(
        "phi3", _DECODER | _ORIGINAL | {"rope_parameters": _LONG_ROPE | _ORIGINAL}, PHI3
    ),
    "gpt-oss": Family("gpt_oss", _ALTERNATING | _EXPERTS, HARMONY),
    "OLMo 2": Family("olmo2", _DECODER, OLMO),
    "OLMo 3": Family("olmo3", _ALTERNATING, CHATML),
    "Falcon-H1": Family(
        "falcon_h1",
        _DECODER
        | {"mamba_d_ssm": 32, "mamba_n_heads": 4, "mamba_d_state": 4, "mamba_chunk_size": 8},
        CHATML,
    ),
    "T5": Family("t5", ARCHITECTURES["t5"]),
    "BART": Family("bart", ARCHITECTURES["bart"]),
    "Marian": Family("marian", ARCHITECTURES["bart"] | {"decoder_start_token_id": 0}),
}


def chat_tokenizer(chat):
    words = tokenizer(chat=chat.template)
    words.add_tokens(list(chat.specials), special_tokens=True)
    words.add_tokens(["user", "assistant", "model", "final"])  # Keeps prompts within the window.
    return words


def _marian_tokenizer(folder):
    """As in the real ones, each language has its own way of cutting words."""
    folder.mkdir(exist_ok=True)
    text = "Avery told Casey to come. Who was by a zebra or a zoo? Answer: 0123456789"
    vocabulary = dict.fromkeys(["<pad>", "<unk>", "</s>"])
    for side, kind in (("source", "char"), ("target", "word")):
        model = io.BytesIO()
        sentencepiece.SentencePieceTrainer.train(
            sentence_iterator=iter([text, text.replace("?", "").replace(".", "")]),
            model_writer=model,
            model_type=kind,
            vocab_size=60,
            hard_vocab_limit=False,
            minloglevel=2,
        )
        (folder / f"{side}.spm").write_bytes(model.getvalue())
        pieces = sentencepiece.SentencePieceProcessor(model_proto=model.getvalue())
        vocabulary |= dict.fromkeys(map(pieces.id_to_piece, range(len(pieces))))
    (folder / "vocab.json").write_text(json.dumps({piece: n for n, piece in enumerate(vocabulary)}))
    return hf.MarianTokenizer(
        *(str(folder / f) for f in ("source.spm", "target.spm", "vocab.json"))
    )


def save_family(folder, name, chat=None, **changes):
    """Returns the model and its tokenizer, as they were before saving."""
    family = FAMILIES[name]
    if chat := chat or family.chat:
        words = chat_tokenizer(chat)
    elif name == "Marian":
        words = _marian_tokenizer(folder)
    else:
        words = tokenizer({"T5": "$A </s>", "BART": "<s> $A </s>"}.get(name, "$A"))
    ids = {"vocab_size": len(words), "pad_token_id": 0, "bos_token_id": 1, "eos_token_id": 2}
    text = family.config | ids | changes
    config = hf.AutoConfig.for_model(
        family.model_type, **(family.wrapper | {"text_config": text} if family.wrapper else text)
    )
    kind = hf.AutoModelForSeq2SeqLM if config.is_encoder_decoder else hf.AutoModelForCausalLM
    kind = hf.AutoModelForImageTextToText if family.wrapper else kind
    torch.manual_seed(0)
    model = kind.from_config(config, attn_implementation="eager").eval()
    if family.wrapper:  # Some wrappers start their weights so small that every token is as likely.
        for weight in model.parameters():
            if weight.ndim > 1:
                torch.nn.init.normal_(weight, std=0.3)
    model.save_pretrained(folder)
    words.save_pretrained(folder)
    return model, words
