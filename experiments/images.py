"""Trains a classifier on your own images, scores it and writes a report.

python -m experiments.images --preset=photos --source=DIR --workdir=runs/mine

DIR holds CLASS/ or GROUP/CLASS/ folders, with or without train/, val/ and test/ above them. The
preset `photos` builds on a pretrained backbone. Without it, a small network learns from scratch.
"""

from experiments.classifier_command import ClassifierCommand
from experiments.command import run, show_skipped
from fbjax.classification.classifier import Classifier
from fbjax.classification.datasets.folders import load_as_format_1, load_folders
from fbjax.classification.datasets.prepared import load_prepared
from fbjax.classification.settings import ClassifierSettings
from fbjax.classification.trainer import train_classifier
from fbjax.data.framing import Framing
from fbjax.errors import require
from fbjax.saved_models import load_as
from fbjax.training.run_folder import is_format_1


def build_command() -> ClassifierCommand:
    """The command's flags."""
    command = ClassifierCommand(__doc__, ("images_", "cifar_"), "images_quick")
    command.data_flags("The folder of images.")
    command.flag("dataset", str, "", "Instead, a set that TFDS has prepared as ArrayRecord.")
    command.flag("labels", str, "", "A CSV file of file and class, if there are no class folders.")
    command.flag("taxonomy", str, "", "A CSV file of class and group.")
    command.flag("image_size", int, 32, "The side to which images are cropped and resized.")
    command.settings_flags()
    return command


def train(command: ClassifierCommand, arguments: list[str]) -> None:
    """Does what the arguments say."""
    command.parse(arguments)
    values = command.values
    require(
        bool(values.source) != bool(values.dataset),
        "Give one folder of images, as --source, or else --dataset.",
    )
    require(values.source or not values.labels, "--labels needs --source, and not --dataset.")
    pretrained = command.pretrained()
    command.join_hosts()
    command.keep_released_presets(arguments)
    if values.init_from:  # The model's own settings replace the preset's, but not the user's flags.
        parent = load_as(Classifier, values.init_from)
        require(
            parent.architecture,
            f"{values.init_from} has a pretrained backbone, so --init_from cannot take it. Use "
            "--preset=photos. It computes features only for the photos that are new.",
        )
        inherited = vars(parent.architecture) | {"image_size": parent.pixels.size}
        for name in inherited.keys() - command.given - {"precision", "convolution", "remat"}:
            values[name].value = inherited[name]
    settings = pretrained or command.settings(ClassifierSettings)
    options = {"taxonomy": values.taxonomy, "data_dir": values.data_dir}
    if values.dataset:
        data = load_prepared(values.dataset, values.image_size, **options, pretrained=pretrained)
    elif is_format_1(command.workdir):  # Today's reader may refuse what that run took.
        data = load_as_format_1(values.source, Framing(size=values.image_size), **options)
    else:
        options |= {"pretrained": pretrained, "labels": values.labels}
        data = load_folders(values.source, values.image_size, **options)
    show_skipped(data.skipped)
    train_classifier(settings, data, command.workdir, data_dir=values.data_dir)
    command.show_results()


def main(arguments: list[str]) -> None:
    """Runs the command."""
    train(build_command(), arguments)


if __name__ == "__main__":
    run(main)
