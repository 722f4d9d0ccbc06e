"""This family's entry in the registry."""

from jaxspeech.models.base import Family
from jaxspeech.models.diffusion.config import DiffusionConfig
from jaxspeech.models.diffusion.importer import IMPORTS, import_checkpoint
from jaxspeech.models.diffusion.model import DiffusionModel
from jaxspeech.models.diffusion.task import DiffusionTask

DIFFUSION = Family(DiffusionConfig, DiffusionModel, DiffusionTask, import_checkpoint, IMPORTS)
