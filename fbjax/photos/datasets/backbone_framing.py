"""The framing in which a loader reads images: a given size, or what a backbone expects."""

from fbjax.data.framing import Framing
from fbjax.data.records import check_image_size
from fbjax.photos.backbones.checkpoint import read_preprocessing
from fbjax.photos.training.settings import PretrainedSettings


def choose_framing(
    image_size: int, stretch: bool, pretrained: PretrainedSettings | None
) -> Framing:
    """For a backbone, the whole photo or else its makers' crop, at the last of its `sizes`."""
    if not pretrained:
        check_image_size(image_size)
        return Framing(size=image_size, stretch=stretch)
    own = read_preprocessing(pretrained.backbone)
    side = pretrained.sizes[-1] if pretrained.sizes else own.window
    if stretch:
        return Framing(size=side, stretch=True, resample=own.resample)
    if pretrained.whole_frame:
        return Framing(size=side, window=side, stretch=True, resample=own.resample)
    size = own.size * side // own.window
    return Framing(size=size, window=side, stretch=own.stretch, resample=own.resample)
