"""Writing small videos."""

import fractions

import av
import numpy as np

from tests import scenes

_OPTIONS = {name: {"crf": "12"} for name in ("libx264", "libx265", "libvpx-vp9")}
_OPTIONS["libx265"]["x265-params"] = "log-level=0"


def write(path, frames, codec="libx264", rate=10, times=None, prepare=None, options=None, sound=0):
    """`times` are in milliseconds. `prepare` may change the stream."""
    frames = list(frames)
    path.parent.mkdir(parents=True, exist_ok=True)
    with path.open("wb") as file, av.open(file, "w", options=options) as container:
        stream = container.add_stream(codec, rate, _OPTIONS.get(codec))
        encoder = stream.codec_context
        encoder.height, encoder.width = frames[0].shape[:2]
        encoder.pix_fmt = "yuvj420p" if codec == "mjpeg" else "yuv420p"
        encoder.bit_rate = 0 if codec.startswith("libx") else 2_000_000
        if times:
            encoder.time_base = fractions.Fraction(1, 1000)
        if prepare:
            prepare(stream)
        container.mux(_silence(container, sound) if sound else [])
        for index, pixels in enumerate(frames):
            frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(pixels), "rgb24")
            if times:
                frame.pts, frame.time_base = times[index], fractions.Fraction(1, 1000)
            container.mux(stream.encode(frame))
        container.mux(stream.encode())
    return path


def _silence(container, seconds):
    stream = container.add_stream("aac", 8000, layout="mono")
    frame = av.AudioFrame.from_ndarray(np.zeros((1, 8000 * seconds), "f"), "fltp", "mono")
    frame.sample_rate, frame.pts = 8000, 0
    return [*stream.encode(frame), *stream.encode()]


def write_sound(path):
    with av.open(str(path), "w") as container:
        container.mux(_silence(container, 1))
    return path


def flat(colour, count=1, size=(64, 48)):
    return [np.full((*size[::-1], 3), colour, np.uint8)] * count


def panning(seed, count, size=(64, 48), tint=0):
    """A camera that sweeps over a picture, so that no two frames are near-copies."""
    wide = np.asarray(scenes.picture(seed, (size[0] + 4 * count, size[1])))
    wide = (wide // 4 + np.uint8(tint)) if np.any(tint) else wide
    return [wide[:, 4 * i : 4 * i + size[0]] for i in range(count)]
