"""The command line. A command imports JAX only when it runs, so `--help` answers at once."""

import argparse
import gc
import logging
import sys
from collections.abc import Sequence
from typing import NoReturn

import jaxspeech
from jaxspeech.cli import align, convert, export, info, prepare, revoice, speak, train, vocode
from jaxspeech.errors import UserError

_OBJECTS_PER_COLLECTION = 100_000
_COMMANDS = {
    "train": train,
    "convert": convert,
    "export": export,
    "speak": speak,
    "revoice": revoice,
    "vocode": vocode,
    "align": align,
    "prepare": prepare,
    "info": info,
}


class _Console(logging.Handler):
    """Prints above any progress bar: news to standard output, warnings to standard error."""

    def emit(self, record: logging.LogRecord) -> None:
        from tqdm import tqdm

        stream = sys.stdout if record.levelno < logging.WARNING else sys.stderr
        tqdm.write(record.getMessage(), file=stream)
        stream.flush()


def run_and_exit(*command: str) -> NoReturn:
    """The whole program: `command`, then the process's arguments."""
    # Collecting garbage among JAX's modules slows both their import and the exit.
    gc.set_threshold(_OBJECTS_PER_COLLECTION)
    status = main([*command, *sys.argv[1:]])
    gc.freeze()
    sys.exit(status)


def main(argv: Sequence[str]) -> int:
    """Runs one command and returns its exit status."""
    parser = argparse.ArgumentParser(prog="jaxspeech", description="Speech synthesis in JAX.")
    parser.add_argument("--version", action="version", version=jaxspeech.__version__)
    commands = parser.add_subparsers(dest="command", metavar="COMMAND", required=True)
    for name, module in _COMMANDS.items():
        module.add_arguments(
            commands.add_parser(name, help=module.__doc__, description=module.__doc__)
        )
    if not argv or argv[0] not in _COMMANDS:
        parser.parse_args(argv[:1])  # Prints the help, the version or the mistake, and exits.
    # Only a command's own parser can take an optional positional after an option.
    arguments = commands.choices[argv[0]].parse_intermixed_args(argv[1:])

    log, console = logging.getLogger("jaxspeech"), _Console()
    level, propagate = log.level, log.propagate
    log.setLevel(logging.INFO)
    log.propagate = False  # Orbax gives the root logger a handler, which would print lines twice.
    log.addHandler(console)
    try:
        from jaxspeech.programs import kept_on_disk

        with kept_on_disk():
            _COMMANDS[argv[0]].run(arguments)
    except (UserError, OSError) as error:
        if isinstance(error, OSError) and error.filename:
            log.error("error: %s: %s", error.strerror, error.filename)
        else:
            log.error("error: %s", error)
        return 1
    except KeyboardInterrupt:
        log.error("Interrupted.")
        return 130
    finally:
        log.removeHandler(console)
        log.setLevel(level)
        log.propagate = propagate
    return 0
