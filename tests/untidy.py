"""A folder with all that the first release read in another way than later ones do."""

import shutil
import struct

import pillow_heif
from PIL import Image

from tests import tiny


def mistyped_exif():
    """Orientation 6, and a resolution that is text where the standard wants a fraction."""
    tags = struct.pack("<HHII", 274, 3, 1, 6) + struct.pack("<HHI4s", 282, 2, 3, b"72")
    return b"Exif\0\0II*\0" + struct.pack("<IH", 8, 2) + tags + bytes(4)


def write(root):
    """BMP files, whose bytes and so whose ranks depend on no library's version."""
    for seed, (split, count) in enumerate({"train": 60, "val": 20, "test": 16}.items()):
        for index, (pixels, label) in enumerate(zip(*tiny.images(count, seed), strict=True)):
            folder = root / split / ("abcd"[label] if index != 3 or seed else "rare")
            folder.mkdir(parents=True, exist_ok=True)
            (image := Image.fromarray(pixels)).save(folder / f"{index}.bmp")
    shutil.copy(root / "train/a/0.bmp", root / "test/a/copy.bmp")
    image.convert("L").crop((0, 0, 6, 8)).save(root / "test/a/turned.tif", tiffinfo={274: 6})
    image.save(root / "train/a/mistyped.jpg", exif=mistyped_exif())
    pillow_heif.from_pillow(image.rotate(90)).save(root / "train/b/phone.heic")
    return root
