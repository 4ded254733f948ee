"""Sets up a folder for a page's commands, and prints them: python -m tests.walkthrough DIR PAGE"""

import re
import sys
from pathlib import Path

from PIL import Image

from tests import backbones, tiny


def prepare(folder):
    """A folder of the backbone's name is taken for it, so nothing is downloaded."""
    backbones.write(folder / "facebook/dinov2-small")
    tiny.write_folders(folder / "my_photos", 120)
    tiny.write_folders(folder / "labelled_photos", 40, seed=1)
    (folder / "new_photos").mkdir()
    for index, image in enumerate(tiny.images(99, 2)[0]):
        Image.fromarray(image).save(folder / f"new_photos/{index}.jpg")


def commands(page):
    lines = "".join(re.findall(r"```sh\n(.*?)```", page, re.DOTALL)).splitlines()
    return [line for line in lines if "runs/mine" in line or "exported" in line]


if __name__ == "__main__":
    prepare(Path(sys.argv[1]))
    print(*commands(Path(sys.argv[2]).read_text("utf-8")), sep="\n")
