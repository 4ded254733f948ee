"""A report's tables and figures for pose runs."""

from collections.abc import Iterator, Sequence

import numpy as np

from fbjax.report import charts, curves, seeds
from fbjax.report.charts import COLOURS
from fbjax.report.parts import Picture, Table, percent
from fbjax.report.saved_run import SavedRun, named_by_seed

_LIMBS = {
    "Right": ([0, 1, 2, 6], [10, 11, 12, 7]),
    "Left": ([5, 4, 3, 6], [15, 14, 13, 7]),
    "Spine": ([6, 7, 8, 9],),
}


def summary(run: SavedRun) -> Table:
    """PCKh for each part at each iteration."""
    results, by_part = run.results, run.results["pckh_by_part"]
    rows = [
        [t + 1, f"{macs / 1e6:.1f}", *(percent(scores[t]) for scores in by_part.values())]
        for t, macs in enumerate(results["macs"])
    ]
    caption = (
        f"{run.name}: PCKh (%) on {results['images']['test']:,} test people of {results['data']}. "
        f"The mean pose scores {percent(results['mean_pose_pckh'])}"
    )
    return Table(caption, ["Iteration", "M multiply-adds", *map(str.title, by_part)], rows)


def _skeletons(run: SavedRun) -> Picture:
    windows, skeletons = run.samples["windows"], run.samples["skeletons"]
    titles = [*(f"Iteration {t}" for t in range(1, len(skeletons))), "Annotation"]
    with charts.figure_style():
        figure = charts.new_figure(height=0.6 + 1.15 * len(windows))
        grid, keys = figure.subplots(len(windows), len(skeletons), squeeze=False), {}
        for (person, t), axes in np.ndenumerate(grid):
            axes.imshow(windows[person], extent=(-0.5, 0.5, 0.5, -0.5), interpolation="bilinear")
            for (side, limbs), colour in zip(
                _LIMBS.items(), (COLOURS[4], COLOURS[5], COLOURS[3]), strict=True
            ):
                for limb in limbs:
                    (keys[side],) = axes.plot(*skeletons[t, person, limb].T, color=colour)
            axes.set(xticks=[], yticks=[], xlim=(-0.5, 0.5), ylim=(0.5, -0.5))
            axes.set_title(titles[t] * (person == 0), fontsize=9)
        figure.legend(keys.values(), keys.keys(), loc="outside lower center", ncols=3)
        return charts.to_picture(f"{run.name}: skeletons as they refine", figure)


def parts(runs: Sequence[SavedRun]) -> Iterator[Picture | Table]:
    """The test figures, then the curves."""
    yield from seeds.tables(runs, lambda run: {"PCKh (%)": np.multiply(run.results["pckh"], 100)})
    yield from map(summary, named_by_seed(runs))
    yield curves.against_cost(runs, "pckh", "PCKh")
    yield from curves.during_training(runs, "val_pckh", "PCKh")
    yield from map(_skeletons, curves.first_of_each_name(runs))
    yield from curves.skipped(runs)
