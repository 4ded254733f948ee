import os
import random
import time

import chex

import fbjax
from tests import tiny
from tests.processes import finish, start

KILLS = int(os.environ.get("FBJAX_TEST_KILLS", "3"))


def test_a_run_killed_at_any_moment_ends_with_the_same_weights(tmp_path):
    source, chance = tiny.write_folders(tmp_path / "images", 400), random.Random(0)
    flags = tiny.flags(steps=8 * KILLS, checkpoint_every=2, iterations=2)

    def launch(name):
        folders = (f"--workdir={tmp_path / name}", f"--data_dir={tmp_path / f'{name} cache'}")
        return start("-m", "experiments.images", f"--source={source}", *folders, *flags)

    finish(launch("whole"))
    for kill in range(KILLS):
        # The first kill comes in data preparation. Later, a run spends most of its time saving.
        watched = "killed/checkpoints/*" if kill else "killed cache/*/*/*"
        process, seen = launch("killed"), set(tmp_path.glob(watched))
        while process.poll() is None and set(tmp_path.glob(watched)) <= seen:
            time.sleep(0.005)
        time.sleep(chance.uniform(0, 0.15) if kill else 0)
        process.kill()
        finish(process, status=-9)
    finish(launch("killed"))
    chex.assert_trees_all_equal(
        *(fbjax.load(tmp_path / name).variables for name in ("whole", "killed"))
    )
