"""This family's entry in the registry."""

from jaxspeech.models.family import Family
from jaxspeech.models.vits.config import VitsConfig
from jaxspeech.models.vits.importer import IMPORTS, import_checkpoint
from jaxspeech.models.vits.model import VitsModel

VITS = Family(VitsConfig, VitsModel, None, import_checkpoint, IMPORTS)
