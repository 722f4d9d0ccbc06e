"""Several hosts that run one job: joining them, agreeing on mistakes, and failing quickly."""

import contextlib
import importlib.util
import logging
import os
import re
from collections.abc import Callable, Iterator, Mapping
from pathlib import Path
from typing import Any, TypeVar

import jax
import numpy as np
from jax.experimental import multihost_utils

from jaxspeech.errors import ConfigError, UserError
from jaxspeech.training.recipe import ClusterConfig

log = logging.getLogger(__name__)

T = TypeVar("T")

PATIENCE = 60  # Seconds without a heartbeat, after which a host counts as dead.
_MESSAGE_BYTES = 2048
_LOOPBACK = re.compile(r"(localhost|127\.[0-9.]+|\[::1\]):[0-9]+")


def join(config: ClusterConfig) -> None:
    """Connects to the other hosts, if there are any. It must come before any use of a device."""
    if jax.distributed.is_initialized() or (options := start_options(config, os.environ)) is None:
        return
    # We agree on when to stop ourselves. JAX's handler would swallow a SIGTERM during start-up.
    jax.config.update("jax_enable_preemption_service", False)
    jax.distributed.initialize(**options, heartbeat_timeout_seconds=PATIENCE)


def start_options(config: ClusterConfig, environment: Mapping[str, str]) -> dict[str, Any] | None:
    """What `jax.distributed.initialize` needs, or None on a single machine. It contacts nothing."""
    coordinator = config.coordinator or environment.get("JAX_COORDINATOR_ADDRESS")
    options: dict[str, Any] = {"coordinator_address": coordinator}
    if coordinator and _LOOPBACK.fullmatch(coordinator):  # JAX would listen on every interface.
        options["coordinator_bind_address"] = coordinator
    if config.processes == 1:
        return None
    if config.processes:
        if not coordinator:
            raise ConfigError(
                "cluster.processes needs cluster.coordinator, the first host's host:port."
            )
        explicit = {"num_processes": config.processes, "process_id": config.process_id}
        return options | explicit | {"cluster_detection_method": "deactivate"}
    for method, count in (("slurm", "SLURM_STEP_NUM_TASKS"), ("ompi", "OMPI_COMM_WORLD_SIZE")):
        if environment.get(count, "1") != "1":
            return options | {"cluster_detection_method": method}
    if _may_be_in_a_pod(environment):
        return options
    if coordinator:
        raise ConfigError("A coordinator needs cluster.processes and cluster.process_id too.")
    return None


def _may_be_in_a_pod(environment: Mapping[str, str]) -> bool:
    if "MEGASCALE_COORDINATOR_ADDRESS" in environment:
        return True
    if workers := environment.get("TPU_PROCESS_ADDRESSES") or environment.get(
        "TPU_WORKER_HOSTNAMES"
    ):
        return "," in workers
    # A TPU VM's peers are known only to the metadata server, which its runtime asks in any case.
    has_chips = any(Path("/dev").glob("accel[0-9]*")) or any(Path("/dev/vfio").glob("[0-9]*"))
    may_ask = "TPU_SKIP_MDS_QUERY" not in environment and environment.get("JAX_PLATFORMS") != "cpu"
    return may_ask and has_chips and importlib.util.find_spec("libtpu") is not None


def is_leader() -> bool:
    """Whether this is the host that writes, and speaks for all."""
    return jax.process_index() == 0


def together(work: Callable[[], T], kind: type[UserError] = UserError) -> T:
    """Waits until every host has done `work`. A mistake on one is raised on all, as a `kind`."""
    if jax.process_count() == 1:
        return work()
    message = b""
    try:
        result = work()
    except (UserError, OSError) as error:
        message = f"On host {jax.process_index()}: {error}".encode(errors="replace")
    padded = np.frombuffer(message[:_MESSAGE_BYTES].ljust(_MESSAGE_BYTES, b"\0"), np.uint8)
    for row in multihost_utils.process_allgather(padded):
        if row.any():
            raise kind(row.tobytes().rstrip(b"\0").decode(errors="ignore"))
    return result


def on_leader(work: Callable[[], T]) -> T | None:
    """`together`, with the other hosts only waiting."""
    return together(work if is_leader() else lambda: None)


@contextlib.contextmanager
def failing_fast() -> Iterator[None]:
    """Ends this process at a failure that the other hosts do not share.

    They then fail too, where an orderly exit would leave each waiting for the other.
    """
    try:
        yield
    except UserError:
        raise
    except Exception as error:
        if jax.process_count() == 1:
            raise
        log.error(
            "error: Host %d stops, because it failed or lost another host (%.400s). "
            "Start the same command again on every host to resume from the last saved step.",
            jax.process_index(),
            " ".join(str(error).split()),
            exc_info=not isinstance(error, OSError | jax.errors.JaxRuntimeError | ValueError),
        )
        os._exit(1)
