"""The manual's tables."""

import statistics
from collections.abc import Iterator

from benchmarks import photos as photos_benchmark
from benchmarks import speed as speed_benchmark
from fbjax.classification.report.designs import giga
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


def headline() -> Table:
    """The first columns of `shipped`."""
    table = shipped()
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
    return pose_report.summary(SavedRun("", {}, measurement("pose_quick"), [], {}))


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
    rows: dict[int, list[str]] = {}
    for row in measurement("shipped")["by_job_size"]:
        cells = [f"{row['sample']:,}", f"{row['saving']:.2f}", percent(row["changed"])]
        rows.setdefault(row["size"], [f"{row['size']:,}"]).extend(cells)
    each = [(f"Sample at {x}", "Times less work", "Changed (%)") for x in (0.01, 0.02)]
    return Table("", ["Images in a job", *each[0], *each[1]], list(rows.values()))


def _percents(shares: list[float]) -> str:
    mean, least, most = (percent(x(shares), 1) for x in (statistics.mean, min, max))
    return f"{mean} ({least} to {most})"


def unknown() -> Table:
    """The photos that are turned away, over several choices of the known classes."""
    runs = measurement("trust")["unknown"]
    options = {"full": "None", "max_drop": "`max_drop=0.01`", "0.8": "`min_confidence=0.8`"}
    rows = [
        [option, *(_percents([run[key][kind] for run in runs]) for kind in ("known", "others"))]
        for key, option in options.items()
    ]
    return Table("", ["Option", "Unknown, of its own classes (%)", "Of the other 84 (%)"], rows)


def trust() -> Table:
    """Suspect labels and near-copies."""
    found = measurement("trust")
    rows = [
        [
            "5% of the labels made wrong",
            f"Percent among as many first suspects: {_percents(found['suspects_found'])}",
        ],
        [
            "100 photos in four meaningless classes, with three near-copies each",
            f"Top-1 is {percent(found['meaningless']['top1'], 1)}%, where chance is 25%",
        ],
    ]
    kinds = {"versions": "photos, in fours", "fixed camera": "frames of one camera"}
    for kind, words in kinds.items():
        seconds = " and ".join(f"{x:.1f}" for x in found["seconds_to_group"][kind].values())
        rows.append([f"Near-copies among 2,000 and 20,000 {words}", f"{seconds} seconds"])
    return Table("", ["Test", "Result"], rows)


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


def photos(*names: str) -> Table:
    """Runs over a backbone: each size alone, and then early exit."""
    rows = []
    for name in names:
        run = measurement(name)
        columns = (run[key] for key in ("sizes", "size_macs", "stateless_top1", "stateful_top1"))
        found = [
            [f"{size} pixels", giga(macs), *map(percent, top1)]
            for size, macs, *top1 in zip(*columns, strict=True)
        ]
        for row in (row for row in run["early_exit"] if not row["state"]):
            work = "{} ({} to {})".format(*map(giga, (row["mean_macs"], *row["macs_range"])))
            found.append([f"`max_drop={row['max_drop']}`", work, percent(row["top1"]), ""])
        rows += [[f"`{name}`" * (not index), *row] for index, row in enumerate(found)]
    return Table("", ["Run", "Answer at", "G multiply-adds", "Top-1", "With state"], rows)


def photos_headline() -> Table:
    """The usual model, and early exit with each preset."""
    probe, frozen = measurement("photos_timed")["probe_top1"], measurement("photos")
    rows = [
        ["DINOv2-S and a linear probe, in PyTorch", giga(frozen["size_macs"][-1]), percent(probe)]
    ]
    for name in ("photos", "photos_tuned"):
        row = measurement(name)["early_exit"][0]
        rows.append([f"`{name}`, `max_drop=0.01`", giga(row["mean_macs"]), percent(row["top1"])])
    return Table("", ["Model", "Mean G multiply-adds", "Top-1"], rows)


def photos_timed(*names: str) -> Table:
    """`benchmarks.pretrained`. Only the first run was timed on a quiet machine."""
    rows = []
    for index, name in enumerate(names):
        run = measurement(name)
        seconds = ("" if index else f"{run[key]:.0f}" for key in ("seconds", "torch_embed_seconds"))
        probe = percent(run["probe_top1"]) if "probe_top1" in run else ""
        peak = f"{run['peak_bytes'] / 1e9:.2f}"
        rows.append([f"`{name}`", f"{run['photos']:,}", peak, *seconds, probe])
    header = ["Run", "Photos", "Peak GB", "Seconds", "PyTorch's seconds", "Its probe's top-1"]
    return Table("", header, rows)


def imagenet() -> Table:
    """The model `imagenet`, on photos that neither calibrated it nor set its temperatures."""
    run = measurement("imagenet")
    test = run["test"]
    columns = zip(run["sizes"], test["size_macs"], test["stateless_top1"], strict=True)
    rows = [[f"{size} pixels", giga(macs), percent(top1)] for size, macs, top1 in columns]
    return Table("", ["Answer at", "G multiply-adds", "Top-1"], rows)


def speed(name: str = "speed") -> Table:
    """Against PyTorch."""
    return speed_benchmark.table(measurement(name))


def photo_sides() -> Table:
    """From JPEG files to names, beside the peers."""
    return photos_benchmark.sides_table(measurement("photos_speed"))


def photo_ratios() -> Table:
    """Against the fastest peer."""
    return photos_benchmark.ratios_table(measurement("photos_speed"))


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
    """Each seed of `sort_reward`."""
    rows = []
    for run in recorded("sorting_small", "sort_reward"):
        results = run.results
        steps = (results[key]["20"] for key in ("steps_by_length", "reference_steps_by_length"))
        rows.append(
            [
                run.settings["seed"],
                f"{results['train_seconds']:.0f}",
                f"{results['steps']:,}",
                *(percent(results["accuracy_by_length"][length]) for length in ("10", "20")),
                *(f"{mean:.1f}" for mean in steps),
            ]
        )
    header = ["Seed", "Seconds", "Updates", "Sorted at 10 (%)", "At 20 (%)"]
    return Table("", [*header, "Mean steps at 20", "The reference's"], rows)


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
