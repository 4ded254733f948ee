import gc
import importlib.util
import os
from pathlib import Path

import hypothesis
import jax
import numpy as np
import pytest
import threadpoolctl
from PIL import Image

import fbjax
from experiments import images
from fbjax.deploy.availability import prefers_openvino
from fbjax.deploy.onnx_runtime import OnnxRuntime
from tests import backbones, over_backbone, scenes, tiny

# FBJAX_TEST_PLATFORM=cuda or tpu runs the tests there, with all the bits of float32.
PLATFORM = os.environ.get("FBJAX_TEST_PLATFORM", "cpu")
os.environ["JAX_PLATFORMS"] = PLATFORM
jax.config.update("jax_platforms", PLATFORM)
if PLATFORM != "cpu":
    os.environ["JAX_DEFAULT_MATMUL_PRECISION"] = "highest"
    jax.config.update("jax_default_matmul_precision", "highest")
    os.environ["XLA_PYTHON_CLIENT_PREALLOCATE"] = "false"  # Tests start commands, which share it.
os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read when ONNX Runtime loads.
# The networks here are tiny, so compiling them takes far longer than running them.
QUICK = "--xla_backend_optimization_level=0 --xla_llvm_disable_expensive_passes=true"
QUICK += " --xla_cpu_parallel_codegen_split_count=1"
if jax.__version_info__ < (0, 11):  # Later ones lack this flag, and abort on it.
    QUICK += " --xla_cpu_use_fusion_emitters=false"
EXACT = "--xla_gpu_deterministic_ops=true"  # Or a resumed run would not end with the same weights.
os.environ.setdefault("XLA_FLAGS", {"cpu": QUICK, "cuda": EXACT}.get(PLATFORM, ""))
jax.config.update("jax_traceback_in_locations_limit", 0)
hypothesis.settings.register_profile("quick", max_examples=25, deadline=None, derandomize=True)
hypothesis.settings.load_profile("quick")


@pytest.fixture(scope="session", autouse=True)
def private_caches(tmp_path_factory):
    """Keeps tests and their commands out of the user's caches, and lets them share compilations."""
    cache = tmp_path_factory.mktemp("cache")
    os.environ["TFDS_DATA_DIR"] = str(cache / "tfds")
    os.environ["JAX_COMPILATION_CACHE_DIR"] = str(cache / "compiled")
    os.environ["JAX_PERSISTENT_CACHE_MIN_COMPILE_TIME_SECS"] = "0.2"
    jax.config.update("jax_compilation_cache_dir", str(cache / "compiled"))
    jax.config.update("jax_persistent_cache_min_compile_time_secs", 0.2)


@pytest.fixture(scope="session")
def real_data():
    if not os.environ.get("FBJAX_TEST_DATA"):
        pytest.skip("FBJAX_TEST_DATA does not name a folder of real data.")
    return Path(os.environ["FBJAX_TEST_DATA"])


@pytest.fixture(scope="session")
def cifar(real_data):
    return fbjax.load_cifar100(real_data / "cifar-100-binary")


@pytest.fixture(scope="session")
def tiny_run(tmp_path_factory):
    """A finished run that was never stopped. Copy it before changing it."""
    folder = tmp_path_factory.mktemp("runs") / "tiny"
    fbjax.train_classifier(tiny.settings(), tiny.data(), folder)
    return folder


@pytest.fixture(scope="session")
def openvino():
    if not prefers_openvino():
        pytest.skip("OpenVINO runs only on the CPU of x86-64 Linux, with the extra `photos`.")


@pytest.fixture(scope="session")
def onnx_extra():
    if not importlib.util.find_spec("jax2onnx"):
        pytest.skip("The extra `onnx` is not installed.")


@pytest.fixture(scope="session")
def tiny_export(onnx_extra, tiny_run, tmp_path_factory):
    folder = tmp_path_factory.mktemp("exported")
    fbjax.export_onnx(fbjax.load(tiny_run), folder, min_confidence=0.8, min_accuracy=0.96)
    return folder


@pytest.fixture(scope="module", params=["jax", "onnx"])
def either_runtime(request, tiny_run):
    """The model of `tiny_run`, on each runtime in turn."""
    model = fbjax.load(tiny_run)
    if request.param == "jax":
        return model
    return model.with_runtime(OnnxRuntime(request.getfixturevalue("tiny_export")))


def pytest_collection_finish():
    # Tracing makes many short-lived objects, and each worker has only one core for its BLAS.
    gc.freeze()
    gc.set_threshold(100_000)
    threadpoolctl.threadpool_limits(1)


@pytest.hookimpl(tryfirst=True)
def pytest_collection_modifyitems(items):
    for item in items:
        if item.path.parent.name == "end_to_end":
            item.add_marker("end_to_end")


@pytest.fixture(scope="session")
def home(tmp_path_factory):
    """Photos, a backbone, a cache and a run over it, all from the command."""
    home = tmp_path_factory.mktemp("pretrained")
    tiny.write_folders(home / "photos", 240, over_backbone.NAMES)
    backbones.write(home / "backbone")
    images.main(over_backbone.flags(home, workdir=home / "run"))
    return home


@pytest.fixture(scope="session")
def strangers(tmp_path_factory):
    """Known classes, beside one of colours that no training photo has."""
    folder = tmp_path_factory.mktemp("strangers")
    tiny.write_folders(folder, 200, over_backbone.NAMES, seed=3)
    for index, image in enumerate(tiny.images(20, 4)[0]):
        purple = image * np.uint8([1, 0, 0]) | np.uint8([192, 0, 255])
        scenes.save(Image.fromarray(purple), folder / f"odd/purple/{index}.png")
    return folder
