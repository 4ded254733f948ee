"""A user's own images, in a folder for each class."""

import dataclasses
import zlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import NamedTuple

import numpy as np

from fbjax.classification.datasets.backbone_framing import choose_framing
from fbjax.classification.datasets.cache import load_through_cache
from fbjax.classification.datasets.photo_cache import load_photos
from fbjax.classification.datasets.taxonomy_file import read_taxonomy
from fbjax.classification.image_data import ImageData
from fbjax.classification.pretrained.settings import PretrainedSettings
from fbjax.classification.taxonomy import Taxonomy
from fbjax.data.framing import Framing
from fbjax.data.image_files import (
    display_name,
    find_images,
    is_image_name,
    read_bytes,
    skippable,
    visible_entries,
)
from fbjax.data.records import Source, file_state
from fbjax.errors import DataError

_TRAIN = ("train", "training")
_TEST = ("test", "testing", "val", "valid", "validation")  # The first one present is the test.
_LAYOUT = "Use CLASS/ or GROUP/CLASS/ folders, with or without train/ and test/ above them."


class _File(NamedTuple):
    path: Path
    name: str
    group: str | None


def _split_folders(source: Path) -> dict[str, list[Path]]:
    folders = {path.name.casefold(): path for path in visible_entries(source) if path.is_dir()}
    train = [folders[name] for name in _TRAIN if name in folders]
    # A class can be called "train" too, but then it holds images and no folders.
    if not train or not any(path.is_dir() for path in visible_entries(train[0])):
        return {"train": [source]}
    held_out = [folders[name] for name in _TEST if name in folders]
    return {"train": train + held_out[1:]} | ({"test": held_out[:1]} if held_out else {})


def _labelled_files(root: Path) -> Iterator[_File]:
    for path in find_images(root):
        *above, _ = map(display_name, path.relative_to(root).parts)
        if len(above) > 2:
            raise DataError(f"{path} lies too many folders deep. {_LAYOUT}")
        if above:
            yield _File(path, above[-1], above[0] if len(above) == 2 else None)


def _taxonomy_of(source: Path, files: dict[str, list[_File]]) -> Taxonomy:
    names = sorted({file.name for file in files["train"]})
    if len(names) < 2:
        raise DataError(f"{source} has images of {len(names)} classes, and needs two. {_LAYOUT}")
    if "test" in files and not files["test"]:
        raise DataError(f"The test folder in {source} has no images in class folders. {_LAYOUT}")
    if unseen := sorted({file.name for file in files.get("test", [])} - set(names)):
        raise DataError(f"The class {unseen[0]} has test images in {source}, but none to train on.")
    first = files["train"][0]
    groups: dict[str, str | None] = {}
    for file in files["train"] + [file for file in files.get("test", []) if file.group]:
        if (file.group is None) != (first.group is None):
            raise DataError(f"{first.path} and {file.path} lie at different depths. {_LAYOUT}")
        if (group := groups.setdefault(file.name, file.group)) != file.group:
            raise DataError(f"The class {file.name} is in two groups, {group} and {file.group}.")
    if first.group is None:
        return Taxonomy(class_names=tuple(names))
    return Taxonomy.from_groups(names, [str(groups[name]) for name in names])


def _left_out(folder: Path, roots: set[Path], used: set[Path]) -> Iterator[str]:
    """Names the images and the folders that a user may expect to be in use, and that are not."""
    for path in visible_entries(folder):
        if path in used:
            yield from _left_out(path, roots, used) if path.is_dir() else ()
        elif path.is_dir():
            inside = not roots.isdisjoint(path.parents)
            cause = "holds no image of a known type" if inside else "is neither train nor test"
            yield f"The folder {display_name(str(path))} {cause}."
        elif is_image_name(path):
            yield f"{display_name(str(path))} is in no class's folder."


def _read(files: Iterable[tuple[Path, int]], framing: Framing) -> Iterator:
    for path, label in files:
        try:
            # The rank comes from the file, so a model that is fine-tuned at any size holds out
            # what its parent did.
            yield framing.read(path), label, zlib.crc32(read_bytes(path))
        except DataError as error:
            yield skippable(error)


def load_folders(
    source: str | Path,
    image_size: int = 32,
    *,
    taxonomy: str | Path | None = None,
    data_dir: str | Path | None = None,
    stretch: bool = False,
    pretrained: PretrainedSettings | None = None,
) -> ImageData:
    """Reads CLASS/ or GROUP/CLASS/ folders, with or without train/ and test/ above them.

    Args:
      source: The top folder.
      image_size: The side to which each image's central square is resized.
      taxonomy: A CSV file of class and group. It overrides any group folders.
      data_dir: The TFDS cache.
      stretch: Stretch each whole image to the square instead.
      pretrained: Prepare the images as its backbone expects, and ignore `image_size`.
    """
    framing = choose_framing(image_size, stretch, pretrained)
    source = Path(source).expanduser()
    splits = _split_folders(source)
    files = {
        split: [file for root in roots for file in _labelled_files(root)]
        for split, roots in splits.items()
    }
    classes = _taxonomy_of(source, files)
    grouped = read_taxonomy(taxonomy, classes.class_names) if taxonomy else None

    labels = {name: label for label, name in enumerate(classes.class_names)}
    listed = {split: [(x.path, labels[x.name]) for x in found] for split, found in files.items()}

    def open_source() -> Source:
        return Source(classes, {split: _read(found, framing) for split, found in listed.items()})

    name = display_name(source.resolve().name)
    if pretrained:
        data = load_photos(name, listed, classes, framing, data_dir)
    else:
        state = {split: [file_state(path) for path, _ in found] for split, found in listed.items()}
        data = load_through_cache(name, (state, classes, stretch), framing, open_source, data_dir)
    if empty := np.setdiff1d(np.arange(len(classes.class_names)), data.train.labels).tolist():
        raise DataError(f"No training image of {classes.class_names[empty[0]]} could be read.")
    roots = {root for found in splits.values() for root in found}
    used = {file.path for found in files.values() for file in found}
    skipped = _left_out(source, roots, used | {above for path in used for above in path.parents})
    data = dataclasses.replace(data, skipped=(*data.skipped, *skipped))
    return data.regrouped(grouped) if grouped else data
