"""Compute and store a recipe's features, without training."""

from argparse import ArgumentParser, Namespace

from jaxspeech.cli.arguments import add_recipe


def add_arguments(parser: ArgumentParser) -> None:
    add_recipe(parser)


def run(arguments: Namespace) -> None:
    from jaxspeech.training.prepare import prepare
    from jaxspeech.training.recipe import load_recipe

    prepare(load_recipe(arguments.recipe, arguments.overrides))
