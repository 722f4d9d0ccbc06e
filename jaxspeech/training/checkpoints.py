"""Saving and restoring the training state with Orbax."""

import contextlib
import dataclasses
import functools
import logging
import uuid
from collections.abc import Callable, Collection, Iterator, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import orbax.checkpoint as ocp

from jaxspeech.errors import CheckpointError
from jaxspeech.interop.orbax_folder import read_part
from jaxspeech.storage import is_remote
from jaxspeech.training import cluster
from jaxspeech.training.recipe import TrainConfig
from jaxspeech.training.step import TrainState

log = logging.getLogger(__name__)


@contextlib.contextmanager
def quiet_orbax() -> Iterator[None]:
    """A save that fails would print a traceback for each array, before our one message."""
    with contextlib.ExitStack() as restore:
        for logger in map(logging.getLogger, ("absl", "asyncio")):
            restore.callback(logger.setLevel, logger.level)
            logger.setLevel(logging.CRITICAL)
        yield


@dataclasses.dataclass
class _Chosen(ocp.checkpoint_managers.PreservationPolicy):
    chosen: Callable[[int], bool]

    def should_preserve(self, checkpoints: Sequence[Any], **_: Any) -> list[bool]:
        return [self.chosen(checkpoint.step) for checkpoint in checkpoints]


class _Manager(ocp.CheckpointManager):
    def reached_preemption(self, step: int) -> bool:
        """The hosts agree on that themselves. Orbax 0.11 would ask a service that is off."""
        return False


class Checkpoints:
    """Every host makes every call."""

    def __init__(
        self, folder: Path, config: TrainConfig, best: Callable[[], Collection[int]]
    ) -> None:
        """`best` gives the steps to keep for their validation loss."""
        self._folder, policies, every = folder.resolve(), ocp.checkpoint_managers, config.keep_every
        lasting = _Chosen(lambda step: step in best() or bool(every and step % every == 0))
        kept = policies.AnyPreservationPolicy([policies.LatestN(config.keep_last), lasting])
        # A bucket cannot rename a folder at once, so there a file marks a finished step.
        marked = ocp.path.atomicity.CommitFileTemporaryPath if is_remote(folder) else None
        self._options = ocp.CheckpointManagerOptions(
            preservation_policy=kept, cleanup_tmp_directories=True, temporary_path_class=marked
        )
        self._manager: ocp.CheckpointManager | None = None
        self._background = ThreadPoolExecutor(1)
        self._saving: Future[None] | None = None

    def restore(self, paths: Sequence[Path], shapes: TrainState) -> tuple[int, TrainState] | None:
        """The step and state of the first path that all hosts can read, laid out as `shapes`."""
        failures = []
        for path in paths:
            read = functools.partial(read_part, path, _saved_part(shapes))
            try:
                saved = cluster.together(read, CheckpointError)
            except CheckpointError as error:
                failures.append(error)
                continue
            cluster.on_leader(functools.partial(self._set_aside, paths[: len(failures)], path))
            gradients = jax.tree.map(lambda x: jnp.zeros(x.shape, device=x.sharding), shapes.params)
            return int(path.name), TrainState(**saved, gradients=gradients)
        if failures:
            raise CheckpointError(
                f"No checkpoint can be read: {failures[0]}. "
                "Restore a copy of it, or set run_dir to a new folder."
            )
        return None

    def save(self, step: int, state: TrainState, then: Callable[[], None]) -> None:
        """Copies the state to the host and returns. Writing and `then` follow in the background."""
        self.wait()
        # Weights hardly compress, and trying takes longer than writing them.
        self._manager = manager = self._manager or _Manager(
            self._folder,
            options=self._options,
            item_handlers=ocp.PyTreeCheckpointHandler(use_compression=False),
        )
        manager.save(step, args=ocp.args.PyTreeSave(_saved_part(state)), force=True)

        def finish() -> None:
            try:
                manager.wait_until_finished()
            except Exception as error:  # As when reading.
                raise OSError(
                    f"Step {step} could not be saved in {self._folder}, and the steps before it "
                    f"are as they were ({' '.join(str(error).split()):.300}). Is the disk full?"
                ) from None
            then()

        self._saving = self._background.submit(finish)

    def check(self) -> None:
        """Raises now, and not at the next save, if the last one has failed."""
        if self._saving and self._saving.done():
            self.wait()

    def wait(self) -> None:
        saving, self._saving = self._saving, None
        if saving:
            saving.result()

    def close(self) -> None:
        """Waits until every save is on disk."""
        self.wait()
        self._background.shutdown()

    def _set_aside(self, damaged: Sequence[Path], resumed: Path) -> None:
        for path in damaged:
            aside = self._folder.parent / f"damaged-{uuid.uuid4().hex[:8]}"
            aside.mkdir()
            path.rename(aside / path.name)
            log.warning(
                "%s is damaged: moved it to %s, resuming from step %s.", path, aside, resumed.name
            )


def _saved_part(state: TrainState) -> dict[str, Any]:
    return {"params": state.params, "ema": state.ema, "optimizer": state.optimizer}
