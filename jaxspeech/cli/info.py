"""Say what a model, run, checkpoint or recipe is."""

from argparse import ArgumentParser, Namespace
from pathlib import Path

import jaxspeech
from jaxspeech.cli.arguments import add_overrides, add_upstream_config
from jaxspeech.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", metavar="MODEL|CONFIG")
    add_overrides(parser)
    add_upstream_config(parser)


def run(arguments: Namespace) -> None:
    import yaml

    from jaxspeech.models.registry import FAMILIES
    from jaxspeech.training.recipe import load_recipe, shipped_recipes

    path = Path(arguments.source)
    is_shipped = arguments.source in shipped_recipes() and not path.exists()
    if is_shipped or path.suffix.lower() in (".yaml", ".yml"):
        recipe = load_recipe(arguments.source, arguments.overrides)
        model_type = FAMILIES[recipe.model.family].model_type
        print(model_type(recipe.model, model_type.param_shapes(recipe.model)).describe())
        print(f"\n{yaml.safe_dump(recipe.to_dict(), sort_keys=False, allow_unicode=True)}", end="")
    elif arguments.overrides:
        raise InputError(f"{path} is not a recipe, so it takes no key=value settings.")
    else:
        print(jaxspeech.load(path, arguments.config).describe())
