"""Times the steps of `fbjax.train` beside a bare jitted loop, on cifar_fb16's network, as JSON.

python -m benchmarks.loop

A machine's speed drifts by more than the difference, so the two loops take their steps in turn.
"""

import functools
import itertools
import json
import tempfile
import time
from collections.abc import Callable, Iterator
from typing import Any
from unittest import mock

import jax
import numpy as np
import optax

import fbjax
from fbjax.cli.command import Command
from fbjax.cli.presets import preset_settings
from fbjax.cli.process import run
from fbjax.system import runtime
from fbjax.training import loop

_WARM_UP, _TIMED, _BATCH = 5, 80, 64  # One log and one checkpoint fall in the timed steps.
_OPTIMIZER = optax.sgd(0.01, momentum=0.9)


def _batch(step: int) -> tuple[np.ndarray, np.ndarray]:
    random = np.random.default_rng(step)
    images = random.standard_normal((_BATCH, 32, 32, 3), np.float32)
    return images, random.integers(100, size=_BATCH)


def _loss(logits: jax.Array, labels: jax.Array, iteration: int = 0) -> jax.Array:
    return optax.softmax_cross_entropy_with_integer_labels(logits, labels).mean()


def _bare_loop(network: fbjax.FeedbackNetwork) -> Iterator[None]:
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

    variables = jax.jit(network.init)(jax.random.key(0), _batch(0)[0])
    state = variables["params"], variables["batch_stats"], _OPTIMIZER.init(variables["params"])
    for number in itertools.count():
        state = jax.block_until_ready(step(state, _batch(number)))
        yield


def _turns(network: fbjax.FeedbackNetwork) -> np.ndarray:
    """[steps, 2]: when each of the bare loop's steps began and ended. The rest is fbjax's time."""
    bare, times, compile_step = _bare_loop(network), [], loop.compile_step

    def taking_turns(*arguments: Any) -> Callable[..., Any]:
        compiled = compile_step(*arguments)

        def step(*inputs: Any) -> Any:
            outputs = jax.block_until_ready(compiled(*inputs))
            started = time.perf_counter()
            next(bare)
            times.append((started, time.perf_counter()))
            return outputs

        return step

    options: dict[str, Any] = {"log_every": _TIMED, "checkpoint_every": _TIMED}
    steps, patch = _WARM_UP + _TIMED, mock.patch.object(loop, "compile_step", taking_turns)
    with tempfile.TemporaryDirectory() as folder, patch:
        fbjax.train(network, _batch, _loss, _OPTIMIZER, folder, steps=steps, **options)
    return np.array(times[_WARM_UP - 1 : steps])


def main(arguments: list[str]) -> None:
    """Runs the command."""
    Command(__doc__).parse(arguments)
    settings = preset_settings(fbjax.ClassifierSettings, "--preset=cifar_fb16")
    began, ended = _turns(fbjax.FeedbackNetwork(settings.architecture, classes=100)).T
    bare, train = (ended - began)[1:], began[1:] - ended[:-1]
    results = {
        "bare_seconds": bare.mean(),
        "train_seconds": train.mean(),
        "ratio": train.mean() / bare.mean(),
        "standard_error": (train - bare).std(ddof=1) / bare.mean() / len(bare) ** 0.5,
        "hardware": runtime.describe_devices(),
    }
    print(json.dumps(results, indent=1))


if __name__ == "__main__":
    run(main)
