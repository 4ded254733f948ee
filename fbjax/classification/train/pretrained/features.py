"""A backbone's features of each image at each size, computed once and kept on disk."""

import functools
import itertools
import logging
from collections.abc import Sequence
from pathlib import Path

import jax
import numpy as np

from fbjax import runtime
from fbjax.data.array_cache import ArrayCache
from fbjax.data.image_set import ImageSet, image_keys
from fbjax.data.padding import call_padded, in_batches
from fbjax.data.pixels import PixelFormat
from fbjax.data.read_ahead import map_ahead
from fbjax.errors import TrainingError
from fbjax.networks.backbones.multiscale import MultiScaleConfig
from fbjax.networks.protocol import Variables
from fbjax.progress import with_progress
from fbjax.storage.arrays import checksum

_log = logging.getLogger(__name__)
_VERSION = 1  # Raise it when the same weights and pixels come to give other features.


class FeatureStore:
    """Features by what they depend on, so that runs share them and files may move.

    Attributes:
      checksum: Identifies the backbone.
    """

    def __init__(
        self,
        config: MultiScaleConfig,
        backbone: Variables,
        pixels: PixelFormat,
        data_dir: str | Path | None,
    ):
        self._config, self._pixels, self._data_dir = config, pixels, data_dir
        self._backbone = jax.device_put(backbone)
        self._batch_size = 4 if jax.default_backend() == "cpu" else 128
        self.checksum = checksum(backbone)

        def embed(backbone: Variables, adapters: Variables, images: jax.Array, t: int) -> jax.Array:
            return config.embed(backbone, adapters, pixels.normalize(images), t)

        self._embed = runtime.tuned_jit(embed, config.backbone.CONVOLUTIONAL, static_argnames="t")

    def features(
        self, images: ImageSet, iterations: Sequence[int], adapters: Variables | None = None
    ) -> np.ndarray:
        """float16 [iterations, N, features]."""
        shape = (len(iterations), len(images), self._config.backbone.features)
        found, keys = np.empty(shape, np.float16), [f"{key:016x}" for key in image_keys(images)]
        for iteration, rows in zip(iterations, found, strict=True):
            self._fill(rows, images, keys, iteration, jax.device_put(adapters or {}))
        return found

    def _fill(
        self, rows: np.ndarray, images: ImageSet, keys: list[str], t: int, adapters: Variables
    ) -> None:
        size = self._config.sizes[t]
        adapted = checksum(adapters) if self._config.adapter(t) else ""
        recipe = (_VERSION, self._config.backbone, self.checksum, adapted, self._pixels, size)
        cache, missing = ArrayCache(self._data_dir, "fbjax_features", recipe), []
        for position, key in enumerate(keys):
            if (row := cache.get(key)) is None:
                missing.append(position)
            else:
                rows[position] = row
        if not missing:
            return

        def embed(batch: tuple[np.ndarray, np.ndarray]) -> tuple[np.ndarray, np.ndarray]:
            call = functools.partial(self._embed, self._backbone, adapters, t=t)
            return batch[0], np.asarray(call_padded(call, batch[1], [self._batch_size]))

        label = f"Features at {size} pixels"
        _log.info("%s: %d of %d images are new.", label, len(missing), len(keys))
        parts = in_batches(with_progress(missing, label, "images"), self._batch_size)
        batches = ((part, images.read(part)) for part in parts)
        first, streams = [embed(next(batches))], runtime.count_streams()  # It compiles, so alone.
        for part, found in itertools.chain(first, map_ahead(embed, batches, streams, streams)):
            rows[part] = found
            if not np.isfinite(rows[part]).all():
                raise TrainingError(f"The backbone's features at {size} pixels are not finite.")
            for position in part:
                cache.put(keys[position], rows[position])
