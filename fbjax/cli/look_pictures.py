"""Writing a picture of the looks at each photo. Nothing is ever overwritten."""

import io
import itertools
import os
from collections.abc import Iterable, Iterator
from pathlib import Path

from fbjax.cli.answer_folders import add_file
from fbjax.cli.row_formats import Row
from fbjax.data.image_files import display_name
from fbjax.inference.answers import in_words
from fbjax.photos.classifier import Classifier
from fbjax.photos.look_pictures import draw_looks, seen_in
from fbjax.storage.copies import remove_abandoned
from fbjax.storage.files import writing
from fbjax.system.errors import require
from fbjax.system.paths import local_path

_SUFFIX, _AT_ONCE = ".looks.png", 16


def without_pictures(paths: Iterable[Path], root: str) -> list[Path]:
    """Less those that an earlier command wrote there."""
    folder = local_path(root).resolve()
    return [x for x in paths if not (x.name.endswith(_SUFFIX) and x.parent.resolve() == folder)]


def with_pictures(rows: Iterable[Row], model: Classifier, root: str) -> Iterator[Row]:
    """The same rows. Each photo runs again, so that every look up to its answer's can be shown."""
    require(not (folder := local_path(root)).is_file(), f"{root} is a file. Give --show a folder.")
    with writing(folder):
        folder.mkdir(parents=True, exist_ok=True)
    remove_abandoned(folder)

    def each(rest: Iterator[Row]) -> Iterator[Row]:
        while part := list(itertools.islice(rest, _AT_ONCE)):
            shown = [row for row in part if os.path.isfile(row["file"])]  # A pipe is empty now.
            files = [Path(row["file"]) for row in shown]
            for row, file, looks in zip(shown, files, seen_in(model, files), strict=True):
                title = f"{display_name(file.name)}: {in_words(row['name'], row['level'])}"
                picture = draw_looks(file, looks[: row["iterations"]], title)
                with writing(folder):
                    mode = file.stat().st_mode & 0o666  # It shows the photo, so is as private.
                    add_file(folder, file.stem, _SUFFIX, io.BytesIO(picture.png), mode)
            yield from part

    return each(iter(rows))
