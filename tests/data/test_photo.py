import io
import os
import threading

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from fbjax.data.framing import Framing
from fbjax.data.photo import box_around, read_photo

FRAMING = Framing(size=16, window=16, stretch=True, looks_closer=True)
SHARES = st.lists(st.floats(0, 1), min_size=2, max_size=2).map(sorted)
PHOTO = Image.fromarray(np.random.RandomState(0).randint(0, 256, (9, 16, 3), np.uint8))
PHOTO = PHOTO.resize((640, 360))


@given(SHARES, SHARES, st.integers(1, 5000), st.integers(1, 5000))
def test_a_box_lies_in_the_photo_and_holds_what_was_pointed_to(across, down, width, height):
    where = np.array([across, down]).T.ravel()
    box, wanted = (
        np.array(box_around(where, (width, height))),
        where * (width, height, width, height),
    )
    assert (box[:2] >= 0).all() and (box[:2] < box[2:]).all() and (box[2:] <= (width, height)).all()
    assert (box[:2] <= wanted[:2] + 1.5).all() and (box[2:] >= wanted[2:] - 1.5).all()
    assert (box[2:] - box[:2] == np.minimum(max(box[2:] - box[:2]), (width, height))).all()


@pytest.mark.parametrize("orientation", [1, 3, 6, 7])
@pytest.mark.parametrize("form", ["JPEG", "PNG", "TIFF"])
def test_a_closer_look_is_of_the_upright_photos_own_pixels(tmp_path, form, orientation):
    (exif := Image.Exif())[274] = orientation
    PHOTO.save(file := tmp_path / "photo", form, exif=exif)
    upright = ImageOps.exif_transpose(Image.open(io.BytesIO(file.read_bytes())))
    for item in (file, io.BytesIO(file.read_bytes()), np.asarray(upright)):
        photo = read_photo(item, FRAMING)
        pixels, box = photo.closer(np.array([0.6, 0.1, 0.8, 0.3]))
        assert photo.frame == (0, 0, *upright.size) and box[2] - box[0] == box[3] - box[1] == 134
        assert abs(pixels.astype(int) - upright.resize((16, 16), box=box)).mean() < 4


def test_a_pipe_is_read_once(tmp_path):
    os.mkfifo(pipe := tmp_path / "pipe")
    PHOTO.save(content := io.BytesIO(), "PNG")
    threading.Thread(target=pipe.write_bytes, args=[content.getvalue()]).start()
    assert read_photo(pipe, FRAMING).closer(np.array([0, 0, 1, 1.0]))[1] == (0, 0, 640, 360)


def test_a_crop_gives_its_own_box():
    assert read_photo(np.asarray(PHOTO), Framing(size=8)).frame == (140, 0, 500, 360)
    assert read_photo(np.asarray(PHOTO), Framing(size=8, window=4)).frame == (230, 90, 410, 270)
