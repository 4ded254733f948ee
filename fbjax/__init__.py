"""fbjax: networks that work in steps.

The names listed here are the public interface. Each is imported when it is first used, so
`import fbjax` is quick and changes no global setting.
"""

import importlib
from typing import Any

_PUBLIC = {
    "inference.loading": ["load"],
    "inference.classifier": ["Classifier"],
    "inference.answers": ["Answers", "Step"],
    "training.classification": ["ClassifierSettings", "train_classifier"],
    "inference.export": ["export_onnx"],
    "inference.pose_estimator": ["PoseEstimator"],
    "training.pose": ["PoseSettings", "train_pose"],
    "feedback.joints": ["pckh"],
    "data.pose_augment": ["PoseAugmentation"],
    "data.mpii": ["load_mpii"],
    "data.cars": ["load_cars"],
    "inference.sorter": ["Sorter"],
    "training.sorting": ["train_sorter"],
    "training.sorting_learner": ["SorterSettings"],
    "modular.agent": ["Agent", "Controller", "Operator", "Run"],
    "modular.sorting.lessons": ["Lessons"],
    "modular.sorting.tape": ["Tape"],
    "training.optimizers": ["Optimization"],
    "feedback.architecture": ["Architecture"],
    "feedback.network": ["FeedbackNetwork"],
    "feedback.losses": ["Objective", "feedback_loss"],
    "feedback.taxonomy": ["Taxonomy"],
    "data.augment": ["Augmentation"],
    "data.image_set": ["ImageData", "ImageSet"],
    "data.cifar": ["load_cifar100"],
    "data.folders": ["load_folders"],
    "data.prepared": ["load_prepared"],
    "allocator": ["keep_freed_memory"],
    "report.page": ["write_report"],
    "errors": [
        "CalibrationError",
        "DataError",
        "FbjaxError",
        "NotHaltedError",
        "SettingsError",
        "StoppedError",
        "StorageError",
        "TrainingError",
    ],
}
_HOMES = {name: module for module, names in _PUBLIC.items() for name in names}
__all__ = sorted(_HOMES)


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module 'fbjax' has no attribute {name!r}")
    return getattr(importlib.import_module(f"fbjax.{_HOMES[name]}"), name)


def __dir__() -> list[str]:
    return __all__
