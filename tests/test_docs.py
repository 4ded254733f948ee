import importlib
import inspect
import operator
import re

import pytest

import fbjax
from tests.processes import FIXTURES
from tools.manual.generate import PAGES, ROOT, with_tables

TEXTS = {page.name: page.read_text("utf-8") for page in PAGES}


def anchors(page):
    """As GitHub makes them from the headings."""
    prose = re.sub(r"```.*?```", "", page.read_text("utf-8"), flags=re.DOTALL)
    headings = re.findall(r"^#+ (.*)", prose, re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def dead_links(text, page):
    dead = []
    for link in re.findall(r"\]\(([^): ]+)\)", text):
        file, _, anchor = link.partition("#")
        target = page.parent / file if file else page
        if not target.exists() or (anchor and anchor not in anchors(target)):
            dead.append(link)
    return dead


def test_a_dead_anchor_is_found():
    links = ["prediction.md#onnx", "#absent", "absent.md", "prediction.md#from-python", "#names"]
    assert dead_links(" ".join(f"[a]({x})" for x in links), ROOT / "docs/api.md") == links[:3]


def test_each_function_beside_an_equation_exists():
    cited = re.findall(r"\[`([\w.]+)`\]\((\.\./fbjax/[\w/]+\.py)\)", TEXTS["papers.md"])
    assert len(cited) > 15
    for name, file in cited:
        operator.attrgetter(name)(importlib.import_module(file[3:-3].replace("/", ".")))


@pytest.mark.parametrize("page", PAGES, ids=TEXTS)
def test_tables_are_current_and_links_lead_somewhere(page):
    text = TEXTS[page.name]
    assert with_tables(text) == text
    assert not dead_links(text, page)
    for path in re.findall(
        r"`((?:fbjax|tests|experiments|docs|tools|results)/[a-z0-9_/.]+)`", text
    ):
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
        "PoseEstimator": FIXTURES / "format_1/pose",
    }
    rows = [row for row in _names_in_table("Members") if row]
    assert len(rows) > 10
    for name, *members in rows:
        owner = fbjax.load(models[name]) if name in models else getattr(fbjax, name)
        fields = (x for cls in getattr(owner, "__mro__", ()) for x in inspect.get_annotations(cls))
        assert set(members) <= {*dir(owner), *fields}, name
