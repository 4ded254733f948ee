"""Choosing the default early exit, on simulated looks whose true loss is known."""

import numpy as np
import pytest

import fbjax
from fbjax.classification import results
from fbjax.inference.early_exit.runtime import Costs
from fbjax.photos.training import exits

TAXONOMY = fbjax.Taxonomy(class_names=tuple("abcde"))
CHAIN = Costs((int(2e8), int(6e9)), (False, True))


def evidence(count, seed, signals=(3, 3), shares=None, series=None):
    """Each look adds a noisy view of the class, and its logits are the exact posterior."""
    random = np.random.RandomState(seed)
    labels = random.choice(5, count, p=shares)
    views = [x * random.normal(x * np.eye(5)[labels]) for x in signals]
    logits = np.cumsum(views, 0) + (np.log(shares) if shares else 0)
    tested = results.Tested(logits, np.ones(logits.shape[:2]))
    return exits.Evidence.of(tested, fbjax.ImageSet(labels, None, series=series), TAXONOMY)


def loss_and_share_stopped(default, population):
    stops, right = population.exits(default), population.outcomes.fine_right
    loss = right[-1].mean() - right[stops, np.arange(len(stops))].mean()
    return loss, np.mean(stops < len(right) - 1)


def typical(count, **options):
    population = evidence(40_000, 99, **options)
    chosen = (exits.choose_exit(evidence(count, seed, **options), CHAIN) for seed in range(20))
    return np.mean([loss_and_share_stopped(x, population) for x in chosen], 0)


def test_the_expected_loss_is_under_half_a_point_and_fewer_photos_stop_less():
    losses, shares = np.transpose([typical(count) for count in (20, 100, 2000)])
    assert losses.max() < 0.005 and losses[-1] > 0.002
    assert shares[0] < 0.15 < shares[1] < shares[2] and shares[2] > 0.7


def test_where_the_first_look_is_blind_next_to_nothing_stops():
    loss, share = typical(2000, signals=(0.3, 4))
    assert loss < 0.005 and share < 0.03


def test_frames_of_a_few_clips_count_as_a_few_photos():
    alone, in_series = (evidence(2000, 0, series=x) for x in (None, np.arange(2000) // 200))
    many, few = (np.mean(x.exits(exits.choose_exit(x, CHAIN)) == 0) for x in (alone, in_series))
    assert few < 0.06 < 0.7 < many


def test_a_rare_class_is_not_given_up_though_that_would_cost_under_half_a_point():
    options = {"signals": (1, 5), "shares": [0.996, *[0.001] * 4]}
    default = exits.choose_exit(evidence(20_000, 0, **options), CHAIN)
    new = evidence(100_000, 1, **options)
    right = new.outcomes.fine_right[new.exits(default), np.arange(100_000)]
    assert right[new.labels > 0].mean() > new.outcomes.fine_right[-1, new.labels > 0].mean() - 0.05


@pytest.mark.parametrize(("first_macs", "iterations"), [(1e9, (0, 1)), (5.5e9, (1,))])
def test_a_look_that_can_be_left_out_runs_only_if_it_saves_time(first_macs, iterations):
    costs = Costs((int(first_macs), int(first_macs + 6e9)), (False, False))
    assert exits.choose_exit(evidence(2000, 0), costs).iterations == iterations


def test_an_unfamiliar_photo_goes_on_even_if_none_is_to_be_unknown():
    default = exits.choose_exit(evidence(2000, 0), CHAIN)
    assert default.policy(0).familiar_at == default.policy(0.01).familiar_at > 0.1


def test_no_fold_has_a_part_in_its_own_threshold():
    found, folds = evidence(1000, 0), np.arange(1000) % 5
    default = exits.choose_exit(found, CHAIN)
    spoilt = found._replace(regrets=np.where(folds == 0, [[1], [0]], found.regrets))
    before, after = (exits.exits_by_other_folds(x, folds, default, 0.005) for x in (found, spoilt))
    np.testing.assert_array_equal(before[folds == 0], after[folds == 0])
    assert np.mean(before[folds > 0] == 0) > 0.6 > 0.1 > np.mean(after[folds > 0] == 0)
