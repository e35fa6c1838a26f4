"""The commands that score and calibrate a classifier, and their tables."""

from collections.abc import Iterator, Sequence
from pathlib import Path
from statistics import fmean
from typing import TYPE_CHECKING, Annotated

import typer

from retailkit.cli.defaults import project_path
from retailkit.cli.options import ConfidenceOption, DeviceOption, argument, out_option
from retailkit.cli.terminal import Command, as_command, table
from retailkit.errors import count

if TYPE_CHECKING:
    from retailkit.adapt import Evaluation
    from retailkit.adapt.evaluating import Rate
    from retailkit.adapt.run_files import Seen

_PRODUCTS_SHOWN, _PAIRS_SHOWN = 30, 5


@as_command
def evaluate(
    command: Command,
    paths: Annotated[list[Path], argument("RUN... [DIR]", "Runs, then labelled images. [default: splits/test]")],
    out: Annotated[Path | None, out_option("OUT", "The folder for the report. [default: the run]")] = None,
    min_confidence: ConfidenceOption = None,
    no_report: Annotated[bool, typer.Option("--no-report", help="Only print the figures.")] = False,
    device: DeviceOption = None,
) -> None:
    """Score a run by difficulty and product, or compare several."""

    given = len(paths) > 1 and not (paths[-1] / "run.json").is_file()
    runs = paths[:-1] if given else paths
    folder = paths[-1] if given else project_path(None, "splits/test", "labelled images after the run")

    from retailkit.adapt import evaluate_run
    from retailkit.project.runs import read_run

    for run in runs:
        read_run(run)
    found = [
        evaluate_run(
            run,
            folder,
            min_confidence=min_confidence,
            report=not no_report,
            out=out,
            device=device,
            progress=command.progress,
        )
        for run in runs
    ]
    lines = list(_one(found[0]) if len(found) == 1 else (*_compared(found), "", by_product(found)))
    lines += dict.fromkeys(f"{note}." for each in found for note in each.notes)
    lines += [f"See {each.report}" for each in found if each.report]
    command.finish(found[0] if len(found) == 1 else {"runs": found}, lines, found[0].problems)


def seen_line(seen: "Seen", images: int) -> str:
    takes = f"; {seen.same_take:,} more are from takes that it had seen" if seen.same_take else ""
    return (
        f"Of {count(images, 'image')}, the run had seen {seen.with_labels:,} with "
        f"labels and {seen.without_labels:,} without{takes}."
    )


def by_product(runs: Sequence["Evaluation"]) -> str:
    """Each product's accuracy in each run, and the mean over those that all the runs know."""
    scores = [{p.name: 100 * p.overall.accuracy for p in run.products if p.known} for run in runs]
    common = [name for name in scores[0] if all(name in own for own in scores)]
    rows = [(product.name, [own.get(product.name) for own in scores]) for product in runs[-1].products]
    if common:
        rows.append((f"Mean of the {len(common)} in all runs", [fmean(own[n] for n in common) for own in scores]))

    def cells(values: Sequence[float | None]) -> list[str]:
        change = "" if values[0] is None or values[-1] is None else f"{values[-1] - values[0]:+.1f}"
        return [*("-" if value is None else f"{value:.1f}" for value in values), change]

    heads = ["Accuracy in %", *(run.run.resolve().name for run in runs), "change"]
    return table(heads, [[name, *cells(values)] for name, values in rows])


def _ranged(rate: "Rate | None") -> str:
    return f"{100 * rate.accuracy:.1f} ({100 * rate.low:.0f}–{100 * rate.high:.0f})" if rate else ""


def _one(found: "Evaluation") -> Iterator[str]:
    weakest = sorted(found.products, key=lambda product: product.overall.accuracy)[:_PRODUCTS_SHOWN]
    rows = [(p.name if p.known else f"{p.name} (unknown)", p.overall, p.difficulties) for p in weakest]
    rows.append(
        (
            "All" if len(weakest) == len(found.products) else f"All {len(found.products)}",
            found.overall,
            found.difficulties,
        )
    )
    yield table(
        ["Accuracy in % (95% interval)", "images", "all", *found.difficulties],
        [
            [name, f"{all_.images:,}", *map(_ranged, (all_, *map(parts.get, found.difficulties)))]
            for name, all_, parts in rows
        ],
    )
    if len(found.difficulties) > 1:
        yield f"Average over the difficulties: {found.average:.1%}."
    yield (
        f"{found.answered:.1%} of the images get a label. With an answer forced, "
        f"the known products' top-1 accuracy is {found.forced.average:.1%}."
    )
    if scores := found.open_set:
        parts = f"known {scores.known.accuracy:.1%}, unknown {scores.unknown.accuracy:.1%}"
        yield f"H-score {scores.h_score:.1%} ({parts}), OS {scores.os:.1%}, OS* {scores.os_star:.1%}."
    yield f"Negative accuracy {found.negative_accuracy:.1%}, negative confidence {found.negative_confidence:.1%}."
    for pair in found.confused[:_PAIRS_SHOWN]:
        yield f"  {pair.product} was taken for {pair.taken_for or 'unknown'} in {count(pair.images, 'image')}"
    yield seen_line(found.seen, found.overall.images)


def _compared(runs: Sequence["Evaluation"]) -> Iterator[str]:
    difficulties, open_set = list(runs[0].difficulties), any(run.open_set for run in runs)
    heads = ["Run", "method", "mix", "backbone", *difficulties, "average", "forced", "neg. acc.", "neg. conf."]
    rows = []
    for run in runs:
        fractions = [*(rate.accuracy for rate in run.difficulties.values()), run.average, run.forced.average]
        cells = [f"{100 * fraction:.1f}" for fraction in (*fractions, run.negative_accuracy, run.negative_confidence)]
        cells += [f"{100 * run.open_set.h_score:.1f}" if run.open_set else ""] * open_set
        seen = f"{run.seen.with_labels:,}/{run.seen.without_labels:,}/{run.seen.same_take:,}"
        rows.append([str(run.run), run.method, run.mix, run.backbone, *cells, seen])
    yield table([*heads, *["H-score"] * open_set, "seen"], rows, left=4)
    yield (
        f"In %, on {count(runs[0].overall.images, 'image')}. Seen: with labels "
        "/ without / from a take that it had seen."
    )


@as_command
def calibrate(
    command: Command,
    run: Annotated[Path, argument("RUN", "A training run's folder.")],
    folder: Annotated[Path | None, argument("[DIR]", "Labelled camera images. [default: splits/val]")] = None,
    device: DeviceOption = None,
) -> None:
    """Calibrate a run's confidences on labelled images."""

    folder = project_path(folder, "splits/val", "a folder of labelled images")

    from retailkit.adapt import calibrate_run

    result = calibrate_run(run, folder, device=device, progress=command.progress)
    rows = [
        [f"{row.min_confidence:g}", f"{row.answered:.1%}", "" if row.right is None else f"{row.right:.1%}"]
        for row in result.thresholds
    ]
    lines = [table(["--min-confidence", "answered", "right"], rows), seen_line(result.seen, result.images)]
    done = f"Calibrated {run} with a temperature of {result.temperature:.2f}. Export it again to carry that over."
    command.finish(result, [*lines, done], result.problems)
