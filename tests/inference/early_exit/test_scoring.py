import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fbjax.inference.early_exit.rules import Policy
from fbjax.inference.early_exit.runtime import Costs
from fbjax.inference.early_exit.scoring import Outcomes, score

SHARES = st.sampled_from([0, 0.25, 0.5, 0.75, 1])  # So that some confidences equal a threshold.
RATES = st.sampled_from([0, 0.25, 0.5])


@given(st.integers(0, 99), st.sampled_from([(0, 1, 2), (0, 2), (2,)]), SHARES, SHARES, RATES)
def test_the_score_is_that_of_a_plain_loop(seed, iterations, stop_at, answer_at, rate):
    random = np.random.RandomState(seed)
    fine, coarse = np.sort(random.randint(0, 5, (2, 3, 20)) / 4, 0)
    familiarity = random.randint(0, 5, (3, 20)) / 4
    fine_right, coarse_right, agrees = random.rand(3, 3, 20) < 0.6
    agrees[2] = True
    exits, answers, changed, work = [], [], [], 0
    for n in range(20):
        for t in (0, 1, 2) if n < 3 else iterations:
            work += (1, 3, 8)[t]
            if n >= 3 and fine[t, n] >= stop_at and familiarity[t, n] >= rate:
                break
        exits.append(t)
        changed.append(t < 2 and (not agrees[t, n] or familiarity[2, n] < rate))
        if familiarity[t, n] >= rate and fine[t, n] >= answer_at:
            answers.append(fine_right[t, n])
        elif familiarity[t, n] >= rate and coarse[t, n] >= answer_at:
            answers.append(coarse_right[t, n])

    outcomes = Outcomes(fine, fine_right, coarse, coarse_right, familiarity, agrees)
    found = score(outcomes, Policy(iterations, stop_at, answer_at, rate), sample=range(3))
    assert (found.exits.tolist(), found.answers_right.tolist()) == (exits, answers)
    assert found.changed.tolist() == changed
    costs = Costs((1, 4, 12), (False,) * 3)
    assert costs.saved(found.mean_macs(costs)) == pytest.approx(1 - work / 20 / 8)
