import jax
import numpy as np
import pytest
from scipy.special import expit

from fbjax.networks.layers.lstm import SequenceLSTM


@pytest.mark.parametrize("reverse", [False, True])
def test_equals_the_lstm_equations(reverse):
    xs, lstm = np.random.default_rng(0).normal(size=(5, 3)), SequenceLSTM(4, reverse)
    variables = lstm.init(jax.random.key(0), xs)
    weights, h, c, expected = jax.device_get(variables["params"]), np.zeros(4), 0, np.zeros((5, 4))
    for t in range(5)[:: -1 if reverse else 1]:
        total = xs[t] @ weights["input"]["kernel"] + weights["input"]["bias"]
        i, f, g, o = (total + h @ weights["recurrent"]).reshape(4, 4)
        c = expit(f + 1) * c + expit(i) * np.tanh(g)
        expected[t] = h = expit(o) * np.tanh(c)
    state, outputs = lstm.apply(variables, xs)
    np.testing.assert_allclose(outputs, expected, atol=1e-5)
    np.testing.assert_allclose(state, (h, c), atol=1e-5)
