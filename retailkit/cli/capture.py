"""The commands that show the cameras and record takes."""

import shlex
import sys
from collections.abc import Iterator, Mapping
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, Any

import typer

from retailkit.cli.defaults import detector_options, find_project, open_detector_options, project_path
from retailkit.cli.detector import ConfidenceOption, FacesOption, PromptOption
from retailkit.cli.options import option, out_option
from retailkit.cli.terminal import Command, as_command, say
from retailkit.errors import Problem, RetailkitError, count

if TYPE_CHECKING:
    from retailkit.data import Project
    from retailkit.video.sources import Camera

CameraOption = Annotated[
    list[str] | None,
    option(
        "SRC",
        "A device, address, video, folder of frames, recording, or a project's camera by name; may be repeated. "
        "[default: the project's]",
        "--camera",
    ),
]


def chosen_cameras(given: list[str] | None, project: "Project | None") -> "list[Camera]":
    configured = project.cameras() if project else ()
    named = {camera.name: camera for camera in configured}
    return [named.get(source, source) for source in given] if given else list(configured)


@as_command
def cameras(
    command: Command,
    camera: CameraOption = None,
    out: Annotated[Path, out_option("OUT", "The folder for the snapshots.")] = Path(),
    seconds: Annotated[float, option("S", "How long to count frames.", min=0.5, max=600)] = 3,
) -> None:
    """List the devices, and show what the cameras deliver together."""
    from retailkit.capture.probe import list_devices, probe_cameras

    devices = list_devices()
    chosen = chosen_cameras(camera, find_project()) or [device.path for device in devices]
    reports = probe_cameras(chosen, out, seconds=seconds) if chosen else []
    lines = [f"{device.name} ({device.node}): {device.path}" for device in devices] or ["No camera device was found."]
    for report in reports:
        if report.size_wh:
            size = "{}×{}".format(*report.size_wh)
            lines.append(
                f"{report.name}: {size} {report.format} at {report.fps:g} fps from "
                f"{report.source}; see {report.snapshot}"
            )
    problems = [Problem(r.name, cause) for r in reports for cause in (r.error, *r.shortfalls) if cause]
    command.finish({"devices": devices, "cameras": reports}, lines, problems)


