"""Fitting a design to the training photos, and checking that it then knows every class."""

import logging
from collections.abc import Iterator, Sequence
from typing import NamedTuple

import jax
import numpy as np

from fbjax.classification.results import Tested
from fbjax.data.holding_out import NO_FOLD
from fbjax.data.image_set import ImageSet
from fbjax.inference.early_exit.request import UNKNOWN_RATE
from fbjax.inference.taxonomy import Taxonomy
from fbjax.photos.backbones.familiarity import ReferenceFeatures, familiarity
from fbjax.photos.training.choosing import Looks, varied_members
from fbjax.photos.training.features import FeatureStore
from fbjax.photos.training.heads import Head, cross_validate, fit_head, objective_at
from fbjax.photos.training.known import fit_known, unrelated_photos
from fbjax.photos.training.mixing import Mixing, fit_mixing
from fbjax.photos.training.settings import PretrainedSettings
from fbjax.system.errors import some_of
from fbjax.system.progress import with_progress

_log = logging.getLogger(__name__)
_CHECKED_OF_A_CLASS = 20
# The weight that a head gives to features that it was handed. They are worth about as much as those
# of a small look, and far less than those of the backbone at its own size.
_HANDED_TO_SMALL, _HANDED_TO_FULL = 0.5, 0.15


class Training(NamedTuple):
    """What a design is fitted to.

    Attributes:
      scored: The positions of the images that every look cross-validates.
    """

    settings: PretrainedSettings
    store: FeatureStore
    taxonomy: Taxonomy
    images: ImageSet
    folds: np.ndarray
    scored: np.ndarray


class FittedDesign(NamedTuple):
    """All that a model adds to its backbone.

    Attributes:
      held_out: What the other folds make of each training image, with the last look's `features`.
    """

    looks: Looks
    heads: Sequence[Head]
    knowns: Sequence[ReferenceFeatures]
    mixing: Mixing
    held_out: Tested

    def run(self, store: FeatureStore, images: ImageSet) -> Tested:
        """As the saved model will."""
        features, where = self.looks.features(store, images)
        alone = np.stack([head(x) for head, x in zip(self.heads, features, strict=True)])
        wide = (x.astype(np.float32) for x in features)
        familiar = np.stack(list(map(jax.jit(familiarity), wide, self.knowns)))
        return Tested(self.mixing(alone), familiar, alone=alone, where=where)


def _fit_look(
    training: Training, looks: Looks, t: int, features: np.ndarray, balanced: bool
) -> tuple[Head, np.ndarray]:
    """Its head, and its held-out logits."""
    settings, _, taxonomy, images, folds, _ = training
    config, handed = looks.config, (0, 0.0)
    objective = objective_at(t, len(config.sizes), settings.objective)
    if t and config.joins(t):
        share = _HANDED_TO_SMALL if config.sizes[t] < max(config.sizes[1:]) else _HANDED_TO_FULL
        handed = features.shape[1] - config.backbone.features, share

    def fit(rows: np.ndarray | slice) -> Head:
        labels, penalty = images.labels[rows], settings.head_penalty
        return fit_head(features[rows], labels, taxonomy, objective, penalty, balanced, handed)

    _log.info("Fitting the head of look %d of %d.", t + 1, len(config.sizes))
    held = with_progress(np.setdiff1d(folds, NO_FOLD).tolist(), "Cross-validating", "folds")
    return fit(slice(None)), cross_validate(features, folds, fit, held)


def _fit_design(training: Training, looks: Looks, balanced: bool = False) -> FittedDesign:
    _, store, _, images, folds, scored = training
    features, where = looks.features(store, images, folds)
    each = (_fit_look(training, looks, t, x, balanced) for t, x in enumerate(features))
    heads, logits = zip(*each, strict=True)
    unrelated = looks.whole_features(store, unrelated_photos(images.read(np.arange(1)).shape[1]))
    pairs, series = zip(features, unrelated, strict=True), images.series_numbers()
    knowns, familiar = zip(*(fit_known(x, images.labels, series, y) for x, y in pairs), strict=True)
    alone, gated = np.stack(logits), [looks.config.takes_logits(t) for t in range(len(logits))]
    mixing = fit_mixing(alone[:, scored], images.labels[scored], gated)
    held_out = Tested(mixing(alone), np.stack(familiar), features[-1][None], alone, where)
    return FittedDesign(looks, heads, knowns, mixing, held_out)


def _lost_classes(training: Training, design: FittedDesign) -> list[str]:
    """Those of whose own training photos the finished model names under half."""
    rows = np.concatenate([x[:_CHECKED_OF_A_CLASS] for x in varied_members(training.images)])
    sample = training.images.select(np.sort(rows))
    logits, familiar, *_ = design.run(training.store, sample)
    right = (logits[-1].argmax(-1) == sample.labels) & (np.asarray(familiar)[-1] >= UNKNOWN_RATE)
    lost = 2 * np.bincount(sample.labels, right) < np.bincount(sample.labels)
    return [training.taxonomy.class_names[label] for label in np.flatnonzero(lost)]


def fit_design(training: Training, chosen: Looks, whole: Looks) -> FittedDesign:
    """Fits the `chosen` looks. If they lose a class, it tries the `whole` ones, then weights."""

    def designs() -> Iterator[FittedDesign]:
        yield _fit_design(training, chosen)
        if chosen.steering:
            _log.info("Fitting again, without the closer look.")
            yield _fit_design(training, whole)
        _log.info("Fitting again, with every class weighed equally.")
        yield _fit_design(training, whole, balanced=True)

    failed = []
    for design in designs():
        if not (lost := _lost_classes(training, design)):
            return design
        _log.info("That design misnames most of the training photos of %s.", some_of(lost))
        failed.append((lost, design))
    lost, design = min(failed, key=lambda pair: len(pair[0]))
    _log.warning(
        "Warning: no design names even the training photos of %s. Check that those differ from "
        "the other classes' photos, and that their labels are right.",
        some_of(lost),
    )
    return design
