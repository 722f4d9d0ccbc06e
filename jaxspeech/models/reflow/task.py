"""How the trainer trains a rectified flow on arrays of phones, BERT features and latents."""

import functools
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

import jax
import numpy as np
from jax import Array

from jaxspeech.audio.files import read_arrays
from jaxspeech.audio.pictures import latent_figure
from jaxspeech.data.batches import BatchPlan
from jaxspeech.data.corpus import Recording, read_array_corpus
from jaxspeech.data.prompted import SHORTEST_CLIP, PromptedBatches
from jaxspeech.data.store import Clip, Features, FeatureStore
from jaxspeech.errors import InputError, some_of
from jaxspeech.models import inputs
from jaxspeech.models.base import Params
from jaxspeech.models.reflow.config import ReflowConfig
from jaxspeech.models.reflow.model import ReflowModel, aligned_bert
from jaxspeech.models.reflow.module import RectifiedFlow
from jaxspeech.models.task import Preview, Shapes, Task, shapes_of, without
from jaxspeech.ops.dropout import NO_DROPOUT, Dropout
from jaxspeech.ops.masks import sequence_mask
from jaxspeech.randomness import fold_each, frame_noise

_NOISE_DRAW, _DROPOUT_DRAW, _CONDITION_DRAW = range(3)
_LONGEST_PREVIEW = 1024


class ReflowTask(Task):
    model_type = ReflowModel
    config: ReflowConfig

    def __init__(self, config: ReflowConfig) -> None:
        self.config = config

    def recordings(self, path: Path) -> list[Recording]:
        return read_array_corpus(path)

    @property
    def feature_settings(self) -> dict[str, Any]:
        names = "phones", "bert_width", "latent_width"
        return {name: getattr(self.config, name) for name in names}

    def extract(self, recording: Recording) -> Features:
        arrays = read_arrays(recording.path)
        try:
            features = self._checked({name: array[None] for name, array in arrays.items()})
        except InputError as error:
            raise InputError(f"{recording.path}, as a batch of one: {error}") from None
        return {name: array[0] for name, array in features.items()}

    def _checked(self, arrays: Mapping[str, np.ndarray]) -> dict[str, np.ndarray]:
        config = self.config
        if arrays.keys() - {"bert"} != {"phones", "latent"}:
            raise InputError(
                f"it holds {some_of(arrays) or 'nothing'}. Save `phones`, `latent` and, "
                "if you have them, `bert`."
            )
        phones, counts = inputs.token_ids("phones", arrays["phones"], None, config.phones)
        checked = functools.partial(inputs.sequence, lengths=counts, batch=1, time=int(counts[0]))
        latent = checked("latent", arrays["latent"], latent_width=config.latent_width)
        features = {"phones": phones, "latent": latent}
        if "bert" in arrays:
            bert = aligned_bert(config, arrays["bert"], phones.shape)
            features["bert"] = inputs.check_finite("bert", bert)
        elif config.bert_width:
            features["bert"] = np.zeros((*phones.shape, config.bert_width), np.float32)
        return features

    def usable(self, store: FeatureStore, plan: BatchPlan) -> Sequence[Clip]:
        short = (clip.name for clip in store.clips if clip.frames < SHORTEST_CLIP)
        return without(store.clips, dict.fromkeys(short, "has one position"))

    def batches(
        self, store: FeatureStore, clips: Sequence[Clip], plan: BatchPlan
    ) -> PromptedBatches:
        return PromptedBatches(store, clips, plan, "latent")

    def batch_shapes(self, plan: BatchPlan) -> Shapes:
        config, crop, whole = self.config, plan.crop_frames, ("phones", "prompt_lengths")
        rows = {
            "latent": (crop, config.latent_width),
            "prompt": (plan.prompt_frames, config.latent_width),
        }
        rows |= {"bert": (crop, config.bert_width)} if config.bert_width else {}
        return shapes_of(plan, whole, **rows, phones=(crop,), prompt_lengths=(), quantile=())

    def losses(
        self, params: Params, batch: Mapping[str, Array], keys: Array, training: bool
    ) -> Array:
        config, latent, prompt = self.config, batch["latent"], batch["prompt"]
        module = RectifiedFlow(config).bind({"params": params})
        dropout = Dropout.from_keys(fold_each(keys, _DROPOUT_DRAW)) if training else NO_DROPOUT
        mask = sequence_mask(batch["lengths"], latent.shape[1])
        prompt_mask = sequence_mask(batch["prompt_lengths"], prompt.shape[1])
        style = module.style(prompt, prompt_mask, dropout.at(0))
        condition = module.condition(batch["phones"], batch.get("bert"), style, mask)
        if training and config.condition_dropout:
            draws = jax.vmap(jax.random.uniform)(fold_each(keys, _CONDITION_DRAW))
            condition = module.drop_condition(condition, draws < config.condition_dropout)
        t = config.build_objective().times(batch["quantile"])
        noise = frame_noise(fold_each(keys, _NOISE_DRAW), latent.shape)
        return module.loss(latent, condition, t, noise, mask, dropout.at(1))[None]

    def preview(self, params: Params, store: FeatureStore, clip: Clip) -> Preview:
        stored = {name: x[None] for name, x in store.read(clip, frames=_LONGEST_PREVIEW).items()}
        result = self.model(params).generate(stored["phones"], stored.get("bert"), stored["latent"])
        return self._show(stored["latent"][0], result.latent[0])

    def _show(self, stored: np.ndarray, sampled: np.ndarray) -> Preview:
        latents = {"stored": stored, "sampled from pure noise": sampled}
        return Preview(latent_figure(latents))
