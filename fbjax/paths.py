"""Paths as users give them."""

import logging
import re
from pathlib import Path

from fbjax.errors import SettingsError

_log = logging.getLogger(__name__)


def local_path(given: str | Path) -> Path:
    """Expands `~`, and refuses a URL, which would otherwise become a folder such as `gs:`."""
    path = Path(given).expanduser()
    if len(path.parts) > 1 and re.fullmatch(r"[A-Za-z][A-Za-z0-9+.-]+:", path.parts[0]):
        if not path.exists():
            raise SettingsError(
                f"{given} is a URL, and fbjax needs a local path. Use a local folder, or mount "
                "the bucket as one, as gcsfuse does."
            )
        path = path.absolute()  # An earlier release made it, and its run must still open.
        _log.warning("Warning: %s stands for the local folder %s, and no bucket.", given, path)
    return path
