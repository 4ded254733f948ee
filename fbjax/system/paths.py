"""Paths as users give them, and as other libraries need them."""

import atexit
import contextlib
import functools
import logging
import re
import tempfile
import unicodedata
from collections.abc import Iterable, Iterator
from pathlib import Path

from fbjax.system.errors import SettingsError, StorageError

_log = logging.getLogger(__name__)
# Orbax and TFDS take brackets for a glob, a backslash for a separator and `gs:` for a bucket. Their
# back ends reserve `.__lock`, and need UTF-8. They are shown such paths through links.
_MISREAD = re.compile(r"[\[\\*?\udc80-\udcff]|:/|\.__lock")


def local_path(given: str | Path) -> Path:
    """Expands `~`, and refuses a URL, which would otherwise become a folder such as `gs:`."""
    path = Path(given).expanduser()
    if len(path.parts) > 1 and re.fullmatch(r"[A-Za-z][A-Za-z0-9+.-]+:", path.parts[0]):
        if not path.exists():
            raise SettingsError(
                f"{given} is a URL, and fbjax needs a local path. Use a local folder, or mount "
                "the bucket as one, as gcsfuse does."
            )
        path = path.absolute()  # It may hold a run, which must still open.
        _log.warning("Warning: %s stands for the local folder %s, and no bucket.", given, path)
    return path


def without_folders(text: str, folders: Iterable[Path]) -> str:
    """A path or a message, with each path in it starting below the first folder that holds it."""
    for folder in folders:
        forms = [str(folder.absolute()), str(folder)]
        for form in (*forms, *(unicodedata.normalize("NFC", x) for x in forms)):
            start = r"(?<![^\s'])" + re.escape(form.rstrip("/"))
            text = re.sub(f"{start}/", "", text)
            if "/" in form.strip("/"):  # A bare name may be any word, and gives nothing away.
                text = re.sub(rf"{start}(?=[.,:]?(\s|$))", "the source folder", text)
    return text


def is_misread(path: Path) -> bool:
    """Whether Orbax or TFDS would take this path for something else."""
    return bool(_MISREAD.search(str(path)))


@contextlib.contextmanager
def temporary_links(targets: Iterable[tuple[str, Path]]) -> Iterator[Path]:
    """A temporary folder that holds a link of each name."""
    with contextlib.ExitStack() as stack:
        try:
            folder = Path(stack.enter_context(tempfile.TemporaryDirectory(prefix="fbjax")))
            for name, target in targets:
                (folder / name).symlink_to(target)
        except OSError as error:
            raise StorageError(
                f"This path is opened through links in the temporary folder, and they cannot be "
                f"made ({error.strerror}). Set TMPDIR to a writable folder."
            ) from error
        yield folder


@functools.cache
def plain_alias(folder: Path) -> Path:
    """An absolute path to the folder that is not misread, and lasts as long as the process."""
    if not is_misread(folder):
        return folder
    atexit.register((held := contextlib.ExitStack()).close)
    return held.enter_context(temporary_links([("folder", folder)])) / "folder"
