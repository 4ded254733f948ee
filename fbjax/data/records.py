"""The TFDS cache through which every image data set is read, without TensorFlow."""

import contextlib
import functools
import hashlib
import io
import os
import shutil
from collections.abc import Callable, Iterable, Iterator, Mapping
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import tensorflow_datasets as tfds

from fbjax.data.array_cache import cache_folder
from fbjax.data.image_set import ImageSet
from fbjax.data.perceptual_hash import SIDE
from fbjax.storage.files import cause_of, without_absl_logs, writing
from fbjax.storage.locks import locked
from fbjax.system.errors import DataError, FbjaxError, require
from fbjax.system.paths import plain_alias
from fbjax.system.progress import with_progress
from fbjax.system.settings import Settings

IN_MEMORY_BYTES = 256_000_000


class Source(NamedTuple):
    """What a data set's reader offers to the cache.

    Attributes:
      taxonomy: What the labels stand for, if they are classes. It is kept in the metadata.
      splits: 'train' and any others, each yielding a uint8 image and its label, or the
        error that made an image unreadable. A user's own files add each image's checksum, path and
        thumbnail, as in `ImageSet`.
    """

    taxonomy: Settings | None
    splits: Mapping[str, Iterable[tuple | DataError]]


def check_image_size(size: int) -> None:
    """Refuses a side that would make a useless or a vast cache."""
    require(4 <= size <= 1024, f"image_size must be from 4 to 1024, not {size}.")


def file_state(path: Path) -> tuple[object, ...]:
    """Changes whenever the file is written, replaced or moved, without reading it."""
    try:
        status = path.stat()
    except OSError:
        return (str(path.absolute()),)
    return (str(path.absolute()), status.st_size, status.st_mtime_ns, status.st_ctime_ns)


class FbjaxImages(tfds.core.GeneratorBasedBuilder):
    """Square RGB images with labels. Each state of each source is a configuration of its own."""

    VERSION = tfds.core.Version("1.2.0")

    def __init__(self, name: str, size: int, open_source: Callable[[], Source], folder: Path):
        self._size, self._open_source = size, open_source
        config = tfds.core.BuilderConfig(name=name)
        super().__init__(data_dir=folder, config=config, file_format="array_record")

    def _info(self) -> tfds.core.DatasetInfo:
        # `features.Image` would import TensorFlow to encode an array.
        shape = (self._size, self._size, 3)
        image = tfds.features.Tensor(shape=shape, dtype=np.uint8, encoding="bytes")
        return tfds.core.DatasetInfo(
            builder=self,
            features=tfds.features.FeaturesDict({"image": image, "label": np.int64}),
            metadata=tfds.core.MetadataDict(),
            disable_shuffling=True,
        )

    def _split_generators(self, dl_manager: Any) -> dict[str, Iterator]:
        source = self._open_source()
        taxonomy = source.taxonomy and vars(source.taxonomy)
        self.info.metadata.update(taxonomy=taxonomy, skipped=[], labels={}, files={}, sha256={})
        return {name: self._generate_examples(name, rows) for name, rows in source.splits.items()}

    def _generate_examples(self, split: str, rows: Iterable) -> Iterator[tuple[int, dict]]:
        # The labels are kept apart as well, so that splitting need not read the images.
        labels: list[int] = []
        files: list[tuple] = []
        self.info.metadata["labels"][split], self.info.metadata["files"][split] = labels, files
        skipped, digest = self.info.metadata["skipped"], hashlib.sha256()
        for row in with_progress(rows, f"Preparing {split}", "images"):
            if isinstance(row, DataError):
                skipped.append(str(row))
            else:
                yield len(labels), {"image": row[0], "label": row[1]}
                labels.append(int(row[1]))
                files += [(*row[2:4], row[4].tobytes().hex())] if row[2:] else []
                digest.update(row[0].tobytes() + b"".join(b"%d," % x for x in row[1:3]))
        self.info.metadata["sha256"][split] = digest.hexdigest()
        if not labels:
            raise DataError(f"No {split} image could be read. {' '.join(skipped[-1:])}")


