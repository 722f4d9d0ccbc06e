import jax
import numpy as np
import pytest
from jax import lax

from jaxspeech.buckets import bucket_length
from jaxspeech.ops.convolution import convolve, prepare_kernel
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
    ],
)
def test_every_form_of_convolution_and_its_gradient(
    monkeypatch, backend, width, channels, time, dilation, reused
):
    x, weights, cotangent = (
        normal(2, time, channels),
        normal(width, channels, 6),
        normal(2, time, 6),
    )
    monkeypatch.setattr(jax, "default_backend", lambda: backend)

    def ours(x, weights, dilation):
        return convolve(x, prepare_kernel(weights, reused=reused), dilation)

    def with_gradients(function):
        value, pull_back = jax.vjp(lambda x, weights: function(x, weights, dilation), x, weights)
        return value, *pull_back(cotangent)

    actual, expected = (
        jax.jit(with_gradients, static_argnums=0)(f) for f in (ours, plain_convolution)
    )
    for ours_part, expected_part in zip(actual, expected, strict=True):
        assert_close(ours_part, expected_part, 1e-5)


def test_buckets_are_few_and_waste_little():
    lengths = np.arange(200, 6400)
    buckets = np.array([bucket_length(int(length)) for length in lengths])
    assert (buckets >= lengths).all()
    assert (buckets / lengths).mean() < 1.12
    assert len(set(buckets[(lengths > 512) & (lengths <= 1024)])) == 4
