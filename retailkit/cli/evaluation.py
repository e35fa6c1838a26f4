"""The commands that score and calibrate a classifier, the scoring of boxes, and their tables."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from textwrap import indent
from typing import TYPE_CHECKING, Any, NoReturn

import retailkit as rk
from retailkit.cli import options as cli
from retailkit.cli.terminal import Terminal, see, table
from retailkit.errors import RetailkitError, count, first_few

if TYPE_CHECKING:
    from retailkit.adapt import Comparison, Evaluation
    from retailkit.adapt.comparing import Spread
    from retailkit.adapt.evaluating import Rate
    from retailkit.adapt.run_files import Seen

RUN = cli.argument("run", "RUN", "A training run's folder.")
MIN_CONFIDENCE = cli.option(
    "--min-confidence P",
    "Give no label below this confidence; 0 forces one. [default: none for unknown products]",
    cli.FRACTION,
)
_PRODUCTS_SHOWN = 30  # the weakest; the report has all
_PAIRS_SHOWN = 5  # the most often confused


@cli.command("evaluate", "run splits/test", "runs/ablation splits/test --csv table.csv")
@cli.argument("paths", "RUN... [DIR]", "Runs or their folder, then labelled images. [default: splits/test]", nargs=-1)
@cli.out_option("OUT", "The folder for the report. [default: the run]")
@MIN_CONFIDENCE
@cli.option("--csv FILE", "Write the table of runs as CSV too.", cli.PATH, name="csv_file")
@cli.flag("--no-report", help="Only print the figures.")
@cli.DEVICE
def evaluate(terminal: Terminal, paths: Sequence[Path], no_report: bool, csv_file: Path | None, **options: Any) -> None:
    """Score a run by difficulty and product, or compare several.

    Runs that differ only in their seeds get one row, with the mean and the standard deviation.

    Given predicted labels and true ones, as `evaluate PREDICTED TRUE`, it scores the boxes.
    """
    from retailkit.project.runs import is_classifier_run, runs_in

    if len(paths) == 2 and not runs_in(paths[0]) and _gives_boxes(paths[0]):
        if options["out"] or csv_file:
            raise RetailkitError("boxes get no report, so leave -o and --csv out; --json gives every figure")
        truth = rk.read_labels(paths[1])
        terminal.remark(truth.notes)
        score_boxes(terminal, paths[0], truth, options["min_confidence"])
    runs = list(paths)
    ends_with_run = len(runs) == 1 or is_classifier_run(runs[-1]) or runs_in(runs[-1])
    folder = cli.project_path(None if ends_with_run else runs.pop(), "splits/test", "labelled images after the run")
    options |= {"report": not no_report, "progress": terminal.progress}
    if len(runs) == 1 and not (csv_file or runs_in(runs[0])):
        result = rk.evaluate_run(runs[0], folder, **options)
        terminal.finish(result, *_one(result), see(result.report))
    compared = rk.adapt.compare_runs(runs, folder, csv_file=csv_file, **options)
    products = ("", by_product(compared.runs)) if 1 < len(compared.rows) == len(compared.runs) else ()
    written = (see(path) for path in (*(run.report for run in compared.runs), csv_file))
    terminal.finish(compared, *_compared(compared), *products, *written)


def _gives_boxes(path: Path) -> bool:
    from retailkit.detect.evaluate import holds_labels

    return (path / "detector.onnx").is_file() or holds_labels(path)


def score_boxes(
    terminal: Terminal, model: Path, labels: "rk.labels.LabelSet", min_confidence: float | None
) -> NoReturn:
    result = rk.detect.evaluate_detector(model, labels, min_confidence=min_confidence, progress=terminal.progress)

    def row(name: str, boxes: float, precision: float, recall: float, map50: float, map50_95: float) -> list[str]:
        return [name, f"{boxes:,}", f"{precision:.1%}", f"{recall:.1%}", f"{map50:.3f}", f"{map50_95:.3f}"]

    rows = [row(name, **scores) for name, scores in result.classes.items() if result.named]
    for name, total in ("Packs, whatever the product", result.packs), ("Named packs, by product", result.named):
        if total:
            rows.append(row(name, total.true, total.precision, total.recall, total.map50, total.map50_95))
    scores = table(["At IoU 0.5", "boxes", "precision", "recall", "mAP50", "mAP50-95"], rows)
    done = f"mAP50 {result.map50:.3f}, mAP50-95 {result.map50_95:.3f} on {count(result.images, 'image')}."
    terminal.finish(result, scores, done)


@cli.command("calibrate", "run splits/val")
@RUN
@cli.argument("folder", "[DIR]", "Labelled camera images. [default: splits/val]")
@cli.DEVICE
def calibrate(terminal: Terminal, run: Path, folder: Path | None, device: str | None) -> None:
    """Calibrate a run's confidences on labelled images."""
    folder = cli.project_path(folder, "splits/val", "a folder of labelled images")
    result = rk.calibrate_run(run, folder, device=device, progress=terminal.progress)
    rows = (
        [f"{row.min_confidence:g}", f"{row.answered:.1%}", "" if row.right is None else f"{row.right:.1%}"]
        for row in result.thresholds
    )
    thresholds = table(["--min-confidence", "answered", "right"], rows)
    done = f"Calibrated {run} with a temperature of {result.temperature:.2f}. Export it again to carry that over."
    terminal.finish(result, thresholds, _seen_line(result.seen, result.images), done)


