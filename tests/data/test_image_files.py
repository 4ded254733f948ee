import numpy as np
import pytest
from PIL import Image, ImageFile

import fbjax
from fbjax.data import image_files
from fbjax.data.framing import Framing
from fbjax.data.image_files import find_images

GREY = np.kron([[40, 100], [160, 220]], np.ones((16, 16))).astype(np.uint8)
UPRIGHT = Image.fromarray(GREY)


def rotated(path, image=UPRIGHT):
    exif = Image.Exif()
    exif[0x0112] = 6
    image.rotate(90).save(path, exif=exif)


SAVERS = {
    "grey.png": UPRIGHT.save,
    "Été à Noël.JPG": lambda path: UPRIGHT.convert("RGB").save(path, quality=95),
    "rotated.jpeg": rotated,
    "palette.gif": UPRIGHT.convert("RGB").quantize(4).save,
    "alpha.png": Image.merge("LA", [Image.new("L", (32, 32)), Image.fromarray(255 - GREY)]).save,
    "print.jpg": lambda path: UPRIGHT.convert("CMYK").save(path, quality=95),
    "deep.png": Image.fromarray(GREY.astype(np.uint16) * 257).save,
    "deep.tiff": Image.fromarray(GREY.astype(np.uint16) * 257).save,
    "deep rotated.png": lambda path: rotated(path, Image.fromarray(GREY.astype(np.uint16) * 257)),
    "whole numbers.tif": Image.fromarray(GREY.astype(np.int32)).save,
    "shares.tif": Image.fromarray(GREY.astype(np.float32) / 255).save,
    "wide.bmp": Image.fromarray(np.pad(GREY, [(0, 0), (30, 30)], "edge")).save,
    "misnamed.jpg": lambda path: UPRIGHT.save(path, "PNG"),
}


@pytest.mark.parametrize("name", SAVERS)
def test_an_ordinary_file_gives_the_picture_in_it(tmp_path, name):
    SAVERS[name](tmp_path / name)
    for stray in (".DS_Store", f"._{name}", "Thumbs.db"):
        (tmp_path / stray).write_bytes(b"\0")
    (path,) = find_images(tmp_path)
    np.testing.assert_allclose(Framing(size=32).read(path), np.dstack([GREY] * 3), atol=4)


@pytest.mark.parametrize("keep", [0, 10, 50])
def test_a_damaged_file_is_named(tmp_path, keep):
    UPRIGHT.save(path := tmp_path / "cut.png")
    path.write_bytes(path.read_bytes()[:keep])
    with pytest.raises(fbjax.DataError, match=r"Cannot read .*cut\.png"):
        Framing(size=8).read(path)


def test_a_huge_image_is_refused_before_it_is_decoded(tmp_path, monkeypatch):
    UPRIGHT.save(tmp_path / "huge.png")
    monkeypatch.setattr(image_files, "MAX_PIXELS", 1000)
    monkeypatch.setattr(ImageFile.ImageFile, "load", lambda _: pytest.fail("It was decoded."))
    with pytest.raises(fbjax.DataError, match="more than 1,000 pixels"):
        Framing(size=8).read(tmp_path / "huge.png")


def test_values_of_no_known_range_are_refused(tmp_path):
    Image.fromarray(GREY.astype(np.float32) * 20).save(tmp_path / "heights.tif")
    with pytest.raises(fbjax.DataError, match="no known range"):
        Framing(size=8).read(tmp_path / "heights.tif")
