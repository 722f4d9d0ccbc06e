"""Turn an upstream checkpoint into a model folder: `python convert_torch_weights.py SOURCE OUT`."""

from jaxspeech.cli import run_and_exit

if __name__ == "__main__":
    run_and_exit("convert")
