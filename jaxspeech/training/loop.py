"""Training from start to finish: features, a new or restored state, steps, validation, saves."""

import contextlib
import dataclasses
import functools
import logging

import jax
import numpy as np

from jaxspeech.data.batches import split_clips
from jaxspeech.errors import CheckpointError
from jaxspeech.models.registry import FAMILIES
from jaxspeech.training.checkpoints import Checkpoints
from jaxspeech.training.interrupts import deferred_interrupts
from jaxspeech.training.monitor import Monitor
from jaxspeech.training.prepare import prepare
from jaxspeech.training.recipe import Recipe
from jaxspeech.training.run_folder import RunFolder
from jaxspeech.training.step import Stepper, TrainState
from jaxspeech.training.validation import Validator

log = logging.getLogger(__name__)


def train(recipe: Recipe) -> None:
    """Trains up to `train.steps`, resuming the run in `run_dir` if there is one."""
    config, family, run = recipe.train, FAMILIES[recipe.model.family], RunFolder(recipe.run_folder)
    with contextlib.ExitStack() as stack:
        stack.enter_context(run.locked())
        (task, store, clips), plan = prepare(recipe), recipe.batch_plan
        training, held_out = split_clips(clips, recipe.data.validation)
        if not held_out:
            log.info("No clip is held out, so validation uses the training clips.")
        run.adopt(dataclasses.replace(recipe, model=task.config), [clip.name for clip in training])

        init = functools.partial(family.model_type.init_params, task.config)
        stepper = Stepper(config, init, task.loss, task.validation_loss)
        batches = task.batches(store, training, plan)
        validator = Validator(task, stepper, store, held_out or training, plan)
        interrupt = stack.enter_context(deferred_interrupts())
        checkpoints = Checkpoints(run.checkpoints, config.keep_last)
        stack.callback(checkpoints.close)

        def publisher(state: TrainState) -> functools.partial[None]:
            """Writes the run's model folder from a copy, since the next step donates the state."""
            model = task.model(jax.tree.map(np.array, state.ema))
            return functools.partial(model.save, run.model, overwrite=True)

        start, state = _resume_or_start(run, checkpoints, stepper)
        if start >= config.steps:
            log.info("The run is already at step %d. Raise train.steps to go on.", start)
            publisher(state)()
            return

        log.info(
            "Compiling, then training on %d x %s.", stepper.mesh.size, jax.devices()[0].device_kind
        )
        if start == 0:
            state = stepper.calibrated(state, task.calibrate, stepper.place(batches.at(0)))
        monitor = Monitor(run.metrics, config, start)
        stack.callback(monitor.close)
        for step in range(start + 1, config.steps + 1):
            state, report = stepper.step(state, stepper.place(batches.at(step)), step)
            monitor.record(step, report)
            is_last, must_stop = step == config.steps, interrupt.is_set()
            if is_last or must_stop or step % config.save_every == 0:
                monitor.catch_up()
                checkpoints.save(step, state, then=publisher(state))
            if is_last or step % config.validate_every == 0:
                monitor.catch_up()
                monitor.write(step, val_loss=validator.loss(state.ema))
                validator.write_sample(state.ema, step, run.samples)
            if must_stop:
                log.info("Saving step %d. The same command resumes from it.", step)
                break


def _resume_or_start(
    run: RunFolder, checkpoints: Checkpoints, stepper: Stepper
) -> tuple[int, TrainState]:
    if restored := checkpoints.restore(run.saved_steps(), stepper.new_state.eval_shape()):
        log.info("Resuming %s from step %d.", run.root, restored[0])
        return restored
    if run.model.exists():
        raise CheckpointError(
            f"{run.root} has a trained model but no checkpoint to resume from, and starting again "
            f"would overwrite it. Move {run.model} away, or set run_dir to a new folder."
        )
    return 0, stepper.new_state()
