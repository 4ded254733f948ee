"""The manual's tables about models over a backbone."""

from benchmarks import photos as photos_benchmark
from fbjax.classification.report.work import answer_macs
from fbjax.photos.report import giga, look_names
from fbjax.report.parts import Table, percent
from tools.manual.records import measurement

_OF_EARLY_EXIT = ("macs", "top1", "min_confidence")


def _each_look(run: dict, top1: list[float]) -> list[list[str]]:
    columns = zip(look_names(run), answer_macs(run), top1, strict=True)
    return [[name, giga(macs), percent(right)] for name, macs, right in columns]


def photos(*names: str) -> Table:
    """Runs over a backbone: each look alone, and then early exit."""
    rows = list[list]()
    for name in names:
        run, (row, *_) = measurement(name), measurement(name)["early_exit"]
        work = "{} ({} to {})".format(*map(giga, (row["mean_macs"], *row["macs_range"])))
        found = [*_each_look(run, run["top1"]), ["`max_drop=0.01`", work, percent(row["top1"])]]
        for early in measurement("looks").get(name, {}).get("runs", ()):
            macs, top1, least = (early[f"early_naming_all_{x}"] for x in _OF_EARLY_EXIT)
            found.append([f"`min_confidence={least:.2f}`", giga(macs), percent(top1)])
        found = [row for row in found if row not in (x[1:] for x in rows)]  # Frozen looks repeat.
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


def int8() -> Table:
    """What rounding costs."""
    rows = [
        [name, percent(run["float32"]), percent(run["int8"]), f"{run['export_bytes'] / 1e6:.1f}"]
        for name, run in measurement("int8").items()
    ]
    return Table("", ["Run", "float32", "int8", "Its export (MB)"], rows)


def photo_sides() -> Table:
    """From JPEG files to names, beside the peers. The ratios give the other speeds."""
    table = photos_benchmark.sides_table(measurement("photos_speed"))
    shown = ("peer", "peer, smallest size", "peer, float32", "full pass", "full pass, JAX")
    rows = [row for row in table.rows if row[0] in shown or row[0].endswith("early exit")]
    return Table("", table.header, rows)


def photo_ratios() -> Table:
    """Against the fastest peer."""
    return photos_benchmark.ratios_table(measurement("photos_speed"))
