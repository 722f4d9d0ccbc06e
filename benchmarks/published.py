"""Published weights beside their own runtimes: a Piper voice, and wav2vec 2.0's encoder."""

import functools

import numpy as np
import onnxruntime
import soxr
import torch
import transformers

import jaxspeech
from benchmarks.conditions import Conditions
from benchmarks.timing import OURS, race
from jaxspeech.interop.hub import download

VOICE, ENCODER = "piper:en_US-ljspeech-medium", "hf://facebook/wav2vec2-base-960h"
TEXT = (
    "The quick brown fox jumps over the lazy dog, and then it runs all the way home "
    "before the cold night falls."
)

_load = functools.cache(jaxspeech.load)


def speaking(conditions: Conditions, words: int) -> None:
    model, options = _load(VOICE).with_precision(conditions.precision), onnxruntime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    session = onnxruntime.InferenceSession(download(VOICE), options)
    ids = np.array([model.tokenizer(" ".join(np.resize(TEXT.split(), words))).ids])
    given = {"input": ids, "input_lengths": np.array([ids.size]), "scales": np.float32([0, 1, 0])}
    sides = {
        OURS: lambda: model.generate(tokens=ids, noise_scale=0, noise_w=0).audio,
        "ONNX Runtime": lambda: session.run(None, given)[0].reshape(1, -1),
    }
    seconds = sides["ONNX Runtime"]().size / model.sample_rate
    race(
        f"Piper, {seconds:.1f} s of speech", sides, 3 * conditions.rounds, 10 * conditions.tolerance
    )


def encoding(conditions: Conditions, batch: int, seconds: int) -> None:
    model = _load(ENCODER).with_precision(conditions.precision)
    transformers.logging.set_verbosity_error()
    peer = transformers.Wav2Vec2Model.from_pretrained(download(ENCODER)).to(conditions.device)
    speech = _load(VOICE).generate(TEXT).audio
    audio = np.resize(soxr.resample(speech[0], 22050, 16000), (batch, seconds * 16000))

    @torch.inference_mode()
    def theirs() -> np.ndarray:
        with conditions.autocast():
            return peer(*conditions.tensors(audio)).last_hidden_state.float().cpu().numpy()

    sides = {OURS: lambda: model.generate(audio).units, "transformers": theirs}
    race(f"Encoder, {batch} x {seconds} s", sides, conditions.rounds, 10 * conditions.tolerance)
