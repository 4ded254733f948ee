"""All that is known of earlier formats. Files are converted as they are read, never on disk.

Format 1 had one flat `architecture`, and recorded less. Format 2 split a network's settings in
two, and had one schema for the results over a backbone and another for the rest. Format 3
scored near-copies once, and kept a thumbnail of each training photo, which `TrainedOn` drops. It
could also train adapters. Its models still run with them, but a stopped run finishes without.
"""

import contextlib
import hashlib
import json
from collections.abc import Mapping
from pathlib import Path
from typing import Any

import numpy as np

FORMAT_VERSION = 4
# Formats 1 and 2 did not mark a shipped calibration. These begin the SHA-256 of its confidences.
_SHIPPED = ("e2a3d18a9e160767", "bd619718200b0925")
# The checksums that shipped weights had in format 3. Today's were trained further on the same
# images, so a run that began from the former ones still holds out and scales its images as it did.
FORMER_WEIGHTS = {"cifar100_paper": "030247208495067c"}
_OF_ADAPTERS = ("adapter_ranks", "epochs", "batch_size", "learning_rate", "augmentation")


def _manifest(version: int, saved: dict[str, Any]) -> None:
    if version < 2 and (config := saved.pop("architecture", None)):
        saved["network"] = {"kind": config["network"], "config": config}
    if version < 3 and "ignored" in (network := saved.get("network", {})):
        kind = network["kind"].removesuffix("_hourglass")
        config = {"network": kind, **network["config"], **network["ignored"]}
        saved["network"] = {"kind": kind, "config": config}
    if version < 3 and saved.get("network", {}).get("kind") == "multiscale":
        saved["network"]["config"] |= {"knows_unknown": False, "closer": False}
    if version < 4 and saved.get("network", {}).get("kind") == "multiscale":
        saved["network"]["config"] |= {"first": None, "joined": False}


def _settings(version: int, saved: dict[str, Any]) -> None:
    saved.setdefault("facts", {})
    saved.setdefault("probes", {})
    if version < 3 and "backbone" in (settings := saved.get("settings", {})):
        settings["whole_frame"] = False
        settings.pop("state", None)
    if version < 4 and "backbone" in saved.get("settings", {}):
        # These counted a test split that such a run may not have had.
        saved["facts"] = {k: x for k, x in saved["facts"].items() if not k.startswith("number of")}
        for name in _OF_ADAPTERS:
            saved["settings"].pop(name, None)
        saved["settings"]["first_backbone"] = ""


def _results(version: int, saved: dict[str, Any]) -> None:
    if version < 2 and "trace" in saved:
        saved["trace_columns"] = ["List", "A", "B"]
    if version < 3 and saved.get("task") == "classification" and "sizes" not in saved:
        saved["trade_off"] = {"stateful": saved["trade_off"]} if "trade_off" in saved else {}
        saved["early_exit"] = [{"state": True, **row} for row in saved.get("early_exit", ())]
    if version < 3 and saved.get("task") == "classification":
        saved |= {"cross_validated": False, "suspects": [], "closer": False}
    if version < 4 and saved.get("task") == "classification":
        scored = saved["images"]["test"]
        saved |= {"series": scored, "effective_images": scored, "one_series_classes": []}
        saved |= {"lookalikes": 0, "without_lookalikes": None, "balanced_top1": None}
        saved |= {"default": None, "further_top1": None, "stable_iterations": None}


def _keep_own_design(path: Path, saved: dict[str, Any]) -> None:
    """Over a backbone, format 2 gave results with the state on and off. Its settings say which."""
    state = "sizes" not in saved
    with contextlib.suppress(OSError, ValueError, KeyError):
        state = (
            state or json.loads(path.with_name("settings.json").read_bytes())["settings"]["state"]
        )
    saved["follows"] = [bool(state and t) for t in range(len(saved["macs"]))]
    saved["trade_off"].pop("stateless" if state else "stateful", None)
    saved["early_exit"] = [row for row in saved["early_exit"] if row["state"] == state]


def _export(version: int, saved: dict[str, Any]) -> None:
    if version < 3:
        # Of the script alone was a checksum kept. Format 1 had no file of weights.
        graphs = [f"iteration{index + 1}.onnx" for index in range(len(saved["graphs"]))]
        saved["files"] = dict.fromkeys(graphs + ["weights.bin"] * ("weights" in saved))
        saved["files"]["predict.py"] = saved.get("script_key", "")


_BY_FILE = {
    "manifest.json": _manifest,
    "settings.json": _settings,
    "results.json": _results,
    "model.json": _export,
}


def upgrade(path: Path, version: int, saved: dict[str, Any]) -> dict[str, Any]:
    """A JSON file's values, changed in place to those of today's format."""
    if migration := _BY_FILE.get(path.name):
        migration(version, saved)
    if version < 3 and path.name == "results.json" and saved.get("task") == "classification":
        _keep_own_design(path, saved)
    return saved


def upgrade_calibration(version: int, saved: dict[str, Any], arrays: dict[str, Any]) -> None:
    """Completes a bundle's calibration in place, if it has one."""
    if version > 2 or (right := arrays.get("outcomes.fine_right")) is None:
        return
    confidence = arrays["outcomes.fine_confidence"]
    arrays["outcomes.familiarity"] = np.ones_like(confidence)
    arrays["outcomes.agrees"] = right == right[-1]  # The classes were not kept.
    shipped = hashlib.sha256(confidence.tobytes()).hexdigest()[:16] in _SHIPPED
    about = saved.setdefault("calibration", {})
    about |= {"shipped": shipped, "top1_only": about.get("labelled", True)}


def misplaced_index(arrays: Path) -> list[Path]:
    """Under a path with `[`, format 1 wrote the arrays but not the index at the folder's top."""
    return [] if (arrays / "manifest.ocdbt").exists() else [*arrays.glob("ocdbt.process_0/*")]


def formerly_set_aside(folder: Path) -> Path:
    """Where format 2 kept a model while it saved another in its place."""
    return Path(f"{folder.resolve()}.replaced.partial")


def restore_taxonomy(cls: type, saved: Mapping[str, Any]) -> Any:
    """A `Taxonomy`, past its check for repeated names. Format 1 had none, and models keep them."""
    fields = ("class_names", "group_names")
    taxonomy = cls(**{**saved, **{x: [*map(str, range(len(saved[x])))] for x in fields}})
    for field in fields:
        object.__setattr__(taxonomy, field, tuple(saved[field]))
    return taxonomy
