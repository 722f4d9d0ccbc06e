"""`jaxspeech.train`: a run from Python, which gives back its model."""

import json
import logging
from collections.abc import Iterator, Mapping
from typing import Any

from jaxspeech.models.loading import load
from jaxspeech.storage import StrPath
from jaxspeech.training import loop
from jaxspeech.training.interrupts import Interrupted
from jaxspeech.training.recipe import load_recipe

log = logging.getLogger(__name__)


def train(config: StrPath | Mapping[str, Any], *overrides: str, **settings: Any) -> Any:
    """Trains or resumes, and returns the model with its averaged weights.

    Ctrl-C, or a notebook's stop button, saves the step at hand and returns that model.

    Args:
        config: A recipe: a YAML file, a shipped one's name, or its values.
        overrides: As on the command line, such as `"train.steps=200"`.
        **settings: The same as values, such as `run_dir=folder, train={"steps": 200}`.
    """
    recipe = load_recipe(config, [*overrides, *_as_overrides(settings)])
    try:
        loop.train(recipe)
    except Interrupted:
        log.warning("Interrupted. The same call resumes from the step that it saved.")
    return load(recipe.run_dir)


def _as_overrides(settings: Mapping[str, Any], section: str = "") -> Iterator[str]:
    for key, value in settings.items():
        if isinstance(value, Mapping):
            yield from _as_overrides(value, f"{section}{key}.")
        elif value is None or isinstance(value, list | tuple):
            yield f"{section}{key}={json.dumps(value, ensure_ascii=False, default=str)}"
        else:
            yield f"{section}{key}={value}"
