import dataclasses

import flax.linen as nn
import jax
import jax.numpy as jnp
import numpy as np
import pytest

import fbjax
from fbjax.classification.train.trainer import Classification
from fbjax.networks import custom
from tests import tiny


class Attentive(nn.Module):
    """Attends over patches again and again. It has dropout, and no batch statistics."""

    classes: int
    iterations: int = 3
    width: int = 8
    dropout: float = 0.1

    @nn.compact
    def __call__(self, carry, images, iteration, train):
        if carry is None:
            patches = nn.Conv(self.width, (4, 4), 4, name="patches")(images)
            place = self.param("place", nn.initializers.normal(), (1, 2, 2, self.width))
            carry = {"tokens": (patches + place).reshape(-1, 4, self.width)}
        x = carry["tokens"]
        attention = nn.MultiHeadAttention(2, dropout_rate=self.dropout, name="attention")
        x = x + attention(nn.LayerNorm(name="norm")(x), deterministic=not train)
        pooled = nn.Dropout(self.dropout)(nn.gelu(x).mean(1), deterministic=not train)
        return {"tokens": x}, nn.Dense(self.classes, name="head")(pooled)


class Pyramid(nn.Module):
    """Written with `setup` and a module as an attribute. Its carry shrinks at every step."""

    module: nn.Module
    iterations: int = 2

    def setup(self):
        self.convs = [nn.Conv(6, (3, 3), 2) for _ in range(self.iterations)]
        self.norms = [nn.BatchNorm(momentum=0.8) for _ in range(self.iterations)]
        self.gain = self.variable("frozen", "gain", lambda: jnp.full(6, 1.5))
        self.mask = self.variable("frozen", "mask", lambda: jnp.full(6, -jnp.inf))

    def __call__(self, carry, images, iteration, train):
        x = self.convs[iteration](images if carry is None else carry)
        x = nn.relu(self.norms[iteration](x, use_running_average=not train))
        x = jnp.maximum(x * self.gain.value.at[0].set(1), self.mask.value)
        return x, self.module(x.mean((1, 2)))


def train(folder, network, data=None, **changes):
    recipe = {"optimizer": "muon", "learning_rate": 0.02, "adam_rate": 0.04, "schedule": "linear"}
    settings = tiny.settings(**recipe, steps=120, checkpoint_every=60, **changes)
    settings = dataclasses.replace(settings, architecture=fbjax.Architecture())
    return fbjax.train_classifier(settings, data or tiny.data(), folder, network=network)


def test_every_iteration_and_step_draws_its_own_random_numbers():
    drawn = []

    class Noisy(nn.Module):
        iterations: int = 2

        @nn.compact
        def __call__(self, carry, images, iteration, train):
            for stream in ("dropout", "noise") if train and not self.is_initializing() else ():
                jax.debug.callback(drawn.append, jax.random.uniform(self.make_rng(stream)))
            return None, nn.Dense(4)(images.mean((1, 2)))

    task = Classification(tiny.settings(), tiny.data(), Noisy())
    state, batch = task.initial_state(jax.random.key(0)), next(task.batches(0))
    for step in range(2):
        jax.jit(task.train_step, static_argnums=0)(range(2), state, batch, jax.random.key(step))
    jax.effects_barrier()
    assert len(set(map(float, drawn))) == 8


@pytest.mark.parametrize("model", ["cifar100", "sorter"])
def test_a_built_in_model_takes_no_network(model):
    with pytest.raises(fbjax.SettingsError, match="`network`"):
        fbjax.load(model, network=Attentive(100))


@pytest.mark.parametrize(
    ("step", "cause"),
    [
        (lambda x, logits: logits, "must return a pair"),
        (lambda x, logits: (logits, x), "logits of shape"),
        (lambda x, logits: ({"count": 1}, logits), r"carry\['count'\] has shape \[\]"),
        (lambda x, logits: (x.mean(0, keepdims=True), logits), "first axis must be the batch"),
    ],
)
def test_a_network_that_breaks_the_protocol_is_told_how(tmp_path, step, cause):
    class Broken(nn.Module):
        iterations: int = 2

        @nn.compact
        def __call__(self, carry, images, iteration, train):
            return step(images, nn.Dense(4)(images.mean((1, 2))))

    with pytest.raises(fbjax.SettingsError, match=cause):
        train(tmp_path, Broken())


def test_nested_attributes_tell_runs_apart_and_addresses_do_not():
    class Nested(Pyramid):
        options: tuple = ()

    network = Nested(nn.Dense(4), np.int64(2), ({"rate": np.float32(0.5)}, lambda x: x))
    described = custom.describe(custom.from_module(network, 4), 8)
    assert described["network.module.features"] == "4"
    assert described["network.options.0.rate"] == "0.5" and "0x" not in str(described)


def test_sown_values_draw_a_warning_and_random_predictions_an_error(caplog):
    class Sowing(Attentive):
        def __call__(self, *inputs):
            self.sow("losses", "extra", jnp.zeros(()))
            return super().__call__(*inputs)

    class Random(Attentive):
        def __call__(self, carry, images, iteration, train):
            return super().__call__(carry, images, iteration, True)

    Classification(fbjax.ClassifierSettings(), tiny.data(), Sowing(4))
    assert "sows in 'losses'" in caplog.text
    with pytest.raises(fbjax.SettingsError, match="random numbers when `train` is False"):
        Classification(fbjax.ClassifierSettings(), tiny.data(), Random(4))


def test_an_ordinary_module_is_told_what_it_lacks(tmp_path):
    class Ordinary(nn.Dense):
        iterations: int = 1

    for network, cause in ((nn.Dense(4), "`iterations`"), (Ordinary(4), "must take")):
        with pytest.raises(fbjax.SettingsError, match=cause):
            train(tmp_path, network)


def test_the_curriculum_follows_its_iterations_and_an_architecture_draws_a_warning(caplog):
    settings = fbjax.ClassifierSettings(objective=fbjax.Objective(curriculum=6))
    Classification(settings, tiny.data(), Attentive(4, iterations=6))
    assert not caplog.text
    with pytest.raises(fbjax.SettingsError, match="after the network's 3 iterations"):
        Classification(settings, tiny.data(), Attentive(4))
    Classification(tiny.settings(), tiny.data(), Attentive(4))
    assert "widths has no effect on a custom network" in caplog.text
