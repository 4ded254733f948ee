"""Names images with the model in this folder: python predict.py IMAGE_OR_FOLDER...

From Python, import `Model` from here, and call `Model().classify(file)`, or
`Model().watch(frames)` with the images of a video.

fbjax wrote this script. It needs only onnxruntime, NumPy and Pillow. model.json holds its settings,
and fbjax_lite/ is a copy of fbjax's own code for reading images and for early exit.
"""

import sys
from pathlib import Path

HERE = Path(__file__).resolve().parent
NEW = HERE / ".fbjax-export" / "new"  # An export that was cut off left its new files here.
sys.path.append(str(NEW if NEW.exists() else HERE))

from fbjax.photos.export.standalone import Exported, main  # noqa: E402


class Model(Exported):
    """Load it once, and call `classify` for each file."""

    def __init__(self, folder: str | Path | None = None):
        super().__init__(folder or (NEW if NEW.exists() else HERE))


if __name__ == "__main__":
    sys.exit(main(Model, sys.argv[1:]))
