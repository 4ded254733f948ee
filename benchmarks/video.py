"""Measures `watch` beside other ways to answer for every frame. Prints JSON.

python -m benchmarks.video --source=UCF11 --scenes=DIR [--subjects=DIR] [--workdir=runs/video]

UCF11 holds CLASS/SCENE/CLIP.avi. The first three scenes of each class train the model, and chose
the rule's settings. The next two are joined into streams. --scenes holds backgrounds, and
--subjects train/CLASS/ and test/CLASS/. That is $FBJAX_TEST_DATA/caltech by default.
"""

import collections
import itertools
import json
import os
import time
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import Any

import numpy as np

import fbjax
from benchmarks.video_streams import WIDE, Stream, joined, scene_and_subject, visit
from fbjax.cli.command import Command
from fbjax.cli.process import run
from fbjax.data.folder_tree import find_media, visible_entries
from fbjax.inference.early_exit.request import Request
from fbjax.photos.video.decoding import Video
from fbjax.system import runtime
from fbjax.system.errors import require

_TRAINING_SCENES, _CLIPS_OF_A_SCENE = 3, 4
_VISITORS, _VISITS, _EMPTY = 5, 15, "empty"  # Classes, and videos for each way of entering.


def _trained(source: Path, folder: Path) -> Any:
    settings = fbjax.PretrainedSettings()
    fbjax.train_classifier(settings, fbjax.load_folders(source, pretrained=settings), folder)
    return fbjax.load(folder)


def _on_clips(source: Path, folder: Path) -> tuple[Any, list[Stream]]:
    scenes = {x.name: visible_entries(x) for x in visible_entries(source)}
    for name, own in scenes.items():
        (folder / "clips" / name).mkdir(parents=True, exist_ok=True)
        for clip in (x for scene in own[:_TRAINING_SCENES] for x in find_media(scene)):
            if not (link := folder / "clips" / name / clip.name).exists():
                link.symlink_to(clip.absolute())
    streams = []
    for index in (_TRAINING_SCENES, _TRAINING_SCENES + 1):
        clips = [
            x for own in scenes.values() for x in [*find_media(own[index])][:_CLIPS_OF_A_SCENE]
        ]
        streams.append(joined(clips, folder / f"stream{index}.mp4", seed=index))
    return _trained(folder / "clips", folder / "actions"), streams


def _scores(streams: Sequence[Stream], names: Sequence, full: Sequence) -> dict[str, Any]:
    """A delay is the frames until the new class is named, where the full model mostly names it."""
    right, delays = [], collections.defaultdict(list)
    for stream, own, best in zip(streams, names, full, strict=True):
        hits, easy = (np.equal(np.array(x, object), stream.truth) for x in (own, best))
        right += hits.tolist()
        for start, end in itertools.pairwise([*sorted(stream.cuts + stream.fades), len(hits)]):
            if easy[start:end].mean() > 0.5:
                kind = "cut" if start in stream.cuts else "fade"
                delays[kind].append(np.argmax([*hits[start:end], True]))
    return {"right": np.mean(right), **{f"{k}_delay": np.mean(x) for k, x in delays.items()}}


def _every_kth(streams: Sequence[Stream], names: Sequence, full: Sequence, k: int) -> dict:
    """The mean over the k frames at which it could begin."""
    held = (
        [[x[max(i - (i - phase) % k, 0)] for i in range(len(x))] for x in names]
        for phase in range(k)
    )
    each = [_scores(streams, x, full) for x in held]
    return {key: np.mean([x[key] for x in each]) for key in each[0]}


