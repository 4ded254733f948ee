import os

import pytest

import fbjax
from fbjax.cli import predict
from fbjax.data.folder_tree import MAX_DEPTH, find_media
from fbjax.photos.datasets.labels_file import list_from_labels
from tests import tiny
from tests.image_forms import UPRIGHT


@pytest.fixture
def photos(tmp_path):
    return tiny.write_folders(tmp_path / "photos", 48, list("abcd"))


def test_a_photo_is_known_by_its_content_too(tmp_path):
    names = {"1": "JPEG", "IMG 2024.05.01": "PNG", "a.jpg_large": "WEBP", "b.JPG": "JPEG"}
    for name, form in (names | {"raw.NEF": "TIFF"}).items():
        UPRIGHT.save(tmp_path / name, form)
    (tmp_path / "cars").write_text("BMW, and others.")
    (tmp_path / "clip.mp4").write_bytes(b"\0\0\0\x20ftypisom\0\0\2\0")
    os.mkfifo(tmp_path / "pipe.jpg")
    assert [path.name for path in find_media(tmp_path)] == [*names, "clip.mp4"]


def test_other_files_are_counted_wherever_a_folder_is_read(photos, tiny_run, caplog):
    for name in ("a/notes.txt", "b/song.mp3", "README", "a/Thumbs.db", "a/0.png:Zone.Identifier"):
        (photos / name).write_text("Not a photo.")
    (photos / "a/0.png").rename(photos / "a/0")
    line = "3 files are not images of a known type: README, notes.txt, song.mp3."
    data = fbjax.load_folders(photos, 8)
    assert data.skipped == (line,) and len(data.undivided) == 48
    (table := photos / "labels.csv").write_text("a/0,x\nb/1.png,y")
    assert line in list_from_labels(photos, table).left_out
    table.unlink()
    assert len(fbjax.load(tiny_run).classify(photos)) == 48
    assert predict.main([f"--model={tiny_run}", str(photos)]) == 0
    assert caplog.text.count(line) == 2


@pytest.mark.parametrize(
    "name", ["#recycle", "$RECYCLE.BIN/S-1-5", "@Recycle", ".Trash-1000/files", "lost+found"]
)
def test_a_recycle_bin_is_passed_over(photos, name):
    (photos / "c").rename(photos / "Recycled")
    tiny.write_folders(photos / name, 4, [""] * 4, seed=1)
    data = fbjax.load_folders(photos, 8)
    assert data.taxonomy.class_names == ("Recycled", "a", "b", "d") and not data.skipped


def test_folders_past_the_limit_get_a_message(photos, tiny_run, capsys):
    (deep := photos.joinpath(*"a" * (MAX_DEPTH + 1))).mkdir(parents=True)
    UPRIGHT.save(deep / "deep.png")
    with pytest.raises(fbjax.DataError, match="past the limit of 64"):
        fbjax.load_folders(photos)
    assert predict.main([f"--model={tiny_run}", str(photos)]) == 1
    out, errors = capsys.readouterr()
    assert len(out.splitlines()) == 49 and "Move their images further up" in errors
    (deep / "deep.png").rename(deep.with_name("deep.png"))
    deep.rmdir()
    assert len(list(find_media(photos))) == 49
