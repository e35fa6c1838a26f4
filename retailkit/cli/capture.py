"""The commands that show the cameras and record takes."""

import shlex
import threading
from collections import Counter
from collections.abc import Mapping, Sequence
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any, NoReturn

import click

import retailkit as rk
from retailkit.cli import options as cli
from retailkit.cli.detector import BOX_CONFIDENCE, OBSCURE_FACES, PROMPT, detector_options
from retailkit.cli.terminal import Terminal, stopped_by_signals
from retailkit.errors import Problem, RetailkitError, count

if TYPE_CHECKING:
    from retailkit.capture import Rig, TakeResult

_CAMERA = cli.repeated(
    "--camera SRC",
    "A device, address, video, folder of frames, recording, or a project's camera by name; may be repeated. "
    "[default: the project's]",
    name="cameras",
)
_RIG_OPTIONS = ("detector", "prompts", "obscure_faces", "confidence", "margin", "standing", "record", "frames")
_REPEATED_OPTIONS = ("detector", "prompts", "count", "seconds", "margin", "confidence", "standing", "frames")
"""Those that the command which finishes a take must have too."""


@cli.command("cameras", "", "--camera 0 --camera 2")
@_CAMERA
@cli.out_option("OUT", "The folder for the snapshots.", default=".")
@cli.option("--seconds S", "How long to count frames.", click.FloatRange(0.5, 600), default=3)
def cameras(terminal: Terminal, cameras: Sequence[str], out: Path, seconds: float) -> None:
    """List the devices, and show what the cameras deliver together."""
    from retailkit.capture.probe import list_devices

    devices = list_devices()
    chosen = _chosen_cameras(cameras) or [device.path for device in devices]
    reports = rk.capture.probe_cameras(chosen, out, seconds=seconds) if chosen else []
    lines = [f"{device.name} ({device.node}): {device.path}" for device in devices] or ["No camera device was found."]
    for report in reports:
        if report.size_wh:
            delivered = f"{report.size_wh[0]}×{report.size_wh[1]} {report.format} at {report.fps:g} fps"
            lines.append(f"{report.name}: {delivered} from {report.source}; see {report.snapshot}")
    problems = tuple(Problem(each.name, cause) for each in reports for cause in (each.error, *each.shortfalls) if cause)
    terminal.finish(rk.Result(problems=problems), *lines, fields={"devices": devices, "cameras": reports})


@cli.command("capture", "--product cola", "--all --record", "--product cola --camera take.mp4 -o crops", "--withdraw")
@cli.option("--product NAME", "A name, or a barcode from products.csv. [default: unlabelled]")
@cli.flag("--all", help="Go through products.csv, from where you stopped.")
@_CAMERA
@cli.option("--detector open|motion|MODEL", "What finds the product. [default: the project's, or open]")
@PROMPT
@OBSCURE_FACES
@cli.flag("--source-photos", help="Save sharp views from a walk round the product, in source/.")
@cli.out_option("OUT", "The folder for the crops, by product. [default: target/]")
@cli.option("--count N", "End a take at N crops.", cli.FROM_1)
@cli.option("--seconds S", "End a take after S seconds.", float)
@cli.flag("--record", help="Keep every frame in OUT-recordings, to crop later.")
@cli.flag("--frames", help="Save varied frames and their boxes in OUT-frames.")
@cli.option("--margin FRACTION", "The margin on each side of a box. [default: 0.1]", cli.FRACTION)
@BOX_CONFIDENCE
@cli.flag("--standing", help="Also save what a model finds standing still.")
@cli.flag("--preview/--no-preview", help="Show a window. [default: on a terminal with a screen]", default=None)
@cli.flag("--finish", help="Crop the recorded takes that still wait for it.")
@cli.flag("--withdraw", help="Only move the last take to OUT-withdrawn.")
@cli.flag("--restore", help="Only move the last withdrawn take back.")
@cli.option("--take ID", "The take to withdraw or restore instead.")
@cli.DEFAULT_DEVICE
def capture(terminal: Terminal, out: Path | None, product: str | None, take: str | None, **options: Any) -> None:
    """Record a product being handled, and save its crops.

    Ctrl-C ends a take and keeps it. Give a recording as --camera to crop it again.
    """
    from retailkit.capture.checklist import find_product, unknown

    out = cli.project_path(out, "source" if options["source_photos"] else "target")
    modes = sum(options[name] for name in ("all", "finish", "withdraw", "restore")) + (product is not None)
    moves_take = options["withdraw"] or options["restore"]
    if modes > 1 or (take and not moves_take):
        raise RetailkitError(
            "give one of --product, --all, --finish, --withdraw and --restore; --take goes with the last two"
        )
    if moves_take:
        moved = rk.capture.withdraw_take(out, take) if options["withdraw"] else rk.capture.restore_take(out, take)
        terminal.finish(moved, str(moved))
    project = cli.find_project()
    products = project.products() if project else ()
    if options["all"] and not products:
        raise RetailkitError("--all goes through a project's products.csv; list your products there first")
    listed = None if product is None else find_product(products, product)
    if product and products and not listed:
        terminal.remark(warnings=[unknown(products, product)])
    product = listed.own_name if listed else product
    if options["source_photos"]:
        _capture_source_photos(terminal, out, product, options)
    _capture_takes(terminal, out, product, options)


