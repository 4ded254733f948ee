"""JAX's cache of compiled programs, as the commands use it."""

import glob
import logging
import os
import re
import warnings
from pathlib import Path
from typing import Any

import jax

_log = logging.getLogger(__name__)
_DAMAGED = "Error reading persistent compilation cache entry for '([^'/]+)'"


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

    def show(message: Warning | str, *details: Any, **more: Any) -> None:
        if not (found := re.match(_DAMAGED, str(message))):
            usual(message, *details, **more)
        elif chosen or not os.access(own, os.W_OK):
            _log.warning("Warning: the cache %s is damaged. Delete that folder.", chosen or own)
        else:
            for path in own.glob(f"{glob.escape(found[1])}-*"):
                path.unlink(missing_ok=True)

    warnings.filterwarnings("always", _DAMAGED)
    warnings.showwarning = show  # type: ignore[assignment]
