"""The manual's tables."""

import statistics
from collections.abc import Iterator

from benchmarks import speed as speed_benchmark
from fbjax.pose import report as pose_report
from fbjax.report.parts import Table, percent
from fbjax.report.saved_run import SavedRun
from tools.manual import claims
from tools.manual.records import measurement, recorded, suite


def shipped(name: str = "cifar_efficient") -> Table:
    """The shipped classifier, or another run, on the test set."""
    run = measurement(name)
    top1, errors = run["top1"], run["top1_gain_error"]
    rows = [
        [
            t + 1,
            f"{macs / 1e6:.1f}",
            percent(top1[t]),
            f"{percent(top1[t] - top1[t - 1])} ± {percent(errors[t - 1])}" if t else "",
            *(percent(run[key][t]) for key in ("top5", "coarse_top1", "compliance", "val_top1")),
        ]
        for t, macs in enumerate(run["macs"])
    ]
    header = ["Iteration", "M multiply-adds", "Top-1", "Gain", "Top-5", "Coarse", "Compliance"]
    return Table("", [*header, "Validation top-1"], rows)


def headline(name: str) -> Table:
    """The first columns of `shipped`."""
    table = shipped(name)
    return Table("", table.header[:3], [row[:3] for row in table.rows])


def state_off() -> Table:
    """The shipped classifier, beside itself without its state."""
    on, off = measurement("cifar_efficient")["top1"], measurement("shipped")["stateless_top1"]
    rows = [
        [t + 1, percent(without), percent(with_state - without)]
        for t, (with_state, without) in enumerate(zip(on, off, strict=True))
    ]
    return Table("", ["Iteration", "Top-1 with the state off", "The state adds"], rows)


def design() -> Table:
    """The shipped design's narrow copy, beside a ResNet and itself less each part."""
    rows = []
    for run in recorded("design_small", *suite("design").runs):
        results = run.results
        scores = (", ".join(map(percent, results[key])) for key in ("val_top1", "top1"))
        costs = f"{results['macs'][-1] / 1e6:.1f}", f"{results['train_seconds']:.0f}"
        rows.append([f"`{run.name}`", *costs, *scores])
    return Table("", ["Run", "M multiply-adds", "Seconds", "Validation top-1", "Test top-1"], rows)


def presets() -> Table:
    """The laptop presets."""
    rows = []
    for name in (
        "digits",
        "cifar_quick",
        "cars_quick",
        "folders",
        "cars_scratch",
        "cars_fine_tuned",
    ):
        run = measurement(name)
        seconds, images = run["train_seconds"] + run["compile_seconds"], run["images"]
        scores = ", ".join(map(percent, run["top1"]))
        rows.append(
            [f"`{name}`", f"{images['train']:,}", f"{images['test']:,}", scores, f"{seconds:.0f}"]
        )
    return Table(
        "", ["Run", "Training images", "Test images", "Test top-1 by iteration", "Seconds"], rows
    )


def verdicts() -> Table:
    """Claims of Feedback Networks, beside what the studies found."""
    rows = []
    for claim in claims.CLAIMS:
        ours = [claims.score(run, claim.key, claim.depth) for run in (claim.better, claim.worse)]
        paper = "{:g} vs {:g}".format(*claim.paper) if claim.paper else "A plot"
        figures = " vs ".join(f"{mean:.1f} ± {error:.1f}" for mean, error in ours)
        rows.append([claim.text, paper, figures, claims.verdict(*ours)])
    return Table("", ["Claim", "The paper", "Ours", "Verdict"], rows)


def state() -> Table:
    """`tools.state` on the first seed of the runs around Table 4."""
    rows = []
    for path, found in measurement("state").items():
        folder, run, _ = path.split("/")
        scores = (
            ", ".join(f"{100 * x:.{digits}f}" for x in found[key])
            for key, digits in (("val_top1", 1), ("shared_val_top1", 1), ("change", 0))
        )
        rows.append([f"`{run}`", f"{recorded(folder, run)[0].results['steps']:,}", *scores])
    header = ["Run", "Steps", "Top-1", "With shared statistics", "Change in the features"]
    return Table("", header, rows)


