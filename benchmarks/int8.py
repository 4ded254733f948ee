"""What int8 does to the top-1 of a run, and the size of its export. Prints JSON.

python -m benchmarks.int8 --model=RUN --source=DIR
"""

import json
import tempfile
from pathlib import Path
from typing import Any

import numpy as np

import fbjax
from fbjax.cli.command import Command
from fbjax.cli.process import run
from fbjax.data.folder_tree import find_media
from fbjax.system.errors import require


def main(arguments: list[str]) -> None:
    """Runs the command."""
    command = Command(__doc__)
    command.flag("model", str, "", "A model over a backbone.")
    command.flag("source", str, "", "A folder for each class, of photos that are new to it.")
    command.parse(arguments)
    require(command.values.model and command.values.source, "Give --model and --source.")
    model: Any = fbjax.load(command.values.model)
    files = list(find_media(Path(command.values.source)))
    found, names = dict[str, Any](photos=len(files)), []
    for precision in ("float32", "int8"):
        answers = (model := model.with_precision(precision)).classify(files)
        names.append(np.array([best[0][0] for best in answers.top]))
        found[precision] = np.mean(names[-1] == [file.parent.name for file in files])
        found[f"{precision}_unknown"] = answers.levels.count("unknown") / len(files)
    with tempfile.TemporaryDirectory() as folder:
        fbjax.export_onnx(model, folder)
        found["export_bytes"] = sum(
            x.stat().st_size for x in Path(folder).rglob("*") if x.is_file()
        )
    print(json.dumps(found | {"changed": np.mean(names[0] != names[1])}, indent=1))


if __name__ == "__main__":
    run(main)
