"""Glow-TTS's properties, its friendly object, its importer and `speak`."""

import io
import json
import shutil

import jax
import numpy as np
import pytest
import soundfile

import jaxspeech
from jaxspeech.errors import ConfigError, InputError
from jaxspeech.models.glow_tts.task import GlowTask
from jaxspeech.models.speaking import PAUSE
from jaxspeech.ops.backend import lowering_for
from jaxspeech.randomness import row_keys
from tests.helpers import assert_close, normal


@pytest.mark.parametrize("case", ["glow", "speakers"])
def test_the_flow_inverts_and_its_logdet_is_the_jacobians(case, request):
    reference = request.getfixturevalue(case)
    config, params = reference.model.config, jax.tree.map(np.array, reference.model.params)
    params["decoder"]["blocks"]["mixing"]["matrix"][0, 0] *= -1  # Upstream's logdet would be NaN.
    module = reference.model.module
    mel, lengths, speaker = normal(1, 12, config.mel.bins), np.array([6]), np.array([1])

    def apply(x, method):
        return module.apply({"params": params}, x, lengths, speaker, method=method)

    z, _, logdet = jax.jit(apply, static_argnums=1)(mel, "to_latent")
    assert_close(apply(z, "to_mel"), mel * (np.arange(12) < 6)[:, None])
    jacobian = jax.jit(jax.jacfwd(lambda mel: apply(mel, "to_latent")[0][0, :6].ravel()))(mel)
    square = np.asarray(jacobian[:, 0, :6], np.float64).reshape(len(jacobian), -1)
    assert_close(logdet[0], np.linalg.slogdet(square).logabsdet)


def test_padding_changes_neither_loss_nor_gradient_with_dropout_on(glow):
    io, task = glow.io, GlowTask(glow.model.config, {})
    batch = {name: io[name] for name in ("tokens", "token_lengths", "mel")}
    batch |= {"lengths": io["mel_lengths"], "speaker": np.zeros(3, int)}
    padded = {
        name: np.pad(array, [(0, 1)] + [(0, 0)] * (array.ndim - 1)) for name, array in batch.items()
    }
    padded["tokens"] = np.pad(padded["tokens"], ((0, 0), (0, 9)), constant_values=9999)
    padded["mel"] = np.pad(padded["mel"], ((0, 0), (0, 21), (0, 0)), constant_values=np.nan)
    step, keys = (
        jax.jit(jax.value_and_grad(lambda *given: task.losses(*given, True).sum())),
        row_keys(jax.random.key(0), 4),
    )
    loss, gradients = step(glow.model.params, batch, keys[:3])
    assert abs(loss - io["mle_loss"] - io["duration_loss"]) > 1e-3
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=1e-5),
        step(glow.model.params, padded, keys),
        (loss, gradients),
    )


def test_an_item_is_the_same_alone_and_in_a_batch(speakers):
    texts, voices = ["a", "a longer sentence, than that.", "so so"], ["2", {"0": 1, "1": 1}, 1]
    batch = speakers.model.generate(texts, voices, seed=[5, 6, 7], length_scale=[1, 2, 1])
    for row, (text, voice) in enumerate(zip(texts, voices, strict=True)):
        alone = speakers.model.generate(text, voice, seed=5 + row, length_scale=1 + row % 2)
        assert_close(batch.mel[row, : batch.lengths[row]], alone.mel[0])
        assert not batch.mel[row, batch.lengths[row] :].any()
        assert batch.durations[row].sum() == alone.durations.sum()
    twice = speakers.model.generate(["so so"] * 2, 1).mel
    assert not np.allclose(*twice, atol=0.1)


def test_the_shortest_speech_is_not_empty(speakers):
    result = speakers.model.generate(tokens=[[4]], speaker=0, length_scale=1e-30)
    assert result.lengths.tolist() == [3] and result.mel.any()


def test_lower_precision_stays_close_and_keeps_the_flow_in_float32(glow):
    arguments = glow.io["mel"], glow.io["mel_lengths"]
    module = glow.model.with_precision("bfloat16").module
    run = jax.jit(lambda params: module.apply({"params": params}, *arguments, method="to_latent"))
    z, _, logdet = run(glow.model.params)
    assert z.dtype == logdet.dtype == np.float32
    assert_close(z, glow.io["z"], 3e-2)


@pytest.mark.parametrize("platform", ["tpu", "cuda"])
def test_lowers_for_accelerators_in_full_precision(speakers, platform):
    io, module = speakers.io, speakers.model.module
    text = io["tokens"], io["token_lengths"]

    def both(params):
        def loss(params):
            return module.apply(
                {"params": params}, *text, io["mel"], io["mel_lengths"], io["speaker"]
            ).loss

        spoken = module.apply(
            {"params": params}, *text, io["noise"], io["speaker"], method="synthesise"
        )
        return jax.grad(loss)(params), spoken

    with lowering_for(platform):
        lowered = jax.jit(both).trace(speakers.model.params).lower(lowering_platforms=(platform,))
    products = [line for line in lowered.as_text().splitlines() if "dot_general" in line]
    assert "callback" not in lowered.as_text()
    assert products and all("HIGHEST" in line for line in products)


