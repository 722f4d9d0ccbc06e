"""All that the trainer knows of a family."""

import abc
import dataclasses
import logging
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path
from typing import Any, ClassVar, Self

import jax
import jax.numpy as jnp
import numpy as np
from jax import Array

from jaxspeech.data.batches import Batches, BatchPlan, CropBatches
from jaxspeech.data.corpus import Recording, read_corpus
from jaxspeech.data.store import Clip, Features, FeatureStore
from jaxspeech.errors import InputError, some_of
from jaxspeech.models.base import Model, Params

log = logging.getLogger(__name__)

Shapes = dict[str, jax.ShapeDtypeStruct]


@dataclasses.dataclass(frozen=True)
class Preview:
    """What a validation lets the user hear and see."""

    figure: Any  # Matplotlib's.
    audio: np.ndarray | None = None  # [samples]
    sample_rate: int = 0


class Task(abc.ABC):
    """Made from a model config. The defaults suit a family that trains on crops of audio."""

    model_type: ClassVar[type[Model[Any]]]
    stores_text: ClassVar[bool] = False  # Whether its features depend on the transcripts.
    config: Any
    # New parameters, fitted to the first batch before any step is taken.
    calibrate: Callable[[Params, Mapping[str, Array]], Params] | None = None

    @property
    def needs_accelerator(self) -> bool:
        """Whether `extract` should run where the accelerator is, and not in other processes."""
        return False

    def check_plan(self, plan: BatchPlan) -> None:  # noqa: B027
        """Refuses, before any features are computed, batches that it could learn nothing from."""

    def recordings(self, path: Path) -> list[Recording]:
        return read_corpus(path)

    @property
    @abc.abstractmethod
    def feature_settings(self) -> dict[str, Any]:
        """Everything that `extract` depends on. Stored features are rebuilt when it changes."""

    @abc.abstractmethod
    def extract(self, recording: Recording) -> Features:
        """One recording's features. It may run in another process."""

    def for_corpus(self, store: FeatureStore, resumed: Any = None, grow: bool = False) -> Self:
        """The task with what the corpus decides, such as speakers, filled into its config.

        `resumed` is the config of the run that is being continued, if there is one. With `grow`,
        the config's own tables are a trained model's, and are added to.
        """
        return self

    @property
    def speakers(self) -> tuple[str, ...]:
        """By row of the speaker table, if there is one."""
        return ()

    @property
    def tables(self) -> dict[str, tuple[str, ...]]:
        """The names of the rows of each parameter that can grow, by its path."""
        return {}

    def usable(self, store: FeatureStore, plan: BatchPlan) -> Sequence[Clip]:
        """The clips that it can train on. It says which it leaves out."""
        return store.clips

    def batches(self, store: FeatureStore, clips: Sequence[Clip], plan: BatchPlan) -> Batches:
        return CropBatches(store, clips, plan, self.speakers)

    @abc.abstractmethod
    def batch_shapes(self, plan: BatchPlan) -> Shapes:
        """Those of its largest batch, known without a corpus."""

    def init(self, key: Array) -> Params:
        return self.model_type.init_params(self.config, key)

    @abc.abstractmethod
    def losses(
        self, params: Params, batch: Mapping[str, Array], keys: Array, training: bool
    ) -> Array:
        """The `[terms]` means that add up to the loss on one of `batches`, given a key per row."""

    def counts(self, batch: Mapping[str, Array]) -> Array:
        """What each of those is a mean over, `[terms]`, by which parts of a batch are weighted."""
        return jnp.sum(batch["lengths"])[None]

    def model(self, params: Params) -> Any:
        return self.model_type(self.config, params)

    @abc.abstractmethod
    def preview(self, params: Params, store: FeatureStore, clip: Clip) -> Preview: ...


def without(clips: Sequence[Clip], faults: Mapping[str, str]) -> Sequence[Clip]:
    """Leaves out, and reports, the clips that have a fault by their name."""
    named = [f"{name} {fault}" for name, fault in faults.items()]
    if len(named) == len(clips):
        raise InputError(f"No clip can be used: {some_of(named, 2)}. Check the corpus.")
    for fault in named:
        log.warning("Left out: %s.", fault)
    return [clip for clip in clips if clip.name not in faults] if faults else clips


def grown_speakers(known: Sequence[str], found: Sequence[str]) -> tuple[str, ...]:
    """A trained model's speakers, then a corpus's new ones. A lone speaker has no row to keep."""
    return tuple(dict.fromkeys([*(known if len(known) > 1 else ()), *found]))


def shapes_of(plan: BatchPlan, integers: Sequence[str] = (), **rows: tuple[int, ...]) -> Shapes:
    """A batch of such rows, with `lengths` and `speaker`. They are float32 but for `integers`."""
    whole = {*integers, "lengths", "speaker"}
    return {
        name: jax.ShapeDtypeStruct((plan.size, *row), np.int32 if name in whole else np.float32)
        for name, row in (rows | {"lengths": (), "speaker": ()}).items()
    }
