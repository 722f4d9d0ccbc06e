"""From a recipe to its stored features."""

import dataclasses
import logging
from collections.abc import Sequence

from jaxspeech.data.store import Clip, FeatureStore, prepare_features
from jaxspeech.models.registry import task_for
from jaxspeech.models.task import Task
from jaxspeech.training.recipe import Recipe
from jaxspeech.training.run_folder import RunFolder

log = logging.getLogger(__name__)


def prepare(recipe: Recipe) -> tuple[Task, FeatureStore, Sequence[Clip]]:
    """The task for the recipe's corpus, its features, and the clips that it can train on.

    The features are computed unless they are stored and up to date.
    """
    task, run = task_for(recipe.model), RunFolder(recipe.run_folder)
    task.check_plan(recipe.batch_plan)
    recordings = task.recordings(recipe.data.location)
    # Before the features of another run are replaced.
    names = {recording.name for recording in recordings}
    run.check_admits(dataclasses.replace(recipe, model=task.config), names)
    folder, settings = recipe.features_folder, task.feature_settings
    store = prepare_features(folder, recordings, task.extract, settings, task.stores_text)
    log.info(
        "Features in %s. Clips: %d. Frames: %d. Speakers: %d.",
        folder,
        len(store.clips),
        sum(clip.frames for clip in store.clips),
        len(store.speakers),
    )
    task = task.for_corpus(store, run.saved_model())
    return task, store, task.usable(store.clips, recipe.batch_plan)
