"""How fbjax sets up XLA. Importing this module changes nothing."""

import functools
import importlib.metadata
import importlib.util
import platform
import re
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from fbjax.system.allocator import reuse_large_blocks
from fbjax.system.cores import count_cores

_CPU_OPTIONS = {
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
    "xla_cpu_prefer_vector_width": 512,  # XLA leaves half of AVX-512 unused. Other CPUs ignore it.
}
_CONVOLUTION_OPTIONS = {
    # By default XLA hands convolutions to YNNPACK too, which halves the speed of small ones. This
    # takes matrix products from it as well, and with them the CPU's bfloat16.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE",
    # This pass would drop every `optimization_barrier` before operations are fused.
    "xla_disable_hlo_passes": "cse_barrier_expander",
}
_MOST_STREAMS = 8
_CPU_FACTS = Path("/proc/cpuinfo")


@functools.cache
def _accepted(name: str, value: Any) -> bool:
    try:
        jax.jit(lambda: 0).lower().compile({name: value})
    except jax.errors.JaxRuntimeError:  # Such options come and go between releases.
        return False
    return True


def _on_cpu(wanted: dict[str, Any]) -> dict[str, Any] | None:
    on_cpu = jax.default_backend() == "cpu"
    return {name: x for name, x in wanted.items() if _accepted(name, x)} if on_cpu else None


def tuned_jit(function: Callable[..., Any], convolutional: bool = True, **options: Any) -> Any:
    """`jax.jit` with the back end's best compiler options. It cannot nest in another `jit`."""
    wanted = _CPU_OPTIONS | (_CONVOLUTION_OPTIONS if convolutional else {})
    return jax.jit(function, compiler_options=_on_cpu(wanted), **options)


def jit_once(function: Callable[..., Any]) -> Any:
    """`jax.jit` for a light function that runs once. On a CPU it compiles in half the time."""
    return jax.jit(function, compiler_options=_on_cpu({"xla_backend_optimization_level": 0}))


def count_cpu_streams() -> int:
    """How many batches a CPU should run at once: one for each core."""
    return min(count_cores(), _MOST_STREAMS)


def count_streams() -> int:
    """`count_cpu_streams`, or one on an accelerator."""
    return count_cpu_streams() if jax.default_backend() == "cpu" else 1


def keep_freed_memory() -> None:
    """Lets each step on a CPU reuse the memory of the one before, for the rest of the process.

    XLA allocates a step's working memory anew at each call, and glibc returns such blocks to the
    kernel, so every step faults in every page again. This tells glibc to keep them. It also turns
    off JAX's asynchronous dispatch on the CPU, or a step could start before the last had freed its
    block, and two would be kept. Call it before JAX runs anything.
    """
    reuse_large_blocks()
    jax.config.update("jax_cpu_enable_async_dispatch", False)


def has_accelerator_plugin() -> bool:
    """Whether JAX has a GPU or TPU back end installed. Asking does not start JAX."""
    return any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))


def lacks_bfloat16() -> bool:
    """Whether this is an NVIDIA GPU from before Ampere, such as a T4. XLA converts for those."""
    major = str(getattr(jax.local_devices()[0], "compute_capability", "")).partition(".")[0]
    return major.isdecimal() and int(major) < 8


def cpu_fact(name: str) -> str:
    """What Linux says of the CPU under this name, such as 'flags'. Elsewhere, nothing."""
    facts = _CPU_FACTS.read_text("utf-8") if _CPU_FACTS.exists() else ""
    return found[1] if (found := re.search(rf"^{name}\s*: (.*)", facts, re.MULTILINE)) else ""


@functools.cache
def cpu_has_bfloat16() -> bool:
    """Whether it has instructions for that."""
    return "bf16" in cpu_fact("(?:flags|Features)")


def describe_devices() -> str:
    """Names the devices in use, such as '8 x TPU v2' or '1 x cpu (2 cores, arm64)'."""
    devices = jax.devices()
    description = f"{len(devices)} x {devices[0].device_kind}"
    if devices[0].platform == "cpu":
        cores = "1 core" if count_cores() == 1 else f"{count_cores()} cores"
        description += f" ({cores}, {cpu_fact('model name') or platform.machine()})"
    return description
