"""Scores in words and in tables, for reports and commands."""

from collections.abc import Iterator, Sequence

from fbjax.inference.answers import in_words
from fbjax.inference.predictions import ClassScore, Confusion, Subset
from fbjax.inference.verdicts import interval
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


def percent_within(share: float, ends: Sequence[float], decimals: int = 1) -> str:
    """A share, and the ends of its interval."""
    low, high = (percent(end, decimals) for end in ends)
    return f"{percent(share, decimals)}% (95% interval: {low} to {high}%)"


def describe_lookalikes(images: int, lookalikes: int, rest: Subset | None) -> Iterator[str]:
    """A line on the scored images that look like training images, if there are any."""
    if rest:
        top1 = percent_within(rest["top1"], rest["interval"], 2)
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


def truth_and_name(truth: str | None, name: str | None) -> list[str]:
    """The two cells of a mistake."""
    return ["(another class)" if truth is None else truth, in_words(name, "unknown")]


def confusions_table(confusions: Sequence[Confusion]) -> Table:
    """The commonest."""
    rows = [
        [*truth_and_name(x["truth"], x["name"]), x["count"]] for x in confusions[:_MOST_CONFUSIONS]
    ]
    return Table("The commonest confusions", ["Class", "Taken for", "Times"], rows)