def _streams(model: Any, streams: Sequence[Stream]) -> dict[str, Any]:
    def classify(path: Path, **options: Any) -> list[tuple]:
        found = model.classify((frame.pixels for frame in Video(path)), **options)
        return [*zip([x[0][0] for x in found.top], found.macs, found.names, strict=True)]

    def watch(path: Path, **options: Any) -> list[tuple]:
        return [(x.name, x.macs, x.name) for x in model.watch(path, **options)]

    ways = {
        "full": lambda path: classify(path, max_drop=0),
        "watch": lambda path: watch(path, unknown_rate=0),
        "watch_with_unknown": watch,
    }
    for each, count in itertools.product((model, model.for_request(Request())), (1, 4, 16)):
        each.probabilities(np.zeros((count, 8, 8, 3), np.uint8))  # Compiles.
    rows, seconds = collections.defaultdict(list), collections.Counter[str]()
    for stream, (way, answer) in itertools.product(streams, ways.items()):
        started = time.perf_counter()
        rows[way].append(answer(stream.path))
        seconds[way] += time.perf_counter() - started  # type: ignore[assignment]

    def column(way: str, index: int) -> list[list]:
        return [[row[index] for row in of_stream] for of_stream in rows[way]]

    full, frames = column("full", 0), sum(len(stream.truth) for stream in streams)
    sides = {
        way: _scores(streams, column(way, 0), full)
        | {"macs": np.concatenate(column(way, 1)).mean(), "ms": 1000 * seconds[way] / frames}
        for way in ways
    }
    sides["full_with_unknown"] = sides["full"] | _scores(streams, column("full", 2), full)
    k = int(sides["full"]["ms"] / sides["watch"]["ms"])  # Rounded in its favour.
    sides["kth"] = _every_kth(streams, full, full, k) | {"k": k, "macs": sides["full"]["macs"] / k}
    first = streams[0]
    timeline = {way: column(way, 0)[0] for way in ("full", "watch")}
    timeline |= {"truth": first.truth, "looks": [x > model.macs[0] for x in column("watch", 1)[0]]}
    return {
        "frames": frames,
        "joins": sum(len(stream.cuts + stream.fades) for stream in streams),
        "sides": sides,
        "precision": model.for_request(Request()).precision,
        "work_ratio": sides["full"]["macs"] / sides["watch"]["macs"],
        "time_ratio": sides["full"]["ms"] / sides["watch"]["ms"],
        "timeline": {key: x[:400] for key, x in timeline.items()},
    }


def _on_visitors(classes: Sequence[Path], scenes: Iterator[Path], folder: Path) -> Any:
    """It trains on subjects pasted anywhere, each in a scene of its own, and on empty scenes."""
    random, photos = np.random.RandomState(0), [x for own in classes for x in find_media(own)]
    for index, photo in enumerate([*photos, *photos[: 2 * len(photos) // len(classes)]]):
        frame, subject = scene_and_subject(next(scenes), photo)
        name = photo.parent.name if index < len(photos) else _EMPTY
        if name != _EMPTY:
            frame.paste(subject, tuple(random.randint(np.subtract(WIDE, subject.size))))
        (folder / "frames" / name).mkdir(parents=True, exist_ok=True)
        frame.save(folder / "frames" / name / f"{index}.jpg", quality=92)
    return _trained(folder / "frames", folder / "visitors")


def _visits(subjects: Path, backgrounds: Path, folder: Path) -> dict[str, Any]:
    classes = visible_entries(subjects / "train")
    classes = classes[:: -(-len(classes) // _VISITORS)]
    model = _on_visitors(classes, scenes := find_media(backgrounds), folder)
    tests = zip(*(find_media(subjects / "test" / x.name) for x in classes), strict=False)
    photos, found = [*itertools.chain(*tests)][:_VISITS], {"closer": model.pixels.looks_closer}
    for way, (entering, stay) in {"half_a_second": (1, 5), "sliding": (10, 20)}.items():
        rows = []
        for seed, photo in enumerate(photos):
            path = folder / "visit.mp4"
            came, left = visit(next(scenes), photo, path, seed, entering, stay)
            seen, name = list(model.watch(path)), photo.parent.name
            named = np.array([x.name == name for x in seen])
            is_clear = np.array([x.name in (None, _EMPTY) for x in seen])
            first_four = [x.pixels for x in itertools.islice(Video(path), came, came + 4)]
            alone = model.classify(first_four, max_drop=0)
            rows.append(
                {
                    "named_within_4": named[came : came + 4].any(),
                    "full_named_within_4": name in alone.names,
                    "let_go_within_5": is_clear[left + 4 :].all(),
                    "clear_before": is_clear[: came - entering].all(),
                    "looks": sum(x.macs > model.macs[0] for x in seen),
                    "frames": len(seen),
                }
            )
        found[way] = {key: int(sum(row[key] for row in rows)) for key in rows[0]}
        found[way]["visits"] = len(rows)
    return found


def main(arguments: list[str]) -> None:
    """Runs the command."""
    command = Command(__doc__)
    command.flag("source", str, "", "The clips.")
    command.flag("scenes", str, "", "200 or more photos, as backgrounds.")
    command.flag("subjects", str, "", "Photos of what enters them.")
    command.flag("workdir", str, "runs/video", "Keeps the models and the streams.")
    command.parse(arguments)
    values, folder = command.values, Path(command.values.workdir)
    require(values.source and values.scenes, "Give --source and --scenes.")
    subjects = Path(values.subjects or Path(os.environ.get("FBJAX_TEST_DATA", ""), "caltech"))
    require((subjects / "test").is_dir(), f"{subjects} has no test folder. Give --subjects.")
    model, streams = _on_clips(Path(values.source), folder)
    found = _streams(model, streams)
    found["visits"] = _visits(subjects, Path(values.scenes), folder)
    print(json.dumps(found | {"hardware": runtime.describe_devices()}, default=np.generic.item))


if __name__ == "__main__":
    run(main)
