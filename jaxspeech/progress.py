"""Progress bars: on a terminal and in a notebook, but not in a log file."""

import sys
from typing import Any

from tqdm import tqdm


class Progress(tqdm):
    """Text in a notebook too, since a widget needs packages that a kernel may lack."""

    def __init__(self, *arguments: Any, **options: Any) -> None:
        options.pop("name", None)  # The hub's library passes one.
        is_watched = sys.stderr.isatty() or type(sys.stderr).__module__.startswith("ipykernel")
        options["disable"] = options.get("disable") or not is_watched
        options.setdefault("leave", False)
        super().__init__(*arguments, **options)
