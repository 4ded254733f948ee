"""Pictures that look enough like photos to have near-copies."""

import io

import numpy as np
from PIL import Image, ImageEnhance, ImageOps


def picture(seed, size=(160, 120)):
    """Smooth patches of colour. No two are alike."""
    patches = np.random.default_rng(seed).integers(20, 236, (6, 8, 3), np.uint8)
    return Image.fromarray(patches).resize(size, Image.Resampling.BICUBIC)


def as_jpeg(image, quality):
    image.save(file := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(file).convert("RGB")


def next_of_burst(image):
    """The camera has moved and metered again, and the sensor has other noise."""
    moved = image.rotate(0.5, Image.Resampling.BICUBIC).crop(
        (4, 2, image.width - 2, image.height - 3)
    )
    pixels = 0.95 * np.asarray(moved) + np.random.RandomState(0).normal(0, 5, np.shape(moved))
    return Image.fromarray(pixels.clip(0, 255).astype(np.uint8))


VERSIONS = {
    "mirrored": ImageOps.mirror,
    "cropped": lambda image: image.crop((5, 1, image.width - 2, image.height - 4)),
    "resized": lambda image: image.resize((image.width // 2, image.height // 2)),
    "recompressed": lambda image: as_jpeg(image, 40),
    "brighter": lambda image: ImageEnhance.Brightness(image).enhance(1.05),
    "burst": next_of_burst,
}


def with_subject(scene, seed, share):
    """A fixed camera's frame: another picture, this share of the scene's height, lies on it."""
    frame, side, random = scene.copy(), round(share * scene.height), np.random.RandomState(seed)
    frame.paste(picture(1000 + seed, (side, side)), [random.randint(x - side) for x in scene.size])
    return frame


def save(image, path):
    path.parent.mkdir(parents=True, exist_ok=True)
    image.save(path)
    return path


def write_versions(root, count, kinds=("mirrored", "cropped", "resized"), start=0):
    """Each picture and its versions, in three classes that mean nothing."""
    for seed in range(start, start + count):
        photo = picture(seed)
        for kind, image in {"first": photo, **{x: VERSIONS[x](photo) for x in kinds}}.items():
            save(image, root / "abc"[seed % 3] / f"{seed}_{kind}.jpg")
    return root
