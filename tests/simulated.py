"""A cascade of three looks whose answers are read off its images, so that true risks are known."""

import numpy as np

import fbjax
from fbjax.inference.early_exit.runtime import Costs, StepOutput
from fbjax.inference.early_exit.scoring import Outcomes

COSTS = Costs((1, 4, 12), follows=(False,) * 3)


def outcomes(count, seed, hardness=1, overconfidence=0):
    """The worst case: an early answer that differs from the last is wrong."""
    random = np.random.default_rng(seed)
    confidence = random.beta([[2], [5], [9]], hardness, (3, count)).astype(np.float32)
    agrees = random.random((3, count)) >= (1 + overconfidence - confidence) * [[0.5], [0.4], [0]]
    right = agrees & (random.random(count) < 0.95)
    return Outcomes(confidence, right, confidence, right, np.ones_like(confidence), agrees)


def images(found):
    """8x8 images that make `Cascade` answer so. The first row holds the answers."""
    pixels = np.zeros((found.images, 8, 8, 3), np.uint8)
    pixels[:, 0, 0] = (255 * found.fine_confidence.T).round()
    pixels[:, 0, 1] = found.agrees.T
    pixels[:, 0, 2] = (255 * found.familiarity.T).round()
    pixels[:, 1:] = np.random.RandomState(0).randint(0, 256, pixels[:, 1:].shape)  # No copies.
    return pixels


class Cascade:
    """A runtime. The last look names class 1."""

    costs, later_macs, streams, knows_unknown, closer_at = COSTS, None, 1, True, None

    def batch_size(self, iteration):
        return 4096

    def for_one_image(self):
        return self

    def step(self, batch, iteration):
        sureness, named, familiarity = batch.images[:, 0, :3, iteration].T
        top = 0.3 + 0.7 * sureness[:, None] / 255
        probabilities = np.where(named[:, None] == np.arange(4), top, (1 - top) / 3)
        return (), StepOutput(np.float32(probabilities), np.float32(familiarity / 255))


def model(tiny_run):
    """With no calibration."""
    found = fbjax.load(tiny_run).with_runtime(Cascade())
    found.calibration = None
    return found
