import jax.numpy as jnp
import numpy as np
import pytest

import fbjax
from fbjax.data.inputs import each_item

PHOTOS = np.random.RandomState(0).randint(0, 256, (2, 12, 16, 3), np.uint8)


class Tensor:
    """Like PyTorch's, it has a shape, gives its rows when iterated, and converts to NumPy."""

    def __init__(self, array):
        self.array, self.shape = array, array.shape

    def __iter__(self):
        return map(Tensor, self.array)

    def __array__(self, dtype=None):
        return self.array


@pytest.mark.parametrize("kind", [np.asarray, jnp.asarray, Tensor])
def test_any_librarys_array_is_one_image_or_a_batch(kind):
    np.testing.assert_array_equal(list(each_item(kind(PHOTOS[0]))), PHOTOS[:1])
    np.testing.assert_array_equal(list(each_item(kind(PHOTOS))), PHOTOS)
    assert len(list(each_item(kind(PHOTOS[0, ..., 0])))) == 1


@pytest.mark.parametrize("kind", [np.asarray, Tensor])
@pytest.mark.parametrize("photos", [PHOTOS, PHOTOS[0]])
def test_channels_first_gets_advice_that_works(kind, photos):
    images = kind(np.moveaxis(photos, -1, -3))
    with pytest.raises(fbjax.DataError, match=r"np.moveaxis\(np.asarray\(images\), -3, -1\)"):
        list(each_item(images))
    found = list(each_item(np.moveaxis(np.asarray(images), -3, -1)))
    np.testing.assert_array_equal(found, photos.reshape(-1, 12, 16, 3))
