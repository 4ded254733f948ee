"""Rounding a layer's kernel and its input to 8 bits, in the way of SmoothQuant (Xiao et al., 2023).

A few channels of a transformer are far wider than the rest. So each is scaled, and its row of the
kernel scaled back. No scale depends on the image, so no answer depends on its batch.
"""

from collections.abc import Mapping
from typing import NamedTuple

import numpy as np

_SMOOTHING, _HEADROOM = 0.6, 1.25
_FLOOR = 1.5  # Times the mean range. A channel that the sample left silent may not stay so.
_LARGEST_WEIGHT = 63  # Or a sum of two products would overflow on a CPU without VNNI.


# By layer, [3, channels]: the least, the most and the mean of its input.
Ranges = Mapping[str, np.ndarray]


class Quantised(NamedTuple):
    """y = uint8(x gain + offset) @ kernel * scales + bias."""

    gain: np.ndarray
    offset: np.ndarray
    kernel: np.ndarray
    scales: np.ndarray
    bias: np.ndarray


def quantise(kernel: np.ndarray, bias: np.ndarray, seen: np.ndarray) -> Quantised:
    """For a kernel [..., in, out]. A convolution's input keeps its zero, which is its padding."""
    low, high, mean = seen
    is_convolution, rows = kernel.ndim == 4, kernel.reshape(-1, *kernel.shape[-2:])
    spread, largest = high if is_convolution else high - low, abs(rows).max((0, 2))
    spread = np.maximum(spread, _FLOOR * spread.mean() + 1e-6)
    largest = np.maximum(largest, 0.1 * largest.mean() + 1e-12)
    gain = largest ** (1 - _SMOOTHING) / spread**_SMOOTHING
    gain *= 255 / (_HEADROOM * (gain * spread).max())
    offset = np.zeros_like(gain) if is_convolution else 127.5 - gain * (low + high) / 2
    scales = abs(scaled := rows / gain[:, None]).max((0, 1)) / _LARGEST_WEIGHT + np.float32(1e-12)
    rounded = np.round(scaled / scales)
    # The bias takes up the offset, and the mean of what rounding the kernel has changed.
    bias = bias + mean @ rows.sum(0) - (mean * gain + offset) @ rounded.sum(0) * scales
    return Quantised(gain, offset, rounded.astype(np.int8).reshape(kernel.shape), scales, bias)
