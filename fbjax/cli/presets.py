"""Flagfiles, and the packaged ones, which are called presets.

absl's own reader knows no --preset, and misreads a file that Windows saved with a byte order mark.
"""

from collections.abc import Iterator, Sequence
from pathlib import Path
from typing import TypeVar

from fbjax.cli.command import Command
from fbjax.data.text_file import read_text
from fbjax.system.errors import DataError, SettingsError, require
from fbjax.system.settings import from_flat

T = TypeVar("T")
CONFIGS = Path(__file__).parents[2] / "experiments" / "configs"  # The wheel holds both packages.


def preset_names(prefixes: tuple[str, ...] = ("",)) -> list[str]:
    """The presets whose names begin in one of these ways."""
    return sorted(path.stem for path in CONFIGS.glob("*.cfg") if path.stem.startswith(prefixes))


def _read_flagfile(path: Path) -> list[str]:
    try:
        lines = map(str.strip, read_text(path, megabytes=1).splitlines())
    except DataError as error:
        raise SettingsError(str(error)) from error
    return [line for line in lines if line and not line.startswith(("#", "//"))]


def expand(
    arguments: Sequence[str], presets: Sequence[str], above: tuple[Path, ...] = ()
) -> Iterator[tuple[str, str]]:
    """Replaces each --preset and --flagfile by its flags, in place, so that later flags win.

    Yields:
      Each argument, and the preset that was named for it. That is '' for the user's own.
    """
    rest = iter(arguments)
    for argument in rest:
        name, has_value, value = argument.lstrip("-").partition("=")
        if not (argument[:1] == "-" and name in ("preset", "flagfile")):
            yield argument, next((x.stem for x in above if x.parent == CONFIGS.resolve()), "")
            continue
        value = value if has_value else next(rest, "")
        known = name == "flagfile" or value in presets
        require(known, f"There is no preset {value!r}. Choose from {', '.join(presets)}.")
        path = CONFIGS / f"{value}.cfg" if name == "preset" else Path(value).expanduser()
        require(path.resolve() not in above, f"The flagfile {path} includes itself.")
        yield from expand(_read_flagfile(path), presets, (*above, path.resolve()))


def preset_settings(cls: type[T], *arguments: str) -> T:
    """The settings that these flags give, with any --preset among them."""
    command = Command(None)
    command.flags_for(cls)
    command.parse([argument for argument, _ in expand(arguments, preset_names())])
    return from_flat(cls, command.present())
