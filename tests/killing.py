"""Real processes that are killed at a chosen file operation. Each is a fork, so starts at once."""

import itertools
import multiprocessing
import os
import runpy
import signal
import sys

import fbjax

_CONTEXT = multiprocessing.get_context("forkserver")
_CONTEXT.set_forkserver_preload(
    [
        __name__,
        "fbjax.photos.classifier",
        "fbjax.deploy.folder",
        "orbax.checkpoint",
        "onnxruntime",
        "scipy.stats",
        "scipy.spatial",
        "fbjax.cli.calibrate",
        "pillow_heif",
    ]
)
_CHANGES = ("os.mkdir", "os.rename", "os.remove", "os.rmdir", "shutil.rmtree", "os.truncate")


def _call(pipe, function, arguments, root, kill_at):
    counter = itertools.count()

    def hook(event, details):
        writes = event == "open" and details[2] & (os.O_WRONLY | os.O_RDWR)
        if writes or (
            event in _CHANGES and not (event == "os.mkdir" and os.path.isdir(details[0]))
        ):
            path = str(details[0])  # Within a tree that is being removed, it is relative.
            if (path.startswith(root) or not os.path.isabs(path)) and next(counter) == kill_at:
                os.kill(os.getpid(), signal.SIGKILL)

    sys.addaudithook(hook)
    pipe.send(function(*arguments))


def start(function, *arguments, root="", kill_at=None):
    """Returns a function that waits for the result, and gives 'killed' if there is none."""
    ours, theirs = _CONTEXT.Pipe(False)
    process = _CONTEXT.Process(target=_call, args=(theirs, function, arguments, str(root), kill_at))
    process.start()

    def wait():
        process.join(200)
        process.kill()
        assert process.exitcode in (0, -signal.SIGKILL * (kill_at is not None))
        return ours.recv() if process.exitcode == 0 else "killed"

    return wait


def exported_answer(folder, photo):
    sys.dont_write_bytecode = True
    return runpy.run_path(str(folder / "predict.py"))["Model"]().classify(photo)


def save(source, target, times=1):
    model = fbjax.load(source)
    for _ in range(times):
        model.save(target)
        assert fbjax.load(target)
