"""The simpler designs that early exit over a backbone must beat."""

from collections.abc import Mapping
from typing import Any

import numpy as np

from fbjax.classification.cascade import Cascade


def controls(by_state: Mapping[bool, Cascade]) -> dict[str, Any]:
    """For results.json, from the cascade with its state off and on."""
    off, on = by_state[False], by_state[True]
    return {
        "size_macs": np.diff(off.costs.macs, prepend=0).tolist(),
        "stateless_top1": off.test.fine_right.mean(1).tolist(),  # Which is each size alone.
        "stateful_top1": on.test.fine_right.mean(1).tolist(),
        "trade_off": {"stateless": off.trade_off(), "stateful": on.trade_off()},
        "early_exit": [
            {"state": state, **row} for state, x in by_state.items() for row in x.early_exits()
        ],
    }
