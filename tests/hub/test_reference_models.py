"""The backbones against `transformers` and `timm`. FBJAX_TEST_BACKBONES=all adds the large ones."""

import csv
import itertools
import json
import os

import jax
import numpy as np
import pytest
from PIL import Image

import fbjax
from fbjax.data.image_files import open_image
from fbjax.data.pixels import PixelFormat
from fbjax.photos.backbones.checkpoint import read_backbone, read_preprocessing
from fbjax.photos.backbones.hub import MOBILENET
from tests import backbones
from tests.processes import ROOT

pytestmark = pytest.mark.hub
NAMES = ["facebook/dinov2-small", "timm/resnet18.a1_in1k", MOBILENET]
if os.environ.get("FBJAX_TEST_BACKBONES") == "all":
    NAMES += ["google/vit-base-patch16-224", "timm/resnet50.a1_in1k"]


@pytest.fixture(scope="module")
def photos():
    from sklearn.datasets import load_sample_images

    return [ROOT / "docs/rocket.jpg", *load_sample_images().filenames]


def reference(name):
    """The makers' own preprocessing, and their network from NHWC pixels to features and logits."""
    import torch

    if name.startswith("timm/"):
        import timm

        model = timm.create_model(name.removeprefix("timm/"), pretrained=True).eval()
        prepare = timm.data.create_transform(**timm.data.resolve_model_data_config(model))

        def forward(x):
            features = model.forward_head(model.forward_features(x), pre_logits=True)
            return features, model.get_classifier()(features)
    else:
        import transformers

        processor = transformers.AutoImageProcessor.from_pretrained(name, backend="pil")
        has_head = transformers.AutoConfig.from_pretrained(name).model_type == "vit"
        kind = transformers.AutoModelForImageClassification if has_head else transformers.AutoModel
        model = kind.from_pretrained(name).eval()
        options = {"interpolate_pos_encoding": True} if has_head else {}

        def prepare(image):
            return processor(image, return_tensors="pt").pixel_values[0]

        def forward(x):
            tokens = model.base_model(x, **options).last_hidden_state
            features = torch.cat([tokens[:, 0], tokens[:, 1:].mean(1)], 1)
            return features, model.classifier(tokens[:, 0]) if has_head else None

    def read(paths):
        images = [prepare(open_image(path)) for path in paths]
        return torch.stack(images).permute(0, 2, 3, 1).numpy()

    return read, torch.no_grad()(lambda x: forward(torch.tensor(x).permute(0, 3, 1, 2)))


def assert_same_outputs(name, images, forward):
    config, params, head = read_backbone(name)
    found, (features, logits) = (
        jax.jit(config.build().apply)({"params": params}, images).features,
        forward(images),
    )
    np.testing.assert_allclose(found, features, atol=1e-4 * float(features.abs().max()))
    assert (head is None) == (logits is None)
    if head:
        np.testing.assert_allclose(found @ head["kernel"] + head["bias"], logits, atol=1e-3)


@pytest.mark.parametrize("name", NAMES)
def test_a_backbone_matches_its_source_at_two_sizes(name, photos):
    read, forward = reference(name)
    wanted, pixels = read(photos), PixelFormat(**read_preprocessing(name)._asdict())
    found = pixels.normalize(np.stack([pixels.read(photo) for photo in photos]))
    # Where a margin is odd, transformers rounds the crop's start down. fbjax follows timm.
    shifts = (0, 1) if "dinov2" in name else (0,)
    for ours, theirs in zip(found, wanted, strict=True):
        errors = (
            abs(ours[:-1, :-1] - theirs[y : y + 223, x : x + 223]) for y in shifts for x in shifts
        )
        assert min(error.max() for error in errors) < 2.5 / min(pixels.deviation)  # Two of 255.
    small = 84 if "dinov2" in name else 96
    for images in (wanted, wanted[:, 60 : 60 + small, 60 : 60 + small]):
        assert_same_outputs(name, images, forward)


