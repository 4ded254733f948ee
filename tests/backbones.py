"""A narrow DINOv2 and MobileNet with random weights, saved as their makers save them."""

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


def mobilenet_tensors():
    """One block a stage, and a second in the third. From there on they squeeze and excite."""
    random, found = np.random.RandomState(0), {}

    def conv(name, norm, shape):
        deviation = np.prod(shape[1:]) ** -0.5
        found[f"{name}.weight"] = random.normal(0, 1.4 * deviation, shape)
        if not norm:
            found[f"{name}.bias"] = random.normal(0, 0.1, shape[0])
            return
        for part in ("weight", "running_var", "bias", "running_mean"):
            found[f"{norm}.{part}"] = random.normal(part[-1] in "tr", 0.1, shape[0])

    conv("conv_stem", "bn1", (8, 3, 3, 3))
    conv("blocks.0.0.conv_dw", "blocks.0.0.bn1", (8, 1, 3, 3))
    conv("blocks.0.0.conv_pw", "blocks.0.0.bn2", (8, 8, 1, 1))
    for place in ("1.0", "2.0", "2.1", "3.0", "4.0", "5.0"):
        at, size = f"blocks.{place}.", 5 if place[0] == "2" else 3
        conv(f"{at}conv_pw", f"{at}bn1", (16, 8, 1, 1))
        conv(f"{at}conv_dw", f"{at}bn2", (16, 1, size, size))
        conv(f"{at}conv_pwl", f"{at}bn3", (8, 16, 1, 1))
        if place >= "2":
            conv(f"{at}se.conv_reduce", None, (4, 16, 1, 1))
            conv(f"{at}se.conv_expand", None, (16, 4, 1, 1))
    conv("blocks.6.0.conv", "blocks.6.0.bn1", (24, 8, 1, 1))
    conv("conv_head", None, (40, 24, 1, 1))
    return {name: x.astype(np.float32) for name, x in found.items()}


def write_mobilenet(folder):
    """It expects other statistics of the pixels than the DINOv2 does."""
    folder.mkdir(parents=True, exist_ok=True)
    own = {"input_size": [3, 32, 32], "crop_pct": 1, "interpolation": "bicubic"}
    own |= {"mean": [0.5, 0.4, 0.6], "std": [0.1, 0.12, 0.15]}
    config = {"architecture": "mobilenetv3_large_100", "pretrained_cfg": own}
    (folder / "config.json").write_text(json.dumps(config))
    save_file(mobilenet_tensors(), folder / "model.safetensors")
    return str(folder)
