import itertools

import jax
import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

import fbjax
from fbjax import Tape
from fbjax.modular.sorting import recurrent, reference, reward, sampling
from fbjax.modular.sorting.tape import Cells

ALGORITHM = {x: recurrent.problem(fbjax.Lessons(goal=x)).teacher({}) for x in reference.GOALS}
LISTS = st.lists(st.integers(0, 9), min_size=2, max_size=10)


def run(agent, digits):
    tapes = jax.vmap(Tape.of)(np.array([digits + [-1] * (11 - len(digits))]))
    return agent.run(tapes, 99)


def result(agent, digits):
    return run(agent, digits).results().digits[0, : len(digits)].argmax(-1).tolist()


@given(LISTS)
def test_the_reference_sorts_and_reverses(digits):
    assert result(ALGORITHM["sort"], digits) == sorted(digits)
    assert result(ALGORITHM["reverse"], digits) == digits[::-1]


def test_the_longest_trace_of_ten_digits_has_99_steps():
    worst = run(ALGORITHM["sort"], list(range(9, -1, -1)))
    assert worst.steps[0] == reference.most_steps(10) == 99
    assert [int(x) for x in jax.tree.map(lambda x: x[0], worst.results()).read()[1:]] == [9, 9]


@pytest.mark.parametrize("learned", [False, True])
def test_the_swap_of_listing_1(learned):
    swap = (fbjax.load("sorter").agent if learned else ALGORITHM["sort"]).operators["swap"]
    digits, a, b = swap(Tape.of(np.array([3, 9, 5, 4, -1]), 1, 3)).read()
    assert (digits.tolist(), a, b) == ([3, 4, 5, 9, -1], 1, 3)


def test_learned_and_ordinary_parts_mix():
    learned, ordinary = fbjax.load("sorter").agent, ALGORITHM["sort"]
    operators = {**ordinary.operators, "swap": learned.operators["swap"]}
    digits = [7, 1, 9, 0, 3, 3, 8]
    for controller in (learned.controller, ordinary.controller):
        assert result(fbjax.Agent(operators, controller), digits) == sorted(digits)


@pytest.mark.parametrize("accuracy", [None, 0.0, 0.4, 1.0])
def test_lengths_follow_their_distribution(accuracy):
    lessons = fbjax.Curriculum(sampling="uniform" if accuracy is None else "beta")
    lengths = np.asarray(lessons.sample_lengths(jax.random.key(0), 20_000, accuracy))
    shape = (1, 1) if accuracy is None else (1 + accuracy, 2 - accuracy)
    expected = np.diff(scipy.stats.beta.cdf(np.linspace(0, 1, 10), *shape))
    np.testing.assert_allclose(np.bincount(lengths) / len(lengths), [0, 0, *expected], atol=0.012)


def test_noise_blurs_a_tape_and_leaves_it_readable():
    tape = Tape.of(np.array([3, 0, 9, -1, -1]), 1, 2)
    noisy = sampling.add_noise(jax.random.key(0), tape, 0.4, 5.0)
    assert 0.1 < abs(noisy.a - tape.a).max() <= 0.4
    assert abs(noisy.digits - tape.digits).max() > 0.1
    jax.tree.map(np.testing.assert_array_equal, noisy.read(), tape.read())


def padded(digits):
    return np.array(digits + [-1] * (11 - len(digits)))


@given(LISTS)
def test_the_answer_is_pythons(digits):
    for goal, wanted in (("sort", sorted(digits)), ("reverse", digits[::-1])):
        np.testing.assert_array_equal(reference.answer(goal, padded(digits)), padded(wanted))
        assert reference.is_answer(goal, padded(digits), padded(digits)) == (digits == wanted)


@given(LISTS, st.randoms())
def test_the_reward_is_the_one_in_the_manual(before, random):
    def disorder(digits):
        return sum(x > y for x, y in itertools.combinations(digits, 2))

    def earned(action, after):
        return reward.reward(Cells(padded(before), 0, 1), action, Cells(padded(after), 0, 1))

    after = random.sample(before, len(before))
    progress = (disorder(before) - disorder(after)) / len(before)
    assert earned(reference.SWAP, after) == pytest.approx(progress - 0.002, abs=1e-6)
    assert earned(reference.EOP, before) == pytest.approx((before == sorted(before)) - 0.002)
