"""Joining the hosts of a run."""

import os
from collections.abc import Mapping

import jax

from fbjax.system.errors import require


def local_gpus(environment: Mapping[str, str]) -> list[int] | None:
    """The GPUs for this process, or None for JAX's choice.

    Under Slurm, JAX gives a node's n-th process its n-th GPU. That leaves all but one idle if a
    node has one process, and finds none if Slurm shows each process only its own.
    """
    processes, visible = environment.get("SLURM_NTASKS"), environment.get("CUDA_VISIBLE_DEVICES")
    if not (processes and visible) or environment.get("JAX_LOCAL_DEVICE_IDS"):
        return None
    count, alone = len(visible.split(",")), processes == environment.get("SLURM_STEP_NUM_NODES")
    bound = "SLURM_GPUS_PER_TASK" in environment
    return list(range(count)) if alone or bound or count == 1 else None


def join(coordinator: str, hosts: int | None, host: int | None) -> None:
    """Connects to the other hosts, if there are any. It must precede every use of JAX."""
    if coordinator == "auto":
        jax.distributed.initialize(local_device_ids=local_gpus(os.environ))
    elif coordinator or hosts is not None or host is not None:
        complete = coordinator and host in range(hosts or 0)
        require(complete, "Several hosts need --coordinator, --hosts, and a --host below it.")
        own = coordinator.startswith(("localhost:", "127.0.0.1:"))
        jax.distributed.initialize(
            coordinator,
            hosts,
            host,
            local_gpus(os.environ),
            coordinator_bind_address=coordinator if own else None,
        )
