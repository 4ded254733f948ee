import json

import numpy as np

import fbjax
from experiments import pose
from fbjax.cli import predict
from tests import stick_people


def test_a_pose_run_learns_and_predicts_in_the_original_pixels(tmp_path, capsys):
    people = stick_people.rows(source := tmp_path / "mpii", 120)
    stick_people.write_json(source, people)
    pose.main(
        [f"--source={source}", f"--workdir={tmp_path / 'run'}", "--steps=120", *stick_people.FLAGS]
    )
    results = json.loads((tmp_path / "run/results.json").read_text())
    assert results["pckh"][-1] > 0.8 > 0.3 > results["mean_pose_pckh"]
    assert results["flip_test_pckh"] > 0.8
    np.testing.assert_allclose(np.mean(results["pckh_by_person"]), results["pckh"][-1], atol=0.01)

    files = [source / "images" / person["image"] for person in people[:8]]
    found = fbjax.load(tmp_path / "run").joints(files, [[16, 16.16, 36]] * 8)
    truth = np.array([person["joints"] for person in people[:8]]) - 1
    assert found.shape == (2, 8, 16, 2)
    assert np.median(abs(found[-1] - truth)) < 0.7

    capsys.readouterr()
    assert predict.main([f"--model={tmp_path / 'run'}", "--json", str(files[0])]) == 0
    (row,) = json.loads(capsys.readouterr().out)
    np.testing.assert_allclose(row["joints"]["head top"], truth[0, 9], atol=3)
