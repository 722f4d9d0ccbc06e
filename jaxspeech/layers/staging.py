"""Work that depends on the weights alone, which generation does once and keeps.

Applying a module with `mutable=[STAGED]` collects that work, and passing the collection back in
beside `params` skips it.
"""

from collections.abc import Callable
from typing import Any, TypeVar

import flax.linen as nn

STAGED = "staged"

T = TypeVar("T")


def staged(module: nn.Module, name: str, compute: Callable[[bool], T]) -> T:
    """`compute(reused)`, or its kept result."""
    if module.has_variable(STAGED, name):
        return module.get_variable(STAGED, name)
    reused = module.is_mutable_collection(STAGED) and not module.is_initializing()
    value = compute(reused)
    if reused:
        module.put_variable(STAGED, name, value)
    return value


def stage(
    module: nn.Module, params: Any, *arguments: Any, method: str = "__call__", known: Any = None
) -> Any:
    """What `method` would keep, with what is `known`. Only the arguments' shapes matter."""
    variables = {"params": params, STAGED: known or {}}
    return module.apply(variables, *arguments, method=method, mutable=[STAGED])[1][STAGED]
