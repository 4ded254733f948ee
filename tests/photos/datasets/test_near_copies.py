import numpy as np
import pytest
from PIL import Image

from fbjax.data.perceptual_hash import perceptual_hashes, resembles, thumbnail
from fbjax.photos.datasets import near_copies
from fbjax.photos.datasets.near_copies import group_copies
from tests import scenes, tiny


def thumbnails(images):
    return np.array([thumbnail(image) for image in images])


def groups(images):
    return group_copies(thumbnails(images), np.arange(len(images))).tolist()


@pytest.mark.parametrize("kind", scenes.VERSIONS)
def test_each_version_joins_its_own_picture_and_no_other(kind):
    pictures = [scenes.picture(seed) for seed in range(40)]
    versions = [scenes.VERSIONS[kind](x) for x in pictures[:20]]
    assert groups(pictures + versions) == [*range(40), *range(20)]
    alike = resembles(thumbnails(versions), perceptual_hashes(thumbnails(pictures)))
    assert (alike == np.eye(20, 40)).all()


def test_real_photos_find_their_versions_and_hardly_each_other(real_data):
    files = sorted((real_data / "caltech/test").glob("*/*"))[::5]
    photos = [Image.open(file).convert("RGB") for file in files]
    assert len(set(groups(photos))) >= len(photos) - 1
    hashes, own = perceptual_hashes(thumbnails(photos)), np.eye(len(photos), dtype=bool)
    for version in scenes.VERSIONS.values():
        versions = list(map(version, photos))
        assert np.mean(groups(photos + versions)[len(photos) :] == np.arange(len(photos))) > 0.95
        alike = resembles(thumbnails(versions), hashes)
        assert alike[own].mean() > 0.96 and (alike & ~own).any(1).mean() < 0.03


@pytest.mark.parametrize("share", [0.3, 0.1])
def test_the_frames_of_a_fixed_camera_stay_apart_and_still_find_their_own_versions(share):
    scene = scenes.picture(0, (640, 360))
    frames = [scenes.with_subject(scene, seed, share) for seed in range(60)]
    again = [scenes.as_jpeg(x.resize((320, 180)), 70) for x in frames[:10]]
    assert groups(frames + again) == [*range(60), *range(10)]


@pytest.mark.parametrize("kind", ["cropped", "mirrored", "burst"])
def test_a_frames_version_is_found_among_many_frames_of_its_camera(kind):
    frames = [scenes.with_subject(scenes.picture(1, (320, 240)), seed, 0.12) for seed in range(100)]
    versions = [scenes.VERSIONS[kind](frame.crop((5, 0, 320, 236))) for frame in frames]
    found = np.array(groups(frames + versions))
    assert found[:100].tolist() == list(range(100)) and np.mean(found[100:] == found[:100]) > 0.85


def test_plain_or_noisy_images_are_not_copies_unless_their_keys_are_equal():
    plain = [Image.new("RGB", (50, 50), (level, 90, 90)) for level in (0, 100, 104, 255)]
    noisy = [*map(Image.fromarray, tiny.images(200, 0)[0])]
    assert groups(plain + noisy) == list(range(204))
    assert group_copies(thumbnails(plain), np.array([7, 5, 7, 5])).tolist() == [0, 1, 0, 1]


def test_a_long_burst_is_one_photo_for_a_few_comparisons_each(monkeypatch):
    photo, random, compared = scenes.picture(0, (320, 240)), np.random.RandomState(0), []
    edges = random.randint(0, 7, (400, 4)) * [1, 1, -1, -1] + [0, 0, 320, 240]
    match = near_copies.match
    monkeypatch.setattr(near_copies, "match", lambda a, b: compared.append(len(a)) or match(a, b))
    assert (
        set(groups([photo.crop(box) for box in edges.tolist()])) == {0} and sum(compared) < 12 * 400
    )
