import numpy as np
import pytest

import fbjax
from fbjax.classification.datasets.labels_file import list_from_labels
from tests import tiny

CLASSES = ["chèvre", "dog", "chèvre", "van"]
FILES = ["train/0.jpg", "train/1.jpg", "train/2.jpg", "test/3.jpg"]
EXPECTED = {"train": [("0", "chèvre"), ("1", "dog"), ("2", "chèvre")], "test": [("3", "van")]}


def table(header, row):
    rows = (row.format(i=i, file=FILES[i], name=CLASSES[i], code="1012"[i]) for i in range(4))
    return header + "\n".join(rows)


@pytest.fixture
def read(tmp_path):
    for name in FILES:
        (tmp_path / "pets" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "pets" / name).touch()

    def read(text, encoding="utf-8"):
        (tmp_path / "labels.csv").write_text(text, encoding)
        files, left_out = list_from_labels(tmp_path / "pets", tmp_path / "labels.csv")
        return {k: [(x.path.stem, x.name) for x in found] for k, found in files.items()}, left_out

    return read


@pytest.mark.parametrize(
    ("text", "encoding"),
    [
        (table("filename,label\n", "{file},{name}"), "utf-8-sig"),
        (table("", "{name};{i}.JPG"), "cp1252"),
        (table("id\tbreed\n", "{i}\t{name}"), "utf-16"),
        (table("My pets\n\n,image,kind\n", "{i},./{file},{name}"), "utf-8"),
        (table("class id,filepaths,labels\n", "{code},/input/x/{file},{name}"), "utf-8"),
        (table("file,width,label\n", "pets/{file},6{code},{name}").replace("/", "\\"), "utf-8"),
    ],
)
def test_files_as_people_save_them(read, text, encoding):
    assert read(text, encoding) == (EXPECTED, [])


def test_a_column_may_give_the_splits(read):
    files, _ = read("file,kind,data set\n0.jpg,a,train\n1.jpg,b,valid\n2.jpg,a,test\n3.jpg,b,train")
    assert files == {
        "train": [("3", "b"), ("0", "a")],
        "validation": [("1", "b")],
        "test": [("2", "a")],
    }


def test_files_without_rows_and_rows_without_files_are_named(read):
    _, (*unlisted, absent) = read("gone.jpg,a\n0.jpg,a\n1.jpg,b\n2.jpg,NA\ntest/0.jpg,b")
    assert "for 3.jpg in" in unlisted[0] and "for 2.jpg in" in unlisted[1]
    assert absent.endswith("gone.jpg, test/0.jpg.")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        (table("file,animal,colour\n", "{file},{name},c{i}"), "the class .'animal', 'colour'"),
        ("id,healthy,rust\n0.jpg,1,0\n1.jpg,0,1\n2.jpg,0,0", "several columns"),
        ("id,healthy,rust\n0.jpg,1,0\n1.jpg,0,1\n2.jpg,0,1", "several columns"),
        ("0.jpg,a\n1.jpg,b\n0.jpg,b", "0.jpg twice"),
        ("file,label\n0.jpg,\n1.jpg,", "gives 0 classes"),
        ("file,finding,label_source\n0.jpg,a,x\n1.jpg,b,x\n2.jpg,a,y", "several columns"),
        ("id,shot,label\n0,1,a\n1,0,b", "could be the file"),
        ("file,class,split\n0.jpg,a,train\n1.jpg,b,dev", "a split called dev"),
        ('0.jpg,a\n1.jpg,"b\n2.jpg,a', "row 2 does not close"),
        ("a.jpg,a\nb.jpg,b", "none of the 4 images"),
        ("PK\3\4\0\0", "not a CSV file"),
    ],
)
def test_a_doubt_gets_a_message(read, text, cause):
    with pytest.raises(fbjax.DataError, match=cause):
        read(text)


def test_a_name_that_two_folders_have_is_not_guessed(read, tmp_path):
    (tmp_path / "pets/test/0.jpg").touch()
    with pytest.raises(fbjax.DataError, match=r"0\.jpg in .* could be"):
        read("0.jpg,a\n1.jpg,b")


def test_each_image_gets_its_label(tmp_path):
    tiny.write_folders(tmp_path, 48, [""] * 4)
    (tmp_path / "labels.csv").write_text("".join(f"{i}.png,{i % 4}\n" for i in range(48)))
    data = fbjax.load_folders(tmp_path, 8, labels=tmp_path / "labels.csv")
    found = {
        bytes(image): label
        for split in (data.train, data.test)
        for image, label in zip(split.read(np.arange(len(split))), split.labels, strict=True)
    }
    assert found == {bytes(image): label for image, label in zip(*tiny.images(48, 0), strict=True)}
