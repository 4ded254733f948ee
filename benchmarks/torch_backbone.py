"""The usual way to use a pretrained ViT in PyTorch: embed each photo once, at its full size."""

from collections.abc import Callable
from pathlib import Path
from typing import Any

import numpy as np
import torch
import transformers
from PIL import Image

from benchmarks.torch_network import device_peak_bytes  # noqa: F401 - A worker asks for it.

_BATCH_SIZE = 16


def embedding(backbone: str, listing: str, stretch: bool, out: str) -> Callable[[], None]:
    """Saves the class token and the mean patch of each file that `listing` names, on a line."""
    device = "cuda" if torch.cuda.is_available() else "cpu"
    model = transformers.AutoModel.from_pretrained(backbone).eval().to(device)
    whole: dict[str, Any] = {"size": {"height": 224, "width": 224}, "do_center_crop": False}
    prepare = transformers.AutoImageProcessor.from_pretrained(backbone, **whole if stretch else {})
    files = Path(listing).read_text("utf-8").splitlines()

    @torch.inference_mode()
    def embed() -> None:
        features = []
        for start in range(0, len(files), _BATCH_SIZE):
            images = [Image.open(x).convert("RGB") for x in files[start : start + _BATCH_SIZE]]
            tokens = model(**prepare(images, return_tensors="pt").to(device)).last_hidden_state
            features.append(torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1).cpu().numpy())
        np.save(out, np.concatenate(features))

    return embed
