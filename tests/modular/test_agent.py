import chex
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fbjax
from fbjax import Agent, Controller, Operator


def choosing(rule, actions):
    return Controller(lambda memory, x: (memory, jax.nn.one_hot(rule(x), actions)))


COLLATZ = Agent(
    {"halve": Operator(lambda n: n // 2), "triple": Operator(lambda n: 3 * n + 1)},
    choosing(lambda n: jnp.where(n == 1, 2, n % 2), 3),
)


class TestLoop(chex.TestCase):
    @chex.variants(with_jit=True, without_jit=True, with_device=True)
    def test_each_problem_in_a_batch_takes_its_own_steps(self):
        run = self.variant(lambda x: COLLATZ.run(x, 120, record=lambda n: n))(np.array([1, 6, 27]))
        assert run.steps.tolist() == [1, 9, 112]  # 27 is known to take 111, and one more halts.
        assert run.records[1, :8].tolist() == [3, 10, 5, 16, 8, 4, 2, 1]
        assert [COLLATZ.actions[a] for a in run.actions[1, :2]] == ["halve", "triple"]
        assert run.results().tolist() == [1, 1, 1]


def test_other_problems_and_limits_are_not_traced_again():
    chex.clear_trace_counter()
    digest = chex.assert_max_traces(lambda n: n, n=2)  # Once for `run`, and once for `solve`.
    agent = Agent(COLLATZ.operators, Controller(COLLATZ.controller.policy, digest))
    for start, limit in ((6, 20), (7, 30), (9, 40)):
        assert agent.solve(jnp.int32(start), limit) == 1
        assert agent.run(jnp.array([start, 4]), 40).results().tolist() == [1, 1]


@pytest.mark.parametrize("action", [jnp.array([0, 1]), jnp.float32(0)])
def test_an_action_must_be_one_whole_number(action):
    with pytest.raises(AssertionError, match="Chex"):
        COLLATZ.apply(action, jnp.int32(4))


def test_an_agent_that_does_not_halt_has_no_result():
    run = COLLATZ.run(jnp.array([6, 27]), 20)
    assert run.halted.tolist() == [True, False]
    with pytest.raises(fbjax.NotHaltedError, match="20 steps on 1 of 2"):
        run.results()


def test_an_inner_agent_that_does_not_halt_stops_the_outer_one():
    outer = Agent({"descend": COLLATZ.as_operator(20)}, choosing(lambda n: jnp.int32(n <= 300), 2))
    # 703 has passed below 300 by no step up to 20, and 1024 reaches 1.
    assert outer.run(jnp.array([1024, 703]), 50).halted.tolist() == [True, False]


def test_the_shipped_sorter_works_inside_an_agent_that_sorts_rows():
    rows = np.random.default_rng(0).integers(0, 10, (2, 3, 5))
    sort_row = fbjax.load("sorter").agent.as_operator(
        30,
        select=lambda r: fbjax.Tape.of(jnp.append(r["rows"][r["at"]], -1)),
        update=lambda r, tape: {
            "rows": r["rows"].at[r["at"]].set(tape.read()[0][:-1]),
            "at": r["at"] + 1,
        },
    )
    outer = Agent({"sort_row": sort_row}, choosing(lambda r: jnp.int32(r["at"] == 3), 2))
    result = outer.run({"rows": rows, "at": np.zeros(2, int)}, 4).results()
    np.testing.assert_array_equal(result["rows"], np.sort(rows))


def test_a_policy_with_the_wrong_number_of_scores_is_refused():
    with pytest.raises(fbjax.SettingsError, match="halve, triple, EOP"):
        Agent(COLLATZ.operators, choosing(lambda n: 0, 2)).run(jnp.array([3]), 5)


def test_a_batch_shares_one_copy_of_an_operators_weights():
    weights = jnp.ones((7, 7))
    agent = Agent(
        {"mix": Operator(lambda x: x @ weights)}, choosing(lambda x: jnp.int32(x[0] > 9), 2)
    )
    program = str(jax.make_jaxpr(lambda x: agent.run(x, 3))(jnp.ones((5, 7))))
    assert "[7,7]" in program and "[5,7,7]" not in program


def test_a_failed_operator_is_named_even_at_the_last_step():
    operators = dict(
        COLLATZ.operators, triple=Operator(lambda n: 3 * n + 1, succeeded=lambda n: n < 99)
    )
    run = Agent(operators, COLLATZ.controller).run(jnp.array([4, 82, 2**20]), 2)
    assert run.failed.tolist() == [False, True, False]
    with pytest.raises(
        fbjax.NotHaltedError, match=r"1 of 3 problems: first 'triple', at step 2.* on 2 of 3"
    ):
        run.results()


def test_solve_gives_one_result_or_says_why_there_is_none():
    assert COLLATZ.solve(jnp.array(27), 112) == 1
    with pytest.raises(fbjax.NotHaltedError, match="within 111 steps"):
        COLLATZ.solve(jnp.array(27), 111)
    triple = Operator(lambda n: 3 * n + 1, succeeded=lambda n: n < 99)
    with pytest.raises(fbjax.NotHaltedError, match="'triple' failed at step 2"):
        Agent(dict(COLLATZ.operators, triple=triple), COLLATZ.controller).solve(jnp.array(82), 2)


def test_a_trace_names_each_action_and_nests_an_inner_agents():
    outer = Agent({"descend": COLLATZ.as_operator(20)}, choosing(lambda n: jnp.int32(n == 1), 2))
    inner = [("halve", 2, []), ("halve", 1, []), ("EOP", 1, [])]
    assert outer.trace(4, 9) == [("descend", 1, inner), ("EOP", 1, [])]
    assert COLLATZ.trace(4, 2) == inner[:2]
