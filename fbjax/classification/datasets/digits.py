"""The 1,797 handwritten digits that scikit-learn ships (Alpaydin and Kaynak, 1998)."""

import numpy as np
import sklearn.datasets

from fbjax.classification.datasets.image_data import ImageData
from fbjax.data.holding_out import hold_out
from fbjax.data.image_set import ImageSet
from fbjax.inference.taxonomy import Taxonomy


def load_digits() -> ImageData:
    """8x8 images, with a fifth of each class held out for the test."""
    digits = sklearn.datasets.load_digits()
    images = (digits.images * (255 / 16)).round().astype(np.uint8)[..., None].repeat(3, -1)
    train, test = hold_out(ImageSet.from_arrays(images, digits.target), 0.2)
    return ImageData("digits", train, test, Taxonomy(class_names=tuple("0123456789")))
