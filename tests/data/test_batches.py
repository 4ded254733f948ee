import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fbjax
from fbjax.data.augment import augment, cutmix
from fbjax.data.batches import batch_positions


@given(st.integers(1, 40), st.integers(1, 50), st.integers(0, 99))
def test_every_epoch_holds_every_example_once(size, batch_size, seed):
    stream = np.concatenate([batch_positions(s, size, batch_size, seed) for s in range(size)])
    assert (np.sort(stream.reshape(-1, size)) == np.arange(size)).all()


def test_augmentation_gives_every_crop_and_mirror_and_nothing_else():
    image = np.arange(1, 49, dtype=np.float32).reshape(4, 4, 3)
    padded = np.pad(image, [(1, 1), (1, 1), (0, 0)])
    crops = [padded[i : i + 4, j : j + 4] for i in range(3) for j in range(3)]
    found = augment(jax.random.key(0), np.stack([image] * 400), fbjax.Augmentation(crop_padding=1))
    assert set(map(bytes, np.asarray(found))) == {bytes(c[:, ::s]) for c in crops for s in (1, -1)}


@pytest.mark.parametrize(
    ("side", "given", "most"), [(8, None, 1), (32, None, 4), (64, None, 4), (8, 3, 3)]
)
def test_the_default_shift_suits_the_size(side, given, most):
    settings = fbjax.Augmentation() if given is None else fbjax.Augmentation(crop_padding=given)
    found = augment(jax.random.key(0), np.ones((100, side, side, 3), np.float32), settings)
    assert (found.sum((2, 3)) == 0).sum(1).max() == most  # The blank rows.


def test_cutmix_gives_each_label_the_share_of_its_pixels():
    labels = np.arange(40) % 3
    colours = np.eye(3, dtype=np.float32)[labels]
    images = np.broadcast_to(colours[:, None, None], (40, 8, 8, 3))
    mixed, targets = cutmix(jax.random.key(0), images, colours, 8)
    np.testing.assert_allclose(targets, mixed.mean((1, 2)), atol=1e-6)
    assert 0.7 < np.asarray(targets)[np.arange(40), labels].mean() < 0.95
