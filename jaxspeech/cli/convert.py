"""Turn an upstream checkpoint into a model folder."""

from argparse import ArgumentParser, Namespace

import jaxspeech
from jaxspeech.cli.arguments import add_upstream_config


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("source", metavar="SOURCE", help="a checkpoint, or anything that loads")
    parser.add_argument("out", metavar="OUT", help="the folder to write")
    add_upstream_config(parser)
    parser.add_argument("--overwrite", action="store_true", help="replace a model that is in OUT")


def run(arguments: Namespace) -> None:
    from jaxspeech.models.folder import check_target
    from jaxspeech.storage import locate

    check_target(locate(arguments.out), overwrite=arguments.overwrite)
    model = jaxspeech.load(arguments.source, arguments.config)
    model.save(arguments.out, overwrite=arguments.overwrite)
    print(f"{model.describe()}\nWrote {arguments.out}")
