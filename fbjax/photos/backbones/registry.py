"""Every family of backbones, by its name in saved models. A new one is a row here."""

from typing import Any

from fbjax.photos.backbones.mobilenet import MobileNetConfig
from fbjax.photos.backbones.resnet import ResNetConfig
from fbjax.photos.backbones.vit import ViTConfig

FAMILIES: dict[str, Any] = {x.KIND: x for x in (ViTConfig, ResNetConfig, MobileNetConfig)}
