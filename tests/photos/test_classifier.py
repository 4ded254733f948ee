import copy
import io
import types

import chex
import jax
import numpy as np
import pytest
from PIL import Image

import fbjax
from fbjax.data.photo import read_photo
from fbjax.inference.answers import answer_in_parts
from fbjax.inference.early_exit.request import Request
from fbjax.networks import image_network
from fbjax.networks.cost import count_macs
from tests import tiny

IMAGES, LABELS = tiny.images(300, 1)


@pytest.fixture(scope="module")
def model(either_runtime):
    return either_runtime


@pytest.fixture(scope="module")
def probabilities(model):
    return model.probabilities(IMAGES)


def names(model, probabilities):
    return [model.class_names[label] for label in probabilities.argmax(-1)]


def test_probabilities_equal_the_scanned_network(model, probabilities):
    network = fbjax.FeedbackNetwork(model.architecture, 4)
    scaled = (IMAGES - model.pixels.mean) / model.pixels.deviation
    logits = network.apply(model.variables, scaled).logits
    np.testing.assert_allclose(probabilities, jax.nn.softmax(logits), atol=1e-5)


def test_an_answer_does_not_depend_on_its_batch(model, probabilities):
    for rows in ([7], [299, 0, 7], []):
        np.testing.assert_allclose(
            model.probabilities(IMAGES[rows]), probabilities[:, rows], atol=1e-5
        )


def test_a_model_can_be_copied(model, probabilities):
    np.testing.assert_array_equal(copy.deepcopy(model).probabilities(IMAGES), probabilities)


def test_bfloat16_rounds_the_answers_a_little(model, probabilities):
    rounded = model.with_precision("bfloat16").probabilities(IMAGES)
    assert 1e-4 < np.abs(rounded - probabilities).max() < 0.1


def test_a_stream_computes_each_iteration_when_asked(model, probabilities, monkeypatch):
    calls, step = [], model.runtime.step
    monkeypatch.setattr(model.runtime, "step", lambda s, t: calls.append(t) or step(s, t))
    for t, answers in enumerate(model.stream(IMAGES[:4])):
        assert calls == list(range(t + 1))
        assert (answers.iteration, answers.macs) == (t + 1, model.macs[t])
        assert answers.names == names(model, probabilities[t, :4])
        bright = probabilities[t, :4, :2].sum(-1)
        assert answers.coarse_names == ["bright" if p > 0.5 else "dim" for p in bright]
    assert calls == [0, 1, 2]


def test_images_that_stop_early_leave_the_batch(model, probabilities, monkeypatch):
    threshold = float(np.quantile(probabilities[1].max(-1), 0.4)) + 1e-4
    sizes, step = [], model.runtime.step
    monkeypatch.setattr(
        model.runtime, "step", lambda x, t: sizes.append(len(x.images)) or step(x, t)
    )
    answers = model.classify(IMAGES, min_confidence=threshold)
    confident = probabilities.max(-1) >= threshold
    stops = np.where(confident.any(0), confident.argmax(0), 2)
    assert answers.iterations.tolist() == (stops + 1).tolist() and len(set(stops)) > 1
    assert answers.names == names(model, probabilities[stops, np.arange(300)])
    assert answers.macs.tolist() == [model.macs[t] for t in stops] and not answers.promise
    assert sum(sizes) == (stops + 1).sum()


def test_jax_traces_an_iteration_once_for_each_of_a_few_batch_sizes(tiny_run, monkeypatch):
    model = fbjax.load(tiny_run)
    model.runtime._carries  # noqa: B018 - This traces too.
    chex.clear_trace_counter()
    counted = chex.assert_max_traces(lambda *x: image_network.predict_step(*x), n=2 * 3)
    monkeypatch.setattr("fbjax.inference.jax_runtime.predict_step", counted)
    for count in range(1, 40):  # Two distinct steps, at batches of 1, 4 and 16.
        assert len(model.classify(IMAGES[:count], min_confidence=0.8)) == count


def test_a_stream_goes_on_past_the_trained_iterations_at_their_true_cost(model):
    steps = list(model.stream(IMAGES[:20], 5))
    assert [step.macs for step in steps] == count_macs(model.network, 8, 5)
    found = model.probabilities(IMAGES[:20], 5)
    np.testing.assert_allclose([step.probabilities for step in steps], found, atol=1e-5)
    assert [step.probabilities.shape for step in model.stream([])] == [(0, 4)] * 3


