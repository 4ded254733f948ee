"""Teaching a problem of one's own: turning a dial with five marks to zero."""

import shutil

import chex
import flax.linen as nn
import jax.numpy as jnp
import numpy as np
import pytest

import fbjax
from tests.dial import DIALS, UP, dial, down, settings, teach


def steps_to_zero(folder, problem):
    run = fbjax.load(folder, problem=problem).agent.run(DIALS, 6)
    assert run.results().argmax(-1).tolist() == [0] * 5
    return (run.steps - 1).tolist()


@pytest.fixture(scope="module")
def taught(tmp_path_factory):
    folder = tmp_path_factory.mktemp("dial") / "run"
    results = teach(settings(), dial(down(exact=None), name="dial"), folder)
    assert results["converged"]
    return folder


def test_it_learns_the_references_way_and_makes_a_report(taught, tmp_path):
    assert steps_to_zero(taught, dial(name="dial")) == [0, 1, 2, 3, 4]
    fbjax.write_report(tmp_path / "page.html", [taught])
    assert "Exactly right" in (tmp_path / "page.html").read_text("utf-8")


@pytest.mark.parametrize("regime", ["staged", "monolithic"])
def test_the_other_regimes_learn_it_too(regime, tmp_path):
    assert teach(settings(regime=regime), dial(), tmp_path)["converged"]
    assert steps_to_zero(tmp_path, dial()) == [0, 1, 2, 3, 4]


class Masked(nn.Module):
    """It may never turn up, and it has a layer with the name of the optional method."""

    def setup(self):
        self.embed, self.dense = nn.Embed(3, 2), nn.Dense(3)

    def __call__(self, dial, previous):
        return self.dense(jnp.append(dial, self.embed(previous))).at[UP].set(-jnp.inf)


class Remembering(nn.Module):
    @nn.compact
    def __call__(self, memory, dial):
        memory, output = nn.GRUCell(8)(memory, dial)
        return memory, nn.Dense(3)(output)


@pytest.mark.parametrize(
    ("controller", "teacher"),
    [
        ({"network": Masked()}, {}),
        ({"network": Masked()}, {"reference": None}),
        ({"network": Remembering(), "memory": np.zeros(8, np.float32)}, {}),
    ],
    ids=["masked", "masked, by reward", "recurrent"],
)
def test_other_controllers_learn(controller, teacher, tmp_path):
    turn = fbjax.Operator(lambda x: jnp.roll(x, -1))
    problem = dial(turn, controller=fbjax.LearnedController(**controller), **teacher)
    assert teach(settings(), problem, tmp_path)["converged"]
    assert steps_to_zero(tmp_path, problem) == [0, 1, 2, 3, 4]


def test_converging_without_solving_draws_a_warning(tmp_path, caplog):
    teach(settings(), dial(step_limit=lambda room: 1), tmp_path)
    assert "halting step" in caplog.text


def test_a_reward_finds_a_shorter_way_than_the_reference(taught, tmp_path):
    own = settings(from_reward=True, init_from=taught, modules=["controller"], settle_steps=300)
    results = teach(own, dial(), tmp_path)
    assert steps_to_zero(tmp_path, dial()) == [0, 1, 2, 2, 1]
    assert results["steps_by_length"]["2"] == pytest.approx(2.2, abs=0.1)
    assert results["reference_steps_by_length"]["2"] == pytest.approx(3, abs=0.1)


def test_a_stopped_run_resumes_exactly(taught, tmp_path):
    resumed, problem = (
        shutil.copytree(taught, tmp_path / "run"),
        dial(down(exact=None), name="dial"),
    )
    shutil.rmtree(max((resumed / "checkpoints").iterdir(), key=lambda path: int(path.name)))
    shutil.rmtree(resumed / "model")
    (resumed / "results.json").unlink()
    teach(settings(), problem, resumed)
    chex.assert_trees_all_equal(
        *(fbjax.load(x, problem=problem).modules for x in (resumed, taught))
    )


def test_a_folder_refuses_another_problem(taught):
    with pytest.raises(fbjax.SettingsError, match="problem="):
        fbjax.load(taught)
    with pytest.raises(fbjax.SettingsError, match="trained on 'dial', not 'lock'"):
        fbjax.load(taught, problem=dial(name="lock"))
    with pytest.raises(fbjax.SettingsError, match="is a sorter"):
        fbjax.load("sorter", problem=dial())
    with pytest.raises(fbjax.StorageError, match="problem is dial, not lock"):
        teach(settings(), dial(name="lock"), taught)
    with pytest.raises(fbjax.StorageError, match="teacher is reference, not reward"):
        teach(settings(), dial(name="dial", reference=None), taught)
    reordered = dial(name="dial", operators=dict(reversed(dial().operators.items())))
    with pytest.raises(fbjax.SettingsError, match="down, up, in that order"):
        fbjax.load(taught, problem=reordered)
    with pytest.raises(fbjax.StorageError, match="operators is"):
        teach(settings(), reordered, taught)
    other = down(examples=(DIALS, np.arange(5)))
    with pytest.raises(fbjax.StorageError, match="checksum of the examples"):
        teach(settings(), dial(other, name="dial"), taught)


@pytest.mark.parametrize("output", ["bits", "real"])
def test_an_operator_learns_other_outputs_under_an_ordinary_controller(output, tmp_path):
    table = DIALS, np.roll(DIALS, -1, axis=1)
    operator = down(examples=table, cases=table, output=output, update=lambda _, y: y.round())
    controller = fbjax.Controller(lambda _, dial: ((), jnp.array([0.5, 0, dial[0]])))
    problem = dial(operator, controller=controller, reference=None)
    assert teach(settings(), problem, tmp_path)["mistakes"] == {"down": 0}
    assert steps_to_zero(tmp_path, problem) == [0, 1, 2, 3, 4]
