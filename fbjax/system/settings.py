"""Settings are frozen dataclasses whose fields carry their own help text."""

import dataclasses
import math
import os
import types
import typing
from collections.abc import Mapping
from typing import Any, TypeVar

from fbjax.system.errors import StorageError, require

T = TypeVar("T")


def setting(
    default: T,
    description: str,
    *,
    choices: tuple[object, ...] = (),
    at_least: float = -math.inf,
    at_most: float = math.inf,
) -> T:
    """Declares a field of a `Settings` class. Limits apply to each item of a tuple."""
    metadata = {"help": description, "choices": choices, "range": (at_least, at_most)}
    return dataclasses.field(default=default, metadata=metadata)


def field_names(cls: type) -> list[str]:
    """The names of a class's settings, and of its groups of them."""
    return [field.name for field in dataclasses.fields(cls)]


@dataclasses.dataclass(frozen=True, kw_only=True)
class Settings:
    """Gives every field its plain Python type, and checks its choices and its range."""

    def __post_init__(self) -> None:
        for field in dataclasses.fields(self):
            value = _plain(field.name, field.type, getattr(self, field.name))
            object.__setattr__(self, field.name, value)
            if field.metadata:
                for item in value if isinstance(value, tuple) else (value,):
                    _check(field, item)


def without_none(kind: Any) -> Any:
    """`int`, for `int | None`."""
    return typing.get_args(kind)[0] if types.NoneType in typing.get_args(kind) else kind


def _plain(name: str, kind: Any, value: Any) -> Any:
    """Settings must hash, to be static under `jit`, and must be saved as JSON."""
    if value is None and types.NoneType in typing.get_args(kind):
        return None
    kind = without_none(kind)
    if hasattr(value, "tolist"):  # NumPy's and JAX's arrays and scalars.
        value = value.tolist()
    if typing.get_origin(kind) is tuple:
        require(isinstance(value, list | tuple | range), f"{name} needs a list, not {value!r}.")
        return tuple(_plain(name, typing.get_args(kind)[0], item) for item in value)
    if kind is str and isinstance(value, os.PathLike):
        return os.path.abspath(value)  # A bare name might be taken for a shipped model's.
    if kind in (int, float) and isinstance(value, int | float):
        require(kind is float or value % 1 == 0, f"{name} must be a whole number, not {value}.")
        return kind(value)
    require(isinstance(value, kind), f"{name} must be of type {kind.__name__}, not {value!r}.")
    return value


def _check(field: dataclasses.Field, value: Any) -> None:
    choices, (low, high) = field.metadata["choices"], field.metadata["range"]
    if choices:
        listed = ", ".join(map(str, choices))
        require(value in choices, f"{field.name} must be one of {listed}, not {value!r}.")
    elif isinstance(value, int | float):
        limit = f"at least {low}" if high == math.inf else f"from {low} to {high}"
        in_range = math.isfinite(value) and low <= value <= high
        require(in_range, f"{field.name} must be {limit}, not {value}.")


def from_dict(cls: type[T], values: Mapping[str, Any]) -> T:
    """Undoes `dataclasses.asdict`. A field that `values` lacks takes its default."""
    hints = typing.get_type_hints(cls)
    if unknown := ", ".join(sorted(values.keys() - field_names(cls))):
        raise StorageError(f"Saved settings that this fbjax lacks: {unknown}. Upgrade fbjax.")
    return cls(
        **{
            name: from_dict(hints[name], value) if isinstance(value, Mapping) else value
            for name, value in values.items()
        }
    )


def flatten(settings: Settings | Mapping[str, Any]) -> dict[str, Any]:
    """Every setting by its own name, those of nested groups included."""
    flat: dict[str, Any] = {}
    for name, value in (vars(settings) if isinstance(settings, Settings) else settings).items():
        flat |= flatten(value) if isinstance(value, Settings | Mapping) else {name: value}
    return flat


def from_flat(cls: type[T], values: Mapping[str, Any]) -> T:
    """Undoes `flatten`. It ignores names that are not its own, and defaults those missing."""
    own: dict[str, Any] = {}
    hints = typing.get_type_hints(cls)
    for name in field_names(cls):
        if dataclasses.is_dataclass(hints[name]):
            own[name] = from_flat(hints[name], values)
        elif name in values:
            own[name] = values[name]
    return cls(**own)
