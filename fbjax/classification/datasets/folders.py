"""A user's own images, in a folder for each class or with a file of their classes."""

import dataclasses
import functools
import logging
import re
import zlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path

import numpy as np

from fbjax.classification.datasets import format_1
from fbjax.classification.datasets.backbone_framing import choose_framing
from fbjax.classification.datasets.cache import load_through_cache
from fbjax.classification.datasets.csv_table import fold
from fbjax.classification.datasets.labels_file import list_from_labels
from fbjax.classification.datasets.layout import (
    LAYOUT,
    LabelledFile,
    check_source,
    list_class_folders,
    too_few_classes,
)
from fbjax.classification.datasets.photo_cache import load_photos
from fbjax.classification.datasets.taxonomy_file import read_taxonomy
from fbjax.classification.image_data import ImageData
from fbjax.classification.pretrained.settings import PretrainedSettings
from fbjax.classification.splits import divide_files
from fbjax.classification.taxonomy import Taxonomy
from fbjax.data.framing import Framing
from fbjax.data.image_files import decoding, display_name, read_bytes, skippable
from fbjax.data.records import Source, file_state
from fbjax.errors import DataError
from fbjax.paths import local_path

_log = logging.getLogger(__name__)
_READER = 2  # Raise it when a file comes to give other pixels, so that no old cache is used.
Files = Mapping[str, list[LabelledFile]]


def _taxonomy_of(source: Path, files: Files) -> Taxonomy:
    names = sorted({file.name for file in files["train"]})
    if len(names) < 2:
        raise too_few_classes(source, len(names))
    for split, found in files.items():
        if unseen := sorted({file.name for file in found} - set(names)):
            raise DataError(
                f"The class {unseen[0]} has {split} images in {source}, but none to train on."
            )
    first = files["train"][0]
    groups: dict[str, str | None] = {}
    for file in (x for split, found in files.items() for x in found if x.group or split == "train"):
        if (file.group is None) != (first.group is None):
            raise DataError(f"{first.path} and {file.path} lie at different depths. {LAYOUT}")
        if (group := groups.setdefault(file.name, file.group)) != file.group:
            raise DataError(f"The class {file.name} is in two groups, {group} and {file.group}.")
    if first.group is None:
        return Taxonomy(class_names=tuple(names))
    return Taxonomy.from_groups(names, [str(groups[name]) for name in names])


def _warn_of_twins(names: Iterable[str], kind: str) -> None:
    first: dict[str, str] = {}
    for name in names:
        if (twin := first.setdefault(re.sub("[ .-]", "", fold(name)), name)) != name:
            _log.warning(
                "Warning: %r and %r are two %s. If they are one, merge them.", twin, name, kind
            )


def _with_labels(files: Files, classes: Taxonomy) -> dict[str, list[tuple[Path, int]]]:
    labels = {name: label for label, name in enumerate(classes.class_names)}
    return {split: [(x.path, labels[x.name]) for x in found] for split, found in files.items()}


def _rows(files: Iterable[tuple[Path, int]], read: Callable[[Path], np.ndarray]) -> Iterator:
    for path, label in files:
        try:
            # The rank comes from the file, so a model that is fine-tuned at any size holds out
            # what its parent did.
            yield read(path), label, zlib.crc32(read_bytes(path))
        except DataError as error:
            yield skippable(error)


def _source(files: Files, classes: Taxonomy, read: Callable) -> tuple[dict, Callable[[], Source]]:
    """The state of the files, and what reads them into the cache."""
    listed = _with_labels(files, classes)
    state = {split: [(file_state(x), y) for x, y in found] for split, found in listed.items()}
    return state, lambda: Source(classes, {k: _rows(found, read) for k, found in listed.items()})


def load_as_format_1(
    source: str | Path, framing: Framing, taxonomy: str | Path | None, data_dir: str | Path | None
) -> ImageData:
    """`load_folders`, for a run that the first release began."""

    def read(path: Path) -> np.ndarray:
        with decoding(path, 8 * framing.size) as image:
            return framing.fit(format_1.to_rgb(image))

    files = format_1.list_class_folders(source := local_path(source))
    classes, name = _taxonomy_of(source, files), display_name(source.resolve().name)
    state, open_source = _source(files, classes, read)
    key = (state, classes, framing.stretch, 1)
    data = load_through_cache(name, key, framing, open_source, data_dir)
    if not taxonomy:
        return data
    return data.regrouped(read_taxonomy(taxonomy, classes.class_names, format_1.taxonomy_pairs))


def _reread(loaded: ImageData, load: Callable[[], ImageData], data: ImageData) -> ImageData:
    """`data` with the first release's splits, unless its user has put others in their place."""
    if data.train is not loaded.train or data.test is not loaded.test:
        return data
    old = load()
    return dataclasses.replace(
        old,
        taxonomy=old.taxonomy if data.taxonomy is loaded.taxonomy else data.taxonomy,
        fingerprint=data.fingerprint.replace(loaded.fingerprint, old.fingerprint),
    )


def load_folders(
    source: str | Path,
    image_size: int = 32,
    *,
    taxonomy: str | Path | None = None,
    data_dir: str | Path | None = None,
    stretch: bool = False,
    pretrained: PretrainedSettings | None = None,
    labels: str | Path | None = None,
) -> ImageData:
    """Reads CLASS/ or GROUP/CLASS/ folders, with or without train/, val/ and test/ above them.

    Args:
      source: The top folder.
      image_size: The side to which each image's central square is resized.
      taxonomy: A CSV file of class and group. It overrides any group folders.
      data_dir: The TFDS cache.
      stretch: Stretch each whole image to the square instead.
      pretrained: Prepare the images as its backbone expects, and ignore `image_size`.
      labels: A CSV file of file and class, for images that are not in class folders.
    """
    framing = choose_framing(image_size, stretch, pretrained)
    check_source(source := local_path(source))
    files, left_out = list_from_labels(source, labels) if labels else list_class_folders(source)
    classes = _taxonomy_of(source, files)
    _warn_of_twins(classes.class_names, "classes")
    _warn_of_twins(classes.group_names, "groups")
    grouped = read_taxonomy(taxonomy, classes.class_names) if taxonomy else None

    name = display_name(source.resolve().name)
    if pretrained:
        data = load_photos(name, _with_labels(files, classes), classes, framing, data_dir)
    else:
        state, open_source = _source(files, classes, framing.read)
        key = (state, classes, stretch, _READER)
        data = load_through_cache(name, key, framing, open_source, data_dir, divide_files)
    if empty := np.setdiff1d(np.arange(len(classes.class_names)), data.train.labels).tolist():
        raise DataError(f"No training image of {classes.class_names[empty[0]]} could be read.")
    data = data.regrouped(grouped) if grouped else data
    old = functools.partial(load_as_format_1, source, framing, taxonomy, data_dir)
    again = None if labels or pretrained else functools.partial(_reread, data, old)
    return dataclasses.replace(data, skipped=(*data.skipped, *left_out), _as_format_1=again)
