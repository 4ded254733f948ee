import chex
import jax
import numpy as np
import pytest
import scipy.io

import fbjax
from fbjax.pose import heat_maps
from fbjax.pose.augment import augment_poses
from fbjax.pose.joints import JOINTS, MIRRORED, pckh_by_person
from fbjax.pose.mpii import read_people
from fbjax.pose.people import to_window

AUGMENT = jax.jit(augment_poses, static_argnums=(4, 5))


def test_pckh_reproduces_the_published_hourglass(real_data):
    truth = scipy.io.loadmat(real_data / "pckh/gt_valid.mat")
    scores = fbjax.pckh(
        scipy.io.loadmat(real_data / "pckh/hourglass2_preds.mat")["preds"],
        truth["pos_gt_src"].transpose(2, 0, 1),
        1 - truth["jnt_missing"].T,
        truth["headboxes_src"].reshape(4, -1).T,
    )
    published = [95.80, 94.57, 88.12, 83.31, 86.24, 80.88, 77.44, 86.76, 87.30]
    assert [round(100 * score, 2) for score in scores.values()] == published


def test_pckh_never_gives_a_score_that_it_cannot_know():
    joints, annotated, box = np.zeros((1, 16, 2)), np.ones((1, 16)), [[0, 0, 6, 8]]
    assert fbjax.pckh(joints + np.array([2.9, 0]), joints, annotated, box)["mean"] == 1
    assert fbjax.pckh(joints + np.array([3.1, 0]), joints, annotated, box)["mean"] == 0
    assert fbjax.pckh(joints * np.nan, joints, annotated, box)["mean"] == 0
    for wrong in ((0 * annotated, box), (annotated, [[0] * 4]), (annotated.T, box)):
        with pytest.raises(fbjax.DataError):
            fbjax.pckh(joints, joints, *wrong)


def test_each_person_scores_as_they_would_alone():
    random = np.random.default_rng(0)
    truth, boxes = random.normal(size=(4, 16, 2)), np.tile([0, 0, 3, 4], (4, 1))
    arrays = truth + random.normal(size=truth.shape), truth, random.random((4, 16)) < 0.7, boxes
    arrays[2][3] = np.isin(JOINTS, ("pelvis", "thorax"))
    alone = [fbjax.pckh(*(x[i : i + 1] for x in arrays))["weighted"] for i in range(3)]
    assert pckh_by_person(*arrays) == [*alone, None]
    assert len(set(alone)) == 3


def test_mirroring_swaps_left_and_right():
    swap = {"left": "right", "right": "left"}
    swapped = [" ".join(swap.get(word, word) for word in name.split()) for name in JOINTS]
    assert [JOINTS[index] for index in MIRRORED] == swapped


class TestHeatMaps(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True)
    def test_one_is_a_gaussian_with_x_across_and_decodes_to_its_joint(self):
        position, (rows, columns) = np.array([[0.3125, -0.1875]]), np.indices((8, 8))
        logits = self.variant(lambda x: heat_maps.encode(x, 8, 2.0))(position)
        np.testing.assert_allclose(logits[..., 0], -((rows - 2) ** 2 + (columns - 6) ** 2) / 8)
        np.testing.assert_allclose(self.variant(heat_maps.decode)(logits), position, atol=1e-6)


def test_the_loss_is_traced_once_and_refuses_marks_that_would_broadcast():
    chex.clear_trace_counter()
    loss = jax.jit(chex.assert_max_traces(lambda *x: heat_maps.heat_map_loss(*x), n=1))
    logits, positions, marks = (
        np.zeros((2, 3, 4, 4, 16)),
        np.zeros((3, 16, 2)),
        np.ones((3, 16), bool),
    )
    for sigma in (0.5, 2.0):  # A flat map loses the same at any width.
        assert loss(logits, positions, marks, sigma) == pytest.approx(2 * np.log(16))
    with pytest.raises(AssertionError, match="Chex"):
        heat_maps.heat_map_loss(logits, positions, marks[:1], 1.0)


@pytest.mark.parametrize("rotation", [0, 45])
def test_real_joints_survive_encoding_under_flips_and_rotations(real_data, rotation):
    people, _ = read_people(real_data / "mpii_small")
    settings = fbjax.PoseAugmentation(flip=bool(rotation), rotation=rotation, scaling=0)
    positions, blank = (
        to_window(people.joints, people.windows),
        np.zeros((len(people.images), 3, 3, 3)),
    )
    _, moved, annotated = AUGMENT(
        jax.random.key(0), blank, positions, people.annotated, 2, settings
    )
    found, sides = (
        heat_maps.decode(heat_maps.encode(moved, 16, 1.0)),
        people.windows[:, 2, None, None],
    )
    assert fbjax.pckh(found * sides, moved * sides, annotated, people.head_boxes)["mean"] > 0.99


def test_joints_move_with_the_pixels():
    """Each joint has a channel of its own, with a spot where it is."""
    positions = np.random.default_rng(0).uniform(-0.2, 0.2, (12, 16, 2))
    crops, annotated = (
        np.exp(heat_maps.encode(positions / 1.5, 48, 2.0)),
        np.eye(12, 16, dtype=bool),
    )
    settings = fbjax.PoseAugmentation(shift=0.05, jitter=0)
    images, moved, marks = AUGMENT(jax.random.key(0), crops, positions, annotated, 32, settings)
    spots = np.asarray(heat_maps.decode(np.log(np.asarray(images) + 1e-9)))
    flipped = abs(spots - moved).max((1, 2)) > 0.02
    assert 0 < flipped.sum() < 12
    np.testing.assert_allclose(spots[flipped][:, MIRRORED], moved[flipped], atol=0.01)
    np.testing.assert_array_equal(
        marks, np.where(flipped[:, None], annotated[:, MIRRORED], annotated)
    )


def test_joints_that_are_not_annotated_add_no_loss():
    logits, positions = np.random.default_rng(0).normal(size=(2, 1, 4, 4, 16)), np.zeros((1, 16, 2))
    gradient = jax.grad(heat_maps.heat_map_loss)(
        logits, positions, np.eye(1, 16, 3, dtype=bool), 1.0
    )
    assert np.flatnonzero(abs(gradient).sum((0, 1, 2, 3))).tolist() == [3]
    assert heat_maps.heat_map_loss(logits, positions, np.zeros((1, 16), bool), 1.0) == 0
