"""How the state and a batch lie on the devices."""

import dataclasses
import functools
from collections.abc import Mapping, Sequence
from typing import Any, Self

import jax
import numpy as np
from jax import Array
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from jaxspeech.buckets import round_up
from jaxspeech.errors import ConfigError

DATA, FSDP = "data", "fsdp"
ROWS = PartitionSpec((DATA, FSDP))  # Every device has rows of its own.


def check_fsdp(fsdp: int, devices: int) -> None:
    if devices % fsdp:
        raise ConfigError(f"mesh.fsdp is {fsdp}, which does not divide the {devices} devices.")


def sharded_axis(shape: Sequence[int], fsdp: int) -> int | None:
    """The longest axis that divides evenly. An array without one lies whole on every device."""
    fitting = [axis for axis, size in enumerate(shape) if size % fsdp == 0]
    return max(fitting, key=shape.__getitem__) if fitting and fsdp > 1 else None


@dataclasses.dataclass(frozen=True)
class Layout:
    mesh: Mesh
    accumulation: int = 1  # The parts in which a device takes its rows, one after another.

    @classmethod
    def over(cls, devices: Sequence[Any], fsdp: int = 1, accumulation: int = 1) -> Self:
        check_fsdp(fsdp, len(devices))
        # By host, so that a host's rows are one run, and the state is shared among neighbours.
        ordered = sorted(devices, key=lambda device: (device.process_index, device.id))
        return cls(Mesh(np.array(ordered).reshape(-1, fsdp), (DATA, FSDP)), accumulation)

    @property
    def fsdp(self) -> int:
        return self.mesh.shape[FSDP]

    def sharding(self, spec: PartitionSpec | None = None) -> NamedSharding:
        return NamedSharding(self.mesh, spec or PartitionSpec())

    def spec_of(self, leaf: Any) -> PartitionSpec:
        axis = sharded_axis(leaf.shape, self.fsdp)
        return PartitionSpec() if axis is None else PartitionSpec(*[None] * axis, FSDP)

    def shardings_of(self, state: Any) -> Any:
        return jax.tree.map(lambda leaf: self.sharding(self.spec_of(leaf)), state)

    def rows(self, batch_size: int) -> int:
        """With the empty rows that make it divide."""
        return round_up(batch_size, self.mesh.size * self.accumulation)

    def own_rows(self, batch_size: int) -> range:
        """This host's."""
        each, (first, count) = self.rows(batch_size) // self.mesh.size, self._own_devices
        return range(first * each, (first + count) * each)

    def place(self, own: Mapping[str, np.ndarray]) -> dict[str, Array]:
        """The global batch, from this host's rows of it."""

        def assemble(array: np.ndarray) -> Array:
            shape = len(array) // self._own_devices[1] * self.mesh.size, *array.shape[1:]
            return jax.make_array_from_process_local_data(self.sharding(ROWS), array, shape)

        return {name: assemble(array) for name, array in own.items()}

    def to_host(self, tree: Any) -> Any:
        """A whole copy in NumPy. Every host must call this."""
        # One program, and finished here: hosts can deadlock over several that are under way.
        gather = jax.jit(_identity, out_shardings=self.sharding())
        whole = tree if self.fsdp == 1 else jax.block_until_ready(gather(tree))
        return jax.tree.map(lambda leaf: np.array(leaf.addressable_data(0)), whole)

    @functools.cached_property
    def _own_devices(self) -> tuple[int, int]:
        """The first one's place, and how many there are."""
        hosts = [device.process_index for device in self.mesh.devices.flat]
        return hosts.index(jax.process_index()), hosts.count(jax.process_index())


def _identity(tree: Any) -> Any:
    return tree
