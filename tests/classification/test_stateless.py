import types

import flax.linen as nn
import jax
import numpy as np
import pytest
import scipy.special

import fbjax
from fbjax.classification.stateless import stateless_top1
from fbjax.networks import image_network
from fbjax.networks.architecture import build_network
from fbjax.networks.custom import CustomNetwork
from tests import plain_network, tiny

PIXELS = fbjax.load("cifar100").pixels
IMAGES = tiny.images(64, seed=0)[0]


def control(network, variables, logits, labels):
    images = fbjax.ImageSet.from_arrays(IMAGES, labels)
    model = types.SimpleNamespace(network=network, variables=variables, pixels=PIXELS)
    return stateless_top1(model, logits, images, images, len(IMAGES))


def test_it_is_the_mean_of_one_iteration_on_each_view():
    architecture = tiny.settings(views=True, zooms=(1, 1, 1.5)).architecture
    network = build_network(architecture, 20)
    variables = jax.jit(lambda key: image_network.initial_variables(network, 8, key))(
        jax.random.key(0)
    )
    params, x = jax.device_get(variables["params"]), np.asarray(PIXELS.normalize(IMAGES))
    shifted = np.pad(x, [(0, 0), (1, 0), (1, 0), (0, 0)], "edge")[:, :-1, :-1]
    views = [x, x[:, :, ::-1], plain_network.resize(shifted, (12, 12))]
    # The reference normalises by its batch, which here is all of the training images too.
    alone = np.concatenate(
        [plain_network.feedback_logits(params, architecture, v, 1) for v in views]
    )
    answers = scipy.special.softmax(alone, -1).cumsum(0).argmax(-1)
    expected = (answers == answers[-1]).mean(1)
    assert expected[0] < expected[1] < 1
    logits = alone * np.array([1, 0, 0])[:, None, None]  # The later ones would have had the state.
    assert control(network, variables, logits, answers[-1]) == expected.tolist()


class Own(nn.Module):
    iterations: int = 3


@pytest.mark.parametrize(
    ("network", "expected"),
    [
        (build_network(fbjax.Architecture(iterations=3), 2), [0, 0, 0]),
        (build_network(fbjax.Architecture(network="vgg", exits=(1, 2)), 2), [0, 1, 1]),
        (CustomNetwork(Own(), 2), None),
    ],
    ids=["one view", "feedforward", "a user's own"],
)
def test_networks_without_views(network, expected):
    logits = np.eye(2)[[0, 1, 1]][:, None].repeat(len(IMAGES), 1)
    assert control(network, {}, logits, np.ones(len(IMAGES), int)) == expected
