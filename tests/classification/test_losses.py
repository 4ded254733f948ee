import chex
import jax
import numpy as np
import pytest
from absl.testing import parameterized
from scipy.special import softmax

import fbjax
from fbjax.classification.losses import coarse_log_probabilities, fine_weights
from fbjax.inference.early_exit.runtime import StepOutput
from fbjax.inference.predictions import Predictions

TAXONOMY = fbjax.Taxonomy.from_groups("abcde", "xyxyy")
LOGITS = np.random.default_rng(0).normal(size=(4, 3, 5)).astype(np.float32)
LABELS = np.array([0, 3, 4])


class TestLoss(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True, with_device=True)
    @parameterized.parameters(
        ({}, [1, 1, 1, 1], [1, 1, 1, 1]),
        ({"discount": 0.5}, [1 / 2, 1 / 4, 1 / 8, 1 / 16], [1, 1, 1, 1]),
        ({"last_only": True}, [0, 0, 0, 1], [1, 1, 1, 1]),
        ({"curriculum": 4}, [1, 1, 1, 1], [0, 1 / 3, 2 / 3, 1]),
        ({"curriculum": 3}, [1, 1, 1, 1], [0, 1 / 2, 1, 1]),
    )
    def test_it_equals_equations_4_to_6(self, options, weights, fine):
        p, expected, objective = softmax(LOGITS, -1), 0, fbjax.Objective(**options)
        for t in range(4):
            for n, label in enumerate(LABELS):
                group = [0, 2] if label in (0, 2) else [1, 3, 4]
                logs = np.log([p[t, n, label], p[t, n, group].sum()])
                expected -= weights[t] * (logs @ [fine[t], 1 - fine[t]]) / len(LABELS)
        loss = self.variant(lambda x, y: fbjax.feedback_loss(x, y, TAXONOMY, objective))
        assert loss(LOGITS, LABELS) == pytest.approx(expected, rel=1e-5)


@pytest.mark.parametrize(
    ("logits", "labels"),
    [
        (LOGITS[0], LABELS),
        (LOGITS[..., :4], LABELS),
        (LOGITS, LABELS[:, None]),
        (LOGITS, LABELS[1:]),
    ],
)
def test_a_wrong_shape_never_broadcasts(logits, labels):
    with pytest.raises(AssertionError, match="Chex"):
        fbjax.feedback_loss(logits, labels, TAXONOMY, fbjax.Objective())


@pytest.mark.parametrize("label", [5, -1, 0.5])
@pytest.mark.parametrize("options", [{}, {"label_smoothing": 1}, {"curriculum": 2}])
def test_a_label_that_is_no_class_never_passes_for_one(label, options):
    labels, objective = np.array([*LABELS[1:], label]), fbjax.Objective(**options)
    assert np.isnan(jax.jit(lambda y: fbjax.feedback_loss(LOGITS, y, TAXONOMY, objective))(labels))


def test_the_curriculum_can_start_at_one_kth():
    objective = fbjax.Objective(curriculum=4, first_fine_weight=0.25)
    np.testing.assert_allclose(fine_weights(5, objective), [0.25, 0.5, 0.75, 1, 1])


def test_coarse_probabilities_survive_extreme_logits():
    logits = np.array([900.0, 0, 0, 0, 0], np.float32)
    np.testing.assert_allclose(
        coarse_log_probabilities(logits, TAXONOMY), [0, np.log(3) - 900], atol=1e-3
    )
    assert np.isfinite(jax.grad(lambda x: coarse_log_probabilities(x, TAXONOMY)[1])(logits)).all()


def test_compliance_on_a_case_worked_by_hand():
    probabilities = [
        [0.6, 0.1, 0.1, 0.1, 0.1],  # Label a: the class and the group are right.
        [0.1, 0.1, 0.6, 0.1, 0.1],  # Label a: says c, of the same group.
        [0.3, 0.2, 0.1, 0.2, 0.2],  # Label b: says a, yet b's group has 0.6 in all.
        [0.6, 0.1, 0.1, 0.1, 0.1],  # Label b: the class and the group are wrong.
        [0.3, 0.2, 0.1, 0.2, 0.2],  # Label a: the class is right, and the group wrong.
    ]
    look = StepOutput(np.array([probabilities]), np.ones((1, 5)))
    found = Predictions.of(look, np.array([0, 0, 1, 1, 0]), TAXONOMY).metrics()
    assert (found["top1"], found["coarse_top1"], found["compliance"]) == ([2 / 5], [3 / 5], [2 / 3])