def rates() -> Table:
    """The last validation top-1 at each rate that was tried."""
    found: dict[tuple[str, int], dict[float, str]] = {}
    for scale in ("small", "medium"):
        for run in recorded(f"pilots_{scale}", *suite("pilots").runs_of("rates", scale)):
            scores = found.setdefault((run.settings["network"], run.results["steps"]), {})
            scores[run.settings["learning_rate"]] = percent(run.results["val_top1"][-1], 1)
    tried = sorted({rate for scores in found.values() for rate in scores})
    rows = [
        [f"`{network}`", f"{steps:,}", *(scores.get(rate, "") for rate in tried)]
        for (network, steps), scores in found.items()
    ]
    return Table("", ["Network", "Steps", *(f"Rate {rate:g}" for rate in tried)], rows)


def pose() -> Table:
    """The laptop Hourglass."""
    table = pose_report.summary(SavedRun("", {}, measurement("pose_quick"), [], {}))
    header, *rows = ([*row[:2], *row[-2:]] for row in (table.header, *table.rows))
    return Table("", header, rows)


def pose_controls() -> Table:
    """The laptop Hourglass, beside simpler ways to spend its multiply-adds."""
    feedback, whole, half = map(measurement, ("pose_quick", "pose_resnet", "pose_resnet_half"))
    found = (
        ("Feedback, three iterations", feedback["macs"][-1], feedback["pckh"][-1]),
        ("Its first iteration, flip test", 2 * feedback["macs"][0], feedback["flip_test_pckh"]),
        ("A ResNet Hourglass of equal cost", whole["macs"][0], whole["pckh"][0]),
        ("One of half the cost", half["macs"][0], half["pckh"][0]),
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
            f"{found[0]['seconds'] / row['seconds']:.2f}",
            f"{row['time_saved_share']:.0%}" if "time_saved_share" in row else "",
        ]
        for row in found
    ]
    header = ["Option", "Right when it answers", "Class", "Group", "No answer", "M multiply-adds"]
    return Table("", [*header, "Seconds", "Speed", "Saved as time"], rows)


def job_sizes() -> Table:
    """What `max_drop` saves as the job grows."""
    rows = [
        [f"{row['size']:,}", f"{row['sample']:,}", f"{row['saving']:.2f}", percent(row["changed"])]
        for row in measurement("shipped")["by_job_size"]
        if row["max_drop"] == 0.01
    ]
    return Table("", ["Images in a job", "Sample", "Times less work", "Changed (%)"], rows)


def files() -> Table:
    """Two commands on folders of two sizes."""
    rows = [
        [
            f"`fbjax {name}`",
            f"{row['files']:,}",
            f"{row[name]['seconds']:.1f}",
            f"{row[name]['peak_bytes'] / 1e9:.2f}",
        ]
        for name in ("predict", "evaluate")
        for row in measurement("shipped")["files"]
    ]
    return Table("", ["Command", "Files", "Seconds", "Peak GB"], rows)


def start_up() -> Table:
    """Whole processes, with warm caches."""
    seconds = measurement("shipped")["start_up_seconds"]
    commands = {
        "import": 'python -c "import jax, flax"',
        "predict": "fbjax predict --model=cifar100 photo.jpg",
        "help": "fbjax --help",
    }
    return Table(
        "", ["Command", "Seconds"], [[f"`{commands[k]}`", f"{x:.2f}"] for k, x in seconds.items()]
    )


def speed(name: str = "speed") -> Table:
    """Against PyTorch."""
    return speed_benchmark.table(measurement(name))


def iterations() -> Table:
    """Time and memory against the number of iterations."""
    rows = [
        [
            row["iterations"],
            "Yes" if row["remat"] else "No",
            f"{row['seconds']:.2f}",
            f"{row['peak_bytes'] / 1e9:.2f}",
        ]
        for row in measurement("iterations")
    ]
    return Table("", ["Iterations", "`--remat`", "Seconds a step", "Peak GB"], rows)


