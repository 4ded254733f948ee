"""The manual's tables."""

import statistics

from benchmarks import speed as speed_benchmark
from fbjax.report.parts import Table, percent
from fbjax.report.saved_run import SavedRun
from tools.manual import claims
from tools.manual.records import measurement, recorded, suite


def shipped(name: str = "cifar_efficient") -> Table:
    """The run behind a shipped CIFAR-100 classifier, on the test set."""
    run = measurement(name)
    top1, errors = run["top1"], run["top1_gain_error"]
    rows = [
        [
            t + 1,
            f"{macs / 1e6:.1f}",
            percent(top1[t]),
            f"{percent(top1[t] - top1[t - 1])} ± {percent(errors[t - 1])}" if t else "",
            *(percent(run[key][t]) for key in ("top5", "coarse_top1", "compliance")),
        ]
        for t, macs in enumerate(run["macs"])
    ]
    header = ["Iteration", "M multiply-adds", "Top-1", "Gain", "Top-5", "Coarse", "Compliance"]
    return Table("", header, rows)


def design() -> Table:
    """The shipped design's narrow copy, beside a ResNet and itself less each part."""
    rows = []
    for run in recorded("design_small", *suite("design").runs):
        results = run.results
        scores = ", ".join(map(percent, results["val_top1"]))
        costs = f"{results['macs'][-1] / 1e6:.1f}", f"{results['train_seconds']:.0f}"
        rows.append([f"`{run.name}`", *costs, scores])
    return Table("", ["Run", "M multiply-adds", "Seconds", "Validation top-1"], rows)


def presets() -> Table:
    """The laptop presets."""
    rows = []
    for name in ("digits", "cifar_quick", "cars_quick", "cars_scratch", "cars_fine_tuned"):
        run = measurement(name)
        seconds, images = run["train_seconds"] + run["compile_seconds"], run["images"]
        scores = ", ".join(map(percent, run["top1"]))
        counts = f"{images['train']:,}; {images['test']:,}"
        rows.append([f"`{name}`", counts, scores, f"{seconds:.0f}"])
    return Table("", ["Run", "Training; test images", "Top-1 by iteration", "Seconds"], rows)


def verdicts() -> Table:
    """Claims of Feedback Networks, beside what the studies found."""
    rows = []
    for claim in claims.CLAIMS:
        ours = [claims.score(claim, run) for run in (claim.better, claim.worse)]
        paper = "{:g} vs {:g}".format(*claim.paper) if claim.paper else "A plot"
        figures = " vs ".join(f"{side.mean:.1f}±{side.error:.1f}" for side in ours)
        rows.append([claim.text, paper, figures, claims.verdict(*ours)])
    return Table("", ["Claim", "The paper", "Ours", "Verdict"], rows)


def state() -> Table:
    """`tools.state` on the first seed of the runs around Table 4."""
    rows = []
    for path, found in measurement("state").items():
        run = path.split("/")[1]
        keys = ("val_top1", "shared_val_top1")
        scores = (", ".join(percent(x, 1) for x in found[key]) for key in keys)
        rows.append([f"`{run}`", *scores])
    return Table("", ["Run", "Top-1", "With shared statistics"], rows)


def pose() -> Table:
    """The laptop Hourglass, beside simpler ways to spend its multiply-adds."""
    feedback, half = map(measurement, ("pose_quick", "pose_resnet_half"))
    found = (
        *zip(("Feedback, iteration 1", "2", "3"), feedback["macs"], feedback["pckh"], strict=True),
        ("Its first iteration, flip test", 2 * feedback["macs"][0], feedback["flip_test_pckh"]),
        ("A ResNet Hourglass", half["macs"][0], half["pckh"][0]),
        ("The same, flip test", 2 * half["macs"][0], half["flip_test_pckh"]),
        ("Each joint's mean position in training", 0, feedback["mean_pose_pckh"]),
    )
    rows = [[name, f"{macs / 1e6:.1f}", percent(pckh)] for name, macs, pckh in found]
    return Table("", ["Model", "M multiply-adds", "Mean"], rows)


def anytime() -> Table:
    """`classify` with the shipped model."""
    found = measurement("shipped")["anytime"]
    rows = [
        [
            "".join(f"`{name}={value}`" for name, value in row["options"].items()) or "None",
            *map(
                percent, (row["right"], row["fine"], row["coarse"], 1 - row["fine"] - row["coarse"])
            ),
            f"{row['macs'] / 1e6:.1f}",
            f"{row['seconds']:.1f}",
        ]
        for row in found
    ]
    header = ["Option", "Right when it answers", "Class", "Group", "No answer", "M multiply-adds"]
    return Table("", [*header, "Seconds"], rows)


def speed(name: str = "speed") -> Table:
    """Against PyTorch."""
    table = speed_benchmark.table(measurement(name))
    header, *rows = ([*row[:4], *row[5:]] for row in (table.header, *table.rows))
    return Table("", header, rows)


def sorters() -> Table:
    """The sorting presets."""
    rows = []
    for name in ("sort_modular", "sort_local", "sort_reverse"):
        run = measurement(name)
        shares = [percent(run["accuracy_by_length"][length]) for length in ("10", "20")]
        rows.append([f"`{name}`", f"{run['train_seconds'] + run['compile_seconds']:.0f}", *shares])
    return Table("", ["Preset", "Seconds", "Length 10", "20"], rows)


def _seconds(run: SavedRun) -> str:
    return f"{'' if run.results['converged'] else 'over '}{run.results['train_seconds']:,.0f}"


def sorting_study() -> Table:
    """What the verdicts on the sorting studies rest on."""
    names = [f"{regime}{x}" for x in ("", 4, 5) for regime in ("modular", "monolithic")]
    rows = []
    for name in (*names, "modular_fast", "monolithic_uniform"):
        runs = recorded("sorting_medium", name)
        length, shares = runs[0].settings["length"], [x.results["accuracy_by_length"] for x in runs]
        gradient = (
            statistics.mean(statistics.mean(run.curve(key)[1]) for run in runs)
            for key in ("gradient", "gradient_deviation")
        )
        longer = statistics.mean(x[str(length + 1)] for x in shares)
        updates = statistics.median(run.results["steps"] for run in runs)
        size = "±".join(f"{1e4 * x:.1f}" for x in gradient)
        seconds = "; ".join(map(_seconds, runs))
        rows.append([f"`{name}`", seconds, f"{updates:,.0f}", percent(longer, 1), size])
    return Table(
        "", ["Run", "Seconds", "Median updates", "Sorted if one longer (%)", "Gradient"], rows
    )