def by_product(runs: Sequence["Evaluation"]) -> str:
    """Each product's accuracy in each run, and the mean over those that all the runs know."""
    scores = [{each.name: 100 * each.overall.accuracy for each in run.products if each.known} for run in runs]
    common = [name for name in scores[0] if all(name in own for own in scores)]
    rows = [(product.name, [own.get(product.name) for own in scores]) for product in runs[-1].products]
    if common:
        rows.append((f"Mean of the {len(common)} in all runs", [fmean(own[n] for n in common) for own in scores]))

    def cells(values: Sequence[float | None]) -> list[str]:
        change = "" if values[0] is None or values[-1] is None else f"{values[-1] - values[0]:+.1f}"
        return [*("-" if value is None else f"{value:.1f}" for value in values), change]

    heads = ["Accuracy in %", *(run.run.resolve().name for run in runs), "change"]
    return table(heads, [[name, *cells(values)] for name, values in rows])


def _one(run: "Evaluation") -> Iterator[str]:
    def row(name: str, overall: "Rate", by_difficulty: Any) -> list[str]:
        return [name, f"{overall.images:,}", *map(_with_interval, (overall, *map(by_difficulty.get, run.difficulties)))]

    weakest = sorted(run.products, key=lambda product: product.lowest_accuracy)[:_PRODUCTS_SHOWN]
    rows = []
    for each in weakest:
        rows.append(row(each.name + ("" if each.known else " (unknown)"), each.overall, each.difficulties))
        rows += [row(f"  {design.name}", design.overall, design.difficulties) for design in each.designs]
    every = "All" if len(weakest) == len(run.products) else f"All {len(run.products)}"
    rows.append(row(every, run.overall, run.difficulties))
    yield table(["Accuracy in % (95% interval)", "images", "all", *run.difficulties], rows)
    if len(run.difficulties) > 1:
        yield f"Average over the difficulties: {run.average:.1%}."
    forced = f"With an answer forced, the known products' top-1 accuracy is {run.forced.average:.1%}."
    yield f"{run.answered:.1%} of the images get a label. {forced}"
    scores = run.open_set
    if scores:
        parts = f"known {scores.known.accuracy:.1%}, unknown {scores.unknown.accuracy:.1%}"
        yield f"H-score {scores.h_score:.1%} ({parts}), OS {scores.os:.1%}, OS* {scores.os_star:.1%}."
    yield f"Negative accuracy {run.negative_accuracy:.1%}, negative confidence {run.negative_confidence:.1%}."
    for pair in run.confused[:_PAIRS_SHOWN]:
        yield f"  {pair.product} was taken for {pair.taken_for or 'unknown'} in {count(pair.images, 'image')}"
    yield _seen_line(run.seen, run.overall.images)
    if run.to_record:
        yield f"Record more takes of {first_few(run.to_record)}."


def _compared(compared: "Comparison") -> Iterator[str]:
    runs = {run.run: run for run in compared.runs}
    heads = {name: name for name in (*compared.runs[0].difficulties, "average")}
    heads |= {"forced_average": "forced", "negative_accuracy": "neg. acc.", "negative_confidence": "neg. conf."}
    heads |= {"h_score": "H-score"} if any(run.open_set for run in compared.runs) else {}
    rows = []
    for row in compared.rows:
        cells = [_with_spread(row.figures.get(name)) for name in heads]
        seen = "/".join(f"{images:,}" for images in vars(runs[row.runs[0]].seen).values())
        rows.append([row.name, row.method, row.mix, row.backbone, *cells, str(len(row.seeds)), seen])
    yield table(["Run", "method", "mix", "backbone", *heads.values(), "seeds", "seen"], rows, left=4)
    images = count(compared.runs[0].overall.images, "image")
    spread = ", as the mean ± the standard deviation over seeds" if len(rows) < len(runs) else ""
    yield f"In %, on {images}{spread}. Seen: with labels / without / from a take that it had seen."
    yield from (f"The runs also differ:\n{indent(difference, '  ')}" for difference in compared.differences)
    if len(rows) > 1 and not compared.differences:
        yield "The runs differ in nothing but method, mix and seed."


def _with_spread(figure: "Spread | None") -> str:
    if figure is None:
        return ""
    return f"{100 * figure.mean:.1f}" + ("" if figure.std is None else f" ± {100 * figure.std:.1f}")


def _with_interval(rate: "Rate | None") -> str:
    return f"{100 * rate.accuracy:.1f} ({100 * rate.low:.0f}–{100 * rate.high:.0f})" if rate else ""


def _seen_line(seen: "Seen", images: int) -> str:
    itself = f"{seen.with_labels:,} with labels and {seen.without_labels:,} without"
    takes = f"; {seen.same_take:,} more are from takes that it had seen" if seen.same_take else ""
    return f"Of {count(images, 'image')}, the run had seen {itself}{takes}."
