"""JAX's cache of compiled programs, as the commands use it."""

import functools
import glob
import logging
import os
import re
import warnings
from pathlib import Path
from typing import Any

import jax

_log = logging.getLogger(__name__)
_FAULT = "Error (reading|writing) persistent compilation cache entry for '([^'/]+)': (.*)"


def enable() -> None:
    """Keeps compiled programs between processes, unless JAX already has a folder for them.

    JAX warns of a damaged entry at every start, and never writes it anew. So that is deleted, or
    if the folder is the user's choice, they are told which it is.
    """
    chosen, usual = jax.config.values["jax_compilation_cache_dir"], warnings.showwarning
    own = Path(os.environ.get("XDG_CACHE_HOME") or Path.home() / ".cache") / "fbjax" / "compiled"
    if not chosen:
        jax.config.update("jax_compilation_cache_dir", str(own))
        jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.1)
    warn_once = functools.cache(_log.warning)

    def show(message: Warning | str, *details: Any, **more: Any) -> None:
        if not (found := re.match(_FAULT, str(message))):
            usual(message, *details, **more)
            return
        action, name, cause = found.groups()
        refusal = re.search(r"\[Errno \d+\] ([^:]+)", cause)
        if refusal or action == "writing":
            warn_once(
                "Warning: the cache %s cannot be used (%s), so each start compiles again. Set %s "
                "to a writable folder.",
                chosen or own,
                refusal[1] if refusal else cause,
                "JAX_COMPILATION_CACHE_DIR" if chosen else "XDG_CACHE_HOME",
            )
        elif chosen or not os.access(own, os.W_OK):
            warn_once("Warning: the cache %s is damaged. Delete that folder.", chosen or own)
        else:
            for path in own.glob(f"{glob.escape(name)}-*"):
                path.unlink(missing_ok=True)

    warnings.filterwarnings("always", _FAULT)
    warnings.showwarning = show  # type: ignore[assignment]
