"""The scheduling alone, with a stand-in whose image is the iteration at which it becomes sure."""

import itertools
import threading
from types import SimpleNamespace
from unittest import mock

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from fbjax.inference.early_exit import scheduler
from fbjax.inference.early_exit.rules import Policy
from fbjax.inference.early_exit.runtime import Costs, StepOutput


def photo(*values):
    return SimpleNamespace(square=np.array(values), frame=(0, 0, 1, 1))


class Counter:
    closer_at = None

    def __init__(self, sizes):
        self.batch_size, self.calls = sizes.__getitem__, []

    def for_one_image(self):
        return self

    def step(self, batch, iteration):
        self.calls.append((iteration, len(batch.images)))
        position, sure_at = batch.images.T
        total = position + (batch.carry[0] if batch.carry else 0)
        look = StepOutput(np.stack([sure_at <= iteration, -total], 1), np.ones(len(total)))
        return [total], look


def run(runtime, sure_at, streams, iterations=(0, 1, 2)):
    images = (photo(*pair) for pair in enumerate(sure_at))
    runtime.streams = streams
    for part in scheduler.by_image(runtime, images, Policy(iterations, 1)):
        yield from part


@given(
    st.lists(st.integers(0, 3), max_size=80),
    st.lists(st.sampled_from([1, 4, 16]), min_size=3, max_size=3),
    st.integers(1, 4),
    st.sampled_from([(0, 1, 2), (0, 2), (2,)]),
)
def test_each_image_runs_as_it_would_alone(sure_at, sizes, streams, iterations):
    expected = []
    for position, sure in enumerate(sure_at):
        ran = [t for i, t in enumerate(iterations) if not i or iterations[i - 1] < sure]
        expected.append([[sure <= t, -position * (i + 1)] for i, t in enumerate(ran)])
    found = run(Counter(sizes), sure_at, streams, iterations)
    assert [StepOutput.stack(looks).probabilities.tolist() for looks in found] == expected


@pytest.mark.parametrize("streams", [1, 3])
def test_late_iterations_run_in_full_batches(streams):
    runtime = Counter([16, 16, 4])
    list(run(runtime, np.random.default_rng(0).choice(3, 1000, p=[0.6, 0.2, 0.2]), streams))
    short = [t for t, count in runtime.calls if count < runtime.batch_size(t)]
    assert len(short) == len(set(short))


def test_one_hard_image_does_not_hold_up_an_endless_source():
    sure_at = itertools.chain([2], itertools.repeat(0))
    assert len(next(run(Counter([4, 4, 4]), sure_at, 2))) == 3


def test_an_error_reaches_the_caller_and_leaves_no_thread():
    runtime, before = Counter([4, 4, 4]), threading.active_count()
    runtime.step = mock.Mock(side_effect=MemoryError)
    with pytest.raises(MemoryError):
        list(run(runtime, [0] * 50, 2))
    assert threading.active_count() <= before


@given(
    st.integers(0, 50),
    st.lists(st.sampled_from([1, 4, 16]), min_size=3, max_size=3),
    st.integers(1, 4),
)
def test_by_iteration_keeps_the_order_and_runs_nothing_ahead(count, sizes, streams):
    runtime = Counter(sizes)
    runtime.streams, images = streams, [photo(position, 0) for position in range(count)]
    for t, rows in enumerate(scheduler.by_iteration(runtime, images, 3), 1):
        assert [row.probabilities[1] for row in rows] == [
            -position * t for position in range(count)
        ]
        assert sum(images for _, images in runtime.calls) == count * t
    assert t == 3


@pytest.mark.parametrize(("deadline", "count"), [(0, 1), (39, 2), (41, 3), (999, 3)])
def test_a_deadline_allows_for_later_iterations_that_cost_more(monkeypatch, deadline, count):
    runtime = Counter([1, 1, 1])
    runtime.costs = Costs((5, 15, 40), (False, True, True))  # It does one multiply-add a second.
    monkeypatch.setattr(scheduler, "time", clock := mock.Mock())
    clock.monotonic = lambda: (0, *runtime.costs.macs)[len(runtime.calls)]
    assert scheduler.by_deadline(runtime, [photo(0, 0)], 3, deadline)[0] == count
    assert len(runtime.calls) == count
