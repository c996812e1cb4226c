"""Models with random weights, for checking a machine without the network."""

from pathlib import Path

import tokenizers
import torch
import transformers

VOCABULARY = 4096
"""After the special tokens, the words are numbers, each the same as its token's id."""
_SPECIAL = {"pad_token": "<pad>", "eos_token": "</s>", "unk_token": "<unk>"}


def save_random(folder: Path, family: str, width: int, layers: int) -> None:
    """`family` is llama or t5."""
    words = [*_SPECIAL.values(), *map(str, range(len(_SPECIAL), VOCABULARY))]
    vocabulary = {word: token for token, word in enumerate(words)}
    core = tokenizers.Tokenizer(tokenizers.models.WordLevel(vocabulary, _SPECIAL["unk_token"]))
    core.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    transformers.PreTrainedTokenizerFast(tokenizer_object=core, **_SPECIAL).save_pretrained(folder)
    heads = max(4, width // 64)
    common = {"vocab_size": VOCABULARY, "pad_token_id": 0, "eos_token_id": 1}
    torch.manual_seed(0)
    if family == "t5":
        config = transformers.T5Config(
            d_model=width,
            d_ff=3 * width,
            num_layers=layers,
            num_heads=heads,
            decoder_start_token_id=0,
            **common,
        )
        model = transformers.T5ForConditionalGeneration(config)
    else:
        config = transformers.LlamaConfig(
            hidden_size=width,
            intermediate_size=3 * width,
            num_hidden_layers=layers,
            num_attention_heads=heads,
            num_key_value_heads=heads // 2,
            initializer_range=width**-0.5,  # So that a wrong mask moves the scores far.
            **common,
        )
        model = transformers.LlamaForCausalLM(config)
    model.save_pretrained(folder)
