"""How fbjax sets up XLA. Importing this module changes nothing."""

import functools
import importlib.util
import os
import platform
from collections.abc import Callable
from pathlib import Path
from typing import Any

import jax

from fbjax.allocator import reuse_large_blocks

_CPU_OPTIONS = {
    # By default XLA hands convolutions to YNNPACK too, which halves the speed of small ones.
    "xla_cpu_experimental_ynn_fusion_type": "LIBRARY_FUSION_TYPE_REDUCE",
    "xla_cpu_scheduler_type": "CPU_SCHEDULER_TYPE_MEMORY_OPTIMIZED",
}


def _accepted(name: str, value: str) -> bool:
    try:
        jax.jit(lambda: 0).lower().compile({name: value})
    except jax.errors.JaxRuntimeError:  # Such options come and go between releases.
        return False
    return True


@functools.cache
def _compiler_options() -> dict[str, str] | None:
    if jax.default_backend() != "cpu":
        return None
    return {name: value for name, value in _CPU_OPTIONS.items() if _accepted(name, value)}


def tuned_jit(function: Callable[..., Any], **options: Any) -> Any:
    """`jax.jit` with the back end's best compiler options. It cannot nest in another `jit`."""
    return jax.jit(function, compiler_options=_compiler_options(), **options)


def keep_freed_memory() -> None:
    """Lets each step on a CPU reuse the memory of the one before, for the rest of the process.

    XLA allocates a step's working memory anew at each call, and glibc returns such blocks to the
    kernel, so every step faults in every page again. This tells glibc to keep them. It also turns
    off JAX's asynchronous dispatch on the CPU, or a step could start before the last had freed its
    block, and two would be kept. Call it before JAX runs anything.
    """
    reuse_large_blocks()
    jax.config.update("jax_cpu_enable_async_dispatch", False)


def cache_compilations() -> None:
    """Keeps compiled programs between processes, unless JAX already has a folder for them."""
    if not jax.config.jax_compilation_cache_dir:  # type: ignore[attr-defined]
        cache = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache")
        jax.config.update("jax_compilation_cache_dir", str(cache / "fbjax" / "compiled"))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)


def has_accelerator_plugin() -> bool:
    """Whether JAX has a GPU or TPU back end installed. Asking does not start JAX."""
    return any(map(importlib.util.find_spec, ("jax_plugins", "libtpu")))


def lacks_bfloat16() -> bool:
    """Whether this is an NVIDIA GPU from before Ampere, such as a T4. XLA converts for those."""
    major = str(getattr(jax.local_devices()[0], "compute_capability", "")).partition(".")[0]
    return major.isdecimal() and int(major) < 8


def describe_devices() -> str:
    """Names the devices in use, such as '8 x TPU v2' or '1 x cpu (2 cores)'."""
    devices = jax.devices()
    description = f"{len(devices)} x {devices[0].device_kind}"
    if devices[0].platform == "cpu":
        description += f" ({os.cpu_count()} cores, {platform.machine()})"
    return description
