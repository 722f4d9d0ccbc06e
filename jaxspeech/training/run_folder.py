"""The run folder: who may write to it, and whether a recipe may continue it."""

import contextlib
import dataclasses
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import Any

from jaxspeech import locking, storage
from jaxspeech.data.corpus import RUN_MANIFEST
from jaxspeech.errors import CheckpointError, ConfigError
from jaxspeech.models import folder
from jaxspeech.models.base import ModelConfig
from jaxspeech.models.registry import parse_model_config
from jaxspeech.settings import differences
from jaxspeech.training.recipe import Recipe

SAMPLES, METRICS = "samples", "metrics.jsonl"
# Settings under `model` that leave the meaning of the weights as it is.
_FREE_ON_RESUME = ("model.precision", "model.remat", "model.origin.", "model.sampling.")
# Settings that training fills in, and that can be compared only then.
_FILLED_IN = (".speakers", ".text.symbols", ".text.dictionary")
_REMEMBERED_CLIPS = 64  # Enough to recognise a corpus that has moved, grown or shrunk.
_START_ANEW = "To start a new run, set run_dir to a new folder."


@dataclasses.dataclass(frozen=True)
class RunFolder:
    root: Path

    @property
    def checkpoints(self) -> Path:
        return self.root / folder.CHECKPOINTS

    @property
    def model(self) -> Path:
        return self.root / folder.IN_RUN

    def saved_steps(self) -> list[Path]:
        return folder.saved_steps(self.root)

    @contextlib.contextmanager
    def locked(self) -> Iterator[None]:
        """Keeps a second job out, for as long as this process lives."""
        with locking.locked(self.root, f"Another job is training in {self.root}. {_START_ANEW}"):
            if self.model.exists():  # Otherwise what a kill left may hold the only copy of it.
                storage.remove_partial(self.root)
            yield

    def check_admits(self, recipe: Recipe, clips: Iterable[str]) -> None:
        """Refuses, before features are computed, a folder that holds something else."""
        if not self._manifest.exists():
            ours = self.checkpoints, self.model, self.root / SAMPLES, self.root / METRICS
            for path in (*ours, self.root / folder.MANIFEST, *self.root.glob("model_*.pt")):
                if storage.has_content(path):
                    raise CheckpointError(
                        f"{self.root} holds {path.name} but is not a jaxspeech run. {_START_ANEW}"
                    )
        elif saved := self._saved_run():
            if recipe.init_from and not saved["recipe"].get("init_from"):
                raise ConfigError(f"The run in {self.root} began without init_from. {_START_ANEW}")
            self._check_same_model(saved, recipe, filled_in=False)
            if set(saved["some_clips"]).isdisjoint(clips):
                raise ConfigError(
                    f"The run in {self.root} was trained on other recordings than those in "
                    f"data.path ({recipe.data.path}). {_START_ANEW}"
                )

    def saved_model(self) -> ModelConfig | None:
        """The config of the weights that the folder holds."""
        saved = self._saved_run()
        return self._model_of(saved) if saved else None

    def adopt(self, recipe: Recipe, clips: Sequence[str]) -> None:
        """Makes the folder the run of this recipe, whose model now names its speakers."""
        if saved := self._saved_run():
            self._check_same_model(saved, recipe, filled_in=True)
        manifest = {"format_version": folder.FORMAT_VERSION, "recipe": recipe.to_dict()}
        spread = clips[:: -(-len(clips) // _REMEMBERED_CLIPS)]
        storage.write_json(self._manifest, manifest | {"some_clips": spread})

    @property
    def _manifest(self) -> Path:
        return self.root / RUN_MANIFEST

    def _saved_run(self) -> dict[str, Any] | None:
        """The manifest, once there are weights to protect."""
        if self.model.exists() or self.saved_steps():
            return folder.read_manifest(self._manifest)
        return None

    def _model_of(self, saved: dict[str, Any]) -> ModelConfig:
        return parse_model_config(saved["recipe"]["model"], self._manifest, "recipe.model")

    def _check_same_model(self, saved: dict[str, Any], recipe: Recipe, filled_in: bool) -> None:
        before = self._model_of(saved)
        for key, old, new in differences(before.to_dict(), recipe.model.to_dict(), "model"):
            if key.startswith(_FREE_ON_RESUME) or (key.endswith(_FILLED_IN) and not filled_in):
                continue
            raise ConfigError(
                f"The run in {self.root} has {key} = {old!r:.200}, but it is now {new!r:.200}, "
                f"so it cannot resume. {_START_ANEW}"
            )
