"""An evaluation in sentences and tables."""

from collections.abc import Iterator, Sequence

from fbjax.classification.answers import in_words
from fbjax.classification.evaluate.evaluation import Evaluation
from fbjax.classification.evaluate.predictions import ClassScore, Confusion, Subset
from fbjax.classification.evaluate.verdicts import PromiseCheck, interval
from fbjax.data.image_files import display_name
from fbjax.early_exit.promises import announced
from fbjax.report.parts import Table, percent

_MOST_CONFUSIONS = 10
INTERVALS = "with 95% intervals"


def describe_macs(macs: float) -> str:
    """Multiply-adds, with their unit."""
    unit, scale = ("G", 1e9) if macs >= 5e8 else ("M", 1e6) if macs >= 1e6 else ("k", 1e3)
    return f"{macs / scale:.3g} {unit}"


def describe_work(macs: float, saved: float) -> str:
    """The mean work for an image, and how it compares with that of no option."""
    change = f"{abs(saved):.0%} {'less' if saved >= 0 else 'more'}"
    return f"{describe_macs(macs)} multiply-adds an image, {change} work than the full model"


def with_interval(share: float | None, count: float, decimals: int = 1) -> str:
    """A share of this many images in percent, with its 95% interval in brackets."""
    if share is None:
        return ""
    low, high = (percent(end, 1) for end in interval(share, count))
    return f"{percent(share, decimals)} ({low} to {high})"


def _percent_within(share: float, ends: Sequence[float], decimals: int = 1) -> str:
    low, high = (percent(end, decimals) for end in ends)
    return f"{percent(share, decimals)}% (95% interval: {low} to {high}%)"


def describe_lookalikes(images: int, lookalikes: int, rest: Subset | None) -> Iterator[str]:
    """A line on the scored images that look like training images, if there are any."""
    if rest:
        top1 = _percent_within(rest["top1"], rest["interval"], 2)
        yield (
            f"Without the {lookalikes:,} that look like training images, top-1 is {top1} of "
            f"{rest['images']:,}."
        )
    elif lookalikes:
        yield f"All {images:,} look like training images, so the score is for such scenes alone."


def describe_series(images: int, series: int, effective: float) -> Iterator[str]:
    """A line on how series have widened the intervals, if there are any."""
    if series < images:
        yield (
            f"The {images:,} images are in {series:,} series, so the intervals are as wide as for "
            f"{effective:,.0f} independent images."
        )


def classes_table(scores: Sequence[ClassScore]) -> Table:
    """Each class's recall and precision."""
    rows = [
        [
            x["name"],
            x["images"],
            with_interval(x["top1"], x["effective_images"]),
            with_interval(x["precision"], x["effective_named"]),
        ]
        for x in scores
    ]
    caption = f"By class, weakest first, {INTERVALS}"
    return Table(caption, ["Class", "Images", "Recall (%)", "Precision (%)"], rows)


def _pair(truth: str | None, name: str | None) -> list[str]:
    return ["(another class)" if truth is None else truth, in_words(name, "unknown")]


def confusions_table(confusions: Sequence[Confusion]) -> Table:
    """The commonest."""
    rows = [[*_pair(x["truth"], x["name"]), x["count"]] for x in confusions[:_MOST_CONFUSIONS]]
    return Table("The commonest confusions", ["Class", "Taken for", "Times"], rows)


def _verdict(check: PromiseCheck) -> str:
    option, measured, (low, high) = check["option"], check["measured"], check["interval"]
    where = " for one image at a time" * (
        option == "max_drop" and check["rests_on"] == "calibration"
    )
    verdict = f"Verdict on {option}{where}: {check['verdict']}."
    if measured is None:
        return f"{verdict} No image got an answer."
    if check["rests_on"] == "nothing":
        return f"{verdict} Every image ran in full."
    fact = "changed by stopping early" if option == "max_drop" else "right"
    advice = " Calibrate on such images." * (check["held"] is False and check["rests_on"] != "job")
    return (
        f"{verdict} {percent(measured)}% of the answers were {fact} (95% interval: "
        f"{percent(low)} to {percent(high)}%).{advice}"
    )


def _summary(found: Evaluation, options: str) -> Iterator[str]:
    wrong, known = len(found.mistakes), found.images - found.others
    top1 = _percent_within(found.top1, found.top1_interval, 2)
    yield f"Top-1: {top1} of {found.images:,} images, with {wrong:,} wrong."
    yield from describe_lookalikes(found.images, found.lookalikes, found.without_lookalikes)
    yield from describe_series(found.images, found.images - found.copies, found.effective_images)
    if found.trained_on:
        yield f"That leaves out {found.trained_on:,} images that the model trained on."
    for unknown, count, effective, kind in (
        (found.known_unknown, known, found.effective_known, "its own"),
        (found.others_unknown, found.others, found.effective_others, "other"),
    ):
        if "unknown" in found.levels and count:
            share = _percent_within(unknown / count, interval(unknown / count, effective))
            yield f"Unknown: {share} of the {count:,} of {kind} classes."
    if options:
        yield f"With {options}: {describe_work(found.mean_macs, found.work_saved)}."
    if found.levels["coarse"] or found.levels["none"]:
        fine, coarse, none = (f"{found.levels[x]:.1%}" for x in ("fine", "coarse", "none"))
        yield f"{fine} got a class, {coarse} a group, and {none} no answer."
    if found.promise:
        yield announced(found.promise)
    yield from map(_verdict, found.checks)


def describe(found: Evaluation, options: str) -> str:
    """The long lists come first, so that the summary is what stays on a terminal's screen."""
    mistakes = [
        [*_pair(x["truth"], x["name"]), percent(x["confidence"], 1), display_name(x["file"] or "")]
        for x in found.mistakes
    ]
    scores = {"Top-1": found.top1_by_iteration, "Top-5": found.top5_by_iteration}
    scores |= {"Group": coarse} if (coarse := found.coarse_top1_by_iteration) else {}
    known = found.effective_known
    columns = {k: [with_interval(x, known, 2) for x in shares] for k, shares in scores.items()}
    columns |= {"Stopped here": list(map(percent, found.stopped))} if options and known else {}
    rows = [[t, *x] for t, x in enumerate(zip(*columns.values(), strict=True), 1)]
    header = ["Class", "Taken for", "Confidence (%)", "File"]
    tables = (
        classes_table(found.classes),
        Table("Mistakes, most confident first", header, mistakes),
        confusions_table(found.confusions),
        Table(f"By iteration, in percent, {INTERVALS}", ["Iteration", *columns], rows),
    )
    return "\n\n".join([*(x.text() for x in tables if x.rows), "\n".join(_summary(found, options))])
