"""ICC profiles, and the colours that they stand for by the formulas of the standards."""

import struct

import numpy as np

# Each primary's XYZ under D50, and the gamma.
SPACES = {
    "ProPhoto": ([[0.7977, 0.2880, 0], [0.1352, 0.7119, 0], [0.0313, 0.0001, 0.8249]], 1.75),
    "P3": ([[0.5151, 0.2412, -0.0011], [0.2920, 0.6922, 0.0419], [0.1571, 0.0666, 0.7841]], 2.25),
    "linear": ([[0.4361, 0.2225, 0.0139], [0.3851, 0.7169, 0.0971], [0.1431, 0.0606, 0.7141]], 1),
}
_WHITE = (0.9642, 1, 0.8249)


def _numbers(values):
    return np.round(np.multiply(values, 65536)).astype(">i4").tobytes()


def _profile(space, tags, kind=b"mntr", connection=b"XYZ "):
    tags = {b"wtpt": b"XYZ " + bytes(4) + _numbers(_WHITE), **tags}
    ends = 132 + 12 * len(tags) + np.cumsum([0, *map(len, tags.values())])
    table = (struct.pack(">4sII", k, at, len(tags[k])) for k, at in zip(tags, ends, strict=False))
    header = struct.pack(
        ">I4xI12s12x4s28x", ends[-1], 0x2100000, kind + space + connection, b"acsp"
    )
    header = (header + _numbers(_WHITE)).ljust(128, b"\0") + struct.pack(">I", len(tags))
    return header + b"".join([*table, *tags.values()])


def _curve(gamma):
    return struct.pack(">4s4xIH2x", b"curv", 1, round(256 * gamma))


def rgb(space):
    primaries, gamma = SPACES[space]
    tags = {b"%cTRC" % c: _curve(gamma) for c in b"rgb"}
    for colour, primary in zip(b"rgb", primaries, strict=True):
        tags[b"%cXYZ" % colour] = b"XYZ " + bytes(4) + _numbers(primary)
    return _profile(b"RGB ", tags)


def grey(space):
    return _profile(b"GRAY", {b"kTRC": _curve(SPACES[space][1])})


def black_ink_only():
    """For CMYK. The lightness falls evenly with K, and the other inks do nothing."""
    ramp, corners = bytes(range(256)), bytes([255, 128, 128, 0, 128, 128] * 8)
    table = b"mft1" + bytes(4) + bytes([4, 3, 2, 0]) + _numbers(np.eye(3)) + 4 * ramp + corners
    return _profile(b"CMYK", {b"A2B0": table + 3 * ramp}, b"prtr", b"Lab ")


def in_srgb(pixels, space):
    primaries, gamma = SPACES[space]
    light = ((pixels / 255) ** gamma @ primaries @ np.linalg.inv(SPACES["linear"][0])).clip(0, 1)
    return 255 * np.where(light < 0.0031308, 12.92 * light, 1.055 * light ** (1 / 2.4) - 0.055)
