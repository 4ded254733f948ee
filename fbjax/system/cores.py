"""How many cores this process may use. An export holds a copy, so it needs nothing else."""

import contextlib
import functools
import math
import os
from pathlib import Path

_CGROUP = Path("/sys/fs/cgroup")
_QUOTA_FILES = (["cpu.max"], ["cpu/cpu.cfs_quota_us", "cpu/cpu.cfs_period_us"])  # Versions 2 and 1.


@functools.cache
def _quota() -> float:
    """A container's, in cores. More threads than that would spend it early, and then all wait."""
    for names in _QUOTA_FILES:
        with contextlib.suppress(OSError, ValueError):  # With no limit, it is "max" or -1.
            text = " ".join((_CGROUP / name).read_text("ascii") for name in names)
            allowed, period = map(int, text.split())
            if allowed > 0:
                return math.ceil(allowed / period)
    return math.inf


def count_cores() -> int:
    """Those that it may run on, or fewer if a container has a quota."""
    listed = len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count()
    return int(min(listed or 1, _quota()))
