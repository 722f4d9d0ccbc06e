import functools

import jax
import jax.numpy as jnp
import numpy as np
import pytest
from jax import lax

from jaxspeech.buckets import bucket_length
from jaxspeech.ops.activations import gated_tanh, gelu
from jaxspeech.ops.attention import attend
from jaxspeech.ops.backend import lowering_for
from jaxspeech.ops.convolution import (
    convolve,
    convolve_grouped,
    convolve_strided,
    convolve_transposed,
    prepare_grouped,
    prepare_kernel,
    prepare_strided,
    split_phases,
)
from jaxspeech.ops.dropout import Dropout
from jaxspeech.randomness import row_keys
from tests.helpers import assert_close, normal


def plain_convolution(x, weights, dilation):
    numbers = ("NWC", "WIO", "NWC")
    return lax.conv_general_dilated(
        x, weights, (1,), "SAME", None, (dilation,), numbers, precision="highest"
    )


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@pytest.mark.parametrize(
    ("width", "channels", "time", "dilation", "reused"),
    [
        (3, 128, 37, 1, False),
        (3, 128, 37, 1, True),
        (3, 128, 50, 4, True),
        (3, 128, 1, 8, False),
        (3, 8, 20, 2, False),
        (5, 128, 3, 3, False),
        (7, 64, 45, 5, True),
        (9, 64, 45, 1, True),
        (11, 64, 100, 3, True),
        (11, 16, 30, 2, True),
        (1, 8, 5, 1, False),
    ],
)
def test_every_form_of_convolution_and_its_gradient(
    backend, width, channels, time, dilation, reused
):
    x, weights, cotangent = (
        normal(2, time, channels),
        normal(width, channels, 6),
        normal(2, time, 6),
    )

    def ours(x, weights, dilation):
        with lowering_for(backend):
            return convolve(x, prepare_kernel(weights, reused=reused), dilation)

    def with_gradients(function):
        value, pull_back = jax.vjp(lambda x, weights: function(x, weights, dilation), x, weights)
        return value, *pull_back(cotangent)

    actual, expected = (
        jax.jit(with_gradients, static_argnums=0)(f) for f in (ours, plain_convolution)
    )
    for ours_part, expected_part in zip(actual, expected, strict=True):
        assert_close(ours_part, expected_part, 1e-5)


@pytest.mark.parametrize(("time", "dilation"), [(1, 1), (37, 2), (288, 1), (289, 1), (400, 3)])
def test_a_large_kept_kernel_on_few_tiles_and_on_many(time, dilation):
    x, weights = normal(2, time, 512), normal(3, 512, 520)
    actual = jax.jit(convolve, static_argnums=2)(x, prepare_kernel(weights, reused=True), dilation)
    assert_close(actual, plain_convolution(x, weights, dilation), 1e-5)


@pytest.mark.parametrize(("dtype", "tolerance"), [("float32", 1e-6), ("bfloat16", 4e-3)])
def test_gelu(dtype, tolerance):
    x = jnp.linspace(-6, 6, 97, dtype=dtype)
    expected = jax.nn.gelu(x.astype("float32"), approximate=False)
    assert gelu(x).dtype == dtype
    np.testing.assert_allclose(gelu(x).astype("float32"), expected, tolerance, 2e-6)


def test_gated_tanh():
    signal, gate = 5 * normal(3, 7), 5 * normal(1, 7)
    assert_close(gated_tanh(signal, gate), np.tanh(signal) / (1 + np.exp(-gate)), 1e-6)


def test_buckets_are_few_and_waste_little():
    lengths = np.arange(200, 6400)
    buckets = np.array([bucket_length(int(length)) for length in lengths])
    assert (buckets >= lengths).all()
    assert (buckets / lengths).mean() < 1.12
    assert len(set(buckets[(lengths > 512) & (lengths <= 1024)])) == 4


@pytest.mark.parametrize(("width", "stride"), [(16, 8), (4, 2), (11, 5), (3, 3), (7, 2)])
def test_transposed_convolution(width, stride):
    x, weights = normal(2, 6, 3), normal(width, 4, 3)
    expected = np.zeros((2, 5 * stride + width, 4))
    for t in range(6):
        expected[:, t * stride : t * stride + width] += np.einsum("bi,koi->bko", x[:, t], weights)
    trim = (width - stride) // 2
    actual = convolve_transposed(x, split_phases(weights, stride), trim, "float32")
    assert_close(actual, expected[:, trim : trim + 6 * stride], 1e-6)


