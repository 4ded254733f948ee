"""A DINOv2 of one narrow layer with random weights, saved as `transformers` saves it."""

import json

import numpy as np
from safetensors.numpy import save_file

CONFIG = {
    "model_type": "dinov2",
    "hidden_size": 16,
    "num_hidden_layers": 1,
    "num_attention_heads": 2,
    "layer_norm_eps": 1e-6,
}
PREPROCESSING = {
    "size": {"shortest_edge": 20},
    "do_center_crop": True,
    "crop_size": {"height": 16, "width": 16},
    "resample": 3,
    "image_mean": [0.485, 0.456, 0.406],
    "image_std": [0.229, 0.224, 0.225],
}
_AT = "encoder.layer.0."
_LAYERS = {
    "embeddings.patch_embeddings.projection": (16, 3, 4, 4),
    **{f"{_AT}attention.attention.{name}": (16, 16) for name in ("query", "key", "value")},
    f"{_AT}attention.output.dense": (16, 16),
    f"{_AT}mlp.fc1": (32, 16),
    f"{_AT}mlp.fc2": (16, 32),
    **dict.fromkeys([f"{_AT}norm1", f"{_AT}norm2", "layernorm"], (16,)),
}


def tensors(seed=0):
    shapes = {"embeddings.cls_token": (1, 1, 16), "embeddings.position_embeddings": (1, 17, 16)}
    shapes |= {f"{_AT}layer_scale{i}.lambda1": (16,) for i in (1, 2)}
    for name, shape in _LAYERS.items():
        shapes |= {f"{name}.weight": shape, f"{name}.bias": shape[:1]}
    random = np.random.RandomState(seed)
    return {
        name: random.normal(len(shape) == 1 and "bias" not in name, 0.2, shape).astype(np.float32)
        for name, shape in shapes.items()
    }


def write(folder, seed=0, **changes):
    folder.mkdir(parents=True, exist_ok=True)
    (folder / "config.json").write_text(json.dumps(CONFIG | changes))
    (folder / "preprocessor_config.json").write_text(json.dumps(PREPROCESSING))
    save_file(tensors(seed), folder / "model.safetensors")
    return str(folder)
