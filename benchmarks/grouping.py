"""Times the search for near-copies, as JSON.

python -m benchmarks.grouping --source=DIR
"""

import json
import time
from collections.abc import Sequence
from pathlib import Path

import numpy as np
from PIL import Image

from benchmarks.trust import versions
from fbjax.cli.command import Command
from fbjax.cli.process import run
from fbjax.data.folder_tree import find_media
from fbjax.data.image_files import open_image
from fbjax.data.perceptual_hash import thumbnail
from fbjax.photos.datasets.near_copies import group_copies
from fbjax.system import runtime
from fbjax.system.errors import require


def _seconds_to_group(files: Sequence[Path]) -> dict[str, dict[int, float]]:
    """For different parts of photos with three versions each, and for frames of a fixed camera."""
    random = np.random.RandomState(0)
    photos = [open_image(file).resize((240, 180)) for file in files]

    def part() -> Image.Image:
        left, top = random.randint(0, (120, 90)).tolist()
        return photos[random.randint(len(photos))].crop((left, top, left + 120, top + 90))

    def frame() -> Image.Image:
        (scene := photos[0].copy()).paste(
            part().resize((30, 30)), random.randint(150, size=2).tolist()
        )
        return scene

    kinds = {
        "versions": [thumbnail(x) for _ in range(5000) for x in versions(part(), random)],
        "fixed camera": [thumbnail(frame()) for _ in range(20_000)],
    }
    seconds: dict[str, dict[int, float]] = {kind: {} for kind in kinds}
    for kind, thumbnails in kinds.items():
        for count in (2000, 20_000):
            started = time.perf_counter()
            group_copies(np.array(thumbnails[:count]), np.arange(count))
            seconds[kind][count] = time.perf_counter() - started
    return seconds


def main(arguments: list[str]) -> None:
    """Runs the command."""
    command = Command(__doc__)
    command.flag("source", str, "", "Any photos.")
    command.parse(arguments)
    require(command.values.source, "Give --source.")
    seconds = _seconds_to_group(list(find_media(Path(command.values.source))))
    print(json.dumps({"seconds": seconds, "hardware": runtime.describe_devices()}, indent=1))


if __name__ == "__main__":
    run(main)
