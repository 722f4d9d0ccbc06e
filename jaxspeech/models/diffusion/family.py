"""This family's entry in the registry."""

from jaxspeech.models.diffusion.config import DiffusionConfig
from jaxspeech.models.diffusion.exporter import PROJECTS, to_upstream
from jaxspeech.models.diffusion.graphs import to_graphs
from jaxspeech.models.diffusion.importer import IMPORTS, import_checkpoint
from jaxspeech.models.diffusion.model import DiffusionModel
from jaxspeech.models.diffusion.task import DiffusionTask
from jaxspeech.models.family import Family

DIFFUSION = Family(
    DiffusionConfig,
    DiffusionModel,
    lambda config, _: DiffusionTask(config),
    import_checkpoint,
    IMPORTS,
    to_upstream,
    PROJECTS,
    to_graphs,
)
