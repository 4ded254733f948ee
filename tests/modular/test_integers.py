import json
import math
import random
import shutil

import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fbjax
from benchmarks.sorter import ORDERS, count_steps
from fbjax.cli import predict
from fbjax.modular.integers import comparing, merging

SORTER = fbjax.load("integer_sorter")
COMPARER = SORTER.inner["compare"]
INTEGERS = st.integers(-(10**15), 10**15) | st.integers(-12, 12)


def with_weight(module, place, value):
    modules = jax.tree.map(np.array, COMPARER.modules)
    modules[module].get("policy", modules[module])["output"]["bias"][place] = value
    broken = fbjax.Comparer(comparing.comparing_problem(fbjax.Comparer), 4, modules)
    return SORTER.with_inner("compare", broken)


def test_both_levels_are_right_on_every_input_with_the_shipped_pointers():
    inner = ("compare/mova", "compare/movb", "compare/controller")
    assert SORTER.count_mistakes() == dict.fromkeys(("controller", *inner), 0)
    assert SORTER.trained_length == 10
    for name in ("mova", "movb"):
        chex.assert_trees_all_equal(COMPARER.modules[name], fbjax.load("sorter").modules[name])


def test_the_cases_are_just_what_the_controller_meets():
    (seen, _), _ = merging.merging_problem(COMPARER, None).controller.cases
    met = set()
    for seed in range(12):
        runs = merging._sample(jax.random.key(seed), 2 + seed % 9, 10)
        runs = runs._replace(numbers=runs.numbers.at[:, 1:].set(runs.numbers[:, 1:] % 2))
        for state in (runs, *(step.representation for step in SORTER.agent.trace(runs, 99))):
            met.add(tuple(map(int, state.observe())))
    cases = set(zip(*(x.tolist() for x in seen), strict=True))
    assert met <= cases and len(met) > 24 and len(cases) == 28


@given(INTEGERS, INTEGERS, st.integers(0, 14))
def test_it_compares_as_python_does(a, b, digits):
    for other in (b, a, -a, a + 10**digits):
        assert COMPARER.compare(a, other) == (a > other) - (a < other)


@given(st.lists(INTEGERS, max_size=16))
def test_it_sorts_as_python_does(numbers):
    assert SORTER.sort(numbers) == sorted(numbers)


@pytest.mark.parametrize("order", ORDERS)
def test_long_numbers_in_every_order_take_n_log_n_steps(order):
    numbers = ORDERS[order](random.Random(0), 200)
    assert SORTER.sort(numbers) == sorted(numbers)
    assert 1 < count_steps(SORTER, numbers)["steps"] / (200 * math.log2(200)) < 2.2


def test_the_benchmark_counts_the_steps_of_a_trace():
    moves = SORTER.trace(numbers := [12, -7, 300, 12, 301])
    inner = sum(len(move.inner) for move in moves)
    assert count_steps(SORTER, numbers) == {"steps": len(moves), "inner_steps": inner}


def test_arrays_series_and_the_longest_numbers_are_sorted():
    assert SORTER.sort(np.array([2**63 + 1, 2**63, 0], np.uint64)) == [0, 2**63, 2**63 + 1]
    assert SORTER.sort(jnp.array([3, -4])) == SORTER.sort(iter({3, -4})) == [-4, 3]
    longest = 10**4000 - 1
    assert SORTER.sort([longest, -longest, longest - 1]) == [-longest, longest - 1, longest]


def test_one_broken_weight_of_the_comparer_fails_the_proof_and_the_sort():
    broken = with_weight("controller", comparing.GREATER, -1e3)
    assert [name for name, x in broken.count_mistakes().items() if x] == ["compare/controller"]
    assert with_weight("movb", 1, 1e3).count_mistakes()["compare/movb"] == 1
    with pytest.raises(fbjax.NotHaltedError, match="'compare' failed"):
        with_weight("controller", comparing.EOP, -1e3).sort([2, 1])


def test_another_comparer_is_saved_inside_and_its_folder_can_be_swapped(tmp_path):
    (broken := with_weight("controller", comparing.LESS, 1e3)).save(tmp_path / "model")
    assert fbjax.load(tmp_path / "model").weights_checksum == broken.weights_checksum
    assert broken.weights_checksum != SORTER.weights_checksum
    shutil.rmtree(inside := tmp_path / "model/modules/compare")
    with pytest.raises(fbjax.StorageError, match="lacks a comparer"):
        fbjax.load(tmp_path / "model")
    COMPARER.save(inside)
    assert fbjax.load(tmp_path / "model").weights_checksum == SORTER.weights_checksum
    assert fbjax.load(inside).compare(-5, 3) == -1


def test_ordinary_code_can_compare_and_the_sort_is_stable(tmp_path):
    def by_units(pair):
        return pair._replace(answer=jnp.sign(pair.upper[-1] - pair.lower[-1]))

    sorter, numbers = SORTER.with_inner("compare", by_units), [32, 11, 2, 21, 40, 12]
    assert sorter.sort(numbers) == sorted(numbers, key=lambda x: x % 10)
    assert sorter.count_mistakes() == {"controller": 0}
    with pytest.raises(fbjax.SettingsError, match="cannot be saved"):
        sorter.save(tmp_path / "model")
    for name, other in (("compare", fbjax.load("sorter")), ("compare", 3), ("take_a", by_units)):
        with pytest.raises(fbjax.SettingsError, match="compare"):
            SORTER.with_inner(name, other)


def test_a_trace_nests_the_comparers_steps():
    inner = [("mova", 1, 0, 0), ("movb", 1, 1, 0), ("less", 1, 1, -1), ("EOP", 1, 1, -1)]
    assert SORTER.trace([-15, -12]) == [
        ("compare", [-15, -12], [], 0, 1, inner),
        ("take_a", [-15, -12], [-15], 1, 1, []),
        ("take_b", [-15, -12], [-15, -12], 1, 2, []),
        ("EOP", [-15, -12], [-15, -12], 1, 2, []),
    ]
    assert COMPARER.trace(-15, -12) == inner


@pytest.mark.parametrize(
    ("values", "message"),
    [
        *(([1, x], "whole numbers, not") for x in (2.0, "3", True, None, [1])),
        *((x, "a list of whole numbers") for x in ("312", b"312", 5, np.array(5))),
        (np.ones(3), "whole numbers, not"),
        pytest.param(range(10**12), "100,000 numbers", id="many"),
        pytest.param([-(10**4000)], "4,000 digits", id="long"),
        pytest.param([10**3999] + [0] * 750, "3,000,000 digits in all", id="padded"),
    ],
)
def test_bad_input_is_refused(values, message):
    with pytest.raises(fbjax.DataError, match=message):
        SORTER.sort(values)


def test_the_command_sorts_and_traces(capsys):
    for inputs in (["12", "-7", "300"], ["[12, -7, +300]"], ["-7,300,12"]):
        predict.main(["--model=integer_sorter", *inputs])
        assert capsys.readouterr().out == "-7 12 300\n"
    predict.main(["--model=integer_sorter", "--trace", "2", "1"])
    assert "\n    greater A=0 B=0 answer=1\n" in capsys.readouterr().out
    predict.main(["--model=integer_sorter", "--json", "--trace", "2", "1"])
    assert json.loads(capsys.readouterr().out)["trace"][0]["inner"][0]["action"] == "greater"
    for word, message in (("1.5", "whole numbers"), ("1,000", "or several"), ("9" * 5000, "4,000")):
        with pytest.raises(fbjax.FbjaxError, match=message):
            predict.main(["--model=integer_sorter", "3", word])
