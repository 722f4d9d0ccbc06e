"""The run folder: who may write to it, and whether a recipe may continue it."""

import contextlib
import dataclasses
from collections.abc import Iterator
from pathlib import Path

import filelock

from jaxspeech import storage
from jaxspeech.data.corpus import RUN_MANIFEST
from jaxspeech.errors import CheckpointError, ConfigError
from jaxspeech.models import folder
from jaxspeech.models.registry import parse_model_config
from jaxspeech.settings import differences
from jaxspeech.training.recipe import Recipe

# Settings under `model` that leave the meaning of the weights as it is.
_FREE_ON_RESUME = ("model.precision", "model.sampling.")


@dataclasses.dataclass(frozen=True)
class RunFolder:
    root: Path

    @property
    def checkpoints(self) -> Path:
        return self.root / "checkpoints"

    @property
    def model(self) -> Path:
        return self.root / folder.IN_RUN

    @property
    def samples(self) -> Path:
        return self.root / "samples"

    @property
    def metrics(self) -> Path:
        return self.root / "metrics.jsonl"

    def check_is_ours(self) -> None:
        """Refuses a folder in which training would overwrite what no run of ours wrote."""
        if (self.root / RUN_MANIFEST).is_file():
            return
        ours = self.checkpoints, self.model, self.samples, self.metrics
        for path in (*ours, self.root / folder.MANIFEST, *self.root.glob("model_*.pt")):
            if storage.has_content(path):
                raise CheckpointError(
                    f"{self.root} holds {path.name} but is not a jaxspeech run. "
                    "Set run_dir to a new folder."
                )

    def check_continues(self, recipe: Recipe) -> None:
        """Refuses a recipe whose model is not the one that the saved weights belong to."""
        manifest = self.root / RUN_MANIFEST
        if not (self.model.exists() or any(self.checkpoints.glob("[0-9]*"))):
            return
        stored = folder.read_manifest(manifest).get("recipe", {}).get("model")
        before = parse_model_config(stored, manifest, "recipe.model").to_dict()
        for key, old, new in differences(before, recipe.model.to_dict(), "model"):
            if not key.startswith(_FREE_ON_RESUME):
                raise ConfigError(
                    f"The run in {self.root} has {key} = {old!r:.200}, but it is now {new!r:.200}. "
                    "Put it back to resume, or set run_dir to a new folder."
                )

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps a second job out for as long as this process lives."""
        self.root.mkdir(parents=True, exist_ok=True)
        try:
            lock = filelock.FileLock(self.root / ".lock").acquire(blocking=False)
        except filelock.Timeout:
            raise CheckpointError(
                f"Another job is training in {self.root}. Stop it, or set run_dir to a new folder."
            ) from None
        with lock:
            yield

    def write_manifest(self, recipe: Recipe) -> None:
        manifest = {"format_version": folder.FORMAT_VERSION, "recipe": recipe.to_dict()}
        storage.write_json(self.root / RUN_MANIFEST, manifest)
