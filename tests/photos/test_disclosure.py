"""What a model and a run's results give away when they are passed on."""

import json
import shutil
from pathlib import Path

import numpy as np
import pytest

import fbjax
from experiments import images
from fbjax.storage.bundles import read_bundle
from tests import over_backbone, scenes, tiny


@pytest.fixture(scope="module", params=["from scratch", "over a backbone"])
def run(request, home, tmp_path_factory):
    """Its source is given by a relative path, and has files that are skipped."""
    root = tmp_path_factory.mktemp("secret")
    source = scenes.write_versions(root / "secret home/photos", 30, kinds=())
    rows = [f"{x.name},{x.parent.name}" for x in source.glob("*/*")][1:]
    (source / "a/broken.jpg").write_bytes(b"No pixels.")
    table = root / "secret home/labels.csv"
    table.write_text("\n".join(["file,class", *rows, "broken.jpg,a", "gone.jpg,b"]))
    flags = tiny.flags(steps=1) if request.param == "from scratch" else over_backbone.flags(home)
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(root)
        images.main([*flags, "--source=secret home/photos", f"--labels={table}", "--workdir=run"])
    return root / "run"


def test_a_model_holds_no_pixels_and_no_path(run, home):
    description, arrays, _ = read_bundle(run / "model")
    kept = [x for name, x in arrays.items() if name.startswith("trained_on.")]
    assert sum(x.nbytes for x in kept) <= 24 * len(fbjax.load(run).trained_on.pixels)
    assert np.uint8 not in [x.dtype for x in arrays.values()]
    assert not any(word in json.dumps(description) for word in ("secret", ".jpg", home.name))


def test_the_results_paths_start_at_the_source_folder(run):
    results = json.loads(text := (run / "results.json").read_text())
    assert "secret" not in text and len(results["skipped"]) == 3 and "a/broken.jpg" in text
    assert results["suspects"] or "sizes" not in results
    for file in (Path(row["file"]) for row in results["suspects"]):
        assert not file.is_absolute() and (run.parent / "secret home/photos" / file).exists()


def test_a_child_inherits_no_thumbnails(tmp_path):
    parent = shutil.copytree(
        Path(__file__).parents[1] / "fixtures/format_3/mirrored", tmp_path / "a"
    )
    tiny.fit(tmp_path / "b", tiny.settings(init_from=parent, steps=1, calibration_share=0))
    assert np.uint8 not in [x.dtype for x in read_bundle(tmp_path / "b/model").arrays.values()]
    assert len(fbjax.load(tmp_path / "b").trained_on.hashes) > 30
