"""Stanford Cars in any layout, for a network from scratch or for a backbone."""

from pathlib import Path

from fbjax.classification.datasets.car_bodies import body_taxonomy
from fbjax.classification.datasets.cars import load_annotated_cars
from fbjax.classification.datasets.image_data import ImageData
from fbjax.photos.datasets.backbone_framing import choose_framing
from fbjax.photos.datasets.folders import load_folders
from fbjax.photos.training.settings import PretrainedSettings
from fbjax.system.errors import require
from fbjax.system.paths import local_path


def load_cars(
    source: str | Path,
    image_size: int = 64,
    *,
    crop: bool = True,
    data_dir: str | Path | None = None,
    pretrained: PretrainedSettings | None = None,
) -> ImageData:
    """Reads the devkit layout, the single cars_annos.mat layout, or class folders, as on Kaggle.

    Args:
      source: The top folder.
      image_size: The side of the square to which each car is stretched.
      crop: Cut each image to its annotated box first.
      data_dir: The TFDS cache.
      pretrained: Stretch each car to its backbone's size, and ignore `image_size`.
    """
    framing = choose_framing(image_size, True, pretrained)
    data = load_annotated_cars(local_path(source), framing, crop, data_dir)
    if data:
        return data
    require(not crop, f"{source} has no annotation file, so no boxes to crop to: pass --nocrop.")
    data = load_folders(source, image_size, data_dir=data_dir, stretch=True, pretrained=pretrained)
    return data.regrouped(body_taxonomy(data.taxonomy.class_names))
