"""What every command shares: flags from settings, presets, short help and short errors."""

import contextlib
import dataclasses
import itertools
import logging
import os
import re
import signal
import sys
import textwrap
import typing
from collections.abc import Callable, Iterator, Sequence
from pathlib import Path
from typing import Any, TypeVar

from absl import flags

from experiments import quit_at_once
from fbjax.data.text_file import read_text
from fbjax.errors import DataError, FbjaxError, SettingsError, StoppedError, printable
from fbjax.settings import from_flat

T = TypeVar("T")
CONFIGS = Path(__file__).parent / "configs"
_HELP = {"-h", "--help", "--helpfull"}
_GUARD = "\0"  # No argument can hold it.
_DEFINE: dict[type, Any] = {
    bool: flags.DEFINE_bool,
    int: flags.DEFINE_integer,
    float: flags.DEFINE_float,
    str: flags.DEFINE_string,
}


def asks_for_help(arguments: Sequence[str]) -> bool:
    """Whether a flag for help comes before any `--`."""
    return not _HELP.isdisjoint(itertools.takewhile("--".__ne__, arguments))


class _CommaList(flags.ArgumentParser):
    def __init__(self, kind: type):
        self.kind = kind

    def parse(self, argument: Any) -> Any:
        parts = argument.split(",") if isinstance(argument, str) else argument
        return tuple(self.kind(text) for part in parts if (text := str(part).strip()))


class Command:
    """A command's flags. Each has its own set, so several can live in one process.

    Attributes:
      presets: The prefixes of the presets that suit the command.
      values: The flags.
    """

    def __init__(self, usage: str | None, presets: tuple[str, ...] = ()):
        self.usage, self.presets, self.values = usage, presets, flags.FlagValues()
        self.values.set_gnu_getopt()
        self._help: dict[str, str] = {}
        self._detail: set[str] = set()

    def flag(self, name: str, kind: Any, default: Any, description: str) -> None:
        """Defines a flag of type bool, int, float, str, or a tuple of one of the last three."""
        self._help[name] = description
        options = {"flag_values": self.values, "module_name": __name__}
        if typing.get_origin(kind) is tuple:
            parser = _CommaList(typing.get_args(kind)[0])
            flags.DEFINE(parser, name, default, description, serializer=None, **options)  # type: ignore[call-overload]
        else:
            _DEFINE[kind](name, default, description, **options)

    def flags_for(self, settings: type, detail: bool = False) -> None:
        """Defines a flag for each setting. Those of nested groups show in --helpfull alone."""
        hints = typing.get_type_hints(settings)
        for field in dataclasses.fields(settings):
            if dataclasses.is_dataclass(hints[field.name]):
                self.flags_for(hints[field.name], detail=True)
                continue
            if field.name in self.values:  # Two kinds of settings share it.
                continue
            choices = ", ".join(map(str, field.metadata["choices"]))
            description = field.metadata["help"] + (f" Choices: {choices}." if choices else "")
            self.flag(field.name, hints[field.name], field.default, description)
            self._detail |= {field.name} if detail else set()

    def hide(self, *names: str) -> None:
        """Leaves flags that do not suit the command out of its help."""
        self._help = {name: text for name, text in self._help.items() if name not in names}

    def settings(self, cls: type[T]) -> T:
        """The settings that the flags give."""
        return from_flat(cls, self.values.flag_values_dict())

    def preset_names(self) -> list[str]:
        """The packaged presets that suit this command."""
        return sorted(p.stem for p in CONFIGS.glob("*.cfg") if p.stem.startswith(self.presets))

    def expand(
        self, arguments: Sequence[str], packaged: bool = True, above: tuple[Path, ...] = ()
    ) -> list[str]:
        """Replaces each --preset and --flagfile by its flags, in place, so later flags win.

        Without `packaged`, the packaged presets are dropped, which leaves the user's own flags.
        """
        expanded, rest = [], iter(arguments)
        for argument in rest:
            name, has_value, value = argument.lstrip("-").partition("=")
            if not (self.presets and argument[:1] == "-" and name in ("preset", "flagfile")):
                expanded.append(argument)
                continue
            value = value if has_value else next(rest, "")
            if name == "preset" and value not in self.preset_names():
                known = ", ".join(self.preset_names())
                raise SettingsError(f"There is no preset {value!r}. Choose from {known}.")
            path = CONFIGS / f"{value}.cfg" if name == "preset" else Path(value).expanduser()
            if path.resolve() in above:
                raise SettingsError(f"The flagfile {path} includes itself.")
            is_preset = path.resolve().parent == CONFIGS.resolve()
            if packaged or not is_preset:
                lines = _read_flagfile(self._preset_file(path) if is_preset else path)
                expanded += self.expand(lines, packaged, (*above, path.resolve()))
        return expanded

    def _preset_file(self, path: Path) -> Path:
        return path

    def parse(self, arguments: Sequence[str]) -> list[str]:
        """Sets the flags, and returns the other arguments."""
        if asks_for_help(arguments):
            with contextlib.suppress(SettingsError):  # So that the help shows a preset's values.
                Command.parse(self, [argument for argument in arguments if argument not in _HELP])
            self._print_help("--helpfull" in arguments)
            raise SystemExit(0)
        self.values.unparse_flags()
        try:
            rest = self.values(["", *self._guard_inputs(self.expand(arguments))])[1:]
        except flags.Error as error:
            raise SettingsError(f"{str(error).rstrip('.?')}. See --help.") from error
        return [argument.removeprefix(_GUARD) for argument in rest]

    def _guard_inputs(self, arguments: Sequence[str]) -> Iterator[str]:
        """Keeps a negative number, or a file such as -1.jpg, from being taken for a flag."""
        is_value = False
        for argument in arguments:
            name, has_value, _ = argument.lstrip("-").partition("=")
            is_flag = argument[:1] == "-" and name in self.values and not is_value
            is_input = re.match(r"-[0-9]", argument) or os.path.lexists(argument)
            yield _GUARD + argument if is_input and not (is_flag or is_value) else argument
            is_value = is_flag and not has_value and not self.values[name].boolean

    def _print_help(self, full: bool) -> None:
        print(self.usage)
        entries = {
            name: description + _shown(self.values[name].value)
            for name, description in self._help.items()
            if full or name not in self._detail
        }
        if self.presets:
            entries = {
                "preset": f"Packaged flags: {', '.join(self.preset_names())}.",
                "flagfile": "A file of flags, one on each line. Later flags override earlier ones.",
                **entries,
            }
        if self._detail and not full:
            entries["helpfull"] = "List the flags of the model and its training too."
        for name, description in entries.items():
            lead = f"  --{name:<19} "
            print(textwrap.fill(description, 100, initial_indent=lead, subsequent_indent=" " * 24))
        if self.presets:
            print(
                "\nIn brackets: the value from the preset and flags. --noNAME turns a switch off."
            )


