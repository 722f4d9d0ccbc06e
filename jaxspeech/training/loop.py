"""Training from start to finish: features, a new or restored state, steps, validation, saves."""

import contextlib
import dataclasses
import functools
import logging
from pathlib import PurePosixPath
from threading import Event

import jax

from jaxspeech.data.batches import split_clips
from jaxspeech.errors import CheckpointError
from jaxspeech.models.base import Params
from jaxspeech.ops.allocator import reusing_memory
from jaxspeech.training import cluster
from jaxspeech.training.checkpoints import Checkpoints, quiet_orbax
from jaxspeech.training.costs import Utilisation
from jaxspeech.training.fine_tuning import inherited_params
from jaxspeech.training.interrupts import deferred_interrupts
from jaxspeech.training.journal import Journal, read_metrics
from jaxspeech.training.layout import Layout
from jaxspeech.training.monitor import Monitor, Taken
from jaxspeech.training.prefetch import prefetched
from jaxspeech.training.prepare import prepare
from jaxspeech.training.recipe import Recipe
from jaxspeech.training.run_folder import RunFolder
from jaxspeech.training.step import Batch, Stepper, TrainState
from jaxspeech.training.validation import Validator

log = logging.getLogger(__name__)

_PROFILED_STEPS = 5
_MOST_STAND_INS = 256  # Training clips that validate, where none is held out.


@reusing_memory()
def train(recipe: Recipe) -> None:
    """Trains up to `train.steps`, resuming the run in `run_dir` if there is one.

    In a cluster, every host calls this with the same recipe.
    """
    cluster.join(recipe.cluster)
    layout = Layout.over(jax.devices(), recipe.mesh.fsdp, recipe.train.accumulation)
    with contextlib.ExitStack() as stack, cluster.failing_fast():
        cluster.on_leader(lambda: stack.enter_context(RunFolder(recipe.run_folder).locked()))
        stack.enter_context(quiet_orbax())
        trainer = Trainer(recipe, layout)
        interrupt = stack.enter_context(deferred_interrupts())
        stack.callback(trainer.checkpoints.close)
        start, state = trainer.resume_or_start()
        if start < recipe.train.steps:
            trainer.run(start, state, interrupt, stack)
        else:
            log.info("The run is already at step %d. Raise train.steps to go on.", start)
            trainer.publish(layout.to_host(state.ema))
        trainer.checkpoints.wait()
        cluster.together(lambda: None)  # The first host may still be drawing its sample.


class Trainer:
    """One host's part in a run. Every host makes the same calls in the same order."""

    def __init__(self, recipe: Recipe, layout: Layout) -> None:
        self._recipe, self._config, self._layout = recipe, recipe.train, layout
        self._run, plan = RunFolder(recipe.run_folder), recipe.batch_plan
        self._data = data = prepare(recipe, thorough=False)
        training, held_out = split_clips(data.clips, recipe.data.validation)
        if not held_out:
            log.info("No clip is held out, so validation uses the training clips.")
        adopted = dataclasses.replace(recipe, model=data.task.config)
        cluster.on_leader(lambda: self._run.adopt(adopted, [clip.name for clip in training]))

        self._stepper = Stepper(recipe.train, data.task, layout)
        self._batches, self._rows = (
            data.task.batches(data.store, training, plan),
            layout.own_rows(plan.size),
        )
        held_out = held_out or training[:_MOST_STAND_INS]
        # Padding costs less here than compiling for several shapes.
        batches = data.task.batches(data.store, held_out, dataclasses.replace(plan, buckets=1))
        self._validator = Validator(self._stepper, batches, self._rows, recipe.train.keep_best, {})
        self._previewed = held_out[0]
        self.checkpoints = Checkpoints(
            self._run.checkpoints, recipe.train, self._validator.best_steps
        )

    def resume_or_start(self) -> tuple[int, TrainState]:
        run, stepper, source = self._run, self._stepper, self._data.source
        if restored := self.checkpoints.restore(run.saved_steps(), stepper.state_shapes):
            log.info("Resuming %s from step %d.", run.root, restored[0])
            return restored
        if run.model.exists():
            raise CheckpointError(
                f"{run.root} has a trained model but no checkpoint to resume from, and starting "
                f"again would overwrite it. Move {run.model} away, or set run_dir to a new folder."
            )
        if source is None:
            return 0, stepper.calibrated(stepper.new_state(), self.load(0))
        log.info("Starting from %s, with its model settings.", self._recipe.init_from)
        return 0, stepper.new_state(inherited_params(self._data.task, source, self._config.seed))

    def run(
        self, start: int, state: TrainState, interrupt: Event, stack: contextlib.ExitStack
    ) -> None:
        config, task = self._config, self._data.task
        lines = cluster.together(lambda: read_metrics(self._run.root, start))
        self._validator.losses = Validator.losses_in(lines)
        journal = Journal(self._run.root, start, lines) if cluster.is_leader() else None
        if journal:
            stack.callback(journal.close)
        spec, steps = task.config.mel, range(start + 1, config.steps + 1)
        monitor = Monitor(journal, config, start, spec.hop / spec.sample_rate if spec else 0)
        stack.callback(monitor.close)
        batches = stack.enter_context(contextlib.closing(prefetched(self.load, steps)))
        profiling, at_peak = (
            stack.enter_context(contextlib.ExitStack()),
            Utilisation(task, self._recipe),
        )

        kind = jax.devices()[0].device_kind
        log.info("Compiling, then training on %d x %s.", self._layout.mesh.size, kind)
        for step, (batch, waited) in zip(steps, batches, strict=True):
            if journal and step == config.profile_at:
                profiling.enter_context(journal.profile())
            state, report = self._stepper.step(state, batch, step, interrupt.is_set())
            monitor.record(Taken(step, report, waited, at_peak(batch)))
            if step - _PROFILED_STEPS == config.profile_at:
                profiling.close()
            self._after_step(step, state, monitor, journal)
            if monitor.must_stop:
                log.info("Saving step %d. The same command resumes from it.", step)
                interrupt.set()
                return

    def publish(self, params: Params) -> None:
        if cluster.is_leader():
            self._data.task.model(params).save(self._run.model, overwrite=True)

    def load(self, step: int) -> Batch:
        return self._layout.place(self._batches.at(step, self._rows))

    def _after_step(
        self, step: int, state: TrainState, monitor: Monitor, journal: Journal | None
    ) -> None:
        config, is_last = self._config, step == self._config.steps
        validates = is_last or step % config.validate_every == 0
        saves = is_last or any(step % n == 0 for n in (config.save_every, config.keep_every) if n)
        self.checkpoints.check()
        if not (validates or saves or monitor.must_stop):
            return
        monitor.catch_up()
        # Before the save, so that a saved step's records are whole however the run ends.
        if validates:
            loss = self._validator.validate(step, state.ema)
            if journal:
                journal.write(step, val_loss=loss)
        ema = self._layout.to_host(state.ema)  # A copy, since the next step donates the state.
        if saves or monitor.must_stop or step in self._validator.best_steps():
            if journal:
                journal.flush()
            self.checkpoints.save(step, state, then=functools.partial(self.publish, ema))
        if journal and validates and not monitor.must_stop:
            preview = self._data.task.preview(ema, self._data.store, self._previewed)
            journal.show(step, PurePosixPath(self._previewed.name).stem, preview)
