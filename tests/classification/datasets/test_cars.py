import numpy as np
import pytest
import scipy.io
from PIL import Image

import fbjax
from fbjax.classification.datasets.car_bodies import body_taxonomy
from fbjax.data.mat_file import read_mat
from tests import tiny

NAMES = ["Audi S5 Coupe 2012", "Acura TL Type-S 2008"]
BOX = {"bbox_x1": 5, "bbox_y1": 3, "bbox_x2": 20, "bbox_y2": 10}


def write(path, rows, **more):
    array = np.array([tuple(row.values()) for row in rows], [(key, object) for key in rows[0]])
    scipy.io.savemat(path, {"annotations": array, **more})


def cars(folder, count):
    """A box of the shade 100 or 200, for class 1 or 2, on black."""
    folder.mkdir()
    for index in range(count):
        image = np.zeros((12, 24), np.uint8)
        image[2:10, 4:20] = 100 * (index % 2 + 1)
        Image.fromarray(image).save(folder / f"{index}.png")
        yield f"{index}.png", BOX | {"class": index % 2 + 1}


def devkit(root):
    (root / "devkit").mkdir()
    scipy.io.savemat(root / "devkit/cars_meta.mat", {"class_names": np.array(NAMES, object)})
    files = {"train": "devkit/cars_train_annos.mat", "test": "cars_test_annos_withlabels.mat"}
    for (split, file), count in zip(files.items(), (4, 2), strict=True):
        write(
            root / file,
            [row | {"fname": name} for name, row in cars(root / f"cars_{split}", count)],
        )
    return root


def single(root):
    rows = [
        row | {"relative_im_path": f"car_ims/{name}", "test": int(index >= 4)}
        for index, (name, row) in enumerate(cars(root / "car_ims", 6))
    ]
    write(root / "cars_annos.mat", rows, class_names=np.array(NAMES, object))
    return root


@pytest.mark.parametrize("layout", [devkit, single])
def test_images_are_cut_to_their_boxes_if_asked(tmp_path, layout):
    data = fbjax.load_cars(layout(tmp_path), 8)
    assert data.taxonomy == fbjax.Taxonomy.from_groups(NAMES, ["Coupe", "Sedan"])
    assert (data.train.labels.tolist(), data.test.labels.tolist()) == ([0, 1, 0, 1], [0, 1])
    assert [np.unique(x).tolist() for x in data.test.read(np.arange(2))] == [[100], [200]]
    assert fbjax.load_cars(tmp_path, 8, crop=False).test.read(np.arange(2)).min() == 0


def test_class_folders_get_body_types(tmp_path):
    data = fbjax.load_cars(tiny.write_folders(tmp_path, 16, NAMES * 2), 8, crop=False)
    assert data.taxonomy == fbjax.Taxonomy.from_groups(NAMES[::-1], ["Sedan", "Coupe"])


@pytest.mark.parametrize("name", ["cars_test/1.png", "cars_test_annos_withlabels.mat"])
def test_a_missing_file_is_named(tmp_path, name):
    (devkit(tmp_path) / name).unlink()
    with pytest.raises(fbjax.DataError, match=name):
        fbjax.load_cars(tmp_path, 8)


def test_boxes_that_do_not_fit_the_real_images_name_the_switch(real_data):
    with pytest.raises(fbjax.DataError, match=r"does not fit .* --nocrop"):
        fbjax.load_cars(real_data / "cars64")


def test_every_real_class_has_a_body_type(real_data):
    taxonomy = body_taxonomy(*read_mat(real_data / "cars64/devkit/cars_meta.mat", "class_names"))
    assert (len(taxonomy.class_names), len(taxonomy.group_names)) == (196, 9)


def test_kaggles_class_folders_are_read_with_their_boxes(tmp_path):
    for split, count in (("train", 4), ("test", 2)):
        rows = list(cars(tmp_path / split, count))
        text = "".join(f"{name},{','.join(map(str, row.values()))}\n" for name, row in rows)
        (tmp_path / f"anno_{split}.csv").write_text(text)
        for name, row in rows:
            folder = tmp_path / "car_data/car_data" / split / NAMES[row["class"] - 1]
            folder.mkdir(parents=True, exist_ok=True)
            (tmp_path / split / name).rename(folder / name)
        (tmp_path / split).rmdir()
    for source in (tmp_path, tmp_path / "car_data/car_data"):
        data = fbjax.load_cars(source, 8)
        shades = [np.unique(x).tolist() for x in data.test.read(np.arange(2))]
        names = [data.taxonomy.class_names[label] for label in data.test.labels]
        assert dict(zip(names, shades, strict=True)) == {NAMES[0]: [100], NAMES[1]: [200]}
        assert len(data.train) == 4


def test_annotations_of_other_files_are_not_applied(tmp_path):
    (single(tmp_path) / "car_ims").rename(tmp_path / "cars_train")
    with pytest.raises(fbjax.DataError, match="not those of cars_train"):
        fbjax.load_cars(tmp_path, 8)
