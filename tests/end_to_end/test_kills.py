import random
import time

import chex
import pytest

import fbjax
from tests import backbones, stick_people, tiny
from tests.processes import finish, start


def images(folder, steps):
    source = tiny.write_folders(folder, 400)
    return [f"--source={source}", *tiny.flags(steps=steps, iterations=2)]


def photos(folder, steps):
    backbone = backbones.write(folder.with_name("backbone"))
    return [f"--source={tiny.write_folders(folder, 1200)}", f"--backbone={backbone}"]


def pose(folder, steps):
    source = stick_people.write_json(folder, stick_people.rows(folder, 120))
    return [f"--source={source}", f"--steps={steps}", *stick_people.FLAGS]


def sorting(folder, steps):
    return ["--preset=sort_local", "--regime=staged", "--length=2", f"--steps={steps}"]


@pytest.mark.slow
@pytest.mark.parametrize(
    ("task", "kills"),
    [
        (images, 20),
        (photos, 4),
        (pose, 3),
        (sorting, 3),
    ],
)
def test_a_run_killed_at_any_moment_ends_with_the_same_weights(tmp_path, task, kills):
    flags, chance = task(tmp_path / "source", 8 * kills), random.Random(0)
    reads_images = task is not sorting

    def launch(name):
        folders = (f"--workdir={tmp_path / name}", f"--data_dir={tmp_path / f'{name} cache'}")
        own = ("--checkpoint_every=2", *folders[: 1 + reads_images])
        command = "images" if task is photos else task.__name__
        return start("-m", f"experiments.{command}", *flags, *own)

    finish(launch("whole"))
    for kill in range(kills):
        # The first kill comes in data preparation. Later, a run spends most of its time saving.
        preparing = reads_images and not kill
        watched = "killed cache/*/*/*" if preparing else "killed/checkpoints/*"
        if task is photos and kill:
            watched = "killed cache/fbjax_features/*/*/*.npz"
        process, seen = launch("killed"), set(tmp_path.glob(watched))
        while process.poll() is None and set(tmp_path.glob(watched)) <= seen:
            time.sleep(0.005)
        time.sleep(0 if preparing else chance.uniform(0, 0.15))
        process.kill()
        finish(process, status=-9)
    finish(launch("killed"))
    models = [fbjax.load(tmp_path / name) for name in ("whole", "killed")]
    chex.assert_trees_all_equal(*(m.variables if reads_images else m.modules for m in models))
