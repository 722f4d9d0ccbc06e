"""Turn an upstream checkpoint into a model folder: `python convert_torch_weights.py SOURCE OUT`."""

import sys

from jaxspeech.cli import main

if __name__ == "__main__":
    sys.exit(main(["convert", *sys.argv[1:]]))
