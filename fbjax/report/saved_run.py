"""What a finished run left in its folder."""

from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any, NamedTuple

from fbjax.storage.bundles import read_bundle, read_json
from fbjax.system.errors import StorageError
from fbjax.system.settings import flatten


class SavedRun(NamedTuple):
    """A run's name, its settings by flag name, its results, its history, and arrays.

    Attributes:
      trained_with: What identifies its data, and any loss and optimiser of a user's own.
    """

    name: str
    settings: dict[str, Any]
    results: dict[str, Any]
    history: list[dict[str, Any]]
    samples: Mapping[str, Any]
    trained_with: Any = None

    @classmethod
    def read(cls, folder: Path) -> "SavedRun":
        """Reads a run's folder."""
        if not (folder / "results.json").exists():
            raise StorageError(f"{folder} holds no finished run: it has no results.json.")
        record = read_json(folder / "settings.json")
        return cls(
            folder.resolve().name,
            flatten(record["settings"]),
            read_json(folder / "results.json"),
            read_json(folder / "history.json")["rows"],
            read_bundle(folder / "samples").arrays,
            (record["data"], {k: [f"{x:.3g}" for x in y] for k, y in record["probes"].items()}),
        )

    def curve(self, y: str, x: str = "step") -> tuple[list, list]:
        """Two columns of the history."""
        rows = [row for row in self.history if y in row]
        return [row[x] for row in rows], [row[y] for row in rows]


def named_by_seed(runs: Sequence[SavedRun]) -> list[SavedRun]:
    """The runs, with the seed added to each name that several share."""
    names = [run.name for run in runs]
    return [
        run._replace(name=f"{run.name}, seed {run.settings['seed']}")
        if names.count(run.name) > 1
        else run
        for run in runs
    ]
