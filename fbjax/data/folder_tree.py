"""Finding the images in a folder. What else it holds is counted, and never dropped in silence."""

import logging
import os
from collections.abc import Iterable, Iterator, Sequence
from pathlib import Path

from fbjax.data.image_files import display_name, is_image
from fbjax.errors import DataError, some_of

_log = logging.getLogger(__name__)
MAX_DEPTH = 64
# What operating systems, network drives and archivers add, in lower case.
_SYSTEM_NAMES = {
    *("__macosx", "icon\r", "network trash folder", "temporary items", "lost+found", "lost.dir"),
    *("$recycle.bin", "system volume information", "found.000", "desktop.ini", "thumbs.db"),
    *("ehthumbs.db", "@eadir", "#recycle", "#snapshot", "~snapshot", "@recycle", "@__thumb"),
    *("@recently-snapshot", "@transcode", "@tmp"),
}


def _is_hidden(name: str) -> bool:
    of_windows = name == "RECYCLER" or name.endswith(":Zone.Identifier")
    return name.startswith(".") or name.lower() in _SYSTEM_NAMES or of_windows


def visible_entries(folder: Path) -> list[Path]:
    """A folder's entries in order, without the hidden ones and those that systems add."""
    try:
        names = sorted(os.listdir(folder), key=display_name)
    except OSError as error:
        raise DataError(f"Cannot list {folder}: {error.strerror}.") from error
    return [folder / name for name in names if not _is_hidden(name)]


def find_files(
    folder: Path, faults: list[str] | None = None, above: Sequence[Path] = ()
) -> Iterator[Path]:
    """Every visible file below `folder`, in order. A link back to a folder `above` is ignored.

    A folder that cannot be listed is an error, or a message in `faults` if that is given.
    """
    try:
        if len(above) > MAX_DEPTH:
            raise DataError(
                f"{above[1]} has folders that are nested past the limit of {MAX_DEPTH}. Move "
                "their images further up, and remove them."
            )
        entries = visible_entries(folder)
    except DataError as error:
        if faults is None:
            raise
        faults.append(str(error))
        return
    above = (*above, folder.resolve())
    for path in entries:
        if not path.is_dir():
            yield path
        elif path.resolve() not in above:
            yield from find_files(path, faults, above)


def find_images(folder: Path) -> Iterator[Path]:
    """Those of `find_files` that are images."""
    return filter(is_image, find_files(folder))


def describe_others(files: Sequence[Path]) -> list[str]:
    """A line that counts these files, which are not images, if there are any."""
    what = "files are not images" if files[1:] else "file is not an image"
    names = some_of([display_name(path.name) for path in files])
    return [f"{len(files):,} {what} of a known type: {names}."] * bool(files)


def images_to_use(folder: Path, faults: list[str] | None = None) -> Iterator[Path]:
    """`find_images`, with a warning at the end that counts the other files."""
    others = []
    for path in find_files(folder, faults):
        if is_image(path):
            yield path
        elif faults is not None and not path.exists():
            faults.append(f"The link {display_name(str(path))} leads nowhere.")
        else:
            others.append(path)
    for line in describe_others(others):
        _log.warning("Left out: %s", line)


def expand_folders(inputs: Iterable[str], skipped: list[str]) -> Iterator[Path]:
    """The files, and the images below the folders. An empty folder gets a line in `skipped`."""
    for given in map(Path, inputs):
        found, before = False, len(skipped)
        for path in images_to_use(given, skipped) if given.is_dir() else [given]:
            found = True
            yield path
        if not found and len(skipped) == before:
            skipped.append(f"{display_name(str(given))} holds no image files.")
