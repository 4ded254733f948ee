"""The results.json of any classifier's run."""

from collections.abc import Callable, Mapping, Sequence
from typing import Any, NamedTuple

import numpy as np

from fbjax.classification.classifier import Classifier
from fbjax.classification.datasets.image_data import ImageData
from fbjax.classification.evaluate import probes
from fbjax.classification.evaluate.predictions import Predictions
from fbjax.classification.evaluate.stateless import stateless_top1
from fbjax.data.image_set import ImageSet
from fbjax.early_exit.promises import Calibration
from fbjax.early_exit.runtime import Costs
from fbjax.early_exit.savings import early_exits, trade_off
from fbjax.early_exit.scoring import Outcomes
from fbjax.networks.cost import count_parameters
from fbjax.networks.protocol import Prediction

Design = tuple[Calibration | None, Outcomes]  # A calibration, and the test images' outcomes.


def compare_designs(by_state: Mapping[bool, Design], macs: Sequence[int]) -> dict[str, Any]:
    """Top-1 and early exit with the state off, where any iteration can be skipped, and on."""
    results: dict[str, Any] = {"trade_off": {}, "early_exit": []}
    for state, (known, test) in sorted(by_state.items()):
        name, costs = "stateful" if state else "stateless", Costs(tuple(macs), not state)
        results[f"{name}_top1"] = test.fine_right.mean(1).tolist()
        results["trade_off"][name] = trade_off(test, costs)
        results["early_exit"] += ({"state": state, **x} for x in early_exits(known, test, costs))
    return results | {"size_macs": np.diff(macs, prepend=0).tolist()}


class FittedClassifier(NamedTuple):
    """What a trainer hands over.

    Attributes:
      train: The images that it fitted.
      validation: Of images that the weights which scored them had not seen.
      predict: The model's logits and features for some images, by the trainer's fastest way.
      twin: If the model can run with its state switched the other way: the calibration for that,
        and a function from the features to its logits.
    """

    model: Classifier
    data: ImageData
    train: ImageSet
    validation: Predictions
    predict: Callable[[ImageSet], Prediction]
    batch_size: int
    twin: tuple[Calibration, Callable[[Any], np.ndarray]] | None = None

    def score(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Scores the test images. Returns the results, and arrays for the report."""
        model, taxonomy, test = self.model, self.model.taxonomy, self.data.test
        logits, features = map(np.asarray, self.predict(test))
        found, known = Predictions.of_logits(logits, test.labels, taxonomy), model.calibration
        state = not model.network.skippable
        designs: dict[bool, Design] = {state: (known, found.outcomes)}
        if self.twin:
            other = Predictions.of_logits(self.twin[1](features), test.labels, taxonomy)
            designs[not state] = self.twin[0], other.outcomes
        results = found.metrics() | compare_designs(designs, model.macs)
        if False not in designs:
            results["stateless_top1"] = stateless_top1(
                model, logits, self.train, test, self.batch_size
            )
        images = {"train": len(self.train), "validation": len(self.validation.labels)}
        images["calibration"] = known.outcomes.images if known and not known.cross_validated else 0
        results |= {
            **self.validation.metrics("val_"),
            **model.network.depths,
            "macs": model.macs,
            "parameters": count_parameters(model.variables),
            "data": self.data.name,
            "groups": len(taxonomy.group_names),
            "class_names": taxonomy.class_names,
            "images": images | {"test": len(test)},
            "skipped": self.data.skipped,
        }
        return results, probes.samples(features, found, test, taxonomy)
