"""What a caller may ask of early exit."""

from typing import NamedTuple

from fbjax.inference.early_exit.runtime import Costs
from fbjax.system.errors import require

UNKNOWN_RATE = 0.01


class Request(NamedTuple):
    """The options of `Classifier.classify`."""

    max_drop: float | None = None
    min_accuracy: float | None = None
    confidence: float = 0.9
    min_confidence: float | None = None
    max_macs: float | None = None
    unknown_rate: float = UNKNOWN_RATE
    deadline: float | None = None

    @property
    def confidence_of_each(self) -> float:
        """Two promises share the chance of being broken."""
        return 1 - (1 - self.confidence) / (2 if self.max_drop and self.min_accuracy else 1)

    @property
    def leaves_stopping_open(self) -> bool:
        """Whether no option says when to stop, so that a model's `DefaultExit` does."""
        limits = self.max_drop, self.min_confidence, self.max_macs, self.deadline
        return all(limit is None for limit in limits)

    def check(self) -> None:
        """Refuses impossible values, and options that do not go together."""
        max_drop, min_confidence, deadline = self.max_drop, self.min_confidence, self.deadline
        require(
            max_drop is None or 0 <= max_drop < 1,
            f"max_drop must be 0 or more and under 1, not {max_drop}.",
        )
        for name in ("min_accuracy", "confidence"):
            share = getattr(self, name)
            require(share is None or 0 < share < 1, f"{name} must be between 0 and 1, not {share}.")
        require(
            min_confidence is None or 0 <= min_confidence <= 1,
            f"min_confidence must be from 0 to 1, not {min_confidence}.",
        )
        require(
            min_confidence is None or (max_drop is None and deadline is None),
            "min_confidence decides when to stop, so it cannot go with max_drop or a deadline.",
        )
        rate = self.unknown_rate
        require(0 <= rate < 1, f"unknown_rate must be 0 or more and under 1, not {rate}.")
        require(deadline is None or deadline >= 0, f"deadline must be 0 or more, not {deadline}.")
        require(
            max_drop is None or (self.max_macs is None and deadline is None),
            "max_drop may need every iteration, so it cannot go with max_macs or a deadline.",
        )

    def affordable(self, costs: Costs) -> int:
        """How many iterations `max_macs` allows."""
        if self.max_macs is None:
            return len(costs.macs)
        in_turn = self.deadline is not None or self.min_confidence is not None
        each = costs.macs if in_turn else map(costs.of_answer, range(len(costs.macs)))
        count = int(sum(macs <= self.max_macs for macs in each))
        require(count, f"max_macs={self.max_macs:g} is below one iteration's {costs.macs[0]:,}.")
        return count
