import ast
import re

import fbjax
from tests.processes import ROOT, finish, start

PACKAGE = ROOT / "fbjax"
BASE = {"allocator", "array_files", "errors", "paths", "runtime", "saved_models", "settings"}
BASE |= {"storage", "trace_cache", "version"}
SHARED = {"layers", "networks", "data", "report", "training"}
TASKS = {"classification", "pose", "modular"}
MAY_IMPORT = {
    **{f"{name}.py": set() for name in ("__init__", "__main__", *BASE)},
    "layers": set(),
    "networks": {"layers"},
    "data": set(),
    "report": {"networks"},
    "training": {"networks", "data", "report"},
    **dict.fromkeys(TASKS, SHARED),
    "tasks.py": {*TASKS, "report"},
}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            assert not node.level, path
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_shared_parts_know_no_task_and_tasks_do_not_know_each_other():
    for path in PACKAGE.rglob("*.py"):
        part = path.relative_to(PACKAGE).parts[0]
        for top, *rest in imported_by(path):
            assert top not in ("experiments", "benchmarks", "absl", "tensorflow", "torch"), path
            if top == "fbjax":
                assert rest[0] in {part, *BASE, *MAY_IMPORT[part]}, path


def test_only_the_networks_folder_names_a_family():
    modules = {"feedback", "feedforward", "hourglass"}
    for path in [*PACKAGE.rglob("*.py"), *(ROOT / "experiments").glob("*.py")]:
        if PACKAGE / "networks" not in path.parents:
            assert not re.search(r'"(feedback|resnet|vgg|custom)"', path.read_text("utf-8")), path
            names = [name for name in imported_by(path) if name[:2] == ["fbjax", "networks"]]
            assert not modules & {name[2] for name in names}, path


def test_sorting_and_addition_are_taught_through_public_names():
    shared = {"Perceptron", "pointer_operator", "everything", "record_one"}  # None of them trains.
    for problem in ("sorting", "addition"):
        for path in (PACKAGE / "modular" / problem).glob("*.py"):
            for name in imported_by(path):
                assert name[:2] != ["fbjax", "training"], path
                if name[:2] == ["fbjax", "modular"] and name[2] != problem:
                    assert name[-1] in {*fbjax.__all__, *shared}, path


def test_every_public_name_exists_and_is_documented():
    assert all(getattr(fbjax, name).__doc__ for name in fbjax.__all__)


def test_using_a_model_loads_nothing_heavy_and_changes_no_setting():
    program = """
import sys
import fbjax
assert "jax" not in sys.modules
import jax
before = dict(jax.config.values)
fbjax.load
assert dict(jax.config.values) == before
fbjax.load("sorter")
print(*{"tensorflow", "tensorflow_datasets", "matplotlib"} & set(sys.modules))
"""
    assert finish(start("-c", program))[0].strip() == ""


def test_a_type_checker_sees_the_public_names(tmp_path):
    (tmp_path / "script.py").write_text("""
from typing import assert_type
import flax.linen as nn
import fbjax

model = fbjax.load("cifar100")
assert_type(model, fbjax.Classifier)
assert_type(model.classify([]).names, list[str | None])
assert_type(fbjax.load("sorter").sort([2, 1]), list[int])
assert_type(fbjax.load("run", network=nn.Dense(2)), fbjax.Classifier)
assert_type(fbjax.load("run"), fbjax.Classifier | fbjax.PoseEstimator | fbjax.Sorter | fbjax.Adder)
model.clasify([])
fbjax.lode("run")
fbjax.Architecture(iterations="3")
""")
    out, _ = finish(start("-m", "mypy", tmp_path / "script.py"), status=1)
    assert re.findall(r":(\d+): error", out) == ["12", "13", "14"], out
