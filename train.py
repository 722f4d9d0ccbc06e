"""Train a model: `python train.py CONFIG [key=value ...]`."""

from jaxspeech.cli import run_and_exit

if __name__ == "__main__":
    run_and_exit("train")
