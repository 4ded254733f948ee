import numpy as np
import pillow_heif
import pytest
from PIL import Image, ImageCms

from fbjax.data import rgb
from fbjax.data.image_files import open_image
from tests import profiles

PIXELS = np.kron(np.random.RandomState(0).randint(70, 190, (2, 3, 3)), np.ones((32, 32, 1)))
IMAGE = Image.fromarray(PIXELS.astype(np.uint8))
CENTRES = np.s_[16::32, 16::32]  # A lossy format blurs the edges.


def read(path, image, profile):
    pillow_heif.register_heif_opener()
    image.save(path, icc_profile=profile)
    return np.asarray(open_image(path), int)[CENTRES]


@pytest.mark.parametrize("space", profiles.SPACES)
@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp", "avif", "heic"])
def test_colours_are_converted_to_srgb(tmp_path, space, suffix):
    found = read(tmp_path / f"a.{suffix}", IMAGE, profiles.rgb(space))
    stored = np.asarray(Image.open(tmp_path / f"a.{suffix}"))[CENTRES]
    np.testing.assert_allclose(found, wanted := profiles.in_srgb(stored, space), atol=1.5)
    assert abs(wanted - stored).max() > 8


@pytest.mark.parametrize("mode", ["P", "RGBA", "L", "LA", "I;16", "in strips"])
def test_every_mode_is_converted(tmp_path, mode, monkeypatch):
    source = IMAGE.convert("L") if mode[0] in "LI" else IMAGE
    profile = (profiles.grey if source.mode == "L" else profiles.rgb)("linear")
    wanted, image = profiles.in_srgb(np.asarray(source.convert("RGB")), "linear"), source.copy()
    if mode.endswith("A"):
        image.putalpha(51)
        wanted = 0.2 * wanted + 204
    elif mode == "P":
        image = source.quantize(6)
    elif mode == "I;16":
        image = Image.fromarray(np.asarray(source) * np.uint16(257))
    elif mode == "in strips":
        monkeypatch.setattr(rgb, "_STRIP_PIXELS", 500)
    np.testing.assert_allclose(read(tmp_path / "a.png", image, profile), wanted[CENTRES], atol=1.5)


def test_a_printers_profile_is_applied(tmp_path):
    cyan = Image.new("CMYK", (32, 32), (255, 0, 0, 128))
    found = read(tmp_path / "a.jpg", cyan, profiles.black_ink_only())
    np.testing.assert_allclose(found, 119, atol=2)  # A lightness of 50.


def test_a_callers_image_is_converted_once(tmp_path):
    wanted = read(tmp_path / "a.png", IMAGE, profiles.rgb("linear"))
    with Image.open(tmp_path / "a.png") as image:
        np.testing.assert_array_equal(np.asarray(rgb.to_rgb(rgb.to_rgb(image)))[CENTRES], wanted)


@pytest.mark.parametrize("kind", ["sRGB", "of another mode", "damaged"])
def test_other_profiles_leave_the_pixels_as_they_are(tmp_path, kind, caplog):
    profile = {
        "sRGB": ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes(),
        "of another mode": profiles.grey("linear"),
        "damaged": profiles.rgb("P3")[:150],
    }[kind]
    np.testing.assert_array_equal(read(tmp_path / "a.png", IMAGE, profile), PIXELS[CENTRES])
    assert ("a.png has a damaged colour profile" in caplog.text) == (kind == "damaged")
