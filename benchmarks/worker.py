"""A workload in a process of its own, so that its memory and its threads are its own too."""

import importlib
import json
import os
import subprocess
import sys
import time
from pathlib import Path
from typing import Any

import fbjax
from fbjax.system.allocator import reuse_large_blocks
from fbjax.system.errors import FbjaxError

_ROUND_SECONDS = 1.0


class Worker:
    """Builds `module.function(*args, **options)` from this package, and times it when asked.

    Attributes:
      seconds: The time of one call in each round so far.
      first_seconds: The time of the first call, which compiles.
      peak_bytes: The most memory held: an accelerator's, or else the whole process's.
      accelerated: Whether it runs on an accelerator.
    """

    def __init__(self, module: str, function: str, *args: Any, **options: Any):
        self._process = subprocess.Popen(
            [sys.executable, "-m", __name__, json.dumps([module, function, args, options])],
            stdin=subprocess.PIPE,
            stdout=subprocess.PIPE,
            text=True,
            env=os.environ | {"XLA_PYTHON_CLIENT_PREALLOCATE": "false"},  # Workers share a GPU.
        )
        self.seconds: list[float] = []
        self.first_seconds, self.peak_bytes, self.accelerated, _ = self._reply()

    def _reply(self) -> tuple[float, int, bool, Any]:
        assert self._process.stdout
        for line in self._process.stdout:
            if line.startswith("measured "):
                return json.loads(line.removeprefix("measured "))
        raise FbjaxError(f"A benchmark's process ended with status {self._process.wait()}.")

    def time_round(self) -> float:
        """Calls the workload for about a second, and at least once."""
        print(file=self._process.stdin, flush=True)
        seconds, self.peak_bytes, *_ = self._reply()
        self.seconds.append(seconds)
        return seconds

    def call(self, *arguments: Any) -> tuple[float, Any]:
        """Calls the workload once, and returns the seconds that it took and its result."""
        print(json.dumps(arguments), file=self._process.stdin, flush=True)
        seconds, self.peak_bytes, _, result = self._reply()
        return seconds, result

    def close(self) -> None:
        """Ends the process."""
        self._process.communicate()


def _peak_resident_bytes() -> int:
    if (status := Path("/proc/self/status")).exists():  # `getrusage` would count the parent too.
        return int(status.read_text().partition("VmHWM:")[2].split()[0]) * 1024
    import resource

    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss


def _serve(module_name: str, function: str, args: list, options: dict) -> None:
    reuse_large_blocks()  # PyTorch gains from it too.
    module = importlib.import_module(f"benchmarks.{module_name}")
    if "jax" in sys.modules:
        fbjax.keep_freed_memory()  # As the commands do.
    workload = getattr(module, function)(*args, **options)

    def measure(at_least: float, *arguments: Any) -> None:
        started, calls = time.perf_counter(), 0
        while not calls or time.perf_counter() - started < at_least:
            result = workload(*arguments)
            calls += 1
        seconds = (time.perf_counter() - started) / calls
        peak = module.device_peak_bytes()
        reply = [seconds, peak or _peak_resident_bytes(), peak > 0, result if arguments else None]
        print("measured", json.dumps(reply), flush=True)

    measure(0)
    for line in sys.stdin:
        measure(*(0, *json.loads(line)) if line.strip() else (_ROUND_SECONDS,))


if __name__ == "__main__":
    _serve(*json.loads(sys.argv[1]))