@pytest.mark.parametrize("changes", [{"use_swiglu_ffn": True}, {"qkv_bias": False}])
def test_other_dimensions_load_from_a_folder(changes, tmp_path):
    import torch
    import transformers

    torch.manual_seed(0)
    sizes = {"hidden_size": 24, "num_hidden_layers": 2, "num_attention_heads": 3, "patch_size": 8}
    config = transformers.Dinov2Config(**sizes, **changes, image_size=40, initializer_range=0.2)
    transformers.Dinov2Model(config).save_pretrained(tmp_path)
    transformers.BitImageProcessorPil().save_pretrained(tmp_path)
    images = np.random.RandomState(0).normal(size=(2, 56, 56, 3)).astype(np.float32)
    assert_same_outputs(str(tmp_path), images, reference(str(tmp_path))[1])


def test_imagenet_is_about_as_right_as_its_source_model(real_data, tmp_path):
    photos, model = sorted((real_data / "imagenet100").rglob("*.JPEG")), fbjax.load("imagenet")
    truth = dict(csv.reader((real_data / "imagenet100/labels.csv").read_text().splitlines()))
    truth = np.array([model.class_names[int(truth[photo.name])] for photo in photos])
    read, forward = reference("timm/resnet50.a1_in1k")
    wanted = np.array(model.class_names)[forward(read(photos))[1].argmax(1)]
    full, early = model.classify(photos), model.classify(photos, min_confidence=0.8)
    assert len(photos) == 100 and (full.names == truth).sum() >= (wanted == truth).sum() - 4
    assert early.macs.mean() < full.macs.mean() / 1.3 and (early.names == wanted).sum() >= 80
    assert "dog" in model.classify(photos, min_accuracy=0.95).names

    model.save(tmp_path / "whole")
    assert "download" not in (tmp_path / "whole/manifest.json").read_text()
    assert fbjax.load(tmp_path / "whole").weights_checksum == model.weights_checksum


@pytest.mark.parametrize("kind", ["Bit", "ViT", "DeiT", "CLIP"])
@pytest.mark.parametrize("changes", [{}, {"do_rescale": False}, {"rescale_factor": 1 / 127.5}])
def test_a_preprocessor_is_followed_as_transformers_does(kind, changes, tmp_path):
    import transformers

    backbones.write(tmp_path)
    given = {"image_processor_type": f"{kind}ImageProcessor", "size": 20, "crop_size": 16}
    given |= {"image_mean": [0.4] * 3, "image_std": [0.2] * 3, **changes}
    (tmp_path / "preprocessor_config.json").write_text(json.dumps(given))
    image = Image.fromarray(np.random.RandomState(0).randint(0, 256, (40, 80, 3), np.uint8))
    processor = transformers.AutoImageProcessor.from_pretrained(tmp_path, backend="pil")
    wanted = np.moveaxis(processor(image).pixel_values[0], 0, -1)
    pixels = PixelFormat(**read_preprocessing(str(tmp_path))._asdict())
    found = pixels.normalize(pixels.fit(image)[None])[0]
    np.testing.assert_allclose(found, wanted, atol=1.5 / pixels.deviation[0])


@pytest.mark.parametrize("size", [(1280, 720), (720, 1280)])
def test_imagenet_names_a_subject_in_any_corner(size):
    model, cup = fbjax.load("imagenet"), open_image(ROOT / "docs/coffee.jpg")
    subject = cup.resize((420, 280), box=(690, 40, 930, 200))
    for corner in itertools.product((0, size[0] - 420), (0, size[1] - 280)):
        (frame := Image.new("RGB", size, "grey")).paste(subject, corner)
        answers = model.classify(frame)
        left, top, right, bottom = answers.boxes[0]
        assert answers.names == ["espresso"] and (right - left) * (bottom - top) < 1280 * 720 / 2
        assert left < corner[0] + 210 < right and top < corner[1] + 140 < bottom
