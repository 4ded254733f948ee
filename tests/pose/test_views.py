import jax
import numpy as np

import fbjax
from fbjax.networks.config import NetworkConfig
from fbjax.networks.feedback.views import undo_view, view
from fbjax.networks.image_network import initial_variables
from fbjax.pose import heat_maps
from fbjax.pose.estimator import build_hourglass
from fbjax.pose.joints import JOINTS
from fbjax.pose.trainer import flip_test
from tests import plain_network

_OTHER = {"left": "right", "right": "left"}
TWINS = [JOINTS.index(" ".join(_OTHER.get(x, x) for x in name.split())) for name in JOINTS]
SMALL = {"stem_widths": (4,), "widths": (4,), "strides": (2,), "stack": 1, "cell": "rnn"}


def test_a_joint_found_in_any_view_returns_to_its_place():
    image = np.zeros((1, 32, 32, 1), np.float32)
    image[0, 13, 9] = 1
    for iteration in range(4):
        seen = view(image, NetworkConfig(views=True), iteration)
        ((_, y, x, _),) = np.argwhere(seen)
        maps = heat_maps.encode((np.array([[[x, y]]]) + 0.5) / 32 - 0.5, size=8, sigma=1)
        found = heat_maps.decode(undo_view(maps, iteration, stride=4))
        np.testing.assert_allclose((found + 0.5) * 32 - 0.5, [[[9, 13]]], atol=1e-3)


def test_a_zoomed_view_has_whole_cells():
    seen = view(np.zeros((1, 72, 40, 3)), NetworkConfig(zooms=(1.3,)), 0, stride=4)
    assert seen.shape == (1, 92, 52, 3)


def test_the_heat_maps_are_the_mean_of_the_views_with_left_and_right_put_back():
    architecture = fbjax.Architecture(**SMALL, iterations=3, views=True, zooms=(1, 1, 1.5))
    network = build_hourglass(architecture)
    images = np.random.default_rng(0).normal(size=(2, 8, 8, 3)).astype(np.float32)

    def three_steps(network):
        carry, answers = None, []
        for iteration in range(3):
            carry, logits = network(carry, images, iteration, False)
            answers.append(logits)
        return answers

    @jax.jit
    def run(key):
        return network.init_with_output(
            key, method=three_steps, capture_intermediates=True, mutable=True
        )

    answers, variables = jax.device_get(run(jax.random.key(0)))
    plain, mirrored, shifted = variables["intermediates"]["head"]["__call__"]
    assert shifted.shape == (2, 12, 12, 16)
    shifted = plain_network.resize(shifted, (8, 8))[:, 1:, 1:]
    shifted = np.pad(shifted, [(0, 0), (0, 1), (0, 1), (0, 0)], "edge")
    views = [plain, mirrored[:, :, ::-1, TWINS], shifted]
    for count, answer in enumerate(answers, 1):
        np.testing.assert_allclose(answer, np.mean(views[:count], 0), atol=1e-5)


def test_the_flip_test_finds_the_mirrored_pose_in_a_mirror():
    network = build_hourglass(fbjax.Architecture(**SMALL, iterations=1))
    window = np.random.default_rng(0).normal(size=(16, 16, 3)).astype(np.float32)
    variables = jax.jit(initial_variables, static_argnums=(0, 1))(network, 16, jax.random.key(0))
    found = jax.jit(flip_test, static_argnums=0)(
        network, variables, np.stack([window, window[:, ::-1]])
    )
    plain, mirrored = np.asarray(found[0])
    np.testing.assert_allclose(mirrored, plain[TWINS] * [-1, 1], atol=1e-3)


def test_each_side_of_the_mirror_has_its_own_state_also_in_a_scan():
    network = build_hourglass(fbjax.Architecture(**SMALL, iterations=4, views=True))
    images = np.random.default_rng(0).normal(size=(2, 8, 8, 3)).astype(np.float32)

    def each_way(network):
        unrolled = network.unroll(images, False, range(4))[1].logits
        carries = [network(None, images, t, False)[0] for t in (0, 1)]
        third = network.step(carries[0]._replace(states=carries[0].states * 2), images, 2, False)
        alone = network(None, images, 2, False)[1]
        return unrolled, carries[0].logits, carries[1].logits, third[1].logits, alone

    @jax.jit
    def run(key):
        return network.apply(initial_variables(network, 8, key), method=each_way)

    unrolled, first, second, third, alone = jax.device_get(run(jax.random.key(0)))
    third = 3 * third - 2 * first  # Its own heat maps, given the first iteration's state alone.
    np.testing.assert_allclose(unrolled[1], (first + second) / 2, atol=1e-5)
    np.testing.assert_allclose(unrolled[2], (first + second + third) / 3, atol=1e-5)
    assert abs(third - alone).max() > 0.01
