"""Reads a pickle of lists, dictionaries and byte arrays, without importing or calling anything."""

import io
import pickle
from typing import Any


class Record:
    """Stands in for a NumPy object, and only keeps the values that it was to be built from."""

    def __init__(self, *values: Any):
        self.values = values

    def __setstate__(self, state: tuple) -> None:
        self.values = state

    def content(self) -> bytes:
        """An array's bytes."""
        return bytes(max((v for v in self.values if isinstance(v, bytes | bytearray)), key=len))


def _latin1(text: str, _encoding: str) -> bytes:
    return text.encode("latin-1")  # How Python 3 writes bytes for Python 2 to read.


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        if (module, name) == ("_codecs", "encode"):
            return _latin1
        arrays = ("_reconstruct", "_frombuffer", "ndarray", "dtype")
        if module.partition(".")[0] == "numpy" and name in arrays:
            return Record
        raise pickle.UnpicklingError(f"it asks to run {module}.{name}, which data never needs")


def read_pickled_dict(content: bytes) -> dict[str, Any]:
    """The dictionary, with text for keys and a `Record` for each array."""
    loaded = _Unpickler(io.BytesIO(content), encoding="bytes").load()
    return {key.decode() if isinstance(key, bytes) else key: v for key, v in loaded.items()}
