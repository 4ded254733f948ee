"""`fbjax predict --sort_into`."""

import errno
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from unittest.mock import Mock

import pytest

import fbjax
from fbjax.cli import predict
from fbjax.cli.answer_folders import AnswerFolders
from tests import tiny
from tests.processes import finish, start


def files_in(folder):
    return {x.relative_to(folder): x.read_bytes() for x in folder.rglob("*") if x.is_file()}


def test_each_photo_is_copied_by_its_answer_once_and_nothing_else_changes(
    tiny_run, tmp_path, capsys
):
    for seed, name in enumerate(("monday", "tuesday")):  # The same names, for other photos.
        tiny.write_folders(tmp_path / name, 12, ["."] * 4, seed)
    (out := tmp_path / "sorted/dark").mkdir(parents=True)
    (out / "3.png").write_bytes(b"Mine.")
    before, arguments = files_in(tmp_path), [f"--sort_into={out.parent}", "--json", str(tmp_path)]
    assert predict.main([f"--model={tiny_run}", *arguments]) == 0
    rows, after = json.loads(capsys.readouterr().out), files_in(tmp_path)
    assert before.items() <= after.items() and len(after) - len(before) == len(rows) == 24
    for row in rows:
        held = files_in(out.with_name(row["name"].replace("<", "_").replace(">", "_"))).values()
        assert (tmp_path / row["file"]).read_bytes() in held
    predict.main([f"--model={tiny_run}", *arguments])
    assert files_in(tmp_path) == after and "24 were there already" in capsys.readouterr().err


@pytest.mark.parametrize("into", [".", "keep"])
def test_a_folder_among_the_inputs_keeps_its_other_photos(tiny_run, tmp_path, capsys, into):
    tiny.write_folders(tmp_path, 4, [".", ".", "keep", "keep"])
    for _ in range(2):
        predict.main(
            [f"--model={tiny_run}", f"--sort_into={tmp_path / into}", "--json", str(tmp_path)]
        )
        out, errors = capsys.readouterr()
        assert len(json.loads(out)) == 4
    assert "The 4 files in its folders were not looked at again" in errors


def test_no_name_leads_outside_or_shares_a_folder(tmp_path):
    names = ("..", "../up", "/etc", "a/b", "a_b", "A_B", "a\\b", "", ".hidden", "unknown", "NUL")
    names += ("é" * 300, "é" * 301, "x\0y", "dog")
    taxonomy = fbjax.Taxonomy.from_groups(names, ["dog"] * len(names))
    (photo := tmp_path / "photo.jpg").write_bytes(b"Pixels.")
    folders = AnswerFolders(str(out := tmp_path / "deep/out"), taxonomy)
    answers = [*(("fine", x) for x in names), ("coarse", "dog"), ("unknown", None), (None, None)]
    for level, name in answers:
        folders.copy({"file": str(photo), "level": level, "name": name})
    copies = [x for x in tmp_path.rglob("*") if x.is_file() and x != photo]
    assert {x.parent.parent for x in copies} == {out} and (out / "unknown/photo.jpg").exists()
    assert len({x.parent.name.casefold() for x in copies}) == len(answers)
    assert not [x for x in copies if x.parent.name.startswith(".")]


def test_an_accented_class_gets_its_folder_in_an_ascii_locale(tmp_path):
    code = (
        "import fbjax; from fbjax.cli.answer_folders import AnswerFolders;"
        r"names = ['Zo\xeb', 'Max']; taxonomy = fbjax.Taxonomy.from_groups(names, ['pet'] * 2);"
        "AnswerFolders('.', taxonomy).copy({'file': 'a.jpg', 'level': 'fine', 'name': names[0]})"
    )
    (tmp_path / "a.jpg").write_bytes(b"Pixels.")
    ascii_only = {"LC_ALL": "C", "PYTHONUTF8": "0", "PYTHONCOERCECLOCALE": "0"}
    subprocess.run(
        [sys.executable, "-c", code], env=os.environ | ascii_only, cwd=tmp_path, check=True
    )
    assert (tmp_path / "Zoë/a.jpg").read_bytes() == b"Pixels."


def test_a_link_is_never_written_through(tmp_path):
    (out := tmp_path / "out/dark").mkdir(parents=True)
    (photo := tmp_path / "photo.jpg").write_bytes(b"Pixels.")
    (out / "photo.jpg").symlink_to(tmp_path / "elsewhere.jpg")
    row = {"file": str(photo), "level": "fine", "name": "dark"}
    AnswerFolders(str(out.parent), tiny.TAXONOMY).copy(row)
    assert (out / "photo (2).jpg").exists() and not (tmp_path / "elsewhere.jpg").exists()
    out.with_name("crème").symlink_to(tmp_path)
    with pytest.raises(fbjax.StorageError, match="crème is a link"):
        AnswerFolders(str(out.parent), tiny.TAXONOMY)


def test_a_full_disk_leaves_no_part_of_a_photo(tmp_path, monkeypatch):
    (photo := tmp_path / "photo.jpg").write_bytes(b"Pixels.")
    monkeypatch.setattr(shutil, "copyfileobj", Mock(side_effect=OSError(errno.ENOSPC, "No space")))
    with pytest.raises(fbjax.StorageError, match="No space"):
        folders = AnswerFolders(str(tmp_path / "out"), tiny.TAXONOMY)
        folders.copy({"file": str(photo), "level": "fine", "name": "dark"})
    assert not files_in(tmp_path / "out")


@pytest.mark.parametrize("mode", [0o600, 0o664, 0o400])
def test_a_copy_and_a_picture_are_as_private_as_their_photo(tiny_run, tmp_path, mode):
    (photo,) = tiny.write_folders(tmp_path / "in", 1).rglob("*.png")
    photo.chmod(mode)
    out = tmp_path / "out"
    predict.main([f"--model={tiny_run}", f"--sort_into={out}", f"--show={out}", str(photo)])
    assert [x.stat().st_mode & 0o777 for x in out.rglob("*.png")] == [mode] * 2


def test_a_kill_leaves_a_whole_copy_or_none(tmp_path):
    (photo := tmp_path / "big.jpg").write_bytes(b"Pixels." * 9000)
    program = f"""
import os, shutil, fbjax
from fbjax.cli.answer_folders import AnswerFolders
shutil.copyfileobj = lambda old, new: (new.write(old.read(20_000)), new.flush(), os._exit(9))
folders = AnswerFolders({str(out := tmp_path / "out")!r}, fbjax.Taxonomy(class_names=("a", "dark")))
folders.copy({(row := {"file": str(photo), "level": "fine", "name": "dark"})})
"""
    finish(start("-c", program), 9)
    assert [x.name[0] for x in files_in(out)] == ["."]
    AnswerFolders(str(out), tiny.TAXONOMY).copy(row)
    assert files_in(out / "dark") == {Path("big.jpg"): photo.read_bytes()}


def test_a_drive_without_links_works_and_a_copy_under_way_is_left_alone(tmp_path, monkeypatch):
    def while_another_starts(old, new):
        AnswerFolders(str(tmp_path / "out"), tiny.TAXONOMY)
        new.write(old.read())

    monkeypatch.setattr(os, "link", Mock(side_effect=PermissionError))
    monkeypatch.setattr(shutil, "copyfileobj", while_another_starts)
    (photo := tmp_path / "a.jpg").write_bytes(b"Pixels.")
    folders = AnswerFolders(str(tmp_path / "out"), tiny.TAXONOMY)
    folders.copy({"file": str(photo), "level": "fine", "name": "dark"})
    assert files_in(tmp_path / "out") == {Path("dark/a.jpg"): b"Pixels."}
