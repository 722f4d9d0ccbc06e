"""What a layer keeps for its gradient."""

from collections.abc import Callable

import jax


def keeping(name: str, remat: bool) -> Callable[..., bool]:
    """A checkpoint policy: keep the values of that name or, with `remat`, only the inputs."""
    return jax.checkpoint_policies.save_only_these_names(*([] if remat else [name]))
