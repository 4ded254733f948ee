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


def test_the_api_page_lists_the_public_names():
    table = "".join(line for line in TEXTS["api.md"].splitlines() if line.startswith("|"))
    assert set(re.findall(r"`(\w+)`", table)) == set(fbjax.__all__)
