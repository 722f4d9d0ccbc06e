"""This family's entry in the registry."""

from jaxspeech.models.family import Family
from jaxspeech.models.hubert.config import HubertConfig
from jaxspeech.models.hubert.importer import IMPORTS, import_checkpoint
from jaxspeech.models.hubert.model import HubertModel

HUBERT = Family(HubertConfig, HubertModel, None, import_checkpoint, IMPORTS)
