"""How much of a hub model is still to be downloaded, found without loading torch."""

import os

from huggingface_hub import HfApi, get_hf_file_metadata, hf_hub_url, try_to_load_from_cache

_WEIGHTS = (("model", ".safetensors"), ("pytorch_model", ".bin"), ("adapter_model", ""))
"""In the order in which transformers looks for them."""


def bytes_to_download(model: str, revision: str | None) -> int | None:
    """Of the weights. None if the hub cannot be asked."""

    def is_here(name: str) -> bool:
        return isinstance(try_to_load_from_cache(model, name, revision=revision), str)

    if os.path.isdir(model) or any(is_here(start + end) for start, end in _WEIGHTS):
        return 0
    try:
        files = HfApi().model_info(model, revision=revision, files_metadata=True).siblings or []
        for start, end in _WEIGHTS:
            if own := [
                f for f in files if f.rfilename.startswith(start) and f.rfilename.endswith(end)
            ]:
                return sum(
                    # A mirror may list files without their sizes.
                    file.size or _size(model, file.rfilename, revision)
                    for file in own
                    if not is_here(file.rfilename)
                )
    except Exception:  # The hub's releases use different HTTP libraries, with errors of their own.
        return None
    return None


def _size(model: str, name: str, revision: str | None) -> int:
    return get_hf_file_metadata(hf_hub_url(model, name, revision=revision)).size or 0
