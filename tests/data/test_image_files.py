import os
import subprocess
import sys

import numpy as np
import pytest
from PIL import Image, ImageFile, ImageOps

import fbjax
from fbjax.data import image_files, rgb
from fbjax.data.folder_tree import find_media
from fbjax.data.framing import Framing
from tests.image_forms import GREY, SAVERS, TWELVE_BITS, UPRIGHT, WIDE


@pytest.mark.parametrize("name", SAVERS)
def test_an_ordinary_file_gives_the_picture_in_it(tmp_path, name, caplog):
    SAVERS[name](tmp_path / name)
    for stray in (".DS_Store", f"._{name}", "Thumbs.db"):
        (tmp_path / stray).write_bytes(b"\0")
    (path,) = find_media(tmp_path)
    np.testing.assert_allclose(Framing(size=32).read(path), np.dstack([GREY] * 3), atol=4)
    assert not caplog.text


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


def test_a_rotated_tiff_that_the_caller_opened_is_upright(tmp_path):
    SAVERS["rotated.tif"](tmp_path / "a.tif")
    with Image.open(tmp_path / "a.tif") as image:
        np.testing.assert_array_equal(np.asarray(rgb.to_rgb(image))[:, 8:-8, 0], GREY)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_every_orientation_is_applied_as_pillow_does(orientation):
    image = WIDE.convert("RGB")
    image.getexif()[0x0112] = orientation
    np.testing.assert_array_equal(rgb.to_rgb(image), ImageOps.exif_transpose(image))


def test_doubtful_files_are_read_with_a_warning(tmp_path, caplog):
    Image.fromarray(TWELVE_BITS).save(tmp_path / "dim.png")
    UPRIGHT.save(tmp_path / "film.gif", save_all=True, append_images=[UPRIGHT.rotate(90)])
    _, first = (Framing(size=32).read(path) for path in find_media(tmp_path))
    np.testing.assert_array_equal(first[..., 0], GREY)
    assert "dim.png is a 16-bit file whose values end at 3520" in caplog.text
    assert "film.gif has several frames. Only the first" in caplog.text


@pytest.mark.parametrize("name", ["alpha.png", "deep rotated.png", "palette.gif"])
def test_a_large_image_is_converted_and_shrunk_in_strips(tmp_path, monkeypatch, name):
    def on_white(part, usual=rgb.on_white):
        assert part.height <= 4
        return usual(part)

    SAVERS[name](tmp_path / name)
    monkeypatch.setattr(rgb, "_STRIP_PIXELS", 128)
    monkeypatch.setattr(rgb, "on_white", on_white)
    found = np.asarray(image_files.open_image(tmp_path / name, at_least=8))
    np.testing.assert_allclose(found[..., 0], GREY[::4, ::4], atol=1)


def test_an_older_pillow_need_not_know_every_format(tmp_path, monkeypatch):
    UPRIGHT.save(tmp_path / "a.png")
    monkeypatch.setattr(image_files, "_FORMATS", ("NEWER", "PNG"))
    monkeypatch.setattr(image_files, "_known_formats", image_files._known_formats.__wrapped__)
    assert image_files.open_image(tmp_path / "a.png").mode == "RGB"


def test_text_and_file_names_get_one_spelling_in_an_ascii_locale():
    code = (
        "import os; from fbjax.data.image_files import display_name as shown;"
        r"assert shown('Zoe\u0308') == shown(os.fsdecode(b'Zo\xc3\xab')) == 'Zo\xeb'"
    )
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    subprocess.run([sys.executable, "-c", code], env=os.environ | ascii_only, check=True)