@as_command
def capture(
    command: Command,
    product: Annotated[
        str | None, option("NAME", "A name, or a barcode from products.csv. [default: unlabelled]")
    ] = None,
    every: Annotated[bool, typer.Option("--all", help="Go through products.csv, from where you stopped.")] = False,
    cameras: CameraOption = None,
    detector: Annotated[
        str | None, option("open|motion|MODEL", "What finds the product. [default: the project's, or open]")
    ] = None,
    prompts: PromptOption = None,
    obscure_faces: FacesOption = None,
    source_photos: Annotated[
        bool, typer.Option("--source-photos", help="Save sharp views from a walk round the product, in source/.")
    ] = False,
    out: Annotated[Path | None, out_option("OUT", "The folder for the crops, by product. [default: target/]")] = None,
    most: Annotated[int | None, option("N", "End a take at N crops.", "--count", min=1)] = None,
    seconds: Annotated[float | None, option("S", "End a take after S seconds.")] = None,
    record: Annotated[
        bool, typer.Option("--record", help="Keep every frame in OUT-recordings, to crop later.")
    ] = False,
    frames: Annotated[bool, typer.Option("--frames", help="Save varied frames and their boxes in OUT-frames.")] = False,
    margin: Annotated[
        float | None, option("FRACTION", "The margin on each side of a box. [default: 0.1]", min=0, max=1)
    ] = None,
    confidence: ConfidenceOption = None,
    standing: Annotated[bool, typer.Option("--standing", help="Also save what a model finds standing still.")] = False,
    preview: Annotated[bool | None, typer.Option(help="Show a window. [default: on a terminal with a screen]")] = None,
    finish: Annotated[bool, typer.Option("--finish", help="Crop the recorded takes that still wait for it.")] = False,
    withdraw: Annotated[bool, typer.Option("--withdraw", help="Only move the last take to OUT-withdrawn.")] = False,
    restore: Annotated[bool, typer.Option("--restore", help="Only move the last withdrawn take back.")] = False,
    take: Annotated[str | None, option("ID", "The take to withdraw or restore instead.")] = None,
) -> None:
    """Record a product being handled, and save its crops.

    Ctrl-C ends a take and keeps it. Give a recording as --camera to crop it again.
    """
    from retailkit.capture import (
        Rig,
        TakeResult,
        capture_products,
        capture_source_photos,
        restore_take,
        window,
        withdraw_take,
    )
    from retailkit.capture.checklist import find_product, unknown
    from retailkit.capture.takes import uncropped_takes
    from retailkit.cli.capture_view import photos_summary, summary, viewing
    from retailkit.project.project import ProjectSettings

    project = find_project()
    settings, products = (project.settings, project.products()) if project else (ProjectSettings(), ())
    out = project_path(out, "source" if source_photos else "target", "an output folder with -o")
    if withdraw + restore + finish + every + (product is not None) > 1 or (take and not (withdraw or restore)):
        raise RetailkitError(
            "give one of --product, --all, --finish, --withdraw and --restore; --take goes with the last two"
        )
    if withdraw or restore:
        moved = (withdraw_take if withdraw else restore_take)(out, take)
        command.finish(moved, [str(moved)], moved.problems)
    if every and not products:
        raise RetailkitError("--all goes through a project's products.csv; list your products there first")
    if product is not None and (found := find_product(products, product)):
        product = found.own_name
    elif product and products:
        say(f"Warning: {unknown(products, product)}")
    if source_photos:
        if product is None or not cameras or len(cameras) > 1 or record or frames or seconds:
            raise RetailkitError(
                "--source-photos takes one --product and one video as --camera, and saves nothing else"
            )
        limits: dict[str, Any] = {
            key: value for key, value in {"count": most, "margin": margin}.items() if value is not None
        }
        options = open_detector_options(detector, prompts, obscure_faces) | limits
        photos = capture_source_photos(cameras[0], product, out, **options, progress=command.progress)
        command.finish(photos, photos_summary(photos, out), photos.problems)
    shown = (sys.stderr.isatty() if preview is None else preview) and window.has_screen()
    if preview and not shown:
        say("Warning: no window can be opened here; continuing without one")
    open_rig = partial(
        Rig,
        out=out,
        **detector_options(detector, prompts, obscure_faces),
        confidence=confidence,
        margin=0.1 if margin is None else margin,
        standing=standing,
        record=record,
        frames=frames,
        classes=project.classes() if project else (),
        say=say,
    )

    def one_take(rig: Rig, name: str | None) -> TakeResult:
        with viewing(shown) as view:
            quota = settings.crops_per_take
            result = rig.take(name, count=most, seconds=seconds, quota=quota, stop=view.stop, _watch=view.watch)
        if every or finish:
            say(command.with_flags("\n".join([*map(str, result.problems), *summary(result)])))
        return result

    takes, unavailable = list[TakeResult](), None
    for footage in uncropped_takes(out) if finish else [chosen_cameras(cameras, project)]:
        with open_rig(cameras=footage) as rig:
            if every:
                wanted = settings.takes_per_product
                takes += capture_products(rig, products, _ask, takes=wanted, record=partial(one_take, rig), say=say)
            else:
                takes.append(one_take(rig, product))
        unavailable = rig.unavailable
        if unavailable or any(result.interrupted for result in takes):
            break
    lines = [f"{'Cropped' if finish else 'Recorded'} {count(len(takes), 'take')}."] if every or finish else []
    lines = lines or list(summary(takes[0]))
    waits = any(folder.name == result.take for folder in uncropped_takes(out) for result in takes)
    if waits or (unavailable and takes):  # live takes always wait, so no camera's address is printed
        flags: dict[str, Any] = {"--finish": True} if waits else {"--camera": cameras, "--product": product}
        flags |= {"-o": out, "--detector": detector, "--prompt": prompts, "--count": most, "--seconds": seconds}
        flags |= {"--margin": margin, "--min-confidence": confidence, "--standing": standing, "--frames": frames}
        flags |= {"--record": record and not waits}
        install = f"{unavailable.command} && " if unavailable and unavailable.command else ""
        lines += ["To finish the job, run:", f"  {install}retailkit capture {shlex.join(_words(flags))}"]
    problems = [problem for result in takes for problem in result.problems]
    command.finish({"takes": takes} if every or finish else takes[0], lines, problems)


def _words(flags: Mapping[str, Any]) -> Iterator[str]:
    """Flags and their values as they are typed. Those that were not given are left out."""
    for flag, given in flags.items():
        for value in given if isinstance(given, list) else [given]:
            if value is True:
                yield flag
            elif value is not None and value is not False:
                yield from (flag, str(value))


def _ask(prompt: str) -> str:
    if sys.stdin.isatty() and sys.platform != "win32":
        import termios

        termios.tcflush(sys.stdin, termios.TCIFLUSH)  # an Enter pressed during a take must not start the next
    print(prompt, end="" if sys.stdin.isatty() else "\n", file=sys.stderr, flush=True)
    try:
        line = sys.stdin.readline()
    except KeyboardInterrupt:
        line = ""
    if not line:
        raise EOFError
    return line
