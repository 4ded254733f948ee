"""Replacing an export in a folder that may hold a user's own files too.

Many files cannot change in one step. So the new export first appears whole in a hidden folder, to
which predict.py and model.json turn until its files have been copied to their places. If the
process is killed meanwhile, the next export finishes that copy.
"""

import json
import os
import shutil
from collections.abc import Mapping
from contextlib import AbstractContextManager
from pathlib import Path
from typing import Any

from fbjax.data.array_cache import content_key
from fbjax.storage.bundles import DamagedError, read_json, to_json
from fbjax.storage.files import write_synced, writing
from fbjax.storage.locks import locked
from fbjax.system.errors import StorageError

_WORK = ".fbjax-export"  # predict.py knows it too.
_SCRIPT, _FACTS, _PLAN = "predict.py", "model.json", "plan.json"
Keys = Mapping[str, str | None]  # Each file's `content_key`, or None if any content will do.


def _in_the_way(folder: Path, what: str) -> StorageError:
    return StorageError(
        f"Exporting to {folder} would overwrite {what}. Move that, or choose another folder."
    )


def _facts(folder: Path) -> Keys:
    """The files that the folder's export lists as its own."""
    try:
        if os.path.lexists(folder / _FACTS):
            facts = read_json(folder / _FACTS)
            return dict(facts["files"]) if facts["graphs"] else {}
    except (DamagedError, KeyError, TypeError, ValueError):
        raise _in_the_way(folder, f"your own {_FACTS}") from None
    return {}


def _is_among(folder: Path, name: str, *exports: Keys) -> bool:
    """Whether the file is as one of these exports wrote it."""
    path = folder / name
    keys = [export[name] for export in exports if name in export]
    inside = path.parent.resolve().is_relative_to(folder.resolve())
    if not (keys and inside and path.is_file()):
        return False
    return None in keys or content_key(path.read_bytes()) in keys


def _require_ours(folder: Path, new: Keys, *earlier: Keys) -> None:
    for name in new:
        if os.path.lexists(folder / name) and not _is_among(folder, name, new, *earlier):
            raise _in_the_way(folder, f"your own {name}")
        for above in Path(name).parents[:-1]:
            if (folder / above).is_symlink() or (folder / above).is_file():
                raise _in_the_way(folder, f"your own {above}")


def _lock(folder: Path) -> AbstractContextManager[None]:
    return locked(folder / f"{_WORK}.lock", f"Waiting for another export to {folder}.", wait=True)


def require_free(folder: Path, files: Mapping[str, bytes]) -> None:
    """Refuses a folder in which one of these files would replace one that fbjax did not write."""
    if folder.is_file():
        raise _in_the_way(folder, "a file")
    if folder.exists():
        with _lock(folder), writing(folder):
            if (folder / _WORK / "new").exists():
                _copy_into_place(folder)
            keys = {name: content_key(content) for name, content in files.items()}
            _require_ours(folder, keys, _facts(folder))


def _copy_into_place(folder: Path) -> None:
    new, scratch = folder / _WORK / "new", folder / _WORK / "copy"
    facts, earlier = read_json(new / _FACTS), json.loads((new / _PLAN).read_bytes())
    _require_ours(folder, facts["files"], earlier, _facts(folder))

    def put(name: str, content: bytes) -> None:
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        write_synced(scratch, content)
        scratch.replace(folder / name)

    put(_SCRIPT, (new / _SCRIPT).read_bytes())
    put(_FACTS, to_json(facts | {"graphs": [f"{_WORK}/new/{x}" for x in facts["graphs"]]}).encode())
    for name in earlier.keys() - facts["files"].keys():
        if _is_among(folder, name, earlier):
            (folder / name).unlink()
    for name in (*sorted(facts["files"].keys() - {_SCRIPT}), _FACTS):
        put(name, (new / name).read_bytes())
    new.rename(folder / _WORK / "done")


def write_export(folder: Path, files: Mapping[str, bytes], facts: Mapping[str, Any]) -> None:
    """Writes these files, and the facts as model.json. Processes that export take turns."""
    work, keys = folder / _WORK, {name: content_key(content) for name, content in files.items()}
    with _lock(folder), writing(folder):
        try:
            if (work / "new").exists():
                _copy_into_place(folder)
            shutil.rmtree(work, ignore_errors=True)
            _require_ours(folder, keys, earlier := _facts(folder))
            records = {_FACTS: to_json({**facts, "files": keys}), _PLAN: json.dumps(earlier)}
            for name, content in [*files.items(), *((k, x.encode()) for k, x in records.items())]:
                (work / "writing" / name).parent.mkdir(parents=True, exist_ok=True)
                write_synced(work / "writing" / name, content)
            (work / "writing").rename(work / "new")
            _copy_into_place(folder)
        finally:
            if not (work / "new").exists():
                shutil.rmtree(work, ignore_errors=True)
