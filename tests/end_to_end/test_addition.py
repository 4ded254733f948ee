import json
import random
from functools import partial

import chex
import jax
import numpy as np
import pytest

import fbjax
from experiments import addition
from fbjax.cli import predict
from fbjax.modular.addition.problem import Board, addition_problem
from fbjax.modular.sorting.sorter import sorting_problem


@pytest.fixture(scope="module")
def folder(tmp_path_factory):
    folder = tmp_path_factory.mktemp("add") / "run"
    addition.main([f"--workdir={folder}"])
    return folder


@pytest.fixture(scope="module")
def adder(folder):
    return fbjax.load(folder)


def test_it_keeps_the_sorters_pointers_and_is_right_on_every_input(adder):
    assert adder.trained_length == 5
    assert adder.count_mistakes() == {"mova": 0, "movb": 0, "add": 0, "controller": 0}
    sorter = fbjax.load("sorter")
    for name in ("mova", "movb"):
        chex.assert_trees_all_equal(adder.modules[name], sorter.modules[name])


def test_it_adds_as_python_does(adder):
    draw = random.Random(0)
    for _ in range(1000):
        a, b = (draw.randrange(10 ** draw.randint(1, 100)) for _ in range(2))
        assert adder.add(a, b) == a + b


@pytest.mark.parametrize("digits", [0, 1, 7, 8, 16, 100, 4000])
def test_a_carry_runs_the_whole_way(adder, digits):
    nines = 10**digits - 1
    for a, b in ((nines, 1), (1, nines), (nines, nines), (0, nines)):
        assert adder.add(a, b) == a + b


def test_array_scalars_are_numbers(adder):
    assert adder.add(np.uint8(250), jax.numpy.array(10)) == 260


@pytest.mark.parametrize(
    ("operand", "message"),
    [
        *((x, "whole numbers") for x in (1.0, "12", True, None, [1], np.array([1]))),
        (-1, "negative"),
        pytest.param(-(10**5000), "negative", id="long and negative"),
        pytest.param(10**4000, "4,000 digits", id="long"),
    ],
)
def test_a_bad_operand_is_refused(adder, operand, message):
    for operands in ((operand, 1), (1, operand)):
        with pytest.raises(fbjax.DataError, match=message):
            adder.add(*operands)


@pytest.mark.parametrize("module", ["mova", "add", "controller"])
def test_the_answer_is_the_networks_own(adder, module):
    modules = jax.tree.map(np.array, adder.modules)
    modules[module].get("policy", modules[module])["output"]["kernel"] *= -1
    damaged = fbjax.Adder(addition_problem(None), 5, modules)
    assert [name for name, count in damaged.count_mistakes().items() if count] == [module]
    try:
        assert damaged.add(958, 67) != 1025
    except fbjax.NotHaltedError as error:
        assert "did not halt" in str(error)


def test_the_test_knows_a_wrong_sum():
    start = Board.of(np.array([8, 9, -1, -1]), np.array([7, -1, -1, -1]))
    for digits, right in (([5, 0, 1, -1], True), ([5, 0, -1, -1], False), ([5, 9, 1, -1], False)):
        assert addition_problem(None).solved(start, start._replace(upper=np.array(digits))) == right


def test_the_command_adds_and_traces(folder, capsys):
    predict.main([f"--model={folder}", "958", "67"])
    assert capsys.readouterr().out == "1025\n"
    predict.main([f"--model={folder}", "--json", "--trace", "5", "7"])
    printed = json.loads(capsys.readouterr().out)
    assert printed["output"] == 12
    assert [move["action"] for move in printed["trace"]] == ["add", "mova", "movb"] * 2 + ["EOP"]
    for inputs, message in ((["1"], "two numbers"), (["1", "2.5"], "whole numbers")):
        with pytest.raises(fbjax.FbjaxError, match=message):
            predict.main([f"--model={folder}", *inputs])


def test_pointers_of_another_design_are_refused(tmp_path):
    paper, key = sorting_problem(fbjax.Lessons()), jax.random.key(0)
    shapes = {x: jax.eval_shape(partial(paper.initial_params, x), key) for x in paper.modules}
    paper.model(paper, 2, jax.tree.map(lambda x: np.zeros(x.shape), shapes)).save(tmp_path / "old")
    settings = fbjax.AdderSettings(init_from=tmp_path / "old")
    with pytest.raises(fbjax.StorageError, match="mova does not fit"):
        fbjax.train_adder(settings, tmp_path / "run")
    assert not (tmp_path / "run").exists()
