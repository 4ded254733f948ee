"""`train_classifier` with a user's own loss, optimiser or cell."""

import dataclasses

import chex
import jax
import jax.numpy as jnp
import numpy as np
import optax
import pytest

import fbjax
from fbjax.training.optimizers import build_optimizer
from tests import tiny

PLAIN = dataclasses.replace(tiny.settings(), optimization=fbjax.Optimization())


def cross_entropy(logits, labels, iteration):
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


def test_the_same_loss_and_optimizer_give_the_same_model_and_others_are_noticed(tiny_run, tmp_path):
    own = {"loss": cross_entropy, "optimizer": build_optimizer(tiny.settings().optimization, 60, 4)}
    fbjax.train_classifier(PLAIN, tiny.data(), tmp_path, **own)
    chex.assert_trees_all_close(*(fbjax.load(x).variables for x in (tmp_path, tiny_run)), atol=1e-3)
    for name, other in (("loss", None), ("optimizer", optax.adam(0.01))):
        with pytest.raises(fbjax.StorageError, match=f"another {name}"):
            fbjax.train_classifier(PLAIN, tiny.data(), tmp_path, **own | {name: other})
    with pytest.raises(fbjax.SettingsError, match="and not both"):
        fbjax.train_classifier(tiny.settings(), tiny.data(), tmp_path, **own)


def test_a_model_with_a_cell_of_ones_own_saves_and_loads(tmp_path, caplog):
    def leaky(gates, memory):
        return (memory[0] / 2 + jnp.tanh(gates.from_input + gates.from_hidden),)

    def network(update):
        return fbjax.FeedbackNetwork(
            PLAIN.architecture, 4, cell=fbjax.Cell(update, sigmoid_gates=0)
        )

    settings = tiny.settings(optimizer="adamw", learning_rate=0.02)
    settings = dataclasses.replace(settings, architecture=fbjax.Architecture())
    assert tiny.fit(tmp_path, settings, network=network(leaky))["top1"][-1] > 0.8
    model, images = fbjax.load(tmp_path, network=network(leaky)), tiny.images(4, 0)[0]
    logits = network(leaky).apply(model.variables, model.preprocess(images)).logits
    np.testing.assert_allclose(jax.nn.softmax(logits), model.probabilities(images), atol=1e-5)
    fbjax.load(tmp_path, network=network(lambda gates, memory: (gates.from_hidden,)))
    assert "answers differently" in caplog.text


def test_a_report_from_scratch_opens_with_the_iterations_and_the_curves(tiny_run):
    page = (tiny_run / "report.html").read_text("utf-8")
    order = ["Test top-1 by iteration", "Training loss", "How good is it?", "Confusion matrix"]
    assert sorted(order, key=page.index) == order
