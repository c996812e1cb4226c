"""The reasons for a model not loading that its user can mend."""

import json
import os
import pickle
import traceback
from collections.abc import Iterator
from contextlib import contextmanager

import transformers
from huggingface_hub.errors import StrictDataclassError
from safetensors import SafetensorError

from probedeck.engine.backends.local.model.hardware import is_out_of_memory
from probedeck.errors import DeviceError, InputError, ProbedeckError

_BAD_FILES = (
    *(OSError, EOFError, UnicodeError, json.JSONDecodeError, pickle.UnpicklingError),
    *(SafetensorError, StrictDataclassError),
)
_BAD_FILE_WORDS = {
    "`model_type` key": "its config.json names no model_type",
    "mismatched_sizes": "its weights do not have the sizes that its config.json gives",
    "PytorchStreamReader": "a file of weights is damaged",
    "instantiate the backend tokenizer": "it has no tokenizer files that can be read",
}


@contextmanager
def explaining(model: str) -> Iterator[None]:
    """Name a known cause, and log its traceback. Any other error goes on as the crash it is."""
    try:
        yield
    except ProbedeckError:
        raise
    except Exception as error:
        if (explained := _explained(model, error)) is None:
            raise
        traceback.print_exc()
        raise explained from error


def _explained(model: str, error: Exception) -> ProbedeckError | None:
    text = " ".join(str(error).split()) or type(error).__name__
    if is_out_of_memory(error):
        return DeviceError(
            f"{model} does not fit in memory. Free the device, or see `probedeck fit {model}`."
        )
    if isinstance(error, ValueError) and "contains custom code" in text:
        return InputError(
            f"{model} needs its own Python code, which probedeck never runs. "
            "Serve it with a compatible server and use --base-url."
        )
    if isinstance(error, ValueError) and "does not recognize this architecture" in text:
        return InputError(
            f"transformers {transformers.__version__} does not know the architecture of "
            f"{model}. Run `pip install --upgrade transformers`."
        )
    known = next((plain for words, plain in _BAD_FILE_WORDS.items() if words in text), None)
    reason = f"Cannot load {model}: {known or text[:300].rstrip('.')}."
    if isinstance(error, ImportError):
        return InputError(f"{reason} Install the package that it needs beside probedeck.")
    if isinstance(error, OSError) and error.errno and not isinstance(error, FileNotFoundError):
        return ProbedeckError(f"{reason} Check the disk, its permissions and the network.")
    # The tokenizers library raises plain Exception for a file that it cannot parse.
    if known or isinstance(error, _BAD_FILES) or type(error) is Exception:
        network = "" if os.path.isabs(model) else " and that the hub can be reached"
        return InputError(f"{reason} Check that its files are complete{network}.")
    return None
