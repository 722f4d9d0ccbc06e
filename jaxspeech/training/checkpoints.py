"""Saving and restoring the training state. The only module that knows Orbax."""

from pathlib import Path
from typing import Any

import optax
import orbax.checkpoint as ocp

from jaxspeech.errors import CheckpointError
from jaxspeech.training.step import TrainState


class Checkpoints:
    def __init__(self, folder: Path, keep_last: int) -> None:
        self._folder = folder
        options = ocp.CheckpointManagerOptions(
            preservation_policy=ocp.checkpoint_managers.LatestN(keep_last),
            cleanup_tmp_directories=True,
        )
        self._manager = ocp.CheckpointManager(folder.resolve(), options=options)

    @property
    def latest_step(self) -> int:
        """0 if nothing is saved."""
        return self._manager.latest_step() or 0

    def save(self, step: int, state: TrainState) -> None:
        """Copies the state to the host and returns; the files are written in the background."""
        self._manager.save(step, args=ocp.args.StandardSave(_saved_part(state)), force=True)

    def restore(self, step: int, shapes: Any) -> TrainState:
        """Reads a step onto the devices that the abstract state `shapes` names."""
        try:
            target = ocp.args.StandardRestore(_saved_part(shapes))
            saved = self._manager.restore(step, args=target)
        except Exception as error:  # Orbax passes on whatever its storage layer raises.
            raise CheckpointError(
                f"The checkpoint {self._folder / str(step)} cannot be read ({error!s:.200}). "
                "If it is damaged, remove that folder to resume from the one before."
            ) from None
        return TrainState(**saved, gradients=optax.tree.zeros_like(saved["params"]))

    def close(self) -> None:
        """Waits until every save is on disk."""
        self._manager.close()


def _saved_part(state: TrainState) -> dict[str, Any]:
    return {"params": state.params, "ema": state.ema, "optimizer": state.optimizer}
