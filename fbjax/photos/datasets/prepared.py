"""An image classification set that TFDS has already prepared as ArrayRecord."""

import io
from collections.abc import Iterator
from pathlib import Path
from typing import Any

import tensorflow_datasets as tfds
from PIL import Image

from fbjax.classification.datasets.cache import load_through_cache
from fbjax.classification.datasets.image_data import ImageData
from fbjax.data.array_cache import cache_folder, reader_version
from fbjax.data.framing import Framing
from fbjax.data.records import Source, file_state, reading_cache
from fbjax.inference.taxonomy import Taxonomy
from fbjax.photos.datasets.backbone_framing import choose_framing
from fbjax.photos.datasets.taxonomy_file import read_taxonomy
from fbjax.photos.training.settings import PretrainedSettings
from fbjax.system.errors import DataError
from fbjax.system.paths import plain_alias


def _find(name: str, cache: Path) -> Path:
    """The newest prepared version of NAME, NAME/CONFIG or NAME:VERSION."""
    root = cache / name.replace(":", "/")
    for pattern in ("", "[0-9]*/", "*/[0-9]*/"):
        found = [path.parent for path in root.glob(pattern + "dataset_info.json")]
        if len(configs := sorted({path.parent.name for path in found})) > 1:
            raise DataError(f"{name} has several configurations. Name one: {name}/{configs[0]}.")
        if found:
            return max(found, key=lambda path: [part.zfill(9) for part in path.name.split(".")])
    raise DataError(
        f"{name} is not prepared in {cache}. Run `tfds build {name} --file_format=array_record` "
        "where TensorFlow is installed, and check --data_dir."
    )


def _records(builder: Any, split: str, image_key: str) -> Iterator:
    """Leaves image files as bytes, for the reader that takes every other file."""
    encoded = isinstance(builder.info.features[image_key], tfds.features.Image)
    decoders = {image_key: tfds.decode.SkipDecoding()} if encoded else None
    with reading_cache(builder.data_path):
        yield from builder.as_data_source(split, decoders=decoders)


def _rows(builder: Any, split: str, keys: tuple[str, str], framing: Framing) -> Iterator:
    for index, row in enumerate(_records(builder, split, keys[0])):
        image, label = row[keys[0]], int(row[keys[1]])
        if label < 0:
            raise DataError(f"The {split} split of {builder.name} has images without labels.")
        try:
            if isinstance(image, bytes):
                yield framing.read(io.BytesIO(image)), label
            else:
                yield framing.fit(Image.fromarray(image.squeeze()).convert("RGB")), label
        except DataError as error:
            yield DataError(f"Record {index} of {split}: {error}")


def load_prepared(
    name: str,
    image_size: int = 32,
    *,
    taxonomy: str | Path | None = None,
    data_dir: str | Path | None = None,
    pretrained: PretrainedSettings | None = None,
) -> ImageData:
    """Reads the set from the TFDS cache. The other arguments are those of `load_folders`.

    Its 'test' split is the test set if it has labels, else its 'validation' split.
    """
    framing = choose_framing(image_size, False, pretrained)
    folder = _find(name, cache_folder(data_dir))
    if not any(folder.glob("*.array_record*")):
        raise DataError(f"{folder} is not ArrayRecord. Prepare it with --file_format=array_record.")
    with reading_cache(folder):
        builder = tfds.builder_from_directory(plain_alias(folder))
    features, splits = builder.info.features, builder.info.splits
    keys = builder.info.supervised_keys or ("image", "label")
    pixels, label = (features[key] if key in features.keys() else None for key in keys[:2])  # noqa: SIM118
    is_image = isinstance(pixels, tfds.features.Image) or (
        isinstance(pixels, tfds.features.Tensor) and pixels.np_dtype.__name__ == "uint8"
    )
    if not (is_image and isinstance(label, tfds.features.ClassLabel) and "train" in splits):
        raise DataError(f"{name} needs a train split of uint8 images, each with one class label.")
    classes = Taxonomy(class_names=tuple(label.names))
    grouped = read_taxonomy(taxonomy, classes.class_names) if taxonomy else None

    def open_source() -> Source:
        rows = {"train": _rows(builder, "train", keys, framing)}
        for split in ("validation", "test"):
            if split in splits and next(_records(builder, split, keys[0]))[keys[1]] >= 0:
                rows["test"] = _rows(builder, split, keys, framing)
        return Source(classes, rows)

    state = [file_state(path) for path in sorted(folder.iterdir())]
    data = load_through_cache(name, (state, reader_version()), framing, open_source, data_dir)
    return data.regrouped(grouped) if grouped else data
