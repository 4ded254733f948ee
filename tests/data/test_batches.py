import jax
import numpy as np
from hypothesis import given
from hypothesis import strategies as st

import fbjax
from fbjax.data.augment import augment, cutmix
from fbjax.data.batches import batch_positions
from fbjax.data.image_set import hold_out


@given(st.integers(1, 40), st.integers(1, 50), st.integers(0, 99))
def test_every_epoch_holds_every_example_once(size, batch_size, seed):
    stream = np.concatenate([batch_positions(s, size, batch_size, seed) for s in range(size)])
    assert (np.sort(stream.reshape(-1, size)) == np.arange(size)).all()


@given(st.lists(st.integers(0, 4), min_size=1, max_size=80))
def test_held_out_parts_are_disjoint_and_leave_every_class_to_train_on(labels):
    parts = hold_out(fbjax.ImageSet(np.array(labels), lambda positions: positions), 0.3)
    positions = np.concatenate([part.read(np.arange(len(part))) for part in parts])
    assert sorted(positions) == list(range(len(labels)))
    assert set(parts[0].labels) == set(labels)


def test_augmentation_gives_every_crop_and_mirror_and_nothing_else():
    image = np.arange(1, 49, dtype=np.float32).reshape(4, 4, 3)
    padded = np.pad(image, [(1, 1), (1, 1), (0, 0)])
    crops = [padded[i : i + 4, j : j + 4] for i in range(3) for j in range(3)]
    found = augment(jax.random.key(0), np.stack([image] * 400), fbjax.Augmentation(crop_padding=1))
    assert set(map(bytes, np.asarray(found))) == {bytes(c[:, ::s]) for c in crops for s in (1, -1)}


def test_cutmix_gives_each_label_the_share_of_its_pixels():
    labels = np.arange(40) % 3
    colours = np.eye(3, dtype=np.float32)[labels]
    images = np.broadcast_to(colours[:, None, None], (40, 8, 8, 3))
    mixed, targets = cutmix(jax.random.key(0), images, colours, 8)
    np.testing.assert_allclose(targets, mixed.mean((1, 2)), atol=1e-6)
    assert 0.7 < np.asarray(targets)[np.arange(40), labels].mean() < 0.95
