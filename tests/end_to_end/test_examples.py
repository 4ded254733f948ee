import re

import pytest

from tools.manual.generate import PAGES

TEXTS = {page.name: page.read_text("utf-8") for page in PAGES}


@pytest.mark.parametrize("name", [name for name, text in TEXTS.items() if "```python" in text])
def test_the_examples_run(name, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    exec("\n".join(re.findall(r"```python\n(.*?)```", TEXTS[name], re.DOTALL)), {})
