import dataclasses
import json
from pathlib import Path

import numpy as np
import pytest

import fbjax


def test_arrays_and_paths_become_plain_values():
    given = fbjax.ClassifierSettings(
        seed=np.int64(1),
        steps=1e3,
        init_from=Path("run"),
        architecture=fbjax.Architecture(widths=np.array([8, 8]), strides=[2, 1], views=np.True_),
    )
    shape = fbjax.Architecture(widths=(8, 8), strides=(2, 1), views=True)
    plain = fbjax.ClassifierSettings(
        seed=1, steps=1000, init_from=str(Path.cwd() / "run"), architecture=shape
    )
    assert json.dumps(dataclasses.asdict(given)) == json.dumps(dataclasses.asdict(plain))
    assert fbjax.Taxonomy(class_names=np.unique(["b", "a"])).class_names == ("a", "b")


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"iterations": 2.5}, "iterations must be a whole number"),
        ({"iterations": np.int64(0)}, "iterations must be at least 1"),
        ({"iterations": "4"}, "iterations must be of type int"),
        ({"views": "no"}, "views must be of type bool"),
        ({"widths": 8}, "widths needs a list"),
    ],
)
def test_a_value_of_the_wrong_kind_is_named(options, cause):
    with pytest.raises(fbjax.SettingsError, match=cause):
        fbjax.Architecture(**options)


def test_the_order_of_a_sorters_modules_does_not_matter():
    first, second = (
        fbjax.SorterSettings(init_from="sorter", modules=modules)
        for modules in (["swap", "mova"], ("mova", "swap"))
    )
    assert first == second
