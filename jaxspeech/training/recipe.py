"""A recipe: one YAML file that says what to train, on what, and where."""

import dataclasses
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from jaxspeech.data.batches import BatchPlan
from jaxspeech.errors import ConfigError, suggest
from jaxspeech.models.registry import parse_model_config
from jaxspeech.settings import Settings, Share, apply_overrides, read_mapping
from jaxspeech.storage import StrPath

_PACKAGE = Path(__file__).parents[1]
_IN_PACKAGE = "package:"

Text = Annotated[str, Field(min_length=1)]


class DataConfig(Settings):
    path: Text
    features_dir: Text | None = None  # By default, in the run folder.
    crop_frames: PositiveInt = BatchPlan.crop_frames
    prompt_frames: PositiveInt = BatchPlan.prompt_frames
    buckets: PositiveInt = BatchPlan.buckets
    most_frames: PositiveInt = BatchPlan.most_frames
    validation: NonNegativeInt | tuple[str, ...] = 8  # How many clips at most, or their names.

    @property
    def location(self) -> Path:
        if self.path.startswith(_IN_PACKAGE):
            return _PACKAGE / self.path.removeprefix(_IN_PACKAGE)
        return Path(self.path).expanduser()


class TrainConfig(Settings):
    steps: PositiveInt  # Only when to stop: no schedule depends on it.
    batch_size: PositiveInt  # Over all devices.
    seed: Annotated[int, Field(ge=0, lt=2**32)] = 0
    learning_rate: PositiveFloat = 2e-4
    warmup_steps: NonNegativeInt = 0
    halve_every: PositiveInt = 100_000
    noam_width: PositiveInt | None = None  # If set, Noam's schedule takes the place of halving.
    adam_betas: tuple[Share, Share] = (0.9, 0.999)
    adam_eps: PositiveFloat = 1e-8
    weight_decay: NonNegativeFloat = 0.0
    max_grad_norm: PositiveFloat | None = None
    max_grad_value: PositiveFloat | None = None
    ema_decay: Share = 0.999
    log_every: PositiveInt = 100
    validate_every: PositiveInt = 2000
    save_every: PositiveInt = 2000
    keep_last: PositiveInt = 3

    def __post_init__(self) -> None:
        if self.noam_width and not self.warmup_steps:
            raise ValueError("Noam's schedule needs warmup_steps.")


class Recipe(Settings):
    run_dir: Text
    data: DataConfig
    train: TrainConfig
    model: Any  # A `ModelConfig` of the family that it names.

    @property
    def batch_plan(self) -> BatchPlan:
        data, train = self.data, self.train
        sizes = data.crop_frames, data.prompt_frames, data.buckets, data.most_frames
        return BatchPlan(train.batch_size, train.seed, *sizes)

    @property
    def run_folder(self) -> Path:
        return Path(self.run_dir).expanduser()

    @property
    def features_folder(self) -> Path:
        given = self.data.features_dir
        return Path(given).expanduser() if given else self.run_folder / "features"


def shipped_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted((_PACKAGE / "recipes").glob("*.yaml"))}


def load_recipe(source: StrPath, overrides: Sequence[str] = ()) -> Recipe:
    """Reads a recipe file or a shipped recipe by name, with `section.key=value` overrides."""
    path = Path(source).expanduser()
    if not path.is_file():
        shipped = shipped_recipes()
        if str(source) not in shipped:
            raise ConfigError(
                f"{source} is neither a file nor a shipped recipe. {suggest(str(source), shipped)}"
            )
        path = shipped[str(source)]
    values = read_mapping(path)
    apply_overrides(values, overrides)
    recipe = Recipe.parse(values, source)
    return dataclasses.replace(recipe, model=parse_model_config(recipe.model, source, "model"))
