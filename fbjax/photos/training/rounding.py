"""Measuring what int8 does to a new model's answers, by running it on its own photos."""

from collections.abc import Callable
from pathlib import Path

import numpy as np
import scipy.special

from fbjax.classification.results import Tested
from fbjax.data.image_set import ImageSet
from fbjax.data.photo import Photo, read_photo
from fbjax.data.pixels import PixelFormat
from fbjax.data.read_ahead import read_ahead
from fbjax.data.series import effective_size
from fbjax.inference.early_exit.rules import Policy
from fbjax.inference.early_exit.runtime import Runtime, StepOutput
from fbjax.inference.early_exit.scheduler import by_image
from fbjax.photos.training.exits import regrets
from fbjax.photos.video.clips import as_still
from fbjax.system.progress import with_progress

_SAMPLE = 256


class Rounded:
    """Some photos' answers in int8, each computed when it is first needed.

    A training photo's answer comes from other folds' heads, which the model does not hold. So it is
    moved by as much as int8 moves the model's own answer.

    Args:
      runtime: The model's, in int8.
      tested: The photos' answers in float32.
      exact: Gives the model's own answers in float32.
    """

    def __init__(
        self,
        runtime: Runtime,
        pixels: PixelFormat,
        images: ImageSet,
        tested: Tested,
        exact: Callable[[ImageSet], Tested],
    ):
        self._runtime, self._pixels, self._images, self._exact = runtime, pixels, images, exact
        self._float32, self._done = tested.logits, np.zeros(len(images), bool)
        self._logits, self._familiarity = tested.logits.copy(), np.array(tested.familiarity)

    def _photo(self, position: int) -> Photo:
        if self._pixels.looks_closer and self._images.files is not None:
            return read_photo(as_still(Path(self._images.files[position])), self._pixels)
        return read_photo(self._images.read(np.array([position]))[0], self._pixels)

    def at(self, positions: np.ndarray) -> Tested:
        """The answers for all the photos. At least those at these positions are in int8."""
        new = positions[~self._done[positions]]
        if len(new):
            photos = read_ahead(self._photo, with_progress(new, "Checking int8", "images"))
            parts = by_image(self._runtime, photos, Policy(tuple(range(len(self._logits)))))
            found = StepOutput.stack([StepOutput.stack(x) for part in parts for x in part], axis=1)
            exact = self._exact(self._images.select(new))
            self._logits[:, new] += np.log(found.probabilities + 1e-37) - exact.logits
            self._familiarity[:, new] += found.familiarity - exact.familiarity
            self._done[new] = True
        return Tested(self._logits, self._familiarity.clip(0, 1))

    def loss(self, positions: np.ndarray) -> float:
        """The expected loss of top-1 over all the photos, if these get the last look in int8.

        A sample stands for them. It counts one more photo, which changes class by the most that
        any probability has moved.
        """
        sample = np.random.RandomState(0).permutation(positions)[:_SAMPLE]
        before, after = self._float32[-1, sample], self.at(sample).logits[-1, sample]
        moved = abs(scipy.special.softmax(after, -1) - scipy.special.softmax(before, -1)).max()
        independent = effective_size(self._images.series_numbers()[sample])
        each = regrets(before, after).mean() + moved / (independent + 1)
        return float(each * len(positions) / len(self._images))
