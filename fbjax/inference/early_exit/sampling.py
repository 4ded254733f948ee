"""Which images of a job run every iteration, so that the job can check `max_drop` for itself."""

import math

import numpy as np

from fbjax.inference.early_exit.request import Request
from fbjax.inference.early_exit.runtime import Costs
from fbjax.inference.early_exit.thresholds import fewest_images, most_errors

_SCALE = 0.35
_SEED = 161209508  # Not one with which a caller is likely to have put the job in order.


def smallest_job(request: Request, costs: Costs) -> int:
    """With fewer images, the sample would take over half of the work of running them in full."""
    assert request.max_drop
    sample = fewest_images(request.max_drop, request.confidence_of_each)
    return math.ceil(2 * sample * (1 - costs.saved(costs.macs[-1])))


def sample_size(count: int, request: Request, costs: Costs) -> int:
    """For a job of `count` images. It is 0 if the job has nothing to check, or is too small."""
    max_drop, confidence = request.max_drop, request.confidence_of_each
    if not max_drop or len(costs.macs) == 1 or count < smallest_job(request, costs):
        return 0
    # A sample of n wastes the savings of n images. The test's margin wastes a share of all the
    # savings that goes as 1 / sqrt(n max_drop). The sum is least at this power.
    best = int(_SCALE * (count**2 / max_drop) ** (1 / 3))
    return fewest_images(max_drop, confidence, max(most_errors(best, max_drop, confidence), 0))


def sample_order(count: int) -> np.ndarray:
    """The sample is the first of these positions. It repeats, so the same job gives one result."""
    return np.random.RandomState([_SEED, count]).permutation(count)
