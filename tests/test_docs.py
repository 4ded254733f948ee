import inspect
import re

import pytest

import fbjax
from docs.generate import PAGES, ROOT, with_tables

TEXTS = {page.name: page.read_text("utf-8") for page in PAGES}


@pytest.mark.parametrize("name", [name for name, text in TEXTS.items() if "```python" in text])
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", TEXTS[name], re.DOTALL)), {})


@pytest.mark.parametrize("page", PAGES, ids=TEXTS)
def test_tables_are_current_and_links_lead_somewhere(page):
    text = TEXTS[page.name]
    assert with_tables(text) == text
    for link in re.findall(r"\]\(([^)#:]+)[)#]", text):
        assert (page.parent / link).exists(), link
    for path in re.findall(r"`((?:fbjax|tests|experiments|docs)/[a-z0-9_/.]+)`", text):
        assert (ROOT / path).exists(), path


def _names_in_table(heading):
    section = TEXTS["api.md"].split(f"## {heading}\n")[1].split("\n## ")[0]
    return [re.findall(r"`(\w+)`", line) for line in section.splitlines() if line.startswith("|")]


def test_the_api_page_lists_the_public_names():
    assert {name for row in _names_in_table("Names") for name in row} == set(fbjax.__all__)


def test_the_members_on_the_api_page_exist(tiny_run):
    models = {
        "Classifier": tiny_run,
        "Sorter": "sorter",
        "PoseEstimator": ROOT / "tests/format_1/pose",
    }
    rows = [row for row in _names_in_table("Members") if row]
    assert len(rows) > 10
    for name, *members in rows:
        owner = fbjax.load(models[name]) if name in models else getattr(fbjax, name)
        fields = (x for cls in getattr(owner, "__mro__", ()) for x in inspect.get_annotations(cls))
        assert set(members) <= {*dir(owner), *fields}, name
