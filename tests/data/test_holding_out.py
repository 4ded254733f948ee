import numpy as np
from hypothesis import given, settings
from hypothesis import strategies as st

import fbjax
from fbjax.classification.datasets.splits import training_parts
from fbjax.data.holding_out import NO_FOLD, assign_folds, hold_out

# Each series' class and size.
SERIES = st.lists(st.tuples(st.integers(0, 3), st.integers(1, 30)), min_size=1, max_size=12)
# Each photo's class and series, as a user may name them.
NAMED = st.lists(st.tuples(st.integers(0, 3), st.integers(0, 7)), min_size=1, max_size=40)


def images_of(labels, series):
    ranks = np.random.RandomState(0).permutation(100)[series]
    return fbjax.ImageSet(
        np.array(labels), lambda at: at, split_keys=ranks, series=np.array(series)
    )


def in_series(rows):
    labels, sizes = zip(*rows, strict=True)
    return images_of(np.repeat(labels, sizes), np.repeat(range(len(rows)), sizes))


ANY = SERIES.map(in_series) | NAMED.map(lambda rows: images_of(*map(list, zip(*rows, strict=True))))


def positions(images):
    return images.read(np.arange(len(images)))


@given(st.lists(st.integers(0, 4), min_size=1, max_size=80))
def test_held_out_parts_are_disjoint_and_leave_every_class_to_train_on(labels):
    parts = hold_out(fbjax.ImageSet(np.array(labels), lambda at: at), 0.3)
    assert sorted(np.concatenate([*map(positions, parts)])) == list(range(len(labels)))
    assert set(parts[0].labels) == set(labels)


@settings(max_examples=200)
@given(ANY)
def test_every_class_trains_in_every_fold_and_only_a_lone_photo_has_none(images):
    folds, labels = assign_folds(images, 5), images.labels
    assert all(set(labels[folds != fold]) == set(labels) for fold in range(5))
    assert ((folds == NO_FOLD) == (np.bincount(labels)[labels] == 1)).all()


@settings(max_examples=200)
@given(SERIES.map(in_series))
def test_a_series_is_parted_only_if_its_class_has_no_other(images):
    in_test = np.isin(np.arange(len(images)), positions(hold_out(images, 0.15)[1]))
    for label in set(images.labels):
        own = images.labels == label
        count = len(set(images.series[own]))
        for parts in (assign_folds(images, 5), in_test):
            assert count == 1 or len(set(zip(images.series[own], parts[own], strict=True))) == count
        assert in_test[own].any() or own.sum() == 1


@settings(max_examples=200)
@given(ANY)
def test_training_keeps_every_class_and_no_series_both_trains_and_calibrates(images):
    train, _, calibration = training_parts(images, 0.1, 0.1)
    assert set(images.labels[train]) == set(images.labels)
    assert not set(images.series[train]) & set(images.series[calibration])


def test_a_series_that_is_most_of_its_class_is_never_held_out():
    for place in range(6):
        rows = [(0, 6)] * place + [(0, 50)] + [(0, 6)] * (5 - place)
        rest, _ = hold_out(in_series(rows), 0.15)
        assert (rest.series[training_parts(rest, 0.1, 0.1)[0]] == place).sum() == 50


def test_a_still_scene_is_cut_into_runs_of_consecutive_frames():
    folds = assign_folds(in_series([(0, 100)]), 5)
    assert np.count_nonzero(np.diff(folds)) == 9 and np.bincount(folds).tolist() == [20] * 5


def test_three_clips_of_each_class_leave_some_to_validate():
    rest, test = hold_out(in_series([(0, 7), (1, 7)] * 3), 0.15)
    assert [len(x) for x in (test, *training_parts(rest, 0.1, 0.1))] == [14, 14, 14, 0]
