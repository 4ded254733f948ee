"""Running an export as its documentation says to."""

import importlib.util
import json

import numpy as np


def probabilities(folder, images, iterations):
    import onnxruntime  # The tests also run without it.

    names = json.loads((folder / "model.json").read_text())["graphs"]
    graphs = [onnxruntime.InferenceSession(folder / name) for name in names]
    first, *state = graphs[0].run(None, {"images": images})
    found = [first]
    for iteration in range(2, iterations + 1):
        inputs = {f"state_{i}": array for i, array in enumerate(state)}
        graph = graphs[min(iteration, len(graphs)) - 1]
        later, *state = graph.run(None, inputs | {"iteration": np.int32([iteration])})
        found.append(later)
    return np.stack(found)


def script(folder):
    """predict.py as a module, imported by its path."""
    spec = importlib.util.spec_from_file_location("predict", folder / "predict.py")
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module
