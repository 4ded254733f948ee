"""The table of tasks, and the two functions that serve them all. A new task is a row here."""

import importlib
from collections.abc import Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Any, Literal, overload

import flax.linen as nn

from fbjax.classification.classifier import Classifier
from fbjax.errors import StorageError, require
from fbjax.modular.addition.adder import Adder
from fbjax.modular.integers.models import Comparer, IntegerSorter
from fbjax.modular.problem import Problem
from fbjax.modular.sorting.sorter import Sorter
from fbjax.modular.trained import TrainedAgent
from fbjax.paths import local_path
from fbjax.pose.estimator import PoseEstimator
from fbjax.report.saved_run import SavedRun
from fbjax.storage.models import Model, read_model

if TYPE_CHECKING:
    from fbjax.report.page import Section

# A task's name, its models, and its section of the report, which is named because it is slow to
# import.
_TASKS: dict[str, tuple[list[type[Model]], str]] = {
    "classification": ([Classifier], "fbjax.classification.report.section"),
    "pose": ([PoseEstimator], "fbjax.pose.report"),
    "sorting": ([Sorter, IntegerSorter], "fbjax.modular.report"),
    "addition": ([Adder], "fbjax.modular.report"),
    "agent": ([TrainedAgent, Comparer], "fbjax.modular.report"),
}


@overload
def load(model: Literal["cifar100", "cifar100_paper", "imagenet"]) -> Classifier: ...
@overload
def load(model: Literal["sorter"]) -> Sorter: ...
@overload
def load(model: Literal["integer_sorter"]) -> IntegerSorter: ...
@overload
def load(model: str | Path, *, network: nn.Module) -> Classifier: ...
@overload
def load(model: str | Path, *, problem: Problem) -> TrainedAgent: ...
@overload
def load(
    model: str | Path, *, network: None = None
) -> Classifier | PoseEstimator | Sorter | IntegerSorter | Comparer | Adder: ...
def load(
    model: str | Path, *, network: nn.Module | None = None, problem: Problem | None = None
) -> Any:
    """Opens a shipped model by name, a run's folder, or a folder that `save` wrote.

    Args:
      model: For a folder that has a shipped model's name, write './name'.
      network: If the model was trained with a network of your own, that network again.
      problem: If `train_agent` trained it, that problem again.

    Returns:
      A `Classifier`, a `PoseEstimator`, or a `TrainedAgent` such as a `Sorter`.
    """
    require(network is None or problem is None, "Give a network or a problem, and not both.")
    bundle, folder = read_model(model, None if problem is None else TrainedAgent)
    for kind in (kind for kinds, _ in _TASKS.values() for kind in kinds):
        if bundle.description["kind"] == kind.KIND:
            return kind._restore(bundle, folder, network if problem is None else problem)
    raise StorageError(f"{folder} is not a model that this fbjax knows.")


def report_section(task: str) -> "Section":
    """What draws a task's runs."""
    return importlib.import_module(_TASKS[task][1])


def write_runs(out: Path, title: str, runs: Sequence[SavedRun]) -> None:
    """Writes a page about runs of any tasks."""
    from fbjax.report.page import write_page  # It imports matplotlib, which `load` must not.

    write_page(out, title, runs, {task: report_section(task) for task in _TASKS})


def write_report(out: str | Path, folders: Sequence[str | Path]) -> None:
    """Writes a page that shows these finished runs side by side."""
    require(folders, "Name at least one run's folder.")
    require(Path(out).suffix.lower() in (".html", ".htm"), f"{out} must end in .html.")
    runs = [SavedRun.read(local_path(folder)) for folder in folders]
    if len({run.name for run in runs}) < len(runs):
        runs = [run._replace(name=str(folder)) for run, folder in zip(runs, folders, strict=True)]
    title = runs[0].name if len(runs) == 1 else f"{len(runs)} runs"
    write_runs(local_path(out), title, runs)
