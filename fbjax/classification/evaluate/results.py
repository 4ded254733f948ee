"""The results.json of any classifier's run."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fbjax.classification.classifier import Classifier
from fbjax.classification.datasets.image_data import ImageData
from fbjax.classification.evaluate import probes
from fbjax.classification.evaluate.predictions import Predictions
from fbjax.classification.evaluate.stateless import stateless_top1
from fbjax.classification.evaluate.suspects import CrossValidated, find_suspects
from fbjax.data.image_set import ImageSet
from fbjax.early_exit.request import Request
from fbjax.early_exit.rules import UNKNOWN
from fbjax.early_exit.runtime import Costs
from fbjax.early_exit.savings import early_exits, trade_off
from fbjax.early_exit.scoring import Outcomes, score
from fbjax.networks.cost import count_parameters


def compare_designs(by_state: Mapping[bool, Outcomes], macs: Sequence[int]) -> dict[str, Any]:
    """Top-1 and early exit with the state off, where any iteration can be skipped, and on."""
    results: dict[str, Any] = {"trade_off": {}, "early_exit": []}
    for state, test in sorted(by_state.items()):
        name, costs = "stateful" if state else "stateless", Costs(tuple(macs), not state)
        results[f"{name}_top1"] = test.fine_right.mean(1).tolist()
        results["trade_off"][name] = trade_off(test, costs)
        results["early_exit"] += ({"state": state, **row} for row in early_exits(test, costs))
    return results | {"size_macs": np.diff(macs, prepend=0).tolist()}


class Tested(NamedTuple):
    """What weights that had not seen some images make of them, as arrays [T, N, ...].

    Attributes:
      features: For the paper's figures. None leaves those out.
      twin_logits: With the state switched the other way, if the model can run so.
    """

    logits: np.ndarray
    familiarity: np.ndarray | float = 1
    features: np.ndarray | None = None
    twin_logits: np.ndarray | None = None


class FittedClassifier(NamedTuple):
    """What a trainer hands over.

    Attributes:
      train: The images that it fitted.
      test: The data's test split, or else training images that `predict` cross-validates.
      validation: Of images that the weights which scored them had not seen.
      predict: Runs `test`, by the trainer's fastest way.
      held_out: Of all of `train`, if the trainer can afford that.
    """

    model: Classifier
    data: ImageData
    train: ImageSet
    test: ImageSet
    validation: Predictions
    predict: Callable[[], Tested]
    batch_size: int
    held_out: CrossValidated | None = None

    def score(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Scores the test images. Returns the results, and arrays for the report."""
        model, taxonomy, test = self.model, self.model.taxonomy, self.test
        logits, familiarity, features, twin = self.predict()
        found = Predictions.of_logits(logits, test.labels, taxonomy, familiarity)
        designs = {(state := not model.network.skippable): found.outcomes}
        if twin is not None:
            other = Predictions.of_logits(twin, test.labels, taxonomy, familiarity)
            designs[not state] = other.outcomes
        results = found.metrics() | compare_designs(designs, model.macs)
        if False not in designs:
            results["stateless_top1"] = stateless_top1(
                model, logits, self.train, test, self.batch_size
            )
        if model.network.knows_unknown and test is self.data.test:  # Others set the threshold.
            levels = score(found.outcomes, model.policy(Request())).levels
            results["unknown"] = float(np.mean(levels == UNKNOWN))
        samples = probes.mistakes(found, test)
        if features is not None:
            samples |= probes.figures(features, test, taxonomy)
        suspects, shown = list[dict](), dict[str, np.ndarray]()
        if self.held_out:
            suspects, shown = find_suspects(self.held_out, self.train, taxonomy.class_names)
        images = {"train": len(self.train), "validation": len(self.validation.labels)}
        known = model.calibration
        images["calibration"] = known.outcomes.images if known and not known.cross_validated else 0
        counts = np.bincount(self.train.labels, minlength=len(taxonomy.class_names))
        results |= {
            **self.validation.metrics("val_"),
            **model.network.depths,
            "macs": model.macs,
            "parameters": count_parameters(model.variables),
            "data": self.data.name,
            "groups": len(taxonomy.group_names),
            "class_names": taxonomy.class_names,
            "class_images": counts.tolist(),
            "images": images | {"test": len(test)},
            "cross_validated": test is not self.data.test,
            "suspects": suspects,
            "skipped": self.data.skipped,
        }
        return results, samples | shown
