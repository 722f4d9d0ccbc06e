"""Files that claim too much, nest too deep, are damaged at random or name what they must not."""

import json
import pickle
import shutil
import struct
import zipfile

import jax
import numpy as np
import parselmouth
import pytest
import soundfile

import jaxspeech
from jaxspeech.audio import read_audio
from jaxspeech.errors import UserError
from jaxspeech.interop.formats import read_weights_file
from jaxspeech.settings import read_mapping
from tests.helpers import DATA, tone

START, ONE, GET, PUT = b"\x80\x04", b"K\x01", b"h\x00", b"q\x00"
TEXT = b"X" + struct.pack("<I", 100_000) + b"a" * 100_000
PICKLES = {
    "a key of nested tuples": b"}" + ONE + b"\x85" * 200_000 + ONE + b"s",
    "a key that doubles": b"}" + ONE + (PUT + GET + b"\x86") * 60 + ONE + b"s",
    "a list that doubles": b"]" + (PUT + b"0](" + GET + GET + b"e") * 60,
    "a dict within itself": b"}" + PUT + b"\x8c\x05model" + GET + b"s",
    "a terabyte of bytes": b"\x8e" + struct.pack("<Q", 1 << 40),
    "a terabyte of bytearray": b"\x96" + struct.pack("<Q", 1 << 40),
    "one text copied often": b"c_codecs\nencode\nq\x01" + TEXT + ONE + b"\x86" + PUT
    + (b"h\x01" + GET + b"R") * 100_000,
    "a shape that is a list": b"cnumpy._core.numeric\n_frombuffer\n(C\x00cnumpy\ndtype\n"
    b"\x8c\x02f4\x85R]" + ONE + b"aJ\xff\xff\xff\x7f\x86\x8c\x01CtR",
}  # fmt: skip


@pytest.mark.parametrize("case", PICKLES)
def test_a_pickle_that_claims_too_much_is_refused(case, tmp_path):
    (path := tmp_path / "model.pt").write_bytes(START + PICKLES[case] + b".")
    with pytest.raises(UserError, match="damaged or not a checkpoint"):
        read_weights_file(path)


def test_one_tensor_under_many_names_is_counted_each_time(tmp_path):
    content = dict.fromkeys(map(str, range(1000)), np.zeros(100_000, np.float16))
    (path := tmp_path / "model.pdparams").write_bytes(pickle.dumps(content))
    with pytest.raises(UserError, match="claims 200,000,000 bytes"):
        jaxspeech.load(path)


def doubling(form):
    return "a0: &a0 {x: 1}\n" + "".join(
        f"a{i + 1}: &a{i + 1} {form.replace('?', f'*a{i}')}\n" for i in range(30)
    )


@pytest.mark.parametrize(
    "name, text, cause",
    [
        ("c.yaml", doubling("[?, ?]"), "unfolds"),
        ("c.yaml", doubling("{<<: [?, ?]}"), "unfolds"),
        ("c.yaml", "a: &a [*a]", "nests"),
        ("c.json", '{"a":' + "[" * 100 + "]" * 100 + "}", "nests"),
        ("c.yaml", "#" * (1 << 20) + "\na: 1", "1 MB at most"),
    ],
    ids=["aliases", "merges", "circle", "depth", "size"],
)
def test_a_config_that_unfolds_is_refused(name, text, cause, tmp_path):
    (path := tmp_path / name).write_text(text)
    with pytest.raises(UserError, match=cause):
        read_mapping(path)


@pytest.mark.parametrize(
    "folder, section, key",
    [
        ("format_1/model", "network", "layers"),
        ("format_1/model", "network", "channels"),
        ("format_1/model", "mel", "n_fft"),
        ("format_1_glow/run/model", "encoder", "layers"),
        ("format_1_glow/run/model", "encoder", "window"),
        ("format_1_glow/run/model", "decoder", "dilation_rate"),
        ("format_1_wavenet/run/model", "network", "stacks"),
    ],
)
def test_a_model_that_claims_an_endless_size_is_refused(folder, section, key, tmp_path):
    manifest = shutil.copytree(DATA / folder, tmp_path / "model") / "model.json"
    values = json.loads(manifest.read_text())
    values["config"][section][key] = 10**10
    manifest.write_text(json.dumps(values))
    with pytest.raises(UserError, match=f"{section}.{key}"):
        jaxspeech.load(manifest.parent)


