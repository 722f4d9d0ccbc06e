"""From a recipe to its stored features."""

import logging
from collections.abc import Sequence

from jaxspeech.data.corpus import read_corpus
from jaxspeech.data.store import Clip, FeatureStore, prepare_features
from jaxspeech.data.transcripts import read_transcribed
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
    path = recipe.data.location
    recordings = read_transcribed(path) if task.needs_text else read_corpus(path)
    # Before the features of another run are replaced.
    run.check_admits(recipe, {recording.name for recording in recordings})
    folder = recipe.features_folder
    store = prepare_features(folder, recordings, task.extract, task.feature_settings)
    log.info(
        "Features in %s. Clips: %d. Frames: %d. Speakers: %d.",
        folder,
        len(store.clips),
        sum(clip.frames for clip in store.clips),
        len(store.speakers),
    )
    task = task.for_corpus(store, run.saved_model())
    return task, store, task.usable(store.clips, recipe.batch_plan)
