"""Reading foreign files."""

import io
import os
import pickle
import zipfile

import ml_dtypes
import numpy as np
import pytest
import safetensors.numpy

from jaxspeech.errors import CheckpointError
from jaxspeech.interop.checkpoint import read_checkpoint
from tests.helpers import DATA, assert_close

FILES = DATA / "torch_files"
BASE = np.arange(24, dtype=np.float32).reshape(4, 6)


@pytest.fixture
def read(tmp_path):
    def read_bytes(content):
        (tmp_path / "file").write_bytes(content)
        return read_checkpoint(tmp_path / "file").tensors

    return read_bytes


@pytest.mark.parametrize("name", ["zip.pt", "legacy.pt"])
def test_torch_views_and_dtypes(name):
    checkpoint = read_checkpoint(FILES / name)
    expected = {
        "plain": BASE,
        "transposed": BASE.T,
        "sliced": BASE[1:, ::2],
        "expanded": BASE[[0, 0, 0]],
        "half": BASE.T,
        "brain": BASE[2:],
        "double": BASE,
        "scalar": np.array(7),
        "empty": np.zeros((0, 3), np.float32),
        "parameter": BASE + 1,
    }
    assert checkpoint.tensors.keys() == expected.keys()
    for key, value in expected.items():
        np.testing.assert_array_equal(checkpoint.tensors[key], value, strict=True)
    assert checkpoint.extras["global_step"] == 5


def test_three_spellings_of_weight_norm():
    tensors = read_checkpoint(FILES / "weight_norm.pt").tensors
    assert len(tensors) == 6
    assert_close(tensors["old.weight"], tensors["plain.weight"], 1e-6)
    assert_close(tensors["new.weight"], tensors["plain.weight"], 1e-6)


@pytest.mark.parametrize("dtype", [np.float32, np.float16, ml_dtypes.bfloat16])
def test_safetensors(read, dtype):
    tensors = read(safetensors.numpy.save({"w": BASE.astype(dtype)}))
    np.testing.assert_array_equal(tensors["w"], BASE, strict=True)


def test_a_python_2_pickle_keeps_its_bytes(read):
    """Python 2 writes an array's bytes as a string."""
    data = BASE.tobytes()
    modern = pickle.dumps({"w": BASE}, 3)
    old = modern.replace(b"C" + bytes([len(data)]) + data, b"U" + bytes([len(data)]) + data)
    assert old != modern and max(data) > 127
    np.testing.assert_array_equal(read(old)["w"], BASE, strict=True)


@pytest.mark.parametrize("protocol", [2, 4, 5])
def test_paddle_pickle(read, protocol):
    content = {
        "a.weight": np.asfortranarray(BASE),
        "b.weight_g": np.full(4, 2, np.float32),
        "b.weight_v": BASE.astype(">f8"),
        "StructuredToParameterName@@": {"a.weight": "linear_0.w_0"},
    }
    tensors = read(pickle.dumps(content, protocol))
    np.testing.assert_array_equal(tensors.pop("a.weight"), BASE, strict=True)
    assert_close(tensors.pop("b.weight"), 2 * BASE / np.linalg.norm(BASE, axis=1, keepdims=True))
    assert not tensors


@pytest.mark.parametrize(
    "prefix", ["module.", "_orig_mod.", "module._orig_mod.", "_orig_mod.module.module."]
)
def test_wrapper_prefixes(read, prefix):
    assert list(read(pickle.dumps({"model": {f"{prefix}a._orig_mod.w": BASE}}))) == ["a.w"]


@pytest.mark.parametrize(
    "content",
    [
        {"model": {"w": BASE}, "ema": {"w": BASE + 1}},
        {"model.w": BASE, "ema.w": BASE + 1},
        {"model": {"w": BASE}, "ema": {"ema_model.w": BASE + 1, "step": np.array(3)}},
    ],
)
def test_averaged_weights_are_taken_and_named(read, caplog, content):
    np.testing.assert_array_equal(read(pickle.dumps(content))["w"], BASE + 1)
    assert "taking ema" in caplog.text


def test_nothing_in_a_file_is_run(read, tmp_path):
    class MakesAFolder:
        def __reduce__(self):
            return os.mkdir, (str(tmp_path / "ran"),)

    content = {
        "model": {"w": BASE},
        "a": MakesAFolder(),
        "b": np.array([MakesAFolder()]),
        "c": {1, 2},
    }
    assert list(read(pickle.dumps(content, 2))) == ["w"]
    assert not (tmp_path / "ran").exists()


@pytest.mark.parametrize(
    ("content", "message"),
    [
        (b"", "is empty"),
        (b"<!DOCTYPE html><html>", "is not a checkpoint"),
        (b"version https://git-lfs.github.com/spec/v1\n", "Git LFS pointer"),
        (pickle.dumps([1, 2]), "holds no model weights"),
        (pickle.dumps({"a.weight_g": BASE}), "lacks a.weight_v"),
        (pickle.dumps({"w": BASE, "module.w": BASE}), "holds w twice"),
        (safetensors.numpy.save({"w": BASE})[:-5], "truncated"),
    ],
    ids=range(7),
)
def test_bad_files(read, content, message):
    with pytest.raises(CheckpointError, match=message):
        read(content)


@pytest.mark.parametrize("name", ["zip.pt", "legacy.pt"])
def test_every_truncation_is_refused(read, name):
    content = (FILES / name).read_bytes()
    for size in range(1, len(content), 13):
        with pytest.raises(CheckpointError, match=r"truncated|not a checkpoint"):
            read(content[:size])


@pytest.mark.parametrize("name", ["zip.pt", "legacy.pt"])
def test_damage_gives_tensors_or_our_error(read, name):
    random, refused = np.random.default_rng(0), 0
    for _ in range(500):
        content = bytearray((FILES / name).read_bytes())
        content[random.integers(len(content))] = random.integers(256)
        try:
            assert read(content)
        except CheckpointError:
            refused += 1
    assert refused > 100


@pytest.mark.parametrize("shape", [b"K\x05K\x06\x86", b"J\xff\xff\xff\x7fK\x06\x86"])
def test_a_tensor_cannot_reach_past_its_storage(read, shape):
    edited = io.BytesIO()
    with zipfile.ZipFile(FILES / "zip.pt") as source, zipfile.ZipFile(edited, "w") as target:
        for name in source.namelist():
            target.writestr(name, source.read(name).replace(b"K\x04K\x06\x86", shape, 1))
    with pytest.raises(CheckpointError, match="damaged"):
        read(edited.getvalue())
