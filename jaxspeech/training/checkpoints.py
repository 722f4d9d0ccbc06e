"""Saving and restoring the training state. The only module that knows Orbax."""

import logging
import tempfile
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from pathlib import Path
from typing import Any

import optax
import orbax.checkpoint as ocp

from jaxspeech.errors import CheckpointError
from jaxspeech.training.step import TrainState

log = logging.getLogger(__name__)


class Checkpoints:
    def __init__(self, folder: Path, keep_last: int) -> None:
        self._folder = folder.resolve()
        self._options = ocp.CheckpointManagerOptions(
            preservation_policy=ocp.checkpoint_managers.LatestN(keep_last),
            cleanup_tmp_directories=True,
        )
        self._manager: ocp.CheckpointManager | None = None
        self._background = ThreadPoolExecutor(1)
        self._saving: Future[None] | None = None

    def restore(self, paths: Sequence[Path], shapes: TrainState) -> tuple[int, TrainState] | None:
        """The step and state of the first readable path, on the devices that `shapes` names."""
        failures = []
        for path in paths:
            try:
                with ocp.StandardCheckpointer() as reader:
                    saved = reader.restore(path.resolve() / "default", _saved_part(shapes))
            except Exception as error:  # Orbax passes on whatever its storage layer raises.
                failures.append(" ".join(str(error).split()))
                continue
            for damaged in paths[: len(failures)]:
                aside = tempfile.mkdtemp(prefix="damaged-", dir=self._folder.parent)
                damaged.rename(Path(aside, damaged.name))
                log.warning(
                    "%s is damaged: moved it to %s, resuming from step %s.",
                    damaged,
                    aside,
                    path.name,
                )
            gradients = optax.tree.zeros_like(saved["params"])
            return int(path.name), TrainState(**saved, gradients=gradients)
        if failures:
            raise CheckpointError(
                f"No checkpoint in {self._folder} can be read ({failures[0]:.200}). "
                "Restore a copy of it, or set run_dir to a new folder."
            )
        return None

    def save(self, step: int, state: TrainState, then: Callable[[], None]) -> None:
        """Copies the state to the host and returns. Writing and `then` follow in the background."""
        self._wait()
        manager = self._manager or ocp.CheckpointManager(self._folder, options=self._options)
        self._manager = manager
        manager.save(step, args=ocp.args.StandardSave(_saved_part(state)), force=True)

        def finish() -> None:
            manager.wait_until_finished()
            then()

        self._saving = self._background.submit(finish)

    def close(self) -> None:
        """Waits until every save is on disk."""
        self._wait()
        self._background.shutdown()
        if self._manager:
            self._manager.close()

    def _wait(self) -> None:
        saving, self._saving = self._saving, None
        if saving:
            saving.result()


def _saved_part(state: TrainState) -> dict[str, Any]:
    return {"params": state.params, "ema": state.ema, "optimizer": state.optimizer}
