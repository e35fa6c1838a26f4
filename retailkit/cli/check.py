from pathlib import Path
from typing import Annotated

from retailkit.cli.defaults import project_path, sheet_folder
from retailkit.cli.options import SheetOption, WorkersOption, argument
from retailkit.cli.terminal import Command, as_command
from retailkit.errors import count


@as_command
def check(
    command: Command,
    folder: Annotated[Path | None, argument("[DIR]", "A dataset or a folder of them. [default: the project]")] = None,
    out: SheetOption = None,
    workers: WorkersOption = None,
) -> None:
    """Check a dataset for damage, and a split for leaks."""
    from retailkit.pipeline import check_dataset
    from retailkit.project.project import PROJECT_FILE
    from retailkit.split.audit import LOOKED_FOR

    folder = project_path(folder, "", "a folder to check")
    where = out or folder if (folder / PROJECT_FILE).is_file() else sheet_folder(out, folder)
    result = check_dataset(folder, sheet_folder=where, workers=workers, progress=command.progress)
    checked = f"Checked {count(result.images, 'image')} of {count(result.classes, 'class')}"
    clean = ": no problems, and no leaks." if result.audited and not result.notes else ": no problems."
    summary = [*(f"Note: {note}" for note in result.notes), checked + ("." if result.problems else clean)]
    summary += [LOOKED_FOR] if result.audited else []
    summary += [f"See the leaking pairs in {result.sheet}"] if result.sheet else []
    command.finish(result, summary, result.problems, problems_are_result=True)
