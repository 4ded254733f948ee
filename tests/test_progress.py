import itertools
import logging
from types import SimpleNamespace

from fbjax.system import progress


def test_a_log_gets_a_line_now_and_then(monkeypatch, caplog):
    caplog.set_level(logging.INFO, "fbjax")
    assert list(progress.with_progress("ab", "Reading", "letters")) == ["a", "b"]
    assert not caplog.messages
    monkeypatch.setattr(
        progress, "time", SimpleNamespace(monotonic=itertools.count(0, 10).__next__)
    )
    assert len(list(progress.with_progress(range(5), "Scoring", "images"))) == 5
    assert caplog.messages == ["Scoring: 2 of 5 images.", "Scoring: 4 of 5 images."]
