"""A recipe: one YAML file that says what to train, on what, and where."""

import dataclasses
import json
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Annotated, Any

from pydantic import Field, NonNegativeFloat, NonNegativeInt, PositiveFloat, PositiveInt

from jaxspeech.data.batches import BatchPlan
from jaxspeech.errors import ConfigError, suggest
from jaxspeech.models.registry import parse_model_config
from jaxspeech.settings import Settings, Share, apply_overrides, read_mapping
from jaxspeech.storage import StrPath, locate

_PACKAGE = Path(__file__).parents[1]
_IN_PACKAGE = "package:"

Text = Annotated[str, Field(min_length=1)]


class DataConfig(Settings):
    path: Text | None = None  # Without it, the features must be there already.
    features_dir: Text | None = None  # By default, in the run folder.
    workers: PositiveInt | None = None  # Processes that compute features. By default, one a core.
    crop_frames: PositiveInt = BatchPlan.crop_frames
    prompt_frames: PositiveInt = BatchPlan.prompt_frames
    buckets: PositiveInt = BatchPlan.buckets
    most_frames: PositiveInt = BatchPlan.most_frames
    validation: NonNegativeInt | tuple[str, ...] = 8  # How many clips at most, or their names.

    @property
    def location(self) -> Path | None:
        if self.path is None:
            return None
        if self.path.startswith(_IN_PACKAGE):
            return _PACKAGE / self.path.removeprefix(_IN_PACKAGE)
        return Path(self.path).expanduser()


class TrainConfig(Settings):
    steps: PositiveInt  # Only when to stop: no schedule depends on it.
    batch_size: PositiveInt  # Over all devices.
    accumulation: PositiveInt = 1  # The parts in which a step takes its batch.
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
    keep_every: PositiveInt | None = None  # Multiples of this step are saved, and kept for good.
    keep_best: NonNegativeInt = 0  # So are this many steps with the lowest validation loss.
    profile_at: PositiveInt | None = None  # The step from which a few are traced.

    def __post_init__(self) -> None:
        if self.noam_width and not self.warmup_steps:
            raise ValueError("Noam's schedule needs warmup_steps.")


class MeshConfig(Settings):
    fsdp: PositiveInt = 1  # The devices that share one copy of weights, average and optimiser.
    peak_tflops: PositiveFloat | None = None  # Of one device, if jaxspeech does not know it.


class ClusterConfig(Settings):
    """Where neither a TPU pod, Slurm nor Open MPI says which hosts there are."""

    coordinator: Annotated[str, Field(pattern=r"^\S+:[0-9]+$")] | None = None  # host:port
    processes: PositiveInt | None = None
    process_id: NonNegativeInt | None = None

    def __post_init__(self) -> None:
        count = self.processes or 1
        if (self.process_id or 0) >= count or (count > 1 and self.process_id is None):
            raise ValueError("each host needs its own process_id, from 0 to below processes.")


class Recipe(Settings):
    run_dir: Text
    data: DataConfig
    train: TrainConfig
    model: Any  # A `ModelConfig` of the family that it names.
    init_from: Text | None = None  # Whatever `load` takes.
    init_config: Text | None = None  # Its upstream config, if that is not beside it.
    mesh: MeshConfig = MeshConfig()
    cluster: ClusterConfig = ClusterConfig()
    # As typed. They also apply to the model of `init_from`.
    overrides: Annotated[tuple[str, ...], Field(exclude=True)] = ()

    @property
    def batch_plan(self) -> BatchPlan:
        data, train = self.data, self.train
        sizes = data.crop_frames, data.prompt_frames, data.buckets, data.most_frames
        return BatchPlan(train.batch_size, train.seed, *sizes)

    @property
    def run_folder(self) -> Path:
        return locate(self.run_dir)

    @property
    def features_folder(self) -> Path:
        given = self.data.features_dir
        return locate(given) if given else self.run_folder / "features"


def shipped_recipes() -> dict[str, Path]:
    return {path.stem: path for path in sorted((_PACKAGE / "recipes").glob("*.yaml"))}


def load_recipe(source: StrPath | Mapping[str, Any], overrides: Sequence[str] = ()) -> Recipe:
    """From a file, a shipped recipe's name or plain values, with `section.key=value` overrides."""
    if isinstance(source, Mapping):
        values, source = json.loads(json.dumps(source, default=str)), "The recipe"
    else:
        values = read_mapping(_find(source))
    apply_overrides(values, overrides)
    recipe = Recipe.parse(values, source)
    model = parse_model_config(recipe.model, source, "model")
    return dataclasses.replace(recipe, model=model, overrides=tuple(overrides))


def _find(source: StrPath) -> Path:
    if (path := Path(source).expanduser()).is_file():
        return path
    if str(source) not in (shipped := shipped_recipes()):
        raise ConfigError(
            f"{source} is neither a file nor a shipped recipe. {suggest(str(source), shipped)}"
        )
    return shipped[str(source)]
