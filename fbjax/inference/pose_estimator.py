"""A trained Hourglass that finds a person's joints."""

import dataclasses
import functools
import itertools
from pathlib import Path
from typing import Any

import jax
import numpy as np
from numpy.typing import ArrayLike
from PIL import Image

from fbjax import storage
from fbjax.data.image_files import open_image
from fbjax.data.people import cut_window, to_image
from fbjax.data.pixels import PixelFormat
from fbjax.errors import DataError
from fbjax.feedback import cost, heat_maps
from fbjax.feedback.architecture import Architecture
from fbjax.feedback.hourglass import Hourglass
from fbjax.feedback.joints import JOINTS
from fbjax.inference.inputs import Images, each_item
from fbjax.runtime import tuned_jit
from fbjax.settings import from_dict

_BATCH = 16


class PoseEstimator:
    """Made by `fbjax.load`. It is told where a person is, and does not look for people.

    Attributes:
      architecture, pixels: The network's shape and its input.
      joint_names: In the order of the positions.
    """

    KIND = "pose estimator"
    joint_names = JOINTS

    def __init__(self, architecture: Architecture, pixels: PixelFormat, variables: Any):
        self.architecture, self.pixels = architecture, pixels
        self._network = network = Hourglass(architecture)
        self._variables = jax.device_put(variables)
        self._positions = tuned_jit(
            lambda v, windows: heat_maps.decode(network.apply(v, pixels.normalize(windows)))  # type: ignore[arg-type]
        )

    @property
    def variables(self) -> Any:
        """The Flax variables, to read."""
        return self._variables

    @functools.cached_property
    def macs(self) -> list[int]:
        """Multiply-adds for one person up to the end of each iteration."""
        return cost.count_macs(self._network, self.pixels.size)

    def _cut(self, item: Path | np.ndarray, window: Any) -> tuple[np.ndarray, np.ndarray]:
        image = open_image(item) if isinstance(item, Path) else Image.fromarray(item)
        if window is None:
            window = np.array([(image.width - 1) / 2, (image.height - 1) / 2, max(image.size)])
        return cut_window(image, window, self.pixels.size), window

    def joints(self, images: Images, windows: ArrayLike | None = None) -> np.ndarray:
        """Returns [T, N, 16, 2]: each iteration's x and y, in the image's pixels counted from 0.

        Args:
          images: As for a `Classifier`.
          windows: [N, 3]: the x, y and side of a square around each person, about 1.25 times
            their height. By default, the whole image.
        """
        items: Any = each_item(images)
        squares: Any = itertools.repeat(None)
        if windows is not None:
            items, squares = list(items), np.asarray(windows, float)
            if squares.shape != (len(items), 3) or not (
                np.isfinite(squares).all() and (squares[:, 2] > 0).all()
            ):
                raise DataError(f"windows must be [{len(items)}, 3]: x, y and a side above 0.")
        people, found = (
            map(self._cut, items, squares),
            [np.zeros((self.architecture.answers, 0, 16, 2))],
        )
        while chunk := list(itertools.islice(people, _BATCH)):
            crops, places = map(np.stack, zip(*chunk, strict=True))
            padded = crops if len(chunk) == 1 else np.resize(crops, (_BATCH, *crops.shape[1:]))
            positions = np.asarray(self._positions(self._variables, padded))
            found.append(to_image(positions[:, : len(chunk)], places))
        return np.concatenate(found, axis=1)

    def save(self, folder: str | Path) -> None:
        """Writes a folder for `fbjax.load`. It replaces a saved model there, and nothing else."""
        description = {
            name: dataclasses.asdict(vars(self)[name]) for name in ("architecture", "pixels")
        }
        arrays = storage.name_leaves(self.variables)
        storage.write_model(
            Path(folder), storage.Bundle({"kind": self.KIND, **description}, arrays)
        )

    @classmethod
    def _restore(cls, bundle: storage.Bundle, folder: Path) -> "PoseEstimator":
        saved, arrays, _ = bundle
        architecture = from_dict(Architecture, saved["architecture"])
        pixels = from_dict(PixelFormat, saved["pixels"])
        shapes = cost.variable_shapes(Hourglass(architecture), pixels.size)
        return cls(architecture, pixels, storage.fill_tree(shapes, arrays, folder))
