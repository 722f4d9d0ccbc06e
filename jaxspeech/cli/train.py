"""Train a model: prepares features if needed, and resumes a run that exists."""

import logging
from argparse import ArgumentParser, Namespace

from jaxspeech.cli.arguments import add_recipe


def add_arguments(parser: ArgumentParser) -> None:
    add_recipe(parser)


def run(arguments: Namespace) -> None:
    from jaxspeech.training.loop import train
    from jaxspeech.training.recipe import load_recipe

    for name in ("absl", "asyncio"):  # A save that fails would print a traceback for each array.
        logging.getLogger(name).setLevel(logging.CRITICAL)
    recipe = load_recipe(arguments.recipe, arguments.overrides)
    train(recipe)
    print(f"Done. Give {recipe.run_dir} as the MODEL of any command; its samples/ holds the sound.")
