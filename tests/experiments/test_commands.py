import json
import shutil
import signal

import numpy as np
import pytest

import fbjax
from experiments import addition, cars, cifar, images, pose, predict, report, sorting
from experiments.command import CONFIGS
from tests import tiny
from tests.presets import preset
from tests.processes import command, finish, start


def settings_of(*arguments):
    parsed = cifar.build_command()
    parsed.parse(["--workdir=unused", *arguments])
    return parsed.settings(fbjax.ClassifierSettings)


def test_later_flags_win_and_the_default_preset_stays_out_of_another():
    assert settings_of() == preset(fbjax.ClassifierSettings, "cifar_quick")
    paper = preset(fbjax.ClassifierSettings, "cifar_fb48")
    assert settings_of(f"--flagfile={CONFIGS / 'cifar_fb48.cfg'}") == paper
    assert settings_of("--batch_size=8", "--preset", "cifar_fb48").batch_size == 64
    assert settings_of("--preset=cifar_fb48", "--batch_size=8").batch_size == 8


def test_a_flagfile_saved_on_windows_is_read(tmp_path):
    (tmp_path / "mine.cfg").write_bytes("# Mine\r\n--seed=7\r\n\r\n".encode("utf-8-sig"))
    assert settings_of(f"--flagfile={tmp_path / 'mine.cfg'}").seed == 7


def test_repeating_a_flag_of_the_flagfile_changes_nothing(tmp_path):
    (tmp_path / "mine.cfg").write_text("--widths=8,8,8,8")
    flagfile = f"--flagfile={tmp_path / 'mine.cfg'}"
    assert settings_of(flagfile, "--widths=8,8,8,8") == settings_of(flagfile)


def test_help_shows_the_values_of_the_preset(capsys):
    with pytest.raises(SystemExit):
        settings_of("--preset=cifar_fb48", "--help")
    assert "over all devices. [64]" in capsys.readouterr().out


@pytest.mark.parametrize("module", [addition, cars, cifar, images, pose, sorting])
def test_help_is_short_and_every_preset_parses(module, capsys):
    parsed = module.build_command()
    with pytest.raises(SystemExit):
        parsed.parse(["--help"])
    assert 10 < len(capsys.readouterr().out.splitlines()) < 40
    for name in parsed.preset_names():
        parsed.parse([f"--preset={name}", "--workdir=unused"])
        kinds = {sorting: fbjax.SorterSettings, pose: fbjax.PoseSettings}
        kinds[addition] = fbjax.AdderSettings
        if name.startswith("photos"):
            assert (parsed.pretrained() == fbjax.PretrainedSettings()) == (name == "photos")
        else:
            parsed.settings(kinds.get(module, fbjax.ClassifierSettings))


@pytest.mark.parametrize(
    ("flag", "cause"),
    [
        ("--preset=cifar_slow", "no preset 'cifar_slow'"),
        ("--stack=3", "stack=3 does not divide"),
        ("--curriculum=3", "Set one_iteration_share to 0"),
        ("--preset=cifar_fb16 --last_only --two_iteration_share=0.5", "two_iteration_share to 0"),
        ("--two_iteration_share=0.5", "Their sum may be at most 0.95"),
        ("--epochs=many", "epochs"),
        ("--epoch=3", "Did you mean: epochs"),
        ("--source=absent", "absent does not exist"),
    ],
)
def test_a_mistake_is_named_and_leaves_nothing(tmp_path, flag, cause):
    with pytest.raises(fbjax.FbjaxError, match=cause):
        cifar.main([f"--workdir={tmp_path / 'run'}", "--source=absent", *flag.split()])
    assert not (tmp_path / "run").exists()


def test_an_error_is_one_line_without_a_traceback(tiny_run):
    _, errors = command("cifar", f"--workdir={tiny_run}", "--source=absent", status=1)
    assert errors.startswith("Error: ") and errors.count("\n") == 1 and "other settings" in errors


def test_folders_train_to_a_model_that_can_be_fine_tuned(tiny_run, tmp_path, capsys):
    source = tiny.write_folders(tmp_path / "photos", names=("a", "b", "c", "c"))
    (source / "a/broken.png").write_bytes(b"")
    (tmp_path / "groups.csv").write_text("a;x\nb;x\nc;y")
    flags = [
        f"--source={source}",
        f"--taxonomy={tmp_path / 'groups.csv'}",
        f"--init_from={tiny_run}",
        *("--flagfile", str(CONFIGS / "images_quick.cfg")),
    ]
    flags += ["--steps=2", "--optimizer=sgd", "--learning_rate=1e-9", "--one_iteration_share=0"]
    images.main([*flags, f"--workdir={tmp_path / 'run'}"])
    out, errors = capsys.readouterr()
    assert "report.html" in out and "broken.png" in errors and "1 file skipped" in errors
    shutil.rmtree(source)
    tuned, parent = fbjax.load(tmp_path / "run"), fbjax.load(tiny_run)
    assert tuned.taxonomy == fbjax.Taxonomy.from_groups("abc", "xxy")
    kernels = (m.variables["params"]["stem"]["layer0"]["kernel"] for m in (tuned, parent))
    np.testing.assert_allclose(*kernels, atol=1e-6)