@pytest.mark.parametrize(
    ("arguments", "message"),
    [
        ({"text": ""}, "text is empty"),
        ({"text": ["fine", " \n"]}, "text is empty"),
        ({"text": "\U0001f642 !"}, r"U\+1F642"),
        ({"text": [[1, 2]]}, "string or a list of strings"),
        ({"text": "a" * 30_000}, "jaxspeech.speak"),
        ({}, "either `text` or `tokens`"),
        ({"tokens": [[3, 29]]}, "id 29.*0 to 28"),
        ({"tokens": [3, 4]}, r"\[batch, tokens\]"),
        ({"tokens": [[3, 4], [5]]}, "differ in length"),
        ({"text": "hi", "speaker": "7"}, "Unknown speaker '7'.*0, 1, 2"),
        ({"text": "hi", "speaker": None}, "several speakers"),
        ({"text": "hi", "length_scale": 0}, "above 0"),
        ({"text": "hi", "length_scale": 1e30}, "limit is"),
        ({"text": "hi", "noise": normal(1, 2, 10)}, "noise has 2 frames"),
    ],
)
def test_mistakes(speakers, arguments, message):
    with pytest.raises(InputError, match=message):
        speakers.model.generate(**({"speaker": 0} | arguments))


@pytest.mark.parametrize(
    ("section", "changes", "message"),
    [
        ("model", {"hidden_channels_enc": 192}, "hidden_channels_enc is 192.*16"),
        ("model", {"n_heads": 4}, "n_heads is 4.*2"),
        ("model", {"mean_only": False}, "mean_only is False"),
        ("model", {"dilation_rate": "fast"}, "dilation_rate"),
        ("data", {"add_blank": False}, "148 token ids.*149"),
        ("data", {"text_cleaners": ["korean"]}, "text_cleaners has 'korean'"),
    ],
)
def test_a_config_of_another_model_is_refused(glow, section, changes, message):
    config = json.loads(glow.config.read_text())
    config[section] |= changes
    with pytest.raises(ConfigError, match=message):
        jaxspeech.load(glow.checkpoint, config)


def test_the_dictionary_is_found_and_travels_with_the_model(glow, run, tmp_path, caplog):
    logs = shutil.copytree(glow.checkpoint.parent, tmp_path / "project/logs/base")
    assert jaxspeech.load(logs / "G_1.pth").config.text.dictionary is None
    assert "cmu_dictionary was not found" in caplog.text
    (tmp_path / "project/cmu_dictionary").write_text("HI  HH AY1\n")
    run("convert", logs / "G_1.pth", tmp_path / "model")
    shutil.rmtree(tmp_path / "project")
    without = jaxspeech.GlowModel(jaxspeech.load(tmp_path / "model").config, glow.model.params)
    for use in (lambda: without.generate("Hi"), lambda: without.save(tmp_path / "other")):
        with pytest.raises(InputError, match="lacks its dictionary"):
            use()
    assert (
        jaxspeech.load(tmp_path / "model").tokenizer("Hi").ids == glow.io["tokens"][2, :5].tolist()
    )


def test_speak_joins_sentences_whatever_comes_with_them(glow, hifigan, caplog):
    model, vocoder = glow.model, hifigan.model
    result = jaxspeech.speak(
        model, ["Go.", "Hi \U0001f642. *** ... Read it!"], vocoder=vocoder, seed=3
    )
    first, second = (
        vocoder.generate(model.generate(text, seed=seed).mel).audio[0]
        for text, seed in (("Hi .", 3), ("Read it!", 4))
    )
    expected = np.concatenate([first, np.zeros(round(PAUSE * 22050)), second])
    assert_close(result.audio[1], expected)
    assert not result.audio[0, result.lengths[0] :].any()
    assert caplog.text.count("Dropped") == 1 and "U+1F642" in caplog.text


def test_speak_takes_an_argument_a_file_or_standard_input(glow, run, tmp_path, monkeypatch):
    def sound(name, *arguments):
        run("speak", glow.checkpoint, "-o", tmp_path / name, *arguments)
        return soundfile.read(tmp_path / name)[0]

    content = "\ufeffHi.\r\n\r\nRead it.\r\n".encode()
    (tmp_path / "lines.txt").write_bytes(content)
    monkeypatch.setattr("sys.stdin", io.TextIOWrapper(io.BytesIO(content)))
    expected = sound("argument.wav", "Hi. Read it.")
    np.testing.assert_array_equal(sound("file.wav", "--file", tmp_path / "lines.txt"), expected)
    np.testing.assert_array_equal(sound("piped.wav", "-"), expected)

    run("speak", glow.checkpoint, "--file", tmp_path / "lines.txt", "-o", tmp_path / "each")
    assert sorted(path.name for path in (tmp_path / "each").iterdir()) == ["0001.wav", "0003.wav"]
    assert "already has content" in run(
        "speak", glow.checkpoint, "Hi", "-o", tmp_path / "each", status=1
    )


def test_speak_mistakes_write_nothing(vakyansh, speakers, hifigan, run, tmp_path):
    def error(reference, *arguments):
        return run("speak", reference.checkpoint, *arguments, "-o", tmp_path / "x.wav", status=1)

    assert "empty" in error(vakyansh, "  ")
    assert "no symbol for 'H', 'i'" in error(vakyansh, "Hi!")
    assert "fmax = 7600" in error(vakyansh, "घर", "--vocoder", hifigan.checkpoint)
    assert "vocoder is needed" in error(vakyansh, "घर", "--vocoder", vakyansh.checkpoint)
    assert "0, 1, 2" in error(speakers, "Hi", "--speaker", "3")
    assert not any(tmp_path.iterdir())
