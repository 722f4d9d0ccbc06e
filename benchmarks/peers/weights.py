"""A state dict that a functional baseline reads by upstream's names."""

from collections.abc import Iterable, Mapping

import numpy as np
import torch
from flax import traverse_util
from torch import Tensor
from torch.nn import functional

from jaxspeech.interop.key_table import Key


class Weights(dict[str, Tensor]):
    @classmethod
    def from_params(cls, params: Mapping, table: Iterable[Key]) -> "Weights":
        flat, weights = traverse_util.flatten_dict(params, sep="/"), cls()
        for key in table:
            own = slice(None) if key.layer is None else key.layer
            array, gain = np.asarray(flat[key.ours])[own], flat.get(key.ours[:-6] + "gain")
            tensor = torch.from_numpy(key.layout.to_stored(array))
            if gain is None or not (key.ours.endswith("kernel") and key.stored.endswith("weight")):
                weights[key.stored] = tensor
            else:
                weights[f"{key.stored}_v"] = tensor
                weights[f"{key.stored}_g"] = torch.tensor(np.asarray(gain)[own, :, None, None])
        return weights

    def to(self, device: str) -> "Weights":
        return Weights({name: tensor.to(device) for name, tensor in self.items()})

    def kernel(self, name: str) -> Tensor:
        if f"{name}.weight" in self:
            return self[f"{name}.weight"]
        return torch._weight_norm(self[f"{name}.weight_v"], self[f"{name}.weight_g"], 0)

    def conv(self, name: str, x: Tensor, dilation: int = 1) -> Tensor:
        kernel = self.kernel(name)
        padding = kernel.shape[2] // 2 * dilation
        return functional.conv1d(x, kernel, self[f"{name}.bias"], 1, padding, dilation)
