import flax.linen as nn
import jax
import numpy as np
import pytest

import fbjax
from fbjax.networks.layers.batch_norm import IterationBatchNorm
from fbjax.training.batch_statistics import fresh_statistics
from tests import tiny


class Layers(nn.Module):
    @nn.compact
    def __call__(self, x):
        x = nn.BatchNorm(True, epsilon=0, name="frozen")(x)
        return nn.BatchNorm(False, name="flax")(x) + IterationBatchNorm(2, name="ours")(x, 1, True)


def test_each_running_average_becomes_the_mean_over_the_batches():
    batches = np.random.RandomState(0).normal(5, 3, (4, 16, 2)).astype(np.float32)
    variables = jax.device_get(Layers().init(jax.random.key(0), batches[0]))

    def updated(statistics, index):
        given = variables | {"batch_stats": statistics}
        _, new = Layers().apply(given, batches[index], mutable="batch_stats")
        return jax.device_get(new["batch_stats"])

    fresh = fresh_statistics(variables["batch_stats"], updated, 4)
    mean, variance = batches.mean((0, 1)), batches.var(1).mean(0)
    np.testing.assert_allclose(
        [fresh["flax"]["mean"], fresh["flax"]["var"]], [mean, variance], 1e-3
    )
    np.testing.assert_allclose(fresh["ours"]["mean"], [[0, 0], mean], 1e-3)
    np.testing.assert_allclose(fresh["ours"]["variance"], [[1, 1], variance], 1e-3)
    assert fresh["frozen"]["mean"].tolist() == [0, 0]


class Normalized(nn.Module):
    classes: int = 4
    iterations: int = 1

    @nn.compact
    def __call__(self, carry, images, iteration, train):
        return None, nn.Dense(4)(nn.BatchNorm(not train, name="norm")(images.mean((1, 2)) + 50))


def test_a_short_run_ends_with_statistics_that_fit_it(tmp_path):
    settings = fbjax.ClassifierSettings(steps=30, batch_size=32)
    results = tiny.fit(tmp_path, settings, network=Normalized())
    statistics = fbjax.load(tmp_path, network=Normalized()).variables["batch_stats"]["norm"]
    assert statistics["mean"] == pytest.approx([50] * 3, abs=0.2)  # The running one is at 13.
    assert results["top1"][0] > 0.7
