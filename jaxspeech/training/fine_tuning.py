"""Starting a run from a trained model, whose speaker and symbol tables may grow."""

import dataclasses
import logging
from typing import Any

import jax
import numpy as np
from flax import traverse_util

from jaxspeech.errors import ConfigError, some_of
from jaxspeech.models.base import Model, ModelConfig, Params
from jaxspeech.models.registry import parse_model_config, task_for
from jaxspeech.models.task import Task
from jaxspeech.settings import apply_overrides
from jaxspeech.training.recipe import Recipe

log = logging.getLogger(__name__)

_JITTER = 0.01  # Of a fresh row, so that new rows start near the mean but apart from each other.


def inherited_config(recipe: Recipe, base: ModelConfig) -> ModelConfig:
    """The trained model's config, with how the recipe computes and what its overrides change."""
    if base.family != recipe.model.family:
        raise ConfigError(
            f"init_from is a {base.family} model, but the recipe trains a {recipe.model.family} "
            "model. Choose a recipe of that family."
        )
    computing: dict[str, Any] = {
        name: getattr(recipe.model, name) for name in ("precision", "remat")
    }
    values = {"model": dataclasses.replace(base, **computing).to_dict()}
    apply_overrides(values, [each for each in recipe.overrides if each.startswith("model.")])
    return parse_model_config(values["model"], f"{recipe.init_from}, with the overrides", "model")


def inherited_params(task: Task, source: Model[Any], seed: int) -> Params:
    """The source's parameters in the task's shapes, in NumPy and the same on every host."""
    fresh, old = (
        {path: np.asarray(leaf) for path, leaf in traverse_util.flatten_dict(tree, sep="/").items()}
        for tree in (jax.jit(task.init)(jax.random.key(seed)), source.params)
    )
    if unused := sorted(old.keys() - fresh.keys()):
        raise _misfit(f"leave no place for {some_of(unused, 3)}")
    tables, old_tables = task.tables, task_for(source.config, source).tables
    gains_speakers = any(path in fresh and path not in old for path in tables)
    params = {}
    for path, new in fresh.items():
        if path in tables:
            params[path] = _grown(new, tables[path], old.get(path), old_tables[path], path)
        elif path not in old:
            # The layers that take a first speaker table start out changing nothing.
            is_direction = path.endswith("kernel") and f"{path.removesuffix('kernel')}gain" in fresh
            params[path] = 0 * new if gains_speakers and not is_direction else new
        elif old[path].shape == new.shape:
            params[path] = old[path]
        elif gains_speakers and (extra := np.subtract(new.shape, old[path].shape)).min() >= 0:
            params[path] = np.pad(old[path], [(0, size) for size in extra])
        else:
            raise _misfit(f"make {path} {list(new.shape)}, but it is {list(old[path].shape)} there")
    if added := sorted(fresh.keys() - old.keys()):
        log.info("These parameters are new: %s.", some_of(added, 5))
    return traverse_util.unflatten_dict(params, sep="/")


def _grown(
    fresh: np.ndarray,
    names: tuple[str, ...],
    old: np.ndarray | None,
    known: tuple[str, ...],
    path: str,
) -> np.ndarray:
    """A table whose known rows are the old ones, wherever they now stand."""
    if old is None:
        return _JITTER * fresh
    if old.shape[1] != fresh.shape[1]:
        raise _misfit(f"make {path} {fresh.shape[1]} wide, but it is {old.shape[1]} wide there")
    rows, mean = dict(zip(known, old, strict=True)), old.mean(axis=0)
    return np.stack(
        [rows.get(name, mean + _JITTER * row) for name, row in zip(names, fresh, strict=True)]
    )


def _misfit(problem: str) -> ConfigError:
    return ConfigError(
        f"The model.* overrides do not fit init_from: they {problem}. Leave them out."
    )
