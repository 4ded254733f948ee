import shutil

import jax
import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

import fbjax
from fbjax.modular.evaluation import Evaluator
from fbjax.modular.sorting.settings import MODULES
from fbjax.modular.sorting.sorter import sorting_problem

SORTER = fbjax.load("sorter")


def changed(module, change):
    modules = jax.tree.map(np.array, SORTER.modules)
    change(modules[module].get("policy", modules[module])["output"])
    problem = sorting_problem(fbjax.Lessons(design="local"))
    return problem.model(problem, 10, modules)


def test_the_shipped_sorter_is_right_on_every_possible_input():
    assert SORTER.trained_length == 10
    assert SORTER.count_mistakes() == dict.fromkeys(MODULES, 0)


@pytest.mark.parametrize("module", MODULES)
def test_damaged_weights_fail_the_check(module):
    mistakes = changed(
        module, lambda layer: np.negative(layer["kernel"], layer["kernel"])
    ).count_mistakes()
    assert [name for name in mistakes if mistakes[name]] == [module]


@given(st.lists(st.integers(0, 9), max_size=16))
def test_it_sorts_as_python_does(digits):
    assert SORTER.sort(digits) == sorted(digits)


def test_it_sorts_far_beyond_its_training_length():
    digits = np.random.default_rng(0).integers(0, 10, 250)
    assert SORTER.sort(digits) == sorted(digits)


def test_a_report_traces_a_short_list_that_needs_sorting():
    problem = sorting_problem(fbjax.Lessons(design="local"))
    rows = Evaluator(problem, 10, seed=0)._trace(SORTER.modules)["trace"]
    (*before, _), (*after, _) = rows[0][1], rows[-1][1]  # A null ends the list.
    assert min(before) >= 0 and before != after == sorted(before)


def test_a_trace_shows_each_step():
    assert SORTER.trace([2, 1]) == [
        ("swap", [1, 2], 0, 1),
        ("mova", [1, 2], 1, 1),
        ("EOP", [1, 2], 1, 1),
    ]


def test_the_shortest_lists_come_back_unchanged():
    assert (SORTER.sort([]), SORTER.sort([7])) == ([], [7])


@pytest.mark.parametrize("values", [[10], [3, -1], [1.5, 2], ["3", "4"], [True, False], [[1]], 5])
def test_anything_but_digits_is_refused(values):
    with pytest.raises(fbjax.DataError, match="A sorter takes"):
        SORTER.sort(values)


def test_a_list_past_the_limit_is_refused():
    with pytest.raises(fbjax.DataError, match="2,000 numbers, and the list has more"):
        SORTER.sort([0] * 2001)


def test_a_controller_that_never_halts_gives_no_result():
    with pytest.raises(fbjax.NotHaltedError):
        changed("controller", lambda layer: layer["bias"].put(-1, -1e6)).sort([1, 2, 3])


def test_one_saved_module_can_replace_another(tmp_path):
    SORTER.save(tmp_path / "good")
    changed("swap", lambda layer: layer["kernel"].fill(0)).save(tmp_path / "mended")
    assert fbjax.load(tmp_path / "mended").count_mistakes()["swap"]
    shutil.rmtree(tmp_path / "mended/modules/swap")
    with pytest.raises(fbjax.StorageError, match="lacks a swap"):
        fbjax.load(tmp_path / "mended")
    shutil.copytree(tmp_path / "good/modules/swap", tmp_path / "mended/modules/swap")
    assert not any(fbjax.load(tmp_path / "mended").count_mistakes().values())
