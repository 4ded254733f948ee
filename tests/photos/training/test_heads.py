import numpy as np
import scipy.special
from sklearn.linear_model import LogisticRegression

import fbjax
from fbjax.photos.training.heads import fit_head, objective_at
from fbjax.photos.training.mixing import fit_mixing
from tests.tiny import TAXONOMY

LABELS = np.arange(700) % 4  # More than one chunk.
FEATURES = (50 + 9 * np.random.RandomState(0).normal(np.eye(4, 6)[LABELS])).astype(np.float16)


def test_a_head_is_scikit_learns_logistic_regression():
    head = fit_head(FEATURES, LABELS, TAXONOMY, fbjax.Objective(), penalty=50)
    centred = FEATURES - FEATURES.mean(0, float)
    inputs = np.c_[centred / centred.std(), np.ones(700)]
    reference = LogisticRegression(C=1 / 50, fit_intercept=False).fit(inputs, LABELS)
    found = scipy.special.softmax(head(FEATURES), -1)
    np.testing.assert_allclose(found, reference.predict_proba(inputs), atol=0.01)


def test_the_curriculum_teaches_the_first_head_the_groups_alone():
    def top1(iteration):
        objective = objective_at(iteration, 3, fbjax.Objective(curriculum=3))
        found = fit_head(FEATURES, LABELS, TAXONOMY, objective, 1)(FEATURES)
        groups = scipy.special.softmax(found, -1).reshape(-1, 2, 2).sum(-1)
        return (found.argmax(-1) == LABELS).mean(), (groups.argmax(-1) == LABELS // 2).mean()

    (fine, coarse), (last_fine, _) = top1(0), top1(2)
    assert coarse > 0.63 and abs(fine - coarse / 2) < 0.04 and last_fine > 0.53


def test_mixing_finds_the_weights_that_bayes_rule_gives():
    # Independent looks with unit noise: the true logits are their sum so far.
    labels = np.arange(8000) % 4
    looks = np.random.RandomState(0).normal(np.eye(4)[labels], size=(2, 8000, 4)).astype("f")
    heads = looks * np.float32([4, 0.5])[:, None, None]
    np.testing.assert_allclose(
        fit_mixing(heads, labels, (False, True)), [[0.25, 2], [0, 1]], rtol=0.07
    )
    np.testing.assert_allclose(
        fit_mixing(heads, labels, (False, False)), [[0.25, 2], [0, 0]], rtol=0.07
    )
