"""Train a model: `python train.py CONFIG [key=value ...]`."""

import sys

from jaxspeech.cli import main

if __name__ == "__main__":
    sys.exit(main(["train", *sys.argv[1:]]))
