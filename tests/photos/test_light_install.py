"""Without the extra `photos`, what needs it says so, and the rest works."""

import shutil

import pillow_heif

from tests import over_backbone, scenes, videos
from tests.processes import finish, start

PROGRAM = """
import importlib.metadata, sys
absent = ["av", "pillow_heif", "openvino", "onnx", "onnxruntime", "jax2onnx"]
sys.modules.update(dict.fromkeys(absent))
usual = importlib.metadata.version
importlib.metadata.version = lambda x: usual("-" if x.replace("-", "_") in absent else x)
from fbjax.cli import calibrate, export, predict, train
import fbjax
for line in sys.argv[1:]:
    name, *arguments = line.split()
    try:
        globals()[name].main(arguments)
    except fbjax.FbjaxError as error:
        print(error, file=sys.stderr)
    print("---", file=sys.stderr)
"""


def test_each_need_gets_one_line_with_the_command_to_run(home, tmp_path):
    photos = shutil.copytree(home / "photos", tmp_path / "photos")
    pillow_heif.from_pillow(scenes.picture(0)).save(heic := photos / "warm/red/phone.heic")
    clip, model = videos.write(tmp_path / "a.mp4", videos.flat(9, 3)), f"--model={home / 'run'}"
    flags = " ".join(over_backbone.flags(home, workdir=tmp_path / "run", source=photos))
    needy = [f"predict {model} {x}" for x in (heic, clip, f"--precision=int8 {heic}")]
    needy += [f"train {flags}", f"export {model} --out={tmp_path / 'out'}"]
    working = f"train {flags.replace(str(photos), str(home / 'photos'))} --sizes=16"
    out, errors = finish(start("-c", PROGRAM, *needy, working))
    *messages, _, _ = errors.split("---\n")
    for message, extra in zip(messages, ["photos"] * 4 + ["onnx"], strict=True):
        assert message.count(f"pip install '.[{extra}]'") == 1, message
    assert "Report: " in out
