"""Dense and convolution layers that follow the precision setting and start as PyTorch's do."""

import flax.linen as nn
import jax
from jax import Array

from jaxspeech.ops.convolution import Kernel, convolve, prepare_kernel
from jaxspeech.ops.precision import Precision, matmul


def _uniform(fan_in: int) -> nn.initializers.Initializer:
    """PyTorch's default for weights and biases, which upstream's recipes are tuned to."""
    bound = fan_in**-0.5
    return lambda key, shape, dtype="float32", out_sharding=None: jax.random.uniform(
        key, shape, dtype, -bound, bound
    )


class Dense(nn.Module):
    """`[..., inputs]` to `[..., features]`."""

    features: int
    precision: Precision = "float32"
    use_bias: bool = True
    kernel_init: nn.initializers.Initializer | None = None

    @nn.compact
    def __call__(self, x: Array) -> Array:
        default = _uniform(x.shape[-1])
        kernel = self.param("kernel", self.kernel_init or default, (x.shape[-1], self.features))
        y = matmul(x, kernel, self.precision)
        if self.use_bias:
            y += self.param("bias", default, (self.features,)).astype(y.dtype)
        return y


class Conv(nn.Module):
    """Centred convolution of odd width: `[batch, time, inputs]` to `[batch, time, features]`."""

    inputs: int
    features: int
    width: int
    dilation: int = 1
    precision: Precision = "float32"

    def setup(self) -> None:
        default = _uniform(self.width * self.inputs)
        self.kernel = self.param("kernel", default, (self.width, self.inputs, self.features))
        self.bias = self.param("bias", default, (self.features,))

    def prepare(self, frames: int, *, reused: bool = False) -> Kernel:
        """The work that depends on the weights alone, for `frames` positions over the batch."""
        return prepare_kernel(self.kernel, frames, self.precision, reused=reused)

    def __call__(self, x: Array, prepared: Kernel | None = None) -> Array:
        y = convolve(x, prepared or self.prepare(x.shape[0] * x.shape[1]), self.dilation)
        return y + self.bias.astype(y.dtype)
