import chex
import numpy as np

import fbjax
from tests import tiny

RESNET = {"network": "resnet", "widths": (4, 8), "strides": (2, 1), "depth": 4, "exits": (2,)}


def test_auxiliary_heads_learn_while_the_frozen_network_stays_the_same(tmp_path):
    def train(name, **changes):
        results = tiny.fit(tmp_path / name, tiny.settings(**RESNET, **changes))
        return results, fbjax.load(tmp_path / name)

    before, frozen = train("plain", last_only=True)
    after, model = train("heads", aux_heads=True, aux_only=True, init_from=str(tmp_path / "plain"))
    params = {name: x for name, x in model.variables["params"].items() if name != "aux2"}
    chex.assert_trees_all_equal(model.variables | {"params": params}, frozen.variables)
    assert after["top1"][1] == before["top1"][1] and after["top1"][0] > before["top1"][0]
    assert after["virtual_depth"] == [2, 4] and after["macs"][0] < after["macs"][1]

    test = tiny.data().test
    right = model.probabilities(test.read(np.arange(len(test)))).argmax(-1) == test.labels
    assert right.mean(-1).tolist() == after["top1"]
