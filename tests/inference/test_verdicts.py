import numpy as np
import pytest
import scipy.stats
from hypothesis import given
from hypothesis import strategies as st

from fbjax.inference.early_exit.promises import Calibration
from fbjax.inference.verdicts import check_promise, interval
from fbjax.photos.evaluation.text import describe
from tests import simulated


@given(st.integers(1, 5000), st.floats(0, 1))
def test_the_interval_is_scipys(count, share):
    wanted = scipy.stats.binomtest(hits := round(share * count), count).proportion_ci()
    assert interval(hits / count, count) == pytest.approx(wanted, abs=1e-8)


@pytest.mark.parametrize(
    ("option", "promised", "hits", "count", "held"),
    [
        ("max_drop", 0.01, 0, 150, None),
        ("max_drop", 0.01, 3, 150, None),
        ("max_drop", 0.01, 6, 150, False),
        ("max_drop", 0.01, 10, 3000, True),
        ("min_accuracy", 0.9, 140, 150, None),
        ("min_accuracy", 0.9, 147, 150, True),
        ("min_accuracy", 0.9, 120, 150, False),
        ("min_accuracy", 0.9, 0, 0, None),
    ],
)
def test_there_are_three_verdicts(option, promised, hits, count, held):
    check = check_promise(
        option, "calibration", promised, np.arange(count) < hits, np.arange(count)
    )
    words = {True: "held", False: "broken", None: "too few images to tell"}
    assert check["held"] is held and check["verdict"] == words[held]


def test_a_calibration_is_tested_even_where_the_job_would_check_itself(tiny_run):
    model, job = simulated.model(tiny_run), simulated.outcomes(600, 0, 0.5, overconfidence=0.05)
    model.calibration = Calibration(job._replace(agrees=np.ones((3, 600), bool)))
    found = model.evaluate(simulated.images(job), [1] * 600, max_drop=0.05)
    own, calibrated = found.checks
    assert (own["rests_on"], calibrated["rests_on"]) == ("job", "calibration")
    assert own["held"] is not False and calibrated["held"] is found.promise_held is False
    assert "one image at a time: broken" in describe(found, "--max_drop=0.05")


def test_one_series_cannot_show_a_promise_to_hold():
    right = np.ones(500, bool)
    verdicts = [check_promise("min_accuracy", "", 0.9, right, x) for x in (np.arange(500), right)]
    assert [x["held"] for x in verdicts] == [True, None]
