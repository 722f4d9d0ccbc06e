"""Write a model as the checkpoint or the ONNX graphs that upstream's tools read."""

from argparse import ArgumentParser, BooleanOptionalAction, Namespace

import jaxspeech
from jaxspeech.cli import arguments as shared


def add_arguments(parser: ArgumentParser) -> None:
    shared.add_model(parser)
    parser.add_argument("out", metavar="OUT", help="a new folder")
    parser.add_argument("--format", choices=["torch", "onnx"], default="torch")
    parser.add_argument("--raw", action="store_true", help="a run's raw weights, not their average")
    parser.add_argument("--project", help="whose checkpoint, such as so-vits-svc or DDSP-SVC")
    parser.add_argument("--name", help="what the graphs' names start with; by default OUT's")
    parser.add_argument("--log10", action=BooleanOptionalAction, help="graphs give log10 mels")


def run(arguments: Namespace) -> None:
    model = jaxspeech.load(arguments.model, arguments.config, raw=arguments.raw)
    options = {name: vars(arguments)[name] for name in ("project", "name", "log10")}
    paths = jaxspeech.export(model, arguments.out, arguments.format, **options)
    print(f"Wrote {arguments.out}: {', '.join(path.name for path in paths)}")
