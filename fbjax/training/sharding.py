"""Data parallelism: batches are split over all devices of all hosts, and state is replicated."""

import json
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import Mesh, NamedSharding, PartitionSpec

from fbjax.system.errors import FbjaxError, TrainingError, require


def _over_devices(*axes: str) -> NamedSharding:
    return NamedSharding(Mesh(np.array(jax.devices()), ("batch",)), PartitionSpec(*axes))


def replicated() -> NamedSharding:
    """A whole copy on every device."""
    return _over_devices()


def by_batch() -> NamedSharding:
    """The first axis split over the devices."""
    return _over_devices("batch")


def is_primary() -> bool:
    """Whether this is the host that reads and writes the run's folder."""
    return jax.process_index() == 0


def require_divisible(batch_size: int) -> None:
    """Refuses a batch that the devices cannot share."""
    devices = jax.device_count()
    require(
        batch_size % devices == 0,
        f"batch_size={batch_size} does not divide among {devices} devices.",
    )


def local_shard(positions: np.ndarray) -> np.ndarray:
    """This host's part of a global batch. Its devices need not be next to each other."""
    owners = np.array([device.process_index for device in jax.devices()])
    return positions.reshape(len(owners), -1)[owners == jax.process_index()].ravel()


def place(tree: Any, sharding: NamedSharding) -> Any:
    """Makes global arrays from this host's part of them."""
    return jax.tree.map(lambda x: jax.make_array_from_process_local_data(sharding, x), tree)


def arrays_of_primary(tree: Any) -> Any:
    """The primary host's arrays, on every host. All pass a tree of the same shapes."""
    return tree if jax.process_count() == 1 else multihost_utils.broadcast_one_to_all(tree)


def value_of_primary(value: Any) -> Any:
    """The primary host's JSON value, on every host."""
    text = np.frombuffer(json.dumps(value).encode(), np.uint8)
    text = np.resize(text, int(arrays_of_primary(np.int32(len(text)))))
    return json.loads(np.asarray(arrays_of_primary(text), np.uint8).tobytes())


def on_primary(function: Callable[..., Any], *args: Any) -> Any:
    """Calls it on the primary host alone. A failure is raised on every host, so that none hangs."""
    try:
        result = function(*args) if is_primary() else None
    except BaseException as error:
        value_of_primary(str(error) if isinstance(error, FbjaxError) else repr(error))
        raise
    if message := value_of_primary(""):
        raise TrainingError(f"On host 0: {message}")
    return result


def ask_primary(function: Callable[..., Any], *args: Any) -> Any:
    """`on_primary`, with its JSON result given to every host."""
    return value_of_primary(on_primary(function, *args))


def of_every_host(value: int) -> list[int]:
    """Each host's value, in the order of their numbers. Every host must ask at the same point."""
    if jax.process_count() == 1:
        return [value]
    pairs = multihost_utils.process_allgather(np.array([jax.process_index(), value], np.int32))
    return [value for _, value in sorted(pairs.tolist())]


def on_any_host(condition: bool) -> bool:
    """Whether `condition` holds anywhere."""
    return any(of_every_host(condition))