def test_predict_names_an_unreadable_file_and_answers_the_rest(tiny_run, tmp_path, capsys):
    tiny.write_folders(tmp_path, 4)
    assert predict.main([f"--model={tiny_run}", str(tmp_path)]) == 0
    assert len(capsys.readouterr().out.splitlines()) == 5
    (tmp_path / "broken.JPG").write_bytes(b"no picture")
    assert predict.main([f"--model={tiny_run}", "--json", str(tmp_path)]) == 1
    out, errors = capsys.readouterr()
    files, names = zip(*((row["file"], row["name"]) for row in json.loads(out)), strict=True)
    assert list(names) == fbjax.load(tiny_run).classify(files).names and len(names) == 4
    assert "broken.JPG" in errors and "1 file skipped" in errors


def test_predict_sorts_and_traces(capsys):
    predict.main(["--model=sorter", "--trace", "3", "9", "5", "4"])
    lines = capsys.readouterr().out.splitlines()
    assert (lines[0], lines[-1]) == ("movb  3 9 5 4   A=0 B=2", "3 4 5 9")
    with pytest.raises(fbjax.DataError, match="not -1"):
        predict.main(["--model=sorter", "3", "-1"])


def test_a_report_is_one_file_in_which_names_stay_text(tiny_run, tmp_path):
    odd = shutil.copytree(tiny_run, tmp_path / "<b>$x_$")
    report.main([f"--out={tmp_path / 'page.html'}", str(tiny_run), str(odd)])
    page = (tmp_path / "page.html").read_text("utf-8")
    assert "&lt;script&gt;, $x_1$, crème" in page and "&lt;b&gt;$x_$" in page
    assert "<script>" not in page and "<b>" not in page
    assert page.count('src="') == page.count('src="data:image/png') >= 4


def test_what_was_understood_is_printed_and_val_validates(tmp_path, caplog):
    caplog.set_level("INFO", "fbjax")
    for seed, (split, count) in enumerate({"train": 40, "val": 16, "test": 12}.items()):
        tiny.write_folders(tmp_path / "pets" / split, count, seed=seed)
    images.main(
        [f"--source={tmp_path / 'pets'}", f"--workdir={tmp_path / 'run'}", *tiny.flags(steps=1)]
    )
    assert "pets has 4 classes: blue, dark, green, red." in caplog.text
    assert "40 training (28 to fit, 12 for calibration), 16 validation, 12 test" in caplog.text
    assert json.loads((tmp_path / "run/results.json").read_text())["images"]["validation"] == 16


def test_ctrl_c_during_the_imports_gives_no_traceback():
    usual = signal.signal(signal.SIGINT, signal.default_int_handler)  # A shell's job may ignore it.
    process = start("-X", "importtime", "-m", "experiments.cifar", "--help")
    signal.signal(signal.SIGINT, usual)
    next(line for line in process.stderr if "numpy" in line)
    process.send_signal(signal.SIGINT)
    assert "Traceback" not in finish(process, status=130)[1]


@pytest.mark.parametrize("place", ["cache", "run"])
def test_a_disk_that_takes_no_more_gets_one_clear_line(tmp_path, place):
    source = tiny.write_folders(tmp_path / "images", 400)
    if place == "run":
        fbjax.load_folders(source, 8, data_dir=tmp_path / "cache")
    limited = "import resource as r; r.setrlimit(r.RLIMIT_FSIZE, (3000, 3000))\n"
    limited += "from experiments import command, images; command.run(images.main)"
    paths = (
        f"--source={source}",
        f"--workdir={tmp_path / 'run'}",
        f"--data_dir={tmp_path / 'cache'}",
    )
    process = start("-Bc", limited, *paths, *tiny.flags(steps=1), JAX_ENABLE_COMPILATION_CACHE="0")
    _, errors = finish(process, status=1)
    last = errors.splitlines()[-1]
    assert "Traceback" not in errors and last.startswith(f"Error: Cannot write {tmp_path / place}")
    assert ": File too large. Check that" in last
