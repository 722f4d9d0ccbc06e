"""Say what a model, run, checkpoint or recipe is."""

import dataclasses
from argparse import ArgumentParser, Namespace
from pathlib import Path

import jaxspeech
from jaxspeech.cli.arguments import add_overrides, add_upstream_config, count
from jaxspeech.errors import InputError


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", metavar="MODEL|CONFIG")
    add_overrides(parser)
    add_upstream_config(parser)
    parser.add_argument("--devices", type=count, help="what a recipe's step costs on that many")


def run(arguments: Namespace) -> None:
    import yaml

    from jaxspeech.models.registry import FAMILIES
    from jaxspeech.training.costs import estimate
    from jaxspeech.training.prepare import task_of
    from jaxspeech.training.recipe import load_recipe, shipped_recipes

    path, devices = Path(arguments.source), arguments.devices
    is_shipped = arguments.source in shipped_recipes() and not path.exists()
    if not (is_shipped or path.suffix.lower() in (".yaml", ".yml")):
        if arguments.overrides or devices is not None:
            raise InputError(f"{path} is not a recipe, so it takes no key=value and no --devices.")
        print(jaxspeech.load(arguments.source, arguments.config).describe())
        return
    if devices == 0:
        raise InputError("--devices must be at least 1.")
    recipe = load_recipe(arguments.source, arguments.overrides)
    if devices or recipe.init_from:
        task, _ = task_of(recipe)
        recipe = dataclasses.replace(recipe, model=task.config)
    model_type = FAMILIES[recipe.model.family].model_type
    print(model_type(recipe.model, model_type.param_shapes(recipe.model)).describe())
    if devices:
        print(f"\nOn each of {devices} devices, for each step:")
        print(estimate(task, recipe, devices).describe())
    else:
        print(f"\n{yaml.safe_dump(recipe.to_dict(), sort_keys=False, allow_unicode=True)}", end="")
