"""Section 3.4: coarse classes above the fine ones."""

import collections
import dataclasses
from collections.abc import Sequence

import numpy as np

from fbjax.system.errors import require, some_of
from fbjax.system.settings import Settings


@dataclasses.dataclass(frozen=True, kw_only=True)
class Taxonomy(Settings):
    """The names of the classes and, if they have any, of their groups.

    Attributes:
      class_names: The fine classes, in the order of their labels.
      group_names: The coarse classes.
      parents: For each fine class, the index of its group.
    """

    class_names: tuple[str, ...]
    group_names: tuple[str, ...] = ()
    parents: tuple[int, ...] = ()

    def __post_init__(self) -> None:
        super().__post_init__()
        require(len(self.class_names) >= 2, "A classifier needs at least two classes.")
        for kind, names in (("classes", self.class_names), ("groups", self.group_names)):
            twice = [name for name, count in collections.Counter(names).items() if count > 1]
            require(not twice, f"Two {kind} are named {some_of(twice)}. Give each its own name.")
        if self.group_names or self.parents:
            require(len(self.parents) == len(self.class_names), "Every class needs one group.")
            every_group = set(range(len(self.group_names)))
            require(set(self.parents) == every_group, "Every group needs at least one class.")

    @classmethod
    def from_groups(cls, class_names: Sequence[str], groups: Sequence[str]) -> "Taxonomy":
        """Builds one from the name of each class's group."""
        group_names = tuple(sorted(set(groups)))
        parents = tuple(map(group_names.index, groups))
        return cls(class_names=tuple(class_names), group_names=group_names, parents=parents)

    @property
    def coarse_of(self) -> np.ndarray:
        """The coarse label of each fine one. Without groups, each class stands for itself."""
        return np.array(self.parents or range(len(self.class_names)), np.int32)

    @property
    def membership(self) -> np.ndarray:
        """The paper's M [fine, coarse]: whether a class is in a group."""
        return self.coarse_of[:, None] == np.arange(self.coarse_of.max() + 1)

    def coarse_probabilities(self, probabilities: np.ndarray) -> np.ndarray:
        """Eq. 5: sums probabilities [..., fine] within each group."""
        return probabilities @ self.membership if self.parents else probabilities
