"""Times a step of `fbjax.train` beside a bare jitted loop, on cifar_fb16's network, as JSON.

python -m benchmarks.loop
"""

import functools
import json
import statistics
import tempfile
import time
from collections.abc import Callable
from typing import Any

import jax
import numpy as np
import optax

import fbjax
from fbjax.cli.command import Command
from fbjax.cli.presets import preset_settings
from fbjax.cli.process import run
from fbjax.system import runtime

_STEPS, _TIMED, _TURNS, _BATCH = 45, range(10, 40), 2, 64
_OPTIMIZER = optax.sgd(0.01, momentum=0.9)
Batches = Callable[[int], tuple[np.ndarray, np.ndarray]]


def _loss(logits: jax.Array, labels: jax.Array, iteration: int = 0) -> jax.Array:
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


def _bare_loop(network: fbjax.FeedbackNetwork, batches: Batches) -> None:
    def loss(params: Any, statistics: Any, images: jax.Array, labels: jax.Array) -> Any:
        variables = {"params": params, "batch_stats": statistics}
        found: Any = network.apply(variables, images, train=True, mutable="batch_stats")
        return sum(_loss(logits, labels) for logits in found[0].logits), found[1]["batch_stats"]

    # With fbjax's compiler options, which would otherwise hide what its loop costs.
    @functools.partial(runtime.tuned_jit, donate_argnums=0)
    def step(state: Any, batch: Any) -> Any:
        params, statistics, moments = state
        gradients, statistics = jax.grad(loss, has_aux=True)(params, statistics, *batch)
        updates, moments = _OPTIMIZER.update(gradients, moments)
        return optax.apply_updates(params, updates), statistics, moments

    variables = jax.jit(network.init)(jax.random.key(0), batches(0)[0])
    state = variables["params"], variables["batch_stats"], _OPTIMIZER.init(variables["params"])
    for number in range(_STEPS):
        state = jax.block_until_ready(step(state, batches(number)))


def _train(network: fbjax.FeedbackNetwork, batches: Batches) -> None:
    """A checkpoint falls among the timed steps, which is far more often than by default."""
    with tempfile.TemporaryDirectory() as folder:
        fbjax.train(network, batches, _loss, _OPTIMIZER, folder, steps=_STEPS, checkpoint_every=25)


def _seconds_a_step(loop: Callable[[Batches], None]) -> float:
    """From when the loop first asks for each batch, since it cannot run far ahead of its steps."""
    asked: dict[int, float] = {}

    def batches(step: int) -> tuple[np.ndarray, np.ndarray]:
        asked.setdefault(step, time.perf_counter())
        random = np.random.default_rng(step)
        images = random.standard_normal((_BATCH, 32, 32, 3), np.float32)
        return images, random.integers(100, size=_BATCH)

    loop(batches)
    return (asked[_TIMED.stop] - asked[_TIMED.start]) / len(_TIMED)


def main(arguments: list[str]) -> None:
    """Runs the command."""
    Command(__doc__).parse(arguments)
    settings = preset_settings(fbjax.ClassifierSettings, "--preset=cifar_fb16")
    network = fbjax.FeedbackNetwork(settings.architecture, classes=100)
    seconds: dict[str, list[float]] = {"bare": [], "train": []}
    for _ in range(_TURNS):
        for name, loop in {"bare": _bare_loop, "train": _train}.items():
            seconds[name].append(_seconds_a_step(functools.partial(loop, network)))
    ratio = statistics.median(seconds["train"]) / statistics.median(seconds["bare"])
    print(json.dumps({**seconds, "ratio": ratio, "hardware": runtime.describe_devices()}, indent=1))


if __name__ == "__main__":
    run(main)
