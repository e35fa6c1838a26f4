from pathlib import Path
from typing import TYPE_CHECKING, Annotated

from retailkit.cli.defaults import find_project
from retailkit.cli.options import option, out_option
from retailkit.cli.terminal import Command, as_command
from retailkit.errors import Problem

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