def _capture_source_photos(terminal: Terminal, out: Path, product: str | None, options: Mapping[str, Any]) -> NoReturn:
    if product is None or len(options["cameras"]) != 1 or options["record"] or options["frames"] or options["seconds"]:
        raise RetailkitError("--source-photos takes one --product and one video as --camera, and saves nothing else")
    given = _for_library(options, ("detector", "prompts", "obscure_faces", "count", "margin"), needs_open=True)
    result = rk.capture.capture_source_photos(options["cameras"][0], product, out, progress=terminal.progress, **given)
    saved = f"Saved {count(len(result.files), 'photo')} in {out / result.product}"
    skipped = f", and skipped {count(result.blurred, 'blurred frame')}" if result.blurred else ""
    terminal.finish(result, f"{saved}{skipped}. See {result.sheet}")


def _capture_takes(terminal: Terminal, out: Path, product: str | None, options: Mapping[str, Any]) -> NoReturn:
    from retailkit.capture.takes import uncropped_takes
    from retailkit.cli import capture_view
    from retailkit.project.project import ProjectSettings

    project = cli.find_project()
    settings = project.settings if project else ProjectSettings()
    given = _for_library(options, _RIG_OPTIONS)
    given["classes"] = project.classes() if project else ()
    limits = {"count": options["count"], "seconds": options["seconds"], "quota": settings.crops_per_take}
    has_window = capture_view.can_preview(options["preview"])
    is_series = options["all"] or options["finish"]

    def record(rig: "Rig", name: str | None) -> "TakeResult":
        with capture_view.viewing(has_window) as view:
            result = rig.take(name, stop=view.stop, _watch=view.watch, **limits)
        if is_series:
            terminal.tell("\n".join([*map(str, result.problems), *capture_view.summary(result)]))
            terminal.remark(result.notes, result.warnings)
        return result

    takes: list[TakeResult] = []
    unavailable = None
    for footage in uncropped_takes(out) if options["finish"] else [_chosen_cameras(options["cameras"])]:
        with rk.capture.Rig(footage, out, **given) as rig:
            if project and options["all"]:
                takes += rk.capture.capture_products(
                    rig,
                    project.products(),
                    capture_view.ask,
                    takes=settings.takes_per_product,
                    record=partial(record, rig),
                )
            else:
                takes.append(record(rig, product))
        unavailable = rig.unavailable
        if unavailable or any(result.interrupted for result in takes):
            break
    advice = []
    waits = any(folder.name == result.take for folder in uncropped_takes(out) for result in takes)
    if waits or (unavailable and takes):
        install = f"{unavailable.command} && " if unavailable and unavailable.command else ""
        advice = ["To finish the job, run:", f"  {install}{_finishing_command(out, product, options, waits)}"]
    if not is_series:
        terminal.finish(takes[0], *capture_view.summary(takes[0]), *advice)
    together = rk.Result(problems=tuple(problem for result in takes for problem in result.problems))
    done = f"{'Cropped' if options['finish'] else 'Recorded'} {count(len(takes), 'take')}."
    terminal.finish(together, done, *advice, fields={"takes": takes})


def watch(terminal: Terminal, till: "rk.Till", cameras: Sequence[str]) -> NoReturn:
    """`predict --camera`, which prints each pass as a line of JSON."""
    terminal.print_rows(())  # so that even with no pass, the summary stays out of standard output
    stop, passes = threading.Event(), Counter[bool]()
    with stopped_by_signals(stop):
        for each in rk.capture.watch_cameras(till, _chosen_cameras(cameras), stop=stop):
            terminal.print_json(each)
            passes[each.label is not None] += 1
    terminal.remark(warnings=till.warnings)
    terminal.finish(rk.Result(), f"Labelled {passes[True]:,} of {count(passes.total(), 'pass')}.")


def _chosen_cameras(given: Sequence[str]) -> list[Any]:
    project = cli.find_project()
    named = {camera.name: camera for camera in project.cameras()} if project else {}
    return [named.get(source, source) for source in given] if given else list(project.cameras() if project else ())


def _for_library(options: Mapping[str, Any], names: Sequence[str], needs_open: bool = False) -> dict[str, Any]:
    """The options of these names. Those that neither the user nor the project gave keep the library's defaults."""
    chosen = detector_options(needs_open=needs_open, **{name: options[name] for name in names})
    return {name: value for name, value in chosen.items() if value is not None}


def _finishing_command(out: Path, product: str | None, options: Mapping[str, Any], waits: bool) -> str:
    """Live takes always wait as recordings, so no camera's address is printed."""
    what = {"finish": True} if waits else {"cameras": options["cameras"], "product": product}
    arguments = what | {"out": out} | {name: options[name] for name in _REPEATED_OPTIONS}
    arguments["record"] = options["record"] and not waits
    flags = {parameter.name: parameter.opts[-1] for parameter in capture.params}
    words = ["retailkit", "capture"]
    for name, given in arguments.items():
        for value in given if isinstance(given, tuple) else [given]:
            if value is not None and value is not False:
                words += [flags[name]] if value is True else [flags[name], str(value)]
    return shlex.join(words)
