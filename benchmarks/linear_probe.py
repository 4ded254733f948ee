"""The usual head for frozen features: scikit-learn's logistic regression."""

from collections.abc import Sequence
from typing import Any

import numpy as np
from sklearn.linear_model import LogisticRegression
from sklearn.model_selection import GridSearchCV
from sklearn.preprocessing import StandardScaler


def fit(features: np.ndarray, labels: Sequence[str], training: int) -> dict[str, Any]:
    """Fits the first `training` rows, with a cross-validated penalty, and scores the rest."""
    scaled = (scaler := StandardScaler().fit(features[:training])).transform(features)
    # Accuracy is too coarse to choose by. It flips between penalties that test a point apart.
    grid = {"C": [0.01, 0.1, 1, 10]}
    search = GridSearchCV(
        LogisticRegression(max_iter=1000), grid, scoring="neg_log_loss", n_jobs=-1
    )
    best = search.fit(scaled[:training], labels[:training]).best_estimator_
    kernel, bias = best.coef_.T / scaler.scale_[:, None], best.intercept_
    bias = bias - scaler.mean_ @ kernel
    if len(bias) == 1:  # For two classes it gives only the second's logit.
        kernel, bias = np.pad(kernel, [(0, 0), (1, 0)]), np.pad(bias, (1, 0))
    return {
        "kernel": kernel.astype(np.float32),
        "bias": bias.astype(np.float32),
        "names": best.classes_,
        "top1": best.score(scaled[training:], labels[training:]),
    }
