import ast

import fbjax
from tests.processes import ROOT, finish, start

BASE = {"allocator", "array_files", "errors", "settings", "runtime", "storage"}
MAY_IMPORT = {
    "layers": set(),
    "feedback": {"layers"},
    "modular": {"layers"},
    "data": {"feedback"},
    "report": set(),
    "inference": {"layers", "feedback", "modular", "data"},
    "training": {"feedback", "modular", "data", "inference", "report"},
}


def imported_by(path):
    for node in ast.walk(ast.parse(path.read_text("utf-8"))):
        if isinstance(node, ast.Import):
            yield from (alias.name.split(".") for alias in node.names)
        elif isinstance(node, ast.ImportFrom):
            yield from ([*node.module.split("."), alias.name] for alias in node.names)


def test_imports_run_one_way():
    for path in (ROOT / "fbjax").rglob("*.py"):
        package = path.relative_to(ROOT / "fbjax").parts[0]
        for top, *rest in imported_by(path):
            assert top not in ("experiments", "benchmarks", "absl", "tensorflow", "torch"), path
            if top == "fbjax":
                assert rest[0] in {package, *BASE, *MAY_IMPORT.get(package, ())}, path


def test_every_public_name_exists_and_is_documented():
    assert all(getattr(fbjax, name).__doc__ for name in fbjax.__all__)


def test_using_a_model_loads_nothing_heavy_and_changes_no_setting():
    program = """
import sys, jax
before = dict(jax.config.values)
import fbjax
fbjax.load
assert dict(jax.config.values) == before
fbjax.load("sorter")
print(*{"tensorflow", "tensorflow_datasets", "matplotlib"} & set(sys.modules))
"""
    assert finish(start("-c", program))[0].strip() == ""
