import itertools

import jax
import numpy as np
import scipy.special
from hypothesis import given
from hypothesis import strategies as st

from fbjax.photos.backbones.pointer import best_box
from fbjax.photos.backbones.resnet import ResNetConfig

BEST_BOX = jax.jit(best_box)


@given(st.integers(0, 10_000))
def test_the_box_is_the_best_of_all(seed):
    weights = scipy.special.softmax(3 * np.random.RandomState(seed).normal(size=(5, 5)))
    runs = list(itertools.combinations(range(6), 2))
    gains = {
        (left, top, right, bottom): (weights - 2 / 25)[top:bottom, left:right].sum()
        for (left, right), (top, bottom) in itertools.product(runs, runs)
    }
    np.testing.assert_allclose(5 * BEST_BOX(weights[None])[0], max(gains, key=gains.get), atol=1e-5)


def test_if_nothing_stands_out_the_box_is_the_whole_image():
    assert BEST_BOX(np.full((1, 5, 5), 1 / 25)).tolist() == [[0, 0, 1, 1]]


def test_a_resnets_box_is_centred_on_the_pixel_that_excites_it():
    config = ResNetConfig(stem_width=1, blocks=(1,) * 4, widths=(1,) * 4)
    image = np.zeros((1, 224, 224, 3), np.float32)
    image[0, 96, 64] = 1
    shapes = jax.eval_shape(config.build().init, jax.random.key(0), image)
    ones = jax.tree.map(lambda x: np.full(x.shape, x.ndim > 1, np.float32), shapes)
    box = 224 * best_box(jax.jit(config.build().apply)(ones, image).attention, config.CELL_SHIFT)[0]
    np.testing.assert_allclose((box[:2] + box[2:]) / 2, [64, 96], atol=1)
