"""A report's tables and figures for classification runs."""

from collections.abc import Iterator, Sequence

from fbjax.report import curves, representations
from fbjax.report.charts import Line, Picture, Table, line_chart, percent
from fbjax.report.saved_run import SavedRun, named_by_seed

_COLUMNS = {"top1": "Top-1", "top5": "Top-5", "coarse_top1": "Coarse", "compliance": "Compliance"}


def summary(run: SavedRun) -> Table:
    """The test figures of each iteration."""
    results = run.results
    keys = list(_COLUMNS)[: 4 if results["groups"] else 2]
    feedback = run.settings["network"] == "feedback"
    rows = [
        [
            t + 1 if feedback else results["virtual_depth"][t],
            f"{macs / 1e6:.1f}",
            *(percent(results[key][t]) for key in keys),
        ]
        for t, macs in enumerate(results["macs"])
    ]
    caption = f"{run.name}: % of the {results['images']['test']:,} test images of {results['data']}"
    header = ["Iteration" if feedback else "Depth", "M multiply-adds"]
    return Table(caption, [*header, *(_COLUMNS[key] for key in keys)], rows)


def against_depth(runs: Sequence[SavedRun], key: str, caption: str, label: str) -> Picture:
    """Figures 5 and 6."""
    lines = [
        Line(run.name, run.results["virtual_depth"], [100 * x for x in run.results[key]])
        for run in runs
    ]
    return line_chart(caption, lines, "Depth (virtual, for feedback)", f"{label} (%)")


def parts(runs: Sequence[SavedRun]) -> Iterator[Picture | Table]:
    """The test figures, with the paper's Figures 5 to 8, then the curves."""
    tables = list(map(summary, named_by_seed(runs)))
    lead, rest = (tables, []) if len(runs) <= 2 else ([], tables)  # Many would bury the figures.
    yield from lead
    yield against_depth(runs, "top1", "Test top-1 of each prediction", "Top-1")
    yield curves.against_cost(runs, "top1", "Top-1")
    if grouped := [run for run in runs if run.results["groups"]]:
        caption = "Test compliance: how often the group is right when the class is wrong"
        yield against_depth(grouped, "compliance", caption, "Compliance")
    yield from curves.during_training(runs, "val_top1", "Top-1")
    shown = curves.first_of_each_name(runs)
    yield from map(representations.neighbours, shown)
    yield from (representations.timed_tsne(run) for run in shown if "tsne_points" in run.samples)
    yield from rest