def sorters() -> Table:
    """The sorting presets."""
    rows = []
    for name in ("sort_modular", "sort_local", "sort_reverse"):
        run = measurement(name)
        shares = [percent(run["accuracy_by_length"][length]) for length in ("10", "12", "15", "20")]
        rows.append([f"`{name}`", f"{run['train_seconds'] + run['compile_seconds']:.0f}", *shares])
    return Table("", ["Preset", "Seconds", "Length 10", "12", "15", "20"], rows)


def _spread(values: list[float], form: str) -> str:
    middle = format(statistics.median(values), form)
    return f"{middle} ({min(values):{form}} to {max(values):{form}})" if values[1:] else middle


def _sorting_runs(*studies: str) -> Iterator[list[SavedRun]]:
    names = (name for study in studies for name in suite("sorting").runs_of(study, "medium"))
    return filter(None, (recorded("sorting_medium", name) for name in dict.fromkeys(names)))


def _seconds(run: SavedRun) -> str:
    return f"{'' if run.results['converged'] else 'over '}{run.results['train_seconds']:,.0f}"


def regimes() -> Table:
    """Each seed's training time, by length."""
    times: dict[int, dict[str, str]] = {}
    for runs in _sorting_runs("regimes"):
        own = times.setdefault(runs[0].settings["length"], {})
        own[runs[0].settings["regime"]] = "; ".join(map(_seconds, runs))
    names = ("modular", "staged", "monolithic")
    rows = [[length, *(own.get(x, "Not run") for x in names)] for length, own in times.items()]
    return Table("", ["Length", *(f"Seconds, {name}" for name in names)], rows)


def sorting_study() -> Table:
    """What else each setting of the sorting studies measured, over its seeds."""
    rows = []
    for runs in _sorting_runs("regimes", "rate", "sampling"):
        if runs[0].settings["regime"] == "staged":  # No verdict rests on those.
            continue
        length, shares = runs[0].settings["length"], [x.results["accuracy_by_length"] for x in runs]
        gradient = (
            statistics.mean(statistics.mean(run.curve(key)[1]) for run in runs)
            for key in ("gradient", "gradient_deviation")
        )
        rows.append(
            [
                f"`{runs[0].name}`",
                _spread([run.results["steps"] for run in runs], ",.0f"),
                *(
                    percent(statistics.mean(x[str(n)] for x in shares), 1)
                    for n in (length, length + 1)
                ),
                *(f"{1e4 * x:.1f}" for x in gradient),
            ]
        )
    header = ["Run", "Updates", "Sorted (%)", "One longer (%)", "Gradient", "Its deviation"]
    return Table("", header, rows)


def reward() -> Table:
    """`sort_reward`, over its seeds."""
    results = [run.results for run in recorded("sorting_small", "sort_reward")]
    steps = (
        [x[key]["20"] for x in results] for key in ("steps_by_length", "reference_steps_by_length")
    )
    row = [
        _spread([x["train_seconds"] for x in results], ".0f"),
        percent(min(x["accuracy_by_length"][length] for x in results for length in ("10", "20"))),
        *(_spread(means, ".0f") for means in steps),
    ]
    header = ["Seconds", "Least sorted, at 10 and 20 (%)", "Mean steps at 20", "The reference's"]
    return Table("", header, [row])


def reuse() -> Table:
    """Addition with the sorter's pointer operators and without, over the seeds."""
    rows = []
    for name in suite("addition").runs:
        results = [run.results for run in recorded("addition_small", name)]
        proved = sum(not any(each["mistakes"].values()) for each in results)
        updates, seconds = ([each[key] for each in results] for key in ("steps", "train_seconds"))
        costs = _spread(updates, ",.0f"), _spread(seconds, ".1f")
        rows.append([f"`{name}`", f"{proved} of {len(results)}", *costs])
    return Table("", ["Preset", "Proved", "Updates", "Seconds"], rows)


def sorter_speed() -> Table:
    """The shipped sorter, as the list doubles."""
    rows = [
        [
            f"{row['length']:,}",
            f"{row['steps']:,}",
            f"{row['seconds']:.2f}",
            f"{1e6 * row['seconds'] / row['steps']:.2f}",
        ]
        for row in measurement("sorter_speed")["lists"]
    ]
    return Table("", ["Digits", "Steps", "Seconds", "Microseconds a step"], rows)
