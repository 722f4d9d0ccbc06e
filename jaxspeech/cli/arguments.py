"""Arguments that several commands take."""

from argparse import ArgumentParser


def add_recipe(parser: ArgumentParser) -> None:
    parser.add_argument(
        "recipe", metavar="CONFIG", help="a YAML file, or a shipped recipe: demo, ..."
    )
    add_overrides(parser)


def add_overrides(parser: ArgumentParser) -> None:
    parser.add_argument(
        "overrides",
        metavar="key=value",
        nargs="*",
        default=[],
        help="settings of the recipe to change, such as data.path=my_recordings",
    )


def add_upstream_config(parser: ArgumentParser) -> None:
    parser.add_argument("--config", help="an upstream checkpoint's config, if it is not beside it")
