"""Names images with the model in this folder: python predict.py IMAGE_OR_FOLDER...

Each line of output is a file, a confidence and an answer, with tabs between them. fbjax wrote this
script. It needs only onnxruntime, NumPy and Pillow 10.1 or later. model.json holds its settings.
"""

import json
import os
import sys
from pathlib import Path

import numpy as np
from PIL import Image

os.environ["ORT_DISABLE_TELEMETRY"] = "1"  # It is read when ONNX Runtime loads.
import onnxruntime

SUFFIXES = {".jpg", ".jpeg", ".jpe", ".jfif", ".png", ".webp", ".avif", ".bmp", ".gif", ".tif"}
SUFFIXES |= {".tiff", ".ppm", ".pgm", ".pbm", ".heic", ".heif", ".hif"}
FORMATS = ("JPEG", "PNG", "WEBP", "AVIF", "BMP", "GIF", "TIFF", "PPM")
TURNS = {2: 0, 3: 3, 4: 1, 5: 5, 6: 4, 7: 6, 8: 2}  # From EXIF's orientation to Pillow's Transpose.


def read_image(file: Path, at_least: int) -> Image.Image:
    """Upright RGB, with any transparency laid on white."""
    formats = [x for x in FORMATS if x in Image.registered_extensions().values()]
    with open(file, "rb") as opened, Image.open(opened, formats=formats) as source:
        source.draft(None, (at_least, at_least))  # A large JPEG is scaled as it is decoded.
        image = source.copy()
        turn = TURNS.get(source.getexif().get(0x0112, 1))
    if image.mode.startswith("I;16"):
        image = Image.fromarray((np.asarray(image) / 257).round().astype(np.uint8))
    if image.mode in ("I", "F"):
        raise ValueError("its values have no known range. Save it with 8 bits")
    if image.has_transparency_data:
        image = Image.alpha_composite(Image.new("RGBA", image.size, "white"), image.convert("RGBA"))
    return (image if turn is None else image.transpose(Image.Transpose(turn))).convert("RGB")


def to_square(image: Image.Image, model: dict) -> np.ndarray:
    """uint8 [size, size, 3], exactly as in training. Any other resizing costs accuracy."""
    size, window, old = model["image_size"], model["window"], np.array(image.size)
    if model["stretch"]:
        start, stop = old * 0, old
    elif window:  # The short side becomes `size`, and the graphs see the central window.
        new = old * size // old.min()
        corner = (np.round((new - window) / 2) - round((size - window) / 2)).clip(0, new - size)
        start, stop = corner * old / new, (corner + size) * old / new
    else:
        start, stop = (old - old.min()) / 2, (old + old.min()) / 2
    resample = Image.Resampling[model["resample"].upper()]
    return np.asarray(image.resize((size, size), resample, (*start, *stop)))


class Model:
    """Load it once, and call `classify` for each file."""

    def __init__(self, folder: Path = Path(__file__).parent):
        self.facts = json.loads((folder / "model.json").read_bytes())
        names = self.facts["graphs"]
        chosen = {t: names[min(t, len(names)) - 1] for t in self.facts["run"]}
        options = onnxruntime.SessionOptions()
        options.log_severity_level = 3
        # Or the threads of a graph that has ended would take cores from the next.
        options.add_session_config_entry("session.force_spinning_stop", "1")
        graphs = {x: onnxruntime.InferenceSession(folder / x, options) for x in {*chosen.values()}}
        self.steps = {iteration: graphs[name] for iteration, name in chosen.items()}

    def classify(self, file: Path) -> tuple:
        """A class, a group or None, and its probability."""
        facts = self.facts
        state = [to_square(read_image(file, facts["decode_at_least"]), facts)[None]]
        for iteration, graph in self.steps.items():
            inputs = {f"state_{index}": array for index, array in enumerate(state)}
            inputs["iteration"] = np.array([iteration], np.int32)
            (fine,), *state = graph.run(None, inputs if iteration > 1 else {"images": state[0]})
            if facts["stop_at"] is not None and fine.max() >= facts["stop_at"]:
                break
        if fine.max() >= facts["answer_at"]:
            return facts["class_names"][fine.argmax()], fine.max()
        coarse = np.bincount(facts["parents"], fine) if facts["parents"] else fine
        sure = coarse.max() >= facts["answer_at"]
        return facts["group_names"][coarse.argmax()] if sure else None, coarse.max()


def find_images(folder: Path, above: tuple = ()) -> list:
    """Those below it, in order, less what operating systems and archivers add."""
    found, above = [], (*above, folder.resolve())
    for path in sorted(folder.iterdir()):
        if path.name.startswith(".") or path.name in ("__MACOSX", "@eaDir"):
            continue
        if path.is_dir():
            found += find_images(path, above) if path.resolve() not in above else []
        elif path.suffix.lower() in SUFFIXES:
            found.append(path)
    return found


def one_line(text: object) -> str:
    """Spells out what cannot be printed, such as a tab in a file's name."""
    return "".join(x if x.isprintable() else ascii(x)[1:-1] for x in str(text))


def main(arguments: list) -> int:
    """Fails if any file could not be read."""
    if not arguments or arguments[0] in ("-h", "--help"):
        print(__doc__)
        return 0 if arguments else 2
    model, status = Model(), 0
    for given in map(Path, arguments):
        if not (files := find_images(given) if given.is_dir() else [given]):
            print(f"Skipped {one_line(given)}: it holds no image files", file=sys.stderr)
            status = 1
        for file in files:
            try:
                name, confidence = model.classify(file)
            except (OSError, ValueError, SyntaxError, Image.DecompressionBombError) as error:
                print(f"Skipped {one_line(file)}: {error}", file=sys.stderr)
                status = 1
                continue
            answer = "(no answer)" if name is None else one_line(name)
            print(one_line(file), f"{confidence:.4f}", answer, sep="\t", flush=True)
    return status


if __name__ == "__main__":
    sys.exit(main(sys.argv[1:]))
