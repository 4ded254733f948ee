import ast
import re
import sys

import fbjax
from tests.processes import ROOT, finish, start

PACKAGE = ROOT / "fbjax"
BASE = {"allocator", "errors", "forks", "paths", "progress", "runtime", "settings", "storage"}
BASE |= {"compilation_cache", "trace_cache", "version"}
SHARED = {"early_exit", "layers", "networks", "data", "report", "training"}
TASKS = {"classification", "pose", "modular"}
MAY_IMPORT = {
    **dict.fromkeys(("__init__", *BASE, "layers", "data"), BASE),
    "early_exit": {"errors"},
    "networks": {*BASE, "layers"},
    "report": {*BASE, "networks"},
    "training": {*BASE, "networks", "data", "report"},
    **dict.fromkeys(TASKS, BASE | SHARED),
    "tasks": {*BASE, *TASKS, "report"},
    "cli": {*BASE, *SHARED, *TASKS, "tasks"},
    "__main__": {"cli"},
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
        part = path.relative_to(PACKAGE).parts[0].removesuffix(".py")
        for top, *rest in imported_by(path):
            assert top not in ("experiments", "benchmarks", "tools", "tensorflow", "torch"), path
            assert top != "absl" or part == "cli", path
            if top == "fbjax" and (rest or part != "cli"):
                assert rest[0] in {part, *MAY_IMPORT[part]}, path
        hidden = re.search(r"sys\.modules|[\"']experiments\.", path.read_text("utf-8"))
        assert not hidden or path.name == "openvino_graph.py", path  # It turns telemetry off so.


def test_early_exit_needs_numpy_alone():
    for path in (PACKAGE / "early_exit").glob("*.py"):
        assert {name[0] for name in imported_by(path)} <= {
            "fbjax",
            "numpy",
            *sys.stdlib_module_names,
        }


def test_only_the_rules_compare_a_probability_with_a_threshold():
    for path in set(PACKAGE.rglob("*.py")) - {PACKAGE / "early_exit/rules.py"}:
        assert not re.search(
            r"[<>]=? *[\w.]*(stop_at|answer_at|familiar_at|policy.unknown_rate)",
            path.read_text("utf-8"),
        ), path


def test_only_storage_takes_a_lock_and_only_migrations_know_an_old_format():
    for path in PACKAGE.rglob("*.py"):
        assert ["filelock"] not in imported_by(path) or path.name == "locks.py", path
        old = re.search(r"[Ff]ormat[ _][12]|first release|fbjax 0\.", path.read_text("utf-8"))
        assert not old or path.name == "migrations.py", path


def test_only_the_networks_folder_names_a_family():
    modules = {"feedback", "baselines", "hourglass"}
    for path in [*PACKAGE.rglob("*.py"), *(ROOT / "experiments").glob("*.py")]:
        if PACKAGE / "networks" not in path.parents:
            assert not re.search(r'"(feedback|resnet|vgg|custom)"', path.read_text("utf-8")), path
            names = [name for name in imported_by(path) if name[:2] == ["fbjax", "networks"]]
            assert not modules & {name[2] for name in names}, path


def test_the_built_in_problems_are_taught_through_public_names():
    shared = {"Perceptron", "pointer_operator", "inner_bundle", "inner_folder"}  # None trains.
    for problem in ("sorting", "addition", "integers"):
        for path in (PACKAGE / "modular" / problem).glob("*.py"):
            for name in imported_by(path):
                assert name[:2] != ["fbjax", "training"], path
                if name[:2] == ["fbjax", "modular"] and name[2] not in (
                    problem,
                    "whole_numbers",
                    "integers",
                ):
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
