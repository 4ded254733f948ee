"""A report's tables and figures for classification runs."""

from collections.abc import Iterator, Sequence

from fbjax.classification.report import designs, overview, representations
from fbjax.classification.report.text import INTERVALS, with_interval
from fbjax.networks.registry import is_recurrent
from fbjax.report import curves
from fbjax.report.charts import Line, line_chart
from fbjax.report.parts import Part, Picture, Table
from fbjax.report.saved_run import SavedRun, named_by_seed

_COLUMNS = {"top1": "Top-1", "top5": "Top-5", "coarse_top1": "Coarse", "compliance": "Compliance"}


def _count(results: dict, key: str, t: int) -> float:
    """The independent images that a figure is a share of. For compliance, the mistakes."""
    share = 1 - results["top1"][t] if key == "compliance" else 1
    return results["effective_images"] * share


def summary(run: SavedRun) -> Table:
    """The test figures of each iteration."""
    results = run.results
    keys = list(_COLUMNS)[: 4 if results["groups"] else 2]
    keys = [key for key in keys if key != "top5" or len(results["class_names"]) > 5]
    by_depth = "virtual_depth" in results and not is_recurrent(run.settings["network"])
    rows = [
        [
            results["virtual_depth"][t] if by_depth else t + 1,
            f"{macs / 1e6:.1f}" if macs >= 1e6 else f"{macs / 1e6:.2g}",
            *(with_interval(results[key][t], _count(results, key, t), 2) for key in keys),
        ]
        for t, macs in enumerate(results["macs"])
    ]
    caption = f"{run.name}: % of the {overview.tested_on(run)}, {INTERVALS}"
    header = ["Depth" if by_depth else "Iteration", "M multiply-adds"]
    table = Table(caption, [*header, *(_COLUMNS[key] for key in keys)], rows)
    return designs.with_sizes(table, run) if "sizes" in results else table


def against_depth(runs: Sequence[SavedRun], key: str, caption: str, label: str) -> Picture:
    """Figures 5 and 6. A user's own network has no count of layers, so iterations stand in."""
    by_depth, lines = all("virtual_depth" in run.results for run in runs), []
    for run in runs:
        scores = [100 * x for x in run.results[key]]
        depths = run.results["virtual_depth"] if by_depth else range(1, len(scores) + 1)
        lines.append(Line(run.name, depths, scores))
    axis = "Depth (virtual, for feedback)" if by_depth else "Iteration"
    return line_chart(caption, lines, axis, f"{label} (%)")


def _comparison(runs: Sequence[SavedRun]) -> Iterator[Part]:
    yield curves.against_cost(runs, "top1", "Top-1")
    # Otherwise it would be the same chart with another axis.
    costs_differ = len({tuple(run.results["macs"]) for run in runs}) > 1
    if costs_differ and all("virtual_depth" in run.results for run in runs):
        yield against_depth(runs, "top1", "Test top-1 against depth", "Top-1")


def parts(runs: Sequence[SavedRun]) -> Iterator[Part]:
    """What a user asks first, then the test figures, the paper's Figures 5 to 8 and the curves."""
    shown, seeds = curves.first_of_each_name(runs), named_by_seed(runs)
    if len(runs) == 1:
        yield from overview.parts(runs[0])
    else:
        yield overview.side_by_side(seeds)
        yield from _comparison(runs)
    yield from (summary(run)._replace(folded=len(runs) > 2) for run in seeds)
    yield from map(overview.exits_table, shown if len(runs) <= 2 else ())
    of_paper = [run for run in runs if "sizes" not in run.results]  # Not over a backbone.
    if grouped := [run for run in of_paper if run.results["groups"] and run.results["macs"][1:]]:
        caption = "Test compliance: how often the group is right when the class is wrong"
        yield against_depth(grouped, "compliance", caption, "Compliance")
    yield from curves.during_training(runs, "val_top1", "Top-1")
    yield from map(representations.neighbours, shown := curves.first_of_each_name(of_paper))
    yield from (representations.timed_tsne(run) for run in shown if "tsne_points" in run.samples)
