"""A report's tables and figures for classification runs."""

from collections.abc import Iterator, Sequence

from fbjax.classification import representations
from fbjax.classification.pretrained import report as early_exit
from fbjax.networks.families import is_recurrent
from fbjax.report import curves
from fbjax.report.charts import Line, Picture, Table, line_chart, percent
from fbjax.report.saved_run import SavedRun, named_by_seed

_COLUMNS = {"top1": "Top-1", "top5": "Top-5", "coarse_top1": "Coarse", "compliance": "Compliance"}


def summary(run: SavedRun) -> Table:
    """The test figures of each iteration."""
    results = run.results
    keys = list(_COLUMNS)[: 4 if results["groups"] else 2]
    by_depth = "virtual_depth" in results and not is_recurrent(run.settings["network"])
    rows = [
        [
            results["virtual_depth"][t] if by_depth else t + 1,
            f"{macs / 1e6:.1f}" if macs >= 1e6 else f"{macs / 1e6:.2g}",
            *(percent(results[key][t]) for key in keys),
        ]
        for t, macs in enumerate(results["macs"])
    ]
    caption = f"{run.name}: % of the {results['images']['test']:,} test images of {results['data']}"
    header = ["Depth" if by_depth else "Iteration", "M multiply-adds"]
    table = Table(caption, [*header, *(_COLUMNS[key] for key in keys)], rows)
    return early_exit.with_sizes(table, run) if "sizes" in results else table


def against_depth(runs: Sequence[SavedRun], key: str, caption: str, label: str) -> Picture:
    """Figures 5 and 6. A user's own network has no count of layers, so iterations stand in."""
    by_depth, lines = all("virtual_depth" in run.results for run in runs), []
    for run in runs:
        scores = [100 * x for x in run.results[key]]
        depths = run.results["virtual_depth"] if by_depth else range(1, len(scores) + 1)
        lines.append(Line(run.name, depths, scores))
    axis = "Depth (virtual, for feedback)" if by_depth else "Iteration"
    return line_chart(caption, lines, axis, f"{label} (%)")


def parts(runs: Sequence[SavedRun]) -> Iterator[Picture | Table]:
    """The test figures, with the paper's Figures 5 to 8, then the curves."""
    tables = list(map(summary, named_by_seed(runs)))
    lead, rest = (tables, []) if len(runs) <= 2 else ([], tables)  # Many would bury the figures.
    yield from lead
    for run in curves.first_of_each_name(runs):
        yield from early_exit.parts(run) if "sizes" in run.results else ()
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
