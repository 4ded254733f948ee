"""Training a classifier on a folder of images, for `fbjax train` and `experiments.images`."""

from fbjax.api.training import train_classifier
from fbjax.classification.settings import ClassifierSettings
from fbjax.cli.command import show_skipped
from fbjax.cli.training import TrainingCommand
from fbjax.photos.classifier import Classifier
from fbjax.photos.datasets.folders import load_folders
from fbjax.photos.datasets.prepared import load_prepared
from fbjax.photos.training.settings import PretrainedSettings
from fbjax.system.errors import require
from fbjax.training.fine_tuning import Parent

_SIZE_OF_PRESETS = 32  # Their shifts would move much of a smaller image out of sight.


def build_command(usage: str | None) -> TrainingCommand:
    """The command's flags."""
    presets, source = ("photos", "images_", "cifar_"), "The folder of images."
    command = TrainingCommand(
        usage, ClassifierSettings, "images_quick", presets, source, PretrainedSettings
    )
    command.flag("dataset", str, "", "Instead, a set that TFDS has prepared as ArrayRecord.")
    command.flag("labels", str, "", "A CSV file of file and class, if there are no class folders.")
    command.flag("taxonomy", str, "", "A CSV file of class and group.")
    command.flag("image_size", int, _SIZE_OF_PRESETS, "The side to which images are resized.")
    return command


def train(command: TrainingCommand, arguments: list[str]) -> None:
    """Does what the arguments say."""
    command.parse(arguments, positional="source")
    values = command.values
    one_source = bool(values.source) != bool(values.dataset)
    require(one_source, "Name the folder of your photos, or else give --dataset. See --help.")
    require(values.source or not values.labels, "--labels needs --source, and not --dataset.")
    if values.init_from and not values.backbone:
        parent = Parent.read(values.init_from, Classifier, ClassifierSettings.TASK)
        inherited = dict(vars(parent.architecture)) if parent.architecture else {}
        inherited["image_size"] = parent.image_size or values.image_size
        machine = ("precision", "convolution", "remat")
        command.set_unless_given({k: x for k, x in inherited.items() if k not in machine})
    if values.image_size < _SIZE_OF_PRESETS and not values.backbone:
        command.set_unless_given({"crop_padding": None})
    settings = command.start()
    pretrained = settings if values.backbone else None
    options = {"taxonomy": values.taxonomy, "data_dir": values.data_dir, "pretrained": pretrained}
    if values.dataset:
        data = load_prepared(values.dataset, values.image_size, **options)
    else:
        options |= {"labels": values.labels, "stretch": not pretrained}
        data = load_folders(values.source, values.image_size, **options)
    show_skipped(data.skipped)
    train_classifier(settings, data, command.workdir, data_dir=values.data_dir)
    command.show_results()
