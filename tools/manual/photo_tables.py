"""The manual's tables about models over a backbone."""

import statistics

from benchmarks import photos as photos_benchmark
from fbjax.classification.report.designs import answer_macs, giga, look_names
from fbjax.report.parts import Table, percent
from tools.manual.records import measurement

_OF_EARLY_EXIT = ("macs", "top1", "min_confidence")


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


def _each_look(run: dict, top1: list[float]) -> list[list[str]]:
    columns = zip(look_names(run), answer_macs(run), top1, strict=True)
    return [[name, giga(macs), percent(right)] for name, macs, right in columns]


def photos(*names: str) -> Table:
    """Runs over a backbone: each look alone, and then early exit."""
    rows = []
    for name in names:
        run, (row, *_) = measurement(name), measurement(name)["early_exit"]
        work = "{} ({} to {})".format(*map(giga, (row["mean_macs"], *row["macs_range"])))
        found = [*_each_look(run, run["top1"]), ["`max_drop=0.01`", work, percent(row["top1"])]]
        for early in measurement("looks").get(name, {}).get("runs", ()):
            macs, top1, least = (early[f"early_naming_all_{x}"] for x in _OF_EARLY_EXIT)
            found.append([f"`min_confidence={least:.2f}`", giga(macs), percent(top1)])
        rows += [[f"`{name}`" * (not index), *row] for index, row in enumerate(found)]
    return Table("", ["Run", "Pixels, or option", "G multiply-adds", "Top-1"], rows)


def looks() -> Table:
    """A closer look, beside its controls."""
    runs = [measurement("looks")[name] for name in ("wide_frames", "camera_traps")]
    ways = {
        "top1": "`photos`, for at most 8.9 G",
        "plain_top1": "One whole look at 266 pixels, 9.0 G",
        "central_box_top1": "The same looks, with a fixed central box",
        "centre_crop_top1": "The makers' crop, 6.1 G",
    }
    rows = [[way, *(percent(run[key], 1) for run in runs)] for key, way in ways.items()]
    macs, top1 = (runs[1][f"early_naming_all_{x}"] for x in _OF_EARLY_EXIT[:2])
    rows.append([f"Early exit that names every photo, {giga(macs)} G", "", percent(top1, 1)])
    return Table("", ["Looks", "Wide frames", "Camera traps"], rows)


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


def training_costs() -> Table:
    """`benchmarks.pretrained` on each kind of folder, and on a tenth of it."""
    rows = [
        [
            kind,
            " and ".join(f"{run['photos']:,}" for run in runs),
            " and ".join(f"{run['seconds']:.0f}" for run in runs if "seconds" in run),
            " and ".join(f"{run['peak_bytes'] / 1e9:.2f}" for run in runs),
        ]
        for kind, runs in measurement("training_costs").items()
    ]
    return Table("", ["Folder", "Photos", "Seconds", "Peak GB"], rows)


def imagenet() -> Table:
    """The model `imagenet`, on photos that neither calibrated it nor set its temperatures."""
    run = measurement("imagenet")
    return Table("", ["Pixels", "G multiply-adds", "Top-1"], _each_look(run, run["test"]["top1"]))


def video() -> Table:
    """`watch`, beside other ways to answer for every frame."""
    sides = measurement("video")["sides"]
    ways = {"full": "Every frame", "cascade": "Every frame, `min_confidence=0.8`"}
    ways |= {"kth": f"One frame in {sides['kth']['k']}", "watch": "`watch`"}
    rows = [
        [
            way,
            percent(x["right"], 1),
            giga(x["macs"]),
            f"{x['ms']:.1f}" if "ms" in x else "",
            f"{x['cut_delay']:.1f} and {x['fade_delay']:.1f}",
        ]
        for way, x in ((way, sides[key]) for key, way in ways.items())
    ]
    return Table("", ["Way", "Right (%)", "G multiply-adds", "ms", "Delays"], rows)


def photo_sides() -> Table:
    """From JPEG files to names, beside the peers."""
    table = photos_benchmark.sides_table(measurement("photos_speed"))
    rows = [x[:-1] for x in table.rows if x[1] != "bfloat16"]  # That CPU only imitates it.
    return Table("", table.header[:-1], rows)


def photo_ratios() -> Table:
    """Against the fastest peer."""
    return photos_benchmark.ratios_table(measurement("photos_speed"))
