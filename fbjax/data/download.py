"""Fetching a file that is known by its checksum."""

import hashlib
import http.client
import os
import urllib.request
from pathlib import Path

import tqdm

from fbjax.errors import DataError
from fbjax.storage import writing

_TIMEOUT_SECONDS = 8


def download(url: str, sha256: str, target: Path, remedy: str) -> None:
    """Puts the file at `target` only once it is whole and right. `remedy` ends each error."""
    partial, digest = target.with_name(target.name + ".partial"), hashlib.sha256()
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        file = partial.open("wb")
    try:
        with file, urllib.request.urlopen(url, timeout=_TIMEOUT_SECONDS) as response:
            size = response.length
            with tqdm.tqdm(desc=target.name, total=size, unit="B", unit_scale=True) as bar:
                while chunk := response.read(2**18):
                    with writing(target):
                        file.write(chunk)
                        file.flush()
                    digest.update(chunk)
                    bar.update(len(chunk))
        if digest.hexdigest() != sha256:
            raise DataError(f"What came from {url} has the wrong checksum. {remedy}")
        os.replace(partial, target)
    except (OSError, http.client.HTTPException) as error:
        cause = getattr(error, "reason", error)
        raise DataError(f"Cannot download {url}: {cause}. {remedy}") from error
    finally:
        partial.unlink(missing_ok=True)
