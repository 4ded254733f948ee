"""How well a network classifies, iteration by iteration."""

import chex
import numpy as np
import scipy.special

from fbjax.classification.taxonomy import Taxonomy


def compliance(fine_right: np.ndarray, coarse_right: np.ndarray) -> np.ndarray:
    """Section 4.2.3: P(coarse right | fine wrong) over the last axis; 1 with no fine mistake."""
    mistakes = (~fine_right).sum(-1)
    rescued = (coarse_right & ~fine_right).sum(-1)
    return np.where(mistakes > 0, rescued / np.maximum(mistakes, 1), 1.0)


def gain_standard_error(right: np.ndarray) -> np.ndarray:
    """The paired standard error of each iteration's gain on the one before: [T, N] -> [T - 1]."""
    return np.diff(right.astype(float), axis=0).std(-1) / np.sqrt(max(right.shape[1] - 1, 1))


def classification_metrics(
    logits: np.ndarray, labels: np.ndarray, taxonomy: Taxonomy
) -> dict[str, list[float]]:
    """Scores logits [T, N, classes] against labels [N], as one fraction per iteration.

    The coarse answer is the group of greatest summed probability (Eq. 5), which need not be the
    group of the fine answer.
    """
    chex.assert_shape(logits, (None, len(labels), len(taxonomy.class_names)))
    in_top = np.argsort(-logits, axis=-1, kind="stable")[..., :5] == labels[:, None]
    fine_right = in_top[..., 0]
    coarse = taxonomy.coarse_probabilities(scipy.special.softmax(logits, axis=-1))
    coarse_right = coarse.argmax(-1) == taxonomy.coarse_of[labels]
    return {
        "top1": fine_right.mean(-1).tolist(),
        "top5": in_top.any(-1).mean(-1).tolist(),
        "coarse_top1": coarse_right.mean(-1).tolist(),
        "compliance": compliance(fine_right, coarse_right).tolist(),
        "top1_gain_error": gain_standard_error(fine_right).tolist(),
    }
