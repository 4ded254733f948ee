"""Copying photos into a folder for each answer. Nothing is ever moved or overwritten."""

import contextlib
import itertools
import os
import re
import unicodedata
from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import BinaryIO

from fbjax.cli.row_formats import Row
from fbjax.inference.taxonomy import Taxonomy
from fbjax.storage.copies import add_copy, remove_abandoned
from fbjax.storage.files import writing
from fbjax.system.errors import StorageError, printable, require
from fbjax.system.paths import local_path

_LONGEST_NAME = 200  # Bytes. File systems allow 255, and a number may be added.


def _shortened(name: str) -> str:
    return name.encode(errors="replace")[:_LONGEST_NAME].decode(errors="ignore")


def _folder_name(answer: str) -> str:
    """One visible name that Linux, macOS and Windows all allow."""
    name = _shortened(re.sub(r'^[. ]|[\x00-\x1f\x7f/\\<>:"|?*]', "_", answer))
    name = re.sub(r"[. ]$|^$", "_", name)
    return re.sub(r"(?i)^(?=(con|prn|aux|nul|com\d|lpt\d)(\.|$))", "_", name)


def _numbered(stem: str, suffix: str = "") -> Iterator[str]:
    """A name, and then the same with 2, 3 and so on."""
    fits = len((stem + suffix).encode(errors="replace")) <= 255
    yield (stem if fits else _shortened(stem)) + suffix
    yield from (f"{_shortened(stem)} ({number}){suffix}" for number in itertools.count(2))


def _holds(path: Path, content: BinaryIO) -> bool:
    """Block by block, since a video may not fit in memory."""
    with path.open("rb") as file:
        while (block := file.read(2**20)) == content.read(2**20):
            if not block:
                return True
    return False


def add_file(folder: Path, stem: str, suffix: str, content: BinaryIO, mode: int) -> Path | None:
    """Writes it under the first name that is free. None if one before that holds it already."""
    for target in (folder / name for name in _numbered(stem, suffix)):
        content.seek(0)
        if not os.path.lexists(target):
            with contextlib.suppress(FileExistsError):  # Another command was quicker.
                add_copy(target, content, mode)
                return target
            content.seek(0)
        if target.is_file() and _holds(target, content):
            break
    return None


class AnswerFolders:
    """Each answer has a folder of its own, even where their names would come out alike."""

    def __init__(self, root: str, taxonomy: Taxonomy):
        self._root = local_path(root)
        self._copied = self._present = self._passed_over = 0
        require(not self._root.is_file(), f"{root} is a file. Give --sort_into a folder.")
        answers: list[tuple[str | None, str | None]] = [("unknown", None), (None, None)]
        answers += [("fine", name) for name in taxonomy.class_names]
        answers += [("coarse", name) for name in taxonomy.group_names]
        self._folders, taken = {}, set()
        for level, name in answers:
            for free in _numbered(_folder_name(name if name is not None else level or "no answer")):
                if (folded := unicodedata.normalize("NFC", free).casefold()) not in taken:
                    break
            taken.add(folded)
            # In UTF-8, since the locale's own encoding may lack a class's letters.
            self._folders[level, name] = folder = self._root / os.fsdecode(free.encode())
            if folder.is_symlink() or folder.is_file():
                kind = "link, which may lead anywhere" if folder.is_symlink() else "file"
                raise StorageError(f"{folder} is a {kind}. Move it, or choose another --sort_into.")
            remove_abandoned(folder)
        with writing(self._root):
            self._root.mkdir(parents=True, exist_ok=True)

    def without_its_own(self, paths: Sequence[Path], inputs: Sequence[str]) -> list[Path]:
        """Less those that lie in an answer's folder already, if an input holds all of those."""
        if not any(self._root.resolve().is_relative_to(Path(given).resolve()) for given in inputs):
            return list(paths)
        folders = {folder.resolve() for folder in self._folders.values()}
        rest = [path for path in paths if path.parent.resolve() not in folders]
        self._passed_over = len(paths) - len(rest)
        return rest

    def copy(self, row: Row) -> Row:
        """Copies the row's file, unless the folder has it. Another of its name gets a number."""
        source, folder = Path(row["file"]), self._folders[row["level"], row["name"]]
        with writing(folder):
            folder.mkdir(exist_ok=True)
            with source.open("rb") as photo:
                target = add_file(folder, source.stem, source.suffix, photo, source.stat().st_mode)
            if target:
                os.utime(target, ns=(source.stat().st_atime_ns, source.stat().st_mtime_ns))
                self._copied += 1
            else:
                self._present += 1
        return row

    def summary(self) -> str:
        """What has been done."""
        present = f" {self._present:,} were there already." if self._present else ""
        if self._passed_over:
            present += f" The {self._passed_over:,} files in its folders were not looked at again."
        return f"Copied {self._copied:,} files into {printable(str(self._root))}.{present}"
