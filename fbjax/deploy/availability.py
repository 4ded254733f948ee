"""Whether OpenVINO and ONNX Runtime can be used, and whether a model can be exported."""

import functools
import importlib.metadata
import importlib.util
import platform
import sys

import jax

from fbjax.deploy.onnx_runtime import import_onnxruntime
from fbjax.system.errors import MissingExtraError, require
from fbjax.system.runtime import cpu_fact

_OLDEST_OPENVINO = (2026, 5)


def _is_tried_platform() -> bool:
    return (sys.platform, platform.machine()) == ("linux", "x86_64")


@functools.cache
def has_openvino() -> bool:
    """Whether a release that has been tried is installed, with ONNX. It imports neither."""
    try:
        importlib.metadata.version("onnx")
        year, release = importlib.metadata.version("openvino").split(".")[:2]
    except importlib.metadata.PackageNotFoundError:
        return False
    return _is_tried_platform() and (int(year), int(release)) >= _OLDEST_OPENVINO


def prefers_openvino() -> bool:
    """Whether a backbone should run there. It is the faster on a CPU, and compiles sooner."""
    return has_openvino() and jax.default_backend() == "cpu"


@functools.cache
def prefers_onnxruntime_for_int8() -> bool:
    """Without VNNI's instructions, OpenVINO's int8 matrix products are slower than its float32."""
    return "vnni" not in cpu_fact("flags") and bool(importlib.util.find_spec("onnxruntime"))


def require_openvino(feature: str) -> None:
    """Refuses a feature that cannot run without it."""
    require(_is_tried_platform(), f"{feature} needs OpenVINO, on x86-64 Linux.")
    if not has_openvino():
        raise MissingExtraError(feature, "photos")


def require_onnx_extra() -> None:
    """Refuses to go on without the packages that exporting needs."""
    try:
        import_onnxruntime()  # Before anything else can load it.
        import flax.nnx  # noqa: F401 - jax2onnx needs it, and hides why if it fails to import.
        import jax2onnx  # noqa: F401
    except ImportError as error:
        raise MissingExtraError(f"Export ({error})", "onnx") from error
