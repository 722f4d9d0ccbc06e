"""This family's entry in the registry."""

from jaxspeech.interop.checkpoint import Checkpoint
from jaxspeech.interop.upstream_config import ConfigSource
from jaxspeech.models.family import Family
from jaxspeech.models.wavenet import parakeet, r9y9
from jaxspeech.models.wavenet.config import WaveNetConfig
from jaxspeech.models.wavenet.exporter import PROJECTS, to_upstream
from jaxspeech.models.wavenet.model import WaveNetModel
from jaxspeech.models.wavenet.task import WaveNetTask


def _import(checkpoint: Checkpoint, given: ConfigSource) -> WaveNetModel | None:
    return parakeet.import_checkpoint(checkpoint, given) or r9y9.import_checkpoint(
        checkpoint, given
    )


WAVENET = Family(
    WaveNetConfig,
    WaveNetModel,
    lambda config, _: WaveNetTask(config),
    _import,
    "Parakeet's and r9y9's WaveNet",
    to_upstream,
    PROJECTS,
)