def _shown(value: Any) -> str:
    if isinstance(value, bool):
        return " [on]" if value else ""
    text = ",".join(map(str, value)) if isinstance(value, tuple) else value
    return "" if text in (None, "") else f" [{text}]"


def preset_settings(cls: type[T], *arguments: str) -> T:
    """The settings that these flags give, with any packaged --preset among them."""
    command = Command(None, ("",))
    command.flags_for(cls)
    command.parse(arguments)
    return command.settings(cls)


def _read_flagfile(path: Path) -> list[str]:
    try:
        text = read_text(path, megabytes=1)
    except DataError as error:
        raise SettingsError(str(error)) from error
    lines = (line.strip() for line in text.splitlines())
    return [line for line in lines if line and not line.startswith(("#", "//"))]


def show_skipped(skipped: Sequence[str], counted: bool = True) -> None:
    """Names the files that could not be used. They are `counted` if each line is one file."""
    for message in skipped:
        print(f"Skipped: {printable(message)}", file=sys.stderr)
    if skipped and counted:
        print(f"{len(skipped)} file{'s' * (len(skipped) > 1)} skipped.", file=sys.stderr)


def _set_up_jax() -> None:
    from fbjax import runtime, trace_cache

    if not runtime.has_accelerator_plugin():  # There, many threads would queue for one heap.
        runtime.keep_freed_memory()
    runtime.cache_compilations()
    trace_cache.enable()


def run(main: Callable[[list[str]], int | None], arguments: list[str] | None = None) -> None:
    """Runs a command as the whole process. A user's mistake is printed without a traceback."""
    arguments = sys.argv[1:] if arguments is None else arguments
    if not asks_for_help(arguments):  # The daily commands give their help without importing JAX.
        _set_up_jax()
    log = logging.getLogger("fbjax")
    log.addHandler(logging.StreamHandler())
    log.setLevel(logging.INFO)
    log.propagate = False
    logging.getLogger("absl").setLevel(logging.CRITICAL)  # Orbax logs each error that it raises.
    try:
        if signal.getsignal(signal.SIGINT) is quit_at_once:
            signal.signal(signal.SIGINT, signal.default_int_handler)
        status = main(arguments)
        sys.stdout.flush()
    except StoppedError as stopped:
        print(stopped, file=sys.stderr)
        sys.exit(128 + stopped.signal)
    except FbjaxError as error:
        sys.exit(f"Error: {error}")
    except KeyboardInterrupt:
        sys.exit(130)
    except BrokenPipeError:  # The reader, such as `head`, has seen enough.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())
        sys.exit(141)
    except OSError as error:  # A folder without permission, or a drive that has gone.
        sys.exit(f"Error: {error}")
    sys.exit(status)