@pytest.mark.parametrize("width", [1, 5, 12, 128])
def test_grouped_convolution(width):
    x, weights, padding = normal(2, 9, 6), normal(width, 2, 6), (width // 2, (width - 1) // 2)
    expected = lax.conv_general_dilated(
        x, weights, (1,), [padding], None, None, ("NWC", "WIO", "NWC"), 3
    )
    assert_close(
        convolve_grouped(x, prepare_grouped(weights, "float32"), "float32"), expected, 1e-5
    )


@pytest.mark.parametrize("backend", ["cpu", "gpu"])
@pytest.mark.parametrize("channels", [4, 192])
@pytest.mark.parametrize(("width", "stride"), [(3, 2), (2, 2), (7, 2), (4, 3), (1, 2)])
def test_strided_convolution(backend, channels, width, stride):
    x, weights = normal(2, 13 * stride, channels), normal(width, channels, 5)
    padding, axes = [(0, width - 1)], ("NWC", "WIO", "NWC")
    expected = lax.conv_general_dilated(x, weights, (stride,), padding, dimension_numbers=axes)
    with lowering_for(backend):
        actual = convolve_strided(x, prepare_strided(weights, stride, "float32", True), stride)
    assert_close(actual, expected, 1e-5)


def plain_attention(query, key, value, mask, relative, reach):
    offsets = np.arange(query.shape[1]) - np.arange(query.shape[1])[:, None]
    near = offsets[..., None] == np.arange(-2, 3)
    keys, values = (near.astype("float32") @ table for table in relative)
    scores = jnp.einsum("bqhd,bkhd->bhqk", query, key) + jnp.einsum("bqhd,qkd->bhqk", query, keys)
    visible = mask[:, None, None] & (abs(offsets) <= reach)
    weights = jax.nn.softmax(jnp.where(visible, scores / query.shape[-1] ** 0.5, -1e9))
    return jnp.einsum("bhqk,bkhd->bqhd", weights, value) + jnp.einsum(
        "bhqk,qkd->bqhd", weights, values
    )


@pytest.mark.parametrize(
    ("time", "reach"), [(1, None), (3, None), (600, None), (300, 7), (400, 1), (300, 150), (40, 7)]
)
def test_attention_in_blocks_and_its_gradient(time, reach):
    arrays = (*normal(3, 2, time, 2, 4), tuple(normal(2, 5, 4)))
    mask = np.arange(time) < np.array([[time], [time // 2 + 1]])
    cotangent = normal(2, time, 2, 4) * mask[..., None, None]

    def with_gradients(function, reach):
        def run(query, key, value, relative):
            return function(query, key, value, mask, relative, reach=reach) * mask[..., None, None]

        value, pull_back = jax.vjp(run, *arrays)
        return value, pull_back(cotangent)

    ours = jax.jit(lambda: with_gradients(attend, reach))()
    expected = jax.jit(lambda: with_gradients(plain_attention, reach or time))()
    jax.tree.map(
        lambda a, b: np.testing.assert_allclose(a, b, rtol=1e-4, atol=2e-5), ours, expected
    )


@pytest.mark.parametrize("reach", [None, 9])
def test_attention_dropout_is_blind_to_padding(reach):
    drop = functools.partial(Dropout.from_keys(row_keys(jax.random.key(0), 1)), rate=0.5)
    x, mask = normal(1, 400, 2, 4), np.arange(400)[None] < 200
    short, padded = (
        attend(x[:, :n], x[:, :n], x[:, :n], mask[:, :n], reach=reach, drop=drop)
        for n in (200, 400)
    )
    assert_close(padded[:, :200], short, 1e-5)
    assert np.abs(short - attend(x, x, x, mask, reach=reach)[:, :200]).max() > 0.5


def test_attention_memory_is_linear_in_length():
    def temporary_bytes(time):
        x, mask = jnp.zeros((1, time, 2, 8)), jnp.ones((1, time), bool)
        gradient = jax.grad(lambda x: attend(x, x, x, mask, tuple(normal(2, 9, 8))).sum())
        return jax.jit(gradient).lower(x).compile().memory_analysis().temp_size_in_bytes

    assert temporary_bytes(8192) < 4.5 * temporary_bytes(2048)


def test_dropout_is_even_independent_and_blind_to_padding():
    dropout, ones = Dropout.from_keys(row_keys(jax.random.key(0), 3)), np.ones((3, 400, 200))
    kept = np.asarray(dropout(ones, 0.2))
    assert set(np.unique(kept)) == {0, 1.25} and abs(kept.mean() - 1) < 0.004
    others = [np.roll(kept, 1, axis) for axis in range(3)] + [dropout.at(0)(ones, 0.2)]
    assert all(abs(np.corrcoef(kept.ravel(), np.ravel(other))[0, 1]) < 0.008 for other in others)
    alone = Dropout.from_keys(row_keys(jax.random.key(0), 1))(ones[:1, :50, :60], 0.2)
    np.testing.assert_array_equal(alone, kept[:1, :50, :60])
