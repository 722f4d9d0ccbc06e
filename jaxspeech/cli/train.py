"""Train a model: prepares features if needed, and resumes a run that exists."""

from argparse import ArgumentParser, Namespace

from jaxspeech.cli.arguments import add_recipe


def add_arguments(parser: ArgumentParser) -> None:
    add_recipe(parser)


def run(arguments: Namespace) -> None:
    from jaxspeech.training.loop import train
    from jaxspeech.training.recipe import load_recipe

    recipe = load_recipe(arguments.recipe, arguments.overrides)
    train(recipe)
    print(f"Done. Give {recipe.run_dir} as the MODEL of any command; its samples/ holds the sound.")