def test_a_recording_that_would_resample_to_days_is_refused(tmp_path):
    soundfile.write(tmp_path / "slow.wav", np.zeros(100_000), 1)
    with pytest.raises(UserError, match="over 6 hours"):
        read_audio(tmp_path / "slow.wav", 44100)


def mutated(content, random, payload):
    """Damage that falls mostly on the first bytes, where the structure is."""
    content = bytearray(content)
    for _ in range(random.integers(1, 4)):
        at = int(random.integers(min(len(content), 30_000) + 1))
        elsewhere, size = int(random.integers(len(content) + 1)), int(random.integers(1, 9))
        kinds = [
            (1, random.bytes(1)),
            (1, bytes([(content[at : at + 1] or b"0")[0] ^ 1 << size - 1])),
            (size, b"\xff" * size),
            (size, b""),
            (0, content[elsewhere : elsewhere + 8 * size]),
            (0, payload),
        ]
        removed, added = kinds[random.integers(len(kinds))]
        content[at : at + removed] = added
    return bytes(content)


def write_mutant(source, target, seed):
    """Within a zip, the pickle is changed and its checksum mended, so that the reader meets it."""
    random = np.random.default_rng(seed)
    payload = b"cos\nmkdir\nV" + bytes(target.with_name("ran")) + b"\n\x85R0"
    if not zipfile.is_zipfile(source) or seed % 8 == 0:
        target.write_bytes(mutated(source.read_bytes(), random, payload))
        return
    with zipfile.ZipFile(source) as old, zipfile.ZipFile(target, "w") as new:
        for name in old.namelist():
            content = old.read(name)
            new.writestr(name, mutated(content, random, payload) if ".pkl" in name else content)


MUTATED = [
    "sovits_diffusion/model_2000.pt",
    "glow_defaults/G_1.pth",
    "hifigan_v3/generator",
    "reflow/model.ckpt",
    "wavenet_mog/step-100.pdparams",
    "r9y9_old/checkpoint_step000000009_ema.pth",
    "piper/voice.onnx",
]


@pytest.mark.parametrize("name", MUTATED)
def test_a_mutant_gives_our_error_or_a_valid_model(name, tmp_path):
    source, refused = DATA / name, 0
    target = shutil.copytree(source.parent, tmp_path / "case") / source.name
    for seed in range(150):
        write_mutant(source, target, seed)
        try:
            model = jaxspeech.load(target)
        except UserError:
            refused += 1
        else:
            shapes = jax.tree.map(np.shape, (model.params, model.param_shapes(model.config)))
            assert shapes[0] == shapes[1]
            assert all(np.isfinite(leaf).all() for leaf in jax.tree.leaves(model.params))
    assert refused
    assert not target.with_name("ran").exists()


def test_listed_names_stay_within_the_output_and_stay_text(run, tmp_path):
    (lists := tmp_path / "a/b/lists").mkdir(parents=True)
    for path in (tmp_path / "up.wav", lists / 'say "x".wav'):
        soundfile.write(path, tone(200, 1), 22050)
    (lists / "list.txt").write_text('../../../up.wav|one\nsay "x".wav|a"b text="c\n')
    before, out = set(tmp_path.rglob("*")), lists / "out"
    run("align", DATA / "glow_defaults/G_1.pth", lists / "list.txt", "-o", out, "--pictures=0")
    assert all(path.is_relative_to(out) for path in set(tmp_path.rglob("*")) - before)
    grid = parselmouth.read(str(next(out.rglob("say*.TextGrid"))))
    count = parselmouth.praat.call(grid, "Get number of intervals", 1)
    labels = (parselmouth.praat.call(grid, "Get label of interval", 1, i + 1) for i in range(count))
    assert list(filter(None, labels)) == ['a"b', 'text="c']
