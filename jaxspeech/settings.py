"""Typed settings: frozen dataclasses, checked when they are read from YAML, JSON or overrides."""

import collections
import dataclasses
import functools
import json
import typing
from collections.abc import Callable, Iterator, Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

import pydantic
import yaml

from jaxspeech import limits
from jaxspeech.errors import ConfigError, suggest

S = TypeVar("S", bound="Settings")


def _odd(number: int) -> int:
    if number % 2 == 0:
        raise ValueError(f"{number} must be odd, so that the kernel has a centre.")
    return number


# A model's sizes have bounds, so that no file's config can ask for endless time or memory.
Size = Annotated[int, pydantic.Field(gt=0, le=1 << 16)]
Offset = Annotated[int, pydantic.Field(ge=0, le=1 << 16)]
Depth = Annotated[int, pydantic.Field(gt=0, le=256)]
Rows = Annotated[int, pydantic.Field(gt=0, le=1 << 24)]
Sizes = Annotated[tuple[Size, ...], pydantic.Field(min_length=1, max_length=16)]
OddInt = Annotated[Size, pydantic.AfterValidator(_odd)]
Share = Annotated[float, pydantic.Field(ge=0, lt=1)]


def by_kind(default: str) -> pydantic.Discriminator:
    """Chooses from a union of tagged sections by their `kind` key."""

    def kind(section: Any) -> str:
        is_plain = isinstance(section, dict)
        return str(section.get("kind", default) if is_plain else getattr(section, "kind", default))

    return pydantic.Discriminator(kind)


@typing.dataclass_transform(frozen_default=True, kw_only_default=True)
class Settings:
    """Base of every config. Subclasses are frozen, hashable dataclasses."""

    __dataclass_fields__: typing.ClassVar[dict[str, Any]]
    __pydantic_config__ = pydantic.ConfigDict(
        extra="forbid", allow_inf_nan=False, coerce_numbers_to_str=True
    )

    def __init_subclass__(cls) -> None:
        dataclasses.dataclass(cls, frozen=True, kw_only=True)

    @classmethod
    def parse(cls: type[S], values: Any, source: object, section: str = "") -> S:
        """Checks plain values. Errors name `source`, and keys as they stand under `section`."""
        try:
            return _adapter(cls).validate_python(values)
        except pydantic.ValidationError as error:
            # A misspelt key also leaves the right one missing; the misspelling is the cause.
            first = min(error.errors(), key=lambda entry: entry["type"] == "missing")
            raise ConfigError(f"{source}: {_explain(cls, first, section)}") from None

    def to_dict(self) -> dict[str, Any]:
        """Plain JSON values that `parse` reads back."""
        return _adapter(type(self)).dump_python(self, mode="json")


_adapter: Callable[[type], pydantic.TypeAdapter[Any]] = functools.cache(pydantic.TypeAdapter)


def _explain(kind: Any, error: Mapping[str, Any], section: str) -> str:
    path = map(str, error["loc"])
    # Inside a union, the location goes on with the name of the alternative that was tried.
    keys: list[str] = []
    siblings: dict[str, Any] = {}
    for part in path:
        if not dataclasses.is_dataclass(kind):
            break
        keys.append(part)
        siblings = typing.get_type_hints(kind)
        hint = siblings.get(part, object)
        sections: list[Any] = list(filter(dataclasses.is_dataclass, typing.get_args(hint)))
        if len(sections) > 1:
            tag = next(path, None)
            sections = [each for each in sections if each.kind == tag]
        kind = sections[0] if sections else hint
    key = ".".join(filter(None, [section, *keys])) or "the config"
    if error["type"] == "unexpected_keyword_argument":
        known = (name for name in siblings if not name.startswith("_"))
        return f"unknown key {key}. {suggest(keys[-1], known)}"
    if error["type"] == "union_tag_invalid":
        given, known = error["ctx"]["tag"], error["ctx"]["expected_tags"]
        return f"{key}.kind is {given!r:.80}. Choose from: {known}."
    if error["type"] == "missing":
        return f"{key} is missing; set it."
    if error["type"] == "value_error":
        return f"in {key}, {error['ctx']['error']}"
    if error["type"] == "dataclass_type":
        return f"{key} must be a section of keys and values, not {error['input']!r:.80}."
    return f"{key} is {error['input']!r:.80}. {error['msg']}."


def _yaml_children(node: yaml.Node) -> list[yaml.Node]:
    if isinstance(node, yaml.MappingNode):
        return [each for pair in node.value for each in pair]
    return node.value if isinstance(node, yaml.SequenceNode) else []


class _Loader(yaml.SafeLoader):
    """Refuses a repeated key, which YAML would let silently replace the first."""

    def construct_document(self, node: yaml.Node) -> Any:
        limits.check_tree(node, _yaml_children)  # Before its aliases are merged.
        return super().construct_document(node)

    def compose_mapping_node(self, anchor: Any) -> yaml.MappingNode:
        node = super().compose_mapping_node(anchor)
        counts = collections.Counter(key.value for key, _ in node.value if key.id == "scalar")
        for key, count in counts.items():
            if count > 1:
                raise ValueError(f"the key {key} stands twice in one section. Remove one.")
        return node


def read_mapping(path: Path) -> dict[str, Any]:
    """Reads a YAML or JSON file whose top level is keys and values."""
    try:
        kind = "json" if path.suffix.lower() == ".json" else "yaml"
        with path.open("rb") as file:
            content = file.read(limits.MOST_CONFIG_BYTES[kind] + 1)
        if len(content) > limits.MOST_CONFIG_BYTES[kind]:
            raise ValueError(
                f"a config may have {limits.MOST_CONFIG_BYTES[kind] >> 20} MB at most."
            )
        values = json.loads(content) if kind == "json" else yaml.load(content, _Loader)
        limits.check_tree(values)
    except (yaml.YAMLError, ValueError, RecursionError) as error:
        raise ConfigError(f"{path} cannot be read: {' '.join(str(error).split())}") from None
    if not isinstance(values, dict):
        raise ConfigError(f"{path} is not a config: it holds no `key: value` lines.")
    return values


def apply_overrides(values: dict[str, Any], overrides: Sequence[str]) -> None:
    """Sets `section.key=value` items in place."""
    for override in overrides:
        dotted, equals, text = override.partition("=")
        if not equals:
            raise ConfigError(f"{override!r} is not an override; write it as key=value.")
        *sections, key = dotted.split(".")
        target = values
        for section in sections:
            if target.get(section) is None:
                target[section] = {}
            target = target[section]
            if not isinstance(target, dict):
                raise ConfigError(f"cannot set {dotted}: {section} is a value, not a section.")
        target[key] = _override_value(text)


def _override_value(text: str) -> Any:
    # Scalars stay text until their field's type is known: YAML would turn the folder 007 into 7.
    if text == "null":
        return None
    if not (text.startswith("[") and text.endswith("]")):
        return text
    try:
        return yaml.load(text, yaml.BaseLoader)
    except yaml.YAMLError:
        raise ConfigError(f"{text!r} is not a list; write it as [first, second].") from None


def differences(old: Any, new: Any, key: str = "") -> Iterator[tuple[str, Any, Any]]:
    """Yields the dotted key and both values wherever two plain configs differ."""
    if isinstance(old, dict) and isinstance(new, dict):
        for name in old | new:
            yield from differences(old.get(name), new.get(name), f"{key}.{name}" if key else name)
    elif old != new:
        yield key, old, new
