"""What an export's predict.py does. It is copied into the export, and runs without JAX."""

import io
import itertools
import math
import os
import sys
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import BinaryIO

from fbjax.data.folder_tree import expand_folders
from fbjax.data.framing import Framing
from fbjax.data.photo import read_photo
from fbjax.data.read_ahead import readable
from fbjax.deploy.onnx_runtime import OnnxRuntime
from fbjax.inference.answers import Answers, answer_in_parts, in_words
from fbjax.inference.early_exit.rules import Policy
from fbjax.inference.taxonomy import Taxonomy
from fbjax.photos.video.frame_sources import FPS, Source, each_frame
from fbjax.photos.video.sightings import Sighting, watch_frames
from fbjax.photos.video.watching import MAX_AGE
from fbjax.storage.migrations import restore_taxonomy
from fbjax.system.errors import FbjaxError, printable

_USAGE = """Usage: python predict.py IMAGE_OR_FOLDER...

Each line of output is a file, a confidence and an answer, with tabs between them."""


class Exported:
    """The model in an export's folder."""

    def __init__(self, folder: str | Path):
        self.runtime = OnnxRuntime(Path(folder).absolute())
        self.facts = facts = self.runtime.facts
        options = {name: facts[name] for name in ("stretch", "window", "resample")}
        self.framing = Framing(
            size=facts["image_size"], looks_closer=bool(facts["closer_at"]), **options
        )
        classes = {name: facts[name] for name in ("class_names", "group_names", "parents")}
        self.taxonomy = restore_taxonomy(Taxonomy, classes)
        stop_at = math.inf if facts["stop_at"] is None else facts["stop_at"]
        run = tuple(t - 1 for t in facts["run"])
        thresholds = stop_at, facts["answer_at"], facts["unknown_rate"]
        self.policy = Policy(run, *thresholds, wary=facts["familiar_at"] > 0)
        for iteration in self.policy.iterations:
            self.runtime.graph(iteration)  # Now, so that no photo waits for it.

    def answer(self, file: str | Path | BinaryIO) -> Answers:
        """As fbjax's own `classify` gives it. An unreadable file is a `ValueError`."""
        if isinstance(file, io.IOBase) and file.seekable():  # It may have just been written.
            file.seek(0)
        item = Path(file) if isinstance(file, str | os.PathLike) else io.BytesIO(file.read())
        images = [read_photo(item, self.framing)]
        (answers,) = answer_in_parts(self.runtime, images, self.taxonomy, self.policy)
        return answers

    def classify(self, file: str | Path | BinaryIO) -> tuple[str | None, float]:
        """A class, a group or None, and its probability."""
        answers = self.answer(file)
        return answers.names[0], float(answers.confidences[0])

    def watch(
        self, frames: Source, *, fps: float = FPS, max_age: float = MAX_AGE
    ) -> Iterator[Sighting]:
        """As fbjax's own `watch`. No promise holds for frames, so no answer is withheld for one."""
        parts = self.runtime, self.framing, self.taxonomy, self.policy._replace(answer_at=0)
        return watch_frames(
            each_frame(frames, fps), *parts, max_age, self.facts["options"].get("max_macs")
        )


def _one_line(text: object) -> str:
    return printable(str(text)).encode(errors="backslashreplace").decode()


def main(load: Callable[[], Exported], arguments: list[str]) -> int:
    """Fails if any file could not be read."""
    if not arguments or arguments[0] in ("-h", "--help"):
        print(_USAGE)
        return 0 if arguments else 2
    try:
        model, skipped = load(), list[str]()
    except FbjaxError as error:
        sys.exit(f"Error: {error}")
    paths = ((path, path) for path in expand_folders(arguments, skipped))
    files, ahead = itertools.tee(readable(paths, lambda x: read_photo(x, model.framing), skipped))
    photos = (photo for _, photo in ahead)
    for part in answer_in_parts(model.runtime, photos, model.taxonomy, model.policy):
        for name, level, confidence in zip(part.names, part.levels, part.confidences, strict=True):
            file, answer = _one_line(next(files)[0]), _one_line(in_words(name, level))
            print(file, f"{confidence:.4f}", answer, sep="\t", flush=True)
    for message in skipped:
        print("Skipped:", _one_line(message), file=sys.stderr)
    return 1 if skipped else 0
