import chex
import jax
import numpy as np
import pytest

import fbjax
from fbjax.feedback.baselines import build_network
from fbjax.feedback.cost import variable_shapes
from fbjax.feedback.network import State
from tests import plain_network

IMAGES = np.random.default_rng(0).normal(size=(4, 7, 6, 3)).astype(np.float32)
ZOOMS = (0.75, 1, 1.5)


def shaped(stack=1, modules=1, **options):
    widths = [3 + m for m in range(modules) for _ in range(stack)]
    strides = [2] + [1] * (len(widths) - 1)
    options = {"stem_widths": (2,), "iterations": 3} | options
    return fbjax.Architecture(widths=widths, strides=strides, stack=stack, **options)


def random_variables(network):
    """Away from the initial values, where a wrong scale or offset would not show."""
    random = np.random.default_rng(1)
    shapes = variable_shapes(network, 8)
    variables = jax.tree.map(lambda x: random.normal(0, 0.7, x.shape).astype(np.float32), shapes)
    return variables | {
        "batch_stats": jax.tree.map(lambda x: 0.5 + x * x, variables["batch_stats"])
    }


CASES = {
    "paper lstm": shaped(2, cell="lstm"),
    "paper gru, temporal skip": shaped(1, 2, cell="gru", skip=2, iterations=4),
    "paper rnn, stack 3, rolled": shaped(3, cell="rnn", iterations=5),
    "paper ligru, no shortcut": shaped(3, cell="ligru", residual=False, iterations=2),
    "light lstm, skip 1": shaped(2, gates="light", cell="lstm", skip=1),
    "light gru, remat": shaped(1, 2, gates="light", cell="gru", remat=True),
    "light rnn": shaped(2, gates="light", cell="rnn", residual=False),
    "light ligru, as shipped": shaped(
        3, gates="light", cell="ligru", views=True, zooms=ZOOMS, head_width=5, first_kernel=4
    ),
    "zooms alone, then a scan": shaped(1, 2, gates="light", zooms=(1.5, 0.6), skip=2, iterations=4),
    "resnet": shaped(2, 2, network="resnet"),
    "vgg": shaped(2, 2, network="vgg"),
}


@pytest.mark.parametrize("shape", CASES.values(), ids=CASES)
def test_outputs_and_gradients_match_the_plain_equations(shape):
    network, random = build_network(shape, 5), np.random.default_rng(2)
    variables = random_variables(network)
    weights = random.normal(size=(shape.answers, 4, 5))

    def loss(params):
        (logits, _), _ = network.apply(
            variables | {"params": params}, IMAGES, train=True, mutable="batch_stats"
        )
        return (logits * weights).sum(), logits

    def plain(params):
        if shape.network != "feedback":
            return plain_network.feedforward_logits(params, shape, IMAGES)
        return plain_network.feedback_logits(params, shape, IMAGES, shape.iterations)

    gradients, logits = jax.jit(jax.grad(loss, has_aux=True))(variables["params"])
    leaves, structure = jax.tree.flatten(jax.tree.map(np.float64, variables["params"]))
    expected = plain(structure.unflatten(leaves))
    np.testing.assert_allclose(logits, expected, atol=2e-4)
    for index, gradient in enumerate(jax.tree.leaves(gradients)):
        direction, moved = random.normal(size=gradient.shape), list(leaves)
        moved[index] = leaves[index] + 1e-7 * direction
        slope = ((plain(structure.unflatten(moved)) - expected) * weights).sum() / 1e-7
        assert (np.asarray(gradient) * direction).sum() == pytest.approx(slope, rel=5e-3, abs=2e-3)


@pytest.mark.parametrize("options", [{}, {"views": True, "zooms": (0.5, 1)}])
def test_steps_equal_the_scan_and_run_past_the_trained_count(options):
    network = build_network(shaped(1, 2, skip=2, **options), 5)
    variables = random_variables(network)
    scanned = jax.jit(lambda x: network.apply(variables, x, iterations=6).logits)(IMAGES)
    step = jax.jit(lambda state, t: network.apply(variables, state, t, False, method="step"))
    state = State((IMAGES,))
    for t in range(6):
        state, prediction = step(state, t)
        chex.assert_trees_all_close(prediction.logits, scanned[t], atol=1e-5)
    assert abs(scanned[5] - scanned[4]).max() > 1e-4


def test_an_iteration_alone_is_a_first_one_at_its_zoom_with_its_own_statistics():
    network = build_network(shaped(gates="light", zooms=ZOOMS), 5)
    variables = random_variables(network)
    (logits, _), new = jax.jit(
        lambda v: network.apply(v, IMAGES, True, 2, method="alone", mutable="batch_stats")
    )(variables)
    first = shaped(gates="light", zooms=ZOOMS[2:])
    expected = plain_network.feedback_logits(variables["params"], first, IMAGES, 1)
    np.testing.assert_allclose(logits, expected, atol=2e-4)
    before, after = (v["batch_stats"]["stem"]["layer0"]["norm"]["mean"] for v in (variables, new))
    assert (before != after).any(1).tolist() == [False, False, True]


def test_zooms_that_mean_the_same_are_equal():
    assert shaped(zooms=[1, 1, 1]) == shaped()
    assert shaped(zooms=(0.5, 1, 1, 2)).zooms == (0.5, 1)
    assert shaped(zooms=(2,), network="vgg").zooms == (1,)


def test_evaluation_converges_to_training_when_the_batch_repeats():
    """That needs the right statistics for every layer at every iteration."""
    network = build_network(shaped(1, 2), 5)
    variables = jax.jit(network.init)(jax.random.key(0), IMAGES)
    train = jax.jit(lambda v: network.apply(v, IMAGES, train=True, mutable="batch_stats"))
    for _ in range(200):
        prediction, new = train(variables)
        variables |= new
    chex.assert_trees_all_close(jax.jit(network.apply)(variables, IMAGES), prediction, atol=1e-3)


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"stack": 3}, "stack=3 does not divide"),
        ({"strides": (1,)}, "one entry for each layer"),
        ({"cell": "lsmt"}, "cell must be one of"),
        ({"iterations": 0}, "iterations must be at least 1"),
        ({"zooms": (1, float("nan"))}, "zooms must be"),
        ({"zooms": ()}, "zooms needs"),
        ({"gates": "light", "stack": 4}, "only a module's first layer"),
    ],
)
def test_an_impossible_architecture_is_named(options, cause):
    with pytest.raises(fbjax.SettingsError, match=cause):
        fbjax.Architecture(**options)
