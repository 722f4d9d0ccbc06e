"""Importing what only an optional extra installs."""

import importlib
from types import ModuleType

from jaxspeech.errors import UserError


def require(module: str, extra: str, purpose: str) -> ModuleType:
    try:
        return importlib.import_module(module)
    except ImportError:
        raise UserError(
            f'{purpose} needs the {extra} extra. In a clone of jaxspeech: pip install ".[{extra}]"'
        ) from None
