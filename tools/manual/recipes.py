"""The tables of what a CIFAR-100 recipe costs, and of its pilots."""

import collections
import dataclasses

from experiments import cifar
from fbjax.classification.settings import ClassifierSettings
from fbjax.networks.architecture import build_network
from fbjax.networks.cost import count_macs
from fbjax.report.parts import Table, percent
from fbjax.system.settings import from_flat
from fbjax.training.images import cheap_stages, count_steps
from tools.manual.records import recorded, suite

_IMAGES, _CLASSES, _SIDE = 50_000, 100, 32
_PASSES = 3  # Forward, and then the gradients of the inputs and of the weights.
_AUTHORS = {f"cifar_fb16_{name}": "cifar_fb16" for name in ("short", "long", "stable")}
_FIRST_STAGE = {"cifar_fb16_stable": "cifar_fb16_long"}


def _image_macs(settings: ClassifierSettings, iterations: range, scale: float) -> float:
    """One image's forward work in a step of this stage."""
    config = settings.architecture
    from_here = dataclasses.replace(config, zooms=config.zooms[iterations.start :])
    macs = count_macs(build_network(from_here, _CLASSES), round(scale * _SIDE), len(iterations))
    if settings.horizon and len(iterations) == config.iterations and scale == 1:
        return macs[-1] + (macs[-1] - macs[-2]) * len(iterations) / 4
    return macs[-1]


def training_macs(settings: ClassifierSettings) -> float:
    """The multiply-adds of a whole run, with its gradients."""
    held_out = settings.validation_share + settings.calibration_share
    steps = count_steps(settings, round(_IMAGES * (1 - held_out)))
    network = build_network(settings.architecture, _CLASSES)
    cheap, full = cheap_stages(settings, network, steps), range(network.iterations)
    stages = collections.Counter(
        (cheap(step) or full, settings.image_scale(steps, step)) for step in range(steps)
    )
    forward = sum(count * _image_macs(settings, *stage) for stage, count in stages.items())
    return _PASSES * settings.batch_size * forward


def _preset(name: str) -> ClassifierSettings:
    command = cifar.build_command()
    command.parse([f"--preset={name}", "--workdir=unused"])
    return command.settings()


def recipes() -> Table:
    """Each CIFAR-100 preset's work, beside that of the authors' recipe for the same network."""
    names = ("fb16", "fb16_short", "fb16_long", "fb16_stable", "fb32", "fb48", "efficient", "quick")
    presets = {f"cifar_{name}": _preset(f"cifar_{name}") for name in names}
    macs = {name: training_macs(settings) for name, settings in presets.items()}
    epochs = {name: settings.epochs for name, settings in presets.items()}
    for name, first in _FIRST_STAGE.items():
        macs[name] += macs[first]
        epochs[name] += epochs[first]
    rows = [
        [
            f"`{name}`",
            "The authors'" if settings.optimization.optimizer == "sgd" else "Ours",
            f"{epochs[name]:g}",
            f"{macs[name] / 1e12:,.0f}",
            percent(macs[name] / macs[_AUTHORS[name]], 0) if name in _AUTHORS else "",
        ]
        for name, settings in presets.items()
    ]
    header = ["Preset", "Recipe", "Epochs", "T multiply-adds", "Share of the authors' (%)"]
    return Table("", header, rows)


def deep() -> Table:
    """The pilots, at the trained iterations and past them."""
    runs = recorded("deep_small", *suite("deep").runs)
    macs = {run.name: training_macs(from_flat(ClassifierSettings, run.settings)) for run in runs}
    shown, rows = (1, 2, 3, 4, 8, 16), []
    for run in runs:
        work = sum(macs[name] for name in (run.name, *suite("deep").needs(run.name, "small")))
        scores = (percent(run.results["further_top1"][t - 1], 1) for t in shown)
        rows.append([f"`{run.name}`", f"{work / 1e12:.1f}", *scores])
    return Table("", ["Run", "T multiply-adds", "Iteration 1", *map(str, shown[1:])], rows)


def layout() -> Table:
    """The pilots that spend the work of `cifar_efficient` in other layers."""
    rows = [
        [
            f"`{run.name}`",
            f"{run.results['parameters'] / 1e6:.2f}",
            f"{run.results['macs'][-1] / 1e6:.1f}",
            *(percent(top1, 1) for top1 in run.results["val_top1"]),
        ]
        for run in recorded("layout_small", *suite("layout").runs)
    ]
    return Table("", ["Run", "M parameters", "M multiply-adds", "Iteration 1", "2", "3"], rows)
