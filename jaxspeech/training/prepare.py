"""From a recipe to its stored features."""

import logging

from jaxspeech.data.corpus import read_corpus
from jaxspeech.data.store import FeatureStore, prepare_features
from jaxspeech.data.transcripts import read_transcribed
from jaxspeech.models.registry import task_for
from jaxspeech.training.recipe import Recipe
from jaxspeech.training.run_folder import RunFolder

log = logging.getLogger(__name__)


def prepare(recipe: Recipe) -> FeatureStore:
    """The recipe's features, computed unless they are stored and up to date."""
    task = task_for(recipe.model)
    path = recipe.data.location
    recordings = read_transcribed(path) if task.needs_text else read_corpus(path)
    # Before the features of another run are replaced.
    RunFolder(recipe.run_folder).check_admits(recipe, {recording.name for recording in recordings})
    folder = recipe.features_folder
    store = prepare_features(folder, recordings, task.extract, task.feature_settings)
    log.info(
        "Features in %s. Clips: %d. Frames: %d. Speakers: %d.",
        folder,
        len(store.clips),
        sum(clip.frames for clip in store.clips),
        len(store.speakers),
    )
    return store
