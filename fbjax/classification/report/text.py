"""An evaluation in sentences and tables."""

from collections.abc import Iterator, Sequence

from fbjax.classification.evaluate.evaluation import Evaluation, PromiseCheck
from fbjax.classification.evaluate.predictions import ClassScore, Confusion
from fbjax.data.image_files import display_name
from fbjax.report.parts import Table, percent

_MOST_CONFUSIONS = 10


def describe_macs(macs: float) -> str:
    """Multiply-adds, with their unit."""
    unit, scale = ("G", 1e9) if macs >= 5e8 else ("M", 1e6) if macs >= 1e6 else ("k", 1e3)
    return f"{macs / scale:.3g} {unit}"


def classes_table(caption: str, scores: Sequence[ClassScore]) -> Table:
    """Each class's recall and precision."""
    rows = [
        [x["name"], x["images"], *("" if y is None else percent(y, 1) for y in shares)]
        for x in scores
        for shares in [(x["top1"], x["precision"])]
    ]
    return Table(caption, ["Class", "Images", "Recall (%)", "Precision (%)"], rows)


def confusions_table(confusions: Sequence[Confusion]) -> Table:
    """The commonest."""
    rows = [[x["truth"], x["name"], x["count"]] for x in confusions[:_MOST_CONFUSIONS]]
    return Table("The commonest confusions", ["Class", "Taken for", "Times"], rows)


def _verdict(check: PromiseCheck) -> str:
    measured, error = check["measured"], check["error"]
    if measured is None or error is None:
        return "No image got an answer, so min_accuracy was not put to the test."
    figure = f"{100 * abs(measured):.2f} ± {100 * error:.2f}"
    if check["option"] == "max_drop":
        fact = f"top-1 {'fell' if measured >= 0 else 'rose'} by {figure} points"
    else:
        fact = f"{figure}% of the answers given were right"
    if check["held"]:
        return f"The promise of {check['option']} held here: {fact}."
    by_chance = abs(measured - check["promised"]) <= 2 * error
    advice = "So few images can miss it by chance." if by_chance else "Calibrate on such images."
    return f"The promise of {check['option']} did not hold here: {fact}. {advice}"


def _summary(found: Evaluation, options: str) -> Iterator[str]:
    wrong = len(found.mistakes)
    yield f"Top-1: {percent(found.top1)}% of {found.images:,} images, with {wrong:,} wrong."
    if options:
        change = f"{abs(found.work_saved):.0%} {'less' if found.work_saved >= 0 else 'more'}"
        work = describe_macs(found.mean_macs)
        yield f"With {options}: {work} multiply-adds an image, {change} work than without."
    if found.levels["fine"] < 1:
        fine, coarse, none = (f"{share:.1%}" for share in found.levels.values())
        yield f"{fine} got a class, {coarse} a group, and {none} no answer."
    if found.promise:
        yield f"Promise: {found.promise}"
    yield from map(_verdict, found.checks)


def describe(found: Evaluation, options: str) -> str:
    """The long lists come first, so that the summary is what stays on a terminal's screen."""
    mistakes = [
        [x["truth"], x["name"], percent(x["confidence"], 1), display_name(x["file"] or "")]
        for x in found.mistakes
    ]
    columns = {"Top-1": found.top1_by_iteration, "Top-5": found.top5_by_iteration}
    columns |= {"Group": coarse} if (coarse := found.coarse_top1_by_iteration) else {}
    columns |= {"Stopped here": found.stopped} if options else {}
    rows = [[t, *map(percent, x)] for t, x in enumerate(zip(*columns.values(), strict=True), 1)]
    header = ["Class", "Taken for", "Confidence (%)", "File"]
    tables = (
        classes_table("By class, weakest first", found.classes),
        Table("Mistakes, most confident first", header, mistakes),
        confusions_table(found.confusions),
        Table("By iteration, in percent", ["Iteration", *columns], rows),
    )
    return "\n\n".join([*(x.text() for x in tables if x.rows), "\n".join(_summary(found, options))])
