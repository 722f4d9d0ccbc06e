"""Trading frames for channels, which shortens the sequence that a flow works on."""

from jax import Array

from jaxspeech.ops.masks import sequence_mask, zero_padding


def squeeze(x: Array, lengths: Array, factor: int) -> tuple[Array, Array]:
    """`[batch, time, channels]` to `[batch, time // factor, factor * channels]`, and its lengths.

    Frames that do not fill a group are dropped, and padding is zeroed.
    """
    batch, time, channels = x.shape
    groups, lengths = time // factor, lengths // factor
    x = x[:, : groups * factor].reshape(batch, groups, factor * channels)
    return zero_padding(x, sequence_mask(lengths, groups)), lengths


def unsqueeze(x: Array, lengths: Array, factor: int) -> tuple[Array, Array]:
    """The inverse of `squeeze`."""
    batch, groups, channels = x.shape
    x = zero_padding(x, sequence_mask(lengths, groups))
    return x.reshape(batch, groups * factor, channels // factor), lengths * factor
