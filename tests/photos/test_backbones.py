"""Reading checkpoints, with no hub. tests/hub compares the real ones with PyTorch."""

import json
import re
from unittest.mock import Mock

import huggingface_hub
import huggingface_hub.errors
import jax
import numpy as np
import pytest
import scipy.special

import fbjax
from fbjax.networks.image_network import initial_variables
from fbjax.networks.protocol import predict
from fbjax.photos.backbones.checkpoint import read_backbone, read_preprocessing
from fbjax.photos.backbones.multiscale import MultiScaleConfig, MultiScaleNetwork
from tests import backbones
from tests.processes import finish, start

IMAGES = np.random.RandomState(0).normal(size=(3, 16, 16, 3)).astype(np.float32)


def plain_dinov2(image, tensors):
    def layer(name):
        return (tensors[key] for key in sorted(tensors) if f".{name}." in f".{key}")

    def linear(name, x):
        bias, weight = layer(name)
        return x @ weight.reshape(len(weight), -1).T + bias

    def norm(name, x):
        bias, weight = layer(name)
        return (x - x.mean(1)[:, None]) / np.sqrt(x.var(1) + 1e-6)[:, None] * weight + bias

    corners = [(i, j) for i in range(0, 16, 4) for j in range(0, 16, 4)]
    patches = np.stack([image[i : i + 4, j : j + 4].transpose(2, 0, 1).ravel() for i, j in corners])
    x = np.vstack([tensors["embeddings.cls_token"][0], linear("projection", patches)])
    x = x + tensors["embeddings.position_embeddings"][0]
    split = [np.hsplit(linear(name, norm("norm1", x)), 2) for name in ("query", "key", "value")]
    weights = [scipy.special.softmax(k[1:] @ q[0] / 8**0.5) for q, k, _ in zip(*split, strict=True)]
    heads = [scipy.special.softmax(q @ k.T / 8**0.5, 1) @ v for q, k, v in zip(*split, strict=True)]
    x = x + next(layer("layer_scale1")) * linear("dense", np.hstack(heads))
    hidden = linear("fc1", norm("norm2", x))
    x = x + next(layer("layer_scale2")) * linear("fc2", hidden * scipy.special.ndtr(hidden))
    x = norm("layernorm", x)
    features = np.concatenate([x[0], x[1:].mean(0)])
    return features, x[1:].reshape(4, 4, -1), np.mean(weights, 0).reshape(4, 4)


@pytest.fixture
def folder(tmp_path):
    backbones.write(tmp_path)
    return tmp_path


def test_a_transformer_equals_its_equations(folder):
    config, params, head = read_backbone(str(folder))
    found = jax.jit(config.build().apply)({"params": params}, IMAGES)
    wanted = zip(*(plain_dinov2(image, backbones.tensors()) for image in IMAGES), strict=True)
    for ours, theirs in zip(found, wanted, strict=True):
        np.testing.assert_allclose(ours, theirs, atol=1e-4)
    assert head is None and read_preprocessing(str(folder))[:4] == (20, 16, False, "bicubic")


def test_new_adapters_and_closed_gates_leave_each_size_as_it_is_alone(folder):
    backbone = read_backbone(str(folder)).config

    def logits(variables=None, **settings):
        network = MultiScaleNetwork(
            MultiScaleConfig(backbone=backbone, sizes=(8, 16), **settings), 5
        )
        variables = (
            variables or jax.jit(lambda: initial_variables(network, 16, jax.random.key(0)))()
        )
        return jax.jit(lambda v: predict(network, v, IMAGES).logits)(variables), variables

    full, variables = logits(state=True, adapter_ranks=(2,))
    plain, _ = logits({"params": variables["params"]})
    np.testing.assert_allclose(full, plain, atol=1e-5)
    opened, _ = logits({"params": variables["params"] | {"gates": np.float32([0, 2])}}, state=True)
    np.testing.assert_allclose(opened[1], plain[1] + 2 * plain[0], atol=1e-4)


@pytest.mark.parametrize(
    ("changes", "cause"),
    [
        ({"model_type": "bert"}, "its model_type is 'bert'"),
        ({"architecture": "convnext_tiny"}, "it is timm's convnext_tiny"),
        ({"hidden_act": "relu"}, "its activation is relu"),
        ({"num_hidden_layers": 2}, "it lacks 'encoder.layer.1"),
        ({"hidden_size": 32}, "not a supported backbone"),
    ],
)
def test_an_unsupported_model_is_refused(tmp_path, changes, cause):
    with pytest.raises(fbjax.SettingsError, match=cause):
        read_backbone(backbones.write(tmp_path, **changes))


@pytest.mark.parametrize("name", ["config.json", "model.safetensors"])
def test_a_damaged_or_missing_file_is_named(folder, name):
    (folder / name).write_bytes((folder / name).read_bytes()[:-9])
    with pytest.raises(fbjax.StorageError, match=f"Cannot read .*{name}"):
        read_backbone(str(folder))
    (folder / name).rename(folder / "pytorch_model.bin")  # A pickle, which is never opened.
    with pytest.raises(fbjax.StorageError, match=f"has no {name}"):
        read_backbone(str(folder))


def test_a_mistyped_folder_is_not_sought_on_the_hub(tmp_path):
    with pytest.raises(fbjax.SettingsError, match="neither a folder nor"):
        read_backbone(str(tmp_path / "absent"))


def test_with_no_hub_and_no_cached_copy_the_error_says_so(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("HF_HUB_CACHE", str(tmp_path))
    _, error = finish(start("-m", "experiments.predict", "--model=imagenet", "a.jpg"), status=1)
    assert error.startswith("Error: Cannot download timm/resnet50") and "not cached" in error


def preprocessing(folder, **changes):
    (folder / "preprocessor_config.json").write_text(json.dumps(backbones.PREPROCESSING | changes))
    return read_preprocessing(str(folder))


def test_a_preprocessors_scale_and_size_mean_what_they_do_in_transformers(folder):
    mean = np.array(backbones.PREPROCESSING["image_mean"])
    np.testing.assert_allclose(preprocessing(folder, do_rescale=False).mean, mean)
    np.testing.assert_allclose(preprocessing(folder, rescale_factor=1 / 128).mean, 128 * mean)
    assert not preprocessing(folder, size=20).stretch
    assert preprocessing(folder, size=20, image_processor_type="ViTImageProcessor").stretch


@pytest.mark.parametrize(
    "changes",
    [
        {"do_resize": False},
        {"size": {"shortest_edge": 20, "longest_edge": 30}},
        {"size": 20, "image_processor_type": "OtherImageProcessor"},
        {"crop_pct": 0.9},
    ],
)
def test_a_preprocessor_that_fbjax_cannot_follow_is_refused(folder, changes):
    with pytest.raises(fbjax.SettingsError, match="not a supported backbone"):
        preprocessing(folder, **changes)


def test_a_gated_model_is_called_so_and_the_default_is_pinned(monkeypatch):
    gated = huggingface_hub.errors.GatedRepoError("403", response=Mock(headers={}))
    monkeypatch.setattr(huggingface_hub, "try_to_load_from_cache", Mock(return_value=None))
    monkeypatch.setattr(huggingface_hub, "hf_hub_download", download := Mock(side_effect=gated))
    with pytest.raises(fbjax.SettingsError, match="is gated"):
        read_backbone(fbjax.PretrainedSettings.backbone)
    assert re.fullmatch("[0-9a-f]{40}", download.call_args.kwargs["revision"])