@contextlib.contextmanager
def reading_cache(folder: Path) -> Iterator[None]:
    """Reports damage to a prepared data set as a `DataError`."""
    try:
        yield
    except FbjaxError:
        raise
    except Exception as error:  # TFDS and ArrayRecord have no type of their own for this.
        raise DataError(
            f"The prepared data in {folder.resolve()} is damaged or unreadable "
            f"({cause_of(error)}). If the disk is sound, delete it and try again."
        ) from error


def _read_records(records: Any, folder: Path, size: int, positions: np.ndarray) -> np.ndarray:
    images = np.empty((len(positions), size, size, 3), np.uint8)
    for start in range(0, len(positions), 1024):
        with reading_cache(folder):
            rows = records.__getitems__(positions[start : start + 1024].tolist())
            images[start : start + 1024] = [row["image"] for row in rows]
    return images


def _open_split(builder: FbjaxImages, split: str, size: int) -> ImageSet:
    labels, folder = np.array(builder.info.metadata["labels"][split], np.int32), builder.data_path
    with reading_cache(folder):
        read: Callable = functools.partial(
            _read_records, builder.as_data_source(split), folder, size
        )
    if len(labels) * size * size * 3 <= IN_MEMORY_BYTES:
        read = read(np.arange(len(labels))).__getitem__
    if not (about := builder.info.metadata["files"][split]):
        return ImageSet(labels, read)
    checksums, files, texts = zip(*about, strict=True)
    small = np.frombuffer(bytes.fromhex("".join(texts)), np.uint8).reshape(-1, SIDE, SIDE, 3)
    return ImageSet(
        labels, read, files=np.array(files, "O"), checksums=np.array(checksums), thumbnails=small
    )


def _hash(value: object) -> str:
    return hashlib.sha256(ascii(value).encode()).hexdigest()[:16]


@contextlib.contextmanager
def _quietly() -> Iterator[None]:
    tfds.disable_progress_bar()
    try:
        with contextlib.redirect_stdout(io.StringIO()), without_absl_logs():
            yield
    finally:
        tfds.enable_progress_bar()


def open_cache(
    source_state: object,
    size: int,
    open_source: Callable[[], Source],
    data_dir: str | Path | None,
    private: bool = False,
) -> tuple[dict[str, ImageSet], dict[str, Any]]:
    """The splits and metadata of a source's cached copy, written first if `source_state` is new.

    Only this user may read a `private` copy.
    """
    key = (source_state, private and os.getuid())
    folder, name = cache_folder(data_dir), f"{_hash(key)}_{size}px"

    def open_builder() -> FbjaxImages:
        with reading_cache(folder / "fbjax_images" / name), without_absl_logs():
            return FbjaxImages(name, size, open_source, plain_alias(folder))

    # A whole copy appears in one step, so reading needs no lock, and the disk may be read-only.
    if not (builder := open_builder()).is_prepared():
        busy = f"Waiting for another run, which is preparing data in {folder}."
        with locked(folder / "fbjax_images.lock", busy, wait=True):
            if not (builder := open_builder()).is_prepared():
                for abandoned in folder.glob("fbjax_images/*/*incomplete*"):
                    shutil.rmtree(abandoned, ignore_errors=True)
                offline = tfds.download.DownloadConfig(try_download_gcs=False)
                with writing(folder), _quietly():
                    if private:
                        (folder / "fbjax_images" / name).mkdir(0o700, parents=True, exist_ok=True)
                    builder.download_and_prepare(download_config=offline)

    with reading_cache(builder.data_path):
        metadata = dict(builder.info.metadata)
    return {split: _open_split(builder, split, size) for split in metadata["labels"]}, metadata


def fingerprint(metadata: dict[str, Any], *more: object) -> str:
    """Comes from the data's content, so that a run survives the moving of its source."""
    return _hash((sorted(metadata["sha256"].items()), *more))
