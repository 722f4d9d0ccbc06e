"""What a family's exporter gives, and how it refuses what upstream cannot express."""

import dataclasses
from collections.abc import Callable, Mapping
from typing import Any

import numpy as np

from jaxspeech.errors import InputError
from jaxspeech.interop.upstream_files import UpstreamFiles
from jaxspeech.settings import Settings


@dataclasses.dataclass(frozen=True)
class Exported:
    project: str
    files: UpstreamFiles
    # An output that the model and its re-imported export must agree on.
    probe: Callable[[Any], np.ndarray]


def check_form(config: Settings, target: str, form: Mapping[str, Any]) -> None:
    """Refuses a config whose settings, by dotted key, are not those that `target` is fixed to."""
    faults = []
    for dotted, fixed in form.items():
        value: Any = config
        for key in dotted.split("."):
            value = getattr(value, key, fixed)
        if value != fixed:
            shown = "a section" if isinstance(value, Settings) else f"{value!r:.60}"
            faults.append(f"model.{dotted} is {shown}, not {fixed!r}")
    if faults:
        raise cannot_express(target, "; ".join(faults))


def cannot_express(target: str, fault: str) -> InputError:
    return InputError(
        f"{target} cannot express this model: {fault}. Train it in that form to export it."
    )


def example(*shape: int) -> np.ndarray:
    """Fixed standard normal numbers."""
    return np.random.default_rng(shape).standard_normal(shape, np.float32)
