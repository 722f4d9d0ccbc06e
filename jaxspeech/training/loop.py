"""Training from start to finish: features, a new or restored state, steps, validation, saves."""

import contextlib
import dataclasses
import functools
import logging
from typing import Any

from jaxspeech.data.batches import CropBatches, split_clips
from jaxspeech.data.corpus import read_corpus
from jaxspeech.data.store import FeatureStore, prepare_features
from jaxspeech.errors import CheckpointError
from jaxspeech.models.base import Model
from jaxspeech.models.registry import FAMILIES
from jaxspeech.training.checkpoints import Checkpoints
from jaxspeech.training.monitor import Monitor
from jaxspeech.training.recipe import Recipe
from jaxspeech.training.run_folder import RunFolder
from jaxspeech.training.step import Stepper, TrainState
from jaxspeech.training.validation import Validator

log = logging.getLogger(__name__)


def prepare(recipe: Recipe) -> FeatureStore:
    """The recipe's features, computed unless they are stored and up to date."""
    RunFolder(recipe.run_folder).check_is_ours()
    task = FAMILIES[recipe.model.family].task(recipe.model)
    recordings = read_corpus(recipe.data.folder)
    store = prepare_features(
        recipe.features_folder, recordings, task.extract, task.feature_settings
    )
    log.info(
        "Features in %s. Clips: %d. Frames: %d. Speakers: %d.",
        recipe.features_folder,
        len(store.clips),
        sum(clip.frames for clip in store.clips),
        len(store.speakers),
    )
    return store


def train(recipe: Recipe) -> Model[Any]:
    """Trains up to `train.steps`, resuming if the run exists. Returns the averaged model."""
    config, family, run = recipe.train, FAMILIES[recipe.model.family], RunFolder(recipe.run_folder)
    store = prepare(recipe)
    task = family.task(recipe.model).with_speakers(store.speakers)
    recipe = dataclasses.replace(recipe, model=task.config)
    training, held_out = split_clips(store.clips, recipe.data.validation)
    if not held_out:
        log.info("No clip is held out, so validation uses the training clips.")
    batches = CropBatches(store, training, config.batch_size, recipe.data.crop_frames, config.seed)
    stepper = Stepper(
        config, functools.partial(family.model_type.init_params, task.config), task.loss
    )
    validator = Validator(recipe, task, stepper, store, held_out or training)

    def publish(state: TrainState) -> Model[Any]:
        model = family.model_type(task.config, state.ema)
        model.save(run.model, overwrite=True)
        return model

    with contextlib.ExitStack() as stack:
        stack.enter_context(run.locked())
        run.check_continues(recipe)
        run.write_manifest(recipe)
        checkpoints = Checkpoints(run.checkpoints, config.keep_last)
        stack.callback(checkpoints.close)
        start, state = _resume_or_start(run, checkpoints, stepper)
        if start >= config.steps:
            log.info("The run is already at step %d. Raise train.steps to go on.", start)
            return publish(state)

        log.info("Compiling, then training on %s.", _describe_devices(stepper))
        monitor = Monitor(run.metrics, config, start)
        stack.callback(monitor.close)
        for step in range(start + 1, config.steps + 1):
            state, report = stepper.step(state, stepper.place(batches.at(step)), step)
            monitor.record(step, report)
            is_last = step == config.steps
            if is_last or step % config.save_every == 0:
                monitor.catch_up()
                checkpoints.save(step, state)
                model = publish(state)
            if is_last or step % config.validate_every == 0:
                monitor.catch_up()
                monitor.write(step, val_loss=validator.loss(state.ema))
                validator.write_sample(state.ema, step, run.samples)
    return model


def _resume_or_start(
    run: RunFolder, checkpoints: Checkpoints, stepper: Stepper
) -> tuple[int, TrainState]:
    if step := checkpoints.latest_step:
        log.info("Resuming %s from step %d.", run.root, step)
        return step, checkpoints.restore(step, stepper.new_state.eval_shape())
    if run.model.exists():
        raise CheckpointError(
            f"{run.root} has a trained model but no checkpoint to resume from, and starting again "
            f"would overwrite it. Move {run.model} away, or set run_dir to a new folder."
        )
    return 0, stepper.new_state()


def _describe_devices(stepper: Stepper) -> str:
    return f"{stepper.mesh.size} x {stepper.mesh.devices.flat[0].device_kind}"
