"""Reads a step that Orbax saved."""

from pathlib import Path
from typing import Any

import orbax.checkpoint as ocp
from etils import epath

from jaxspeech.errors import CheckpointError


def read_part(step: Path, like: dict[str, Any]) -> dict[str, Any]:
    """Some of a step's top-level trees, with the shapes and on the devices of those in `like`.

    Each host reads only its own shards, and waits for no other.
    """
    arguments = ocp.args.PyTreeRestore(
        like, ocp.checkpoint_utils.construct_restore_args(like), partial_restore=True
    )
    try:
        return ocp.PyTreeCheckpointHandler().restore(
            epath.Path(step.resolve()) / "default", args=arguments
        )
    except Exception as error:  # Orbax passes on whatever its storage layer raises.
        raise CheckpointError(
            f"{step} cannot be read ({' '.join(str(error).split()):.200})"
        ) from None
