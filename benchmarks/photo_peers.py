"""The usual way to classify photos: a pretrained ViT at one size, and a linear head on top."""

import concurrent.futures
import functools
import os
import sys
import threading
import warnings
from collections.abc import Callable, Iterable, Sequence
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image, ImageOps

from benchmarks.torch_network import (
    device_peak_bytes,  # noqa: F401 - A worker asks for it.
    inference_threads,
)
from fbjax.deploy.onnx_runtime import import_onnxruntime
from fbjax.deploy.openvino_graph import import_openvino
from fbjax.system.runtime import cpu_fact

_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"
_Embed = Callable[[np.ndarray], np.ndarray]


class _Network(torch.nn.Module):
    """From uint8 [N, size, size, 3] to the class token beside the mean patch."""

    def __init__(self, backbone: str, size: int, prepare: Any):
        super().__init__()
        self.model = transformers.AutoModel.from_pretrained(backbone)
        self.mean = torch.nn.Buffer(255 * torch.tensor(prepare.image_mean))
        self.deviation = torch.nn.Buffer(255 * torch.tensor(prepare.image_std))
        # `transformers` would resize the position embedding at every call.
        embeddings: Any = self.model.embeddings
        tokens = torch.zeros(
            1, 1 + (size // self.model.config.patch_size) ** 2, self.model.config.hidden_size
        )
        self.positions = torch.nn.Buffer(
            embeddings.interpolate_pos_encoding(tokens, size, size).detach()
        )
        embeddings.interpolate_pos_encoding = lambda *_: self.positions

    def forward(self, images: torch.Tensor) -> torch.Tensor:
        pixels = (images.to(self.mean.dtype) - self.mean) / self.deviation
        tokens = self.model(pixels.permute(0, 3, 1, 2)).last_hidden_state.float()
        return torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)


def _in_pytorch(network: _Network, variant: str) -> _Embed:
    network.to(_DEVICE, torch.bfloat16 if "bfloat16" in variant else torch.float32)
    if "compiled" in variant:
        network.compile(dynamic=False)

    @torch.no_grad()
    def embed(images: np.ndarray) -> np.ndarray:
        return network(torch.from_numpy(images).to(_DEVICE)).cpu().numpy()  # Waits for a GPU.

    return embed


def _in_onnx_runtime(
    network: _Network, shape: Sequence[int], int8: bool, threads: int, folder: str
) -> _Embed:
    """Opset 23 keeps attention, GELU and layer norm as fused operators."""
    onnxruntime = import_onnxruntime()
    from onnxruntime.quantization import quantize_dynamic

    path = Path(folder, f"peer_{shape[1]}_{shape[0]}.onnx")
    if not path.exists():
        with warnings.catch_warnings(action="ignore"):
            example = (torch.zeros(*shape, dtype=torch.uint8),)
            torch.onnx.export(
                network, example, path, input_names=["images"], opset_version=23, verbose=False
            )
    if int8:
        exact, path = path, path.with_suffix(".int8.onnx")
        if not path.exists():
            overflows = "vnni" not in cpu_fact("flags")  # With weights of all 8 bits.
            quantize_dynamic(exact, path, ["MatMul"], per_channel=True, reduce_range=overflows)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Others take turns.
    usual = [x for x in onnxruntime.get_available_providers() if x[:3] in ("CUD", "CPU")]
    session = onnxruntime.InferenceSession(path, options, usual)
    return lambda images: session.run(None, {"images": images})[0]


def _in_openvino(
    network: _Network,
    shape: Sequence[int],
    precision: str,
    streams: int,
    folder: str,
    sample: Iterable,
) -> _Embed:
    """int8 is by NNCF's mode for transformers, with OpenVINO's own choice for the rest."""
    os.environ["NNCF_CI"] = "1"  # Its switch for telemetry.
    openvino, int8 = import_openvino(), precision == "int8"
    path = Path(folder, f"peer_{shape[1]}{'_int8' * int8}.xml")
    if not path.exists():
        example = torch.zeros(1, *shape[1:], dtype=torch.uint8)
        model = openvino.convert_model(network, example_input=example, input=[[-1, *shape[1:]]])
        if int8:
            sys.modules["openvino_telemetry"] = None  # type: ignore[assignment]
            import nncf

            photos = nncf.Dataset([image[None] for image in sample])
            model = nncf.quantize(model, photos, model_type=nncf.ModelType.TRANSFORMER)
        openvino.save_model(model, path, compress_to_fp16=False)
    (model := openvino.Core().read_model(path)).reshape(list(shape))
    options = {"NUM_STREAMS": streams, "ENABLE_HYPER_THREADING": True, "ENABLE_CPU_PINNING": False}
    options |= {"INFERENCE_PRECISION_HINT": "f32"} if precision == "float32" else {}  # type: ignore[dict-item]
    compiled = openvino.Core().compile_model(model, "CPU", options)
    requests = functools.cache(lambda thread: compiled.create_infer_request())
    return lambda images: requests(threading.get_ident()).infer([images])[0]


def _embedder(
    backbone: str, folder: str, sample: list[str], size: int, variant: str, batch: int, streams: int
) -> Callable[[Sequence[str]], np.ndarray]:
    """`sample` is training files, for the ranges of int8."""
    prepare = transformers.AutoImageProcessor.from_pretrained(backbone)
    network = _Network(backbone, size, prepare).eval()
    threads = max(len(os.sched_getaffinity(0)) // streams, 1)
    pool = inference_threads(streams, threads, "compiled" in variant)
    share = prepare.crop_size["height"] / prepare.size["shortest_edge"]

    def read(file: str) -> np.ndarray:
        """The processor's crop, in one quick call of Pillow."""
        with Image.open(file) as image:
            image.draft("RGB", (2 * size, 2 * size))
            upright = ImageOps.exif_transpose(image).convert("RGB")
        margins = (np.array(upright.size) - share * min(upright.size)) / 2
        box = (*margins, *(upright.size - margins))
        return np.asarray(upright.resize((size, size), prepare.resample, box))

    (library, precision), shape = variant.split(", "), (batch, size, size, 3)
    if library == "ONNX Runtime":
        embed = _in_onnx_runtime(network, shape, precision == "int8", threads, folder)
    elif library == "OpenVINO":
        embed = _in_openvino(network, shape, precision, streams, folder, map(read, sample))
    else:
        embed = _in_pytorch(network, variant)

    def run(files: Sequence[str]) -> np.ndarray:
        images = list(decoders.map(read, files)) if min(batch, threads) > 1 else [*map(read, files)]
        return embed(np.stack(images + images[:1] * (batch - len(images))))[: len(images)]

    decoders = concurrent.futures.ThreadPoolExecutor(threads)
    embed(np.zeros((batch, size, size, 3), np.uint8))  # Compiles, before any thread can.

    def features(files: Sequence[str]) -> np.ndarray:
        batches = [files[start : start + batch] for start in range(0, len(files), batch)]
        return np.concatenate(list((pool.map if streams > 1 else map)(run, batches)))

    return features


def embedding(**options: Any) -> Callable[..., None]:
    """Saves the features of some files."""
    features = _embedder(**options)
    return lambda files=(), out="": np.save(out, features(files)) if files else None


def naming(head_file: str, **options: Any) -> Callable[..., list[str]]:
    """From files to names, with the head that `benchmarks.photos` fitted for this size."""
    features = _embedder(**options)
    head = dict(np.load(head_file))

    def names(files: Sequence[str] = ()) -> list[str]:
        if not files:
            return []
        return head["names"][(features(files) @ head["kernel"] + head["bias"]).argmax(-1)].tolist()

    return names
