"""Constructed videos whose right answer is known for every frame."""

import itertools
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path
from typing import NamedTuple

import av
import numpy as np
from PIL import Image, ImageOps

from fbjax.photos.video.decoding import Video

FPS, SIZE, WIDE = 10, (320, 240), (640, 360)
_LONGEST_CLIP = 10  # Seconds.
_SUBJECT_SHARE, _NOISE = 0.05, 6


class Stream(NamedTuple):
    """A file, each frame's class, and the frames at which a cut or a fade changes that."""

    path: Path
    truth: list[str]
    cuts: list[int]
    fades: list[int]


def write_video(path: Path, frames: Iterable[np.ndarray], size: tuple[int, int] = SIZE) -> None:
    """As H.264."""
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", FPS, {"crf": "18", "threads": "1"})
        stream.width, stream.height = size
        for pixels in frames:
            container.mux(stream.encode(av.VideoFrame.from_ndarray(pixels, "rgb24")))
        container.mux(stream.encode())


def _resampled(clip: Path) -> list[np.ndarray]:
    frames = list[np.ndarray]()
    for seconds, pixels in Video(clip):
        if len(frames) / FPS <= seconds < _LONGEST_CLIP:
            frames.append(np.asarray(Image.fromarray(pixels).resize(SIZE)))
    return frames


def class_of(clip: Path) -> str:
    """UCF11 keeps a clip as CLASS/SCENE/CLIP."""
    return clip.parents[1].name


def joined(clips: Sequence[Path], path: Path, seed: int) -> Stream:
    """The clips in a random order that changes class at each join, by a cut and a fade in turn.

    A fade lasts a second, and its frames have the class that shows the more.
    """
    random, stream = np.random.RandomState(seed), Stream(path, [], [], [])
    order = list(clips)
    while any(class_of(x) == class_of(y) for x, y in itertools.pairwise(order)):
        order = [clips[i] for i in random.permutation(len(clips))]

    def frames() -> Iterator[np.ndarray]:
        tail = list[np.ndarray]()
        for index, clip in enumerate(order):
            own, start = _resampled(clip), len(stream.truth) - len(tail) // 2
            for i, old in enumerate(tail):
                share = (i + 0.5) / FPS
                own[i] = np.round(share * own[i] + (1 - share) * old).astype(np.uint8)
            if index:
                (stream.fades if tail else stream.cuts).append(start)
            stream.truth[start:] = [class_of(clip)] * (len(own) - len(tail) // 2)
            tail = own[-FPS:] if index % 2 and index + 1 < len(order) else []
            yield from own[: len(own) - len(tail)]

    write_video(path, frames())
    return stream


def scene_and_subject(scene: Path, photo: Path) -> tuple[Image.Image, Image.Image]:
    """The photo is scaled to a twentieth of the frame's area."""
    subject = Image.open(photo).convert("RGB")
    scale = (_SUBJECT_SHARE * np.prod(WIDE) / np.prod(subject.size)) ** 0.5
    small = subject.resize((round(scale * subject.width), round(scale * subject.height)))
    return ImageOps.fit(Image.open(scene).convert("RGB"), WIDE), small


def visit(
    scene: Path, photo: Path, path: Path, seed: int, entering: int, stay: int
) -> tuple[int, int]:
    """A subject slides in at one side over `entering` frames, drifts for `stay`, and slides out.

    Returns:
      The first frame in which all of it shows, and the first after that in which none does.
    """
    random, (background, subject) = np.random.RandomState(seed), scene_and_subject(scene, photo)
    before = random.randint(2 * FPS, 5 * FPS)
    ramp = np.arange(1, entering) / entering
    shown = [*[0] * before, *ramp, *[1] * stay, *ramp[::-1], *[0] * FPS]
    top = random.randint(WIDE[1] - subject.height - len(shown) + before)

    def frames() -> Iterator[np.ndarray]:
        for index, share in enumerate(shown):
            frame, inside = background.copy(), round(share * subject.width)
            left = WIDE[0] - inside if seed % 2 else inside - subject.width
            frame.paste(subject, (left, top + index - before))
            noisy = np.asarray(frame) + random.normal(0, _NOISE, (*WIDE[::-1], 3))
            yield noisy.round().clip(0, 255).astype(np.uint8)

    write_video(path, frames(), WIDE)
    return before + len(ramp), len(shown) - FPS
