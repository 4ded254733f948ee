"""Times a training step of cifar_quick at 4 and 40 iterations, with and without --remat, as JSON.

python -m benchmarks.iterations
"""

import itertools
import json
import statistics

from benchmarks.worker import Worker
from fbjax.cli.command import Command
from fbjax.cli.process import run


def main(arguments: list[str]) -> None:
    """Runs the command."""
    Command(__doc__).parse(arguments)
    rows = []
    for iterations, remat in itertools.product((4, 40), (False, True)):
        flags = (f"--iterations={iterations}", f"--remat={remat}", "--batch_size=64")
        worker = Worker("workloads", "training", "--preset=cifar_quick", "--zooms=1", *flags)
        seconds = statistics.median(worker.time_round() for _ in range(3))
        worker.close()
        measured = {"seconds": seconds, "peak_bytes": worker.peak_bytes}
        rows.append({"iterations": iterations, "remat": remat, **measured})
    print(json.dumps(rows, indent=1))


if __name__ == "__main__":
    run(main)