def test_min_accuracy_backs_off_to_the_group(model):
    answers = model.classify(IMAGES, min_accuracy=0.96)
    groups = np.array(["bright", "dim"])[LABELS // 2]
    truths = zip(np.array(model.class_names)[LABELS], groups, strict=True)
    right = [name in truth for name, truth in zip(answers.names, truths, strict=True) if name]
    assert {"fine", "coarse"} <= set(answers.levels)
    assert np.mean(right) >= 0.95


def test_budgets_limit_the_iterations(model, probabilities):
    for limit, count in [
        ({"max_macs": model.macs[2] - 1}, 2),
        ({"deadline": 0}, 1),
        ({"deadline": 999}, 3),
        ({}, 3),
    ]:
        answers = model.classify(IMAGES, **limit)
        assert set(answers.iterations) == {count}
        assert answers.names == names(model, probabilities[count - 1])
    with pytest.raises(fbjax.SettingsError, match="below one iteration"):
        model.classify(IMAGES, max_macs=1)


def test_a_new_calibration_is_used_and_saved(tiny_run, tmp_path):
    model = fbjax.load(tiny_run)
    model.classify(IMAGES, min_accuracy=0.9)
    model.calibrate(IMAGES[:16], [model.class_names[label] for label in LABELS[:16]])
    model.save(tmp_path / "saved")
    for calibrated in (model, fbjax.load(tmp_path / "saved")):
        with pytest.raises(fbjax.CalibrationError, match="and has 16"):
            calibrated.classify(IMAGES, min_accuracy=0.9)
    with pytest.raises(fbjax.DataError, match="'cat' is not one"):
        model.calibrate(IMAGES[:1], ["cat"])


def test_paths_and_other_sizes_give_the_same_answers(model, probabilities, tmp_path):
    Image.fromarray(IMAGES[0]).save(tmp_path / "a.png")
    wide = np.pad(IMAGES[0], [(0, 0), (4, 4), (0, 0)])
    for images in (tmp_path, str(tmp_path / "a.png"), [tmp_path / "a.png"], [wide], wide[None]):
        np.testing.assert_allclose(model.probabilities(images), probabilities[:, :1], atol=1e-5)


@pytest.mark.parametrize(
    "images",
    [
        IMAGES / 255,
        IMAGES[0].transpose(2, 0, 1),
        IMAGES.transpose(0, 3, 1, 2),
        IMAGES[..., 0],
        [IMAGES[0] / 255],
        None,
    ],
)
def test_arrays_of_another_form_are_refused(model, images):
    with pytest.raises(fbjax.DataError, match="must be"):
        model.probabilities(images)


def test_a_reused_buffer_and_a_rotated_pillow_image_are_read_rightly(model, probabilities):
    buffer = IMAGES[0].copy()
    frames = (np.copyto(buffer, image) or buffer for image in IMAGES[:3])
    np.testing.assert_allclose(model.probabilities(frames), probabilities[:, :3], atol=1e-5)
    sideways = Image.fromarray(IMAGES[0]).rotate(90)
    sideways.getexif()[0x0112] = 6
    np.testing.assert_allclose(model.probabilities([sideways]), probabilities[:, :1], atol=1e-5)


def test_one_image_is_taken_in_any_usual_form(model, probabilities, tmp_path):
    image, written = Image.fromarray(IMAGES[0]), io.BytesIO()
    image.save(written, "PNG")
    (tmp_path / "a").write_bytes(content := written.getvalue())
    upload = types.SimpleNamespace(read=lambda: content)
    with (tmp_path / "a").open("rb") as file:
        forms = [content, bytearray(content), written, file, upload, image, IMAGES[0]]
        forms += [np.asarray(image.convert("RGBA")), jax.numpy.asarray(IMAGES[0])]
        for form in (*forms, forms):
            found = model.probabilities(form)
            assert found.shape[1] == (len(forms) if form is forms else 1)
            np.testing.assert_allclose(found - probabilities[:, :1], 0, atol=1e-5)
    grey = image.convert("L")
    np.testing.assert_array_equal(model.probabilities(np.asarray(grey)), model.probabilities(grey))
    for bad in (b"", b"no image", file, io.StringIO("a"), Image.open(io.BytesIO(content[:90]))):
        with pytest.raises(fbjax.DataError):
            model.classify(bad)


def test_answers_come_in_order_before_the_input_ends_even_behind_a_hard_image(model, probabilities):
    confidence, read = probabilities[0].max(-1), []
    hard, easy = IMAGES[confidence.argmin()], IMAGES[confidence.argmax()]
    endless = (read.append(i) or (easy if i else hard) for i in range(10**9))
    request = Request(min_confidence=float(confidence.mean()))
    photos = (read_photo(image, model.pixels) for image in endless)
    first = next(answer_in_parts(model.runtime, photos, model.taxonomy, model.policy(request)))
    assert first.iterations[0] > first.iterations[1] == 1 and len(read) < 3000
