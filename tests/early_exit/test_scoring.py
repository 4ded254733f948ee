import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fbjax.early_exit.rules import Policy
from fbjax.early_exit.runtime import Costs
from fbjax.early_exit.scoring import Outcomes, score

SHARES = st.sampled_from([0, 0.25, 0.5, 0.75, 1])  # So that some confidences equal a threshold.


@given(st.integers(0, 99), st.sampled_from([(0, 1, 2), (0, 2), (1,)]), SHARES, SHARES)
def test_the_score_is_that_of_a_plain_loop(seed, iterations, stop_at, answer_at):
    random = np.random.RandomState(seed)
    fine, coarse = np.sort(random.randint(0, 5, (2, 3, 20)) / 4, 0)
    fine_right, coarse_right = random.rand(2, 3, 20) < 0.6
    exits, answers, work = [], [], 0
    for n in range(20):
        for t in iterations:
            work += (1, 3, 8)[t]
            if fine[t, n] >= stop_at:
                break
        exits.append(t)
        if fine[t, n] >= answer_at:
            answers.append(fine_right[t, n])
        elif coarse[t, n] >= answer_at:
            answers.append(coarse_right[t, n])

    outcomes = Outcomes(fine, fine_right, coarse, coarse_right)
    found = score(outcomes, Policy(iterations, stop_at, answer_at))
    assert (found.exits.tolist(), found.answers_right.tolist()) == (exits, answers)
    assert found.drops.sum() == fine_right[-1].sum() - fine_right[exits, range(20)].sum()
    assert found.work_saved(Costs((1, 4, 12), True)) == pytest.approx(1 - work / 20 / 8)
