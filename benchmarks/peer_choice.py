"""Finding the fastest peer that is accurate enough, with its best settings."""

import bisect
import sys
from pathlib import Path
from typing import Any

import numpy as np

import fbjax
from benchmarks import linear_probe
from benchmarks.worker import Worker
from fbjax.data.folder_tree import find_media
from fbjax.system import runtime

FULL, ONE_POINT = 224, 0.01 + 1e-9
_SIZES = (112, 126, 140, 154, 168, 182, 196, FULL)
_TRIAL, _SAMPLE = 32, 128  # Photos.
Setting = dict[str, Any]


def say(text: str) -> None:
    """Progress."""
    print(text, file=sys.stderr, flush=True)


class Peers:
    """DINOv2 with a linear probe, in each library and precision. A folder keeps the heads."""

    def __init__(self, source: Path, folder: Path, compiled: bool):
        self.train, self.test = ([*map(str, find_media(source / x))] for x in ("train", "test"))
        sample = self.train[:: -(-len(self.train) // _SAMPLE)]
        backbone, self._folder = fbjax.PretrainedSettings.backbone, folder
        self._shared = {"backbone": backbone, "folder": str(folder), "sample": sample}
        streams = runtime.count_streams()
        on_gpu = runtime.has_accelerator_plugin()
        half = not runtime.lacks_bfloat16() if on_gpu else runtime.cpu_has_bfloat16()
        floats = ["float32", *["bfloat16"] * half]
        self._variants = [f"transformers, eager {x}" for x in floats]
        self._variants += [f"transformers, compiled {floats[-1]}"] * compiled
        self._variants += ["ONNX Runtime, float32", *["ONNX Runtime, int8"] * (not on_gpu)]
        self._variants += [f"OpenVINO, {x}" for x in (*floats, "int8") if not on_gpu]
        # Batches, and how many run at once. On a GPU, a second stream decodes meanwhile.
        self._batches = (
            [(64, 2), (16, 2), (128, 2)] if on_gpu else [(4, streams), (1, streams), (16, 1)]
        )
        self.trials = [self._trial(FULL, x, *self._batches[0]) for x in self._variants]
        self.trials.sort(key=lambda trial: -trial["rate"])
        self.exact = next(x["variant"] for x in self.trials if "float32" in x["variant"])
        self.least = self.top1(FULL, self.exact) - ONE_POINT

    def _head(self, size: int, variant: str) -> Path:
        """An int8 peer's is fitted to its own features."""
        variant = variant if "int8" in variant else self.exact
        if not (path := self._folder / f"head {size} {variant}.npz").exists():
            say(f"Fitting the head of {variant}, for {size} pixels.")
            if not (out := path.with_suffix(".npy")).exists():
                worker = self._worker("embedding", size, variant, *self._batches[0])
                worker.call(self.train + self.test, str(out))
                worker.close()
            labels = [Path(file).parent.name for file in self.train + self.test]
            np.savez(path, **linear_probe.fit(np.load(out), labels, len(self.train)))
        return path

    def _worker(
        self, job: str, size: int, variant: str, batch: int, streams: int, **more: Any
    ) -> Worker:
        setting = {"size": size, "variant": variant, "batch": batch, "streams": streams}
        return Worker("photo_peers", job, **self._shared, **setting, **more)

    def _trial(self, size: int, variant: str, batch: int, streams: int) -> Setting:
        worker = self._worker("embedding", size, variant, batch, streams)
        files, out = self.train[: max(_TRIAL, 2 * batch * streams)], str(self._folder / "trial.npy")
        rate = len(files) / min(worker.call(files, out)[0] for _ in range(2))
        worker.close()
        say(f"{variant}, {size} pixels, {streams} x {batch}: {rate:.1f}/s")
        return {"size": size, "variant": variant, "batch": batch, "streams": streams, "rate": rate}

    def top1(self, size: int, variant: str) -> float:
        """On the test photos."""
        return float(np.load(self._head(size, variant))["top1"])

    def fastest_variant(self) -> str:
        """Of those within a point of float32, at the full size."""
        variants = (trial["variant"] for trial in self.trials)
        return next(x for x in variants if self.top1(FULL, x) >= self.least)

    def smallest_size(self, variant: str) -> int:
        """That is within a point, by bisection."""
        index = bisect.bisect(_SIZES[:-1], False, key=lambda x: self.top1(x, variant) >= self.least)
        return _SIZES[index]

    def best_batches(self, size: int, variant: str) -> Setting:
        """By a short trial of each."""
        return max((self._trial(size, variant, *x) for x in self._batches), key=lambda x: x["rate"])

    def naming(self, size: int, variant: str, batch: int, streams: int, **_: Any) -> Worker:
        """One that goes from files to names."""
        head = str(self._head(size, variant))
        return self._worker("naming", size, variant, batch, streams, head_file=head)
