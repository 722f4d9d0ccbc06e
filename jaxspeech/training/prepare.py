"""From a recipe to its task and its stored features."""

import dataclasses
import logging
from collections.abc import Sequence
from typing import Any

from jaxspeech.data.preparation import looks_current, open_store, prepare_features
from jaxspeech.data.store import Clip, FeatureStore
from jaxspeech.errors import ConfigError
from jaxspeech.models.base import Model
from jaxspeech.models.loading import load
from jaxspeech.models.registry import task_for
from jaxspeech.models.task import Task
from jaxspeech.settings import differences
from jaxspeech.training import cluster
from jaxspeech.training.fine_tuning import inherited_config
from jaxspeech.training.recipe import Recipe
from jaxspeech.training.run_folder import RunFolder

log = logging.getLogger(__name__)


@dataclasses.dataclass(frozen=True)
class Prepared:
    task: Task  # For this corpus.
    store: FeatureStore
    clips: Sequence[Clip]  # Those that it can train on.
    source: Model[Any] | None  # In fine-tuning.


def task_of(recipe: Recipe) -> tuple[Task, Model[Any] | None]:
    """The task before it has seen its corpus and, in fine-tuning, the model that it comes from."""
    if recipe.init_from is None:
        return task_for(recipe.model), None
    # A run that has begun no longer needs what it started from.
    run = RunFolder(recipe.run_folder)
    source = load(run.model) if run.model.exists() else load(recipe.init_from, recipe.init_config)
    return task_for(inherited_config(recipe, run.saved_model() or source.config), source), source


def prepare(recipe: Recipe, thorough: bool = True) -> Prepared:
    """Computes the features that are not stored and up to date. Every host calls it.

    Unless it is `thorough`, it trusts a large corpus whose list and folders have not changed.
    """
    task, source = cluster.together(lambda: task_of(recipe))
    task.check_plan(recipe.batch_plan)
    store = cluster.on_leader(lambda: _current_store(recipe, task, thorough))

    def finish(store: FeatureStore) -> Prepared:
        resumed = RunFolder(recipe.run_folder).saved_model()
        fitted = task.for_corpus(store, resumed, grow=source is not None)
        return Prepared(fitted, store, fitted.usable(store, recipe.batch_plan), source)

    return cluster.together(lambda: finish(store or _leaders_store(recipe)))


def _leaders_store(recipe: Recipe) -> FeatureStore:
    if not (store := open_store(recipe.features_folder)):
        raise ConfigError(
            f"{recipe.features_folder} does not hold what the first host prepared there. Every "
            "host must see the same run_dir and data.features_dir: use a bucket or a shared disk."
        )
    return store


def _current_store(recipe: Recipe, task: Task, thorough: bool) -> FeatureStore:
    folder, settings, corpus = recipe.features_folder, task.feature_settings, recipe.data.location
    run, planned = RunFolder(recipe.run_folder), dataclasses.replace(recipe, model=task.config)
    store = open_store(folder) if corpus is None or not thorough else None
    if corpus is None:
        if store is None:
            raise ConfigError(f"data.path is not set, and {folder} holds no features. Set either.")
        for key, stored, wanted in differences(store.settings, settings):
            raise ConfigError(
                f"The features in {folder} have {key} = {stored}, but the model needs {wanted}. "
                "Set data.path, to compute them again."
            )
    if store and (corpus is None or looks_current(store, corpus, settings)):
        run.check_admits(planned, (clip.name for clip in store.clips))
    elif corpus:
        recordings = task.recordings(corpus)
        # Before the features of another run are replaced.
        run.check_admits(planned, (recording.name for recording in recordings))
        store = prepare_features(
            folder,
            recordings,
            task.extract,
            settings,
            stores_text=task.stores_text,
            workers=1 if task.needs_accelerator else recipe.data.workers,
            corpus=corpus,
        )
    assert store
    sizes = len(store.clips), sum(clip.frames for clip in store.clips), len(store.speakers)
    log.info("Features in %s. Clips: %d. Frames: %d. Speakers: %d.", folder, *sizes)
    return store
