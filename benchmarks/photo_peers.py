"""The usual way to classify photos: a pretrained ViT at one size, and a linear head on top."""

import concurrent.futures
import os
import warnings
from collections.abc import Callable, Sequence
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

_DEVICE = "cuda" if torch.cuda.is_available() else "cpu"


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


def _in_pytorch(network: _Network, variant: str) -> Callable[[np.ndarray], np.ndarray]:
    network.to(_DEVICE, torch.bfloat16 if "bfloat16" in variant else torch.float32)
    if "compiled" in variant:
        network.compile(dynamic=False)

    @torch.no_grad()
    def embed(images: np.ndarray) -> np.ndarray:
        return network(torch.from_numpy(images).to(_DEVICE)).cpu().numpy()  # Waits for a GPU.

    return embed


def _in_onnx_runtime(
    network: _Network, shape: Sequence[int], threads: int, path: Path
) -> Callable[[np.ndarray], np.ndarray]:
    import onnxruntime

    if not path.exists():
        with warnings.catch_warnings(action="ignore"):
            example = (torch.zeros(*shape, dtype=torch.uint8),)
            torch.onnx.export(network, example, path, input_names=["images"], verbose=False)
    options = onnxruntime.SessionOptions()
    options.intra_op_num_threads = threads
    options.add_session_config_entry("session.force_spinning_stop", "1")  # Others take turns.
    usual = [x for x in onnxruntime.get_available_providers() if x[:3] in ("CUD", "CPU")]
    session = onnxruntime.InferenceSession(path, options, usual)
    return lambda images: session.run(None, {"images": images})[0]


def _embedder(
    backbone: str, folder: str, size: int, variant: str, batch: int, streams: int
) -> Callable[[Sequence[str]], np.ndarray]:
    prepare = transformers.AutoImageProcessor.from_pretrained(backbone)
    network = _Network(backbone, size, prepare).eval()
    threads = max(len(os.sched_getaffinity(0)) // streams, 1)
    pool = inference_threads(streams, threads, "compiled" in variant)
    if variant == "ONNX Runtime":
        path = Path(folder, f"peer_{size}_{batch}.onnx")
        embed = _in_onnx_runtime(network, (batch, size, size, 3), threads, path)
    else:
        embed = _in_pytorch(network, variant)
    share = prepare.crop_size["height"] / prepare.size["shortest_edge"]

    def read(file: str) -> np.ndarray:
        """The processor's crop, in one quick call of Pillow."""
        with Image.open(file) as image:
            image.draft("RGB", (2 * size, 2 * size))
            upright = ImageOps.exif_transpose(image).convert("RGB")
        margins = (np.array(upright.size) - share * min(upright.size)) / 2
        box = (*margins, *(upright.size - margins))
        return np.asarray(upright.resize((size, size), prepare.resample, box))

    def run(files: Sequence[str]) -> np.ndarray:
        images = list(decoders.map(read, files)) if batch > 1 else [read(files[0])]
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


def naming(**options: Any) -> Callable[..., list[str]]:
    """From files to names, with the head that `benchmarks.photos` fitted for this size."""
    features = _embedder(**options)
    head = dict(np.load(Path(options["folder"], f"head_{options['size']}.npz")))

    def names(files: Sequence[str] = ()) -> list[str]:
        if not files:
            return []
        return head["names"][(features(files) @ head["kernel"] + head["bias"]).argmax(-1)].tolist()

    return names
