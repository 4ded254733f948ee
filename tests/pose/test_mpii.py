import numpy as np
import pytest

import fbjax
from fbjax.pose.mpii import read_people
from fbjax.pose.people import CROP_SCALE, to_window
from tests import stick_people

LAYOUTS = {
    "HRNet": stick_people.write_json,
    "mmpose": lambda *a: stick_people.write_json(*a, "annotations", ("mpii_train", "mpii_val")),
    "official": stick_people.write_official,
}


@pytest.mark.parametrize("layout", LAYOUTS)
def test_joints_lie_on_their_pixels_in_windows_past_the_edge(tmp_path, layout):
    data = fbjax.load_mpii(LAYOUTS[layout](tmp_path, stick_people.rows(tmp_path)), 32)
    assert len(data.train) + len(data.test) == 40
    people, crops = data.people.select(data.test.labels), data.test.read(np.arange(len(data.test)))
    brightness, centres = crops[..., 0].astype(float), (np.arange(48) + 0.5) / 48 - 0.5
    found = np.stack([np.average([centres] * len(crops), 1, brightness.sum(a)) for a in (1, 2)], -1)
    np.testing.assert_allclose(
        CROP_SCALE * found, to_window(people.joints, people.windows)[:, 0], atol=3e-3
    )
    assert people.annotated[:, 4].all() == (layout != "official")
    np.testing.assert_allclose(people.head_boxes, [[0, 0, 6, 0]] * len(crops))


def test_gaps_in_the_data_are_named(tmp_path):
    people = stick_people.rows(tmp_path)
    people[3]["joints_vis"] = [0] * 16
    data = fbjax.load_mpii(stick_people.write_json(tmp_path, people), 16)
    assert len(data.test) == 7 and data.skipped == ("A person in 3.png has no annotated joint.",)
    (tmp_path / "images/5.png").unlink()
    with pytest.raises(fbjax.DataError, match=r"missing, such as .*5\.png"):
        fbjax.load_mpii(tmp_path, 16)
    del people[0]["joints"]
    with pytest.raises(fbjax.DataError, match=r"valid\.json has people without 'joints'"):
        fbjax.load_mpii(stick_people.write_json(tmp_path, people), 16)


def test_real_head_boxes_agree_with_those_derived_from_the_scale(real_data):
    people, is_test = read_people(real_data / "mpii_small")
    diagonals = np.linalg.norm(people.head_boxes[:, 2:] - people.head_boxes[:, :2], axis=-1)
    assert (is_test.sum(), len(is_test)) == (264, 2338)
    assert people.head_boxes[is_test, 1].all()  # So these come from gt_valid.mat.
    np.testing.assert_allclose(people.windows[:, 2] / diagonals, 6, rtol=2e-3)
