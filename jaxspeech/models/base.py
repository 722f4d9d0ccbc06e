"""What every family's config and friendly model object have in common."""

import abc
import dataclasses
import functools
import math
from collections.abc import Mapping
from typing import Annotated, Any, Generic, Self, TypeVar

import flax.linen as nn
import jax
from jax import Array
from pydantic import AfterValidator, Field

from jaxspeech import notebook
from jaxspeech.errors import InputError, some_of
from jaxspeech.models import folder
from jaxspeech.ops.precision import Precision
from jaxspeech.programs import remembered
from jaxspeech.settings import Settings
from jaxspeech.storage import StrPath, locate

Params = dict[str, Any]


def _distinct(names: tuple[str, ...]) -> tuple[str, ...]:
    if len(set(names)) < len(names):
        raise ValueError("two speakers have the same name.")
    return names


Speakers = Annotated[tuple[str, ...], Field(min_length=1), AfterValidator(_distinct)]
"""Names, by row."""


class ModelConfig(Settings):
    family: str
    precision: Precision = "float32"
    remat: bool = False  # Whether a gradient keeps only each layer's input, and redoes the rest.


Config = TypeVar("Config", bound=ModelConfig)


@dataclasses.dataclass(frozen=True, eq=False, repr=False)
class Model(abc.ABC, Generic[Config]):
    """A config and its parameters, with a `generate` that checks, pads, shards and trims."""

    config: Config
    params: Params
    # Text files that travel with the weights, such as a dictionary, by name.
    attachments: Mapping[str, str] = dataclasses.field(default_factory=dict)
    # Other models that it needs and that travel with it, by name.
    companions: Mapping[str, Any] = dataclasses.field(default_factory=dict)

    @classmethod
    @abc.abstractmethod
    def init_params(cls, config: Config, key: Array) -> Params:
        """Untrained parameters. Pure, so it can be jitted or evaluated for its shapes."""

    @property
    @abc.abstractmethod
    def module(self) -> nn.Module:
        """The pure Linen module that `params` belongs to."""

    @abc.abstractmethod
    def facts(self) -> dict[str, str]:
        """What `describe` says about this family's model, by label."""

    @classmethod
    def attachment_names(cls, config: Config) -> list[str]:
        return []

    @classmethod
    def companion_names(cls, config: Config) -> list[str]:
        return []

    @classmethod
    def param_shapes(cls, config: Config) -> Params:
        init = functools.partial(cls.init_params, config)
        return remembered(config, lambda: jax.eval_shape(lambda: init(jax.random.key(0))))

    def with_precision(self, precision: Precision) -> Self:
        """The same weights, computing in another precision."""
        values = self.config.to_dict() | {"precision": precision}
        return dataclasses.replace(self, config=self.config.parse(values, "with_precision"))

    def save(self, path: StrPath, *, overwrite: bool = False) -> None:
        """Writes a model folder, whole or not at all."""
        self.check_whole()
        parts = self.config.to_dict(), self.params, self.attachments, self.companions
        folder.write(locate(path), *parts, overwrite=overwrite)

    def check_whole(self) -> None:
        needed = {*self.attachment_names(self.config), *self.companion_names(self.config)}
        if missing := needed - {*self.attachments, *self.companions}:
            raise InputError(
                f"This model lacks its {some_of(missing)}. To give a model other weights, "
                "use dataclasses.replace(model, params=...)."
            )

    def describe(self) -> str:
        return aligned(self._summary())

    def _summary(self) -> dict[str, str]:
        count = sum(math.prod(leaf.shape) for leaf in jax.tree.leaves(self.params))
        facts = {"family": self.config.family, "parameters": f"{count:,}"} | self.facts()
        return facts | {"precision": self.config.precision}

    def __repr__(self) -> str:
        return f"{type(self).__name__}\n{self.describe()}"

    def _repr_html_(self) -> str:
        return notebook.table(type(self).__name__, self._summary())


def aligned(facts: Mapping[str, str]) -> str:
    """A line for each label."""
    return "\n".join(f"{label:<11} {fact}" for label, fact in facts.items())
