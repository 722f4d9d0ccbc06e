"""The errors that a user's mistake raises. Each message names the cause and the mend."""

import difflib
from collections.abc import Iterable


class UserError(ValueError):
    """Something the user can mend. The command line prints these without a traceback."""


class ConfigError(UserError):
    """A recipe, a config file or an override is wrong."""


class CheckpointError(UserError):
    """A checkpoint, model folder or run folder cannot be used."""


class InputError(UserError):
    """An array, recording or argument is wrong."""


def some_of(names: Iterable[object], limit: int = 12) -> str:
    """Lists names for a message, cut short when there are many."""
    listed = [str(name) for name in names]
    rest = f" and {len(listed) - limit} more" if len(listed) > limit else ""
    return ", ".join(listed[:limit]) + rest


def suggest(name: str, known: Iterable[str]) -> str:
    """The end of a message about an unknown name: the likely one, and the choices."""
    choices = list(known)
    closest = difflib.get_close_matches(name, choices, n=1)
    guess = f"Did you mean {closest[0]!r}? " if closest else ""
    return f"{guess}Choose from: {some_of(choices, limit=20)}."
