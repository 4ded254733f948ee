"""How a checkpoint's makers prepare an image, from their settings for `timm` or `transformers`."""

import re
from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np

from fbjax.system.errors import require

_FILTERS = ("nearest", "lanczos", "bilinear", "bicubic", "box", "hamming")  # By Pillow's numbers.
# What each of transformers' processors does where its file is silent.
_SQUARE = {"default_to_square": True, "size": 224, "image_mean": 0.5, "image_std": 0.5}
_CROPPED = {"do_center_crop": True, "crop_size": 224, "resample": 3}
_SHORT_SIDE = {"default_to_square": False, "size": 224, **_CROPPED}
_PROCESSORS: dict[str, dict[str, Any]] = {
    "ViT": _SQUARE,
    "DeiT": _SQUARE | _CROPPED | {"size": 256},
    "Bit": _SHORT_SIDE,
    "CLIP": _SHORT_SIDE,
}
_USUAL = {"vit": "ViT", "dinov2": "Bit"}


class Preprocessing(NamedTuple):
    """What a backbone expects of its input. `PixelFormat` explains the fields."""

    size: int
    window: int
    stretch: bool
    resample: str
    mean: tuple[float, ...]
    deviation: tuple[float, ...]


def _to_255(values: Any) -> tuple[float, ...]:
    return tuple((255 * np.broadcast_to(values, 3)).round(4).tolist())


def of_timm(given: Mapping[str, Any]) -> Preprocessing:
    """From the `pretrained_cfg` of a config.json."""
    window, stretch = given["input_size"][-1], given.get("crop_mode") == "squash"
    size = int(window / given["crop_pct"])
    statistics = _to_255(given["mean"]), _to_255(given["std"])
    return Preprocessing(size, window, stretch, given["interpolation"], *statistics)


def of_transformers(saved: Mapping[str, Any], model_type: str) -> Preprocessing:
    """From a preprocessor_config.json. What fbjax would do in another way is refused."""

    def side(size: Any) -> int:
        if isinstance(size, int):
            return size
        size = {key: x for key, x in size.items() if x is not None}
        known = size.keys() in ({"shortest_edge"}, {"height", "width"})
        require(known and len({*size.values()}) == 1, f"its images are sized by {size}")
        return next(iter(size.values()))

    name = saved.get("image_processor_type") or saved.get("feature_extractor_type")
    kind = re.sub("ImageProcessor.*|FeatureExtractor", "", name or _USUAL.get(model_type, ""))
    given = _PROCESSORS.get(kind, {}) | {key: x for key, x in saved.items() if x is not None}
    require(given.get("do_resize", True), "it does not resize its images")
    for key in ("crop_pct", "do_pad", "rescale_offset", "do_flip_channel_order"):
        require(not given.get(key), f"its preprocessor has {key}")
    size = side(given["size"])
    window = side(given["crop_size"]) if given.get("do_center_crop") else size
    whole = isinstance(given["size"], int)
    require(not whole or kind in _PROCESSORS, f"what {name} means by a size of {size} is not known")
    stretch = given["default_to_square"] if whole else not given["size"].get("shortest_edge")
    normalized = given.get("do_normalize", True)
    statistics = (given["image_mean"], given["image_std"]) if normalized else (0, 1)
    white = 255 * given.get("rescale_factor", 1 / 255) if given.get("do_rescale", True) else 255
    require(white > 0, "its rescale_factor is not above 0")
    mean, deviation = (_to_255(np.divide(x, white)) for x in statistics)
    return Preprocessing(size, window, stretch, _FILTERS[given.get("resample", 2)], mean, deviation)
