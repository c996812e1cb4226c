"""A finetune's folders: the models that it keeps, and the checkpoint that it resumes from."""

import shutil
from pathlib import Path
from typing import Any

from probedeck.engine.backends.local.model.sources import TRAINED_AS, TrainedAs
from probedeck.engine.backends.local.training.step import MemorySaving
from probedeck.errors import ProbedeckError
from probedeck.store.files import read_json, write_json, writing

# Written last, so a folder that has it is whole. Not .json, which would alter the model's digest.
MARKER = "probedeck.done"
BYTES_PER_PARAMETER = 4 * (2 * 3 + 2)
"""At the peak: two checkpoints with Adam's two moments, and an old and a new best model."""
Progress = dict[str, float]
"""The step at which a model was saved, and its scores if it was validated."""


class Snapshots:
    def __init__(self, run_folder: Path) -> None:
        self.folder = run_folder
        self.checkpoints = run_folder / "checkpoints"
        for name in ("best", "last"):
            self._reveal(name)

    def check_space(self, parameters: int, more_models: int = 0) -> None:
        """`parameters` are those that train."""
        used = sum(path.stat().st_size for path in self.folder.rglob("*") if path.is_file())
        needed = parameters * (BYTES_PER_PARAMETER + 4 * more_models) - used
        if (free := shutil.disk_usage(self.folder).free) < needed:
            raise ProbedeckError(
                f"Checkpoints need {needed / 1e9:.1f} GB in {self.folder}, and {free / 1e9:.1f} GB "
                "is free. Free some space and resume, or use a --store on a larger disk."
            )

    def latest_checkpoint(self) -> Path | None:
        whole = [marker.parent for marker in self.checkpoints.glob(f"checkpoint-*/{MARKER}")]
        return max(whole, key=lambda path: int(path.name.partition("-")[2]), default=None)

    def memory_saving(self) -> MemorySaving | None:
        latest = self.latest_checkpoint()
        return MemorySaving(**read_json(latest / MARKER)["thrift"]) if latest else None

    def keep_only(self, step: int, saving: MemorySaving) -> None:
        kept = self.checkpoints / f"checkpoint-{step}"
        write_json(kept / MARKER, {"step": step, "thrift": vars(saving)})
        for other in self.checkpoints.iterdir():
            if other != kept:
                (other / MARKER).unlink(missing_ok=True)
                shutil.rmtree(other, ignore_errors=True)

    def facts(self, name: str) -> Progress | None:
        marker = self.folder / name / MARKER
        return read_json(marker) if marker.exists() else None

    def save_model(
        self, name: str, model: Any, tokenizer: Any, how: TrainedAs, facts: Progress
    ) -> None:
        draft = self.folder / f".{name}"
        with writing(draft):
            model.save_pretrained(draft)
            tokenizer.save_pretrained(draft)
            write_json(draft / TRAINED_AS, how)
            write_json(draft / MARKER, facts)
            self._reveal(name)

    def _reveal(self, name: str) -> None:
        """Put a whole draft in place, also one that a crash left behind."""
        draft = self.folder / f".{name}"
        if (draft / MARKER).exists():
            shutil.rmtree(self.folder / name, ignore_errors=True)
            draft.rename(self.folder / name)

    def drop_checkpoints(self) -> None:
        shutil.rmtree(self.checkpoints, ignore_errors=True)
