"""The results.json of a pose run."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from fbjax.data.image_set import ImageSet
from fbjax.networks.cost import count_parameters
from fbjax.pose.estimator import PoseEstimator
from fbjax.pose.joints import pckh, pckh_by_person
from fbjax.pose.people import PoseData, to_image, to_window

_SHOWN = 5


def score_positions(positions: np.ndarray, data: PoseData, crops: ImageSet) -> list[dict]:
    """Each iteration's `pckh`, for positions [T, N, 16, 2] in the windows of these crops."""
    people = data.people.select(crops.labels)
    found = to_image(positions, people.windows)
    return [pckh(each, people.joints, people.annotated, people.head_boxes) for each in found]


class FittedPose(NamedTuple):
    """What the trainer hands over. Its two functions give positions [T, N, 16, 2] for crops."""

    model: PoseEstimator
    data: PoseData
    train: ImageSet
    validation: ImageSet
    predict: Callable[[ImageSet], np.ndarray]
    flip_test: Callable[[ImageSet], np.ndarray]

    def _annotations(self, rows: np.ndarray) -> np.ndarray:
        """Positions [n, 16, 2], and NaN where a joint is not annotated."""
        people = self.data.people.select(rows)
        return np.where(
            people.annotated[..., None], to_window(people.joints, people.windows), np.nan
        )

    def score(self) -> tuple[dict[str, Any], dict[str, np.ndarray]]:
        """Scores the test people. Returns the results, and arrays for the report."""
        data, test = self.data, self.data.test

        def means(positions: np.ndarray, crops: ImageSet = test) -> list[float]:
            return [score["mean"] for score in score_positions(positions, data, crops)]

        scores = score_positions(positions := self.predict(test), data, test)
        people = data.people.select(test.labels)
        last = to_image(positions[-1], people.windows)
        trained = self._annotations(self.train.labels)
        mean_pose = np.nansum(trained, 0) / np.isfinite(trained).sum(0).clip(1)
        results = {
            "pckh": [score["mean"] for score in scores],
            "pckh_by_part": {
                part: [score[part] for score in scores]
                for part in scores[0]
                if not np.isnan(scores[0][part])
            },
            "pckh_by_person": pckh_by_person(
                last, people.joints, people.annotated, people.head_boxes
            ),
            "flip_test_pckh": means(self.flip_test(test))[0],
            "mean_pose_pckh": means(mean_pose[None, None])[0],
            "val_pckh": means(self.predict(self.validation), self.validation),
            "macs": self.model.macs,
            "parameters": count_parameters(self.model.variables),
            "data": data.name,
            "images": {
                "train": len(self.train),
                "validation": len(self.validation),
                "test": len(test),
            },
            "skipped": data.skipped,
        }
        shown = np.random.RandomState(0).permutation(len(test))[:_SHOWN]
        skeletons = np.concatenate(
            [positions[:, shown], self._annotations(test.labels[shown])[None]]
        )
        return results, {"windows": data.windows(test.read(shown)), "skeletons": skeletons}
